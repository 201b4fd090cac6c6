//! Starts the processes that tests need, on loopback, and makes sure that they end.

mod kafka;
mod proxy;
mod reference;
mod weir;

pub use kafka::{Kafka, Record};
pub use proxy::{Cut, Proxy};
pub use reference::Reference;
pub use weir::Weir;

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use postgres::{Client, SimpleQueryMessage};

const PATIENCE: Duration = Duration::from_secs(120);

pub fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The files with an extension in a folder of the project, in order.
pub fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let paths =
        std::fs::read_dir(project().join(folder)).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect();
    files.sort();
    assert!(!files.is_empty(), "nothing in {folder}");
    files
}

/// A free port whose successor is free too. It lies below the ephemeral range, so it stays free
/// while its server restarts.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    loop {
        let port = 10_000
            + (std::process::id() as u16 % 16) * 600
            + TAKEN.fetch_add(2, Ordering::Relaxed) % 600;
        if [port, port + 1].iter().all(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()) {
            return port;
        }
    }
}

/// A number from the environment, which makes a random test longer or gives it another seed.
pub fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect(name))
}

/// Polls until `probe` gives something.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [out, errors] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{command:?}: {out}{errors}");
    String::from_utf8(output.stdout).unwrap()
}

/// Runs a shell script when it is dropped or, failing that, when this process ends in any way.
pub struct Cleanup(Child);

impl Cleanup {
    pub fn new(script: &str, args: &[&Path]) -> Self {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("trap '' INT; read -r _; {script}"), "cleanup"]).args(args);
        Self(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

pub trait Sql {
    /// Each row's values in text, with `NULL` for null.
    fn try_table(&mut self, sql: &str) -> Result<Vec<Vec<String>>, postgres::Error>;

    /// Each row's values, joined by spaces.
    #[track_caller]
    fn rows(&mut self, sql: &str) -> Vec<String> {
        match self.try_table(sql) {
            Ok(rows) => rows.iter().map(|row| row.join(" ")).collect(),
            Err(error) => panic!("{sql}: {error:?}"),
        }
    }

    #[track_caller]
    fn run(&mut self, sql: &str) {
        self.rows(sql);
    }

    #[track_caller]
    fn number(&mut self, sql: &str) -> i64 {
        self.rows(sql)[0].parse().unwrap()
    }

    /// The rows of a subscription, without their epochs.
    #[track_caller]
    fn changes(&mut self, sql: &str) -> Vec<String> {
        self.try_table(sql).expect(sql).iter().map(|row| row[1..].join(" ")).collect()
    }

    /// The error that a statement must fail with.
    #[track_caller]
    fn refusal(&mut self, sql: &str) -> postgres::error::DbError {
        self.try_table(sql).expect_err(sql).as_db_error().expect(sql).clone()
    }
}

impl Sql for Client {
    fn try_table(&mut self, sql: &str) -> Result<Vec<Vec<String>>, postgres::Error> {
        let values = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|at| row.get(at).unwrap_or("NULL").to_owned()).collect())
            }
            _ => None,
        };
        Ok(self.simple_query(sql)?.iter().filter_map(values).collect())
    }
}

pub fn code(error: &postgres::Error) -> &str {
    error.code().map_or("", |code| code.code())
}
