//! Files and records as people, Windows and spreadsheets save them.

use postgres::error::DbError;
use postgres::{Client, NoTls};

use crate::copy::copy_in;
use crate::harness::{Reference, Sql, Weir};

const TABLE: &str = "CREATE TABLE t (id INT, name TEXT, price NUMERIC(6,2))";
const CLEAN: &str = "id,name,price\n1,\"Zoë, Z\",2.50\n2,Bo,\n";

/// Loads into an empty `t`, and gives its rows.
fn load(client: &mut Client, options: &str, data: &[u8]) -> Result<Vec<String>, Box<DbError>> {
    client.run("DELETE FROM t");
    let copied = copy_in(client, &format!("COPY t FROM STDIN (FORMAT csv{options})"), data);
    copied.map_err(|error| Box::new(error.as_db_error().unwrap().clone()))?;
    Ok(client.rows("SELECT * FROM t ORDER BY 1"))
}

fn latin1(text: &str) -> Vec<u8> {
    text.chars().map(|c| u8::try_from(c).unwrap()).collect()
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{FEFF}{text}").encode_utf16().flat_map(unit).collect()
}

#[test]
fn a_csv_file_gives_the_same_rows_however_it_was_saved() {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    client.run(TABLE);
    let files = [
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replacen('\n', "\r\n", 1),
        CLEAN.replace('\n', "\n\n  \n"),
        CLEAN.replace('\n', ",,\n"),
        CLEAN.replace("id,name,price", "\u{FEFF}\"ID\", Name ,\"Price\""),
        CLEAN.replace("2,Bo,", "\"2.0\",\"Bo\",\"\""),
        CLEAN.replace("Bo,", "Bo, "),
        format!("\n{CLEAN}\x1A"),
        format!("{}\x1A", CLEAN.trim_end()),
        "\u{FEFF}sep=;\r\nid;name;price\r\n1;Zoë, Z;2.50\r\n2;Bo;\r\n".to_owned(),
    ];
    let encoded = [
        (", ENCODING 'WIN1252'", latin1(CLEAN)),
        (", ENCODING 'utf-16'", utf16(CLEAN, u16::to_le_bytes)),
        (", ENCODING 'UTF16'", utf16(CLEAN, u16::to_be_bytes)),
        (", DELIMITER E'\\t'", "id\tname\tprice\n1\tZoë, Z\t2.50\n2\tBo\t\n".into()),
    ];
    for (options, data) in files.map(|file| ("", file.into_bytes())).into_iter().chain(encoded) {
        for header in [", HEADER", ", HEADER MATCH"] {
            let rows = load(&mut client, &format!("{header}{options}"), &data);
            let file = String::from_utf8_lossy(&data);
            assert_eq!(rows.expect(&file), ["1 Zoë, Z 2.50", "2 Bo NULL"], "{file}");
        }
    }
}

#[test]
fn what_postgresql_takes_means_the_same() {
    let weir = Weir::embedded();
    let loaded =
        [weir.connect(), Reference::new_database().connect(NoTls).unwrap()].map(|mut client| {
            client.run("CREATE TABLE t (a TEXT, b TEXT)");
            let files: [(&str, &[u8]); 8] = [
                (", HEADER", b"\n1,2\n"),
                (", HEADER", b"sep=;\n1;2,3\n"),
                (", DELIMITER ';'", b"sep=;\n"),
                ("", b"1,\"\"\n2, \n,\n"),
                ("", b"1,2\x1A"),
                (", ENCODING 'LATIN1'", b"\x80,\xE9\n"),
                (", ENCODING 'WIN1252'", b"\x80,\xE9\n"),
                (", ENCODING 'WIN1251'", b"\xC0,\xE9\n"),
            ];
            let mut rows =
                files.map(|(options, data)| load(&mut client, options, data).unwrap()).concat();
            client.run("DELETE FROM t");
            copy_in(&mut client, "COPY t FROM STDIN", "1\ta\\\r\n2\tb\n").unwrap();
            rows.extend(client.rows("SELECT * FROM t ORDER BY 1"));
            rows
        });
    assert_eq!(loaded[0], loaded[1]);
}

#[test]
fn a_refusal_names_the_place_and_the_cure() {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    client.run(TABLE);
    let cases: [(&str, Vec<u8>, &str, &str); 9] = [
        ("", "1;\"a;b\";2,5\n".into(), "line 1", "DELIMITER ';'"),
        (", HEADER MATCH", "id\tname\tprice\n".into(), "line 1", "DELIMITER E'\\t'"),
        ("", CLEAN.into(), "line 1, column id", "HEADER"),
        (", HEADER", "name,id,price\nBo,2,\n".into(), "line 2, column id", "name, id, price"),
        (", HEADER", latin1(CLEAN), "line 2, column name", "ENCODING"),
        (", HEADER", utf16(CLEAN, u16::to_le_bytes), "line 1", "UTF16"),
        // All that psql sends of a big-endian file.
        (", HEADER, ENCODING 'UTF16'", vec![0xFE, 0xFF], "line 1", "psql"),
        ("", "1,\"a\nb\",\n2,c,N/A\n".into(), "line 3, column price", "NULL 'N/A'"),
        (", HEADER", "id,name,price\n1,Bo,2,\n".into(), "line 2", "not in quotes"),
    ];
    for (options, data, place, cure) in cases {
        let error = load(&mut client, options, &data).unwrap_err();
        assert_eq!(error.where_(), Some(format!("COPY t, {place}").as_str()), "{error:?}");
        assert!(error.hint().is_some_and(|hint| hint.contains(cure)), "{error:?}");
    }
    assert_eq!(client.refusal("COPY t TO STDOUT (ENCODING 'LATIN1')").code().code(), "0A000");
}

#[test]
fn one_event_gives_one_row_whoever_wrote_it() {
    let weir = Weir::embedded();
    let mut client = weir.connect();
    client.run("CREATE STREAM raw (bytes BYTEA) WITH (kafka_topic = 'e', value_format = 'kafka')");
    client.run(
        "CREATE STREAM e (id INT, name TEXT, price NUMERIC(6,2), at TIMESTAMP) \
           WITH (kafka_topic = 'e', value_format = 'json')",
    );
    let clean = r#"{"id":1,"name":"Zoë","price":2.5,"at":"2024-03-01T12:00:00Z"}"#;
    let records: [Vec<u8>; 7] = [
        clean.into(),
        format!("\u{FEFF} {}\r\n", clean.replace(',', ",\r\n\t")).into(),
        format!("{clean}\0").into(),
        utf16(clean, u16::to_le_bytes),
        r#"{"AT":"1709294400000","Price":"2.50","Name":"Zo\u00eb","ID":"1","more":[{}]}"#.into(),
        r#"{"id":1.0,"name":"Zoë","price":25e-1,"at":"20240301T173000,0+0530"}"#.into(),
        clean.replace("2024-03-01T12:00:00Z", "Fri Mar 01 2024 07:00:00 GMT-0500 (EST)").into(),
    ];
    for record in &records {
        client.execute("INSERT INTO raw VALUES ($1)", &[record]).unwrap();
    }
    client.run("FLUSH");
    assert_eq!(client.rows("SELECT * FROM e"), ["1 Zoë 2.50 2024-03-01 12:00:00"; 7]);
}
