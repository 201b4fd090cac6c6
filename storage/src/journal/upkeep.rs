//! Keeps the internal topics short, away from the commit path.
//!
//! When a shard's log is over twice its live state, a sorted copy of the shard is appended. Once
//! a commit names that base, all before it is trimmed. So the log peaks at three times the state.

use std::sync::Arc;

use super::Topics;
use super::block::{BLOCKS_IN_FLIGHT, Generation, Kind, PIECE_BYTES, Payload, Tip};
use super::checkpoint::{Base, Place};
use crate::log::{Offset, Record};
use crate::{Log, Result, Shard, Snapshot};

/// Work for a background thread. Every part of it is safe to repeat, to leave half done, and to
/// do after the journal that asked for it has been fenced.
pub struct Upkeep {
    pub(super) log: Arc<dyn Log>,
    pub(super) topics: Topics,
    pub(super) generation: Generation,
    pub(super) snapshot: Snapshot,
    pub(super) bases: Vec<(Shard, Place)>,
    pub(super) changelog_trims: Vec<(u32, Offset)>,
    pub(super) manifest_trim: Option<Offset>,
}

/// Bases that are in the log and wait for a commit to name them.
#[derive(Default)]
pub struct NewBases(pub(super) Vec<(Shard, Base)>);

impl NewBases {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Upkeep {
    pub fn run(&self) -> Result<NewBases> {
        if !self.changelog_trims.is_empty() {
            self.log.trim(&self.topics.changelog, &self.changelog_trims)?;
        }
        if let Some(offset) = self.manifest_trim {
            self.log.trim(&self.topics.manifest, &[(0, offset)])?;
        }
        let bases =
            self.bases.iter().map(|&(shard, place)| Ok((shard, self.write_base(shard, place)?)));
        bases.collect::<Result<_>>().map(NewBases)
    }

    fn write_base(&self, shard: Shard, replaces: Place) -> Result<Base> {
        let (generation, epoch) = (self.generation, self.snapshot.epoch);
        let (mut blocks, mut tip) = (Vec::<Record>::new(), Tip::default());
        self.snapshot.pieces(shard, PIECE_BYTES, |piece| {
            for payload in Payload::of(piece) {
                blocks.push(payload.stamp(shard, (Kind::Base, generation, epoch), &mut tip)?);
            }
            if blocks.len() >= BLOCKS_IN_FLIGHT {
                self.log.append(&self.topics.changelog, &std::mem::take(&mut blocks))?;
            }
            Ok(())
        })?;
        if !blocks.is_empty() {
            self.log.append(&self.topics.changelog, &blocks)?;
        }
        Ok(Base { generation, epoch, tip, replaces })
    }
}
