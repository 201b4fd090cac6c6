//! An epoch's net changes to one worker's part of a relation, still encoded.

use serde::{Deserialize, Serialize};
use weir_storage::row::Rows;
use weir_storage::spill::{Piece, Spill};
use weir_storage::{Result, Shard};

use crate::retained::{Bytes, pack, unpack};
use crate::{Changes, RowDecoder};

/// Of one key's changes, the retraction comes first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Delta {
    /// The first ones, if they were too many for memory. They stay on their node.
    #[serde(skip)]
    spilled: Vec<Spilled>,
    /// Each other change's key, then its value.
    parts: Rows,
    changes: Vec<(Shard, i64)>,
}

#[derive(Clone, Debug)]
struct Spilled {
    chunks: Vec<Piece>,
    /// How many changes these and all before them have, and their size.
    end: usize,
    size: usize,
}

impl Delta {
    #[inline]
    pub(crate) fn push(&mut self, shard: Shard, key: &[u8], value: &[u8], weight: i64) {
        self.parts.push(key);
        self.parts.push(value);
        self.changes.push((shard, weight));
    }

    pub fn len(&self) -> usize {
        self.spilled.last().map_or(0, |last| last.end) + self.changes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// As if it were all in memory.
    pub fn size(&self) -> usize {
        let own = self.parts.size() + self.changes.len() * size_of::<(Shard, i64)>();
        self.spilled.last().map_or(0, |last| last.size) + own
    }

    pub(crate) fn is_spilled(&self) -> bool {
        !self.spilled.is_empty()
    }

    /// Moves what is in memory to disk. It is read back all at once, so it should be about a batch.
    pub(crate) fn spill(&mut self, spill: &mut Spill) -> Result<()> {
        let chunks = self.own_chunks()?.into_iter().map(|chunk| spill.write_compressed(&chunk));
        let (chunks, end, size) = (chunks.collect::<Result<_>>()?, self.len(), self.size());
        self.spilled.push(Spilled { chunks, end, size });
        self.parts.clear();
        self.changes.clear();
        Ok(())
    }

    /// A copy that can go to another node.
    pub(crate) fn in_memory(&self) -> Result<Self> {
        let mut copy = Self::read(&self.spilled)?;
        (0..self.changes.len())
            .map(|index| self.get(index))
            .for_each(|(shard, key, value, weight)| copy.push(shard, key, value, weight));
        Ok(copy)
    }

    fn read(spilled: &[Spilled]) -> Result<Self> {
        let mut delta = Self::default();
        for chunk in spilled.iter().flat_map(|part| &part.chunks) {
            delta.push_chunk(&chunk.read()?)?;
        }
        Ok(delta)
    }

    /// The shard, key, value and weight of one of the changes in memory.
    #[inline]
    pub(crate) fn get(&self, index: usize) -> (Shard, &[u8], &[u8], i64) {
        let (shard, weight) = self.changes[index];
        (shard, self.parts.get(2 * index), self.parts.get(2 * index + 1), weight)
    }

    /// As history keeps it: each change's shard, key, value and weight, one after another.
    pub(crate) fn chunks(&self) -> Result<impl Iterator<Item = Result<Vec<u8>>>> {
        let spilled = self.spilled.iter().flat_map(|part| &part.chunks);
        Ok(spilled.map(Piece::read_compressed).chain(self.own_chunks()?.into_iter().map(Ok)))
    }

    fn own_chunks(&self) -> Result<Vec<Vec<u8>>> {
        pack(
            (0..self.changes.len())
                .map(|index| self.get(index))
                .map(|(shard, key, value, weight)| (shard, Bytes(key), Bytes(value), weight)),
        )
    }

    pub fn from_chunk(chunk: &[u8]) -> Result<Self> {
        let mut delta = Self::default();
        delta.push_chunk(chunk).map(|()| delta)
    }

    fn push_chunk(&mut self, chunk: &[u8]) -> Result<()> {
        unpack(chunk, |(shard, key, value, weight)| self.push(shard, key, value, weight))
    }

    /// A batch of the changes from number `next` on whose keys `wanted` accepts.
    pub fn decode(
        &self,
        next: &mut usize,
        decoder: &mut RowDecoder,
        wanted: impl Fn(Shard, &[u8]) -> bool,
    ) -> Result<Changes> {
        let at = self.spilled.partition_point(|part| part.end <= *next);
        let first = self.spilled[..at].last().map_or(0, |before| before.end);
        let read = self.spilled.get(at..=at).map(Self::read).transpose()?;
        let part = read.as_ref().unwrap_or(self);
        while *next - first < part.changes.len() && !decoder.is_full() {
            let (shard, key, value, weight) = part.get(*next - first);
            if wanted(shard, key) {
                decoder.push(key, value, weight)?;
            }
            *next += 1;
        }
        Ok(decoder.finish())
    }
}
