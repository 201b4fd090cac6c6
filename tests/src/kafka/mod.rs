//! What only a real broker can show.

mod durability;
mod records;
mod secured;
mod sources;

use std::ops::Range;
use std::time::Duration;

use postgres::Client;
use rdkafka::producer::{BaseProducer, Producer};

use crate::harness::{Kafka, Record, Sql, Weir};

const PATIENCE: Duration = Duration::from_secs(60);

/// Records `{"n": …}`, keyed so as to spread over the partitions.
fn numbers(range: Range<i64>) -> impl Iterator<Item = Record> {
    range.map(|n| (Some(n.to_string()), Some(format!("{{\"n\": {n}}}"))))
}

/// A producer that is ready for transactions.
fn transactional(kafka: &Kafka, id: &str) -> BaseProducer {
    let producer = kafka.producer(Some(id));
    producer.init_transactions(PATIENCE).unwrap();
    producer
}

/// Sends those records in one transaction, and commits or aborts it.
fn transact(producer: &BaseProducer, topic: &str, range: Range<i64>, commit: bool) {
    producer.begin_transaction().unwrap();
    Kafka::send(producer, topic, numbers(range));
    match commit {
        true => producer.commit_transaction(PATIENCE).unwrap(),
        false => producer.abort_transaction(PATIENCE).unwrap(),
    }
}

/// A server with a stream `s` of those records, and a view `total` of their count and sum. The
/// cluster and the topic, which exists, are both called `name`.
fn counting(kafka: &Kafka, name: &str) -> (Weir, Client) {
    let weir = Weir::on(kafka, name);
    let mut client = weir.connect();
    client.run(&format!(
        "CREATE STREAM s (n BIGINT) WITH (kafka_topic = '{name}', value_format = 'json')"
    ));
    client.run("CREATE MATERIALIZED VIEW total AS SELECT count(*), sum(n) FROM s");
    (weir, client)
}

/// Checks that a view has counted exactly these numbers.
#[track_caller]
fn assert_counted(client: &mut Client, view: &str, range: Range<i64>) {
    client.run("FLUSH");
    assert_eq!(
        client.rows(&format!("SELECT * FROM {view}")),
        [format!("{} {}", range.end - range.start, range.sum::<i64>())]
    );
}
