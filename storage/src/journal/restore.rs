//! Brings some shards in RocksDB up to a checkpoint, from the changelog.
//!
//! A shard that is behind its base is replaced by it, and then its deltas are replayed. Only
//! blocks that the checkpoint vouches for are applied, each after the one that it names, so a
//! crash at any point leaves a store that can go on from where it is.
//!
//! Much to restore is done a shard to a thread: its deltas are netted in memory, and ingested as
//! files. A little is written as it is read, by a reader that is kept for the next checkpoint.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::block::{Block, Header, Kind, Tip};
use super::checkpoint::{Base, Checkpoint, Place, ShardLog};
use super::pile::Pile;
use super::threads::side_by_side;
use super::{Mirror, Patience};
use crate::log::{Offset, Reader};
use crate::run::{Write, entries};
use crate::{Error, Result, Shard, TableId};

/// A tail that has read this many blocks past its checkpoint is given up.
const MOST_AHEAD: usize = 4096;

/// How far a restore is, in bytes of changelog before compression.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub done: u64,
    pub total: u64,
}

pub trait Onlooker: Sync {
    /// An error ends the restore.
    fn progress(&self, _: Progress) -> Result<()> {
        Ok(())
    }

    /// Whether it needs word of every key, even if loading in bulk would be faster.
    fn wants_keys(&self) -> bool {
        false
    }

    /// A key has been written or, with `None`, deleted.
    fn wrote(&self, _: TableId, _key: &[u8], _value: Option<&[u8]>) {}

    /// A shard has changed in bulk, with no word of its keys.
    fn reloaded(&self, _: Shard) {}
}

impl Onlooker for () {}

/// A reader of some shards' partitions.
pub struct Tail {
    shards: Vec<Shard>,
    reader: Box<dyn Reader>,
    /// Blocks of epochs that hadn't committed when they were read.
    ahead: Vec<(Shard, Block)>,
    /// Where the shards' deltas were when it was put aside.
    tips: Vec<Tip>,
}

pub struct Restore<'a> {
    pub mirror: &'a Mirror,
    pub target: &'a Checkpoint,
    pub onlooker: &'a dyn Onlooker,
}

/// One shard's blocks of one kind, put in order.
struct Sequence {
    from: Offset,
    read_to: Option<Offset>,
    tip: Tip,
    goal: Tip,
    early: BTreeMap<u64, Block>,
    /// The payloads since the last one that ended with a whole entry.
    piece: Vec<u8>,
}

