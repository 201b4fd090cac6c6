//! Connections to different nodes that want the same row, lock or sequence.

use std::collections::BTreeSet;

use postgres::Client;

use super::{connect, settle, start};
use crate::harness::{Sql, code, eventually};

#[test]
fn rows_locks_and_sequences_are_shared_by_all_nodes() {
    let mut nodes = start("contended", 3, &[]);
    let mut clients: Vec<_> = nodes.iter().map(connect).collect();
    clients[0].run(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 0), (2, 0), (3, 0);
         CREATE TABLE tickets (id SERIAL PRIMARY KEY)",
    );
    for _ in 0..nodes.len() {
        let [first, second, third] = &mut clients[..] else { unreachable!() };
        conflict(first, second);
        deadlock_on_rows(first, second, third);
        deadlock_on_advisory_locks(first, second);
        clients.rotate_left(1);
    }

    let race =
        "UPDATE t SET n = n + 1 WHERE id = 3; INSERT INTO tickets DEFAULT VALUES RETURNING id";
    let tickets: BTreeSet<_> = std::thread::scope(|scope| {
        let racers: Vec<_> = clients
            .iter_mut()
            .map(|client| scope.spawn(move || [(); 20].map(|()| client.number(race))))
            .collect();
        racers.into_iter().flat_map(|racer| racer.join().unwrap()).collect()
    });
    assert_eq!((tickets.len(), clients[1].number("SELECT n FROM t WHERE id = 3")), (60, 60));

    // What a dead node held is free, and no transaction outlives the formation that it wrote in.
    clients[2].run("SELECT pg_advisory_lock(1); BEGIN; UPDATE t SET n = -1 WHERE id = 3");
    clients[1].run("BEGIN; INSERT INTO t VALUES (4, 0)");
    nodes.remove(2).kill();
    settle(&mut nodes);
    assert_eq!(clients[1].refusal("COMMIT").code().code(), "40001");
    assert_eq!(clients[1].rows("SELECT pg_try_advisory_lock(1)"), ["t"]);
    assert!(clients[1].number(race) > *tickets.last().unwrap());
    assert_eq!(clients[0].rows("SELECT id, n FROM t WHERE id > 2"), ["3 61"]);
}

fn conflict(first: &mut Client, second: &mut Client) {
    let write = "UPDATE t SET n = n + 1 WHERE id = 1";
    first.run(&format!("BEGIN; {write}"));
    assert_eq!(second.refusal(&format!("BEGIN; {write}")).code().code(), "40001");
    second.run("ROLLBACK");

    // The row is free by now, but has changed since the snapshot.
    second.run("BEGIN");
    let before = second.number("SELECT sum(n) FROM t");
    first.run("COMMIT");
    assert_eq!(second.number("SELECT sum(n) FROM t"), before);
    assert_eq!(second.refusal(write).code().code(), "40001");
    second.run("ROLLBACK");
    assert_eq!(second.number("SELECT sum(n) FROM t"), before + 1);
}

/// Each writes one row, waits at a gate until the other has too, and then wants the other's.
fn deadlock_on_rows(first: &mut Client, second: &mut Client, gate: &mut Client) {
    let cross = |client: &mut Client, own: i32| {
        client.try_table(&format!(
            "UPDATE t SET n = n + 1 WHERE id = {own}; SELECT pg_advisory_xact_lock_shared(9);
             UPDATE t SET n = n + 1 WHERE id = 3 - {own}"
        ))
    };
    let before = gate.number("SELECT sum(n) FROM t");
    gate.run("SELECT pg_advisory_lock(9)");
    let outcomes = std::thread::scope(|scope| {
        let writers = [scope.spawn(|| cross(first, 1)), scope.spawn(|| cross(second, 2))];
        for id in 1..=2 {
            let probe = format!("SELECT * FROM t WHERE id = {id} FOR UPDATE NOWAIT");
            assert_eq!(code(&eventually("it is held", || gate.try_table(&probe).err())), "55P03");
        }
        gate.run("SELECT pg_advisory_unlock(9)");
        writers.map(|writer| writer.join().unwrap())
    });
    assert_one_is_deadlocked(&outcomes);
    assert_eq!(gate.number("SELECT sum(n) FROM t"), before + 2);
}

fn deadlock_on_advisory_locks(first: &mut Client, second: &mut Client) {
    first.run("SELECT pg_advisory_lock(1)");
    second.run("SELECT pg_advisory_lock(2)");
    assert_eq!(second.rows("SELECT pg_try_advisory_lock(1)"), ["f"]);
    let cross = |client: &mut Client, other: i32| {
        let outcome = client.try_table(&format!("SELECT pg_advisory_lock({other})"));
        client.run("SELECT pg_advisory_unlock_all()");
        outcome
    };
    let outcomes = std::thread::scope(|scope| {
        let waiters = [scope.spawn(|| cross(first, 2)), scope.spawn(|| cross(second, 1))];
        waiters.map(|waiter| waiter.join().unwrap())
    });
    assert_one_is_deadlocked(&outcomes);
}

#[track_caller]
fn assert_one_is_deadlocked<T>(outcomes: &[Result<T, postgres::Error>; 2]) {
    let errors = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
    assert_eq!(errors.map(code).collect::<Vec<_>>(), ["40P01"]);
}
