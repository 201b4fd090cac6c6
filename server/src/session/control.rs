//! The statements about the connection itself.

use std::sync::Arc;

use weir_planner::bind::Parameters;
use weir_planner::parse::{self, Statement};
use weir_types::{Result, SqlError, SqlState};

use super::ksql::needless;
use super::transaction::Mode;
use super::{Portal, Session};

impl Session {
    /// Returns the command tag.
    pub(super) async fn control(
        &mut self,
        statement: &parse::Session,
        parameters: &Parameters,
    ) -> Result<&'static str> {
        use parse::Session as S;
        let explicit = self.transaction.mode != Mode::Implicit;
        match statement {
            S::Begin { .. } if explicit => self.notice(
                SqlState::ACTIVE_SQL_TRANSACTION,
                "there is already a transaction in progress".to_owned(),
            ),
            S::Commit | S::Rollback | S::SetTransaction { .. } | S::Set { local: true, .. }
                if !explicit =>
            {
                self.notice(
                    SqlState::NO_ACTIVE_SQL_TRANSACTION,
                    "there is no transaction in progress".to_owned(),
                );
            }
            _ => {}
        }
        Ok(match statement {
            S::Begin { read_only } | S::SetTransaction { read_only } => {
                self.transaction.read_only = read_only.unwrap_or(self.transaction.read_only);
                if let S::SetTransaction { .. } = statement {
                    return Ok("SET");
                }
                self.transaction.mode = Mode::Explicit;
                "BEGIN"
            }
            S::Commit if self.transaction.mode != Mode::Aborted => {
                self.commit().await.map(|()| "COMMIT")?
            }
            S::Commit | S::Rollback => {
                self.roll_back();
                "ROLLBACK"
            }
            S::Savepoint(name) => self.savepoint(name).map(|()| "SAVEPOINT")?,
            S::RollbackTo(name) => self.roll_back_to(name).map(|()| "ROLLBACK")?,
            S::Release(name) => self.release_savepoint(name).map(|()| "RELEASE")?,
            S::Set { name, value, .. } if let Some(why) = needless(name) => {
                if value.is_some() {
                    let message = format!("\"{name}\" has no effect in Weir: {why}");
                    self.notice(SqlState::SUCCESSFUL_COMPLETION, message);
                }
                "SET"
            }
            S::Reset(Some(name)) if needless(name).is_some() => "RESET",
            S::Set { name, value, local } => {
                self.settings.set(name, value.as_deref(), *local).map(|()| "SET")?
            }
            S::Reset(Some(name)) => self.settings.set(name, None, false).map(|()| "RESET")?,
            S::Reset(None) => {
                let role = self.settings.get("role")?.1;
                self.settings.reset_all();
                self.settings.set("role", Some(&role), false).map(|()| "RESET")?
            }
            S::Declare { hold: false, .. } if !explicit => {
                let error = SqlError::new(
                    SqlState::NO_ACTIVE_SQL_TRANSACTION,
                    "DECLARE CURSOR can only be used in transaction blocks",
                );
                return Err(error.with_hint("Run BEGIN first, or declare it WITH HOLD."));
            }
            S::Declare { name, hold, binary, rows } => {
                self.check_portal_is_free(name)?;
                let cursor = self.open(rows, parameters).await?;
                let mut portal = Portal::new(
                    Arc::new(Statement::Rows(rows.clone())),
                    Parameters::none(),
                    Vec::new(),
                )
                .described_as(Some(cursor.fields.clone()), cursor.origins.clone());
                portal.savepoints = self.savepoints.made;
                self.portals.insert(
                    name.clone(),
                    Some(Portal { cursor: Some(cursor), hold: *hold, binary: *binary, ..portal }),
                );
                self.transaction.declared.push(name.clone());
                "DECLARE CURSOR"
            }
            S::Close(Some(name)) => {
                self.portal(name)?;
                self.portals.remove(name);
                "CLOSE CURSOR"
            }
            S::Close(None) => {
                self.portals.clear();
                "CLOSE CURSOR ALL"
            }
            S::Prepare { name, types, statement } => {
                self.prepare_named(name, types, statement).map(|()| "PREPARE")?
            }
            S::Maintain { tag, names } => {
                let at = self.transaction.peek(&self.database)?;
                for name in names {
                    self.binder(&at, parameters).relation(name)?;
                }
                let message = format!("{tag} has no effect in Weir, which needs no upkeep");
                self.notice(SqlState::SUCCESSFUL_COMPLETION, message);
                *tag
            }
            S::Moot(tag) => *tag,
            S::DiscardSequences => {
                self.forget_sequences();
                "DISCARD SEQUENCES"
            }
            S::Deallocate(Some(name)) => {
                self.prepared(name)?;
                self.prepared.remove(name);
                "DEALLOCATE"
            }
            S::Deallocate(None) => {
                self.prepared.clear();
                "DEALLOCATE ALL"
            }
            S::DiscardAll if explicit => {
                return Err(SqlError::new(
                    SqlState::ACTIVE_SQL_TRANSACTION,
                    "DISCARD ALL cannot run inside a transaction block",
                ));
            }
            S::DiscardAll => {
                self.portals.clear();
                self.prepared.clear();
                self.agenda.locks.release_all(false);
                self.forget_sequences();
                self.settings.variables().clear();
                self.settings.reset_all();
                "DISCARD ALL"
            }
            S::Show(_) | S::Fetch { .. } | S::Move { .. } | S::Execute { .. } => {
                return Err(SqlError::internal("rows where none are due"));
            }
        })
    }
}
