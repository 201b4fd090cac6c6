//! What flows between operators: rows, each with a weight.

use arrow::array::{BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{filter_record_batch, take_arrays};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_bytes::ByteBuf;
use weir_types::{Result, column};

/// A weight of +n inserts n copies of its row, and −n retracts them. Within an epoch, a
/// retraction may arrive before the insertion that it cancels.
#[derive(Clone, Debug)]
pub struct Changes {
    pub rows: RecordBatch,
    pub weights: Vec<i64>,
}

impl Changes {
    pub fn inserts(rows: RecordBatch) -> Self {
        Self { weights: vec![1; rows.num_rows()], rows }
    }

    pub fn len(&self) -> usize {
        self.weights.len()
    }

    pub fn is_empty(&self) -> bool {
        self.weights.is_empty()
    }

    pub fn slice(&self, start: usize, length: usize) -> Self {
        Self {
            rows: self.rows.slice(start, length),
            weights: self.weights[start..start + length].to_vec(),
        }
    }

    pub fn project(&self, positions: impl Iterator<Item = usize>) -> Self {
        let columns = positions.map(|at| self.rows.column(at).clone()).collect();
        Self { rows: column::batch(columns, self.len()), weights: self.weights.clone() }
    }

    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        let weights = keep.values().set_indices().map(|row| self.weights[row]).collect();
        Ok(Self { rows: filter_record_batch(&self.rows, keep)?, weights })
    }

    pub fn take(&self, indexes: Vec<u32>) -> Result<Self> {
        let weights = indexes.iter().map(|&row| self.weights[row as usize]).collect();
        Ok(Self { rows: take_rows(&self.rows, indexes)?, weights })
    }
}

pub fn take_rows(rows: &RecordBatch, indexes: Vec<u32>) -> Result<RecordBatch> {
    let count = indexes.len();
    Ok(column::batch(take_arrays(rows.columns(), &UInt32Array::from(indexes), None)?, count))
}

/// As Arrow IPC, for an exchange that leaves the process. Between threads nothing is copied.
impl Serialize for Changes {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let bytes =
            StreamWriter::try_new(Vec::new(), &self.rows.schema()).and_then(|mut writer| {
                writer.write(&self.rows)?;
                writer.into_inner()
            });
        (ByteBuf::from(bytes.map_err(ser::Error::custom)?), &self.weights).serialize(to)
    }
}

impl<'a> Deserialize<'a> for Changes {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        let (bytes, weights): (ByteBuf, _) = Deserialize::deserialize(from)?;
        let mut reader =
            StreamReader::try_new(bytes.as_slice(), None).map_err(de::Error::custom)?;
        let rows = reader.next().ok_or_else(|| de::Error::custom("no batch"))?;
        Ok(Self { rows: rows.map_err(de::Error::custom)?, weights })
    }
}

#[cfg(test)]
mod tests {
    use weir_types::{Datum, Type};

    use super::*;

    #[test]
    fn changes_survive_serialization() {
        let rows = column::batch_of_rows(&[Type::Text], &[["a".into()], [Datum::Null]]);
        for rows in [rows, column::batch(Vec::new(), 2)] {
            let sent = Changes { rows, weights: vec![3, -1] };
            let received: Changes =
                postcard::from_bytes(&postcard::to_stdvec(&sent).unwrap()).unwrap();
            assert_eq!((received.rows, received.weights), (sent.rows, sent.weights));
        }
    }
}
