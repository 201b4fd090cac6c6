//! `ALTER COLUMN … TYPE`: a relation and all that read it get their new definitions in one epoch.

use std::sync::Arc;

use weir_dataflow::{Ledger, Request, storage_error};
use weir_planner::bind::Retyping;
use weir_planner::catalog::Relation;
use weir_planner::parse::syntax::ColumnDef;
use weir_types::{Result, SqlError, SqlState};

use super::Session;

impl Session {
    pub(super) async fn retype(
        &mut self,
        relation: &Arc<Relation>,
        columns: &[ColumnDef],
        sql: &str,
    ) -> Result<()> {
        // A refusal must come before the earlier writes commit.
        self.bind_latest(|binder| binder.retype(relation, columns, sql))?;
        self.catch_up().await?;
        let Retyping { changes, ended, fragile, notices } =
            self.bind_latest(|binder| binder.retype(relation, columns, sql))?;
        if let Some(reader) = self.failing(&fragile)?.first() {
            let (noun, name) = (relation.noun(), &relation.name);
            let message = format!("cannot alter {noun} \"{name}\": {reader} has failing rows");
            return Err(SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                .with_detail("With the new type, it could retract a row that it never took in.")
                .with_hint(
                    "Correct or delete the rows that weir.errors lists for it, or drop it.",
                ));
        }
        for id in ended {
            let removal = Request::Drop { ids: vec![id], cascade: true };
            match self.link.wait_for_commit(self.database.submit(removal, None)).await {
                Err(error) if error.code != SqlState::UNDEFINED_TABLE => return Err(error),
                _ => {}
            }
        }
        self.link.wait_for_commit(self.database.submit(Request::Replace(changes), None)).await?;
        self.transaction.ran_ddl = true;
        for notice in notices {
            self.notice(SqlState::SUCCESSFUL_COMPLETION, notice);
        }
        // Input goes on meanwhile, so a row may have failed since the check.
        for reader in self.failing(&fragile)? {
            let message = format!(
                "a row failed in {reader} while the type was changing; drop it and create it again"
            );
            self.notice(SqlState::WARNING, message);
        }
        Ok(())
    }

    /// Names those of the relations that have rows in `weir.errors`.
    fn failing(&self, relations: &[Arc<Relation>]) -> Result<Vec<String>> {
        let (at, mut names) = (self.database.hub.latest()?, Vec::new());
        for relation in relations {
            let totals = Ledger::new(relation.storage(), at.snapshot.shards).totals(&at.snapshot);
            if totals.map_err(storage_error)?.errors > 0 {
                names.push(format!("{} \"{}\"", relation.noun(), relation.label()));
            }
        }
        Ok(names)
    }
}
