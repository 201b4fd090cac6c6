//! Where a dataflow ends: stores a relation's rows, and nets the epoch's changes to them.
//!
//! Changes are encoded as they come and sorted once, when the epoch ends. A keyed view's are
//! then written without a read, since a retraction tells what was stored. Upserts and rows with
//! no key cost one `multi_get`.

use weir_storage::row::abbreviate;
use weir_storage::state::{Change, Stored};
use weir_storage::{Shard, Shards, State};

use crate::operator::Result;
use crate::{Changes, Delta, Layout};

pub struct Materialize {
    pub layout: Layout,
    /// A positive weight replaces its key's row, and a negative one deletes it, whatever it was.
    upsert: bool,
    pending: Delta,
}

/// A pending change's place in the order of keys, and then of arrival.
#[derive(Clone, Copy)]
struct Place {
    head: u128,
    index: u32,
    shard: Shard,
    /// `head` is not all of the key.
    long: bool,
}

impl Materialize {
    pub fn new(layout: Layout, upsert: bool) -> Self {
        Self { layout, upsert, pending: Delta::default() }
    }

    pub fn apply(&mut self, changes: &Changes, shards: Shards) {
        let (keys, values) = self.layout.encode(&changes.rows);
        for ((key, value), &weight) in keys.iter().zip(values.iter()).zip(&changes.weights) {
            self.pending.push(shards.of(key), key, value, weight);
        }
    }

    /// Writes the epoch's changes, and returns them netted.
    pub fn finish(&mut self, state: &mut State) -> Result<Delta> {
        let pending = std::mem::take(&mut self.pending);
        let place = |index: usize| {
            let (shard, key, ..) = pending.get(index);
            Place {
                head: abbreviate(key),
                index: index as u32,
                shard,
                long: key.len() > size_of::<u128>(),
            }
        };
        let key = |place: &Place| pending.get(place.index as usize).1;
        // No key is another with zeros after it, so two short keys with one head are the same.
        let by_key = |a: &Place, b: &Place| {
            (a.shard, a.head).cmp(&(b.shard, b.head)).then_with(|| {
                if a.long || b.long { key(a).cmp(key(b)) } else { std::cmp::Ordering::Equal }
            })
        };
        let mut places: Vec<_> = (0..pending.len()).map(place).collect();
        places.sort_unstable_by(|a, b| by_key(a, b).then(a.index.cmp(&b.index)));
        let keys = || places.chunk_by(|a, b| by_key(a, b).is_eq());

        let mut stored = Vec::new();
        if self.upsert || !self.layout.is_keyed() {
            stored.resize(keys().count(), None);
            state.get_many(
                self.layout.table,
                keys().map(|same| (same[0].shard, key(&same[0]))),
                |index, value| {
                    stored[index] = Some(value.to_vec());
                    Ok(())
                },
            )?;
        }
        let (table, mut delta, mut netted) = (self.layout.table, Delta::default(), Vec::new());
        for (index, same) in keys().enumerate() {
            let (shard, key, stored) =
                (same[0].shard, key(&same[0]), stored.get(index).and_then(Option::as_deref));
            let mut changes = same
                .iter()
                .map(|place| pending.get(place.index as usize))
                .map(|change| (change.2, change.3));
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
        Ok(delta)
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
