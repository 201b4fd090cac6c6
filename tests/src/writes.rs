//! Writers that race each other, and a server that is killed under them.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use crate::harness::{Sql, Weir, code, eventually};

#[test]
fn concurrent_statements_lose_no_update_and_admit_one_insert() {
    let weir = Weir::embedded();
    weir.connect().run("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (0, 0)");
    let inserted = AtomicI64::new(0);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let mut client = weir.connect();
                for id in 1..=25 {
                    client.execute("UPDATE t SET n = n + 1 WHERE id = 0", &[]).unwrap();
                    match client.execute("INSERT INTO t VALUES ($1, 0)", &[&id]) {
                        Ok(_) => drop(inserted.fetch_add(1, Ordering::Relaxed)),
                        Err(error) => assert_eq!(code(&error), "23505"),
                    }
                }
            });
        }
    });
    assert_eq!((weir.connect().number("SELECT sum(n) FROM t"), inserted.into_inner()), (100, 25));
}

#[test]
fn concurrent_upserts_never_fail_and_lose_nothing() {
    let weir = Weir::embedded();
    weir.connect().run(
        "CREATE TABLE t (id INT PRIMARY KEY, name INT, n INT); CREATE UNIQUE INDEX ON t (name)",
    );
    std::thread::scope(|scope| {
        for writer in 0..4 {
            let mut client = weir.connect();
            scope.spawn(move || {
                for name in 0..25 {
                    let (id, next) = (writer * 100 + name * 2, name + 1);
                    client.run(&format!(
                        "INSERT INTO t VALUES ({id}, {name}, 1), ({id} + 1, {next}, 1)
                         ON CONFLICT (name) DO UPDATE SET n = t.n + excluded.n"
                    ));
                }
            });
        }
    });
    assert_eq!(weir.connect().rows("SELECT count(*), sum(n) FROM t"), ["26 200"]);
}

#[test]
fn returning_is_described_and_fetched_in_parts() {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    client.run("CREATE TABLE t (n INT)");
    let mut transaction = client.transaction().unwrap();
    let insert = "INSERT INTO t SELECT generate_series(1, 3) RETURNING n + $1";
    let portal = transaction.bind(insert, &[&10_i32]).unwrap();
    for expected in [&[11, 12][..], &[13]] {
        let rows = transaction.query_portal(&portal, 2).unwrap();
        assert_eq!(rows.iter().map(|row| row.get(0)).collect::<Vec<i32>>(), expected);
    }
    transaction.commit().unwrap();
    assert_eq!(client.execute("DELETE FROM t RETURNING *", &[]).unwrap(), 3);
}

#[test]
fn an_idle_transaction_is_ended_and_frees_its_keys() {
    let weir = Weir::embedded();
    let (mut idle, mut other) = (weir.connect(), weir.connect());
    idle.run("CREATE TABLE t (id INT PRIMARY KEY); SET idle_in_transaction_session_timeout = 100");
    idle.run("BEGIN; INSERT INTO t VALUES (1)");
    other.run("SET statement_timeout = '60s'; INSERT INTO t VALUES (1)");
    assert!(idle.try_table("COMMIT").is_err());
}

#[test]
fn an_idle_held_cursor_is_closed_but_a_subscription_lives_on() {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    client.run("CREATE TABLE t (n INT); INSERT INTO t VALUES (1)");
    client.run(
        "SET idle_in_transaction_session_timeout = 50;
         DECLARE live CURSOR WITH HOLD FOR SUBSCRIBE t;
         DECLARE plain CURSOR WITH HOLD FOR SELECT * FROM t",
    );
    client.run("SELECT pg_sleep(0.1)");
    assert_eq!(client.refusal("FETCH plain").code().code(), "34000");
    assert_eq!(client.rows("FETCH live").len(), 1);
}

