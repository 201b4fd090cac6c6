//! One subscriber's queue. It costs the commit path one push, however slow the subscriber is.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use weir_dataflow::Delta;
use weir_planner::catalog::Relation;
use weir_storage::Epoch;
use weir_types::{Field, Result, SqlError, SqlState};

/// What a queued epoch costs beyond its changes.
const EPOCH_OVERHEAD: usize = 256;
/// All backlogs together may hold this many times the limit of one.
const FULL_BACKLOGS: usize = 4;

/// The committed changes that one subscriber has yet to take.
pub struct Backlog {
    name: String,
    /// As the subscriber decodes them.
    pub(super) columns: Vec<Field>,
    pub(super) remade: Epoch,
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

/// Given each relation's backlogs, which share their bytes: the most that one may keep for now.
/// Once they hold too much together, that is an equal part for each relation that is behind.
pub(super) fn ration<'a>(relations: impl Iterator<Item = &'a Vec<Weak<Backlog>>>) -> usize {
    let (mut total, mut behind, mut room) = (0, 0, 0);
    for queues in relations {
        let sizes = queues.iter().filter_map(Weak::upgrade).map(|it| (it.bytes(), it.limit));
        if let Some((bytes @ 1.., limit)) = sizes.max() {
            (total, behind, room) = (total + bytes, behind + 1, FULL_BACKLOGS * limit);
        }
    }
    if total > room { room / behind } else { usize::MAX }
}

impl Backlog {
    pub(super) fn new(relation: &Relation, limit: usize, grace: usize) -> Self {
        let (name, columns) = (relation.name.clone(), relation.columns.clone());
        let (queue, grown, crowded) = (Mutex::default(), Notify::new(), watch::Sender::new(false));
        Self { name, columns, remade: relation.remade, limit, grace, queue, grown, crowded }
    }

    /// One epoch is always taken, however large; the limit is on what was waiting already.
    /// Like `end`, it returns whether the subscription goes on.
    pub(super) fn push(&self, epoch: Epoch, changes: &Arc<Vec<Delta>>, ration: usize) -> bool {
        let (mut queue, limit) = (self.queue.lock(), self.limit.min(ration));
        queue.overdrawn = if queue.bytes > limit { queue.overdrawn + 1 } else { 0 };
        if queue.overdrawn > self.grace {
            *queue = Queue::default();
            drop(queue);
            let message = format!("the subscription to \"{}\" fell too far behind", self.name);
            let error = SqlError::new(SqlState::CONFIGURATION_LIMIT_EXCEEDED, message)
                .with_detail(format!("Over {} KiB of changes were waiting.", limit >> 10));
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

    pub(super) fn bytes(&self) -> usize {
        self.queue.lock().bytes
    }

    fn set_crowded(&self, now: bool) {
        self.crowded.send_if_modified(|crowded| std::mem::replace(crowded, now) != now);
    }

    pub(super) fn end(&self, reason: SqlError) -> bool {
        self.queue.lock().ended = Some(reason);
        self.grown.notify_one();
        false
    }

    pub(super) fn dropped(&self) -> SqlError {
        SqlError::new(
            SqlState::UNDEFINED_TABLE,
            format!("relation \"{}\" has been dropped", self.name),
        )
    }

    pub(super) fn retyped(&self) -> SqlError {
        let message = format!("a column of \"{}\" has changed its type", self.name);
        SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
            .with_hint("Subscribe again.")
    }

    pub(super) fn replaced(&self) -> SqlError {
        let message = format!("\"{}\" has been replaced", self.name);
        SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
            .with_detail("It has other columns or another key, or too many of its rows differ.")
            .with_hint("Subscribe anew, with the snapshot.")
    }

    pub(super) fn interrupted(&self) -> SqlError {
        let message = "the subscription has ended, as the cluster has changed";
        SqlError::new(SqlState::SERIALIZATION_FAILURE, message).with_hint("Run it again.")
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
