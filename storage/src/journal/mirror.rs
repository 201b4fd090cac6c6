//! The shards in this node's RocksDB, each at a place of its own in the changelog.
//!
//! The stored position is a checkpoint with those places. Every write to the store goes through
//! here, so that it carries a position which is true of all shards.

use std::sync::Arc;

use parking_lot::Mutex;

use super::checkpoint::{Checkpoint, ShardLog};
use super::manifest::Manifest;
use super::restore::{Onlooker, Restore, Tail, diverged};
use super::{Config, Topics};
use crate::log::{Retention, TopicSpec};
use crate::{Error, Log, Result, Shard, Shards, Snapshot, Store};

pub struct Mirror {
    pub(super) log: Arc<dyn Log>,
    pub(super) store: Arc<Store>,
    pub(super) topics: Topics,
    pub config: Config,
    pub shards: Shards,
    /// `None` while the store is empty.
    position: Mutex<Option<Checkpoint>>,
}

/// Reads the manifest, and keeps some shards up with it.
pub struct Follower {
    mirror: Arc<Mirror>,
    pub(super) manifest: Manifest,
    tail: Option<Tail>,
}

impl Mirror {
    /// Checks that the store and the log hold one database, and makes its topics if it is new.
    pub fn open(log: Arc<dyn Log>, store: Arc<Store>, config: Config) -> Result<Follower> {
        let topics = Topics::of(&config.cluster);
        let mut manifest = Manifest::new(log.clone(), topics.manifest.clone());
        if log.partitions(&topics.manifest)?.is_some() {
            manifest.read_to_end()?;
        }
        let position =
            store.position()?.map(|position| Checkpoint::decode(&position)).transpose()?;
        if let Some(position) = &position {
            check_lineage(position, manifest.checkpoint())?;
        }
        let shards = ensure_topics(&*log, &topics, config.shards, manifest.checkpoint())?;
        let mirror = Self { log, store, topics, config, shards, position: Mutex::new(position) };
        Ok(Follower { mirror: Arc::new(mirror), manifest, tail: None })
    }

