//! Runs the sqllogictest files in `tests/sql`, each on a fresh database.
//!
//! All but those in `weir/` run on PostgreSQL too, so their expectations are PostgreSQL's.

use std::path::Path;

use postgres::{Client, Config, NoTls, SimpleQueryMessage};
use sqllogictest::{DB, DBOutput, DefaultColumnType, Record, Runner};

use crate::cluster;
use crate::harness::{Kafka, Reference, Weir, files, project};

struct Connection {
    client: Client,
    /// It is PostgreSQL, whose plain views stand in for materialized ones.
    reference: bool,
}

/// Shows the server's message and detail, which a script may expect.
#[derive(Debug)]
struct Refusal(postgres::Error);

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.0.as_db_error() {
            Some(error) => error.fmt(f),
            None => self.0.fmt(f),
        }
    }
}

impl std::error::Error for Refusal {}

impl DB for Connection {
    type Error = Refusal;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Refusal> {
        let sql = if self.reference { &sql.replace("MATERIALIZED VIEW", "VIEW") } else { sql };
        let mut output = DBOutput::StatementComplete(0);
        for message in self.client.simple_query(sql).map_err(Refusal)? {
            match (message, &mut output) {
                (SimpleQueryMessage::RowDescription(columns), _) => {
                    output = DBOutput::Rows {
                        types: vec![DefaultColumnType::Any; columns.len()],
                        rows: Vec::new(),
                    };
                }
                (SimpleQueryMessage::Row(row), DBOutput::Rows { rows, .. }) => {
                    let value = |at| {
                        row.get(at)
                            .map_or(
                                "NULL",
                                |value| if value.is_empty() { "(empty)" } else { value },
                            )
                            .to_owned()
                    };
                    rows.push((0..row.len()).map(value).collect());
                }
                (
                    SimpleQueryMessage::CommandComplete(count),
                    DBOutput::StatementComplete(total),
                ) => *total = count,
                _ => {}
            }
        }
        Ok(output)
    }

    fn error_sql_state(Refusal(error): &Refusal) -> Option<String> {
        error.code().map(|code| code.code().to_owned())
    }
}

/// Returns the failures. `system ok` with the command `restart` kills and restarts the server.
fn run_file(path: &Path, config: &Config, mut weir: Option<Weir>) -> Vec<String> {
    let reference = weir.is_none();
    let runner = || {
        Runner::new(move || {
            std::future::ready(
                config
                    .connect(NoTls)
                    .map_err(Refusal)
                    .map(|client| Connection { client, reference }),
            )
        })
    };
    let (mut current, mut failures) = (runner(), Vec::new());
    for record in sqllogictest::parse_file(path).unwrap() {
        match record {
            Record::System { command, .. } => {
                assert_eq!(command, "restart");
                weir.iter_mut().for_each(Weir::restart);
                current = runner();
            }
            record => failures.extend(current.run(record).err().map(|failure| failure.to_string())),
        }
    }
    failures
}

fn run_folders(folders: &[&str], start: impl Fn(&str) -> Option<Weir>) {
    let run = |path: std::path::PathBuf| {
        let weir = start(path.file_stem().unwrap().to_str().unwrap());
        run_file(&path, &weir.as_ref().map_or_else(Reference::new_database, Weir::config), weir)
    };
    let failures: Vec<_> = folders
        .iter()
        .flat_map(|folder| files(&format!("tests/sql/{folder}"), "slt"))
        .flat_map(run)
        .collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

const SHARED_WITH_POSTGRESQL: [&str; 3] = ["expressions", "queries", "views"];

#[test]
fn on_postgresql() {
    run_folders(&SHARED_WITH_POSTGRESQL, |_| None);
}

#[test]
fn on_embedded_topics() {
    run_folders(&[&SHARED_WITH_POSTGRESQL[..], &["weir", "ksqldb"]].concat(), |_| {
        Some(Weir::embedded())
    });
}

#[test]
fn on_kafka() {
    for folder in ["views", "weir"] {
        run_folders(&[folder], |name| Some(Weir::on(Kafka::shared(), &format!("{folder}-{name}"))));
    }
}

#[test]
fn on_a_node_that_does_not_coordinate() {
    let run = |name: &&str| {
        let mut nodes = cluster::start(&name.replace('/', "-of-two-"), 2, &[]);
        let (worker, path) = (nodes.remove(1), project().join(format!("tests/sql/{name}.slt")));
        run_file(&path, &worker.config(), Some(worker))
    };
    let names = [
        "queries/aggregates",
        "queries/indexes",
        "queries/ordering",
        "queries/transactions",
        "views/joins",
    ];
    let failures: Vec<_> = names.iter().flat_map(run).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
