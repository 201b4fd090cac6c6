//! Hash aggregation with the accumulators that views use. Its groups must fit in memory.

use arrow::array::RecordBatch;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use weir_dataflow::{BATCH_ROWS, storage_error};
use weir_planner::aggregate::{Accumulator, Call};
use weir_planner::expr::Expr;
use weir_storage::row::{Decoder, Rows};
use weir_types::{Datum, Result, column};

use super::datafusion::Reservation;
use super::{Batches, Reading, from_fn};

/// What a group, or a collected row, costs beyond its values.
const OVERHEAD: usize = 64;

pub struct Groups {
    keys: Vec<Expr>,
    calls: Vec<Call>,
    numbers: HashMap<Vec<u8>, usize>,
    /// In order of first appearance.
    encoded: Rows,
    /// For each call, one for each group.
    accumulators: Vec<Vec<Accumulator>>,
    emitted: usize,
}

/// The groups of some of the rows, to be merged with those of the rest.
#[derive(Serialize, Deserialize)]
pub struct Partial {
    encoded: Rows,
    accumulators: Vec<Vec<Accumulator>>,
}

pub fn run(reading: &Reading, keys: Vec<Expr>, calls: Vec<Call>, input: Batches) -> Batches {
    fold(reading, Groups::new(keys, calls), input, |groups, batch| groups.add(&batch, |_| 1))
}

/// Gives the groups, once they have taken all the input. `take` says by how many bytes they grew.
pub fn fold<T: Send + 'static>(
    reading: &Reading,
    mut groups: Groups,
    mut input: BoxStream<'static, Result<T>>,
    take: fn(&mut Groups, T) -> Result<usize>,
) -> Batches {
    let memory = Reservation::new(reading, "aggregate");
    let grouped = async move {
        if groups.keys.is_empty() {
            groups.number(&[]);
        }
        while let Some(part) = input.try_next().await? {
            memory.grow(take(&mut groups, part)?)?;
        }
        Result::<_>::Ok(from_fn(move || {
            let _kept = &memory;
            groups.emit()
        }))
    };
    stream::once(grouped).try_flatten().boxed()
}

impl Groups {
    pub fn new(keys: Vec<Expr>, calls: Vec<Call>) -> Self {
        let (accumulators, (numbers, encoded)) =
            (vec![Vec::new(); calls.len()], Default::default());
        Self { keys, calls, numbers, encoded, accumulators, emitted: 0 }
    }

    fn number(&mut self, key: &[u8]) -> usize {
        *self.numbers.entry_ref(key).or_insert_with(|| {
            self.encoded.push(key);
            self.accumulators
                .iter_mut()
                .zip(&self.calls)
                .for_each(|(all, call)| all.push(Accumulator::new(call)));
            self.encoded.len() - 1
        })
    }

    /// Each key's group, and the bytes that the new ones take.
    fn numbers(&mut self, keys: &Rows) -> (Vec<usize>, usize) {
        let (known, key_bytes) = (self.encoded.len(), self.encoded.size());
        let numbers = keys.iter().map(|key| self.number(key)).collect();
        let per_group = OVERHEAD + self.calls.len() * size_of::<Accumulator>();
        (numbers, (self.encoded.len() - known) * per_group + 2 * (self.encoded.size() - key_bytes))
    }

    /// Returns by how many bytes they grew.
    pub fn add(&mut self, batch: &RecordBatch, copies: impl Fn(usize) -> i64) -> Result<usize> {
        let keys = Rows::encode(&Expr::eval_all(&self.keys, batch)?, batch.num_rows());
        let (numbers, mut bytes) = self.numbers(&keys);
        for (call, accumulators) in self.calls.iter().zip(&mut self.accumulators) {
            let operands: Vec<_> =
                call.operands().map(|operand| operand.eval(batch)).collect::<Result<_>>()?;
            let (passes, mut values) =
                (call.filter.as_ref().map(|filter| filter.test(batch)).transpose()?, Vec::new());
            for (row, &group) in numbers
                .iter()
                .enumerate()
                .filter(|(row, _)| passes.as_ref().is_none_or(|passes| passes.value(*row)))
            {
                values.clear();
                values.extend(operands.iter().map(|operand| column::get(operand, row)));
                accumulators[group].add(call, &values, copies(row));
                if let Accumulator::Collected(_) = accumulators[group] {
                    bytes += OVERHEAD
                        + size_of_val(&*values)
                        + values.iter().map(Datum::heap_size).sum::<usize>();
                }
            }
        }
        Ok(bytes)
    }

    pub fn into_partial(self) -> Partial {
        Partial { encoded: self.encoded, accumulators: self.accumulators }
    }

    /// As `add`, for rows that have been grouped already.
    pub fn merge(&mut self, partial: &Partial) -> Result<usize> {
        let (numbers, bytes) = self.numbers(&partial.encoded);
        let both = self.accumulators.iter_mut().zip(&partial.accumulators);
        for (call, (ours, theirs)) in self.calls.iter().zip(both) {
            for (&group, part) in numbers.iter().zip(theirs) {
                ours[group].merge(call, part)?;
            }
        }
        Ok(bytes)
    }

    fn emit(&mut self) -> Result<Option<RecordBatch>> {
        let groups = self.emitted..self.encoded.len().min(self.emitted + BATCH_ROWS);
        self.emitted = groups.end;
        let mut keys =
            Decoder::new(&self.keys.iter().map(|key| key.ty.arrow()).collect::<Vec<_>>());
        groups
            .clone()
            .try_for_each(|group| keys.push(self.encoded.get(group)))
            .map_err(storage_error)?;
        let mut columns = keys.finish();
        for (call, accumulators) in self.calls.iter().zip(&self.accumulators) {
            let results: Vec<_> = accumulators[groups.clone()]
                .iter()
                .map(|accumulator| accumulator.finish(call))
                .collect::<Result<_>>()?;
            columns.push(column::build(&call.ty, &results));
        }
        Ok((!groups.is_empty()).then(|| column::batch(columns, groups.len())))
    }
}
