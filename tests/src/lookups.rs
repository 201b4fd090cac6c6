//! A key lookup answers, byte for byte, as its plan would. `OFFSET 0` makes a query take its plan.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::harness::{Sql, Weir};
use crate::protocol::{message, raw};

/// A connection whose replies are kept as they come.
struct Wire(TcpStream);

/// Of the unnamed portal, with values in text.
fn bind(statement: &str, values: &[Option<&str>], binary: bool) -> Vec<u8> {
    let mut rest = (values.len() as u16).to_be_bytes().to_vec();
    for value in values {
        rest.extend(value.map_or(-1, |value| value.len() as i32).to_be_bytes());
        rest.extend(value.unwrap_or_default().bytes());
    }
    rest.extend([0, 1, 0, u8::from(binary)]);
    message(b'B', &[&b"\0"[..], statement.as_bytes(), b"\0\0\0", &rest[..]].concat())
}

fn execute(most: i32) -> Vec<u8> {
    message(b'E', &[&b"\0"[..], &most.to_be_bytes()[..]].concat())
}

impl Wire {
    fn new(weir: &Weir) -> Self {
        let mut wire = Self(raw(weir));
        wire.exchange(b"");
        wire
    }

    /// All up to the next ReadyForQuery, with unprintable bytes escaped.
    fn exchange(&mut self, request: &[u8]) -> String {
        self.0.write_all(request).unwrap();
        let (mut reply, mut header) = (Vec::<u8>::new(), [0_u8; 5]);
        while header[0] != b'Z' {
            self.0.read_exact(&mut header).unwrap();
            let length = u32::from_be_bytes(header[1..].try_into().unwrap());
            let mut body = vec![0; length as usize - 4];
            self.0.read_exact(&mut body).unwrap();
            reply.extend(header.into_iter().chain(body));
        }
        reply.escape_ascii().to_string()
    }

    fn query(&mut self, sql: &str) -> String {
        self.exchange(&message(b'Q', format!("{sql}\0").as_bytes()))
    }

    #[track_caller]
    fn run(&mut self, sql: &str) {
        let reply = self.query(sql);
        assert!(!reply.contains("ERROR"), "{sql}: {reply}");
    }

    fn synced(&mut self, messages: &[Vec<u8>]) -> String {
        self.exchange(&[messages.concat(), message(b'S', b"")].concat())
    }

    /// The reply to a simple query, which is the same both ways.
    #[track_caller]
    fn agreed(&mut self, sql: &str) -> String {
        let planned = self.query(&format!("{sql}\nOFFSET 0"));
        assert_eq!(self.query(sql), planned, "{sql}");
        planned
    }

    /// Prepares it both ways, in place of what was prepared before.
    #[track_caller]
    fn prepare(&mut self, sql: &str, oids: &[u32]) {
        self.run("DEALLOCATE ALL");
        let mut types = (oids.len() as u16).to_be_bytes().to_vec();
        types.extend(oids.iter().flat_map(|oid| oid.to_be_bytes()));
        for text in [format!("direct\0{sql}\0"), format!("planned\0{sql} OFFSET 0\0")] {
            let reply = self.synced(&[message(b'P', &[text.as_bytes(), &types[..]].concat())]);
            assert!(reply.starts_with('1'), "{sql}: {reply}");
        }
    }

    /// The reply in text to what is prepared, which is the same both ways, in both formats, and
    /// with any limit on the rows. The portal is executed once more when it has ended.
    #[track_caller]
    fn executed(&mut self, values: &[Option<&str>]) -> String {
        let [.., last] = [(true, 0), (false, 1), (false, 2), (false, 0)].map(|(binary, most)| {
            let [direct, planned] = ["direct", "planned"].map(|name| {
                let describe = message(b'D', b"P\0");
                self.synced(&[bind(name, values, binary), describe, execute(most), execute(0)])
            });
            assert_eq!(direct, planned, "{values:?}");
            direct
        });
        last
    }
}

const FOUND: &str = "SELECT 1";

