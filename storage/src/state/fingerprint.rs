//! Short hashes of keys, which tell without a read that a key is not stored.

use hashbrown::HashTable;

use crate::key;

/// The half of a key's hash that doesn't choose its shard.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fingerprint(u32);

impl Fingerprint {
    #[inline]
    pub fn of(key: &[u8]) -> Self {
        Self(key::hash(key) as u32)
    }

    /// As a hash table wants it. One that keeps fingerprints can grow without reading its keys.
    #[inline]
    pub fn spread(self) -> u64 {
        u64::from(self.0).wrapping_mul(0x9E37_79B9_7F4A_7C15)
    }
}

/// The fingerprints of a set of keys, at about 8 bytes each, if all of the set is known.
pub struct Fingerprints(Option<HashTable<Fingerprint>>);

impl Fingerprints {
    pub fn new(is_empty: bool) -> Self {
        Self(is_empty.then(HashTable::new))
    }

    #[inline]
    pub fn may_have(&self, print: Fingerprint) -> bool {
        self.0.as_ref().is_none_or(|all| all.find(print.spread(), |&has| has == print).is_some())
    }

    /// Keys that share a fingerprint each have a copy, so one can be removed without the others.
    #[inline]
    pub fn add(&mut self, print: Fingerprint) {
        if let Some(all) = &mut self.0 {
            all.insert_unique(print.spread(), print, |has| has.spread());
        }
    }

    #[inline]
    pub fn remove(&mut self, print: Fingerprint) {
        let Some(all) = &mut self.0 else { return };
        if let Ok(found) = all.find_entry(print.spread(), |&has| has == print) {
            found.remove();
        }
    }

    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |all| all.allocation_size())
    }

    /// Gives up, for good, if it has grown beyond `bytes`.
    pub fn limit(&mut self, bytes: usize) {
        if self.bytes() > bytes {
            self.0 = None;
        }
    }
}
