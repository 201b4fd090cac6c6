//! Binds what `ALTER TABLE` does to columns.
//!
//! No row is rewritten. An added column's value in the rows that are there is a part of the
//! table's definition, in [`Relation::added`].

use std::sync::Arc;

use sqlparser::ast::{self, ColumnOption};
use weir_types::{Datum, Field, Result, SqlError, SqlState};

use super::definition::invalid_definition;
use super::rename::{Amendment, amended, column_exists};
use super::scope::Scope;
use super::select::Clause;
use super::write::positions;
use super::{Binder, Definition, blame, refuse};
use crate::catalog::{Kind, Numbering, Relation};
use crate::expr::Expr;
use crate::parse::{Alter, Column, Role, TableAction};
use crate::plan::Plan;

/// What a statement does to a plain table's columns.
pub struct Reshaping {
    pub table: Amendment,
    /// Those that cease to number a serial column.
    pub sequences: Vec<Amendment>,
    pub required: Vec<Required>,
}

/// A column that is to be `NOT NULL`, and that may have NULLs.
pub struct Required {
    pub column: usize,
    /// Gives the rows that have one.
    pub nulls: Plan,
    pub violation: SqlError,
}

fn is_skipped(action: &TableAction, table: &Relation) -> bool {
    matches!(action, TableAction::AddColumn { name, if_not_exists: true, .. }
        if table.columns.iter().any(|column| column.name == *name))
}

fn identity_column(table: &Relation, at: usize) -> SqlError {
    let (column, table) = (&table.columns[at].name, &table.name);
    SqlError::syntax(format!("column \"{column}\" of relation \"{table}\" is an identity column"))
}

