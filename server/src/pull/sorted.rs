//! Reads a range of keys in order, by merging the shards' parts of it.
//!
//! It reads a little of each shard at first, and more each round, so a small `LIMIT` costs little.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use weir_dataflow::{BATCH_ROWS, Changes, Layout, RowDecoder, storage_error};
use weir_planner::expr::width::BATCH_BYTES;
use weir_planner::plan::{Direction, KeySpan};
use weir_storage::{KeyRange, Shard, Snapshot};
use weir_types::Result;

const FIRST_READ: usize = 4;

struct Part {
    shard: Shard,
    read: VecDeque<(Vec<u8>, Vec<u8>)>,
    unread: Option<KeyRange>,
}

pub struct SortedScan {
    snapshot: Snapshot,
    layout: Layout,
    direction: Direction,
    decoder: RowDecoder,
    parts: Vec<Part>,
    stride: usize,
}

impl SortedScan {
    pub fn new(
        snapshot: Snapshot,
        layout: Layout,
        positions: &[usize],
        span: Option<&KeySpan>,
        direction: Direction,
    ) -> Self {
        let range = span.map_or_else(KeyRange::all, |span| layout.key_range(span));
        let parts = snapshot
            .shards
            .all()
            .map(|shard| Part { shard, read: VecDeque::new(), unread: Some(range.clone()) })
            .collect();
        Self {
            decoder: layout.decoder(positions),
            snapshot,
            layout,
            direction,
            parts,
            stride: FIRST_READ,
        }
    }

    pub fn next(&mut self) -> Result<Option<Changes>> {
        self.merge().map_err(storage_error)?;
        Ok(Some(self.decoder.finish()).filter(|changes| !changes.is_empty()))
    }

    /// Takes entries until a shard that has more has none at hand.
    fn merge(&mut self) -> weir_storage::Result<()> {
        let forward = self.direction == Direction::Forward;
        let room = BATCH_BYTES / self.parts.len();
        for Part { shard, read, unread } in
            self.parts.iter_mut().filter(|part| part.read.len() < self.stride)
        {
            let mut bytes: usize = read.iter().map(|(key, value)| key.len() + value.len()).sum();
            let Some(range) = unread.take_if(|_| bytes < room) else { continue };
            let take = |key: &[u8], value: &[u8]| {
                read.push_back((key.to_vec(), value.to_vec()));
                bytes += key.len() + value.len();
                if read.len() < self.stride && bytes < room {
                    return Ok(ControlFlow::Continue(()));
                }
                *unread = Some(if forward {
                    range.after(key)
                } else {
                    KeyRange { end: Some(key.to_vec()), ..range.clone() }
                });
                Ok(ControlFlow::Break(()))
            };
            let _ = match self.direction {
                Direction::Forward => {
                    self.snapshot.scan(*shard, self.layout.table, &range, take)?
                }
                Direction::Backward => {
                    self.snapshot.scan_back(*shard, self.layout.table, &range, take)?
                }
            };
        }
        self.stride = (self.stride * 2).min(2 * BATCH_ROWS / self.parts.len());
        while !self.decoder.is_full() {
            let (parts, by_key) = (
                self.parts.iter_mut().filter(|part| !part.read.is_empty()),
                |a: &&mut Part, b: &&mut Part| a.read[0].cmp(&b.read[0]),
            );
            let Some(part) = (if forward { parts.min_by(by_key) } else { parts.max_by(by_key) })
            else {
                break;
            };
            if let Some((key, value)) = part.read.pop_front() {
                self.decoder.push(&key, &value, self.layout.copies(&value)?)?;
            }
            if part.read.is_empty() && part.unread.is_some() {
                break;
            }
        }
        Ok(())
    }
}
