//! Feeds a new view the rows that a table or view already has, a stretch in each epoch.
//!
//! ```text
//! in each shard:  the input's id | shard  ->  how far the view has read
//! ```
//!
//! The view has seen exactly the input's keys up to its cursor, so it is given live changes only
//! to those. The others it will find when the cursor gets there.

use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};
use weir_planner::catalog::{RelationId, StateTable};
use weir_storage::state::{Cached, Table};
use weir_storage::{KeyRange, Shard, State};

use crate::operator::Result;
use crate::{Changes, Layout, state_table};

/// The most batches that a worker reads from one input in one epoch.
const BATCHES_PER_EPOCH: usize = 16;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Cursor {
    Start,
    After(Vec<u8>),
    End,
}

pub struct Cursors {
    stored: Table<Vec<u8>>,
    /// For each input that isn't wholly read, a cursor for each shard.
    unfinished: Vec<(RelationId, Vec<Cursor>)>,
}

impl Cursors {
    pub fn load(
        view: RelationId,
        inputs: impl Iterator<Item = RelationId>,
        state: &State,
    ) -> Result<Self> {
        let mut cursors = Self {
            stored: Table::new(state_table(view, StateTable::CURSORS), state),
            unfinished: Vec::new(),
        };
        for input in inputs {
            let mut shards = vec![Cursor::End; state.shards().count()];
            for &shard in state.owned() {
                let slot = cursors.stored.load_one(state, shard, &key(input, shard))?;
                shards[usize::from(shard)] = cursors
                    .stored
                    .get(slot)
                    .map_or(Ok(Cursor::Start), |bytes| postcard::from_bytes(bytes))?;
            }
            cursors.unfinished.push((input, shards));
        }
        cursors.forget_finished();
        Ok(cursors)
    }

    fn forget_finished(&mut self) {
        self.unfinished.retain(|(_, shards)| shards.iter().any(|cursor| *cursor != Cursor::End));
    }

    pub fn unfinished(&self) -> Vec<RelationId> {
        self.unfinished.iter().map(|input| input.0).collect()
    }

    /// Whether the view has read an input as far as this key.
    pub fn has_read(&self, input: RelationId, shard: Shard, key: &[u8]) -> bool {
        match self
            .unfinished
            .iter()
            .find(|entry| entry.0 == input)
            .map(|entry| &entry.1[usize::from(shard)])
        {
            Some(Cursor::Start) => false,
            Some(Cursor::After(last)) => key <= last.as_slice(),
            Some(Cursor::End) | None => true,
        }
    }

    /// The next stretch of an input, as it was when the last epoch ended; at most `ration` rows.
    pub fn advance(
        &mut self,
        input: RelationId,
        layout: &Layout,
        ration: Option<usize>,
        state: &State,
    ) -> Result<Vec<Changes>> {
        let (mut decoder, mut batches) = (layout.decoder(&layout.all_columns()), Vec::new());
        let (mut rows, most) = (0, ration.unwrap_or(usize::MAX));
        let shards = self
            .unfinished
            .iter_mut()
            .filter(|entry| entry.0 == input)
            .flat_map(|entry| state.shards().all().zip(&mut entry.1));
        for (shard, cursor) in shards {
            let range = match cursor {
                Cursor::Start => KeyRange::all(),
                Cursor::After(last) => KeyRange::all().after(last),
                Cursor::End => continue,
            };
            *cursor = Cursor::End;
            let flow = state.scan(shard, layout.table, &range, |key, value| {
                decoder.push(key, value, layout.copies(value)?)?;
                batches.extend(decoder.is_full().then(|| decoder.finish()));
                rows += 1;
                if batches.len() < BATCHES_PER_EPOCH && rows < most {
                    return Ok(ControlFlow::Continue(()));
                }
                *cursor = Cursor::After(key.to_vec());
                Ok(ControlFlow::Break(()))
            })?;
            let slot = self.stored.load_one(state, shard, &key(input, shard))?;
            *self.stored.change(slot) = Some(postcard::to_stdvec(cursor)?);
            if flow.is_break() {
                break;
            }
        }
        self.forget_finished();
        batches.push(decoder.finish());
        Ok(batches)
    }

    pub fn flush(&mut self, state: &mut State) -> Result<()> {
        Ok(self.stored.flush(state)?)
    }
}

/// With the shard, since one cache serves all the shards of a worker.
fn key(input: RelationId, shard: Shard) -> Vec<u8> {
    [&input.0.to_be_bytes()[..], &[shard]].concat()
}
