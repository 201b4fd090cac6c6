//! Joins a plan to a subquery that reads its columns, leaving only ordinary joins.
//!
//! The usual subquery reads the outer row only in filters, which become the join's condition.
//! Any other is computed once for each distinct value of the outer columns that it reads (the
//! *domain*), and joined back on those, after Neumann and Kemper, "Unnesting Arbitrary Queries".

use std::collections::BTreeSet;

use weir_types::{Result, SqlError, Type};

use super::{Column, Ids, Join, JoinKind, Op, Plan, passed};
use crate::aggregate::{Call, Function};
use crate::expr::{self, Comparison, Expr};

type Outer = BTreeSet<usize>;

fn reads(expr: &Expr, outer: &Outer) -> bool {
    expr.columns().iter().any(|id| outer.contains(id))
}

impl Plan {
    /// Joins each row to what `right` gives for it.
    pub(crate) fn apply(
        self,
        kind: JoinKind,
        mut right: Plan,
        on: Vec<Expr>,
        ids: &mut Ids,
    ) -> Result<Plan> {
        let outer: Outer = right.outer_columns().into_iter().filter(|&id| self.has(id)).collect();
        if outer.is_empty() {
            return Ok(self.join(kind, right, on));
        }
        if kind == JoinKind::Inner {
            return Ok(self.lateral(right, &outer, ids)?.filter(on));
        }
        match hoist(right.clone(), &outer, ids) {
            Some((right, conditions)) => Ok(self.join(kind, right, [conditions, on].concat())),
            None => self.through_domain(kind, right, on, &outer, ids),
        }
    }

    fn cross_apply(self, right: Plan, ids: &mut Ids) -> Result<Plan> {
        self.apply(JoinKind::Inner, right, Vec::new(), ids)
    }

    /// An inner `apply`, through which any step that works row by row can be lifted.
    fn lateral(self, mut right: Plan, outer: &Outer, ids: &mut Ids) -> Result<Plan> {
        if let Op::Aggregate { keys, calls, .. } = &right.op
            && keys.is_empty()
            && let Some((grouped, on)) = group_by_correlation(right.clone(), outer, ids)
        {
            return Ok(self.or_empty_group(grouped, on, calls, &right.columns));
        }
        let kept = passed(&self.columns);
        match right.op {
            Op::Values(mut rows) if rows.len() == 1 => {
                Ok(self.extend(right.columns.into_iter().zip(rows.remove(0)).collect()))
            }
            Op::Filter(predicate) => {
                Ok(self.cross_apply(right.inputs.remove(0), ids)?.filter(vec![predicate]))
            }
            Op::Project(exprs) => {
                let outputs = kept.into_iter().chain(right.columns.into_iter().zip(exprs));
                Ok(self.cross_apply(right.inputs.remove(0), ids)?.project(outputs))
            }
            Op::Expand(_) => {
                let added = right.added();
                Ok(self.cross_apply(right.inputs.remove(0), ids)?.adding(right.op, added))
            }
            _ => match hoist(right.clone(), outer, ids) {
                Some((right, on)) => Ok(self.join(JoinKind::Inner, right, on)),
                None => {
                    // They give the same rows, but a later domain can see past a left join.
                    let kind = if right.has_one_row() { JoinKind::Left } else { JoinKind::Inner };
                    self.through_domain(kind, right, Vec::new(), outer, ids)
                }
            },
        }
    }

    /// Left-joins aggregates that were global, and so give a row for a group with none.
    fn or_empty_group(
        self,
        grouped: Plan,
        on: Vec<Expr>,
        calls: &[Call],
        results: &[Column],
    ) -> Plan {
        let mut outputs = passed(&self.columns);
        for (call, result) in calls.iter().zip(results) {
            let zero = || {
                Expr::new(
                    expr::Op::Coalesce,
                    vec![result.expr(), Expr::literal(0_i64, Type::Int8)],
                    Type::Int8,
                )
            };
            outputs.push((
                result.clone(),
                if call.function == Function::Count { zero() } else { result.expr() },
            ));
        }
        self.join(JoinKind::Left, grouped, on).project(outputs)
    }

