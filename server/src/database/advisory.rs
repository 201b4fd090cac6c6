//! Advisory locks, which mean whatever the applications that take them agree on.
//!
//! A connection never conflicts with itself, and must release a lock as often as it took it.
//! Waiters aren't queued: every release lets them all try again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use weir_types::{Result, SqlError, SqlState};

const MAX_KEYS: usize = 100_000;

/// One bigint, or two integers.
type Key = (i64, Option<i64>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Lock {
    pub key: Key,
    pub shared: bool,
    /// It is released when the transaction ends, and only then.
    pub transactional: bool,
}

struct Hold {
    pid: i32,
    lock: Lock,
    times: u64,
}

#[derive(Default)]
struct Table {
    held: HashMap<Key, Vec<Hold>>,
    waiting: HashMap<i32, Lock>,
}

impl Table {
    fn blockers(&self, pid: i32, wanted: Lock) -> Vec<i32> {
        let holds = self.held.get(&wanted.key).into_iter().flatten();
        let conflicts = |hold: &&Hold| hold.pid != pid && !(hold.lock.shared && wanted.shared);
        holds.filter(conflicts).map(|hold| hold.pid).collect()
    }

    /// Whether those whom `pid` would wait for are waiting, directly or not, for it.
    fn closes_cycle(&self, pid: i32, wanted: Lock) -> bool {
        let (mut pending, mut seen) = (self.blockers(pid, wanted), HashSet::new());
        while let Some(other) = pending.pop() {
            if seen.insert(other)
                && let Some(&awaited) = self.waiting.get(&other)
            {
                pending.extend(self.blockers(other, awaited));
            }
        }
        seen.contains(&pid)
    }
}

#[derive(Default)]
pub struct Advisory {
    table: Mutex<Table>,
    released: watch::Sender<()>,
}

/// One connection's locks, released when this is dropped.
pub struct Locks {
    advisory: Arc<Advisory>,
    pid: i32,
    /// Whether it may hold any of the session's, and of the transaction's.
    holds: [AtomicBool; 2],
    /// The transaction's, in the order that it first took them.
    taken: Mutex<Vec<Lock>>,
}

/// Takes a connection off the list of waiters, however its wait ends.
struct Waiting<'a>(&'a Locks);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.advisory.table.lock().waiting.remove(&self.0.pid);
    }
}

impl Locks {
    pub fn new(advisory: Arc<Advisory>, pid: i32) -> Self {
        Self { advisory, pid, holds: Default::default(), taken: Mutex::default() }
    }

    fn is_mine(&self, hold: &Hold, lock: Lock) -> bool {
        hold.pid == self.pid && hold.lock == lock
    }

    pub fn has(&self, lock: Lock) -> bool {
        let table = self.advisory.table.lock();
        table.held.get(&lock.key).into_iter().flatten().any(|hold| self.is_mine(hold, lock))
    }

    pub fn try_take(&self, lock: Lock) -> Result<bool> {
        let mut table = self.advisory.table.lock();
        if !table.blockers(self.pid, lock).is_empty() {
            return Ok(false);
        }
        if table.held.len() >= MAX_KEYS && !table.held.contains_key(&lock.key) {
            return Err(SqlError::new(SqlState::OUT_OF_MEMORY, "too many advisory locks")
                .with_hint(format!("All connections together may lock {MAX_KEYS} keys.")));
        }
        let holds = table.held.entry(lock.key).or_default();
        match holds.iter().position(|hold| self.is_mine(hold, lock)) {
            // Nothing releases one of the transaction's a time at a time.
            Some(at) => holds[at].times += u64::from(!lock.transactional),
            None => {
                holds.push(Hold { pid: self.pid, lock, times: 1 });
                self.taken.lock().extend(lock.transactional.then_some(lock));
            }
        }
        self.holds[usize::from(lock.transactional)].store(true, Ordering::Relaxed);
        Ok(true)
    }

    pub async fn take(&self, lock: Lock) -> Result<()> {
        let (mut released, _waiting) = (self.advisory.released.subscribe(), Waiting(self));
        while !self.try_take(lock)? {
            self.join_waiters(lock)?;
            released.changed().await.map_err(SqlError::internal)?;
        }
        Ok(())
    }

    fn join_waiters(&self, lock: Lock) -> Result<()> {
        let mut table = self.advisory.table.lock();
        if table.closes_cycle(self.pid, lock) {
            table.waiting.remove(&self.pid);
            return Err(SqlError::new(SqlState::DEADLOCK_DETECTED, "deadlock detected")
                .with_hint("Take advisory locks in the same order everywhere."));
        }
        table.waiting.insert(self.pid, lock);
        Ok(())
    }

    /// Returns whether it was held.
    pub fn release(&self, lock: Lock) -> bool {
        let mut table = self.advisory.table.lock();
        let Some(holds) = table.held.get_mut(&lock.key) else { return false };
        let Some(hold) = holds.iter_mut().find(|hold| self.is_mine(hold, lock)) else {
            return false;
        };
        hold.times -= 1;
        holds.retain(|hold| hold.times > 0);
        if holds.is_empty() {
            table.held.remove(&lock.key);
        }
        self.advisory.released.send_replace(());
        true
    }

    pub fn transactional_count(&self) -> usize {
        self.taken.lock().len()
    }

    /// Releases all but the first `count` of the transaction's.
    pub fn keep_transactional(&self, count: usize) {
        let later: Vec<_> = self.taken.lock().drain(count..).collect();
        for lock in later {
            self.release(lock);
        }
    }

    /// The transaction's, or else the session's.
    pub fn release_all(&self, transactional: bool) {
        if transactional {
            self.taken.lock().clear();
        }
        if self.holds[usize::from(transactional)].swap(false, Ordering::Relaxed) {
            self.advisory.table.lock().held.retain(|_, holds| {
                holds.retain(|hold| {
                    hold.pid != self.pid || hold.lock.transactional != transactional
                });
                !holds.is_empty()
            });
            self.advisory.released.send_replace(());
        }
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        self.release_all(true);
        self.release_all(false);
    }
}

/// When `lock_timeout` ends a wait, for an advisory lock or for a row.
#[derive(Clone, Copy)]
pub struct LockDeadline(Option<Instant>);

impl LockDeadline {
    pub fn after(timeout: Option<Duration>) -> Self {
        Self(timeout.map(|timeout| Instant::now() + timeout))
    }

    pub async fn bound(self, wait: impl Future<Output = Result<()>>) -> Result<()> {
        let Some(deadline) = self.0 else { return wait.await };
        timeout_at(deadline, wait).await.unwrap_or_else(|_| {
            Err(SqlError::new(SqlState("55P03"), "canceling statement due to lock timeout"))
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn of_two_sharers_that_both_want_it_alone_the_second_fails() {
        let advisory = Arc::new(Advisory::default());
        let [first, second] = [1, 2].map(|pid| Locks::new(advisory.clone(), pid));
        let shared = Lock { key: (7, None), shared: true, transactional: false };
        let alone = Lock { shared: false, ..shared };
        assert!(first.try_take(shared).unwrap() && second.try_take(shared).unwrap());
        let mut waiting = Box::pin(first.take(alone));
        assert!(waiting.as_mut().now_or_never().is_none());
        let closing = second.take(alone).now_or_never().unwrap();
        assert_eq!(closing.unwrap_err().code, SqlState::DEADLOCK_DETECTED);
        drop(second);
        assert_eq!(waiting.now_or_never(), Some(Ok(())));
    }
}
