//! Input that an aggregate puts off while its view catches up beside live input.
//!
//! ```text
//! among the groups, no key of which begins with 0:  0 | pile | epoch  ->  rows, with their weights
//! ```
//!
//! Epochs are short then, so nearly every row would change a group of its own, and cost its writes.
//! Rows are stored in piles instead, by their group's hash, at one write for a pile in an epoch. A
//! pile has few groups, and when it is worked off each is written once for all its rows.
//!
//! Only insertions can be put off, as they may be applied in any order.

use std::ops::ControlFlow;

use weir_storage::row::Rows;
use weir_storage::state::{Cached, Change};
use weir_storage::{Epoch, KeyRange, Result, Shard, State, TableId};
use weir_types::{Type, column};
use xxhash_rust::xxh3::xxh3_64;

use crate::operator::{Time, decoder};
use crate::retained::{Bytes, unpack};
use crate::{BATCH_BYTES, Changes};

/// In all shards together.
const PILES: usize = 1024;
/// Writing a group costs about as much as taking in this many rows.
const GROUP_COST: usize = 16;
/// The least and the most that an epoch spends on piles, in rows. With less, it would seldom finish one.
const BUDGET: (usize, usize) = (8 << 10, 1 << 20);
/// How many rows are taken between looks at the budget.
const STEP: usize = 1024;

pub struct Deferred {
    table: TableId,
    types: Vec<Type>,
    piles_per_shard: usize,
    /// An epoch has changed more groups than this worker has piles.
    is_scattered: bool,
    /// The last epoch's time allowed it.
    is_allowed: bool,
    /// This epoch's rows, indexed by shard and then pile.
    fresh: Vec<Vec<u8>>,
    fresh_bytes: usize,
    epoch: Epoch,
    /// Of the stored chunks that haven't been taken, once they have been counted.
    stored_bytes: Option<usize>,
    /// Piles are taken in turn: one of the worker's shards by its index, and the last key there.
    cursor: (usize, Vec<u8>),
    /// The chunks that this epoch has taken, with their lengths; and their rows and bytes.
    taken: Vec<(Shard, Vec<u8>, usize)>,
    taken_rows: usize,
    taken_bytes: usize,
    is_within_pile: bool,
}

fn chunks() -> KeyRange {
    KeyRange::prefix(&[0])
}

impl Deferred {
    pub fn new(table: TableId, types: Vec<Type>, state: &State) -> Self {
        Self {
            table,
            types,
            piles_per_shard: (PILES / state.shards().count()).min(256),
            is_scattered: false,
            is_allowed: false,
            fresh: Vec::new(),
            fresh_bytes: 0,
            epoch: 0,
            stored_bytes: None,
            cursor: (0, Vec::new()),
            taken: Vec::new(),
            taken_rows: 0,
            taken_bytes: 0,
            is_within_pile: false,
        }
    }

    pub fn is_worthwhile(&self) -> bool {
        self.is_allowed && self.is_scattered
    }

    /// Once an epoch has ended.
    pub fn is_empty(&self) -> bool {
        self.fresh_bytes == 0 && self.stored_bytes.unwrap_or(0) == 0
    }

    pub fn held_bytes(&self) -> usize {
        self.fresh_bytes
    }

    /// `keys` are the rows' groups.
    pub fn put(&mut self, changes: &Changes, keys: &Rows, state: &State) -> Result<()> {
        let (shards, rows) = (state.shards(), Rows::encode(changes.rows.columns(), changes.len()));
        self.fresh.resize_with(shards.count() * self.piles_per_shard, Vec::new);
        for ((key, row), weight) in keys.iter().zip(rows.iter()).zip(&changes.weights) {
            // The shard comes from the hash's upper half.
            let pile = xxh3_64(key) as u32 as usize % self.piles_per_shard;
            let chunk = &mut self.fresh[usize::from(shards.of(key)) * self.piles_per_shard + pile];
            let before = chunk.len();
            postcard::to_io(&(Bytes(row), weight), &mut *chunk)?;
            self.fresh_bytes += chunk.len() - before;
        }
        Ok(())
    }

