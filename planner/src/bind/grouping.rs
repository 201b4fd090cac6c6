//! Binds `GROUP BY`, and rewrites the clauses after it to read the groups.

use itertools::Itertools;
use sqlparser::ast::{self, GroupByExpr};
use weir_types::{Result, SqlError, SqlState, Type};

use super::call::{Written, function_name};
use super::coerce::check_comparable;
use super::expr::unnested;
use super::row::members;
use super::scope::Scope;
use super::select::{Clause, Output, output_reference};
use super::{Binder, blame, refuse, too_complex};
use crate::aggregate::Call;
use crate::expr::Expr;
use crate::parse::fold;
use crate::plan::{Column, Plan};

const MAX_SETS: usize = 256;

pub struct Grouping {
    keys: Vec<Expr>,
    /// The keys of each grouping set, by index.
    sets: Vec<Vec<usize>>,
}

impl Default for Grouping {
    /// All rows in one group.
    fn default() -> Self {
        Self { keys: Vec::new(), sets: vec![Vec::new()] }
    }
}

impl Grouping {
    pub fn reads(&self, id: usize) -> bool {
        self.keys.iter().any(|key| key.columns().contains(&id))
    }
}

/// A member of `GROUPING SETS` as an item of `GROUP BY`. There, `ROLLUP` and `CUBE` parse as calls.
fn as_item(set: &[ast::Expr]) -> Result<ast::Expr> {
    if let [ast::Expr::Function(function)] = set
        && let name @ ("rollup" | "cube") = function_name(&function.name).as_str()
    {
        let written = Written::new(function)?;
        written.check_plain()?;
        let parts = written.args.into_iter().map(|part| vec![part.clone()]).collect();
        return Ok(if name == "cube" { ast::Expr::Cube(parts) } else { ast::Expr::Rollup(parts) });
    }
    Ok(ast::Expr::Tuple(set.to_vec()))
}

fn grouping_error(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::GROUPING_ERROR, message)
}