    fn through_domain(
        self,
        kind: JoinKind,
        mut right: Plan,
        on: Vec<Expr>,
        outer: &Outer,
        ids: &mut Ids,
    ) -> Result<Plan> {
        let mut read: Vec<_> =
            self.columns.iter().filter(|column| outer.contains(&column.id)).cloned().collect();
        // A subquery can tell 1.0 from 1.00, so the domain must too.
        let spelling = |column: &Column| {
            let cast = expr::Op::Cast { explicit: false, zone: None };
            (ids.anonymous(Type::Text), Expr::new(cast, vec![column.expr()], Type::Text))
        };
        let spellings: Vec<_> =
            read.iter().filter(|column| !column.ty.has_one_spelling()).map(spelling).collect();
        let origin = self.origin(&read).clone().extend(spellings.clone());
        read.extend(spellings.iter().map(|spelling| spelling.0.clone()));
        let left = self.extend(spellings);
        let domain = origin.select(read.clone()).renamed(ids).distinct(ids);
        let twin = |id| {
            read.iter().position(|column| column.id == id).map_or(id, |at| domain.columns[at].id)
        };
        right.for_each_expr(&mut |expr| expr.renumber(&twin));
        let on = [same(&read, &domain.columns), on].concat();
        left.join(kind, for_each_of(domain, right, ids)?, on).within_limits()
    }

    /// The least part of this plan in which some columns have just the values that they have here.
    /// Were a domain taken from all of it, each subquery would double the plan.
    fn origin(&self, read: &[Column]) -> &Plan {
        let keeps_rows = match &self.op {
            Op::Join(Join { kind: JoinKind::Left, .. }) => true,
            Op::Join(Join { kind: JoinKind::Inner, residual: None, .. }) => {
                self.inputs[1].has_one_row()
            }
            Op::Project(exprs) => self
                .columns
                .iter()
                .zip(exprs)
                .all(|(column, expr)| !read.contains(column) || *expr == column.expr()),
            _ => false,
        };
        match self.inputs.first() {
            Some(input) if keeps_rows && read.iter().all(|column| input.has(column.id)) => {
                input.origin(read)
            }
            _ => self,
        }
    }

    pub(crate) fn has_one_row(&self) -> bool {
        match &self.op {
            Op::Values(rows) => rows.len() == 1,
            Op::Aggregate { keys, .. } => keys.is_empty(),
            Op::Project(_) => self.inputs[0].has_one_row(),
            _ => false,
        }
    }
}

fn same(left: &[Column], right: &[Column]) -> Vec<Expr> {
    left.iter()
        .zip(right)
        .map(|(a, b)| a.expr().compare(Comparison::NotDistinct, b.expr()))
        .collect()
}

