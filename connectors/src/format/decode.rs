//! Records to rows.
//!
//! Every column of the key and the value is checked, whether or not anyone reads it, so that all
//! readers agree on which records count. Only the columns in use are built into arrays, and the
//! other origins cost nothing unless they are in use.

use std::sync::Arc;

use arrow::array::RecordBatch;
use weir_storage::log::{Fetched, Message, Offset};
use weir_types::record::{Format, Origin, RecordSchema, Side, Windowed};
use weir_types::{Datum, Dialect, Result, SqlError, SqlState, Type, column};

use super::clock::Clock;
use super::debezium::{Change, JsonReader};
use super::{
    Cell, MAX_RECORD_BYTES, Rules, blame, delimited, frame, invalid, json, kafka, resolve,
};
use crate::Schemas;

/// How much of a bad record is kept to show.
const PAYLOAD_BYTES: usize = 1024;

pub struct Decoded {
    /// The wanted columns of the good records.
    pub rows: RecordBatch,
    /// For each row, whether its record has no value. Its value columns are then NULL.
    pub tombstones: Vec<bool>,
    /// Each row and column of the schema whose value Debezium left out, as being what it was. It
    /// is NULL in `rows`.
    pub unchanged: Vec<(usize, usize)>,
    pub failures: Vec<Failure>,
}

pub struct Failure {
    pub offset: Offset,
    pub error: String,
    pub payload: Option<String>,
}

pub struct Decoder {
    /// The key's columns up to `key_end`, the value's up to `value_end`, and then the rest.
    cells: Vec<Cell>,
    key_end: usize,
    value_end: usize,
    /// Each column's cell.
    slots: Vec<usize>,
    key: Part,
    value: Part,
    /// The cells that may not be NULL.
    required: Vec<usize>,
    /// The cells after the value's that this batch uses.
    extras: Vec<(usize, Origin)>,
    clock: Option<Clock>,
    schema: RecordSchema,
}

impl Decoder {
    /// It never blocks: a record whose schema `schemas` has not [fetched](Schemas::fetch) is bad.
    pub fn new(schema: RecordSchema, schemas: Arc<Schemas>) -> Self {
        let (key, value) = (schema.positions(&Origin::Key), schema.positions(&Origin::Value));
        let rest = (0..schema.columns.len()).filter(|&at| is_extra(&schema.origins[at]));
        let (mut cells, mut slots) = (Vec::new(), vec![0; schema.columns.len()]);
        for at in key.iter().chain(&value).copied().chain(rest) {
            slots[at] = cells.len();
            cells.push(Cell::new(schema.spelled(at)));
        }
        Self {
            key: Part::new(&schema, Side::Key, schemas.clone()),
            value: Part::new(&schema, Side::Value, schemas),
            key_end: key.len(),
            value_end: key.len() + value.len(),
            required: schema.required.iter().map(|&at| slots[at]).collect(),
            extras: Vec::new(),
            clock: Clock::for_reading(&schema),
            cells,
            slots,
            schema,
        }
    }

    /// Each record gives a row or a failure.
    pub fn decode(&mut self, records: &Fetched, wanted: &[usize]) -> Decoded {
        self.want(wanted);
        let builder =
            |&at: &usize| (column::Builder::new(&self.schema.columns[at].ty), self.slots[at]);
        let mut builders: Vec<_> = wanted.iter().map(builder).collect();
        let (mut tombstones, mut failures) = (Vec::with_capacity(records.len()), Vec::new());
        let (mut unchanged, omits) = (Vec::new(), self.schema.value_format.is_debezium());

        for message in records.iter() {
            match self.read(&message, records.partition) {
                Ok(deleted) => {
                    for (builder, slot) in &mut builders {
                        builder.push(self.cells[*slot].get());
                    }
                    if omits && !deleted {
                        let is_left = |at: &usize| self.cells[self.slots[*at]].unchanged;
                        let left = (0..self.slots.len()).filter(is_left);
                        unchanged.extend(left.map(|at| (tombstones.len(), at)));
                    }
                    tombstones.push(deleted);
                }
                Err(error) => failures.push(Failure {
                    offset: message.offset,
                    error: excerpt(error.message.as_bytes()),
                    payload: message.value.or(message.key).map(excerpt),
                }),
            }
        }
        let columns = builders.iter_mut().map(|(builder, _)| builder.finish()).collect();
        Decoded { rows: column::batch(columns, tombstones.len()), tombstones, unchanged, failures }
    }

