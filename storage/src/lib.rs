//! Weir's bytes: how rows are encoded, where state lives, and how it is made durable.
//!
//! Operators keep their state in a [`state::Table`] or [`state::Bag`]. At the end of an epoch a
//! worker's [`State`] seals what changed into sorted runs. The [`Journal`] commits those to the
//! changelog, on any [`Log`], and only then to the RocksDB [`Store`], which is a cache of it.
//! Nothing here knows SQL. `docs/storage.md` describes every stored byte.

pub mod backup;
mod error;
#[cfg(test)]
mod fuzz;
pub mod journal;
mod key;
pub mod log;
pub mod row;
mod run;
mod snapshot;
pub mod spill;
pub mod state;
mod store;

pub use error::{Error, Result};
pub use journal::Journal;
pub use key::{KeyRange, Shard, Shards, TableId};
pub use log::Log;
pub use snapshot::{Elsewhere, Page, Snapshot, Stretch};
pub use state::{Size, State};
pub use store::Store;

/// The number of a committed cut of all input. The first is 1.
pub type Epoch = u64;

/// The version of every format in `docs/storage.md`.
pub const FORMAT_VERSION: u8 = 1;
