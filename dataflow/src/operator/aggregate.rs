//! `GROUP BY`, over rows that can be deleted.
//!
//! ```text
//! group key          ->  row count, and a summary or the last result of each call
//! group key | value  ->  copies        (one table for each call that needs its values)
//! a timeline of:  when it expires | group key      (for windows)
//! ```
//!
//! A group goes when its count reaches zero, but a global aggregate always has its row. Nothing is
//! emitted until the epoch ends, so a group costs one retraction, one insertion and one write
//! however often it changed. `min` and `max` read their first cached value then; only calls such
//! as `string_agg` and `percentile_cont` revisit all of a changed group's values.

use std::ops::ControlFlow;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::SortOptions;
use serde::{Deserialize, Serialize};
use weir_planner::aggregate::{Accumulator, Call, Function, Summary};
use weir_planner::catalog::StateTable;
use weir_planner::expr::Expr;
use weir_planner::plan::Lifetime;
use weir_planner::stream::{self, Method};
use weir_storage::row::{Encoder, Rows};
use weir_storage::state::{Bag, Cached, Slot, Stored, Table};
use weir_storage::{KeyRange, State, TableId};
use weir_types::{Datum, Type, column};

use super::timeline::{Timeline, instant, read_instant};
use super::{Operator, Output, Result, Time, beside, decoder, owns_empty_key};
use crate::changes::take_rows;
use crate::{BATCH_ROWS, Changes};

/// How many of a group's values stay cached, to take over when the extreme is deleted.
const RUNNERS_UP: usize = 8;

#[derive(Clone, Serialize, Deserialize)]
struct Group {
    rows: i64,
    /// One for each call but `count(*)`.
    calls: Box<[CallState]>,
}

#[derive(Clone, Serialize, Deserialize)]
enum CallState {
    Summary(Summary),
    Value(Datum),
    Failed(String),
}

impl Stored for Group {
    fn encode(&self, out: &mut Vec<u8>) -> weir_storage::Result<()> {
        postcard::to_io(self, out)?;
        Ok(())
    }

    fn decode(bytes: &[u8]) -> weir_storage::Result<Self> {
        Ok(postcard::from_bytes(bytes)?)
    }

    fn heap_size(&self, encoded: usize) -> usize {
        if self.calls.is_empty() { 0 } else { size_of_val(&*self.calls) + encoded }
    }
}

/// What a call keeps outside its group.
enum Values {
    Nothing,
    Distinct(Table<i64>, TableId),
    Extreme(Bag),
    All(Bag),
}

impl Values {
    /// Of a group that this epoch hasn't otherwise changed.
    fn forget(&mut self, group: &[u8], state: &State) -> Result<()> {
        let (shard, mut found) = (state.shards().of(group), Vec::new());
        let mut note = |item: &[u8], copies| {
            found.push((item.to_vec(), copies));
            Ok(ControlFlow::Continue(()))
        };
        match self {
            Values::Nothing => {}
            Values::Distinct(table, id) => {
                let _ = state.scan(shard, *id, &KeyRange::prefix(group), |key, _| note(key, 0))?;
                let slots =
                    table.load(state, found.iter().map(|entry| &entry.0[..]), |_, _| shard)?;
                slots.into_iter().for_each(|slot| *table.change(slot) = None);
            }
            Values::Extreme(bag) | Values::All(bag) => {
                let _ = bag.scan(state, group, None, note)?;
                found.iter().for_each(|(item, copies)| bag.add(state, group, item, -copies));
            }
        }
        Ok(())
    }
}

pub struct Aggregate {
    keys: Vec<Expr>,
    /// Each output after the keys: its type, and its index in `calls` unless it is `count(*)`.
    outputs: Vec<(Type, Option<usize>)>,
    calls: Vec<(Call, Values)>,
    empty: Group,
    groups: Table<Group>,
    /// The groups changed in this epoch, as they were before it.
    changed: Vec<(Slot, Option<Group>)>,
    /// This worker has the global aggregate's row, and has yet to make sure that it exists.
    unseeded: bool,
    lifetime: Lifetime,
    expiries: Option<Timeline>,
    due: Option<i64>,
}

