//! Records as their producers spell them, and what each must give.

use weir_types::record::TimeUnit;

use super::*;
use crate::format::{MAX_DEPTH, delimited};

const STRICT: Rules = Rules { dialect: Dialect::Postgres, unit: TimeUnit::Millis };

/// What the record gives for a lone column `v`: the value's text, or the error.
fn read(rules: Rules, ty: &Type, record: impl AsRef<[u8]>) -> String {
    let mut cells = [Cell::new(Field::new("v", ty.clone()))];
    match ObjectReader::default().read(record.as_ref(), &mut cells, rules) {
        Ok(()) => text::to_string(cells[0].get(), ty, Zone::default()),
        Err(error) => error.to_string(),
    }
}

fn member(rules: Rules, ty: &Type, value: &str) -> String {
    read(rules, ty, format!("{{\"v\": {value}}}"))
}

#[test]
fn a_value_is_read_in_any_spelling() {
    let cents = Type::Numeric(Some((5, 2)));
    let cases = [
        (Type::Int4, r#""12.0""#, "12"),
        (Type::Int8, r#""1E3""#, "1000"),
        (Type::Int4, "-0", "0"),
        (Type::Int4, "12.0", "12"),
        (Type::Int8, "-9223372036854775808", "-9223372036854775808"),
        (cents.clone(), "1.2500", "1.25"),
        (cents.clone(), r#""125e-2""#, "1.25"),
        (Type::Float8, "9007199254740992", "9.007199254740992e+15"),
        (Type::Float8, "123456789012345680000", "1.2345678901234568e+20"),
        (Type::Float4, "0.10000000149011612", "0.1"),
        (Type::Timestamp, r#""2024-03-01T01:30:00+02:00""#, "2024-02-29 23:30:00"),
        (Type::Timestamp, r#""1709294400000""#, "2024-03-01 12:00:00"),
        (Type::Timestamp, "1.7092944e12", "2024-03-01 12:00:00"),
        (Type::Timestamp, r#""20240301""#, "2024-03-01 00:00:00"),
        (Type::Timestamp, r#""2024-03-01T12:00:00.123456789Z""#, "2024-03-01 12:00:00.123457"),
        (Type::Date, r#""2024-03-01T00:00:00.000Z""#, "2024-03-01"),
        (Type::Date, r#""19783""#, "2024-03-01"),
        (Type::Time, r#""13:30:00+01:00""#, "12:30:00"),
        (Type::array(cents.clone()), r#""[1, null]""#, "{1.00,NULL}"),
        (Type::array(cents), r#""{1,NULL}""#, "{1.00,NULL}"),
    ];
    for (ty, value, wanted) in cases {
        assert_eq!(member(STRICT, &ty, value), wanted, "{value} as {ty}");
    }
}

#[test]
fn a_value_that_would_change_is_refused() {
    let cents = Type::Numeric(Some((5, 2)));
    let cases = [
        (cents.clone(), "1.005", "without rounding"),
        (cents.clone(), "1000", "out of range for type numeric(5,2)"),
        (Type::array(cents), r#""{1.005}""#, "without rounding"),
        (Type::NUMERIC, "0.123456789012345678901234567890123456789", "without rounding"),
        (Type::NUMERIC, "1e-70", "without rounding"),
        (Type::Int8, "1.0000000000000000000000000000000000000001", "without rounding"),
        (Type::Int4, "2147483648", "2147483648 is out of range for type integer"),
        (Type::Int4, r#""1.000""#, "thousands separator"),
        (Type::Int4, r#""""#, "invalid input syntax for type integer"),
        (Type::Float8, "9007199254740993", "without rounding"),
        (Type::Float4, r#""16777217""#, "without rounding"),
        (Type::Float4, "1e39", "out of range"),
        (Type::Varchar(Some(2)), r#""abc""#, "too long"),
        (Type::Date, r#""2024-03-01T12:00:00Z""#, "has a time of day"),
        (Type::Date, r#""01/03/2024""#, "more than one date"),
        (Type::Date, "20240301", "looks like a date"),
        (Type::Timestamp, "1709294400000000000", "out of range"),
    ];
    for (ty, value, wanted) in cases {
        let found = member(STRICT, &ty, value);
        assert!(found.starts_with("column \"v\": ") && found.contains(wanted), "{value}: {found}");
    }
}

#[test]
fn a_count_is_of_the_unit_that_was_given() {
    let cases = [
        (TimeUnit::Seconds, "1709294400.25"),
        (TimeUnit::Millis, "1709294400250"),
        (TimeUnit::Micros, "1709294400250000"),
        (TimeUnit::Nanos, "1709294400249999501"),
    ];
    for dialect in [Dialect::Postgres, Dialect::Ksqldb] {
        for (unit, count) in cases {
            for value in [count.to_owned(), format!("\"{count}\"")] {
                let found = member(Rules { dialect, unit }, &Type::Timestamp, &value);
                assert_eq!(found, "2024-03-01 12:00:00.25", "{value}");
            }
            assert_eq!(member(Rules { dialect, unit }, &Type::Time, "1000"), "00:00:01");
        }
    }
}

#[test]
fn a_record_may_be_in_utf16_or_end_in_nuls() {
    for record in ["{\"v\": \"é🦫\"}", "\u{FEFF}{\"v\": \"é🦫\"}\r\n", "{\"v\": \"é🦫\"}\n\0\0"]
    {
        let little: Vec<u8> = record.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = record.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [record.as_bytes().to_vec(), little, big] {
            assert_eq!(read(STRICT, &Type::Text, bytes), "é🦫");
        }
    }
    assert!(read(STRICT, &Type::Text, b"{\"v\": \"\xE9\"}").contains("must be UTF-8"));
    assert!(read(STRICT, &Type::Text, b"\0\0\0\0\x01{}").contains("json_sr"));
}

#[test]
fn a_member_in_another_case_cannot_spoil_the_exact_one() {
    let inner = Type::structure(vec![Field::new("e", Type::Int4)]);
    assert_eq!(read(STRICT, &Type::Int4, r#"{"V": ["x"], "w": 0, "v": 2}"#), "2");
    assert_eq!(
        member(STRICT, &inner, r#"{"E": "x", "e": 2}"#),
        member(STRICT, &inner, r#"{"e": 2}"#)
    );
    assert!(read(STRICT, &Type::Int4, r#"{"V": "x", "w": 0}"#).starts_with("column"));
    assert!(member(STRICT, &inner, r#"{"E": "x"}"#).starts_with("column"));
    assert_eq!(read(STRICT, &Type::Int4, r#"{"v": 1, "v": 2}"#), "2");
}

#[test]
fn a_record_is_read_the_same_whatever_came_before_it() {
    let rng = &mut fastrand::Rng::with_seed(1);
    let deep = "[".repeat(MAX_DEPTH) + &"]".repeat(MAX_DEPTH);
    let odd = [
        "2.5",
        "01",
        "null",
        r#""x\n""#,
        r#""\u0000""#,
        "[1]",
        "1,",
        " 4",
        "",
        &deep,
        "-0",
        "1e2",
        "-",
        "\"é\"",
        "\"\t\"",
        "\"",
        "\"\"",
        "12345678901234567",
        "4294967296",
        "\"2024-03-01\"",
        "\"a string that is longer than a window\"",
    ];
    let types = [
        Type::Int4,
        Type::Int8,
        Type::Text,
        Type::Varchar(Some(4)),
        Type::Timestamp,
        Type::Float8,
        Type::Jsonb,
    ];
    let cells = |types: [&Type; 2]| {
        [("n", types[0]), ("a_longer_column", types[1])]
            .map(|(name, ty)| Cell::new(Field::new(name, ty.clone())))
    };
    let read = |reader: &mut ObjectReader, cells: &mut [Cell; 2], rules, record: &str| {
        cells.iter_mut().for_each(|cell| (cell.present, cell.exact) = (false, false));
        let outcome = reader.read(record.as_bytes(), cells, rules);
        outcome.map(|()| cells.each_ref().map(|cell| cell.get().clone()))
    };
    let (mut chosen, mut rules) = ([&types[0]; 2], STRICT);
    let (mut reader, mut reused, mut names) = (ObjectReader::default(), cells(chosen), Vec::new());
    for _ in 0..50_000 {
        if rng.u8(..100) == 0 {
            chosen = [(); 2].map(|()| &types[rng.usize(..types.len())]);
            rules.dialect = [Dialect::Postgres, Dialect::Ksqldb][rng.usize(..2)];
            (reader, reused) = (ObjectReader::default(), cells(chosen));
        }
        if rng.u8(..10) == 0 {
            let all = ["n", "N", "a_longer_column", "A_Longer_Column", "other"];
            names = (0..rng.usize(..5)).map(|_| all[rng.usize(..all.len())]).collect();
        }
        let member = |name: &&str| match rng.u8(..8) {
            0 => format!("\"{name}\": {}", odd[rng.usize(..odd.len())]),
            1 | 2 => format!("\"{name}\": \"{}\"", rng.i16(..)),
            _ => format!("\"{name}\": {}", rng.i16(..)),
        };
        let members: Vec<_> = names.iter().map(member).collect();
        let end = if rng.u8(..10) == 0 { ["", "}\n", "}}"][rng.usize(..3)] } else { "}" };
        let record = format!("{{{}{end}", members.join(","));
        let alone = read(&mut ObjectReader::default(), &mut cells(chosen), rules, &record);
        assert_eq!(read(&mut reader, &mut reused, rules, &record), alone, "{record} as {chosen:?}");
    }
}

#[test]
fn depth_is_bounded_in_members_that_are_read_or_skipped() {
    let nest = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
    let skipped = |value: &str| read(STRICT, &Type::Int4, format!("{{\"v\": 1, \"w\": {value}}}"));
    assert_eq!(skipped(&nest(MAX_DEPTH - 1)), "1");
    assert_eq!(skipped(&format!("[\"\\\"{}\"]", nest(1000))), "1");
    assert_eq!(skipped(&format!("[{}0]", "[],".repeat(1000))), "1");
    for value in [nest(MAX_DEPTH), "[".repeat(1 << 20)] {
        assert_eq!(skipped(&value), "the record nests more than 64 levels deep");
        assert_eq!(member(STRICT, &Type::Jsonb, &value), skipped(&value));
    }
}

#[test]
fn a_delimited_record_may_be_a_line_of_a_saved_file() {
    let line = |line: &str| {
        let mut cells = [("a", Type::Int4), ("b", Type::Date)]
            .map(|(name, ty)| Cell::new(Field::new(name, ty)));
        delimited::read(line.as_bytes(), ',', &mut cells, STRICT)
            .map(|()| cells.map(|cell| cell.get().clone()))
            .map_err(|error| error.to_string())
    };
    for record in ["\u{FEFF}\"1\",2024-03-01\r\n", "1.0, 19783\r \n\x1A", "1,20240301"] {
        assert_eq!(line(record), Ok([Datum::Int4(1), Datum::Int4(19783)]), "{record}");
    }
    assert!(line("1;2024-03-01").unwrap_err().ends_with("the delimiter seems to be ';'"));
}
