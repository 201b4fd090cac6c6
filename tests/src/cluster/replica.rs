//! A server that follows the changelog, and only reads.

use super::{changes, connect, server, start};
use crate::harness::{Kafka, Sql, eventually};

#[test]
fn a_replica_reads_and_subscribes_at_committed_epochs_and_refuses_writes() {
    let mut nodes = start("mirrored", 2, &[]);
    let mut writer = connect(&nodes[1]);
    writer.run(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT);
         CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM t;
         INSERT INTO t SELECT g, 1 FROM generate_series(1, 100) g",
    );
    let mut replica = server(&Kafka::shared().brokers, "mirrored");
    replica.flags.push("--replica".to_owned());
    replica.start();
    let (mut reader, mut subscriber) = (connect(&replica), connect(&replica));
    assert_eq!(reader.rows("SELECT role FROM weir.nodes"), ["replica"]);
    assert_eq!(writer.number("SELECT count(*) FROM weir.nodes"), 2);

    subscriber.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE total");
    assert_eq!(changes(&mut subscriber, 1), ["1 100"]);
    writer.run("UPDATE t SET n = 2");
    assert_eq!(changes(&mut subscriber, 2), ["-1 100", "1 200"]);

    // Every node's subscribers are given the difference, and then the new version's changes.
    let mut near = connect(&nodes[0]);
    near.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE total WITH (snapshot = false)");
    let steps = [
        ("CREATE OR REPLACE MATERIALIZED VIEW total AS SELECT sum(n + 1) FROM t", 200, 300),
        ("UPDATE t SET n = 3", 300, 400),
        ("CREATE OR REPLACE MATERIALIZED VIEW total AS SELECT sum(n) FROM t", 400, 300),
        ("UPDATE t SET n = 2", 300, 200),
    ];
    for (sql, old, new) in steps {
        writer.run(sql);
        for client in [&mut near, &mut subscriber] {
            assert_eq!(changes(client, 2), [format!("-1 {old}"), format!("1 {new}")], "{sql}");
        }
    }

    let both = "SELECT sum, (SELECT sum(n) FROM t) FROM total";
    std::thread::scope(|scope| {
        scope.spawn(|| (0..20).for_each(|_| writer.run("UPDATE t SET n = n + 1")));
        let mut seen = 200;
        eventually("the replica has every write", || {
            let row = reader.try_table(both).unwrap().remove(0);
            let now: i64 = row[0].parse().unwrap();
            assert!(row[0] == row[1] && now % 100 == 0 && now >= seen, "{row:?} after {seen}");
            seen = now;
            (now == 2200).then_some(())
        });
    });

    let writes = [
        "INSERT INTO t VALUES (0, 0)",
        "DELETE FROM t",
        "CREATE TABLE u (n INT)",
        "DROP MATERIALIZED VIEW total",
    ];
    for sql in writes {
        assert_eq!(reader.refusal(sql).code().code(), "25006", "{sql}");
    }
    writer.run("CREATE MATERIALIZED VIEW later AS SELECT max(id) FROM t");
    eventually("the replica has the new view", || {
        reader.try_table("SELECT * FROM later").ok().filter(|rows| *rows == [["100"]])
    });

    eventually("it says that it lacks nothing", || {
        (reader.rows("SELECT lag FROM weir.nodes") == ["0"]).then_some(())
    });

    // It needs none of the nodes, even to start.
    nodes.clear();
    replica.restart();
    assert_eq!(connect(&replica).rows(both), ["2200 2200"]);
}