#[test]
fn a_violation_names_what_it_is_about() {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    client.run("CREATE TABLE t (id INT CONSTRAINT k PRIMARY KEY, n INT UNIQUE CHECK (n > 0))");
    for (rows, column, constraint) in [
        ("(NULL, 1)", Some("id"), None),
        ("(1, 0)", None, Some("t_n_check")),
        ("(1, 1), (1, 2)", None, Some("k")),
        ("(1, 1), (2, 1)", None, Some("t_n_key")),
    ] {
        let error = client.refusal(&format!("INSERT INTO t VALUES {rows}"));
        assert_eq!((error.schema(), error.table()), (Some("public"), Some("t")), "{rows}");
        assert_eq!((error.column(), error.constraint()), (column, constraint), "{rows}");
    }
}

#[test]
fn racing_inserts_take_each_serial_value_once() {
    let weir = Weir::embedded();
    weir.connect().run("CREATE TABLE t (id serial PRIMARY KEY)");
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let mut client = weir.connect();
                for _ in 0..30 {
                    client.run("INSERT INTO t DEFAULT VALUES");
                }
            });
        }
    });
    assert_eq!(weir.connect().number("SELECT max(id) FROM t"), 120);
}

#[test]
fn acknowledged_transfers_survive_kills_whole() {
    let mut weir = Weir::embedded();
    weir.connect().run(
        "CREATE TABLE accounts (id INT PRIMARY KEY, balance INT);
         CREATE TABLE transfers (amount INT);
         CREATE MATERIALIZED VIEW money AS SELECT sum(balance) FROM accounts;
         INSERT INTO accounts SELECT id, 100 FROM generate_series(0, 9) id",
    );
    let (acknowledged, mut rng) = (AtomicI64::new(0), fastrand::Rng::with_seed(5));
    for _ in 0..6 {
        let (mut client, goal) =
            (weir.connect(), acknowledged.load(Ordering::SeqCst) + rng.i64(1..30));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let change = |sign, id| {
                    format!("UPDATE accounts SET balance = balance {sign} 3 WHERE id = {id};")
                };
                let mut transfer = || {
                    [
                        change("-", rng.u8(..10)),
                        change("+", rng.u8(..10)),
                        "INSERT INTO transfers VALUES (3)".to_owned(),
                    ]
                    .concat()
                };
                while client.try_table(&transfer()).is_ok() {
                    acknowledged.fetch_add(1, Ordering::SeqCst);
                }
            });
            eventually("enough have committed", || {
                (acknowledged.load(Ordering::SeqCst) >= goal).then_some(())
            });
            weir.kill();
        });
        weir.start();
        assert_eq!(weir.connect().number("SELECT * FROM money"), 1000);
        // The one that was in flight may have committed too.
        let stored = weir.connect().number("SELECT count(*) FROM transfers");
        assert!((0..=1).contains(&(stored - acknowledged.swap(stored, Ordering::SeqCst))));
    }
}

#[test]
fn sigterm_stops_cleanly_and_tells_the_clients() {
    let mut weir = Weir::embedded();
    let mut client = weir.connect();
    client.run("CREATE TABLE t (n INT); INSERT INTO t VALUES (7)");
    weir.signal("TERM");
    assert!(weir.exit_status().success());
    assert!(client.try_table("SELECT 1").is_err());
    weir.start();
    assert_eq!(weir.connect().number("SELECT * FROM t"), 7);
}

#[test]
fn state_far_beyond_the_cache_stays_right() {
    let weir = Weir::with_flags(&["--memory", "64MiB"]).started();
    let mut client = weir.connect();
    client.run(
        "CREATE STREAM s (k TEXT, n INT) WITH (kafka_topic = 's', value_format = 'json');
         CREATE MATERIALIZED VIEW v AS SELECT k, count(DISTINCT n) AS kinds FROM s GROUP BY k",
    );
    for round in 0..6 {
        client.run(&format!("INSERT INTO s SELECT repeat('k', 1000) || g + {round} % 2 * 8000, {round} / 4 FROM generate_series(1, 8000) g"));
    }
    assert_eq!(client.rows("SELECT kinds, count(*) FROM v GROUP BY 1"), ["2 16000"]);
}

