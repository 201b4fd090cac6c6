//! Kafka Connect's `{"schema": …, "payload": …}`, and what its schema says of each value.

use itertools::Itertools;
use serde_json::Value;
use weir_types::{Dialect, Field, Result, Type};

use super::row::members;
use crate::format::{invalid, json};
use crate::schema::avro::logical::Logical;

#[derive(Default)]
pub enum Encoding {
    /// There is no schema, so the column's type must tell.
    #[default]
    Unknown,
    Plain(Type),
    Logical(Logical),
    Array(Box<Encoding>),
    Map(Box<Encoding>, Box<Encoding>),
    Struct(Vec<(String, Encoding)>),
}

pub static UNKNOWN: Encoding = Encoding::Unknown;

impl Encoding {
    fn parse(schema: &Value) -> Result<Self> {
        let name = schema["name"].as_str().unwrap_or_default();
        if let Some(logical) = Logical::of_connect(name, |key| schema["parameters"][key].as_str()) {
            return Ok(Encoding::Logical(logical));
        }
        let inner = |key: &str| Self::parse(&schema[key]).map(Box::new);
        Ok(match schema["type"].as_str().unwrap_or_default() {
            "boolean" => Encoding::Plain(Type::Bool),
            "int8" | "int16" => Encoding::Plain(Type::Int2),
            "int32" => Encoding::Plain(Type::Int4),
            "int64" => Encoding::Plain(Type::Int8),
            "float" | "float32" => Encoding::Plain(Type::Float4),
            "double" | "float64" => Encoding::Plain(Type::Float8),
            "string" => Encoding::Plain(Type::Text),
            "bytes" => Encoding::Plain(Type::Bytea),
            "array" => Encoding::Array(inner("items")?),
            "map" => Encoding::Map(inner("keys")?, inner("values")?),
            "struct" => {
                let fields = schema["fields"].as_array().into_iter().flatten().map(|field| {
                    Ok((
                        field["field"].as_str().unwrap_or_default().to_owned(),
                        Self::parse(field)?,
                    ))
                });
                Encoding::Struct(fields.collect::<Result<_>>()?)
            }
            other => return Err(invalid(format!("the schema has the unknown type \"{other}\""))),
        })
    }

    /// A struct's field, which is `likely` at that position.
    pub fn member(&self, name: &str, likely: usize) -> &Encoding {
        let Encoding::Struct(fields) = self else { return &UNKNOWN };
        let found = fields.get(likely).into_iter().chain(fields).find(|field| field.0 == name);
        found.map_or(&UNKNOWN, |field| &field.1)
    }

    /// Its SQL type, with names in lower case unless only their case tells them apart.
    pub fn shape(&self, dialect: Dialect) -> Option<Type> {
        Some(match self {
            Encoding::Unknown => return None,
            Encoding::Plain(ty) => ty.clone(),
            Encoding::Logical(logical) => logical.shape(),
            Encoding::Array(items) => Type::array(items.shape(dialect)?),
            Encoding::Map(keys, values) => Type::map(keys.shape(dialect)?, values.shape(dialect)?),
            Encoding::Struct(fields) => {
                let spellings = fields.iter().counts_by(|field| field.0.to_ascii_lowercase());
                let fields = fields.iter().map(|(name, encoding)| {
                    let lower = name.to_ascii_lowercase();
                    let name = if spellings[&lower] > 1 { dialect.spell(name) } else { lower };
                    Some(Field::new(name, encoding.shape(dialect)?))
                });
                Type::structure(fields.collect::<Option<_>>()?)
            }
        })
    }
}

/// Remembers the last schema, which each record repeats.
#[derive(Default)]
pub struct Unwrapper {
    schema: String,
    encoding: Encoding,
}

impl Unwrapper {
    /// A key or value without its wrapper, if it has one.
    pub fn open<'a>(&mut self, bytes: &'a [u8]) -> Result<(&'a str, &Encoding)> {
        let whole = str::from_utf8(bytes).map_err(|_| invalid("the record is not valid UTF-8"))?;
        let whole = whole.trim_start_matches('\u{FEFF}').trim_ascii();
        let mut start = json::open(whole.as_bytes());
        if !matches!(start.next_object(), Ok(Some("schema" | "payload"))) {
            return Ok((whole, &UNKNOWN));
        }
        let (mut schema, mut payload, mut others) = ("", None, false);
        members(whole, |name, value| {
            match name {
                "schema" => schema = value,
                "payload" => payload = Some(value),
                _ => others = true,
            }
            Ok(())
        })?;
        // A key's columns may have these names too.
        match payload.filter(|_| !others) {
            Some(payload) if schema == "null" => Ok((payload, &UNKNOWN)),
            Some(payload) if schema.starts_with('{') => {
                if self.schema != schema {
                    let parsed: Value = serde_json::from_str(schema)
                        .map_err(|error| invalid(format!("the schema is invalid: {error}")))?;
                    self.encoding = Encoding::parse(&parsed)?;
                    schema.clone_into(&mut self.schema);
                }
                Ok((payload, &self.encoding))
            }
            _ => Ok((whole, &UNKNOWN)),
        }
    }
}
