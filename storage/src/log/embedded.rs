//! Topics without a broker: a RocksDB whose write-ahead log is synced on every append.
//!
//! ```text
//! 0 | topic name                    ->  version, the topic's number, each partition's bounds
//! 1 | topic | partition | offset    ->  key, value
//! ```

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, RwLock};
use rocksdb::{DB, DBCompressionType, Options, ReadOptions, WriteBatch, WriteOptions};
use serde::{Deserialize, Serialize};

use super::{Fetched, Log, Message, Offset, Reader, Record, Retention};
use crate::{Error, FORMAT_VERSION, Result, key};

const TOPICS: u8 = 0;
const RECORDS: u8 = 1;
const FETCH_BYTES: usize = 1 << 20;

pub struct EmbeddedLog {
    db: Arc<DB>,
    topics: RwLock<BTreeMap<String, Arc<Topic>>>,
}

struct Topic {
    name: String,
    extent: Mutex<Extent>,
    grown: Condvar,
}

#[derive(Clone, Serialize, Deserialize)]
struct Extent {
    number: u32,
    bounds: Vec<Range<Offset>>,
}

impl Extent {
    fn key(&self, partition: u32, offset: Offset) -> Vec<u8> {
        let (number, partition) = (self.number.to_be_bytes(), partition.to_be_bytes());
        [&[RECORDS][..], &number, &partition, &offset.to_be_bytes()].concat()
    }

    fn partition(&mut self, partition: u32) -> Result<&mut Range<Offset>> {
        let missing = || Error::Rejected(format!("there is no partition {partition}"));
        self.bounds.get_mut(partition as usize).ok_or_else(missing)
    }
}

impl EmbeddedLog {
    pub fn open(folder: &Path) -> Result<Self> {
        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_compression_type(DBCompressionType::Lz4);
        options.set_write_buffer_size(16 << 20);
        options.set_max_open_files(256);
        options.set_keep_log_file_num(4);
        std::fs::create_dir_all(folder)?;
        let db = Arc::new(DB::open(&options, folder)?);

        let mut topics = BTreeMap::new();
        let mut names = ReadOptions::default();
        names.set_iterate_upper_bound([RECORDS]);
        for entry in db.iterator_opt(rocksdb::IteratorMode::Start, names) {
            let (key, value) = entry?;
            let extent = postcard::from_bytes(Error::unless_current("an embedded topic", &value)?)?;
            let name = String::from_utf8_lossy(&key[1..]).into_owned();
            topics.insert(name.clone(), Topic::new(name, extent));
        }
        Ok(Self { db, topics: RwLock::new(topics) })
    }

    fn topic(&self, name: &str) -> Result<Arc<Topic>> {
        let missing = || Error::Rejected(format!("topic \"{name}\" does not exist"));
        self.topics.read().get(name).cloned().ok_or_else(missing)
    }

    fn write(&self, mut batch: WriteBatch, topic: &str, extent: &Extent) -> Result<()> {
        let value = postcard::to_extend(extent, vec![FORMAT_VERSION])?;
        batch.put([&[TOPICS], topic.as_bytes()].concat(), value);
        let mut options = WriteOptions::default();
        options.set_sync(true);
        Ok(self.db.write_opt(batch, &options)?)
    }

    /// Changes a topic's records and bounds together, or neither.
    fn change<T>(
        &self,
        topic: &str,
        change: impl FnOnce(&mut Extent, &mut WriteBatch) -> Result<T>,
    ) -> Result<T> {
        let topic = self.topic(topic)?;
        let mut extent = topic.extent.lock();
        let (mut changed, mut batch) = (extent.clone(), WriteBatch::default());
        let result = change(&mut changed, &mut batch)?;
        self.write(batch, &topic.name, &changed)?;
        *extent = changed;
        topic.grown.notify_all();
        Ok(result)
    }
}

impl Topic {
    fn new(name: String, extent: Extent) -> Arc<Self> {
        Arc::new(Self { name, extent: Mutex::new(extent), grown: Condvar::new() })
    }
}

impl Log for EmbeddedLog {
    fn topics(&self) -> Result<Vec<String>> {
        Ok(self.topics.read().keys().cloned().collect())
    }

