//! Indexes give the answers that a scan does, and a unique one holds against racing writers.

use fastrand::Rng;
use postgres::NoTls;

use crate::harness::{Reference, Sql, Weir, code};

#[test]
fn lookups_ranges_and_orders_agree_with_postgresql() {
    let weir = Weir::embedded();
    let mut clients = [weir.connect(), Reference::new_database().connect(NoTls).unwrap()];
    for client in &mut clients {
        client.run(
            "CREATE TABLE keyed (id INT PRIMARY KEY, a INT, b NUMERIC, c TEXT);
             CREATE INDEX ON keyed (a, b);
             INSERT INTO keyed SELECT g, nullif(g * 7 % 11, 3), nullif(g * 13 % 17, 5) * 0.50, 'c' || g % 29 FROM generate_series(1, 1500) g;
             CREATE TABLE loose (id INT, a INT, b NUMERIC, c TEXT);
             INSERT INTO loose SELECT id % 3, a, b, c FROM keyed;
             CREATE INDEX ON keyed (c DESC); CREATE INDEX ON loose (b); CREATE INDEX ON loose (a, c);
             UPDATE keyed SET a = a + 1 WHERE c = 'c3'; DELETE FROM loose WHERE b = 1.0",
        );
    }
    let (mut rng, mut indexed) = (Rng::with_seed(3), 0);
    for _ in 0..200 {
        let conditions = [
            "true",
            "a = 4",
            "a IN (1, 2)",
            "a > 8",
            "a IS NULL",
            "b = 2",
            "b BETWEEN 1 AND 2.5",
            "c < 'c12'",
            "id >= 2",
            "a > 5 AND a < 2",
        ];
        let [first, second] = [(); 2].map(|()| rng.choice(conditions).unwrap());
        let (table, columns) = (
            rng.choice(["keyed", "loose"]).unwrap(),
            rng.choice([&["a"][..], &["b"], &["c"], &["id"], &["a", "b"], &["a", "c"]]).unwrap(),
        );
        let way = rng.choice(["", "DESC", "NULLS FIRST", "DESC NULLS LAST"]).unwrap();
        let order: Vec<_> = columns.iter().map(|column| format!("{column} {way}")).collect();
        let sql = format!(
            "SELECT {} FROM {table} WHERE {first} AND {second} ORDER BY {} LIMIT {} OFFSET {}",
            columns.join(", "),
            order.join(", "),
            rng.choice([1, 10, 2000]).unwrap(),
            rng.u8(..3)
        );
        assert_eq!(clients[0].rows(&sql), clients[1].rows(&sql), "{sql}");
        indexed +=
            usize::from(clients[0].rows(&format!("EXPLAIN {sql}")).concat().contains("_idx"));
    }
    assert!(indexed > 100, "only {indexed} queries used an index");
}

#[test]
fn of_racing_writers_one_gets_each_unique_value() {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    client.run(
        "CREATE TABLE seats (guest INT PRIMARY KEY, seat INT); CREATE UNIQUE INDEX ON seats (seat)",
    );
    std::thread::scope(|scope| {
        for writer in 0..4 {
            let mut client = weir.connect();
            scope.spawn(move || {
                for seat in 0..25 {
                    let outcome = client.try_table(&format!(
                        "INSERT INTO seats VALUES ({}, {seat})",
                        writer * 100 + seat
                    ));
                    outcome.inspect_err(|error| assert_eq!(code(error), "23505")).ok();
                }
            });
        }
    });
    assert_eq!(client.rows("SELECT count(*), count(DISTINCT seat) FROM seats"), ["25 25"]);
}

#[test]
fn a_transaction_that_is_older_than_a_unique_index_cannot_break_it() {
    let weir = Weir::embedded();
    let (mut early, mut other) = (weir.connect(), weir.connect());
    other.run("CREATE TABLE t (n INT); INSERT INTO t VALUES (1)");
    early.run("BEGIN; INSERT INTO t VALUES (1)");
    other.run("CREATE UNIQUE INDEX ON t (n)");
    early.run("INSERT INTO t VALUES (2)");
    assert_eq!(early.refusal("COMMIT").code().code(), "40001");
    assert_eq!(other.rows("SELECT * FROM t"), ["1"]);
}
