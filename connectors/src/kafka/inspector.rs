//! Asks the brokers for metadata and offsets, with a consumer that never consumes.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::Offset as KafkaOffset;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::metadata::Metadata;
use rdkafka::topic_partition_list::TopicPartitionListElem;
use weir_storage::log::Offset;
use weir_storage::{Error, Result};

use super::config::Config;
use super::{SHORT_TIMEOUT, failure, identity, partition_list};

/// How long a topic's number of partitions counts as recent.
const RECENT: Duration = Duration::from_secs(3);

pub struct Inspector {
    config: Config,
    client: BaseConsumer,
    counts: Mutex<HashMap<String, (u32, Instant)>>,
}

impl Inspector {
    pub fn new(config: Config) -> Result<Self> {
        Ok(Self { client: config.inspector()?, config, counts: Mutex::default() })
    }

    pub fn metadata(&self, topic: Option<&str>, timeout: Duration) -> Result<Metadata> {
        // Nothing else empties this client's queue of connection errors.
        while self.client.poll(Duration::ZERO).is_some() {}
        self.client.fetch_metadata(topic, timeout).map_err(|error| self.config.explain(&error))
    }

    /// A topic's partitions and the replicas of each, if there is such a topic.
    pub fn shape(&self, topic: &str, timeout: Duration) -> Result<Option<(u32, u16)>> {
        let metadata = self.metadata(Some(topic), timeout)?;
        self.counts.lock().remove(topic);
        let Some(found) = metadata.topics().first() else { return Ok(None) };
        match found.error().map(Code::from) {
            None => {
                let count = found.partitions().len() as u32;
                let replicas = found.partitions().first().map_or(0, |first| first.replicas().len());
                self.counts.lock().insert(topic.to_owned(), (count, Instant::now()));
                Ok(Some((count, replicas as u16)))
            }
            Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => Ok(None),
            Some(code) => Err(failure(code, format!("topic \"{topic}\": {code}"))),
        }
    }

    pub fn partitions(&self, topic: &str, timeout: Duration) -> Result<Option<u32>> {
        Ok(self.shape(topic, timeout)?.map(|shape| shape.0))
    }

    /// As the topic was a few seconds ago at most.
    pub fn recent_partitions(&self, topic: &str) -> Result<Option<u32>> {
        let known = self.counts.lock().get(topic).copied();
        match known {
            Some((count, at)) if at.elapsed() < RECENT => Ok(Some(count)),
            _ => self.partitions(topic, SHORT_TIMEOUT),
        }
    }

    pub fn topic_id(&self, topic: &str) -> Result<u128> {
        identity::topic_id(self.client.client(), topic)
    }

    /// One offset for each partition, in one request to each leader.
    pub fn offsets<'a>(
        &self,
        partitions: impl Iterator<Item = (&'a str, u32)>,
        which: KafkaOffset,
        timeout: Duration,
    ) -> Result<Vec<Offset>> {
        let asked = partition_list(partitions.map(|(topic, partition)| (topic, partition, which)))?;
        let found = self.client.offsets_for_times(asked, timeout);
        let found = found.map_err(|error| self.config.explain(&error))?;
        let offset = |entry: &TopicPartitionListElem| {
            entry.error().map_err(|error| self.config.explain(&error))?;
            match entry.offset() {
                KafkaOffset::Offset(offset) => Ok(offset),
                _ => Err(Error::Unavailable(format!(
                    "topic \"{}\" has no leader yet",
                    entry.topic()
                ))),
            }
        };
        found.elements().iter().map(offset).collect()
    }
}
