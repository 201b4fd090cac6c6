//! The keys of plain tables that uncommitted transactions have written.
//!
//! A key is held from the statement that writes it until its commit can be read on every node. So a
//! holder that finds the key unchanged in the latest epoch knows that it stays so, and its commit
//! can't fail. Writers of different keys never wait for each other, and share epochs.
//!
//! Keys are lost with their formation, so a commit names that, and no other takes it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use weir_planner::catalog::RelationId;
use weir_storage::journal::Generation;
use weir_types::{Result, SqlError, SqlState};

use super::locking::{Account, Bell, Holder, Office, reformed};

pub type Key = (RelationId, Vec<u8>);

pub struct Claims {
    holders: HashMap<Key, Holder>,
    /// Each waiting transaction and a key in its way, oldest first. It never has a cycle.
    waiting: Vec<(Holder, Key)>,
    bell: Arc<Bell>,
}

impl Claims {
    pub fn new(bell: Arc<Bell>) -> Self {
        Self { holders: HashMap::new(), waiting: Vec::new(), bell }
    }

    fn place(&self, waiter: Holder) -> Option<usize> {
        self.waiting.iter().position(|entry| entry.0 == waiter)
    }

    /// A free key is kept for an older waiter, or the coordinator's node would always be first.
    fn obstacle(&self, holder: Holder, keys: &[Key]) -> Option<usize> {
        let is_taken = |key: &Key| self.holders.get(key).is_some_and(|&other| other != holder);
        keys.iter().position(is_taken).or_else(|| {
            let older = self.waiting.iter().take_while(|entry| entry.0 != holder);
            let kept: HashSet<&Key> = older
                .map(|entry| &entry.1)
                .filter(|key| !self.holders.contains_key(*key))
                .collect();
            keys.iter().position(|key| kept.contains(key))
        })
    }

    /// Takes all of `keys` or none, and returns those that `holder` didn't have. With none, it joins
    /// the waiters if it `waits`, unless that would close a cycle.
    pub fn take_keys(
        &mut self,
        holder: Holder,
        mut keys: Vec<Key>,
        waits: bool,
    ) -> Result<Option<Vec<Key>>> {
        if let Some(at) = self.obstacle(holder, &keys) {
            if waits {
                self.join_waiters(holder, keys.swap_remove(at))?;
            }
            return Ok(None);
        }
        self.waiting.retain(|entry| entry.0 != holder);
        keys.retain(|key| self.holders.insert(key.clone(), holder).is_none());
        Ok(Some(keys))
    }

    fn join_waiters(&mut self, waiter: Holder, key: Key) -> Result<()> {
        let awaited =
            |&other: &Holder| self.holders.get(&self.waiting[self.place(other)?].1).copied();
        if std::iter::successors(self.holders.get(&key).copied(), awaited).any(|it| it == waiter) {
            return Err(SqlError::new(SqlState::DEADLOCK_DETECTED, "deadlock detected")
                .with_hint("Run the statements again."));
        }
        match self.place(waiter) {
            None => self.waiting.push((waiter, key)),
            Some(at) if self.waiting[at].1 == key => {}
            Some(at) => {
                self.waiting[at].1 = key;
                self.wake();
            }
        }
        Ok(())
    }

    pub fn release_keys(&mut self, keys: Vec<Key>) -> Result<()> {
        for key in &keys {
            self.holders.remove(key);
        }
        self.wake();
        Ok(())
    }

    pub fn forgo_keys(&mut self, waiter: Holder) -> Result<()> {
        self.waiting.retain(|entry| entry.0 != waiter);
        self.wake();
        Ok(())
    }

    fn wake(&self) {
        if self.waiting.iter().any(|entry| !self.holders.contains_key(&entry.1)) {
            self.bell.ring();
        }
    }
}

/// Keys of one transaction, released when this is dropped.
#[derive(Default)]
pub struct Held {
    /// From its first write to a plain table, whether or not that needs a key.
    account: Option<Account>,
    keys: Vec<Key>,
}

impl Held {
    /// Waits until no other connection, to any node, has the turn of this name.
    pub async fn turn(office: &Arc<Office>, name: &str) -> Result<Self> {
        let mut held = Self::default();
        held.wait_for(office, vec![(RelationId::NEW, name.as_bytes().to_vec())]).await?;
        Ok(held)
    }

