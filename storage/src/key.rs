//! Where a key lives. In RocksDB every key of state is
//!
//! ```text
//! shard (1 byte) | table (4 bytes, big-endian) | the table's own key
//! ```

use serde::{Deserialize, Serialize};

/// A slice of every table's keys, with one owning worker and one changelog partition.
pub type Shard = u8;

/// Names a state table for its whole life; never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableId(pub u32);

impl TableId {
    /// Holds the [`Size`](crate::Size) of each other table's part of a shard.
    pub(crate) const SIZES: TableId = TableId(0);
}

/// How many shards a database has. Fixed when it is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shards(pub(crate) u8);

impl Shards {
    pub const DEFAULT: Shards = Shards(16);

    pub fn new(count: u8) -> Option<Self> {
        (count > 0).then_some(Self(count))
    }

    pub fn count(self) -> usize {
        self.0.into()
    }

    pub fn all(self) -> std::ops::Range<Shard> {
        0..self.0
    }

    #[inline]
    pub fn of(self, key: &[u8]) -> Shard {
        ((hash(key) >> 32) as u32 % u32::from(self.0)) as Shard
    }
}

#[inline]
pub(crate) fn hash(key: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(key)
}

pub(crate) const PREFIX_LEN: usize = 5;

pub(crate) fn write_stored(out: &mut Vec<u8>, shard: Shard, table: TableId, key: &[u8]) {
    out.push(shard);
    out.extend_from_slice(&table.0.to_be_bytes());
    out.extend_from_slice(key);
}

pub(crate) fn stored(shard: Shard, table: TableId, key: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(PREFIX_LEN + key.len());
    write_stored(&mut out, shard, table, key);
    out
}

/// The keys from `start` up to but not including `end`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    pub start: Vec<u8>,
    pub end: Option<Vec<u8>>,
}

impl KeyRange {
    pub fn all() -> Self {
        Self::default()
    }

    /// The keys that begin with `prefix`.
    pub fn prefix(prefix: &[u8]) -> Self {
        let end = prefix.iter().rposition(|&byte| byte != 0xFF).map(|last| {
            let mut end = prefix[..=last].to_vec();
            end[last] += 1;
            end
        });
        Self { start: prefix.to_vec(), end }
    }

    /// The part of this range that follows `key`.
    pub fn after(&self, key: &[u8]) -> Self {
        Self { start: [key, &[0]].concat().max(self.start.clone()), end: self.end.clone() }
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        self.start.as_slice() <= key && self.end.as_deref().is_none_or(|end| key < end)
    }

    /// The bounds of this range of a table, as RocksDB keys.
    pub(crate) fn stored(&self, shard: Shard, table: TableId) -> (Vec<u8>, Vec<u8>) {
        let end = match &self.end {
            Some(end) => stored(shard, table, end),
            None => stored(shard, TableId(table.0 + 1), &[]),
        };
        (stored(shard, table, &self.start), end)
    }
}
