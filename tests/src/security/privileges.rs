//! What a dashboard's user can and can't reach, and what becomes of it after a `REVOKE`.

use postgres::fallible_iterator::FallibleIterator;
use postgres::{Client, NoTls};

use crate::harness::{Sql, Weir, code, eventually};

fn connect(weir: &Weir, user: &str) -> Client {
    weir.config().user(user).connect(NoTls).unwrap()
}

/// The server, its superuser, and a user who may read `totals` and `cheap`.
fn shop() -> (Weir, Client, Client) {
    let weir = Weir::embedded();
    let mut admin = weir.connect();
    admin.run(
        "CREATE STREAM orders (id INT KEY, card TEXT, amount INT)
           WITH (kafka_topic = 'orders', value_format = 'json', partitions = 1);
         CREATE TABLE prices (item TEXT PRIMARY KEY, price INT);
         CREATE MATERIALIZED VIEW totals AS SELECT sum(amount) FROM orders;
         CREATE MATERIALIZED VIEW cards AS SELECT card, 10 / amount AS share FROM orders;
         CREATE VIEW cheap AS SELECT item FROM prices WHERE price < 10;
         CREATE STREAM copied AS SELECT * FROM orders;
         INSERT INTO orders VALUES (1, 'visa', 5), (2, 'amex', 0);
         INSERT INTO prices VALUES ('tea', 3), ('gold', 900);
         CREATE ROLE readers;
         CREATE USER dash IN ROLE readers;
         GRANT SELECT ON totals, cheap TO readers",
    );
    let dash = connect(&weir, "dash");
    (weir, admin, dash)
}

#[track_caller]
fn assert_denied(client: &mut Client, statements: &str) {
    for sql in statements.split(';') {
        assert_eq!(client.refusal(sql).code().code(), "42501", "{sql}");
    }
}

#[test]
fn a_dashboard_reads_its_views_and_nothing_else() {
    let (_weir, mut admin, mut dash) = shop();
    assert_eq!(dash.rows("SELECT * FROM totals, cheap"), ["5 tea"]);
    assert_eq!(dash.rows("SUBSCRIBE cheap LIMIT 1").len(), 1);
    assert_denied(
        &mut dash,
        "SELECT * FROM orders; SELECT count(*) FROM prices; TABLE cards;
         SELECT 1 FROM totals WHERE EXISTS (SELECT 1 FROM orders);
         WITH c AS (SELECT * FROM cards) SELECT * FROM c;
         COPY prices TO STDOUT; COPY (SELECT * FROM orders) TO STDOUT; COPY prices FROM STDIN;
         COPY totals TO 'totals.csv';
         SUBSCRIBE cards; SUBSCRIBE (SELECT card FROM orders); COPY (SUBSCRIBE orders) TO STDOUT;
         DECLARE c CURSOR WITH HOLD FOR SELECT * FROM cards;
         SELECT * FROM orders EMIT CHANGES;
         PRINT orders; DECLARE c CURSOR WITH HOLD FOR PRINT orders; SHOW TOPICS;
         EXPLAIN SELECT * FROM orders; EXPLAIN cards; DESCRIBE orders;
         EXPLAIN CREATE MATERIALIZED VIEW m AS SELECT * FROM orders;
         CHECK MATERIALIZED VIEW totals;
         INSERT INTO prices VALUES ('a', 1); UPDATE prices SET price = 1; DELETE FROM prices;
         INSERT INTO orders VALUES (3, 'a', 1); INSERT INTO copied SELECT * FROM orders;
         CREATE TABLE t (n INT); CREATE VIEW v AS SELECT * FROM totals;
         CREATE OR REPLACE VIEW cheap AS SELECT 'a'::text AS item; CREATE INDEX ON totals (sum);
         DROP VIEW cheap; DROP STREAM copied DELETE TOPIC; ALTER VIEW cheap OWNER TO dash;
         PAUSE copied; RESUME copied; TERMINATE ALL;
         GRANT SELECT ON orders TO dash; GRANT weir TO dash; ALTER ROLE dash SUPERUSER;
         ALTER ROLE weir PASSWORD 'a'; CREATE ROLE r; SET ROLE weir",
    );
    assert_eq!(dash.refusal("SET SESSION AUTHORIZATION weir").code().code(), "0A000");
    for listing in ["SHOW STREAMS", "SHOW TABLES", "SHOW QUERIES", "SELECT * FROM weir.sources"] {
        assert!(!admin.rows(listing).is_empty() && dash.rows(listing).is_empty(), "{listing}");
    }
    assert_eq!(dash.rows("SELECT name FROM weir.views"), ["totals"]);
    assert_eq!(dash.refusal("SELECT * FROM order_s").hint(), None);
    assert!(dash.refusal("SELECT * FROM total_s").hint().is_some());

    admin.run("GRANT SELECT ON cards TO dash");
    let errors = "SELECT count(*) FROM weir.errors";
    assert_eq!((admin.number(errors), dash.number(errors)), (1, 0));
}

