//! What the tests of reading and of writing share, and the round trips.

mod columnar;
mod converting;
mod reading;
mod schemas;
mod writing;

use std::sync::Arc;

use weir_storage::log::{Fetched, Message, Record};
use weir_types::Dialect::{Ksqldb, Postgres};
use weir_types::record::{Format, Origin, PartSchema, RecordSchema, TimeColumn, Windowed};
use weir_types::{Datum, Dialect, Field, Type, Zone, column, text};

use super::{Decoder, Encoder, show};
use crate::Schemas;
use crate::schema::Parsed;

const CSV: Format = Format::Delimited(',');
/// Every record's own timestamp.
const STAMP: i64 = 77;

/// A stream with a kafka key and a json value.
fn stream(dialect: Dialect, columns: &[(&str, Type, Origin)]) -> RecordSchema {
    RecordSchema {
        columns: columns.iter().map(|(name, ty, _)| Field::new(*name, ty.clone())).collect(),
        origins: columns.iter().map(|(.., origin)| origin.clone()).collect(),
        required: Vec::new(),
        keyed: false,
        key_format: Format::Kafka,
        value_format: Format::Json,
        key_schema: PartSchema::default(),
        value_schema: PartSchema::default(),
        wrap_single_value: true,
        windowed: None,
        time: None,
        timestamp_unit: None,
        dialect,
    }
}

/// It knows the schemas that `schema` writes with.
fn decoder(schema: &RecordSchema) -> Decoder {
    let schemas = Schemas::default();
    for writer in schema.key_schema.writer.iter().chain(&schema.value_schema.writer) {
        schemas.keep(writer.id, Parsed::new(&writer.schema));
    }
    Decoder::new(schema.clone(), Arc::new(schemas))
}

fn message<'a>(offset: i64, key: Option<&'a [u8]>, value: Option<&'a [u8]>) -> Message<'a> {
    Message { offset, timestamp: STAMP, key, value, headers: &[] }
}

fn decode_message(schema: &RecordSchema, message: Message) -> Result<Vec<Datum>, String> {
    schema.check().unwrap();
    let mut records = Fetched::new(3);
    records.push(message);
    let all: Vec<_> = (0..schema.columns.len()).collect();
    let mut decoded = decoder(schema).decode(&records, &all);
    decoded.failures.pop().map_or_else(|| Ok(column::row(&decoded.rows, 0)), |bad| Err(bad.error))
}

fn decode(
    schema: &RecordSchema,
    key: Option<&[u8]>,
    value: Option<&[u8]>,
) -> Result<Vec<Datum>, String> {
    decode_message(schema, message(0, key, value))
}

fn encode(schema: &RecordSchema, row: &[Datum]) -> Record {
    schema.check().unwrap();
    Encoder::new(schema.clone()).unwrap().encode(row, false).unwrap()
}

fn list<const N: usize>(values: [Datum; N]) -> Datum {
    Datum::Array(values.to_vec())
}

/// A struct of an array of arrays, and of maps whose keys are not text.
fn nested() -> (Type, Datum) {
    let point = Type::structure(vec![Field::new("x", Type::Int4)]);
    let ty = Type::structure(vec![
        Field::new("grid", Type::array(Type::array(Type::Int4))),
        Field::new("byDay", Type::map(Type::Date, Type::Float8)),
        Field::new("marks", Type::map(point, Type::Bool)),
    ]);
    let value = list([
        list([list([1.into(), Datum::Null]), list([])]),
        Datum::map([(Datum::Int4(10), Datum::Float8(1.0)), (Datum::Int4(-2), Datum::Null)]),
        Datum::map([(list([1.into()]), Datum::Bool(true))]),
    ]);
    (ty, value)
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
    let scalars = samples.map(parsed).into_iter().map(|(value, ty)| (ty, value));
    scalars.chain([nested()]).collect()
}

/// Each way to hold the type in a value, and in a key if it can be one.
fn layouts(dialect: Dialect, ty: &Type) -> Vec<RecordSchema> {
    let mut schemas = Vec::new();
    for format in [Format::Json, Format::Kafka, CSV, Format::Delimited('§')] {
        for (origin, wrap_single_value) in
            [(Origin::Key, true), (Origin::Value, true), (Origin::Value, false)]
        {
            let schema = stream(dialect, &[("c", ty.clone(), origin)]);
            schemas.push(RecordSchema {
                key_format: format,
                value_format: format,
                wrap_single_value,
                ..schema
            });
        }
    }
    schemas.retain(|schema| schema.check().is_ok());
    schemas
}

#[test]
fn every_type_survives_a_round_trip_as_key_and_value() {
    for dialect in [Postgres, Ksqldb] {
        for (ty, value) in samples() {
            let wanted = match (&value, &ty, dialect) {
                (Datum::Int8(micros), Type::Time | Type::Timestamptz, Ksqldb) => {
                    Datum::Int8(micros - micros.rem_euclid(1000))
                }
                _ => value.clone(),
            };
            for schema in layouts(dialect, &ty) {
                let record = encode(&schema, std::slice::from_ref(&value));
                let row = decode(&schema, record.key.as_deref(), record.value.as_deref());
                assert_eq!(row, Ok(vec![wanted.clone()]), "{schema:?}");
            }
        }
    }
}

#[test]
fn any_text_survives_a_delimited_round_trip() {
    let rng = &mut fastrand::Rng::with_seed(4);
    let letters = ['a', 'é', ',', '"', ' ', '\t', '\n', '\r', '#', '§'];
    for delimiter in [',', ' ', '\t', '§', 'a'] {
        let columns = ["a", "b", "c"].map(|name| (name, Type::Text, Origin::Value));
        let schema = RecordSchema {
            value_format: Format::Delimited(delimiter),
            ..stream(Postgres, &columns)
        };
        for _ in 0..500 {
            let row = [(); 3].map(|()| match rng.usize(..6) {
                5 => Datum::Null,
                length => Datum::Text((0..length).map(|_| rng.choice(letters).unwrap()).collect()),
            });
            let value = encode(&schema, &row).value;
            assert_eq!(decode(&schema, None, value.as_deref()), Ok(row.to_vec()));
        }
    }
}

#[test]
fn damaged_records_give_a_row_or_a_failure() {
    let rng = &mut fastrand::Rng::with_seed(3);
    for (ty, value) in samples() {
        for schema in [layouts(Postgres, &ty), layouts(Ksqldb, &ty)].concat() {
            let record = encode(&schema, std::slice::from_ref(&value));
            let (good, mut records) = (record.key.or(record.value).unwrap(), Fetched::new(0));
            for offset in 0..100 {
                let mut bytes = good.clone();
                bytes[rng.usize(..good.len())] = *rng.choice(b"\0\xFF\"\\{}[],-e.919").unwrap();
                records.push(message(offset, Some(&bytes), Some(&bytes)));
            }
            let decoded = decoder(&schema).decode(&records, &[0]);
            assert_eq!(decoded.rows.num_rows() + decoded.failures.len(), 100);
        }
    }
}

#[test]
fn bytes_are_shown_as_text_or_hex() {
    assert_eq!(show("{\"é\":\t1}".as_bytes()), "{\"é\":\t1}");
    assert_eq!(show(&7_i32.to_be_bytes()), "\\x00000007");
    assert_eq!(show(b"a\xFF"), "\\x61ff");
}
