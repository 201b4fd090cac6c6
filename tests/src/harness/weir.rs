//! One server, which keeps its port, directory and cluster name across restarts.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};

use postgres::{Client, Config, NoTls};
use tempfile::TempDir;

use super::{Kafka, eventually, free_port, succeed};

/// How much of a server's log a failed test shows.
const LINES_SHOWN: usize = 200;

pub struct Weir {
    pub port: u16,
    pub flags: Vec<String>,
    /// What `connect` gives, if it is asked.
    pub password: Option<&'static str>,
    folder: TempDir,
    process: Option<Child>,
    starts: usize,
    /// The end of what it printed before it was last started.
    earlier_log: String,
}

impl Weir {
    /// `WEIR_BIN`, or else the binary that cargo has built beside the tests.
    pub fn binary() -> PathBuf {
        let beside = || std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("weir");
        std::env::var_os("WEIR_BIN").map_or_else(beside, PathBuf::from)
    }

    /// A server that has yet to be started.
    pub fn with_flags(flags: &[&str]) -> Self {
        let flags = flags.iter().map(|flag| (*flag).to_owned()).collect();
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        let earlier_log = String::new();
        Self { port, flags, password: None, folder, process: None, starts: 0, earlier_log }
    }

    pub fn embedded() -> Self {
        Self::with_flags(&[]).started()
    }

    pub fn on(kafka: &Kafka, cluster: &str) -> Self {
        Self::with_flags(&["--brokers", &kafka.brokers, "--cluster", cluster]).started()
    }

    /// Adds a flag, or gives it another value.
    pub fn set(&mut self, flag: &str, value: impl ToString) {
        self.unset(flag);
        self.flags.extend([flag.to_owned(), value.to_string()]);
    }

    pub fn unset(&mut self, flag: &str) {
        if let Some(at) = self.flags.iter().position(|given| given == flag) {
            self.flags.drain(at..at + 2);
        }
    }

    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    /// Each start has another number of workers than the last, unless the flags give it.
    pub fn spawn(&mut self) {
        if self.starts > 0 {
            self.earlier_log = self.tail();
        }
        let log = File::create(self.folder.path().join("log")).unwrap();
        let (listen, http) =
            (format!("127.0.0.1:{}", self.port), format!("127.0.0.1:{}", self.port + 1));
        let mut command = Command::new(Self::binary());
        command.args(["serve", "--listen", &listen, "--http", &http]);
        if !self.flags.iter().any(|flag| flag == "--workers") {
            command.args(["--workers", ["2", "3", "1"][self.starts % 3]]);
        }
        command.arg("--data-dir").arg(self.folder.path().join("data")).args(&self.flags);
        self.process = Some(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
        self.starts += 1;
    }

    pub fn start(&mut self) {
        self.spawn();
        eventually("the server answers", || {
            self.assert_alive();
            self.try_connect().ok()
        });
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn config(&self) -> Config {
        let password = self.password.map(|text| format!("password={text}")).unwrap_or_default();
        format!("host=127.0.0.1 port={} user=weir dbname=weir {password}", self.port)
            .parse()
            .unwrap()
    }

    pub fn try_connect(&self) -> Result<Client, postgres::Error> {
        self.config().connect(NoTls)
    }

    pub fn connect(&self) -> Client {
        self.try_connect().unwrap()
    }

    pub fn psql(&self) -> Command {
        let mut command = Command::new("psql");
        command.args([
            "-X",
            "-q",
            "-v",
            "ON_ERROR_STOP=1",
            "-h",
            "127.0.0.1",
            "-U",
            "weir",
            "-p",
            &self.port.to_string(),
        ]);
        command.env("PGCLIENTENCODING", "UTF8");
        command
    }

    fn process(&mut self) -> &mut Child {
        self.process.as_mut().expect("the server is running")
    }

    pub fn pid(&mut self) -> u32 {
        self.process().id()
    }

    /// Fails if it has exited, and not through [`kill`](Self::kill).
    #[track_caller]
    pub fn assert_alive(&mut self) {
        let status = self.process.as_mut().and_then(|process| process.try_wait().unwrap());
        assert_eq!(status, None, "the server on port {} has exited", self.port);
    }

    pub fn signal(&mut self, name: &str) {
        succeed(Command::new("sh").args(["-c", &format!("kill -s {name} {}", self.pid())]));
    }

    /// SIGTERM, which it must take well.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal("TERM");
        let status = self.exit_status();
        assert!(status.success(), "the server on port {} ended with {status}", self.port);
        self.process = None;
    }

    /// Waits for the server to exit by itself.
    pub fn exit_status(&mut self) -> ExitStatus {
        eventually("the server exits", || self.process().try_wait().unwrap())
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    pub fn restart(&mut self) {
        self.kill();
        self.start();
    }

    pub fn lose_disk(&mut self) {
        self.kill();
        std::fs::remove_dir_all(self.folder.path().join("data")).unwrap();
    }

    /// What it has printed since it was last started.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    /// The last lines that it has printed, over all its starts.
    fn tail(&self) -> String {
        let whole = format!("{}(start {})\n{}", self.earlier_log, self.starts, self.log());
        let lines: Vec<_> = whole.lines().collect();
        lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n") + "\n"
    }
}

impl Drop for Weir {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("The log of the server on port {}:\n{}", self.port, self.tail());
        }
    }
}
