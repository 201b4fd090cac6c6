//! Given rows, and the exact bytes that they must give.

use super::*;

fn utf8(bytes: Option<Vec<u8>>) -> String {
    bytes.map_or_else(|| "absent".to_owned(), |bytes| String::from_utf8(bytes).unwrap())
}

#[test]
fn json_values_are_written_as_ksqldb_writes_them() {
    let cases = [
        (Type::Float8, "1", "1.0"),
        (Type::Float8, "1e10", "1.0E10"),
        (Type::Float8, "NaN", "\"NaN\""),
        (Type::Float4, "0.1", "0.1"),
        (Type::Numeric(Some((12, 9))), "1e-8", "0.000000010"),
        (Type::Bytea, "\\x0102", "\"AQI=\""),
        (Type::Date, "1969-12-31", "-1"),
        (Type::Time, "00:00:01.0025", "1002"),
        (Type::Timestamp, "1969-12-31 23:59:59.9995", "-1"),
        (Type::Text, "é\"\n", r#""é\"\n""#),
    ];
    for (ty, written, wanted) in cases {
        let value = text::parse(written, &ty, Zone::default()).unwrap();
        let record = encode(&stream(Ksqldb, &[("v", ty, Origin::Value)]), &[value]);
        assert_eq!(utf8(record.value), format!("{{\"V\":{wanted}}}"));
    }
}

#[test]
fn names_are_spelled_by_the_dialect() {
    let cases = [
        (
            Postgres,
            r#"{"v":{"grid":[[1,null],[]],"byDay":{"-2":null,"10":1.0},"marks":{"{\"x\":1}":true}}}"#,
        ),
        (
            Ksqldb,
            r#"{"V":{"GRID":[[1,null],[]],"byDay":{"-2":null,"10":1.0},"MARKS":{"{\"X\":1}":true}}}"#,
        ),
    ];
    for (dialect, wanted) in cases {
        let (ty, value) = nested();
        let record = encode(&stream(dialect, &[("v", ty, Origin::Value)]), &[value]);
        assert_eq!(utf8(record.value), wanted);
    }
}

#[test]
fn one_key_column_is_bare_and_several_are_not() {
    let key = |key_format, origin, row: [Datum; 2]| {
        let columns = [("a", Type::Text, Origin::Key), ("b", Type::Int4, origin)];
        utf8(encode(&RecordSchema { key_format, ..stream(Ksqldb, &columns) }, &row).key)
    };
    assert_eq!(key(Format::Kafka, Origin::Value, ["x".into(), 1.into()]), "x");
    assert_eq!(key(Format::Json, Origin::Value, ["x".into(), 1.into()]), "\"x\"");
    assert_eq!(key(Format::Json, Origin::Value, [Datum::Null, 1.into()]), "absent");
    assert_eq!(key(Format::Json, Origin::Key, [Datum::Null, 1.into()]), r#"{"A":null,"B":1}"#);
    assert_eq!(key(Format::Json, Origin::Key, [Datum::Null, Datum::Null]), "absent");
    assert_eq!(key(Format::Delimited('|'), Origin::Key, ["x".into(), 1.into()]), "x|1");
}

#[test]
fn a_value_is_null_if_it_is_deleted_or_an_unwrapped_null() {
    let columns = [("v", Type::Int4, Origin::Value), ("gone", Type::Bool, Origin::Deleted)];
    let value = |value_format, wrap_single_value, row: [Datum; 2], deleted| {
        let schema = RecordSchema { value_format, wrap_single_value, ..stream(Postgres, &columns) };
        utf8(Encoder::new(schema).unwrap().encode(&row, deleted).unwrap().value)
    };
    assert_eq!(value(Format::Json, true, [Datum::Null, false.into()], false), r#"{"v":null}"#);
    assert_eq!(value(Format::Json, false, [5.into(), Datum::Null], false), "5");
    assert_eq!(value(Format::Json, false, [Datum::Null, false.into()], false), "absent");
    assert_eq!(value(Format::Kafka, true, [Datum::Null, false.into()], false), "absent");
    assert_eq!(value(Format::Kafka, true, [5.into(), false.into()], false), "\0\0\0\x05");
    assert_eq!(value(CSV, true, [Datum::Null, false.into()], false), "");
    assert_eq!(value(Format::Json, true, [5.into(), true.into()], false), "absent");
    assert_eq!(value(Format::Json, true, [5.into(), false.into()], true), "absent");
}

#[test]
fn delimited_fields_are_quoted_as_commons_csv_quotes_them() {
    let line = |dialect, field: Option<&str>| {
        let columns = ["a", "b"].map(|name| (name, Type::Text, Origin::Value));
        let schema = RecordSchema { value_format: CSV, ..stream(dialect, &columns) };
        utf8(encode(&schema, &[field.into(), field.into()]).value)
    };
    for dialect in [Postgres, Ksqldb] {
        assert_eq!(line(dialect, None), ",");
        assert_eq!(line(dialect, Some("a b")), "a b,a b");
        assert_eq!(line(dialect, Some("a\"b")), r#""a""b","a""b""#);
        for field in ["a,b", "a\nb", "#a", " a", "a "] {
            assert_eq!(line(dialect, Some(field)), format!("\"{field}\",\"{field}\""));
        }
    }
    assert_eq!([line(Postgres, Some("-5")), line(Ksqldb, Some("-5"))], ["-5,-5", "\"-5\",-5"]);
    assert_eq!([line(Postgres, Some("")), line(Ksqldb, Some(""))], ["\"\",\"\"", "\"\","]);
}

#[test]
fn a_window_follows_its_key() {
    let columns = [
        ("k", Type::Text, Origin::Key),
        ("start", Type::Int8, Origin::WindowStart),
        ("end", Type::Int8, Origin::WindowEnd),
    ];
    let row = vec!["k".into(), Datum::Int8(1), Datum::Int8(3)];
    let cases: [(Windowed, &[u8]); 2] = [
        (Windowed::Fixed { size: 2 }, b"k\0\0\0\0\0\0\0\x01"),
        (Windowed::Session, b"k\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\x01"),
    ];
    for (windowed, key) in cases {
        let schema = RecordSchema { windowed: Some(windowed), ..stream(Ksqldb, &columns) };
        assert_eq!(encode(&schema, &row).key.as_deref(), Some(key));
        assert_eq!(decode(&schema, Some(key), None), Ok(row.clone()));
        assert!(decode(&schema, Some(&key[2..]), None).is_err());
        let unbounded = ["k".into(), Datum::Null, Datum::Null];
        assert!(Encoder::new(schema).unwrap().encode(&unbounded, false).is_err());
    }
}

#[test]
fn the_timestamp_is_the_time_columns_or_else_the_rows() {
    let columns = [("t", Type::Timestamp, Origin::Value), ("rowtime", Type::Int8, Origin::Time)];
    let stamp = |timed: bool, row: [Option<i64>; 2], deleted| {
        let time = timed.then_some(TimeColumn { column: 0, pattern: None });
        let mut encoder =
            Encoder::new(RecordSchema { time, ..stream(Postgres, &columns) }).unwrap();
        encoder.encode(&row.map(Datum::from), deleted).ok().map(|record| record.timestamp)
    };
    assert_eq!(stamp(true, [Some(2500), Some(7)], false), Some(Some(2)));
    assert_eq!(stamp(true, [None, Some(7)], false), None);
    assert_eq!(stamp(true, [Some(-1), Some(7)], false), None);
    assert_eq!(stamp(true, [None, Some(7)], true), Some(Some(7)));
    assert_eq!(stamp(false, [Some(2500), Some(7)], false), Some(Some(7)));
    assert_eq!(stamp(false, [None, Some(-1)], false), Some(None));
}

#[test]
fn a_debezium_change_has_both_images() {
    let mut encoder = Encoder::new(RecordSchema {
        value_format: Format::DebeziumJson,
        ..stream(Postgres, &[("k", Type::Text, Origin::Key), ("v", Type::Int4, Origin::Value)])
    })
    .unwrap();
    let [old, new] = [1, 2].map(|v| vec![Datum::from("a"), Datum::Int4(v)]);
    let (old, new) = (Some(old.as_slice()), Some(new.as_slice()));
    let cases = [
        (None, new, r#"{"before":null,"after":{"k":"a","v":2},"op":"c","ts_ms":9}"#),
        (old, new, r#"{"before":{"k":"a","v":1},"after":{"k":"a","v":2},"op":"u","ts_ms":9}"#),
        (old, None, r#"{"before":{"k":"a","v":1},"after":null,"op":"d","ts_ms":9}"#),
    ];
    for (before, after, wanted) in cases {
        let record = encoder.debezium(before, after, 9).unwrap();
        assert_eq!([utf8(record.key), utf8(record.value)], ["a", wanted]);
        assert_eq!(record.timestamp, Some(9));
    }
}