    /// Called when an epoch ends, with how many groups its input has changed.
    pub fn end_epoch(&mut self, time: Time, changed: usize, state: &State) {
        self.is_scattered |= changed > state.owned().len() * self.piles_per_shard;
        (self.is_allowed, self.epoch) = (time.deferrable > 0 && time.ration.is_some(), time.epoch);
    }

    /// The next rows to work off then, given how many more groups those before them have changed.
    pub fn take(&mut self, time: Time, changed: usize, state: &State) -> Result<Option<Changes>> {
        let stored = self.stored_bytes.map_or_else(|| self.count(state), Ok)?;
        self.stored_bytes = Some(stored);

        let budget = time.ration.unwrap_or(usize::MAX).clamp(BUDGET.0, BUDGET.1);
        // The groups of a pile that is left half done would be written twice.
        let budget = if self.is_within_pile { 2 * budget } else { budget };
        let is_spent = self.taken_rows + GROUP_COST * changed >= budget
            || self.taken_bytes >= state.spill_bytes() / 2;
        // Beyond what is allowed, the piles don't grow.
        if stored <= time.deferrable || is_spent && self.taken_bytes >= self.fresh_bytes {
            return Ok(None);
        }
        let (changes, bytes) = self.read_on(state)?;
        self.stored_bytes = Some(stored - bytes);
        self.taken_rows += changes.len();
        self.taken_bytes += bytes;
        Ok(Some(changes))
    }

    fn count(&self, state: &State) -> Result<usize> {
        let mut bytes = 0;
        for &shard in state.owned() {
            let _ = state.scan(shard, self.table, &chunks(), |_, chunk| {
                bytes += chunk.len();
                Ok(ControlFlow::Continue(()))
            })?;
        }
        Ok(bytes)
    }

    /// Some chunks of one pile, or none at the end of a shard; and their length.
    fn read_on(&mut self, state: &State) -> Result<(Changes, usize)> {
        let (turn, last) = &mut self.cursor;
        let shard = state.owned()[*turn];
        let (mut rows, mut weights, mut bytes) = (decoder(&self.types), Vec::new(), 0);
        self.is_within_pile = false;
        let flow = state.scan(shard, self.table, &chunks().after(last), |key, chunk| {
            self.is_within_pile = key.get(1) == last.get(1);
            let is_enough = !self.is_within_pile || weights.len() >= STEP || bytes >= BATCH_BYTES;
            if bytes > 0 && is_enough {
                return Ok(ControlFlow::Break(()));
            }
            let mut entries = Vec::<(&[u8], i64)>::new();
            unpack(chunk, |entry| entries.push(entry))?;
            entries.iter().try_for_each(|entry| rows.push(entry.0))?;
            weights.extend(entries.iter().map(|entry| entry.1));
            self.taken.push((shard, key.to_vec(), chunk.len()));
            (*last, bytes) = (key.to_vec(), bytes + chunk.len());
            Ok(ControlFlow::Continue(()))
        })?;
        if flow.is_continue() {
            (self.cursor, self.is_within_pile) =
                (((*turn + 1) % state.owned().len(), Vec::new()), false);
        }
        Ok((Changes { rows: column::batch(rows.finish(), weights.len()), weights }, bytes))
    }
}

impl Cached for Deferred {
    fn flush(&mut self, state: &mut State) -> Result<()> {
        for (shard, key, length) in self.taken.drain(..) {
            let change = Change { key: &key, old_length: Some(length), new: None, rows: 0 };
            state.write(shard, self.table, change);
        }
        let fresh = std::mem::take(&mut self.fresh);
        for (shard, piles) in state.shards().all().zip(fresh.chunks(self.piles_per_shard)) {
            for (pile, chunk) in (0..=u8::MAX).zip(piles).filter(|pile| !pile.1.is_empty()) {
                let key = &[&[0, pile][..], &self.epoch.to_be_bytes()].concat();
                let change = Change { key, old_length: None, new: Some(chunk), rows: 0 };
                state.write(shard, self.table, change);
            }
        }
        self.stored_bytes = self.stored_bytes.map(|stored| stored + self.fresh_bytes);
        (self.fresh_bytes, self.taken_rows, self.taken_bytes) = (0, 0, 0);
        Ok(())
    }

    fn cached_bytes(&self) -> usize {
        0
    }

    fn evict(&mut self) {}
}
