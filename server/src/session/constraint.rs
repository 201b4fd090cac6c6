//! Holds new rows to `NOT NULL` and `CHECK`, and adds and drops the constraints of a table.

use std::sync::Arc;

use arrow::array::RecordBatch;
use itertools::Itertools;
use weir_dataflow::Request;
use weir_planner::bind::{NewCheck, without_check};
use weir_planner::catalog::{Privilege, Relation};
use weir_planner::parse::{Constraint, Rule};
use weir_types::{Datum, Field, Result, SqlError, SqlState, column, text};

use super::Session;
use super::alteration::{check_none, present};
use crate::database::Database;

impl Session {
    /// Fails if a new row breaks a `NOT NULL` or a `CHECK`.
    pub(super) fn check_rows(&self, table: &Relation, rows: &RecordBatch) -> Result<()> {
        let first_null = |&at: &usize| {
            let nulls = rows.column(at).nulls().filter(|nulls| nulls.null_count() > 0)?;
            Some((nulls.iter().position(|is_valid| !is_valid)?, at))
        };
        let name = &table.name;
        if let Some((row, at)) = table.not_null.iter().filter_map(first_null).min() {
            let column = &table.columns[at].name;
            let message = format!(
                "null value in column \"{column}\" of relation \"{name}\" violates not-null constraint"
            );
            let error = SqlError::new(SqlState::NOT_NULL_VIOLATION, message).with_column(column);
            return Err(self.failing_row(error, table, &column::row(rows, row)));
        }
        if table.checks.is_empty() {
            return Ok(());
        }
        for (check, broken) in self.bind_latest(|binder| binder.breaches(table))? {
            let offenders = broken.test(rows)?;
            let Some(row) = offenders.values().set_indices().next() else { continue };
            let message =
                format!("new row for relation \"{name}\" violates check constraint \"{check}\"");
            let error = SqlError::new(SqlState::CHECK_VIOLATION, message).with_constraint(&check);
            return Err(self.failing_row(error, table, &column::row(rows, row)));
        }
        Ok(())
    }

    /// An updated row has values that the statement didn't give, so only a reader is shown any.
    pub(super) fn may_quote(&self, table: &Relation) -> bool {
        let (catalog, role) = (self.database.hub.catalog(), self.current_role());
        catalog.get(table.id).is_some_and(|now| catalog.allows(role, Privilege::Select, now))
    }

    fn failing_row(&self, error: SqlError, table: &Relation, row: &[Datum]) -> SqlError {
        let error = self.database.hub.catalog().about(table, error);
        if !self.may_quote(table) {
            return error;
        }
        let show = |(value, field): (&Datum, &Field)| match value {
            Datum::Null => "null".to_owned(),
            _ => text::to_string(value, &field.ty, self.settings.zone()),
        };
        let values = row.iter().zip(&table.columns).map(show).join(", ");
        error.with_detail(format!("Failing row contains ({values})."))
    }

    pub(super) async fn add_constraint(
        &mut self,
        table: &Arc<Relation>,
        Constraint { name, rule }: &Constraint,
        sql: &str,
    ) -> Result<()> {
        match rule {
            Rule::PrimaryKey(_) => Err(SqlError::internal("a primary key to add")),
            Rule::Unique(columns) => {
                let name = name.clone();
                self.define("ALTER TABLE", |binder| binder.new_unique(table, name, columns, sql))
                    .await
            }
            Rule::Check(condition) => {
                let check =
                    self.bind_latest(|binder| binder.new_check(table, name.as_deref(), condition))?;
                // Before as well as after, so that a crash in between can't leave a false one.
                let verified = check_none(&self.database, &check.offenders, &check.violation);
                self.link.wait(verified).await?;
                self.link.see_through(commit(self.database.clone(), check)).await?;
                self.transaction.ran_ddl = true;
                Ok(())
            }
        }
    }

    pub(super) async fn drop_constraint(
        &mut self,
        table: &Arc<Relation>,
        name: &str,
        if_exists: bool,
        cascade: bool,
    ) -> Result<()> {
        let catalog = self.database.hub.catalog();
        catalog.check_owner(self.current_role(), table)?;
        let unique = catalog.indexes(table.id).find(|it| it.1.constraint && it.0.name == name);
        let request = if let Some((index, _)) = unique {
            Request::Drop { ids: vec![index.id], cascade }
        } else if table.checks.iter().any(|check| check.name == name) {
            Request::Amend(vec![without_check(table, name)])
        } else if table.primary_key().is_some_and(|key| key.0 == name) {
            return Err(SqlError::unsupported("dropping a primary key")
                .with_hint("Rows are stored by it, so copy them to a new table."));
        } else {
            let message =
                format!("constraint \"{name}\" of relation \"{}\" does not exist", table.name);
            if !if_exists {
                return Err(SqlError::new(SqlState::UNDEFINED_OBJECT, message));
            }
            self.notice(SqlState::SUCCESSFUL_COMPLETION, format!("{message}, skipping"));
            return Ok(());
        };
        self.link.wait_for_commit(self.database.submit(request, None)).await?;
        self.transaction.ran_ddl = true;
        Ok(())
    }
}

/// No row that breaks a check can commit after it, but one may have just before it.
async fn commit(database: Arc<Database>, check: NewCheck) -> Result<()> {
    let NewCheck { table, name, offenders, violation } = check;
    let id = table.0.id;
    database.submit(Request::Amend(vec![table]), None).await?;
    let Err(violation) = check_none(&database, &offenders, &violation).await else { return Ok(()) };
    loop {
        let undoing = without_check(&present(&database, id)?, &name);
        match database.submit(Request::Amend(vec![undoing]), None).await {
            Err(error) if error.code == SqlState::SERIALIZATION_FAILURE => database.tick().await?,
            outcome => return outcome.and(Err(violation)),
        }
    }
}
