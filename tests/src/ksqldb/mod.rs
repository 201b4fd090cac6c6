//! ksqlDB's persistent and push queries, as their consumers see them.
//!
//! The tests share a broker, and a stream or a table has the topic of its own name. So no two tests
//! on Kafka use one name.

mod exactly_once;
mod hard_cases;
mod layout;
mod lifecycle;
mod push;
mod replay;
mod state;
mod time;

use std::collections::BTreeMap;

use postgres::Client;
use rdkafka::message::OwnedMessage;
use rdkafka::producer::BaseProducer;
use rdkafka::{Message, Timestamp};

use crate::harness::{Kafka, Sql, Weir};

/// 2025-03-01 09:00, in milliseconds.
const NINE: i64 = 1_740_819_600_000;
const MINUTE: i64 = 60_000;

/// A server on the shared broker, with a session and a producer.
struct Site {
    kafka: &'static Kafka,
    producer: BaseProducer,
    client: Client,
    weir: Weir,
}

#[derive(Clone, Copy)]
enum Stop {
    Clean,
    Killed,
    DiskLost,
}

impl Site {
    fn new(cluster: &str) -> Self {
        Self::with_flags(cluster, &[])
    }

    /// It fetches a kilobyte of a partition at a time, so a backlog takes many epochs.
    fn fetching_slowly(cluster: &str) -> Self {
        Self::with_flags(cluster, &["-X", "max.partition.fetch.bytes=1024"])
    }

    fn with_flags(cluster: &str, flags: &[&str]) -> Self {
        let kafka = Kafka::shared();
        let producer = kafka.producer(None);
        let place = ["--brokers", kafka.brokers.as_str(), "--cluster", cluster];
        let weir = Weir::with_flags(&[&place[..], flags].concat()).started();
        Self { kafka, producer, client: connect(&weir), weir }
    }

    /// Makes a `STREAM` or a `TABLE` of JSON values, and its topic.
    #[track_caller]
    fn declare(&mut self, noun: &str, name: &str, columns: &str, partitions: i32) {
        self.kafka.create(name, partitions);
        self.run(&format!(
            "CREATE {noun} {name} ({columns}) WITH (kafka_topic = '{name}', value_format = 'json')"
        ));
    }

    fn send(&self, records: impl IntoIterator<Item = OwnedMessage>) {
        Kafka::deliver(&self.producer, records);
    }

    /// Gives each record an epoch of its own, so that no two updates are merged.
    fn send_singly(&mut self, records: impl IntoIterator<Item = OwnedMessage>) {
        for record in records {
            self.send([record]);
            self.run("FLUSH");
        }
    }

    /// A sink's records, once it reflects all that has been sent.
    #[track_caller]
    fn written(&mut self, topic: &str) -> Vec<OwnedMessage> {
        self.run("FLUSH");
        self.kafka.consume(topic)
    }

    fn restart(&mut self, stop: Stop) {
        match stop {
            Stop::Clean => {
                self.weir.signal("TERM");
                assert!(self.weir.exit_status().success());
            }
            Stop::Killed => self.weir.kill(),
            Stop::DiskLost => self.weir.lose_disk(),
        }
        self.weir.start();
        self.client = connect(&self.weir);
    }
}

impl Sql for Site {
    fn try_table(&mut self, sql: &str) -> Result<Vec<Vec<String>>, postgres::Error> {
        self.client.try_table(sql)
    }
}

/// A session in which waiting for what never comes fails the test.
fn connect(weir: &Weir) -> Client {
    let mut client = weir.connect();
    client.run("SET statement_timeout = '120s'");
    client
}

fn record(topic: &str, key: impl AsRef<[u8]>, time: i64, value: impl AsRef<[u8]>) -> OwnedMessage {
    tombstone(topic, key, time).set_payload(Some(value.as_ref().to_vec()))
}

fn tombstone(topic: &str, key: impl AsRef<[u8]>, time: i64) -> OwnedMessage {
    let (key, time) = (Some(key.as_ref().to_vec()), Timestamp::CreateTime(time));
    OwnedMessage::new(None, key, topic.to_owned(), time, -1, 0, None)
}

/// With any byte that is not printable escaped.
fn key(record: &OwnedMessage) -> String {
    record.key().map_or("ABSENT".to_owned(), |key| key.escape_ascii().to_string())
}

/// A key and then its window's bounds, as [`key`] shows them.
fn windowed(key: &str, bounds: &[i64]) -> String {
    let bytes: Vec<_> = key.bytes().chain(bounds.iter().flat_map(|at| at.to_be_bytes())).collect();
    bytes.escape_ascii().to_string()
}

fn value(record: &OwnedMessage) -> &str {
    record.payload().map_or("ABSENT", |value| str::from_utf8(value).unwrap())
}

fn timestamp(record: &OwnedMessage) -> i64 {
    record.timestamp().to_millis().unwrap()
}

/// Each record's key and value.
fn lines(records: &[OwnedMessage]) -> Vec<String> {
    records.iter().map(|record| format!("{} {}", key(record), value(record))).collect()
}

/// Each record's key, timestamp and value.
fn timed_lines(records: &[OwnedMessage]) -> Vec<String> {
    let line =
        |record: &OwnedMessage| format!("{} {} {}", key(record), timestamp(record), value(record));
    records.iter().map(line).collect()
}

/// What compaction would leave, in the order of the keys.
fn compacted(records: Vec<OwnedMessage>) -> Vec<OwnedMessage> {
    let mut last = BTreeMap::new();
    for record in records {
        last.insert(key(&record), record);
    }
    last.into_values().filter(|record| record.payload().is_some()).collect()
}

/// For lists too long to print: fails with the first difference.
#[track_caller]
fn assert_same(what: &str, found: &[String], wanted: &[String]) {
    assert!(!wanted.is_empty(), "nothing is expected of {what}");
    let counts = (found.len(), wanted.len());
    for at in 0..counts.0.max(counts.1) {
        assert_eq!(found.get(at), wanted.get(at), "{what}, at {at} of {counts:?}");
    }
}
