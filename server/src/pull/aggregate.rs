//! Hash aggregation with the accumulators that views use. Its groups must fit in memory.

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use hashbrown::HashMap;
use weir_dataflow::{BATCH_ROWS, storage_error};
use weir_planner::aggregate::{Accumulator, Call};
use weir_planner::expr::Expr;
use weir_storage::row::{Decoder, Rows};
use weir_types::{Datum, Result, column};

use super::datafusion::Reservation;
use super::{Batches, Reading, from_fn};

/// What a group, or a collected row, costs beyond its values.
const OVERHEAD: usize = 64;

struct Groups {
    keys: Vec<Expr>,
    calls: Vec<Call>,
    numbers: HashMap<Vec<u8>, usize>,
    /// In order of first appearance.
    encoded: Rows,
    /// For each call, one for each group.
    accumulators: Vec<Vec<Accumulator>>,
    emitted: usize,
    memory: Reservation,
}

pub fn run(reading: &Reading, keys: Vec<Expr>, calls: Vec<Call>, mut input: Batches) -> Batches {
    let (accumulators, memory) =
        (vec![Vec::new(); calls.len()], Reservation::new(reading, "aggregate"));
    let mut groups = Groups {
        keys,
        calls,
        numbers: HashMap::new(),
        encoded: Rows::default(),
        accumulators,
        emitted: 0,
        memory,
    };
    let grouped = async move {
        if groups.keys.is_empty() {
            groups.number(&[]);
        }
        while let Some(batch) = input.try_next().await? {
            groups.add(&batch)?;
        }
        Result::<_>::Ok(from_fn(move || groups.emit()))
    };
    stream::once(grouped).try_flatten().boxed()
}

impl Groups {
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

    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let (known, key_bytes) = (self.encoded.len(), self.encoded.size());
        let keys = Rows::encode(&Expr::eval_all(&self.keys, batch)?, batch.num_rows());
        let numbers: Vec<_> = keys.iter().map(|key| self.number(key)).collect();
        let per_group = OVERHEAD + self.calls.len() * size_of::<Accumulator>();
        let mut bytes =
            (self.encoded.len() - known) * per_group + 2 * (self.encoded.size() - key_bytes);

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
                accumulators[group].add(call, &values, 1);
                if let Accumulator::Collected(_) = accumulators[group] {
                    bytes += OVERHEAD
                        + size_of_val(&*values)
                        + values.iter().map(Datum::heap_size).sum::<usize>();
                }
            }
        }
        self.memory.grow(bytes)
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
