//! The memory budget, and the limits on statements and values.

use std::io::Write;
use std::time::Instant;

use crate::harness::{Sql, Weir};
use crate::protocol::{raw, rest};

/// Rows of a kilobyte each, and a gigabyte in all.
const WIDE: &str = "(SELECT g, repeat('x', 1000) || g AS s FROM generate_series(1, 1000000) g)";
pub const LARGE_SORT: &str =
    "SELECT lpad(g::text, 100, '0') FROM generate_series(1, 100000) g ORDER BY 1 DESC OFFSET 99999";

/// Its queries have 12.8 MiB.
pub fn smallest() -> Weir {
    Weir::with_flags(&["--memory", "64MiB"]).started()
}

/// Fails if `work` takes the server's peak of resident memory 200 MiB higher.
#[track_caller]
fn assert_modest(weir: &mut Weir, work: impl FnOnce()) {
    let status = format!("/proc/{}/status", weir.pid());
    let peak = || {
        let status = std::fs::read_to_string(&status).unwrap();
        let after = status.split_once("VmHWM:").unwrap().1;
        after.split_whitespace().next().unwrap().parse::<i64>().unwrap() >> 10
    };
    let before = peak();
    work();
    let growth = peak() - before;
    assert!(growth < 200, "the peak rose by {growth} MiB");
}

#[test]
fn a_query_that_cannot_spill_fails_alone() {
    let mut weir = smallest();
    let mut client = weir.connect();
    assert_modest(&mut weir, || {
        for sql in [
            format!("SELECT cardinality(array_agg(s)) FROM {WIDE} t"),
            format!("SELECT count(*) FROM (SELECT DISTINCT s FROM {WIDE} t) d"),
            format!("SELECT count(m) FROM (SELECT max(s) AS m FROM {WIDE} t GROUP BY g) d"),
            format!("SELECT count(m) FROM (SELECT max(s) OVER () AS m FROM {WIDE} t) d"),
            format!("SELECT count(*) FROM {WIDE} a JOIN {WIDE} b USING (s)"),
            "WITH RECURSIVE r (s) AS (SELECT repeat('x', 1000)
               UNION SELECT s || g FROM r, generate_series(0, 1) g) SELECT count(*) FROM r"
                .to_owned(),
            "SELECT length(repeat('x', 20000000 + g)) FROM generate_series(1, 2) g".to_owned(),
        ] {
            assert_eq!(client.refusal(&sql).code().code(), "53200", "{sql}");
            // It has given back what it took.
            let fits =
                "SELECT count(DISTINCT repeat('x', 10000) || g) FROM generate_series(1, 200) g";
            assert_eq!(client.number(fits), 200);
        }
    });
}

#[test]
fn wide_values_are_computed_a_few_rows_at_a_time() {
    let mut weir = smallest();
    let mut client = weir.connect();
    assert_modest(&mut weir, || {
        let made = "SELECT sum(length(repeat('x', 1000000 + g))) FROM generate_series(1, 400) g";
        assert_eq!(client.number(made), 400_080_200);
        let joined = "SELECT sum(length(s || g))
                      FROM generate_series(1, 1000) g, (SELECT repeat('x', 400000) AS s) t";
        assert_eq!(client.number(joined), 400_002_893);
    });
}

#[test]
fn a_sort_beyond_the_budget_spills() {
    assert_eq!(smallest().connect().number(LARGE_SORT), 1);
}

#[test]
fn a_join_that_discards_every_pair_ends_at_its_timeout() {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    client.run("SET statement_timeout = '500ms'");
    for kind in ["INNER", "LEFT", "FULL"] {
        let sql = format!(
            "SELECT count(*) FROM generate_series(1, 1000000) a
             {kind} JOIN generate_series(1, 20000) b ON a / 2000000 = b / 2000000 AND a + b < 0"
        );
        let start = Instant::now();
        assert_eq!(client.refusal(&sql).code().code(), "57014");
        assert!(start.elapsed().as_secs() < 10);
    }
}

#[test]
fn what_is_beyond_a_stated_limit_is_refused_at_little_cost() {
    let mut weir = Weir::with_flags(&["--memory", "512MiB"]).started();
    let mut client = weir.connect();
    assert_modest(&mut weir, || {
        for (sql, code) in [
            (format!("SELECT {}1{}", "(".repeat(50_000), ")".repeat(50_000)), "54001"),
            (format!("SELECT 1{}", " + 1".repeat(200_000)), "53200"),
            (format!("SELECT 1 IN (1{})", ",1".repeat(500_000)), "53200"),
            ("SELECT repeat('x', 2000000000)".to_owned(), "54000"),
        ] {
            assert_eq!(client.refusal(&sql).code().code(), code);
            assert!(client.query(&sql, &[]).is_err());
        }
    });
    assert_eq!(client.number(&format!("SELECT length('{}')", "(".repeat(500_000))), 500_000);
}

#[test]
fn a_message_too_large_is_refused_before_it_is_read() {
    let weir = smallest();
    let mut socket = raw(&weir);
    socket.write_all(&[&b"Q"[..], &(200_u32 << 20).to_be_bytes()].concat()).unwrap();
    assert!(rest(socket).contains("53200"));
}

#[test]
fn transactions_draw_on_one_share() {
    const INSERT: &str =
        "INSERT INTO t SELECT g, repeat('x', 10000) FROM generate_series(1, 800) g";
    let weir = smallest();
    let (mut first, mut second) = (weir.connect(), weir.connect());
    first.run("CREATE TABLE t (id INT, body TEXT)");
    first.run(&format!("BEGIN; {INSERT}"));
    assert_eq!(second.refusal(INSERT).code().code(), "53200");
    second.run("INSERT INTO t VALUES (0, 'small')");
    first.run("ROLLBACK");
    second.run(INSERT);
    assert_eq!(first.number("SELECT count(*) FROM t"), 801);
}

#[test]
fn stalled_subscribers_of_many_relations_draw_on_one_share() {
    let weir = smallest();
    let (mut writer, mut stalled) = (weir.connect(), Vec::new());
    // Each stays within its own 2 MiB, but together they pass 8.
    for table in 0..8 {
        writer.run(&format!("CREATE TABLE t{table} (body TEXT)"));
        let mut reader = weir.connect();
        reader.run(&format!(
            "BEGIN; DECLARE c CURSOR FOR SUBSCRIBE t{table} WITH (snapshot = false)"
        ));
        writer.run(&format!("INSERT INTO t{table} VALUES (repeat('x', 1500000))"));
        stalled.push(reader);
    }
    writer.run("INSERT INTO t0 VALUES ('')");
    assert_eq!(stalled[0].refusal("FETCH 1 c").code().code(), "53400");
}
