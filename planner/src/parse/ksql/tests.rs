//! Statements and expressions, from text to trees.

use itertools::Itertools;
use sqlparser::ast::{self, ArrayElemTypeDef, DataType, Expr};
use weir_types::{Dialect, SqlError};

use crate::parse::{
    Action, Context, CreateTable, Emit, Explained, JoinKind, Ksql, Listed, Noun, Query, Role, Rows,
    Session, Shape, Statement, Window, Within, column_name, duration, fold, parse, parse_expr,
};

const KSQLDB: &str = "SET dialect = 'ksqldb';";

fn last(sql: &str) -> Statement {
    let statements = parse(sql, &Context::default());
    statements.unwrap_or_else(|error| panic!("{sql}: {error}")).pop().unwrap()
}

fn failure(sql: &str) -> SqlError {
    parse(sql, &Context::default()).expect_err(sql)
}

fn ksql(sql: &str) -> Ksql {
    let Statement::Ksql(ksql) = last(sql) else { panic!("{sql}") };
    ksql
}

fn table(sql: &str) -> CreateTable {
    let Statement::CreateTable(table) = last(sql) else { panic!("{sql}") };
    table
}

fn push(sql: &str) -> Query {
    let Statement::Rows(Rows::Push(query)) = last(sql) else { panic!("{sql}") };
    *query
}

fn pull(sql: &str) -> String {
    let Statement::Rows(Rows::Query(query)) = last(sql) else { panic!("{sql}") };
    query.to_string()
}

/// An expression with its grouping made plain.
fn grouped(expr: &Expr) -> String {
    match expr {
        Expr::Identifier(name) => fold(name),
        Expr::BinaryOp { left, op, right } => {
            format!("({} {op} {})", grouped(left), grouped(right))
        }
        Expr::UnaryOp { op, expr } => format!("({op}{})", grouped(expr)),
        Expr::Cast { expr, data_type, .. } => format!("({} as {data_type})", grouped(expr)),
        Expr::Nested(inner) => grouped(inner),
        Expr::CompoundFieldAccess { root, access_chain } => {
            format!("{}{}", grouped(root), access_chain.iter().join(""))
        }
        other => other.to_string(),
    }
}

fn reads(dialect: Dialect, cases: &[(&str, &str)]) {
    for (sql, expected) in cases {
        let expr = parse_expr(sql, dialect).unwrap_or_else(|error| panic!("{sql}: {error}"));
        assert_eq!(grouped(&expr), *expected, "{sql}");
    }
}

#[test]
fn a_field_binds_tightest() {
    for dialect in [Dialect::Postgres, Dialect::Ksqldb] {
        reads(
            dialect,
            &[
                ("s->f->g[1]->h", "(((s -> f) -> g)[1] -> h)"),
                ("a + t.s->f * 2", "(a + ((t.s -> f) * 2))"),
                ("-s->user", "(-(s -> user))"),
                ("'x' || a[1]->`Mixed`", "('x' || (a[1] -> Mixed))"),
                ("s->f>-1", "((s -> f) > (-1))"),
                ("s->f->*", "((s -> f) -> *)"),
                ("m['a' || k]", "m['a' || k]"),
            ],
        );
    }
    reads(Dialect::Ksqldb, &[("s->f::text", "((s -> f) as TEXT)")]);
}

#[test]
fn postgres_keeps_its_operators_and_names() {
    reads(
        Dialect::Postgres,
        &[
            ("j->'a'->k", "((j -> 'a') -> k)"),
            ("j->t.k->m", "((j -> t.k) -> m)"),
            ("j->lower(k)->m", "((j -> lower(k)) -> m)"),
            ("j->k::text", "(j -> (k as TEXT))"),
            ("map < 1 AND struct <> 2", "((map < 1) AND (struct <> 2))"),
            ("map < n >> 2", "(map < (n >> 2))"),
            ("a[1:2]", "a[1:2]"),
            ("f(days => 1)", "f(days => 1)"),
            ("\"ID\"", "ID"),
        ],
    );
    for sql in ["SELECT emit changes FROM a at, b before, c changes", "SELECT * FROM t version"] {
        assert!(pull(sql).replace(" AS ", " ").eq_ignore_ascii_case(sql), "{sql}");
    }
}

