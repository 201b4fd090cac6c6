//! Where a dataflow ends: stores a relation's rows, and nets the epoch's changes to them.
//!
//! Changes are encoded as they come, and put with their shard's. When the epoch ends each shard's
//! are sorted, being few enough to stay in the processor's cache. A keyed view's are then written
//! without a read, since a retraction tells what was stored. Upserts and rows with no key cost one
//! `multi_get`.
//!
//! Changes that are too many for memory go to disk in sorted stretches, and are merged instead.

use weir_storage::row::{Rows, sort_by_bytes};
use weir_storage::spill::{Item, Sorter};
use weir_storage::state::{Change, Stored};
use weir_storage::{Shard, State};

use crate::operator::Result;
use crate::{BATCH_BYTES, BATCH_ROWS, Changes, Delta, Layout};

pub struct Materialize {
    pub layout: Layout,
    /// A positive weight replaces its key's row, and a negative one deletes it, whatever it was.
    upsert: bool,
    /// Indexed by shard.
    pending: Vec<Pending>,
    held_bytes: usize,
    /// The earlier changes, if any have gone to disk.
    spilled: Option<Sorter>,
}

/// One shard's changes, in order of arrival.
#[derive(Default)]
struct Pending {
    keys: Rows,
    values: Rows,
    weights: Vec<i64>,
}

impl Pending {
    #[inline]
    fn push(&mut self, key: &[u8], value: &[u8], weight: i64) {
        self.keys.push(key);
        self.values.push(value);
        self.weights.push(weight);
    }

    /// The changes' indexes, by key and then by arrival.
    fn order(&self) -> Vec<u32> {
        let mut order: Vec<u32> = (0..self.weights.len() as u32).collect();
        sort_by_bytes(&mut order, |at| self.keys.get(at as usize));
        order
    }

    /// Whether its net changes, with those of one more key, are likely to fill a batch.
    fn is_a_batch(&self) -> bool {
        self.weights.len() >= BATCH_ROWS - 2
            || self.keys.size() + self.values.size() >= BATCH_BYTES / 2
    }
}

impl Materialize {
    pub fn new(layout: Layout, upsert: bool) -> Self {
        Self { layout, upsert, pending: Vec::new(), held_bytes: 0, spilled: None }
    }

    pub fn apply(&mut self, changes: &Changes, state: &State) -> Result<()> {
        let ((keys, values), shards) = (self.layout.encode(&changes.rows), state.shards());
        self.pending.resize_with(shards.count(), Pending::default);
        for ((key, value), &weight) in keys.iter().zip(values.iter()).zip(&changes.weights) {
            self.pending[usize::from(shards.of(key))].push(key, value, weight);
        }
        self.held_bytes += keys.size() + values.size() + changes.len() * size_of::<i64>();
        if self.held_bytes > state.spill_bytes() {
            let sorter = self.spilled.take().map_or_else(|| state.spill().map(Sorter::new), Ok)?;
            self.spilled = Some(self.spill(sorter)?);
        }
        Ok(())
    }

    fn spill(&mut self, mut sorter: Sorter) -> Result<Sorter> {
        let shards = std::mem::take(&mut self.pending);
        sorter.add((0..).zip(&shards).flat_map(|(group, pending)| {
            pending.order().into_iter().map(|at| at as usize).map(move |at| Item {
                group,
                key: pending.keys.get(at),
                number: pending.weights[at],
                value: pending.values.get(at),
            })
        }))?;
        self.held_bytes = 0;
        Ok(sorter)
    }

    /// The memory that this epoch's changes take until it ends.
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// Writes the epoch's changes, and returns them netted.
    pub fn finish(&mut self, state: &mut State) -> Result<Delta> {
        if let Some(sorter) = self.spilled.take() {
            let sorter = self.spill(sorter)?;
            return self.merge(sorter, state);
        }
        let mut delta = Delta::default();
        self.held_bytes = 0;
        for (shard, pending) in state.shards().all().zip(std::mem::take(&mut self.pending)) {
            self.write(shard, &pending, state, &mut delta)?;
        }
        Ok(delta)
    }

