//! An in-memory log that fails in every way that a broker and a network can.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;

use crate::log::{Fetched, Message, Offset, Reader, Record, Retention, TopicSpec, Transactor};
use crate::{Error, Log, Result};

const CRASH: &str = "the process crashed";

pub fn is_crash(error: &Error) -> bool {
    matches!(error, Error::Disk(message) if message == CRASH)
}

#[derive(Clone, Default)]
struct Partition {
    start: Offset,
    values: Vec<Option<Vec<u8>>>,
}

#[derive(Clone)]
struct Inner {
    topics: BTreeMap<String, Vec<Partition>>,
    /// Records that are still on their way.
    late: Vec<(String, Record)>,
    rng: Rng,
    calm: bool,
    overtaken: usize,
}

impl Inner {
    fn one_in(&mut self, times: u32) -> bool {
        !self.calm && self.rng.u32(..times) == 0
    }

    fn partition(&mut self, topic: &str, partition: u32) -> &mut Partition {
        &mut self.topics.get_mut(topic).unwrap()[partition as usize]
    }

    fn land(&mut self, topic: &str, record: &Record) -> (u32, Offset) {
        let index = record.partition.unwrap();
        let partition = self.partition(topic, index);
        partition.values.push(record.value.clone());
        (index, partition.values.len() as Offset - 1)
    }
}

#[derive(Clone)]
pub struct Broker(Arc<Mutex<Inner>>);

impl Broker {
    pub fn new(rng: Rng) -> Self {
        let (topics, late) = Default::default();
        Self(Arc::new(Mutex::new(Inner { topics, late, rng, calm: false, overtaken: 0 })))
    }

    pub fn copy(&self) -> Self {
        Self(Arc::new(Mutex::new(self.0.lock().clone())))
    }

    /// A connection for one process. `meanwhile` runs during some of its calls.
    pub fn connect(&self, meanwhile: impl Fn() + Send + Sync + 'static) -> Connection {
        Connection { broker: self.clone(), crashed: Arc::default(), meanwhile: Arc::new(meanwhile) }
    }

    pub fn deliver_late(&self) {
        let mut inner = self.0.lock();
        while !inner.late.is_empty() && inner.one_in(3) {
            let count = inner.late.len();
            let index = inner.rng.usize(..count);
            let (topic, record) = inner.late.remove(index);
            inner.land(&topic, &record);
        }
    }

    /// Ends all faults.
    pub fn calm(&self) {
        self.0.lock().calm = true;
    }

    pub fn overtaken(&self) -> usize {
        self.0.lock().overtaken
    }
}

#[derive(Clone)]
pub struct Connection {
    broker: Broker,
    crashed: Arc<AtomicBool>,
    meanwhile: Arc<dyn Fn() + Send + Sync>,
}

impl Connection {
    /// Runs a call with a chance of failure before it and after it.
    fn call<T>(&self, call: impl FnOnce(&mut Inner) -> Result<T>) -> Result<T> {
        self.hazard()?;
        let result = call(&mut self.broker.0.lock())?;
        self.hazard().map(|()| result)
    }

    fn hazard(&self) -> Result<()> {
        self.broker.deliver_late();
        if self.broker.0.lock().one_in(12) {
            (self.meanwhile)();
        }
        let mut inner = self.broker.0.lock();
        if self.crashed.load(Ordering::Relaxed) || inner.one_in(250) {
            self.crashed.store(true, Ordering::Relaxed);
            return Err(Error::Disk(CRASH.to_owned()));
        }
        if inner.one_in(150) { Err(Error::Unavailable("timed out".to_owned())) } else { Ok(()) }
    }
}

impl Log for Connection {
    fn topics(&self) -> Result<Vec<String>> {
        self.call(|inner| Ok(inner.topics.keys().cloned().collect()))
    }

    fn partitions(&self, topic: &str) -> Result<Option<u32>> {
        self.call(|inner| Ok(inner.topics.get(topic).map(|partitions| partitions.len() as u32)))
    }

