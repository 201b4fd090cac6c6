//! Starts the dataflow, and is the way in to it and out of it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::bounded;
use serde::{Deserialize, Serialize};
use weir_connectors::Schemas;
use weir_planner::catalog::{Catalog, Relation, RelationId, Vetted};
use weir_storage::journal::{Follower, Mirror, Onlooker};
use weir_storage::log::Offset;
use weir_storage::{Epoch, Error, Journal, Log, Snapshot, Store, journal};
use weir_types::{Result, SqlError, SqlState};

use crate::cluster::Cluster;
use crate::coordinator::Remedy;
use crate::host::{Host, patiently};
use crate::{Changes, Delta, NodeInfo, Peering, Peers, Progress, Roster, replica};

pub struct Config {
    pub journal: journal::Config,
    pub schemas: Arc<Schemas>,
    pub workers: usize,
    /// For the operators' caches, over all workers.
    pub cache_bytes: usize,
    /// An epoch takes no more input once it holds this much.
    pub epoch_bytes: usize,
    /// The whole budget.
    pub memory: usize,
}

pub enum Role {
    /// It takes the database over, and halts if another server does.
    Alone,
    Peer(Box<Peering>),
    Replica,
}

/// Everything at one committed epoch.
pub struct Committed {
    pub snapshot: Snapshot,
    pub catalog: Arc<Catalog>,
    pub progress: Progress,
    /// The formation that committed it.
    pub peers: Arc<Peers>,
    /// The relations of which this node gets all the changes, unless it does of every one.
    pub followed: Option<Vec<RelationId>>,
}

/// What an [`Observer`] may want to count.
pub enum Measure {
    /// In bytes of changelog.
    Restoring { done: u64, total: u64 },
    /// The log didn't answer, so a commit will be tried again.
    CommitRetry,
    /// Every node shows an epoch that this one has coordinated. Its freshness is how long its first
    /// input took, unless only the clock called for it.
    Epoch { closing: Duration, committing: Duration, freshness: Option<Duration> },
}

/// Told of what happens, in order, from the engine's threads. It must not block.
pub trait Observer: Send + Sync {
    /// What a start is doing or waiting for.
    fn starting(&self, status: String);
    fn measured(&self, measure: Measure);
    /// A formation's first call gives the recovered state; each later one, an epoch and its changes.
    fn committed(&self, committed: Committed, deltas: Vec<(RelationId, Delta)>);
    /// Every sink's output up to this epoch is in its topic, but for those that are stuck.
    fn published(&self, epoch: Epoch, stuck: BTreeMap<RelationId, String>);

    /// The formation is over, and there is no other yet.
    fn reforming(&self, reason: SqlError);
    /// The relations whose changes it wants from the other nodes too.
    fn watched(&self) -> Vec<RelationId>;
    /// Answers another node's [`Peers::call`], on a thread that it may block. The snapshot has only
    /// this node's shards.
    fn serve(&self, peers: &Arc<Peers>, at: Option<Snapshot>, request: &[u8]) -> Vec<u8>;
    /// Nothing more will commit. Without a reason, that was asked for.
    fn halted(&self, reason: Option<SqlError>);
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Create {
        relation: Box<Relation>,
        /// Made in the same epoch. They refer to the other as [`RelationId::NEW`].
        companions: Vec<Relation>,
        /// Its plan reads streams from where their shared feeds are.
        from_end: bool,
        /// Of its own topic.
        topic_id: Option<u128>,
        /// The bounds of its own topic, or of the topic of each stream that it reads, by name.
        bounds: BTreeMap<String, Vec<Range<Offset>>>,
    },
    Drop {
        ids: Vec<RelationId>,
        cascade: bool,
    },
    /// Gives relations new definitions, each with its old one, whose id and state it takes over.
    /// This is also how a plan is paused and resumed.
    Replace(Vec<(Arc<Relation>, Relation)>),
    /// As `Replace`, for what no operator depends on: names, owners, grants, comments, constraints.
    Amend(Vec<(Arc<Relation>, Relation)>),
    /// Gives a view or a derived table the plan and the state of a temporary one that has caught up.
    Swap {
        old: RelationId,
        successor: RelationId,
        history: Option<i64>,
        /// A derived table's new query, which refers to it as [`RelationId::NEW`].
        writer: Option<Box<Relation>>,
    },
    /// Acts on a stream or a table on a topic.
    Mend(RelationId, Remedy),
    /// Changes nothing, but takes every partition that is caught up to be silent.
    Flush,
    /// Changes to plain tables, which commit together.
    Write {
        changes: Vec<(RelationId, Changes)>,
        /// The unique indexes that the caller has checked them against, as it has their keys.
        checked: Vec<RelationId>,
        /// The other constraints that it has checked them against.
        vetted: Vetted,
        /// Of the formation in which it read the tables and took the keys. No other takes it.
        generation: Option<journal::Generation>,
    },
}

