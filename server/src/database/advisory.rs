//! Advisory locks, which mean whatever the applications that take them agree on.
//!
//! A connection never conflicts with itself, and must release a lock as often as it took it.
//! Only a waiter that could have its lock now goes before later ones.
//!
//! Locks are lost with their formation. Another connection could have one before its holder took it
//! again, so the holder's connection ends instead.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};
use weir_types::{Result, SqlError, SqlState};

use super::Hub;
use super::locking::{Account, Bell, Holder, Office, patiently};

const MAX_KEYS: usize = 100_000;

/// One bigint, or two integers.
type Key = (i64, Option<i64>);

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lock {
    pub key: Key,
    pub shared: bool,
    /// It is released when the transaction ends, and only then.
    pub transactional: bool,
}

impl Lock {
    fn excludes(self, other: Lock) -> bool {
        self.key == other.key && !(self.shared && other.shared)
    }
}

pub struct Advisory {
    held: HashMap<Key, Vec<(Holder, Lock)>>,
    /// Oldest first.
    waiting: Vec<(Holder, Lock)>,
    bell: Arc<Bell>,
}

impl Advisory {
    pub fn new(bell: Arc<Bell>) -> Self {
        Self { held: HashMap::new(), waiting: Vec::new(), bell }
    }

    fn blockers(&self, holder: Holder, wanted: Lock) -> Vec<Holder> {
        let holds = self.held.get(&wanted.key).into_iter().flatten();
        holds.filter(|it| it.0 != holder && it.1.excludes(wanted)).map(|it| it.0).collect()
    }

    /// It is kept for an older waiter, or the coordinator's node would always be first.
    fn is_free(&self, holder: Holder, wanted: Lock) -> bool {
        let mut older = self.waiting.iter().take_while(|it| it.0 != holder);
        self.blockers(holder, wanted).is_empty()
            && !older.any(|it| it.1.excludes(wanted) && self.blockers(it.0, it.1).is_empty())
    }

    /// Whether those whom `holder` would wait for are waiting, directly or not, for it.
    fn closes_cycle(&self, holder: Holder, wanted: Lock) -> bool {
        let (mut pending, mut seen) = (self.blockers(holder, wanted), HashSet::new());
        while let Some(other) = pending.pop() {
            if seen.insert(other)
                && let Some(&(_, awaited)) = self.waiting.iter().find(|it| it.0 == other)
            {
                pending.extend(self.blockers(other, awaited));
            }
        }
        seen.contains(&holder)
    }

    /// Returns whether it got the lock, which it didn't have. If not, it joins the waiters if it
    /// `waits`, unless that would close a cycle.
    pub fn take_lock(&mut self, holder: Holder, lock: Lock, waits: bool) -> Result<bool> {
        let is_waiting = self.waiting.iter().any(|it| it.0 == holder);
        if !self.is_free(holder, lock) {
            if waits && self.closes_cycle(holder, lock) {
                self.forgo_lock(holder)?;
                return Err(SqlError::new(SqlState::DEADLOCK_DETECTED, "deadlock detected")
                    .with_hint("Take advisory locks in the same order everywhere."));
            }
            self.waiting.extend((waits && !is_waiting).then_some((holder, lock)));
            return Ok(false);
        }
        if self.held.len() >= MAX_KEYS && !self.held.contains_key(&lock.key) {
            return Err(SqlError::new(SqlState::OUT_OF_MEMORY, "too many advisory locks")
                .with_hint(format!("All connections together may lock {MAX_KEYS} keys.")));
        }
        self.held.entry(lock.key).or_default().push((holder, lock));
        if waits && is_waiting {
            self.forgo_lock(holder)?;
        }
        Ok(true)
    }

    pub fn release_locks(&mut self, holder: Holder, locks: Vec<Lock>) -> Result<()> {
        for lock in locks {
            let Some(holds) = self.held.get_mut(&lock.key) else { continue };
            holds.retain(|hold| *hold != (holder, lock));
            if holds.is_empty() {
                self.held.remove(&lock.key);
            }
        }
        self.wake();
        Ok(())
    }

    pub fn forgo_lock(&mut self, waiter: Holder) -> Result<()> {
        self.waiting.retain(|it| it.0 != waiter);
        self.wake();
        Ok(())
    }

    fn wake(&self) {
        if self.waiting.iter().any(|it| self.blockers(it.0, it.1).is_empty()) {
            self.bell.ring();
        }
    }
}

/// One connection's locks, released when this is dropped.
pub struct Locks {
    hub: Arc<Hub>,
    own: Mutex<Own>,
}

#[derive(Default)]
struct Own {
    account: Option<Account>,
    /// How often it has taken each.
    times: HashMap<Lock, u64>,
    /// The transaction's, in the order that it first took them.
    taken: Vec<Lock>,
}

impl Own {
    fn release(&mut self, locks: Vec<Lock>) {
        for lock in &locks {
            self.times.remove(lock);
        }
        if let Some(Account { office, holder }) = &self.account
            && !locks.is_empty()
        {
            // A call fails only with its formation, and the locks go with that.
            let _ = office.release_locks(*holder, locks);
        }
    }
}