#[test]
fn ksqldb_has_names_of_its_own() {
    reads(
        Dialect::Ksqldb,
        &[
            ("\"ID\" + `id` + `Id`", "((id + ID) + Id)"),
            ("user = any", "(user = any)"),
            ("array < interval + 1", "(array < (interval + 1))"),
            ("a@b + 1st + t.2nd + 1e3", "(((a@b + 1st) + t.2nd) + 1e3)"),
            ("order.end", "order.end"),
        ],
    );
    let created = table(&format!("{KSQLDB} CREATE STREAM `S` (primary INT, check STRING)"));
    assert_eq!((created.name.last(), created.columns.len()), ("s", 2));
    let Statement::Session(Session::Close(cursor)) = last(&format!("{KSQLDB} CLOSE \"c\"")) else {
        panic!()
    };
    assert_eq!(cursor.as_deref(), Some("c"));
    assert_eq!(column_name("`TS`", Dialect::Ksqldb), "ts");
    assert_eq!(column_name("\"a\"\"B\"", Dialect::Postgres), "a\"B");
    assert_eq!(column_name("Ts", Dialect::Ksqldb), "ts");
}

#[test]
fn constructors_and_lambdas() {
    reads(
        Dialect::Postgres,
        &[
            ("STRUCT(a := 1, b := STRUCT())->b", "(STRUCT(1 AS a, STRUCT() AS b) -> b)"),
            ("MAP('a' || k := x > 1, 'b' := NULL)", "MAP {'a' || k: x > 1, 'b': NULL}"),
        ],
    );
    let sql = "TRANSFORM(m, k => k, (k, v) => FILTER(v, x => x > k))";
    let Ok(Expr::Function(call)) = parse_expr(sql, Dialect::Postgres) else { panic!() };
    let ast::FunctionArguments::List(list) = call.args else { panic!() };
    let arities = list.args.iter().map(|arg| match arg {
        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(Expr::Lambda(lambda))) => {
            lambda.params.len()
        }
        _ => 0,
    });
    assert_eq!(arities.collect_vec(), [0, 1, 2]);
}

#[test]
fn types_nest() {
    let ty = |written: &str| match ksql(&format!("CREATE TYPE t AS {written}")) {
        Ksql::CreateType { ty, .. } => ty,
        other => panic!("{other:?}"),
    };
    let array = |element| DataType::Array(ArrayElemTypeDef::AngleBracket(Box::new(element)));
    let empty = DataType::Struct(Vec::new(), ast::StructBracketKind::AngleBrackets);
    assert_eq!(ty("ARRAY<ARRAY<ARRAY<DATE>>>"), array(array(array(DataType::Date))));
    assert_eq!(ty("ARRAY<STRUCT<>>"), array(empty));
    assert_eq!(ty("VARCHAR(STRING) ARRAY"), array(DataType::Varchar(None)));
    assert_eq!(
        ty("STRUCT<`a b` MAP<STRING, ARRAY<DECIMAL(4, 2)>>, map INT>").to_string(),
        "STRUCT<`a b` Map(STRING, ARRAY<DECIMAL(4,2)>), map INT>"
    );
    reads(
        Dialect::Postgres,
        &[("CAST(a AS ARRAY<ARRAY<INT>>) <> b >> 1", "((a as ARRAY<ARRAY<INT>>) <> (b >> 1))")],
    );
    let deep = format!("CREATE TYPE t AS {}", "STRUCT<a INT, b ".repeat(100_000));
    assert_eq!(failure(&deep).code.0, "54001");
}