impl Sequence {
    fn new(from: Offset, tip: Tip, goal: Tip) -> Self {
        Self { from, read_to: None, tip, goal, early: BTreeMap::new(), piece: Vec::new() }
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

pub fn diverged() -> Error {
    Error::Mismatch("the changelog does not continue the history in the data directory".to_owned())
}

/// Counts the bytes that have been restored.
struct Meter {
    done: AtomicU64,
    total: u64,
}

impl Restore<'_> {
    pub fn run(&self, shards: &[Shard], tail: &mut Option<Tail>) -> Result<()> {
        let mut behind = Vec::new();
        for &shard in shards {
            let (held, goal) = (self.mirror.held(shard).deltas.tip, self.log(shard).deltas.tip);
            match held.blocks.cmp(&goal.blocks) {
                std::cmp::Ordering::Less => behind.push(shard),
                std::cmp::Ordering::Equal if held != goal => return Err(diverged()),
                // It was this node's own when a later epoch committed.
                _ => {}
            }
        }
        let total = behind.iter().map(|&shard| self.unread(shard)).sum();
        let meter = Meter { done: AtomicU64::new(0), total };
        let needs_base = behind.iter().any(|&shard| self.base(shard).is_some());
        if needs_base
            || total >= self.mirror.config.limits.large_restore && !self.onlooker.wants_keys()
        {
            *tail = None;
            self.in_bulk(behind.clone(), &meter)?;
        } else if !behind.is_empty() {
            self.replay(shards, tail, &meter)?;
        }
        let places = behind.iter().map(|&shard| (shard, *self.log(shard)));
        match behind.is_empty() {
            true => Ok(()),
            false => self
                .mirror
                .advance(self.target, places, |store, at| store.write(std::iter::empty(), at)),
        }
    }

    fn log(&self, shard: Shard) -> &ShardLog {
        &self.target.shards[usize::from(shard)]
    }

    /// The shard's base, if the local copy is behind it.
    fn base(&self, shard: Shard) -> Option<Base> {
        let held = self.mirror.held(shard).deltas.tip.blocks;
        self.log(shard).base.filter(|base| held < base.replaces.tip.blocks)
    }

    fn unread(&self, shard: Shard) -> u64 {
        match self.base(shard) {
            Some(_) => self.log(shard).bytes(),
            None => self.log(shard).deltas.tip.bytes - self.mirror.held(shard).deltas.tip.bytes,
        }
    }

    fn deltas(&self, shard: Shard) -> Sequence {
        let (Place { tip, offset }, log) = (self.mirror.held(shard).deltas, self.log(shard));
        let goal = if tip.blocks > log.deltas.tip.blocks { tip } else { log.deltas.tip };
        Sequence::new(offset.max(log.start().offset), tip, goal)
    }

    fn is_delta(&self, header: &Header) -> bool {
        header.kind == Kind::Delta && self.target.committed(header.epoch, header.generation)
    }

    /// A shard's place, once its deltas have reached `tip`.
    fn place(&self, shard: Shard, tip: Tip) -> [(Shard, ShardLog); 1] {
        let mut held = self.mirror.held(shard);
        held.deltas.tip = tip;
        [(shard, held)]
    }

    fn replay(&self, shards: &[Shard], kept: &mut Option<Tail>, meter: &Meter) -> Result<()> {
        let sequences: BTreeMap<_, _> =
            shards.iter().map(|&shard| (shard, self.deltas(shard))).collect();
        let tips =
            || shards.iter().map(|&shard| self.mirror.held(shard).deltas.tip).collect::<Vec<_>>();
        let mut tail = match kept.take().filter(|tail| tail.shards == shards && tail.tips == tips())
        {
            Some(tail) => tail,
            None => self.open(&sequences)?,
        };
        let wanted = |header: &Header| self.is_delta(header);
        self.read(&mut tail, sequences, meter, wanted, |shard, piece, tip| {
            let entries = entries(piece).map(|entry| {
                let entry = entry?;
                match entry.write {
                    Write::Put(value) => self.onlooker.wrote(entry.table, entry.key, Some(value)),
                    Write::Delete => self.onlooker.wrote(entry.table, entry.key, None),
                    Write::Drop => {}
                }
                Ok((shard, entry))
            });
            self.mirror
                .advance(self.target, self.place(shard, tip), |store, at| store.write(entries, at))
        })?;
        tail.tips = tips();
        *kept = Some(tail).filter(|tail| tail.ahead.len() < MOST_AHEAD);
        Ok(())
    }

    fn in_bulk(&self, shards: Vec<Shard>, meter: &Meter) -> Result<()> {
        let threads = shards.len().min(self.mirror.config.limits.threads);
        let queue = Mutex::new(shards);
        let next = || queue.lock().pop();
        let work = || {
            std::iter::from_fn(next).try_for_each(|shard| {
                self.onlooker.reloaded(shard);
                let loaded =
                    self.base(shard).map_or(Ok(()), |base| self.load_base(shard, base, meter));
                loaded
                    .and_then(|()| self.load_deltas(shard, meter))
                    .inspect_err(|_| queue.lock().clear())
            })
        };
        side_by_side((1..threads).map(|_| work), work).map(drop)
    }

    fn load_base(&self, shard: Shard, base: Base, meter: &Meter) -> Result<()> {
        let mut file = self.mirror.store.sorted_file(&format!("shard-{shard}.sst"))?;
        let sequence = Sequence::new(base.replaces.offset, Tip::default(), base.tip);
        let wanted = |header: &Header| {
            (header.kind, header.generation, header.epoch)
                == (Kind::Base, base.generation, base.epoch)
        };
        self.read_one(shard, sequence, meter, wanted, |_, piece, _| {
            entries(piece).try_for_each(|entry| file.push(shard, entry?))
        })?;
        // Only now that the base is known to be whole is anything given up for it.
        self.mirror.discard(shard)?;
        let place = [(shard, ShardLog { deltas: base.replaces, base: None })];
        if base.tip.blocks == 0 {
            return self
                .mirror
                .advance(self.target, place, |store, at| store.write(std::iter::empty(), at));
        }
        let file = file.finish()?;
        self.mirror.advance(self.target, place, |store, at| store.ingest_apart(file, at))
    }

    fn load_deltas(&self, shard: Shard, meter: &Meter) -> Result<()> {
        let (sequence, mut pile) = (self.deltas(shard), Pile::default());
        let (goal, wanted) = (sequence.goal, |header: &Header| self.is_delta(header));
        self.read_one(shard, sequence, meter, wanted, |_, piece, tip| {
            pile.push(piece)?;
            if tip != goal && pile.size() < self.mirror.config.limits.sort_bytes {
                return Ok(());
            }
            let mut file = self.mirror.store.sorted_file(&format!("shard-{shard}.sst"))?;
            std::mem::take(&mut pile).net(|entry| file.push(shard, entry))?;
            let file = file.finish()?;
            self.mirror.advance(self.target, self.place(shard, tip), |store, at| {
                store.ingest_apart(file, at)
            })
        })
    }

    fn read_one(
        &self,
        shard: Shard,
        sequence: Sequence,
        meter: &Meter,
        wanted: impl Fn(&Header) -> bool,
        apply: impl FnMut(Shard, &[u8], Tip) -> Result<()>,
    ) -> Result<()> {
        if sequence.tip == sequence.goal {
            return Ok(());
        }
        let sequences = BTreeMap::from([(shard, sequence)]);
        self.read(&mut self.open(&sequences)?, sequences, meter, wanted, apply)
    }

    fn open(&self, sequences: &BTreeMap<Shard, Sequence>) -> Result<Tail> {
        let from: Vec<_> = sequences.iter().map(|(&shard, at)| (shard.into(), at.from)).collect();
        let reader = self.mirror.log.reader(&self.mirror.topics.changelog, &from)?;
        Ok(Tail {
            shards: sequences.keys().copied().collect(),
            reader,
            ahead: Vec::new(),
            tips: Vec::new(),
        })
    }

    /// Reads the changelog until each sequence has reached its goal.
    fn read(
        &self,
        tail: &mut Tail,
        mut sequences: BTreeMap<Shard, Sequence>,
        meter: &Meter,
        wanted: impl Fn(&Header) -> bool,
        mut apply: impl FnMut(Shard, &[u8], Tip) -> Result<()>,
    ) -> Result<()> {
        let (mut blocks, mut patience) =
            (std::mem::take(&mut tail.ahead), Patience::new(&self.mirror.topics.changelog));
        loop {
            for (shard, block) in blocks.drain(..) {
                if block.header.kind == Kind::Delta && block.header.epoch > self.target.epoch {
                    tail.ahead.extend((tail.ahead.len() < MOST_AHEAD).then_some((shard, block)));
                } else if let Some(sequence) =
                    sequences.get_mut(&shard).filter(|_| wanted(&block.header))
                {
                    let before = sequence.tip.bytes;
                    sequence.offer(block, |piece, tip| apply(shard, piece, tip))?;
                    meter.done.fetch_add(sequence.tip.bytes - before, Ordering::Relaxed);
                }
            }
            sequences.retain(|_, sequence| sequence.tip != sequence.goal);
            if sequences.is_empty() {
                return Ok(());
            }
            self.onlooker.progress(Progress {
                done: meter.done.load(Ordering::Relaxed),
                total: meter.total,
            })?;
            let batches = tail.reader.poll(Patience::STEP)?;
            if batches.is_empty() {
                self.check_more(&sequences)?;
            }
            patience.waited(!batches.is_empty())?;
            for batch in batches {
                let shard = batch.partition as Shard;
                for message in batch.iter() {
                    blocks.push((shard, Block::decode(message.value.unwrap_or_default())?));
                }
                sequences.entry(shard).and_modify(|sequence| sequence.read_to = Some(batch.next));
            }
        }
    }

    /// Fails if a partition has been read to its end, and still lacks blocks.
    fn check_more(&self, sequences: &BTreeMap<Shard, Sequence>) -> Result<()> {
        let topic = &self.mirror.topics.changelog;
        let bounds = self.mirror.log.bounds(topic)?;
        let is_spent = |(shard, sequence): &(&Shard, &Sequence)| {
            let next = sequence.read_to.unwrap_or(sequence.from);
            bounds.get(usize::from(**shard)).is_none_or(|bounds| next >= bounds.end)
        };
        sequences.iter().find(is_spent).map_or(Ok(()), |(shard, _)| {
            Err(Error::corrupt(format!(
                "partition {shard} of topic \"{topic}\" lacks committed blocks"
            )))
        })
    }
}
