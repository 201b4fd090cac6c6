//! Topics without a broker: a RocksDB whose write-ahead log is synced on every append.
//!
//! ```text
//! 0 | topic name                    ->  version, the topic's number, settings and bounds
//! 1 | topic | partition | offset    ->  key, value, timestamp
//! 2                                 ->  the next topic's number
//! 3                                 ->  nothing; it is there while a backup is being restored
//! ```
//!
//! A transaction is one write batch, made under its topics' locks, which are taken in name order.

#[cfg(test)]
mod tests;
mod transfer;
mod witness;

pub use transfer::Import;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use parking_lot::{Condvar, Mutex, RwLock};
use rocksdb::{
    DB, DBCompressionType, DBRawIterator, Options, ReadOptions, WriteBatch, WriteOptions,
};
use serde::{Deserialize, Serialize};

use self::witness::Witness;
use super::partitioner::partition_of;
use super::{
    Fetched, Log, Message, Offset, Reader, Record, RecordRef, Retention, TopicSpec, Transactor,
};
use crate::{Error, FORMAT_VERSION, Result};

const TOPICS: u8 = 0;
const RECORDS: u8 = 1;
const NEXT_NUMBER: u8 = 2;
const IMPORTING: u8 = 3;
const FETCH_BYTES: usize = 1 << 20;
const RECORD_LIMIT: usize = 256 << 20;
const MAX_PARTITIONS: u32 = 1 << 16;

#[derive(Clone)]
pub struct EmbeddedLog {
    db: Arc<DB>,
    witness: Arc<Witness>,
    topics: Arc<RwLock<BTreeMap<String, Arc<Topic>>>>,
    /// For each id, the number of its newest transactor, which is locked during a commit.
    transactors: Arc<Mutex<HashMap<String, Arc<Mutex<u64>>>>>,
}

struct Topic {
    name: String,
    extent: Mutex<Extent>,
    changed: Condvar,
}

#[derive(Clone, Serialize, Deserialize)]
struct Extent {
    number: u32,
    /// Like `retention`, only remembered: there is one copy, and nothing expires.
    replicas: u16,
    retention: Retention,
    bounds: Vec<Range<Offset>>,
    #[serde(skip)]
    deleted: bool,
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

    fn save(&self, topic: &str, batch: &mut WriteBatch) -> Result<()> {
        batch.put(topic_key(topic), postcard::to_extend(self, vec![FORMAT_VERSION])?);
        Ok(())
    }

    /// Adds records to `batch`, telling `placed` where each goes. It refuses those that Kafka would.
    fn append<'a>(
        &mut self,
        records: impl Iterator<Item = RecordRef<'a>>,
        batch: &mut WriteBatch,
        mut placed: impl FnMut(u32, Offset),
    ) -> Result<()> {
        let count = self.bounds.len() as u32;
        // Records with no key stay together, in the partition whose turn it is.
        let turn = self.bounds.iter().map(|bounds| bounds.end).sum::<i64>() % i64::from(count);
        let now = UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64);
        for record in records {
            if record.size() > RECORD_LIMIT {
                return Err(Error::Rejected(format!(
                    "a record of {} bytes is too large",
                    record.size()
                )));
            }
            let key = record.key;
            if key.is_none() && self.retention.is_compacted() {
                return Err(Error::Rejected("a compacted topic's records need keys".to_owned()));
            }
            let chosen = || key.map_or(turn as u32, |key| partition_of(key, count));
            let partition = record.partition.unwrap_or_else(chosen);
            let bounds = self.partition(partition)?;
            let offset = bounds.end;
            bounds.end += 1;
            let timestamp = record.timestamp.unwrap_or(now).max(-1);
            let stored = postcard::to_stdvec(&(key, record.value, timestamp))?;
            batch.put(self.key(partition, offset), stored);
            placed(partition, offset);
        }
        Ok(())
    }
}

fn topic_key(topic: &str) -> Vec<u8> {
    [&[TOPICS], topic.as_bytes()].concat()
}

/// The record that a cursor is on, which the topic's bounds say is there.
fn message_at<'a>(cursor: &'a DBRawIterator<'_>, offset: Offset) -> Result<Message<'a>> {
    cursor.status()?;
    let stored = cursor.value().ok_or_else(|| Error::corrupt("a record is missing"))?;
    let (key, value, timestamp) = postcard::from_bytes(stored)?;
    Ok(Message { offset, timestamp, key, value, headers: &[] })
}

