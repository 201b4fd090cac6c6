//! Runs the suite in `tests/formats`, where Confluent's serializers are Weir's other end, and tries
//! what needs no registry.

use std::process::Command;

use crate::harness::{Kafka, Sql, Weir, project, succeed};

#[test]
fn with_confluents_serializers() {
    succeed(
        Command::new(project().join("scripts/clients"))
            .args(["run", "formats"])
            .env("WEIR_BIN", Weir::binary())
            .env("KAFKA_BROKERS", &Kafka::shared().brokers),
    );
}

#[test]
fn without_a_registry_a_schema_must_be_inline() {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    let refusal =
        client.refusal("CREATE STREAM s (n INT) WITH (kafka_topic = 's', value_format = 'avro')");
    assert_eq!(refusal.message(), "the value format AVRO needs a schema registry");
    client.run(
        r#"CREATE STREAM s WITH (kafka_topic = 's', value_format = 'protobuf',
             value_schema = 'syntax = "proto3"; message Visit { string userName = 1; int64 n = 2; }');
           INSERT INTO s (username, n) VALUES ('ada', 7)"#,
    );
    assert_eq!(client.rows("SELECT * FROM s"), ["ada 7"]);
}

#[test]
fn json_columns_are_inferred_from_the_records() {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    client.run("CREATE STREAM raw (k TEXT KEY, line TEXT) WITH (kafka_topic = 't', value_format = 'kafka')");
    let create =
        "CREATE TABLE t (k TEXT PRIMARY KEY) WITH (kafka_topic = 't', value_format = 'json')";
    assert!(client.refusal(create).message().contains("has no records"));
    client.run(r#"INSERT INTO raw VALUES ('a', '{"N": 1}'), ('b', '{"n": 2, "tag": "x"}')"#);
    client.run(create);
    assert_eq!(client.rows("SELECT k, n + 1, tag FROM t ORDER BY k"), ["a 2 NULL", "b 3 x"]);

    client.run("CREATE ROLE guest; SET ROLE guest");
    let peek = "CREATE STREAM peek WITH (kafka_topic = 't', value_format = 'json')";
    assert_eq!(client.refusal(peek).code().code(), "42501");
}

#[test]
fn a_stream_joins_the_rows_of_a_debezium_table_and_not_its_placeholders() {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    client.run(
        "CREATE TABLE items (id INT PRIMARY KEY, n INT, notes TEXT)
           WITH (kafka_topic = 'items', value_format = 'debezium_json');
         CREATE STREAM sales (item INT) WITH (kafka_topic = 'sales', value_format = 'json');
         CREATE STREAM noted WITH (key_format = 'json') AS
           SELECT item, n, notes FROM sales JOIN items ON item = id",
    );
    client.run("INSERT INTO items VALUES (1, 1, 'fragile')");
    client.run("INSERT INTO items VALUES (1, 2, '__debezium_unavailable_value')");
    client.run("FLUSH");
    client.run("INSERT INTO sales VALUES (1)");
    client.run("FLUSH");
    assert_eq!(client.rows("SELECT * FROM noted"), ["1 2 fragile"]);
}
