//! Runs the suites in `tests/clients`, which drive real clients, each on a fresh database.
//!
//! All but one run on PostgreSQL too, so their expectations are PostgreSQL's.

use std::process::Command;

use postgres::Config;

use crate::harness::{Reference, Weir, project, succeed};

fn run(suite: &str, server: &Config) {
    let mut command = Command::new(project().join("scripts/clients"));
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"PG") {
            command.env_remove(name);
        }
    }
    succeed(
        command
            .args(["run", suite])
            .env("PGHOST", "127.0.0.1")
            .env("PGPORT", server.get_ports()[0].to_string())
            .env("PGUSER", server.get_user().unwrap())
            .env("PGDATABASE", server.get_dbname().unwrap()),
    );
}

macro_rules! on_both {
    ($($suite:ident),*) => {$(
        mod $suite {
            use super::{Reference, Weir, run};

            #[test]
            fn on_postgresql() {
                run(stringify!($suite), &Reference::new_database());
            }

            #[test]
            fn on_weir() {
                let weir = Weir::embedded();
                run(stringify!($suite), &weir.config());
            }
        }
    )*};
}

on_both!(psql, psycopg, asyncpg, sqlalchemy, django, jdbc, hibernate, node);

#[test]
fn streaming() {
    let weir = Weir::embedded();
    run("streaming", &weir.config());
}
