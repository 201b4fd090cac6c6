//! The command line. Each flag may also come from the environment or, failing that, a TOML file.

mod commands;

pub use commands::{Backup, Command, Demo, Restore};

use std::io::Write;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use clap::builder::BoolishValueParser;
use clap::error::ErrorKind;
use clap::{ArgAction, Args, CommandFactory, FromArgMatches};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};
use weir_connectors::RegistryConfig;

use crate::logging;

const MIN_MEMORY: ByteSize = ByteSize::mib(64);

#[derive(Args)]
pub struct Serve {
    /// Where to listen for PostgreSQL clients; beyond loopback, role `weir` needs a password
    #[arg(long, env = "WEIR_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:5477", value_parser = address)]
    pub listen: SocketAddr,

    /// The password of role `weir`, in place of any that is stored
    #[arg(
        long,
        env = "WEIR_PASSWORD",
        hide_env_values = true,
        hide_default_value = true,
        allow_hyphen_values = true
    )]
    pub password: Option<String>,

    /// A file whose first line is that password
    #[arg(long, env = "WEIR_PASSWORD_FILE", value_name = "FILE")]
    password_file: Option<PathBuf>,

    /// The server's certificate and then its chain, in PEM; other machines must then use TLS
    #[arg(long, env = "WEIR_TLS_CERT", value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,

    /// That certificate's private key, in PEM
    #[arg(long, env = "WEIR_TLS_KEY", value_name = "FILE")]
    pub tls_key: Option<PathBuf>,

    /// How many clients may be logged in at once
    #[arg(long, env = "WEIR_MAX_CONNECTIONS", value_name = "N", default_value = "1000", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_connections: u32,

    /// How long a client has to log in
    #[arg(long, env = "WEIR_LOGIN_TIMEOUT", value_name = "SECONDS", default_value = "60", value_parser = clap::value_parser!(u16).range(1..))]
    pub login_timeout: u16,

    /// Where to serve the console, /metrics, /healthz and /readyz
    #[arg(long, env = "WEIR_HTTP", value_name = "ADDR", default_value = "127.0.0.1:5478", value_parser = address)]
    pub http: SocketAddr,

    /// Whether /metrics, which has no login, shows relations' names [default: if --http is loopback]
    #[arg(long, env = "WEIR_METRICS_NAMES", action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    pub metrics_names: Option<bool>,

    /// How the log, on standard error, is written
    #[arg(long, env = "WEIR_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: logging::Format,

    /// Holds RocksDB and, with no broker, the embedded topics
    #[arg(long, env = "WEIR_DATA_DIR", value_name = "DIR", default_value = "./weir-data")]
    pub data_dir: PathBuf,

    /// Kafka brokers, as host:port,...; without them, topics are embedded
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

    /// A schema registry with Confluent's API; the URL may hold user:password@
    #[arg(
        long,
        env = "WEIR_SCHEMA_REGISTRY",
        hide_env_values = true,
        hide_default_value = true,
        value_name = "URL"
    )]
    schema_registry: Option<String>,

    /// The registry's login, for basic authentication
    #[arg(
        long,
        env = "WEIR_SCHEMA_REGISTRY_AUTH",
        hide_env_values = true,
        hide_default_value = true,
        allow_hyphen_values = true,
        value_name = "USER:PASSWORD"
    )]
    schema_registry_auth: Option<String>,

    /// The authorities that the registry's certificate is checked against, in PEM [default: the system's]
    #[arg(long, env = "WEIR_SCHEMA_REGISTRY_CA", value_name = "FILE")]
    schema_registry_ca: Option<PathBuf>,

    /// A client certificate for the registry and then its chain, in PEM
    #[arg(long, env = "WEIR_SCHEMA_REGISTRY_CERT", value_name = "FILE")]
    schema_registry_cert: Option<PathBuf>,

    /// That certificate's PKCS #8 private key, in PEM
    #[arg(long, env = "WEIR_SCHEMA_REGISTRY_KEY", value_name = "FILE")]
    schema_registry_key: Option<PathBuf>,

    /// Names the database, and prefixes its internal topics
    #[arg(long, env = "WEIR_CLUSTER", value_name = "NAME", default_value = "default", value_parser = cluster)]
    pub cluster: String,

    /// Where other nodes reach this one, as host:port; it makes this one of several
    #[arg(long, env = "WEIR_PEER", value_name = "ADDR")]
    pub peer: Option<String>,

    /// Where to listen for other nodes [default: --peer]
    #[arg(long, env = "WEIR_PEER_LISTEN", value_name = "ADDR", value_parser = address)]
    peer_listen: Option<SocketAddr>,

    /// What the nodes know each other by; needed beyond loopback
    #[arg(
        long,
        env = "WEIR_PEER_SECRET",
        hide_env_values = true,
        hide_default_value = true,
        allow_hyphen_values = true,
        value_name = "SECRET"
    )]
    pub peer_secret: Option<String>,

    /// A file whose first line is that secret
    #[arg(long, env = "WEIR_PEER_SECRET_FILE", value_name = "FILE")]
    peer_secret_file: Option<PathBuf>,

    /// How many other nodes keep a copy of each shard, ready to take over [default: 0]
    #[arg(long, env = "WEIR_STANDBYS", value_name = "N")]
    pub standbys: Option<u8>,

    /// Follow the changelog, and serve reads only
    #[arg(long, env = "WEIR_REPLICA", action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", hide_default_value = true, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    pub replica: bool,

    /// Dataflow threads [default: the cores]
    #[arg(long, env = "WEIR_WORKERS", value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    workers: Option<u8>,

    /// How many shards a new database gets; it can't change afterwards [default: 16]
    #[arg(long, env = "WEIR_SHARDS", value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    pub shards: Option<u8>,

    /// The memory budget, such as 512MiB [default: half of RAM or of the cgroup's limit]
    #[arg(long, env = "WEIR_MEMORY", value_name = "SIZE", value_parser = memory)]
    memory: Option<ByteSize>,

    /// A TOML file with any of these flags as keys
    #[arg(long, env = "WEIR_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Serve {
    /// With embedded topics on loopback, whatever the environment says of a real server.
    pub fn local(port: u16, folder: &Path) -> Result<Self, clap::Error> {
        let addresses = [("listen", port), ("http", port + 1)]
            .map(|(flag, port)| format!("--{flag}=127.0.0.1:{port}"));
        let matches = Self::augment_args(clap::Command::new("serve").no_binary_name(true))
            .mut_args(|arg| arg.env(None::<&str>))
            .try_get_matches_from(addresses)?;
        Ok(Self { data_dir: folder.to_owned(), ..Self::from_arg_matches(&matches)? })
    }

    pub fn workers(&self) -> usize {
        self.workers.map_or_else(
            || std::thread::available_parallelism().map_or(1, NonZeroUsize::get),
            usize::from,
        )
    }

    pub fn memory(&self) -> usize {
        let machine = || {
            let system = System::new_with_specifics(
                RefreshKind::nothing().with_memory(MemoryRefreshKind::everything()),
            );
            system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory) / 2
        };
        self.memory.map_or_else(machine, |memory| memory.0).max(MIN_MEMORY.0) as usize
    }

    pub fn properties(&self) -> Vec<(String, String)> {
        pairs(&self.properties)
    }

    pub fn registry(&self) -> Option<RegistryConfig> {
        Some(RegistryConfig {
            url: self.schema_registry.clone()?,
            auth: self.schema_registry_auth.clone(),
            ca: self.schema_registry_ca.clone(),
            identity: self.schema_registry_cert.clone().zip(self.schema_registry_key.clone()),
        })
    }

    /// Where it listens for other nodes, if it has any.
    pub fn peer_listen(&self) -> Result<Option<SocketAddr>, String> {
        let resolve =
            |peer: &String| address(peer).map_err(|error| format!("--peer {peer}: {error}"));
        self.peer
            .as_ref()
            .map(|peer| self.peer_listen.map_or_else(|| resolve(peer), Ok))
            .transpose()
    }

    fn read_secrets(&mut self) -> Result<(), String> {
        read_secret("--password", &mut self.password, self.password_file.as_deref())?;
        read_secret("--peer-secret", &mut self.peer_secret, self.peer_secret_file.as_deref())
    }

    fn check_cluster(&self) -> Result<(), String> {
        let (listen, secret) = (self.peer_listen()?, self.peer_secret.as_deref());
        let is_wildcard = |peer: &String| {
            peer.parse::<SocketAddr>().is_ok_and(|it| it.ip().is_unspecified() || it.port() == 0)
        };
        let faults = [
            (
                self.brokers.is_none() && (self.replica || listen.is_some()),
                "--peer and --replica need --brokers",
            ),
            (self.replica && listen.is_some(), "a replica has no peers: leave --peer out"),
            (
                listen.is_none()
                    && (self.peer_listen.is_some() || secret.is_some() || self.standbys.is_some()),
                "--peer-listen, --peer-secret and --standbys have no effect without --peer",
            ),
            (
                self.peer.as_ref().is_some_and(is_wildcard),
                "--peer must be an address that other nodes can reach; give a wildcard as --peer-listen",
            ),
            (secret == Some(""), "the peer secret is empty"),
            (
                secret.is_none() && listen.is_some_and(|listen| !listen.ip().is_loopback()),
                "beyond loopback, --peer needs --peer-secret or --peer-secret-file",
            ),
        ];
        faults.into_iter().find(|fault| fault.0).map_or(Ok(()), |fault| Err(fault.1.to_owned()))
    }

    fn check(&self) -> Result<(), String> {
        if self.password.as_deref() == Some("") {
            return Err("the password is empty".to_owned());
        }
        if self.tls_cert.is_some() != self.tls_key.is_some() {
            return Err("--tls-cert and --tls-key go together".to_owned());
        }
        if self.schema_registry_cert.is_some() != self.schema_registry_key.is_some() {
            return Err("--schema-registry-cert and --schema-registry-key go together".to_owned());
        }
        let is_secured = self.schema_registry_auth.is_some()
            || self.schema_registry_ca.is_some()
            || self.schema_registry_cert.is_some();
        if is_secured && self.schema_registry.is_none() {
            return Err(
                "a registry's login and certificates have no effect without --schema-registry"
                    .to_owned(),
            );
        }
        check_brokers(self.brokers.as_deref(), &self.properties)
    }
}