impl Aggregate {
    pub fn new(
        plan: &stream::Aggregate,
        table: impl Fn(StateTable) -> TableId,
        state: &State,
    ) -> Self {
        let (mut outputs, mut calls, mut states) = (Vec::new(), Vec::new(), Vec::new());
        for (call, method) in &plan.calls {
            outputs.push((call.ty.clone(), (*method != Method::Rows).then_some(calls.len())));
            let values = match *method {
                Method::Rows => continue,
                Method::Summary => Values::Nothing,
                Method::Distinct(id) => Values::Distinct(Table::new(table(id), state), table(id)),
                Method::Extreme(id) => {
                    Values::Extreme(Bag::new(table(id), state, RUNNERS_UP, false))
                }
                Method::Recompute(id) => Values::All(Bag::new(table(id), state, BATCH_ROWS, false)),
            };
            let summary = Summary::new(call)
                .filter(|_| matches!(values, Values::Nothing | Values::Distinct(..)));
            states.push(summary.map_or(CallState::Value(Datum::Null), CallState::Summary));
            calls.push((call.clone(), values));
        }
        let (empty, groups) =
            (Group { rows: 0, calls: states.into() }, Table::new(table(plan.groups), state));
        let unseeded = plan.keys.is_empty() && owns_empty_key(state);
        Self {
            keys: plan.keys.clone(),
            outputs,
            calls,
            empty,
            groups,
            changed: Vec::new(),
            unseeded,
            lifetime: plan.lifetime,
            expiries: plan.expiries.map(|id| Timeline::new(table(id), state, true)),
            due: None,
        }
    }

    #[inline]
    fn touch(&mut self, slot: Slot) -> &mut Group {
        if !self.groups.is_changed(slot) {
            self.changed.push((slot, self.groups.get(slot).cloned()));
        }
        self.groups.change(slot).get_or_insert_with(|| self.empty.clone())
    }

    /// Gives the call at `index` the rows that it takes.
    fn feed(
        &mut self,
        index: usize,
        changes: &Changes,
        keys: &Rows,
        slots: &[Slot],
        state: &State,
    ) -> Result<()> {
        let (call, values) = &mut self.calls[index];
        let operands: Vec<_> = call
            .operands()
            .map(|expr| expr.eval(&changes.rows))
            .collect::<weir_types::Result<_>>()?;
        let passes = call.filter.as_ref().map(|filter| filter.test(&changes.rows)).transpose()?;
        let nulls = operands.first().and_then(Array::nulls).filter(|_| call.skips_nulls());
        let takes = |&row: &usize| {
            passes.as_ref().is_none_or(|passes| passes.value(row))
                && nulls.is_none_or(|nulls| nulls.is_valid(row))
        };
        let rows = (0..changes.len()).filter(takes);
        let read: &[ArrayRef] = if call.function == Function::Count { &[] } else { &operands };
        let mut taken = Vec::new();
        let mut summarize = |row: usize, weight: i64| {
            taken.clear();
            taken.extend(read.iter().map(|operand| column::get(operand, row)));
            if let Some(CallState::Summary(summary)) =
                self.groups.change(slots[row]).as_mut().map(|group| &mut group.calls[index])
            {
                summary.add(call, &taken, weight);
            }
        };
        match values {
            Values::Nothing => rows.for_each(|row| summarize(row, changes.weights[row])),
            Values::Distinct(copies, _) => {
                let (rows, encoder, mut entries): (Vec<_>, _, _) =
                    (rows.collect(), Encoder::new(&operands), Rows::default());
                for &row in &rows {
                    entries.push_with(|out| {
                        out.extend_from_slice(keys.get(row));
                        encoder.write(row, out);
                    });
                }
                let found = copies
                    .load(state, entries.iter(), |at, _| state.shards().of(keys.get(rows[at])))?;
                for (row, slot) in rows.into_iter().zip(found) {
                    let before = copies.add(slot, changes.weights[row]);
                    summarize(
                        row,
                        i64::from(before + changes.weights[row] > 0) - i64::from(before > 0),
                    );
                }
            }
            Values::Extreme(bag) | Values::All(bag) => {
                let order =
                    SortOptions { descending: call.function == Function::Max, nulls_first: false };
                let items = Encoder::sorted(operands.iter().map(|operand| (operand, order)))
                    .rows(changes.len());
                rows.for_each(|row| {
                    bag.add(state, keys.get(row), items.get(row), changes.weights[row])
                });
            }
        }
        Ok(())
    }

