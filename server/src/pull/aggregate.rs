//! Hash aggregation with the accumulators that views use. Its groups must fit in memory.

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use weir_dataflow::{BATCH_ROWS, storage_error};
use weir_planner::aggregate::{Accumulator, Call, Function};
use weir_planner::expr::{Expr, width};
use weir_storage::row::{Decoder, Rows};
use weir_types::{Datum, Result, column};

use super::{Batches, Reading, from_fn, parts};

/// What a group, or a collected row, costs beyond its values.
const OVERHEAD: usize = 96;

pub struct Groups {
    keys: Vec<Expr>,
    calls: Vec<Call>,
    numbers: HashMap<Vec<u8>, usize>,
    /// In order of first appearance.
    encoded: Rows,
    /// For each call, one for each group.
    accumulators: Vec<Vec<Accumulator>>,
    /// For each `min` or `max` of values that can be wide, the widest that each group has met.
    widest: Vec<Option<Vec<usize>>>,
    emitted: usize,
}

/// What groups take of a batch.
struct Inputs {
    keys: Rows,
    /// For each call, its operands and the rows that pass its filter.
    calls: Vec<(Vec<ArrayRef>, Option<BooleanArray>)>,
}

impl Inputs {
    fn of(keys: &[Expr], calls: &[Call], batch: &RecordBatch) -> Result<Self> {
        let keys = Rows::encode(&Expr::eval_all(keys, batch)?, batch.num_rows());
        let of_call = |call: &Call| -> Result<_> {
            let operands: Vec<_> =
                call.operands().map(|operand| operand.eval(batch)).collect::<Result<_>>()?;
            Ok((operands, call.filter.as_ref().map(|filter| filter.test(batch)).transpose()?))
        };
        Ok(Self { keys, calls: calls.iter().map(of_call).collect::<Result<_>>()? })
    }
}

/// The groups of some of the rows, to be merged with those of the rest.
#[derive(Serialize, Deserialize)]
pub struct Partial {
    encoded: Rows,
    accumulators: Vec<Vec<Accumulator>>,
}

pub fn run(reading: &Reading, keys: Vec<Expr>, calls: Vec<Call>, input: Batches) -> Batches {
    let (groups, most) = (Groups::new(keys.clone(), calls.clone()), reading.database.queries.bytes);
    let inputs = parts::map(input, most, move |batch| Inputs::of(&keys, &calls, &batch));
    fold(reading, groups, inputs, |groups, inputs| Ok(groups.take(&inputs, |_| 1)))
}

/// Gives the groups, once they have taken all the input. `take` says by how many bytes they grew.
pub fn fold<T: Send + 'static>(
    reading: &Reading,
    mut groups: Groups,
    mut input: BoxStream<'static, Result<T>>,
    take: fn(&mut Groups, T) -> Result<usize>,
) -> Batches {
    let memory = reading.database.queries.reserve();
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
        let keeps_one = |call: &Call| {
            let is_extreme =
                matches!(call.function, Function::Min | Function::Max | Function::Peak);
            (is_extreme && call.merges() && width::varies(&call.ty.arrow())).then(Vec::new)
        };
        let widest = calls.iter().map(keeps_one).collect();
        Self { keys, calls, numbers, encoded, accumulators, widest, emitted: 0 }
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
        let count = self.encoded.len();
        self.widest.iter_mut().flatten().for_each(|widest| widest.resize(count, 0));
        let per_group = OVERHEAD + self.calls.iter().map(accumulator_bytes).sum::<usize>();
        (numbers, (count - known) * per_group + 3 * (self.encoded.size() - key_bytes))
    }

    /// Returns by how many bytes they grew. If it fails, they are as they were.
    pub fn add(&mut self, batch: &RecordBatch, copies: impl Fn(usize) -> i64) -> Result<usize> {
        let inputs = Inputs::of(&self.keys, &self.calls, batch)?;
        Ok(self.take(&inputs, copies))
    }

    fn take(&mut self, inputs: &Inputs, copies: impl Fn(usize) -> i64) -> usize {
        let ((numbers, mut bytes), mut values) = (self.numbers(&inputs.keys), Vec::new());
        for (at, (operands, passes)) in inputs.calls.iter().enumerate() {
            let (call, accumulators) = (&self.calls[at], &mut self.accumulators[at]);
            for (row, &group) in numbers
                .iter()
                .enumerate()
                .filter(|(row, _)| passes.as_ref().is_none_or(|passes| passes.value(*row)))
            {
                values.clear();
                values.extend(operands.iter().map(|operand| column::get(operand, row)));
                accumulators[group].add(call, &values, copies(row));
                if let Accumulator::Collected(_) = accumulators[group] {
                    // The result is one more copy of them.
                    let heap: usize = values.iter().map(Datum::heap_size).sum();
                    bytes += OVERHEAD + 2 * (size_of_val(&*values) + heap);
                } else if let Some(widest) = &mut self.widest[at] {
                    bytes += widen(&mut widest[group], &values[0]);
                }
            }
        }
        bytes
    }

    pub fn into_partial(self) -> Partial {
        Partial { encoded: self.encoded, accumulators: self.accumulators }
    }

    /// As `add`, for rows that have been grouped already.
    pub fn merge(&mut self, partial: &Partial) -> Result<usize> {
        let (numbers, mut bytes) = self.numbers(&partial.encoded);
        for (at, (call, theirs)) in self.calls.iter().zip(&partial.accumulators).enumerate() {
            for (&group, part) in numbers.iter().zip(theirs) {
                self.accumulators[at][group].merge(call, part)?;
                if let Some(widest) = &mut self.widest[at] {
                    bytes += widen(&mut widest[group], &part.finish(call)?);
                }
            }
        }
        Ok(bytes)
    }

    fn emit(&mut self) -> Result<Option<RecordBatch>> {
        let (first, mut bytes) = (self.emitted, 0);
        let mut keys =
            Decoder::new(&self.keys.iter().map(|key| key.ty.arrow()).collect::<Vec<_>>());
        let mut results: Vec<_> =
            self.calls.iter().map(|call| column::Builder::new(&call.ty)).collect();
        let end = self.encoded.len().min(first + BATCH_ROWS);
        while self.emitted < end && bytes < width::BATCH_BYTES {
            let key = self.encoded.get(self.emitted);
            keys.push(key).map_err(storage_error)?;
            bytes += key.len();
            for (at, call) in self.calls.iter().enumerate() {
                let result = self.accumulators[at][self.emitted].finish(call)?;
                bytes += result.heap_size();
                results[at].push(&result);
            }
            self.emitted += 1;
        }
        let mut columns = keys.finish();
        columns.extend(results.iter_mut().map(column::Builder::finish));
        Ok((self.emitted > first).then(|| column::batch(columns, self.emitted - first)))
    }
}

/// About what a call's accumulator takes, in a vector that has room to spare.
fn accumulator_bytes(call: &Call) -> usize {
    let boxed = match call.function {
        Function::Count => 0,
        Function::Min | Function::Max | Function::Peak | Function::Sum | Function::Avg => 64,
        Function::Paired(_) | Function::BitAnd | Function::BitOr | Function::BitXor => 512,
        _ => 192,
    };
    boxed + 3 * size_of::<Accumulator>() / 2
}

/// Returns by how much the value is wider than any before it.
fn widen(widest: &mut usize, value: &Datum) -> usize {
    let more = value.heap_size().saturating_sub(*widest);
    *widest += more;
    more
}
