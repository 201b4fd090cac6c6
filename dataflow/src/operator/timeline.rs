//! What an operator has put off until later, in order of when it is due.
//!
//! ```text
//! in each shard:  shard | when it is due | the item  ->  copies
//! ```
//!
//! The first items are cached, so an epoch in which nothing is due reads nothing.

use std::ops::ControlFlow;

use weir_storage::state::{Bag, Cached};
use weir_storage::{Shard, State, TableId};

use super::Result;

const CACHED_ITEMS: usize = 256;

/// A time as bytes that sort as it does.
pub fn instant(time: i64) -> [u8; 8] {
    (time ^ i64::MIN).to_be_bytes()
}

/// The time that `bytes` begin with.
pub fn read_instant(bytes: &[u8]) -> i64 {
    bytes.first_chunk().map_or(0, |bytes| i64::from_be_bytes(*bytes)) ^ i64::MIN
}

pub struct Timeline(Bag);

impl Timeline {
    /// With `distinct`, no item ever ends an epoch with two copies.
    pub fn new(table: TableId, state: &State, distinct: bool) -> Self {
        Self(Bag::new(table, state, CACHED_ITEMS, distinct).by_shard())
    }

    pub fn add(&mut self, state: &State, shard: Shard, item: &[u8], weight: i64) {
        self.0.add(state, &[shard], item, weight);
    }

    /// Removes the items that sort before `end`, and returns them in order with their copies.
    pub fn take(&mut self, state: &State, shard: Shard, end: &[u8]) -> Result<Vec<(Vec<u8>, i64)>> {
        let mut due = Vec::new();
        let _ = self.0.scan(state, &[shard], None, |item, copies| {
            if item >= end {
                return Ok(ControlFlow::Break(()));
            }
            due.push((item.to_vec(), copies));
            Ok(ControlFlow::Continue(()))
        })?;
        due.iter().for_each(|(item, copies)| self.add(state, shard, item, -copies));
        Ok(due)
    }

    /// The first item of all this worker's shards.
    pub fn first(&mut self, state: &State) -> Result<Option<Vec<u8>>> {
        let mut firsts = Vec::new();
        for &shard in state.owned() {
            let _ = self.0.scan(state, &[shard], None, |item, _| {
                firsts.push(item.to_vec());
                Ok(ControlFlow::Break(()))
            })?;
        }
        Ok(firsts.into_iter().min())
    }

    pub fn held_bytes(&self) -> usize {
        self.0.held_bytes()
    }

    pub fn cache(&mut self) -> &mut dyn Cached {
        &mut self.0
    }
}
