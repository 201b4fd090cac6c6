//! Where committed epochs come out: the latest for readers, and each one's changes for
//! subscribers.
//!
//! In a cluster there are gaps between formations, in which no epoch is known to be the latest. A
//! reader waits those out, up to a limit. A subscription ends with its formation, since epochs may
//! have committed whose changes this node never got.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::watch;
use weir_dataflow::{Committed, Delta, Measure, Observer, Peers, storage_error};
use weir_planner::catalog::{Catalog, Kind, Relation, RelationId};
use weir_storage::journal::Generation;
use weir_storage::{Epoch, Snapshot};
use weir_types::{Result, SqlError, SqlState};

use super::freshness::stalled;
use super::locking::Locking;
use super::{Backlog, Database, Opened, backlog, remote};
use crate::metrics::TALLIES;

/// How long a statement waits for the next formation.
const PATIENCE: Duration = Duration::from_secs(20);
/// How often it looks meanwhile. Nothing says when a silent node has answered after all.
pub(super) const POLL: Duration = Duration::from_millis(20);

enum Phase {
    Starting(String),
    Running(Arc<Committed>),
    Reforming(SqlError),
    Halted(SqlError),
}

fn starting(status: &str) -> SqlError {
    SqlError::new(
        SqlState::CANNOT_CONNECT_NOW,
        format!("the database system is starting up: {status}"),
    )
}

fn passing(error: SqlError) -> SqlError {
    error.with_hint("Run the transaction again, here or on another node.")
}

/// Fails with 40001 if a formation is over, or may be.
pub fn check_formation(peers: &Peers) -> Result<()> {
    peers.check_current().map_err(|error| passing(storage_error(error)))
}

/// Whether this node has all of a relation's changes in an epoch. A stream's are in its topic.
fn is_followed(relation: &Relation, followed: Option<&Vec<RelationId>>) -> bool {
    matches!(relation.kind, Kind::Stream(_))
        || followed.is_none_or(|ids| ids.contains(&relation.id))
}

#[derive(Default)]
struct Subscribers {
    queues: HashMap<RelationId, Vec<Weak<Backlog>>>,
    /// The relations of the subscriptions that have yet to start.
    awaited: Vec<Weak<RelationId>>,
    /// What the engine was last told is watched, which it will follow in the next epoch.
    told: Option<Vec<RelationId>>,
    generation: Generation,
}

impl Subscribers {
    fn interrupt(&mut self) {
        for backlog in self.queues.drain().flat_map(|entry| entry.1).filter_map(|it| it.upgrade()) {
            backlog.end(backlog.interrupted());
        }
    }
}

/// How far the sinks' output is in their topics.
#[derive(Default)]
struct Published {
    epoch: Epoch,
    /// The queries whose output isn't, with why.
    stuck: BTreeMap<RelationId, String>,
}

pub struct Hub {
    pub locking: Locking,
    published: watch::Sender<Published>,
    phase: watch::Sender<Phase>,
    halt: watch::Sender<Option<SqlError>>,
    /// The latest, published before anything else of its epoch.
    catalog: watch::Sender<Arc<Catalog>>,
    /// Held while an epoch is published, so that a new subscriber misses none and repeats none.
    subscribers: Mutex<Subscribers>,
}

impl Default for Hub {
    fn default() -> Self {
        let phase = watch::Sender::new(Phase::Starting("reading the manifest".to_owned()));
        let published = watch::Sender::new(Published::default());
        let (halt, catalog) = (watch::Sender::new(None), watch::Sender::new(Arc::default()));
        let (locking, subscribers) = Default::default();
        Self { locking, published, phase, halt, catalog, subscribers }
    }
}

impl Hub {
    /// Fails with 40001 between formations.
    pub fn latest(&self) -> Result<Arc<Committed>> {
        match &*self.phase.borrow() {
            Phase::Starting(status) => Err(starting(status)),
            Phase::Running(at) => check_formation(&at.peers).map(|()| at.clone()),
            Phase::Reforming(reason) | Phase::Halted(reason) => Err(reason.clone()),
        }
    }

