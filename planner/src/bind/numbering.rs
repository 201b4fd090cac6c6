//! Binds the values that a write's columns take from sequences.

use sqlparser::ast::{self, AssignmentTarget, OnConflictAction, OnInsert};
use weir_types::{Reg, Result, SqlError, SqlState, Type};

use super::Binder;
use super::write::is_default;
use crate::cast::Context;
use crate::catalog::{Numbering, Relation, RelationId};
use crate::expr::{Expr, Host, Op};
use crate::parse::{Name, Overriding};

/// The name of what a serial or identity column's `DEFAULT` calls.
const NEXT_VALUE: &str = "next_value";

fn generated_always(column: &str, message: String) -> SqlError {
    SqlError::new(SqlState("428C9"), message).with_detail(format!(
        "Column \"{column}\" is an identity column defined as GENERATED ALWAYS."
    ))
}

/// The columns that an `UPDATE` or a `DO UPDATE` sets to anything but `DEFAULT`.
fn assigned(statement: &ast::Statement) -> Vec<Name> {
    let assignments = match statement {
        ast::Statement::Update(update) => &update.assignments,
        ast::Statement::Insert(insert) => match &insert.on {
            Some(OnInsert::OnConflict(ast::OnConflict {
                action: OnConflictAction::DoUpdate(update),
                ..
            })) => &update.assignments,
            _ => return Vec::new(),
        },
        _ => return Vec::new(),
    };
    let mut names = Vec::new();
    for ast::Assignment { target, value } in assignments {
        match (target, value) {
            (AssignmentTarget::ColumnName(_), _) if is_default(value) => {}
            (AssignmentTarget::ColumnName(name), _) => names.push(name),
            (AssignmentTarget::Tuple(targets), ast::Expr::Tuple(values)) => {
                let pairs = targets.iter().zip(values);
                names.extend(pairs.filter(|pair| !is_default(pair.1)).map(|pair| pair.0));
            }
            (AssignmentTarget::Tuple(targets), _) => names.extend(targets),
        }
    }
    names.into_iter().map(Name::of_object).collect()
}

impl Binder<'_> {
    /// The default of a column that has none written: its sequence's next value, or NULL.
    pub(super) fn implied_default(&mut self, table: &Relation, at: usize) -> Result<Expr> {
        let ty = &table.columns[at].ty;
        let numbered = self.catalog.numbered_columns(table).into_iter().find(|it| it.0 == at);
        let Some((_, sequence, _)) = numbered else { return Ok(Expr::null(ty.clone())) };
        let host =
            Host { name: NEXT_VALUE, volatile: true, body: self.session.next_value(sequence) };
        self.cast(Expr::new(Op::Host(host), Vec::new(), Type::Int8), ty, Context::Assignment)
    }

    /// Refuses, or passes over, the values that a new row has for identity columns.
    pub(super) fn apply_overriding(
        &self,
        table: &Relation,
        row: &mut [Option<Expr>],
    ) -> Result<()> {
        let mut is_next = |part: &Expr| matches!(&part.op, Op::Host(it) if it.name == NEXT_VALUE);
        for (at, _, role) in self.catalog.numbered_columns(table) {
            let Numbering::Identity { always } = role else { continue };
            let is_given = row[at].as_ref().is_some_and(|value| !value.any(&mut is_next));
            match self.overriding {
                Overriding::User => row[at] = None,
                Overriding::Nothing if always && is_given => {
                    let column = &table.columns[at].name;
                    let message =
                        format!("cannot insert a non-DEFAULT value into column \"{column}\"");
                    return Err(generated_always(column, message)
                        .with_hint("Use OVERRIDING SYSTEM VALUE to override."));
                }
                Overriding::Nothing | Overriding::System => {}
            }
        }
        Ok(())
    }

    pub(super) fn check_identity_updates(
        &self,
        statement: &ast::Statement,
        table: &Relation,
    ) -> Result<()> {
        for (at, _, role) in self.catalog.numbered_columns(table) {
            let column = &table.columns[at].name;
            if matches!(role, Numbering::Identity { always: true })
                && assigned(statement).iter().any(|name| name.last() == column.as_str())
            {
                let message = format!("column \"{column}\" can only be updated to DEFAULT");
                return Err(generated_always(column, message));
            }
        }
        Ok(())
    }

    /// Notes the sequences that a column's new default names.
    pub(super) fn note_sequences(&self, table: &mut Relation, at: usize, default: &Expr) {
        default.any(&mut |part: &Expr| {
            let oid = part.as_literal().filter(|_| part.ty == Type::Reg(Reg::Class));
            let named = oid.and_then(|oid| self.catalog.by_oid(oid.as_int()? as u32));
            table
                .draws_from
                .extend(named.filter(|it| it.sequence().is_some()).map(|it| (at, it.id)));
            false
        });
    }

    /// Where a default's names of sequences are found, whatever the writer's search path.
    pub(super) fn sequence_schemas(&self, table: &Relation, at: usize) -> Vec<RelationId> {
        let drawn = table.draws_from.iter().filter(|drawn| drawn.0 == at);
        drawn.filter_map(|drawn| self.catalog.get(drawn.1)).map(|it| it.schema).collect()
    }
}
