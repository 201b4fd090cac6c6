//! Apache Kafka as a [`Log`], through librdkafka.

mod config;
mod coordinators;
mod group;
mod inspector;
mod layout;
mod producer;
mod reader;
mod requests;
mod rights;
mod sender;
mod transactor;
mod witness;

pub use group::{Group, Member, Membership};

use std::ffi::CString;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, ConfigResource, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{Offset as KafkaOffset, TopicPartitionList};
use weir_storage::log::{Offset, Reader, Record, Retention, TopicSpec, Transactor};
use weir_storage::{Error, Log, Result};

use self::config::Config;
use self::coordinators::Coordinators;
use self::inspector::Inspector;
use self::producer::Producer;
use self::reader::KafkaReader;
use self::rights::{Action, denied};
use self::transactor::KafkaTransactor;

const TIMEOUT: Duration = Duration::from_secs(10);
/// For what is asked often, or asked while something else waits.
const SHORT_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(20);
const MAX_REPLICAS: usize = 3;

/// The settings without which a broker would lose records that a commit relies on.
const KEEP_FOREVER: [(&str, &str); 4] = [
    ("cleanup.policy", "delete"),
    ("retention.ms", "-1"),
    ("retention.bytes", "-1"),
    ("unclean.leader.election.enable", "false"),
];
/// Kafka 4 would refuse a record whose event time is over an hour ahead, and hold up its sink.
const ANY_TIMESTAMP: (&str, &str) = ("message.timestamp.after.max.ms", "9223372036854775807");
/// A broker frees trimmed records a whole segment at a time.
const SMALL_SEGMENTS: (&str, &str) = ("segment.bytes", "16777216");
/// Room for the largest block, whatever the broker's default.
const LARGE_MESSAGES: (&str, &str) = ("max.message.bytes", "1048588");

pub struct KafkaLog {
    config: Config,
    admin: AdminClient<DefaultClientContext>,
    coordinators: Coordinators,
    inspector: Arc<Inspector>,
    producer: Producer,
}

impl KafkaLog {
    /// Makes the clients, which connect on first use. Each reader, each transactor and the
    /// producer may buffer about `queue_bytes`.
    pub fn new(brokers: &str, properties: &[(String, String)], queue_bytes: usize) -> Result<Self> {
        let config = Config::new(brokers, properties, queue_bytes)?;
        let (admin, inspector) = (config.admin()?, Arc::new(Inspector::new(config.clone())?));
        let producer = Producer::new(config.clone(), inspector.clone())?;
        let coordinators = Coordinators::new(config.clone());
        Ok(Self { config, admin, coordinators, inspector, producer })
    }

    /// The consumer group `name`, whose leader is the member that has `topic`'s one partition.
    pub fn group(&self, name: &str, topic: &str) -> Result<Group> {
        c_name(name)?;
        Ok(Group::new(name, topic, self.config.clone(), self.inspector.clone()))
    }

    fn create(&self, topic: &str, spec: &TopicSpec) -> Result<()> {
        let replicas = match (spec.replicas, spec.retention) {
            (Some(replicas), _) => replicas.into(),
            (None, Retention::Forever) => {
                self.inspector.metadata(Some(topic), TIMEOUT)?.brokers().len().min(MAX_REPLICAS)
                    as i32
            }
            (None, _) => -1,
        };
        let lifetime;
        let mut new =
            NewTopic::new(topic, spec.partitions as i32, TopicReplication::Fixed(replicas));
        new.config = match spec.retention {
            Retention::Default => Vec::new(),
            Retention::Compacted => vec![("cleanup.policy", "compact")],
            Retention::Forever => [&KEEP_FOREVER[..], &[SMALL_SEGMENTS, LARGE_MESSAGES]].concat(),
            Retention::For { millis, compacted } => {
                lifetime = millis.to_string();
                let policy = if compacted { "compact,delete" } else { "delete" };
                vec![("cleanup.policy", policy), ("retention.ms", lifetime.as_str())]
            }
        };
        let attempt = |new: &NewTopic| {
            block_on(self.admin.create_topics([new], &admin_options()))
                .map(|mut results| results.pop())
                .map_err(|error| self.inspector.explain(&error))
        };
        new.config.push(ANY_TIMESTAMP);
        let outcome = match attempt(&new)? {
            // A broker that is too old to know the setting has no such limit.
            Some(Err((_, Code::InvalidConfig | Code::PolicyViolation))) => {
                new.config.pop();
                attempt(&new)?
            }
            outcome => outcome,
        };
        match outcome {
            Some(Err((_, code))) if code != Code::TopicAlreadyExists => {
                Err(Action::Create.failure(topic, code))
            }
            _ => soon(|| self.bounds(topic).map(drop)),
        }
    }

