//! Where a source starts, what stops it, and how its bad records get a second chance.

use postgres::Client;

use crate::harness::{Kafka, Record, Sql, Weir, eventually};

fn keyed(key: &str, n: &str) -> Record {
    (Some(key.to_owned()), Some(format!("{{\"n\": {n}}}")))
}

fn records(numbers: &[&str]) -> Vec<Record> {
    numbers.iter().map(|n| keyed("k", n)).collect()
}

/// A stream `s` of integers `n` on the topic `name`, in a cluster of that name.
fn stream(name: &str, options: &str) -> (Weir, Client) {
    let weir = Weir::on(Kafka::shared(), name);
    let mut client = weir.connect();
    client.run(&format!(
        "CREATE STREAM s (n INT) WITH (kafka_topic = '{name}', value_format = 'json'{options})"
    ));
    (weir, client)
}

fn total(client: &mut Client, view: &str) -> String {
    client.run("FLUSH");
    client.rows(&format!("SELECT * FROM {view}")).remove(0)
}

fn stop_reason(client: &mut Client) -> String {
    let status = || {
        client.rows("SELECT status FROM weir.sources").pop().filter(|it| it.starts_with("stopped"))
    };
    eventually("the source stops", status)
}

const TOTAL: &str = "CREATE MATERIALIZED VIEW total AS SELECT count(*), sum(n) FROM s";

#[test]
fn a_source_starts_at_the_earliest_the_latest_or_a_time() {
    let kafka = Kafka::shared();
    kafka.create("starts", 2);
    let at = |second: i64, n| (second as i32 % 2, 1_740_830_400_000 + second * 1000, keyed(n, n));
    kafka.produce_at("starts", [at(0, "1"), at(1, "2"), at(2, "4"), at(3, "8")]);
    let (mut weir, mut client) = stream("starts", "");
    let starts = [("earliest", "5 31"), ("2025-03-01 12:00:01.5Z", "3 28"), ("latest", "1 16")];
    for (index, (start, _)) in starts.iter().enumerate() {
        let with =
            format!("WITH (kafka_topic = 'starts', value_format = 'json', start_at = '{start}')");
        client.run(&format!("CREATE STREAM s{index} (n INT) {with}; CREATE TABLE t{index} (k TEXT PRIMARY KEY, n INT) {with}"));
    }
    kafka.produce("starts", [keyed("16", "16")]);
    client.run("FLUSH");
    weir.restart();
    let mut client = weir.connect();
    for (index, (start, expected)) in starts.iter().enumerate() {
        client.run(&format!(
            "CREATE MATERIALIZED VIEW v{index} AS SELECT count(*), sum(n) FROM s{index}"
        ));
        for read in [
            format!("v{index}"),
            format!("(SELECT count(*), sum(n) FROM s{index}) s"),
            format!("(SELECT count(*), sum(n) FROM t{index}) t"),
        ] {
            assert_eq!(total(&mut client, &read), *expected, "{start}: {read}");
        }
    }
}

#[test]
fn positions_show_in_a_consumer_group() {
    let kafka = Kafka::shared();
    kafka.create("watched", 1);
    let (_weir, _client) = stream("watched", "");
    kafka.produce("watched", records(&["1", "2", "3"]));
    eventually("the group has them", || {
        (kafka.committed("weir-watched-s", "watched") == [Some(3)]).then_some(())
    });
}

#[test]
fn a_source_that_lost_records_names_the_statement_that_resumes_it() {
    let kafka = Kafka::shared();
    let overtake = |topic: &str| {
        kafka.produce(topic, records(&["1000", "10", "20"]));
        kafka.delete_before(topic, &[4]);
    };
    let recreate = |topic: &str| {
        kafka.recreate(topic, 2);
        kafka.produce(topic, records(&["10", "20"]));
    };
    for (topic, mishap) in [("passed", &overtake as &dyn Fn(&str)), ("reborn", &recreate)] {
        kafka.create(topic, 1);
        kafka.produce(topic, records(&["1", "2", "3"]));
        let (mut weir, mut client) = stream(topic, "");
        client.run(TOTAL);
        assert_eq!(client.refusal("ALTER STREAM s RESUME FROM 'latest'").code().code(), "55000");
        weir.kill();
        mishap(topic);
        weir.start();
        let (mut client, resume) = (weir.connect(), "ALTER STREAM s RESUME FROM 'earliest'");
        let reason = stop_reason(&mut client);
        assert!(reason.contains(topic) && reason.contains(resume), "{reason}");
        assert!(client.refusal("FLUSH").hint().unwrap().contains(resume));
        client.run(resume);
        assert_eq!(total(&mut client, "total"), "5 36");
    }
}

