//! A map from keys to values, cached decoded.
//!
//! ```text
//! key  ->  value
//! ```
//!
//! A batch costs one hash probe per key, and one `multi_get` for those of its misses that may be
//! stored. A key changed many times in an epoch is written once.

use super::cache::Cache;
use super::fingerprint::Fingerprint;
use super::{Cached, Change, State, WRITE_OVERHEAD};
use crate::{Result, Shard, TableId};

/// A value that a [`Table`] can hold.
pub trait Stored: Sized {
    fn encode(&self, out: &mut Vec<u8>) -> Result<()>;
    fn decode(bytes: &[u8]) -> Result<Self>;
    /// Roughly the bytes that it holds on the heap, given its encoded length.
    fn heap_size(&self, encoded: usize) -> usize;
}

impl Stored for i64 {
    fn encode(&self, out: &mut Vec<u8>) -> Result<()> {
        postcard::to_io(self, out)?;
        Ok(())
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        Ok(postcard::from_bytes(bytes)?)
    }

    fn heap_size(&self, _: usize) -> usize {
        0
    }
}

impl Stored for Vec<u8> {
    fn encode(&self, out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(self);
        Ok(())
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        Ok(bytes.to_vec())
    }

    fn heap_size(&self, encoded: usize) -> usize {
        encoded
    }
}

/// A key's place in the cache, good until the epoch ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(u32);

pub struct Table<V> {
    id: TableId,
    cache: Cache<Cell<V>>,
    dirty: Vec<u32>,
    /// About what the dirty entries will take to write.
    dirty_bytes: usize,
}

struct Cell<V> {
    value: Option<V>,
    is_stored: bool,
    stored_length: u32,
    dirty: bool,
}

impl<V: Stored> Table<V> {
    pub fn new(id: TableId, state: &State) -> Self {
        Self { id, cache: Cache::new(state.is_empty(id)), dirty: Vec::new(), dirty_bytes: 0 }
    }

    /// Brings keys into the cache, and returns the slot of each. A key must always be given with
    /// the same shard.
    pub fn load<'a>(
        &mut self,
        state: &State,
        keys: impl Iterator<Item = &'a [u8]>,
        shard: impl Fn(usize, &[u8]) -> Shard,
    ) -> Result<Vec<Slot>> {
        // A short loop for each step lets the processor wait for many cache lines at once.
        let keys: Vec<_> = keys.map(|key| (key, Fingerprint::of(key))).collect();
        let guesses: Vec<_> = keys.iter().map(|key| self.cache.guess(key.1)).collect();
        let (mut slots, mut unread) = (Vec::with_capacity(keys.len()), Vec::new());
        for (index, ((key, print), guess)) in keys.into_iter().zip(guesses).enumerate() {
            let found = guess.filter(|&at| self.cache.confirm(at, key));
            if let Some(at) = found.or_else(|| self.cache.find(print, key)) {
                slots.push(Slot(at));
                continue;
            }
            let cell = Cell { value: None, is_stored: false, stored_length: 0, dirty: false };
            let at = self.cache.insert(print, key, shard(index, key), cell);
            if self.cache.may_be_stored(print) {
                unread.push(at);
            }
            slots.push(Slot(at));
        }
        self.read(state, &unread)?;
        Ok(slots)
    }

    pub fn load_one(&mut self, state: &State, shard: Shard, key: &[u8]) -> Result<Slot> {
        Ok(self.load(state, [key].into_iter(), |_, _| shard)?[0])
    }

    fn read(&mut self, state: &State, entries: &[u32]) -> Result<()> {
        let keys = entries.iter().map(|&at| (self.cache[at].shard, self.cache[at].key.as_slice()));
        let mut values = Vec::new();
        state.get_many(self.id, keys, |index, bytes| {
            values.push((entries[index], V::decode(bytes)?, bytes.len()));
            Ok(())
        })?;
        for (at, value, length) in values {
            self.cache[at].value.value = Some(value);
            self.note_stored(at, length);
        }
        Ok(())
    }

    /// Notes that an entry's value is what is stored, and how long it is there.
    #[inline]
    fn note_stored(&mut self, at: u32, length: usize) {
        let cell = &mut self.cache[at].value;
        cell.is_stored = cell.value.is_some();
        (cell.stored_length, cell.dirty) = (length as u32, false);
        let heap_bytes = cell.value.as_ref().map_or(0, |value| value.heap_size(length));
        self.cache.weigh(at, heap_bytes);
    }

    pub fn key(&self, slot: Slot) -> &[u8] {
        &self.cache[slot.0].key
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> Option<&V> {
        self.cache[slot.0].value.value.as_ref()
    }

    /// Whether the slot has been changed in this epoch.
    #[inline]
    pub fn is_changed(&self, slot: Slot) -> bool {
        self.cache[slot.0].value.dirty
    }

    /// The value, to be changed; `None` deletes the key.
    #[inline]
    pub fn change(&mut self, slot: Slot) -> &mut Option<V> {
        let entry = &mut self.cache[slot.0];
        if !entry.value.dirty {
            entry.value.dirty = true;
            self.dirty.push(slot.0);
            self.dirty_bytes +=
                entry.key.len() + entry.value.stored_length as usize + WRITE_OVERHEAD;
        }
        &mut entry.value.value
    }

    /// Roughly the memory that this epoch's keys take until it ends. What a value has gained on
    /// the heap is known only then. The cache has a share of memory of its own, so its growth counts
    /// only if that is more than the writes will take.
    pub fn held_bytes(&self) -> usize {
        self.cache.growth().max(self.dirty_bytes)
    }
}

impl Table<i64> {
    /// Adds to a count, which is deleted at zero. Returns what it was before.
    pub fn add(&mut self, slot: Slot, weight: i64) -> i64 {
        let count = self.change(slot);
        let before = count.unwrap_or(0);
        *count = Some(before + weight).filter(|&after| after != 0);
        before
    }
}

impl<V: Stored> Cached for Table<V> {
    fn flush(&mut self, state: &mut State) -> Result<()> {
        let mut bytes = Vec::new();
        for at in std::mem::take(&mut self.dirty) {
            let entry = &self.cache[at];
            let cell = &entry.value;
            bytes.clear();
            cell.value.as_ref().map(|value| value.encode(&mut bytes)).transpose()?;
            let new = cell.value.is_some().then_some(bytes.as_slice());
            let old_length = cell.is_stored.then_some(cell.stored_length as usize);
            let rows = i64::from(new.is_some()) - i64::from(cell.is_stored);
            state.write(entry.shard, self.id, Change { key: &entry.key, old_length, new, rows });
            self.note_stored(at, bytes.len());
        }
        self.dirty_bytes = 0;
        self.cache.end_epoch();
        Ok(())
    }

    fn cached_bytes(&self) -> usize {
        self.cache.bytes()
    }

    fn evict(&mut self) {
        self.cache.evict(|cell| cell.is_stored);
    }
}