pub struct Engine {
    host: Arc<Host>,
    cluster: Option<Arc<Cluster>>,
    is_replica: bool,
}

impl Onlooker for Host {
    fn progress(&self, progress: journal::Progress) -> weir_storage::Result<()> {
        self.report(progress);
        Ok(())
    }
}

impl Engine {
    /// Returns once there is an epoch to read, waiting for the log as long as it takes.
    pub fn start(
        log: Arc<dyn Log>,
        store: Arc<Store>,
        (config, role): (Config, Role),
        observer: Arc<dyn Observer>,
    ) -> Result<Self> {
        let open = || Mirror::open(log.clone(), store.clone(), config.journal.clone());
        let follower = patiently(&*observer, open).map_err(storage_error)?;
        let (is_peer, is_replica) = (matches!(role, Role::Peer(_)), matches!(role, Role::Replica));
        let ((started, outcome), mirror) = (bounded(1), follower.mirror().clone());
        let host = Arc::new(Host::new((log, mirror), observer, config, is_peer, started));
        let cluster = match (role, host.clone()) {
            (Role::Alone, host) => take_over(&host, follower).map(|()| None),
            (Role::Peer(peering), host) => Cluster::start(host, follower, *peering).map(Some),
            (Role::Replica, own) => {
                host.spawn("replica", move || replica::follow(&own, follower)).map(|()| None)
            }
        };
        let cluster = cluster.map_err(storage_error)?;
        outcome.recv().map_err(SqlError::internal)?.map(|()| Self { host, cluster, is_replica })
    }

    /// Calls `reply` once the request has committed and every node has shown it, with the relations
    /// that it made or dropped. If `reply` is dropped instead, the outcome is unknown.
    pub fn submit(
        &self,
        request: Request,
        reply: impl FnOnce(Result<Vec<Arc<Relation>>>) + Send + 'static,
    ) {
        match self.host.running() {
            Some(site) => site.submit(request, Box::new(reply)),
            None if self.is_replica => reply(Err(read_only())),
            None if self.cluster.is_some() => {
                reply(Err(storage_error(Error::Reforming("there is no coordinator".to_owned()))))
            }
            None => {}
        }
    }

    /// Every node of a cluster, this one first. It blocks.
    pub fn nodes(&self) -> Option<Result<Vec<NodeInfo>>> {
        self.cluster.as_ref().map(|cluster| cluster.nodes().map_err(storage_error))
    }

    /// The bytes of changelog that a replica has yet to apply. It blocks.
    pub fn lag(&self) -> Result<u64> {
        self.host.mirror.lag().map_err(storage_error)
    }

    /// Commits what has been taken in, hands the shards over if there is anyone to, and halts.
    pub fn stop(&self) {
        match &self.cluster {
            Some(cluster) => cluster.leave(),
            None if self.host.running().is_some_and(|site| site.stop()) => {}
            None => self.host.halt(None),
        }
    }
}

/// Nothing is claimed until the store has caught up, so a start that fails fences no one.
fn take_over(host: &Arc<Host>, follower: Follower) -> weir_storage::Result<()> {
    let (mut first, shards) = (Some(follower), host.mirror.shards);
    host.patiently(|| {
        let mut follower = first.take().unwrap_or_else(|| host.mirror.follower());
        follower.catch_up(&shards.all().collect::<Vec<_>>(), &**host)?;
        let journal = Journal::claim(follower)?;
        host.enter(Peers::new(Roster::alone(journal.generation()?, shards), 0, None))?
            .coordinate(journal)
    })
}

pub fn read_only() -> SqlError {
    SqlError::new(SqlState::READ_ONLY_SQL_TRANSACTION, "this server is a read replica")
        .with_hint("Connect to one that was started without --replica.")
}

pub(crate) fn as_sql_error(error: &(dyn std::error::Error + 'static)) -> SqlError {
    error
        .downcast_ref::<Error>()
        .map_or_else(|| SqlError::internal(error), |error| storage_error(error.clone()))
}

/// A failure below SQL, as a client sees it.
pub fn storage_error(error: Error) -> SqlError {
    let code = match error {
        Error::Unavailable(_) => SqlState::CONNECTION_FAILURE,
        Error::Reforming(_) => {
            return SqlError::new(SqlState::SERIALIZATION_FAILURE, error.to_string())
                .with_hint("Run the statement again.");
        }
        Error::Fenced { .. } => SqlState::CANNOT_CONNECT_NOW,
        Error::Rejected(_)
        | Error::Refused { .. }
        | Error::Overtaken { .. }
        | Error::Recreated(_)
        | Error::Mismatch(_) => SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
        Error::Corrupt(_) => SqlState::DATA_CORRUPTED,
        Error::Disk(_) => SqlState::IO_ERROR,
    };
    SqlError::new(code, error.to_string())
}
