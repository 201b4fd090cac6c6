//! A real Apache Kafka broker, and a client of it that shares no code with Weir.

mod secured;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, Timestamp, TopicPartitionList};
use tempfile::TempDir;

use super::{Cleanup, PATIENCE, Proxy, eventually, free_port, project, succeed};

/// A record's key and value.
pub type Record = (Option<String>, Option<String>);

pub struct Kafka {
    pub brokers: String,
    port: u16,
    /// Where SASL and TLS start, if it has them.
    secured_ports: Vec<u16>,
    /// Further listeners, as `scripts/kafka` takes them.
    proxied: String,
    folder: PathBuf,
    _cleanup: Cleanup,
}

impl Kafka {
    /// The broker that all tests use but those that stop it.
    pub fn shared() -> &'static Kafka {
        static SHARED: LazyLock<Kafka> = LazyLock::new(Kafka::private);
        &SHARED
    }

    pub fn private() -> Self {
        Self::launch(Vec::new(), String::new())
    }

    /// A private broker, and proxies to it. A client that starts at a proxy uses no other way in.
    pub fn behind_proxies(count: usize) -> (Self, Vec<Proxy>) {
        let listener = |_| {
            let port = free_port();
            let proxy = Proxy::to(port);
            (format!("{port}:{}", proxy.port), proxy)
        };
        let (listeners, proxies): (Vec<_>, _) = (0..count).map(listener).unzip();
        (Self::launch(Vec::new(), listeners.join(" ")), proxies)
    }

    fn launch(secured_ports: Vec<u16>, proxied: String) -> Self {
        let (port, folder) = (free_port(), TempDir::new().unwrap().keep());
        let cleanup = Cleanup::new(
            "\"$1\" down \"$2\"; rm -rf \"$2\"",
            &[&project().join("scripts/kafka"), &folder],
        );
        let brokers = format!("127.0.0.1:{port}");
        let kafka = Self { brokers, port, secured_ports, proxied, folder, _cleanup: cleanup };
        kafka.up();
        kafka
    }

    pub fn up(&self) {
        succeed(
            Command::new(project().join("scripts/kafka"))
                .env("KAFKA_PROXIED", &self.proxied)
                .args(["up", &self.port.to_string()])
                .arg(&self.folder)
                .args(self.secured_ports.iter().map(u16::to_string)),
        );
    }

    pub fn down(&self) {
        succeed(Command::new(project().join("scripts/kafka")).arg("down").arg(&self.folder));
    }

    fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set_log_level(RDKafkaLogLevel::Critical);
        config
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config().create().unwrap()
    }

    pub fn create(&self, topic: &str, partitions: i32) {
        self.create_with(topic, partitions, &[]);
    }

    pub fn create_with(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        let mut new = NewTopic::new(topic, partitions, TopicReplication::Fixed(1));
        new.config = settings.to_vec();
        block_on(self.admin().create_topics([&new], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
        self.await_partitions(topic, partitions as usize);
    }

    pub fn delete(&self, topic: &str) {
        block_on(self.admin().delete_topics(&[topic], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
        self.await_partitions(topic, 0);
    }

    /// Makes another topic of the same name.
    pub fn recreate(&self, topic: &str, partitions: i32) {
        self.delete(topic);
        self.create(topic, partitions);
    }

    pub fn grow(&self, topic: &str, partitions: usize) {
        block_on(
            self.admin()
                .create_partitions([&NewPartitions::new(topic, partitions)], &AdminOptions::new()),
        )
        .unwrap()
        .remove(0)
        .unwrap();
        self.await_partitions(topic, partitions);
    }

    fn await_partitions(&self, topic: &str, count: usize) {
        eventually("the topic has its partitions", || {
            self.bounds(topic).filter(|bounds| bounds.len() == count)
        });
    }

    /// Each partition's first offset and end.
    pub fn bounds(&self, topic: &str) -> Option<Vec<(i64, i64)>> {
        let consumer: BaseConsumer = self.config().create().unwrap();
        let count =
            consumer.fetch_metadata(Some(topic), PATIENCE).ok()?.topics()[0].partitions().len();
        (0..count as i32)
            .map(|partition| consumer.fetch_watermarks(topic, partition, PATIENCE).ok())
            .collect()
    }

    pub fn setting(&self, topic: &str, name: &str) -> String {
        let (admin, topic) = (self.admin(), ResourceSpecifier::Topic(topic));
        let mut found = block_on(admin.describe_configs([&topic], &AdminOptions::new())).unwrap();
        found.remove(0).unwrap().get(name).unwrap().value.clone().unwrap()
    }

    /// Deletes every record, as retention would.
    pub fn empty(&self, topic: &str) {
        let ends: Vec<_> = self.bounds(topic).unwrap().iter().map(|bounds| bounds.1).collect();
        self.delete_before(topic, &ends);
    }

    /// Deletes what lies before an offset in each partition.
    pub fn delete_before(&self, topic: &str, offsets: &[i64]) {
        let mut starts = TopicPartitionList::new();
        for (partition, &offset) in (0..).zip(offsets) {
            starts.add_partition_offset(topic, partition, Offset::Offset(offset)).unwrap();
        }
        block_on(self.admin().delete_records(&starts, &AdminOptions::new())).unwrap();
    }

    /// The offset that a group has committed in each partition, if any.
    pub fn committed(&self, group: &str, topic: &str) -> Vec<Option<i64>> {
        let consumer: BaseConsumer = self.config().set("group.id", group).create().unwrap();
        let mut asked = TopicPartitionList::new();
        asked.add_partition_range(topic, 0, self.bounds(topic).unwrap().len() as i32 - 1);
        // A new broker has no coordinator at first.
        let found = eventually("the group's coordinator answers", || {
            consumer.committed_offsets(asked.clone(), PATIENCE).ok()
        });
        found.elements().iter().map(|entry| entry.offset().to_raw().filter(|&at| at >= 0)).collect()
    }

    /// How the batches in the first segment of a topic's first partition are compressed.
    pub fn codecs(&self, topic: &str) -> BTreeSet<&'static str> {
        let path = self.folder.join(format!("data/{topic}-0/{}.log", "0".repeat(20)));
        let segment = std::fs::read(path).unwrap();
        let (mut rest, mut found) = (&segment[..], BTreeSet::new());
        // A batch opens with its offset and length, and its attributes end at byte 22.
        while let Some(head) = rest.get(..23) {
            found.insert(["none", "gzip", "snappy", "lz4", "zstd"][usize::from(head[22] & 7)]);
            let length = u32::from_be_bytes(head[8..12].try_into().unwrap());
            rest = rest.get(12 + length as usize..).unwrap_or_default();
        }
        found
    }

    pub fn producer(&self, transactional_id: Option<&str>) -> BaseProducer {
        self.producer_with(transactional_id.map(|id| ("transactional.id", id)).as_slice())
    }

    pub fn producer_with(&self, settings: &[(&str, &str)]) -> BaseProducer {
        let mut config = self.config();
        config.set("enable.idempotence", "true").set("partitioner", "murmur2_random");
        for &(key, value) in settings {
            config.set(key, value);
        }
        config.create().unwrap()
    }

    pub fn produce(&self, topic: &str, records: impl IntoIterator<Item = Record>) {
        Self::send(&self.producer(None), topic, records);
    }

    /// Each record with its partition, and its timestamp in milliseconds, which can't be 0.
    pub fn produce_at(&self, topic: &str, records: impl IntoIterator<Item = (i32, i64, Record)>) {
        let message = |(partition, millis, (key, value)): (i32, i64, Record)| {
            let (key, value) = (key.map(String::into_bytes), value.map(String::into_bytes));
            let at = Timestamp::CreateTime(millis);
            OwnedMessage::new(value, key, topic.to_owned(), at, partition, 0, None)
        };
        Self::deliver(&self.producer(None), records.into_iter().map(message));
    }

    pub fn send(producer: &BaseProducer, topic: &str, records: impl IntoIterator<Item = Record>) {
        for (key, value) in records {
            let mut record = BaseRecord::to(topic);
            (record.key, record.payload) = (key.as_deref(), value.as_deref());
            producer.send::<str, str>(record).map_err(|failure| failure.0).unwrap();
            producer.poll(Duration::ZERO);
        }
        producer.flush(PATIENCE).unwrap();
    }

    /// Returns once the records are acknowledged. Partition -1 leaves the choice to the key, and
    /// librdkafka takes a timestamp of 0 to mean now.
    pub fn deliver(producer: &BaseProducer, records: impl IntoIterator<Item = OwnedMessage>) {
        for given in records {
            let mut record = BaseRecord::to(given.topic());
            (record.key, record.payload) = (given.key(), given.payload());
            record.partition = Some(given.partition()).filter(|&partition| partition >= 0);
            record.timestamp = given.timestamp().to_millis();
            record.headers = given.headers().cloned();
            producer.send::<[u8], [u8]>(record).map_err(|failure| failure.0).unwrap();
        }
        // A flush would take 100 ms, however soon the broker answers.
        eventually("the records are acknowledged", || {
            producer.poll(Duration::from_millis(2));
            (producer.in_flight_count() == 0).then_some(())
        });
    }

    /// A topic's committed records, partition by partition.
    pub fn consume(&self, topic: &str) -> Vec<OwnedMessage> {
        let consumer: BaseConsumer = self
            .config()
            .set("group.id", "tests")
            .set("enable.auto.commit", "false")
            .set("isolation.level", "read_committed")
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "10")
            .create()
            .unwrap();
        let count =
            consumer.fetch_metadata(Some(topic), PATIENCE).unwrap().topics()[0].partitions().len();
        assert!(count > 0, "there is no topic {topic}");
        let mut unread: BTreeSet<_> = (0..count as i32).collect();
        let (mut from, mut records) = (TopicPartitionList::new(), Vec::new());
        for &partition in &unread {
            from.add_partition_offset(topic, partition, Offset::Beginning).unwrap();
        }
        consumer.assign(&from).unwrap();
        while !unread.is_empty() {
            match consumer.poll(PATIENCE).expect("the broker answers") {
                Ok(record) => records.push(record.detach()),
                Err(KafkaError::PartitionEOF(ended)) => unread.retain(|&other| other != ended),
                Err(error) => panic!("reading {topic}: {error}"),
            }
        }
        records.sort_by_key(|record| record.partition());
        records
    }

    /// The bytes of the values that a topic retains; `None` if it is trimmed meanwhile.
    pub fn retained_bytes(&self, topic: &str) -> Option<usize> {
        let consumer: BaseConsumer = self
            .config()
            .set("group.id", "tests")
            .set("auto.offset.reset", "error")
            .create()
            .unwrap();
        let (bounds, mut from) = (self.bounds(topic)?, TopicPartitionList::new());
        for (partition, (start, _)) in (0..).zip(&bounds) {
            from.add_partition_offset(topic, partition, Offset::Offset(*start)).unwrap();
        }
        consumer.assign(&from).unwrap();
        let records: i64 = bounds.iter().map(|(start, end)| end - start).sum();
        (0..records).map(|_| Some(consumer.poll(PATIENCE)?.ok()?.payload()?.len())).sum()
    }
}
