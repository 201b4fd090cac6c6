//! Views that are made late, over inputs too large for one epoch.

use postgres::{Client, NoTls};

use crate::harness::{Sql, Weir, eventually};

const GROUPED: &str = "SELECT n % 10 AS digit, count(*), sum(n) FROM t GROUP BY 1";

fn with_large_table() -> Weir {
    let weir = Weir::embedded();
    weir.connect().run("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t SELECT g, g FROM generate_series(1, 300000) g");
    weir
}

#[test]
fn a_view_catches_up_through_writes_and_a_kill() {
    let mut weir = with_large_table();
    let (mut client, mut rng) = (weir.connect(), fastrand::Rng::with_seed(1));
    client.run(&format!("SET background_ddl = on; CREATE MATERIALIZED VIEW v AS {GROUPED}"));
    client.run("CREATE MATERIALIZED VIEW total AS SELECT sum(count) FROM v");
    for round in 0..6 {
        let ids: Vec<_> = (0..50).map(|_| rng.u32(1..300_000).to_string()).collect();
        client.run(&format!("UPDATE t SET n = n + 1, id = -id WHERE id IN ({})", ids.join(", ")));
        if round == 0 {
            weir.restart();
            client = weir.connect();
        }
    }
    client.run("FLUSH");
    assert_eq!(
        client.rows("SELECT * FROM v ORDER BY 1"),
        client.rows(&format!("{GROUPED} ORDER BY 1"))
    );
    assert_eq!(client.number("SELECT * FROM total"), 300_000);
}

#[test]
fn aggregates_of_a_stream_catch_up_beside_writes_whatever_is_done_to_them() {
    const QUERY: &str = "SELECT k, count(*) AS n, sum(v) AS total FROM s GROUP BY k";
    let mut weir = Weir::embedded();
    let mut client = weir.connect();
    client.run(
        "CREATE TABLE beats (n INT);
         CREATE STREAM s (k INT, v INT) WITH (kafka_topic = 's', partitions = 3, value_format = 'json');
         INSERT INTO s SELECT g * 7919::bigint % 20000, g FROM generate_series(1, 100000) g;
         CREATE STREAM few (k INT, v INT) WITH (kafka_topic = 'few', partitions = 1, value_format = 'json');
         CREATE MATERIALIZED VIEW extra AS SELECT k, v FROM few;
         FLUSH; SET background_ddl = on",
    );
    client.run(&format!("CREATE MATERIALIZED VIEW v AS {QUERY}"));
    client.run(&format!("CREATE TABLE derived AS {QUERY}"));
    client.run(&format!("CREATE TABLE frozen AS {QUERY}"));
    let mixed =
        QUERY.replace("FROM s", "FROM (SELECT k, v FROM s UNION ALL SELECT * FROM extra) u");
    client.run(&format!("CREATE MATERIALIZED VIEW mixed AS {mixed}"));
    client.run("CREATE MATERIALIZED VIEW above AS SELECT sum(n) FROM v");
    let beat_until = |client: &mut Client, condition: &str| {
        eventually(condition, || {
            client.run("INSERT INTO beats VALUES (1); INSERT INTO s VALUES (7, 1)");
            let unmet = format!("SELECT count(*) FROM weir.views WHERE NOT ({condition})");
            (client.number(&unmet) == 0).then_some(())
        })
    };
    // Then it has read all, but unless the machine is very slow has yet to add what it put off.
    beat_until(&mut client, "name <> 'frozen' OR coalesce(remaining, 0) = 0");
    client.run("PAUSE derived; TERMINATE frozen; SET background_ddl = off");
    client.run(
        "CREATE OR REPLACE MATERIALIZED VIEW extra AS SELECT k, max(v) AS v FROM few GROUP BY k",
    );
    weir.restart();
    let mut client = weir.connect();
    beat_until(&mut client, "status <> 'backfilling'");
    client.run("RESUME derived; FLUSH");

    let expected = client.rows(&format!("{QUERY} ORDER BY k"));
    assert_eq!(expected.len(), 20_000);
    for name in ["v", "derived", "mixed"] {
        assert_eq!(client.rows(&format!("SELECT k, n, total FROM {name} ORDER BY k")), expected);
    }
    assert_eq!(client.number("SELECT * FROM above"), client.number("SELECT count(*) FROM s"));
    client.run(
        "CREATE SOURCE TABLE published (k INT PRIMARY KEY, n BIGINT, total BIGINT)
         WITH (kafka_topic = 'frozen', value_format = 'json')",
    );
    assert_eq!(
        client.rows("SELECT k, n, total FROM published ORDER BY k"),
        client.rows("SELECT k, n, total FROM frozen ORDER BY k")
    );
}

