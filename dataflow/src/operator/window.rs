//! Top-N, `DISTINCT ON` and window functions: whatever depends on a partition's order.
//!
//! ```text
//! partition key | sort key | row | length of the sort key  ->  copies
//! ```
//!
//! When an epoch ends, each changed partition is computed as it was and as it is, and the
//! difference is emitted. With a limit that reads only the first rows, which are cached, and an
//! append-only input's other rows are dropped, as they can never return. Without one it reads the
//! whole partition.

use std::ops::ControlFlow;

use arrow::array::RecordBatch;
use hashbrown::HashMap;
use weir_planner::expr::Expr;
use weir_planner::stream::Node;
use weir_planner::window;
use weir_storage::row::{Encoder, Rows};
use weir_storage::state::{Bag, Cached};
use weir_storage::{State, TableId};
use weir_types::{Type, column};

use super::{Operator, Output, Result, Time, decoder};
use crate::{BATCH_ROWS, Changes};

pub struct Window {
    plan: window::Window,
    input: Vec<Type>,
    output: Vec<Type>,
    append_only: bool,
    rows: Bag,
    /// This epoch's changes, by partition.
    pending: HashMap<Vec<u8>, Vec<(Vec<u8>, i64)>>,
}

impl Window {
    pub fn new(plan: &window::Window, node: &Node, table: TableId, state: &State) -> Self {
        let cached = plan
            .depth()
            .map_or(BATCH_ROWS, |depth| depth.saturating_mul(2).saturating_add(4).min(BATCH_ROWS));
        let input = &node.inputs[0];
        let rows = Bag::new(table, state, cached, input.key.is_some());
        Self {
            plan: plan.clone(),
            input: input.types(),
            output: node.types(),
            append_only: input.append_only,
            rows,
            pending: HashMap::new(),
        }
    }

    /// The rows of a partition that matter, in order.
    fn read(&mut self, partition: &[u8], state: &State) -> Result<RecordBatch> {
        let (mut rows, mut count, depth) =
            (decoder(&self.input), 0, self.plan.depth().unwrap_or(usize::MAX));
        let _ = self.rows.scan(state, partition, None, |item, copies| {
            let start = item.last_chunk().map_or(0, |length| u32::from_be_bytes(*length) as usize);
            for _ in 0..(copies as usize).min(depth - count) {
                rows.push(&item[start..])?;
                count += 1;
            }
            Ok(if count < depth { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok(column::batch(rows.finish(), count))
    }

    /// Adds a partition's output to `net`, with a weight.
    fn compute(
        &mut self,
        partition: &[u8],
        weight: i64,
        net: &mut HashMap<Vec<u8>, i64>,
        state: &State,
        out: &mut Output,
    ) -> Result<()> {
        let rows = self.read(partition, state)?;
        match self.plan.apply(&rows) {
            Ok(result) => {
                for row in Rows::encode(result.columns(), result.num_rows()).iter() {
                    *net.entry_ref(row).or_default() += weight;
                }
            }
            Err(error) => out.fail(&error.message, &column::row(&rows, 0), &self.input, weight),
        }
        Ok(())
    }

    fn drop_losers(&mut self, partition: &[u8], depth: usize, state: &State) -> Result<()> {
        let (mut room, mut losers) = (depth as i64, Vec::new());
        let _ = self.rows.scan(state, partition, None, |item, copies| {
            if copies > room {
                losers.push((item.to_vec(), copies - room));
            }
            room = (room - copies).max(0);
            Ok(ControlFlow::Continue(()))
        })?;
        losers.iter().for_each(|(item, copies)| self.rows.add(state, partition, item, -copies));
        Ok(())
    }
}

impl Operator for Window {
    fn apply(&mut self, _: usize, changes: Changes, _: &State, _: &mut Output) -> Result<()> {
        let partitions =
            Rows::encode(&Expr::eval_all(&self.plan.partition, &changes.rows)?, changes.len());
        let keys: Vec<_> = self
            .plan
            .order
            .iter()
            .map(|key| key.expr.eval(&changes.rows))
            .collect::<weir_types::Result<_>>()?;
        let order =
            Encoder::sorted(keys.iter().zip(self.plan.order.iter().map(|key| key.options())));
        let whole = Encoder::new(changes.rows.columns());
        for (row, &weight) in changes.weights.iter().enumerate() {
            let mut item = Vec::new();
            order.write(row, &mut item);
            let length = item.len() as u32;
            whole.write(row, &mut item);
            item.extend(length.to_be_bytes());
            self.pending.entry_ref(partitions.get(row)).or_default().push((item, weight));
        }
        Ok(())
    }

    fn end_epoch(&mut self, _: Time, state: &State, out: &mut Output) -> Result<()> {
        let (mut rows, mut weights, mut net) = (decoder(&self.output), Vec::new(), HashMap::new());
        let mut pending = std::mem::take(&mut self.pending).into_iter().peekable();
        while let Some((partition, changes)) = pending.next() {
            self.compute(&partition, -1, &mut net, state, out)?;
            changes
                .iter()
                .for_each(|(item, weight)| self.rows.add(state, &partition, item, *weight));
            self.compute(&partition, 1, &mut net, state, out)?;
            if let Some(depth) = self.plan.depth().filter(|_| self.append_only) {
                self.drop_losers(&partition, depth, state)?;
            }
            for (row, weight) in net.drain().filter(|change| change.1 != 0) {
                rows.push(&row)?;
                weights.push(weight);
            }
            if weights.len() >= BATCH_ROWS || pending.peek().is_none() {
                out.push(Changes {
                    rows: column::batch(rows.finish(), weights.len()),
                    weights: std::mem::take(&mut weights),
                });
            }
        }
        Ok(())
    }

    fn caches(&mut self) -> Vec<&mut dyn Cached> {
        vec![&mut self.rows]
    }
}
