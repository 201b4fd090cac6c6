//! One write that changes more rows than an epoch may hold in memory.

use crate::harness::{Sql, Weir, eventually};

/// With about a kilobyte in each, they are well past what a worker holds at the least `--memory`.
const ROWS: i64 = 24_000;

fn fanned_out() -> Weir {
    let weir =
        Weir::with_flags(&["--memory", "64MiB", "--workers", "1", "--shards", "2"]).started();
    weir.connect().run(&format!(
        "CREATE TABLE facts (id INT PRIMARY KEY, kind INT);
         CREATE TABLE kinds (kind INT PRIMARY KEY, label TEXT);
         INSERT INTO facts SELECT n, 1 FROM generate_series(1, {ROWS}) n"
    ));
    weir
}

#[test]
fn views_their_readers_and_subscribers_get_all_of_it_and_keep_it() {
    let mut weir = fanned_out();
    let (mut client, mut subscriber) = (weir.connect(), weir.connect());
    client.run(
        "CREATE MATERIALIZED VIEW keyed WITH (history = '1 hour') AS
           SELECT id, label FROM facts JOIN kinds USING (kind);
         CREATE MATERIALIZED VIEW copies AS
           SELECT id / 2 AS half, label FROM facts JOIN kinds USING (kind);
         CREATE MATERIALIZED VIEW total AS
           SELECT left(label, 1) AS letter, count(*), sum(id) FROM keyed GROUP BY 1",
    );
    subscriber.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE keyed");
    let mut fetch = |count: i64| subscriber.try_table(&format!("FETCH {count} c")).unwrap();
    client.run("INSERT INTO kinds VALUES (1, repeat('a', 1000))");
    let first = fetch(ROWS);
    client.run("UPDATE kinds SET label = repeat('b', 1000)");
    let mut second = fetch(2 * ROWS);
    let weight = |letter| {
        let rows = second.iter().filter(|row| row[3].starts_with(letter));
        rows.map(|row| row[1].parse::<i64>().unwrap()).sum::<i64>()
    };
    assert_eq!([first.len() as i64, weight('a'), weight('b')], [ROWS, -ROWS, ROWS]);

    weir.kill();
    std::fs::remove_dir_all(weir.data_dir().join("state")).unwrap();
    weir.start();
    let mut client = weir.connect();
    let sum = ROWS * (ROWS + 1) / 2;
    assert_eq!(client.rows("SELECT * FROM total"), [format!("b {ROWS} {sum}")]);
    for view in ["keyed", "copies"] {
        let letters = format!("SELECT left(label, 1), count(*) FROM {view} GROUP BY 1");
        assert_eq!(client.rows(&letters), [format!("b {ROWS}")]);
    }
    let resume = format!("SUBSCRIBE keyed AFTER {} LIMIT {}", first[0][0], 2 * ROWS);
    let mut replayed = client.try_table(&resume).unwrap();
    replayed.sort();
    second.sort();
    assert!(replayed == second);
}

#[test]
fn a_view_whose_operator_cannot_hold_it_stops_alone() {
    let weir = fanned_out();
    let mut client = weir.connect();
    client.run(
        "CREATE MATERIALIZED VIEW groups AS
           SELECT label || id AS name, count(*) FROM facts JOIN kinds USING (kind) GROUP BY 1;
         CREATE MATERIALIZED VIEW total AS SELECT count(*) FROM facts JOIN kinds USING (kind)",
    );
    client.run("INSERT INTO kinds VALUES (1, repeat('a', 5000))");
    let status = eventually("it stops", || {
        let mut rows = client.rows("SELECT status FROM weir.views WHERE name = 'groups'");
        rows.pop().filter(|status| status.starts_with("stopped"))
    });
    assert!(status.contains("--memory"), "{status}");
    assert_eq!(client.number("SELECT * FROM total"), ROWS);

    // A reader of its broken rows must not go on with the whole ones of a new version.
    client.run("SET background_ddl = on");
    client.run("CREATE MATERIALIZED VIEW late AS SELECT count(*) FROM groups");
    eventually("a new reader stops too", || {
        let mut rows = client.rows("SELECT status FROM weir.views WHERE name = 'late'");
        rows.pop().filter(|status| status == "stopped: it reads \"groups\", which has stopped")
    });
    let refusal = client.refusal("SELECT * FROM groups");
    assert!(refusal.hint().is_some_and(|hint| hint.contains("CREATE OR REPLACE")));
    client.run("CREATE OR REPLACE MATERIALIZED VIEW groups AS SELECT 'a'::text AS name");
    assert_eq!(client.rows("SELECT * FROM groups"), ["a"]);
    assert!(client.refusal("SELECT * FROM late").message().contains("has stopped"));
}
