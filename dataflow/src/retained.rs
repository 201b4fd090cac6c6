//! What a relation gave in past epochs, kept for whoever has yet to take it.
//!
//! ```text
//! in each shard:  epoch | number  ->  the epoch's clock | a chunk of its output
//!                 FF | shard      ->  the last epoch that has been let go
//! ```
//!
//! Chunks are large, so an epoch costs a few writes however many rows it changed. They are
//! compressed as they are made, since they are copied many times on their way to disk.

use std::ops::ControlFlow;

use lz4_flex::block::{compress_prepend_size, decompress_size_prepended};
use weir_planner::catalog::{RelationId, StateTable};
use weir_storage::state::{Cached, Change, Stored, Table};
use weir_storage::{Epoch, Error, KeyRange, Result, Shard, Snapshot, State, TableId};

use crate::state_table;

const CHUNK_BYTES: usize = 128 << 10;
const HORIZON: u8 = 0xFF;

/// Serializes in one piece, where a slice would byte by byte. It reads back as `&[u8]`.
pub struct Bytes<'a>(pub &'a [u8]);

impl serde::Serialize for Bytes<'_> {
    fn serialize<S: serde::Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        to.serialize_bytes(self.0)
    }
}

/// Puts entries one after another, in compressed chunks.
#[derive(Default)]
pub struct Packer {
    open: Vec<u8>,
    chunks: Vec<Vec<u8>>,
}

impl Packer {
    #[inline]
    pub fn push(&mut self, entry: &impl serde::Serialize) -> Result<()> {
        self.open = postcard::to_extend(entry, std::mem::take(&mut self.open))?;
        if self.open.len() >= CHUNK_BYTES {
            self.cut();
        }
        Ok(())
    }

    fn cut(&mut self) {
        self.chunks.push(compress_prepend_size(&self.open));
        self.open.clear();
    }

    pub fn finish(mut self) -> Vec<Vec<u8>> {
        if !self.open.is_empty() {
            self.cut();
        }
        self.chunks
    }
}

pub fn pack(entries: impl Iterator<Item = impl serde::Serialize>) -> Result<Vec<Vec<u8>>> {
    let mut packer = Packer::default();
    for entry in entries {
        packer.push(&entry)?;
    }
    Ok(packer.finish())
}

/// Visits the entries of a chunk that a [`Replay`] has given.
pub fn unpack<'a, T: serde::Deserialize<'a>>(
    mut chunk: &'a [u8],
    mut visit: impl FnMut(T),
) -> Result<()> {
    while !chunk.is_empty() {
        let (entry, rest) = postcard::take_from_bytes(chunk)?;
        visit(entry);
        chunk = rest;
    }
    Ok(())
}

/// An epoch, and its clock.
#[derive(Clone, Copy)]
pub struct Kept {
    pub epoch: Epoch,
    pub now: i64,
}

fn leading_number(bytes: &[u8]) -> Result<u64> {
    let short = || Error::Corrupt("a retained entry is cut short".to_owned());
    bytes.first_chunk().copied().map(u64::from_be_bytes).ok_or_else(short)
}

fn from(epoch: Epoch) -> KeyRange {
    KeyRange { start: epoch.to_be_bytes().to_vec(), end: Some(vec![HORIZON]) }
}

/// With the shard, since one cache serves all the shards of a worker.
fn horizon_key(shard: Shard) -> [u8; 2] {
    [HORIZON, shard]
}

/// A worker's part.
pub struct Retained {
    table: TableId,
    horizons: Table<i64>,
    /// Each owned shard's first epoch and its clock, once they have been looked for.
    oldest: Option<Vec<(Shard, Option<Kept>)>>,
}

impl Retained {
    pub fn new(relation: RelationId, state: &State) -> Self {
        let table = state_table(relation, StateTable::RETAINED);
        Self { table, horizons: Table::new(table, state), oldest: None }
    }

