//! One node's part of each commit: its own shards' blocks, writes and upkeep.

use std::sync::Arc;
use std::time::Instant;

use super::block::{Generation, Kind};
use super::checkpoint::{Checkpoint, ShardLog};
use super::{Mirror, NewBases, Onlooker, Sealed, Upkeep, files};
use crate::log::{Offset, Record};
use crate::{Result, Shard, Snapshot};

/// Beyond this many eras in a commit record, the shards that need the oldest get a base.
const MAX_ERAS: usize = 32;
/// How much longer a shard's log may get while a backlog is being read.
const BUSY_SLACK: u64 = 32 << 20;
/// How much of an epoch's blocks is on its way to the log at once.
const APPEND_BYTES: usize = 16 << 20;

/// What the next checkpoint is to say of the shards that have changed.
pub type Appended = Vec<(Shard, ShardLog)>;

pub struct Keeper {
    mirror: Arc<Mirror>,
    owned: Vec<Shard>,
    generation: Generation,
    /// What RocksDB holds.
    applied: Checkpoint,
    snapshot: Snapshot,
    unnamed: NewBases,
    /// For each shard, how far its partition is known to be trimmed.
    trimmed: Vec<Offset>,
    /// For each shard, its live bytes; `None` once it has changed.
    live: Vec<Option<u64>>,
    last_large_epoch: Option<Instant>,
    /// Where the next upkeep is to trim the manifest.
    pub manifest_trim: Option<Offset>,
}

impl Keeper {
    /// Brings shards up to the checkpoint at which `generation` was claimed.
    pub fn recover(
        mirror: Arc<Mirror>,
        owned: Vec<Shard>,
        (generation, applied): (Generation, Checkpoint),
        onlooker: &dyn Onlooker,
    ) -> Result<Self> {
        mirror.restore(&applied, &owned, onlooker)?;
        let count = mirror.shards.count();
        Ok(Self {
            snapshot: mirror.store.snapshot(applied.epoch, mirror.shards),
            mirror,
            owned,
            generation,
            applied,
            unnamed: NewBases::default(),
            trimmed: vec![0; count],
            live: vec![None; count],
            last_large_epoch: None,
            manifest_trim: None,
        })
    }

    /// Its shards at the last committed epoch.
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// Sends the next epoch's blocks.
    pub fn append(&mut self, generation: Generation, writes: &[Sealed]) -> Result<Appended> {
        self.generation = generation;
        let (mut logs, mut blocks) = (self.applied.shards.clone(), Vec::new());
        let stamp = (Kind::Delta, generation, self.applied.epoch + 1);
        let (mut ends, mut bytes) = (Vec::new(), 0);
        let mut send = |blocks: &mut Vec<Record>| -> Result<()> {
            if !blocks.is_empty() {
                let places = self.mirror.log.append(&self.mirror.topics.changelog, blocks)?;
                ends.extend(places.into_iter().flatten());
                blocks.clear();
            }
            Ok(())
        };
        for sealed in writes {
            let tip = &mut logs[usize::from(sealed.shard)].deltas.tip;
            sealed.each_payload(|payload| {
                let block = blocks.push_mut(payload.stamp(sealed.shard, stamp, tip)?);
                bytes += block.value.as_ref().map_or(0, Vec::len);
                if bytes >= APPEND_BYTES {
                    bytes = 0;
                    send(&mut blocks)?;
                }
                Ok(())
            })?;
        }
        send(&mut blocks)?;
        for (shard, offset) in ends {
            let place = &mut logs[shard as usize].deltas;
            place.offset = place.offset.max(offset + 1);
        }
        for &(shard, base) in &self.unnamed.0 {
            logs[usize::from(shard)].base = Some(base);
        }
        Ok((0..)
            .zip(logs)
            .filter(|(shard, log)| *log != self.applied.shards[usize::from(*shard)])
            .collect())
    }

    /// Stores the writes of an epoch that has committed.
    pub fn apply(&mut self, writes: &[Sealed], committed: Checkpoint) -> Result<()> {
        let (mirror, mut writes) = (&self.mirror, writes.iter().collect::<Vec<_>>());
        writes.sort_by_key(|sealed| sealed.shard);
        let places = self.owned.iter().map(|&shard| (shard, committed.shards[usize::from(shard)]));
        let runs: Option<Vec<_>> = writes.iter().map(|it| Some((it.shard, it.run()?))).collect();
        let count: usize = runs.iter().flatten().map(|run| run.1.len()).sum();
        let limits = &mirror.config.limits;
        match runs {
            Some(runs) if count < limits.large_epoch => {
                let entries = runs
                    .iter()
                    .flat_map(|&(shard, run)| run.iter().map(move |entry| Ok((shard, entry))));
                mirror.advance(&committed, places, |store, at| store.write(entries, at))?;
            }
            _ => {
                self.last_large_epoch = Some(Instant::now());
                let threads = (count / (2 * limits.large_epoch)).clamp(1, limits.threads);
                let (full, file) = files::write(&mirror.store, &writes, threads)?;
                mirror.advance(&committed, places, |_, at| file.ingest(full, at))?;
            }
        }
        writes.iter().for_each(|sealed| self.live[usize::from(sealed.shard)] = None);
        self.unnamed
            .0
            .retain(|&(shard, base)| committed.shards[usize::from(shard)].base != Some(base));
        self.snapshot = mirror.store.snapshot(committed.epoch, mirror.shards);
        self.applied = committed;
        Ok(())
    }

    /// What a background thread should do now, if anything. Ask again only once that is done, and
    /// its outcome was given to [`finish_upkeep`](Self::finish_upkeep).
    pub fn upkeep(&mut self) -> Result<Option<Upkeep>> {
        let (mut bases, mut changelog_trims) = (Vec::new(), Vec::new());
        for shard in self.owned.clone() {
            let log = self.applied.shards[usize::from(shard)];
            if log.start().offset > self.trimmed[usize::from(shard)] {
                changelog_trims.push((shard.into(), log.start().offset));
            }
            if self.unnamed.is_empty() && log.has_deltas() && self.needs_base(shard, &log)? {
                bases.push((shard, log.deltas));
            }
        }
        let manifest_trim = self.manifest_trim.take();
        if bases.is_empty() && changelog_trims.is_empty() && manifest_trim.is_none() {
            return Ok(None);
        }
        let generation = self.generation;
        let (log, topics, snapshot) =
            (self.mirror.log.clone(), self.mirror.topics.clone(), self.snapshot.clone());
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
        if log.bytes() < self.mirror.config.limits.small_log {
            return Ok(false);
        }
        let live = match self.live[usize::from(shard)] {
            Some(live) => live,
            None => self.snapshot.shard_size(shard)?.bytes as u64,
        };
        self.live[usize::from(shard)] = Some(live);
        let is_busy =
            self.last_large_epoch.is_some_and(|at| at.elapsed() < self.mirror.config.limits.calm);
        Ok(log.bytes() > if is_busy { 4 * live + BUSY_SLACK } else { 2 * live })
    }

    /// Takes note of upkeep that succeeded. The next commit names its bases.
    pub fn finish_upkeep(&mut self, upkeep: Upkeep, bases: NewBases) {
        for (shard, offset) in upkeep.changelog_trims {
            self.trimmed[shard as usize] = offset;
        }
        self.unnamed.0.extend(bases.0);
    }
}
