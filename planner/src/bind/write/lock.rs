//! Binds `SELECT … FOR UPDATE` and `FOR SHARE`, to a write that changes nothing.

use sqlparser::ast::{self, SetExpr, TableFactor};
use weir_types::{Result, SqlError, SqlState};

use super::{Write, WriteKind};
use crate::bind::Binder;
use crate::catalog::Privilege;
use crate::parse::{Name, fold};

fn unlockable() -> SqlError {
    SqlError::unsupported("FOR UPDATE or FOR SHARE in this query").with_hint(
        "Lock rows by a SELECT from one table, with no WITH, join, DISTINCT or grouping.",
    )
}

impl Binder<'_> {
    /// The query is run with the table's whole row after its own columns.
    pub(super) fn lock(&mut self, query: &ast::Query) -> Result<Write> {
        let mut widened = ast::Query { locks: Vec::new(), ..query.clone() };
        let ([lock], None, SetExpr::Select(select)) =
            (query.locks.as_slice(), &query.with, &mut *widened.body)
        else {
            return Err(unlockable());
        };
        let [
            ast::TableWithJoins {
                relation: TableFactor::Table { name, alias, args: None, .. },
                joins,
            },
        ] = select.from.as_slice()
        else {
            return Err(unlockable());
        };
        if !joins.is_empty()
            || alias.as_ref().is_some_and(|alias| !alias.columns.is_empty())
            || matches!(select.distinct, Some(ast::Distinct::Distinct | ast::Distinct::On(_)))
            || !matches!(&select.group_by, ast::GroupByExpr::Expressions(keys, _) if keys.is_empty())
        {
            return Err(unlockable());
        }
        if lock.nonblock == Some(ast::NonBlock::SkipLocked) {
            return Err(SqlError::unsupported("SKIP LOCKED").with_hint("Wait, or use NOWAIT."));
        }
        let name = Name::of_object(name);
        let label = alias.as_ref().map_or(name.last().to_owned(), |alias| fold(&alias.name));
        if let Some(other) = lock.of.as_ref().map(Name::of_object)
            && other.parts != [label]
        {
            let message =
                format!("relation \"{other}\" in FOR UPDATE clause not found in FROM clause");
            return Err(other.blame(SqlError::new(SqlState::UNDEFINED_TABLE, message)));
        }
        let relation = self.target(&name, "lock rows in")?;
        self.check_privilege(Privilege::Update, &relation)?;
        // With no name, they can't be what ORDER BY means.
        select.projection.extend(relation.columns.iter().map(|column| {
            ast::SelectItem::ExprWithAlias {
                expr: ast::Expr::Identifier(ast::Ident::with_quote('"', column.name.as_str())),
                alias: ast::Ident::new(""),
            }
        }));
        let plan = self.typed_query(&widened, None).map_err(|error| {
            if error.code == SqlState::GROUPING_ERROR { unlockable() } else { error }
        })?;
        let own = plan.columns[..plan.columns.len() - relation.columns.len()].to_vec();
        let origins = own.iter().map(|column| self.trace(&plan, column.id)).collect();
        let (rows, _) = self.given_rows(plan.columns.clone());
        let mut returning = self.ready_query(rows.select(own))?;
        returning.origins = origins;
        let (kind, plan) =
            (WriteKind::Lock { nowait: lock.nonblock.is_some() }, plan.finish(&mut self.ids));
        Ok(Write { relation, kind, plan, conflict: None, returning: Some(returning) })
    }
}