    fn settings(&self, topic: &str) -> Result<ConfigResource> {
        let asked = [ResourceSpecifier::Topic(topic)];
        let found = settled(SHORT_TIMEOUT, || {
            let mut found = block_on(self.admin.describe_configs(&asked, &admin_options()))?;
            found.pop().unwrap_or(Err(Code::UnknownTopic)).map_err(KafkaError::AdminOp)
        });
        found.map_err(|error| self.inspector.explain_for_topic(Action::LookUp, topic, &error))
    }

    fn check_keeps_forever(&self, topic: &str) -> Result<()> {
        let settings = self.settings(topic)?;
        if settings.entries.is_empty() {
            let why = denied("DescribeConfigs on it");
            tracing::warn!("cannot check that topic \"{topic}\" keeps its records: {why}");
        }
        for (name, wanted) in KEEP_FOREVER {
            if let Some(found) = setting(&settings, name).filter(|found| *found != wanted) {
                return Err(Error::Mismatch(format!(
                    "topic \"{topic}\" has {name}={found}, so the broker could discard \
                     committed state. Set {name}={wanted} on it"
                )));
            }
        }
        Ok(())
    }
}

impl Log for KafkaLog {
    fn topics(&self) -> Result<Vec<String>> {
        let metadata = self.inspector.metadata(None, TIMEOUT)?;
        Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect())
    }

    fn partitions(&self, topic: &str) -> Result<Option<u32>> {
        self.inspector.partitions(topic, TIMEOUT)
    }

    fn topic_id(&self, topic: &str) -> Result<u128> {
        self.inspector.topic_id(topic)
    }

    fn ensure_topic(&self, topic: &str, spec: &TopicSpec) -> Result<()> {
        match self.partitions(topic)? {
            None => self.create(topic, spec),
            Some(_) if spec.retention == Retention::Forever => self.check_keeps_forever(topic),
            Some(_) => Ok(()),
        }
    }

    fn describe(&self, topic: &str) -> Result<Option<TopicSpec>> {
        let Some((partitions, replicas)) = self.inspector.shape(topic, TIMEOUT)? else {
            return Ok(None);
        };
        let settings = self.settings(topic)?;
        let policy = setting(&settings, "cleanup.policy").unwrap_or_default();
        let millis = setting(&settings, "retention.ms").and_then(|millis| millis.parse().ok());
        let retention = match (policy.contains("compact"), millis) {
            (true, _) if !policy.contains("delete") => Retention::Compacted,
            (compacted, Some(millis)) => Retention::For { millis, compacted },
            // The settings are hidden from this user.
            (_, None) => Retention::Default,
        };
        Ok(Some(TopicSpec { partitions, replicas: Some(replicas), retention }))
    }

    fn delete_topic(&self, topic: &str) -> Result<()> {
        let results = block_on(self.admin.delete_topics(&[topic], &admin_options()));
        if let Some(Err((_, code))) = results.map_err(|error| self.inspector.explain(&error))?.pop()
            && code != Code::UnknownTopicOrPartition
        {
            return Err(Action::Delete.failure(topic, code));
        }
        self.producer.reset()?;
        soon(|| match self.partitions(topic)? {
            None => Ok(()),
            Some(_) => Err(Error::Unavailable(format!("topic \"{topic}\" is still being deleted"))),
        })
    }

    fn bounds(&self, topic: &str) -> Result<Vec<Range<Offset>>> {
        let count = self.partitions(topic)?.ok_or_else(|| missing(topic))?;
        let partitions = (0..count).map(|partition| (topic, partition));
        let starts = self.inspector.offsets(partitions.clone(), KafkaOffset::Beginning, TIMEOUT)?;
        let ends = self.inspector.offsets(partitions, KafkaOffset::End, TIMEOUT)?;
        Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end).collect())
    }

    fn ends(&self, topic: &str) -> Result<Vec<Offset>> {
        let count = self.inspector.recent_partitions(topic)?.ok_or_else(|| missing(topic))?;
        let partitions = (0..count).map(|partition| (topic, partition));
        self.inspector.offsets(partitions, KafkaOffset::End, SHORT_TIMEOUT)
    }

    fn offsets_at(&self, topic: &str, millis: i64) -> Result<Vec<Offset>> {
        // The ends come first, so that a record which arrives meanwhile isn't passed over.
        let count = self.partitions(topic)?.ok_or_else(|| missing(topic))?;
        let partitions = (0..count).map(|partition| (topic, partition));
        let ends = self.inspector.offsets(partitions.clone(), KafkaOffset::End, TIMEOUT)?;
        let firsts = self.inspector.offsets_at(partitions, millis)?;
        Ok(firsts.into_iter().zip(ends).map(|(first, end)| first.unwrap_or(end)).collect())
    }

    fn show_positions(&self, group: &str, topic: &str, positions: &[Offset]) -> Result<()> {
        if positions.is_empty() {
            return Ok(());
        }
        let numbered: Vec<_> = (0..).zip(positions.iter().copied()).collect();
        let (name, offsets) = (c_name(group)?, offset_list(topic, &numbered)?);
        let committed = self
            .coordinators
            .ask(TIMEOUT, |client, wait| requests::commit_offsets(client, &name, &offsets, wait))?;
        committed.map_err(|code| {
            let message = |why: &str| format!("cannot commit to consumer group \"{group}\": {why}");
            match code {
                Code::GroupAuthorizationFailed => Error::Rejected(message(&denied("Read on it"))),
                Code::TopicAuthorizationFailed => Action::Read.failure(topic, code),
                Code::UnknownMemberId => Error::Rejected(message("a consumer has joined it")),
                _ => {
                    let plain = || failure(code, message(&code.to_string()));
                    self.inspector.outage(code).unwrap_or_else(plain)
                }
            }
        })
    }

    fn record_limit(&self) -> usize {
        self.config.record_limit()
    }

    fn transactor(&self, id: &str) -> Result<Box<dyn Transactor>> {
        Ok(Box::new(KafkaTransactor::open(self.config.clone(), self.inspector.clone(), id)?))
    }

    fn append(&self, topic: &str, records: &[Record]) -> Result<Vec<Option<(u32, Offset)>>> {
        self.producer.append(topic, records)
    }

    fn reader(&self, topic: &str, from: &[(u32, Offset)]) -> Result<Box<dyn Reader>> {
        Ok(Box::new(KafkaReader::open(&self.config, topic, from)?))
    }

    fn trim(&self, topic: &str, before: &[(u32, Offset)]) -> Result<()> {
        let asked = offset_list(topic, before)?;
        let done = settled(SHORT_TIMEOUT, || {
            block_on(self.admin.delete_records(&asked, &admin_options())).and_then(whole)
        });
        done.map(drop)
            .map_err(|error| self.inspector.explain_for_topic(Action::Trim, topic, &error))
    }
}

