//! Logins, TLS and ACLs, and what Weir says when one of them is wrong.

use std::net::TcpListener;
use std::time::{Duration, Instant};

use postgres::Client;

use super::{assert_counted, numbers};
use crate::harness::{Kafka, Sql, Weir, eventually, free_port};

/// The rights that the manual lists for a database's own topics.
const INTERNAL: [&str; 5] = ["Create", "Read", "Write", "Delete", "DescribeConfigs"];
const TRUSTING: &str = "ssl.ca.location=@ca.pem";
const CERTIFIED: &str = "ssl.certificate.location=@weir.pem ssl.key.location=@weir.key";

fn login(mechanism: &str, password: &str) -> String {
    format!("sasl.mechanism={mechanism} sasl.username=weir sasl.password={password}")
}

fn listener(name: &str) -> String {
    format!("127.0.0.1:{}", Kafka::secured().listener(name))
}

/// A server that has yet to be started. In `settings`, `@` stands for the broker's folder.
fn server(cluster: &str, brokers: &str, protocol: &str, settings: &str) -> Weir {
    let mut weir = Weir::with_flags(&["--brokers", brokers, "--cluster", cluster, "--shards", "2"]);
    for setting in format!("security.protocol={protocol} {settings}").split_whitespace() {
        weir.flags.extend(["-X".to_owned(), setting.replace('@', &Kafka::secured().file(""))]);
    }
    weir
}

fn logged_in(cluster: &str) -> Weir {
    server(cluster, &listener("sasl_plaintext"), "sasl_plaintext", &login("PLAIN", "sesame"))
}

fn create_stream(topic: &str) -> String {
    format!("CREATE STREAM s (n BIGINT) WITH (kafka_topic = '{topic}', value_format = 'json')")
}

#[track_caller]
fn assert_refused(client: &mut Client, sql: &str, words: &str) {
    let error = client.refusal(sql);
    assert!(error.message().contains(words), "{sql}: {}", error.message());
}

#[test]
fn every_kind_of_listener_carries_a_source_a_view_and_a_sink_through_a_restart() {
    let kafka = Kafka::secured();
    kafka.grant("topic", "_weir-via-*", &INTERNAL);
    kafka.grant("transactional id", "_weir-via-*", &["Write"]);
    kafka.grant("topic", "in-via-*", &["Read"]);
    kafka.grant("topic", "out-via-*", &["Create", "Write"]);
    let sasl = |mechanism: &str| login(mechanism, "sesame");
    let ways = [
        ("via-plain", "sasl_plaintext", "sasl_plaintext", sasl("PLAIN")),
        ("via-256", "sasl_plaintext", "sasl_plaintext", sasl("SCRAM-SHA-256")),
        ("via-512", "sasl_ssl", "sasl_ssl", format!("{TRUSTING} {}", sasl("SCRAM-SHA-512"))),
        ("via-tls", "ssl", "ssl", TRUSTING.to_owned()),
        ("via-mutual", "mutual", "ssl", format!("{TRUSTING} {CERTIFIED}")),
    ];
    for (name, port, protocol, settings) in ways {
        let (input, output) = (format!("in-{name}"), format!("out-{name}"));
        kafka.create(&input, 2);
        kafka.produce(&input, numbers(0..10));
        let mut weir = server(name, &listener(port), protocol, &settings).started();
        let mut client = weir.connect();
        client.run(&create_stream(&input));
        client.run("CREATE MATERIALIZED VIEW total AS SELECT count(*), sum(n) FROM s");
        client.run("CREATE MATERIALIZED VIEW seen AS SELECT n, count(*) FROM s GROUP BY n");
        client.run(&format!("CREATE SINK k FROM seen WITH (kafka_topic = '{output}')"));

        weir.lose_disk();
        kafka.produce(&input, numbers(10..20));
        weir.start();
        assert_counted(&mut weir.connect(), "total", 0..20);
        assert_eq!(kafka.consume(&output).len(), 20, "{name}");
        assert!(!weir.log().contains("sesame"));
    }
}

#[test]
fn a_server_that_cannot_get_in_soon_says_why_and_what_to_do() {
    let (open, closed) = (&Kafka::secured().brokers, format!("127.0.0.1:{}", free_port()));
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let (mute, sasl, tls) =
        (mute.local_addr().unwrap().to_string(), listener("sasl_plaintext"), listener("ssl"));
    let wrong = |mechanism: &str| login(mechanism, "hunter2");
    let cases: [(&str, &str, &str, &str); 11] = [
        (&closed, "plaintext", "", "Connection refused). Check that the broker is running"),
        (&mute, "plaintext", "", "Check that the broker"),
        (&sasl, "sasl_plaintext", &wrong("PLAIN"), "refused the login. Check -X sasl.username"),
        (&sasl, "sasl_plaintext", &wrong("SCRAM-SHA-256"), "refused the login"),
        (&sasl, "sasl_plaintext", &wrong("SCRAM-SHA-512"), "Set -X sasl.mechanism to one of"),
        (&sasl, "plaintext", "", "wants a login, set -X security.protocol=sasl_plaintext"),
        (open, "sasl_plaintext", &wrong("PLAIN"), "takes no SASL login"),
        (&tls, "plaintext", "", "has TLS, set -X security.protocol=ssl"),
        (open, "ssl", TRUSTING, "has no TLS, check the port, or set -X security.protocol=plain"),
        (&tls, "ssl", "", "is untrusted, has expired or is for another host. Set -X ssl.ca"),
        (&listener("mutual"), "ssl", TRUSTING, "wants a client certificate"),
    ];
    // A few at a time, as they mostly wait.
    for cases in cases.chunks(4) {
        let mut servers: Vec<_> =
            cases.iter().map(|case| server("outside", case.0, case.1, case.2)).collect();
        servers.iter_mut().for_each(Weir::spawn);
        let deadline = Instant::now() + Duration::from_secs(30);
        for (weir, &(.., words)) in servers.iter().zip(cases) {
            let refusal = eventually(words, || {
                assert!(Instant::now() < deadline, "it has not said: {words}");
                let refusal = weir.try_connect().err()?.as_db_error()?.clone();
                refusal.message().contains(words).then_some(refusal)
            });
            assert_eq!(refusal.code().code(), "57P03");
            assert!(weir.log().contains(words));
            assert!(!weir.log().contains("hunter2") && !refusal.message().contains("hunter2"));
        }
    }
}

