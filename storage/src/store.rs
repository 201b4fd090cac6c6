//! RocksDB: the local copy of committed state.
//!
//! There is no write-ahead log, since the changelog is one. Each write carries the position in
//! the changelog that it reaches, in the same batch or file, so after a crash the store is some
//! earlier consistent state that knows where to resume.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, DEFAULT_COLUMN_FAMILY_NAME,
    IngestExternalFileOptions, Options, ReadOptions, SstFileWriter, WriteBatch, WriteOptions,
};

use crate::key::{self, PREFIX_LEN};
use crate::row::Rows;
use crate::run::{Entry, Write};
use crate::{Epoch, KeyRange, Result, Shard, Shards, Size, TableId};

/// Sorts after every shard's keys.
const POSITION_KEY: &[u8] = &[0xFF];

pub struct Store {
    db: Arc<DB>,
    options: Options,
    staging: PathBuf,
}

impl Store {
    /// Opens or makes the store in `folder`. Its caches and buffers stay within `memory` bytes.
    pub fn open(folder: &Path, memory: usize) -> Result<Self> {
        let mut table = BlockBasedOptions::default();
        table.set_block_cache(&Cache::new_lru_cache(memory / 2));
        table.set_cache_index_and_filter_blocks(true);
        table.set_pin_l0_filter_and_index_blocks_in_cache(true);
        table.set_bloom_filter(10.0, false);

        // A clean stop flushes by itself; any other must not wait for it.
        let mut options =
            Options::default().get_options_from_string("avoid_flush_during_shutdown=true")?;
        options.create_if_missing(true);
        options.set_atomic_flush(true);
        options.set_block_based_table_factory(&table);
        options.set_compression_type(DBCompressionType::Lz4);
        options.set_write_buffer_size((memory / 4).min(64 << 20));
        options.set_max_write_buffer_number(2);
        options.set_memtable_whole_key_filtering(true);
        options.set_memtable_prefix_bloom_ratio(0.02);
        options.set_max_open_files(512);
        options.set_keep_log_file_num(4);

        std::fs::create_dir_all(folder)?;
        let families = [(DEFAULT_COLUMN_FAMILY_NAME, options.clone())];
        let db = Arc::new(DB::open_cf_with_opts(&options, folder, families)?);
        let staging = folder.join("staging");
        if staging.exists() {
            std::fs::remove_dir_all(&staging)?;
        }
        std::fs::create_dir(&staging)?;
        Ok(Self { db, options, staging })
    }

    /// Writes what is in memory to disk, so that the next start replays nothing.
    pub fn flush(&self) -> Result<()> {
        Ok(self.db.flush()?)
    }

    pub(crate) fn position(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.db.get(POSITION_KEY)?)
    }

    /// Applies entries, in order, with the position that they reach.
    pub(crate) fn write<'a>(
        &self,
        entries: impl Iterator<Item = Result<(Shard, Entry<'a>)>>,
        position: &[u8],
    ) -> Result<()> {
        let (mut batch, mut stored) = (WriteBatch::default(), Vec::new());
        for entry in entries {
            let (shard, Entry { table, key, write }) = entry?;
            stored.clear();
            key::write_stored(&mut stored, shard, table, key);
            match write {
                Write::Put(value) => batch.put(&stored, value),
                Write::Delete => batch.delete(&stored),
                Write::Drop => {
                    let (start, end) = KeyRange::all().stored(shard, table);
                    batch.delete_range(start, end);
                }
            }
        }
        self.commit(batch, position)
    }

    /// Empties a shard.
    pub(crate) fn clear(&self, shard: Shard, position: &[u8]) -> Result<()> {
        let mut batch = WriteBatch::default();
        batch.delete_range([shard], [shard + 1]);
        self.commit(batch, position)
    }

    fn commit(&self, mut batch: WriteBatch, position: &[u8]) -> Result<()> {
        batch.put(POSITION_KEY, position);
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        Ok(self.db.write_opt(batch, &options)?)
    }

    /// Starts a file of sorted entries: several times cheaper than `write` for many.
    pub(crate) fn sorted_file(&self, name: &str) -> Result<SortedFile<'_>> {
        let path = self.staging.join(name);
        let writer = SstFileWriter::create(&self.options);
        writer.open(&path)?;
        Ok(SortedFile { db: &self.db, writer, path, key: Vec::new() })
    }

    /// Calls `found` with the index and value of each stored key that is present.
    pub(crate) fn get_many(
        &self,
        keys: &Rows,
        mut found: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let family = self.db.cf_handle(DEFAULT_COLUMN_FAMILY_NAME).expect("opened with it");
        let values = self.db.batched_multi_get_cf(family, keys.iter(), false);
        for (index, value) in values.into_iter().enumerate() {
            if let Some(value) = value? {
                found(index, &value)?;
            }
        }
        Ok(())
    }

    pub(crate) fn scan(
        &self,
        shard: Shard,
        table: TableId,
        range: &KeyRange,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let bounds = range.stored(shard, table);
        scan(&self.db, ReadOptions::default(), bounds, |key, value| {
            visit(&key[PREFIX_LEN..], value)
        })
    }

    pub(crate) fn snapshot(&self, epoch: Epoch, shards: Shards) -> Snapshot {
        Snapshot {
            pinned: Arc::new(Pinned::new(self.db.clone(), |db| db.snapshot())),
            epoch,
            shards,
        }
    }
}

