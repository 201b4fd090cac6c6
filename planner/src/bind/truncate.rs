//! Checks a `TRUNCATE` as a whole, before any of its tables is emptied.

use weir_types::{Result, SqlError, SqlState};

use super::Binder;
use crate::catalog::{Kind, Position, Privilege, RelationId};
use crate::parse::Truncate;

impl Binder<'_> {
    /// Gives the sequences that it restarts, and where.
    pub fn truncate(&self, truncate: &Truncate) -> Result<Vec<(RelationId, Position)>> {
        let mut restarts = Vec::new();
        for (name, _) in &truncate.tables {
            let table = self.relation(name)?;
            if !matches!(table.kind, Kind::Table) {
                let message = format!("cannot truncate {} \"{}\"", table.noun(), table.name);
                let error = SqlError::new(SqlState::WRONG_OBJECT_TYPE, message);
                let hint = "Only a table that has no topic and no query can be emptied.";
                return Err(name.blame(error.with_hint(hint)));
            }
            self.check_privilege(Privilege::Truncate, &table)?;
            for relation in self.catalog.iter().filter(|_| truncate.restart_identity) {
                if let Some(sequence) = relation.sequence()
                    && sequence.owned_by.is_some_and(|owner| owner.0 == table.id)
                {
                    self.check_owner(relation)?;
                    restarts.push((relation.id, Position::before(sequence.start)));
                }
            }
        }
        Ok(restarts)
    }
}
