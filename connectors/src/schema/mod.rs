//! Avro, Protobuf and JSON Schema, as SQL types and values.
//!
//! Nothing here knows of declared columns, of framing or of a registry.

pub mod avro;
pub mod json_schema;
pub mod protobuf;

use std::sync::Arc;

use weir_types::record::{Language, SchemaText};
use weir_types::{Datum, Result, SqlError, Type};

/// Reads and writes the binary encoding of one Avro schema or one Protobuf message, unframed.
pub trait Codec: Send + Sync {
    /// The SQL type of its values: a struct for a record or a message, with its fields named
    /// exactly as the schema has them.
    fn shape(&self) -> &Type;

    /// A value of `shape`. All of `bytes` must be used.
    fn read(&self, bytes: &[u8]) -> Result<Datum>;

    /// `value` is of `shape`. A NULL where the schema has no null takes the field's default, or is
    /// an error that names the field.
    fn write(&self, value: &Datum, out: &mut Vec<u8>) -> Result<()>;
}

/// A schema that is ready to read records with.
pub enum Parsed {
    Avro(Arc<dyn Codec>),
    Protobuf(Box<protobuf::File>),
    /// JSON is read without its schema.
    Json,
}

impl Parsed {
    pub fn new(schema: &SchemaText) -> Result<Self> {
        Ok(match schema.language {
            Language::Avro => Parsed::Avro(avro::codec(schema)?),
            Language::Protobuf => Parsed::Protobuf(Box::new(protobuf::File::parse(schema)?)),
            Language::JsonSchema => Parsed::Json,
        })
    }

    pub fn language(&self) -> Language {
        match self {
            Parsed::Avro(_) => Language::Avro,
            Parsed::Protobuf(_) => Language::Protobuf,
            Parsed::Json => Language::JsonSchema,
        }
    }
}

/// The codec of an Avro schema, or that of a Protobuf schema's named or first message, with the
/// message's indexes as a frame has them.
pub fn codec(schema: &SchemaText, message: Option<&str>) -> Result<(Arc<dyn Codec>, Vec<u8>)> {
    if schema.language != Language::Protobuf {
        return Ok((avro::codec(schema)?, Vec::new()));
    }
    let (file, mut written) = (protobuf::File::parse(schema)?, Vec::new());
    let indexes = file.indexes(message)?;
    protobuf::write_indexes(&indexes, &mut written);
    Ok((file.codec(&indexes)?, written))
}

/// The SQL type of a schema's values.
pub fn shape(schema: &SchemaText, message: Option<&str>) -> Result<Type> {
    match schema.language {
        Language::JsonSchema => json_schema::shape(schema),
        _ => Ok(codec(schema, message)?.0.shape().clone()),
    }
}

/// Says which column or field an error is in.
pub(crate) fn within(noun: &str, name: &str, error: SqlError) -> SqlError {
    SqlError::new(error.code, format!("{noun} \"{name}\": {}", error.message))
}

/// Big-endian two's complement, without the leading bytes that only repeat its sign.
pub(crate) fn shortest(mut bytes: &[u8]) -> &[u8] {
    while let [0, 0..0x80, ..] | [0xff, 0x80..=0xff, ..] = bytes {
        bytes = &bytes[1..];
    }
    bytes
}
