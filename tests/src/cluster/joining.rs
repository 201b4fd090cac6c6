//! Nodes that join, leave and die, and those that are turned away.

use std::net::TcpListener;
use std::ops::Range;

use postgres::Client;

use super::{SHARDS, at_length, changes, connect, local, node, server, settle, start};
use crate::harness::{Kafka, Sql, Weir, free_port};

/// A table and a topic that have the same numbers, with a view of each.
struct Numbers {
    topic: &'static str,
    count: i64,
}

impl Numbers {
    fn new(topic: &'static str, weir: &Weir) -> Self {
        Kafka::shared().create(topic, 4);
        connect(weir).run(&format!(
            "CREATE TABLE t (n BIGINT PRIMARY KEY);
             CREATE STREAM s (n BIGINT) WITH (kafka_topic = '{topic}', value_format = 'json');
             CREATE MATERIALIZED VIEW classes AS SELECT n % 50 AS k, sum(n) FROM s GROUP BY 1;
             CREATE MATERIALIZED VIEW matched AS SELECT count(*) FROM s JOIN t USING (n)"
        ));
        Self { topic, count: 0 }
    }

    /// Adds some through the last node, and checks on each that all are there once.
    #[track_caller]
    fn add_and_check(&mut self, nodes: &[Weir]) {
        let added: Range<i64> = self.count..self.count + 500;
        self.count = added.end;
        let mut clients: Vec<Client> = nodes.iter().map(connect).collect();
        let insert =
            format!("INSERT INTO t SELECT generate_series({}, {})", added.start, added.end - 1);
        let record = |n: i64| (Some(n.to_string()), Some(format!("{{\"n\": {n}}}")));
        Kafka::shared().produce(self.topic, added.map(record));
        for sql in [insert.as_str(), "FLUSH"] {
            clients.last_mut().unwrap().run(sql);
        }
        let (count, sum) = (self.count, (0..self.count).sum::<i64>());
        for client in &mut clients {
            let found = client.rows(
                "SELECT (SELECT sum(n) FROM t), (SELECT sum(sum) FROM classes), count FROM matched",
            );
            assert_eq!(found, [format!("{sum} {sum} {count}")]);
        }
    }
}

#[test]
fn nodes_join_one_by_one_and_hand_their_shards_over_when_they_stop() {
    let mut nodes = start("elastic", 1, &[]);
    let mut numbers = Numbers::new("elastic", &nodes[0]);
    numbers.add_and_check(&nodes);

    // A newcomer takes the smallest share, as that moves the fewest shards.
    for wanted in [&[4, 4][..], &[3, 3, 2]] {
        nodes.push_mut(node("elastic", &[])).spawn();
        let shares = settle(&mut nodes);
        assert_eq!((&shares.shards[..], shares.coordinator), (wanted, 0));
        numbers.add_and_check(&nodes);
    }

    // The coordinator ends the formation itself, where after a death it would find it broken.
    let orderly_ends = |weir: &Weir| weir.log().matches("the coordinator has stepped down").count();
    let before = orderly_ends(&nodes[0]);
    nodes.remove(1).stop();
    assert_eq!(settle(&mut nodes).coordinator, 0);
    assert!(orderly_ends(&nodes[0]) > before);
    numbers.add_and_check(&nodes);

    nodes.remove(0).stop();
    assert_eq!(settle(&mut nodes).shards, [SHARDS]);
    numbers.add_and_check(&nodes);
    nodes[0].stop();
}

#[test]
fn a_lone_server_becomes_one_of_several_and_then_is_alone_again() {
    let mut nodes = vec![server(&Kafka::shared().brokers, "lone").started()];
    let mut numbers = Numbers::new("lone", &nodes[0]);
    numbers.add_and_check(&nodes);

    nodes[0].stop();
    nodes[0].set("--peer", local(free_port()));
    nodes.push(node("lone", &[]));
    nodes.iter_mut().for_each(Weir::spawn);
    settle(&mut nodes);
    numbers.add_and_check(&nodes);

    // Its disk now has only half of the shards.
    nodes.iter_mut().for_each(Weir::kill);
    nodes.truncate(1);
    nodes[0].unset("--peer");
    nodes[0].set("--workers", 2);
    nodes[0].start();
    numbers.add_and_check(&nodes);
}

