//! How much memory the open epoch has made a node's workers hold, which is what bounds an epoch.
//!
//! Input that is filtered out, or falls into groups that have changed already, adds nothing. So an
//! aggregate can take a long stretch of a backlog at once, and write each key once for all of it.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

#[derive(Default)]
pub struct Held {
    epochs: AtomicU64,
    bytes: AtomicUsize,
}

impl Held {
    /// Runs some work, and counts what a measure of its memory grew by.
    pub fn count<T, R>(
        &self,
        holder: &mut T,
        measure: impl Fn(&T) -> usize,
        work: impl FnOnce(&mut T) -> R,
    ) -> R
    where
        T: ?Sized,
    {
        let (before, outcome) = (measure(holder), work(holder));
        self.bytes.fetch_add(measure(holder).saturating_sub(before), Ordering::Relaxed);
        outcome
    }

    /// How many epochs have been sealed, and the bytes since.
    pub fn read(&self) -> (u64, usize) {
        (self.epochs.load(Ordering::Acquire), self.bytes.load(Ordering::Relaxed))
    }

    pub fn reset(&self) {
        self.bytes.store(0, Ordering::Relaxed);
        self.epochs.fetch_add(1, Ordering::Release);
    }
}
