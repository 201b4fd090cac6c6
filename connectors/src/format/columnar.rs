//! Batches to records in the json and kafka formats, as [`Encoder`](super::Encoder) writes them.
//!
//! Integers and text go straight from their arrays into a buffer that every record reuses.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use weir_storage::log::RecordRef;
use weir_types::record::{Format, Origin, RecordSchema, write_spelled_json};
use weir_types::{Dialect, Type, column, json};

use super::kafka;

pub struct ColumnEncoder {
    key: Part,
    value: Part,
    time: Option<usize>,
    deleted: Option<usize>,
}

impl ColumnEncoder {
    /// `None` for another format, or a layout with more to it than keys and values.
    pub fn new(schema: &RecordSchema) -> Option<Self> {
        if schema.windowed.is_some() || schema.time.is_some() || schema.timestamp_unit.is_some() {
            return None;
        }
        let first = |origin: Origin| schema.origins.iter().position(|other| *other == origin);
        let key_format =
            if first(Origin::Key).is_some() { schema.key_format } else { Format::None };
        Some(Self {
            key: Part::new(schema, key_format, &Origin::Key, true)?,
            value: Part::new(
                schema,
                schema.value_format,
                &Origin::Value,
                !schema.wrap_single_value,
            )?,
            time: first(Origin::Time),
            deleted: first(Origin::Deleted),
        })
    }

    /// Visits each row's index and record. The batch begins with the schema's columns.
    pub fn encode<E>(
        &self,
        rows: &RecordBatch,
        mut visit: impl FnMut(usize, RecordRef) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut keys, mut values) = (Writer::new(&self.key, rows), Writer::new(&self.value, rows));
        let times = self.time.map(|at| rows.column(at).as_primitive::<Int64Type>());
        let deleted = self.deleted.map(|at| rows.column(at).as_boolean());
        for row in 0..rows.num_rows() {
            let has_key = keys.cells.iter().any(|cells| !cells.is_null(row));
            let is_deleted = deleted.is_some_and(|flags| flags.is_valid(row) && flags.value(row));
            let time = times.filter(|times| times.is_valid(row)).map(|times| times.value(row));
            let record = RecordRef {
                partition: None,
                key: if has_key { keys.write(row) } else { None },
                value: if is_deleted { None } else { values.write(row) },
                timestamp: time.filter(|millis| *millis >= 0),
            };
            visit(row, record)?;
        }
        Ok(())
    }
}

/// The key or the value.
struct Part {
    shape: Shape,
    columns: Vec<Column>,
    dialect: Dialect,
}

#[derive(Clone, Copy)]
enum Shape {
    Nothing,
    Kafka,
    /// One column's JSON, with nothing around it.
    Bare,
    Object,
}

struct Column {
    at: usize,
    /// With its struct fields named as records spell them.
    ty: Type,
    /// What precedes its value in a JSON object.
    label: String,
}

impl Part {
    fn new(schema: &RecordSchema, format: Format, origin: &Origin, unwraps: bool) -> Option<Self> {
        let positions = schema.positions(origin);
        let shape = match (format, positions.len()) {
            (Format::None, _) => Shape::Nothing,
            (Format::Kafka, 1) => Shape::Kafka,
            (Format::Json, 1) if unwraps => Shape::Bare,
            (Format::Json, _) => Shape::Object,
            _ => return None,
        };
        let column = |(index, at): (usize, usize)| {
            let field = schema.spelled(at);
            let mut label = String::from(if index > 0 { "," } else { "" });
            json::write_string(&field.name, &mut label);
            label.push(':');
            Column { at, ty: field.ty, label }
        };
        let columns = positions.into_iter().enumerate().map(column).collect();
        Some(Self { shape, columns, dialect: schema.dialect })
    }
}

/// Writes a part of one batch's records.
struct Writer<'a> {
    part: &'a Part,
    cells: Vec<Cells<'a>>,
    text: String,
    bytes: Vec<u8>,
}

impl<'a> Writer<'a> {
    fn new(part: &'a Part, rows: &'a RecordBatch) -> Self {
        let cells = part.columns.iter().map(|column| Cells::new(column, rows.column(column.at)));
        Self { part, cells: cells.collect(), text: String::new(), bytes: Vec::new() }
    }

    fn write(&mut self, row: usize) -> Option<&[u8]> {
        self.text.clear();
        match self.part.shape {
            Shape::Nothing => return None,
            Shape::Kafka | Shape::Bare if self.cells[0].is_null(row) => return None,
            Shape::Kafka => {
                self.bytes.clear();
                self.cells[0].write_kafka(row, &mut self.bytes);
                return Some(self.bytes.as_slice());
            }
            Shape::Bare => self.cells[0].write_json(row, self.part.dialect, &mut self.text),
            Shape::Object => {
                self.text.push('{');
                for cells in &self.cells {
                    self.text.push_str(&cells.column.label);
                    cells.write_json(row, self.part.dialect, &mut self.text);
                }
                self.text.push('}');
            }
        }
        Some(self.text.as_bytes())
    }
}

/// A column of one batch.
struct Cells<'a> {
    column: &'a Column,
    nulls: Option<&'a NullBuffer>,
    values: Values<'a>,
}

enum Values<'a> {
    Int4(&'a [i32]),
    Int8(&'a [i64]),
    Text(&'a StringArray),
    Other(&'a ArrayRef),
}

impl<'a> Cells<'a> {
    fn new(column: &'a Column, array: &'a ArrayRef) -> Self {
        let values = match (&column.ty, array.data_type()) {
            (Type::Int4, DataType::Int32) => {
                Values::Int4(array.as_primitive::<Int32Type>().values())
            }
            (Type::Int8, DataType::Int64) => {
                Values::Int8(array.as_primitive::<Int64Type>().values())
            }
            (Type::Text | Type::Varchar(_), DataType::Utf8) => Values::Text(array.as_string()),
            _ => Values::Other(array),
        };
        Self { column, nulls: array.nulls(), values }
    }

    fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }

    fn write_json(&self, row: usize, dialect: Dialect, out: &mut String) {
        match self.values {
            _ if self.is_null(row) => out.push_str("null"),
            Values::Int4(values) => out.push_str(itoa::Buffer::new().format(values[row])),
            Values::Int8(values) => out.push_str(itoa::Buffer::new().format(values[row])),
            Values::Text(values) => json::write_string(values.value(row), out),
            Values::Other(array) => {
                write_spelled_json(&column::get(array, row), &self.column.ty, dialect, out);
            }
        }
    }

    fn write_kafka(&self, row: usize, out: &mut Vec<u8>) {
        match self.values {
            Values::Int4(values) => out.extend(values[row].to_be_bytes()),
            Values::Int8(values) => out.extend(values[row].to_be_bytes()),
            Values::Text(values) => out.extend_from_slice(values.value(row).as_bytes()),
            Values::Other(array) => {
                *out = kafka::write(&column::get(array, row), &self.column.ty).unwrap_or_default();
            }
        }
    }
}
