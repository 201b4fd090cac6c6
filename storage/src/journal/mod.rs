//! The commit protocol.
//!
//! 1. An epoch's blocks are appended to their shards' partitions of the changelog.
//! 2. When all are acknowledged, one record is appended to the manifest. **That is the commit.**
//! 3. Then the writes go to RocksDB, and a snapshot is handed to readers.
//!
//! The coordinator has the [`Journal`], which does the second step. Every node has a [`Keeper`] of
//! the shards that it owns, which does the others.
//!
//! When an append's outcome is unknown, the journal claims a new generation. That settles whether
//! the epoch committed, and voids whatever is still on its way; if it did not commit, the same
//! writes are sent again under the new generation.

mod block;
mod checkpoint;
mod files;
#[cfg(test)]
mod fuzz;
mod keeper;
mod manifest;
pub mod marker;
mod mirror;
mod pile;
mod restore;
mod sealed;
mod seed;
#[cfg(test)]
mod simulation;
mod threads;
mod upkeep;

pub use block::Generation;
pub(crate) use block::PIECE_BYTES;
pub use checkpoint::Checkpoint;
pub use keeper::{Appended, Keeper};
pub use mirror::{Follower, Mirror};
pub use restore::{Onlooker, Progress};
pub use sealed::Sealed;
pub(crate) use seed::Seed;
pub use upkeep::{NewBases, Upkeep};

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::manifest::Manifest;
use crate::log::Offset;

use crate::{Error, Result, Shards};

/// One run of one server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claimant {
    /// Drawn at random at each start.
    pub id: u128,
    /// For people: where to find it.
    pub name: String,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub cluster: String,
    pub claimant: Claimant,
    /// `None` to take what the database has, or the default for a new one.
    pub shards: Option<Shards>,
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// A shard's log below this many bytes is never worth a base.
    pub small_log: u64,
    /// The manifest is trimmed once it has this many spare records.
    pub manifest_records: Offset,
    /// An epoch with this many writes goes to RocksDB as a sorted file.
    pub large_epoch: usize,
    /// A restore of this many bytes is sorted, on several threads, and ingested as files.
    pub large_restore: u64,
    /// The most that one of those threads sorts at a time.
    pub sort_bytes: usize,
    /// How many threads restore, or write a large epoch's files.
    pub threads: usize,
    /// For this long after a large epoch, a base is likely to be out of date at once.
    pub calm: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            small_log: 128 << 10,
            manifest_records: 1024,
            large_epoch: 50_000,
            large_restore: 4 << 20,
            sort_bytes: 128 << 20,
            threads: 1,
            calm: Duration::from_secs(10),
        }
    }
}

/// The name of one of a database's own topics.
pub fn topic(cluster: &str, kind: &str) -> String {
    format!("_weir-{cluster}-{kind}")
}

impl Config {
    pub fn topic(&self, kind: &str) -> String {
        topic(&self.cluster, kind)
    }
}

#[derive(Clone)]
struct Topics {
    changelog: String,
    manifest: String,
}

impl Topics {
    fn of(cluster: &str) -> Self {
        Self { changelog: topic(cluster, "changelog"), manifest: topic(cluster, "manifest") }
    }
}

/// The right to commit, for as long as no other server claims it.
pub struct Journal {
    mirror: Arc<Mirror>,
    manifest: Manifest,
    committed: Checkpoint,
    /// Something was sent whose outcome is unknown.
    in_doubt: bool,
}

impl Journal {
    /// Takes the database over from any other server. Catch the follower up first, so that a start
    /// which fails fences no one.
    pub fn claim(follower: Follower) -> Result<Self> {
        let (mirror, mut manifest) = (follower.mirror().clone(), follower.manifest);
        manifest.read_to_end()?;
        manifest.claim(&mirror.config.claimant, mirror.shards)?;
        let committed = manifest.checkpoint().expect("a claim makes a database").clone();
        Ok(Self { mirror, manifest, committed, in_doubt: false })
    }

    pub fn committed(&self) -> &Checkpoint {
        &self.committed
    }

    pub fn generation(&self) -> Result<Generation> {
        self.manifest.generation(&self.mirror.config.claimant)
    }

    /// Commits the next epoch, whose blocks `append` has every [`Keeper`] send. After
    /// [`Error::Unavailable`], call again, and send the same writes.
    pub fn commit(&mut self, append: impl FnOnce(Generation) -> Result<Appended>) -> Result<()> {
        let us = &self.mirror.config.claimant;
        if self.in_doubt {
            self.manifest.generation(us)?;
            self.manifest.claim(us, self.mirror.shards)?;
        }
        // Only this journal's own commits can have come since its first claim.
        let logged =
            self.manifest.checkpoint().filter(|logged| logged.epoch > self.committed.epoch);
        self.committed = match logged.cloned().filter(|_| self.in_doubt) {
            Some(committed) => committed,
            None => {
                self.in_doubt = true;
                let generation = self.manifest.generation(us)?;
                let mut next = self.committed.advanced(generation);
                for (shard, log) in append(generation)? {
                    next.shards[usize::from(shard)] = log;
                }
                self.manifest.commit(us, next.clone())?;
                next
            }
        };
        self.in_doubt = false;
        Ok(())
    }

    /// Reads what has arrived in the manifest, and fails if another server has claimed.
    pub fn watch(&mut self) -> Result<()> {
        self.manifest.poll(Duration::ZERO)?;
        self.generation().map(drop)
    }

    /// Why a keeper could not recover: what it lacked is trimmed only after another's claim.
    pub fn explain(&mut self, error: Error) -> Error {
        let Error::Overtaken { .. } = error else { return error };
        let ours = self.manifest.read_to_end().and_then(|()| self.generation());
        ours.err().unwrap_or(Error::Corrupt(error.to_string()))
    }

    /// Where the manifest should be trimmed, if it is time to. See [`Keeper::manifest_trim`].
    pub fn take_trim(&mut self) -> Option<Offset> {
        self.manifest.take_trim(self.mirror.config.limits.manifest_records)
    }
}

/// Gives up on a reader that has stopped delivering.
struct Patience {
    topic: String,
    idle: u32,
}

impl Patience {
    const STEP: Duration = Duration::from_millis(100);
    const STEPS: u32 = 150;

    fn new(topic: &str) -> Self {
        Self { topic: topic.to_owned(), idle: 0 }
    }

    fn waited(&mut self, progressed: bool) -> Result<()> {
        self.idle = if progressed { 0 } else { self.idle + 1 };
        if self.idle < Self::STEPS {
            return Ok(());
        }
        Err(Error::Unavailable(format!("reading topic \"{}\" timed out", self.topic)))
    }
}
