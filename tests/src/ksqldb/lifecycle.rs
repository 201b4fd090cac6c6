//! Queries that are paused, ended or dropped, and topics that go away.

use std::ops::Range;

use postgres::Client;

use super::{NINE, Site, assert_same, connect, lines, record};
use crate::harness::{Sql, Weir, eventually};

/// Each query's id and status.
fn queries(session: &mut impl Sql) -> Vec<[String; 2]> {
    let rows = session.try_table("SHOW QUERIES").unwrap();
    rows.iter().map(|row| [row[0].clone(), row[2].clone()]).collect()
}

#[test]
fn queries_stay_paused_and_terminated_across_restarts_and_miss_nothing_when_resumed() {
    let mut weir = Weir::embedded();
    let mut client = connect(&weir);
    client.run(
        "CREATE STREAM numbers (k STRING KEY, n INT)
           WITH (kafka_topic = 'numbers', value_format = 'json', partitions = 2);
         CREATE STREAM copies AS SELECT * FROM numbers;
         CREATE TABLE sums AS SELECT k, sum(n) AS total FROM numbers GROUP BY k",
    );
    let ids: Vec<_> = queries(&mut client).into_iter().map(|[id, _]| id).collect();
    assert!(ids[0].starts_with("CSAS_COPIES_") && ids[1].starts_with("CTAS_SUMS_"), "{ids:?}");
    let all =
        |status: &str| -> Vec<_> { ids.iter().map(|id| [id.clone(), status.to_owned()]).collect() };
    let tell = |client: &mut Client, verb: &str| {
        ids.iter().for_each(|id| client.run(&format!("{verb} {id}")));
    };
    // The sums of what each query has taken.
    let add = |client: &mut Client, n: i32| {
        client.run(&format!("INSERT INTO numbers VALUES ('k', {n})"));
        client.run("FLUSH");
        client.rows("SELECT (SELECT sum(n) FROM copies), total FROM sums").remove(0)
    };
    assert_eq!(add(&mut client, 1), "1 1");

    tell(&mut client, "PAUSE");
    assert_eq!(add(&mut client, 10), "1 1");
    weir.restart();
    client = connect(&weir);
    assert_eq!(queries(&mut client), all("PAUSED"));
    assert_eq!(add(&mut client, 100), "1 1");

    tell(&mut client, "RESUME");
    assert_eq!(queries(&mut client), all("RUNNING"));
    assert_eq!(add(&mut client, 1000), "1111 1111");

    tell(&mut client, "TERMINATE");
    weir.restart();
    client = connect(&weir);
    assert!(queries(&mut client).is_empty());
    assert_eq!(add(&mut client, 10_000), "1111 1111");
    assert_eq!(client.refusal(&format!("RESUME {}", ids[0])).code().code(), "42704");
}

#[test]
fn a_sink_whose_topic_is_deleted_is_reported_and_keeps_its_output_while_others_go_on() {
    let mut site = Site::new("orphan");
    site.declare("STREAM", "orphan", "k STRING KEY, n INT", 1);
    site.run(
        "CREATE STREAM orphan_lost AS SELECT * FROM orphan;
         CREATE STREAM orphan_kept AS SELECT * FROM orphan",
    );
    let numbers = |range: Range<i64>| -> Vec<_> {
        range.map(|n| record("orphan", "k", NINE, format!(r#"{{"n":{n}}}"#))).collect()
    };
    let await_records = |site: &Site, topic: &str, range: Range<i64>| {
        let wanted = lines(&numbers(range));
        let found = eventually("the sink has written", || {
            Some(site.kafka.consume(topic)).filter(|found| found.len() >= wanted.len())
        });
        assert_same(topic, &lines(&found), &wanted);
    };
    site.send_singly(numbers(0..1));
    site.kafka.delete("orphan_lost");
    site.send(numbers(1..500));
    eventually("the query is in error", || (queries(&mut site)[0][1] == "ERROR").then_some(()));
    site.send(numbers(500..1000));
    await_records(&site, "orphan_kept", 0..1000);
    assert_eq!(queries(&mut site)[1][1], "RUNNING");

    let stuck = "FROM weir.views WHERE name LIKE 'CSAS_ORPHAN_LOST_%'";
    let status = site.rows(&format!("SELECT status {stuck}")).remove(0);
    assert!(status.contains("orphan_lost"), "{status}");
    assert!(site.number(&format!("SELECT state_bytes {stuck}")) > 1000);
    assert!(site.refusal("FLUSH").message().contains("orphan_lost"));

    site.kafka.create("orphan_lost", 1);
    await_records(&site, "orphan_lost", 1..1000);
    eventually("the query runs", || (queries(&mut site)[0][1] == "RUNNING").then_some(()));
}

#[test]
fn only_delete_topic_deletes_a_topic_and_a_recreated_query_starts_from_history() {
    let mut site = Site::new("doomed");
    site.declare("STREAM", "doomed", "k STRING KEY, n INT", 2);
    let create = "CREATE TABLE doomed_sums AS SELECT k, sum(n) AS n FROM doomed GROUP BY k";
    let event = record("doomed", "k", NINE, r#"{"n":2}"#);
    site.run(create);
    site.send_singly([event.clone()]);
    let refusal = site.refusal("DROP STREAM doomed DELETE TOPIC");
    assert!(refusal.message().contains("CTAS_DOOMED_SUMS_"), "{refusal}");

    site.run("DROP TABLE doomed_sums DELETE TOPIC");
    eventually("the topic is gone", || site.kafka.bounds("doomed_sums").filter(Vec::is_empty));
    assert!(queries(&mut site).is_empty());
    site.run(create);
    site.send([event]);
    let wanted = [r#"k {"n":2}"#, r#"k {"n":4}"#];
    assert_eq!(lines(&site.written("doomed_sums")), wanted);

    site.run("DROP TABLE doomed_sums");
    assert_eq!(lines(&site.kafka.consume("doomed_sums")), wanted);
}
