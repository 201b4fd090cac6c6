//! The commit protocol.
//!
//! 1. An epoch's blocks are appended to their shards' partitions of the changelog.
//! 2. When all are acknowledged, one record is appended to the manifest. **That is the commit.**
//! 3. Then the writes go to RocksDB, and a snapshot is handed to readers.
//!
//! When an append's outcome is unknown, the journal claims a new generation. That settles whether
//! the epoch committed, and voids whatever is still on its way; if it did not commit, the same
//! writes are sent again under the new generation.

mod block;
mod checkpoint;
mod manifest;
mod restore;
#[cfg(test)]
mod simulation;
mod upkeep;

pub use restore::Progress;
pub use upkeep::{NewBases, Upkeep};

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::block::{Kind, PIECE_BYTES, Payload};
use self::checkpoint::{Checkpoint, ShardLog};
use self::manifest::Manifest;
use self::restore::Restore;
use crate::log::{Offset, Retention, TopicSpec};
use crate::run::Run;
use crate::{Error, Log, Result, Shard, Shards, Snapshot, Store};

/// Beyond this many eras in a commit record, the shards that need the oldest get a base.
const MAX_ERAS: usize = 32;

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
}

impl Default for Limits {
    fn default() -> Self {
        Self { small_log: 128 << 10, manifest_records: 1024, large_epoch: 50_000 }
    }
}

impl Config {
    /// The name of one of the database's own topics.
    pub fn topic(&self, kind: &str) -> String {
        format!("_weir-{}-{kind}", self.cluster)
    }
}

#[derive(Clone)]
struct Topics {
    changelog: String,
    manifest: String,
}

/// An epoch's writes to one shard, ready to commit.
pub struct Sealed {
    shard: Shard,
    run: Arc<Run>,
    payloads: Vec<Payload>,
}

impl Sealed {
    pub(crate) fn new(shard: Shard, run: Arc<Run>) -> Self {
        Self { shard, payloads: run.pieces(PIECE_BYTES).flat_map(Payload::of).collect(), run }
    }
}

pub struct Journal {
    log: Arc<dyn Log>,
    store: Arc<Store>,
    topics: Topics,
    config: Config,
    manifest: Manifest,
    /// What RocksDB holds.
    applied: Checkpoint,
    snapshot: Snapshot,
    /// Something was sent whose outcome is unknown.
    in_doubt: bool,
    unnamed: NewBases,
    /// For each shard, how far its partition is known to be trimmed.
    trimmed: Vec<Offset>,
    /// For each shard, its live bytes; `None` once it has changed.
    live: Vec<Option<u64>>,
}

impl Journal {
    /// Brings `store` up to date, and takes the database over from any other server. Nothing is
    /// claimed until the store has caught up, so a start that fails fences no one.
    pub fn recover(
        log: Arc<dyn Log>,
        store: Arc<Store>,
        config: Config,
        report: &dyn Fn(Progress),
    ) -> Result<Self> {
        let topic = |kind| config.topic(kind);
        let topics = Topics { changelog: topic("changelog"), manifest: topic("manifest") };
        let mut manifest = Manifest::new(log.clone(), topics.manifest.clone());
        if log.partitions(&topics.manifest)?.is_some() {
            manifest.read_to_end()?;
        }
        if let Some(position) = store.position()? {
            restore::check_lineage(&Checkpoint::decode(&position)?, manifest.checkpoint())?;
        }
        let shards = ensure_topics(&*log, &topics, config.shards, manifest.checkpoint())?;

        let catch_up = |manifest: &mut Manifest| {
            while let Some(target) = manifest.checkpoint().cloned() {
                let topic = &topics.changelog;
                match (Restore { log: &*log, topic, store: &store, target: &target, report }).run()
                {
                    Err(error @ Error::Overtaken { .. }) => {
                        manifest.read_to_end()?;
                        if manifest.checkpoint() == Some(&target) {
                            return Err(Error::Corrupt(error.to_string()));
                        }
                    }
                    done => return done.map(|()| Some(target)),
                }
            }
            Ok(None)
        };
        catch_up(&mut manifest)?;
        manifest.claim(&config.claimant, shards)?;
        let applied = catch_up(&mut manifest)?.expect("a claim makes a database");
        manifest.generation(&config.claimant)?;

        let snapshot = store.snapshot(applied.epoch, shards);
        let (trimmed, live) = (vec![0; shards.count()], vec![None; shards.count()]);
        let (in_doubt, unnamed) = (false, NewBases::default());
        Ok(Self {
            log,
            store,
            topics,
            config,
            manifest,
            applied,
            snapshot,
            in_doubt,
            unnamed,
            trimmed,
            live,
        })
    }

