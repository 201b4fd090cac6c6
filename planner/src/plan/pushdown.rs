//! Moves each condition as far towards the scans as it can go, and gives joins their keys.
//!
//! A rewritten node has at least the columns that it had, perhaps in another order.

use weir_types::{Datum, Type};

use super::{Column, Events, Ids, Join, JoinKey, JoinKind, Op, Plan, access, join_order};
use crate::expr::{self, Comparison, Expr};
use crate::window::{Function, Window};

/// Marks a fence. No real predicate is of this type.
fn fence() -> Expr {
    Expr::literal(true, Type::Unknown)
}

impl Plan {
    /// The same rows, with no condition that can fail ever tried on those that it leaves out. The
    /// error could quote them.
    pub(crate) fn fenced(self) -> Plan {
        self.filter(vec![fence()])
    }
}

/// `plan`, filtered by all of `conditions`.
pub fn push(mut plan: Plan, mut conditions: Vec<Expr>, ids: &mut Ids) -> Plan {
    match plan.op {
        Op::Filter(predicate) if predicate == fence() => {
            let (below, above) = conditions.into_iter().partition(Expr::cannot_fail);
            push(plan.inputs.remove(0), below, ids).filter(above)
        }
        Op::Filter(predicate) if predicate.is_volatile() => {
            push(plan.inputs.remove(0), Vec::new(), ids)
                .filter([vec![predicate], conditions].concat())
        }
        Op::Filter(predicate) => {
            push(plan.inputs.remove(0), [split(predicate), conditions].concat(), ids)
        }
        Op::Project(exprs) => {
            let (below, above) = rewrite(conditions, &plan.columns, &exprs);
            push(plan.inputs.remove(0), below, ids)
                .project(plan.columns.into_iter().zip(exprs))
                .filter(above)
        }
        Op::Aggregate { ref keys, .. } => {
            let (below, above) = match keys.len() {
                0 => (Vec::new(), conditions),
                count => rewrite(conditions, &plan.columns[..count], keys),
            };
            plan.inputs = vec![push(plan.inputs.remove(0), below, ids)];
            plan.filter(above)
        }
        Op::Union => {
            let branch = |input: Plan| {
                let (columns, exprs): (Vec<_>, Vec<_>) =
                    input.columns.iter().map(|column| (column.clone(), column.expr())).unzip();
                let (below, _) = rewrite(conditions.clone(), &plan.columns, &exprs);
                push(input, below, ids).select(columns)
            };
            plan.inputs = std::mem::take(&mut plan.inputs).into_iter().map(branch).collect();
            plan
        }
        Op::Window(_) | Op::Expand(_) => {
            let (added, input) = (plan.added(), plan.inputs.remove(0));
            let (below, above): (_, Vec<_>) =
                conditions.into_iter().partition(|condition| match &plan.op {
                    Op::Window(window) if !window.is_sort() => {
                        let partition: Vec<_> =
                            window.partition.iter().filter_map(Expr::as_column).collect();
                        condition.columns().iter().all(|id| partition.contains(id))
                    }
                    _ => input.covers(condition),
                });
            if let Op::Window(window) = &mut plan.op {
                limit_by_row_number(window, &added, &above);
            }
            push(input, below, ids).adding(plan.op, added).filter(above)
        }
        Op::Join(Join { kind: JoinKind::Inner, .. }) => join_order::arrange(plan, conditions, ids),
        Op::Join(Join { kind, residual, .. }) => {
            let (left, right) = (plan.inputs.remove(0), plan.inputs.remove(0));
            let mut on = residual.map_or(Vec::new(), split);
            if kind == JoinKind::Left
                && conditions.iter().any(|condition| rejects_nulls(condition, &right))
            {
                return push(left.join(JoinKind::Inner, right, on), conditions, ids);
            }
            let sided = kind != JoinKind::Full;
            let for_left =
                conditions.extract_if(.., |condition| sided && left.covers(condition)).collect();
            let for_right =
                on.extract_if(.., |condition| sided && right.covers(condition)).collect();
            let (left, right) = (push(left, for_left, ids), push(right, for_right, ids));
            keyed_join(kind, left, right, on, ids).filter(conditions)
        }
        Op::Scan { ref relation, ref positions, ref mut spans, .. } => {
            conditions.iter_mut().for_each(Expr::fold);
            let id_of = |position: &usize| {
                plan.columns
                    .iter()
                    .zip(positions)
                    .find(|pair| pair.1 == position)
                    .map(|pair| pair.0)
            };
            let key: Option<Vec<_>> = relation.key.iter().flatten().map(id_of).collect();
            *spans = key
                .filter(|_| !relation.gives_records(positions))
                .and_then(|key| access::spans(&key, &conditions));
            plan.filter(conditions)
        }
        Op::Events(ref events) => {
            let (events, added) = (Events::clone(events), plan.added_to_all());
            let inputs = plan.inputs.into_iter().map(|input| {
                let columns = input.columns.clone();
                push(input, Vec::new(), ids).select(columns)
            });
            Plan::over(inputs.collect(), events, added).filter(conditions)
        }
        Op::Values(_) | Op::Recursive { .. } | Op::Previous { .. } => {
            let input = |input: Plan| {
                let columns = input.columns.clone();
                push(input, Vec::new(), ids).select(columns)
            };
            plan.inputs = std::mem::take(&mut plan.inputs).into_iter().map(input).collect();
            plan.filter(conditions)
        }
    }
}