#[test]
fn a_source_can_pause_at_a_bad_record() {
    let kafka = Kafka::shared();
    kafka.create("strict", 1);
    kafka.produce("strict", records(&["1"]));
    let (mut weir, mut client) = stream("strict", ", on_error = 'pause'");
    client.run(TOTAL);
    kafka.produce("strict", records(&["2", "5000000000", "4", "\"x\"", "8", "\"y\"", "16"]));
    assert!(stop_reason(&mut client).contains("record 2 of partition 0"));
    assert_eq!(client.rows("SELECT * FROM total"), ["2 3"]);
    weir.restart();
    let mut client = weir.connect();
    assert!(stop_reason(&mut client).contains("record 2 of partition 0"));

    client.run("ALTER STREAM s ALTER COLUMN n TYPE bigint");
    client.run("ALTER STREAM s RESUME");
    assert!(stop_reason(&mut client).contains("record 4 of partition 0"));
    client.run("ALTER STREAM s RESUME SKIP");
    assert!(stop_reason(&mut client).contains("record 6 of partition 0"));
    client.run("ALTER STREAM s SET (on_error = 'skip')");
    client.run("ALTER STREAM s RESUME");
    assert_eq!(total(&mut client, "total"), "6 5000000031");
    assert_eq!(client.rows("SELECT position FROM weir.errors"), ["4", "6"]);
}

#[test]
fn a_retried_record_reaches_each_view_once() {
    let kafka = Kafka::shared();
    kafka.create("again", 3);
    kafka.produce("again", [keyed("a", "1"), keyed("b", "5000000000"), keyed("c", "\"x\"")]);
    let (mut weir, mut client) = stream("again", "");
    client.run(TOTAL);
    kafka.produce("again", [keyed("d", "6000000000")]);
    assert_eq!(total(&mut client, "total"), "1 1");
    // The kept records outlive both the disk and the topic's own.
    weir.lose_disk();
    weir.start();
    let mut client = weir.connect();
    client.run("ALTER STREAM s ALTER COLUMN n TYPE bigint");
    client.run("CREATE MATERIALIZED VIEW later AS SELECT count(*), sum(n) FROM s");
    kafka.empty("again");
    for _ in 0..2 {
        client.run("ALTER STREAM s RETRY ERRORS");
        assert_eq!(
            [total(&mut client, "total"), total(&mut client, "later")],
            ["3 11000000001"; 2]
        );
        assert_eq!(client.rows("SELECT * FROM weir.error_counts"), ["s 1 1"]);
    }
}

#[test]
fn a_retry_never_puts_an_older_record_over_a_newer() {
    let kafka = Kafka::shared();
    kafka.create("replaced", 2);
    let (big, gone) = ("5000000000", (Some("c".to_owned()), None));
    kafka.produce(
        "replaced",
        [keyed("a", big), keyed("b", big), keyed("b", "2"), keyed("c", big), gone],
    );
    let weir = Weir::on(kafka, "replaced");
    let mut client = weir.connect();
    client.run("CREATE TABLE t (k TEXT PRIMARY KEY, n INT) WITH (kafka_topic = 'replaced', value_format = 'json')");
    client.run("ALTER TABLE t ALTER COLUMN n TYPE bigint");
    client.run("ALTER TABLE t RETRY ERRORS");
    kafka.produce("replaced", [keyed("d", "4")]);
    client.run("FLUSH");
    assert_eq!(client.rows("SELECT * FROM t ORDER BY k"), ["a 5000000000", "b 2", "d 4"]);
    assert_eq!(client.number("SELECT count(*) FROM weir.errors"), 0);
}

#[test]
fn only_the_newest_errors_are_listed_and_all_are_counted() {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    client
        .run("CREATE STREAM raw (line TEXT) WITH (kafka_topic = 'flood', value_format = 'kafka')");
    client.run("CREATE STREAM s (n INT) WITH (kafka_topic = 'flood', value_format = 'json')");
    client.run("INSERT INTO raw SELECT 'bad' FROM generate_series(1, 12000)");
    client.run("INSERT INTO raw SELECT 'worse' FROM generate_series(1, 3000)");
    client.run(TOTAL);
    assert_eq!(client.number("SELECT errors FROM weir.error_counts"), 15_000);
    assert!(client.number("SELECT count(*) FROM weir.errors") <= 10_000);

    client.run("CREATE TABLE t (id INT PRIMARY KEY); CREATE MATERIALIZED VIEW v AS SELECT id / (id - id) FROM t");
    client.run("INSERT INTO t SELECT generate_series(1, 12000)");
    let counts = "SELECT errors, listed <= 10000, listed = (SELECT count(*) FROM weir.errors WHERE object = 'v') FROM weir.error_counts WHERE object = 'v'";
    assert_eq!(client.rows(counts), ["12000 t t"]);
    client.run("DELETE FROM t WHERE id > 5");
    assert_eq!(client.rows(counts), ["5 t t"]);
    client.run("DELETE FROM t");
    assert_eq!(client.rows(counts), [""; 0]);
}
