//! The keys that a [`Table`](super::Table) or [`Bag`](super::Bag) has in memory.
//!
//! Entries are numbered in order of arrival, and keep their numbers until an eviction. They lie in
//! pages, so that growing copies none and leaves little room unused. An evicted key leaves its
//! fingerprint, so a key that was never stored still needs no read.

use std::ops::{Index, IndexMut};

use hashbrown::HashTable;
use smallvec::SmallVec;

use super::fingerprint::{Fingerprint, Fingerprints};
use crate::Shard;

const PAGE: usize = 1024;

pub struct Cache<T> {
    index: HashTable<(Fingerprint, u32)>,
    pages: Vec<Vec<Entry<T>>>,
    /// Covers every stored key that has no entry.
    evicted: Fingerprints,
    /// The sum of the entries' sizes.
    bytes: usize,
    /// What that was when this epoch began.
    bytes_before: usize,
}

pub struct Entry<T> {
    pub key: SmallVec<[u8; 24]>,
    pub shard: Shard,
    pub value: T,
    heap_bytes: u32,
    /// Used again since it was loaded or last survived an eviction.
    hot: bool,
}

impl<T> Entry<T> {
    fn size(&self) -> usize {
        let key = if self.key.spilled() { self.key.len() } else { 0 };
        size_of::<Self>() + key + self.heap_bytes as usize
    }
}

impl<T> Cache<T> {
    pub fn new(nothing_stored: bool) -> Self {
        let (index, pages, bytes, bytes_before) = Default::default();
        Self { index, pages, evicted: Fingerprints::new(nothing_stored), bytes, bytes_before }
    }

    /// The entry that most likely has a key, found without touching it.
    #[inline]
    pub fn guess(&self, print: Fingerprint) -> Option<u32> {
        self.index.find(print.spread(), |place| place.0 == print).map(|place| place.1)
    }

    /// Whether a guess was right.
    #[inline]
    pub fn confirm(&mut self, at: u32, key: &[u8]) -> bool {
        let entry = &mut self[at];
        entry.hot = true;
        entry.key.as_slice() == key
    }

    #[inline]
    pub fn find(&mut self, print: Fingerprint, key: &[u8]) -> Option<u32> {
        let has_key = |&(has, at): &(Fingerprint, u32)| has == print && *self[at].key == *key;
        let at = self.index.find(print.spread(), has_key)?.1;
        self[at].hot = true;
        Some(at)
    }

    /// Of a key that has no entry.
    #[inline]
    pub fn may_be_stored(&self, print: Fingerprint) -> bool {
        self.evicted.may_have(print)
    }

    /// Adds a key that has no entry, with a value that has nothing on the heap.
    pub fn insert(&mut self, print: Fingerprint, key: &[u8], shard: Shard, value: T) -> u32 {
        let key = SmallVec::from_slice(key);
        self.push(print, Entry { key, shard, value, heap_bytes: 0, hot: false })
    }

    fn push(&mut self, print: Fingerprint, entry: Entry<T>) -> u32 {
        let at = self.index.len();
        if at.is_multiple_of(PAGE) {
            // The first page starts small, as most caches stay.
            self.pages.push(Vec::with_capacity(at.min(PAGE)));
        }
        self.bytes += entry.size();
        self.pages[at / PAGE].push(entry);
        self.index.insert_unique(print.spread(), (print, at as u32), |place| place.0.spread());
        at as u32
    }

    /// Notes how much an entry's value now has on the heap.
    #[inline]
    pub fn weigh(&mut self, at: u32, heap_bytes: usize) {
        let now = u32::try_from(heap_bytes).unwrap_or(u32::MAX);
        let before = std::mem::replace(&mut self[at].heap_bytes, now);
        self.bytes = self.bytes + now as usize - before as usize;
    }

    pub fn bytes(&self) -> usize {
        self.bytes + self.index.allocation_size() + self.evicted.bytes()
    }

    /// By how many bytes its entries have grown in this epoch.
    pub fn growth(&self) -> usize {
        self.bytes.saturating_sub(self.bytes_before)
    }

    pub fn end_epoch(&mut self) {
        self.bytes_before = self.bytes;
    }

    /// Frees a quarter or more: all cold entries for which nothing is stored, then the oldest of
    /// the other cold ones, then the oldest hot ones.
    pub fn evict(&mut self, is_stored: impl Fn(&T) -> bool) {
        let (mut idle, mut cold) = (0_usize, 0_usize);
        for entry in self.pages.iter().flatten().filter(|entry| !entry.hot) {
            cold += entry.size();
            idle += if is_stored(&entry.value) { 0 } else { entry.size() };
        }
        let goal = std::mem::take(&mut self.bytes).div_ceil(4);
        let (mut from_cold, mut from_hot) = (goal.saturating_sub(idle), goal.saturating_sub(cold));
        self.index.clear();
        for mut entry in std::mem::take(&mut self.pages).into_iter().flatten() {
            let (hot, stored) = (std::mem::take(&mut entry.hot), is_stored(&entry.value));
            if !hot && !stored {
                continue;
            }
            let print = Fingerprint::of(&entry.key);
            let owed = if hot { &mut from_hot } else { &mut from_cold };
            if *owed == 0 {
                self.push(print, entry);
                continue;
            }
            *owed = owed.saturating_sub(entry.size());
            if stored && !self.evicted.may_have(print) {
                self.evicted.add(print);
            }
        }
        self.index.shrink_to_fit(|place| place.0.spread());
        self.evicted.limit(self.bytes / 2);
        self.end_epoch();
    }
}

impl<T> Index<u32> for Cache<T> {
    type Output = Entry<T>;

    #[inline]
    fn index(&self, at: u32) -> &Entry<T> {
        &self.pages[at as usize / PAGE][at as usize % PAGE]
    }
}

impl<T> IndexMut<u32> for Cache<T> {
    #[inline]
    fn index_mut(&mut self, at: u32) -> &mut Entry<T> {
        &mut self.pages[at as usize / PAGE][at as usize % PAGE]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eviction_takes_the_oldest_cold_quarter_and_still_knows_new_keys() {
        let mut cache = Cache::new(true);
        let print = |key: u32| Fingerprint::of(&key.to_be_bytes());
        for key in 0..4000_u32 {
            cache.insert(print(key), &key.to_be_bytes(), 0, key);
        }
        let find = |cache: &mut Cache<u32>, key: u32| {
            let at = cache.find(print(key), &key.to_be_bytes())?;
            Some(cache[at].value)
        };
        assert!((0..500).all(|key| find(&mut cache, key) == Some(key)));
        let before = cache.bytes();
        cache.evict(|_| true);
        assert!(cache.bytes() < before);
        for key in 0..4000_u32 {
            let evicted = (500..1500).contains(&key);
            assert_eq!(find(&mut cache, key), (!evicted).then_some(key));
            assert!(!evicted || cache.may_be_stored(print(key)));
        }
        assert!(!cache.may_be_stored(print(4000)));
    }
}