    /// As `latest`, but it waits a while for the next formation.
    pub async fn current(&self) -> Result<Arc<Committed>> {
        let mut deadline = None;
        loop {
            match self.latest() {
                Err(error)
                    if error.code == SqlState::SERIALIZATION_FAILURE
                        && *deadline.get_or_insert(Instant::now() + PATIENCE) > Instant::now() => {}
                outcome => return outcome,
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// What says who may do what. It means nothing until the database has recovered.
    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.borrow().clone()
    }

    pub fn catalogs(&self) -> watch::Receiver<Arc<Catalog>> {
        self.catalog.subscribe()
    }

    /// Why it isn't answering queries, without the brokers and hosts that the full reason names.
    pub fn public_refusal(&self) -> SqlError {
        match &*self.phase.borrow() {
            Phase::Starting(status) if status.starts_with("restoring") => starting(status),
            Phase::Starting(status) => starting(status.split(':').next().unwrap_or_default()),
            Phase::Running(at) if at.peers.check_current().is_ok() => {
                starting("starting the workers")
            }
            Phase::Running(_) | Phase::Reforming(_) => SqlError::new(
                SqlState::CANNOT_CONNECT_NOW,
                "the database system is not accepting connections: the cluster is changing",
            ),
            Phase::Halted(_) => SqlError::new(
                SqlState::CANNOT_CONNECT_NOW,
                "the database system has stopped; the server's log says why",
            ),
        }
    }

    /// The database, if it is answering queries.
    pub fn ready(&self, opened: &Opened) -> Result<Arc<Database>> {
        self.latest().map_err(|error| match error.code {
            SqlState::SERIALIZATION_FAILURE => {
                let message = format!("the database system is not accepting connections: {error}");
                SqlError::new(SqlState::CANNOT_CONNECT_NOW, message)
                    .with_hint("Connect again, here or to another node.")
            }
            _ => error,
        })?;
        opened.get().cloned().ok_or_else(|| starting("starting the workers"))
    }

    /// Waits for an epoch, the present one included, for which `test` gives something. It goes on
    /// from one formation to the next, unless the gap is too long.
    pub async fn until<T>(
        &self,
        mut test: impl FnMut(&Arc<Committed>) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut phases = self.phase.subscribe();
        loop {
            phases.mark_unchanged();
            let committed = self.current().await?;
            if let Some(found) = test(&committed)? {
                return Ok(found);
            }
            drop(committed);
            phases.changed().await.map_err(SqlError::internal)?;
        }
    }

    /// Waits until the node has halted, or been without a formation for too long.
    pub(super) async fn lost(&self) -> SqlError {
        let Err(error) = self.until(|_| Ok(None::<Infallible>)).await;
        error
    }

    /// Waits until an epoch's output is in its topics, and returns the sinks that are stuck.
    pub async fn until_published(&self, epoch: Epoch) -> Result<BTreeMap<RelationId, String>> {
        let mut reports = self.published.subscribe();
        let reported = async {
            let report = reports.wait_for(|report| report.epoch >= epoch).await;
            report.map(|report| report.stuck.clone()).map_err(SqlError::internal)
        };
        tokio::select! {
            biased;
            stuck = reported => stuck,
            error = self.lost() => Err(error),
        }
    }

    /// Why a query's topic doesn't take its output, if it doesn't.
    pub fn stuck(&self, query: RelationId) -> Option<String> {
        self.published.borrow().stuck.get(&query).cloned()
    }

    /// How many subscribers there are, and the bytes that wait for them. A relation's share those.
    pub fn backlogs(&self) -> (usize, usize) {
        let (mut count, mut bytes) = (0, 0);
        for queues in self.subscribers.lock().queues.values() {
            let sizes = queues.iter().filter_map(Weak::upgrade).map(|it| it.bytes()).collect_vec();
            count += sizes.len();
            bytes += sizes.into_iter().max().unwrap_or(0);
        }
        (count, bytes)
    }

    /// Waits until nothing more will commit, and says why.
    pub async fn halted(&self) -> SqlError {
        match self.halt.subscribe().wait_for(Option::is_some).await.as_deref() {
            Ok(Some(reason)) => reason.clone(),
            _ => SqlError::internal("the hub is gone"),
        }
    }

    /// Has the engine follow a relation, for as long as the result is kept.
    fn watch(&self, id: RelationId) -> Arc<RelationId> {
        let (watched, mut subscribers) = (Arc::new(id), self.subscribers.lock());
        subscribers.awaited.retain(|other| other.strong_count() > 0);
        subscribers.awaited.push(Arc::downgrade(&watched));
        watched
    }

    /// `None` unless this node is sure to get all of the relation's changes from now on.
    fn subscribe(
        &self,
        relation: &Relation,
        limit: usize,
        grace: usize,
    ) -> Result<Option<(Arc<Committed>, Arc<Backlog>)>> {
        let mut subscribers = self.subscribers.lock();
        let (committed, backlog) = (self.latest()?, Arc::new(Backlog::new(relation, limit, grace)));
        let relation = committed.catalog.get(relation.id).ok_or_else(|| backlog.dropped())?;
        if relation.remade != backlog.remade {
            return Err(backlog.replaced());
        }
        if relation.differs_from(&backlog.columns) {
            return Err(backlog.retyped());
        }
        stalled(relation, &committed).map_or(Ok(()), Err)?;
        // It may have been followed for an earlier subscriber, and given up since.
        let lists = [committed.followed.as_ref(), subscribers.told.as_ref()];
        if lists[0].is_some() && !lists.into_iter().all(|ids| is_followed(relation, ids)) {
            return Ok(None);
        }
        let queues = subscribers.queues.entry(relation.id).or_default();
        queues.retain(|queue| queue.strong_count() > 0);
        queues.push(Arc::downgrade(&backlog));
        Ok(Some((committed, backlog)))
    }
}

impl Observer for Hub {
    fn starting(&self, status: String) {
        self.phase.send_modify(|phase| match phase {
            Phase::Starting(old) => *old = status,
            Phase::Reforming(reason) => {
                *reason = reason.clone().with_detail(format!("This node is {status}."))
            }
            // If its formation is over, readers are refused already.
            Phase::Running(_) | Phase::Halted(_) => {}
        });
    }

    fn measured(&self, measure: Measure) {
        TALLIES.measure(measure);
    }

    fn committed(&self, committed: Committed, deltas: Vec<(RelationId, Delta)>) {
        let mut subscribers = self.subscribers.lock();
        if self.halt.borrow().is_some() {
            return;
        }
        let generation = committed.peers.roster.generation;
        if std::mem::replace(&mut subscribers.generation, generation) != generation {
            subscribers.interrupt();
        }
        let redefined = !Arc::ptr_eq(&self.catalog(), &committed.catalog);
        if redefined {
            self.catalog.send_replace(committed.catalog.clone());
        }
        let mut deltas = deltas.into_iter().into_group_map();
        let ration = backlog::ration(subscribers.queues.values());
        subscribers.queues.retain(|&id, queues| {
            let (changes, relation) = (deltas.remove(&id).map(Arc::new), committed.catalog.get(id));
            let halt = relation.and_then(|relation| stalled(relation, &committed));
            let is_whole = relation.is_some_and(|it| is_followed(it, committed.followed.as_ref()));
            if redefined || changes.is_some() || !is_whole || halt.is_some() {
                queues.retain(|queue| {
                    let Some(backlog) = queue.upgrade() else { return false };
                    match (relation, &halt, &changes) {
                        (_, Some(why), _) => backlog.end(why.clone()),
                        (None, ..) => backlog.end(backlog.dropped()),
                        _ if !is_whole => backlog.end(backlog.interrupted()),
                        (Some(now), ..) if now.remade != backlog.remade => {
                            backlog.end(backlog.replaced())
                        }
                        (Some(now), ..) if redefined && now.differs_from(&backlog.columns) => {
                            backlog.end(backlog.retyped())
                        }
                        (.., Some(changes)) => {
                            backlog.push(committed.snapshot.epoch, changes, ration)
                        }
                        _ => true,
                    }
                });
            }
            !queues.is_empty()
        });
        self.phase.send_replace(Phase::Running(Arc::new(committed)));
    }

    fn published(&self, epoch: Epoch, stuck: BTreeMap<RelationId, String>) {
        // An earlier formation's last word may come late.
        self.published.send_modify(|last| {
            if epoch >= last.epoch {
                *last = Published { epoch, stuck };
            }
        });
    }

    fn reforming(&self, reason: SqlError) {
        let mut subscribers = self.subscribers.lock();
        if self.halt.borrow().is_none() {
            subscribers.interrupt();
            self.phase.send_replace(Phase::Reforming(passing(reason)));
        }
    }

    fn watched(&self) -> Vec<RelationId> {
        let Subscribers { queues, awaited, told, .. } = &mut *self.subscribers.lock();
        queues.retain(|_, queues| queues.iter().any(|queue| queue.strong_count() > 0));
        let awaited = awaited.iter().filter_map(Weak::upgrade).map(|id| *id);
        told.insert(queues.keys().copied().chain(awaited).sorted().dedup().collect()).clone()
    }

    fn serve(&self, peers: &Arc<Peers>, at: Option<Snapshot>, request: &[u8]) -> Vec<u8> {
        remote::serve(self, peers, at, request)
    }

    fn halted(&self, reason: Option<SqlError>) {
        let _publishing = self.subscribers.lock();
        let reason = reason.unwrap_or_else(|| {
            SqlError::new(
                SqlState::ADMIN_SHUTDOWN,
                "terminating connection: the server is stopping",
            )
        });
        // A failure is followed by the orderly end of the other threads, which says less.
        if self.halt.borrow().is_none() {
            self.phase.send_replace(Phase::Halted(reason.clone()));
            self.halt.send_replace(Some(reason));
        }
    }
}

impl Database {
    /// The present epoch, and a queue of every later change to a relation. Once too much is
    /// waiting, it takes `grace` more epochs before it gives up.
    pub async fn subscribe(
        &self,
        relation: &Relation,
        grace: usize,
    ) -> Result<(Arc<Committed>, Arc<Backlog>)> {
        let _watched = self.hub.watch(relation.id);
        let start = || self.hub.subscribe(relation, self.backlog_bytes, grace);
        if self.is_replica {
            return self.hub.until(|_| start()).await;
        }
        loop {
            if let Some(started) = start()? {
                return Ok(started);
            }
            // One epoch tells the other nodes what is watched, and the next brings its changes.
            self.tick().await?;
        }
    }
}
