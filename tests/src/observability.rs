//! What an operator of the server sees: the operators' counts, the metrics and the log.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use postgres::{Client, NoTls};

use crate::harness::{Sql, Weir, eventually};

/// A thousand orders, four fifths of them by one customer.
fn shop(weir: &Weir) -> Client {
    let mut client = weir.connect();
    client.run("CREATE TABLE orders (id INT PRIMARY KEY, customer TEXT)");
    client.run(
        "CREATE MATERIALIZED VIEW counts AS
         SELECT customer, count(*) AS n FROM orders GROUP BY customer",
    );
    client.run(
        "INSERT INTO orders SELECT i, CASE WHEN i % 5 = 0 THEN 'c' || i ELSE 'whale' END
         FROM generate_series(1, 1000) i",
    );
    client
}

fn page(weir: &Weir, host: &str) -> Option<String> {
    let mut socket = TcpStream::connect(("127.0.0.1", weir.port + 1)).ok()?;
    write!(socket, "GET /metrics HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    assert!(head.contains(" 200 ") && head.contains("text/plain; version=0.0.4"), "{head}");
    Some(body.to_owned())
}

/// Each series, with its labels as they are written.
fn scrape(weir: &Weir) -> BTreeMap<String, f64> {
    let (text, mut all) = (eventually("it listens", || page(weir, "localhost")), BTreeMap::new());
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let (series, value) = line.rsplit_once(' ').expect(line);
        assert!(all.insert(series.to_owned(), value.parse().expect(line)).is_none(), "{line}");
    }
    all
}

#[test]
fn analyze_shows_the_hot_key_to_those_who_may_read_it() {
    let weir = Weir::embedded();
    let mut client = shop(&weir);
    let aggregate = |client: &mut Client, explain: &str| {
        client.rows(explain).into_iter().find(|line| line.contains("Aggregate")).unwrap()
    };
    let line = aggregate(&mut client, "EXPLAIN ANALYZE counts");
    assert!(line.contains("(in=1000 out=201 time=") && line.contains("hot key=whale: "), "{line}");
    let shown = "SELECT hot_key, hot_share BETWEEN 0.7 AND 0.9, skew > 1.5, busy_ms > 0,
                 state_bytes > 0 FROM weir.operators WHERE operator LIKE 'Aggregate%'";
    assert_eq!(client.rows(shown), ["whale t t t t"]);
    client.run("DELETE FROM orders WHERE id = 1");
    assert_eq!(client.rows("SELECT rows, changes, remaining FROM weir.views"), ["201 203 NULL"]);

    client.run("CREATE ROLE guest; SET ROLE guest");
    assert_eq!(client.refusal("EXPLAIN ANALYZE counts").code().code(), "42501");
    assert!(client.rows(shown).is_empty());
    client.run("RESET ROLE; GRANT SELECT ON counts TO guest");
    client.run("SET ROLE guest");
    assert_eq!(client.rows(shown), ["NULL NULL t t t"]);
    assert_eq!(client.rows("SELECT name, inputs FROM weir.graph"), ["counts {}"]);
    let line = aggregate(&mut client, "EXPLAIN (ANALYZE) MATERIALIZED VIEW counts");
    assert!(line.contains("in=1001") && !line.contains("whale"), "{line}");
    client.run("RESET ROLE; GRANT SELECT ON orders TO guest");
    client.run("SET ROLE guest");
    assert_eq!(client.rows(shown), ["whale t t t t"]);
}

#[test]
fn each_operator_takes_what_its_inputs_give() {
    let mut weir = Weir::embedded();
    shop(&weir).run(
        "CREATE MATERIALIZED VIEW mixed AS
         WITH sums AS (SELECT customer, sum(id) AS total FROM orders GROUP BY customer)
         SELECT a.customer FROM sums a JOIN sums b ON a.total = b.total
         UNION ALL SELECT 'nobody'
         UNION ALL (SELECT customer FROM orders WHERE id > 9 ORDER BY id DESC LIMIT 3)",
    );
    // The second start has three workers, and the third has one.
    for round in 0..3 {
        let mut client = weir.connect();
        client.run(&format!("INSERT INTO orders VALUES (2000 + {round}, 'new')"));
        let balanced = "SELECT count(*) > 10, bool_and(rows_in = given) FROM weir.operators o JOIN
            (SELECT view, parent, sum(rows_out) AS given FROM weir.operators GROUP BY 1, 2) inputs
            ON o.view = inputs.view AND o.id = inputs.parent";
        assert_eq!(client.rows(balanced), ["t t"]);
        let shared = "SELECT rows_out > 0 FROM weir.operators WHERE operator LIKE '%[shared%'";
        assert_eq!(client.rows(shared), ["t"]);
        let whole = "SELECT bool_and(v.state_bytes =
            (SELECT sum(o.state_bytes) FROM weir.operators o WHERE o.view = v.name)) FROM weir.views v";
        assert_eq!(client.rows(whole), ["t"]);
        weir.restart();
    }
}

