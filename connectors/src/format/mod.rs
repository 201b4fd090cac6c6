//! Records to rows, and back, laid out as ksqlDB lays them out.
//!
//! Text is read straight into its columns. Avro and Protobuf are read by the schema that they were
//! written with, and then converted.
//!
//! The formats are the same in both dialects. The dialect decides how names are spelled, and how
//! strictly a value must fit its column.

mod clock;
mod columnar;
mod compose;
mod convert;
mod debezium;
mod decode;
mod delimited;
mod encode;
pub(crate) mod frame;
mod json;
mod kafka;
mod resolve;
mod sample;
mod scalar;
pub(crate) mod shape;
mod spelling;

use weir_types::record::{RecordSchema, TimeUnit};
use weir_types::{Datum, Dialect, Field, SqlError, SqlState, Type, Zone, text};

use crate::schema::within;

pub use columnar::ColumnEncoder;
pub use decode::{Decoded, Decoder, Failure};
pub use encode::Encoder;
pub use shape::sampled_columns;

/// How deep a record may nest, in any format.
pub const MAX_DEPTH: usize = 64;
/// A larger key or value is refused before any parser sees it.
pub const MAX_RECORD_BYTES: usize = 32 << 20;

/// How what a record says becomes a column's value.
#[derive(Clone, Copy)]
struct Rules {
    dialect: Dialect,
    unit: TimeUnit,
}

impl Rules {
    fn of(schema: &RecordSchema) -> Self {
        Self { dialect: schema.dialect, unit: schema.timestamp_unit.unwrap_or_default() }
    }
}

/// One column of the record being read. It is reused, so that text needs no allocation.
struct Cell {
    /// As records spell it.
    field: Field,
    value: Datum,
    present: bool,
    /// Whether a JSON member of exactly its name has filled it.
    exact: bool,
    /// Whether Debezium has left its value out, as being what it was.
    unchanged: bool,
    wanted: bool,
}

impl Cell {
    fn new(field: Field) -> Self {
        Self {
            field,
            value: Datum::Null,
            present: false,
            exact: false,
            unchanged: false,
            wanted: true,
        }
    }

    #[inline]
    fn get(&self) -> &Datum {
        if self.present { &self.value } else { &Datum::Null }
    }

    #[inline]
    fn set(&mut self, value: Datum) {
        (self.present, self.value) = (!value.is_null(), value);
    }

    /// Takes text by reusing the buffer, if there is one and the text needs no closer look.
    #[inline]
    fn refill(&mut self, written: &str) -> bool {
        matches!(self.field.ty, Type::Text)
            && memchr::memchr(0, written.as_bytes()).is_none()
            && self.refill_plain(written)
    }

    /// Of text that is known to have no NUL.
    #[inline]
    fn refill_plain(&mut self, written: &str) -> bool {
        let (Datum::Text(buffer), Type::Text) = (&mut self.value, &self.field.ty) else {
            return false;
        };
        if self.wanted {
            written.clone_into(buffer);
        }
        self.present = true;
        true
    }
}

fn blame(field: &Field, error: SqlError) -> SqlError {
    within("column", &field.name, error)
}

fn invalid(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::INVALID_TEXT_REPRESENTATION, message)
}

/// A key or value of unknown format: text as it is, and anything else as `\x` and hex.
pub fn show(bytes: &[u8]) -> String {
    // A small big-endian number is valid UTF-8 too, but only control characters.
    let binary = |c: char| c.is_control() && !matches!(c, '\t' | '\n' | '\r');
    match str::from_utf8(bytes) {
        Ok(written) if !written.contains(binary) => written.to_owned(),
        _ => text::to_string(&Datum::Bytes(bytes.to_vec()), &Type::Bytea, Zone::default()),
    }
}

#[cfg(test)]
mod tests;
