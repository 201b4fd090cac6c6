//! A worker's view of the shards that it owns.
//!
//! Reads see the state as of the last sealed epoch: that epoch's runs first, since RocksDB gets
//! them only once they commit, then RocksDB. Changes within the open epoch live in each
//! operator's [`Table`] or [`Bag`], which write them here once, when the epoch ends.

mod bag;
mod cache;
mod fingerprint;
mod table;
mod writes;

pub use bag::Bag;
pub use table::{Slot, Stored, Table};

use std::ops::{Add, ControlFlow};
use std::sync::Arc;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use self::writes::Writes;
use crate::journal::Sealed;
use crate::row::{Rows, sort_by_bytes};
use crate::run::{Entry, Run, Write};
use crate::spill::Spill;
use crate::{KeyRange, Result, Shard, Shards, Store, TableId, key};

/// What an entry costs in a changelog beyond its key and value.
const ENTRY_OVERHEAD: usize = 3;

/// About what one costs in memory beyond those, on its way there.
const WRITE_OVERHEAD: usize = 32;

/// The most keys in one read, since each pins its block in RocksDB's cache.
const KEYS_PER_READ: usize = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub rows: i64,
    pub bytes: i64,
}

impl Add for Size {
    type Output = Size;

    fn add(self, other: Size) -> Size {
        Size { rows: self.rows.wrapping_add(other.rows), bytes: self.bytes + other.bytes }
    }
}

/// State that an operator caches, as its worker sees it.
pub trait Cached {
    /// Writes what changed in this epoch.
    fn flush(&mut self, state: &mut State) -> Result<()>;
    fn cached_bytes(&self) -> usize;
    /// Frees about a quarter of the cache or more. Called only when all is flushed.
    fn evict(&mut self);
}

/// One key's change. Its writer knows what it replaces, which keeps sizes exact without a read.
pub struct Change<'a> {
    pub key: &'a [u8],
    pub old_length: Option<usize>,
    pub new: Option<&'a [u8]>,
    /// The rows gained.
    pub rows: i64,
}

pub struct State {
    store: Arc<Store>,
    shards: Shards,
    owned: Vec<Shard>,
    /// Indexed by shard, like the next.
    sealed: Vec<Option<Arc<Run>>>,
    sizes: Vec<HashMap<TableId, Tally>>,
    /// Some of the sealed epoch is on disk instead, where it can't be read.
    is_blind: bool,
    open: Writes,
}

#[derive(Default)]
struct Tally {
    size: Size,
    changed: bool,
}

impl State {
    pub fn open(store: Arc<Store>, shards: Shards, owned: &[Shard]) -> Result<Self> {
        let mut sizes: Vec<_> = shards.all().map(|_| HashMap::new()).collect();
        for &shard in owned {
            let _ = store.scan(shard, TableId::SIZES, &KeyRange::all(), |table, size| {
                let table = table.iter().fold(0, |id, &byte| id << 8 | u32::from(byte));
                let tally = Tally { size: postcard::from_bytes(size)?, changed: false };
                sizes[usize::from(shard)].insert(TableId(table), tally);
                Ok(ControlFlow::Continue(()))
            })?;
        }
        let open = Writes::new(store.clone(), shards);
        Ok(Self {
            store,
            shards,
            owned: owned.to_vec(),
            sealed: vec![None; shards.count()],
            sizes,
            is_blind: false,
            open,
        })
    }

    /// Keeps no more of an epoch's writes in memory than this.
    pub fn spilling_at(mut self, bytes: usize) -> Self {
        self.open.limit = bytes;
        self
    }

    pub fn spill(&self) -> Result<Spill> {
        self.store.spill()
    }

    /// How many bytes of one epoch anything may hold in memory.
    pub fn spill_bytes(&self) -> usize {
        self.open.limit
    }

    fn overlay(&self, shard: Shard) -> Option<&Run> {
        assert!(!self.is_blind, "a spilled epoch is stored before the next begins");
        self.sealed[usize::from(shard)].as_deref()
    }

    pub fn shards(&self) -> Shards {
        self.shards
    }

    pub fn owned(&self) -> &[Shard] {
        &self.owned
    }

    /// Whether this worker holds nothing of a table.
    pub fn is_empty(&self, table: TableId) -> bool {
        self.sizes.iter().all(|sizes| sizes.get(&table).is_none_or(|tally| tally.size.bytes == 0))
    }

