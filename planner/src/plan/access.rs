//! Finds which keys of a relation a filter can match, so that a scan reads only those.
//!
//! The spans may cover too much, as the filter still runs; they never cover too little.

use std::ops::Bound;

use itertools::Itertools;
use weir_types::{Datum, Type};

use super::Column;
use crate::expr::{Comparison, Expr, Op};

/// Beyond this many combinations of listed values, later key columns are left to the filter.
const MAX_SPANS: usize = 100_000;

/// The keys that begin with `prefix` and whose next column, if any, lies within the bounds.
/// Values are [canonical](Datum::canonical).
#[derive(Clone, Debug, PartialEq)]
pub struct KeySpan {
    pub prefix: Vec<Datum>,
    pub lower: Bound<Datum>,
    pub upper: Bound<Datum>,
}

/// Disjoint spans, or `None` if the conditions don't constrain the first key column.
pub fn spans(key: &[&Column], conditions: &[Expr]) -> Option<Vec<KeySpan>> {
    let (mut prefixes, mut depth) = (vec![Vec::new()], 0);
    while let Some(column) = key.get(depth)
        && let Some(values) = conditions
            .iter()
            .filter_map(|condition| choices(condition, column))
            .min_by_key(Vec::len)
        && (depth == 0 || prefixes.len() * values.len() <= MAX_SPANS)
    {
        let values = values.into_iter().sorted().dedup();
        prefixes = prefixes
            .iter()
            .cartesian_product(values)
            .map(|(prefix, value)| [prefix.clone(), vec![value]].concat())
            .collect();
        depth += 1;
    }
    let (mut lower, mut upper) = (Bound::Unbounded, Bound::Unbounded);
    for (comparison, value) in
        conditions.iter().filter_map(|condition| constraint(condition, key.get(depth)?))
    {
        let beats = |bound: &Bound<Datum>, order| match bound {
            Bound::Included(known) | Bound::Excluded(known) => value.cmp(known) == order,
            Bound::Unbounded => true,
        };
        let (raises, lowers) =
            (beats(&lower, std::cmp::Ordering::Greater), beats(&upper, std::cmp::Ordering::Less));
        match comparison {
            Comparison::Gt if raises => lower = Bound::Excluded(value),
            Comparison::GtEq if raises => lower = Bound::Included(value),
            Comparison::Lt if lowers => upper = Bound::Excluded(value),
            Comparison::LtEq if lowers => upper = Bound::Included(value),
            _ => {}
        }
    }
    let span = |prefix| KeySpan { prefix, lower: lower.clone(), upper: upper.clone() };
    (depth > 0 || (&lower, &upper) != (&Bound::Unbounded, &Bound::Unbounded))
        .then(|| prefixes.into_iter().map(span).collect())
}

/// The only values of `column` for which the condition can hold.
fn choices(condition: &Expr, column: &Column) -> Option<Vec<Datum>> {
    let is_column = |expr: &Expr| expr.uncast().as_column() == Some(column.id);
    match (&condition.op, condition.args.as_slice()) {
        (Op::IsNull, [operand]) if is_column(operand) => Some(vec![Datum::Null]),
        (Op::Or, branches) => branches
            .iter()
            .map(|branch| choices(branch, column))
            .collect::<Option<Vec<_>>>()
            .map(|all| all.concat()),
        (Op::Quantified { all: false, test }, [operand, list]) if is_column(operand) => {
            let plain = test.op == Op::Compare(Comparison::Eq)
                && test.args.iter().all(|arg| arg.as_column().is_some());
            let values = list.as_literal()?.as_array().filter(|_| plain)?;
            Some(values.iter().filter_map(|value| as_key_of(value, &column.ty)).collect())
        }
        _ => match constraint(condition, column)? {
            (Comparison::Eq | Comparison::NotDistinct, value) => Some(vec![value]),
            _ => None,
        },
    }
}

/// The condition as `column <comparison> value`.
pub fn constraint(condition: &Expr, column: &Column) -> Option<(Comparison, Datum)> {
    let (Op::Compare(comparison), [a, b]) = (&condition.op, condition.args.as_slice()) else {
        return None;
    };
    let sides = [(a, *comparison, b), (b, comparison.mirrored(), a)];
    let (_, comparison, value) =
        sides.into_iter().find(|side| side.0.uncast().as_column() == Some(column.id))?;
    Some((comparison, as_key_of(value.as_literal()?, &column.ty)?))
}

/// `None` for an integer that is too wide for the column.
fn as_key_of(value: &Datum, ty: &Type) -> Option<Datum> {
    match (value.as_int(), ty) {
        (Some(wide), Type::Int2) => wide.try_into().ok().map(Datum::Int2),
        (Some(wide), Type::Int4) => wide.try_into().ok().map(Datum::Int4),
        _ => Some(value.canonical(ty)),
    }
}