#[test]
fn a_setting_that_cannot_work_ends_the_start() {
    let cases = [
        ("sasl_ssl", "sasl.username=weir sasl.password=hunter2", "set -X sasl.mechanism to PLAIN"),
        ("ssl", "ssl.key.location=@hunter2", "-X ssl.key.location: cannot open the file"),
        ("ssl", "ssl.certificate.location=@ca.pem ssl.key.location=@weir.key", "is not the key"),
    ];
    for (protocol, settings, words) in cases {
        let mut weir = server("unset", &listener(protocol), protocol, settings);
        weir.spawn();
        assert!(!weir.exit_status().success());
        assert!(weir.log().contains(words) && !weir.log().contains("hunter2"));
    }
}

#[test]
fn a_server_without_its_rights_to_the_internal_topics_names_them() {
    let cases: [(&str, &[&str]); 4] = [
        ("look", &[]),
        ("create", &["Read", "Write"]),
        ("write", &["Create", "Read"]),
        ("read", &["Create", "Write"]),
    ];
    for (verb, granted) in cases {
        Kafka::secured().grant("topic", &format!("_weir-{verb}-*"), granted);
        let mut weir = logged_in(verb);
        weir.spawn();
        assert!(!weir.exit_status().success());
        let rights =
            format!("Delete and DescribeConfigs on topics with the prefix \"_weir-{verb}-\"");
        assert!(weir.log().contains(&format!("cannot {verb} ")) && weir.log().contains(&rights));
    }
}

#[test]
fn each_missing_right_is_named_and_those_in_the_manual_are_enough() {
    let kafka = Kafka::secured();
    let lacks = |right: &str| format!("access is denied. Grant Weir's Kafka user {right}");
    kafka.create("acl-in", 1);
    kafka.produce("acl-in", numbers(0..10));
    kafka.grant("topic", "_weir-acl-*", &INTERNAL);
    kafka.grant("group", "weir-acl-*", &["Read"]);
    let mut weir = logged_in("acl").started();
    let client = &mut weir.connect();

    assert_refused(client, &create_stream("acl-in"), &lacks("Read on it for a source"));
    kafka.grant("topic", "acl-in", &["Read"]);
    client.run(&create_stream("acl-in"));
    client.run("CREATE MATERIALIZED VIEW total AS SELECT count(*), sum(n) FROM s");
    assert_refused(client, "INSERT INTO s VALUES (10)", &lacks("Write on it"));
    kafka.grant("topic", "acl-in", &["Write"]);
    client.run("INSERT INTO s VALUES (10)");

    client.run("CREATE MATERIALIZED VIEW seen AS SELECT n, count(*) FROM s GROUP BY n");
    let sink = "CREATE SINK k FROM seen WITH (kafka_topic = 'acl-out')";
    assert_refused(client, sink, &lacks("Read on it for a source, or Write for a sink"));
    kafka.grant("topic", "acl-out", &["Write"]);
    assert_refused(client, sink, &lacks("Create on it"));
    kafka.grant("topic", "acl-out", &["Create"]);
    assert_refused(client, sink, &format!("id \"_weir-acl-sinks\": {}", lacks("Write on it")));
    kafka.grant("transactional id", "_weir-acl-sinks", &["Write"]);
    kafka.grant("topic", "acl-out", &["Delete"]);

    // The log starts afresh, with every right in place.
    weir.restart();
    let client = &mut weir.connect();
    client.run(sink);
    assert_counted(client, "total", 0..11);
    assert_eq!(kafka.consume("acl-out").len(), 11);
    client.run("DROP SINK k DELETE TOPIC");
    assert_eq!(kafka.bounds("acl-out"), Some(Vec::new()));
    eventually("the position is shown", || {
        (kafka.committed("weir-acl-s", "acl-in") == [Some(11)]).then_some(())
    });
    assert!(!weir.log().contains("denied"));
}

#[test]
fn a_topic_that_can_be_seen_but_not_used_says_which_right_it_needs() {
    let kafka = Kafka::secured();
    kafka.grant("topic", "_weir-seen-*", &INTERNAL);
    kafka.grant("transactional id", "_weir-seen-sinks", &["Write"]);
    kafka.grant("topic", "seen", &["Describe"]);
    kafka.create("seen", 1);
    let weir = logged_in("seen").started();
    let client = &mut weir.connect();
    let lacks = |right: &str| {
        format!("topic \"seen\": access is denied. Grant Weir's Kafka user {right} on it")
    };

    client.run("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 1)");
    assert_refused(client, "CREATE SINK k FROM t WITH (kafka_topic = 'seen')", &lacks("Write"));
    kafka.produce("seen", numbers(0..1));
    let reading =
        format!("{}; CREATE MATERIALIZED VIEW v AS SELECT n FROM s", create_stream("seen"));
    assert_refused(client, &reading, &lacks("Read"));
}