#[test]
fn standbys_take_over_from_the_coordinator_and_a_subscriber_resumes_on_one() {
    let mut nodes = start("spare", 3, &[("--standbys", "1")]);
    let mut numbers = Numbers::new("spare", &nodes[0]);
    let (mut reader, mut other) = (connect(&nodes[0]), connect(&nodes[1]));
    reader
        .run("CREATE MATERIALIZED VIEW total WITH (history = '1 hour') AS SELECT count(*) FROM t");
    let seen = reader.try_table("SUBSCRIBE total LIMIT 1").unwrap().remove(0).remove(0);
    numbers.add_and_check(&nodes);
    let await_copies = |client: &mut Client| {
        at_length("every shard has a copy that lacks nothing", || {
            let found = client.rows("SELECT sum(standbys), sum(lag) FROM weir.nodes");
            (found == [format!("{SHARDS} 0")]).then_some(())
        });
    };
    await_copies(&mut other);

    other.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE total WITH (snapshot = false)");
    nodes.remove(0).kill();
    assert_eq!(other.refusal("FETCH c").code().code(), "40001");
    assert_eq!(settle(&mut nodes).shards, [4, 4]);
    numbers.add_and_check(&nodes);

    reader = connect(&nodes[1]);
    await_copies(&mut reader);
    reader.run(&format!("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE total AFTER {seen}"));
    connect(&nodes[0]).run("DELETE FROM t WHERE n > 0");
    for wanted in [["-1 0", "1 500"], ["-1 500", "1 1000"], ["-1 1000", "1 1"]] {
        assert_eq!(changes(&mut reader, 2), wanted);
    }
}

#[track_caller]
fn assert_refused(mut weir: Weir, reason: &str) {
    weir.spawn();
    assert!(!weir.exit_status().success());
    assert!(weir.log().contains(reason), "{reason}");
}

#[test]
fn a_node_that_differs_is_refused_with_the_reason_and_disturbs_no_one() {
    let secret = ("--peer-secret", "sesame");
    let mut nodes = start("picky", 1, &[secret]);
    let mut client = connect(&nodes[0]);
    client.run("CREATE TABLE t (n INT)");
    client.run("BEGIN; INSERT INTO t VALUES (1)");

    let differs = "different values of --peer-secret";
    assert_refused(node("picky", &[("--peer-secret", "barley")]), differs);
    assert_refused(node("picky", &[]), differs);
    let more_workers = node("picky", &[secret, ("--workers", "2")]);
    assert_refused(more_workers, "it has --workers 1, and this node has 2");
    client.run("COMMIT");

    nodes.push_mut(node("picky", &[secret])).spawn();
    settle(&mut nodes);
    assert_eq!(connect(&nodes[1]).rows("SELECT * FROM t"), ["1"]);
    assert!(!nodes[0].log().contains("sesame"));
}

#[test]
fn a_secret_is_needed_beyond_loopback() {
    // With its port taken, a server that let this pass could still not listen.
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let everywhere = format!("0.0.0.0:{}", taken.local_addr().unwrap().port());
    assert_refused(node("open", &[("--peer-listen", everywhere.as_str())]), "needs --peer-secret");
}

#[test]
fn a_missing_right_to_the_group_is_named() {
    let kafka = Kafka::secured();
    kafka.grant("topic", "_weir-gated-*", &["Create", "Read", "Write"]);
    let gated = || {
        let mut weir = server(&local(kafka.listener("sasl_plaintext")), "gated");
        weir.set("--peer", local(free_port()));
        let login = "security.protocol=sasl_plaintext sasl.mechanism=PLAIN sasl.username=weir \
                     sasl.password=sesame";
        weir.flags.extend(login.split(' ').flat_map(|it| ["-X".to_owned(), it.to_owned()]));
        weir
    };
    assert_refused(gated(), "consumer group \"_weir-gated-nodes\": access is denied");

    kafka.grant("group", "_weir-gated-nodes", &["Read"]);
    settle(&mut [gated().started()]);
}
