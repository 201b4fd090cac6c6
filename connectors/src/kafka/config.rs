//! librdkafka's settings: Weir's defaults, then the user's, but for those that its guarantees
//! rest on.

use std::fmt::Display;

use rdkafka::ClientConfig;
use rdkafka::admin::AdminClient;
use rdkafka::client::DefaultClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::KafkaError;
use weir_storage::{Error, Result};

use super::sender::Sender;
use super::witness::Witness;

/// The most that Kafka adds to a record.
const RECORD_OVERHEAD: usize = 36;

/// The shortest session that brokers allow by default.
const SESSION_MS: &str = "6000";

const FIXED_FOR_CONSUMERS: [(&str, &str); 6] = [
    ("isolation.level", "read_committed"),
    ("auto.offset.reset", "error"),
    ("enable.partition.eof", "true"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("allow.auto.create.topics", "false"),
];
const FIXED_FOR_PRODUCERS: [(&str, &str); 3] =
    [("enable.idempotence", "true"), ("acks", "all"), ("delivery.report.only.error", "false")];
/// librdkafka would fetch a larger answer again and again, and report nothing.
const ANY_ANSWER: (&str, &str) = ("receive.message.max.bytes", "2147483647");
const ALSO_FIXED: [&str; 5] = [
    "bootstrap.servers",
    "metadata.broker.list",
    "request.required.acks",
    "transactional.id",
    ANY_ANSWER.0,
];
const FILES: [&str; 5] = [
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.crl.location",
    "ssl.key.location",
    "ssl.keystore.location",
];

#[derive(Clone)]
pub struct Config {
    brokers: String,
    properties: Vec<(String, String)>,
    queue_kib: String,
}

impl Config {
    pub fn new(brokers: &str, properties: &[(String, String)], queue_bytes: usize) -> Result<Self> {
        let fixed = FIXED_FOR_CONSUMERS.iter().chain(&FIXED_FOR_PRODUCERS).map(|entry| entry.0);
        if let Some(key) =
            fixed.chain(ALSO_FIXED).find(|key| properties.iter().any(|p| p.0 == *key))
        {
            return Err(Error::Rejected(format!("-X {key} can't be set: Weir sets it itself")));
        }
        // OpenSSL would say only "system lib". The value isn't shown: it may be the key itself.
        for (key, path) in properties.iter().filter(|p| FILES.contains(&&*p.0) && p.1 != "probe") {
            std::fs::File::open(path).map_err(|error| {
                Error::Rejected(format!("-X {key}: cannot open the file: {error}"))
            })?;
        }
        let queue_kib = (queue_bytes >> 10).max(2048).to_string();
        Ok(Self { brokers: brokers.to_owned(), properties: properties.to_vec(), queue_kib })
    }

    pub(super) fn given(&self, key: &str) -> Option<&str> {
        self.properties.iter().rfind(|property| property.0 == key).map(|property| &*property.1)
    }

    fn client(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set("client.id", "weir");
        config.set("reconnect.backoff.max.ms", "1000").set("socket.nagle.disable", "true");
        config.set("socket.keepalive.enable", "true").set("enable.metrics.push", "false");
        for (key, value) in defaults {
            config.set(*key, *value);
        }
        config.extend(self.properties.iter().cloned());
        // Weir reports an outage itself, once, where librdkafka would for every attempt.
        let debugging = config.get("debug").is_some();
        config.set_log_level(if debugging {
            RDKafkaLogLevel::Debug
        } else {
            RDKafkaLogLevel::Critical
        });
        config
    }

    pub fn admin(&self) -> Result<AdminClient<DefaultClientContext>> {
        self.client(&[]).create().map_err(refusal)
    }

    pub fn inspector(&self) -> Result<BaseConsumer<Witness>> {
        let mut config = self.client(&FIXED_FOR_CONSUMERS);
        if config.get("debug").is_none() {
            // A connection that the broker closes is logged at this level.
            config.set_log_level(RDKafkaLogLevel::Info);
        }
        config.create_with_context(Witness::default()).map_err(refusal)
    }

    pub fn consumer(&self) -> Result<BaseConsumer> {
        let tuning = [
            // librdkafka wants a group even for partitions that are assigned by hand.
            ("group.id", "weir"),
            ("fetch.wait.max.ms", "200"),
            ("fetch.queue.backoff.ms", "2"),
            ("fetch.error.backoff.ms", "100"),
            ("queued.max.messages.kbytes", &self.queue_kib),
            ANY_ANSWER,
        ];
        self.client(&[&tuning[..], &FIXED_FOR_CONSUMERS].concat()).create().map_err(refusal)
    }

    /// A consumer that joins `group` as `name`.
    pub fn member<C: ConsumerContext>(
        &self,
        group: &str,
        name: &str,
        context: C,
    ) -> Result<BaseConsumer<C>> {
        let session = self.given("session.timeout.ms").unwrap_or(SESSION_MS);
        let tuning = [
            ("session.timeout.ms", session),
            // Members learn of a rebalance from their heartbeats.
            ("heartbeat.interval.ms", "250"),
            // This is also how long a request to join may go unanswered: minutes, by default.
            ("max.poll.interval.ms", session),
        ];
        let mut config = self.client(&[&tuning[..], &FIXED_FOR_CONSUMERS].concat());
        config.set("group.id", group).set("client.id", name).set("group.protocol", "classic");
        config.set("partition.assignment.strategy", "cooperative-sticky");
        // A static member would keep its place after it has left.
        config.remove("group.instance.id");
        config.create_with_context(context).map_err(refusal)
    }

    pub fn producer(&self) -> Result<Sender> {
        self.sender(&[("linger.ms", "0")])
    }

    pub fn transactional(&self, id: &str) -> Result<Sender> {
        // The setting has two names, and the default must not compete with the user's choice.
        let chosen = self.given("compression.codec").is_some();
        self.sender(&[
            ("transactional.id", id),
            ("allow.auto.create.topics", "false"),
            ("linger.ms", "5"),
            // librdkafka visits each record several times, so they should stay in the CPU's cache.
            ("queue.buffering.max.messages", "32768"),
            (if chosen { "compression.codec" } else { "compression.type" }, "lz4"),
        ])
    }

    fn sender(&self, settings: &[(&str, &str)]) -> Result<Sender> {
        let tuning = [
            ("partitioner", "murmur2_random"),
            ("message.timeout.ms", "15000"),
            ("queue.buffering.max.kbytes", &self.queue_kib),
        ];
        let config = self.client(&[&tuning[..], settings, &FIXED_FOR_PRODUCERS].concat());
        Sender::new(&config).map_err(refusal)
    }

    /// The most bytes of key and value that a producer will send in a record.
    pub fn record_limit(&self) -> usize {
        let given = self.given("message.max.bytes");
        let limit: usize = given.and_then(|bytes| bytes.parse().ok()).unwrap_or(1_000_000);
        limit.saturating_sub(RECORD_OVERHEAD)
    }

    pub fn check_sizes(&self, mut sizes: impl Iterator<Item = usize>) -> Result<()> {
        let limit = self.record_limit();
        match sizes.find(|&size| size > limit) {
            Some(size) => Err(Error::Rejected(format!(
                "a record of {} bytes exceeds message.max.bytes",
                size + RECORD_OVERHEAD
            ))),
            None => Ok(()),
        }
    }

    pub fn at_brokers(&self, problem: impl Display) -> String {
        format!("Kafka at {}: {problem}", self.brokers)
    }
}

fn refusal(error: KafkaError) -> Error {
    match error {
        // The error's own text ends with the value, which may be a secret.
        KafkaError::ClientConfig(_, why, key, _) => Error::Rejected(format!("-X {key}: {why}")),
        KafkaError::ClientCreation(why) if why.contains("SASL mechanism") => Error::Rejected(
            "set -X sasl.mechanism to PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512".to_owned(),
        ),
        KafkaError::ClientCreation(why)
            if why.contains("key values mismatch") || why.contains("Private key check") =>
        {
            Error::Rejected("-X ssl.key.location is not the key of ssl.certificate.location".into())
        }
        KafkaError::ClientCreation(why) => Error::Rejected(format!("-X: {why}")),
        other => Error::Rejected(other.to_string()),
    }
}