#[test]
fn creating_gives_no_way_to_a_topic_or_to_other_relations() {
    let (_weir, mut admin, mut dash) = shop();
    admin.run("GRANT CREATE ON SCHEMA public TO dash");
    assert_denied(
        &mut dash,
        "CREATE STREAM mine (card TEXT) WITH (kafka_topic = 'orders', value_format = 'json');
         CREATE SINK mine FROM totals WITH (kafka_topic = 'mine', value_format = 'debezium_json');
         CREATE VIEW mine AS SELECT * FROM orders; CREATE INDEX ON prices (price)",
    );
    dash.run(
        "CREATE MATERIALIZED VIEW mine AS SELECT 1 / (length(item) - 3) AS n FROM cheap;
         CREATE VIEW wrapped AS SELECT * FROM totals",
    );
    // The errors of its own view would quote the table that lies behind `cheap`.
    assert_eq!(dash.number("SELECT count(*) FROM weir.errors"), 0);
    assert_denied(&mut dash, "ALTER VIEW wrapped OWNER TO weir");
    admin.run("REVOKE readers FROM dash");
    assert_denied(&mut dash, "SELECT * FROM wrapped");
    dash.run("DROP MATERIALIZED VIEW mine; DROP VIEW wrapped");
}

#[test]
fn an_error_does_not_quote_the_rows_that_a_view_leaves_out() {
    let (_weir, mut admin, mut dash) = shop();
    admin.run(
        "CREATE TABLE hidden (item TEXT); INSERT INTO hidden VALUES ('gold'), ('tea');
         INSERT INTO prices VALUES ('7', 7);
         CREATE VIEW shown AS
           SELECT item FROM prices p WHERE NOT EXISTS (SELECT 1 FROM hidden h WHERE h.item = p.item);
         GRANT SELECT ON shown TO dash",
    );
    assert_eq!(dash.rows("SELECT * FROM shown WHERE item::int = 7"), ["7"]);
}

#[test]
fn a_duplicate_key_is_quoted_only_to_a_reader() {
    let (_weir, mut admin, mut dash) = shop();
    admin.run(
        "CREATE TABLE pins (a INT, b INT, pin TEXT, PRIMARY KEY (a, pin), UNIQUE (b, pin));
         INSERT INTO pins VALUES (1, 1, '4711'), (2, 2, '4711');
         GRANT UPDATE ON pins TO dash",
    );
    for sql in ["UPDATE pins SET a = 1", "UPDATE pins SET b = 1"] {
        assert!(admin.refusal(sql).detail().unwrap().contains("4711"), "{sql}");
        let refusal = dash.refusal(sql);
        assert_eq!((refusal.code().code(), refusal.detail()), ("23505", None), "{sql}");
    }
}

