//! Topics as brokers really have them.

use rdkafka::producer::Producer;

use super::{assert_counted, counting, numbers, transact, transactional};
use crate::harness::{Kafka, Sql, Weir, eventually};

#[test]
fn only_committed_records_count_whatever_gaps_the_offsets_have() {
    let kafka = Kafka::shared();
    kafka.create("gaps", 2);
    kafka.produce("gaps", numbers(1000..1100));
    kafka.empty("gaps");
    let producer = transactional(kafka, "gaps");
    transact(&producer, "gaps", 0..10, true);
    transact(&producer, "gaps", 500..510, false);
    let (_weir, mut client) = counting(kafka, "gaps");
    assert_counted(&mut client, "total", 0..10);

    transact(&producer, "gaps", 10..20, true);
    transact(&producer, "gaps", 600..610, false);
    producer.begin_transaction().unwrap();
    Kafka::send(&producer, "gaps", numbers(700..710));
    assert_counted(&mut client, "total", 0..20);
    assert_eq!(client.rows("SELECT count(*), sum(n) FROM s"), ["20 190"]);
}

#[test]
fn partitions_that_are_added_are_read() {
    let kafka = Kafka::shared();
    kafka.create("grown", 1);
    let (_weir, mut client) = counting(kafka, "grown");
    kafka.produce("grown", numbers(0..10));
    kafka.grow("grown", 3);
    kafka.produce("grown", numbers(10..50));
    assert_counted(&mut client, "total", 0..50);
    assert_eq!(
        client.rows("SELECT count(*), sum(position), sum(lag) FROM weir.sources"),
        ["3 50 0"]
    );
}

#[test]
fn a_bad_record_is_listed_once_with_its_place() {
    let kafka = Kafka::shared();
    kafka.create("messy", 1);
    kafka.produce(
        "messy",
        numbers(0..1).chain([(None, Some("{\"n\": 1.5}".to_owned()))]).chain(numbers(1..3)),
    );
    let (_weir, mut client) = counting(kafka, "messy");
    client.run("CREATE MATERIALIZED VIEW again AS SELECT count(*), sum(n) FROM s");
    assert_counted(&mut client, "again", 0..3);
    assert_eq!(
        client.rows("SELECT * FROM weir.errors"),
        ["s messy 0 1 column \"n\": 1.5 is not a whole number {\"n\": 1.5}"]
    );
}

#[test]
fn a_table_keeps_each_keys_last_value_until_its_tombstone() {
    let kafka = Kafka::shared();
    kafka.create("latest", 3);
    let record =
        |key: &str, n: Option<i32>| (Some(key.to_owned()), n.map(|n| format!("{{\"n\": {n}}}")));
    kafka.produce(
        "latest",
        [record("a", Some(1)), record("b", Some(2)), record("a", Some(3)), record("c", None)],
    );
    let weir = Weir::on(kafka, "latest");
    let mut client = weir.connect();
    client.run("CREATE TABLE t (k TEXT PRIMARY KEY, n INT) WITH (kafka_topic = 'latest', value_format = 'json')");
    assert_eq!(client.rows("SELECT * FROM t ORDER BY k"), ["a 3", "b 2"]);
    client.run("CREATE MATERIALIZED VIEW highest AS SELECT max(n) FROM t");
    kafka.produce("latest", [record("a", None)]);
    client.run("FLUSH");
    assert_eq!(client.number("SELECT * FROM highest"), 2);
}

#[test]
fn a_source_that_has_lost_records_stops_and_says_so() {
    let kafka = Kafka::shared();
    let overtake = |topic: &str| {
        kafka.produce(topic, numbers(3..6));
        kafka.empty(topic);
    };
    let recreate = |topic: &str, records: i64| {
        kafka.delete(topic);
        kafka.create(topic, 1);
        kafka.produce(topic, numbers(100..100 + records));
    };
    let mishaps = [
        ("overtaken", &overtake as &dyn Fn(&str)),
        ("shorter", &|topic| recreate(topic, 1)),
        ("longer", &|topic| recreate(topic, 5)),
    ];
    for (topic, mishap) in mishaps {
        kafka.create(topic, 1);
        kafka.produce(topic, numbers(0..3));
        let (mut weir, _) = counting(kafka, topic);
        weir.kill();
        mishap(topic);
        weir.start();
        let mut client = weir.connect();
        eventually("the source stops", || {
            client.rows("SELECT status FROM weir.sources")[0].starts_with("stopped").then_some(())
        });
        assert!(client.refusal("FLUSH").message().contains(topic));
        assert!(client.refusal("SUBSCRIBE total").message().contains(topic));
        assert_eq!(client.rows("SELECT * FROM total"), ["3 3"]);
    }
}

#[test]
fn a_missing_topic_is_an_error_that_names_similar_ones() {
    let kafka = Kafka::shared();
    kafka.create("page-views", 1);
    let weir = Weir::on(kafka, "missing");
    let error = weir
        .connect()
        .refusal("CREATE STREAM s (n INT) WITH (kafka_topic = 'pageviews', value_format = 'json')");
    assert!(error.hint().unwrap().contains("page-views"));
}

#[test]
fn a_record_that_is_too_large_keeps_its_whole_insert_out() {
    let kafka = Kafka::shared();
    kafka.create("large", 1);
    let weir = Weir::on(kafka, "large");
    let mut client = weir.connect();
    client.run("CREATE STREAM s (v TEXT) WITH (kafka_topic = 'large', value_format = 'json')");
    client.refusal("INSERT INTO s VALUES ('small'), (repeat('x', 2000000))");
    client.run("INSERT INTO s VALUES ('after')");
    assert_eq!(client.rows("SELECT * FROM s"), ["after"]);
}
