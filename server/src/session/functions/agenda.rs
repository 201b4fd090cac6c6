//! What a statement's functions have asked for and can't do themselves.
//!
//! An expression is computed a batch at a time, on a thread that must not block. So a function
//! that waits only notes a step here, and the statement works the steps off, in order, before it
//! passes the batch on. That wait can be interrupted like any other.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use weir_types::{Result, SqlError, SqlState};

use super::configuration::Draft;
use crate::database::{Lock, LockDeadline, Locks};

const MAX_STEPS: usize = 100_000;

#[derive(Clone, Copy)]
pub enum Step {
    Sleep(Duration),
    /// With the `lock_timeout`.
    Take(Lock, Option<Duration>),
    Release(Lock),
    ReleaseAll,
}

#[derive(Default)]
struct Notes {
    steps: VecDeque<Step>,
    /// The statement calls a function for its effect.
    acts: bool,
    draft: Option<Arc<Mutex<Draft>>>,
}

pub struct Agenda {
    pub locks: Locks,
    notes: Mutex<Notes>,
}

impl Agenda {
    pub fn new(locks: Locks) -> Self {
        Self { locks, notes: Mutex::default() }
    }

    /// Forgets what a statement that failed, or was only described, has left.
    pub fn clear(&self) {
        *self.notes.lock() = Notes::default();
    }

    /// For a call that is being bound.
    pub(super) fn for_call(self: &Arc<Self>) -> Arc<Self> {
        self.notes.lock().acts = true;
        self.clone()
    }

    pub fn acts(&self) -> bool {
        self.notes.lock().acts
    }

    pub(super) fn draft(&self) -> Option<Arc<Mutex<Draft>>> {
        self.notes.lock().draft.clone()
    }

    pub(super) fn keep_draft(&self, draft: Arc<Mutex<Draft>>) {
        self.notes.lock().draft = Some(draft);
    }

    pub(super) fn is_idle(&self) -> bool {
        self.notes.lock().steps.is_empty()
    }

    pub(super) fn will_take(&self, lock: Lock) -> bool {
        let takes = |step: &Step| matches!(step, Step::Take(other, _) if *other == lock);
        self.notes.lock().steps.iter().any(takes)
    }

    pub(super) fn add(&self, step: Step) -> Result<()> {
        let mut notes = self.notes.lock();
        if notes.steps.len() >= MAX_STEPS {
            let message = "the statement sleeps or waits for locks too often";
            return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        notes.steps.push_back(step);
        Ok(())
    }

    fn next_step(&self) -> Option<Step> {
        self.notes.lock().steps.pop_front()
    }

    pub async fn work_off(&self) -> Result<()> {
        while let Some(step) = self.next_step() {
            match step {
                Step::Sleep(length) => tokio::select! {
                    () = tokio::time::sleep(length) => {}
                    reason = self.locks.lost() => return Err(reason),
                },
                Step::Take(lock, timeout) => {
                    LockDeadline::after(timeout).bound(self.locks.take(lock)).await?
                }
                Step::Release(lock) => {
                    self.locks.release(lock);
                }
                Step::ReleaseAll => self.locks.release_all(false),
            }
        }
        self.locks.check()
    }
}