#[test]
fn every_type_is_a_key_and_a_value() {
    // Each with a value, another spelling of that, and a different value.
    let types = [
        ("bool", "true", "yes", "false"),
        ("smallint", "-300", " -300 ", "300"),
        ("int", "0", "-0", "256"),
        ("bigint", "-9223372036854775808", "-09223372036854775808", "-1"),
        ("real", "-0", "0", "NaN"),
        ("float8", "NaN", "nan", "1.5"),
        ("numeric", "1.50", "1.5000", "15"),
        ("numeric(6,2)", "1.5", "1.500", "1.504"),
        ("text", "é\u{1}\\", "é\u{1}\\", "é"),
        ("varchar(3)", "abc", "abc", "abc "),
        ("char(4)", "ab", "ab      ", "abcde"),
        ("bytea", "\\x000102", "\\000\\001\\002", "\\x00"),
        ("date", "2024-02-29", "Feb 29 2024", "2024-03-01"),
        ("time", "12:00", "12:00:00.0", "00:00"),
        ("timestamp(0)", "2024-01-01 10:00", "2024-01-01T10:00:00", "2024-01-01 10:00:00.1"),
        ("timestamptz", "2024-01-01 10:00+02", "2024-01-01 08:00Z", "2024-01-01 10:00Z"),
        ("interval", "1 day", "24:00:00", "1 hour"),
        (
            "uuid",
            "00010000-0000-0000-0000-00000000000a",
            "0001000000000000000000000000000A",
            "00010000-0000-0000-0000-00000000000b",
        ),
        ("jsonb", "{\"a\": 1.0}", "{\"a\":1}", "{}"),
        ("int[]", "{1,NULL}", "{ 1, NULL }", "{1}"),
    ];
    let weir = Weir::embedded();
    let mut wire = Wire::new(&weir);
    for (n, (ty, value, same, other)) in types.into_iter().enumerate() {
        wire.run(&format!(
            "CREATE TABLE t{n} (v {ty}, k {ty} PRIMARY KEY, none {ty}, nested STRUCT<a {ty}>, last TEXT);
             INSERT INTO t{n} SELECT v, v, NULL, STRUCT(a := v), 'end' FROM (SELECT '{value}'::{ty} AS v) s"
        ));
        for columns in ["*", "last, k, k AS again"] {
            let select = format!("SELECT {columns} FROM t{n} WHERE k =");
            wire.prepare(&format!("{select} $1"), &[]);
            for (key, found) in [(value, true), (same, true), (other, false)] {
                assert_eq!(
                    wire.agreed(&format!("{select} '{key}'")).contains(FOUND),
                    found,
                    "{ty}"
                );
                assert_eq!(wire.executed(&[Some(key)]).contains(FOUND), found, "{ty}");
                wire.agreed(&format!("{select} '{key}'::{ty}"));
            }
            assert!(!wire.executed(&[None]).contains(FOUND));
        }
    }
}