    fn topic_id(&self, _: &str) -> Result<u128> {
        self.call(|_| Ok(0))
    }

    fn ensure_topic(&self, topic: &str, spec: &TopicSpec) -> Result<()> {
        self.call(|inner| {
            let new = vec![Partition::default(); spec.partitions as usize];
            inner.topics.entry(topic.to_owned()).or_insert(new);
            Ok(())
        })
    }

    fn describe(&self, topic: &str) -> Result<Option<TopicSpec>> {
        let spec =
            |partitions| TopicSpec { partitions, replicas: None, retention: Retention::Forever };
        Ok(self.partitions(topic)?.map(spec))
    }

    fn delete_topic(&self, _: &str) -> Result<()> {
        panic!("the journal must keep its topics")
    }

    fn transactor(&self, _: &str) -> Result<Box<dyn Transactor>> {
        panic!("the journal must not rely on transactions")
    }

    fn offsets_at(&self, _: &str, _: i64) -> Result<Vec<Offset>> {
        panic!("the journal must not rely on timestamps")
    }

    fn record_limit(&self) -> usize {
        usize::MAX
    }

    fn bounds(&self, topic: &str) -> Result<Vec<Range<Offset>>> {
        let bounds = |partition: &Partition| partition.start..partition.values.len() as Offset;
        self.call(|inner| Ok(inner.topics[topic].iter().map(bounds).collect()))
    }

    fn append(&self, topic: &str, records: &[Record]) -> Result<Vec<Option<(u32, Offset)>>> {
        self.call(|inner| {
            let mut order: Vec<_> = (0..records.len()).collect();
            inner.rng.shuffle(&mut order);
            let (timed_out, mut places) = (inner.one_in(15), vec![None; records.len()]);
            for index in order {
                if !timed_out || inner.one_in(2) {
                    places[index] =
                        Some(inner.land(topic, &records[index])).filter(|_| !inner.one_in(10));
                }
                if inner.one_in(if timed_out { 2 } else { 12 }) {
                    inner.late.push((topic.to_owned(), records[index].clone()));
                }
            }
            if timed_out { Err(Error::Unavailable("timed out".to_owned())) } else { Ok(places) }
        })
    }

    fn reader(&self, topic: &str, from: &[(u32, Offset)]) -> Result<Box<dyn Reader>> {
        let reader =
            FaultyReader { log: self.clone(), topic: topic.to_owned(), positions: from.to_vec() };
        self.call(|_| Ok(Box::new(reader) as _))
    }

    fn trim(&self, topic: &str, before: &[(u32, Offset)]) -> Result<()> {
        self.call(|inner| {
            for &(partition, offset) in before {
                let partition = inner.partition(topic, partition);
                partition.start = partition.start.max(offset);
            }
            Ok(())
        })
    }
}

struct FaultyReader {
    log: Connection,
    topic: String,
    positions: Vec<(u32, Offset)>,
}

impl Reader for FaultyReader {
    fn poll(&mut self, _: Duration) -> Result<Vec<Fetched>> {
        self.log.call(|inner| {
            let mut all = Vec::new();
            for (index, position) in &mut self.positions {
                let count = inner.rng.usize(1..12);
                let partition = inner.partition(&self.topic, *index);
                if *position < partition.start {
                    inner.overtaken += usize::from(self.topic.ends_with("changelog"));
                    return Err(Error::Overtaken { topic: self.topic.clone(), partition: *index });
                }
                let mut fetched = Fetched::new(*index);
                for value in partition.values.iter().skip(*position as usize).take(count) {
                    let (offset, value) = (*position, value.as_deref());
                    fetched.push(Message { offset, timestamp: -1, key: None, value, headers: &[] });
                    *position += 1;
                }
                all.extend(Some(fetched).filter(|fetched| !fetched.is_empty()));
            }
            Ok(all)
        })
    }
}
