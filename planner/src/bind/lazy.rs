//! Keeps a subquery from failing for a row that doesn't need it, as under a `CASE` branch.
//!
//! A subquery is joined to every row, before the expression that holds it is computed. So one that
//! can fail is given a *guard*, the condition under which its value is read, and whatever in it can
//! fail gives NULL unless the guard holds. That makes it correlated, which costs a join.

use std::collections::BTreeSet;

use itertools::Itertools;
use weir_types::Type;

use super::Binder;
use super::coerce::converts_implicitly;
use super::subquery::Subquery;
use crate::expr::{Comparison, Expr, Op};
use crate::plan::{self, Join, JoinKind, Plan};

/// These fail only at the limits of a type, or on a malformed constant, which isn't worth a join.
const HARMLESS: [&str; 13] =
    ["+", "-", "*", "||", "->", "->>", "~~", "!~~", "~~*", "!~~*", "lower", "upper", "date_trunc"];

fn can_fail(expr: &Expr) -> bool {
    expr.any(&mut |part| match &part.op {
        Op::Call(function) => !HARMLESS.contains(&function.name),
        Op::Cast { .. } if part.ty == Type::Text => false,
        Op::Cast { .. } => {
            part.ty != part.ty.base() || !converts_implicitly(&part.args[0].ty, &part.ty)
        }
        Op::OnlyRow | Op::Host(_) => true,
        _ => false,
    })
}

/// Whether it makes rows in a way that can fail, or never end.
fn is_fallible_expansion(node: &Plan) -> bool {
    match &node.op {
        plan::Op::Expand(expansion) => {
            expansion.calls.iter().any(|call| call.function.name != "unnest")
        }
        other => matches!(other, plan::Op::Recursive { .. }),
    }
}

fn takes_guard(subquery: &mut Plan) -> bool {
    let mut fails = subquery.any(&mut is_fallible_expansion);
    subquery.for_each_expr(&mut |expr| {
        expr.fold();
        fails |= can_fail(expr);
    });
    // A full join can't be correlated, and a recursion that isn't would be run once for each row.
    fails
        && !subquery.any(&mut |node| match node.op {
            plan::Op::Recursive { .. } => node.clone().outer_columns().is_empty(),
            _ => matches!(node.op, plan::Op::Join(Join { kind: JoinKind::Full, .. })),
        })
}

/// True where `lazy` computes its argument `at`, and `inner` holds as well.
fn reaches(lazy: &Expr, at: usize, inner: Expr) -> Expr {
    let (earlier, never) = (&lazy.args[..at], || Expr::literal(false, Type::Bool));
    let settled: Vec<Expr> = match lazy.op {
        Op::Case => earlier.iter().step_by(2).take(at / 2).cloned().collect(),
        Op::Coalesce => earlier.iter().map(|arg| arg.clone().is_null().negated()).collect(),
        Op::And => earlier.iter().map(|arg| arg.clone().negated()).collect(),
        _ => earlier.to_vec(),
    };
    let mut args: Vec<_> = settled.into_iter().flat_map(|test| [test, never()]).collect();
    if lazy.op == Op::Case && !at.is_multiple_of(2) {
        args.extend([earlier[at - 1].clone(), inner, never()]);
    } else {
        args.push(inner);
    }
    Expr::boolean(Op::Case, args)
}

/// Makes `expr` NULL rather than fail, unless `needed`.
fn disarm(expr: &mut Expr, needed: &Expr, outer: &BTreeSet<usize>) {
    let is_pairing = matches!(expr.op, Op::Compare(Comparison::Eq | Comparison::NotDistinct))
        && expr.args.iter().all(|arg| !arg.columns().is_empty());
    if expr.op == Op::And {
        expr.args.iter_mut().for_each(|arg| disarm(arg, needed, outer));
    } else if is_pairing {
        // A side that read both the guard and the subquery's rows could not be a join's key.
        for side in &mut expr.args {
            if side.columns().iter().all(|id| outer.contains(id)) {
                disarm(side, needed, outer);
            }
        }
    } else if can_fail(expr) {
        let ty = expr.ty.clone();
        *expr = Expr::new(Op::Case, vec![needed.clone(), expr.clone(), Expr::null(ty.clone())], ty);
    }
}

/// Gives set-returning functions and recursions no rows, unless `needed`.
fn starve(node: &mut Plan, needed: &Expr) {
    node.inputs.iter_mut().for_each(|input| starve(input, needed));
    if is_fallible_expansion(node) {
        let starved = node.inputs.remove(0).filter(vec![needed.clone()]);
        node.inputs.insert(0, starved);
    }
}

impl Binder<'_> {
    /// Guards the subqueries, from the `first` on, that `expr` reads only for some rows.
    pub(super) fn note_guards(&mut self, expr: &Expr, first: usize) {
        let is_lazy = matches!(expr.op, Op::Case | Op::Coalesce | Op::And | Op::Or);
        if !is_lazy || self.subqueries.len() == first {
            return;
        }
        let reads: Vec<_> = expr.args.iter().map(|arg| self.columns_read(arg.columns())).collect();
        for Subquery(subquery, guard) in &mut self.subqueries[first..] {
            let readers: Vec<_> =
                reads.iter().positions(|ids| ids.iter().any(|&id| subquery.has(id))).collect();
            if let [at] = readers[..]
                && at > 0
                && !expr.args[..at].iter().any(Expr::is_volatile)
                && takes_guard(subquery)
            {
                let inner = guard.take().unwrap_or_else(|| Expr::literal(true, Type::Bool));
                *guard = Some(reaches(expr, at, inner));
            }
        }
    }

    /// Adds the guard to the rows that a subquery is about to be joined to, if they can tell it.
    pub(super) fn apply_guard(&mut self, rows: Plan, subquery: &mut Plan, guard: Expr) -> Plan {
        if !rows.covers(&guard) {
            return rows;
        }
        let (needed, outer) = (self.ids.column("needed", Type::Bool), subquery.outer_columns());
        subquery.for_each_expr(&mut |expr| disarm(expr, &needed.expr(), &outer));
        starve(subquery, &needed.expr());
        rows.extend(vec![(needed, guard)])
    }
}
