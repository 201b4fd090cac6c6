//! The `weir` binary: the PostgreSQL protocol in front of the dataflow.
//!
//! A connection is a [`protocol`] loop around a [`session`]. Its reads are [`pull`] queries on a
//! committed epoch or [`push`] streams of later ones; its writes and DDL go to the [`database`].

mod backup;
mod console;
mod copy;
mod database;
mod demo;
mod flags;
mod http;
mod logging;
mod metrics;
mod protocol;
mod pull;
mod push;
mod scram;
mod session;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use weir_types::{SqlError, SqlState};

use crate::database::{Database, Hub, directory};
use crate::flags::{Command, Serve};
use crate::protocol::Entrance;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Planning and evaluation recurse over a statement, within the planner's limits. Only the pages
/// that are used cost memory.
const STACK_BYTES: usize = 256 << 20;
/// How long a stop waits for the last commit, which the broker may not be there to take.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

const NO_PASSWORD: &str = "role weir has no password, so Weir listens on loopback only. Set one with --password-file, WEIR_PASSWORD or ALTER ROLE weir PASSWORD '...'";

type Failure = Box<dyn std::error::Error>;

fn main() {
    let command = flags::parse();
    match &command {
        Command::Serve(flags) => logging::start(flags.log_format, "info"),
        // These say what they have to say themselves.
        _ => logging::start(logging::Format::Text, "warn"),
    }

    match command {
        Command::Serve(flags) => run(serve(*flags)),
        Command::Demo(flags) => run(demo::run(flags)),
        Command::Backup(flags) => exit(backup::take(&flags)),
        Command::Restore(flags) => exit(backup::restore(&flags)),
        Command::Completions { shell } => exit(flags::print_completions(shell).map_err(Into::into)),
    }
}

fn run(server: impl Future<Output = Result<(), Failure>>) -> ! {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(STACK_BYTES)
        .max_blocking_threads(64)
        .enable_all()
        .build();
    match runtime {
        Ok(runtime) => exit(runtime.block_on(server)),
        Err(error) => exit(Err(error.into())),
    }
}

/// Ends the process at once. An ordinary exit would run RocksDB's and OpenSSL's static
/// destructors under the threads that may still be using them.
#[expect(unsafe_code, reason = "the standard library has no exit that skips C's exit handlers")]
fn exit(outcome: Result<(), Failure>) -> ! {
    if let Err(error) = &outcome {
        logging::last_words(&**error);
    }
    // SAFETY: `_exit` has no preconditions, and nothing is buffered: the log is stderr, and
    // whoever writes to stdout flushes it.
    unsafe { libc::_exit(outcome.is_err().into()) }
}

async fn bind(flag: &str, address: SocketAddr) -> Result<TcpListener, Failure> {
    Ok(TcpListener::bind(address)
        .await
        .map_err(|error| format!("cannot listen on {flag} {address}: {error}"))?)
}

async fn serve(flags: Serve) -> Result<(), Failure> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = std::pin::pin!(async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    });
    // A write past a limit on the size of files then fails as on a full disk, and doesn't kill.
    let _file_size = signal(SignalKind::from_raw(libc::SIGXFSZ))?;
    let folder = flags.data_dir.clone();
    let fatal = |error: SqlError| Failure::from(directory::restart_or_explain(&folder, &error));
    let (hub, opened) = (Arc::new(Hub::default()), Arc::default());
    let entrance = Arc::new(Entrance::new(&flags)?);
    let accept = |listener: TcpListener| {
        tokio::spawn(protocol::listen(
            listener,
            hub.clone(),
            Arc::clone(&opened),
            entrance.clone(),
        ));
    };
    // Whether a password is stored is known only once the catalog has been recovered.
    let is_local = flags.listen.ip().is_loopback();
    let listens_at_once = is_local || flags.password.is_some();
    if listens_at_once {
        accept(bind("--listen", flags.listen).await?);
    }
    let console = flags.http;
    let web = bind("--http", flags.http).await?;
    tokio::spawn(http::listen(web, hub.clone(), Arc::clone(&opened), entrance.clone()));

    let (listen, cluster, observer) = (flags.listen, flags.cluster.clone(), hub.clone());
    let database = tokio::select! {
        opening = tokio::task::spawn_blocking(move || Database::open(&flags, observer)) => Arc::new(opening?.map_err(fatal)?),
        () = &mut stop => return Ok(()),
    };
    if !database.logins.is_guarded(&hub.catalog()) {
        if !is_local {
            database.stop(STOP_TIMEOUT).await?;
            return Err(NO_PASSWORD.into());
        }
        tracing::info!("{NO_PASSWORD}");
    }
    if !listens_at_once {
        accept(bind("--listen", listen).await?);
    }
    if !is_local && entrance.tls.is_none() {
        tracing::warn!("without --tls-cert, queries and rows cross the network unencrypted");
    }
    tokio::spawn(database.clone().show_positions(cluster));
    opened.get_or_init(|| database.clone());
    tracing::info!(%listen, %console, epoch = hub.latest().ok().map(|at| at.snapshot.epoch), "ready");

    tokio::select! {
        () = &mut stop => {}
        reason = directory::damaged(&folder) => {
            // A damaged store may well fail to flush.
            let _ = database.stop(STOP_TIMEOUT).await;
            return Err(fatal(reason));
        }
        reason = hub.halted() => {
            if reason.code != SqlState::CANNOT_CONNECT_NOW {
                return Err(fatal(reason));
            }
            // A fenced server stays up, to tell its clients where the database went.
            tracing::error!("{reason}");
            stop.await;
        }
    }
    tracing::info!("stopping");
    Ok(database.stop(STOP_TIMEOUT).await?)
}