#[test]
fn odd_values_and_clauses_mean_what_they_always_do() {
    let weir = Weir::embedded();
    let mut wire = Wire::new(&weir);
    wire.run(
        "CREATE TABLE t (a SMALLINT, b TEXT, v INT, PRIMARY KEY (b, a));
         INSERT INTO t VALUES (1, 'x', 1), (-1, 'x', 2), (1, 'it''s', 3), (1, '', 4), (2, '1', 5);
         CREATE MATERIALIZED VIEW m AS SELECT a::numeric AS n, sum(v) FROM t GROUP BY 1;
         CREATE VIEW skipped AS SELECT * FROM t OFFSET 5;
         DEFINE name = 'x'",
    );
    let numbers = "1|-1|001|+1|- 1|1.0|1.5|1e0|65537|4294967297|18446744073709551617|'1'|' 1'|'1.0'\
        |'65537'|''|NULL|true|(1)|1::int8|65537::int2|-32768::int2|'1'::text|1 + 1|1 -- 2|v|$1";
    for number in numbers.split('|') {
        wire.agreed(&format!("SELECT v FROM t WHERE b = 'x' AND a = {number}"));
        wire.agreed(&format!("SELECT sum, n FROM m WHERE n={number}"));
    }
    for text in
        "'it''s'|''|1|'1'|E'\\x78'|$$x$$|'xy'::varchar(1)|'x '::char(2)|'${name}'".split('|')
    {
        wire.agreed(&format!("SELECT v FROM t WHERE a = 1 AND b = {text}"));
    }
    for rest in ["AND v = 2", "AND a = 2", "OR a = 2", "LIMIT 0", "LIMIT 1", "GROUP BY v"] {
        wire.agreed(&format!("SELECT v FROM t WHERE 1 = a AND b = 'x' {rest}"));
    }
    for columns in ["", "s.*", "s", "v = 1", "count(*)", "DISTINCT v", "\"v\" AS \"=1\"", "w"] {
        wire.agreed(&format!("SELECT {columns} FROM t s WHERE a = 1 AND b = 'x'"));
    }
    for source in ["skipped WHERE a = 1 AND b = 'x'", "t WHERE a = 1 AND b = 'x' OFFSET 1"] {
        assert!(wire.query(&format!("SELECT v FROM {source}")).contains("SELECT 0"));
    }

    wire.prepare("SELECT v FROM t WHERE a = $2 AND b = $1 LIMIT $3", &[1043, 20, 23]);
    for (a, limit, found) in [("1", "1", true), ("65537", "1", false), ("1", "0", false)] {
        assert_eq!(wire.executed(&[Some("x"), Some(a), Some(limit)]).contains(FOUND), found);
    }
    assert!(wire.executed(&[Some("x"), Some("1"), Some("-1")]).contains("2201W"));
    assert!(wire.executed(&[Some("x"), Some("1"), None]).contains(FOUND));
    assert_eq!(wire.query("EXECUTE direct('x', -1, 1)"), wire.query("EXECUTE planned('x', -1, 1)"));
}

#[test]
fn what_is_remembered_follows_the_catalog_and_the_settings() {
    let weir = Weir::embedded();
    let (mut wire, mut admin) = (Wire::new(&weir), weir.connect());
    admin.run(
        "CREATE TABLE t (k INT PRIMARY KEY, n INT, v TEXT); INSERT INTO t VALUES (1, 7, 'first');
         CREATE SCHEMA s; CREATE TABLE s.t (k INT PRIMARY KEY, v TEXT);
         INSERT INTO s.t VALUES (1, 'second'); CREATE ROLE ann",
    );
    wire.prepare("SELECT v FROM t WHERE k = $1", &[]);
    let expect = |wire: &mut Wire, part: &str| {
        for reply in [wire.executed(&[Some("1")]), wire.agreed("SELECT * FROM t WHERE k = 1")] {
            assert!(reply.contains(part), "no {part} in {reply}");
        }
    };
    expect(&mut wire, "first");
    for (statement, part) in [
        ("SET search_path = s", "second"),
        ("RESET search_path", "first"),
        ("SET ROLE ann", "42501"),
    ] {
        wire.run(statement);
        expect(&mut wire, part);
    }
    for (statement, part) in [
        ("GRANT SELECT ON t TO ann", "first"),
        ("ALTER TABLE t ADD COLUMN later INT DEFAULT 5", "first"),
        (
            "ALTER TABLE t ALTER k TYPE bigint, ALTER n TYPE bigint, ALTER later TYPE bigint",
            "first",
        ),
        ("UPDATE t SET v = 'third', later = NULL", "third"),
        ("REVOKE SELECT ON t FROM ann", "42501"),
        ("GRANT SELECT ON t TO ann; ALTER TABLE t RENAME TO u", "42P01"),
        ("ALTER TABLE u RENAME TO t", "third"),
        ("ALTER TABLE t RENAME k TO j", "42703"),
        ("ALTER TABLE t RENAME n TO k", "SELECT 0"),
    ] {
        admin.run(statement);
        expect(&mut wire, part);
    }
    wire.run("RESET ROLE; DROP TABLE t; CREATE TABLE t (k INT PRIMARY KEY, v DATE)");
    assert!(wire.executed(&[Some("1")]).contains("RevalidateCachedQuery"));

    wire.run("CREATE TABLE z (k TIMESTAMPTZ PRIMARY KEY); INSERT INTO z VALUES ('2024-01-01')");
    wire.prepare("SELECT k FROM z WHERE k = '2024-01-01'", &[]);
    assert!(wire.executed(&[]).contains(FOUND));
    wire.run("SET TimeZone = 'Asia/Tokyo'");
    assert!(!wire.executed(&[]).contains(FOUND));
    assert!(wire.agreed("SELECT k FROM z WHERE k = '2024-01-01 09:00'").contains("09:00:00+09"));
}