    /// Lets go of the epochs that have `expired`, and keeps this one's chunks. Returns the oldest
    /// that is left.
    pub fn turn(
        &mut self,
        state: &mut State,
        time: Kept,
        chunks: impl IntoIterator<Item = Result<Vec<u8>>>,
        expired: impl Fn(Kept) -> bool,
    ) -> Result<Option<Kept>> {
        let unknown = self.oldest.is_none();
        let mut oldest = self
            .oldest
            .take()
            .unwrap_or_else(|| state.owned().iter().map(|&shard| (shard, None)).collect());
        for (shard, first) in
            oldest.iter_mut().filter(|entry| unknown || entry.1.is_some_and(&expired))
        {
            *first = self.trim(state, *shard, first.map_or(0, |first| first.epoch), &expired)?;
        }
        self.horizons.flush(state)?;
        let (shard, first) = &mut oldest[0];
        for (number, chunk) in (0_u32..).zip(chunks) {
            let key = &[&time.epoch.to_be_bytes()[..], &number.to_be_bytes()].concat();
            let value = [&time.now.to_be_bytes(), &chunk?[..]].concat();
            state.write(
                *shard,
                self.table,
                Change { key, old_length: None, new: Some(&value), rows: 1 },
            );
            first.get_or_insert(time);
        }
        Ok(self
            .oldest
            .insert(oldest)
            .iter()
            .filter_map(|entry| entry.1)
            .min_by_key(|first| first.epoch))
    }

    fn trim(
        &mut self,
        state: &mut State,
        shard: Shard,
        start: Epoch,
        expired: impl Fn(Kept) -> bool,
    ) -> Result<Option<Kept>> {
        let (mut doomed, mut kept) = (Vec::new(), None);
        let _ = state.scan(shard, self.table, &from(start), |key, value| {
            let time = Kept { epoch: leading_number(key)?, now: leading_number(value)? as i64 };
            if !expired(time) {
                kept = Some(time);
                return Ok(ControlFlow::Break(()));
            }
            doomed.push((key.to_vec(), value.len()));
            Ok(ControlFlow::Continue(()))
        })?;
        if let Some((key, _)) = doomed.last() {
            let slot = self.horizons.load_one(state, shard, &horizon_key(shard))?;
            *self.horizons.change(slot) = Some(leading_number(key)? as i64);
        }
        for (key, length) in &doomed {
            state.write(
                shard,
                self.table,
                Change { key, old_length: Some(*length), new: None, rows: -1 },
            );
        }
        Ok(kept)
    }
}

/// Reads the epochs after a given one, in order.
pub struct Replay {
    snapshot: Snapshot,
    table: TableId,
    /// The shards that have more, each with the epoch that comes next in it.
    heads: Vec<(Epoch, Shard)>,
}

impl Replay {
    /// `None` if one of those epochs has been let go.
    pub fn after(epoch: Epoch, relation: RelationId, snapshot: &Snapshot) -> Result<Option<Self>> {
        let replay = Self::of_what_is_left(epoch, relation, snapshot)?;
        for shard in snapshot.shards.all() {
            let horizon = snapshot.get(shard, replay.table, &horizon_key(shard))?;
            if horizon.map_or(Ok(0), |horizon| i64::decode(&horizon))? as Epoch > epoch {
                return Ok(None);
            }
        }
        Ok(Some(replay))
    }

    pub(crate) fn of_what_is_left(
        after: Epoch,
        relation: RelationId,
        snapshot: &Snapshot,
    ) -> Result<Self> {
        let table = state_table(relation, StateTable::RETAINED);
        let mut replay = Self { snapshot: snapshot.clone(), table, heads: Vec::new() };
        snapshot
            .shards
            .all()
            .try_for_each(|shard| replay.read(shard, after, &mut Vec::new(), false))?;
        Ok(replay)
    }

    /// Takes a shard's chunks of an epoch if they are `wanted`, and notes which epoch follows.
    fn read(
        &mut self,
        shard: Shard,
        epoch: Epoch,
        chunks: &mut Vec<Vec<u8>>,
        wanted: bool,
    ) -> Result<()> {
        let scanned = self.snapshot.scan(
            shard,
            self.table,
            &from(epoch + u64::from(!wanted)),
            |key, value| {
                let found = leading_number(key)?;
                if found > epoch {
                    self.heads.push((found, shard));
                    return Ok(ControlFlow::Break(()));
                }
                let chunk = value.get(size_of::<i64>()..).unwrap_or_default();
                let damaged = |error| Error::Corrupt(format!("a retained chunk: {error}"));
                chunks.push(decompress_size_prepended(chunk).map_err(damaged)?);
                Ok(ControlFlow::Continue(()))
            },
        );
        scanned.map(drop)
    }

    /// The next epoch that gave anything, and its chunks, decompressed.
    pub fn next_epoch(&mut self) -> Result<Option<(Epoch, Vec<Vec<u8>>)>> {
        let Some(&(epoch, _)) = self.heads.iter().min() else { return Ok(None) };
        let mut chunks = Vec::new();
        for (_, shard) in self.heads.extract_if(.., |head| head.0 == epoch).collect::<Vec<_>>() {
            self.read(shard, epoch, &mut chunks, true)?;
        }
        Ok(Some((epoch, chunks)))
    }
}
