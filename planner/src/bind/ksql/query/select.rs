//! Stacks a query's clauses, and binds its projection and `PARTITION BY`.

use crate::bind::scope::Role;
use std::ops::ControlFlow;

use sqlparser::ast::{self, SelectItem, SelectItemQualifiedWildcardKind};
use weir_types::{Datum, Result, SqlError, Type};

use super::source::Reading;
use super::{Flow, Key, wrong_kind};
use crate::bind::call::function_name;
use crate::bind::coerce::check_comparable;
use crate::bind::ksql::Namer;
use crate::bind::scope::{Item, Scope};
use crate::bind::select::{Clause, Collected, Output};
use crate::bind::{Binder, blame, refuse};
use crate::expr::{Expansion, Expr};
use crate::parse::{Emit, Name, Query, fold};

const PROJECTION: Clause =
    Clause { name: "a persistent or push query", aggregates: true, windows: false, sets: true };

/// The functions that are settled when a statement is bound, though a query outlasts that.
const SESSION_VALUES: [&str; 15] = [
    "current_catalog",
    "current_database",
    "current_date",
    "current_role",
    "current_schema",
    "current_schemas",
    "current_setting",
    "current_timestamp",
    "current_user",
    "localtime",
    "localtimestamp",
    "now",
    "session_user",
    "transaction_timestamp",
    "user",
];

fn refuse_session_values(query: &Query) -> Result<()> {
    let visit = |syntax: &ast::Expr| {
        let ast::Expr::Function(function) = syntax else { return ControlFlow::Continue(()) };
        let name = function_name(&function.name);
        if !SESSION_VALUES.contains(&name.as_str()) {
            return ControlFlow::Continue(());
        }
        let error = SqlError::unsupported(format!("\"{name}\" in a persistent or push query"))
            .with_hint("ROWTIME is an event's time, and UNIX_TIMESTAMP() the time it is read at.");
        ControlFlow::Break(blame(error, syntax))
    };
    let conditions = query.joins.iter().map(|join| &join.on).chain(&query.filter);
    let mut others =
        conditions.chain(&query.group_by).chain(&query.partition_by).chain(&query.having);
    let found = ast::visit_expressions(&query.select, visit).break_value();
    let found =
        found.or_else(|| others.find_map(|it| ast::visit_expressions(it, visit).break_value()));
    found.map_or(Ok(()), Err)
}

fn check_clauses(query: &Query, reading: Reading) -> Result<()> {
    let grouped = !query.group_by.is_empty();
    let (message, hint) = if query.limit.is_some() && reading.persistent {
        ("a persistent query has no LIMIT", "Put it in the query that reads the result.")
    } else if query.emit == Some(Emit::Final) && query.window.is_none() {
        ("EMIT FINAL needs a WINDOW clause", "Only a window ever has a final result.")
    } else if query.window.is_some() && !grouped {
        ("WINDOW needs GROUP BY", "To put all of a window's events together, group by a constant.")
    } else if query.having.is_some() && !grouped {
        ("HAVING needs GROUP BY", "Use WHERE to filter rows.")
    } else if !query.partition_by.is_empty() && grouped {
        ("GROUP BY and PARTITION BY exclude each other", "GROUP BY sets the key by itself.")
    } else {
        return refuse_session_values(query);
    };
    Err(SqlError::syntax(message).with_hint(hint))
}

