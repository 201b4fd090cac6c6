//! Given bytes, and the rows or failures that they must give.

use weir_storage::log::pack_header;

use super::*;

/// What the record gives for a lone column `v`: the value's text, or the error.
fn read(dialect: Dialect, ty: &Type, record: &str) -> String {
    let schema = stream(dialect, &[("v", ty.clone(), Origin::Value)]);
    match decode(&schema, None, Some(record.as_bytes())) {
        Ok(row) if row[0].is_null() => "NULL".to_owned(),
        Ok(row) => text::to_string(&row[0], ty, Zone::default()),
        Err(error) => error,
    }
}

#[test]
fn values_are_read_as_people_write_them_or_refused() {
    let cases = [
        (Type::Int4, "3.0", "3"),
        (Type::Int4, "1e3", "1000"),
        (Type::Int4, "\" 12 \"", "12"),
        (Type::Int4, "1.9", "column \"v\": 1.9 is not a whole number"),
        (Type::Int2, "40000", "column \"v\": 40000 is out of range for type smallint"),
        (Type::Int8, "[1]", "column \"v\": invalid input syntax for type bigint: \"[1]\""),
        (Type::Float8, "NaN", "NaN"),
        (Type::Numeric(Some((30, 2))), "12345678901234567890.1", "12345678901234567890.10"),
        (Type::Text, "12.50", "12.50"),
        (Type::Text, "\"caf\\u00e9\"", "café"),
        (Type::Bytea, "\"AAE=\"", "\\x0001"),
        (Type::Timestamp, "44582400000", "1971-06-01 00:00:00"),
        (Type::Timestamp, "221845392000000", "9000-01-01 00:00:00"),
        (Type::Timestamptz, "\"2024-03-01T01:30:00+02:00\"", "2024-02-29 23:30:00+00"),
        (Type::Date, "1", "1970-01-02"),
        (Type::Jsonb, "{\"b\":1,\"a\":[]}", "{\"a\": [], \"b\": 1}"),
        (Type::array(Type::Int4), "[1, null, \"3\"]", "{1,NULL,3}"),
    ];
    for (ty, value, wanted) in cases {
        assert_eq!(read(Postgres, &ty, &format!("{{\"v\": {value}}}")), wanted, "{value} as {ty}");
    }
}

#[test]
fn members_match_in_any_case_and_the_exact_one_wins() {
    assert_eq!(read(Postgres, &Type::Int4, "\u{FEFF} {\"x\": {\"v\": 9}, \"V\": 1}\r\n"), "1");
    assert_eq!(read(Postgres, &Type::Int4, "{\"V\": 1, \"v\": 2}"), "2");
    assert_eq!(read(Postgres, &Type::Int4, "{\"v\": 2, \"V\": 1}"), "2");
    assert_eq!(read(Postgres, &Type::Int4, "{}"), "NULL");
    assert_eq!(read(Postgres, &Type::Int4, "7"), "the record is JSON, but not an object");
    assert!(read(Postgres, &Type::Int4, "{\"v\": 1} x").starts_with("invalid JSON"));
}

