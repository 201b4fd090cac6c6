//! An epoch's writes to one shard, ready to commit.

use std::sync::Arc;

use super::block::{PIECE_BYTES, Payload};
use crate::run::{Entry, Run, entries};
use crate::spill::Piece;
use crate::{Result, Shard};

pub struct Sealed {
    pub(crate) shard: Shard,
    place: Place,
}

enum Place {
    Memory(Arc<Run>, Vec<Payload>),
    /// A run, cut between entries.
    Disk(Vec<Piece>),
}

impl Sealed {
    pub(crate) fn new(shard: Shard, run: Run) -> Self {
        let payloads = run.pieces(PIECE_BYTES).flat_map(Payload::of).collect();
        Self { shard, place: Place::Memory(Arc::new(run), payloads) }
    }

    pub(crate) fn spilled(shard: Shard, pieces: Vec<Piece>) -> Self {
        Self { shard, place: Place::Disk(pieces) }
    }

    /// Then its worker can read no state until the epoch is in RocksDB.
    pub fn is_spilled(&self) -> bool {
        self.run().is_none()
    }

    pub(crate) fn run(&self) -> Option<&Arc<Run>> {
        match &self.place {
            Place::Memory(run, _) => Some(run),
            Place::Disk(_) => None,
        }
    }

    pub(super) fn each_payload(&self, mut visit: impl FnMut(&Payload) -> Result<()>) -> Result<()> {
        match &self.place {
            Place::Memory(_, payloads) => payloads.iter().try_for_each(visit),
            Place::Disk(pieces) => pieces.iter().try_for_each(|piece| {
                Payload::of(&piece.read()?).try_for_each(|payload| visit(&payload))
            }),
        }
    }

    pub(super) fn each_entry(&self, mut visit: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        match &self.place {
            Place::Memory(run, _) => run.iter().try_for_each(visit),
            Place::Disk(pieces) => pieces
                .iter()
                .try_for_each(|piece| entries(&piece.read()?).try_for_each(|entry| visit(entry?))),
        }
    }
}