/// A predicate's conjuncts, with those that every branch of an `OR` has lifted out of it.
pub fn split(predicate: Expr) -> Vec<Expr> {
    let factor = |conjunct: Expr| {
        if conjunct.op != expr::Op::Or {
            return vec![conjunct];
        }
        let branches: Vec<_> = conjunct.args.into_iter().map(Expr::conjuncts).collect();
        let mut shared = branches[0].clone();
        shared.retain(|condition| branches.iter().all(|branch| branch.contains(condition)));
        let rest = |branch: Vec<Expr>| {
            Expr::all(branch.into_iter().filter(|c| !shared.contains(c)).collect())
        };
        let rest = Expr::boolean(expr::Op::Or, branches.into_iter().map(rest).collect());
        [shared, vec![rest]].concat()
    };
    predicate.conjuncts().into_iter().flat_map(factor).collect()
}

/// Splits conditions into those that can be said in terms of what `columns` are computed from,
/// said so, and the rest.
fn rewrite(conditions: Vec<Expr>, columns: &[Column], sources: &[Expr]) -> (Vec<Expr>, Vec<Expr>) {
    let source = |id| Some(&sources[columns.iter().position(|column| column.id == id)?]);
    let movable = |condition: &Expr| {
        condition
            .columns()
            .into_iter()
            .all(|id| source(id).is_some_and(|source| !source.is_volatile() && source.is_small()))
    };
    let (mut below, above): (Vec<_>, _) = conditions.into_iter().partition(movable);
    below
        .iter_mut()
        .for_each(|condition| condition.replace(&mut |expr| source(expr.as_column()?).cloned()));
    (below, above)
}

impl Expr {
    /// Whether it may be copied to each place that uses it. Were all, nested queries could double
    /// an expression at every level.
    pub(super) fn is_small(&self) -> bool {
        let mut nodes = 0;
        !self.any(&mut |_| {
            nodes += 1;
            nodes > 8
        })
    }
}

/// Whether a condition can't hold for a row in which `side`'s columns are all NULL.
fn rejects_nulls(condition: &Expr, side: &Plan) -> bool {
    let is_padded = |expr: &Expr| expr.uncast().as_column().is_some_and(|id| side.has(id));
    matches!(condition.op, expr::Op::Compare(comparison) if comparison != Comparison::NotDistinct)
        && condition.args.iter().any(is_padded)
}

/// Under `row_number() <= n`, only each partition's first `n` rows matter.
fn limit_by_row_number(window: &mut Window, results: &[Column], conditions: &[Expr]) {
    if window.limit.is_some()
        || window.calls.iter().any(|call| call.function != Function::RowNumber)
    {
        return;
    }
    let bound = |condition: &Expr| match results
        .iter()
        .find_map(|result| access::constraint(condition, result))?
    {
        (Comparison::Eq | Comparison::LtEq, Datum::Int8(most)) => Some(most.max(0) as usize),
        (Comparison::Lt, Datum::Int8(beyond)) => Some(beyond.max(1) as usize - 1),
        _ => None,
    };
    window.limit = conditions.iter().filter_map(bound).min();
}

/// The left and right side of a condition that a join can look up by.
pub fn as_key(condition: &Expr, left: &Plan, right: &Plan) -> Option<JoinKey> {
    let (expr::Op::Compare(comparison), [a, b]) = (&condition.op, condition.args.as_slice()) else {
        return None;
    };
    let nulls_match = *comparison == Comparison::NotDistinct;
    let of = |side: &Plan, expr: &Expr| {
        !expr.columns().is_empty() && side.covers(expr) && !expr.is_volatile()
    };
    let (a, b) = [(a, b), (b, a)].into_iter().find(|(a, b)| of(left, a) && of(right, b))?;
    let exact = a.ty == b.ty && a.ty.has_one_spelling() || a.ty.base().has_one_spelling();
    let key = |expr: &Expr| match exact {
        true => expr.clone(),
        false => Expr::new(expr::Op::Canonical, vec![expr.clone()], expr.ty.base()),
    };
    (nulls_match || *comparison == Comparison::Eq).then(|| JoinKey {
        left: key(a),
        right: key(b),
        nulls_match,
    })
}

/// A join whose equalities are keys, each a column of its input.
pub fn keyed_join(kind: JoinKind, left: Plan, right: Plan, on: Vec<Expr>, ids: &mut Ids) -> Plan {
    let (mut keys, mut residual) = (Vec::new(), Vec::new());
    for condition in on {
        match as_key(&condition, &left, &right) {
            Some(key) => keys.push(key),
            None => residual.push(condition),
        }
    }
    let mut with_keys = |side: Plan, keys: Vec<&mut Expr>| {
        let compute = |key: &mut Expr| {
            let column = ids.anonymous(key.ty.clone());
            (column.clone(), std::mem::replace(key, column.expr()))
        };
        side.extend(keys.into_iter().filter(|key| key.as_column().is_none()).map(compute).collect())
    };
    let left = with_keys(left, keys.iter_mut().map(|key| &mut key.left).collect());
    let right = with_keys(right, keys.iter_mut().map(|key| &mut key.right).collect());
    left.joined(
        right,
        Join { kind, keys, residual: (!residual.is_empty()).then(|| Expr::all(residual)) },
    )
}