#[test]
fn ksqldb_coerces_as_java_does() {
    let decimal = Type::Numeric(Some((4, 2)));
    let cases = [
        (Type::Int4, "1.9", Some("1")),
        (Type::Int4, "-1.9", Some("-1")),
        (Type::Int4, "4294967297", Some("1")),
        (Type::Int8, "\"+12\"", Some("12")),
        (Type::Int8, "\" 12\"", None),
        (Type::Int8, "true", None),
        (Type::Float8, "\" 1.5d \"", Some("1.5")),
        (Type::Float8, "1e999", Some("Infinity")),
        (Type::Float8, "\"nan\"", None),
        (decimal.clone(), "1.500", Some("1.50")),
        (decimal.clone(), "1.505", None),
        (decimal, "100", None),
        (Type::Bool, "1", None),
        (Type::Bool, "\"true\"", None),
        (Type::Text, "1.50", Some("1.50")),
        (Type::Text, r#"{ "a \" b": [1, 2] }"#, Some(r#"{"a \" b":[1,2]}"#)),
        (Type::Text, r#"["a",null,[1,2]]"#, Some("[a, null, [1, 2]]")),
        (Type::Bytea, r#""AA\r\nE""#, Some("\\x0001")),
        (Type::Timestamp, "1.9", Some("1970-01-01 00:00:00.001")),
        (Type::Timestamp, "\"1000\"", Some("1970-01-01 00:00:01")),
        (Type::Timestamp, "\"2024-03-01T01:30:00\"", None),
        (Type::Time, "86400000", None),
        (Type::array(Type::Int4), "\"{1}\"", None),
    ];
    for (ty, value, wanted) in cases {
        let found = read(Ksqldb, &ty, &format!("{{\"v\": {value}}}"));
        let good = Some(found.as_str()).filter(|found| !found.starts_with("column \"V\": "));
        assert_eq!(good, wanted, "{value} as {ty}: {found}");
    }
}

#[test]
fn an_exact_match_is_with_the_name_as_the_dialect_spells_it() {
    assert_eq!(read(Ksqldb, &Type::Int4, r#"{"V": 1, "v": 2}"#), "1");
    let fields = ["a", "B", "c"].map(|name| Field::new(name, Type::Int4)).to_vec();
    let record = br#"{"v": {"A": 1, "a": 2, "z": [], "B": 3}}"#;
    let cases = [
        (Postgres, [2.into(), 3.into(), Datum::Null]),
        (Ksqldb, [1.into(), Datum::Null, Datum::Null]),
    ];
    for (dialect, wanted) in cases {
        let schema = stream(dialect, &[("v", Type::structure(fields.clone()), Origin::Value)]);
        assert_eq!(decode(&schema, None, Some(record)), Ok(vec![list(wanted)]));
    }
}

#[test]
fn a_bad_value_fails_its_record_even_in_a_column_that_is_not_wanted() {
    let schema =
        stream(Postgres, &[("a", Type::Int4, Origin::Value), ("b", Type::Text, Origin::Value)]);
    let mut records = Fetched::new(0);
    let values = [r#"{"a":1,"b":"x"}"#, r#"{"a":2,"b":"\u0000"}"#, r#"{"a":3}"#];
    for (offset, value) in (0..).zip(values) {
        records.push(message(offset, None, Some(value.as_bytes())));
    }
    let decoded = decoder(&schema).decode(&records, &[0]);
    assert_eq!(column::datums(decoded.rows.column(0)), [1.into(), 3.into()]);
    assert_eq!(decoded.failures.iter().map(|bad| bad.offset).collect::<Vec<_>>(), [1]);
}

#[test]
fn delimited_fields_are_split_and_unquoted() {
    let line = |dialect, line: &str| {
        let columns = [("a", Type::Text, Origin::Value), ("b", Type::Bool, Origin::Value)];
        let schema = RecordSchema { value_format: CSV, ..stream(dialect, &columns) };
        decode(&schema, None, Some(line.as_bytes()))
    };
    for dialect in [Postgres, Ksqldb] {
        assert_eq!(line(dialect, "\"a,\"\"b\" ,TRUE\r\n"), Ok(vec!["a,\"b".into(), true.into()]));
        assert_eq!(line(dialect, " a\"b,"), Ok(vec![" a\"b".into(), Datum::Null]));
        assert_eq!(line(dialect, "a"), Err("expected 2 fields, and found 1".to_owned()));
        assert_eq!(line(dialect, "a,,"), Err("expected 2 fields, and found 3".to_owned()));
        assert!(line(dialect, "\"a,true").is_err() && line(dialect, "\"a\"b,true").is_err());
    }
    assert_eq!(line(Postgres, "\"\",yes"), Ok(vec!["".into(), true.into()]));
    assert_eq!(line(Ksqldb, "\"\",yes"), Ok(vec![Datum::Null, false.into()]));
    assert!(line(Postgres, ",\nmore").is_err() && line(Ksqldb, ",\nmore").is_ok());
}

#[test]
fn a_record_with_no_value_is_a_row_of_its_key() {
    let columns = [
        ("v", Type::Int4, Origin::Value),
        ("gone", Type::Bool, Origin::Deleted),
        ("k", Type::Text, Origin::Key),
    ];
    let mut schema = RecordSchema { required: vec![0], ..stream(Ksqldb, &columns) };
    let deleted = Ok(vec![Datum::Null, true.into(), "a".into()]);
    assert_eq!(decode(&schema, Some(b"a"), None), deleted);
    assert_eq!(decode(&schema, Some(b"a"), Some(b"null")), deleted);
    assert_eq!(decode(&schema, None, None), Ok(vec![Datum::Null, true.into(), Datum::Null]));
    let missing = |name: &str, part: &str| {
        Err(format!("column \"{name}\": is null or missing in the record's {part}"))
    };
    assert_eq!(decode(&schema, Some(b"a"), Some(b"{}")), missing("V", "value"));
    schema.keyed = true;
    assert_eq!(decode(&schema, None, Some(br#"{"v":1}"#)), missing("K", "key"));

    let mut records = Fetched::new(0);
    records.push(message(0, None, None));
    records.push(message(1, None, Some(b"{}")));
    assert_eq!(decoder(&stream(Postgres, &[])).decode(&records, &[]).tombstones, [true, false]);
}

#[test]
fn headers_and_pseudo_columns_come_from_around_the_value() {
    let header = vec![Field::new("key", Type::Text), Field::new("value", Type::Bytea)];
    let columns = [
        ("all", Type::array(Type::structure(header)), Origin::Headers),
        ("a", Type::Bytea, Origin::Header("a".to_owned())),
        ("rowtime", Type::Int8, Origin::Time),
        ("rowpartition", Type::Int4, Origin::Partition),
        ("rowoffset", Type::Int8, Origin::Offset),
    ];
    let schema = stream(Postgres, &columns);
    let place = [Datum::Int8(STAMP), Datum::Int4(3), Datum::Int8(9)];
    let row = decode_message(&schema, message(9, None, Some(b"{}"))).unwrap();
    assert_eq!(row[..2], [list([]), Datum::Null]);
    assert_eq!(row[2..], place);

    let mut headers = Vec::new();
    pack_header(b"a", Some(&[1]), &mut headers);
    pack_header(b"a", Some(&[2]), &mut headers);
    pack_header(b"b", None, &mut headers);
    let row =
        decode_message(&schema, Message { headers: &headers, ..message(9, None, None) }).unwrap();
    let bytes = |byte: u8| Datum::Bytes(vec![byte]);
    let all = list([
        list(["a".into(), bytes(1)]),
        list(["a".into(), bytes(2)]),
        list(["b".into(), Datum::Null]),
    ]);
    assert_eq!(row[..2], [all, bytes(2)]);
}

#[test]
fn the_time_column_gives_the_event_time_though_it_is_not_wanted() {
    // `None` is a failure.
    let times = |dialect, ty: Type, pattern: Option<&str>, values: &[Option<&str>]| {
        let columns = [("t", ty, Origin::Value), ("rowtime", Type::Int8, Origin::Time)];
        let time = Some(TimeColumn { column: 0, pattern: pattern.map(str::to_owned) });
        let mut decoder =
            decoder(&RecordSchema { time, wrap_single_value: false, ..stream(dialect, &columns) });
        let read = |value: &Option<&str>| {
            let mut records = Fetched::new(0);
            records.push(message(0, None, value.map(str::as_bytes)));
            column::datums(decoder.decode(&records, &[1]).rows.column(0)).pop()?.as_int()
        };
        values.iter().map(read).collect::<Vec<_>>()
    };
    let values = [Some("5"), Some("-5"), Some("null"), Some("9223372036854775807"), None];
    for ty in [Type::Int8, Type::Timestamp] {
        assert_eq!(
            times(Postgres, ty.clone(), None, &values),
            [Some(5), Some(-5), None, None, Some(STAMP)]
        );
        assert_eq!(times(Ksqldb, ty, None, &values), [Some(5), None, None, None, Some(STAMP)]);
    }
    let days = [Some("\"1970-01-02\""), Some("\"1970-01-03\""), Some("\"soon\"")];
    assert_eq!(
        times(Ksqldb, Type::Text, Some("yyyy-MM-dd"), &days),
        [Some(86_400_000), Some(172_800_000), None]
    );
}
