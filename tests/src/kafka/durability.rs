//! Kills, lost disks, rival servers and a broker that goes away.

use super::{assert_counted, counting, numbers};
use crate::harness::{Kafka, Sql, Weir, code, eventually};

#[test]
fn kills_under_load_and_a_lost_disk_lose_and_repeat_nothing() {
    const PER_ROUND: i64 = 20_000;
    let kafka = Kafka::shared();
    kafka.create("kills", 3);
    let (mut weir, mut client) = counting(kafka, "kills");
    client
        .run("CREATE MATERIALIZED VIEW parts AS SELECT n % 1000 AS k, count(*) FROM s GROUP BY 1");
    let (mut rng, mut seen) = (fastrand::Rng::with_seed(2), 0);
    for round in 0..6 {
        let goal = round * PER_ROUND + rng.i64(1..PER_ROUND);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                kafka.produce("kills", numbers(round * PER_ROUND..(round + 1) * PER_ROUND))
            });
            if round == 3 {
                client.run("SET background_ddl = on; CREATE MATERIALIZED VIEW late AS SELECT count(*), sum(n) FROM s");
            }
            eventually("enough is read", || {
                let counts = client
                    .try_table(
                        "SELECT count, (SELECT coalesce(sum(count), 0) FROM parts) FROM total",
                    )
                    .unwrap()
                    .remove(0);
                assert_eq!(counts[0], counts[1], "two views disagree");
                assert!(counts[0].parse::<i64>().unwrap() >= seen, "a count went back");
                seen = counts[0].parse().unwrap();
                (seen >= goal).then_some(())
            });
            weir.kill();
        });
        weir.start();
        client = weir.connect();
    }
    assert_counted(&mut client, "late", 0..6 * PER_ROUND);

    weir.lose_disk();
    kafka.empty("kills");
    weir.start();
    kafka.produce("kills", numbers(6 * PER_ROUND..6 * PER_ROUND + 10));
    for view in ["total", "late"] {
        assert_counted(&mut weir.connect(), view, 0..6 * PER_ROUND + 10);
    }
}

#[test]
fn the_changelog_follows_the_size_of_the_state_and_still_restores_it() {
    const ROWS: usize = 4000;
    const WIDTH: usize = 256;
    let kafka = Kafka::shared();
    let mut weir =
        Weir::with_flags(&["--brokers", &kafka.brokers, "--cluster", "trim", "--shards", "2"])
            .started();
    let mut client = weir.connect();
    let shrinks_to = |bytes| {
        eventually("the changelog is trimmed", || {
            kafka.retained_bytes("_weir-trim-changelog").filter(|&found| found < bytes)
        })
    };
    client.run(&format!("CREATE TABLE t (id INT PRIMARY KEY, noise TEXT); INSERT INTO t SELECT g, '' FROM generate_series(1, {ROWS}) g"));
    let noise = (0..WIDTH / 32)
        .map(|part| format!("md5(noise || id || '/{part}')"))
        .collect::<Vec<_>>()
        .join(" || ");
    for _ in 0..12 {
        client.run(&format!("UPDATE t SET noise = {noise}"));
    }
    shrinks_to(3 * ROWS * WIDTH);

    let digest = "SELECT md5(string_agg(noise, '' ORDER BY id)) FROM t";
    let before = client.rows(digest);
    weir.lose_disk();
    weir.start();
    assert_eq!(weir.connect().rows(digest), before);

    weir.connect().run("DROP TABLE t");
    shrinks_to(ROWS * WIDTH / 100);
    weir.lose_disk();
    weir.start();
    assert_eq!(weir.connect().refusal(digest).code().code(), "42P01");
}

#[test]
fn a_second_server_fences_the_first_even_if_that_was_frozen() {
    let kafka = Kafka::shared();
    kafka.create("fence", 1);
    let (mut first, mut client) = counting(kafka, "fence");
    kafka.produce("fence", numbers(0..10));
    assert_counted(&mut client, "total", 0..10);

    first.signal("STOP");
    kafka.produce("fence", numbers(10..20));
    let mut second = Weir::on(kafka, "fence");
    first.signal("CONT");
    let refusal = eventually("the first is fenced", || first.try_connect().err());
    assert_eq!(code(&refusal), "57P03");
    assert!(refusal.as_db_error().unwrap().message().contains(&second.port.to_string()));
    assert_counted(&mut second.connect(), "total", 0..20);

    second.kill();
    first.restart();
    assert_counted(&mut first.connect(), "total", 0..20);
}

#[test]
fn a_data_directory_of_another_database_is_refused() {
    let kafka = Kafka::shared();
    let mut weir = Weir::on(kafka, "mine");
    weir.connect().run("CREATE TABLE t (n INT); INSERT INTO t VALUES (1)");
    weir.signal("TERM");
    assert!(weir.exit_status().success());

    let other = Weir::on(kafka, "theirs");
    *weir.flags.last_mut().unwrap() = "theirs".to_owned();
    weir.spawn();
    assert!(!weir.exit_status().success());
    assert!(weir.log().contains("different databases"));
    other.connect().run("CREATE TABLE unfenced (n INT)");
}

#[test]
fn an_internal_topic_that_could_lose_records_is_refused() {
    let kafka = Kafka::shared();
    kafka.create_with("_weir-leaky-changelog", 16, &[("retention.ms", "3600000")]);
    let mut weir = Weir::with_flags(&["--brokers", &kafka.brokers, "--cluster", "leaky"]);
    weir.spawn();
    assert!(!weir.exit_status().success());
    assert!(weir.log().contains("retention.ms"));
}

#[test]
fn reads_go_on_while_the_broker_is_down_and_ingest_resumes() {
    let kafka = Kafka::private();
    kafka.create("outage", 2);
    let (mut weir, mut client) = counting(&kafka, "outage");
    client.run("CREATE TABLE t (n INT); CREATE TABLE u (n INT); CREATE TABLE w (n INT)");
    kafka.produce("outage", numbers(0..10));
    assert_counted(&mut client, "total", 0..10);

    kafka.down();
    std::thread::scope(|scope| {
        let write = scope.spawn(|| weir.connect().run("INSERT INTO t VALUES (1)"));
        eventually("a commit has timed out", || weir.log().contains("cannot commit").then_some(()));
        assert_eq!(
            weir.connect().rows("SELECT count, (SELECT count(*) FROM t) FROM total"),
            ["10 0"]
        );
        assert!(!write.is_finished());
        client.run("SET statement_timeout = 50");
        let given_up = ["ALTER TABLE u RENAME TO v", "DROP TABLE w"].map(|sql| client.refusal(sql));
        kafka.up();
        assert_eq!(given_up.each_ref().map(|error| error.code().code()), ["40003"; 2]);
    });
    client.run("RESET statement_timeout");
    kafka.produce("outage", numbers(10..20));
    assert_counted(&mut client, "total", 0..20);
    weir.lose_disk();
    weir.start();
    assert_eq!(weir.connect().rows("SELECT * FROM t UNION ALL SELECT * FROM v"), ["1"]);
}
