//! Any node answers anything.

use std::io::Write;

use postgres::Client;

use super::{changes, connect, start};
use crate::harness::{Kafka, Sql};

#[test]
fn every_kind_of_statement_works_on_every_node() {
    let nodes = start("anywhere", 3, &[]);
    let mut clients: Vec<_> = nodes.iter().map(connect).collect();
    // Each node has a turn as the one that is asked, the one that writes, and a third.
    for turn in 0..nodes.len() {
        let [asked, writer, third] = &mut clients[..] else { unreachable!() };
        define_and_write(asked, writer, third);
        read(asked);
        subscribe(asked, writer);
        follow_a_topic(&format!("anywhere-{turn}"), asked, writer, third);

        asked.run("DROP TABLE sales CASCADE");
        assert_eq!(third.refusal("SELECT * FROM totals").code().code(), "42P01");
        clients.rotate_left(1);
    }
}

/// What one node has acknowledged, the others have at once.
fn define_and_write(asked: &mut Client, writer: &mut Client, third: &mut Client) {
    asked.run("CREATE TABLE sales (id INT PRIMARY KEY, region INT, amount INT)");
    writer.run("INSERT INTO sales SELECT g, g % 5, g FROM generate_series(1, 1000) g");
    asked.run(
        "CREATE INDEX ON sales (amount);
         CREATE MATERIALIZED VIEW totals AS SELECT region, sum(amount) FROM sales GROUP BY region",
    );
    assert_eq!(third.number("SELECT sum(sum) FROM totals"), 500_500);

    assert_eq!(asked.execute("DELETE FROM sales WHERE id > 100", &[]).unwrap(), 900);
    assert_eq!(asked.execute("UPDATE sales SET amount = 10 * amount", &[]).unwrap(), 100);
    let mut copy = asked.copy_in("COPY sales FROM STDIN").unwrap();
    copy.write_all(b"101\t9\t1\n").unwrap();
    assert_eq!(copy.finish().unwrap(), 1);
    assert_eq!(third.refusal("INSERT INTO sales VALUES (101, 0, 0)").code().code(), "23505");
    assert_eq!(writer.number("SELECT sum(sum) FROM totals"), 50_501);
}

fn read(client: &mut Client) {
    let lookup = client.prepare("SELECT amount FROM sales WHERE id = $1").unwrap();
    for id in 1..=30_i32 {
        assert_eq!(client.query_one(&lookup, &[&id]).unwrap().get::<_, i32>(0), 10 * id);
    }
    let answers: [(&str, &[&str]); 7] = [
        ("SELECT id FROM sales WHERE id IN (7, 70, 700) ORDER BY id", &["7", "70"]),
        ("SELECT id FROM sales WHERE amount = 420", &["42"]),
        ("SELECT id FROM sales WHERE amount % 330 = 0 ORDER BY id DESC LIMIT 2", &["99", "66"]),
        (
            "SELECT count(*), min(amount), max(amount), count(DISTINCT region) FROM sales",
            &["101 1 1000 6"],
        ),
        (
            "SELECT region, avg(amount)::int FROM sales WHERE region > 2 GROUP BY 1 ORDER BY 1",
            &["3 505", "4 515", "9 1"],
        ),
        ("SELECT sum FROM sales JOIN totals USING (region) WHERE id = 5", &["10500"]),
        ("SELECT rows FROM weir.views WHERE name = 'totals'", &["6"]),
    ];
    for (sql, wanted) in answers {
        assert_eq!(client.rows(sql), wanted, "{sql}");
    }
}

fn subscribe(reader: &mut Client, writer: &mut Client) {
    reader.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE totals");
    let present = ["1 0 10500", "1 1 9700", "1 2 9900", "1 3 10100", "1 4 10300", "1 9 1"];
    assert_eq!(changes(reader, 6), present);
    writer.run("DELETE FROM sales WHERE id <= 100");
    let gone: Vec<_> = present[..5].iter().map(|row| format!("-{row}")).collect();
    assert_eq!(changes(reader, 5), gone);
    reader.run("COMMIT");

    reader.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE (SELECT count(*) FROM sales)");
    assert_eq!(changes(reader, 1), ["1 1"]);
    writer.run("INSERT INTO sales SELECT g, 0, 0 FROM generate_series(1, 20) g");
    assert_eq!(changes(reader, 2), ["-1 1", "1 21"]);
    reader.run("COMMIT");
}

fn follow_a_topic(topic: &str, asked: &mut Client, writer: &mut Client, third: &mut Client) {
    let (kafka, sink) = (Kafka::shared(), format!("{topic}-out"));
    asked.run(&format!(
        "CREATE STREAM clicks (page TEXT KEY, n INT)
           WITH (kafka_topic = '{topic}', value_format = 'json', partitions = 4);
         CREATE TABLE pages WITH (kafka_topic = '{sink}') AS
           SELECT page, sum(n) AS total FROM clicks GROUP BY page"
    ));
    let click = |page: i32| (Some(format!("p{page}")), Some(format!("{{\"n\": {page}}}")));
    kafka.produce(topic, (1..=20).map(click));
    asked.run("FLUSH");
    assert_eq!(third.rows("SELECT count(*), sum(total) FROM pages"), ["20 210"]);
    assert_eq!(asked.number("SELECT sum(n) FROM clicks"), 210);
    assert_eq!(asked.number("SELECT sum(position) FROM weir.sources WHERE name = 'clicks'"), 20);
    assert_eq!(kafka.consume(&sink).len(), 20);

    asked.run("BEGIN; DECLARE c CURSOR FOR SELECT * FROM pages WHERE total > 19 EMIT CHANGES");
    assert_eq!(asked.rows("FETCH 1 c"), ["p20 20"]);
    for page in 1..=4 {
        writer.run(&format!("INSERT INTO clicks VALUES ('p{page}', 100)"));
        assert_eq!(asked.rows("FETCH 1 c"), [format!("p{page} {}", 100 + page)]);
    }
    asked.run("COMMIT");
    asked.run("DROP STREAM clicks CASCADE");
}