fn missing(topic: &str) -> Error {
    Error::Rejected(format!("topic \"{topic}\" does not exist"))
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
        Witness::check(folder, &options)?;
        let db = Arc::new(DB::open(&options, folder)?);
        let witness = Arc::new(Witness::open(&db)?);
        if db.get([IMPORTING])?.is_some() {
            let why = "a restore into it was cut short. Empty it, and run weir restore again";
            return Err(Error::Mismatch(why.to_owned()));
        }

        let mut topics = BTreeMap::new();
        let mut names = ReadOptions::default();
        names.set_iterate_upper_bound([RECORDS]);
        for entry in db.iterator_opt(rocksdb::IteratorMode::Start, names) {
            let (key, value) = entry?;
            let extent = postcard::from_bytes(Error::unless_current("an embedded topic", &value)?)?;
            let name = String::from_utf8_lossy(&key[1..]).into_owned();
            topics.insert(name.clone(), Topic::new(name, extent));
        }
        Ok(Self { db, witness, topics: Arc::new(RwLock::new(topics)), transactors: Arc::default() })
    }

    fn topic(&self, name: &str) -> Result<Arc<Topic>> {
        self.topics.read().get(name).cloned().ok_or_else(|| missing(name))
    }

    fn write(&self, batch: WriteBatch) -> Result<()> {
        let mut options = WriteOptions::default();
        options.set_sync(true);
        self.db.write_opt(batch, &options)?;
        self.witness.note(&self.db);
        Ok(())
    }

    /// Changes a topic's records and bounds together, or neither.
    fn change(
        &self,
        name: &str,
        change: impl FnOnce(&mut Extent, &mut WriteBatch) -> Result<()>,
    ) -> Result<()> {
        let topic = self.topic(name)?;
        let mut extent = topic.extent.lock();
        if extent.deleted {
            return Err(missing(name));
        }
        let (mut changed, mut batch) = (extent.clone(), WriteBatch::default());
        change(&mut changed, &mut batch)?;
        changed.save(name, &mut batch)?;
        self.write(batch)?;
        *extent = changed;
        topic.changed.notify_all();
        Ok(())
    }

    fn append_together(&self, batches: &[(&str, &[RecordRef])]) -> Result<()> {
        let refused = |topic: &str, why: String| Error::Refused { topic: topic.to_owned(), why };
        let gone = |topic: &str| refused(topic, "it does not exist".to_owned());
        let mut topics = BTreeMap::new();
        for &(name, _) in batches.iter().filter(|batch| !batch.1.is_empty()) {
            topics.insert(name, self.topic(name).map_err(|_| gone(name))?);
        }
        let (mut locked, mut batch) = (Vec::new(), WriteBatch::default());
        for (&name, topic) in &topics {
            let extent = topic.extent.lock();
            if extent.deleted {
                return Err(gone(name));
            }
            let mut changed = extent.clone();
            for &(_, records) in batches.iter().filter(|batch| batch.0 == name) {
                let appended = changed.append(records.iter().copied(), &mut batch, |_, _| ());
                appended.map_err(|error| refused(name, error.to_string()))?;
            }
            changed.save(name, &mut batch)?;
            locked.push((topic, extent, changed));
        }
        self.write(batch)?;
        for (topic, mut extent, changed) in locked {
            *extent = changed;
            topic.changed.notify_all();
        }
        Ok(())
    }
}

impl Topic {
    fn new(name: String, extent: Extent) -> Arc<Self> {
        Arc::new(Self { name, extent: Mutex::new(extent), changed: Condvar::new() })
    }
}

impl Log for EmbeddedLog {
    fn embedded(&self) -> Option<&EmbeddedLog> {
        Some(self)
    }

    fn topics(&self) -> Result<Vec<String>> {
        Ok(self.topics.read().keys().cloned().collect())
    }

    fn partitions(&self, topic: &str) -> Result<Option<u32>> {
        Ok(self.topics.read().get(topic).map(|topic| topic.extent.lock().bounds.len() as u32))
    }

    fn topic_id(&self, topic: &str) -> Result<u128> {
        Ok(self.topic(topic)?.extent.lock().number.into())
    }

    fn ensure_topic(&self, topic: &str, spec: &TopicSpec) -> Result<()> {
        let mut topics = self.topics.write();
        if topics.contains_key(topic) {
            return Ok(());
        }
        if !(1..=MAX_PARTITIONS).contains(&spec.partitions) {
            return Err(Error::Rejected(format!("a topic has 1 to {MAX_PARTITIONS} partitions")));
        }
        // A number is a topic's id, so that of a deleted topic is not used again.
        let number: u32 = match self.db.get([NEXT_NUMBER])? {
            Some(stored) => postcard::from_bytes(&stored)?,
            None => 0,
        };
        let extent = Extent {
            number,
            replicas: spec.replicas.unwrap_or(1),
            retention: spec.retention,
            bounds: vec![0..0; spec.partitions as usize],
            deleted: false,
        };
        let mut batch = WriteBatch::default();
        batch.put([NEXT_NUMBER], postcard::to_stdvec(&(number + 1))?);
        extent.save(topic, &mut batch)?;
        self.write(batch)?;
        topics.insert(topic.to_owned(), Topic::new(topic.to_owned(), extent));
        Ok(())
    }