impl Binder<'_> {
    /// A query's result, with the expressions that its projection lists.
    pub(super) fn query_flow(
        &mut self,
        query: &Query,
        reading: Reading,
    ) -> Result<(Flow, Vec<Output>)> {
        check_clauses(query, reading)?;
        self.collected = Collected { clause: PROJECTION, ..Collected::default() };
        let reading =
            Reading { timed: query.window.is_some() || !query.joins.is_empty(), ..reading };
        let mut flow = self.source_flow(&query.from, reading)?;
        for join in &query.joins {
            flow = self.join_flow(flow, join, reading)?;
        }
        if !reading.persistent || query.filter.is_some() || !query.group_by.is_empty() {
            flow = flow.valued();
        }
        flow.plan = self.where_clause(flow.plan, query.filter.as_ref(), &flow.scope)?;
        // The bounds go on in the key. After a join, `*` has other names for them.
        if let Some(window) =
            flow.window.as_ref().filter(|_| reading.persistent && query.joins.is_empty())
        {
            let is_bound =
                |item: &Item| [&window.start, &window.end].contains(&&item.column.expr());
            flow.scope
                .items
                .iter_mut()
                .filter(|item| is_bound(item))
                .for_each(|item| item.role = Role::Hidden);
        }
        if query.group_by.is_empty() {
            self.ungrouped_flow(flow, query)
        } else {
            self.grouped_flow(flow, query)
        }
    }

    fn ungrouped_flow(&mut self, mut flow: Flow, query: &Query) -> Result<(Flow, Vec<Output>)> {
        let keys = self.partition_keys(&mut flow, &query.partition_by)?;
        let mut namer = Namer::new(&flow.scope, self.dialect);
        let mut outputs = self.listed_outputs(&query.select, &flow.scope, &mut namer)?;
        let starred = query.select.iter().any(|item| match item {
            SelectItem::QualifiedWildcard(..) => query.joins.is_empty(),
            item => matches!(item, SelectItem::Wildcard(_)),
        });
        if starred {
            let unlisted = keys.iter().zip(&query.partition_by).filter(|(key, _)| {
                key.as_column().is_none() && outputs.iter().all(|output| output.1 != **key)
            });
            let first: Vec<_> =
                unlisted.map(|(key, syntax)| (namer.expression(syntax), key.clone())).collect();
            outputs.splice(..0, first);
        }

        let Collected { aggregates, groupings, sets, .. } = std::mem::take(&mut self.collected);
        if !aggregates.is_empty() || !groupings.is_empty() {
            return Err(super::group::grouping_error("an aggregate needs GROUP BY here")
                .with_hint("Group by a constant, or use CREATE MATERIALIZED VIEW."));
        }
        if !sets.is_empty() {
            refuse(&[(flow.is_table, "a table function on a table")])
                .map_err(|error| error.with_hint("Read the table's changes, with TO_STREAM."))?;
            flow = flow.valued();
            let (mut columns, mut calls): (Vec<_>, Vec<_>) = sets.into_iter().unzip();
            for arg in calls.iter_mut().flat_map(|call| &mut call.args) {
                *arg = self.lenient(arg.clone());
            }
            let ordinality = flow.order[1].as_literal().is_some();
            if ordinality {
                flow.order[1] = columns.push_mut(self.ids.anonymous(Type::Int8)).expr();
            }
            flow.plan = flow.plan.expand(Expansion { calls, ordinality }, columns, &mut self.ids);
        }
        if !query.partition_by.is_empty() {
            self.rekey(&mut flow, keys);
        }
        Ok((flow, outputs))
    }

    /// Binds the new key, of which `PARTITION BY NULL` has none, and reorders `*` around it.
    fn partition_keys(&mut self, flow: &mut Flow, written: &[ast::Expr]) -> Result<Vec<Expr>> {
        let Some(first) = written.first() else { return Ok(Vec::new()) };
        if flow.is_table {
            let error = wrong_kind("PARTITION BY is only for streams")
                .with_hint("Use GROUP BY, or read the table's changes with TO_STREAM.");
            return Err(blame(error, first));
        }
        let mut keys = Vec::new();
        for syntax in written {
            let key = self.in_clause(Clause::plain("PARTITION BY"), |binder| {
                binder.expr(syntax, &flow.scope)
            })?;
            if key.ty != Type::Unknown || key.as_literal() != Some(&Datum::Null) {
                self.add_key(&mut keys, key, "PARTITION BY")
                    .map_err(|error| blame(error, syntax))?;
            } else if written.len() > 1 {
                return Err(blame(
                    SqlError::syntax("PARTITION BY NULL takes no other key"),
                    syntax,
                ));
            }
        }
        let tables: Vec<_> = flow.scope.items.iter().map(|item| item.table.clone()).collect();
        flow.scope.items.sort_by_key(|item| {
            let new = keys.iter().position(|key| *key == item.column.expr()).unwrap_or(keys.len());
            let table = tables.iter().position(|table| *table == item.table);
            (new, table, flow.source_keys.contains(&item.column.id))
        });
        Ok(keys)
    }

    pub(super) fn add_key(&mut self, keys: &mut Vec<Expr>, key: Expr, clause: &str) -> Result<()> {
        let key = self.typed(key)?;
        check_comparable(&key.ty, false)?;
        if keys.contains(&key) {
            return Err(SqlError::syntax(format!("{clause} lists an expression more than once")));
        }
        keys.push(key);
        Ok(())
    }

    fn rekey(&self, flow: &mut Flow, keys: Vec<Expr>) {
        let needs_value =
            keys.iter().flat_map(Expr::columns).any(|id| !flow.source_keys.contains(&id));
        let key = |written: Expr| {
            let value = self.lenient(written.clone());
            let value = if needs_value { flow.unless_deleted(value) } else { value };
            Key { value, spellings: vec![written] }
        };
        let key: Vec<_> = keys.into_iter().map(key).collect();
        flow.window.take_if(|_| key.is_empty());
        flow.key = key;
    }

    pub(super) fn listed_outputs(
        &mut self,
        items: &[SelectItem],
        scope: &Scope,
        namer: &mut Namer,
    ) -> Result<Vec<Output>> {
        let mut outputs = Vec::new();
        for item in items {
            let starred = |item: &Item| (namer.starred(item), item.column.expr());
            match item {
                SelectItem::UnnamedExpr(syntax) => {
                    outputs.extend(self.unnamed(syntax, Some(&mut *namer), scope)?);
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    outputs.push((fold(alias), self.expr(expr, scope)?));
                }
                SelectItem::Wildcard(_) => outputs.extend(scope.visible(None).map(starred)),
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(table),
                    _,
                ) => {
                    let table = Name::of_object(table);
                    let (_, table) =
                        scope.of_qualified(&table.parts).map_err(|error| table.blame(error))?;
                    outputs.extend(scope.visible(Some(table.as_str())).map(starred));
                }
                other => return Err(blame(SqlError::unsupported(other), other)),
            }
        }
        outputs.into_iter().map(|(name, value)| Ok((name, self.typed(value)?))).collect()
    }
}
