//! A map from keys to values, cached decoded.
//!
//! ```text
//! key  ->  value
//! ```
//!
//! A batch costs one hash probe per key and one `multi_get` for all its misses; none while the
//! cache is known to hold the whole table. A key changed many times in an epoch is written once.

use hashbrown::HashTable;
use smallvec::SmallVec;

use super::{Cached, Change, State};
use crate::{Result, Shard, TableId, key};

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
    index: HashTable<u32>,
    entries: Vec<Entry<V>>,
    dirty: Vec<u32>,
    /// Every stored key is cached, so a miss needs no read.
    complete: bool,
    heap_bytes: usize,
}

struct Entry<V> {
    key: SmallVec<[u8; 24]>,
    value: Option<V>,
    stored_length: Option<u32>,
    heap_bytes: u32,
    shard: Shard,
    dirty: bool,
    /// Used again since it was loaded or last survived an eviction.
    hot: bool,
}

impl<V: Stored> Entry<V> {
    /// Notes what is now stored, and returns the change in heap bytes.
    fn stored(&mut self, length: Option<usize>) -> isize {
        self.stored_length = length.map(|length| length as u32);
        let value = self.value.as_ref().map_or(0, |value| value.heap_size(length.unwrap_or(0)));
        let bytes = value + if self.key.spilled() { self.key.len() } else { 0 };
        bytes as isize - std::mem::replace(&mut self.heap_bytes, bytes as u32) as isize
    }
}

impl<V: Stored> Table<V> {
    pub fn new(id: TableId, state: &State) -> Self {
        let (index, entries, dirty) = Default::default();
        Self { id, index, entries, dirty, complete: state.is_empty(id), heap_bytes: 0 }
    }

    /// Brings keys into the cache, and returns the slot of each. A key must always be given with
    /// the same shard.
    pub fn load<'a>(
        &mut self,
        state: &State,
        keys: impl Iterator<Item = &'a [u8]>,
        shard: impl Fn(usize, &[u8]) -> Shard,
    ) -> Result<Vec<Slot>> {
        let first_new = self.entries.len();
        let slots = keys.enumerate().map(|(at, key)| self.slot(key, || shard(at, key))).collect();
        let new = &mut self.entries[first_new..];
        let mut values = Vec::new();
        if !self.complete {
            let keys = new.iter().map(|entry| (entry.shard, entry.key.as_slice()));
            state.get_many(self.id, keys, |index, bytes| {
                values.push((index, V::decode(bytes)?, bytes.len()));
                Ok(())
            })?;
        }
        for (index, value, length) in values {
            new[index].value = Some(value);
            self.heap_bytes =
                self.heap_bytes.saturating_add_signed(new[index].stored(Some(length)));
        }
        Ok(slots)
    }

    pub fn load_one(&mut self, state: &State, shard: Shard, key: &[u8]) -> Result<Slot> {
        Ok(self.load(state, [key].into_iter(), |_, _| shard)?[0])
    }

    #[inline]
    fn slot(&mut self, key: &[u8], shard: impl FnOnce() -> Shard) -> Slot {
        let (hash, entries) = (key::hash(key), &mut self.entries);
        if let Some(&at) = self.index.find(hash, |&at| *entries[at as usize].key == *key) {
            entries[at as usize].hot = true;
            return Slot(at);
        }
        let at = entries.len() as u32;
        entries.push(Entry {
            key: SmallVec::from_slice(key),
            value: None,
            stored_length: None,
            heap_bytes: 0,
            shard: shard(),
            dirty: false,
            hot: false,
        });
        self.index.insert_unique(hash, at, |&at| key::hash(&entries[at as usize].key));
        Slot(at)
    }

    pub fn key(&self, slot: Slot) -> &[u8] {
        &self.entries[slot.0 as usize].key
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> Option<&V> {
        self.entries[slot.0 as usize].value.as_ref()
    }

    /// Whether the slot has been changed in this epoch.
    #[inline]
    pub fn is_changed(&self, slot: Slot) -> bool {
        self.entries[slot.0 as usize].dirty
    }

    /// The value, to be changed; `None` deletes the key.
    #[inline]
    pub fn change(&mut self, slot: Slot) -> &mut Option<V> {
        let entry = &mut self.entries[slot.0 as usize];
        if !std::mem::replace(&mut entry.dirty, true) {
            self.dirty.push(slot.0);
        }
        &mut entry.value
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
            let entry = &mut self.entries[at as usize];
            bytes.clear();
            entry.value.as_ref().map(|value| value.encode(&mut bytes)).transpose()?;
            let new = entry.value.is_some().then_some(bytes.as_slice());
            let old_length = entry.stored_length.map(|length| length as usize);
            let rows = i64::from(new.is_some()) - i64::from(old_length.is_some());
            state.write(entry.shard, self.id, Change { key: &entry.key, old_length, new, rows });
            entry.dirty = false;
            self.heap_bytes =
                self.heap_bytes.saturating_add_signed(entry.stored(new.map(<[u8]>::len)));
        }
        Ok(())
    }

    fn cached_bytes(&self) -> usize {
        self.entries.capacity() * size_of::<Entry<V>>()
            + self.index.allocation_size()
            + self.heap_bytes
    }

    fn evict(&mut self) {
        let mut room = self.entries.len() / 2;
        self.entries.retain_mut(|entry| {
            let keep = std::mem::take(&mut entry.hot) && entry.value.is_some() && room > 0;
            room -= usize::from(keep);
            keep
        });
        self.entries.shrink_to_fit();
        let hash = |&at: &u32| key::hash(&self.entries[at as usize].key);
        self.index = HashTable::with_capacity(self.entries.len());
        for at in 0..self.entries.len() as u32 {
            self.index.insert_unique(hash(&at), at, hash);
        }
        self.heap_bytes = self.entries.iter().map(|entry| entry.heap_bytes as usize).sum();
        self.complete = false;
    }
}
