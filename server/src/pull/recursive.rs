//! `WITH RECURSIVE`: runs the step on each round's rows until a round has none.

use std::collections::HashSet;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use futures::{StreamExt, TryStreamExt, stream};
use weir_planner::expr::Expr;
use weir_planner::plan::Plan;
use weir_storage::row::Rows;
use weir_types::Result;

use super::{Batches, Reading, Reservation};

/// What a row that has been seen costs beyond its bytes, while the set grows.
const OVERHEAD: usize = 96;

struct Recursion {
    reading: Reading,
    id: usize,
    step: Plan,
    current: Batches,
    /// What the current round has given so far.
    round: Vec<RecordBatch>,
    /// For this round, and for the last, which it reads.
    round_memory: [Reservation; 2],
    /// For `UNION` without `ALL`: what tells rows apart, and those that have been given.
    distinct: Option<(Vec<Expr>, HashSet<Vec<u8>>, Reservation)>,
}

pub fn run(
    reading: &Reading,
    id: usize,
    distinct: bool,
    base: Plan,
    step: Plan,
) -> Result<Batches> {
    let keys =
        base.types().into_iter().enumerate().map(|(at, ty)| Expr::column(at, ty).keyed()).collect();
    let memory = || reading.database.queries.reserve();
    let (distinct, current) =
        (distinct.then(|| (keys, HashSet::new(), memory())), reading.run(base)?);
    let recursion = Recursion {
        reading: reading.clone(),
        id,
        step,
        current,
        round: Vec::new(),
        round_memory: [memory(), memory()],
        distinct,
    };
    let next = |mut recursion: Recursion| async {
        Ok(recursion.next().await?.map(|batch| (batch, recursion)))
    };
    Ok(stream::try_unfold(recursion, next).boxed())
}

impl Recursion {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            match self.current.try_next().await? {
                Some(batch) => {
                    let batch = self.unseen(batch)?;
                    if batch.num_rows() > 0 {
                        self.round_memory[0].grow(batch.get_array_memory_size())?;
                        return Ok(Some(self.round.push_mut(batch).clone()));
                    }
                }
                None if self.round.is_empty() => return Ok(None),
                None => {
                    tokio::task::yield_now().await;
                    self.round_memory.reverse();
                    self.round_memory[0].resize(0)?;
                    self.reading.previous.insert(self.id, std::mem::take(&mut self.round));
                    self.current = self.reading.run(self.step.clone())?;
                }
            }
        }
    }

    fn unseen(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        let Some((keys, seen, memory)) = &mut self.distinct else { return Ok(batch) };
        let keys = Rows::encode(&Expr::eval_all(keys, &batch)?, batch.num_rows());
        let is_new: Vec<_> = keys.iter().map(|key| seen.insert(key.to_vec())).collect();
        let added = keys.iter().zip(&is_new).filter(|(_, is_new)| **is_new);
        memory.grow(added.map(|(key, _)| key.len() + OVERHEAD).sum())?;
        Ok(filter_record_batch(&batch, &BooleanArray::from(is_new))?)
    }
}
