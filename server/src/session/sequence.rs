//! What a connection remembers of sequences, and `ALTER SEQUENCE`.

use std::collections::{BTreeSet, HashMap};

use weir_dataflow::Request;
use weir_planner::catalog::RelationId;
use weir_planner::parse::SequenceOptions;
use weir_types::{Result, SqlError, SqlState};

use super::Session;

#[derive(Default)]
pub struct Drawn {
    /// What `currval` gives.
    pub current: HashMap<RelationId, i64>,
    /// The sequence that `lastval` is about.
    pub last: Option<RelationId>,
    /// Those that it has moved, perhaps beyond what is durable.
    pub unsaved: BTreeSet<RelationId>,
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
        let ids = self.drawn.lock().unsaved.clone();
        if !ids.is_empty() {
            self.link.wait(self.database.save_sequences(&ids)).await?;
            self.drawn.lock().unsaved.clear();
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
            let catalog = database.hub.catalog();
            let old = catalog.get(id).ok_or_else(dropped)?;
            let sequence = old.sequence().ok_or_else(dropped)?;
            let position = database.sequences.with(id, sequence, |counter| counter.position);
            let (new, restart) =
                self.bind_latest(|binder| binder.alter_sequence(old, options, position))?;
            let amending = database.submit(Request::Amend(vec![(old.clone(), new)]), None);
            match self.link.wait(amending).await {
                // Values have been reserved meanwhile.
                Err(error) if error.code == SqlState::SERIALIZATION_FAILURE => {
                    self.link.wait(database.tick()).await?
                }
                outcome => {
                    outcome?;
                    // What was reserved under the old options means nothing under the new.
                    database.sequences.with(id, sequence, |counter| {
                        counter.move_to(restart.unwrap_or(counter.position))
                    });
                    self.drawn.lock().unsaved.insert(id);
                    if let Some(restart) = restart {
                        let own = self.transaction.writes.restarts.iter().filter(|it| it.0 == id);
                        own.for_each(|it| *it.1.lock() = restart);
                    }
                    self.transaction.ran_ddl = true;
                    return Ok(());
                }
            }
        }
    }
}
