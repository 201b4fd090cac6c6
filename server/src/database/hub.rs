//! Where committed epochs come out: the latest for readers, and each one's changes for
//! subscribers. A subscriber costs the commit path one push onto a queue, however slow it is.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Weak};

use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use weir_dataflow::{Committed, Delta, Observer};
use weir_planner::catalog::{Catalog, Relation, RelationId};
use weir_storage::Epoch;
use weir_types::{Field, Result, SqlError, SqlState};

use super::freshness::stalled;
use super::{Database, Opened};

/// What a queued epoch costs beyond its changes.
const EPOCH_OVERHEAD: usize = 256;

#[derive(Clone)]
enum Phase {
    Starting(String),
    Running(Arc<Committed>),
    Halted(SqlError),
}

impl Phase {
    fn committed(&self) -> Result<Arc<Committed>> {
        match self {
            Phase::Starting(status) => Err(starting(status)),
            Phase::Running(committed) => Ok(committed.clone()),
            Phase::Halted(reason) => Err(reason.clone()),
        }
    }
}

fn starting(status: &str) -> SqlError {
    SqlError::new(
        SqlState::CANNOT_CONNECT_NOW,
        format!("the database system is starting up: {status}"),
    )
}

/// How far the sinks' output is in their topics.
#[derive(Default)]
struct Published {
    epoch: Epoch,
    /// The queries whose output isn't, with why.
    stuck: BTreeMap<RelationId, String>,
}

pub struct Hub {
    published: watch::Sender<Published>,
    phase: watch::Sender<Phase>,
    halt: watch::Sender<Option<SqlError>>,
    /// The latest, published before anything else of its epoch.
    catalog: watch::Sender<Arc<Catalog>>,
    /// Held while an epoch is published, so that a new subscriber misses none and repeats none.
    subscribers: Mutex<HashMap<RelationId, Vec<Weak<Backlog>>>>,
}

impl Default for Hub {
    fn default() -> Self {
        let phase = watch::Sender::new(Phase::Starting("reading the manifest".to_owned()));
        let published = watch::Sender::new(Published::default());
        let (halt, catalog) = (watch::Sender::new(None), watch::Sender::new(Arc::default()));
        Self { published, phase, halt, catalog, subscribers: Mutex::default() }
    }
}

impl Hub {
    pub fn latest(&self) -> Result<Arc<Committed>> {
        self.phase.borrow().committed()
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
            Phase::Running(_) => starting("starting the workers"),
            Phase::Halted(_) => SqlError::new(
                SqlState::CANNOT_CONNECT_NOW,
                "the database system has stopped; the server's log says why",
            ),
        }
    }

    /// The database, if it is answering queries.
    pub fn ready(&self, opened: &Opened) -> Result<Arc<Database>> {
        self.latest()?;
        opened.get().cloned().ok_or_else(|| starting("starting the workers"))
    }

    /// Waits for an epoch, the present one included, for which `test` gives something.
    pub async fn until<T>(
        &self,
        mut test: impl FnMut(&Arc<Committed>) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut phases = self.phase.subscribe();
        loop {
            let committed = phases.borrow_and_update().committed()?;
            if let Some(found) = test(&committed)? {
                return Ok(found);
            }
            drop(committed);
            phases.changed().await.map_err(SqlError::internal)?;
        }
    }

    /// Waits until an epoch's output is in its topics, and returns the sinks that are stuck.
    pub async fn until_published(&self, epoch: Epoch) -> Result<BTreeMap<RelationId, String>> {
        let mut reports = self.published.subscribe();
        let report = reports.wait_for(|report| report.epoch >= epoch).await;
        Ok(report.map_err(SqlError::internal)?.stuck.clone())
    }

    /// Why a query's topic doesn't take its output, if it doesn't.
    pub fn stuck(&self, query: RelationId) -> Option<String> {
        self.published.borrow().stuck.get(&query).cloned()
    }

    /// Waits until nothing more will commit, and says why.
    pub async fn halted(&self) -> SqlError {
        match self.halt.subscribe().wait_for(Option::is_some).await.as_deref() {
            Ok(Some(reason)) => reason.clone(),
            _ => SqlError::internal("the hub is gone"),
        }
    }

    /// The present epoch, and a queue of every later change to a relation. Once over `limit`
    /// bytes are waiting, it takes `grace` more epochs before it gives up.
    pub fn subscribe(
        &self,
        relation: &Relation,
        limit: usize,
        grace: usize,
    ) -> Result<(Arc<Committed>, Arc<Backlog>)> {
        let mut subscribers = self.subscribers.lock();
        let (committed, name) = (self.latest()?, relation.name.clone());
        let (queue, grown, crowded) = (Mutex::default(), Notify::new(), watch::Sender::new(false));
        let columns = relation.columns.clone();
        let backlog = Arc::new(Backlog { name, columns, limit, grace, queue, grown, crowded });
        let relation = committed.catalog.get(relation.id).ok_or_else(|| backlog.dropped())?;
        if relation.differs_from(&backlog.columns) {
            return Err(backlog.retyped());
        }
        stalled(relation, &committed).map_or(Ok(()), Err)?;
        let queues = subscribers.entry(relation.id).or_default();
        queues.retain(|queue| queue.strong_count() > 0);
        queues.push(Arc::downgrade(&backlog));
        Ok((committed, backlog))
    }
}

