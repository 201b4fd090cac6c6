//! All state at one committed epoch, whichever node has it.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use rocksdb::{DB, ReadOptions};
use serde::{Deserialize, Serialize};

use crate::key::{self, PREFIX_LEN};
use crate::row::Rows;
use crate::run::{Entry, Write};
use crate::store::{fault, scan};
use crate::{Epoch, KeyRange, Result, Shard, Shards, Size, TableId};

/// Many scans want only their first entries, so pages start small and grow to the second size.
const PAGE_BYTES: [usize; 2] = [4 << 10, 1 << 20];

/// Reads the shards that other nodes own.
pub trait Elsewhere: Send + Sync {
    fn has(&self, shard: Shard) -> bool;
    fn get(
        &self,
        epoch: Epoch,
        shard: Shard,
        table: TableId,
        key: &[u8],
    ) -> Result<Option<Vec<u8>>>;
    fn page(&self, epoch: Epoch, stretch: &Stretch) -> Result<Page>;
}

/// About `bytes` from one end of a range.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stretch {
    pub shard: Shard,
    table: TableId,
    range: KeyRange,
    backwards: bool,
    bytes: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Page {
    /// Each key, and then its value.
    parts: Rows,
    is_last: bool,
}

type Borrowed<'a> = rocksdb::Snapshot<'a>;

self_cell::self_cell!(
    struct Pinned {
        owner: Arc<DB>,
        #[not_covariant]
        dependent: Borrowed,
    }
);

#[derive(Clone)]
pub struct Snapshot {
    pinned: Arc<Pinned>,
    elsewhere: Option<Arc<dyn Elsewhere>>,
    pub epoch: Epoch,
    pub shards: Shards,
}

impl Snapshot {
    pub(crate) fn new(db: Arc<DB>, epoch: Epoch, shards: Shards) -> Self {
        Self {
            pinned: Arc::new(Pinned::new(db, |db| db.snapshot())),
            elsewhere: None,
            epoch,
            shards,
        }
    }

    pub fn reaching(self, elsewhere: Arc<dyn Elsewhere>) -> Self {
        Self { elsewhere: Some(elsewhere), ..self }
    }

