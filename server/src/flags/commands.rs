//! The commands, and the flags of those other than `serve`.

use std::path::PathBuf;

use clap::{Args, Parser};
use clap_complete::Shell;

use super::{Serve, check_brokers, cluster, pairs, read_secret};

const EXAMPLES: &str = "\
Examples:
  weir demo                            Watch a view change, with nothing to set up
  weir serve                           Run with embedded topics, in ./weir-data
  weir serve --brokers kafka:9092      Run on Kafka
  psql -h 127.0.0.1 -p 5477 -U weir    Connect

`weir help COMMAND` describes a command and its flags.";

/// A streaming database that speaks the PostgreSQL protocol
#[derive(Parser)]
#[command(name = "weir", version, after_help = EXAMPLES)]
pub enum Command {
    /// Run the server
    ///
    /// A flag overrides its environment variable, which overrides the --config file. The log goes
    /// to standard error, and WEIR_LOG filters it. SIGTERM or Ctrl-C stops the server cleanly.
    Serve(Box<Serve>),

    /// Run a sample shop on a temporary server, and watch a view change
    ///
    /// It needs no broker and no psql, and leaves nothing behind. It runs until Ctrl-C or, if its
    /// output is not a terminal, for ten refreshes.
    Demo(Demo),

    /// Copy a running database to a file
    ///
    /// It logs in to any node or replica as a superuser, and holds up no one. The file has all
    /// state at one epoch, and the topics too if they are embedded.
    Backup(Backup),

    /// Make a new database from a backup
    ///
    /// A backup with embedded topics goes into an empty --data-dir, and one from Kafka under a
    /// --cluster name that isn't in use. The whole file is checked before anything is changed.
    Restore(Restore),

    /// Print a shell's completion script
    ///
    /// For example: weir completions bash > ~/.local/share/bash-completion/completions/weir
    Completions {
        /// The shell that is to read it
        shell: Shell,
    },
}

#[derive(Args)]
pub struct Demo {
    /// The loopback port for PostgreSQL clients; the console takes the next [default: 5477, if free]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..65535))]
    pub port: Option<u16>,

    /// Only say how to connect, and feed the shop until stopped
    #[arg(long)]
    pub no_view: bool,
}

#[derive(Args)]
pub struct Backup {
    /// The file to write; one that exists is replaced once the new one is whole
    pub file: PathBuf,

    /// The server, as host:port
    #[arg(long, env = "WEIR_SERVER", value_name = "ADDR", default_value = "127.0.0.1:5477")]
    pub server: String,

    /// A superuser
    #[arg(long, env = "WEIR_USER", value_name = "NAME", default_value = "weir")]
    pub user: String,

    /// Its password
    #[arg(long, env = "WEIR_PASSWORD", hide_env_values = true, allow_hyphen_values = true)]
    pub password: Option<String>,

    /// A file whose first line is that password
    #[arg(long, env = "WEIR_PASSWORD_FILE", value_name = "FILE")]
    password_file: Option<PathBuf>,

    /// The authorities that the server's certificate is checked against, in PEM [default: the system's]
    #[arg(long, env = "WEIR_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,

    /// Connect without TLS, which is otherwise required beyond loopback
    #[arg(long, conflicts_with = "tls_ca")]
    pub no_tls: bool,
}

#[derive(Args)]
pub struct Restore {
    /// What `weir backup` wrote
    pub file: PathBuf,

    /// Only check that the file is whole and sound
    #[arg(long)]
    pub check: bool,

    /// Where to put embedded topics; it must be empty or missing
    #[arg(long, env = "WEIR_DATA_DIR", value_name = "DIR", default_value = "./weir-data")]
    pub data_dir: PathBuf,

    /// Kafka brokers, as host:port,...
    #[arg(long, env = "WEIR_BROKERS", value_name = "LIST")]
    pub brokers: Option<String>,

    /// A librdkafka property; may be repeated (one to a line in the environment)
    #[arg(
        short = 'X',
        id = "X",
        env = "WEIR_X",
        hide_env_values = true,
        hide_default_value = true,
        value_name = "KEY=VALUE",
        value_delimiter = '\n'
    )]
    properties: Vec<String>,

    /// The new database's name; with embedded topics, it must be the original's
    #[arg(long, env = "WEIR_CLUSTER", value_name = "NAME", default_value = "default", value_parser = cluster)]
    pub cluster: String,

    /// The server's TOML file, to take these flags from
    #[arg(long, env = "WEIR_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Restore {
    pub fn properties(&self) -> Vec<(String, String)> {
        pairs(&self.properties)
    }
}

impl Command {
    pub(super) fn config(&self) -> Option<PathBuf> {
        match self {
            Command::Serve(serve) => serve.config.clone(),
            Command::Restore(restore) => restore.config.clone(),
            _ => None,
        }
    }

    /// Reads the files that hold secrets, and checks the flags against each other.
    pub(super) fn settle(&mut self) -> Result<(), String> {
        match self {
            Command::Serve(serve) => {
                serve.read_secrets()?;
                serve.check()?;
                serve.check_cluster()
            }
            Command::Backup(backup) => {
                read_secret("--password", &mut backup.password, backup.password_file.as_deref())
            }
            Command::Restore(restore) => {
                check_brokers(restore.brokers.as_deref(), &restore.properties)
            }
            Command::Demo(_) | Command::Completions { .. } => Ok(()),
        }
    }
}
