//! `EMIT CHANGES` in its three forms, and `PRINT`.

use std::io::{BufRead, BufReader};

use postgres::fallible_iterator::FallibleIterator;
use postgres::{Client, NoTls};

use super::connect;
use crate::harness::{Sql, Weir, code, eventually};

const NO_PARAMETERS: [i32; 0] = [];

/// A session that has made two sales, and another.
fn shop(weir: &Weir) -> (Client, Client) {
    let mut writer = connect(weir);
    writer.run(
        "CREATE STREAM sales (region STRING KEY, amount INT)
           WITH (kafka_topic = 'sales', value_format = 'json', partitions = 1);
         CREATE TABLE totals AS SELECT region, sum(amount) AS total FROM sales GROUP BY region",
    );
    writer.run(
        "INSERT INTO sales (rowtime, region, amount) VALUES (10, 'north', 2), (20, 'north', 3)",
    );
    writer.run("FLUSH");
    (writer, connect(weir))
}

/// Waits for that many rows of cursor `c`.
fn fetch(client: &mut Client, count: usize) -> Vec<String> {
    (0..count).flat_map(|_| client.rows("FETCH 1 c")).collect()
}

#[test]
fn a_plain_statement_gives_a_tables_rows_and_then_its_changes_until_it_is_cancelled() {
    let weir = Weir::embedded();
    let (mut writer, mut reader) = shop(&weir);
    let canceller = reader.cancel_token();
    let mut rows = reader.query_raw("SELECT * FROM totals EMIT CHANGES", NO_PARAMETERS).unwrap();
    let mut next = || {
        let row = rows.next()?.unwrap();
        Ok::<_, postgres::Error>(format!("{} {}", row.get::<_, &str>(0), row.get::<_, i64>(1)))
    };
    assert_eq!(next().unwrap(), "north 5");
    writer.run("INSERT INTO sales VALUES ('north', 4)");
    assert_eq!(next().unwrap(), "north 9");
    assert_eq!(writer.rows("SHOW QUERIES").len(), 2);

    canceller.cancel_query(NoTls).unwrap();
    assert_eq!(code(&next().unwrap_err()), "57014");
    eventually("the push query ends", || (writer.rows("SHOW QUERIES").len() == 1).then_some(()));
}

#[test]
fn copy_gives_a_tables_rows_and_then_its_changes_until_its_limit() {
    let weir = Weir::embedded();
    let (mut writer, mut reader) = shop(&weir);
    let copy = "COPY (SELECT * FROM totals WHERE total > 4 EMIT CHANGES LIMIT 2) TO STDOUT";
    let mut lines = BufReader::new(reader.copy_out(copy).unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "north\t5");
    writer.run("INSERT INTO sales VALUES ('south', 1)");
    writer.run("INSERT INTO sales VALUES ('south', 6)");
    assert_eq!(lines.next().unwrap().unwrap(), "south\t7");
    assert!(lines.next().is_none());
}

#[test]
fn a_stream_is_pushed_from_its_end_unless_the_earliest_is_asked_for() {
    let weir = Weir::embedded();
    let (mut writer, mut reader) = shop(&weir);
    reader.run("BEGIN; DECLARE c CURSOR FOR SELECT * FROM sales EMIT CHANGES LIMIT 2");
    assert!(reader.rows("FETCH 10 c WITH (timeout = '10ms')").is_empty());
    writer.run("INSERT INTO sales VALUES ('south', 4), ('east', 5), ('west', 6)");
    assert_eq!(fetch(&mut reader, 3), ["south 4", "east 5"]);
    reader.run("COMMIT");

    reader.run("SET 'auto.offset.reset' = 'earliest'");
    assert_eq!(reader.rows("SELECT amount FROM sales EMIT CHANGES LIMIT 3"), ["2", "3", "4"]);
    reader.run("BEGIN; DECLARE c CURSOR FOR SELECT amount FROM sales EMIT CHANGES");
    writer.run("INSERT INTO sales VALUES ('north', 7)");
    assert_eq!(fetch(&mut reader, 6), ["2", "3", "4", "5", "6", "7"]);
}

#[test]
fn print_shows_a_topics_records_from_its_beginning_or_from_its_end() {
    let weir = Weir::embedded();
    let (mut writer, mut reader) = shop(&weir);
    assert_eq!(
        reader.rows("PRINT sales FROM BEGINNING LIMIT 2"),
        [r#"10 north {"amount":2} 0 0"#, r#"20 north {"amount":3} 0 1"#]
    );
    reader.run("BEGIN; DECLARE c CURSOR FOR PRINT 'sales'");
    writer.run("INSERT INTO sales (rowtime, region, amount) VALUES (30, NULL, 4)");
    assert_eq!(fetch(&mut reader, 1), [r#"30 NULL {"amount":4} 0 2"#]);
    assert_eq!(writer.refusal("PRINT nowhere").code().code(), "42704");
}
