//! The keys of plain tables that uncommitted transactions have written.
//!
//! A key is held from the statement that writes it until its commit can be read. So a holder
//! that finds the key unchanged in the latest epoch knows that it stays so, and its commit can't
//! fail. Writers of different keys never wait for each other, and share epochs.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::watch;
use weir_planner::catalog::RelationId;
use weir_types::{Result, SqlError, SqlState};

type Key = (RelationId, Vec<u8>);
type Holder = u64;

#[derive(Default)]
pub struct Claims {
    holders: Mutex<HashMap<Key, Holder>>,
    /// Whom each waiting transaction waits for. It never has a cycle.
    waiting: Mutex<HashMap<Holder, Holder>>,
    released: watch::Sender<()>,
    transactions: AtomicU64,
}

/// Keys of one transaction, released when this is dropped.
pub struct Held {
    claims: Arc<Claims>,
    holder: Holder,
    keys: Vec<Key>,
}

impl Held {
    pub fn new(claims: Arc<Claims>) -> Self {
        Self {
            holder: claims.transactions.fetch_add(1, Ordering::Relaxed),
            claims,
            keys: Vec::new(),
        }
    }

    /// Takes those of `keys` that this transaction doesn't hold, all or none.
    pub fn try_more<'a>(
        &self,
        keys: impl Iterator<Item = (RelationId, &'a [u8])>,
    ) -> Result<Held, Blocked> {
        let (claims, holder) = (self.claims.clone(), self.holder);
        let mut keys: Vec<_> = keys.map(|(table, key)| (table, key.to_vec())).collect();
        let mut holders = self.claims.holders.lock();
        if let Some(&by) =
            keys.iter().filter_map(|key| holders.get(key)).find(|&&other| other != holder)
        {
            return Err(Blocked {
                released: claims.released.subscribe(),
                claims,
                waiter: holder,
                by,
            });
        }
        keys.retain(|key| holders.insert(key.clone(), holder).is_none());
        Ok(Held { claims, holder, keys })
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
        if self.keys.len() > count {
            let mut holders = self.claims.holders.lock();
            for key in self.keys.drain(count..) {
                holders.remove(&key);
            }
            self.claims.released.send_replace(());
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.keep(0);
    }
}

/// Another transaction holds a key that is wanted.
pub struct Blocked {
    claims: Arc<Claims>,
    waiter: Holder,
    by: Holder,
    released: watch::Receiver<()>,
}

impl Blocked {
    /// Waits until it is worth trying again, unless that would close a cycle of waiters.
    pub async fn wait(mut self) -> Result<()> {
        {
            let mut waiting = self.claims.waiting.lock();
            // The holder may have let the key go, and only then begun to wait for this transaction.
            if self.released.has_changed().unwrap_or(false) {
                return Ok(());
            }
            if std::iter::successors(Some(&self.by), |holder| waiting.get(holder))
                .any(|&holder| holder == self.waiter)
            {
                return Err(SqlError::new(SqlState::DEADLOCK_DETECTED, "deadlock detected")
                    .with_hint("Run the statements again."));
            }
            waiting.insert(self.waiter, self.by);
        }
        self.released.changed().await.map_err(SqlError::internal)
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        self.claims.waiting.lock().remove(&self.waiter);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn only_the_wait_that_closes_a_cycle_fails() {
        let claims = Arc::new(Claims::default());
        let take = |held: &Held, key: &[u8]| held.try_more([(RelationId(1), key)].into_iter());
        let [first, second] =
            [b"a", b"b"].map(|key| take(&Held::new(claims.clone()), key).ok().unwrap());
        let mut waiting = Box::pin(take(&first, b"b").err().unwrap().wait());
        assert!(waiting.as_mut().now_or_never().is_none());
        let closing = take(&second, b"a").err().unwrap().wait().now_or_never().unwrap();
        assert_eq!(closing.unwrap_err().code, SqlState::DEADLOCK_DETECTED);
        drop(second);
        assert_eq!(waiting.now_or_never(), Some(Ok(())));
    }
}