    /// Calls `found`, in no order, with the index and value of each key that is present.
    pub fn get_many<'a>(
        &self,
        table: TableId,
        keys: impl Iterator<Item = (Shard, &'a [u8])>,
        mut found: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut stored = Rows::default();
        for (shard, key) in keys {
            stored.push_with(|out| key::write_stored(out, shard, table, key));
        }
        // Neighbours take much the same path through a run, and through RocksDB's blocks.
        let mut order: Vec<u32> = (0..stored.len() as u32).collect();
        sort_by_bytes(&mut order, |index| stored.get(index as usize));
        for some in order.chunks(KEYS_PER_READ) {
            let (mut misses, mut indexes) = (Rows::default(), Vec::new());
            for index in some.iter().map(|&index| index as usize) {
                let key = stored.get(index);
                match self.overlay(key[0]).and_then(|run| run.get(table, &key[key::PREFIX_LEN..])) {
                    Some(Write::Put(value)) => found(index, value)?,
                    Some(_) => {}
                    None => {
                        misses.push(key);
                        indexes.push(index);
                    }
                }
            }
            if !misses.is_empty() {
                self.store.get_many(&misses, |miss, value| found(indexes[miss], value))?;
            }
        }
        Ok(())
    }

    /// Visits a range of a table's keys in one shard, in order. Says whether `visit` broke off.
    pub fn scan(
        &self,
        shard: Shard,
        table: TableId,
        range: &KeyRange,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let newer = self.overlay(shard).into_iter().flat_map(|run| run.seek(table, &range.start));
        let mut newer = newer.take_while(|entry| range.contains(entry.key)).peekable();
        // Visits the overlay up to a stored entry, then that entry unless the overlay hides it.
        let mut merge = |stored: Option<(&[u8], &[u8])>| {
            while let Some(entry) = newer.next_if(|new| stored.is_none_or(|old| new.key <= old.0)) {
                let flow = match entry.write {
                    Write::Put(value) => visit(entry.key, value)?,
                    _ => ControlFlow::Continue(()),
                };
                if flow.is_break() || stored.is_some_and(|old| entry.key == old.0) {
                    return Ok(flow);
                }
            }
            stored.map_or(Ok(ControlFlow::Continue(())), |(key, value)| visit(key, value))
        };
        match self.store.scan(shard, table, range, |key, value| merge(Some((key, value))))? {
            ControlFlow::Continue(()) => merge(None),
            broken => Ok(broken),
        }
    }

    /// Records a change, at most once for a key in an epoch.
    #[inline]
    pub fn write(&mut self, shard: Shard, table: TableId, change: Change) {
        let Change { key, old_length, new, rows } = change;
        if old_length.is_none() && new.is_none() {
            return;
        }
        let bytes =
            |value: Option<usize>| value.map_or(0, |n| (key.len() + n + ENTRY_OVERHEAD) as i64);
        let tally = self.sizes[usize::from(shard)].entry(table).or_default();
        tally.size =
            tally.size + Size { rows, bytes: bytes(new.map(<[u8]>::len)) - bytes(old_length) };
        tally.changed = true;
        let write = new.map_or(Write::Delete, Write::Put);
        self.open.push(shard, Entry { table, key, write });
    }

    /// Records that a key which counts copies went from `before` to `after`.
    pub fn write_copies(
        &mut self,
        shard: Shard,
        table: TableId,
        key: &[u8],
        before: i64,
        after: i64,
    ) -> Result<()> {
        let buffer = &mut [0; 10];
        let old_length = match before {
            0 => None,
            _ => Some(postcard::to_slice(&before, buffer)?.len()),
        };
        let new = Some(&*postcard::to_slice(&after, buffer)?).filter(|_| after != 0);
        self.write(shard, table, Change { key, old_length, new, rows: after - before });
        Ok(())
    }

    /// Deletes a table that has no other write in this epoch.
    pub fn drop_table(&mut self, table: TableId) {
        for (shard, sizes) in self.shards.all().zip(&mut self.sizes) {
            if sizes.remove(&table).is_some() {
                self.open.push(shard, Entry { table, key: &[], write: Write::Drop });
                let key = &table.0.to_be_bytes();
                self.open.push(shard, Entry { table: TableId::SIZES, key, write: Write::Delete });
            }
        }
    }

    /// Ends the epoch. The one before must be in RocksDB by now.
    pub fn seal(&mut self) -> Result<Vec<Sealed>> {
        self.release();
        for (shard, sizes) in self.shards.all().zip(&mut self.sizes) {
            if !self.open.has(shard) {
                continue;
            }
            for (table, tally) in sizes {
                if std::mem::take(&mut tally.changed) {
                    let (key, size) = (&table.0.to_be_bytes(), postcard::to_stdvec(&tally.size)?);
                    self.open.push(
                        shard,
                        Entry { table: TableId::SIZES, key, write: Write::Put(&size) },
                    );
                }
            }
        }
        let sealed = self.open.seal()?;
        sealed.iter().for_each(|it| self.sealed[usize::from(it.shard)] = it.run().cloned());
        self.is_blind = sealed.iter().any(Sealed::is_spilled);
        Ok(sealed)
    }

    /// Forgets the last sealed epoch, once it is in RocksDB.
    pub fn release(&mut self) {
        self.sealed.fill(None);
        self.is_blind = false;
    }
}
