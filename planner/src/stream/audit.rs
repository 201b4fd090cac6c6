//! `CHECK MATERIALIZED VIEW`: a pull query for the rows on which a view and its query disagree.

use std::sync::Arc;

use weir_types::{Field, Result, SqlError, Type};

use super::{Node, Operator};
use crate::aggregate::{Call, Function};
use crate::catalog::{Catalog, Relation};
use crate::expr::{Comparison, Expr, SortKey};
use crate::plan::{Column, Lifetime, Op, Plan};

/// A node of a finished plan, in which a column's id is its position.
fn step(op: Op, inputs: Vec<Plan>, fields: &[Field]) -> Plan {
    let column = |(id, field): (usize, &Field)| Column {
        id,
        name: field.name.as_str().into(),
        ty: field.ty.clone(),
    };
    Plan { op, inputs, columns: fields.iter().enumerate().map(column).collect() }
}

fn columns(fields: &[Field]) -> impl Iterator<Item = Expr> {
    fields.iter().enumerate().map(|(at, field)| Expr::column(at, field.ty.clone()))
}

impl Relation {
    /// How many copies too many the view has of a row, and then the row.
    pub fn audit_fields(&self) -> Vec<Field> {
        [&[Field::new("weir_diff", Type::Int8)], &self.columns[..]].concat()
    }

    /// The plan that gives those, given the epoch's clock.
    pub fn audit(self: &Arc<Self>, plan: &Node, catalog: &Catalog, now: i64) -> Result<Plan> {
        let (fields, width) = (&self.columns, self.columns.len());
        let counted = |ty| [&fields[..], &[Field::new("copies", ty)]].concat();
        let signed = |(rows, sign): (Plan, i32)| {
            let exprs = columns(fields).chain([Expr::literal(sign, Type::Int4)]);
            step(Op::Project(exprs.collect()), vec![rows], &counted(Type::Int4))
        };
        let stored = step(Op::scan(self.clone(), (0..width).collect()), Vec::new(), fields);
        let both = [(stored, 1), (plan.recomputed(catalog, now)?, -1)].map(signed);
        let both = step(Op::Union, both.into(), &counted(Type::Int4));
        let calls =
            vec![Call::new(Function::Sum, vec![Expr::column(width, Type::Int4)], Type::Int8)];
        let net = step(
            Op::Aggregate { keys: columns(fields).collect(), calls, lifetime: Lifetime::default() },
            vec![both],
            &counted(Type::Int8),
        );
        let excess = Expr::column(width, Type::Int8);
        let differs = excess.clone().compare(Comparison::NotEq, Expr::literal(0_i64, Type::Int8));
        let wrong = step(Op::Filter(differs), vec![net], &counted(Type::Int8));
        Ok(step(
            Op::Project([excess].into_iter().chain(columns(fields)).collect()),
            vec![wrong],
            &self.audit_fields(),
        ))
    }
}

impl Node {
    fn recomputed(&self, catalog: &Catalog, now: i64) -> Result<Plan> {
        let inputs = self.inputs.iter().map(|input| input.recomputed(catalog, now));
        let mut inputs: Vec<_> = inputs.collect::<Result<_>>()?;
        let op = match &self.operator {
            Operator::Exchange(_) => return Ok(inputs.remove(0)),
            Operator::Scan { relation, positions } => {
                let relation = catalog
                    .get(*relation)
                    .ok_or_else(|| SqlError::internal("a view has lost an input"))?;
                Op::scan(relation.clone(), positions.clone())
            }
            Operator::Values { rows, .. } => {
                let literals = |row: &Vec<_>| {
                    row.iter()
                        .cloned()
                        .zip(self.types())
                        .map(|(value, ty)| Expr::literal(value, ty))
                        .collect()
                };
                Op::Values(rows.iter().map(literals).collect())
            }
            Operator::Filter(predicate) => Op::Filter(predicate.clone()),
            Operator::Sliding { filter, .. } => Op::Filter(filter.condition.at(now)),
            Operator::Project(exprs) => Op::Project(exprs.clone()),
            Operator::Aggregate(aggregate) => Op::Aggregate {
                keys: aggregate.keys.clone(),
                calls: aggregate.calls.iter().map(|call| in_stored_order(&call.0)).collect(),
                lifetime: aggregate.lifetime,
            },
            Operator::Events(events, _) => Op::Events(events.clone()),
            Operator::Join(join, _) => Op::Join(join.clone()),
            Operator::Union => Op::Union,
            Operator::Window(window, _) => Op::Window(window.clone()),
            Operator::Expand(expansion) => Op::Expand(expansion.clone()),
        };
        Ok(step(op, inputs, &self.columns))
    }
}

/// Where SQL leaves the order of a call's values open, a view takes them sorted.
fn in_stored_order(call: &Call) -> Call {
    let ascending =
        |arg: &Expr| SortKey { expr: arg.clone(), descending: false, nulls_first: false };
    Call {
        order: call.order.iter().cloned().chain(call.args.iter().map(ascending)).collect(),
        ..call.clone()
    }
}
