//! Random queries under random writes, as views and as pull queries, compared with PostgreSQL.
//!
//! `WEIR_QUERIES` says how many. They run in batches, each with fresh tables and the next seed
//! from `WEIR_SEED` on, so the seed that a failure names repeats it in a single batch.

mod compare;
mod expr;
mod from;
mod query;
mod tables;

use std::collections::BTreeMap;

use fastrand::Rng;
use postgres::{Client, NoTls};

use crate::harness::{Reference, Sql, Weir, code, setting};
use compare::{Heading, Rows, describe, difference};
use expr::Generator;
use query::Query;
use tables::{ROWS, TABLES};

const BATCH: usize = 50;
const ROUNDS: usize = 4;

struct Case {
    /// Of its view.
    name: String,
    query: Query,
    heading: Heading,
    materialized: bool,
    /// The view exists, and has been right so far.
    viewed: bool,
    /// The pull query has been answered, and rightly, so far.
    pulled: bool,
}

#[derive(Default)]
struct Tally {
    queries: usize,
    /// Counts by message.
    refused_views: BTreeMap<String, usize>,
    refused_pulls: BTreeMap<String, usize>,
    /// Queries that PostgreSQL can't run prove nothing.
    void: BTreeMap<String, usize>,
    failures: Vec<String>,
}

struct Batch<'a> {
    seed: u64,
    generator: Generator,
    server: &'a mut Weir,
    weir: Client,
    postgres: &'a mut Client,
    tally: &'a mut Tally,
}

fn connect(server: &Weir) -> Client {
    let mut client = server.connect();
    client.run("SET statement_timeout = '60s'");
    client
}

fn message(error: &postgres::Error) -> String {
    error.as_db_error().map_or_else(|| error.to_string(), |error| error.message().to_owned())
}

fn is_refusal(error: &postgres::Error) -> bool {
    matches!(code(error), "0A000" | "54001")
}

fn count(counts: &mut BTreeMap<String, usize>, error: &postgres::Error) {
    *counts.entry(message(error)).or_default() += 1;
}

