//! Where committed epochs come out: the latest for readers, and each one's changes for
//! subscribers. A subscriber costs the commit path one push onto a queue, however slow it is.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use weir_dataflow::{Committed, Delta, Observer};
use weir_planner::catalog::{Relation, RelationId};
use weir_storage::Epoch;
use weir_types::{Result, SqlError, SqlState};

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

pub struct Hub {
    phase: watch::Sender<Phase>,
    halt: watch::Sender<Option<SqlError>>,
    /// Held while an epoch is published, so that a new subscriber misses none and repeats none.
    subscribers: Mutex<HashMap<RelationId, Vec<Weak<Backlog>>>>,
}

impl Default for Hub {
    fn default() -> Self {
        let phase = watch::Sender::new(Phase::Starting("reading the manifest".to_owned()));
        Self { phase, halt: watch::Sender::new(None), subscribers: Mutex::default() }
    }
}

impl Hub {
    pub fn latest(&self) -> Result<Arc<Committed>> {
        self.phase.borrow().committed()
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

    /// Waits until nothing more will commit, and says why.
    pub async fn halted(&self) -> SqlError {
        match self.halt.subscribe().wait_for(Option::is_some).await.as_deref() {
            Ok(Some(reason)) => reason.clone(),
            _ => SqlError::internal("the hub is gone"),
        }
    }

    /// The present epoch, and a queue of every later change to a relation.
    pub fn subscribe(
        &self,
        relation: &Relation,
        limit: usize,
    ) -> Result<(Arc<Committed>, Arc<Backlog>)> {
        let mut subscribers = self.subscribers.lock();
        let (committed, name) = (self.latest()?, relation.name.clone());
        let backlog = Arc::new(Backlog {
            name,
            limit,
            queue: Mutex::new(Ok(Queue::default())),
            grown: Notify::new(),
        });
        committed.catalog.get(relation.id).ok_or_else(|| backlog.dropped())?;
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
        let mut deltas = deltas.into_iter().into_group_map();
        subscribers.retain(|&id, queues| {
            let (changes, exists) =
                (deltas.remove(&id).map(Arc::new), committed.catalog.get(id).is_some());
            if changes.is_some() || !exists {
                queues.retain(|queue| {
                    let Some(backlog) = queue.upgrade() else { return false };
                    match &changes {
                        Some(changes) => backlog.push(committed.snapshot.epoch, changes),
                        None => backlog.end(backlog.dropped()),
                    }
                    exists
                });
            }
            !queues.is_empty()
        });
        self.phase.send_replace(Phase::Running(Arc::new(committed)));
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
    limit: usize,
    queue: Mutex<Result<Queue>>,
    pub grown: Notify,
}

#[derive(Default)]
struct Queue {
    epochs: VecDeque<(Epoch, Arc<Vec<Delta>>)>,
    bytes: usize,
}

fn size(changes: &[Delta]) -> usize {
    changes.iter().map(Delta::size).sum::<usize>() + EPOCH_OVERHEAD
}

impl Backlog {
    /// One epoch is always taken, however large; the limit is on what was waiting already.
    fn push(&self, epoch: Epoch, changes: &Arc<Vec<Delta>>) {
        let mut guard = self.queue.lock();
        match &mut *guard {
            Ok(queue) if queue.bytes > self.limit => {
                let message = format!("the subscription to \"{}\" fell too far behind", self.name);
                let error = SqlError::new(SqlState::CONFIGURATION_LIMIT_EXCEEDED, message)
                    .with_detail(format!(
                        "Over {} MiB of changes were waiting to be read.",
                        self.limit >> 20
                    ));
                *guard = Err(error.with_hint("Subscribe again, and read the rows as they come."));
            }
            Ok(queue) => {
                queue.bytes += size(changes);
                queue.epochs.push_back((epoch, changes.clone()));
            }
            Err(_) => {}
        }
        self.grown.notify_one();
    }

    fn end(&self, reason: SqlError) {
        *self.queue.lock() = Err(reason);
        self.grown.notify_one();
    }

    pub fn dropped(&self) -> SqlError {
        SqlError::new(
            SqlState::UNDEFINED_TABLE,
            format!("relation \"{}\" has been dropped", self.name),
        )
    }

    pub fn pop(&self) -> Result<Option<(Epoch, Arc<Vec<Delta>>)>> {
        let mut guard = self.queue.lock();
        let queue = guard.as_mut().map_err(|reason| reason.clone())?;
        Ok(queue.epochs.pop_front().inspect(|(_, changes)| queue.bytes -= size(changes)))
    }
}