impl Binder<'_> {
    pub(super) fn grouping(
        &mut self,
        syntax: &GroupByExpr,
        outputs: &[Output],
        scope: &Scope,
    ) -> Result<Option<Grouping>> {
        let GroupByExpr::Expressions(items, modifiers) = syntax else {
            return Err(SqlError::unsupported("GROUP BY ALL"));
        };
        refuse(&[(!modifiers.is_empty(), "this form of GROUP BY")])?;
        let mut grouping = Grouping::default();
        for item in items {
            let choices = self.choices(item, outputs, scope, &mut grouping.keys)?;
            let sets = grouping
                .sets
                .iter()
                .cartesian_product(&choices)
                .map(|(set, choice)| [&set[..], choice].concat());
            grouping.sets = sets.take(MAX_SETS + 1).collect();
            if grouping.sets.len() > MAX_SETS {
                return Err(too_complex());
            }
        }
        Ok((!items.is_empty()).then_some(grouping))
    }

    /// The sets of keys, by index, that one item of `GROUP BY` stands for.
    fn choices(
        &mut self,
        item: &ast::Expr,
        outputs: &[Output],
        scope: &Scope,
        keys: &mut Vec<Expr>,
    ) -> Result<Vec<Vec<usize>>> {
        if let ast::Expr::GroupingSets(sets) = item {
            let mut choices = Vec::new();
            for set in sets {
                choices.extend(self.choices(&as_item(set)?, outputs, scope, keys)?);
            }
            return Ok(choices);
        }
        let mut lists = |lists: &[Vec<ast::Expr>]| -> Result<Vec<Vec<usize>>> {
            let mut key = |syntax: &ast::Expr| {
                self.group_key(syntax, outputs, scope, keys).map_err(|error| blame(error, syntax))
            };
            lists.iter().map(|list| list.iter().flat_map(members).map(&mut key).collect()).collect()
        };
        Ok(match item {
            ast::Expr::Rollup(parts) => lists(parts).map(|parts| {
                (0..=parts.len()).rev().map(|kept| parts[..kept].concat()).collect()
            })?,
            ast::Expr::Cube(parts) => lists(parts)?
                .into_iter()
                .powerset()
                .take(MAX_SETS + 1)
                .map(|kept| kept.concat())
                .collect(),
            ast::Expr::Tuple(list) => lists(std::slice::from_ref(list))?,
            key => lists(&[vec![key.clone()]])?,
        })
    }

    /// Adds a key unless it is there, and returns its index. An input's name wins over an output's.
    fn group_key(
        &mut self,
        syntax: &ast::Expr,
        outputs: &[Output],
        scope: &Scope,
        keys: &mut Vec<Expr>,
    ) -> Result<usize> {
        let is_input = matches!(unnested(syntax), ast::Expr::Identifier(name) if scope.find(None, &fold(name))?.is_some());
        let key = match if is_input { None } else { output_reference(syntax, outputs, "GROUP BY")? }
        {
            Some(index) => outputs[index].1.clone(),
            None => {
                let clause = Clause { sets: true, ..Clause::plain("GROUP BY") };
                self.in_clause(clause, |binder| binder.expr(syntax, scope))?
            }
        };
        let (collected, mut read) = (&self.collected, key.columns());
        for (column, call) in &collected.sets {
            if read.contains(&column.id) {
                read.extend(call.args.iter().flat_map(Expr::columns));
            }
        }
        let reads = |column: &Column| read.contains(&column.id);
        if collected.aggregates.iter().any(|call| reads(&call.0))
            || collected.groupings.iter().any(|mask| reads(&mask.0))
            || collected.windows.iter().flat_map(|window| &window.1).any(reads)
        {
            return Err(grouping_error(
                "aggregate and window functions are not allowed in GROUP BY",
            ));
        }
        check_comparable(&key.ty, false)?;
        Ok(keys.iter().position(|known| *known == key).unwrap_or_else(|| {
            keys.push(key);
            keys.len() - 1
        }))
    }

    pub(super) fn collect_grouping(&mut self, args: Vec<Expr>) -> Result<Expr> {
        if !self.collected.clause.aggregates || !(1..32).contains(&args.len()) {
            return Err(grouping_error(
                "GROUPING takes 1 to 31 grouping expressions, where an aggregate is allowed",
            ));
        }
        let known = self
            .collected
            .groupings
            .iter()
            .find(|known| known.1 == args)
            .map(|known| known.0.expr());
        Ok(known.unwrap_or_else(|| {
            self.collected
                .groupings
                .push_mut((self.ids.column("grouping", Type::Int4), args))
                .0
                .expr()
        }))
    }

    /// Groups `plan`, and makes the `later` expressions read the result.
    pub(super) fn group(
        &mut self,
        plan: Plan,
        Grouping { keys, mut sets }: Grouping,
        mut aggregates: Vec<(Column, Call)>,
        groupings: Vec<(Column, Vec<Expr>)>,
        mut later: Vec<&mut Expr>,
        scope: &Scope,
    ) -> Result<Plan> {
        let present = if sets.len() == 1 { self.keys_present(&keys) } else { Vec::new() };
        // A plain column keeps its id, so that subqueries which read it need no rewriting.
        let mut named = |key: Expr| {
            let column =
                plan.columns.iter().find(|column| key.as_column() == Some(column.id)).cloned();
            (column.unwrap_or_else(|| self.ids.anonymous(key.ty.clone())), key)
        };
        let mut keys: Vec<_> = keys.into_iter().map(&mut named).collect();
        for expr in &mut later {
            expr.replace(&mut |part| {
                keys.iter().find(|key| key.1 == *part).map(|key| key.0.expr())
            });
        }
        // The operand of an IN or ANY has gone into its subquery.
        for id in self.columns_read(later.iter().flat_map(|expr| expr.columns()).collect()) {
            let is_key = keys.iter().any(|key| key.0.id == id);
            if let Some(subquery) =
                self.subqueries.iter_mut().find(|subquery| subquery.gives(id) && !is_key)
            {
                let grouped = |part: &Expr| {
                    keys.iter().find(|key| key.1 == *part && !part.columns().is_empty())
                };
                subquery.0.for_each_expr(&mut |expr| {
                    expr.replace(&mut |part| Some(grouped(part)?.0.expr()))
                });
            }
        }
        for id in self.columns_read(later.iter().flat_map(|expr| expr.columns()).collect()) {
            let Some(item) = scope
                .items
                .iter()
                .find(|item| item.column.id == id && keys.iter().all(|key| key.0.id != id))
            else {
                continue;
            };
            let always_grouped =
                |id: &usize| sets.iter().all(|set| set.iter().any(|&at| keys[at].0.id == *id));
            if !scope.keys.iter().any(|(key, columns)| {
                columns.contains(&item.column) && key.iter().all(always_grouped)
            }) {
                let name = item.table.iter().chain([&item.name]).join(".");
                return Err(grouping_error(format!(
                    "column \"{name}\" must appear in the GROUP BY clause or be used in an aggregate function"
                )));
            }
            sets.iter_mut().for_each(|set| set.push(keys.len()));
            keys.push((item.column.clone(), item.column.expr()));
        }

        let operands = aggregates
            .iter_mut()
            .flat_map(|call| call.1.exprs_mut())
            .flat_map(|expr| expr.columns());
        let read: Vec<_> = operands.chain(keys.iter().flat_map(|key| key.1.columns())).collect();
        let input = self.attach(plan, read)?.filter(present);
        // The subqueries that remain are joined to the groups.
        for guard in self.subqueries.iter_mut().filter_map(|subquery| subquery.1.as_mut()) {
            guard.replace(&mut |part| {
                keys.iter().find(|key| key.1 == *part).map(|key| key.0.expr())
            });
        }
        let columns = keys
            .iter()
            .map(|key| &key.0)
            .chain(aggregates.iter().map(|call| &call.0))
            .chain(groupings.iter().map(|mask| &mask.0));
        let columns: Vec<_> = columns.cloned().collect();

        let mut branches = Vec::new();
        for set in &sets {
            let is_grouped = |at: &usize| set.contains(at);
            let key = |(at, key): (usize, &(Column, Expr))| {
                if is_grouped(&at) { key.0.expr() } else { Expr::null(key.0.ty.clone()) }
            };
            let mut values: Vec<_> = keys
                .iter()
                .enumerate()
                .map(key)
                .chain(aggregates.iter().map(|call| call.0.expr()))
                .collect();
            for (_, args) in &groupings {
                let index = |arg: &Expr| {
                    keys.iter().position(|key| key.1 == *arg).ok_or_else(|| {
                        grouping_error("arguments to GROUPING must be grouping expressions")
                    })
                };
                let mask = args.iter().try_fold(0, |mask, arg| {
                    Ok::<_, SqlError>(mask << 1 | i32::from(!is_grouped(&index(arg)?)))
                })?;
                values.push(Expr::literal(mask, Type::Int4));
            }
            let grouped = (0..keys.len()).filter(is_grouped).map(|at| keys[at].clone()).collect();
            branches.push(
                input
                    .clone()
                    .aggregate(grouped, aggregates.clone(), &mut self.ids)
                    .project(columns.iter().cloned().zip(values)),
            );
        }
        Plan::within_limits(if branches.len() == 1 {
            branches.remove(0)
        } else {
            Plan::union(branches, columns)
        })
    }

    /// `ids`, and the outer columns of the subqueries among them.
    pub(super) fn columns_read(&mut self, mut ids: Vec<usize>) -> Vec<usize> {
        let mut next = 0;
        while let Some(&id) = ids.get(next) {
            let subquery = self.subqueries.iter_mut().find(|subquery| subquery.gives(id));
            ids.extend(subquery.into_iter().flat_map(|subquery| subquery.0.outer_columns()));
            next += 1;
        }
        ids
    }
}
