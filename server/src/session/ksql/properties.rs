//! The properties that ksqlDB scripts `SET`.

/// Those that can't change a result in Weir, in groups, each with why not.
const NEEDLESS: [(&[&str], &str); 8] = [
    (
        &["cache.max.bytes.buffering", "statestore.cache.max.bytes", "commit.interval.ms"],
        "every epoch's changes go out as it commits, with a table's updates to one key merged",
    ),
    (
        &["processing.guarantee", "enable.idempotence", "acks", "transaction.timeout.ms"],
        "every query writes its output exactly once",
    ),
    (
        &[
            "ksql.query.pull.table.scan.enabled",
            "ksql.query.pull.stream.enabled",
            "ksql.query.pull.limit.clause.enabled",
            "ksql.query.pull.interpreter.enabled",
            "ksql.query.pull.enable.standby.reads",
            "ksql.query.pull.max.allowed.offset.lag",
        ],
        "any SELECT can be a pull query, and it reads the latest epoch",
    ),
    (
        &[
            "ksql.suppress.enabled",
            "ksql.lambdas.enabled",
            "ksql.rowpartition.rowoffset.enabled",
            "ksql.headers.columns.enabled",
            "ksql.source.table.materialization.enabled",
            "ksql.create.or.replace.enabled",
        ],
        "that feature is always on",
    ),
    (
        &[
            "num.stream.threads",
            "topology.optimization",
            "ksql.runtime.feature.shared.enabled",
            "ksql.query.push.v2.enabled",
        ],
        "all queries run in one dataflow, on the threads that --workers sets",
    ),
    (
        &["num.standby.replicas", "replication.factor", "ksql.internal.topic.replicas"],
        "a query has no internal topics or standby tasks of its own",
    ),
    (
        &["max.task.idle.ms", "buffered.records.per.partition"],
        "a join always takes its inputs in the order of their times",
    ),
    (
        &[
            "batch.size",
            "buffer.memory",
            "compression.type",
            "delivery.timeout.ms",
            "fetch.max.bytes",
            "fetch.max.wait.ms",
            "fetch.min.bytes",
            "linger.ms",
            "max.partition.fetch.bytes",
            "max.poll.interval.ms",
            "max.poll.records",
            "poll.ms",
            "request.timeout.ms",
            "retries",
            "session.timeout.ms",
        ],
        "all queries share the server's Kafka clients, which -X configures",
    ),
];

/// A property's name without the prefixes that only say which client it is for.
pub fn property(name: &str) -> &str {
    ["ksql.streams.", "consumer.", "producer."]
        .into_iter()
        .fold(name, |name, prefix| name.strip_prefix(prefix).unwrap_or(name))
}

/// Why setting this property has no effect, if it is one that is accepted all the same.
pub fn needless(name: &str) -> Option<&'static str> {
    let name = property(name);
    NEEDLESS.iter().find(|group| group.0.contains(&name)).map(|group| group.1)
}
