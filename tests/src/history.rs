//! `SUBSCRIBE` to a query, and `SUBSCRIBE … AFTER`.

use postgres::Client;

use crate::harness::{Sql, Weir, eventually};

fn counted(weir: &Weir, history: &str) -> Client {
    let mut client = weir.connect();
    client.run(&format!(
        "CREATE TABLE t (n INT);
         CREATE MATERIALIZED VIEW total WITH (history = '{history}') AS SELECT count(*) FROM t"
    ));
    client
}

fn latest_epoch(client: &mut Client) -> String {
    client.try_table("SUBSCRIBE total LIMIT 1").unwrap().remove(0).remove(0)
}

#[test]
fn after_resumes_across_a_crash_with_no_gap_and_no_repeat() {
    let mut weir = Weir::embedded();
    let mut client = counted(&weir, "1 hour");
    client.run("INSERT INTO t VALUES (1)");
    let seen = latest_epoch(&mut client);
    client.run("INSERT INTO t VALUES (2)");
    weir.restart();
    let (mut writer, mut reader) = (weir.connect(), weir.connect());
    writer.run("INSERT INTO t VALUES (3)");

    reader.run(&format!("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE total AFTER {seen}"));
    writer.run("DELETE FROM t");
    assert_eq!(
        reader.changes("FETCH ALL c WITH (timeout = '0s')"),
        ["-1 1", "1 2", "-1 2", "1 3", "-1 3", "1 0"]
    );
}

#[test]
fn after_fails_rather_than_leave_a_gap() {
    let weir = Weir::embedded();
    let mut client = counted(&weir, "1 millisecond");
    let seen = latest_epoch(&mut client);
    client.run("INSERT INTO t VALUES (1)");
    let resume = format!("SUBSCRIBE total AFTER {seen} LIMIT 0");
    let error = eventually("the history expires", || client.try_table(&resume).err());
    assert!(error.as_db_error().unwrap().message().contains("does not reach back"));

    // Nothing has happened since the latest epoch, so that needs no history.
    let latest = latest_epoch(&mut client);
    let resume = format!("SUBSCRIBE total AFTER {latest} LIMIT 0");
    client.run(&resume);
    assert_eq!(client.refusal("SUBSCRIBE total AFTER 1000000").code().code(), "22023");
    assert_eq!(client.refusal("SUBSCRIBE t AFTER 1").code().code(), "55000");

    client.run("DROP MATERIALIZED VIEW total; CREATE MATERIALIZED VIEW total WITH (history = '1 hour') AS SELECT sum(n) FROM t");
    assert_eq!(client.refusal(&resume).code().code(), "55000");
}

#[test]
fn a_query_is_followed_for_as_long_as_its_subscription_lives() {
    let mut weir = Weir::embedded();
    let (mut writer, mut reader) = (weir.connect(), weir.connect());
    writer.run("CREATE TABLE t (n INT); INSERT INTO t VALUES (1), (5); CREATE VIEW top AS SELECT max(n) FROM t");
    reader.run("BEGIN");
    reader
        .execute(
            "DECLARE c CURSOR FOR SUBSCRIBE (SELECT sum(n), sum(n) FROM t WHERE n > $1)",
            &[&2],
        )
        .unwrap();
    reader.run("DECLARE d CURSOR FOR SUBSCRIBE top");
    writer.run("INSERT INTO t VALUES (2), (7)");
    assert_eq!(reader.changes("FETCH 3 c WITH (timeout = '1min')"), ["1 5 5", "-1 5 5", "1 12 12"]);
    assert_eq!(reader.changes("FETCH 3 d WITH (timeout = '1min')"), ["1 5", "-1 5", "1 7"]);

    let views = "SELECT count(*) FROM weir.views";
    reader.run("CLOSE c");
    eventually("its view is dropped", || (writer.number(views) == 1).then_some(()));
    weir.restart();
    let mut client = weir.connect();
    eventually("the crash leaves no view behind", || (client.number(views) == 0).then_some(()));
}

#[test]
fn a_subscription_does_not_hold_its_tables() {
    let weir = Weir::embedded();
    let (mut writer, mut reader) = (weir.connect(), weir.connect());
    writer.run("CREATE TABLE t (n INT)");
    reader.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE (SELECT n + 1 FROM t)");
    writer.run("DROP TABLE t");
    assert_eq!(reader.refusal("FETCH c").code().code(), "42P01");
}
