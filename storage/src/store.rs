//! RocksDB: the local copy of committed state.
//!
//! There is no write-ahead log, since the changelog is one. Each write carries the position in
//! the changelog that it reaches, in the same batch or file, so after a crash the store is some
//! earlier consistent state that knows where to resume.
//!
//! Whoever finds it damaged notes that in its folder, and it then never opens again.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, DB, DBCompressionType,
    DEFAULT_COLUMN_FAMILY_NAME, IngestExternalFileOptions, Options, ReadOptions, SstFileWriter,
    WriteBatch, WriteOptions,
};

use crate::key::{self, PREFIX_LEN};
use crate::row::Rows;
use crate::run::{Entry, Write};
use crate::spill::Spill;
use crate::{Epoch, Error, KeyRange, Result, Shard, Shards, Snapshot, TableId};

/// Sorts after every shard's keys.
const POSITION_KEY: &[u8] = &[0xFF];
const DAMAGE_FILE: &str = "DAMAGED";

pub struct Store {
    db: Arc<DB>,
    options: Options,
    staging: PathBuf,
}

impl Store {
    /// Opens or makes the store in `folder`. Its caches and buffers stay within `memory` bytes.
    /// It fails with [`Error::Corrupt`] only if the folder must be replaced.
    pub fn open(folder: &Path, memory: usize) -> Result<Self> {
        if let Some(why) = Self::damage(folder) {
            return Err(Error::Corrupt(why));
        }
        let mut table = BlockBasedOptions::default();
        table.set_block_cache(&Cache::new_lru_cache(memory / 2));
        table.set_cache_index_and_filter_blocks(true);
        table.set_pin_l0_filter_and_index_blocks_in_cache(true);
        table.set_bloom_filter(10.0, false);
        // A large file's whole filter would not stay in the cache, and be read again for each key.
        table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
        table.set_partition_filters(true);
        table.set_pin_top_level_index_and_filter(true);

        // A clean stop flushes by itself; any other must not wait for it.
        let mut options =
            Options::default().get_options_from_string("avoid_flush_during_shutdown=true")?;
        // Compaction keeps its usual priority: with less, a busy machine starves it until writes stop.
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
        let db = Arc::new(DB::open_cf_with_opts(&options, folder, families).map_err(classify)?);
        let staging = folder.join("staging");
        if staging.exists() {
            std::fs::remove_dir_all(&staging)?;
        }
        std::fs::create_dir(&staging)?;
        Ok(Self { db, options, staging })
    }

    /// What has been found wrong with the store in `folder`.
    pub fn damage(folder: &Path) -> Option<String> {
        std::fs::read_to_string(folder.join(DAMAGE_FILE)).ok()
    }

    /// Writes what is in memory to disk, so that the next start replays nothing.
    pub fn flush(&self) -> Result<()> {
        self.db.flush().map_err(fault(&self.db))
    }

    /// One of RocksDB's numeric properties.
    pub fn property(&self, name: &str) -> Option<u64> {
        self.db.property_int_value(name).ok().flatten()
    }

    pub(crate) fn position(&self) -> Result<Option<Vec<u8>>> {
        self.db.get(POSITION_KEY).map_err(fault(&self.db))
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
        self.db.write_opt(batch, &options).map_err(fault(&self.db))
    }

    pub(crate) fn spill(&self) -> Result<Spill> {
        Spill::new(&self.staging)
    }

    /// Starts a file of sorted entries: several times cheaper than `write` for many.
    pub(crate) fn sorted_file(&self, name: &str) -> Result<SortedFile<'_>> {
        let path = self.staging.join(name);
        let writer = SstFileWriter::create(&self.options);
        writer.open(&path)?;
        Ok(SortedFile { store: self, writer, path, key: Vec::new() })
    }

    /// Adds a file of one shard, with the position in another. It then overlaps no other shard's,
    /// and RocksDB need not compact them together.
    pub(crate) fn ingest_apart(&self, file: PathBuf, position: &[u8]) -> Result<()> {
        let mut last = self.sorted_file("position.sst")?;
        last.writer.put(POSITION_KEY, position)?;
        self.ingest(vec![file, last.finish()?])
    }

    fn ingest(&self, files: Vec<PathBuf>) -> Result<()> {
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        self.db.ingest_external_file_opts(&options, files).map_err(fault(&self.db))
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
            if let Some(value) = value.map_err(fault(&self.db))? {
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
        Snapshot::new(self.db.clone(), epoch, shards)
    }
}

/// A file that has gone is damage too.
fn classify(error: rocksdb::Error) -> Error {
    match Error::from(error) {
        Error::Disk(why) if why.contains("No such file or directory") => Error::Corrupt(why),
        other => other,
    }
}

/// Converts the store's errors, and notes any damage.
pub(crate) fn fault(db: &DB) -> impl Fn(rocksdb::Error) -> Error {
    move |error| match classify(error) {
        Error::Corrupt(why) => {
            // Failing that, the next read notes it.
            let _ = std::fs::write(db.path().join(DAMAGE_FILE), &why);
            Error::Corrupt(format!("{why}. This copy will be rebuilt from the changelog"))
        }
        other => other,
    }
}

pub(crate) fn scan(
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
    cursor.status().map_err(fault(db))?;
    Ok(ControlFlow::Continue(()))
}

pub(crate) struct SortedFile<'a> {
    store: &'a Store,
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

    /// Adds the file to the store, at once with some `earlier` ones. As the position overlaps every earlier write's, RocksDB
    /// flushes those first, and a crash can't keep this file without them.
    pub fn ingest(mut self, mut earlier: Vec<PathBuf>, position: &[u8]) -> Result<()> {
        self.writer.put(POSITION_KEY, position)?;
        let store = self.store;
        earlier.push(self.finish()?);
        store.ingest(earlier)
    }

    /// Closes a file that isn't empty, to be added with another.
    pub fn finish(mut self) -> Result<PathBuf> {
        self.writer.finish()?;
        Ok(self.path)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn compaction_has_the_priority_of_the_writes_that_wait_for_it() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path(), 8 << 20).unwrap();
        store.write(std::iter::empty(), b"somewhere").unwrap();
        store.db.compact_range::<&[u8], &[u8]>(None, None);

        let priority = |thread: &Path| {
            let stat = std::fs::read_to_string(thread.join("stat")).ok()?;
            let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
            let (nice, policy) = (fields[16], fields[38]);
            Some(format!("{nice} {policy}"))
        };
        let own = priority(Path::new("/proc/thread-self")).unwrap();
        for thread in std::fs::read_dir("/proc/self/task").unwrap() {
            assert!(priority(&thread.unwrap().path()).is_none_or(|other| other == own));
        }
    }
}
