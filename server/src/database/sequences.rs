//! Where each sequence is.
//!
//! Values are handed out from memory. The catalog has a position at or beyond every value that has
//! been let out of a statement, and a server starts from there. It is moved a block at a time, so
//! a crash skips values and never repeats one.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;
use weir_dataflow::Request;
use weir_planner::bind::Amendment;
use weir_planner::catalog::{Position, RelationId, Sequence};
use weir_types::{Result, SqlState};

use super::Database;

/// How many values are reserved at first, and at most: each block is twice the one before.
const FIRST_BLOCK: u32 = 32;
const LARGEST_BLOCK: u32 = 1 << 14;

/// A position, and how many times the sequence had been moved by then, other than by a value.
type Mark = (Position, u64);

pub struct Counter {
    pub position: Position,
    moves: u64,
    saved: Mark,
    block: u32,
}

impl Counter {
    /// The catalog is to have exactly this position, even if that is a step back.
    pub fn move_to(&mut self, position: Position) {
        (self.position, self.moves) = (position, self.moves + 1);
    }

    /// What the catalog must be told, if anything.
    fn unsaved(&self, sequence: &Sequence) -> Option<Mark> {
        if self.moves != self.saved.1 {
            return Some((self.position, self.moves));
        }
        let is_past = sequence.is_beyond(self.position, self.saved.0);
        is_past.then(|| (sequence.ahead(self.position, self.block), self.moves))
    }
}

#[derive(Default)]
pub struct Sequences {
    counters: Mutex<HashMap<RelationId, Counter>>,
    /// Those who wait for it mostly find that its holder has reserved their values too.
    saving: tokio::sync::Mutex<()>,
}

impl Sequences {
    pub fn with<T>(
        &self,
        id: RelationId,
        sequence: &Sequence,
        act: impl FnOnce(&mut Counter) -> T,
    ) -> T {
        let (position, mut counters) = (sequence.reserved, self.counters.lock());
        let stored = Counter { position, moves: 0, saved: (position, 0), block: FIRST_BLOCK };
        act(counters.entry(id).or_insert(stored))
    }
}

impl Database {
    fn reservations(&self, ids: &BTreeSet<RelationId>) -> Vec<(Amendment, (RelationId, Mark))> {
        let (catalog, counters) = (self.hub.catalog(), self.sequences.counters.lock());
        let reservation = |&id: &RelationId| {
            let relation = catalog.get(id)?;
            let sequence = relation.sequence()?;
            let mark = counters.get(&id)?.unsaved(sequence)?;
            let new = relation.with_sequence(Sequence { reserved: mark.0, ..sequence.clone() });
            Some(((relation.clone(), new), (id, mark)))
        };
        ids.iter().filter_map(reservation).collect()
    }

    fn note_saved(&self, marks: Vec<(RelationId, Mark)>) {
        let mut counters = self.sequences.counters.lock();
        for (id, mark) in marks {
            if let Some(counter) = counters.get_mut(&id) {
                let growth = if mark.1 == counter.saved.1 { 2 } else { 1 };
                (counter.saved, counter.block) = (mark, LARGEST_BLOCK.min(counter.block * growth));
            }
        }
        // Read under the lock, the catalog is no older than any counter.
        let catalog = self.hub.catalog();
        counters.retain(|&id, _| catalog.get(id).is_some());
    }

    /// Returns once no crash can make these sequences repeat a value that they have given.
    pub async fn save_sequences(&self, ids: &BTreeSet<RelationId>) -> Result<()> {
        const OVERTAKEN: [SqlState; 2] =
            [SqlState::SERIALIZATION_FAILURE, SqlState::UNDEFINED_TABLE];
        if self.reservations(ids).is_empty() {
            return Ok(());
        }
        let _turn = self.sequences.saving.lock().await;
        loop {
            let (changes, marks): (Vec<_>, Vec<_>) = self.reservations(ids).into_iter().unzip();
            if changes.is_empty() {
                return Ok(());
            }
            match self.submit(Request::Amend(changes), None).await {
                Err(error) if OVERTAKEN.contains(&error.code) => self.tick().await?,
                outcome => return outcome.map(|_| self.note_saved(marks)),
            }
        }
    }

    /// Gives back what is reserved and unused, so that an orderly stop skips no values.
    pub(super) async fn release_sequences(&self) -> Result<()> {
        let mut ids = BTreeSet::new();
        for (&id, counter) in self.sequences.counters.lock().iter_mut() {
            counter.moves += 1;
            ids.insert(id);
        }
        self.save_sequences(&ids).await
    }
}
