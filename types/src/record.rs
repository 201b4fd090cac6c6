//! How a relation's rows lie in the records of a topic.

mod check;
mod schema;
mod write;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use schema::{Language, PartSchema, Registered, SchemaText, Side};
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
    /// JSON, after the id of its schema in a registry.
    JsonSr,
    /// After the id of its schema in a registry, unless the schema is given inline.
    Avro,
    /// Framed like Avro, and then with the indexes of its message in the schema.
    Protobuf,
    /// A change, with the row before and after it. A key is always an object.
    DebeziumJson,
    DebeziumAvro,
}

impl Format {
    /// The format of this name, in any case. Its delimiter is the comma.
    pub fn named(name: &str) -> Result<Format> {
        match name.to_ascii_lowercase().as_str() {
            "json" => Ok(Format::Json),
            "kafka" => Ok(Format::Kafka),
            "delimited" | "csv" => Ok(Format::Delimited(',')),
            "none" => Ok(Format::None),
            "json_sr" => Ok(Format::JsonSr),
            "avro" => Ok(Format::Avro),
            "protobuf" => Ok(Format::Protobuf),
            "debezium_json" => Ok(Format::DebeziumJson),
            "debezium_avro" => Ok(Format::DebeziumAvro),
            _ => Err(SqlError::unsupported(format!("format \"{name}\"")).with_hint(
                "The formats are 'json', 'json_sr', 'avro', 'protobuf', 'debezium_json', \
                 'debezium_avro', 'delimited', 'kafka' and, for keys, 'none'.",
            )),
        }
    }

    /// What its schemas are written in, if it has any.
    pub fn language(self) -> Option<Language> {
        match self {
            Format::Avro | Format::DebeziumAvro => Some(Language::Avro),
            Format::Protobuf => Some(Language::Protobuf),
            Format::JsonSr => Some(Language::JsonSchema),
            _ => None,
        }
    }

    pub fn is_debezium(self) -> bool {
        matches!(self, Format::DebeziumJson | Format::DebeziumAvro)
    }

    /// The same encoding without Debezium's envelope.
    pub fn plain(self) -> Format {
        match self {
            Format::DebeziumJson => Format::Json,
            Format::DebeziumAvro => Format::Avro,
            other => other,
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
            Format::JsonSr => "JSON_SR",
            Format::Avro => "AVRO",
            Format::Protobuf => "PROTOBUF",
            Format::DebeziumJson => "DEBEZIUM_JSON",
            Format::DebeziumAvro => "DEBEZIUM_AVRO",
        })
    }
}

/// What a plain number counts, in a timestamp column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum TimeUnit {
    Seconds,
    #[default]
    Millis,
    Micros,
    Nanos,
}

impl TimeUnit {
    pub fn named(name: &str) -> Result<TimeUnit> {
        match name.to_ascii_lowercase().as_str() {
            "seconds" => Ok(TimeUnit::Seconds),
            "milliseconds" => Ok(TimeUnit::Millis),
            "microseconds" => Ok(TimeUnit::Micros),
            "nanoseconds" => Ok(TimeUnit::Nanos),
            _ => Err(SqlError::invalid_parameter(format!("\"{name}\" is not a timestamp_unit"))
                .with_hint("Use 'seconds', 'milliseconds', 'microseconds' or 'nanoseconds'.")),
        }
    }

    /// How many digits of a second it counts.
    pub fn digits(self) -> u8 {
        match self {
            TimeUnit::Seconds => 0,
            TimeUnit::Millis => 3,
            TimeUnit::Micros => 6,
            TimeUnit::Nanos => 9,
        }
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

    pub key_schema: PartSchema,

    pub value_schema: PartSchema,
    /// Whether a lone value column is the member of an object, or else bare.
    pub wrap_single_value: bool,
    pub windowed: Option<Windowed>,
    /// Without one, the event time is the record's own timestamp.
    pub time: Option<TimeColumn>,
    pub timestamp_unit: Option<TimeUnit>,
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
