//! `ALTER` and `COMMENT`, which commit by themselves as `CREATE` does.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::TryStreamExt;
use weir_dataflow::Request;
use weir_planner::bind::{Amendment, Binder, Parameters, Required, Reshaping};
use weir_planner::catalog::{Kind, Relation, RelationId};
use weir_planner::parse::{Alter, Alteration, Comment, Statement, TableAction};
use weir_planner::plan::Plan;
use weir_types::{Result, SqlError, SqlState};

use super::Session;
use crate::database::{Database, patiently};
use crate::pull::Reading;

impl Session {
    /// Runs a statement that returns no rows, and again if other DDL got to its object first.
    pub(super) async fn command_in_turn(
        &mut self,
        statement: &Statement,
        parameters: &Parameters,
    ) -> Result<String> {
        let amends = matches!(
            statement,
            Statement::Alter(_)
                | Statement::Comment(_)
                | Statement::CreateView(_)
                | Statement::Drop(_)
        );
        loop {
            match self.command(statement, parameters).await {
                Err(error) if amends => self.wait_out_race(error).await?,
                outcome => return outcome,
            }
        }
    }

    /// If `error` is of DDL that other DDL has beaten, waits until that shows. Else fails with it.
    async fn wait_out_race(&mut self, error: SqlError) -> Result<()> {
        if error.code != SqlState::SERIALIZATION_FAILURE {
            return Err(error);
        }
        self.link.wait(self.database.tick()).await
    }

    pub(super) async fn comment(&mut self, comment: &Comment) -> Result<String> {
        self.transaction.check_writable("COMMENT")?;
        self.relabel(|binder| binder.comment(comment).map(|change| vec![change])).await?;
        Ok("COMMENT".to_owned())
    }

    pub(super) async fn alter(&mut self, alter: &Alter) -> Result<String> {
        let tag = format!("ALTER {}", alter.noun.keyword());
        self.transaction.check_writable(&tag)?;
        let Some(object) = self.bind_latest(|binder| binder.altered(alter))? else {
            let message = format!("relation \"{}\" does not exist, skipping", alter.name.last());
            self.notice(SqlState::SUCCESSFUL_COMPLETION, message);
            return Ok(tag);
        };
        match &alter.change {
            Alteration::Rename(renaming) => {
                self.relabel(|binder| match binder.altered(alter)? {
                    Some(object) => binder.rename_object(&object, renaming),
                    None => Ok(Vec::new()),
                })
                .await?;
            }
            Alteration::Sequence(options) => self.alter_sequence(object.id, options).await?,
            Alteration::Retype(columns) => self.retype(&object, columns, &alter.sql).await?,
            Alteration::Actions(actions) => {
                self.announce_skipped(&object, actions);
                if matches!(object.kind, Kind::Table) {
                    self.alter_table(&object, actions, &alter.sql).await?;
                } else {
                    self.define(&tag, |binder| binder.alter_source(&object, alter, actions))
                        .await?;
                }
            }
        }
        Ok(tag)
    }

    pub(super) fn bind_latest<T>(&self, bind: impl FnOnce(&mut Binder) -> Result<T>) -> Result<T> {
        let at = self.database.hub.latest()?;
        bind(&mut self.binder(&at, &Parameters::none()))
    }

    async fn relabel(
        &mut self,
        bind: impl Fn(&mut Binder) -> Result<Vec<Amendment>>,
    ) -> Result<()> {
        // A refusal must come before the earlier writes commit, and those can change a sequence.
        self.bind_latest(&bind)?;
        self.catch_up().await?;
        let changes = self.bind_latest(bind)?;
        self.link.wait_for_commit(self.database.submit(Request::Amend(changes), None)).await?;
        self.transaction.ran_ddl = true;
        Ok(())
    }

    fn announce_skipped(&mut self, relation: &Relation, actions: &[TableAction]) {
        for action in actions {
            if let TableAction::AddColumn { name, if_not_exists: true, .. } = action
                && relation.columns.iter().any(|column| column.name == *name)
            {
                let table = &relation.name;
                let message =
                    format!("column \"{name}\" of relation \"{table}\" already exists, skipping");
                self.notice(SqlState::SUCCESSFUL_COMPLETION, message);
            }
        }
    }