    fn want(&mut self, wanted: &[usize]) {
        self.extras.clear();
        for (at, origin) in self.schema.origins.iter().enumerate() {
            let (slot, timed) = (self.slots[at], self.clock.as_ref().map(|clock| clock.column));
            let used = wanted.contains(&at) || timed == Some(at);
            self.cells[slot].wanted = used;
            if is_extra(origin) && (used || self.required.contains(&slot)) {
                self.extras.push((slot, origin.clone()));
            }
        }
    }

    /// Fills the cells, and tells whether the record has no value.
    #[inline]
    fn read(&mut self, message: &Message, partition: u32) -> Result<bool> {
        let cells = &mut self.cells[..self.value_end];
        for cell in cells.iter_mut() {
            (cell.present, cell.exact, cell.unchanged) = (false, false, false);
        }
        let (key_cells, value_cells) = cells.split_at_mut(self.key_end);
        let (key, window) = match (message.key, self.schema.windowed) {
            (Some(key), Some(windowed)) => {
                let (key, window) = split_window(key, windowed)?;
                (Some(key), Some(window))
            }
            (key, _) => (key, None),
        };
        self.key.read(key, key_cells, &self.schema)?;
        let deleted = !self.value.read(message.value, value_cells, &self.schema)?;

        for (slot, origin) in &self.extras {
            self.cells[*slot].set(extra(origin, message, partition, window, deleted));
        }
        self.check_nulls(deleted)?;
        if let Some(clock) = &self.clock {
            let millis = match clock.millis(self.cells[self.slots[clock.column]].get()) {
                Err(_) if deleted => message.timestamp,
                millis => millis?,
            };
            for (slot, _) in self.extras.iter().filter(|extra| matches!(extra.1, Origin::Time)) {
                self.cells[*slot].set(Datum::Int8(millis));
            }
        }
        Ok(deleted)
    }

    #[inline]
    fn check_nulls(&self, deleted: bool) -> Result<()> {
        let missing = |slot: usize| !self.cells[slot].present && !self.cells[slot].unchanged;
        let mut required = self.required.iter().copied();
        let slot = match required.find(|&slot| missing(slot) && (!deleted || slot < self.key_end)) {
            Some(slot) => slot,
            None if self.schema.keyed && self.key_end > 0 && (0..self.key_end).all(missing) => 0,
            None => return Ok(()),
        };
        let message = match slot {
            _ if slot < self.key_end => "is null or missing in the record's key",
            _ if slot < self.value_end => "is null or missing in the record's value",
            _ => "is missing from the record",
        };
        Err(blame(&self.cells[slot].field, SqlError::new(SqlState::NOT_NULL_VIOLATION, message)))
    }
}

/// Reads the key or the value of a record into its cells.
struct Part {
    side: Side,
    /// It is JSON after a frame.
    is_framed: bool,
    reader: Reader,
}

enum Reader {
    Ignored,
    Kafka,
    Delimited(char),
    BareJson,
    JsonObject(json::ObjectReader),
    /// A lone key column, bare or in an object.
    JsonEither(json::ObjectReader),
    Debezium(Box<JsonReader>),
    Binary(Box<resolve::Reader>),
}

impl Part {
    fn new(schema: &RecordSchema, side: Side, schemas: Arc<Schemas>) -> Self {
        let format = if schema.has(side) { schema.format(side) } else { Format::None };
        let unwraps = side == Side::Key || !schema.wrap_single_value;
        let takes_objects =
            |ty: &Type| matches!(ty, Type::Struct(_) | Type::Map(..) | Type::Json | Type::Jsonb);
        let reader = match (format, &schema.fields(side)[..]) {
            (Format::JsonSr, [key]) if side == Side::Key && !takes_objects(&key.ty) => {
                Reader::JsonEither(json::ObjectReader::default())
            }
            (Format::Json | Format::JsonSr, [_]) if unwraps => Reader::BareJson,
            (Format::Json | Format::JsonSr, _) => Reader::JsonObject(json::ObjectReader::default()),
            (Format::Kafka, [_]) => Reader::Kafka,
            (Format::Delimited(delimiter), [_, ..]) => Reader::Delimited(delimiter),
            (Format::DebeziumJson, _) => Reader::Debezium(Box::default()),
            _ => format.language().map_or(Reader::Ignored, |language| {
                Reader::Binary(Box::new(resolve::Reader::new(schema, side, language, schemas)))
            }),
        };
        Self { side, is_framed: format == Format::JsonSr, reader }
    }