#[test]
fn cancelling_create_removes_the_view() {
    let weir = with_large_table();
    let (mut creator, mut watcher) = (weir.connect(), weir.connect());
    let canceller = creator.cancel_token();
    std::thread::scope(|scope| {
        let create = scope.spawn(|| creator.refusal("CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM t, generate_series(1, 10) g WHERE md5(n || '' || g) > ''"));
        eventually("the view is listed", || {
            (watcher.rows("SELECT status FROM weir.views") == ["backfilling"]).then_some(())
        });
        assert_eq!(watcher.refusal("SELECT * FROM v").code().code(), "55000");
        canceller.cancel_query(NoTls).unwrap();
        assert_eq!(create.join().unwrap().code().code(), "57014");
    });
    eventually("the view is gone", || {
        (watcher.number("SELECT count(*) FROM weir.views") == 0).then_some(())
    });
}

#[test]
fn a_view_with_endless_work_can_be_given_up() {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    client.run("CREATE TABLE t (n INT); SET statement_timeout = '200ms'");
    let endless =
        "CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM generate_series(1, 100000000000)";
    assert_eq!(client.refusal(endless).code().code(), "57014");
    let mut client = weir.connect();
    client.run("INSERT INTO t VALUES (1)");
    eventually("the view is gone", || {
        (client.number("SELECT count(*) FROM weir.views") == 0).then_some(())
    });
}

#[test]
fn a_view_that_fails_stops_with_its_readers_and_nothing_else() {
    let mut weir = Weir::embedded();
    let (mut client, mut subscriber) = (weir.connect(), weir.connect());
    client.run(
        "CREATE TABLE t (n INT);
         CREATE MATERIALIZED VIEW healthy AS SELECT count(*) FROM t;
         CREATE MATERIALIZED VIEW cubed AS SELECT n FROM t a JOIN t b USING (n) JOIN t c USING (n);
         CREATE MATERIALIZED VIEW huge AS SELECT n FROM cubed a JOIN cubed b USING (n);
         CREATE MATERIALIZED VIEW reader AS SELECT count(*) FROM huge",
    );
    subscriber.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE reader WITH (snapshot = false)");
    client.run("INSERT INTO t SELECT 1 FROM generate_series(1, 500)");
    assert!(subscriber.refusal("FETCH c").message().contains("too many copies"));
    weir.restart();
    let mut client = weir.connect();
    client.run("INSERT INTO t VALUES (2)");
    assert_eq!(client.number("SELECT * FROM healthy"), 501);
    for view in ["huge", "reader"] {
        assert_eq!(client.refusal(&format!("SELECT * FROM {view}")).code().code(), "55000");
    }
    client.run("DROP MATERIALIZED VIEW huge CASCADE; FLUSH");
}

#[test]
fn a_wide_row_joins_many_without_overflowing_a_batch() {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    client.run(
        "CREATE TABLE many (k INT, n INT); CREATE TABLE wide (k INT PRIMARY KEY, doc TEXT);
         INSERT INTO wide VALUES (1, repeat('x', 600000));
         CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM many JOIN wide USING (k) WHERE doc > n::text",
    );
    client.run("INSERT INTO many SELECT 1, g FROM generate_series(1, 4000) g");
    assert_eq!(client.number("SELECT * FROM v"), 4000);
}
