//! Apache Kafka as a [`Log`], through librdkafka.

mod config;
mod identity;
mod producer;
mod reader;

use std::ops::Range;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;
use rdkafka::{Offset as KafkaOffset, TopicPartitionList};
use weir_storage::log::{Offset, Reader, Record, Retention};
use weir_storage::{Error, Log, Result};

use self::config::Config;
use self::producer::Producer;
use self::reader::KafkaReader;

const TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(20);
const MAX_REPLICAS: usize = 3;

/// The settings without which a broker would lose records that a commit relies on.
const KEEP_FOREVER: [(&str, &str); 4] = [
    ("cleanup.policy", "delete"),
    ("retention.ms", "-1"),
    ("retention.bytes", "-1"),
    ("unclean.leader.election.enable", "false"),
];
/// A broker frees trimmed records a whole segment at a time.
const SMALL_SEGMENTS: (&str, &str) = ("segment.bytes", "16777216");
/// Room for the largest block, whatever the broker's default.
const LARGE_MESSAGES: (&str, &str) = ("max.message.bytes", "1048588");

pub struct KafkaLog {
    config: Config,
    admin: AdminClient<DefaultClientContext>,
    /// Asks for metadata and offsets; it never consumes.
    inspector: BaseConsumer,
    producer: Producer,
}

impl KafkaLog {
    /// Makes the clients, which connect on first use. Each reader and the producer may buffer
    /// about `queue_bytes`.
    pub fn new(brokers: &str, properties: &[(String, String)], queue_bytes: usize) -> Result<Self> {
        let config = Config::new(brokers, properties, queue_bytes)?;
        let (admin, inspector) = (config.admin()?, config.inspector()?);
        Ok(Self { admin, inspector, producer: Producer::new(config.clone())?, config })
    }

    fn metadata(&self, topic: Option<&str>) -> Result<Metadata> {
        // Nothing else empties this client's queue of connection errors.
        while self.inspector.poll(Duration::ZERO).is_some() {}
        self.inspector.fetch_metadata(topic, TIMEOUT).map_err(|error| self.config.explain(&error))
    }

    fn offsets(&self, topic: &str, partitions: u32, which: KafkaOffset) -> Result<Vec<Offset>> {
        let asked = partition_list(topic, (0..partitions).map(|partition| (partition, which)))?;
        let found = self.inspector.offsets_for_times(asked, TIMEOUT);
        let found = found.map_err(|error| self.config.explain(&error))?;
        let offset = |entry: &rdkafka::topic_partition_list::TopicPartitionListElem| {
            entry.error().map_err(|error| self.config.explain(&error))?;
            match entry.offset() {
                KafkaOffset::Offset(offset) => Ok(offset),
                _ => Err(Error::Unavailable(format!("topic \"{topic}\" has no leader yet"))),
            }
        };
        found.elements().iter().map(offset).collect()
    }

    fn create(&self, topic: &str, partitions: u32, retention: Retention) -> Result<()> {
        let replicas = match retention {
            Retention::Forever => {
                self.metadata(Some(topic))?.brokers().len().min(MAX_REPLICAS) as i32
            }
            _ => -1,
        };
        let mut new = NewTopic::new(topic, partitions as i32, TopicReplication::Fixed(replicas));
        new.config = match retention {
            Retention::Default => Vec::new(),
            Retention::Compacted => vec![("cleanup.policy", "compact")],
            Retention::Forever => [&KEEP_FOREVER[..], &[SMALL_SEGMENTS, LARGE_MESSAGES]].concat(),
        };
        let results = block_on(self.admin.create_topics([&new], &admin_options()));
        match results.map_err(|error| self.config.explain(&error))?.pop() {
            Some(Err((_, code))) if code != Code::TopicAlreadyExists => {
                return Err(failure(code, format!("cannot create topic \"{topic}\": {code}")));
            }
            _ => {}
        }
        // The brokers learn of a new topic, and elect its leaders, a moment later.
        let deadline = Instant::now() + TIMEOUT;
        while let Err(error) = self.bounds(topic) {
            if Instant::now() > deadline {
                return Err(Error::Unavailable(error.to_string()));
            }
            std::thread::sleep(RETRY);
        }
        Ok(())
    }

