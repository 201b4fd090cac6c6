//! Records to rows.
//!
//! Every column of the key and the value is checked, whether or not anyone reads it, so that all
//! readers agree on which records count. Only the columns in use are built into arrays, and the
//! other origins cost nothing unless they are in use.

use arrow::array::RecordBatch;
use weir_storage::log::{Fetched, Message, Offset};
use weir_types::record::{Format, Origin, RecordSchema, Windowed};
use weir_types::{Datum, Dialect, Result, SqlError, SqlState, column};

use super::clock::Clock;
use super::{Cell, blame, delimited, invalid, json, kafka};

/// How much of a bad record is kept to show.
const PAYLOAD_BYTES: usize = 1024;

pub struct Decoded {
    /// The wanted columns of the good records.
    pub rows: RecordBatch,
    /// For each row, whether its record has no value. Its value columns are then NULL.
    pub tombstones: Vec<bool>,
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
    pub fn new(schema: RecordSchema) -> Self {
        let (key, value) = (schema.positions(&Origin::Key), schema.positions(&Origin::Value));
        let rest = (0..schema.columns.len()).filter(|&at| is_extra(&schema.origins[at]));
        let (mut cells, mut slots) = (Vec::new(), vec![0; schema.columns.len()]);
        for at in key.iter().chain(&value).copied().chain(rest) {
            slots[at] = cells.len();
            cells.push(Cell::new(schema.spelled(at)));
        }
        let key_format = if key.is_empty() { Format::None } else { schema.key_format };
        Self {
            key: Part::new(key_format, key.len(), true),
            value: Part::new(schema.value_format, value.len(), !schema.wrap_single_value),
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

        for message in records.iter() {
            match self.read(&message, records.partition) {
                Ok(deleted) => {
                    for (builder, slot) in &mut builders {
                        builder.push(self.cells[*slot].get());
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
        Decoded { rows: column::batch(columns, tombstones.len()), tombstones, failures }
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
        let dialect = self.schema.dialect;
        let cells = &mut self.cells[..self.value_end];
        cells.iter_mut().for_each(|cell| (cell.present, cell.exact) = (false, false));
        let (key_cells, value_cells) = cells.split_at_mut(self.key_end);
        let (key, window) = match (message.key, self.schema.windowed) {
            (Some(key), Some(windowed)) => {
                let (key, window) = split_window(key, windowed)?;
                (Some(key), Some(window))
            }
            (key, _) => (key, None),
        };
        self.key.read(key, key_cells, dialect)?;
        let deleted = !self.value.read(message.value, value_cells, dialect)?;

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
        let missing = |slot: usize| !self.cells[slot].present;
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
enum Part {
    Ignored,
    Kafka,
    Delimited(char),
    BareJson,
    JsonObject(json::ObjectReader),
}

impl Part {
    fn new(format: Format, columns: usize, unwraps: bool) -> Self {
        match (format, columns) {
            (Format::Json, 1) if unwraps => Part::BareJson,
            (Format::Json, _) => Part::JsonObject(json::ObjectReader::default()),
            (Format::Kafka, 1) => Part::Kafka,
            (Format::Delimited(delimiter), 1..) => Part::Delimited(delimiter),
            _ => Part::Ignored,
        }
    }

    /// Tells whether the part is there.
    #[inline]
    fn read(&mut self, bytes: Option<&[u8]>, cells: &mut [Cell], dialect: Dialect) -> Result<bool> {
        let Some(bytes) = bytes else { return Ok(false) };
        match self {
            Part::Ignored => {}
            Part::Kafka => kafka::read(bytes, &mut cells[0], dialect)?,
            Part::Delimited(delimiter) => delimited::read(bytes, *delimiter, cells, dialect)?,
            Part::BareJson => json::read_bare(bytes, &mut cells[0], dialect)?,
            Part::JsonObject(_) if dialect == Dialect::Ksqldb && bytes.trim_ascii() == b"null" => {
                return Ok(false);
            }
            Part::JsonObject(reader) => reader.read(bytes, cells, dialect)?,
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