    pub fn follower(self: &Arc<Self>) -> Follower {
        let manifest = Manifest::new(self.log.clone(), self.topics.manifest.clone());
        Follower { mirror: self.clone(), manifest, tail: None }
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    /// How many bytes of each shard's history it has taken in.
    pub fn reached(&self) -> Vec<u64> {
        self.shards.all().map(|shard| self.held(shard).deltas.tip.bytes).collect()
    }

    /// How many committed bytes it lacks, over all shards. It asks the log.
    pub fn lag(&self) -> Result<u64> {
        let mut manifest = Manifest::new(self.log.clone(), self.topics.manifest.clone());
        manifest.read_to_end()?;
        let logs = manifest.checkpoint().into_iter().flat_map(|newest| &newest.shards);
        Ok(logs.zip(self.reached()).map(|(log, at)| log.deltas.tip.bytes.saturating_sub(at)).sum())
    }

    pub(super) fn held(&self, shard: Shard) -> ShardLog {
        self.position
            .lock()
            .as_ref()
            .map_or_else(ShardLog::default, |at| at.shards[usize::from(shard)])
    }

    /// Makes a write that takes some shards to new places, on the way to `target`.
    pub(super) fn advance(
        &self,
        target: &Checkpoint,
        places: impl IntoIterator<Item = (Shard, ShardLog)>,
        write: impl FnOnce(&Store, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut position = self.position.lock();
        let mut next =
            position.clone().unwrap_or_else(|| Checkpoint::empty(target.database, self.shards));
        if next.database != target.database {
            return Err(diverged());
        }
        next.epoch = next.epoch.max(target.epoch);
        places.into_iter().for_each(|(shard, place)| next.shards[usize::from(shard)] = place);
        write(&self.store, &next.encode()?)?;
        *position = Some(next);
        Ok(())
    }

    /// Deletes the copy of a shard that this node no longer needs.
    pub fn discard(&self, shard: Shard) -> Result<()> {
        let Some(position) = self.position.lock().clone() else { return Ok(()) };
        if position.shards[usize::from(shard)] == ShardLog::default() {
            return Ok(());
        }
        self.advance(&position, [(shard, ShardLog::default())], |store, at| store.clear(shard, at))
    }

    /// Fails with [`Error::Overtaken`] if a later commit has let the blocks be trimmed.
    pub(super) fn restore(
        &self,
        target: &Checkpoint,
        shards: &[Shard],
        onlooker: &dyn Onlooker,
    ) -> Result<()> {
        Restore { mirror: self, target, onlooker }.run(shards, &mut None)
    }
}

impl Follower {
    pub fn mirror(&self) -> &Arc<Mirror> {
        &self.mirror
    }

    /// Reads what has been committed, waiting up to `wait` for more.
    pub fn poll(&mut self, wait: std::time::Duration) -> Result<()> {
        self.manifest.poll(wait)
    }

    /// Brings shards up to the last commit that it has read. The snapshot is true of those shards,
    /// and is `None` if there is no database yet.
    pub fn catch_up(
        &mut self,
        shards: &[Shard],
        onlooker: &dyn Onlooker,
    ) -> Result<Option<Snapshot>> {
        while let Some(target) = self.manifest.checkpoint().cloned() {
            let had_tail = self.tail.is_some();
            match (Restore { mirror: &self.mirror, target: &target, onlooker })
                .run(shards, &mut self.tail)
            {
                Err(error @ Error::Overtaken { .. }) => {
                    self.manifest.read_to_end()?;
                    if !had_tail && self.manifest.checkpoint() == Some(&target) {
                        return Err(Error::Corrupt(error.to_string()));
                    }
                }
                done => {
                    return done.map(|()| {
                        Some(self.mirror.store.snapshot(target.epoch, self.mirror.shards))
                    });
                }
            }
        }
        Ok(None)
    }
}

/// Checks that `local` is a state which the log's history passed through.
fn check_lineage(local: &Checkpoint, log: Option<&Checkpoint>) -> Result<()> {
    let refuse = |why: String| {
        Err(Error::Mismatch(format!(
            "{why}. Check --brokers, --cluster and --data-dir; to discard the data directory and \
             follow the log, move it away. Nothing was changed"
        )))
    };
    let Some(log) = log else {
        return refuse(
            "the data directory holds a database of which the log has no trace".to_owned(),
        );
    };
    if local.database != log.database {
        return refuse("the data directory and the log hold different databases".to_owned());
    }
    let tips = || local.shards.iter().zip(&log.shards).map(|(a, b)| (a.deltas.tip, b.deltas.tip));
    if local.epoch > log.epoch || tips().any(|(local, log)| local.blocks > log.blocks) {
        let (local, log) = (local.epoch, log.epoch);
        return refuse(format!(
            "the log, at epoch {log}, is behind the data directory, at {local}"
        ));
    }
    if tips().any(|(local, log)| local.blocks == log.blocks && local != log) {
        return refuse(diverged().to_string());
    }
    Ok(())
}

/// Makes or checks the internal topics, and returns the number of shards.
pub(super) fn ensure_topics(
    log: &dyn Log,
    topics: &Topics,
    asked: Option<Shards>,
    checkpoint: Option<&Checkpoint>,
) -> Result<Shards> {
    let partitions = log.partitions(&topics.changelog)?;
    let made = partitions.and_then(|count| Shards::new(count.try_into().ok()?));
    let shards =
        checkpoint.map(Checkpoint::shard_count).or(made).or(asked).unwrap_or(Shards::DEFAULT);
    if asked.is_some_and(|asked| asked != shards) {
        let message =
            format!("this database was made with --shards {}, which can't change", shards.0);
        return Err(Error::Mismatch(message));
    }
    if checkpoint.is_some() && partitions.is_none_or(|count| count < shards.0.into()) {
        return Err(Error::corrupt(format!(
            "topic \"{}\" or part of it is gone",
            topics.changelog
        )));
    }
    let spec = |partitions| TopicSpec { partitions, replicas: None, retention: Retention::Forever };
    log.ensure_topic(&topics.changelog, &spec(shards.0.into()))?;
    log.ensure_topic(&topics.manifest, &spec(1))?;
    Ok(shards)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::{Claimant, Limits};
    use crate::log::EmbeddedLog;

    #[test]
    fn lag_counts_commits_that_the_follower_has_yet_to_read() {
        let folder = tempfile::tempdir().unwrap();
        let log = Arc::new(EmbeddedLog::open(&folder.path().join("log")).unwrap());
        let store = Arc::new(Store::open(&folder.path().join("state"), 16 << 20).unwrap());
        let us = Claimant { id: 3, name: "a server".to_owned() };
        let (cluster, limits) = ("c".to_owned(), Limits::default());
        let config = Config { cluster, claimant: us.clone(), shards: Shards::new(2), limits };
        let mirror = Mirror::open(log, store, config).unwrap().mirror;
        assert_eq!(mirror.lag().unwrap(), 0);

        let mut checkpoint = Checkpoint::empty(us.id, mirror.shards).advanced(0);
        checkpoint.shards[0].deltas.tip.bytes = 40;
        checkpoint.shards[1].deltas.tip.bytes = 2;
        let mut manifest = mirror.follower().manifest;
        manifest.claim(&us, mirror.shards).unwrap();
        manifest.commit(&us, checkpoint.clone()).unwrap();
        assert_eq!(mirror.lag().unwrap(), 42);

        mirror.advance(&checkpoint, [(0, checkpoint.shards[0])], |_, _| Ok(())).unwrap();
        assert_eq!(mirror.lag().unwrap(), 2);
    }
}