    fn describe(&self, topic: &str) -> Result<Option<TopicSpec>> {
        Ok(self.topics.read().get(topic).map(|topic| {
            let extent = topic.extent.lock();
            let partitions = extent.bounds.len() as u32;
            TopicSpec { partitions, replicas: Some(extent.replicas), retention: extent.retention }
        }))
    }

    fn delete_topic(&self, name: &str) -> Result<()> {
        let mut topics = self.topics.write();
        let Some(topic) = topics.get(name).cloned() else { return Ok(()) };
        let (mut extent, mut batch) = (topic.extent.lock(), WriteBatch::default());
        batch.delete(topic_key(name));
        batch.delete_range(extent.key(0, 0), extent.key(u32::MAX, 0));
        self.write(batch)?;
        topics.remove(name);
        extent.deleted = true;
        topic.changed.notify_all();
        Ok(())
    }

    fn bounds(&self, topic: &str) -> Result<Vec<Range<Offset>>> {
        Ok(self.topic(topic)?.extent.lock().bounds.clone())
    }

    fn offsets_at(&self, topic: &str, millis: i64) -> Result<Vec<Offset>> {
        let topic = self.topic(topic)?;
        let guard = topic.extent.lock();
        if guard.deleted {
            return Err(missing(&topic.name));
        }
        // Opened under the lock, so that it sees exactly these bounds.
        let (extent, mut cursor) = (guard.clone(), self.db.raw_iterator());
        drop(guard);

        let first = |(partition, bounds): (u32, &Range<Offset>)| -> Result<Offset> {
            cursor.seek(extent.key(partition, bounds.start));
            for offset in bounds.clone() {
                if message_at(&cursor, offset)?.timestamp >= millis.max(0) {
                    return Ok(offset);
                }
                cursor.next();
            }
            Ok(bounds.end)
        };
        (0..).zip(&extent.bounds).map(first).collect()
    }

    fn record_limit(&self) -> usize {
        RECORD_LIMIT
    }

    fn transactor(&self, id: &str) -> Result<Box<dyn Transactor>> {
        let newest = self.transactors.lock().entry(id.to_owned()).or_default().clone();
        let mut number = newest.lock();
        *number += 1;
        Ok(Box::new(EmbeddedTransactor {
            log: self.clone(),
            newest: newest.clone(),
            number: *number,
        }))
    }

    fn append(&self, topic: &str, records: &[Record]) -> Result<Vec<Option<(u32, Offset)>>> {
        let mut places = Vec::with_capacity(records.len());
        self.change(topic, |extent, batch| {
            let placed = |partition, offset| places.push(Some((partition, offset)));
            extent.append(records.iter().map(RecordRef::from), batch, placed)
        })?;
        Ok(places)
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
                // RocksDB numbers an empty range when it writes it but not when it recovers it,
                // which the witness would take for a loss.
                if old < new {
                    batch.delete_range(extent.key(partition, old), extent.key(partition, new));
                }
            }
            Ok(())
        })
    }
}

struct EmbeddedTransactor {
    log: EmbeddedLog,
    newest: Arc<Mutex<u64>>,
    number: u64,
}

impl Transactor for EmbeddedTransactor {
    fn commit(&mut self, batches: &[(&str, &[RecordRef])]) -> Result<()> {
        let newest = self.newest.lock();
        if *newest != self.number {
            return Err(Error::Unavailable("a newer transactor has fenced this one".to_owned()));
        }
        self.log.append_together(batches).map_err(Error::refused_or_unavailable)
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
            !extent.deleted
                && self.positions.iter().all(|&(partition, offset)| end(partition) == Some(offset))
        };
        let mut guard = self.topic.extent.lock();
        self.topic.changed.wait_while_for(&mut guard, at_end, wait);
        if guard.deleted {
            return Err(missing(&self.topic.name));
        }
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
                fetched.push(message_at(&cursor, *position)?);
                *position += 1;
                cursor.next();
            }
            all.extend(Some(fetched).filter(|fetched| !fetched.is_empty()));
        }
        Ok(all)
    }
}
