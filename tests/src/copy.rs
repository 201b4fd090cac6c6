//! `COPY` in and out.

use std::io::{Read, Write};

use postgres::{Client, NoTls};

use crate::harness::{Reference, Sql, Weir, code};

pub fn copy_in(
    client: &mut Client,
    sql: &str,
    data: impl AsRef<[u8]>,
) -> Result<u64, postgres::Error> {
    let mut writer = client.copy_in(sql)?;
    writer.write_all(data.as_ref()).unwrap();
    writer.finish()
}

#[test]
fn text_and_csv_mean_what_they_do_in_postgresql() {
    let weir = Weir::embedded();
    let outputs =
        [weir.connect(), Reference::new_database().connect(NoTls).unwrap()].map(|mut client| {
            client.run(
                "CREATE TABLE t (id INT PRIMARY KEY, note TEXT, at DATE DEFAULT '2024-01-01')",
            );
            let text = "1\ta\\tb\\\\\\x41\\101\t2024-02-29\n2\t\\N\t\\N\n\\.\n";
            assert_eq!(copy_in(&mut client, "COPY t FROM STDIN", text).unwrap(), 2);
            let csv = "note,id\r\n\"x,\"\"y\"\"\r\nz\",3\r\n,4\r\n\"\",5";
            assert_eq!(
                copy_in(&mut client, "COPY t (note, id) FROM STDIN CSV HEADER", csv).unwrap(),
                3
            );
            let mut output = String::new();
            for options in [
                "",
                "(FORMAT csv, HEADER)",
                "WITH CSV DELIMITER ';' NULL 'NA' QUOTE '''' ESCAPE '\\'",
            ] {
                let sql = format!("COPY (SELECT * FROM t ORDER BY id) TO STDOUT {options}");
                client.copy_out(&sql).unwrap().read_to_string(&mut output).unwrap();
            }
            output
        });
    assert_eq!(outputs[0], outputs[1]);
}

fn copy_out(client: &mut Client, sql: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    client.copy_out(sql).unwrap().read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn binary_data_moves_between_weir_and_postgresql_unchanged() {
    const OUT: &str = "COPY (SELECT * FROM t ORDER BY id) TO STDOUT (FORMAT binary)";
    let weir = Weir::embedded();
    let (mut ours, mut theirs) =
        (weir.connect(), Reference::new_database().connect(NoTls).unwrap());
    for client in [&mut ours, &mut theirs] {
        client.run(
            "CREATE TABLE t (id INT PRIMARY KEY, price NUMERIC(6,2), at TIMESTAMPTZ, \
               tags TEXT[], doc JSONB, raw BYTEA, wait INTERVAL)",
        );
    }
    assert_eq!(copy_out(&mut ours, OUT), copy_out(&mut theirs, OUT));
    theirs.run(
        "INSERT INTO t SELECT n, n / 8.0, timestamptz '2024-02-29' + n * interval '1 hour', \
           ARRAY['é', NULL], '[1]', '\\xffff', '1 day 2 sec' FROM generate_series(1, 5000) n; \
         INSERT INTO t (id) VALUES (-1)",
    );
    let bytes = copy_out(&mut theirs, OUT);
    assert_eq!(copy_in(&mut ours, "COPY t FROM STDIN BINARY", &bytes).unwrap(), 5001);
    assert!(copy_out(&mut ours, OUT) == bytes);

    let trailing = [&bytes[..], &b"x"[..]].concat();
    for (columns, data) in
        [("", &bytes[1..100]), ("", &bytes[..30]), ("", &trailing[..]), ("(id)", &bytes[..100])]
    {
        let error = copy_in(&mut ours, &format!("COPY t {columns} FROM STDIN BINARY"), data);
        assert_eq!(code(&error.unwrap_err()), "22P04");
    }
}

#[test]
fn csv_can_force_quotes_and_nulls_and_check_its_header() {
    let weir = Weir::embedded();
    for mut client in [weir.connect(), Reference::new_database().connect(NoTls).unwrap()] {
        client.run("CREATE TABLE t (id INT, a TEXT, b TEXT)");
        let sql =
            "COPY t FROM STDIN (FORMAT csv, HEADER MATCH, FORCE_NOT_NULL (a), FORCE_NULL (b))";
        assert_eq!(code(&copy_in(&mut client, sql, "id,b,a\n").unwrap_err()), "22P04");
        assert_eq!(copy_in(&mut client, sql, "id,a,b\n1,,\"\"\n").unwrap(), 1);
        assert_eq!(
            copy_out(&mut client, "COPY t TO STDOUT CSV FORCE QUOTE id, b"),
            b"\"1\",\"\",\n"
        );
        let all =
            copy_out(&mut client, "COPY t (id) TO STDOUT (FORMAT csv, HEADER, FORCE_QUOTE *)");
        assert_eq!(all, b"id\n\"1\"\n");
        for (options, sqlstate) in [
            ("FORMAT csv, FORCE_QUOTE (b)", "42P10"),
            ("FORMAT csv, FORCE_NULL (a)", "0A000"),
            ("FORMAT binary, NULL 'x'", "42601"),
        ] {
            let refusal = client.refusal(&format!("COPY t (a) TO STDOUT ({options})"));
            assert_eq!(refusal.code().code(), sqlstate);
        }
    }
}

#[test]
fn a_bad_line_is_named_and_nothing_is_loaded() {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    client.run("CREATE TABLE t (id INT PRIMARY KEY, n INT)");
    let error = copy_in(&mut client, "COPY t FROM STDIN CSV", "\u{FEFF}1,1\n\n2,x\n").unwrap_err();
    assert_eq!(error.as_db_error().unwrap().where_(), Some("COPY t, line 3, column n"));
    let error = copy_in(&mut client, "COPY t FROM STDIN CSV", "1;1\n").unwrap_err();
    assert!(error.as_db_error().unwrap().hint().unwrap().contains("';'"));
    assert_eq!(
        code(&copy_in(&mut client, "COPY t FROM STDIN CSV", "1,1\n1,2\n").unwrap_err()),
        "23505"
    );
    assert_eq!(client.number("SELECT count(*) FROM t"), 0);
}

#[test]
pub fn copy_into_a_stream_produces_to_its_topic() {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    client.run("CREATE STREAM s (n INT) WITH (kafka_topic = 's', value_format = 'json')");
    client.run("CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM s");
    copy_in(&mut client, "COPY s FROM STDIN", "1\n2\n3\n").unwrap();
    assert_eq!(client.number("SELECT * FROM total"), 6);
}