    /// Writes the changes a batch at a time, and leaves their net on disk.
    fn merge(&self, sorter: Sorter, state: &mut State) -> Result<Delta> {
        let (mut delta, mut spill) = (Delta::default(), state.spill()?);
        let mut write = |shard: u32, batch: Pending| -> Result<()> {
            self.write(shard as Shard, &batch, state, &mut delta)?;
            Ok(delta.spill(&mut spill)?)
        };
        let (mut shard, mut batch) = (0, Pending::default());
        sorter.merge(|Item { group, key, number, value }| -> Result<()> {
            if let Some(last) = batch.weights.len().checked_sub(1) {
                let is_same_key = batch.keys.get(last) == key;
                if is_same_key && !self.upsert && batch.values.get(last) == value {
                    batch.weights[last] += number;
                    return Ok(());
                }
                if group != shard || !is_same_key && batch.is_a_batch() {
                    write(shard, std::mem::take(&mut batch))?;
                }
            }
            shard = group;
            batch.push(key, value, number);
            Ok(())
        })?;
        write(shard, batch)?;
        Ok(delta)
    }

    fn write(
        &self,
        shard: Shard,
        pending: &Pending,
        state: &mut State,
        delta: &mut Delta,
    ) -> Result<()> {
        let key_of = |at: u32| pending.keys.get(at as usize);
        let order = pending.order();
        let keys: Vec<&[u32]> = order.chunk_by(|&a, &b| key_of(a) == key_of(b)).collect();

        // The stored values, and for each key which of those is its own.
        let (table, mut values, mut places) = (self.layout.table, Rows::default(), Vec::new());
        if self.upsert || !self.layout.is_keyed() {
            places.resize(keys.len(), None::<usize>);
            let wanted = keys.iter().map(|same| (shard, key_of(same[0])));
            state.get_many(table, wanted, |index, value| {
                places[index] = Some(values.len());
                values.push(value);
                Ok(())
            })?;
        }
        let mut netted = Vec::new();
        for (index, same) in keys.into_iter().enumerate() {
            let key = key_of(same[0]);
            let stored = places.get(index).copied().flatten().map(|at| values.get(at));
            let mut changes = same
                .iter()
                .map(|&at| (pending.values.get(at as usize), pending.weights[at as usize]));
            if !self.layout.is_keyed() {
                let (before, weight) = (
                    stored.map_or(Ok(0), i64::decode)?,
                    changes.map(|change| change.1).sum::<i64>(),
                );
                if weight != 0 {
                    state.write_copies(shard, table, key, before, before + weight)?;
                    delta.push(shard, key, &[], weight);
                }
                continue;
            }
            let (old, new) = match self.upsert {
                true => (stored, changes.next_back().filter(|last| last.1 > 0).map(|last| last.0)),
                false => net(changes, &mut netted).ok_or("a view has two rows with one key")?,
            };
            if old != new {
                let rows = i64::from(new.is_some()) - i64::from(old.is_some());
                state.write(
                    shard,
                    table,
                    Change { key, old_length: old.map(<[u8]>::len), new, rows },
                );
                old.inspect(|old| delta.push(shard, key, old, -1));
                new.inspect(|new| delta.push(shard, key, new, 1));
            }
        }
        Ok(())
    }
}

type Value<'a> = Option<&'a [u8]>;

/// The value that one key's changes retract and the one that they insert, if that is all they do.
#[inline]
fn net<'a>(
    changes: impl Iterator<Item = (&'a [u8], i64)>,
    buffer: &mut Vec<(&'a [u8], i64)>,
) -> Option<(Value<'a>, Value<'a>)> {
    buffer.clear();
    buffer.extend(changes);
    buffer.sort_unstable();
    let (mut old, mut new) = (None, None);
    for same in buffer.chunk_by(|a, b| a.0 == b.0) {
        match same.iter().map(|change| change.1).sum::<i64>() {
            0 => {}
            -1 if old.is_none() => old = Some(same[0].0),
            1 if new.is_none() => new = Some(same[0].0),
            _ => return None,
        }
    }
    Some((old, new))
}