#[test]
fn columns_have_roles() {
    let created = table(
        "CREATE OR REPLACE SOURCE STREAM IF NOT EXISTS s (key INT KEY NOT NULL, \
         m MAP<STRING, INT> DEFAULT MAP('a' := 1), h BYTES HEADER('H'), \
         hs ARRAY<STRUCT<key STRING, value BYTES>> HEADERS) WITH ('format' = 'json')",
    );
    assert!(created.or_replace && created.read_only && created.if_not_exists);
    let roles = created.columns.iter().map(|column| column.role.clone()).collect_vec();
    assert_eq!(roles, [Role::Key, Role::Value, Role::Header("H".to_owned()), Role::Headers]);
    assert_eq!(created.columns[0].definition.options.len(), 1);
    assert_eq!(created.columns[1].default.as_deref(), Some("MAP('a' := 1)"));

    let plain = table("CREATE SOURCE stream (a INT)");
    assert_eq!((plain.noun, plain.name.last(), plain.read_only), (Noun::Source, "stream", false));
    assert_eq!(failure("CREATE STREAM s (a INT KEY HEADERS)").code.0, "42601");
}

#[test]
fn a_query_has_every_clause() {
    let text = "SELECT a.*, s->*, count() n, rowoffset offset FROM a \
        LEFT OUTER JOIN TO_STREAM(b) c WITHIN (1 SECOND, 2 MINUTES) GRACE PERIOD 0 DAYS ON x = y \
        JOIN d WITHIN 1 HOUR ON x = z \
        WINDOW w HOPPING (SIZE 4 SECONDS, ADVANCE BY 2 SECONDS, RETENTION 1 MINUTE, \
        GRACE PERIOD 5 MILLISECONDS) \
        WHERE p GROUP BY (x, y) PARTITION BY (z) HAVING q EMIT FINAL LIMIT 3";
    let query = push(&format!("FLUSH;\n {text} ;"));
    assert_eq!((query.select.len(), query.from.alias), (4, None));
    let (first, second) = (&query.joins[0], &query.joins[1]);
    assert_eq!((first.kind, second.kind), (JoinKind::Left, JoinKind::Inner));
    assert_eq!((first.source.as_stream, first.source.alias.as_deref()), (true, Some("c")));
    assert_eq!(first.within, Some(Within { before: 1000, after: 120_000, grace: Some(0) }));
    assert_eq!(second.within, Some(Within { before: 3_600_000, after: 3_600_000, grace: None }));
    let shape = Shape::Hopping { size: 4000, advance: 2000 };
    assert_eq!(query.window, Some(Window { shape, retention: Some(60_000), grace: Some(5) }));
    assert_eq!(query.group_by.iter().chain(&query.partition_by).join(" "), "x y z");
    assert_eq!(query.filter.iter().chain(&query.having).join(" "), "p q");
    assert_eq!((query.emit, query.limit, query.sql.as_str()), (Some(Emit::Final), Some(3), text));
}

#[test]
fn a_push_query_goes_where_rows_do() {
    assert!(matches!(
        last("COPY (SELECT * FROM s EMIT CHANGES) TO STDOUT"),
        Statement::CopyTo { rows: Rows::Push(_), .. }
    ));
    assert!(matches!(
        last("DECLARE c CURSOR FOR SELECT * FROM s EMIT CHANGES"),
        Statement::Session(Session::Declare { rows: Rows::Push(_), .. })
    ));
    let explained = |sql: &str| match last(&format!("EXPLAIN {sql}")) {
        Statement::Explain(explained) => explained,
        other => panic!("{other:?}"),
    };
    assert!(matches!(explained("SELECT * FROM s EMIT CHANGES"), Explained::Push(_)));
    assert!(matches!(explained("CREATE TABLE t AS SELECT * FROM u"), Explained::Ksql(_)));
    assert!(matches!(explained("INSERT INTO t SELECT * FROM u"), Explained::Ksql(_)));
    assert!(matches!(explained("CREATE MATERIALIZED VIEW v AS SELECT 1"), Explained::NewView(_)));
}