    /// Tells whether the part is there.
    #[inline]
    fn read(
        &mut self,
        bytes: Option<&[u8]>,
        cells: &mut [Cell],
        schema: &RecordSchema,
    ) -> Result<bool> {
        let Some(mut bytes) = bytes else { return Ok(false) };
        let (side, rules, dialect) = (self.side, Rules::of(schema), schema.dialect);
        let blame_side =
            |error: SqlError| SqlError::new(error.code, format!("the record's {side}: {error}"));
        if bytes.len() > MAX_RECORD_BYTES && !matches!(self.reader, Reader::Ignored) {
            let (size, most) = (bytes.len(), MAX_RECORD_BYTES >> 20);
            let message = format!("it has {size} bytes, and the limit is {most} MiB");
            return Err(blame_side(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)));
        }
        if self.is_framed {
            bytes = frame::open(bytes).map_err(blame_side)?.1;
        }
        match &mut self.reader {
            Reader::Ignored => {}
            Reader::Kafka => kafka::read(bytes, &mut cells[0], dialect)?,
            Reader::Delimited(delimiter) => delimited::read(bytes, *delimiter, cells, rules)?,
            Reader::JsonEither(reader) if bytes.trim_ascii_start().starts_with(b"{") => {
                reader.read(bytes, cells, rules)?;
            }
            Reader::BareJson | Reader::JsonEither(_) => {
                json::read_bare(bytes, &mut cells[0], rules)?
            }
            Reader::JsonObject(_)
                if dialect == Dialect::Ksqldb && bytes.trim_ascii() == b"null" =>
            {
                return Ok(false);
            }
            Reader::JsonObject(reader) => reader.read(bytes, cells, rules)?,
            Reader::Debezium(reader) if side == Side::Key => {
                reader.read_key(bytes, cells, dialect, schema.timestamp_unit)?;
            }
            Reader::Debezium(reader) => {
                let change = reader.read_value(bytes, cells, dialect, schema.timestamp_unit)?;
                return Ok(matches!(change, Change::Upsert));
            }
            Reader::Binary(reader) => return reader.read(bytes, cells).map_err(blame_side),
        }
        Ok(true)
    }
}

/// A windowed key without its window, and the window's start and end.
fn split_window(key: &[u8], windowed: Windowed) -> Result<(&[u8], [i64; 2])> {
    let short = || invalid("the record's key is too short to hold a window");
    let (key, start) = key.split_last_chunk::<8>().ok_or_else(short)?;
    let start = i64::from_be_bytes(*start);
    match windowed {
        Windowed::Fixed { size } => Ok((key, [start, start.saturating_add(size)])),
        Windowed::Session => {
            let (key, end) = key.split_last_chunk::<8>().ok_or_else(short)?;
            Ok((key, [start, i64::from_be_bytes(*end)]))
        }
    }
}

fn is_extra(origin: &Origin) -> bool {
    !matches!(origin, Origin::Key | Origin::Value)
}

/// A column that no format holds.
fn extra(
    origin: &Origin,
    message: &Message,
    partition: u32,
    window: Option<[i64; 2]>,
    deleted: bool,
) -> Datum {
    let bytes = |value: Option<&[u8]>| value.map_or(Datum::Null, |it| Datum::Bytes(it.to_vec()));
    match origin {
        Origin::Key | Origin::Value => unreachable!("their formats read them"),
        Origin::Headers => {
            let headers = message.headers().map(|(name, value)| {
                Datum::Array(vec![lossy(name.as_bytes()).into(), bytes(value)])
            });
            Datum::Array(headers.collect())
        }
        Origin::Header(wanted) => {
            let last = message.headers().filter(|(name, _)| *name == wanted.as_str()).last();
            bytes(last.and_then(|(_, value)| value))
        }
        Origin::WindowStart => window.map(|[start, _]| start).into(),
        Origin::WindowEnd => window.map(|[_, end]| end).into(),
        Origin::Time => Datum::Int8(message.timestamp),
        Origin::Partition => Datum::Int4(partition as i32),
        Origin::Offset => Datum::Int8(message.offset),
        Origin::Deleted => Datum::Bool(deleted),
    }
}

/// Any bytes as text that a SQL column can hold.
fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace('\0', "\u{FFFD}")
}

fn excerpt(bytes: &[u8]) -> String {
    let more = if bytes.len() > PAYLOAD_BYTES { "…" } else { "" };
    lossy(&bytes[..bytes.len().min(PAYLOAD_BYTES)]) + more
}
