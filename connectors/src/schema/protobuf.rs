//! Protobuf messages as rows.
//!
//! protox parses a schema and prost-reflect resolves its names ([`load`]). A message's descriptor
//! then becomes a [`Layout`], by which bytes go straight to values and back. No dynamic message
//! stands in between, since nothing could bound its size while it is decoded.

mod generate;
mod known;
mod layout;
mod load;
mod read;
mod write;

use std::sync::Arc;

use itertools::Itertools;
use prost_reflect::prost::encoding::{decode_varint, encode_varint};
use prost_reflect::{FileDescriptor, MessageDescriptor};
use weir_types::record::SchemaText;
use weir_types::{Datum, Result, SqlError, SqlState, Type};

pub use generate::generate;

use super::Codec;
use crate::format::MAX_DEPTH;
use layout::Layout;

/// A schema, with all that it imports.
pub struct File {
    descriptor: FileDescriptor,
}

impl File {
    pub fn parse(schema: &SchemaText) -> Result<File> {
        load::load(schema).map(|descriptor| File { descriptor })
    }

    /// The codec of the message at these positions: one in the file, and one in each message that
    /// it is nested in.
    pub fn codec(&self, indexes: &[usize]) -> Result<Arc<dyn Codec>> {
        let message = self.message(indexes).ok_or_else(|| {
            let message = format!("the Protobuf schema has no message at indexes {indexes:?}");
            SqlError::new(SqlState::UNDEFINED_OBJECT, message)
        })?;
        Ok(Arc::new(Layout::new(message)?))
    }

    fn message(&self, indexes: &[usize]) -> Option<MessageDescriptor> {
        let (first, nested) = indexes.split_first()?;
        let outermost = self.descriptor.messages().nth(*first)?;
        nested.iter().try_fold(outermost, |parent, &index| parent.child_messages().nth(index))
    }

    /// The indexes of the named message, whose package may be left out, or else of the first.
    pub fn indexes(&self, full_name: Option<&str>) -> Result<Vec<usize>> {
        let file = &self.descriptor;
        let find = |name: &str| {
            let found = file.parent_pool().get_message_by_name(name);
            found.filter(|message| message.parent_file().name() == file.name())
        };
        let message = match full_name {
            None => file.messages().next(),
            Some(name) => find(name).or_else(|| find(&format!("{}.{name}", file.package_name()))),
        };
        let Some(message) = message else {
            let named = full_name.map(|name| format!(" \"{name}\"")).unwrap_or_default();
            let names = file.messages().map(|message| message.full_name().to_owned()).join(", ");
            let message = format!("the Protobuf schema has no message{named}");
            let hint = if names.is_empty() {
                "A record is a message, so the schema must declare one.".to_owned()
            } else {
                format!("It declares {names}.")
            };
            return Err(SqlError::new(SqlState::UNDEFINED_OBJECT, message).with_hint(hint));
        };
        // A path alternates between the number of a descriptor's list and a position in it.
        Ok(message.path().iter().skip(1).step_by(2).map(|&index| index as usize).collect())
    }
}

impl Codec for Layout {
    fn shape(&self) -> &Type {
        &self.messages[0].row
    }

    fn read(&self, bytes: &[u8]) -> Result<Datum> {
        read::read(&self.messages, bytes)
    }

    fn write(&self, value: &Datum, out: &mut Vec<u8>) -> Result<()> {
        write::write(&self.messages, value, out)
    }
}

/// Splits Confluent's message indexes from the message: a count and then each index, as zigzag
/// varints. A count of 0 stands for the first message.
pub fn read_indexes(mut bytes: &[u8]) -> Result<(Vec<usize>, &[u8])> {
    let malformed = || invalid("the Protobuf message indexes after the schema id are malformed");
    let mut next = || {
        let number = decode_varint(&mut bytes).ok().map(unzigzag);
        number.and_then(|number| usize::try_from(number).ok()).ok_or_else(malformed)
    };
    let indexes = match next()? {
        0 => vec![0],
        count if count <= MAX_DEPTH => (0..count).map(|_| next()).collect::<Result<_>>()?,
        _ => return Err(malformed()),
    };
    Ok((indexes, bytes))
}

pub fn write_indexes(indexes: &[usize], out: &mut Vec<u8>) {
    let listed = if matches!(indexes, [0]) { &indexes[..0] } else { indexes };
    for number in std::iter::once(listed.len()).chain(listed.iter().copied()) {
        encode_varint(zigzag(number as i64), out);
    }
}

fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

fn unzigzag(bits: u64) -> i64 {
    (bits >> 1) as i64 ^ -((bits & 1) as i64)
}

/// `depth` is the number of messages around the one at hand.
fn check_depth(depth: usize) -> Result<()> {
    if depth < MAX_DEPTH {
        return Ok(());
    }
    let message = format!("Protobuf messages may nest at most {MAX_DEPTH} levels deep");
    Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message))
}

fn invalid(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::INVALID_BINARY_REPRESENTATION, message)
}

fn out_of_range(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message)
}

fn not_of_shape() -> SqlError {
    SqlError::internal("a value is not of its Protobuf field's type")
}

#[cfg(test)]
mod tests;