    /// Whether there are other copies of it.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.pinned) > 1
    }

    fn remote(&self, shard: Shard) -> Option<&dyn Elsewhere> {
        self.elsewhere.as_deref().filter(|elsewhere| elsewhere.has(shard))
    }

    /// What another node asks for.
    pub fn page(
        &self,
        Stretch { shard, table, range, backwards, bytes }: &Stretch,
    ) -> Result<Page> {
        let mut parts = Rows::default();
        let visit = |key: &[u8], value: &[u8]| {
            parts.push(key);
            parts.push(value);
            Ok(if parts.size() < *bytes {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            })
        };
        let flow = match backwards {
            true => self.scan_back(*shard, *table, range, visit)?,
            false => self.scan(*shard, *table, range, visit)?,
        };
        Ok(Page { parts, is_last: flow.is_continue() })
    }

    fn scan_pages(
        &self,
        remote: &dyn Elsewhere,
        (shard, table, range, backwards): (Shard, TableId, &KeyRange, bool),
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let mut stretch =
            Stretch { shard, table, range: range.clone(), backwards, bytes: PAGE_BYTES[0] };
        loop {
            let Page { parts, is_last } = remote.page(self.epoch, &stretch)?;
            for at in (0..parts.len()).step_by(2) {
                if visit(parts.get(at), parts.get(at + 1))?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            if is_last {
                return Ok(ControlFlow::Continue(()));
            }
            match (parts.get(parts.len() - 2), backwards) {
                (last, true) => stretch.range.end = Some(last.to_vec()),
                (last, false) => stretch.range = stretch.range.after(last),
            }
            stretch.bytes = (stretch.bytes * 4).min(PAGE_BYTES[1]);
        }
    }

    fn options(&self) -> ReadOptions {
        let mut options = ReadOptions::default();
        self.pinned.with_dependent(|_, snapshot| options.set_snapshot(snapshot));
        options
    }

    pub fn get(&self, shard: Shard, table: TableId, key: &[u8]) -> Result<Option<Vec<u8>>> {
        if let Some(remote) = self.remote(shard) {
            return remote.get(self.epoch, shard, table, key);
        }
        let db = self.pinned.borrow_owner();
        db.get_opt(key::stored(shard, table, key), &self.options()).map_err(fault(db))
    }

    /// Visits a range of a table's keys in one shard, in order. Says whether `visit` broke off.
    pub fn scan(
        &self,
        shard: Shard,
        table: TableId,
        range: &KeyRange,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        if let Some(remote) = self.remote(shard) {
            return self.scan_pages(remote, (shard, table, range, false), visit);
        }
        let (db, bounds) = (self.pinned.borrow_owner(), range.stored(shard, table));
        scan(db, self.options(), bounds, |key, value| visit(&key[PREFIX_LEN..], value))
    }

    /// As `scan`, from the last key to the first.
    pub fn scan_back(
        &self,
        shard: Shard,
        table: TableId,
        range: &KeyRange,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        if let Some(remote) = self.remote(shard) {
            return self.scan_pages(remote, (shard, table, range, true), visit);
        }
        let ((start, end), mut options) = (range.stored(shard, table), self.options());
        if start >= end {
            return Ok(ControlFlow::Continue(()));
        }
        options.set_iterate_range(start..end);
        let mut cursor = self.pinned.borrow_owner().raw_iterator_opt(options);
        cursor.seek_to_last();
        while let Some((key, value)) = cursor.item() {
            if visit(&key[PREFIX_LEN..], value)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            cursor.prev();
        }
        cursor.status().map_err(fault(self.pinned.borrow_owner()))?;
        Ok(ControlFlow::Continue(()))
    }

    /// Visits a shard's encoded entries, in order, in pieces of about `size`.
    pub(crate) fn pieces(
        &self,
        shard: Shard,
        size: usize,
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut piece = Vec::new();
        self.scan_shard(shard, |entry| {
            entry.encode(&mut piece);
            if piece.len() >= size {
                visit(&piece)?;
                piece.clear();
            }
            Ok(())
        })?;
        if piece.is_empty() { Ok(()) } else { visit(&piece) }
    }

    /// Another node is asked for a table at a time. Each that has been written has a size.
    fn scan_tables(&self, shard: Shard, mut visit: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        let mut tables = vec![TableId::SIZES];
        let _ = self.scan(shard, TableId::SIZES, &KeyRange::all(), |table, _| {
            tables.push(TableId(table.iter().fold(0, |id, &byte| id << 8 | u32::from(byte))));
            Ok(ControlFlow::Continue(()))
        })?;
        for table in tables {
            let _ = self.scan(shard, table, &KeyRange::all(), |key, value| {
                visit(Entry { table, key, write: Write::Put(value) }).map(ControlFlow::Continue)
            })?;
        }
        Ok(())
    }

    /// Visits everything in a shard, in order, without disturbing this node's cache.
    pub(crate) fn scan_shard(
        &self,
        shard: Shard,
        mut visit: impl FnMut(Entry) -> Result<()>,
    ) -> Result<()> {
        if self.remote(shard).is_some() {
            return self.scan_tables(shard, visit);
        }
        let mut options = self.options();
        options.fill_cache(false);
        let bounds = (vec![shard], vec![shard + 1]);
        scan(self.pinned.borrow_owner(), options, bounds, |stored, value| {
            let table = TableId(u32::from_be_bytes([stored[1], stored[2], stored[3], stored[4]]));
            visit(Entry { table, key: &stored[PREFIX_LEN..], write: Write::Put(value) })
                .map(ControlFlow::Continue)
        })
        .map(drop)
    }

    /// The size of a table over all shards.
    pub fn size(&self, table: TableId) -> Result<Size> {
        self.shards.all().try_fold(Size::default(), |total, shard| {
            let stored = self.get(shard, TableId::SIZES, &table.0.to_be_bytes())?;
            Ok(total + stored.map_or(Ok(Size::default()), |bytes| postcard::from_bytes(&bytes))?)
        })
    }

    /// The size of each table over some shards.
    pub fn sizes(&self, shards: &[Shard]) -> Result<BTreeMap<TableId, Size>> {
        let mut sizes = BTreeMap::<TableId, Size>::new();
        for &shard in shards {
            let _ = self.scan(shard, TableId::SIZES, &KeyRange::all(), |table, size| {
                let table = table.iter().fold(0, |id, &byte| id << 8 | u32::from(byte));
                let total = sizes.entry(TableId(table)).or_default();
                *total = *total + postcard::from_bytes::<Size>(size)?;
                Ok(ControlFlow::Continue(()))
            })?;
        }
        Ok(sizes)
    }

    /// The size of all tables in a shard.
    pub(crate) fn shard_size(&self, shard: Shard) -> Result<Size> {
        Ok(self.sizes(&[shard])?.into_values().fold(Size::default(), |total, size| total + size))
    }
}
