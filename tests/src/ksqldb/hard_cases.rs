//! Null keys, absent values and forgotten rows, over which other systems have stumbled.

use super::{NINE, Site, Stop, lines, record, tombstone};
use crate::harness::Sql;

#[test]
fn rows_with_a_null_group_key_are_a_group_in_a_view_and_errors_in_a_query() {
    let mut site = Site::new("zones");
    site.declare("STREAM", "zones", "zone STRING", 2);
    site.run(
        "CREATE MATERIALIZED VIEW everywhere AS SELECT zone, count(*) FROM zones GROUP BY zone;
         CREATE TABLE zones_known AS SELECT zone, count(*) AS n FROM zones GROUP BY zone",
    );
    let values = [r#"{"zone":"a"}"#, r#"{"zone":null}"#, "{}"];
    site.send(values.map(|value| record("zones", "k", NINE, value)));
    assert_eq!(lines(&site.written("zones_known")), [r#"a {"n":1}"#]);
    assert_eq!(site.rows("SELECT * FROM everywhere ORDER BY zone"), ["a 1", "NULL 2"]);
    assert_eq!(
        site.rows("SELECT object, error FROM weir.errors"),
        ["zones_known a GROUP BY expression is null"; 2]
    );
}

#[test]
fn a_table_row_that_never_changes_is_joined_after_any_restart() {
    let (mut site, three) = (Site::new("gold"), 3_i32.to_be_bytes());
    site.declare("TABLE", "gold_tiers", "id INT PRIMARY KEY, tier STRING", 2);
    site.send([record("gold_tiers", three, NINE, r#"{"tier":"gold"}"#)]);
    for (name, stop) in
        [("gold_clean", Stop::Clean), ("gold_killed", Stop::Killed), ("gold_lost", Stop::DiskLost)]
    {
        site.declare("STREAM", name, "id INT KEY, n INT", 3);
        site.run(&format!(
            "CREATE STREAM {name}_joined AS
               SELECT e.id AS id, n, tier FROM {name} e LEFT JOIN gold_tiers t ON e.id = t.id"
        ));
        site.send_singly([record(name, three, NINE + 1, r#"{"n":1}"#)]);
        site.restart(stop);
        site.send([record(name, three, NINE + 2, r#"{"n":2}"#)]);
        assert_eq!(
            lines(&site.written(&format!("{name}_joined"))),
            [1, 2].map(|n| format!(r#"\x00\x00\x00\x03 {{"n":{n},"tier":"gold"}}"#)),
            "{name}"
        );
    }
}

#[test]
fn a_stream_keyed_by_an_expression_runs_on_past_a_record_with_no_value() {
    let mut site = Site::new("tags");
    site.declare("STREAM", "tags", "tag STRING", 1);
    site.run(
        "CREATE STREAM tags_lowered AS
           SELECT LCASE(tag) AS lowered, tag FROM tags PARTITION BY LCASE(tag)",
    );
    let tag = |tag: &str| record("tags", "k", NINE, format!(r#"{{"tag":"{tag}"}}"#));
    site.send([tag("A"), tombstone("tags", "k", NINE), tag("B")]);
    assert_eq!(
        lines(&site.written("tags_lowered")),
        [r#"a {"tag":"A"}"#, "ABSENT ABSENT", r#"b {"tag":"B"}"#]
    );
    site.send_singly([tag("C")]);
    assert_eq!(site.rows("SELECT lowered FROM tags_lowered ORDER BY 1"), ["a", "b", "c"]);
}

#[test]
fn a_deleted_rows_record_has_no_value_at_all() {
    let mut site = Site::new("stock");
    site.run("CREATE TABLE stock (item TEXT PRIMARY KEY, n INT)");
    site.run("CREATE SINK stock_out FROM stock WITH (value_format = 'json')");
    site.run("INSERT INTO stock VALUES ('nail', NULL)");
    site.run("DELETE FROM stock");
    assert_eq!(lines(&site.written("stock_out")), [r#"nail {"n":null}"#, "nail ABSENT"]);
}
