//! `CREATE OR REPLACE MATERIALIZED VIEW`, beside subscribers, writers and a crash.

use postgres::Client;

use crate::harness::{Sql, Weir, eventually};

const SUMS: &str = "SELECT k, sum(n) AS total FROM t GROUP BY k";
const LARGE_SUMS: &str = "SELECT k, sum(n) AS total FROM t WHERE n > 1 GROUP BY k";

fn define(client: &mut Client, query: &str) {
    client.run(&format!(
        "CREATE OR REPLACE MATERIALIZED VIEW v WITH (history = '1 hour') AS {query}"
    ));
}

fn with_view() -> (Weir, Client) {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    client.run(
        "CREATE TABLE t (k TEXT, n INT);
         INSERT INTO t VALUES ('a', 1), ('a', 5), ('b', 1), ('c', 7)",
    );
    define(&mut client, SUMS);
    (weir, client)
}

/// What subscription `c` has ready, sorted. It must all be of one epoch.
fn epoch_of_changes(client: &mut Client) -> Vec<String> {
    let rows = client.try_table("FETCH ALL c WITH (timeout = '0s')").unwrap();
    assert!(rows.iter().all(|row| row[0] == rows[0][0]), "{rows:?}");
    let mut changes: Vec<_> = rows.iter().map(|row| row[1..].join(" ")).collect();
    changes.sort();
    changes
}

#[test]
fn subscribers_and_history_get_the_difference_until_the_columns_change() {
    let (mut weir, mut client) = with_view();
    let seen = client.try_table("SUBSCRIBE v LIMIT 1").unwrap().remove(0).remove(0);
    let (mut subscriber, difference) = (weir.connect(), ["-1 a 6", "-1 b 1", "1 a 5"]);
    subscriber.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE v WITH (snapshot = false)");
    define(&mut client, LARGE_SUMS);
    assert_eq!(epoch_of_changes(&mut subscriber), difference);

    weir.restart();
    let (mut client, mut subscriber) = (weir.connect(), weir.connect());
    subscriber.run(&format!("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE v AFTER {seen}"));
    assert_eq!(epoch_of_changes(&mut subscriber), difference);
    client.run("INSERT INTO t VALUES ('b', 1), ('b', 2)");
    assert_eq!(epoch_of_changes(&mut subscriber), ["1 b 2"]);

    define(&mut client, "SELECT count(*) FROM t");
    assert_eq!(subscriber.refusal("FETCH c").message(), "\"v\" has been replaced");
    assert_eq!(client.refusal(&format!("SUBSCRIBE v AFTER {seen}")).code().code(), "55000");
}

#[test]
fn a_view_and_its_reader_agree_at_every_epoch_while_it_is_written_and_replaced() {
    let (weir, mut client) = with_view();
    client.run("CREATE MATERIALIZED VIEW grand AS SELECT sum(total) FROM v");
    let mut writer = weir.connect();
    let writing = std::thread::spawn(move || {
        for n in 0..40 {
            writer.run(&format!("INSERT INTO t VALUES ('k{}', {})", n % 7, n % 3));
            let agree = "SELECT sum = (SELECT sum(total) FROM v) FROM grand";
            assert_eq!(writer.rows(agree), ["t"]);
        }
    });
    for query in [LARGE_SUMS, SUMS].repeat(3) {
        define(&mut client, query);
    }
    writing.join().unwrap();
    assert_eq!(
        client.rows("SELECT * FROM v ORDER BY k"),
        client.rows(&format!("{SUMS} ORDER BY k"))
    );
    assert_eq!(client.number("SELECT * FROM grand"), client.number("SELECT sum(n) FROM t"));
}

#[test]
fn a_crash_before_the_swap_leaves_the_old_version() {
    let (mut weir, mut client) = with_view();
    let (mut creator, views) = (weir.connect(), "SELECT name FROM weir.views ORDER BY name");
    let endless = "CREATE OR REPLACE MATERIALIZED VIEW v AS
                   SELECT count(*) FROM generate_series(1, 100000000000)";
    let creating = std::thread::spawn(move || creator.try_table(endless));
    eventually("the new version is being built", || {
        (client.rows(views) == ["v", "v (replacement)"]).then_some(())
    });
    assert_eq!(client.number("SELECT sum(total) FROM v"), 14);

    weir.restart();
    assert!(creating.join().unwrap().is_err());
    let mut client = weir.connect();
    client.run("INSERT INTO t VALUES ('b', 1)");
    assert_eq!(client.number("SELECT sum(total) FROM v"), 15);
    assert_eq!(client.rows(views), ["v"]);
}