#[test]
fn a_role_that_is_out_of_reach_is_refused_where_it_is_set() {
    let (weir, _admin, mut dash) = shop();
    assert_denied(&mut dash, "SELECT set_config('role', 'weir', false)");
    assert_eq!(dash.rows("SELECT current_user"), ["dash"]);
    let connect_as = |options: &str| weir.config().user("dash").options(options).connect(NoTls);
    assert_eq!(code(&connect_as("-c role=weir").err().unwrap()), "42501");
    assert_eq!(connect_as("-c role=readers").unwrap().rows("SELECT current_user"), ["readers"]);
}

#[test]
fn a_revoke_reaches_prepared_statements_and_old_transactions() {
    let (mut weir, mut admin, mut dash) = shop();
    let prepared = dash.prepare("SELECT * FROM totals").unwrap();
    let mut pinned = connect(&weir, "dash");
    pinned.run("BEGIN; SELECT * FROM totals");
    admin.run("REVOKE SELECT ON totals FROM readers");
    assert_eq!(code(&dash.query(&prepared, &[]).unwrap_err()), "42501");
    assert_denied(&mut pinned, "SELECT * FROM totals");

    admin.run("CREATE OR REPLACE VIEW cheap AS SELECT item FROM prices WHERE price < 20");
    weir.restart();
    let mut dash = connect(&weir, "dash");
    assert_denied(&mut dash, "SELECT * FROM totals");
    assert_eq!(dash.rows("SELECT * FROM cheap"), ["tea"]);
}

#[test]
fn a_subscription_ends_with_its_privilege_or_its_role() {
    let (weir, mut admin, _) = shop();
    admin.run("GRANT SELECT ON orders TO dash");
    for (sql, ending, sqlstate) in [
        ("SUBSCRIBE totals", "REVOKE SELECT ON totals FROM readers", "42501"),
        (
            "SELECT id FROM orders WHERE id = 1 EMIT CHANGES",
            "REVOKE ALL ON orders FROM dash",
            "42501",
        ),
        ("SUBSCRIBE (SELECT * FROM cheap)", "DROP ROLE dash", "57P01"),
    ] {
        let mut dash = connect(&weir, "dash");
        dash.run("SET 'auto.offset.reset' = 'earliest'");
        let mut rows = dash.query_raw(sql, [0_i32; 0]).unwrap();
        assert!(rows.next().unwrap().is_some());
        admin.run(ending);
        // This driver may report the closed socket rather than the error that came just before.
        let error = rows.next().unwrap_err();
        assert_eq!(if error.is_closed() { "57P01" } else { code(&error) }, sqlstate, "{sql}");
    }
    eventually("their plans are gone", || (admin.rows("SHOW QUERIES").len() == 1).then_some(()));
}

#[test]
fn a_role_that_was_set_is_lost_with_its_membership() {
    let (_weir, mut admin, mut dash) = shop();
    dash.run("SET ROLE readers");
    admin.run("REVOKE readers FROM dash");
    assert_denied(&mut dash, "SELECT * FROM totals");
    assert_eq!(dash.rows("RESET ROLE; SELECT current_user"), ["dash"]);
}

#[test]
fn createrole_is_no_way_to_other_privileges() {
    let (weir, mut admin, _) = shop();
    admin.run("CREATE USER clerk CREATEROLE");
    let mut clerk = connect(&weir, "clerk");
    clerk.run("CREATE ROLE team; CREATE USER ann IN ROLE team; ALTER ROLE ann PASSWORD 'a'");
    assert_denied(
        &mut clerk,
        "CREATE ROLE boss SUPERUSER; ALTER ROLE ann SUPERUSER; CREATE ROLE r IN ROLE readers;
         GRANT readers TO clerk; GRANT weir TO ann; ALTER ROLE dash PASSWORD 'a';
         ALTER ROLE dash RENAME TO dot; DROP ROLE dash",
    );
    admin.run("GRANT readers TO team");
    assert_denied(&mut clerk, "GRANT team TO clerk; ALTER ROLE ann PASSWORD 'b'");
    admin.run("REVOKE readers FROM team");
    clerk.run("DROP ROLE ann, team");
}