#[test]
fn durations_make_sense() {
    for (window, code) in [
        ("TUMBLING (SIZE 0 SECONDS)", "22023"),
        ("TUMBLING (SIZE -1 SECONDS)", "22023"),
        ("TUMBLING (SIZE 18446744073709551615 DAYS)", "22023"),
        ("TUMBLING (SIZE 1 MONTH)", "42601"),
        ("HOPPING (SIZE 1 SECOND, ADVANCE BY 2 SECONDS)", "22023"),
        ("HOPPING (SIZE 1 DAY, ADVANCE BY 1 MILLISECOND)", "54000"),
        ("SESSION (2 HOURS, RETENTION 2 HOURS, GRACE PERIOD 1 SECOND)", "22023"),
    ] {
        let sql = format!("SELECT k FROM s WINDOW {window} GROUP BY k EMIT CHANGES");
        assert_eq!(failure(&sql).code.0, code, "{window}");
    }
    assert_eq!(["5 SECONDS", "2s", "7 MILLISECONDS"].map(duration), [Ok(5000), Ok(2000), Ok(7)]);
    for text in ["soon", "-1 hour", "1 microsecond", "100000 years"] {
        assert_eq!(duration(text).unwrap_err().code.0, "22023", "{text}");
    }
}

#[test]
fn an_insert_has_the_readings_that_fit_it() {
    let once = |sql: &str| match ksql(sql) {
        Ksql::InsertInto { once, sql: kept, .. } if kept == sql => once.is_some(),
        other => panic!("{other:?}"),
    };
    assert!(once("INSERT INTO t SELECT a FROM s WHERE b LIMIT 1"));
    assert!(!once("INSERT INTO t SELECT a FROM s EMIT CHANGES"));
    assert!(!once("INSERT INTO t SELECT a FROM s PARTITION BY a"));
    assert!(!once("INSERT INTO t WITH (query_id = 'q') SELECT a FROM s"));
    for rest in [
        "VALUES (STRUCT(a := ARRAY[1]), MAP(1 := 2))",
        "SELECT 1",
        "(a) SELECT a FROM s",
        "SELECT a FROM s ORDER BY a",
        "SELECT a FROM s RETURNING a",
        "SELECT a FROM s ON CONFLICT DO NOTHING",
        "WITH w AS (SELECT 1) SELECT * FROM w",
    ] {
        assert!(matches!(last(&format!("INSERT INTO t {rest}")), Statement::Write(_)), "{rest}");
    }
}

#[test]
fn what_weir_lacks_is_refused_with_a_hint() {
    for query in [
        "SELECT 1",
        "SELECT DISTINCT a FROM s",
        "SELECT * FROM (SELECT a FROM s) q",
        "SELECT * FROM s ORDER BY a",
        "SELECT * FROM s, u",
        "SELECT * FROM s JOIN u USING (a)",
        "SELECT * FROM s UNION SELECT * FROM u",
        "SELECT * FROM s WHERE a IN (SELECT 1)",
        "WITH w AS (SELECT 1) SELECT * FROM w",
    ] {
        let error = failure(&format!("CREATE TABLE t AS {query}"));
        assert_eq!(error.code.0, "0A000", "{query}");
        assert!(error.hint.as_ref().unwrap().contains("CREATE MATERIALIZED VIEW"), "{query}");
    }
    for sql in [
        "CREATE SINK CONNECTOR c WITH ('a' = 'b')",
        "SHOW SOURCE CONNECTORS",
        "DESCRIBE CONNECTOR c",
        "DROP CONNECTOR c",
        "ASSERT TOPIC t",
        "RUN SCRIPT 'a.sql'",
        "CREATE TYPE mood AS ENUM ('fine')",
        "ALTER TABLE t DROP COLUMN a",
    ] {
        assert_eq!(failure(sql).code.0, "0A000", "{sql}");
    }
}