    /// Brings the results that come from kept values up to date in these groups.
    fn recompute(&mut self, slots: &[Slot], state: &State) -> Result<()> {
        for (index, (call, values)) in self.calls.iter_mut().enumerate() {
            let keys = slots.iter().map(|&slot| self.groups.key(slot));
            let results = match values {
                Values::Nothing | Values::Distinct(..) => continue,
                Values::Extreme(bag) => extremes(call, bag, keys, state)?,
                Values::All(bag) => {
                    keys.map(|key| from_all_values(call, bag, key, state)).collect::<Result<_>>()?
                }
            };
            for (&slot, result) in slots.iter().zip(results) {
                self.groups.change(slot).as_mut().expect("a changed group").calls[index] = result;
            }
        }
        Ok(())
    }

    /// Notes when the new groups among these will expire.
    fn schedule(&mut self, changed: &[(Slot, Option<Group>)], state: &State) -> Result<()> {
        let (Lifetime::Until { key: at, after }, Some(expiries)) =
            (self.lifetime, &mut self.expiries)
        else {
            return Ok(());
        };
        let new =
            changed.iter().filter(|group| group.1.is_none()).map(|group| self.groups.key(group.0));
        let mut keys = decoder(self.keys[..=at].iter().map(|key| &key.ty));
        new.clone().try_for_each(|key| keys.push(key))?;
        for (key, end) in new.zip(column::datums(&keys.finish()[at])) {
            let expires = instant(end.as_int().unwrap_or(i64::MAX).saturating_add(after));
            expiries.add(state, state.shards().of(key), &[&expires, key].concat(), 1);
        }
        Ok(())
    }

    /// Empties the groups that have expired. No row of this epoch is for them, as it would be late.
    fn expire(&mut self, watermark: i64, state: &State) -> Result<()> {
        for &shard in state.owned() {
            let Some(expiries) = &mut self.expiries else { break };
            let expired = expiries.take(state, shard, &instant(watermark.saturating_add(1)))?;
            let keys = expired.iter().map(|expiry| &expiry.0[size_of::<i64>()..]);
            for (slot, key) in
                self.groups.load(state, keys.clone(), |_, _| shard)?.into_iter().zip(keys)
            {
                self.touch(slot).rows = 0;
                self.calls.iter_mut().try_for_each(|(_, values)| values.forget(key, state))?;
            }
        }
        Ok(())
    }

    /// Puts a group's results in `row`, or returns why it has none.
    #[inline]
    fn results(&self, group: &Group, row: &mut Vec<Datum>) -> std::result::Result<(), String> {
        row.clear();
        for (_, index) in &self.outputs {
            row.push(match index.map(|index| (&self.calls[index].0, &group.calls[index])) {
                None => Datum::Int8(group.rows),
                Some((call, CallState::Summary(summary))) => {
                    summary.finish(call).map_err(|error| error.to_string())?
                }
                Some((_, CallState::Value(value))) => value.clone(),
                Some((_, CallState::Failed(message))) => return Err(message.clone()),
            });
        }
        Ok(())
    }

    fn emit(&self, changed: &[(Slot, Option<Group>)], out: &mut Output) -> Result<()> {
        let key_types: Vec<_> = self.keys.iter().map(|key| key.ty.clone()).collect();
        let mut keys = decoder(&key_types);
        changed.iter().try_for_each(|(slot, _)| keys.push(self.groups.key(*slot)))?;
        let keys = column::batch(keys.finish(), changed.len());

        let mut builders: Vec<_> =
            self.outputs.iter().map(|output| column::Builder::new(&output.0)).collect();
        let (mut sources, mut weights, mut old_row, mut new_row) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (index, (slot, old)) in changed.iter().enumerate() {
            let old =
                old.as_ref().map(|group| self.results(group, &mut old_row).map(|()| &old_row));
            let new = self
                .groups
                .get(*slot)
                .map(|group| self.results(group, &mut new_row).map(|()| &new_row));
            if old == new {
                continue;
            }
            for (result, weight) in [(old, -1), (new, 1)] {
                match result {
                    Some(Ok(row)) => {
                        builders
                            .iter_mut()
                            .zip(row)
                            .for_each(|(builder, value)| builder.push(value));
                        sources.push(index as u32);
                        weights.push(weight);
                    }
                    Some(Err(message)) => {
                        out.fail(&message, &column::row(&keys, index), &key_types, weight)
                    }
                    None => {}
                }
            }
        }
        let results = column::batch(
            builders.iter_mut().map(column::Builder::finish).collect(),
            weights.len(),
        );
        out.push(Changes { rows: beside(&take_rows(&keys, sources)?, &results), weights });
        Ok(())
    }
}