    /// In PostgreSQL's order, whatever the statement's: constraints go, columns change, and then
    /// constraints come. Each step is retried by itself, as those before it have committed.
    async fn alter_table(
        &mut self,
        table: &Arc<Relation>,
        actions: &[TableAction],
        sql: &str,
    ) -> Result<()> {
        // So that a mistake about a column is refused before anything commits.
        self.bind_latest(|binder| binder.reshape(table, actions, sql))?;
        self.catch_up().await?;
        let mut constraints = Vec::new();
        let mut changes_columns = false;
        for action in actions {
            match action {
                TableAction::DropConstraint { name, if_exists, cascade } => loop {
                    let table = present(&self.database, table.id)?;
                    match self.drop_constraint(&table, name, *if_exists, *cascade).await {
                        Ok(()) => break,
                        Err(error) => self.wait_out_race(error).await?,
                    }
                },
                TableAction::AddConstraint(constraint) => constraints.push(constraint),
                TableAction::AddColumn { name, column, .. } => {
                    let is_new = table.columns.iter().all(|other| other.name != *name);
                    constraints.extend(column.constraints.iter().filter(|_| is_new));
                    changes_columns = true;
                }
                _ => changes_columns = true,
            }
        }
        if !constraints.is_empty() {
            self.check_unwritten(table)?;
        }
        while changes_columns {
            let table = present(&self.database, table.id)?;
            let reshaping = self.bind_latest(|binder| binder.reshape(&table, actions, sql))?;
            match self.change_columns(reshaping).await {
                Ok(()) => changes_columns = false,
                Err(error) => self.wait_out_race(error).await?,
            }
        }
        for constraint in constraints {
            loop {
                let table = present(&self.database, table.id)?;
                match self.add_constraint(&table, constraint, sql).await {
                    Ok(()) => break,
                    Err(error) => self.wait_out_race(error).await?,
                }
            }
        }
        Ok(())
    }

    /// This transaction's rows were checked against the old definition, and may yet be rolled back.
    pub(super) fn check_unwritten(&mut self, table: &Relation) -> Result<()> {
        if self.transaction.writes.touches(table.id) {
            let message = format!(
                "cannot add a constraint to \"{}\" because this transaction has written to it",
                table.name
            );
            return Err(SqlError::new(SqlState("55006"), message)
                .with_hint("DDL takes effect at once, so COMMIT first."));
        }
        // A statement that changed nothing leaves an entry, which predates the constraint.
        self.transaction.writes.tables.remove(&table.id);
        self.transaction.writes.vetted.forget(table.id);
        Ok(())
    }

    async fn change_columns(&mut self, reshaping: Reshaping) -> Result<()> {
        // Otherwise the transaction's own rows stay valid, and read as any older rows do.
        if !reshaping.required.is_empty() {
            self.check_unwritten(&reshaping.table.0)?;
        }
        // Before as well as after, so that a crash in between can't leave a false NOT NULL behind.
        self.link.wait(verify(&self.database, &reshaping.required)).await?;
        self.link.see_through(commit(self.database.clone(), reshaping)).await?;
        self.transaction.ran_ddl = true;
        Ok(())
    }
}

pub(super) fn present(database: &Database, table: RelationId) -> Result<Arc<Relation>> {
    let dropped = || SqlError::new(SqlState::UNDEFINED_TABLE, "the table has just been dropped");
    database.hub.latest()?.catalog.get(table).cloned().ok_or_else(dropped)
}

/// Fails with `violation` if a plan gives any row at the latest epoch. It outlasts a formation, as
/// a constraint may have committed already that only this can show to be true.
pub(super) async fn check_none(
    database: &Arc<Database>,
    offenders: &Plan,
    violation: &SqlError,
) -> Result<()> {
    patiently(move || look_for(database, offenders, violation)).await
}

async fn look_for(database: &Arc<Database>, offenders: &Plan, violation: &SqlError) -> Result<()> {
    let reading = Reading::new(database.clone(), database.hub.latest()?, BTreeMap::new());
    let mut batches = reading.run(offenders.clone())?;
    while let Some(rows) = batches.try_next().await? {
        if rows.num_rows() > 0 {
            return Err(violation.clone());
        }
    }
    Ok(())
}

async fn verify(database: &Arc<Database>, required: &[Required]) -> Result<()> {
    for Required { nulls, violation, .. } in required {
        check_none(database, nulls, violation).await?;
    }
    Ok(())
}

/// No NULL can commit after the new definition, but one may have just before it.
async fn commit(database: Arc<Database>, reshaping: Reshaping) -> Result<()> {
    let Reshaping { table, sequences, required } = reshaping;
    let (id, grows) = (table.0.id, table.1.columns.len() > table.0.columns.len());
    let changes = [table].into_iter().chain(sequences).collect();
    let request = if grows { Request::Replace(changes) } else { Request::Amend(changes) };
    database.submit(request, None).await?;
    let Err(violation) = verify(&database, &required).await else { return Ok(()) };
    loop {
        let old = present(&database, id)?;
        let mut new = Relation::clone(&old);
        new.not_null.retain(|&at| required.iter().all(|it| it.column != at));
        match database.submit(Request::Amend(vec![(old, new)]), None).await {
            Err(error) if error.code == SqlState::SERIALIZATION_FAILURE => database.tick().await?,
            Err(error) => return Err(error),
            Ok(_) => {
                return Err(violation.with_detail("All but NOT NULL has taken effect."));
            }
        }
    }
}
