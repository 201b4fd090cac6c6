//! librdkafka's settings: Weir's defaults, then the user's, but for those that its guarantees
//! rest on.

use rdkafka::ClientConfig;
use rdkafka::admin::AdminClient;
use rdkafka::client::DefaultClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::BaseConsumer;
use rdkafka::error::KafkaError;
use rdkafka::producer::{ProducerContext, ThreadedProducer};
use weir_storage::{Error, Result};

use super::failure;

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
const ALSO_FIXED: [&str; 4] =
    ["bootstrap.servers", "metadata.broker.list", "request.required.acks", "transactional.id"];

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
        let queue_kib = (queue_bytes >> 10).max(2048).to_string();
        Ok(Self { brokers: brokers.to_owned(), properties: properties.to_vec(), queue_kib })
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

    pub fn inspector(&self) -> Result<BaseConsumer> {
        self.client(&FIXED_FOR_CONSUMERS).create().map_err(refusal)
    }

    pub fn consumer(&self) -> Result<BaseConsumer> {
        let tuning = [
            // librdkafka wants a group even for partitions that are assigned by hand.
            ("group.id", "weir"),
            ("fetch.wait.max.ms", "200"),
            ("fetch.queue.backoff.ms", "2"),
            ("fetch.error.backoff.ms", "100"),
            ("queued.max.messages.kbytes", &self.queue_kib),
        ];
        self.client(&[&tuning[..], &FIXED_FOR_CONSUMERS].concat()).create().map_err(refusal)
    }

    pub fn producer<C: ProducerContext + 'static>(
        &self,
        context: C,
    ) -> Result<ThreadedProducer<C>> {
        let tuning = [
            ("partitioner", "murmur2_random"),
            ("linger.ms", "0"),
            ("message.timeout.ms", "15000"),
            ("queue.buffering.max.kbytes", &self.queue_kib),
        ];
        let config = self.client(&[&tuning[..], &FIXED_FOR_PRODUCERS].concat());
        config.create_with_context(context).map_err(refusal)
    }

    /// The largest record that the producer will send, as librdkafka counts it.
    pub fn record_limit(&self) -> usize {
        let given = self.properties.iter().rfind(|property| property.0 == "message.max.bytes");
        given.and_then(|property| property.1.parse().ok()).unwrap_or(1_000_000)
    }

    pub fn explain(&self, error: &KafkaError) -> Error {
        let message = format!("Kafka at {}: {error}", self.brokers);
        match error.rdkafka_error_code() {
            Some(code) => failure(code, message),
            None => Error::Unavailable(message),
        }
    }
}

fn refusal(error: KafkaError) -> Error {
    match error {
        // The error's own text ends with the value, which may be a secret.
        KafkaError::ClientConfig(_, why, key, _) => Error::Rejected(format!("-X {key}: {why}")),
        other => Error::Rejected(other.to_string()),
    }
}