#[test]
fn the_slow_operator_shows_while_its_epoch_runs() {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    client.run("CREATE TABLE t (id INT PRIMARY KEY, k INT)");
    client.run("INSERT INTO t SELECT i, 7 FROM generate_series(1, 40000) i");
    client.run("SET background_ddl = on");
    client.run(
        "CREATE MATERIALIZED VIEW pairs AS
         SELECT count(*) FROM t a JOIN t b ON a.k = b.k AND a.id + b.id < 0",
    );
    let slowest = "SELECT operator LIKE 'InnerJoin%', busy_ms > 200, hot_key FROM weir.operators
                   ORDER BY busy_ms DESC LIMIT 1";
    eventually("the join stands out", || (client.rows(slowest) == ["t t 7"]).then_some(()));
    assert_eq!(client.rows("SELECT status, remaining >= 0 FROM weir.views"), ["backfilling t"]);
    assert_eq!(scrape(&weir)[r#"weir_view_status{name="pairs",status="backfilling"}"#], 1.0);
}

#[test]
fn metrics_follow_the_database() {
    let weir = Weir::embedded();
    let mut client = shop(&weir);
    client.run(
        "CREATE STREAM s (n INT) WITH (kafka_topic = 's', value_format = 'json', partitions = 1)",
    );
    client.run("CREATE MATERIALIZED VIEW \"a\"\"b\nc\" AS SELECT 1 / n AS share FROM s");
    client.run("INSERT INTO s VALUES (0), (1)");
    client.run("FLUSH");
    client.refusal("SELECT 1 / 0");
    client.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE counts; FETCH 1 c");

    let lag = r#"weir_source_lag{name="s",partition="0"}"#;
    let all =
        eventually("there is a lag", || Some(scrape(&weir)).filter(|it| it.contains_key(lag)));
    let expected = [
        ("weir_ready", 1.0),
        (lag, 0.0),
        (r#"weir_source_position{name="s",partition="0"}"#, 2.0),
        (r#"weir_source_status{name="s",status="running"}"#, 1.0),
        (r#"weir_relation_rows{name="counts"}"#, 201.0),
        (r#"weir_view_changes_total{name="counts"}"#, 201.0),
        (r#"weir_relation_errors{name="a\"b\nc"}"#, 1.0),
        (r#"weir_query_errors_total{sqlstate="22012"}"#, 1.0),
        (r#"weir_connections{state="idle in transaction"}"#, 1.0),
        (r#"weir_node_role{role="coordinator"}"#, 1.0),
        ("weir_subscribers", 1.0),
    ];
    for (series, value) in expected {
        assert_eq!(all.get(series), Some(&value), "{series} in {all:?}");
    }
    let positive = [
        "weir_epoch",
        "weir_commit_duration_seconds_count",
        "weir_freshness_seconds_sum",
        "weir_query_duration_seconds_count",
        "process_resident_memory_bytes",
        r#"weir_memory_bytes{use="operator_caches"}"#,
        r#"weir_memory_bytes{use="rocksdb_buffers"}"#,
    ];
    for series in positive {
        assert!(all[series] > 0.0, "{series}");
    }
    assert!(!page(&weir, "shop.example").unwrap().contains("counts"));
}

#[test]
fn metrics_can_go_without_names_and_show_a_restore() {
    let mut weir = Weir::with_flags(&["--metrics-names=false"]).started();
    let oid = shop(&weir).number("SELECT 'counts'::regclass::oid");
    weir.restart();
    let all = scrape(&weir);
    assert_eq!(all[&format!("weir_relation_rows{{name=\"{oid}\"}}")], 201.0);
    assert!(!all.keys().any(|series| series.contains("orders")));
    assert!(all["weir_restore_size_bytes"] > 0.0);
    assert_eq!(all["weir_restore_done_bytes"], all["weir_restore_size_bytes"]);
}

#[test]
fn a_scrape_needs_no_broker() {
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut weir = Weir::with_flags(&["--brokers", &mute.local_addr().unwrap().to_string()]);
    weir.spawn();
    let all = scrape(&weir);
    assert!(all["weir_ready"] == 0.0 && !all.contains_key("weir_epoch"));
}

#[test]
fn an_event_is_one_line_of_the_log_and_has_no_password() {
    const ROLE: &str = "eve\n\u{1b}[2J\"forged";
    for format in ["text", "json"] {
        let mut weir = Weir::with_flags(&["--log-format", format, "--password", "sesame"]);
        weir.password = Some("sesame");
        weir.start();
        weir.connect().run(&format!("CREATE ROLE \"{}\" LOGIN", ROLE.replace('"', "\"\"")));
        assert!(weir.config().user(ROLE).password("hunter2").connect(NoTls).is_err());
        let log = eventually("it is logged", || {
            Some(weir.log()).filter(|log| log.contains("forged") && log.ends_with('\n'))
        });
        assert!(!["sesame", "hunter2", "\u{1b}"].iter().any(|text| log.contains(text)), "{log}");
        let line = log.lines().find(|line| line.contains("forged")).unwrap();
        assert!(line.contains("WARN") && line.contains("password authentication failed"), "{log}");
        if format == "json" {
            let parse = |line: &str| serde_json::from_str::<serde_json::Value>(line).unwrap();
            assert!(log.lines().all(|line| parse(line)["timestamp"].is_string()));
            assert_eq!(parse(line)["role"], ROLE);
        }
    }
}