    fn check_keeps_forever(&self, topic: &str) -> Result<()> {
        let asked = [ResourceSpecifier::Topic(topic)];
        let described = block_on(self.admin.describe_configs(&asked, &admin_options()));
        for resource in described.map_err(|error| self.config.explain(&error))? {
            let resource = resource
                .map_err(|code| failure(code, format!("cannot describe \"{topic}\": {code}")))?;
            for (name, wanted) in KEEP_FOREVER {
                let found = resource.get(name).and_then(|entry| entry.value.as_deref());
                if let Some(found) = found.filter(|found| *found != wanted) {
                    return Err(Error::Mismatch(format!(
                        "topic \"{topic}\" has {name}={found}, so the broker could discard \
                         committed state. Set {name}={wanted} on it"
                    )));
                }
            }
        }
        Ok(())
    }
}

impl Log for KafkaLog {
    fn topics(&self) -> Result<Vec<String>> {
        Ok(self.metadata(None)?.topics().iter().map(|topic| topic.name().to_owned()).collect())
    }

    fn partitions(&self, topic: &str) -> Result<Option<u32>> {
        let metadata = self.metadata(Some(topic))?;
        let Some(found) = metadata.topics().first() else { return Ok(None) };
        match found.error().map(Code::from) {
            None => Ok(Some(found.partitions().len() as u32)),
            Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => Ok(None),
            Some(code) => Err(failure(code, format!("topic \"{topic}\": {code}"))),
        }
    }

    fn topic_id(&self, topic: &str) -> Result<u128> {
        identity::topic_id(self.inspector.client(), topic)
    }

    fn ensure_topic(&self, topic: &str, partitions: u32, retention: Retention) -> Result<()> {
        match self.partitions(topic)? {
            None => self.create(topic, partitions, retention),
            Some(_) if retention == Retention::Forever => self.check_keeps_forever(topic),
            Some(_) => Ok(()),
        }
    }

    fn bounds(&self, topic: &str) -> Result<Vec<Range<Offset>>> {
        let missing = || Error::Rejected(format!("topic \"{topic}\" does not exist"));
        let partitions = self.partitions(topic)?.ok_or_else(missing)?;
        let starts = self.offsets(topic, partitions, KafkaOffset::Beginning)?;
        let ends = self.offsets(topic, partitions, KafkaOffset::End)?;
        Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end).collect())
    }

    fn append(&self, topic: &str, records: &[Record]) -> Result<Vec<Option<(u32, Offset)>>> {
        self.producer.append(topic, records)
    }

    fn reader(&self, topic: &str, from: &[(u32, Offset)]) -> Result<Box<dyn Reader>> {
        Ok(Box::new(KafkaReader::open(&self.config, topic, from)?))
    }

    fn trim(&self, topic: &str, before: &[(u32, Offset)]) -> Result<()> {
        let asked = offset_list(topic, before)?;
        let done = block_on(self.admin.delete_records(&asked, &admin_options()));
        let done = done.and_then(|done| done.elements().iter().try_for_each(|entry| entry.error()));
        done.map_err(|error| self.config.explain(&error))
    }
}

fn admin_options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT))
}

fn offset_list(topic: &str, offsets: &[(u32, Offset)]) -> Result<TopicPartitionList> {
    partition_list(
        topic,
        offsets.iter().map(|&(partition, at)| (partition, KafkaOffset::Offset(at))),
    )
}

fn partition_list(
    topic: &str,
    offsets: impl Iterator<Item = (u32, KafkaOffset)>,
) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        let added = list.add_partition_offset(topic, partition as i32, offset);
        added.map_err(|error: KafkaError| Error::Rejected(error.to_string()))?;
    }
    Ok(list)
}

/// Tells a refusal, which asking again won't change, from an outage.
fn failure(code: Code, message: String) -> Error {
    match code {
        Code::TopicAuthorizationFailed
        | Code::ClusterAuthorizationFailed
        | Code::InvalidTopic
        | Code::InvalidPartitions
        | Code::InvalidReplicationFactor
        | Code::InvalidConfig
        | Code::InvalidRecord
        | Code::PolicyViolation
        | Code::MessageSizeTooLarge
        | Code::MessageBatchTooLarge
        | Code::BadCompression
        | Code::BadMessage
        | Code::NotImplemented => Error::Rejected(message),
        _ => Error::Unavailable(message),
    }
}
