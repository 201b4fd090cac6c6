//! The 22 queries of TPC-H as views under inserts and deletes, compared with PostgreSQL.
//!
//! `WEIR_TPCH_SCALE` is the scale factor, from 0.002 up.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::Write;

use postgres::{Client, NoTls};
use tpchgen::distribution::Distributions;
use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator,
    PartSuppGenerator, RegionGenerator, SupplierGenerator,
};
use tpchgen::q_and_a::queries;
use tpchgen::text::TextPool;

use crate::harness::{Reference, Sql, Weir};

const SCHEMA: &str = "
    CREATE TABLE region (r_regionkey int PRIMARY KEY, r_name text, r_comment text);
    CREATE TABLE nation (n_nationkey int PRIMARY KEY, n_name text, n_regionkey int, n_comment text);
    CREATE TABLE supplier (s_suppkey int PRIMARY KEY, s_name text, s_address text, s_nationkey int,
      s_phone text, s_acctbal numeric(15, 2), s_comment text);
    CREATE TABLE customer (c_custkey int PRIMARY KEY, c_name text, c_address text, c_nationkey int,
      c_phone text, c_acctbal numeric(15, 2), c_mktsegment text, c_comment text);
    CREATE TABLE part (p_partkey int PRIMARY KEY, p_name text, p_mfgr text, p_brand text,
      p_type text, p_size int, p_container text, p_retailprice numeric(15, 2), p_comment text);
    CREATE TABLE partsupp (ps_partkey int, ps_suppkey int, ps_availqty int,
      ps_supplycost numeric(15, 2), ps_comment text, PRIMARY KEY (ps_partkey, ps_suppkey));
    CREATE TABLE orders (o_orderkey bigint PRIMARY KEY, o_custkey int, o_orderstatus text,
      o_totalprice numeric(15, 2), o_orderdate date, o_orderpriority text, o_clerk text,
      o_shippriority int, o_comment text);
    CREATE TABLE lineitem (l_orderkey bigint, l_partkey int, l_suppkey int, l_linenumber int,
      l_quantity numeric(15, 2), l_extendedprice numeric(15, 2), l_discount numeric(15, 2),
      l_tax numeric(15, 2), l_returnflag text, l_linestatus text, l_shipdate date,
      l_commitdate date, l_receiptdate date, l_shipinstruct text, l_shipmode text, l_comment text,
      PRIMARY KEY (l_orderkey, l_linenumber))";

const POSTGRESQL_INDEXES: &str = "
    CREATE INDEX ON lineitem (l_partkey, l_suppkey);
    CREATE INDEX ON orders (o_custkey)";

/// Each query's parameters, chosen so that little data gives an answer, and its limit.
const PARAMETERS: [(&str, &str); 22] = [
    ("90", ""),
    ("20,STEEL,AMERICA", "LIMIT 100"),
    ("BUILDING,1995-03-15", "LIMIT 10"),
    ("1993-07-01", ""),
    ("AMERICA,1994-01-01", ""),
    ("1994-01-01,0.06,24", ""),
    ("CANADA,INDIA", ""),
    ("CANADA,AMERICA,SMALL POLISHED STEEL", ""),
    ("green", ""),
    ("1993-10-01", "LIMIT 20"),
    ("CANADA,0.005", ""),
    ("MAIL,SHIP,1994-01-01", ""),
    ("special,requests", ""),
    ("1995-09-01", ""),
    ("1997-01-01", ""),
    ("Brand#45,MEDIUM POLISHED,49,14,23,45,19,3,36,9", ""),
    ("Brand#13,JUMBO PKG", ""),
    ("250", "LIMIT 100"),
    ("Brand#13,Brand#32,Brand#43,1,20,26", ""),
    ("s,1994-01-01,CANADA", ""),
    ("CANADA", "LIMIT 100"),
    ("13,31,23,29,30,18,17", ""),
];

/// The tables that change, and their first columns. An order comes and goes with its line items.
const CHANGING: [(&str, &str); 6] = [
    ("supplier", "s_suppkey"),
    ("customer", "c_custkey"),
    ("part", "p_partkey"),
    ("partsupp", "ps_partkey"),
    ("orders", "o_orderkey"),
    ("lineitem", "l_orderkey"),
];

/// Rows come and go by the remainder of their first column.
const SLICES: u64 = 11;
const LATE: u64 = 4;
const DELETED: u64 = 7;