#[test]
fn short_statements() {
    assert!(matches!(
        ksql("LIST ALL TOPICS EXTENDED"),
        Ksql::List { what: Listed::Topics { all: true }, extended: true }
    ));
    assert!(matches!(last("SHOW timezone"), Statement::Session(Session::Show(_))));
    assert!(matches!(ksql("DESCRIBE s EXTENDED"), Ksql::Describe { extended: true, .. }));
    assert!(matches!(ksql("DESCRIBE FUNCTION Len"), Ksql::DescribeFunction(name) if name == "len"));
    assert!(matches!(ksql("PAUSE ALL"), Ksql::Control { action: Action::Pause, query: None }));
    assert!(matches!(
        ksql("TERMINATE ctas_t_3"),
        Ksql::Control { query: Some(id), .. } if id == "CTAS_T_3"
    ));
    assert!(matches!(
        last("ALTER STREAM s ADD COLUMN a ARRAY<INT>, ADD IF NOT EXISTS b MAP<INT, INT>"),
        Statement::Alter(alter) if alter.noun == Noun::Stream
    ));
    assert!(matches!(
        ksql("CREATE SINK connector FROM v WITH (kafka_topic = 't')"),
        Ksql::CreateSink { from, .. } if from.last() == "v"
    ));
    assert!(matches!(last("DROP TABLE t DELETE TOPIC"), Statement::Drop(it) if it.delete_topic));
    assert!(matches!(
        last("UNSET 'auto.offset.reset'"),
        Statement::Session(Session::Set { name, value: None, .. }) if name == "auto.offset.reset"
    ));
    for dialect in ["", KSQLDB] {
        for written in ["Web-logs.2024-v1", "'Web-logs.2024-v1'", "`Web-logs.2024-v1`"] {
            assert!(matches!(
                last(&format!("{dialect} PRINT {written} FROM BEGINNING INTERVAL 2 LIMIT 3")),
                Statement::Rows(Rows::Print {
                    topic, from_beginning: true, interval: Some(2), limit: Some(3)
                }) if topic == "Web-logs.2024-v1"
            ));
        }
    }
}

#[test]
fn a_version_comes_before_or_after_the_alias() {
    let after = pull("SELECT * FROM o JOIN r FOR SYSTEM_TIME AS OF f(o.at, 1) AS x ON a = b");
    let before = pull("SELECT * FROM o JOIN r AS x FOR SYSTEM_TIME AS OF f(o.at, 1) ON a = b");
    assert!(after.contains("FOR SYSTEM_TIME AS OF f(o.at, 1)"), "{after}");
    assert_eq!(before, after);
    assert_eq!(
        pull("SELECT * FROM r x FOR SYSTEM_TIME AS OF t"),
        pull("SELECT * FROM r FOR SYSTEM_TIME AS OF t x")
    );
    assert_eq!(failure("SELECT * FROM r VERSION AS OF 1").code.0, "42601");
}

#[test]
fn the_dialect_follows_the_text() {
    for (before, name) in [
        (KSQLDB, "t"),
        ("SET dialect = ksqldb; RESET dialect;", "T"),
        ("SET dialect = ksqldb; RESET timezone; COMMIT;", "t"),
        ("BEGIN; SET LOCAL dialect = ksqldb; COMMIT;", "T"),
        ("BEGIN; SET dialect = ksqldb; ROLLBACK;", "T"),
    ] {
        assert_eq!(table(&format!("{before} CREATE TABLE \"T\" (a INT)")).name.last(), name);
    }
}

#[test]
fn a_variable_stays_one_value() {
    let query = push(
        "DEFINE Env = 'prod'; DEFINE n = '-1'; DEFINE q = 'it''s `so`';\n\
         SELECT 1-${n}, '${q} ${other} $${n}', `${q}`\nFROM logs_${ENV}_1 EMIT CHANGES",
    );
    assert_eq!(query.from.name.last(), "logs_prod_1");
    assert_eq!(
        query.sql,
        "SELECT 1- -1, 'it''s `so` ${other} ${n}', `it's ``so```\nFROM logs_prod_1 EMIT CHANGES"
    );
    assert_eq!(push(&query.sql).select, query.select);

    assert_eq!(failure("DEFINE v = 'a'; UNDEFINE v; SELECT ${v}").code.0, "42704");
    for value in ["1; DROP TABLE t", "a--", "a OR b", ""] {
        assert_eq!(failure(&format!("DEFINE v = '{value}'; SELECT ${{v}}")).code.0, "42601");
    }
    let doubling = "DEFINE v = 'x';".to_owned() + &"DEFINE v = '${v}${v}';".repeat(40);
    assert_eq!(failure(&doubling).code.0, "54000");
}
