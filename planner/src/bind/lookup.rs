//! Binds a query that reads one row by its whole key, once for all values of its parameters.
//!
//! A plan that is bound without values is good only for describing: the clock and the settings are
//! folded into it, and a count of rows is a stand-in. So both the syntax and the plan must be of
//! the one plain form, in which there is nothing but columns, values and casts.

use std::borrow::Cow;
use std::ops::ControlFlow;
use std::sync::Arc;

use sqlparser::ast::{self, BinaryOperator, LimitClause, SetExpr, TableFactor, UnaryOperator};
use weir_types::{Datum, Field, Type};

use super::scope::Scope;
use super::{Binder, Origins, Query};
use crate::catalog::{Kind, Relation};
use crate::expr::{self, Comparison, Expr};
use crate::parse::Name;
use crate::plan::Op;

/// It holds while the catalog, the role, the search path and the time zone are the same.
pub struct Lookup {
    pub relation: Arc<Relation>,
    /// The relation's columns that are the result's.
    pub positions: Vec<usize>,
    pub fields: Arc<[Field]>,
    pub origins: Origins,
    pub parameters: Vec<Type>,
    /// What each column of the key must equal.
    key: Vec<(Type, Expr)>,
    limit: Option<Expr>,
}

impl Lookup {
    /// Gives `each` the type and the canonical value of each column of the key. An integer may be
    /// wider than its column. `None` if only the query's plan can tell what these values give.
    pub fn key(&self, values: &[Datum], mut each: impl FnMut(&Type, Datum)) -> Option<()> {
        if let Some(limit) = &self.limit {
            evaluate(limit, values)?.as_int().filter(|&rows| rows > 0)?;
        }
        for (ty, operand) in &self.key {
            let value = evaluate(operand, values).filter(|value| !value.is_null())?;
            each(ty, value.canonical(ty));
        }
        Some(())
    }
}

fn evaluate<'a>(operand: &'a Expr, values: &'a [Datum]) -> Option<Cow<'a, Datum>> {
    match &operand.op {
        expr::Op::Parameter(index) => values.get(*index).map(Cow::Borrowed),
        expr::Op::Literal(value) => Some(Cow::Borrowed(value)),
        cast => {
            let arg = operand.args.first()?;
            let value = Expr::literal(evaluate(arg, values)?.into_owned(), arg.ty.clone());
            Expr::new(cast.clone(), vec![value], operand.ty.clone()).constant().ok().map(Cow::Owned)
        }
    }
}

fn is_scalar(ty: &Type) -> bool {
    !(ty.is_nested() || ty.is_vector() || matches!(ty, Type::Reg(_) | Type::Unknown))
}

/// A parameter or a constant, perhaps with casts.
fn as_operand(value: &Expr) -> Option<Expr> {
    use expr::Op::{Cast, Literal, Parameter};
    let is_other = value.any(&mut |part| {
        !(matches!(part.op, Parameter(_) | Literal(_) | Cast { .. }) && is_scalar(&part.ty))
    });
    (!is_other).then(|| value.uncast().clone())
}

/// The condition as `column = operand`.
fn as_equality(condition: &Expr) -> Option<(usize, Expr)> {
    let (expr::Op::Compare(Comparison::Eq), [a, b]) = (&condition.op, condition.args.as_slice())
    else {
        return None;
    };
    let mut sides = [(a, b), (b, a)].into_iter();
    sides.find_map(|(column, value)| Some((column.uncast().as_column()?, as_operand(value)?)))
}

/// The one relation that a query reads, if its syntax could be a lookup's.
fn plain_source(query: &ast::Query) -> Option<Name> {
    use ast::Expr::{BinaryOp, Cast, CompoundIdentifier, Identifier, Nested, UnaryOp, Value};
    let SetExpr::Select(select) = &*query.body else { return None };
    let [from] = select.from.as_slice() else { return None };
    let TableFactor::Table { name, args: None, version: None, .. } = &from.relation else {
        return None;
    };
    let visit = |part: &ast::Expr| match part {
        Identifier(_) | CompoundIdentifier(_) | Value(_) | Nested(_) | Cast { .. } => {
            ControlFlow::Continue(())
        }
        BinaryOp { op: BinaryOperator::Eq | BinaryOperator::And, .. }
        | UnaryOp { op: UnaryOperator::Minus, .. } => ControlFlow::Continue(()),
        _ => ControlFlow::Break(()),
    };
    let is_plain = select.selection.is_some()
        && from.joins.is_empty()
        && query.with.is_none()
        && query.order_by.is_none()
        && query.fetch.is_none()
        && ast::visit_expressions(query, visit).is_continue();
    is_plain.then(|| Name::of_object(name))
}

impl Binder<'_> {
    /// The parameters must have no values. `None` also if binding fails, for [`Self::query`] to
    /// say why.
    pub fn lookup(mut self, query: &ast::Query) -> Option<Lookup> {
        let named = self.relation(&plain_source(query)?).ok()?;
        let key = named.key.as_ref().filter(|_| !matches!(named.kind, Kind::System(_)))?;
        let mut query = query.clone();
        let limit = match query.limit_clause.take() {
            None => None,
            Some(LimitClause::LimitOffset { limit: Some(rows), offset: None, limit_by })
                if limit_by.is_empty() =>
            {
                let rows = self.expr(&rows, &Scope::default()).ok()?;
                Some(as_operand(&self.require(rows, &Type::Int8, "LIMIT").ok()?)?)
            }
            Some(_) => return None,
        };
        let Query { plan, fields, origins } = self.query(&query).ok()?;

        let (mut plan, mut outputs) = (&plan, Vec::from_iter(0..fields.len()));
        while let Op::Project(exprs) = &plan.op {
            outputs = outputs.iter().map(|&at| exprs[at].as_column()).collect::<Option<_>>()?;
            plan = plan.inputs.first()?;
        }
        let (Op::Filter(predicate), Op::Scan { relation, positions, .. }) =
            (&plan.op, &plan.inputs.first()?.op)
        else {
            return None;
        };
        // What a plain view reads has been bound from a text of which nothing is known here.
        if relation.id != named.id || relation.gives_records(positions) {
            return None;
        }
        let conditions = predicate.clone().conjuncts();
        let mut equalities = conditions.iter().map(as_equality).collect::<Option<Vec<_>>>()?;
        let fixed = |&at: &usize| {
            let found = equalities.iter().position(|equality| positions[equality.0] == at)?;
            let ty = &relation.columns[at].ty;
            is_scalar(ty).then(|| (ty.clone(), equalities.swap_remove(found).1))
        };
        let key = key.iter().map(fixed).collect::<Option<Vec<_>>>()?;
        equalities.is_empty().then(|| Lookup {
            relation: relation.clone(),
            positions: outputs.iter().map(|&at| positions[at]).collect(),
            fields: fields.into(),
            origins,
            parameters: self.parameter_types(),
            key,
            limit,
        })
    }
}
