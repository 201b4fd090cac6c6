//! What a commit says: everything needed to find and verify the state at one epoch.

use serde::{Deserialize, Serialize};

use super::block::{Generation, Tip};
use crate::log::Offset;
use crate::{Epoch, Error, FORMAT_VERSION, Result, Shards};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Drawn when the database is made.
    pub database: u128,
    pub epoch: Epoch,
    /// Which generation committed the epochs from each on, as far back as the changelog needs.
    /// A block of any other generation belongs to an attempt that failed.
    pub eras: Vec<(Epoch, Generation)>,
    pub shards: Vec<ShardLog>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardLog {
    pub deltas: Place,
    pub base: Option<Base>,
}

/// A point in a shard's sequence of deltas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub tip: Tip,
    /// Nothing that was appended after these blocks committed lies before this offset.
    pub offset: Offset,
}

/// A copy of a shard at one epoch, which stands for all its deltas up to then.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Base {
    pub generation: Generation,
    pub epoch: Epoch,
    pub tip: Tip,
    pub replaces: Place,
}

impl ShardLog {
    /// Where the deltas that are still needed begin.
    pub fn start(&self) -> Place {
        self.base.map(|base| base.replaces).unwrap_or_default()
    }

    pub fn base_epoch(&self) -> Epoch {
        self.base.map_or(0, |base| base.epoch)
    }

    pub fn has_deltas(&self) -> bool {
        self.deltas.tip != self.start().tip
    }

    /// The bytes that a restore would read, before compression.
    pub fn bytes(&self) -> u64 {
        self.base.map_or(0, |base| base.tip.bytes) + self.deltas.tip.bytes - self.start().tip.bytes
    }
}

impl Checkpoint {
    pub fn empty(database: u128, shards: Shards) -> Self {
        Self {
            database,
            epoch: 0,
            eras: Vec::new(),
            shards: vec![ShardLog::default(); shards.count()],
        }
    }

    pub fn shard_count(&self) -> Shards {
        Shards(self.shards.len() as u8)
    }

    /// Whether `generation` is the one that committed `epoch`.
    pub fn committed(&self, epoch: Epoch, generation: Generation) -> bool {
        let era = self.eras.iter().rfind(|era| era.0 <= epoch);
        epoch <= self.epoch && era.is_some_and(|era| era.1 == generation)
    }

    /// The next epoch's checkpoint, before its blocks are added.
    pub fn advanced(&self, generation: Generation) -> Self {
        let mut next = self.clone();
        next.epoch += 1;
        if next.eras.last().is_none_or(|era| era.1 != generation) {
            next.eras.push((next.epoch, generation));
        }
        let needed = self.shards.iter().filter(|log| log.has_deltas()).map(ShardLog::base_epoch);
        let first_needed = needed.min().unwrap_or(self.epoch) + 1;
        let over = next.eras.partition_point(|era| era.0 <= first_needed).saturating_sub(1);
        next.eras.drain(..over);
        next
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        Ok(postcard::to_extend(self, vec![FORMAT_VERSION])?)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        Ok(postcard::from_bytes(Error::unless_current("the data directory", bytes)?)?)
    }
}
