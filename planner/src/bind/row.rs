//! Binds a table's whole row, or `(a, b)`, where it is an argument.
//!
//! No value has a row's type, so a row becomes what its taker needs: a JSON object, or its fields.
//! A row that an outer join has padded is NULL, unlike one whose fields all are, and a hidden
//! column tells the two apart.

use std::collections::HashSet;
use std::ops::ControlFlow;

use itertools::Itertools;
use sqlparser::ast::{self, FunctionArguments, TableFactor, Visit, visit_expressions};
use weir_types::{Result, Type};

use super::arguments::starred_table;
use super::call::Written;
use super::expr::unnested;
use super::scope::{Item, Role, Scope};
use super::{Binder, refuse};
use crate::expr::{Expr, Op};
use crate::parse::{Name, fold};
use crate::plan::Plan;

struct Row {
    fields: Vec<(String, Expr)>,
    /// True, or NULL where the row is padding. `None` if it never is.
    presence: Option<Expr>,
    /// It belongs to an enclosing query.
    is_outer: bool,
}

impl Row {
    fn values(self) -> impl Iterator<Item = Expr> {
        self.fields.into_iter().map(|field| field.1)
    }
}

/// The values of `(a, b)`, or any other expression by itself.
pub fn members(syntax: &ast::Expr) -> &[ast::Expr] {
    match unnested(syntax) {
        ast::Expr::Tuple(values) => values,
        _ => std::slice::from_ref(syntax),
    }
}

/// The table whose whole row `t` or `t.*` stands for. A column's name wins over a table's.
fn table_of(syntax: &ast::Expr, scope: &Scope) -> Option<String> {
    let name = match unnested(syntax) {
        ast::Expr::Identifier(ident) => Some(fold(ident)).filter(|name| !scope.has_column(name))?,
        ast::Expr::QualifiedWildcard(table, _) => {
            let (home, name) = scope.of_qualified(&Name::of_object(table).parts).ok()?;
            // An inner query may have another schema's table of that name.
            std::ptr::eq(home, scope.of_table(&name).ok()?).then_some(name)?
        }
        _ => return None,
    };
    let is_scalar = scope.of_table(&name).ok()?.playing(&name, Role::Scalar).is_some();
    (!is_scalar).then_some(name)
}

pub fn is_row(syntax: &ast::Expr, scope: &Scope) -> bool {
    matches!(unnested(syntax), ast::Expr::Tuple(_)) || table_of(syntax, scope).is_some()
}

/// The names in a `SELECT` that could stand for the whole rows of its joined tables.
pub fn possible_rows(select: &ast::Select, order_by: &[ast::OrderByExpr]) -> HashSet<String> {
    let is_join = |item: &ast::TableWithJoins| {
        !item.joins.is_empty() || matches!(item.relation, TableFactor::NestedJoin { .. })
    };
    if !select.from.iter().any(is_join) {
        return HashSet::new();
    }
    let mut names = row_names(select);
    names.extend(order_by.iter().flat_map(|key| row_names(&key.expr)));
    names
}

