//! Plan snapshots: a change to an operator, an exchange or a piece of state shows up here.

use crate::harness::{Sql, Weir};

const SCHEMA: &str = "
    CREATE STREAM orders (id BIGINT, customer TEXT, amount NUMERIC(10,2), note TEXT)
      WITH (kafka_topic = 'orders', value_format = 'json');
    CREATE TABLE customers (name TEXT PRIMARY KEY, region TEXT, credit INT);
    CREATE TABLE prices (sku TEXT, day DATE, price INT, PRIMARY KEY (sku, day));
    CREATE MATERIALIZED VIEW spend AS SELECT customer, sum(amount) AS total FROM orders GROUP BY 1";

fn explain(prefix: &str, queries: &[&str]) -> String {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    client.run(SCHEMA);
    let plan = |query: &&str| {
        format!("{query}\n\n{}\n", client.rows(&format!("EXPLAIN {prefix} {query}")).join("\n"))
    };
    queries.iter().map(plan).collect::<Vec<_>>().join("\n")
}

#[test]
fn views() {
    insta::assert_snapshot!(explain(
        "CREATE MATERIALIZED VIEW v AS",
        &[
            "SELECT id, amount * 2 AS doubled FROM orders WHERE amount > 10",
            "SELECT customer, max(amount) FROM orders GROUP BY customer",
            "SELECT region, max(credit), count(DISTINCT credit), string_agg(name, ',') FROM customers GROUP BY region",
            "SELECT count(*) FROM orders",
            "SELECT name, total FROM customers LEFT JOIN spend ON customer = name",
            "SELECT id, price FROM orders, prices, customers WHERE customer = name AND sku = region",
            "SELECT id, name FROM orders FULL JOIN customers ON customer = name AND amount > credit",
            "SELECT name FROM customers c WHERE NOT EXISTS (SELECT FROM orders WHERE customer = c.name)",
            "SELECT name, (SELECT count(*) FROM orders WHERE customer = name) FROM customers",
            "SELECT id FROM orders ORDER BY amount DESC LIMIT 3",
            "SELECT name, rank() OVER (PARTITION BY region ORDER BY credit) FROM customers",
        ]
    ));
}

#[test]
fn pull_queries() {
    insta::assert_snapshot!(explain(
        "",
        &[
            "SELECT total FROM spend WHERE customer = 'ann'",
            "SELECT * FROM prices WHERE sku IN ('a', 'b') AND day = '2024-01-01'",
            "SELECT * FROM prices WHERE sku = 'a' AND day >= '2024-01-01'",
            "SELECT * FROM prices WHERE day = '2024-01-01'",
            "SELECT region, total FROM customers JOIN spend ON customer = name WHERE name > 'm' ORDER BY 2 LIMIT 1",
        ]
    ));
}
