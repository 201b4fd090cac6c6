//! Views whose rows enter and leave by the clock.

use crate::harness::{Sql, Weir, eventually};

#[test]
fn rows_enter_and_leave_with_no_write_and_their_state_goes() {
    let mut weir = Weir::embedded();
    let mut client = weir.connect();
    client.run(
        "CREATE STREAM events (id INT, at TIMESTAMPTZ) WITH (kafka_topic = 'events', value_format = 'json');
         CREATE MATERIALIZED VIEW recent AS
           SELECT id FROM events WHERE at BETWEEN now() - interval '2 seconds' AND now();
         CREATE MATERIALIZED VIEW young AS SELECT count(*) FROM events WHERE now() - at < interval '2 seconds'",
    );
    client.run("INSERT INTO events VALUES (2, now() + interval '1 second')");
    client.run("INSERT INTO events SELECT g, now() + g * interval '1 microsecond' FROM generate_series(10, 2000) g");
    client.run("INSERT INTO events VALUES (1, now() - interval '1 hour'), (3, now() + interval '1 hour'), (4, NULL)");
    assert!(client.rows("CHECK MATERIALIZED VIEW recent").is_empty());
    weir.restart();
    let mut client = weir.connect();
    eventually("all but the future row have left", || {
        assert!(client.rows("CHECK MATERIALIZED VIEW young").is_empty());
        (client.number("SELECT * FROM young") == 1).then_some(())
    });
    assert!(client.rows("SELECT * FROM recent").is_empty());
    assert!(client.number("SELECT state_bytes FROM weir.views WHERE name = 'young'") < 1000);
}

#[test]
fn a_subscriber_sees_a_row_come_and_go() {
    let weir = Weir::embedded();
    let (mut writer, mut reader) = (weir.connect(), weir.connect());
    writer.run("CREATE TABLE offers (id INT PRIMARY KEY, starts TIMESTAMP, ends TIMESTAMP)");
    reader.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE (SELECT id FROM offers WHERE starts <= localtimestamp AND ends > now())");
    writer.run("INSERT INTO offers VALUES (1, now() + interval '200 ms', '2999-01-01')");
    let mut next = || reader.changes("FETCH c").remove(0);
    assert_eq!(next(), "1 1");
    writer.run("UPDATE offers SET ends = now() + interval '200 ms'");
    assert_eq!(next(), "-1 1");
}
