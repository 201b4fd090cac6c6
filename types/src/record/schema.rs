//! The schemas that Avro, Protobuf and JSON Schema records are written with.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Format, Origin, RecordSchema};
use crate::Field;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Language {
    Avro,
    Protobuf,
    JsonSchema,
}

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Language::Avro => "Avro",
            Language::Protobuf => "Protobuf",
            Language::JsonSchema => "JSON Schema",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchemaText {
    pub language: Language,
    pub text: String,
    /// All that it refers to, transitively, dependencies first: each name or import path, and text.
    pub references: Vec<(String, String)>,
}

impl SchemaText {
    /// One that refers to no other.
    pub fn new(language: Language, text: impl Into<String>) -> Self {
        Self { language, text: text.into(), references: Vec::new() }
    }
}

/// A schema that a registry holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registered {
    pub id: u32,
    pub schema: SchemaText,
}

/// What is known of the schema of a record's key, or of its value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartSchema {
    /// The one schema of all records, which then have no frame and need no registry.
    pub inline: Option<String>,
    /// The schema to infer columns from and to write with, in place of the subject's latest.
    pub id: Option<u32>,
    /// Picks a Protobuf message, and names a schema that Weir makes.
    pub full_name: Option<String>,
    /// What framed records are written with. Only a sink's is stored.
    pub writer: Option<Registered>,
}

/// A record's key, or its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Key,
    Value,
}

impl Side {
    pub const BOTH: [Side; 2] = [Side::Key, Side::Value];

    pub fn origin(self) -> Origin {
        match self {
            Side::Key => Origin::Key,
            Side::Value => Origin::Value,
        }
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Side::Key => "key",
            Side::Value => "value",
        })
    }
}

impl RecordSchema {
    pub fn format(&self, side: Side) -> Format {
        match side {
            Side::Key => self.key_format,
            Side::Value => self.value_format,
        }
    }

    pub fn part(&self, side: Side) -> &PartSchema {
        match side {
            Side::Key => &self.key_schema,
            Side::Value => &self.value_schema,
        }
    }

    pub fn part_mut(&mut self, side: Side) -> &mut PartSchema {
        match side {
            Side::Key => &mut self.key_schema,
            Side::Value => &mut self.value_schema,
        }
    }

    /// A side's columns, as records spell them.
    pub fn fields(&self, side: Side) -> Vec<Field> {
        self.positions(&side.origin()).into_iter().map(|at| self.spelled(at)).collect()
    }

    /// Whether a side is read and written at all. A key with no columns is not.
    pub fn has(&self, side: Side) -> bool {
        side == Side::Value || self.origins.contains(&Origin::Key)
    }

    /// Whether a side is used, and begins with the id of a schema in a registry.
    pub fn is_framed(&self, side: Side) -> bool {
        self.has(side) && self.format(side).language().is_some() && self.part(side).inline.is_none()
    }
}