impl Binder<'_> {
    /// The actions of an `ALTER` of what is no plain table.
    pub fn alter_source(
        &self,
        source: &Relation,
        alter: &Alter,
        actions: &[TableAction],
    ) -> Result<Definition> {
        let mut columns = Vec::new();
        for action in actions.iter().filter(|action| !is_skipped(action, source)) {
            match action {
                TableAction::AddColumn { column, .. }
                    if column.role == Role::Value
                        && column.definition.options.is_empty()
                        && column.constraints.is_empty()
                        && column.identity.is_none() =>
                {
                    columns.push(column.definition.clone());
                }
                _ => {
                    let what = format!("this change to {} \"{}\"", source.noun(), source.name);
                    return Err(SqlError::unsupported(what).with_hint(
                        "A source can ADD COLUMN name type, with no key, default or constraint.",
                    ));
                }
            }
        }
        self.add_columns(alter.noun, &alter.name, &columns, &alter.sql)
    }

    /// It passes over the actions on constraints.
    pub fn reshape(
        &mut self,
        old: &Arc<Relation>,
        actions: &[TableAction],
        sql: &str,
    ) -> Result<Reshaping> {
        // That is how its defaults are read when rows are inserted.
        self.dialect = old.dialect;
        let mut table = Relation { sql: format!("{};\n{sql}", old.sql), ..Relation::clone(old) };
        let mut sequences = Vec::new();
        for action in actions {
            match action {
                _ if is_skipped(action, &table) => {}
                TableAction::AddColumn { column, .. } => self
                    .add_column(&mut table, column)
                    .map_err(|error| blame(error, &column.definition))?,
                TableAction::SetDefault(column, default) => {
                    let at = positions(&table, [column.clone()])?[0];
                    sequences.extend(self.release_sequence(&table, at)?);
                    table.drop_default(at);
                    if let Some((syntax, sql)) = default {
                        let value = self.new_default(syntax, &table.columns[at])?;
                        self.note_sequences(&mut table, at, &value);
                        table.defaults.push((at, sql.clone()));
                    }
                }
                TableAction::SetNotNull(column, is_set) => {
                    let at = positions(&table, [column.clone()])?[0];
                    if !is_set {
                        self.check_nullable(&table, at)?;
                    }
                    table.not_null.retain(|&other| other != at);
                    table.not_null.extend(is_set.then_some(at));
                }
                TableAction::AddConstraint(_) | TableAction::DropConstraint { .. } => {}
            }
        }
        let required = self.required(old, &Arc::new(table.clone()));
        Ok(Reshaping { table: (old.clone(), table), sequences, required })
    }

    fn add_column(&mut self, table: &mut Relation, column: &Column) -> Result<()> {
        let (field, at) = (self.declared(&column.definition)?, table.columns.len());
        if table.columns.iter().any(|other| other.name == field.name) {
            return Err(column_exists(table, &field.name));
        }
        if column.role != Role::Value {
            return Err(invalid_definition("KEY and header columns need a topic"));
        }
        if column.identity.is_some() {
            return Err(SqlError::unsupported("adding an identity column")
                .with_hint("ADD it as an integer, SET a DEFAULT that calls nextval, and UPDATE."));
        }
        let mut value = Datum::Null;
        for option in &column.definition.options {
            match &option.option {
                ColumnOption::Null => {}
                ColumnOption::NotNull => table.not_null.push(at),
                ColumnOption::Default(syntax) => {
                    let default = self.new_default(syntax, &field)?;
                    if default.is_volatile() {
                        let hint = "ADD it with no default, SET DEFAULT, and UPDATE the rows.";
                        let what = "adding a column with a volatile default";
                        return Err(SqlError::unsupported(what).with_hint(hint));
                    }
                    value = default.constant()?;
                }
                other => {
                    let what = format!("adding a column with {}", other.to_string().trim());
                    return Err(SqlError::unsupported(what)
                        .with_hint("A new column can have DEFAULT, NOT NULL, CHECK and UNIQUE."));
                }
            }
        }
        table.defaults.extend(column.default.clone().map(|sql| (at, sql)));
        table.columns.push(field);
        table.added.push(value);
        Ok(())
    }

    fn new_default(&mut self, syntax: &ast::Expr, column: &Field) -> Result<Expr> {
        let value = self.in_clause(Clause::plain("DEFAULT"), |binder| {
            binder.towards(&column.ty, |binder| binder.expr(syntax, &Scope::default()))
        })?;
        refuse(&[(self.needs_subquery(&value), "a subquery in DEFAULT")])?;
        self.assign(value, column)
    }

    /// A serial column's default is its sequence's doing, and has to stop there.
    fn release_sequence(&self, table: &Relation, at: usize) -> Result<Option<Amendment>> {
        match self.catalog.sequence_of(table.id, at).map(|found| (found.0, found.1.role)) {
            Some((_, Numbering::Identity { .. })) => Err(identity_column(table, at)),
            Some((old, Numbering::Serial)) => Ok(Some(amended(old, |new| {
                if let Kind::Sequence(sequence) = &mut new.kind {
                    sequence.role = Numbering::Unused;
                }
            }))),
            _ => Ok(None),
        }
    }

    fn check_nullable(&self, table: &Relation, at: usize) -> Result<()> {
        let numbering = self.catalog.sequence_of(table.id, at).map(|found| found.1.role);
        if matches!(numbering, Some(Numbering::Identity { .. })) {
            return Err(identity_column(table, at));
        }
        if table.key.as_ref().is_some_and(|key| key.contains(&at)) {
            let message = format!("column \"{}\" is in a primary key", table.columns[at].name);
            return Err(invalid_definition(message));
        }
        Ok(())
    }

    /// Their plans read the rows as `new` has them, so they can run before it is committed.
    fn required(&mut self, old: &Relation, new: &Arc<Relation>) -> Vec<Required> {
        let mut required = Vec::new();
        for &column in new.not_null.iter().filter(|at| !old.not_null.contains(at)) {
            let added = column.checked_sub(old.columns.len());
            if added.is_some_and(|nth| !new.added[old.added.len() + nth].is_null()) {
                continue;
            }
            let rows = self.scan(new.clone());
            let read = rows.columns[column].clone();
            let message = format!(
                "column \"{}\" of relation \"{}\" contains null values",
                read.name, new.name
            );
            let nulls = rows.filter(vec![read.expr().is_null()]).select(vec![read]);
            let violation = SqlError::new(SqlState::NOT_NULL_VIOLATION, message);
            let violation =
                self.catalog.about(new, violation.with_column(&new.columns[column].name));
            required.push(Required { column, nulls: nulls.finish(&mut self.ids), violation });
        }
        required
    }
}
