//! Makes a new database of a backup's state: a base for each shard, and one commit that names them.
//!
//! The manifest's first record reserves the name. Until the commit follows it no claim counts, so
//! no server can take a restore that was cut short for an empty database.

use std::sync::Arc;

use super::Topics;
use super::block::{BLOCKS_IN_FLIGHT, Generation, Kind, Payload, Tip};
use super::checkpoint::{Base, Checkpoint, Place, ShardLog};
use super::manifest::Manifest;
use super::mirror::ensure_topics;
use crate::log::Record;
use crate::{Epoch, Error, Log, Result, Shard, Shards};

/// The offset of the reservation.
pub const GENERATION: Generation = 0;

pub struct Seed {
    log: Arc<dyn Log>,
    changelog: String,
    manifest: Manifest,
    checkpoint: Checkpoint,
    /// The end of each shard's base.
    tips: Vec<Tip>,
    unsent: Vec<Record>,
}

impl Seed {
    pub fn begin(
        log: Arc<dyn Log>,
        cluster: &str,
        database: u128,
        (epoch, shards): (Epoch, Shards),
    ) -> Result<Self> {
        let topics = Topics::of(cluster);
        let in_use = || {
            Error::Mismatch(format!(
                "the cluster name \"{cluster}\" is in use. Give another with --cluster, or \
                 discard what has it by deleting topics \"{}\" and \"{}\"",
                topics.changelog, topics.manifest
            ))
        };
        for topic in [&topics.changelog, &topics.manifest] {
            if log.partitions(topic)?.is_some() && log.bounds(topic)?.iter().any(|it| it.end > 0) {
                return Err(in_use());
            }
        }
        if log.partitions(&topics.changelog)?.is_some_and(|count| count != u32::from(shards.0)) {
            return Err(in_use());
        }
        ensure_topics(&*log, &topics, Some(shards), None)?;
        let mut manifest = Manifest::new(log.clone(), topics.manifest.clone());
        if !manifest.reserve(database)? {
            return Err(in_use());
        }
        Ok(Self {
            log,
            changelog: topics.changelog,
            manifest,
            checkpoint: Checkpoint { epoch, ..Checkpoint::empty(database, shards) },
            tips: vec![Tip::default(); shards.count()],
            unsent: Vec::new(),
        })
    }

    /// Adds a piece of whole entries, which sort after those that the shard has.
    pub fn push(&mut self, shard: Shard, piece: &[u8]) -> Result<()> {
        let stamp = (Kind::Base, GENERATION, self.checkpoint.epoch);
        let stray = || Error::corrupt("the backup has a stray shard");
        let tip = self.tips.get_mut(usize::from(shard)).ok_or_else(stray)?;
        for payload in Payload::of(piece) {
            self.unsent.push(payload.stamp(shard, stamp, tip)?);
        }
        if self.unsent.len() >= BLOCKS_IN_FLIGHT { self.send() } else { Ok(()) }
    }

    fn send(&mut self) -> Result<()> {
        if !self.unsent.is_empty() {
            self.log.append(&self.changelog, &std::mem::take(&mut self.unsent))?;
        }
        Ok(())
    }

    pub fn commit(mut self) -> Result<()> {
        self.send()?;
        let epoch = self.checkpoint.epoch;
        for (log, &tip) in self.checkpoint.shards.iter_mut().zip(&self.tips) {
            // A store loads a base only if it lacks deltas that the base stands for. So the deltas
            // go on from the base's own tip, as if they had been the same blocks.
            let replaces = Place { tip, offset: 0 };
            let base = Base { generation: GENERATION, epoch, tip, replaces };
            *log = ShardLog { deltas: replaces, base: (tip.blocks > 0).then_some(base) };
        }
        self.manifest.commit_seed(self.checkpoint)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::{Claimant, Config, Limits, Mirror};
    use crate::log::EmbeddedLog;
    use crate::run::{Entry, Write};
    use crate::{Journal, Store, TableId};

    #[test]
    fn nobody_takes_the_name_of_a_restore_that_has_yet_to_commit() {
        let folder = tempfile::tempdir().unwrap();
        let log: Arc<dyn Log> = Arc::new(EmbeddedLog::open(&folder.path().join("log")).unwrap());
        let store = Arc::new(Store::open(&folder.path().join("state"), 16 << 20).unwrap());
        let claimant = Claimant { id: 3, name: "a server".to_owned() };
        let config =
            Config { cluster: "c".to_owned(), claimant, shards: None, limits: Limits::default() };
        let open = || Mirror::open(log.clone(), store.clone(), config.clone()).unwrap();
        let begin = |database| Seed::begin(log.clone(), "c", database, (9, Shards(2)));

        let (mut seed, mut piece) = (begin(1).unwrap(), Vec::new());
        Entry { table: TableId(16), key: b"k", write: Write::Put(b"v") }.encode(&mut piece);
        seed.push(1, &piece).unwrap();
        assert!(matches!(begin(2), Err(Error::Mismatch(_))));
        assert!(matches!(Journal::claim(open()), Err(Error::Mismatch(_))));

        seed.commit().unwrap();
        let mut follower = open();
        let snapshot = follower.catch_up(&[0, 1], &()).unwrap().unwrap();
        assert_eq!(snapshot.get(1, TableId(16), b"k").unwrap(), Some(b"v".to_vec()));
        assert_eq!(Journal::claim(follower).unwrap().committed().epoch, 9);
    }
}
