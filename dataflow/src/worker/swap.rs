//! A worker's part in a swap: it compares a relation with its successor, and then hands the
//! successor's state to the relation, and the difference to the relation's readers.
//!
//! It all comes before any input of its epoch, so both are whole in the sealed state.

use std::ops::ControlFlow;

use weir_planner::catalog::{Disparity, Relation, RelationId, StateTable};
use weir_storage::KeyRange;
use weir_storage::row::Rows;
use weir_types::Datum;
use xxhash_rust::xxh3::xxh3_128;

use super::{Closed, Worker};
use crate::layout::{Difference, Store};
use crate::operator::Result;
use crate::retained::Kept;
use crate::{Changes, Layout, RowDecoder};

impl Worker<'_> {
    /// The sum over all workers is zero if, in the columns that are read, the two have the same rows.
    pub(super) fn digest(&self, id: RelationId, successor: RelationId) -> Result<Closed> {
        let [old, new] = [id, successor].map(|id| &*self.relations[&id].relation);
        let mut positions = self.columns_read(id, &self.relations[&id].readers);
        // Whoever reads another is a subscription, which is about to end.
        positions.retain(|&at| {
            old.columns.get(at).is_some_and(|column| new.columns.get(at) == Some(column))
        });
        let digest = self.hash(new, &positions)?.wrapping_sub(self.hash(old, &positions)?);
        Ok(Closed { digest, ..Closed::default() })
    }

    /// The sum of each row's hash, which no order or sharding changes.
    fn hash(&self, relation: &Relation, positions: &[usize]) -> Result<u128> {
        let (state, layout) = (self.context.state.borrow(), Layout::rows(relation));
        let (mut decoder, mut sum) = (layout.decoder(positions), 0_u128);
        let mut add = |changes: Changes| {
            let rows = Rows::encode(changes.rows.columns(), changes.len());
            for (row, copies) in rows.iter().zip(changes.weights) {
                sum = sum.wrapping_add(xxh3_128(row).wrapping_mul(copies as u128));
            }
        };
        for &shard in state.owned() {
            self.peers.check()?;
            let _ = state.scan(shard, layout.table, &KeyRange::all(), |key, value| {
                decoder.push(key, value, layout.copies(value)?)?;
                if decoder.is_full() {
                    add(decoder.finish());
                }
                Ok(ControlFlow::Continue(()))
            })?;
        }
        add(decoder.finish());
        Ok(sum)
    }

    /// Leaves the difference with the successor, so that it goes with it if the swap is refused.
    pub(super) fn compare(&mut self, id: RelationId, successor: RelationId) -> Result<Closed> {
        let context = self.context.clone();
        let (state, mut difference) = (context.state.borrow(), Difference::default());
        let versions =
            [id, successor].map(|id| (&*self.relations[&id].relation, Store::Sealed(&state)));
        for &shard in state.owned() {
            self.peers.check()?;
            if difference.add_shard(shard, versions, self.cache_budget / 2)?.is_break() {
                let disparity = Disparity { retracts: false, overflows: true };
                return Ok(Closed { disparity, ..Closed::default() });
            }
        }
        let disparity = Disparity { retracts: !difference.gone.is_empty(), overflows: false };
        self.get(successor).difference = difference;
        Ok(Closed { disparity, ..Closed::default() })
    }

    /// Follows the installation of a relation on its successor's state. `old` is what it was.
    pub(super) fn take_over(&mut self, old: &Relation) -> Result<()> {
        let (id, context) = (old.id, self.context.clone());
        let new = self.get(id).relation.clone();
        let successor = self.uninstall(new.storage());
        let difference = successor.map(|it| it.difference).unwrap_or_default();
        self.drop_tables(old.storage(), 0..StateTable::RETAINED.0);
        self.drop_tables(old.storage(), StateTable::RESERVED..old.tables);
        if old.history.is_some() && new.history.is_none() {
            // A dropped table can't be written again, and a later version may keep history.
            let (state, unused) = (&mut *context.state.borrow_mut(), Kept { epoch: 0, now: 0 });
            self.get(id).retained.turn(state, unused, Vec::new(), |_| true)?;
        }
        // Now, as a reader that is catching up goes on in the new rows when the epoch settles.
        self.forward(id, &difference.gone, |positions| decoder_of_old(old, &new, positions))?;
        self.forward(id, &difference.come, |positions| Layout::rows(&new).decoder(positions))?;
        if new.remade == old.remade {
            self.get(id).difference = difference;
        }
        Ok(())
    }
}

/// Reads some of `new`'s columns from `old`'s rows. Those that `old` lacks are NULL.
fn decoder_of_old(old: &Relation, new: &Relation, positions: &[usize]) -> RowDecoder {
    let (mut padded, mut places) = (old.clone(), Vec::new());
    for column in positions.iter().map(|&at| &new.columns[at]) {
        let place = padded.columns.iter().position(|other| other == column);
        places.push(place.unwrap_or(padded.columns.len()));
        if place.is_none() {
            padded.columns.push(column.clone());
            padded.added.push(Datum::Null);
        }
    }
    Layout::rows(&padded).decoder(&places)
}
