//! The bytes that queries and sinks write to Kafka, and the topics that they make.

use rdkafka::message::{Header, OwnedHeaders};

use super::{NINE, Site, key, lines, record, timed_lines, tombstone, value, windowed};
use crate::harness::{Kafka, Sql, Weir};

#[test]
fn a_windowed_key_ends_in_its_bounds_and_merged_sessions_get_tombstones_first() {
    let mut site = Site::new("bounds");
    site.declare("STREAM", "bounds", "k STRING KEY, unused INT", 1);
    site.run(
        "SET dialect = 'ksqldb';
         CREATE TABLE bounds_fixed AS SELECT k, COUNT(*), WINDOWEND AS ends FROM bounds
           WINDOW TUMBLING (SIZE 10 SECONDS) GROUP BY k;
         CREATE TABLE bounds_session AS SELECT k, COUNT(*) AS n FROM bounds
           WINDOW SESSION (5 SECONDS) GROUP BY k",
    );
    let (first, middle, last) = (NINE, NINE + 5000, NINE + 10_000);
    site.send_singly([first, last, middle].map(|time| record("bounds", "a", time, "{}")));

    let fixed = |start: i64, time: i64, count: i64| {
        let (key, end) = (windowed("a", &[start]), start + 10_000);
        format!(r#"{key} {time} {{"KSQL_COL_0":{count},"ENDS":{end}}}"#)
    };
    assert_eq!(
        timed_lines(&site.written("BOUNDS_FIXED")),
        [fixed(first, first, 1), fixed(last, last, 1), fixed(first, middle, 2)]
    );
    let session =
        |start: i64, end: i64, value: &str| format!("{} {value}", windowed("a", &[end, start]));
    assert_eq!(
        lines(&site.written("BOUNDS_SESSION")),
        [
            session(first, first, r#"{"N":1}"#),
            session(last, last, r#"{"N":1}"#),
            session(first, first, "ABSENT"),
            session(last, last, "ABSENT"),
            session(first, last, r#"{"N":3}"#),
        ]
    );
}

#[test]
fn a_row_that_leaves_a_table_gets_a_tombstone_and_one_that_never_entered_gets_nothing() {
    let mut site = Site::new("scores");
    site.declare("TABLE", "scores", "k STRING PRIMARY KEY, n INT", 1);
    site.run("CREATE TABLE scores_high AS SELECT * FROM scores WHERE n > 10");
    let score = |key: &str, after: i64, n: i64| {
        record("scores", key, NINE + after, format!(r#"{{"n":{n}}}"#))
    };
    site.send_singly([
        score("never", 0, 1),
        score("a", 1, 11),
        score("a", 2, 9),
        score("a", 3, 12),
        tombstone("scores", "a", NINE + 4),
        tombstone("scores", "never", NINE + 5),
    ]);
    let wanted = [(1, r#"{"n":11}"#), (2, "ABSENT"), (3, r#"{"n":12}"#), (4, "ABSENT")];
    assert_eq!(
        timed_lines(&site.written("scores_high")),
        wanted.map(|(after, value)| format!("a {} {value}", NINE + after))
    );
}

#[test]
fn a_records_timestamp_is_its_rowtime_even_at_zero_unless_a_column_gives_it() {
    let mut site = Site::new("stamps");
    site.declare("STREAM", "stamps", "k STRING KEY, at BIGINT", 1);
    site.run(
        "CREATE STREAM stamps_kept AS SELECT k, ROWTIME AS was FROM stamps;
         CREATE STREAM stamps_set WITH (timestamp = 'at') AS SELECT * FROM stamps",
    );
    // The harness's producer can't write a timestamp of 0.
    site.run("INSERT INTO stamps (rowtime, k, at) VALUES (0, 'a', 7)");
    site.send([record("stamps", "b", 5, r#"{"at":0}"#)]);
    for (topic, wanted) in [
        ("stamps", [r#"a 0 {"at":7}"#, r#"b 5 {"at":0}"#]),
        ("stamps_kept", [r#"a 0 {"was":0}"#, r#"b 5 {"was":5}"#]),
        ("stamps_set", [r#"a 7 {"at":7}"#, r#"b 0 {"at":0}"#]),
    ] {
        assert_eq!(timed_lines(&site.written(topic)), wanted, "{topic}");
    }
}

#[test]
fn headers_and_a_records_place_become_value_columns() {
    let mut site = Site::new("traced");
    site.run("SET dialect = 'ksqldb'");
    let columns = "k STRING KEY, n INT, h ARRAY<STRUCT<key STRING, value BYTES>> HEADERS";
    site.declare("STREAM", "traced", columns, 2);
    site.run(
        "CREATE STREAM traces (k STRING KEY, n INT, trace BYTES HEADER('trace'))
           WITH (kafka_topic = 'traced', value_format = 'json');
         CREATE STREAM traced_all AS SELECT k, h FROM traced;
         CREATE STREAM traced_last AS SELECT k, trace, ROWPARTITION AS p, ROWOFFSET AS o FROM traces",
    );
    let headers = OwnedHeaders::new()
        .insert(Header { key: "trace", value: Some(&[1_u8]) })
        .insert(Header { key: "flag", value: None::<&str> })
        .insert(Header { key: "trace", value: Some(&[255_u8]) });
    let plain = record("traced", "k", NINE, "{}").set_partition(1);
    site.send([plain.clone().replace_headers(Some(headers)), plain]);
    let all = concat!(
        r#"k {"H":[{"KEY":"trace","VALUE":"AQ=="},{"KEY":"flag","VALUE":null},"#,
        r#"{"KEY":"trace","VALUE":"/w=="}]}"#
    );
    assert_eq!(lines(&site.written("TRACED_ALL")), [all, r#"k {"H":[]}"#]);
    assert_eq!(
        lines(&site.written("TRACED_LAST")),
        [r#"k {"TRACE":"/w==","P":1,"O":0}"#, r#"k {"TRACE":null,"P":1,"O":1}"#]
    );
}

#[test]
fn a_querys_topic_has_its_sources_partitions_and_a_tables_is_compacted() {
    let mut site = Site::new("heirs");
    site.declare("STREAM", "heirs", "k STRING KEY, n INT", 3);
    site.run(
        "CREATE STREAM heirs_stream AS SELECT * FROM heirs;
         CREATE STREAM wide WITH (kafka_topic = 'heirs-Wide', partitions = 5) AS SELECT * FROM heirs;
         CREATE TABLE heirs_table AS SELECT k, sum(n) AS n FROM heirs GROUP BY k",
    );
    for (topic, partitions, policy) in
        [("heirs_stream", 3, "delete"), ("heirs-Wide", 5, "delete"), ("heirs_table", 3, "compact")]
    {
        assert_eq!(site.kafka.bounds(topic).unwrap().len(), partitions, "{topic}");
        assert_eq!(site.kafka.setting(topic, "cleanup.policy"), policy, "{topic}");
    }
}

#[test]
fn a_sink_writes_a_views_present_rows_and_then_its_changes_as_upserts_or_as_debezium_does() {
    let mut site = Site::new("sales");
    site.run("CREATE TABLE sales (id INT PRIMARY KEY, region TEXT, amount INT)");
    site.run("INSERT INTO sales VALUES (1, 'north', 5)");
    site.run(
        "CREATE MATERIALIZED VIEW totals AS
           SELECT region, sum(amount) AS total FROM sales GROUP BY region;
         CREATE SINK upserts FROM totals WITH (kafka_topic = 'sales_upserts');
         CREATE SINK changes FROM totals
           WITH (kafka_topic = 'sales_changes', value_format = 'debezium_json')",
    );
    site.run("INSERT INTO sales VALUES (2, 'north', 2)");
    site.run("UPDATE sales SET id = 3 WHERE id = 2");
    site.run("DELETE FROM sales");
    assert_eq!(
        lines(&site.written("sales_upserts")),
        [r#"north {"total":5}"#, r#"north {"total":7}"#, "north ABSENT"]
    );

    let changes = site.written("sales_changes");
    assert_eq!(changes.iter().map(key).collect::<Vec<_>>(), [r#"{\"region\":\"north\"}"#; 3]);
    let [five, seven] = [5, 7].map(|total| format!(r#"{{"region":"north","total":{total}}}"#));
    let timeless = changes.iter().map(|change| value(change).split_once(r#","ts_ms":"#).unwrap().0);
    assert_eq!(
        timeless.collect::<Vec<_>>(),
        [
            format!(r#"{{"before":null,"after":{five},"op":"c""#),
            format!(r#"{{"before":{five},"after":{seven},"op":"u""#),
            format!(r#"{{"before":{seven},"after":null,"op":"d""#),
        ]
    );
}

#[test]
fn an_event_time_far_ahead_reaches_its_sink() {
    let weir = Weir::on(Kafka::shared(), "ahead");
    let mut client = weir.connect();
    client.run("CREATE STREAM s (at BIGINT) WITH (kafka_topic = 'ahead', value_format = 'json', timestamp = 'at', partitions = 1);
         CREATE STREAM ahead_copy AS SELECT at FROM s");
    client.run("INSERT INTO s VALUES (221845392000000)");
    assert_eq!(client.rows("SELECT rowtime FROM ahead_copy"), ["221845392000000"]);
}