/// Each group's first value. Those of `max` are stored inverted, so that it is the greatest.
fn extremes<'a>(
    call: &Call,
    bag: &mut Bag,
    keys: impl Iterator<Item = &'a [u8]>,
    state: &State,
) -> Result<Vec<CallState>> {
    let (mut firsts, mut found) = (decoder([&call.args[0].ty]), Vec::new());
    let flip = if call.function == Function::Max { 0xFF } else { 0 };
    for key in keys {
        let first = |item: &[u8], _| {
            firsts
                .push(&item.iter().map(|byte| byte ^ flip).collect::<Vec<_>>())
                .map(ControlFlow::Break)
        };
        found.push(bag.scan(state, key, None, first)?.is_break());
    }
    let firsts: ArrayRef = firsts.finish().remove(0);
    let mut firsts = column::datums(&firsts).into_iter();
    Ok(found
        .into_iter()
        .map(|found| CallState::Value(found.then(|| firsts.next()).flatten().into()))
        .collect())
}

fn from_all_values(call: &Call, bag: &mut Bag, key: &[u8], state: &State) -> Result<CallState> {
    let (mut items, mut copies) = (decoder(call.operands().map(|operand| &operand.ty)), Vec::new());
    let _ = bag.scan(state, key, None, |item, count| {
        copies.push(count);
        items.push(item).map(ControlFlow::Continue)
    })?;
    let (rows, mut accumulator): (RecordBatch, _) =
        (column::batch(items.finish(), copies.len()), Accumulator::new(call));
    for (row, copies) in copies.into_iter().enumerate() {
        accumulator.add(call, &column::row(&rows, row), copies);
    }
    Ok(accumulator
        .finish(call)
        .map_or_else(|error| CallState::Failed(error.to_string()), CallState::Value))
}

impl Operator for Aggregate {
    fn apply(&mut self, _: usize, changes: Changes, state: &State, _: &mut Output) -> Result<()> {
        let keys = Rows::encode(&Expr::eval_all(&self.keys, &changes.rows)?, changes.len());
        let slots = self.groups.load(state, keys.iter(), |_, key| state.shards().of(key))?;
        for (&slot, weight) in slots.iter().zip(&changes.weights) {
            self.touch(slot).rows += weight;
        }
        (0..self.calls.len()).try_for_each(|index| self.feed(index, &changes, &keys, &slots, state))
    }

    fn end_epoch(&mut self, time: Time, state: &State, out: &mut Output) -> Result<()> {
        if std::mem::take(&mut self.unseeded) {
            let slot = self.groups.load_one(state, state.shards().of(&[]), &[])?;
            self.touch(slot);
        }
        self.expire(time.expired, state)?;
        let drops_empty = !self.keys.is_empty() && self.lifetime != Lifetime::Forever;
        for changed in std::mem::take(&mut self.changed).chunks(BATCH_ROWS) {
            let slots: Vec<_> = changed.iter().map(|group| group.0).collect();
            self.recompute(&slots, state)?;
            for slot in slots {
                self.groups.change(slot).take_if(|group| group.rows == 0 && drops_empty);
            }
            self.schedule(changed, state)?;
            self.emit(changed, out)?;
        }
        if let Some(expiries) = &mut self.expiries {
            self.due = expiries.first(state)?.map(|expiry| read_instant(&expiry));
        }
        Ok(())
    }

    fn due_at(&self) -> Option<i64> {
        self.due
    }

    fn caches(&mut self) -> Vec<&mut dyn Cached> {
        let values = self.calls.iter_mut().filter_map(|(_, values)| match values {
            Values::Nothing => None,
            Values::Distinct(table, _) => Some(table as &mut dyn Cached),
            Values::Extreme(bag) | Values::All(bag) => Some(bag),
        });
        values
            .chain([&mut self.groups as &mut dyn Cached])
            .chain(self.expiries.as_mut().map(Timeline::cache))
            .collect()
    }
}
