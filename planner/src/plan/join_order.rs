//! Orders a tree of inner joins so that it has no cross product where a condition could avoid one.
//!
//! There are no statistics, and a view outlives any, so the order is otherwise the query's own.

use super::pushdown::{as_key, keyed_join, push, split};
use super::{Ids, Join, JoinKind, Op, Plan};
use crate::expr::Expr;

pub fn arrange(plan: Plan, above: Vec<Expr>, ids: &mut Ids) -> Plan {
    let (mut inputs, mut conditions) = (Vec::new(), Vec::new());
    flatten(plan, &mut inputs, &mut conditions);
    conditions.extend(above);

    let mut filtered = |input: Plan| {
        let own = conditions
            .extract_if(.., |condition| input.covers(condition) && !condition.is_volatile());
        let own = own.collect();
        push(input, own, ids)
    };
    let mut inputs: Vec<_> = inputs.into_iter().map(&mut filtered).collect();
    let mut joined = inputs.remove(0);
    while !inputs.is_empty() {
        let ready = |next: &Plan, condition: &Expr| {
            condition.columns().into_iter().all(|id| joined.has(id) || next.has(id))
        };
        let by_key = inputs
            .iter()
            .position(|next| conditions.iter().any(|c| as_key(c, &joined, next).is_some()));
        let by_condition =
            || inputs.iter().position(|next| conditions.iter().any(|c| ready(next, c)));
        let next = inputs.remove(by_key.or_else(by_condition).unwrap_or(0));
        let on = conditions.extract_if(.., |condition| ready(&next, condition)).collect();
        joined = keyed_join(JoinKind::Inner, joined, next, on, ids);
    }
    joined
}

fn flatten(mut plan: Plan, inputs: &mut Vec<Plan>, conditions: &mut Vec<Expr>) {
    let condition = match &mut plan.op {
        Op::Join(Join { kind: JoinKind::Inner, residual, .. }) => residual.take(),
        Op::Filter(predicate) if !predicate.is_volatile() => Some(predicate.clone()),
        _ => return inputs.push(plan),
    };
    plan.inputs.into_iter().for_each(|input| flatten(input, inputs, conditions));
    conditions.extend(condition.into_iter().flat_map(split));
}