/// The names in some syntax that could stand for whole rows.
pub fn row_names(syntax: &impl Visit) -> HashSet<String> {
    let mut names = HashSet::new();
    let last = |table: &ast::ObjectName| Name::of_object(table).last().to_owned();
    let note = |syntax: &ast::Expr| {
        match syntax {
            ast::Expr::Identifier(ident) => names.extend([fold(ident)]),
            ast::Expr::QualifiedWildcard(table, _) => names.extend([last(table)]),
            ast::Expr::Function(ast::Function { args: FunctionArguments::List(list), .. }) => {
                names.extend(list.args.iter().filter_map(starred_table).map(last))
            }
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    };
    let _ = visit_expressions(syntax, note);
    names
}

impl Binder<'_> {
    /// Prepares a side that an outer join is about to pad, if the query may ask for its rows.
    pub(super) fn mark_presence(&mut self, side: Plan, scope: &mut Scope) -> Plan {
        let tables: Vec<(String, usize)> = scope
            .items
            .iter()
            .filter_map(|item| Some((item.table.clone()?, item.column.id)))
            .filter(|(table, _)| self.collected.possible_rows.contains(table))
            .filter(|(table, _)| scope.playing(table, Role::Presence).is_none())
            .unique_by(|(table, _)| table.clone())
            .collect();
        let mut marks = Vec::new();
        for (table, first) in tables {
            let column = self.ids.column(format!("{table}.*"), Type::Bool);
            // A table's key settles whether there is a row, as it does the row's columns.
            if let Some(key) = scope.keys.iter_mut().find(|key| key.1[0].id == first) {
                key.1.push(column.clone());
            }
            marks.push((column.clone(), Expr::literal(true, Type::Bool)));
            let (table, name) = (Some(table), "*".to_owned());
            scope.items.push(Item { table, name, column, merged: false, role: Role::Presence });
        }
        side.extend(marks)
    }

    fn row_value(&mut self, syntax: &ast::Expr, scope: &Scope) -> Result<Option<Row>> {
        if let ast::Expr::Tuple(values) = unnested(syntax) {
            return self.nested(|binder| binder.constructed_row(values, scope)).map(Some);
        }
        let Some(table) = table_of(syntax, scope) else { return Ok(None) };
        let home = scope.of_table(&table)?;
        let fields = home
            .visible(Some(table.as_str()))
            .map(|item| (item.name.clone(), item.column.expr()))
            .collect();
        let presence = home.playing(&table, Role::Presence).map(|column| column.expr());
        Ok(Some(Row { fields, presence, is_outer: !std::ptr::eq(home, scope) }))
    }

    /// Within it, `t.*` stands for the table's columns, and any other row is one field.
    fn constructed_row(&mut self, members: &[ast::Expr], scope: &Scope) -> Result<Row> {
        let mut values = Vec::new();
        for member in members {
            match self.row_value(member, scope)? {
                Some(row) if matches!(member, ast::Expr::QualifiedWildcard(..)) => {
                    values.extend(row.values())
                }
                Some(row) => values.push(self.json_row(row)?),
                None => {
                    let value = self.expr(member, scope)?;
                    values.push(self.typed(value)?);
                }
            }
        }
        let fields = values.into_iter().zip(1..).map(|(value, at)| (format!("f{at}"), value));
        Ok(Row { fields: fields.collect(), presence: None, is_outer: false })
    }

    fn json_row(&mut self, row: Row) -> Result<Expr> {
        let member = |(name, value): (String, Expr)| [Expr::literal(name, Type::Text), value];
        let object = self.call("json_record", row.fields.into_iter().flat_map(member).collect())?;
        Ok(match row.presence {
            Some(present) => {
                Expr::new(Op::Case, vec![present, object, Expr::null(Type::Json)], Type::Json)
            }
            None => object,
        })
    }

    /// A row's fields, or any other value by itself.
    pub(super) fn fields(&mut self, syntax: &ast::Expr, scope: &Scope) -> Result<Vec<Expr>> {
        match self.row_value(syntax, scope)? {
            Some(row) => Ok(row.values().collect()),
            None => self.exprs([syntax], scope),
        }
    }

    /// A function's arguments. One that builds JSON takes a row as an object.
    pub(super) fn arguments<'e>(
        &mut self,
        function: &str,
        list: impl IntoIterator<Item = &'e ast::Expr>,
        scope: &Scope,
    ) -> Result<Vec<Expr>> {
        let first_row = match function {
            "to_json" | "to_jsonb" | "json_agg" | "jsonb_agg" => 0,
            "json_build_array" | "jsonb_build_array" => 0,
            "json_build_object" | "jsonb_build_object" => 1,
            "json_object_agg" | "jsonb_object_agg" => 1,
            _ => return self.exprs(list, scope),
        };
        let mut args = Vec::new();
        for syntax in list {
            let row = if args.len() < first_row { None } else { self.row_value(syntax, scope)? };
            args.push(match row.map(|row| self.json_row(row)).transpose()? {
                // Unlike json, it can be DISTINCT.
                Some(object) if function == "jsonb_agg" => self.call("to_jsonb", vec![object])?,
                Some(object) => object,
                None => self.expr(syntax, scope).and_then(|value| self.with_names(value))?,
            });
        }
        Ok(args)
    }

    /// The operands of `count(row)`: what is NULL where the row is, then any fields that matter.
    pub(super) fn counted_row(
        &mut self,
        written: &Written,
        scope: &Scope,
    ) -> Result<Option<Vec<Expr>>> {
        let ("count", &[syntax]) = (written.name.as_str(), written.args.as_slice()) else {
            return Ok(None);
        };
        let Some(mut row) = self.row_value(syntax, scope)? else { return Ok(None) };
        refuse(&[(row.is_outer, "an aggregate of an outer query's columns alone")])?;
        let mut operands =
            vec![row.presence.take().unwrap_or_else(|| Expr::literal(true, Type::Bool))];
        if written.distinct {
            operands.extend(row.values());
        }
        Ok(Some(operands))
    }
}