/// `plan`'s rows for each row of `domain`, which has no duplicates. Gives the columns of both.
fn for_each_of(domain: Plan, mut plan: Plan, ids: &mut Ids) -> Result<Plan> {
    if !plan.outer_columns().iter().any(|&id| domain.has(id)) {
        return Ok(domain.join(JoinKind::Inner, plan, Vec::new()));
    }
    let (tags, added) = (
        domain.columns.clone(),
        matches!(plan.op, Op::Window(_) | Op::Expand(_)).then(|| plan.added()),
    );
    let Plan { op, mut inputs, columns } = plan;
    let each = match op {
        Op::Filter(predicate) => {
            Ok(for_each_of(domain, inputs.remove(0), ids)?.filter(vec![predicate]))
        }
        Op::Project(exprs) => {
            let outputs = passed(&tags).into_iter().chain(columns.into_iter().zip(exprs));
            Ok(for_each_of(domain, inputs.remove(0), ids)?.project(outputs))
        }
        Op::Expand(_) => {
            Ok(for_each_of(domain, inputs.remove(0), ids)?.adding(op, added.unwrap_or_default()))
        }
        Op::Window(mut window) => {
            window.partition.extend(tags.iter().map(|tag| tag.expr().keyed()));
            Ok(for_each_of(domain, inputs.remove(0), ids)?
                .adding(Op::Window(window), added.unwrap_or_default()))
        }
        Op::Aggregate { keys, calls, .. } => {
            let input = for_each_of(domain.clone(), inputs.remove(0), ids)?;
            let results = columns[keys.len()..].iter().cloned().zip(calls.clone()).collect();
            if !keys.is_empty() {
                let keys = passed(&tags).into_iter().chain(columns.iter().cloned().zip(keys));
                return Ok(input.aggregate(keys.collect(), results, ids));
            }
            let twins: Vec<_> = tags.iter().map(|tag| ids.copy(tag)).collect();
            let grouped = input.aggregate(
                twins.iter().cloned().zip(tags.iter().map(Column::expr)).collect(),
                results,
                ids,
            );
            Ok(domain.or_empty_group(grouped, same(&tags, &twins), &calls, &columns))
        }
        Op::Join(Join { kind, residual, .. }) if kind != JoinKind::Full => {
            let left = for_each_of(domain, inputs.remove(0), ids)?;
            left.apply(kind, inputs.remove(0), residual.into_iter().collect(), ids)
        }
        Op::Values(rows) => {
            let row = |row| domain.clone().extend(columns.iter().cloned().zip(row).collect());
            Ok(Plan::union(rows.into_iter().map(row).collect(), [tags, columns].concat()))
        }
        Op::Union => Ok(Plan::union(branches(&domain, inputs, ids)?, [tags, columns].concat())),
        Op::Recursive { id, .. } => {
            tag_rounds(&mut inputs[1], id, &tags, ids);
            let inputs = branches(&domain, inputs, ids)?;
            Ok(Plan { op, inputs, columns: [tags, columns].concat() })
        }
        _ => Err(SqlError::unsupported("a reference to an outer query from a FULL JOIN")),
    };
    each?.within_limits()
}

/// Inputs that line up by position, each for each row of `domain`, whose columns come first.
fn branches(domain: &Plan, inputs: Vec<Plan>, ids: &mut Ids) -> Result<Vec<Plan>> {
    let branch = |input: Plan| {
        let order = [domain.columns.clone(), input.columns.clone()].concat();
        Ok(for_each_of(domain.clone(), input, ids)?.select(order))
    };
    inputs.into_iter().map(branch).collect()
}

/// Has a recursion's step read only those rows of the round before that began with the same `tags`.
fn tag_rounds(step: &mut Plan, recursion: usize, tags: &[Column], ids: &mut Ids) {
    match step.op {
        Op::Previous { id } if id == recursion => {
            let own = step.columns.clone();
            let twins: Vec<_> = tags.iter().map(|tag| ids.copy(tag)).collect();
            let (matching, columns) = (same(tags, &twins), [twins, own.clone()].concat());
            *step = Plan::leaf(Op::Previous { id }, columns).filter(matching).select(own);
        }
        // Another copy of the same query has rounds of its own.
        Op::Recursive { id, .. } if id == recursion => {}
        _ => step.inputs.iter_mut().for_each(|input| tag_rounds(input, recursion, tags, ids)),
    }
}

