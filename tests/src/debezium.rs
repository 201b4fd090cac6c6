//! Debezium's change feeds, on a real broker: written out here, and captured by Debezium itself.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};

use postgres::{Client, Config, NoTls};

use crate::harness::{Kafka, Record, Reference, Sql, Weir, eventually, project};

const TABLES: &str = include_str!("../debezium/tables.sql");
const SNAPSHOT: &str = include_str!("../debezium/snapshot.sql");
const CHANGES: &str = include_str!("../debezium/changes.sql");

fn event(id: i32, op: &str, columns: &str) -> Record {
    let row = format!(r#"{{"id":{id},{columns}}}"#);
    let (before, after) = if op == "d" { (&*row, "null") } else { ("null", &*row) };
    let value = format!(r#"{{"before":{before},"after":{after},"op":"{op}"}}"#);
    (Some(format!(r#"{{"id":{id}}}"#)), Some(value))
}

/// A server with a table `t`, on a topic that has these events.
fn following(topic: &str, columns: &str, events: Vec<Record>) -> (Weir, Client) {
    let kafka = Kafka::shared();
    kafka.create(topic, 1);
    kafka.produce(topic, events);
    let weir = Weir::on(kafka, topic);
    let mut client = weir.connect();
    client.run(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY, {columns})
         WITH (kafka_topic = '{topic}', format = 'debezium_json')"
    ));
    client.run("FLUSH");
    (weir, client)
}

#[test]
fn a_delete_retracts_the_stored_row_and_its_tombstone_is_no_error() {
    let events = vec![event(10, "c", r#""n":5"#)];
    let (_weir, mut client) = following("cdc_deletes", "n INT NOT NULL", events);
    client.run("CREATE MATERIALIZED VIEW total AS SELECT count(*), sum(n) FROM t");
    let tombstone = (Some(r#"{"id":10}"#.to_owned()), None);
    let events = [event(10, "d", r#""n":0"#), tombstone, event(11, "c", r#""n":7"#)];
    Kafka::shared().produce("cdc_deletes", events);
    client.run("FLUSH");
    assert_eq!(client.rows("SELECT * FROM t"), ["11 7"]);
    assert_eq!(client.rows("SELECT * FROM total"), ["1 7"]);
    assert_eq!(client.number("SELECT count(*) FROM weir.errors"), 0);
}

#[test]
fn an_unchanged_column_keeps_its_value_within_a_batch_and_across_a_restart() {
    let update = |n| event(1, "u", &format!(r#""n":{n},"body":"__debezium_unavailable_value""#));
    let events = vec![event(1, "c", r#""n":0,"body":"long""#), update(1)];
    let (mut weir, mut client) = following("cdc_unchanged", "n INT, body TEXT NOT NULL", events);
    assert_eq!(client.rows("SELECT * FROM t"), ["1 1 long"]);
    weir.restart();
    Kafka::shared().produce("cdc_unchanged", [update(2), update(3)]);
    let mut client = weir.connect();
    client.run("FLUSH");
    assert_eq!(client.rows("SELECT * FROM t"), ["1 3 long"]);
}

#[test]
fn decimals_are_decoded_and_a_truncate_is_listed() {
    let events = vec![
        event(1, "c", r#""price":"B88=","free":{"scale":1,"value":"Kg=="}"#),
        event(2, "c", r#""price":"/wY=""#),
        (None, Some(r#"{"before":null,"after":null,"op":"t"}"#.to_owned())),
    ];
    let (_weir, mut client) =
        following("cdc_decimals", "price NUMERIC(9, 2), free NUMERIC", events);
    assert_eq!(client.rows("SELECT * FROM t ORDER BY id"), ["1 19.99 4.2", "2 -2.50 NULL"]);
    assert_eq!(client.rows("SELECT error LIKE '%was truncated%' FROM weir.errors"), ["t"]);
}

/// The Debezium engine, which ends with its standard input.
struct Capture {
    process: Child,
    lines: Receiver<String>,
    /// Each topic's records. A table has one topic with the schema wrapper, and one without.
    topics: BTreeMap<String, Vec<Record>>,
}

impl Capture {
    fn start(origin: &Config) -> Self {
        let mut process = Command::new(project().join("scripts/debezium"))
            .args([
                "capture",
                "database.hostname=127.0.0.1",
                "database.user=weir",
                "topic.prefix=cdc",
            ])
            .arg(format!("database.port={}", origin.get_ports()[0]))
            .arg(format!("database.dbname={}", origin.get_dbname().unwrap()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (output, (sender, lines)) = (process.stdout.take().unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            for line in BufReader::new(output).lines().map_while(Result::ok) {
                _ = sender.send(line);
            }
        });
        Self { process, lines, topics: BTreeMap::new() }
    }

    /// Collects records up to the first that has this in it.
    fn until(&mut self, sought: &str) {
        loop {
            let line = eventually("Debezium sends a record", || {
                assert_eq!(self.process.try_wait().unwrap(), None, "Debezium has ended");
                self.lines.try_recv().ok()
            });
            let fields: Vec<_> = line.split('\t').collect();
            let part = |at: usize| Some(fields[at].to_owned()).filter(|part| !part.is_empty());
            for (form, at) in [("bare", 1), ("wrapped", 3)] {
                let records = self.topics.entry(format!("{}.{form}", fields[0])).or_default();
                records.push((part(at), part(at + 1)));
            }
            if line.contains(sought) {
                return;
            }
        }
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        self.process.wait().unwrap();
    }
}

#[test]
fn a_feed_from_the_real_debezium_gives_tables_equal_to_their_origins() {
    let config = Reference::new_database();
    let mut origin = config.connect(NoTls).unwrap();
    origin.run(TABLES);
    origin.run(SNAPSHOT);
    let mut capture = Capture::start(&config);
    capture.until(r#""snapshot":"last""#);
    origin.run(CHANGES);
    origin.run("INSERT INTO kinds (id, note) VALUES (0, 'the last change')");
    capture.until("the last change");

    let kafka = Kafka::shared();
    for (topic, records) in std::mem::take(&mut capture.topics) {
        kafka.create(&topic, 2);
        kafka.produce(&topic, records);
    }
    drop(capture);
    let weir = Weir::on(kafka, "cdc_real");
    let mut client = weir.connect();
    for definition in TABLES.split("CREATE TABLE ").skip(1) {
        let (table, columns) = definition.trim_end().trim_end_matches(';').split_once(' ').unwrap();
        let expected = origin.rows(&format!("SELECT * FROM {table} ORDER BY 1"));
        let mut check = |name: &str, columns: &str, form: &str| {
            client.run(&format!(
                "CREATE TABLE {table}_{name} {columns}
                 WITH (kafka_topic = 'cdc.public.{table}.{form}', format = 'debezium_json')"
            ));
            client.run("FLUSH");
            assert_eq!(client.rows("SELECT error FROM weir.errors"), [""; 0], "{table}_{name}");
            let rows = client.rows(&format!("SELECT * FROM {table}_{name} ORDER BY 1"));
            assert_eq!(rows, expected, "{table}_{name}");
        };
        check("bare", columns, "bare");
        check("wrapped", columns, "wrapped");
        check("inferred", "", "wrapped");
    }
}
