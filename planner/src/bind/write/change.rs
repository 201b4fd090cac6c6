//! Binds `UPDATE` and `DELETE`, which find the rows that they change.

use std::sync::Arc;

use itertools::Itertools;
use sqlparser::ast::{self, AssignmentTarget, FromTable, TableFactor, UpdateTableFromKind};
use weir_types::{Result, SqlError, Type};

use super::{Target, WriteKind, positions};
use crate::bind::row::row_names;
use crate::bind::scope::Scope;
use crate::bind::{Binder, blame, refuse};
use crate::catalog::Relation;
use crate::expr::Expr;
use crate::parse::Name;
use crate::plan::{Column, JoinKind, Plan, passed};
use crate::window::{Call, Edge, Frame, Function, Window};

/// The rows that a statement changes, each once.
struct Matching {
    relation: Arc<Relation>,
    plan: Plan,
    scope: Scope<'static>,
    old: Vec<Column>,
    /// Of `FROM` or `USING`.
    joined: Vec<Column>,
}

impl Binder<'_> {
    /// The rows of the one table in `target` that, with a row of the `others`, meet a condition.
    fn matching(
        &mut self,
        target: &[ast::TableWithJoins],
        others: Option<&[ast::TableWithJoins]>,
        condition: Option<&ast::Expr>,
        action: &str,
    ) -> Result<Matching> {
        let [
            ast::TableWithJoins {
                relation: factor @ TableFactor::Table { name, args: None, .. },
                joins,
            },
        ] = target
        else {
            return Err(SqlError::syntax(format!("{action} takes one table")));
        };
        refuse(&[(!joins.is_empty(), "a join as the target of a write")])?;
        let relation = self.target(&Name::of_object(name), action)?;
        // No WITH query hides the target.
        let ctes = std::mem::take(&mut self.ctes);
        let (plan, mut scope) = self.factor(factor, None, None)?;
        self.ctes = ctes;
        let old = plan.columns.clone();
        let Some(others) = others else {
            let plan = self.where_clause(plan, condition, &scope)?;
            return Ok(Matching { relation, plan, scope, old, joined: Vec::new() });
        };
        let (plan, partition) = self.identified(plan, &relation);
        let (others, names) = self.sources(others, None)?;
        let is_named =
            |column: &&Column| names.items.iter().any(|item| item.column.id == column.id);
        let joined = others.columns.iter().filter(is_named).cloned().collect();
        scope.append(names)?;
        let pairs = Plan::within_limits(plan.join(JoinKind::Inner, others, Vec::new()))?;
        let first = Window { partition, limit: Some(1), ..Window::default() };
        let plan =
            self.where_clause(pairs, condition, &scope)?.window(first, Vec::new(), &mut self.ids);
        Ok(Matching { relation, plan, scope, old, joined })
    }

    /// A table's rows, and what tells each from the rest. With no key, two may be alike.
    fn identified(&mut self, rows: Plan, table: &Relation) -> (Plan, Vec<Expr>) {
        if let Some((_, key)) = table.primary_key() {
            let key = key.iter().map(|&at| rows.columns[at].expr().keyed()).collect();
            return (rows, key);
        }
        let frame = Frame { start: Edge::Unbounded, end: Edge::Unbounded };
        let call = Call { function: Function::RowNumber, args: Vec::new(), frame, ty: Type::Int8 };
        let window = Window { calls: vec![call], ..Window::default() };
        let number = self.ids.anonymous(Type::Int8);
        (rows.window(window, vec![number.clone()], &mut self.ids), vec![number.expr()])
    }

    /// The `old` row after a `SET`.
    pub(super) fn updated_row(
        &mut self,
        assignments: &[ast::Assignment],
        relation: &Relation,
        old: &[Column],
        scope: &Scope,
    ) -> Result<Vec<Expr>> {
        let mut assigned = Vec::new();
        for assignment in assignments {
            match (&assignment.target, &assignment.value) {
                (AssignmentTarget::ColumnName(name), value) => assigned.push((name, value)),
                (AssignmentTarget::Tuple(names), ast::Expr::Tuple(values))
                    if names.len() == values.len() =>
                {
                    assigned.extend(names.iter().zip(values))
                }
                _ => {
                    return Err(blame(
                        SqlError::unsupported("this form of assignment"),
                        assignment,
                    ));
                }
            }
        }
        if let Some(name) =
            assigned.iter().map(|pair| Name::of_object(pair.0).to_string()).duplicates().next()
        {
            return Err(SqlError::syntax(format!(
                "multiple assignments to same column \"{name}\""
            )));
        }
        let mut new: Vec<_> = old.iter().map(Column::expr).collect();
        for (at, (_, value)) in
            positions(relation, assigned.iter().map(|pair| Name::of_object(pair.0)))?
                .into_iter()
                .zip(&assigned)
        {
            new[at] = self.new_value(value, relation, at, scope)?;
        }
        Ok(new)
    }

    pub(super) fn update(&mut self, update: &ast::Update) -> Result<Target> {
        let from = match &update.from {
            Some(UpdateTableFromKind::AfterSet(from)) => Some(from.as_slice()),
            Some(UpdateTableFromKind::BeforeSet(_)) => {
                return Err(SqlError::syntax("FROM comes after SET in an UPDATE"));
            }
            None => None,
        };
        refuse(&[(
            update.limit.is_some()
                || update.or.is_some()
                || update.output.is_some()
                || !update.order_by.is_empty(),
            "this form of UPDATE",
        )])?;
        self.collected.possible_rows = from.map(|_| row_names(update)).unwrap_or_default();
        let (table, condition) = (std::slice::from_ref(&update.table), update.selection.as_ref());
        let Matching { relation, plan, scope, old, mut joined } =
            self.matching(table, from, condition, "update")?;
        joined.retain(|_| update.returning.is_some());
        let new = self.updated_row(&update.assignments, &relation, &old, &scope)?;
        let plan = self.attach(plan, new.iter().flat_map(Expr::columns).collect::<Vec<_>>())?;
        let new = self.new_columns(&relation).into_iter().zip(new);
        let plan = plan.project(passed(&old).into_iter().chain(new).chain(passed(&joined)));
        // In RETURNING, the old row's names stand for the new row's values.
        let written = [old, joined].concat();
        Ok(Target { relation, kind: WriteKind::Update, plan, conflict: None, written, scope })
    }

    pub(super) fn delete(&mut self, delete: &ast::Delete) -> Result<Target> {
        refuse(&[(
            delete.limit.is_some()
                || delete.output.is_some()
                || !delete.order_by.is_empty()
                || !delete.tables.is_empty(),
            "this form of DELETE",
        )])?;
        let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
        let using = delete.using.as_deref();
        self.collected.possible_rows = using.map(|_| row_names(delete)).unwrap_or_default();
        let Matching { relation, plan, scope, old, mut joined } =
            self.matching(from, using, delete.selection.as_ref(), "delete from")?;
        joined.retain(|_| delete.returning.is_some());
        let written = [old, joined].concat();
        let plan = plan.select(written.clone());
        Ok(Target { relation, kind: WriteKind::Delete, plan, conflict: None, written, scope })
    }
}
