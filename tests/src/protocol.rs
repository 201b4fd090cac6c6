//! The extended protocol, errors, and clients that misbehave.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use postgres::NoTls;
use postgres::error::ErrorPosition;
use postgres::types::Type;

use crate::harness::{Sql, Weir, code, eventually};

/// A connection past its startup, for messages that no driver would send.
pub fn raw(weir: &Weir) -> TcpStream {
    let mut socket = TcpStream::connect(("127.0.0.1", weir.port)).unwrap();
    socket.write_all(b"\0\0\0\x13\0\x03\0\0user\0weir\0\0").unwrap();
    socket
}

pub fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[kind][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

/// All that the server sends before it hangs up.
pub fn rest(mut socket: TcpStream) -> String {
    let mut bytes = Vec::new();
    socket.read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

#[test]
fn parameters_take_their_types_from_where_they_are_used() {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    client
        .run("CREATE TABLE t (id BIGINT PRIMARY KEY, name VARCHAR(5), score FLOAT8, tags TEXT[])");
    let insert = client.prepare("INSERT INTO t VALUES ($1, $2, $3, $4)").unwrap();
    assert_eq!(insert.params(), [Type::INT8, Type::VARCHAR, Type::FLOAT8, Type::TEXT_ARRAY]);
    for id in 1..=3_i64 {
        assert_eq!(
            client.execute(&insert, &[&id, &"ann", &None::<f64>, &vec!["a", "b"]]).unwrap(),
            1
        );
    }
    let select = client.prepare("SELECT id, tags, id FROM t WHERE id = ANY($1) AND name LIKE $2 ORDER BY 1 DESC LIMIT $3").unwrap();
    assert_eq!(select.params(), [Type::INT8_ARRAY, Type::TEXT, Type::INT8]);
    let row = client.query_one(&select, &[&vec![1_i64, 2], &"a%", &1_i64]).unwrap();
    assert_eq!(
        (row.get::<_, i64>(0), row.get::<_, Vec<String>>(1)),
        (2, vec!["a".to_owned(), "b".to_owned()])
    );

    client.run("DROP TABLE t; CREATE TABLE t (id BIGINT, name TEXT, tags INT)");
    assert_eq!(code(&client.query(&select, &[&vec![1_i64], &"", &1_i64]).unwrap_err()), "0A000");
}

#[test]
fn a_portal_is_read_in_pages_at_one_epoch() {
    let weir = Weir::embedded();
    let (mut reader, mut writer) = (weir.connect(), weir.connect());
    writer
        .run("CREATE TABLE t (n INT); INSERT INTO t SELECT n % 3 FROM generate_series(1, 10000) n");
    let mut transaction = reader.transaction().unwrap();
    let portal = transaction.bind("SELECT * FROM t", &[]).unwrap();
    assert_eq!(transaction.query_portal(&portal, 6000).unwrap().len(), 6000);
    writer.run("DELETE FROM t");
    assert_eq!(transaction.query_portal(&portal, 6000).unwrap().len(), 4000);
}

#[test]
fn a_stale_statement_fails_in_the_way_that_drivers_recover_from() {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    client.run("CREATE TABLE t (a INT)");
    let select = client.prepare("SELECT * FROM t").unwrap();
    client.run("DROP TABLE t; CREATE TABLE t (a TEXT)");
    let error = client.query(&select, &[]).unwrap_err();
    assert_eq!(error.as_db_error().unwrap().routine(), Some("RevalidateCachedQuery"));
}

#[test]
fn a_parameter_bound_as_character_loses_its_padding() {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    let select = client.prepare_typed("SELECT $1 || '.'", &[Type::BPCHAR]).unwrap();
    assert_eq!(select.params(), [Type::BPCHAR]);
    assert_eq!(client.query_one(&select, &[&"a  "]).unwrap().get::<_, &str>(0), "a.");
}

#[test]
fn a_plain_column_says_where_it_comes_from() {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    client.run("CREATE TABLE t (a INT, b INT); CREATE VIEW v AS SELECT b FROM t");
    let mut origins = |sql: &str| -> Vec<_> {
        let statement = client.prepare(sql).unwrap();
        let columns = statement.columns().iter();
        columns.map(|column| column.table_oid().zip(column.column_id())).collect()
    };
    let [table, view] = ["TABLE t", "TABLE v"].map(|sql| origins(sql)[0].unwrap().0);
    assert_ne!(table, view);
    assert_eq!(
        origins("SELECT x, x + 1, v.b FROM (SELECT b FROM t GROUP BY b) s (x), v ORDER BY 2"),
        [Some((table, 2)), None, Some((view, 1))]
    );
    assert_eq!(origins("SELECT a FROM t UNION SELECT b FROM t"), [None]);
}

#[test]
fn a_portal_that_writes_runs_once() {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    client.run("CREATE TABLE t (n INT)");
    let mut transaction = client.transaction().unwrap();
    let portal = transaction.bind("INSERT INTO t VALUES (1)", &[]).unwrap();
    transaction.query_portal(&portal, 0).unwrap();
    assert_eq!(code(&transaction.query_portal(&portal, 0).unwrap_err()), "55000");
}

#[test]
fn a_binary_cursor_and_a_bound_portal_can_be_moved_and_fetched() {
    let weir = Weir::embedded();
    let mut socket = raw(&weir);
    let messages = [
        message(b'Q', b"BEGIN; DECLARE c BINARY CURSOR FOR SELECT 1464158546; FETCH c\0"),
        message(b'P', b"\0SELECT 'row' || n FROM generate_series(1, 3) n\0\0\0"),
        message(b'B', b"p\0\0\0\0\0\0\0\0"),
        message(b'S', b""),
        message(b'Q', b"MOVE 2 IN p; FETCH ALL FROM p\0"),
        message(b'X', b""),
    ];
    socket.write_all(&messages.concat()).unwrap();
    let answer = rest(socket);
    // These are the four bytes of that integer.
    assert!(answer.contains("WEIR"), "{answer}");
    assert!(answer.contains("MOVE 2") && answer.contains("row3") && !answer.contains("row2"));
}

#[test]
fn set_config_is_reported_to_the_client() {
    let weir = Weir::embedded();
    let mut socket = raw(&weir);
    let query = message(b'Q', b"SELECT set_config('timezone', 'asia/tokyo', false)\0");
    socket.write_all(&[query, message(b'X', b"")].concat()).unwrap();
    assert!(rest(socket).contains("TimeZone\0Asia/Tokyo\0"));
}

#[test]
fn a_sleeper_is_cancelled_by_its_process_id() {
    let weir = Weir::embedded();
    let (mut sleeper, mut other) = (weir.connect(), weir.connect());
    let cancel = format!("SELECT pg_cancel_backend({})", sleeper.number("SELECT pg_backend_pid()"));
    std::thread::scope(|scope| {
        let sleep = scope.spawn(|| sleeper.refusal("SELECT 1 FROM pg_sleep(3600)"));
        eventually("it is cancelled", || {
            assert_eq!(other.rows(&cancel), ["t"]);
            sleep.is_finished().then_some(())
        });
        assert_eq!(sleep.join().unwrap().code().code(), "57014");
    });
}

#[test]
fn an_advisory_lock_passes_on_with_its_holders_writes() {
    let weir = Weir::embedded();
    weir.connect().run("CREATE TABLE counter (n INT); INSERT INTO counter VALUES (0)");
    std::thread::scope(|scope| {
        for mut client in [weir.connect(), weir.connect(), weir.connect()] {
            scope.spawn(move || {
                for _ in 0..10 {
                    client.run("BEGIN; SELECT pg_advisory_xact_lock(1)");
                    client.run("UPDATE counter SET n = n + 1; COMMIT");
                }
            });
        }
    });
    let (mut holder, mut next) = (weir.connect(), weir.connect());
    assert_eq!(holder.number("SELECT n FROM counter"), 30);
    holder.run("SELECT pg_advisory_lock(1)");
    drop(holder);
    next.run("SELECT pg_advisory_lock(1)");
}

#[test]
fn an_error_points_at_its_cause_and_suggests_a_way_out() {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    client.run("CREATE TABLE t (amount INT)");
    let error = client.refusal("SELECT 'é',\n  amont FROM t");
    assert_eq!(error.position(), Some(&ErrorPosition::Original(15)));
    assert_eq!(error.hint(), Some("Perhaps you meant the column \"amount\"."));
}

#[test]
fn an_endless_query_ends_by_cancel_or_timeout() {
    const ENDLESS: &str = "SELECT count(*) FROM generate_series(1, 100000000000)";
    let weir = Weir::embedded();
    let mut client = weir.connect();
    let canceller = client.cancel_token();
    std::thread::scope(|scope| {
        let query = scope.spawn(|| client.refusal(ENDLESS));
        crate::harness::eventually("it is cancelled", || {
            canceller.cancel_query(NoTls).ok().filter(|()| query.is_finished())
        });
        assert_eq!(query.join().unwrap().code().code(), "57014");
    });
    let mut client = weir.connect();
    assert!(
        client
            .refusal(&format!("SET statement_timeout = '20ms'; {ENDLESS}"))
            .message()
            .contains("timeout")
    );
}

#[test]
fn a_subscription_ends_when_its_client_goes() {
    let weir = Weir::embedded();
    weir.connect().run("CREATE TABLE t (n INT)");
    let mut socket = raw(&weir);
    socket.write_all(&message(b'Q', b"SUBSCRIBE t\0")).unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    assert!(rest(socket).contains("weir_diff"));
}

#[test]
fn bad_bytes_cost_only_their_own_connection() {
    let weir = Weir::embedded();
    for (bytes, sqlstate) in [
        ([message(b'Q', b"SELECT '\xFF'\0"), message(b'X', b"")].concat(), "22021"),
        (message(b'B', b"\0\0\xFF\xFF"), "08P01"),
        (message(b'?', b""), "08P01"),
        (b"Q\xFF\xFF\xFF\xFF".to_vec(), "08P01"),
    ] {
        let mut socket = raw(&weir);
        socket.write_all(&bytes).unwrap();
        assert!(rest(socket).contains(sqlstate));
    }
    assert_eq!(weir.connect().number("SELECT 1"), 1);
}

#[test]
fn a_statement_that_is_too_deep_is_refused() {
    let weir = Weir::with_flags(&["--memory", "2GiB"]).started();
    let mut client = weir.connect();
    let doubling: String = (1..40)
        .map(|n| format!(", c{n} AS (SELECT * FROM c{0} UNION ALL SELECT * FROM c{0})", n - 1))
        .collect();
    for sql in [
        format!("SELECT {}1{}", "(".repeat(50_000), ")".repeat(50_000)),
        format!("SELECT 1{}", " + 1".repeat(200_000)),
        format!("SELECT 1{}", " + 1".repeat(5_000)),
        format!("SELECT 1, 2{}", " UNION SELECT 1, 2".repeat(3_000)),
        format!("WITH c0 AS (SELECT 1){doubling} SELECT * FROM c39"),
    ] {
        assert_eq!(client.refusal(&sql).code().code(), "54001");
    }
}

#[test]
fn the_deepest_view_that_is_accepted_runs_and_restarts() {
    let mut weir = Weir::embedded();
    let sql = format!(
        "CREATE TABLE t (n INT); CREATE MATERIALIZED VIEW v AS SELECT n{} AS m FROM t",
        " + 1".repeat(990)
    );
    weir.connect().run(&sql);
    weir.restart();
    weir.connect().run("INSERT INTO t VALUES (10)");
    assert_eq!(weir.connect().number("SELECT * FROM v"), 1000);
}

#[test]
fn the_http_port_says_whether_the_server_is_ready() {
    let get = |weir: &Weir, path: &str| {
        let mut socket = crate::harness::eventually("it listens", || {
            TcpStream::connect(("127.0.0.1", weir.port + 1)).ok()
        });
        write!(socket, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        rest(socket)
    };
    assert!(get(&Weir::embedded(), "/readyz").contains(" 200 "));

    let mut waiting =
        Weir::with_flags(&["--brokers", &format!("127.0.0.1:{}", crate::harness::free_port())]);
    waiting.spawn();
    assert!(get(&waiting, "/healthz").contains(" 200 "));
    assert!(get(&waiting, "/readyz").contains(" 503 "));
    assert_eq!(code(&waiting.try_connect().err().unwrap()), "57P03");
}

#[test]
fn a_terminated_connection_is_told_why() {
    let weir = Weir::embedded();
    let mut socket = raw(&weir);
    socket.write_all(&message(b'Q', b"SELECT pg_terminate_backend(pg_backend_pid())\0")).unwrap();
    assert!(rest(socket).contains("57P01"));
}

#[test]
fn a_client_that_stalls_within_a_statement_is_disconnected() {
    let weir = Weir::embedded();
    let mut other = weir.connect();
    other.run("CREATE TABLE t (n INT)");
    let stalled = |sql: &str| {
        let (mut socket, set) = (raw(&weir), "SET idle_in_transaction_session_timeout = 100");
        socket.write_all(&message(b'Q', format!("{set}; {sql}\0").as_bytes())).unwrap();
        socket
    };
    assert!(rest(stalled("COPY t FROM STDIN")).contains("25P03"));

    let _unread = stalled("SELECT repeat('x', 1000) FROM generate_series(1, 1000000)");
    let count = "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'SET idle%repeat%'";
    eventually("it has begun", || (other.number(count) == 1).then_some(()));
    eventually("it has gone", || (other.number(count) == 0).then_some(()));
}