#[test]
fn a_lookup_belongs_to_its_transaction() {
    const LOOKUP: &str = "SELECT v FROM t WHERE k = 1";
    let weir = Weir::embedded();
    let (mut client, mut other) = (weir.connect(), weir.connect());
    other.run(
        "CREATE TABLE t (k INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1);
         CREATE ROLE ann; GRANT SELECT ON t TO ann",
    );
    let pid = client.number("SELECT pg_backend_pid()");
    let prepared = client.prepare("SELECT v FROM t WHERE k = $1").unwrap();
    let both = |client: &mut postgres::Client| {
        (client.query_one(&prepared, &[&1]).unwrap().get::<_, i32>(0), client.number(LOOKUP))
    };
    client.run("BEGIN");
    assert_eq!(both(&mut client), (1, 1));
    let shown = other.rows(&format!("SELECT state, query FROM pg_stat_activity WHERE pid = {pid}"));
    assert_eq!(shown, [format!("idle in transaction {LOOKUP}")]);
    other.run("UPDATE t SET v = 2");
    assert_eq!(both(&mut client), (1, 1));
    client.run("COMMIT; BEGIN; UPDATE t SET v = 3");
    assert_eq!(both(&mut client), (3, 3));
    client.refusal("SELECT 1 / 0");
    assert_eq!(client.refusal(LOOKUP).code().code(), "25P02");
    client.run("ROLLBACK");
    client.run("SET ROLE ann; BEGIN");
    assert_eq!(both(&mut client), (2, 2));
    other.run("REVOKE SELECT ON t FROM ann");
    assert_eq!(client.refusal(LOOKUP).code().code(), "42501");
}

#[test]
fn subscribers_who_share_an_epoch_each_get_it_in_their_own_form() {
    let weir = Weir::embedded();
    let mut writer = weir.connect();
    writer.run("CREATE TABLE t (k INT PRIMARY KEY, at TIMESTAMPTZ)");
    let forms =
        [("UTC", "", "00:00:00+00"), ("Asia/Tokyo", "", "09:00:00+09"), ("UTC", "BINARY", "")];
    let subscribe = |(zone, kind, _): (&str, &str, &str)| {
        let mut wire = Wire::new(&weir);
        wire.run(&format!(
            "SET TimeZone = '{zone}'; BEGIN;
             DECLARE c {kind} CURSOR FOR SUBSCRIBE t WITH (snapshot = false)"
        ));
        wire
    };
    // The last to come keeps the epoch unread.
    let [mut early, mut late, _idle] = [(); 3].map(|()| forms.map(subscribe));
    writer.run("INSERT INTO t SELECT n, '2024-01-01' FROM generate_series(1, 10000) n");
    let replies = early.each_mut().map(|wire| wire.query("FETCH 10000 c"));
    for ((wire, reply), (_, kind, time)) in late.iter_mut().zip(&replies).zip(forms) {
        assert!(wire.query("FETCH 10000 c") == *reply && reply.contains("FETCH 10000"));
        let times = reply.matches(&format!("2024-01-01 {time}")).count();
        assert_eq!(times, if kind.is_empty() { 10_000 } else { 0 });
    }
}
