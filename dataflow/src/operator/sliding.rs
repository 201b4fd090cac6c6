//! A filter on `now()` or the watermark: a row enters, or leaves, when a rising bound passes its value.
//!
//! ```text
//! a timeline of:  value | row  ->  copies     (the rows that the bound has yet to pass)
//! in each shard:  shard        ->  the bound when it last passed a row there
//! ```
//!
//! A row that has been passed is forgotten: its retraction is told from its value. So the bound
//! must never fall, whatever the machine's clock does, and that is why it is stored.

use arrow::array::{Array, BooleanArray};
use weir_planner::expr::Expr;
use weir_planner::stream::{self, Node};
use weir_storage::row::{Encoder, Rows};
use weir_storage::state::{Cached, Table};
use weir_storage::{KeyRange, State, TableId};
use weir_types::time::MICROS_PER_DAY;
use weir_types::{Type, column};

use super::timeline::Timeline;
use super::{Operator, Output, Result, Time, decoder};
use crate::{BATCH_ROWS, Changes};

pub struct Sliding {
    plan: stream::Sliding,
    keys: Vec<Expr>,
    types: Vec<Type>,
    waiting: Timeline,
    stored: Table<Vec<u8>>,
    /// By shard, once loaded: the encoded values below this have been passed; and whether a row
    /// has relied on that in this epoch.
    bounds: Vec<(Vec<u8>, bool)>,
    /// The first waiting row, and when to look at it again.
    next: Option<(Vec<u8>, i64)>,
}

impl Sliding {
    pub fn new(
        plan: &stream::Sliding,
        keys: &[Expr],
        input: &Node,
        [rows, passed]: [TableId; 2],
        state: &State,
    ) -> Self {
        Self {
            plan: plan.clone(),
            keys: keys.to_vec(),
            types: input.types(),
            waiting: Timeline::new(rows, state, input.key.is_some()),
            stored: Table::new(passed, state),
            bounds: Vec::new(),
            next: None,
        }
    }

    fn load(&mut self, state: &State) -> Result<()> {
        if self.bounds.is_empty() {
            self.bounds.resize(state.shards().count(), Default::default());
            for &shard in state.owned() {
                let slot = self.stored.load_one(state, shard, &[shard])?;
                self.bounds[usize::from(shard)].0 =
                    self.stored.get(slot).cloned().unwrap_or_default();
            }
        }
        Ok(())
    }

    fn bound(&self, time: Time) -> Result<Vec<u8>> {
        let (value, ty) = self.plan.bound(time.now, time.watermark)?;
        let equal = KeyRange::prefix(Rows::encode(&[column::build(&ty, [&value])], 1).get(0));
        Ok(equal.end.filter(|_| self.plan.inclusive).unwrap_or(equal.start))
    }

    /// The watermark that passes an item; or the first microsecond at which the clock does, if that
    /// is within a day.
    fn passing(&self, item: &[u8], time: Time) -> Result<i64> {
        if self.plan.follows_watermark() {
            let mut value = decoder([&Type::Int8]);
            value.push(item)?;
            return Ok(column::get(&value.finish()[0], 0).as_int().unwrap_or(i64::MAX));
        }
        let (mut before, mut after) = (time.now, time.now + MICROS_PER_DAY);
        while after - before > 1 {
            let middle = before.midpoint(after);
            *if item < &self.bound(Time { now: middle, ..time })?[..] {
                &mut after
            } else {
                &mut before
            } = middle;
        }
        Ok(after)
    }
}

impl Operator for Sliding {
    fn apply(&mut self, _: usize, changes: Changes, state: &State, out: &mut Output) -> Result<()> {
        self.load(state)?;
        for (start, values) in
            out.isolate(&changes, &self.types, |some| self.plan.value.eval(&some.rows))
        {
            let changes = changes.slice(start, values.len());
            let keys = Rows::encode(&Expr::eval_all(&self.keys, &changes.rows)?, changes.len());
            let encoder = Encoder::new([&values].into_iter().chain(changes.rows.columns()));
            let (mut item, mut is_in) = (Vec::new(), vec![false; changes.len()]);
            for row in (0..changes.len()).filter(|&row| values.is_valid(row)) {
                item.clear();
                encoder.write(row, &mut item);
                let shard = state.shards().of(keys.get(row));
                let (bound, relied_on) = &mut self.bounds[usize::from(shard)];
                let passed = item < *bound;
                if !passed {
                    self.waiting.add(state, shard, &item, changes.weights[row]);
                }
                *relied_on |= passed;
                is_in[row] = passed == self.plan.enters;
            }
            out.push(changes.filter(&BooleanArray::from(is_in))?);
        }
        Ok(())
    }

    fn end_epoch(&mut self, time: Time, state: &State, out: &mut Output) -> Result<()> {
        self.load(state)?;
        let (risen, mut due) = (self.bound(time)?, Vec::new());
        for &shard in state.owned() {
            let (bound, relied_on) = &mut self.bounds[usize::from(shard)];
            *bound = std::mem::take(bound).max(risen.clone());
            let passed = self.waiting.take(state, shard, bound)?;
            if std::mem::take(relied_on) || !passed.is_empty() {
                let slot = self.stored.load_one(state, shard, &[shard])?;
                *self.stored.change(slot) = Some(bound.clone());
            }
            due.extend(passed);
        }
        let mut rows = decoder([&self.plan.value.ty].into_iter().chain(&self.types));
        for items in due.chunks(BATCH_ROWS) {
            items.iter().try_for_each(|item| rows.push(&item.0))?;
            let weights =
                items.iter().map(|item| if self.plan.enters { item.1 } else { -item.1 }).collect();
            out.push(Changes {
                rows: column::batch(rows.finish().split_off(1), items.len()),
                weights,
            });
        }
        self.next = match (self.waiting.first(state)?, self.next.take()) {
            (Some(first), Some(known)) if first == known.0 && known.1 > time.now => Some(known),
            (Some(first), _) => Some((first.clone(), self.passing(&first, time)?)),
            (None, _) => None,
        };
        Ok(())
    }

    fn wakes_at(&self) -> Option<i64> {
        self.next.as_ref().filter(|_| !self.plan.follows_watermark()).map(|next| next.1)
    }

    fn due_at(&self) -> Option<i64> {
        self.next.as_ref().filter(|_| self.plan.follows_watermark()).map(|next| next.1)
    }

    fn held_bytes(&self) -> usize {
        self.waiting.held_bytes()
    }

    fn caches(&mut self) -> Vec<&mut dyn Cached> {
        vec![self.waiting.cache(), &mut self.stored]
    }
}
