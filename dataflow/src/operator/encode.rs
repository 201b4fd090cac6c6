//! A sink's rows to its records, each beside the two numbers that put it in order.

use std::sync::Arc;

use arrow::array::{BinaryBuilder, BooleanArray};
use weir_connectors::format::Encoder;
use weir_planner::catalog::Sink;
use weir_storage::State;
use weir_storage::log::Record;
use weir_types::record::Origin;
use weir_types::{Datum, SqlError, SqlState, Type, column};

use super::{Operator, Output, Result, beside};
use crate::Changes;
use crate::retained::Bytes;

pub struct Encode {
    sink: Sink,
    encoder: Encoder,
    deleted: Option<usize>,
    types: Vec<Type>,
    record_limit: usize,
}

impl Encode {
    pub fn new(sink: &Sink, types: Vec<Type>, record_limit: usize) -> Result<Self> {
        let (encoder, deleted) =
            (Encoder::new(sink.schema.clone())?, sink.schema.positions(&Origin::Deleted).pop());
        Ok(Self { sink: sink.clone(), encoder, deleted, types, record_limit })
    }

    /// A record that its topic would refuse must fail here, or it would hold up all that follow.
    fn record(&mut self, values: &[Datum], now: i64) -> weir_types::Result<Record> {
        let (row, rest) = values.split_at(self.sink.schema.columns.len());
        let record = match rest.split_first().filter(|_| self.sink.debezium) {
            Some((is_new, before)) => {
                let deleted = self.deleted.is_some_and(|at| row[at] == Datum::Bool(true));
                self.encoder.debezium(
                    (*is_new != Datum::Bool(true)).then(|| &before[..row.len()]),
                    (!deleted).then_some(row),
                    now,
                )?
            }
            None => self.encoder.encode(row, false)?,
        };
        if record.size() > self.record_limit {
            let message = format!("a record of {} bytes is too large for its topic", record.size());
            return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        if record.key.is_none() && self.sink.schema.keyed {
            return Err(SqlError::new(
                SqlState::NOT_NULL_VIOLATION,
                "a table's record needs a key that is not null",
            ));
        }
        Ok(record)
    }
}

impl Operator for Encode {
    fn apply(&mut self, _: usize, changes: Changes, _: &State, out: &mut Output) -> Result<()> {
        let (mut records, mut encoded, mut bytes) = (BinaryBuilder::new(), Vec::new(), Vec::new());
        let (now, width) = (crate::clock() / 1000, self.types.len());
        for row in 0..changes.len() {
            let values = column::row(&changes.rows, row);
            let record = self.record(&values, now);
            encoded.push(record.is_ok());
            match record {
                Ok(Record { key, value, timestamp, .. }) => {
                    bytes.clear();
                    bytes = postcard::to_extend(
                        &(key.as_deref().map(Bytes), value.as_deref().map(Bytes), timestamp),
                        bytes,
                    )?;
                    records.append_value(&bytes);
                }
                Err(error) => out.fail(
                    &error.message,
                    &values[..width - 2],
                    &self.types,
                    changes.weights[row],
                ),
            }
        }
        let Changes { rows: order, weights } =
            changes.project(width - 2..width).filter(&BooleanArray::from(encoded))?;
        out.push(Changes {
            rows: beside(&order, &column::batch(vec![Arc::new(records.finish())], weights.len())),
            weights,
        });
        Ok(())
    }
}
