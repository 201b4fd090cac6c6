//! `SUBSCRIBE` in its three forms, and each way that one ends.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};

use postgres::fallible_iterator::FallibleIterator;
use postgres::{Client, NoTls};

use crate::harness::{Sql, Weir, code};

const NO_PARAMETERS: [i32; 0] = [];

fn shop(weir: &Weir) -> Client {
    let mut client = weir.connect();
    client.run(
        "CREATE TABLE sales (id INT PRIMARY KEY, region TEXT, amount INT);
         CREATE MATERIALIZED VIEW totals AS SELECT region, sum(amount) FROM sales GROUP BY region;
         INSERT INTO sales VALUES (1, 'north', 5)",
    );
    client
}

#[test]
fn a_plain_statement_streams_rows_as_they_commit_until_it_is_cancelled() {
    let weir = Weir::embedded();
    let (mut writer, mut reader) = (shop(&weir), weir.connect());
    let canceller = reader.cancel_token();
    let mut rows = reader.query_raw("SUBSCRIBE totals", NO_PARAMETERS).unwrap();
    let mut next = || {
        rows.next().map(|row| {
            row.map(|row| (row.get::<_, i64>(0), row.get::<_, i64>(1), row.get::<_, i64>(3)))
                .unwrap()
        })
    };
    let (first, 1, 5) = next().unwrap() else { panic!("the snapshot comes first") };
    writer.run("INSERT INTO sales VALUES (2, 'north', 2)");
    let (old, new) = (next().unwrap(), next().unwrap());
    assert!(old.0 > first);
    assert_eq!((old, new), ((new.0, -1, 5), (old.0, 1, 7)));

    canceller.cancel_query(NoTls).unwrap();
    assert_eq!(code(&next().unwrap_err()), "57014");
    drop(rows);
    assert_eq!(reader.number("SELECT 1"), 1);
}

#[test]
fn copy_streams_lines_until_its_limit() {
    let weir = Weir::embedded();
    let (mut writer, mut reader) = (shop(&weir), weir.connect());
    let mut lines =
        BufReader::new(reader.copy_out("COPY (SUBSCRIBE TO totals LIMIT 2) TO STDOUT").unwrap())
            .lines();
    assert!(lines.next().unwrap().unwrap().ends_with("\t1\tnorth\t5"));
    writer.run("INSERT INTO sales VALUES (2, NULL, 2)");
    assert!(lines.next().unwrap().unwrap().ends_with("\t1\t\\N\t2"));
    assert!(lines.next().is_none());
}

#[test]
fn a_cursor_returns_what_has_arrived() {
    let weir = Weir::embedded();
    let (mut writer, mut reader) = (shop(&weir), weir.connect());
    reader.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE totals WITH (snapshot = false)");
    assert!(reader.changes("FETCH 10 c WITH (timeout = '10ms')").is_empty());
    writer.run("UPDATE sales SET region = 'south'");
    writer.run("UPDATE sales SET id = 2");
    let mut changes = reader.changes("FETCH 10 c WITH (timeout = '0s')");
    changes.sort();
    assert_eq!(changes, ["-1 north 5", "1 south 5"]);
    writer.run("DELETE FROM sales");
    writer.run("DROP MATERIALIZED VIEW totals");
    assert_eq!(reader.changes("FETCH 1 c"), ["-1 south 5"]);
    assert_eq!(reader.refusal("FETCH c").code().code(), "42P01");
}

#[test]
fn progress_rows_close_each_epoch_and_repeat_while_idle() {
    let weir = Weir::embedded();
    let mut client = shop(&weir);
    assert_eq!(
        client.changes("SUBSCRIBE totals WITH (progress = true) LIMIT 3"),
        ["1 north 5", "0 NULL NULL", "0 NULL NULL"]
    );
}

#[test]
fn a_portal_with_a_row_limit_does_not_wait_for_a_full_page() {
    let weir = Weir::embedded();
    let mut client = shop(&weir);
    let mut transaction = client.transaction().unwrap();
    let portal = transaction.bind("SUBSCRIBE totals", &[]).unwrap();
    assert_eq!(transaction.query_portal(&portal, 100).unwrap().len(), 1);
}

#[test]
fn a_stream_gives_its_records_and_then_new_ones() {
    let weir = Weir::embedded();
    let (mut writer, mut reader) = (weir.connect(), weir.connect());
    writer.run("CREATE STREAM s (n INT) WITH (kafka_topic = 's', value_format = 'json', partitions = 2); INSERT INTO s VALUES (1)");
    reader.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE s");
    assert_eq!(reader.changes("FETCH ALL c"), ["1 1"]);
    writer.run("INSERT INTO s VALUES (2), (3)");
    assert_eq!(reader.changes("FETCH 2 c"), ["1 2", "1 3"]);
}

#[test]
fn subscribers_that_join_during_writes_fold_to_the_view() {
    let weir = Weir::embedded();
    let mut writer = shop(&weir);
    let mut readers = std::thread::scope(|scope| {
        scope.spawn(|| {
            (2..150).for_each(|id| {
                writer.run(&format!("INSERT INTO sales VALUES ({id}, 'r{}', {id})", id % 7))
            })
        });
        let subscribe = |_| {
            let mut reader = weir.connect();
            reader.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE totals");
            reader
        };
        (0..10).map(subscribe).collect::<Vec<_>>()
    });
    let wanted: BTreeMap<_, _> =
        writer.rows("SELECT * FROM totals").into_iter().map(|row| (row, 1)).collect();
    for reader in &mut readers {
        let mut folded = BTreeMap::new();
        for row in reader.try_table("FETCH ALL c WITH (timeout = '0s')").unwrap() {
            *folded.entry(row[2..].join(" ")).or_default() += row[1].parse::<i64>().unwrap();
        }
        folded.retain(|_, copies| *copies != 0);
        assert_eq!(folded, wanted);
    }
}

#[test]
fn a_subscriber_that_stops_reading_is_cut_off_and_slows_no_one() {
    let weir = Weir::with_flags(&["--memory", "64MiB"]).started();
    let (mut writer, mut stalled, mut steady) = (shop(&weir), weir.connect(), weir.connect());
    for reader in [&mut stalled, &mut steady] {
        reader.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE sales WITH (snapshot = false)");
    }
    for round in 0..12 {
        writer.run(&format!("UPDATE sales SET region = repeat('x', 200000) || {round}"));
        assert_eq!(steady.changes("FETCH 2 c").len(), 2);
    }
    assert_eq!(stalled.refusal("FETCH 1 c").code().code(), "53400");
}
