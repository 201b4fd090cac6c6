//! Top-N, `DISTINCT ON` and window functions: whatever depends on a partition's order.
//!
//! ```text
//! partition key | sort key | row | length of the sort key  ->  copies
//! ```
//!
//! When an epoch ends, each changed partition is read once, as it was and as it is, and the
//! difference is emitted. A top-N tells that from each row's two places, and decodes only the rows
//! that moved; other window functions are computed twice.
//!
//! With a limit that reads only the first rows, which are cached. An append-only input's other
//! rows can never return, so they are refused as they come, or dropped once they are beaten.
//! Without a limit it reads the whole partition.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use hashbrown::HashMap;
use weir_planner::expr::Expr;
use weir_planner::stream::Node;
use weir_planner::window;
use weir_storage::row::{Decoder, Encoder, Rows, sort_by_bytes};
use weir_storage::state::{Bag, Cached};
use weir_storage::{State, TableId};
use weir_types::{Type, column};

use super::{Operator, Output, Result, Time, decoder};
use crate::{BATCH_BYTES, BATCH_ROWS, Changes};

/// The longest top-N whose last row is looked up for each batch, to refuse the rows that it beats.
const DEEPEST_CUTOFF: i64 = 256;

pub struct Window {
    plan: window::Window,
    input: Vec<Type>,
    output: Vec<Type>,
    /// How many of a partition's first rows matter.
    depth: i64,
    /// No other row will ever matter.
    drops_losers: bool,
    rows: Bag,
}

impl Window {
    pub fn new(plan: &window::Window, node: &Node, table: TableId, state: &State) -> Self {
        let cached = plan
            .depth()
            .map_or(BATCH_ROWS, |depth| depth.saturating_mul(2).saturating_add(4).min(BATCH_ROWS));
        let input = &node.inputs[0];
        Self {
            plan: plan.clone(),
            input: input.types(),
            output: node.types(),
            depth: plan.depth().and_then(|depth| i64::try_from(depth).ok()).unwrap_or(i64::MAX),
            drops_losers: input.append_only && plan.limit.is_some(),
            rows: Bag::new(table, state, cached, input.key.is_some()),
        }
    }

    /// Puts the item in a partition's last place in `cutoff`, or nothing if that place is free.
    fn find_cutoff(&mut self, partition: &[u8], cutoff: &mut Vec<u8>, state: &State) -> Result<()> {
        cutoff.clear();
        if !self.drops_losers || self.depth > DEEPEST_CUTOFF {
            return Ok(());
        }
        let mut room = self.depth;
        let _ = self.rows.scan(state, partition, None, |item, copies| {
            room -= copies;
            if room > 0 {
                return Ok(ControlFlow::Continue(()));
            }
            cutoff.extend_from_slice(item);
            Ok(ControlFlow::Break(()))
        })?;
        Ok(())
    }

