//! How relations meet topics: the ones that they are read from, and the queries that write them.

use serde::{Deserialize, Serialize};
use weir_types::record::{Origin, RecordSchema, Windowed};
use weir_types::{Datum, Field, Result, SqlError, Type, Zone, text};

use super::RelationId;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Topic {
    pub name: String,
    /// Of the relation's own columns.
    pub schema: RecordSchema,
    pub read_only: bool,
    /// After how many milliseconds of silence its event time goes on by the clock.
    pub idle_timeout: Option<i64>,
    pub reading: Reading,
}

/// How a source reads its topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    /// A bad record stops it.
    pub pauses: bool,
    pub start: Start,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    #[default]
    Earliest,
    Latest,
    /// In each partition, the first record with this timestamp or a later one, in milliseconds.
    At(i64),
}

impl Reading {
    /// Reads the option `on_error`.
    pub fn pauses(on_error: &str) -> Result<bool> {
        match on_error.to_ascii_lowercase().as_str() {
            "skip" => Ok(false),
            "pause" => Ok(true),
            _ => Err(SqlError::invalid_parameter("on_error must be 'skip' or 'pause'")),
        }
    }
}

impl Start {
    /// A time that names no zone is in `zone`.
    pub fn parse(written: &str, zone: Zone) -> Result<Self> {
        match written.to_ascii_lowercase().as_str() {
            "earliest" => Ok(Self::Earliest),
            "latest" => Ok(Self::Latest),
            _ => match text::parse(written, &Type::Timestamptz, zone) {
                Ok(Datum::Int8(micros)) => Ok(Self::At((micros.max(0) + 999) / 1000)),
                _ => Err(SqlError::invalid_parameter(format!(
                    "\"{written}\" is no place to start"
                ))
                .with_hint(
                    "Give 'earliest', 'latest' or a timestamp, such as '2025-03-01 12:00Z'.",
                )),
            },
        }
    }
}

/// What a scan of a topic can read beside the declared columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pseudo {
    Time,
    Partition,
    Offset,
    /// Whether the record has no value. A scan that reads this gives every record of the topic,
    /// whether its relation is a stream or a table. Without it a stream leaves those records out,
    /// and a table gives its rows, which have no pseudo-columns.
    Deleted,
    /// The greatest event time in the record's partition so far. Like the next, it is for
    /// maintained plans only; reading it gives the plan a watermark.
    Clock,
    /// A number that grows in the order that records are taken in.
    Arrival,
}

impl Pseudo {
    pub const ALL: [Pseudo; 6] =
        [Self::Time, Self::Partition, Self::Offset, Self::Deleted, Self::Clock, Self::Arrival];
    /// Beyond any declared column, so that adding one moves none.
    const FIRST: usize = 1 << 16;

    /// Its position in a scan. A scan's positions are in ascending order.
    pub const fn position(self) -> usize {
        Self::FIRST + self as usize
    }

    pub fn at(position: usize) -> Option<Pseudo> {
        Self::ALL.get(position.checked_sub(Self::FIRST)?).copied()
    }

    pub fn field(self) -> Field {
        match self {
            Self::Time => Field::new("rowtime", Type::Int8),
            Self::Partition => Field::new("rowpartition", Type::Int4),
            Self::Offset => Field::new("rowoffset", Type::Int8),
            Self::Deleted => Field::new("#deleted", Type::Bool),
            Self::Clock => Field::new("#clock", Type::Int8),
            Self::Arrival => Field::new("#arrival", Type::Int8),
        }
    }
}

impl Topic {
    /// Whether a record may leave columns as they were.
    pub fn has_partial_rows(&self) -> bool {
        self.schema.value_format.is_debezium()
    }

    /// The schema with the pseudo-columns that are in the record itself after the others.
    pub fn whole_schema(&self) -> RecordSchema {
        let (mut schema, origins) = (
            self.schema.clone(),
            [Origin::Time, Origin::Partition, Origin::Offset, Origin::Deleted],
        );
        schema.columns.extend(Pseudo::ALL[..origins.len()].iter().map(|pseudo| pseudo.field()));
        schema.origins.extend(origins);
        schema
    }

    /// Where a scan's position is in [that](Self::whole_schema).
    pub fn column(&self, position: usize) -> usize {
        Pseudo::at(position).map_or(position, |pseudo| self.schema.columns.len() + pseudo as usize)
    }
}

/// A table that `CREATE TABLE … AS` computes. Its last column is `rowtime`, which `*` leaves out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Derived {
    /// `None` once its query has been terminated.
    pub plan: Option<crate::stream::Node>,
    /// The topic that its query writes, and how. The schema's first columns are the table's.
    pub topic: Topic,
    /// With how many milliseconds after its end a window is kept.
    pub window: Option<(Windowed, i64)>,
}

/// A plan that keeps no rows, and whose output is records: for a topic, or for one client.
///
/// Its last two columns are bigints, by which each epoch's records are put in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Query {
    pub plan: crate::stream::Node,
    pub purpose: Purpose,
    pub sink: Option<Sink>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// It was made with this stream or derived table, and goes with it.
    Makes(RelationId),
    /// `INSERT INTO` this stream.
    Inserts(RelationId),
    /// `CREATE SINK`.
    Sink,
    /// `SELECT … EMIT CHANGES`.
    Push,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sink {
    pub topic: String,
    /// Of the query's first columns.
    pub schema: RecordSchema,
    /// Its records are Debezium's changes. After the schema's columns the query then has whether
    /// the row is new, and those columns again as they were before.
    pub debezium: bool,
}
