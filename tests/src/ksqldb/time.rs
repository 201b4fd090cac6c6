//! Event time: slow and silent partitions, late records, and times that are missing or far off.

use super::{MINUTE, NINE, Site, Stop, compacted, lines, record, windowed};
use crate::harness::{Sql, Weir, eventually};

/// A window's record in a table whose only value is a count, `n`.
fn counted(key: &str, start: i64, count: i64) -> String {
    format!(r#"{} {{"n":{count}}}"#, windowed(key, &[start]))
}

#[test]
fn a_partition_that_is_fetched_slowly_makes_nothing_late() {
    let mut site = Site::fetching_slowly("slow");
    site.declare("STREAM", "slow_events", "k STRING KEY, noise STRING", 2);
    let event = |partition, minute: i64, value: &str| {
        record("slow_events", "k", NINE + minute * MINUTE, value).set_partition(partition)
    };
    site.send((0..60).map(|minute| event(0, minute, "{}")));
    // Each of these is a batch of its own, and fills a fetch.
    let large = format!(r#"{{"noise":"{}"}}"#, "x".repeat(900));
    (0..60).for_each(|minute| site.send([event(1, minute, &large)]));
    for (name, emit) in [("slow_changes", "CHANGES"), ("slow_final", "FINAL")] {
        site.run(&format!(
            "CREATE TABLE {name} AS SELECT k, count(*) AS n FROM slow_events
               WINDOW TUMBLING (SIZE 10 MINUTES, GRACE PERIOD 5 SECONDS) GROUP BY k EMIT {emit}"
        ));
    }
    let six: Vec<_> = (0..6).map(|window| counted("k", NINE + window * 10 * MINUTE, 20)).collect();
    let mut changes = lines(&compacted(site.written("slow_changes")));
    changes.sort_by_key(|line| six.iter().position(|wanted| wanted == line));
    assert_eq!(changes, six);

    let closed = "SELECT n FROM slow_final";
    assert_eq!(site.rows(closed), ["20"; 5]);
    site.send_singly([event(0, 61, "{}")]);
    assert_eq!(site.rows(closed), ["20"; 6]);
    assert_eq!(site.written("slow_final").len(), 6);
    assert_eq!(site.number("SELECT count(*) FROM weir.errors"), 0);
}

#[test]
fn idle_timeout_closes_the_last_window_once_and_without_it_the_status_says_why_not() {
    let mut site = Site::new("idle");
    site.declare("STREAM", "idle_events", "k STRING KEY, unused INT", 2);
    let query = "SELECT k, count(*) AS n FROM idle_events
                   WINDOW TUMBLING (SIZE 5 SECONDS) GROUP BY k EMIT FINAL";
    site.run(&format!(
        "CREATE TABLE idle_timed WITH (idle_timeout = '2 seconds') AS {query};
         CREATE TABLE idle_waiting AS {query}"
    ));
    let pair = |start: i64| {
        [1000, 2000].map(|at| record("idle_events", "k", start + at, "{}").set_partition(0))
    };
    let await_windows = |site: &mut Site, count: usize| {
        eventually("the window closes", || {
            (site.rows("SELECT n FROM idle_timed").len() == count).then_some(())
        })
    };
    site.send(pair(NINE));
    await_windows(&mut site, 1);
    assert_eq!(lines(&site.written("idle_timed")), [counted("k", NINE, 2)]);
    assert!(site.written("idle_waiting").is_empty());
    let status = site.rows("SELECT status FROM weir.views WHERE name = 'idle_waiting'").remove(0);
    assert!(status.contains("idle_events") && status.contains("no idle_timeout"), "{status}");

    // The first window is out before this restart, and the second is still open.
    let later = NINE + 60 * MINUTE;
    site.send(pair(later));
    site.run("FLUSH");
    site.restart(Stop::Killed);
    await_windows(&mut site, 2);
    let (mut found, mut wanted) =
        (lines(&site.written("idle_timed")), [NINE, later].map(|start| counted("k", start, 2)));
    found.sort();
    wanted.sort();
    assert_eq!(found, wanted);
    assert_eq!(lines(&site.written("idle_waiting")), [counted("k", NINE, 2)]);
}

#[test]
fn a_record_with_no_event_time_is_listed_and_moves_no_watermark_and_a_late_one_is_listed_too() {
    let mut site = Site::new("untimed");
    site.run(
        "CREATE STREAM untimed (k STRING KEY, at BIGINT)
           WITH (kafka_topic = 'untimed', value_format = 'json', timestamp = 'at', partitions = 1);
         CREATE TABLE untimed_counts AS SELECT k, count(*) AS n FROM untimed
           WINDOW TUMBLING (SIZE 5 SECONDS) GROUP BY k EMIT FINAL",
    );
    // Were Kafka's timestamp to stand in for the missing one, it would close the window.
    let event = |value: &str| record("untimed", "k", NINE, value);
    site.send_singly([r#"{"at":1000}"#, "{}", r#"{"at":2000}"#].map(event));
    assert!(site.written("untimed_counts").is_empty());
    assert_eq!(
        site.rows("SELECT object, topic, partition, position, payload FROM weir.errors"),
        ["untimed untimed 0 1 {}"]
    );

    site.send_singly([r#"{"at":5000}"#, r#"{"at":4999}"#].map(event));
    assert_eq!(lines(&site.written("untimed_counts")), [counted("k", 0, 2)]);
    assert_eq!(
        site.rows("SELECT object FROM weir.errors WHERE error LIKE '%is late%'"),
        ["untimed_counts"]
    );
}

#[test]
fn a_number_in_a_timestamp_column_is_milliseconds_whatever_its_size() {
    let mut site = Site::new("eras");
    site.kafka.create("eras", 1);
    let values = [r#"{"at":44582400000}"#, r#"{"at":221845392000000}"#];
    site.send(values.map(|value| record("eras", "k", NINE, value)));
    for dialect in ["postgres", "ksqldb"] {
        site.run(&format!(
            "SET dialect = '{dialect}';
             CREATE STREAM eras (at TIMESTAMP)
               WITH (kafka_topic = 'eras', value_format = 'json', timestamp = 'at');
             SET dialect = 'postgres'"
        ));
        assert_eq!(
            site.rows("SELECT at, rowtime FROM eras ORDER BY at"),
            ["1971-06-01 00:00:00 44582400000", "9000-01-01 00:00:00 221845392000000"]
        );
        site.run("DROP STREAM eras");
    }
}

#[test]
fn an_event_at_the_last_instant_is_joined_and_leaves_the_server_idle() {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    client.run(
        "CREATE STREAM a (k TEXT KEY, v INT) WITH (kafka_topic = 'a', value_format = 'json');
         CREATE STREAM b (k TEXT KEY, w INT) WITH (kafka_topic = 'b', value_format = 'json');
         CREATE STREAM pairs AS SELECT a.k, v, w FROM a JOIN b WITHIN 1 SECOND ON a.k = b.k",
    );
    for stream in ["a (rowtime, k, v)", "b (rowtime, k, w)"] {
        client.run(&format!("INSERT INTO {stream} VALUES ({}, 'k', 1)", i64::MAX));
    }
    client.run("FLUSH");
    assert_eq!(client.rows("SELECT v, w FROM pairs"), ["1 1"]);
    eventually("a second passes with no epoch", || {
        let beats = client.rows("SUBSCRIBE a WITH (snapshot = false, progress = true) LIMIT 2");
        (beats[0] == beats[1]).then_some(())
    });
}
