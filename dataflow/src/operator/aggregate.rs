//! `GROUP BY`, over rows that can be deleted.
//!
//! ```text
//! group key          ->  row count, and a summary or the last result of each call
//! group key | value  ->  copies        (for the calls that need their values)
//! a timeline of:  when it expires | group key      (for windows)
//! ```
//!
//! A group goes when its count reaches zero, but a global aggregate always has its row. Nothing is
//! emitted until the epoch ends, so a group costs one retraction, one insertion and one write
//! however often it changed. `min` and `max` read their first cached value then; only calls such
//! as `string_agg` and `percentile_cont` revisit all of a changed group's values.

mod changed;
mod deferred;
mod group;
mod values;

use weir_planner::catalog::StateTable;
use weir_planner::expr::Expr;
use weir_planner::plan::Lifetime;
use weir_planner::stream::{self, Node};
use weir_storage::row::Rows;
use weir_storage::state::{Cached, Slot, Stored, Table};
use weir_storage::{State, TableId};
use weir_types::{Datum, column};

use self::changed::Changed;
use self::deferred::Deferred;
use self::group::{Group, Part};
use self::values::{Grouped, Values};
use super::timeline::{Timeline, instant, read_instant};
use super::{Operator, Output, Result, Time, beside, decoder, owns_empty_key};
use crate::Changes;
use crate::changes::take_rows;

pub struct Aggregate {
    keys: Vec<Expr>,
    /// One for each output after the keys.
    parts: Vec<Part>,
    values: Vec<Values>,
    empty: Group,
    groups: Table<Group>,
    changed: Changed,
    /// The epoch has ended, and those are being emitted.
    is_emitting: bool,
    /// Of an aggregate that has keys, and only ever gets insertions.
    deferred: Option<Deferred>,
    /// This worker has the global aggregate's row, and has yet to make sure that it exists.
    unseeded: bool,
    lifetime: Lifetime,
    expiries: Option<Timeline>,
    due: Option<i64>,
}

impl Aggregate {
    pub fn new(
        plan: &stream::Aggregate,
        input: &Node,
        table: impl Fn(StateTable) -> TableId,
        state: &State,
    ) -> Self {
        let (empty, parts) = Group::lay_out(&plan.calls);
        let unseeded = plan.keys.is_empty() && owns_empty_key(state);
        Self {
            keys: plan.keys.clone(),
            parts,
            values: Values::of(&plan.calls, input.append_only, &table, state),
            empty,
            groups: Table::new(table(plan.groups), state),
            changed: Changed::default(),
            deferred: (input.append_only && !plan.keys.is_empty())
                .then(|| Deferred::new(table(plan.groups), input.types(), state)),
            is_emitting: false,
            unseeded,
            lifetime: plan.lifetime,
            expiries: plan.expiries.map(|id| Timeline::new(table(id), state, true)),
            due: None,
        }
    }

    #[inline]
    fn touch(&mut self, slot: Slot) -> &mut Group {
        if !self.groups.is_changed(slot) {
            self.changed.push(slot, self.groups.get(slot));
        }
        self.groups.change(slot).get_or_insert_with(|| self.empty.clone())
    }

    fn keys_of(&self, changes: &Changes) -> Result<Rows> {
        Ok(Rows::encode(&Expr::eval_all(&self.keys, &changes.rows)?, changes.len()))
    }

    fn add(&mut self, changes: Changes, keys: Rows, state: &State) -> Result<()> {
        let slots = self.groups.load(state, keys.iter(), |_, key| state.shards().of(key))?;
        for (&slot, weight) in slots.iter().zip(&changes.weights) {
            *self.touch(slot).rows() += weight;
        }
        let batch = Grouped { changes, keys, slots };
        for values in &mut self.values {
            values.feed(&self.parts, &batch, &mut self.groups, state)?;
        }
        Ok(())
    }

