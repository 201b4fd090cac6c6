//! What all connections share: the engine, the log, and the last committed epoch.

mod advisory;
mod backends;
mod backlog;
mod claims;
mod definition;
pub mod directory;
mod freshness;
pub mod graph;
mod hub;
mod locking;
mod logins;
mod queries;
pub mod remote;
mod schemas;
mod sequences;
mod sources;
mod survey;
pub mod topics;

pub use advisory::{Lock, LockDeadline, Locks};
pub use backends::{Backend, Backends, Presence, next_pid, shown_text};
pub use backlog::Backlog;
pub use claims::{Held, Key};
pub use definition::{Groundwork, Provisional};
pub use freshness::{Bounds, Goal, stopped};
pub use hub::{Hub, check_formation};
pub use locking::{Office, patiently, reformed};
pub use logins::{Logins, Seat, too_many};
pub use queries::{Removal, Status};
pub use sequences::{Batch, Move};
pub use sources::way_on;
pub use survey::{Analysis, Survey, reveals_keys};

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::oneshot;
use weir_connectors::{KafkaLog, Schemas};
use weir_dataflow::{Engine, Peering, Request, Role, storage_error};
use weir_planner::catalog::Relation;
use weir_storage::journal::{self, Claimant};
use weir_storage::log::EmbeddedLog;
use weir_storage::{Log, Shards, Store};
use weir_types::{Result, SqlError};

use crate::flags::Serve;
use crate::metrics::Naming;
use crate::pull::{Share, Sorter};

const MIB: usize = 1 << 20;

/// The database, once it has recovered.
pub type Opened = OnceLock<Arc<Database>>;

pub struct Database {
    pub hub: Arc<Hub>,
    pub backends: Arc<Backends>,
    /// When the server started, in microseconds since 1970.
    pub started: i64,
    pub address: SocketAddr,
    pub cluster: String,
    pub logins: Logins,
    pub schemas: Arc<Schemas>,
    /// The memory of all running statements.
    pub queries: Share,
    pub sorter: Sorter,
    /// The memory of all transactions' writes.
    pub transactions: Share,
    /// How far one subscriber may fall behind.
    pub backlog_bytes: usize,
    /// It was started as one of a cluster's nodes, even if it is the only one now.
    pub is_peer: bool,
    log: Arc<dyn Log>,
    pub is_replica: bool,
    embedded: bool,
    engine: Engine,
    pub store: Arc<Store>,
    /// The whole budget, in bytes.
    pub memory: usize,
    pub naming: Naming,
    _lock: std::fs::File,
}

impl Database {
    /// Blocks until the database has recovered. This is where the memory budget is shared out.
    pub fn open(flags: &Serve, hub: Arc<Hub>) -> Result<Self> {
        let (memory, folder) = (flags.memory(), &flags.data_dir);
        let in_folder = |error| {
            let error = storage_error(error);
            SqlError::new(error.code, format!("cannot open {}: {error}", folder.display()))
        };
        let schemas =
            Arc::new(flags.registry().as_ref().map(Schemas::new).transpose()?.unwrap_or_default());
        let lock = directory::lock(folder).map_err(in_folder)?;
        let store = Arc::new(directory::open_store(folder, memory / 4).map_err(in_folder)?);
        let (log, role): (Arc<dyn Log>, _) = match &flags.brokers {
            Some(brokers) => {
                let log = KafkaLog::new(brokers, &flags.properties(), (memory / 64).min(16 * MIB))
                    .map_err(storage_error)?;
                let role = role(flags, &log)?;
                (Arc::new(log), role)
            }
            None => (
                Arc::new(EmbeddedLog::open(&folder.join("topics")).map_err(in_folder)?),
                Role::Alone,
            ),
        };
        let queries = Share::new(memory / 5);
        let sorter = Sorter::new(&queries, &folder.join("spill"))?;

        let host = sysinfo::System::host_name().unwrap_or_default();
        let name =
            format!("the server at {} (process {} on {host})", flags.listen, std::process::id());
        let threads = flags.workers().min(8);
        let journal = journal::Config {
            cluster: flags.cluster.clone(),
            claimant: Claimant { id: uuid::Uuid::new_v4().as_u128(), name },
            shards: flags.shards.and_then(Shards::new),
            limits: journal::Limits {
                threads,
                sort_bytes: memory / 8 / threads,
                ..Default::default()
            },
        };
        let (cache_bytes, epoch_bytes) = (memory / 4, (memory / 16).min(512 * MIB));
        let config = weir_dataflow::Config {
            journal,
            workers: flags.workers(),
            cache_bytes,
            epoch_bytes,
            memory,
            schemas: schemas.clone(),
        };
        Ok(Self {
            logins: Logins::open(flags)?,
            engine: Engine::start(log.clone(), store.clone(), (config, role), hub.clone())?,
            is_replica: flags.replica,
            hub,
            backends: Arc::default(),
            schemas,
            started: chrono::Utc::now().timestamp_micros(),
            address: flags.listen,
            cluster: flags.cluster.clone(),
            queries,
            sorter,
            transactions: Share::new((memory / 4).max(48 * MIB)),
            backlog_bytes: (memory / 32).min(32 * MIB),
            is_peer: flags.peer.is_some(),
            log,
            embedded: flags.brokers.is_none(),
            store,
            memory,
            naming: Naming::of(flags),
            _lock: lock,
        })
    }