    /// The state at the last committed epoch.
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// Commits the next epoch. After [`Error::Unavailable`], call again with the same writes.
    pub fn commit(&mut self, writes: &[Sealed]) -> Result<()> {
        if self.in_doubt {
            self.manifest.generation(&self.config.claimant)?;
            self.manifest.claim(&self.config.claimant, self.snapshot.shards)?;
        }
        // Only this journal's own commits can have come since its first claim.
        let logged = self.manifest.checkpoint().filter(|logged| logged.epoch > self.applied.epoch);
        let committed = match logged.cloned().filter(|_| self.in_doubt) {
            Some(committed) => committed,
            None => {
                self.in_doubt = true;
                let next = self.append_blocks(writes)?;
                self.manifest.commit(&self.config.claimant, next.clone())?;
                next
            }
        };
        self.in_doubt = false;
        self.apply(writes, committed)
    }

    fn append_blocks(&mut self, writes: &[Sealed]) -> Result<Checkpoint> {
        let generation = self.manifest.generation(&self.config.claimant)?;
        let mut next = self.applied.advanced(generation);
        let (mut blocks, stamp) = (Vec::new(), (Kind::Delta, generation, next.epoch));
        for Sealed { shard, payloads, .. } in writes {
            let tip = &mut next.shards[usize::from(*shard)].deltas.tip;
            for payload in payloads {
                blocks.push(payload.stamp(*shard, stamp, tip)?);
            }
        }
        if !blocks.is_empty() {
            for (shard, offset) in
                self.log.append(&self.topics.changelog, &blocks)?.into_iter().flatten()
            {
                let place = &mut next.shards[shard as usize].deltas;
                place.offset = place.offset.max(offset + 1);
            }
        }
        for &(shard, base) in &self.unnamed.0 {
            next.shards[usize::from(shard)].base = Some(base);
        }
        Ok(next)
    }

    fn apply(&mut self, writes: &[Sealed], committed: Checkpoint) -> Result<()> {
        let mut writes: Vec<_> = writes.iter().collect();
        writes.sort_by_key(|sealed| sealed.shard);
        let entries = || {
            writes.iter().flat_map(|sealed| sealed.run.iter().map(|entry| (sealed.shard, entry)))
        };
        if writes.iter().map(|sealed| sealed.run.len()).sum::<usize>()
            >= self.config.limits.large_epoch
        {
            let mut file = self.store.sorted_file("epoch.sst")?;
            entries().try_for_each(|(shard, entry)| file.push(shard, entry))?;
            file.ingest(&committed.encode()?)?;
        } else {
            self.store.write(entries().map(Ok), &committed.encode()?)?;
        }
        writes.iter().for_each(|sealed| self.live[usize::from(sealed.shard)] = None);
        self.unnamed
            .0
            .retain(|&(shard, base)| committed.shards[usize::from(shard)].base != Some(base));
        self.snapshot = self.store.snapshot(committed.epoch, self.snapshot.shards);
        self.applied = committed;
        Ok(())
    }

    /// Reads what has arrived in the manifest, and fails if another server has claimed.
    pub fn watch(&mut self) -> Result<()> {
        self.manifest.poll(Duration::ZERO)?;
        self.manifest.generation(&self.config.claimant).map(drop)
    }

    /// What a background thread should do now, if anything. Ask again only once that is done, and
    /// its outcome was given to [`finish_upkeep`](Self::finish_upkeep).
    pub fn upkeep(&mut self) -> Result<Option<Upkeep>> {
        let (mut bases, mut changelog_trims) = (Vec::new(), Vec::new());
        for shard in self.snapshot.shards.all() {
            let log = self.applied.shards[usize::from(shard)];
            if log.start().offset > self.trimmed[usize::from(shard)] {
                changelog_trims.push((shard.into(), log.start().offset));
            }
            if self.unnamed.is_empty() && log.has_deltas() && self.needs_base(shard, &log)? {
                bases.push((shard, log.deltas));
            }
        }
        let manifest_trim = self.manifest.take_trim(self.config.limits.manifest_records);
        if bases.is_empty() && changelog_trims.is_empty() && manifest_trim.is_none() {
            return Ok(None);
        }
        let generation = self.manifest.generation(&self.config.claimant)?;
        let (log, topics, snapshot) =
            (self.log.clone(), self.topics.clone(), self.snapshot.clone());
        Ok(Some(Upkeep {
            log,
            topics,
            generation,
            snapshot,
            bases,
            changelog_trims,
            manifest_trim,
        }))
    }

    fn needs_base(&mut self, shard: Shard, log: &ShardLog) -> Result<bool> {
        let eras = &self.applied.eras;
        if eras.len() > MAX_ERAS && log.base_epoch() < eras[eras.len() / 2].0 {
            return Ok(true);
        }
        if log.bytes() < self.config.limits.small_log {
            return Ok(false);
        }
        let live = match self.live[usize::from(shard)] {
            Some(live) => live,
            None => self.snapshot.shard_size(shard)?.bytes as u64,
        };
        self.live[usize::from(shard)] = Some(live);
        Ok(log.bytes() > 2 * live)
    }

    /// Takes note of upkeep that succeeded. The next commit names its bases.
    pub fn finish_upkeep(&mut self, upkeep: Upkeep, bases: NewBases) {
        for (shard, offset) in upkeep.changelog_trims {
            self.trimmed[shard as usize] = offset;
        }
        self.unnamed.0.extend(bases.0);
    }
}

/// Makes or checks the internal topics, and returns the number of shards.
fn ensure_topics(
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