    /// Visits a partition's encoded rows in order, with the places that matter among those that
    /// their copies had before this epoch, and among those that they have now. Drops the losers.
    fn walk(
        &mut self,
        partition: &[u8],
        state: &State,
        mut visit: impl FnMut(&[u8], [Range<i64>; 2]) -> weir_storage::Result<()>,
    ) -> Result<()> {
        let (depth, drops_losers) = (self.depth, self.drops_losers);
        let (mut next, mut losers, mut weights) = ([0_i64; 2], Rows::default(), Vec::<i64>::new());
        let _ = self.rows.compare(state, partition, None, |item, before, now| {
            let [old, new] = [(next[0], before), (next[1], now)]
                .map(|(start, copies)| start..start.saturating_add(copies.max(0)).min(depth));
            next = [old.end, new.end];
            if drops_losers && now > new.end - new.start {
                losers.push(item);
                weights.push(new.end - new.start - now);
            }
            let start = item.last_chunk().map_or(0, |length| u32::from_be_bytes(*length) as usize);
            visit(&item[start..], [old, new])?;
            let is_done = next == [depth; 2] && !drops_losers;
            Ok(if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        if !losers.is_empty() {
            self.rows.add_all(state, partition, losers.iter().zip(weights));
        }
        Ok(())
    }

    fn emit_top_n(&mut self, partitions: &Rows, state: &State, out: &mut Output) -> Result<()> {
        let offset = i64::try_from(self.plan.offset).unwrap_or(i64::MAX);
        let numbers = self.plan.calls.len();
        let mut batch = Batch::new(&self.output[..self.input.len()], numbers);
        for partition in partitions.iter() {
            self.walk(partition, state, |row, places| {
                let [old, new] = places.map(|all| all.start.max(offset)..all.end.max(offset));
                if numbers == 0 {
                    return batch.push(row, 0, (new.end - new.start) - (old.end - old.start), out);
                }
                for (own, other, weight) in [(&old, &new, -1), (&new, &old, 1)] {
                    for place in own.clone().filter(|place| !other.contains(place)) {
                        batch.push(row, place - offset + 1, weight, out)?;
                    }
                }
                Ok(())
            })?;
        }
        batch.emit(out);
        Ok(())
    }

    fn emit_computed(&mut self, partitions: &Rows, state: &State, out: &mut Output) -> Result<()> {
        let (mut batch, mut net) = (Batch::new(&self.output, 0), HashMap::<Vec<u8>, i64>::new());
        let mut versions = [(); 2].map(|()| (decoder(&self.input), 0_usize));
        for partition in partitions.iter() {
            self.walk(partition, state, |row, places| {
                for ((rows, count), places) in versions.iter_mut().zip(places) {
                    for _ in places {
                        rows.push(row)?;
                        *count += 1;
                    }
                }
                Ok(())
            })?;
            for ((rows, count), weight) in versions.iter_mut().zip([-1_i64, 1]) {
                let rows = column::batch(rows.finish(), std::mem::take(count));
                match self.plan.apply(&rows) {
                    Ok(result) => {
                        for row in Rows::encode(result.columns(), result.num_rows()).iter() {
                            *net.entry_ref(row).or_default() += weight;
                        }
                    }
                    Err(error) => {
                        out.fail(&error.message, &column::row(&rows, 0), &self.input, weight)
                    }
                }
            }
            for (row, weight) in net.drain() {
                batch.push(&row, 0, weight, out)?;
            }
        }
        batch.emit(out);
        Ok(())
    }
}

/// Output on its way to being a batch: encoded rows, each followed by its number in some columns.
struct Batch {
    rows: Decoder,
    numbers: Vec<i64>,
    number_columns: usize,
    weights: Vec<i64>,
    bytes: usize,
}

impl Batch {
    fn new(types: &[Type], number_columns: usize) -> Self {
        let (numbers, weights, bytes) = Default::default();
        Self { rows: decoder(types), numbers, number_columns, weights, bytes }
    }

    fn push(
        &mut self,
        row: &[u8],
        number: i64,
        weight: i64,
        out: &mut Output,
    ) -> weir_storage::Result<()> {
        if weight == 0 {
            return Ok(());
        }
        self.rows.push(row)?;
        self.numbers.push(number);
        self.weights.push(weight);
        self.bytes += row.len();
        if self.weights.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES {
            self.emit(out);
        }
        Ok(())
    }

    fn emit(&mut self, out: &mut Output) {
        let numbers: ArrayRef = Arc::new(Int64Array::from(std::mem::take(&mut self.numbers)));
        let (mut columns, weights) = (self.rows.finish(), std::mem::take(&mut self.weights));
        columns.extend(std::iter::repeat_n(numbers, self.number_columns));
        out.push(Changes { rows: column::batch(columns, weights.len()), weights });
        self.bytes = 0;
    }
}

impl Operator for Window {
    fn apply(&mut self, _: usize, changes: Changes, state: &State, _: &mut Output) -> Result<()> {
        let partitions =
            Rows::encode(&Expr::eval_all(&self.plan.partition, &changes.rows)?, changes.len());
        let columns: Vec<_> = self
            .plan
            .order
            .iter()
            .map(|key| key.expr.eval(&changes.rows))
            .collect::<weir_types::Result<_>>()?;
        let keys =
            Encoder::sorted(columns.iter().zip(self.plan.order.iter().map(|key| key.options())))
                .rows(changes.len());
        let partition_of = |row: u32| partitions.get(row as usize);
        let mut rows: Vec<u32> = (0..changes.len() as u32).collect();
        sort_by_bytes(&mut rows, partition_of);

        let whole = Encoder::new(changes.rows.columns());
        let (mut cutoff, mut items, mut weights) = (Vec::new(), Rows::default(), Vec::<i64>::new());
        for same in rows.chunk_by_mut(|&a, &b| partition_of(a) == partition_of(b)) {
            let partition = partition_of(same[0]);
            self.find_cutoff(partition, &mut cutoff, state)?;
            if self.drops_losers {
                sort_by_bytes(same, |row| keys.get(row as usize));
            }
            let (mut taken, mut last) = (0_i64, None);
            for row in same.iter().map(|&row| row as usize) {
                // Rows whose keys tie are ranked by their other bytes, so all of them are taken.
                // Likewise a key that ties with the cutoff's begins that item, and so is less.
                let key = keys.get(row);
                let is_crowded_out = self.drops_losers && taken >= self.depth && last != Some(key);
                if is_crowded_out || (!cutoff.is_empty() && key > cutoff.as_slice()) {
                    break;
                }
                items.push_with(|item| {
                    item.extend_from_slice(key);
                    whole.write(row, item);
                    item.extend_from_slice(&(key.len() as u32).to_be_bytes());
                });
                if !cutoff.is_empty() && items.get(weights.len()) >= cutoff.as_slice() {
                    items.pop();
                    continue;
                }
                weights.push(changes.weights[row]);
                (taken, last) = (taken.saturating_add(changes.weights[row]), Some(key));
            }
            if !items.is_empty() {
                self.rows.add_all(state, partition, items.iter().zip(weights.drain(..)));
                items.clear();
            }
        }
        Ok(())
    }

    fn end_epoch(&mut self, _: Time, state: &State, out: &mut Output) -> Result<()> {
        let partitions = self.rows.changed_groups();
        if partitions.is_empty() {
            Ok(())
        } else if self.plan.is_top_n() {
            self.emit_top_n(&partitions, state, out)
        } else {
            self.emit_computed(&partitions, state, out)
        }
    }

    fn held_bytes(&self) -> usize {
        self.rows.held_bytes()
    }

    fn caches(&mut self) -> Vec<&mut dyn Cached> {
        vec![&mut self.rows]
    }
}
