//! How a relation's rows lie in the records of a topic.

mod check;
mod write;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use write::{write_json, write_plain, write_spelled_json};

use crate::{Dialect, Field, Result, SqlError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    /// An object with a member for each column. A lone key column is bare.
    Json,
    /// One column, as Kafka's own serializers write it.
    Kafka,
    /// One line of CSV, with this delimiter.
    Delimited(char),
    /// No key.
    None,
}

impl Format {
    /// The format of this name, in any case. Its delimiter is the comma.
    pub fn named(name: &str) -> Result<Format> {
        match name.to_ascii_lowercase().as_str() {
            "json" => Ok(Format::Json),
            "kafka" => Ok(Format::Kafka),
            "delimited" | "csv" => Ok(Format::Delimited(',')),
            "none" => Ok(Format::None),
            _ => Err(SqlError::unsupported(format!("format \"{name}\""))
                .with_hint("The formats are 'json', 'delimited', 'kafka' and, for keys, 'none'.")),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Format::Json => "JSON",
            Format::Kafka => "KAFKA",
            Format::Delimited(_) => "DELIMITED",
            Format::None => "NONE",
        })
    }
}

/// What follows a windowed key, in big-endian milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Windowed {
    /// The start of a tumbling or hopping window of `size` milliseconds.
    Fixed { size: i64 },
    /// The end, then the start.
    Session,
}

/// Where in a record a column is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    Key,
    Value,
    /// Every header, as an array of structs of a text `key` and a bytea `value`.
    Headers,
    /// The last header of this name, as bytea.
    Header(String),
    /// In a windowed key, as bigint milliseconds.
    WindowStart,
    WindowEnd,
    /// The event time, as bigint milliseconds.
    Time,
    /// An integer.
    Partition,
    /// A bigint.
    Offset,
    /// Whether the record has no value.
    Deleted,
}

/// The column that gives the event time: bigint milliseconds, a timestamp, or text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeColumn {
    pub column: usize,
    /// The Java date pattern that reads a text column.
    pub pattern: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordSchema {
    pub columns: Vec<Field>,
    /// One for each column.
    pub origins: Vec<Origin>,
    /// The columns that may not be NULL. In a record with no value, only the key's are checked.
    pub required: Vec<usize>,
    /// Whether a record needs a key, as a table's do.
    pub keyed: bool,
    pub key_format: Format,
    pub value_format: Format,
    /// Whether a lone value column is the member of an object, or else bare.
    pub wrap_single_value: bool,
    pub windowed: Option<Windowed>,
    /// Without one, the event time is the record's own timestamp.
    pub time: Option<TimeColumn>,
    pub dialect: Dialect,
}

impl RecordSchema {
    /// A column with its name, and those of the struct fields within it, as records have them.
    pub fn spelled(&self, column: usize) -> Field {
        let Field { name, ty } = &self.columns[column];
        Field::new(self.dialect.spell(name), ty.spelled(self.dialect))
    }

    /// The columns that have this origin, in order.
    pub fn positions(&self, origin: &Origin) -> Vec<usize> {
        (0..self.origins.len()).filter(|&at| self.origins[at] == *origin).collect()
    }
}