    /// Runs a call to the log, which blocks, off the connections' threads.
    pub async fn with_log<T: Send + 'static>(
        &self,
        call: impl FnOnce(&dyn Log) -> weir_storage::Result<T> + Send + 'static,
    ) -> Result<T> {
        let log = self.log.clone();
        tokio::task::spawn_blocking(move || call(&*log))
            .await
            .map_err(SqlError::internal)?
            .map_err(storage_error)
    }

    /// Resolves once the request has committed. `held` is kept until then, even if nobody waits.
    pub fn submit(
        &self,
        request: Request,
        held: Option<Arc<Held>>,
    ) -> impl Future<Output = Result<Vec<Arc<Relation>>>> {
        let (reply, replied) = oneshot::channel();
        self.engine.submit(request, move |outcome| {
            drop(held);
            let _ = reply.send(outcome);
        });
        async move {
            let replied = tokio::select! {
                biased;
                replied = replied => replied.ok(),
                _ = self.hub.lost(), if self.is_peer => None,
            };
            match replied {
                Some(outcome) => outcome,
                None if self.is_peer => Err(remote::unanswered()),
                None => Err(self
                    .hub
                    .halted()
                    .await
                    .with_detail("The statement may or may not have committed.")),
            }
        }
    }

    /// Has an epoch commit, even if nothing else calls for one.
    pub async fn tick(&self) -> Result<()> {
        let nothing = || {
            let (changes, checked, vetted) = Default::default();
            Request::Write { changes, checked, vetted, generation: None }
        };
        self.repeat(&nothing).await
    }

    /// Lets the last epoch commit, and leaves RocksDB with nothing to replay.
    pub async fn stop(&self, patience: Duration) -> Result<()> {
        // If this fails, the next start only skips some values.
        let _ = tokio::time::timeout(patience / 4, self.release_sequences()).await;
        self.engine.stop();
        // A cluster's node answers clients until the others have taken its shards.
        let patience = if self.is_peer { weir_dataflow::HANDOVER + 2 * patience } else { patience };
        if tokio::time::timeout(patience, self.hub.halted()).await.is_err() {
            tracing::warn!("the last epoch did not commit in time; its input will be read again");
        }
        self.store.flush().map_err(storage_error)
    }
}

fn role(flags: &Serve, log: &KafkaLog) -> Result<Role> {
    let Some((listen, peer)) =
        flags.peer_listen().map_err(SqlError::invalid_parameter)?.zip(flags.peer.clone())
    else {
        return Ok(if flags.replica { Role::Replica } else { Role::Alone });
    };
    let [group, manifest] = ["nodes", "manifest"].map(|kind| journal::topic(&flags.cluster, kind));
    let listener = std::net::TcpListener::bind(listen).map_err(|error| {
        SqlError::invalid_parameter(format!("cannot listen on --peer {listen}: {error}"))
    })?;
    Ok(Role::Peer(Box::new(Peering {
        group: log.group(&group, &manifest).map_err(storage_error)?,
        listener,
        peer,
        address: flags.listen.to_string(),
        secret: flags.peer_secret.clone(),
        standbys: flags.standbys.unwrap_or(0).into(),
        blocking: |wait| tokio::task::block_in_place(wait),
    })))
}
