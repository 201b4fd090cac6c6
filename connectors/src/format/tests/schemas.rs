//! The formats that have a schema, and Debezium's.

use fastrand::Rng;
use weir_types::record::{Language, Registered, SchemaText, Side, TimeUnit};
use weir_types::{Interval, Numeric};

use super::super::{MAX_DEPTH, MAX_RECORD_BYTES, frame, shape};
use super::*;

const FORMATS: [Format; 6] = [
    Format::Json,
    Format::JsonSr,
    Format::Avro,
    Format::Protobuf,
    Format::DebeziumJson,
    Format::DebeziumAvro,
];

/// With both sides in one format, and schemas as a sink would register them.
fn registered(format: Format, columns: &[(&str, Type, Origin)]) -> RecordSchema {
    let mut schema =
        RecordSchema { key_format: format, value_format: format, ..stream(Postgres, columns) };
    for (id, side) in (1..).zip(Side::BOTH) {
        if let Some(language) = format.language().filter(|_| schema.has(side)) {
            let text = shape::generate(&schema, side, language).unwrap();
            schema.part_mut(side).writer = Some(Registered { id, schema: text });
        }
    }
    schema
}

/// An Avro stream that writes both sides with these schemas, whose ids are 1 and 2.
fn avro(key: &str, value: &str, columns: &[(&str, Type, Origin)]) -> RecordSchema {
    let part = |id, text: &str| PartSchema {
        writer: Some(Registered { id, schema: SchemaText::new(Language::Avro, text) }),
        ..PartSchema::default()
    };
    RecordSchema {
        key_format: Format::Avro,
        value_format: Format::Avro,
        key_schema: part(1, key),
        value_schema: part(2, value),
        ..stream(Postgres, columns)
    }
}

