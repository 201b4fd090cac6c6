//! Records to rows, and back.
//!
//! Every declared column is checked, whether or not anyone reads it, so that all readers agree on
//! which records count. Only the columns in use are built into arrays.

mod json;
mod kafka;

use arrow::array::RecordBatch;
use weir_storage::log::{Fetched, Message, Offset, Record};
use weir_types::record::{Format, RecordSchema};
use weir_types::{Datum, Field, Result, SqlError, SqlState, column};

/// How much of a bad record is kept to show.
const PAYLOAD_BYTES: usize = 1024;

pub struct Decoded {
    /// The wanted columns of the good records.
    pub rows: RecordBatch,
    /// For each row, whether it only names a key to delete.
    pub tombstones: Vec<bool>,
    pub failures: Vec<Failure>,
}

pub struct Failure {
    pub offset: Offset,
    pub error: String,
    pub payload: Option<String>,
}

/// One column of the record being read. It is reused, so that text needs no allocation.
struct Cell {
    field: Field,
    value: Datum,
    present: bool,
    wanted: bool,
}

impl Cell {
    fn set(&mut self, value: Datum) {
        (self.present, self.value) = (!value.is_null(), value);
    }

    fn blame(&self, error: SqlError) -> SqlError {
        SqlError::new(error.code, format!("column \"{}\": {}", self.field.name, error.message))
    }
}

/// Reads the key or the value of a record into its cells.
enum Part {
    Ignored,
    Kafka(usize),
    BareJson(usize),
    JsonObject(json::ObjectReader),
}

impl Part {
    fn new(format: Format, columns: Vec<usize>, is_key: bool) -> Self {
        match (format, columns.as_slice()) {
            (Format::Kafka, &[column]) => Part::Kafka(column),
            (Format::Kafka, _) => Part::Ignored,
            (Format::Json, []) if is_key => Part::Ignored,
            (Format::Json, &[column]) if is_key => Part::BareJson(column),
            (Format::Json, _) => Part::JsonObject(json::ObjectReader::new(columns)),
        }
    }

    fn read(&mut self, bytes: &[u8], cells: &mut [Cell]) -> Result<()> {
        match self {
            Part::Ignored => Ok(()),
            Part::Kafka(column) => {
                let cell = &mut cells[*column];
                let value =
                    kafka::read(bytes, &cell.field.ty).map_err(|error| cell.blame(error))?;
                cell.set(value);
                Ok(())
            }
            Part::BareJson(column) => json::read_bare(bytes, &mut cells[*column]),
            Part::JsonObject(reader) => reader.read(bytes, cells),
        }
    }
}

pub struct Decoder {
    schema: RecordSchema,
    key: Part,
    value: Part,
    cells: Vec<Cell>,
}

impl Decoder {
    pub fn new(schema: RecordSchema) -> Self {
        let cell = |field: &Field| Cell {
            field: field.clone(),
            value: Datum::Null,
            present: false,
            wanted: true,
        };
        Self {
            key: Part::new(schema.key_format, schema.key.clone(), true),
            value: Part::new(schema.value_format, schema.value(), false),
            cells: schema.columns.iter().map(cell).collect(),
            schema,
        }
    }

    /// With no key columns, a record that has no value is passed over.
    pub fn decode(&mut self, records: &Fetched, wanted: &[usize]) -> Decoded {
        for (index, cell) in self.cells.iter_mut().enumerate() {
            cell.wanted = wanted.contains(&index);
        }
        let builder = |&index: &usize| column::Builder::new(&self.cells[index].field.ty);
        let mut builders: Vec<_> = wanted.iter().map(builder).collect();
        let (mut tombstones, mut failures) = (Vec::with_capacity(records.len()), Vec::new());

        for message in records.iter() {
            if message.value.is_none() && self.schema.key.is_empty() {
                continue;
            }
            if let Err(error) = self.read(message) {
                let shown = message.value.or(message.key).map(show);
                failures.push(Failure {
                    offset: message.offset,
                    error: show(error.message.as_bytes()),
                    payload: shown,
                });
                continue;
            }
            for (builder, &index) in builders.iter_mut().zip(wanted) {
                let cell = &self.cells[index];
                builder.push(if cell.present { &cell.value } else { &Datum::Null });
            }
            tombstones.push(message.value.is_none());
        }
        let columns = builders.iter_mut().map(column::Builder::finish).collect();
        Decoded { rows: column::batch(columns, tombstones.len()), tombstones, failures }
    }

    fn read(&mut self, Message { key, value, .. }: Message) -> Result<()> {
        self.cells.iter_mut().for_each(|cell| cell.present = false);
        key.map(|key| self.key.read(key, &mut self.cells)).transpose()?;
        value.map(|value| self.value.read(value, &mut self.cells)).transpose()?;
        let required = if value.is_some() { &self.schema.required } else { &self.schema.key };
        match required.iter().find(|&&index| !self.cells[index].present) {
            Some(index) => {
                let part = if self.schema.key.contains(index) { "key" } else { "value" };
                let message = format!("is null or missing in the record's {part}");
                Err(self.cells[*index].blame(SqlError::new(SqlState::NOT_NULL_VIOLATION, message)))
            }
            None => Ok(()),
        }
    }
}

/// Any bytes as text that a SQL column can hold.
fn show(bytes: &[u8]) -> String {
    let shown = String::from_utf8_lossy(&bytes[..bytes.len().min(PAYLOAD_BYTES)]);
    shown.replace('\0', "\u{FFFD}") + if bytes.len() > PAYLOAD_BYTES { "…" } else { "" }
}

/// The record that decodes to `row`.
pub fn encode(schema: &RecordSchema, row: &[Datum]) -> Record {
    let part = |format, columns: &[usize], bare: bool| match (format, columns) {
        (Format::Kafka, &[column]) => kafka::write(&row[column], &schema.columns[column].ty),
        (Format::Kafka, _) => Some(Vec::new()),
        (Format::Json, &[column]) if bare => {
            Some(json::write_bare(&row[column], &schema.columns[column].ty))
        }
        (Format::Json, _) => {
            Some(json::write_object(columns.iter().map(|&at| (&schema.columns[at], &row[at]))))
        }
    };
    let key = if schema.key.is_empty() { None } else { part(schema.key_format, &schema.key, true) };
    Record { partition: None, key, value: part(schema.value_format, &schema.value(), false) }
}

#[cfg(test)]
mod tests;