fn admin_options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT))
}

/// Retries until the brokers have learnt of a change, which takes them a moment.
fn soon(check: impl Fn() -> Result<()>) -> Result<()> {
    let deadline = Instant::now() + TIMEOUT;
    while let Err(error) = check() {
        if Instant::now() > deadline {
            return Err(Error::Unavailable(error.to_string()));
        }
        std::thread::sleep(RETRY);
    }
    Ok(())
}

/// Asks again, for up to `patience`, while a broker answers as it does just after a topic has been
/// made or a partition's leader has changed.
fn settled<T>(patience: Duration, ask: impl Fn() -> KafkaResult<T>) -> KafkaResult<T> {
    let deadline = Instant::now() + patience;
    loop {
        let answer = ask();
        let is_passing = matches!(
            answer.as_ref().err().and_then(code_of),
            Some(
                Code::NotLeaderForPartition
                    | Code::LeaderNotAvailable
                    | Code::ReplicaNotAvailable
                    | Code::OffsetNotAvailable
                    | Code::FencedLeaderEpoch
                    | Code::UnknownLeaderEpoch
                    | Code::UnknownTopicOrPartition
                    | Code::UnknownPartition
            )
        );
        if !is_passing || Instant::now() > deadline {
            return answer;
        }
        std::thread::sleep(RETRY);
    }
}