fn record(fields: &str) -> String {
    format!(r#"{{"type": "record", "name": "R", "fields": [{fields}]}}"#)
}

fn framed(id: u32, body: &[u8]) -> Vec<u8> {
    [&frame::of(id)[..], body].concat()
}

fn scalar_type(rng: &mut Rng) -> Type {
    use Type::{
        Bool, Bytea, Date, Float8, Int2, Int4, Int8, Text, Time, Timestamp, Timestamptz, Uuid,
    };
    let money = Type::Numeric(Some((12, 2)));
    let types = [
        Bool,
        Int2,
        Int4,
        Int8,
        Float8,
        money,
        Text,
        Bytea,
        Date,
        Time,
        Timestamp,
        Timestamptz,
        Type::Interval,
        Uuid,
    ];
    rng.choice(types).unwrap()
}

fn any_type(rng: &mut Rng, depth: usize) -> Type {
    match rng.usize(..if depth == 0 { 1 } else { 6 }) {
        1 => Type::array(scalar_type(rng)),
        2 => Type::map(Type::Text, scalar_type(rng)),
        3 => Type::Struct(
            ["a", "b"].iter().map(|name| Field::new(*name, any_type(rng, depth - 1))).collect(),
        ),
        _ => scalar_type(rng),
    }
}

/// Protobuf has no NULL in an array or a map, and can't tell an empty one from NULL.
fn any_value(rng: &mut Rng, ty: &Type) -> Datum {
    match ty {
        Type::Bool => rng.bool().into(),
        Type::Int2 => rng.i16(..).into(),
        Type::Int4 => rng.i32(..).into(),
        Type::Int8 => rng.i64(..).into(),
        Type::Float8 => ((rng.f64() - 0.5) * 1e9).into(),
        Type::Numeric(_) => Numeric::new(rng.i128(-999_999..999_999), 2).unwrap().into(),
        Type::Text => {
            (0..rng.usize(..5)).map(|_| rng.char('\u{1}'..'\u{800}')).collect::<String>().into()
        }
        Type::Bytea => Datum::Bytes((0..rng.usize(..5)).map(|_| rng.u8(..)).collect()),
        Type::Uuid => Datum::Bytes(rng.u128(..).to_be_bytes().to_vec()),
        Type::Date => rng.i32(-100_000..100_000).into(),
        Type::Time => rng.i64(0..86_400_000_000).into(),
        Type::Interval => format!("{} days {} seconds", rng.i8(..), rng.u8(..))
            .parse::<Interval>()
            .unwrap()
            .into(),
        Type::Array(element) => {
            Datum::Array((0..rng.usize(1..4)).map(|_| any_value(rng, element)).collect())
        }
        Type::Map(key, value) => {
            Datum::map((0..rng.usize(1..4)).map(|_| (any_value(rng, key), any_value(rng, value))))
        }
        Type::Struct(fields) => {
            Datum::Array(fields.iter().map(|it| nullable(rng, &it.ty)).collect())
        }
        _ => rng.i64(-(1 << 52)..1 << 52).into(),
    }
}

fn nullable(rng: &mut Rng, ty: &Type) -> Datum {
    let is_collection = matches!(ty, Type::Array(_) | Type::Map(..));
    if !is_collection && rng.usize(..5) == 0 { Datum::Null } else { any_value(rng, ty) }
}

/// A relation with one or two key columns, and a row of it.
fn any_case(rng: &mut Rng, format: Format) -> (RecordSchema, Vec<Datum>) {
    let keys = rng.usize(1..=2);
    let column = |(at, name): (usize, &'static str)| match at < keys {
        true => (name, scalar_type(rng), Origin::Key),
        false => (name, any_type(rng, 2), Origin::Value),
    };
    let columns: Vec<_> = ["p", "q", "r", "s"].into_iter().enumerate().map(column).collect();
    let value = |(_, ty, origin): &(&str, Type, Origin)| match origin {
        Origin::Key => any_value(rng, ty),
        _ => nullable(rng, ty),
    };
    (registered(format, &columns), columns.iter().map(value).collect())
}

#[test]
fn any_row_survives_a_round_trip() {
    let rng = &mut Rng::with_seed(6);
    for format in FORMATS {
        for _ in 0..150 {
            let (schema, row) = any_case(rng, format);
            let Record { key, value, .. } = encode(&schema, &row);
            assert_eq!(decode(&schema, key.as_deref(), value.as_deref()), Ok(row), "{schema:?}");
        }
    }
}

#[test]
fn any_bytes_give_a_row_or_a_failure() {
    let rng = &mut Rng::with_seed(7);
    for format in FORMATS {
        for _ in 0..30 {
            let (schema, row) = any_case(rng, format);
            let (Record { key, value, .. }, mut records) = (encode(&schema, &row), Fetched::new(0));
            for offset in 0..100 {
                let mut parts = [key.clone().unwrap(), value.clone().unwrap()];
                let bytes = &mut parts[rng.usize(..2)];
                let at = rng.usize(..bytes.len());
                match rng.usize(..3) {
                    0 => bytes[at] = rng.u8(..),
                    1 => bytes.truncate(at),
                    _ => drop(bytes.splice(at..at, [0xFF; 9])),
                }
                records.push(message(offset, Some(&parts[0]), Some(&parts[1])));
            }
            let decoded = decoder(&schema).decode(&records, &[0, 1, 2, 3]);
            assert_eq!(decoded.rows.num_rows() + decoded.failures.len(), 100);
        }
    }
}

#[test]
fn a_record_past_the_limits_is_refused() {
    let columns = [("v", Type::Jsonb, Origin::Value)];
    for format in FORMATS {
        let error =
            decode(&registered(format, &columns), None, Some(&vec![b' '; MAX_RECORD_BYTES + 1]));
        assert!(error.unwrap_err().ends_with("the limit is 32 MiB"), "{format}");
    }
    let chain = avro("\"int\"", &record(r#"{"name": "v", "type": ["null", "R"]}"#), &columns);
    let links = |count: usize| framed(2, &[vec![2; count], vec![0]].concat());
    assert!(decode(&chain, None, Some(&links(3))).is_ok());
    assert!(decode(&chain, None, Some(&links(MAX_DEPTH + 2))).is_err());
    let deep = format!("{{\"v\": {}{}}}", "[".repeat(MAX_DEPTH + 2), "]".repeat(MAX_DEPTH + 2));
    assert!(decode(&stream(Postgres, &columns), None, Some(deep.as_bytes())).is_err());
}

#[test]
fn a_lone_key_is_bare_or_a_records_only_field() {
    for key in ["\"int\"".to_owned(), record(r#"{"name": "Other", "type": "long"}"#)] {
        let schema = avro(&key, &record(""), &[("k", Type::Int8, Origin::Key)]);
        assert_eq!(decode(&schema, Some(&framed(1, &[14])), None), Ok(vec![Datum::Int8(7)]));
        assert_eq!(encode(&schema, &[Datum::Int8(7)]).key, Some(framed(1, &[14])));
    }
}

#[test]
fn a_value_that_repeats_the_key_is_given_it() {
    let value = record(r#"{"name": "ID", "type": "int"}, {"name": "n", "type": "int"}"#);
    let schema = avro(
        "\"int\"",
        &value,
        &[("id", Type::Int4, Origin::Key), ("n", Type::Int8, Origin::Value)],
    );
    assert_eq!(encode(&schema, &[Datum::Int4(1), Datum::Int8(2)]).value, Some(framed(2, &[2, 4])));
}

#[test]
fn a_record_with_no_frame_or_no_schema_says_so() {
    let schema = registered(Format::Avro, &[("v", Type::Int4, Origin::Value)]);
    let error = |bytes: &[u8]| decode(&schema, None, Some(bytes)).unwrap_err();
    assert!(error(b"{\"v\": 1}").contains("does not begin with a zero byte"));
    assert_eq!(error(&framed(9, &[0])), "the record's value: schema 9 is not in the registry");

    let mut records = Fetched::new(0);
    records.push(message(0, None, Some(&framed(9, &[0]))));
    let error = Schemas::default().fetch(&schema, &records).unwrap_err();
    assert!(
        matches!(error, weir_storage::Error::Unavailable(why) if why.contains("--schema-registry"))
    );
}

#[test]
fn an_inline_schema_has_no_frame() {
    let cases = [
        (Format::Avro, record(r#"{"name": "v", "type": "int"}"#), vec![14]),
        (
            Format::Protobuf,
            "syntax = \"proto3\"; message R { int32 v = 1; }".to_owned(),
            vec![8, 7],
        ),
    ];
    for (value_format, text, bytes) in cases {
        let schema = RecordSchema {
            value_format,
            value_schema: PartSchema { inline: Some(text), ..PartSchema::default() },
            ..stream(Postgres, &[("v", Type::Int4, Origin::Value)])
        };
        assert_eq!(decode(&schema, None, Some(&bytes)), Ok(vec![Datum::Int4(7)]));
        assert_eq!(encode(&schema, &[Datum::Int4(7)]).value, Some(bytes));
    }
}

#[test]
fn timestamps_are_written_in_the_unit_that_they_are_read_in() {
    let schema = RecordSchema {
        timestamp_unit: Some(TimeUnit::Seconds),
        ..stream(Postgres, &[("at", Type::Timestamp, Origin::Value)])
    };
    let row = vec![Datum::Int8(1_500_000)];
    let value = encode(&schema, &row).value;
    assert_eq!(value.as_deref(), Some(&br#"{"at":1.5}"#[..]));
    assert_eq!(decode(&schema, None, value.as_deref()), Ok(row));
}

#[test]
fn debeziums_deletes_and_placeholders_are_told_apart_from_rows() {
    for format in [Format::DebeziumJson, Format::DebeziumAvro] {
        let columns = [("id", Type::Int4, Origin::Key), ("notes", Type::Text, Origin::Value)];
        let schema = RecordSchema { required: vec![0, 1], ..registered(format, &columns) };
        let (mut encoder, mut records) = (Encoder::new(schema.clone()).unwrap(), Fetched::new(0));
        let [full, left] =
            ["long", "__debezium_unavailable_value"].map(|notes| [Datum::Int4(1), notes.into()]);
        let (full, left) = (Some(&full[..]), Some(&left[..]));
        for (offset, (before, after)) in (0..).zip([(None, full), (full, left), (full, None)]) {
            let Record { key, value, .. } = encoder.debezium(before, after, 0).unwrap();
            records.push(message(offset, key.as_deref(), value.as_deref()));
        }
        let decoded = decoder(&schema).decode(&records, &[0, 1]);
        assert_eq!(
            (decoded.tombstones, decoded.unchanged),
            (vec![false, false, true], vec![(1, 1)])
        );
        assert_eq!(column::row(&decoded.rows, 1), [Datum::Int4(1), Datum::Null]);
    }
}
