//! Seeing what other connections do, and ending them.

use crate::harness::{Sql, Weir, eventually};

#[test]
fn a_connection_shows_its_state_and_statement_but_no_password() {
    let weir = Weir::embedded();
    let (mut watched, mut other) = (weir.connect(), weir.connect());
    let pid = watched.number("SELECT pg_backend_pid()");
    let mut shown = |column: &str| {
        other.rows(&format!("SELECT {column} FROM pg_stat_activity WHERE pid = {pid}"))
    };
    watched.run("SET application_name = 'till'; BEGIN");
    watched.query("SELECT $1::int", &[&1]).unwrap();
    assert_eq!(shown("application_name"), ["till"]);
    assert_eq!(shown("state"), ["idle in transaction"]);
    assert_eq!(shown("query"), ["SELECT $1::int"]);
    assert_eq!(shown("backend_start <= xact_start AND xact_start <= query_start"), ["t"]);
    watched.run("COMMIT");
    watched.run("CREATE ROLE ann PASSWORD 'sesame'");
    assert_eq!(shown("state"), ["idle"]);
    assert_eq!(shown("query"), ["<hidden, as it may hold a password>"]);

    other.run("SET ROLE ann");
    let query = format!("SELECT query FROM pg_stat_activity WHERE pid = {pid}");
    assert_eq!(other.rows(&query), ["<insufficient privilege>"]);
    let refusal = other.refusal(&format!("SELECT pg_terminate_backend({pid})"));
    assert_eq!(refusal.code().code(), "42501");
}

#[test]
fn a_connection_is_terminated_whether_busy_or_idle() {
    let weir = Weir::embedded();
    let (mut busy, mut idle, mut other) = (weir.connect(), weir.connect(), weir.connect());
    let stop = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE";
    std::thread::scope(|scope| {
        let sleep = scope.spawn(|| busy.try_table("SELECT pg_sleep(3600)"));
        let stop = format!("{stop} state = 'active' AND query = 'SELECT pg_sleep(3600)'");
        eventually("it is found", || (other.rows(&stop) == ["t"]).then_some(()));
        assert!(sleep.join().unwrap().is_err());
    });
    let pid = idle.number("SELECT pg_backend_pid()");
    idle.run("CREATE TABLE t (id INT PRIMARY KEY)");
    idle.run("BEGIN; INSERT INTO t VALUES (1)");
    assert_eq!(other.rows(&format!("{stop} pid='{pid}'")), ["t"]);
    other.run("SET statement_timeout = '60s'; INSERT INTO t VALUES (1)");
    assert!(idle.try_table("COMMIT").is_err());
    assert_eq!(other.rows("SELECT pg_terminate_backend(0)"), ["f"]);
}