#[test]
fn a_bulk_update_gets_its_turn_beside_a_busy_writer() {
    let weir = Weir::embedded();
    let (mut bulk, mut busy, done) = (weir.connect(), weir.connect(), AtomicBool::new(false));
    bulk.run("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t SELECT g, 0 FROM generate_series(1, 5000) g");
    let updates = std::thread::scope(|scope| {
        let update = |_| {
            (!done.load(Ordering::SeqCst)).then(|| busy.run("UPDATE t SET n = n + 1 WHERE id = 9"))
        };
        let updates = scope.spawn(|| (0..).map_while(update).count());
        let outcome = bulk.try_table("SET statement_timeout = '60s'; UPDATE t SET n = n + 1");
        done.store(true, Ordering::SeqCst);
        outcome.unwrap();
        updates.join().unwrap()
    });
    assert_eq!(bulk.number("SELECT sum(n) FROM t"), 5000 + updates as i64);
}

#[test]
fn transactions_that_lock_a_row_first_take_turns() {
    let weir = Weir::embedded();
    weir.connect().run("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (0, 0)");
    std::thread::scope(|scope| {
        for mut client in [weir.connect(), weir.connect(), weir.connect()] {
            scope.spawn(move || {
                for _ in 0..10 {
                    client.run("BEGIN");
                    let n = client.number("SELECT n FROM t WHERE id = 0 FOR UPDATE");
                    client.run(&format!("UPDATE t SET n = {n} + 1; COMMIT"));
                }
            });
        }
    });
    assert_eq!(weir.connect().number("SELECT n FROM t"), 30);
}

#[test]
fn outside_begin_a_write_is_held_to_a_constraint_that_overtakes_it() {
    let weir = Weir::embedded();
    for (change, value, refusal) in [
        ("ADD UNIQUE (n)", "2", None),
        ("ADD UNIQUE (n)", "1", Some("23505")),
        ("ADD CHECK (n > 0)", "2", None),
        ("ADD CHECK (n > 0)", "0", Some("23514")),
        ("ALTER n SET NOT NULL", "NULL", Some("23502")),
    ] {
        let (mut writer, mut other) = (weir.connect(), weir.connect());
        other.run("CREATE TABLE t (n INT); INSERT INTO t VALUES (1); SELECT pg_advisory_lock(1)");
        let insert = format!(
            "INSERT INTO t VALUES ({value});
             SELECT pg_advisory_xact_lock(2); SELECT pg_advisory_xact_lock(1)"
        );
        let outcome = std::thread::scope(|scope| {
            let writing = scope.spawn(|| writer.try_table(&insert));
            eventually("the row is written", || {
                (other.rows("SELECT pg_try_advisory_xact_lock(2)") == ["f"]).then_some(())
            });
            other.run(&format!("ALTER TABLE t {change}; SELECT pg_advisory_unlock(1)"));
            writing.join().unwrap()
        });
        assert_eq!(outcome.as_ref().err().map(code), refusal, "{change}");
        assert_eq!(other.number("SELECT count(*) FROM t"), 1 + i64::from(refusal.is_none()));
        other.run("DROP TABLE t");
    }
}

#[test]
fn racing_alterations_of_one_table_all_take_effect() {
    let weir = Weir::embedded();
    weir.connect().run("CREATE TABLE t (n INT)");
    std::thread::scope(|scope| {
        for writer in 0..3 {
            let mut client = weir.connect();
            scope.spawn(move || {
                for round in 0..5 {
                    let name = format!("c{writer}{round}");
                    client.run(&format!("ALTER TABLE t ADD {name} INT CHECK ({name} > 0)"));
                    client.run(&format!("COMMENT ON COLUMN t.{name} IS 'new'"));
                }
            });
        }
    });
    let mut client = weir.connect();
    assert_eq!(client.number("SELECT count(*) FROM pg_constraint WHERE contype = 'c'"), 15);
    assert_eq!(client.number("SELECT count(*) FROM pg_description WHERE description = 'new'"), 15);
}