    /// Adds as much of what was put off as is due.
    fn work_off(&mut self, time: Time, state: &State) -> Result<()> {
        let before = self.changed.len();
        self.deferred.iter_mut().for_each(|deferred| deferred.end_epoch(time, before, state));
        while let Some(deferred) = &mut self.deferred
            && let Some(changes) = deferred.take(time, self.changed.len() - before, state)?
        {
            let keys = self.keys_of(&changes)?;
            self.add(changes, keys, state)?;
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
                *self.touch(slot).rows() = 0;
                self.values.iter_mut().try_for_each(|values| values.forget(key, state))?;
            }
        }
        Ok(())
    }

    /// Puts a group's results in `row`, or returns why it has none.
    #[inline]
    fn results(&self, group: &Group, row: &mut Vec<Datum>) -> std::result::Result<(), String> {
        row.clear();
        for part in &self.parts {
            row.push(part.result(group)?);
        }
        Ok(())
    }

    fn emit(&self, changed: &[(Slot, Option<Group>)], out: &mut Output) -> Result<()> {
        let key_types: Vec<_> = self.keys.iter().map(|key| key.ty.clone()).collect();
        let mut keys = decoder(&key_types);
        changed.iter().try_for_each(|(slot, _)| keys.push(self.groups.key(*slot)))?;
        let keys = column::batch(keys.finish(), changed.len());

        let mut builders: Vec<_> =
            self.parts.iter().map(|part| column::Builder::new(&part.call.ty)).collect();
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

impl Operator for Aggregate {
    fn apply(&mut self, _: usize, changes: Changes, state: &State, _: &mut Output) -> Result<()> {
        let keys = self.keys_of(&changes)?;
        match self.deferred.as_mut().filter(|deferred| deferred.is_worthwhile()) {
            Some(deferred) => Ok(deferred.put(&changes, &keys, state)?),
            None => self.add(changes, keys, state),
        }
    }

    fn end_epoch(&mut self, time: Time, state: &State, out: &mut Output) -> Result<()> {
        if !self.is_emitting {
            if std::mem::take(&mut self.unseeded) {
                let slot = self.groups.load_one(state, state.shards().of(&[]), &[])?;
                self.touch(slot);
            }
            self.work_off(time, state)?;
            self.expire(time.expired, state)?;
            self.resume(state, out)?;
        }
        self.is_emitting = !self.changed.is_empty();
        if let Some(expiries) = self.expiries.as_mut().filter(|_| !self.is_emitting) {
            self.due = expiries.first(state)?.map(|expiry| read_instant(&expiry));
        }
        Ok(())
    }

    fn is_busy(&self) -> bool {
        self.is_emitting && !self.changed.is_empty()
    }

    fn resume(&mut self, state: &State, out: &mut Output) -> Result<()> {
        let Some(changed) = self.changed.take_batch() else { return Ok(()) };
        let slots: Vec<_> = changed.iter().map(|group| group.0).collect();
        for values in &mut self.values {
            values.recompute(&self.parts, &slots, &mut self.groups, state)?;
        }
        let drops_empty = !self.keys.is_empty() && self.lifetime != Lifetime::Forever;
        for slot in slots {
            self.groups.change(slot).take_if(|group| *group.rows() == 0 && drops_empty);
        }
        self.schedule(&changed, state)?;
        self.emit(&changed, out)
    }

    fn due_at(&self) -> Option<i64> {
        self.due
    }

    fn has_deferred(&self) -> bool {
        self.deferred.as_ref().is_some_and(|deferred| !deferred.is_empty())
    }

    fn held_bytes(&self) -> usize {
        let values: usize = self.values.iter().map(Values::held_bytes).sum();
        let deferred = self.deferred.as_ref().map_or(0, Deferred::held_bytes);
        self.changed.size(self.empty.heap_size(0)) + self.groups.held_bytes() + values + deferred
    }

    fn caches(&mut self) -> Vec<&mut dyn Cached> {
        self.values
            .iter_mut()
            .filter_map(Values::cache)
            .chain([&mut self.groups as &mut dyn Cached])
            .chain(self.expiries.as_mut().map(Timeline::cache))
            .chain(self.deferred.as_mut().map(|deferred| deferred as &mut dyn Cached))
            .collect()
    }
}
