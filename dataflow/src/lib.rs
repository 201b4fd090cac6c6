//! Keeps views up to date, an epoch at a time.
//!
//! ```text
//! feeds, writes, DDL ─▶ coordinator ─▶ workers ─▶ committer ─▶ observer
//!                       cuts epochs    compute    journals      readers and subscribers
//!                                                   └─▶ publisher ─▶ sink topics
//! ```
//!
//! One epoch is computed while the one before it commits. Nothing leaves through the
//! [`Observer`] until it has committed.

mod changes;
mod cluster;
mod committer;
mod coordinator;
mod delta;
mod engine;
mod gathered;
mod halt;
mod host;
mod layout;
mod ledger;
mod operator;
mod progress;
mod publisher;
mod replica;
mod retained;
mod site;

mod worker;

pub use changes::Changes;
pub use cluster::{Blocking, HANDOVER, NodeInfo, Peering, Peers, Roster};
pub use coordinator::{Remedy, Resumption, Retry};
pub use delta::Delta;
pub use engine::{
    Committed, Config, Engine, Measure, Observer, Request, Role, read_only, storage_error,
};
pub use layout::{Layout, RowDecoder, state_table};
pub use ledger::Ledger;
pub use progress::{Backfill, Progress, Source};
pub use retained::Replay;
pub use worker::{Profile, Stats, Usage};

/// How many rows go into a batch that an operator or a scan makes.
pub const BATCH_ROWS: usize = 4096;

/// How many bytes go into one, where rows are wide. An Arrow array can't exceed 2 GiB.
const BATCH_BYTES: usize = 8 << 20;

/// In microseconds since 1970.
fn clock() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as i64)
}

/// Plans are read and run by recursion, within the planner's limits.
const STACK_BYTES: usize = 64 << 20;

fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> weir_storage::Result<()> {
    std::thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES).spawn(run)?;
    Ok(())
}

/// Turns a thread's panic into an error.
fn contain<T>(name: &str, run: impl FnOnce() -> operator::Result<T>) -> operator::Result<T> {
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
    outcome.unwrap_or_else(|_| Err(format!("the {name} thread panicked").into()))
}
