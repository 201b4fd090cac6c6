//! Starts the dataflow, and is the way in to it and out of it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Sender, unbounded};
use weir_connectors::Schemas;
use weir_planner::catalog::{Catalog, Relation, RelationId, Vetted};
use weir_storage::log::Offset;
use weir_storage::{Epoch, Error, Journal, Log, Snapshot, Store, journal};
use weir_types::{Result, SqlError, SqlState};

use crate::committer::Committer;
use crate::coordinator::{Coordinator, Letter, Registry, Remedy};
use crate::publisher::{Output, Published, Publisher};
use crate::worker::Workers;
use crate::{Changes, Delta, Progress};

const RETRY: Duration = Duration::from_millis(500);

pub struct Config {
    pub journal: journal::Config,
    pub schemas: Arc<Schemas>,
    pub workers: usize,
    /// For the operators' caches, over all workers.
    pub cache_bytes: usize,
    /// The most input that one epoch takes.
    pub epoch_bytes: usize,
}

/// Everything at one committed epoch.
pub struct Committed {
    pub snapshot: Snapshot,
    pub catalog: Arc<Catalog>,
    pub progress: Progress,
}

/// Told of what happens, in order, from the engine's threads. It must not block.
pub trait Observer: Send + Sync {
    /// What a start is doing or waiting for.
    fn starting(&self, status: String);
    /// The first call gives the recovered state; each later one, an epoch and its changes.
    fn committed(&self, committed: Committed, deltas: Vec<(RelationId, Delta)>);
    /// Every sink's output up to this epoch is in its topic, but for those that are stuck.
    fn published(&self, epoch: Epoch, stuck: BTreeMap<RelationId, String>);

    /// Nothing more will commit. Without a reason, that was asked for.
    fn halted(&self, reason: Option<SqlError>);
}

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
    },
}

pub struct Engine {
    requests: Sender<Letter>,
}

impl Engine {
    /// Recovers, waiting for the log as long as it takes, and starts the threads.
    pub fn start(
        log: Arc<dyn Log>,
        store: Arc<Store>,
        config: Config,
        observer: Arc<dyn Observer>,
    ) -> Result<Self> {
        let report = |journal::Progress { done, total }| {
            observer.starting(format!(
                "restoring from the changelog: {} of {} MiB",
                done >> 20,
                total.div_ceil(1 << 20)
            ));
        };
        let journal = loop {
            match Journal::recover(log.clone(), store.clone(), config.journal.clone(), &report) {
                Err(Error::Unavailable(why)) => {
                    tracing::warn!(why, "cannot recover yet; retrying");
                    observer.starting(format!("waiting for the log: {why}"));
                    std::thread::sleep(RETRY);
                }
                recovered => break recovered.map_err(storage_error)?,
            }
        };
        let snapshot = journal.snapshot().clone();
        let registry = Registry::load(&snapshot).map_err(storage_error)?;
        let workers = Workers::start(
            config.workers.min(snapshot.shards.count()),
            store,
            snapshot.shards,
            config.schemas.clone(),
            config.cache_bytes,
            log.record_limit(),
        )
        .map_err(SqlError::internal)?;
        let recovered = Committed {
            snapshot,
            catalog: registry.catalog.clone(),
            progress: registry.progress.clone(),
        };

        let ((requests, inbox), (commits, outbox), (notify, events)) =
            (unbounded(), unbounded(), unbounded());
        let (published, (outputs, epochs)) = (Published::default(), unbounded());
        let (snapshot, catalog) = (recovered.snapshot.clone(), recovered.catalog.clone());
        let _ = outputs.send(Output {
            snapshot,
            touched: catalog.iter().map(|relation| relation.id).collect(),
            catalog,
        });
        let publisher =
            Publisher::new(log.clone(), &config.journal, observer.clone(), published.clone());
        let coordinator =
            Coordinator::new(registry, log, workers, inbox, commits.clone(), published, &config)
                .map_err(SqlError::internal)?;
        let committer = Committer::new(journal, observer.clone(), notify, outputs.clone());
        observer.committed(recovered, Vec::new());
        // An orderly stop passes from each thread to the next as its sender goes, and only the last
        // reports it, so that it can't get in before a failure.
        let halt = observer.clone();
        spawn(
            "publisher",
            move || publisher.run(&epochs).map_err(storage_error),
            move |outcome| halt.halted(outcome.err()),
        )?;
        spawn(
            "committer",
            move || committer.run(&outbox).map_err(storage_error),
            passing_on(outputs, observer.clone()),
        )?;
        spawn(
            "coordinator",
            move || coordinator.run(&events).map_err(SqlError::internal),
            passing_on(commits, observer),
        )?;
        Ok(Self { requests })
    }

    /// Calls `reply` once the request has committed and been observed, with the relations that it
    /// made or dropped. If the engine halts first, `reply` is dropped, and the outcome is unknown.
    pub fn submit(
        &self,
        request: Request,
        reply: impl FnOnce(Result<Vec<Arc<Relation>>>) + Send + 'static,
    ) {
        let _ = self.requests.send(Some((request, Box::new(reply))));
    }

    /// Commits what has been taken in, and halts.
    pub fn stop(&self) {
        let _ = self.requests.send(None);
    }
}

/// Reports a thread's failure, and then lets the next thread end.
fn passing_on<T>(next: Sender<T>, observer: Arc<dyn Observer>) -> impl FnOnce(Result<()>) {
    move |outcome| {
        if let Err(error) = outcome {
            observer.halted(Some(error));
        }
        drop(next);
    }
}

/// Runs a thread, and then tells `ended` how it went.
fn spawn(
    name: &'static str,
    run: impl FnOnce() -> Result<()> + Send + 'static,
    ended: impl FnOnce(Result<()>) + Send + 'static,
) -> Result<()> {
    let panicked = move |_| Err(SqlError::internal(format!("the {name} panicked")));
    let watched = move || {
        ended(std::panic::catch_unwind(std::panic::AssertUnwindSafe(run)).unwrap_or_else(panicked))
    };
    std::thread::Builder::new()
        .name(name.to_owned())
        .spawn(watched)
        .map(drop)
        .map_err(SqlError::internal)
}

/// A failure below SQL, as a client sees it.
pub fn storage_error(error: Error) -> SqlError {
    let code = match error {
        Error::Unavailable(_) => SqlState::CONNECTION_FAILURE,
        Error::Fenced { .. } => SqlState::CANNOT_CONNECT_NOW,
        Error::Rejected(_)
        | Error::Refused { .. }
        | Error::Overtaken { .. }
        | Error::Recreated(_)
        | Error::Mismatch(_) => SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
        Error::Corrupt(_) => SqlState("XX001"),
        Error::Disk(_) => SqlState::IO_ERROR,
    };
    SqlError::new(code, error.to_string())
}
