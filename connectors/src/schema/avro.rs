//! Avro's binary encoding, read and written straight from and to SQL values.
//!
//! `apache-avro` checks names and generated schemas, and is the tests' reference, but does no more.
//! Its parsed schemas drop the attributes of primitives, where Kafka Connect says that a `long` is
//! a timestamp; it refuses schemas with a faulty default, which registries hold; and its decoder
//! recurses as deep as a record tells it to.

mod generate;
pub mod logical;
mod parse;
mod read;
mod write;

use std::sync::Arc;

use weir_types::record::SchemaText;
use weir_types::{Datum, Result, SqlError, SqlState, Type};

use super::{Codec, within};
use crate::format::MAX_DEPTH;
pub use generate::generate;
use logical::Logical;

pub fn codec(schema: &SchemaText) -> Result<Arc<dyn Codec>> {
    Ok(Arc::new(parse::parse(schema)?))
}

struct Avro {
    root: Arc<Node>,
    /// The named types, which [`Kind::Recursive`] counts in.
    named: Vec<Arc<Node>>,
}

struct Node {
    kind: Kind,
    shape: Type,
    /// How deep `shape` nests, and how many types it holds once its names are expanded.
    depth: usize,
    weight: usize,
}

enum Kind {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    BigDecimal,
    Fixed(usize),
    Enum(Vec<String>),
    Array(Arc<Node>),
    Map(Arc<Node>),
    /// Connect's map with keys of any type: an array of these records, each a key and a value.
    Entries(Arc<Node>),
    Record(Vec<Member>),
    Union(Union),
    Logical(Logical, Arc<Node>),
    /// A record within itself. No SQL type is endless, so its value is `jsonb`.
    Recursive(usize),
}

struct Member {
    name: String,
    node: Arc<Node>,
    default: Option<Datum>,
    /// Whether a value that means nothing is NULL. So it is in the `before` of Debezium's envelope,
    /// which has an empty string for each required uuid or JSON that the database didn't log.
    lenient: bool,
}

struct Union {
    /// All but null. Several make a struct, of which one field is set.
    branches: Vec<Arc<Node>>,
    /// Where null comes among them.
    null: Option<usize>,
}

impl Union {
    /// The union's value, when it holds this one of this branch.
    fn holding(&self, branch: usize, value: Datum) -> Datum {
        if self.branches.len() == 1 {
            return value;
        }
        let mut fields = vec![Datum::Null; self.branches.len()];
        fields[branch] = value;
        Datum::Array(fields)
    }
}

impl Codec for Avro {
    fn shape(&self) -> &Type {
        &self.root.shape
    }

    fn read(&self, bytes: &[u8]) -> Result<Datum> {
        read::read(self, bytes)
    }

    fn write(&self, value: &Datum, out: &mut Vec<u8>) -> Result<()> {
        write::write(self, value, out)
    }
}

/// The depth within one more record, array or map.
fn deeper(depth: usize) -> Result<usize> {
    if depth < MAX_DEPTH {
        return Ok(depth + 1);
    }
    let message = format!("Avro is nested more than {MAX_DEPTH} deep");
    Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message))
}

fn blame(member: &Member, error: SqlError) -> SqlError {
    within("field", &member.name, error)
}

#[cfg(test)]
mod tests;
