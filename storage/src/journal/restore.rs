//! Brings RocksDB up to a checkpoint from the changelog.
//!
//! A shard that is behind its base is replaced by it. Then each shard's deltas are replayed.
//! Only blocks that the checkpoint vouches for are applied, each after the one that it names, so
//! a crash at any point leaves a store that can go on from where it is.

use std::collections::{BTreeMap, HashMap};

use super::Patience;
use super::block::{Block, Header, Kind, Tip};
use super::checkpoint::{Base, Checkpoint, Place, ShardLog};
use crate::log::Offset;
use crate::run::entries;
use crate::{Error, Log, Result, Shard, Store};

/// How far a restore is, in bytes of changelog before compression.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub done: u64,
    pub total: u64,
}

pub struct Restore<'a> {
    pub log: &'a dyn Log,
    pub topic: &'a str,
    pub store: &'a Store,
    pub target: &'a Checkpoint,
    pub report: &'a dyn Fn(Progress),
}

/// One shard's blocks of one kind, put in order.
struct Sequence {
    from: Offset,
    tip: Tip,
    goal: Tip,
    early: BTreeMap<u64, Block>,
    /// The payloads since the last one that ended with a whole entry.
    piece: Vec<u8>,
}

impl Sequence {
    fn new(from: Offset, tip: Tip, goal: Tip) -> Self {
        Self { from, tip, goal, early: BTreeMap::new(), piece: Vec::new() }
    }

    /// Takes a block in, and calls `apply` for each piece that is then complete.
    fn offer(
        &mut self,
        block: Block,
        mut apply: impl FnMut(&[u8], Tip) -> Result<()>,
    ) -> Result<()> {
        if (self.tip.blocks..self.goal.blocks).contains(&block.header.follows.blocks) {
            self.early.insert(block.header.follows.blocks, block);
        }
        while let Some(block) = self.early.remove(&self.tip.blocks) {
            let misses_goal = block.tip.blocks == self.goal.blocks && block.tip != self.goal;
            if block.header.follows != self.tip || misses_goal {
                return Err(diverged());
            }
            block.append_payload_to(&mut self.piece)?;
            self.tip = block.tip;
            if !block.header.continues {
                apply(&self.piece, self.tip)?;
                self.piece.clear();
            }
        }
        Ok(())
    }
}

fn diverged() -> Error {
    Error::Mismatch("the changelog does not continue the history in the data directory".to_owned())
}