    /// Whether it has written in another formation.
    pub fn predates(&self, office: &Office) -> bool {
        self.generation().is_some_and(|own| own != office.generation())
    }

    pub fn generation(&self) -> Option<Generation> {
        self.account.as_ref().map(|account| account.office.generation())
    }

    /// Fails if its formation is over.
    pub fn check(&self) -> Result<()> {
        self.account.as_ref().map_or(Ok(()), |account| account.office.check())
    }

    fn account(&mut self, office: &Arc<Office>) -> Result<Account> {
        if self.predates(office) {
            return Err(reformed());
        }
        Ok(self.account.get_or_insert_with(|| Account::new(office.clone())).clone())
    }

    /// Takes those of `keys` that this transaction doesn't hold, all or none.
    pub fn try_more(&mut self, office: &Arc<Office>, keys: Vec<Key>) -> Result<Option<Held>> {
        let account = self.account(office)?;
        let taken = if keys.is_empty() {
            Some(keys)
        } else {
            office.take_keys(account.holder, keys, false)?
        };
        Ok(taken.map(|keys| Held { account: Some(account), keys }))
    }

    /// Waits until it has `keys` too, unless that would close a cycle of waiters.
    pub async fn wait_for(&mut self, office: &Arc<Office>, keys: Vec<Key>) -> Result<()> {
        let account = self.account(office)?;
        let attempt = || office.take_keys(account.holder, keys.clone(), true);
        let taken = account.until(attempt, Office::forgo_keys).await?;
        self.keys.extend(taken);
        Ok(())
    }

    pub fn keys(&self, table: RelationId) -> impl Iterator<Item = &[u8]> {
        self.keys.iter().filter(move |key| key.0 == table).map(|key| key.1.as_slice())
    }

    pub fn absorb(&mut self, mut other: Held) {
        self.keys.append(&mut other.keys);
    }

    pub fn count(&self) -> usize {
        self.keys.len()
    }

    /// Releases all but the first `count` keys that it took.
    pub fn keep(&mut self, count: usize) {
        if let Some(account) = &self.account
            && self.keys.len() > count
        {
            // A call fails only with its formation, and the keys go with that.
            let _ = account.office.release_keys(self.keys.split_off(count));
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.keep(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: Holder = (0, 0);
    const SECOND: Holder = (1, 0);
    const THIRD: Holder = (2, 0);

    fn keys(names: &str) -> Vec<Key> {
        names.bytes().map(|name| (RelationId(1), vec![name])).collect()
    }

    fn wait(claims: &mut Claims, holder: Holder, names: &str) -> Result<bool> {
        claims.take_keys(holder, keys(names), true).map(|taken| taken.is_some())
    }

    #[test]
    fn only_the_wait_that_closes_a_cycle_fails() {
        let claims = &mut Claims::new(Arc::default());
        assert!(wait(claims, FIRST, "a").unwrap() && wait(claims, SECOND, "b").unwrap());
        assert_eq!(wait(claims, FIRST, "b"), Ok(false));
        assert_eq!(wait(claims, SECOND, "a").unwrap_err().code, SqlState::DEADLOCK_DETECTED);
        let bell = claims.bell.subscribe();
        claims.release_keys(keys("b")).unwrap();
        assert!(bell.has_changed().unwrap());
        assert_eq!(claims.take_keys(FIRST, keys("ab"), true), Ok(Some(keys("b"))));
    }

    #[test]
    fn a_freed_key_is_kept_for_the_oldest_waiter_until_that_gives_up() {
        let claims = &mut Claims::new(Arc::default());
        assert_eq!(wait(claims, FIRST, "ab"), Ok(true));
        assert!(!wait(claims, SECOND, "ab").unwrap() && !wait(claims, THIRD, "ba").unwrap());
        claims.release_keys(keys("ab")).unwrap();
        assert_eq!(wait(claims, THIRD, "ba"), Ok(false));
        assert_eq!(claims.take_keys(FIRST, keys("a"), false), Ok(None));
        let bell = claims.bell.subscribe();
        claims.forgo_keys(SECOND).unwrap();
        assert!(bell.has_changed().unwrap());
        assert_eq!(wait(claims, THIRD, "ba"), Ok(true));
    }
}
