//! Event time, when each node reads only some of a topic's partitions.

use postgres::Client;
use rdkafka::Message;

use super::{connect, server, start};
use crate::harness::{Kafka, Sql};

const TOPICS: [(&str, i32); 3] = [("orders", 4), ("shipments", 3), ("tiers", 2)];
const QUERIES: [(&str, &str, &str); 4] = [
    (
        "TABLE",
        "tumbled",
        "SELECT who, count(*) AS c, sum(n) AS total FROM orders
         WINDOW TUMBLING (SIZE 30 SECONDS) GROUP BY who EMIT FINAL",
    ),
    (
        "TABLE",
        "sessions",
        "SELECT who, count(*) AS c FROM orders WINDOW SESSION (8 SECONDS)
         WHERE n % 40 > 9 GROUP BY who",
    ),
    (
        "STREAM",
        "shipped",
        "SELECT o.who, o.n, s.n AS m FROM orders o
         LEFT JOIN shipments s WITHIN 5 SECONDS GRACE PERIOD 1 SECOND ON o.who = s.who",
    ),
    (
        "STREAM",
        "ranked",
        "SELECT o.who, o.n, t.n AS tier FROM orders o JOIN tiers t ON o.who = t.who",
    ),
];

/// Defines everything over topics that are full, and gives each relation's rows.
fn answers(client: &mut Client, cluster: &str) -> Vec<Vec<String>> {
    for (name, _) in TOPICS {
        let (noun, key) =
            if name == "tiers" { ("TABLE", "PRIMARY KEY") } else { ("STREAM", "KEY") };
        client.run(&format!(
            "CREATE {noun} {name} (who TEXT {key}, n INT)
             WITH (kafka_topic = 'timed-{name}', value_format = 'json')"
        ));
    }
    for (noun, name, query) in QUERIES {
        let with = format!("WITH (kafka_topic = '{cluster}-{name}')");
        client.run(&format!("CREATE {noun} {name} {with} AS {query}"));
    }
    client.run(
        "CREATE MATERIALIZED VIEW hopped AS SELECT window_start, count(*)
         FROM HOP(orders, rowtime, '10 seconds', '30 seconds') GROUP BY window_start",
    );
    client.run("FLUSH");
    assert_eq!(client.number("SELECT count(*) FROM weir.errors"), 0);
    let sorted = |name: &str| {
        let mut rows = client.rows(&format!("SELECT * FROM {name}"));
        rows.sort();
        rows
    };
    QUERIES.iter().map(|query| query.1).chain(["hopped"]).map(sorted).collect()
}

#[test]
fn windows_and_joins_on_three_nodes_equal_those_on_one() {
    let kafka = Kafka::shared();
    // Each topic's number of records, of keys, and of milliseconds between records.
    let shapes = [(600, 7, 1000), (600, 5, 1003), (30, 7, 19_001)];
    for ((name, partitions), (count, keys, step)) in TOPICS.into_iter().zip(shapes) {
        let record = |n: i32| {
            let (key, value) = (format!("k{}", n % keys), format!("{{\"n\": {n}}}"));
            (n % keys % partitions, 1 + i64::from(n) * step, (Some(key), Some(value)))
        };
        kafka.create(&format!("timed-{name}"), partitions);
        kafka.produce_at(&format!("timed-{name}"), (0..count).map(record));
    }
    let wanted = answers(&mut connect(&server(&kafka.brokers, "timed-1").started()), "timed-1");
    assert!(wanted.iter().all(|rows| rows.len() > 50));

    let nodes = start("timed-3", 3, &[]);
    assert_eq!(answers(&mut connect(&nodes[2]), "timed-3"), wanted);

    // A window that closes is written once, by whichever node has it.
    let [alone, together] = ["timed-1-tumbled", "timed-3-tumbled"].map(|topic| {
        let mut records: Vec<_> = kafka
            .consume(topic)
            .iter()
            .map(|record| [record.key(), record.payload()].map(|part| part.map(<[u8]>::to_vec)))
            .collect();
        records.sort();
        records
    });
    assert_eq!(together, alone);
}