impl Batch<'_> {
    fn run(&mut self, queries: usize) {
        for table in &TABLES {
            self.postgres.run(&table.create());
            self.weir.run(&table.create());
        }
        let (mut cases, restart) = (Vec::<Case>::new(), self.generator.rng.usize(1..ROUNDS));
        for round in 0..ROUNDS {
            // Half of the views see every row arrive, and the others start from a backfill.
            if round.is_multiple_of(2) {
                for table in tables::relations() {
                    let sql = self.generator.index(&table.name, &table.columns);
                    self.execute(&sql);
                }
                let share = if round == 0 { queries / 2 } else { queries - queries / 2 };
                cases.extend((0..share).filter_map(|_| self.create()));
            }
            if round == restart {
                self.restart();
            }
            self.write();
            for case in &mut cases {
                self.verify(case, round);
            }
        }
        for table in &TABLES {
            let sql = format!("DROP TABLE {} CASCADE", table.name);
            self.postgres.run(&sql);
            self.weir.run(&sql);
        }
        // Those that read no table are left.
        for Case { name, materialized, .. } in cases {
            let kind = if materialized { "MATERIALIZED VIEW" } else { "VIEW" };
            self.postgres.run(&format!("DROP VIEW IF EXISTS {name} CASCADE"));
            self.weir.run(&format!("DROP {kind} IF EXISTS {name} CASCADE"));
        }
    }

    fn restart(&mut self) {
        self.server.restart();
        self.weir = connect(self.server);
    }

    /// It is printed at once, in case the run can't go on.
    fn fail(&mut self, what: &str, sql: &str, details: &str) {
        eprintln!("WEIR_SEED={}: {what}\n{sql}\n{details}\n", self.seed);
        self.tally.failures.push(format!("WEIR_SEED={}: {what}", self.seed));
        if self.weir.is_closed() {
            eprintln!("The server's log:\n{}", self.server.log());
            self.restart();
        }
    }

    fn fail_with(&mut self, what: &str, sql: &str, error: &postgres::Error) {
        self.fail(what, sql, &format!("{} {}", code(error), message(error)));
    }

    /// Runs in Weir a statement that must succeed.
    fn execute(&mut self, sql: &str) {
        if let Err(error) = self.weir.batch_execute(sql) {
            self.fail_with("a statement failed", sql, &error);
        }
    }

    fn create(&mut self) -> Option<Case> {
        let query = self.generator.statement();
        let name = self.generator.name('v');
        let plain = format!("CREATE VIEW {name} AS {}", query.sql);
        let created = self.postgres.batch_execute(&plain);
        let heading = created.and_then(|()| describe(self.postgres, &query.sql));
        let heading = heading.inspect_err(|error| count(&mut self.tally.void, error)).ok()?;
        self.tally.queries += 1;

        let readable = query.rows <= 50 && !query.has("final");
        let materialized = !readable || self.generator.chance(85);
        let sql = if materialized { plain.replacen("VIEW", "MATERIALIZED VIEW", 1) } else { plain };
        let created = self.weir.batch_execute(&sql);
        match &created {
            Err(error) if is_refusal(error) => count(&mut self.tally.refused_views, error),
            Err(error) => self.fail_with("a view was not made", &sql, error),
            Ok(()) if readable => {
                self.generator.relations.push(query.named(name.clone()));
                if materialized && self.generator.chance(15) {
                    let sql = self.generator.index(&name, &query.columns);
                    self.execute(&sql);
                }
            }
            Ok(()) => {}
        }
        Some(Case { name, query, heading, materialized, viewed: created.is_ok(), pulled: true })
    }

    /// Fills the tables up, then updates and deletes, in transactions of several statements.
    fn write(&mut self) {
        for table in &TABLES {
            let rows = self.postgres.number(&format!("SELECT count(*) FROM {}", table.name));
            let wanted = ROWS.saturating_sub(rows as usize) * 3 / 2;
            let inserts = (0..wanted).map(|_| self.generator.insert(table)).collect();
            self.commit(inserts);
        }
        for _ in 0..4 {
            let statement = |_| {
                let table = &TABLES[self.generator.rng.usize(..TABLES.len())];
                if self.generator.chance(20) {
                    self.generator.insert(table)
                } else {
                    self.generator.change(table)
                }
            };
            let statements = (0..3).map(statement).collect();
            self.commit(statements);
        }
    }

    /// Leaves out the statements that would repeat a key.
    fn commit(&mut self, mut statements: Vec<String>) {
        statements.retain(|sql| match self.postgres.batch_execute(sql) {
            Ok(()) => true,
            Err(error) if code(&error) == "23505" => false,
            Err(error) => panic!("{sql}: {error:?}"),
        });
        if !statements.is_empty() {
            self.execute(&statements.join("; "));
        }
    }

    fn verify(&mut self, case: &mut Case, round: usize) {
        if !case.viewed && !case.pulled {
            return;
        }
        let expected = match self.postgres.try_table(&case.query.sql) {
            Ok(rows) => rows,
            Err(error) => {
                (case.viewed, case.pulled) = (false, false);
                return count(&mut self.tally.void, &error);
            }
        };
        if case.viewed {
            let read = format!("SELECT * FROM {}", case.name);
            let what = format!("view {} in round {round}", case.name);
            case.viewed = match self.matches(case, &what, &read, &expected) {
                Ok(same) => same,
                // A plain view is only run when it is read.
                Err(error) if !case.materialized && is_refusal(&error) => {
                    count(&mut self.tally.refused_views, &error);
                    false
                }
                Err(error) => {
                    self.fail_with(&what, &case.query.sql, &error);
                    false
                }
            };
        }
        if case.pulled && !round.is_multiple_of(2) {
            let what = format!("the query of {} in round {round}", case.name);
            let outcome = self.matches(case, &what, &case.query.sql, &expected);
            match &outcome {
                Err(error) if is_refusal(error) => count(&mut self.tally.refused_pulls, error),
                Err(error) => self.fail_with(&what, &case.query.sql, error),
                Ok(_) => {}
            }
            case.pulled = outcome.unwrap_or(false);
        }
        let exact = !case.query.has("decimal");
        if round + 1 == ROUNDS && case.materialized && case.viewed && case.pulled && exact {
            let check = format!("CHECK MATERIALIZED VIEW {}", case.name);
            match self.weir.try_table(&check) {
                Ok(rows) if rows.is_empty() => {}
                Ok(rows) => self.fail(&check, &case.query.sql, &format!("{rows:?}")),
                Err(error) => self.fail_with(&check, &case.query.sql, &error),
            }
        }
    }

    /// Whether Weir answers `sql` as PostgreSQL answers the case's query. If not, that's a failure.
    fn matches(
        &mut self,
        case: &Case,
        what: &str,
        sql: &str,
        expected: &Rows,
    ) -> Result<bool, postgres::Error> {
        let heading = describe(&mut self.weir, sql)?;
        let details = if heading == case.heading {
            difference(expected, &self.weir.try_table(sql)?, &case.query.columns, &heading)
        } else {
            Some(format!("expected {:?}\nfound {heading:?}", case.heading))
        };
        if let Some(details) = &details {
            self.fail(what, &case.query.sql, details);
        }
        Ok(details.is_none())
    }
}

#[test]
fn queries_give_the_answers_of_postgresql() {
    let (queries, first_seed) =
        (setting("WEIR_QUERIES").unwrap_or(150) as usize, setting("WEIR_SEED").unwrap_or(1));
    let (mut server, mut tally) = (Weir::embedded(), Tally::default());
    let mut postgres = Reference::new_database().connect(NoTls).unwrap();
    for (seed, done) in (first_seed..).zip((0..queries).step_by(BATCH)) {
        let mut batch = Batch {
            seed,
            generator: Generator::new(Rng::with_seed(seed)),
            weir: connect(&server),
            server: &mut server,
            postgres: &mut postgres,
            tally: &mut tally,
        };
        batch.run(BATCH.min(queries - done));
    }

    let total = |counts: &BTreeMap<String, usize>| counts.values().sum::<usize>();
    let share = |counts: &BTreeMap<String, usize>| {
        format!("{:.1}% {counts:?}", 100.0 * total(counts) as f64 / queries as f64)
    };
    println!(
        "{} queries, {} failures; refused as views {}; as pull queries {}; by PostgreSQL {}",
        tally.queries,
        tally.failures.len(),
        share(&tally.refused_views),
        share(&tally.refused_pulls),
        share(&tally.void),
    );
    assert!(tally.failures.is_empty(), "{}", tally.failures.join("\n"));
    assert!(total(&tally.void) <= 1 + queries / 100, "the generator makes invalid queries");
    for refused in [&tally.refused_views, &tally.refused_pulls] {
        assert!(total(refused) <= 2 + queries / 10, "Weir refuses too many queries");
    }
}