fn pairs(properties: &[String]) -> Vec<(String, String)> {
    let pairs = properties.iter().filter_map(|property| property.split_once('='));
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// The errors never show a property, which may be a secret.
fn check_brokers(brokers: Option<&str>, properties: &[String]) -> Result<(), String> {
    if pairs(properties).len() < properties.len() {
        return Err("-X takes KEY=VALUE".to_owned());
    }
    if brokers.is_none() && !properties.is_empty() {
        return Err("-X has no effect without --brokers".to_owned());
    }
    match brokers.is_some_and(|brokers| brokers.trim().is_empty()) {
        true => Err("--brokers is empty; leave it out for embedded topics".to_owned()),
        false => Ok(()),
    }
}

fn read_secret(flag: &str, secret: &mut Option<String>, path: Option<&Path>) -> Result<(), String> {
    let Some(path) = path else { return Ok(()) };
    let text = std::fs::read_to_string(path)
        .map_err(|error| format!("cannot read {flag}-file {}: {error}", path.display()))?;
    match secret.replace(text.lines().next().unwrap_or_default().to_owned()) {
        Some(_) => Err(format!("{flag} and {flag}-file exclude each other")),
        None => Ok(()),
    }
}

/// Exits, as clap does, if the flags are wrong.
pub fn parse() -> Command {
    let read = |command: clap::Command| {
        Command::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
    };

    let mut command = read(Command::command());
    if let Some(path) = command.config() {
        command = read(
            with_defaults(&path)
                .unwrap_or_else(|error| fail(format!("{}: {error}", path.display()))),
        );
    }
    if let Err(error) = command.settle() {
        fail(error);
    }
    command
}

pub fn print_completions(shell: clap_complete::Shell) -> std::io::Result<()> {
    // The generator would panic on a closed pipe.
    let (mut script, mut out) = (Vec::new(), std::io::stdout());
    clap_complete::generate(shell, &mut Command::command(), "weir", &mut script);
    out.write_all(&script)?;
    out.flush()
}

fn fail(message: String) -> ! {
    Command::command().error(ErrorKind::InvalidValue, message).exit()
}

/// The command line, with a file's values as its defaults.
fn with_defaults(path: &Path) -> Result<clap::Command, String> {
    let text = std::fs::read_to_string(path).map_err(|error| error.to_string())?;
    // The error's full text quotes the line, which may hold a secret.
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let line = error.span().map_or(0, |span| text[..span.start].matches('\n').count()) + 1;
        format!("line {line}: {}", error.message())
    })?;
    let mut command = Command::command();
    for (key, value) in table {
        let id = key.replace('-', "_");
        let takes_it = |name: &&str| {
            let has =
                |it: &clap::Command| it.get_arguments().any(|arg| arg.get_id() == id.as_str());
            command.find_subcommand(*name).is_some_and(has)
        };
        let takers: Vec<_> = ["serve", "restore"].into_iter().filter(takes_it).collect();
        if id == "config" || !takers.contains(&"serve") {
            return Err(format!("there is no flag \"{key}\""));
        }
        let scalar = |value: &toml::Value| match value {
            toml::Value::String(text) => Ok(text.clone()),
            toml::Value::Integer(number) => Ok(number.to_string()),
            toml::Value::Boolean(flag) => Ok(flag.to_string()),
            _ => Err(format!("\"{key}\" takes a string, a whole number or a boolean")),
        };
        let values: Vec<String> = match (&value, id.as_str()) {
            (toml::Value::Array(items), "X") => {
                items.iter().map(scalar).collect::<Result<_, _>>()?
            }
            _ => vec![scalar(&value)?],
        };
        for name in takers {
            let set = |arg: clap::Arg| arg.default_values(values.clone());
            command = command.mut_subcommand(name, |it| it.mut_arg(&id, set));
        }
    }
    Ok(command)
}

pub fn address(text: &str) -> Result<SocketAddr, String> {
    let addresses = text.to_socket_addrs().map_err(|error| error.to_string())?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "it names no address".to_owned())
}

fn cluster(name: &str) -> Result<String, &'static str> {
    let legal = (1..=200).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    legal
        .then(|| name.to_owned())
        .ok_or("use up to 200 letters, digits, dots, dashes and underscores")
}

fn memory(text: &str) -> Result<ByteSize, String> {
    Some(text.parse()?)
        .filter(|size| *size >= MIN_MEMORY)
        .ok_or_else(|| format!("it must be at least {MIN_MEMORY}"))
}