fn loss(cause: SqlError) -> SqlError {
    let message = "terminating connection because its advisory locks have been lost";
    SqlError::new(SqlState::ADMIN_SHUTDOWN, message)
        .with_detail(format!("They last only while the cluster's nodes stay the same: {cause}."))
        .with_hint("Connect again, and take them again.")
}

impl Locks {
    pub fn new(hub: Arc<Hub>) -> Self {
        Self { hub, own: Mutex::default() }
    }

    /// Where its locks are, if it has any.
    fn office(&self) -> Option<Arc<Office>> {
        let own = self.own.lock();
        own.account.as_ref().filter(|_| !own.times.is_empty()).map(|it| it.office.clone())
    }

    /// Fails, with an error that ends the connection, if it has lost any.
    pub fn check(&self) -> Result<()> {
        self.office().map_or(Ok(()), |office| office.check().map_err(loss))
    }

    /// Waits until those that it has now are lost.
    pub async fn lost(&self) -> SqlError {
        match self.office() {
            Some(office) => loss(office.ended().await),
            None => std::future::pending().await,
        }
    }

    fn account(&self) -> Result<Account> {
        // In this order, as the check passes only if the locks are at this office.
        let office = self.hub.office();
        self.check()?;
        let (office, mut own) = (office?, self.own.lock());
        own.account.take_if(|account| !Arc::ptr_eq(&account.office, &office));
        Ok(own.account.get_or_insert_with(|| Account::new(office)).clone())
    }

    pub fn has(&self, lock: Lock) -> bool {
        self.own.lock().times.contains_key(&lock)
    }

    fn attempt(&self, account: &Account, lock: Lock, waits: bool) -> Result<bool> {
        let mut own = self.own.lock();
        if let Some(times) = own.times.get_mut(&lock) {
            // Nothing releases one of the transaction's a time at a time.
            *times += u64::from(!lock.transactional);
        } else if account.office.take_lock(account.holder, lock, waits)? {
            own.times.insert(lock, 1);
            own.taken.extend(lock.transactional.then_some(lock));
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    pub fn try_take(&self, lock: Lock) -> Result<bool> {
        self.attempt(&self.account()?, lock, false)
    }

    /// If it has no others, the wait goes on in the next formation.
    pub async fn take(&self, lock: Lock) -> Result<()> {
        loop {
            let account = patiently(|| std::future::ready(self.account())).await?;
            let attempt = || self.attempt(&account, lock, true).map(|got| got.then_some(()));
            match account.until(attempt, Office::forgo_lock).await {
                Err(error) if error.code == SqlState::SERIALIZATION_FAILURE => {}
                outcome => return outcome,
            }
        }
    }

    /// Returns whether it was held.
    pub fn release(&self, lock: Lock) -> bool {
        let mut own = self.own.lock();
        let Some(times) = own.times.get_mut(&lock) else { return false };
        *times -= 1;
        if *times == 0 {
            own.release(vec![lock]);
        }
        true
    }

    pub fn transactional_count(&self) -> usize {
        self.own.lock().taken.len()
    }

    /// Releases all but the first `count` of the transaction's.
    pub fn keep_transactional(&self, count: usize) {
        let mut own = self.own.lock();
        let later = own.taken.split_off(count);
        own.release(later);
    }

    /// The transaction's, or else the session's.
    pub fn release_all(&self, transactional: bool) {
        if transactional {
            return self.keep_transactional(0);
        }
        let mut own = self.own.lock();
        let locks = own.times.keys().copied().filter(|lock| !lock.transactional).collect();
        own.release(locks);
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
    use super::*;

    const FIRST: Holder = (0, 0);
    const SECOND: Holder = (1, 0);
    const SHARED: Lock = Lock { key: (7, None), shared: true, transactional: false };
    const ALONE: Lock = Lock { shared: false, ..SHARED };

    #[test]
    fn of_two_sharers_that_both_want_it_alone_the_second_fails() {
        let mut advisory = Advisory::new(Arc::default());
        assert_eq!(advisory.take_lock(FIRST, SHARED, false), Ok(true));
        assert_eq!(advisory.take_lock(SECOND, SHARED, false), Ok(true));
        assert_eq!(advisory.take_lock(FIRST, ALONE, true), Ok(false));
        let closing = advisory.take_lock(SECOND, ALONE, true);
        assert_eq!(closing.unwrap_err().code, SqlState::DEADLOCK_DETECTED);
        let bell = advisory.bell.subscribe();
        advisory.release_locks(SECOND, vec![SHARED]).unwrap();
        assert!(bell.has_changed().unwrap());
        assert_eq!(advisory.take_lock(FIRST, ALONE, true), Ok(true));
    }

    #[test]
    fn a_holder_cannot_take_its_lock_back_before_a_waiter() {
        let mut advisory = Advisory::new(Arc::default());
        assert_eq!(advisory.take_lock(FIRST, ALONE, true), Ok(true));
        assert_eq!(advisory.take_lock(SECOND, ALONE, true), Ok(false));
        advisory.release_locks(FIRST, vec![ALONE]).unwrap();
        assert_eq!(advisory.take_lock(FIRST, ALONE, true), Ok(false));
        assert_eq!(advisory.take_lock(SECOND, ALONE, true), Ok(true));
    }
}