/// Each table's rows in the text format of `COPY`.
fn generate(scale: f64) -> [(&'static str, Vec<String>); 8] {
    fn lines(rows: impl IntoIterator<Item = impl Display>) -> Vec<String> {
        let line = |row: String| row.trim_end_matches('|').replace('|', "\t") + "\n";
        rows.into_iter().map(|row| line(row.to_string())).collect()
    }
    // Comments are cut from a pool of text, whose usual 300 MB take long to make.
    let words = Distributions::static_default();
    let pool = &TextPool::new(1 << 20, words);
    macro_rules! rows {
        ($generator:ident $(, $part:expr)*) => {
            lines($generator::new_with_distributions_and_text_pool($($part,)* words, pool).iter())
        };
    }
    // With few suppliers, the generator gives a part the same one twice.
    let mut offers = lines(PartSuppGenerator::new_with_text_pool(scale, 1, 1, pool).iter());
    let mut seen = HashSet::new();
    offers.retain(|line| seen.insert(line.split('\t').take(2).collect::<Vec<_>>().join(" ")));
    [
        ("region", rows!(RegionGenerator)),
        ("nation", rows!(NationGenerator)),
        ("supplier", rows!(SupplierGenerator, scale, 1, 1)),
        ("customer", rows!(CustomerGenerator, scale, 1, 1)),
        ("part", rows!(PartGenerator, scale, 1, 1)),
        ("partsupp", offers),
        ("orders", rows!(OrderGenerator, scale, 1, 1)),
        ("lineitem", rows!(LineItemGenerator, scale, 1, 1)),
    ]
}

/// Loads the rows of the slices that are `wanted`. A table that doesn't change is all in slice 0.
fn load(client: &mut Client, data: &[(&str, Vec<String>)], wanted: impl Fn(u64) -> bool) {
    for (table, lines) in data {
        let changes = CHANGING.iter().any(|(name, _)| name == table);
        let mut writer = client.copy_in(&format!("COPY {table} FROM STDIN")).unwrap();
        for line in lines {
            let key: u64 = line.split('\t').next().unwrap().parse().unwrap();
            if wanted(if changes { key % SLICES } else { 0 }) {
                writer.write_all(line.as_bytes()).unwrap();
            }
        }
        writer.finish().unwrap();
    }
}

/// Makes the view `q1`, `q2` or the like, which is of the kind `VIEW` or `MATERIALIZED VIEW`.
fn create(client: &mut Client, kind: &str, number: usize) {
    let (parameters, limit) = PARAMETERS[number - 1];
    let template = queries::query(number as i32).unwrap();
    let mut sql = template.replace("day (3)", "day").replace("revenue:s", "revenue");
    // Backwards, so that :10 goes before :1.
    for (at, value) in parameters.split(',').collect::<Vec<_>>().iter().enumerate().rev() {
        sql = sql.replace(&format!(":{}", at + 1), value);
    }
    for statement in sql.split(';').map(str::trim) {
        if statement.starts_with("create view") {
            client.run(statement);
        } else if statement.starts_with("select") {
            client.run(&format!("CREATE {kind} q{number} AS {statement} {limit}"));
        }
    }
}

/// Whether the plan whose root is the first line gives one row: that of an aggregate without keys.
fn is_one_row(plan: &[String]) -> bool {
    let passes_rows_on =
        |line: &&str| ["Project", "Filter", "Exchange"].iter().any(|name| line.starts_with(name));
    let source = plan.iter().map(|line| line.trim_start()).find(|line| !passes_rows_on(line));
    source.is_some_and(|line| line.starts_with("Aggregate") && !line.contains(" by "))
}

fn has_cross_product(plan: &[String]) -> bool {
    let depth = |at: usize| plan[at].len() - plan[at].trim_start().len();
    (0..plan.len()).filter(|&at| plan[at].contains("CrossJoin")).any(|join| {
        let below = (join + 1..plan.len()).take_while(|&at| depth(at) > depth(join));
        let mut inputs = below.filter(|&at| depth(at) == depth(join + 1));
        !inputs.any(|input| is_one_row(&plan[input..]))
    })
}

fn compare(weir: &mut Client, postgres: &mut Client, when: &str) {
    postgres.run("ANALYZE");
    let mut wrong = Vec::new();
    for number in 1..=PARAMETERS.len() {
        let [found, expected] = [&mut *weir, &mut *postgres].map(|client| {
            let mut rows = client.rows(&format!("SELECT * FROM q{number}"));
            rows.sort();
            rows
        });
        assert!(expected.iter().any(|row| row != "NULL"), "Q{number} has no answer {when}");
        let first =
            (0..found.len().max(expected.len())).find(|&at| found.get(at) != expected.get(at));
        if let Some(at) = first {
            wrong.push(format!("Q{number}: {:?} instead of {:?}", found.get(at), expected.get(at)));
        }
    }
    assert!(wrong.is_empty(), "{when}:\n{}", wrong.join("\n"));
}

#[test]
fn views_give_the_answers_of_postgresql() {
    let scale: f64 = std::env::var("WEIR_TPCH_SCALE").map_or(0.002, |scale| scale.parse().unwrap());
    let data = generate(scale);
    let mut server = Weir::embedded();
    let mut weir = server.connect();
    let mut postgres = Reference::new_database().connect(NoTls).unwrap();
    for (client, kind) in [(&mut weir, "MATERIALIZED VIEW"), (&mut postgres, "VIEW")] {
        client.run(SCHEMA);
        load(client, &data, |slice| slice != LATE);
        (1..=PARAMETERS.len()).for_each(|number| create(client, kind, number));
    }
    postgres.run(POSTGRESQL_INDEXES);
    for number in 1..=PARAMETERS.len() {
        let plan = weir.rows(&format!("EXPLAIN q{number}"));
        assert!(!has_cross_product(&plan), "a cross product:\n{}", plan.join("\n"));
    }
    compare(&mut weir, &mut postgres, "after the load");

    for client in [&mut weir, &mut postgres] {
        load(client, &data, |slice| slice == LATE);
        for (table, key) in CHANGING {
            client.run(&format!("DELETE FROM {table} WHERE {key} % {SLICES} = {DELETED}"));
        }
    }
    compare(&mut weir, &mut postgres, "after inserts and deletes");

    server.restart();
    weir = server.connect();
    compare(&mut weir, &mut postgres, "after a restart");

    // Only a change reads the state that the operators have recovered.
    for client in [&mut weir, &mut postgres] {
        load(client, &data, |slice| slice == DELETED);
    }
    compare(&mut weir, &mut postgres, "after inserts that follow the restart");
}
