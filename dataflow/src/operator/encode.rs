//! A sink's rows to its records, each beside the two numbers that put it in order.
//!
//! They are packed as they come. When the epoch ends, each chunk is emitted as a one-value batch.

use std::sync::Arc;

use arrow::array::{AsArray, BinaryArray};
use arrow::datatypes::Int64Type;
use weir_connectors::format::{ColumnEncoder, Encoder};
use weir_planner::catalog::Sink;
use weir_storage::State;
use weir_storage::log::{Record, RecordRef};
use weir_types::record::Origin;
use weir_types::{Datum, SqlError, SqlState, Type, column};

use super::{Operator, Output, Result, Time};
use crate::Changes;
use crate::retained::{Bytes, Packer};

/// What the publisher spends on a record beyond its bytes.
const RECORD_OVERHEAD: usize = 100;

pub struct Encode {
    sink: Sink,
    encoder: Encoder,
    /// Gives the same records sooner, for the layouts that it knows.
    by_column: Option<ColumnEncoder>,
    deleted: Option<usize>,
    records: Records,
}

/// An epoch's records.
struct Records {
    types: Vec<Type>,
    keyed: bool,
    limit: usize,
    packer: Packer,
    /// Where each is put together.
    record: Vec<u8>,
    /// What the publisher will need to hold them, as it must all at once.
    bytes: usize,
}

impl Encode {
    pub fn new(sink: &Sink, types: Vec<Type>, record_limit: usize) -> Result<Self> {
        let (schema, (packer, record)) = (&sink.schema, Default::default());
        Ok(Self {
            sink: sink.clone(),
            encoder: Encoder::new(schema.clone())?,
            by_column: ColumnEncoder::new(schema).filter(|_| !sink.debezium),
            deleted: schema.positions(&Origin::Deleted).pop(),
            records: Records {
                types,
                keyed: schema.keyed,
                limit: record_limit,
                packer,
                record,
                bytes: 0,
            },
        })
    }

    fn record(&mut self, values: &[Datum], now: i64) -> weir_types::Result<Record> {
        let (row, rest) = values.split_at(self.sink.schema.columns.len());
        match rest.split_first().filter(|_| self.sink.debezium) {
            Some((is_new, before)) => {
                let deleted = self.deleted.is_some_and(|at| row[at] == Datum::Bool(true));
                self.encoder.debezium(
                    (*is_new != Datum::Bool(true)).then(|| &before[..row.len()]),
                    (!deleted).then_some(row),
                    now,
                )
            }
            None => self.encoder.encode(row, false),
        }
    }
}

impl Records {
    /// A record that its topic would refuse must fail here, or it would hold up all that follow.
    fn check(&self, record: RecordRef) -> weir_types::Result<()> {
        if record.size() > self.limit {
            let message = format!("a record of {} bytes is too large for its topic", record.size());
            return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        if record.key.is_none() && self.keyed {
            return Err(SqlError::new(
                SqlState::NOT_NULL_VIOLATION,
                "a table's record needs a key that is not null",
            ));
        }
        Ok(())
    }

    fn add(&mut self, record: RecordRef, order: [i64; 2], copies: i64) -> Result<()> {
        let parts = (record.key.map(Bytes), record.value.map(Bytes), record.timestamp);
        self.record.clear();
        self.record = postcard::to_extend(&parts, std::mem::take(&mut self.record))?;
        for _ in 0..copies {
            self.packer.push(&(order, Bytes(&self.record)))?;
            self.bytes += self.record.len() + RECORD_OVERHEAD;
        }
        Ok(())
    }

    fn fail(&self, error: &SqlError, changes: &Changes, row: usize, out: &mut Output) {
        let shown = &column::row(&changes.rows, row)[..self.types.len() - 2];
        out.fail(&error.message, shown, &self.types, changes.weights[row]);
    }
}

impl Operator for Encode {
    fn apply(&mut self, _: usize, changes: Changes, _: &State, out: &mut Output) -> Result<()> {
        let width = self.records.types.len();
        let order = [width - 2, width - 1]
            .map(|at| changes.rows.column(at).as_primitive::<Int64Type>().values());
        let take = |records: &mut Records, row: usize, record: RecordRef, out: &mut Output| {
            let Err(error) = records.check(record) else {
                return records.add(
                    record,
                    order.map(|numbers| numbers[row]),
                    changes.weights[row],
                );
            };
            records.fail(&error, &changes, row, out);
            Ok(())
        };
        if let Some(encoder) = &self.by_column {
            return encoder
                .encode(&changes.rows, |row, record| take(&mut self.records, row, record, out));
        }
        let now = crate::clock() / 1000;
        for row in 0..changes.len() {
            match self.record(&column::row(&changes.rows, row), now) {
                Ok(record) => take(&mut self.records, row, RecordRef::from(&record), out)?,
                Err(error) => self.records.fail(&error, &changes, row, out),
            }
        }
        Ok(())
    }

    fn end_epoch(&mut self, _: Time, _: &State, out: &mut Output) -> Result<()> {
        self.records.bytes = 0;
        for chunk in std::mem::take(&mut self.records.packer).finish() {
            let chunk = BinaryArray::from_iter_values([chunk]);
            out.push(Changes::inserts(column::batch(vec![Arc::new(chunk)], 1)));
        }
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.records.bytes
    }
}
