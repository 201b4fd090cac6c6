//! Savepoints. One is a few positions in the transaction's logs, so it costs the same however much
//! has been written. While there is any, each statement leaves what it takes to undo it.

use std::sync::Arc;

use weir_planner::catalog::RelationId;
use weir_types::{Result, SqlError, SqlState};

use super::Session;
use super::settings::Changed;
use super::transaction::{Mode, Writes};
use super::unique::Gains;
use crate::pull::Uncommitted;

#[derive(Default)]
pub struct Savepoints {
    /// Innermost last.
    open: Vec<Savepoint>,
    /// How many the connection has made.
    pub made: u64,
}

impl Savepoints {
    pub fn any(&self) -> bool {
        !self.open.is_empty()
    }
}

struct Savepoint {
    name: String,
    number: u64,
    /// How long the undo log was, how many keys and locks were held, and the size of the writes.
    undo: usize,
    keys: usize,
    locks: usize,
    bytes: usize,
    restarts: usize,
    settings: Changed,
    read_only: bool,
    /// Between the savepoint before and this one.
    ran_ddl: bool,
    /// The memory that it and those before it take.
    footprint: usize,
}

/// What one statement added to the transaction.
pub enum Undo {
    /// `first` if nothing had been written to the table before.
    Rows {
        table: RelationId,
        first: bool,
        rows: Uncommitted,
        unique: Vec<(RelationId, Gains)>,
    },
    Records {
        topic: String,
        before: usize,
    },
}

impl Writes {
    /// Whether it has changed a table, or would have after a `ROLLBACK TO`.
    pub fn touches(&self, id: RelationId) -> bool {
        self.tables.get(&id).is_some_and(|rows| !rows.is_empty())
            || self.undo.iter().any(|undo| matches!(undo, Undo::Rows { table, .. } if *table == id))
    }

    fn revert(&mut self, undo: Undo) {
        match undo {
            Undo::Records { topic, before: 0 } => drop(self.records.remove(&topic)),
            Undo::Records { topic, before } => {
                self.records.entry(topic).and_modify(|records| records.truncate(before));
            }
            Undo::Rows { table, first: true, unique, .. } => {
                self.tables.remove(&table);
                for (index, _) in unique {
                    self.unique.remove(&index);
                }
            }
            Undo::Rows { table, rows, unique, .. } => {
                // A table that has been dropped since has no entry.
                let Some(own) = self.tables.get_mut(&table).map(Arc::make_mut) else { return };
                for (row, weight) in rows {
                    match own.remove(&row).unwrap_or(0) - weight {
                        0 => {}
                        net => drop(own.insert(row, net)),
                    }
                }
                for (index, gains) in unique {
                    let Some(all) = self.unique.get_mut(&index) else { continue };
                    for (value, gained) in gains {
                        *all.entry(value).or_default() -= gained;
                    }
                }
            }
        }
    }
}

impl Session {
    fn check_in_block(&self, statement: &str) -> Result<()> {
        if self.transaction.mode != Mode::Implicit {
            return Ok(());
        }
        let message = format!("{statement} can only be used in transaction blocks");
        Err(SqlError::new(SqlState::NO_ACTIVE_SQL_TRANSACTION, message))
    }

    fn find_savepoint(&self, statement: &str, name: &str) -> Result<usize> {
        self.check_in_block(statement)?;
        self.savepoints.open.iter().rposition(|savepoint| savepoint.name == name).ok_or_else(|| {
            SqlError::new(SqlState("3B001"), format!("savepoint \"{name}\" does not exist"))
        })
    }

    pub(super) fn savepoint(&mut self, name: &str) -> Result<()> {
        self.check_in_block("SAVEPOINT")?;
        let settings = self.settings.save();
        let earlier = self.savepoints.open.last().map_or(0, |last| last.footprint);
        let footprint = earlier + size_of::<Savepoint>() + name.len() + settings.size();
        if footprint > self.database.transactions.bytes {
            let message = "the transaction has too many savepoints";
            return Err(SqlError::new(SqlState::OUT_OF_MEMORY, message)
                .with_hint("RELEASE those that are no longer needed."));
        }
        self.savepoints.made += 1;
        let transaction = &mut self.transaction;
        self.savepoints.open.push(Savepoint {
            name: name.to_owned(),
            number: self.savepoints.made,
            undo: transaction.writes.undo.len(),
            keys: transaction.writes.held.count(),
            locks: self.agenda.locks.transactional_count(),
            bytes: transaction.writes.bytes,
            restarts: transaction.writes.restarts.len(),
            settings,
            read_only: transaction.read_only,
            ran_ddl: std::mem::take(&mut transaction.ran_ddl),
            footprint,
        });
        Ok(())
    }

    pub(super) fn release_savepoint(&mut self, name: &str) -> Result<()> {
        let at = self.find_savepoint("RELEASE SAVEPOINT", name)?;
        self.transaction.read_only = self.savepoints.open[at].read_only;
        self.keep_savepoints(at);
        Ok(())
    }

    pub(super) fn roll_back_to(&mut self, name: &str) -> Result<()> {
        let at = self.find_savepoint("ROLLBACK TO SAVEPOINT", name)?;
        self.keep_savepoints(at + 1);
        self.warn_of_ddl();
        self.undo_since_savepoint();
        let Savepoint { number, read_only, settings, .. } = &self.savepoints.open[at];
        self.settings.restore(settings);
        self.portals.retain(|_, portal| portal.as_ref().is_none_or(|it| it.savepoints < *number));
        (self.transaction.mode, self.transaction.read_only) = (Mode::Explicit, *read_only);
        Ok(())
    }

    /// Forgets all but the first `count`, and keeps what was done since.
    pub(super) fn keep_savepoints(&mut self, count: usize) {
        self.transaction.ran_ddl |= self.savepoints.open.drain(count..).any(|it| it.ran_ddl);
        if count == 0 {
            self.transaction.writes.undo.clear();
        }
    }

    /// Gives up the writes, keys and locks since the innermost savepoint.
    pub(super) fn undo_since_savepoint(&mut self) {
        let Some(savepoint) = self.savepoints.open.last() else { return };
        let writes = &mut self.transaction.writes;
        for undo in writes.undo.split_off(savepoint.undo).into_iter().rev() {
            writes.revert(undo);
        }
        writes.bytes = savepoint.bytes;
        writes.restarts.truncate(savepoint.restarts);
        writes.held.keep(savepoint.keys);
        self.agenda.locks.keep_transactional(savepoint.locks);
    }
}