    fn partitions(&self, topic: &str) -> Result<Option<u32>> {
        Ok(self.topics.read().get(topic).map(|topic| topic.extent.lock().bounds.len() as u32))
    }

    fn topic_id(&self, topic: &str) -> Result<u128> {
        Ok(self.topic(topic)?.extent.lock().number.into())
    }

    fn ensure_topic(&self, topic: &str, partitions: u32, _: Retention) -> Result<()> {
        let mut topics = self.topics.write();
        if !topics.contains_key(topic) {
            let number = topics.len() as u32;
            let extent = Extent { number, bounds: vec![0..0; partitions as usize] };
            self.write(WriteBatch::default(), topic, &extent)?;
            topics.insert(topic.to_owned(), Topic::new(topic.to_owned(), extent));
        }
        Ok(())
    }

    fn bounds(&self, topic: &str) -> Result<Vec<Range<Offset>>> {
        Ok(self.topic(topic)?.extent.lock().bounds.clone())
    }

    fn append(&self, topic: &str, records: &[Record]) -> Result<Vec<Option<(u32, Offset)>>> {
        self.change(topic, |extent, batch| {
            let count = extent.bounds.len() as u64;
            // Records with no key stay together, in the partition whose turn it is.
            let turn = extent.bounds.iter().map(|bounds| bounds.end as u64).sum();
            let append = |record: &Record| {
                let chosen = || (record.key.as_deref().map_or(turn, key::hash) % count) as u32;
                let partition = record.partition.unwrap_or_else(chosen);
                let bounds = extent.partition(partition)?;
                let offset = bounds.end;
                bounds.end += 1;
                let value = postcard::to_stdvec(&(&record.key, &record.value))?;
                batch.put(extent.key(partition, offset), value);
                Ok(Some((partition, offset)))
            };
            records.iter().map(append).collect()
        })
    }

    fn reader(&self, topic: &str, from: &[(u32, Offset)]) -> Result<Box<dyn Reader>> {
        let (db, topic) = (self.db.clone(), self.topic(topic)?);
        Ok(Box::new(EmbeddedReader { db, topic, positions: from.to_vec() }))
    }

    fn trim(&self, topic: &str, before: &[(u32, Offset)]) -> Result<()> {
        self.change(topic, |extent, batch| {
            for &(partition, offset) in before {
                let bounds = extent.partition(partition)?;
                let (old, new) = (bounds.start, offset.clamp(bounds.start, bounds.end));
                bounds.start = new;
                batch.delete_range(extent.key(partition, old), extent.key(partition, new));
            }
            Ok(())
        })
    }
}

struct EmbeddedReader {
    db: Arc<DB>,
    topic: Arc<Topic>,
    positions: Vec<(u32, Offset)>,
}

impl Reader for EmbeddedReader {
    fn poll(&mut self, wait: Duration) -> Result<Vec<Fetched>> {
        let at_end = |extent: &mut Extent| {
            let end =
                |partition: u32| extent.bounds.get(partition as usize).map(|bounds| bounds.end);
            self.positions.iter().all(|&(partition, offset)| end(partition) == Some(offset))
        };
        let mut guard = self.topic.extent.lock();
        self.topic.grown.wait_while_for(&mut guard, at_end, wait);
        // Opened under the lock, so that it sees exactly these bounds.
        let (mut extent, mut cursor) = (guard.clone(), self.db.raw_iterator());
        drop(guard);

        let mut all = Vec::new();
        for (partition, position) in &mut self.positions {
            let bounds = extent.partition(*partition)?.clone();
            if !(bounds.start..=bounds.end).contains(position) {
                return Err(Error::Overtaken {
                    topic: self.topic.name.clone(),
                    partition: *partition,
                });
            }
            let mut fetched = Fetched::new(*partition);
            cursor.seek(extent.key(*partition, *position));
            while *position < bounds.end && fetched.size() < FETCH_BYTES {
                cursor.status()?;
                let stored = cursor.value().ok_or_else(|| Error::corrupt("a record is missing"))?;
                let (key, value) = postcard::from_bytes(stored)?;
                fetched.push(Message { offset: *position, key, value });
                *position += 1;
                cursor.next();
            }
            all.extend(Some(fetched).filter(|fetched| !fetched.is_empty()));
        }
        Ok(all)
    }
}