/// Checks that `local` is a state which the log's history passed through.
pub fn check_lineage(local: &Checkpoint, log: Option<&Checkpoint>) -> Result<()> {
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

impl Restore<'_> {
    pub fn run(&self) -> Result<()> {
        let mut local = match self.store.position()? {
            Some(position) => Checkpoint::decode(&position)?,
            None => Checkpoint::empty(self.target.database, self.target.shard_count()),
        };
        check_lineage(&local, Some(self.target))?;

        let behind_base = |(shard, log): (Shard, &ShardLog)| {
            let blocks = local.shards[usize::from(shard)].deltas.tip.blocks;
            log.base.filter(|base| blocks < base.replaces.tip.blocks).map(|base| (shard, base))
        };
        let bases: HashMap<_, _> = self.logs().filter_map(behind_base).collect();
        let unread = |(shard, log): (Shard, &ShardLog)| match bases.contains_key(&shard) {
            true => log.bytes(),
            false => log.deltas.tip.bytes - local.shards[usize::from(shard)].deltas.tip.bytes,
        };
        let mut progress = Progress { done: 0, total: self.logs().map(unread).sum() };

        self.load_bases(&bases, &mut local, &mut progress)?;
        self.replay(&mut local, &mut progress)?;
        self.store.write(std::iter::empty(), &self.target.encode()?)
    }

    fn logs(&self) -> impl Iterator<Item = (Shard, &ShardLog)> {
        self.target.shard_count().all().zip(&self.target.shards)
    }

    fn load_bases(
        &self,
        bases: &HashMap<Shard, Base>,
        local: &mut Checkpoint,
        progress: &mut Progress,
    ) -> Result<()> {
        let (mut files, mut sequences) = (BTreeMap::new(), BTreeMap::new());
        for (&shard, base) in bases {
            files.insert(shard, self.store.sorted_file(&format!("base-{shard}.sst"))?);
            sequences.insert(shard, Sequence::new(base.replaces.offset, Tip::default(), base.tip));
        }
        let wanted = |shard, header: &Header| {
            let Base { generation, epoch, .. } = bases[&shard];
            (header.kind, header.generation, header.epoch) == (Kind::Base, generation, epoch)
        };
        self.read(sequences, progress, wanted, |shard, piece, _| {
            let file = files.get_mut(&shard).expect("one for each sequence");
            entries(piece).try_for_each(|entry| file.push(shard, entry?))
        })?;
        // Only now that the bases are known to be whole is anything given up for them.
        for (shard, file) in files {
            local.shards[usize::from(shard)] = ShardLog::default();
            self.store.clear(shard, &local.encode()?)?;
            local.shards[usize::from(shard)].deltas = bases[&shard].replaces;
            file.ingest(&local.encode()?)?;
        }
        Ok(())
    }

    fn replay(&self, local: &mut Checkpoint, progress: &mut Progress) -> Result<()> {
        let sequences = self.logs().map(|(shard, log)| {
            let Place { tip, offset } = local.shards[usize::from(shard)].deltas;
            (shard, Sequence::new(offset.max(log.start().offset), tip, log.deltas.tip))
        });
        let wanted = |_, header: &Header| {
            header.kind == Kind::Delta && self.target.committed(header.epoch, header.generation)
        };
        self.read(sequences.collect(), progress, wanted, |shard, piece, tip| {
            local.shards[usize::from(shard)].deltas.tip = tip;
            let entries = entries(piece).map(|entry| Ok((shard, entry?)));
            self.store.write(entries, &local.encode()?)
        })
    }

    /// Reads the changelog until each sequence has reached its goal.
    fn read(
        &self,
        mut sequences: BTreeMap<Shard, Sequence>,
        progress: &mut Progress,
        wanted: impl Fn(Shard, &Header) -> bool,
        mut apply: impl FnMut(Shard, &[u8], Tip) -> Result<()>,
    ) -> Result<()> {
        sequences.retain(|_, sequence| sequence.tip != sequence.goal);
        if sequences.is_empty() {
            return Ok(());
        }
        let bounds = self.log.bounds(self.topic)?;
        let check_more = |shard: Shard, next: Offset| match bounds.get(usize::from(shard)) {
            Some(bounds) if next < bounds.end => Ok(()),
            _ => Err(Error::corrupt(format!(
                "partition {shard} of topic \"{}\" lacks committed blocks",
                self.topic
            ))),
        };
        sequences.iter().try_for_each(|(&shard, sequence)| check_more(shard, sequence.from))?;
        let from: Vec<_> = sequences.iter().map(|(&shard, at)| (shard.into(), at.from)).collect();
        let (mut reader, mut patience) =
            (self.log.reader(self.topic, &from)?, Patience::new(self.topic));

        while !sequences.is_empty() {
            let batches = reader.poll(Patience::STEP)?;
            patience.waited(!batches.is_empty())?;
            for batch in batches {
                let shard = batch.partition as Shard;
                let Some(sequence) = sequences.get_mut(&shard) else { continue };
                let before = sequence.tip.bytes;
                for message in batch.iter() {
                    let block = Block::decode(message.value.unwrap_or_default())?;
                    if wanted(shard, &block.header) {
                        sequence.offer(block, |piece, tip| apply(shard, piece, tip))?;
                    }
                }
                progress.done += sequence.tip.bytes - before;
                if sequence.tip == sequence.goal {
                    sequences.remove(&shard);
                } else {
                    check_more(shard, batch.next)?;
                }
            }
            (self.report)(*progress);
        }
        Ok(())
    }
}
