//! The keys of plain tables that uncommitted transactions have written.
//!
//! A key is held from the statement that writes it until its commit can be read. So a holder
//! that finds the key unchanged in the latest epoch knows that it stays so, and its commit can't
//! fail. Writers of different keys never wait for each other, and share epochs.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;
use weir_planner::catalog::RelationId;

type Key = (RelationId, Vec<u8>);

#[derive(Default)]
pub struct Claims {
    taken: Mutex<HashSet<Key>>,
    released: watch::Sender<()>,
}

/// One transaction's keys, released when it is dropped.
pub struct Held {
    claims: Arc<Claims>,
    keys: HashSet<Key>,
}

impl Held {
    pub fn new(claims: Arc<Claims>) -> Self {
        Self { claims, keys: HashSet::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// Takes those of `keys` that this doesn't hold, all or none. If another transaction has one,
    /// the receiver tells when to try again.
    pub fn try_more<'a>(
        &self,
        table: RelationId,
        keys: impl Iterator<Item = &'a [u8]>,
    ) -> Result<Held, watch::Receiver<()>> {
        let keys: HashSet<_> =
            keys.map(|key| (table, key.to_vec())).filter(|key| !self.keys.contains(key)).collect();
        let mut taken = self.claims.taken.lock();
        if !taken.is_disjoint(&keys) {
            return Err(self.claims.released.subscribe());
        }
        taken.extend(keys.iter().cloned());
        Ok(Held { claims: self.claims.clone(), keys })
    }

    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.keys.iter().map(|key| key.1.as_slice())
    }

    pub fn absorb(&mut self, mut other: Held) {
        self.keys.extend(other.keys.drain());
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if !self.keys.is_empty() {
            let mut taken = self.claims.taken.lock();
            for key in &self.keys {
                taken.remove(key);
            }
            self.claims.released.send_replace(());
        }
    }
}
