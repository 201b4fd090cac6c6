//! How a relation's rows lie in the records of a topic.

use serde::{Deserialize, Serialize};

use crate::{Field, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    /// An object with a member for each column. A lone key column is bare.
    Json,
    /// One column, as Kafka's own serializers write it.
    Kafka,
}

impl Format {
    pub fn can_hold(self, columns: &[&Type]) -> bool {
        use Type::{Bool, Bytea, Float4, Float8, Int2, Int4, Int8, Text, Uuid, Varchar};
        let plain = matches!(
            columns,
            [] | [Bool | Int2 | Int4 | Int8 | Float4 | Float8 | Text | Varchar(_) | Bytea | Uuid]
        );
        self == Format::Json || plain
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordSchema {
    pub columns: Vec<Field>,
    /// The columns that make up the record's key. The others make up its value.
    pub key: Vec<usize>,
    /// The columns that may not be NULL.
    pub required: Vec<usize>,
    pub key_format: Format,
    pub value_format: Format,
}

impl RecordSchema {
    pub fn value(&self) -> Vec<usize> {
        (0..self.columns.len()).filter(|column| !self.key.contains(column)).collect()
    }
}