fn scan(
    db: &DB,
    mut options: ReadOptions,
    (start, end): (Vec<u8>, Vec<u8>),
    mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
) -> Result<ControlFlow<()>> {
    options.set_iterate_upper_bound(end);
    let mut cursor = db.raw_iterator_opt(options);
    cursor.seek(start);
    while let Some((key, value)) = cursor.item() {
        if visit(key, value)?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
        cursor.next();
    }
    cursor.status()?;
    Ok(ControlFlow::Continue(()))
}

pub(crate) struct SortedFile<'a> {
    db: &'a DB,
    writer: SstFileWriter<'a>,
    path: PathBuf,
    key: Vec<u8>,
}

impl SortedFile<'_> {
    pub fn push(&mut self, shard: Shard, Entry { table, key, write }: Entry) -> Result<()> {
        self.key.clear();
        key::write_stored(&mut self.key, shard, table, key);
        Ok(match write {
            Write::Put(value) => self.writer.put(&self.key, value),
            Write::Delete => self.writer.delete(&self.key),
            Write::Drop => {
                let (start, end) = KeyRange::all().stored(shard, table);
                self.writer.delete_range(start, end)
            }
        }?)
    }

    /// Adds the file to the store. As the position overlaps every earlier write's, RocksDB
    /// flushes those first, and a crash can't keep this file without them.
    pub fn ingest(mut self, position: &[u8]) -> Result<()> {
        self.writer.put(POSITION_KEY, position)?;
        self.writer.finish()?;
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        Ok(self.db.ingest_external_file_opts(&options, vec![&self.path])?)
    }
}

type Borrowed<'a> = rocksdb::Snapshot<'a>;

self_cell::self_cell!(
    struct Pinned {
        owner: Arc<DB>,
        #[not_covariant]
        dependent: Borrowed,
    }
);

/// All state at one committed epoch.
#[derive(Clone)]
pub struct Snapshot {
    pinned: Arc<Pinned>,
    pub epoch: Epoch,
    pub shards: Shards,
}

impl Snapshot {
    fn options(&self) -> ReadOptions {
        let mut options = ReadOptions::default();
        self.pinned.with_dependent(|_, snapshot| options.set_snapshot(snapshot));
        options
    }

    pub fn get(&self, shard: Shard, table: TableId, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.pinned.borrow_owner().get_opt(key::stored(shard, table, key), &self.options())?)
    }

    /// Visits a range of a table's keys in one shard, in order. Says whether `visit` broke off.
    pub fn scan(
        &self,
        shard: Shard,
        table: TableId,
        range: &KeyRange,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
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
        cursor.status()?;
        Ok(ControlFlow::Continue(()))
    }

    /// Visits everything in a shard, in order, without disturbing the cache.
    pub(crate) fn scan_shard(
        &self,
        shard: Shard,
        mut visit: impl FnMut(Entry) -> Result<()>,
    ) -> Result<()> {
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

    /// The size of all tables in a shard.
    pub(crate) fn shard_size(&self, shard: Shard) -> Result<Size> {
        let mut total = Size::default();
        self.scan(shard, TableId::SIZES, &KeyRange::all(), |_, size| {
            total = total + postcard::from_bytes(size)?;
            Ok(ControlFlow::Continue(()))
        })
        .map(|_| total)
    }
}
