//! Asks the brokers for metadata and offsets, with a consumer that never consumes. What becomes of
//! its connections also explains the other clients' outages.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::metadata::{Metadata, MetadataTopic};
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{Offset as KafkaOffset, TopicPartitionList};
use weir_storage::log::Offset;
use weir_storage::{Error, Result};

use super::config::Config;
use super::rights::Action;
use super::witness::Witness;
use super::{
    RETRY, SHORT_TIMEOUT, TIMEOUT, c_name, code_of, failure, partition_list, requests, settled,
    whole,
};

/// How long a topic's number of partitions counts as recent.
const RECENT: Duration = Duration::from_secs(3);

pub struct Inspector {
    config: Config,
    client: BaseConsumer<Witness>,
    counts: Mutex<HashMap<String, (u32, Instant)>>,
}

impl Inspector {
    pub fn new(config: Config) -> Result<Self> {
        Ok(Self { client: config.inspector()?, config, counts: Mutex::default() })
    }

    /// Hands the witness the client's log and errors. Nothing else empties their queue.
    fn catch_up(&self) -> &Witness {
        let witness: &Witness = self.client.client().context();
        loop {
            let before = witness.events();
            if self.client.poll(Duration::ZERO).is_none() && witness.events() == before {
                return witness;
            }
        }
    }

    /// The cause, if this is how a client reports that it couldn't get through.
    pub fn outage(&self, code: Code) -> Option<Error> {
        let is_outage = matches!(
            code,
            Code::BrokerTransportFailure
                | Code::AllBrokersDown
                | Code::Resolve
                | Code::SSL
                | Code::Authentication
                | Code::OperationTimedOut
                | Code::MessageTimedOut
                | Code::TimedOutQueue
        );
        is_outage.then(|| Error::Unavailable(self.config.at_brokers(self.catch_up().account())))
    }

    /// The failure of a whole request.
    pub fn explain(&self, error: &KafkaError) -> Error {
        let message = self.config.at_brokers(error);
        match code_of(error) {
            Some(code) => self.outage(code).unwrap_or_else(|| failure(code, message)),
            None => Error::Unavailable(message),
        }
    }

    pub fn explain_for(&self, action: Action, topic: &str, code: Code) -> Error {
        self.outage(code).unwrap_or_else(|| action.failure(topic, code))
    }

    pub fn explain_for_topic(&self, action: Action, topic: &str, error: &KafkaError) -> Error {
        match code_of(error) {
            Some(code) => self.explain_for(action, topic, code),
            None => self.explain(error),
        }
    }

    pub fn metadata(&self, topic: Option<&str>, timeout: Duration) -> Result<Metadata> {
        let witness = self.catch_up();
        let timeout =
            if witness.has_been_answered() { timeout } else { timeout.min(SHORT_TIMEOUT) };
        let metadata = self.client.fetch_metadata(topic, timeout).map_err(|error| match error {
            KafkaError::MetadataFetch(Code::UnsupportedFeature) => Error::Unavailable(
                self.config.at_brokers("it has no topics to list. Is this a controller's port?"),
            ),
            other => self.explain(&other),
        })?;
        witness.note_answer();
        Ok(metadata)
    }

    /// A topic's partitions and the replicas of each, if there is such a topic.
    pub fn shape(&self, topic: &str, timeout: Duration) -> Result<Option<(u32, u16)>> {
        let deadline = Instant::now() + timeout;
        let is_new =
            |topic: &MetadataTopic| topic.error().map(Code::from) == Some(Code::LeaderNotAvailable);
        let mut metadata = self.metadata(Some(topic), timeout)?;
        while metadata.topics().iter().any(is_new) && Instant::now() < deadline {
            std::thread::sleep(RETRY);
            metadata = self.metadata(Some(topic), timeout)?;
        }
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
            Some(code) => Err(Action::LookUp.failure(topic, code)),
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
        let name = c_name(topic)?;
        let ask = || requests::topic_id(self.client.client(), &name).map_err(KafkaError::AdminOp);
        settled(SHORT_TIMEOUT, ask)
            .map_err(|error| self.explain_for_topic(Action::LookUp, topic, &error))
    }

    /// One offset for each partition, in one request to each leader.
    pub fn offsets<'a>(
        &self,
        partitions: impl Iterator<Item = (&'a str, u32)>,
        which: KafkaOffset,
        timeout: Duration,
    ) -> Result<Vec<Offset>> {
        let offset = |entry: &TopicPartitionListElem| match entry.offset() {
            KafkaOffset::Offset(offset) => Ok(offset),
            _ => Err(Error::Unavailable(format!("topic \"{}\" has no leader yet", entry.topic()))),
        };
        self.list_offsets(partitions, which, timeout)?.elements().iter().map(offset).collect()
    }

    /// For each partition, the offset of its first record from a time on, if it has one.
    pub fn offsets_at<'a>(
        &self,
        partitions: impl Iterator<Item = (&'a str, u32)>,
        millis: i64,
    ) -> Result<Vec<Option<Offset>>> {
        // The request takes the time in place of an offset, and gives negative ones other meanings.
        let found = self.list_offsets(partitions, KafkaOffset::Offset(millis.max(0)), TIMEOUT)?;
        let offset = |entry: &TopicPartitionListElem| match entry.offset() {
            KafkaOffset::Offset(offset) => Some(offset),
            _ => None,
        };
        Ok(found.elements().iter().map(offset).collect())
    }

    fn list_offsets<'a>(
        &self,
        partitions: impl Iterator<Item = (&'a str, u32)>,
        which: KafkaOffset,
        timeout: Duration,
    ) -> Result<TopicPartitionList> {
        let asked = partition_list(partitions.map(|(topic, partition)| (topic, partition, which)))?;
        let ask = || self.client.offsets_for_times(asked.clone(), timeout).and_then(whole);
        settled(timeout, ask).map_err(|error| self.explain(&error))
    }
}
