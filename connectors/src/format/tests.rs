use weir_types::{Type, Zone, text};

use super::*;

fn schema(columns: &[(&str, Type)], key: &[usize], key_format: Format) -> RecordSchema {
    let columns = columns.iter().map(|(name, ty)| Field::new(*name, ty.clone())).collect();
    let (key, required) = (key.to_vec(), key.to_vec());
    RecordSchema { columns, key, required, key_format, value_format: Format::Json }
}

fn decode(
    schema: &RecordSchema,
    key: Option<&[u8]>,
    value: Option<&[u8]>,
) -> Result<Vec<Datum>, String> {
    let mut records = Fetched::new(0);
    records.push(Message { offset: 0, key, value });
    let all: Vec<_> = (0..schema.columns.len()).collect();
    let mut decoded = Decoder::new(schema.clone()).decode(&records, &all);
    decoded.failures.pop().map_or_else(|| Ok(column::row(&decoded.rows, 0)), |bad| Err(bad.error))
}

/// What the record gives for a lone column `v`: the value's text, or the error.
fn read(ty: &Type, record: &str) -> String {
    match decode(&schema(&[("v", ty.clone())], &[], Format::Kafka), None, Some(record.as_bytes())) {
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
        assert_eq!(read(&ty, &format!("{{\"v\": {value}}}")), wanted, "{value} as {ty}");
    }
}

#[test]
fn members_match_in_any_case_and_the_exact_one_wins() {
    assert_eq!(read(&Type::Int4, "\u{FEFF} {\"x\": {\"v\": 9}, \"V\": 1}\r\n"), "1");
    assert_eq!(read(&Type::Int4, "{\"V\": 1, \"v\": 2}"), "2");
    assert_eq!(read(&Type::Int4, "{\"v\": 2, \"V\": 1}"), "2");
    assert_eq!(read(&Type::Int4, "{}"), "NULL");
    assert_eq!(read(&Type::Int4, "7"), "the record is JSON, but not an object");
    assert!(read(&Type::Int4, "{\"v\": 1} x").starts_with("invalid JSON"));
}

#[test]
fn a_bad_value_fails_its_record_even_in_a_column_that_is_not_wanted() {
    let schema = schema(&[("a", Type::Int4), ("b", Type::Text)], &[], Format::Kafka);
    let mut records = Fetched::new(0);
    let values = [r#"{"a":1,"b":"x"}"#, r#"{"a":2,"b":"\u0000"}"#, r#"{"a":3}"#];
    for (offset, value) in (0..).zip(values) {
        records.push(Message { offset, key: None, value: Some(value.as_bytes()) });
    }
    let decoded = Decoder::new(schema).decode(&records, &[0]);
    assert_eq!(column::datums(decoded.rows.column(0)), [1.into(), 3.into()]);
    assert_eq!(decoded.failures.iter().map(|bad| bad.offset).collect::<Vec<_>>(), [1]);
}

fn samples() -> Vec<(Type, Datum)> {
    let samples = [
        (Type::Bool, "t"),
        (Type::Int2, "-7"),
        (Type::Int8, "9007199254740993"),
        (Type::Float8, "-Infinity"),
        (Type::Float4, "0.1"),
        (Type::NUMERIC, "1.500"),
        (Type::Text, "\"é\n"),
        (Type::Bytea, "\\x00ff"),
        (Type::Date, "1969-07-20"),
        (Type::Time, "23:59:59.999999"),
        (Type::Timestamptz, "1969-12-31 23:59:59.000001+00"),
        (Type::Interval, "1 mon -2 days 00:00:03"),
        (Type::Uuid, "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
        (Type::Jsonb, "\"text\""),
        (Type::array(Type::Date), "{2024-01-01,NULL}"),
    ];
    let parsed = |(ty, written)| (text::parse(written, &ty, Zone::default()).unwrap(), ty);
    samples.map(parsed).into_iter().map(|(value, ty)| (ty, value)).collect()
}

#[test]
fn every_type_survives_a_round_trip_as_key_and_value() {
    for (ty, value) in samples() {
        for format in
            [Format::Json, Format::Kafka].into_iter().filter(|format| format.can_hold(&[&ty]))
        {
            let schema = schema(&[("k", ty.clone()), ("v", ty.clone())], &[0], format);
            let row = vec![value.clone(), value.clone()];
            let record = encode(&schema, &row);
            assert_eq!(decode(&schema, record.key.as_deref(), record.value.as_deref()), Ok(row));
        }
    }
}

#[test]
fn damaged_records_give_a_row_or_a_failure() {
    let rng = &mut fastrand::Rng::with_seed(3);
    for (ty, value) in samples() {
        let schema = schema(&[("v", ty)], &[], Format::Kafka);
        let (good, mut records) = (encode(&schema, &[value]).value.unwrap(), Fetched::new(0));
        for offset in 0..300 {
            let mut bytes = good.clone();
            bytes[rng.usize(..good.len())] = *rng.choice(b"\0\xFF\"\\{}[],-e.919").unwrap();
            records.push(Message { offset, key: None, value: Some(&bytes) });
        }
        let decoded = Decoder::new(schema).decode(&records, &[0]);
        assert_eq!(decoded.rows.num_rows() + decoded.failures.len(), 300);
    }
}
