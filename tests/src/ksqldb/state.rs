//! What has expired, or has been published, is really freed.

use postgres::Client;

use super::{NINE, connect};
use crate::harness::{Sql, Weir, eventually};

/// Patterns for the queries' names in `weir.views`.
const QUERIES: [&str; 5] = ["counted", "varied", "sealed", "visits", "CSAS_PAIRS_%"];
/// A round is ten seconds of events, which is also the grace period.
const ROUND_EVENTS: i64 = 200;
const STEP: i64 = 50;

fn state_bytes(client: &mut Client, name: &str) -> i64 {
    client.number(&format!("SELECT state_bytes FROM weir.views WHERE name LIKE '{name}'"))
}

/// State is freed in the epochs after the one that made it obsolete.
#[track_caller]
fn await_at_most(client: &mut Client, name: &str, bytes: i64) {
    eventually(&format!("{name} keeps at most {bytes} bytes"), || {
        (state_bytes(client, name) <= bytes).then_some(())
    });
}

/// Each key is used five times and never again, so whatever is left of one adds up.
fn feed(client: &mut Client, round: i64, events: i64) {
    let first = 100_000 + round * ROUND_EVENTS;
    let last = first + events - 1;
    for stream in ["lefts", "rights"] {
        client.run(&format!(
            "INSERT INTO {stream} (rowtime, k, id)
               SELECT {NINE} + g * {STEP}, 'k' || (g / 5), g FROM generate_series({first}, {last}) g"
        ));
    }
    client.run("FLUSH");
}

#[test]
fn windows_and_joins_keep_no_more_after_many_retentions_than_after_two() {
    let weir = Weir::embedded();
    let mut client = connect(&weir);
    for stream in ["lefts", "rights"] {
        client.run(&format!(
            "CREATE STREAM {stream} (k STRING KEY, id INT)
               WITH (kafka_topic = '{stream}', value_format = 'json', partitions = 2)"
        ));
    }
    let kept = "RETENTION 20 SECONDS, GRACE PERIOD 10 SECONDS";
    client.run(&format!(
        "CREATE TABLE counted AS SELECT k, count(*) AS n FROM lefts
           WINDOW TUMBLING (SIZE 2 SECONDS, {kept}) GROUP BY k;
         CREATE TABLE varied AS SELECT k, COUNT_DISTINCT(id) AS n FROM lefts
           WINDOW HOPPING (SIZE 2 SECONDS, ADVANCE BY 1 SECOND, {kept}) GROUP BY k;
         CREATE TABLE sealed AS SELECT k, max(id) AS id FROM lefts
           WINDOW TUMBLING (SIZE 2 SECONDS, {kept}) GROUP BY k EMIT FINAL;
         CREATE TABLE visits AS SELECT k, count(*) AS n FROM lefts
           WINDOW SESSION (1 SECOND, {kept}) GROUP BY k;
         CREATE STREAM pairs AS SELECT l.k AS k, r.id AS id FROM lefts l LEFT JOIN rights r
           WITHIN 50 MILLISECONDS GRACE PERIOD 10 SECONDS ON l.k = r.k"
    ));
    (0..4).for_each(|round| feed(&mut client, round, ROUND_EVENTS));
    let early = QUERIES.map(|name| (name, state_bytes(&mut client, name)));
    (4..30).for_each(|round| feed(&mut client, round, ROUND_EVENTS));
    for (name, bytes) in early {
        assert!(bytes > 1000, "{name} kept only {bytes} bytes");
        await_at_most(&mut client, name, bytes + bytes / 10);
    }

    // Long after, one event is all that is left.
    feed(&mut client, 100, 1);
    for (name, bytes) in early {
        await_at_most(&mut client, name, bytes / 10);
    }
    assert_eq!(client.rows("SELECT n FROM counted"), ["1"]);
    assert_eq!(client.number("SELECT count(*) FROM weir.errors"), 0);
}

#[test]
fn a_sinks_output_is_let_go_once_it_is_published() {
    let weir = Weir::embedded();
    let mut client = connect(&weir);
    client.run(
        "CREATE STREAM notes (id INT KEY, body STRING)
           WITH (kafka_topic = 'notes', value_format = 'json', partitions = 2);
         CREATE STREAM copies AS SELECT * FROM notes;
         CREATE TABLE newest AS SELECT id, LATEST_BY_OFFSET(body) AS body FROM notes GROUP BY id",
    );
    client.run("INSERT INTO notes SELECT g, repeat('x', 500) FROM generate_series(1, 2000) g");
    client.run("FLUSH");
    assert_eq!(client.number("SELECT count(*) FROM copies"), 2000);
    for name in ["CSAS_COPIES_%", "CTAS_NEWEST_%"] {
        await_at_most(&mut client, name, 1000);
    }
}