/// Splits a plan into one that doesn't read `outer` and the conditions that its rows must meet,
/// if it reads `outer` only in conditions that can be checked last. It may gain columns.
fn hoist(mut plan: Plan, outer: &Outer, ids: &mut Ids) -> Option<(Plan, Vec<Expr>)> {
    if plan.outer_columns().is_disjoint(outer) {
        return Some((plan, Vec::new()));
    }
    let split = |exprs: Vec<Expr>| -> (Vec<_>, Vec<_>) {
        exprs.into_iter().partition(|expr| reads(expr, outer))
    };
    let reads_outer = !plan.op.reads().is_disjoint(outer);
    match plan.op {
        Op::Filter(predicate) => {
            let (input, conditions) = hoist(plan.inputs.remove(0), outer, ids)?;
            let (hoisted, kept) = split(predicate.conjuncts());
            Some((input.filter(kept), [conditions, hoisted].concat()))
        }
        Op::Project(exprs) if !reads_outer => {
            let (input, mut conditions) = hoist(plan.inputs.remove(0), outer, ids)?;
            let mut outputs: Vec<_> = plan.columns.into_iter().zip(exprs).collect();
            // Under new ids, as the input may be a copy of a plan that the outer query has too.
            let needed: BTreeSet<_> = conditions.iter().flat_map(Expr::columns).collect();
            for column in input.columns.iter().filter(|column| needed.contains(&column.id)) {
                let twin = outputs.push_mut((ids.copy(column), column.expr())).0.id;
                conditions
                    .iter_mut()
                    .for_each(|expr| expr.renumber(&|id| if id == column.id { twin } else { id }));
            }
            Some((input.project(outputs), conditions))
        }
        Op::Join(Join { kind: JoinKind::Inner, residual, .. }) => {
            let (left, first) = hoist(plan.inputs.remove(0), outer, ids)?;
            let (right, second) = hoist(plan.inputs.remove(0), outer, ids)?;
            let (hoisted, kept) = split(residual.map_or(Vec::new(), Expr::conjuncts));
            Some((left.join(JoinKind::Inner, right, kept), [first, second, hoisted].concat()))
        }
        Op::Aggregate { ref keys, .. } if !keys.is_empty() => {
            group_by_correlation(plan, outer, ids)
        }
        Op::Window(mut window) if !reads_outer => {
            let added = plan.columns[plan.inputs[0].columns.len()..].to_vec();
            let (input, conditions) = hoist(plan.inputs.remove(0), outer, ids)?;
            let mut inner: Vec<_> = conditions
                .iter()
                .map(|condition| Some(equality(condition, outer)?.0.keyed()))
                .collect::<Option<_>>()?;
            window.partition.append(&mut inner);
            Some((input.window(window, added, ids), conditions))
        }
        _ => None,
    }
}

/// The inner and the outer side of a condition that equates the two.
fn equality(condition: &Expr, outer: &Outer) -> Option<(Expr, Expr)> {
    let (expr::Op::Compare(Comparison::Eq), [a, b]) = (&condition.op, condition.args.as_slice())
    else {
        return None;
    };
    let fits = |(inner, other): &(&Expr, &Expr)| {
        !reads(inner, outer) && other.columns().iter().all(|id| outer.contains(id))
    };
    [(a, b), (b, a)].into_iter().find(fits).map(|(inner, other)| (inner.clone(), other.clone()))
}

/// Hoists equalities out of an aggregate's input, by grouping on their inner sides too.
fn group_by_correlation(mut plan: Plan, outer: &Outer, ids: &mut Ids) -> Option<(Plan, Vec<Expr>)> {
    let reads_outer = !plan.op.reads().is_disjoint(outer);
    let Op::Aggregate { keys, calls, .. } = plan.op else { return None };
    let (input, conditions) = hoist(plan.inputs.remove(0), outer, ids).filter(|_| !reads_outer)?;
    let results = plan.columns.split_off(keys.len()).into_iter().zip(calls).collect();
    let (mut keys, mut on): (Vec<_>, _) =
        (plan.columns.into_iter().zip(keys).collect(), Vec::new());
    for condition in &conditions {
        let (inner, other) = equality(condition, outer)?;
        let source = input.columns.iter().find(|column| inner.as_column() == Some(column.id));
        let key = match source {
            Some(column) => ids.copy(column),
            None => ids.anonymous(inner.ty.clone()),
        };
        on.push(other.compare(Comparison::Eq, key.expr()));
        keys.push((key, inner));
    }
    Some((input.aggregate(keys, results, ids), on))
}
