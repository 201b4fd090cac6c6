//! What a connection remembers of sequences, and `ALTER SEQUENCE`.
//!
//! Away from the coordinator's node, a statement draws ever larger batches of values, and gives
//! back the rest when it ends. So no value is kept between statements, and a move reaches them all.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use weir_dataflow::Request;
use weir_planner::catalog::{Position, RelationId, Sequence};
use weir_planner::parse::SequenceOptions;
use weir_types::{Result, SqlError, SqlState};

use super::Session;
use crate::database::{Batch, Move, Office, reformed};

const LARGEST_BATCH: usize = 4096;

#[derive(Default)]
pub struct Drawn {
    /// What `currval` gives.
    pub current: HashMap<RelationId, i64>,
    /// The sequence that `lastval` is about.
    pub last: Option<RelationId>,
    /// Where the rest is from.
    office: Option<Arc<Office>>,
    /// Those that it has moved, perhaps beyond what is durable.
    unsaved: BTreeSet<RelationId>,
    /// This statement depends on one of those, and not only one that has failed.
    is_relied_on: bool,
    /// Each with how many of its values have been used.
    batches: HashMap<RelationId, (Batch, usize)>,
}

impl Drawn {
    fn enter(&mut self, office: &Arc<Office>) -> Result<()> {
        if !self.office.as_ref().is_some_and(|own| Arc::ptr_eq(own, office)) {
            self.forget_unsaved()?;
            self.office = Some(office.clone());
        }
        Ok(())
    }

    /// Once their formation is over, another may give the same values.
    fn forget_unsaved(&mut self) -> Result<()> {
        let (lost, was_relied_on) = (std::mem::take(&mut self.unsaved), self.is_relied_on);
        self.current.retain(|id, _| !lost.contains(id));
        self.abandon();
        if was_relied_on { Err(reformed()) } else { Ok(()) }
    }

    /// The statement has failed.
    pub fn abandon(&mut self) {
        self.batches.clear();
        self.is_relied_on = false;
    }

    fn note_unsaved(&mut self, id: RelationId) {
        self.unsaved.insert(id);
        self.is_relied_on = true;
    }

    pub fn current_value(&mut self, id: RelationId) -> Option<i64> {
        self.is_relied_on |= self.unsaved.contains(&id);
        self.current.get(&id).copied()
    }

    /// `sequence` must have been looked up after `office`.
    pub fn next_value(
        &mut self,
        office: &Arc<Office>,
        (id, name): (RelationId, &str),
        sequence: &Sequence,
    ) -> Result<i64> {
        self.enter(office)?;
        let (value, is_saved) = match office.counters() {
            Some(counters) => {
                office.check().and_then(|()| counters.lock().next(id, name, sequence))?
            }
            None => {
                let (batch, used) = match self.batches.remove(&id) {
                    Some((batch, used)) if used < batch.values.len() => (batch, used),
                    spent => {
                        let most = spent.map_or(1, |spent| LARGEST_BATCH.min(2 * spent.1));
                        (office.draw(id, name.to_owned(), sequence.clone(), most)?, 0)
                    }
                };
                let drawn = (batch.values[used], batch.is_saved);
                self.batches.insert(id, (batch, used + 1));
                drawn
            }
        };
        if !is_saved {
            self.note_unsaved(id);
        }
        Ok(value)
    }

    pub fn set_value(
        &mut self,
        office: &Arc<Office>,
        id: RelationId,
        sequence: &Sequence,
        position: Position,
    ) -> Result<()> {
        self.enter(office)?;
        self.batches.remove(&id);
        office.shift(id, sequence.clone(), Move::To(position))?;
        self.note_unsaved(id);
        Ok(())
    }

    /// Gives back what is unused, and returns what is to be saved.
    fn wind_up(&mut self) -> Option<(Arc<Office>, BTreeSet<RelationId>)> {
        let office = self.office.as_ref()?;
        for (id, (batch, used)) in self.batches.drain() {
            if used < batch.values.len() {
                // If this fails, they are only skipped.
                let _ = office.give_back(id, batch.end, batch.values[used - 1]);
            }
        }
        (!self.unsaved.is_empty()).then(|| (office.clone(), self.unsaved.clone()))
    }
}

impl Session {
    /// `DISCARD SEQUENCES`.
    pub(super) fn forget_sequences(&self) {
        let mut drawn = self.drawn.lock();
        drawn.current.clear();
        drawn.last = None;
    }

    /// Before a statement completes, and before anything commits.
    pub(super) async fn save_sequences(&mut self) -> Result<()> {
        let Some((office, ids)) = self.drawn.lock().wind_up() else { return Ok(()) };
        let saved = self.link.wait(self.database.save_sequences(&office, &ids)).await;
        let mut drawn = self.drawn.lock();
        match saved {
            Ok(()) => (drawn.unsaved, drawn.is_relied_on) = (BTreeSet::new(), false),
            Err(error) if error.code == SqlState::SERIALIZATION_FAILURE => {
                drawn.forget_unsaved()?
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub(super) async fn alter_sequence(
        &mut self,
        id: RelationId,
        options: &SequenceOptions,
    ) -> Result<()> {
        self.catch_up().await?;
        let database = self.database.clone();
        let dropped =
            || SqlError::new(SqlState::UNDEFINED_TABLE, "the sequence has just been dropped");
        loop {
            let (office, catalog) = (database.hub.office()?, database.hub.catalog());
            let old = catalog.get(id).ok_or_else(dropped)?;
            let position = office.locate(id, old.sequence().ok_or_else(dropped)?.reserved)?;
            let (new, restart) =
                self.bind_latest(|binder| binder.alter_sequence(old, options, position))?;
            let amending = database.submit(Request::Amend(vec![(old.clone(), new)]), None);
            match self.link.wait_for_commit(amending).await {
                // Values have been reserved meanwhile.
                Err(error) if error.code == SqlState::SERIALIZATION_FAILURE => {
                    self.link.wait(database.tick()).await?
                }
                outcome => {
                    outcome?;
                    if let Some(restart) = restart {
                        let own = self.transaction.writes.restarts.iter().filter(|it| it.0 == id);
                        own.for_each(|it| *it.1.lock() = restart);
                    }
                    self.transaction.ran_ddl = true;
                    // What was reserved under the old options means nothing under the new.
                    let moves = [(id, restart.map_or(Move::InPlace, Move::To))];
                    return self.link.wait_for_commit(database.move_sequences(&moves)).await;
                }
            }
        }
    }
}