impl Observer for Hub {
    fn starting(&self, status: String) {
        self.phase.send_replace(Phase::Starting(status));
    }

    fn committed(&self, committed: Committed, deltas: Vec<(RelationId, Delta)>) {
        let mut subscribers = self.subscribers.lock();
        if self.halt.borrow().is_some() {
            return;
        }
        let redefined = !Arc::ptr_eq(&self.catalog(), &committed.catalog);
        if redefined {
            self.catalog.send_replace(committed.catalog.clone());
        }
        let mut deltas = deltas.into_iter().into_group_map();
        subscribers.retain(|&id, queues| {
            let (changes, relation) = (deltas.remove(&id).map(Arc::new), committed.catalog.get(id));
            let halt = relation.and_then(|relation| stalled(relation, &committed));
            if redefined || changes.is_some() || relation.is_none() || halt.is_some() {
                queues.retain(|queue| {
                    let Some(backlog) = queue.upgrade() else { return false };
                    match (relation, &halt, &changes) {
                        (_, Some(why), _) => backlog.end(why.clone()),
                        (None, ..) => backlog.end(backlog.dropped()),
                        (Some(now), ..) if redefined && now.differs_from(&backlog.columns) => {
                            backlog.end(backlog.retyped())
                        }
                        (.., Some(changes)) => backlog.push(committed.snapshot.epoch, changes),
                        _ => true,
                    }
                });
            }
            !queues.is_empty()
        });
        self.phase.send_replace(Phase::Running(Arc::new(committed)));
    }

    fn published(&self, epoch: Epoch, stuck: BTreeMap<RelationId, String>) {
        self.published.send_replace(Published { epoch, stuck });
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

/// The committed changes that one subscriber has yet to take.
pub struct Backlog {
    name: String,
    /// As the subscriber decodes them.
    columns: Vec<Field>,
    limit: usize,
    grace: usize,
    queue: Mutex<Queue>,
    pub grown: Notify,
    /// True from when a quarter of the limit is waiting, until nothing is.
    pub crowded: watch::Sender<bool>,
}

#[derive(Default)]
struct Queue {
    epochs: VecDeque<(Epoch, Arc<Vec<Delta>>)>,
    bytes: usize,
    /// How many epochs in a row have found it over its limit.
    overdrawn: usize,
    /// Why nothing follows these epochs.
    ended: Option<SqlError>,
}

fn size(changes: &[Delta]) -> usize {
    changes.iter().map(Delta::size).sum::<usize>() + EPOCH_OVERHEAD
}

impl Backlog {
    /// One epoch is always taken, however large; the limit is on what was waiting already.
    /// Like `end`, it returns whether the subscription goes on.
    fn push(&self, epoch: Epoch, changes: &Arc<Vec<Delta>>) -> bool {
        let mut queue = self.queue.lock();
        queue.overdrawn = if queue.bytes > self.limit { queue.overdrawn + 1 } else { 0 };
        if queue.overdrawn > self.grace {
            *queue = Queue::default();
            drop(queue);
            let message = format!("the subscription to \"{}\" fell too far behind", self.name);
            let error = SqlError::new(SqlState::CONFIGURATION_LIMIT_EXCEEDED, message)
                .with_detail(format!("Over {} MiB of changes were waiting.", self.limit >> 20));
            return self.end(error.with_hint("Subscribe again, and read the rows as they come."));
        }
        queue.bytes += size(changes);
        queue.epochs.push_back((epoch, changes.clone()));
        if queue.bytes > self.limit / 4 {
            self.set_crowded(true);
        }
        self.grown.notify_one();
        true
    }

    fn set_crowded(&self, now: bool) {
        self.crowded.send_if_modified(|crowded| std::mem::replace(crowded, now) != now);
    }

    fn end(&self, reason: SqlError) -> bool {
        self.queue.lock().ended = Some(reason);
        self.grown.notify_one();
        false
    }

    fn dropped(&self) -> SqlError {
        SqlError::new(
            SqlState::UNDEFINED_TABLE,
            format!("relation \"{}\" has been dropped", self.name),
        )
    }

    fn retyped(&self) -> SqlError {
        let message = format!("a column of \"{}\" has changed its type", self.name);
        SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
            .with_hint("Subscribe again.")
    }

    pub fn pop(&self) -> Result<Option<(Epoch, Arc<Vec<Delta>>)>> {
        let mut queue = self.queue.lock();
        match queue.epochs.pop_front() {
            Some((epoch, changes)) => {
                queue.bytes -= size(&changes);
                if queue.epochs.is_empty() {
                    self.set_crowded(false);
                }
                Ok(Some((epoch, changes)))
            }
            None => queue.ended.clone().map_or(Ok(None), Err),
        }
    }
}