fn setting<'a>(settings: &'a ConfigResource, name: &str) -> Option<&'a str> {
    settings.get(name)?.value.as_deref()
}

fn c_name(name: &str) -> Result<CString> {
    CString::new(name).map_err(|error| Error::Rejected(error.to_string()))
}

fn offset_list(topic: &str, offsets: &[(u32, Offset)]) -> Result<TopicPartitionList> {
    partition_list(
        offsets.iter().map(|&(partition, at)| (topic, partition, KafkaOffset::Offset(at))),
    )
}

fn partition_list<'a>(
    offsets: impl Iterator<Item = (&'a str, u32, KafkaOffset)>,
) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (topic, partition, offset) in offsets {
        let added = list.add_partition_offset(topic, partition as i32, offset);
        added.map_err(|error: KafkaError| Error::Rejected(error.to_string()))?;
    }
    Ok(list)
}

/// An answer, unless it has an error for some partition.
fn whole(answer: TopicPartitionList) -> KafkaResult<TopicPartitionList> {
    answer.elements().iter().try_for_each(|entry| entry.error())?;
    Ok(answer)
}

fn check(code: RDKafkaRespErr) -> Result<(), Code> {
    match Code::from(code) {
        Code::NoError => Ok(()),
        code => Err(code),
    }
}

fn code_of(error: &KafkaError) -> Option<Code> {
    match error {
        KafkaError::AdminOp(code) => Some(*code),
        other => other.rdkafka_error_code(),
    }
}

fn missing(topic: &str) -> Error {
    Error::Rejected(format!("topic \"{topic}\" does not exist"))
}

/// Tells a refusal, which asking again won't change, from an outage.
fn failure(code: Code, message: String) -> Error {
    let general = matches!(
        code,
        Code::ClusterAuthorizationFailed
            | Code::InvalidPartitions
            | Code::InvalidReplicationFactor
            | Code::InvalidConfig
            | Code::TopicDeletionDisabled
            | Code::BadCompression
            | Code::BadMessage
            | Code::NotImplemented
    );
    if general || is_refusal(code) { Error::Rejected(message) } else { Error::Unavailable(message) }
}

/// Whether this is one topic's refusal of what was sent to it.
fn is_refusal(code: Code) -> bool {
    matches!(
        code,
        Code::TopicAuthorizationFailed
            | Code::InvalidTopic
            | Code::InvalidRecord
            | Code::InvalidDifferentRecord
            | Code::InvalidTimestamp
            | Code::PolicyViolation
            | Code::MessageSizeTooLarge
            | Code::MessageBatchTooLarge
    )
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// How often a request is made that fails with `code` the first three times.
    fn attempts(patience: Duration, code: Code) -> (usize, bool) {
        let count = Cell::new(0);
        let answer = settled(patience, || match count.replace(count.get() + 1) {
            0..3 => Err(KafkaError::MetadataFetch(code)),
            _ => Ok(()),
        });
        (count.get(), answer.is_ok())
    }

    #[test]
    fn a_leader_that_is_not_ready_is_asked_again_and_a_refusal_stands() {
        assert_eq!(attempts(TIMEOUT, Code::NotLeaderForPartition), (4, true));
        assert_eq!(attempts(TIMEOUT, Code::TopicAuthorizationFailed), (1, false));
        assert!(!attempts(Duration::ZERO, Code::NotLeaderForPartition).1);
    }
}
