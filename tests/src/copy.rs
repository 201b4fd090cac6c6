//! `COPY` in and out.

use std::io::{Read, Write};

use postgres::{Client, NoTls};

use crate::harness::{Reference, Sql, Weir, code};

fn copy_in(client: &mut Client, sql: &str, data: &str) -> Result<u64, postgres::Error> {
    let mut writer = client.copy_in(sql)?;
    writer.write_all(data.as_bytes()).unwrap();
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
fn copy_into_a_stream_produces_to_its_topic() {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    client.run("CREATE STREAM s (n INT) WITH (kafka_topic = 's', value_format = 'json')");
    client.run("CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM s");
    copy_in(&mut client, "COPY s FROM STDIN", "1\n2\n3\n").unwrap();
    assert_eq!(client.number("SELECT * FROM total"), 6);
}
