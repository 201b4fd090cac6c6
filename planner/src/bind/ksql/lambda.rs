//! Binds the functions that take lambdas.

use itertools::Itertools;
use sqlparser::ast;
use weir_types::{Result, SqlError, SqlState, Type};

use crate::bind::scope::Scope;
use crate::bind::select::Clause;
use crate::bind::{Binder, blame, refuse, types};
use crate::cast::Context;
use crate::expr::{Expr, Iteration, Op};
use crate::parse::fold;
use crate::plan::Column;

pub fn iteration(name: &str) -> Option<Iteration> {
    let all = [Iteration::Transform, Iteration::Filter, Iteration::Reduce];
    all.into_iter().find(|iteration| iteration.name() == name)
}

fn misused(iteration: Iteration) -> SqlError {
    let forms = match iteration {
        Iteration::Transform => {
            "TRANSFORM(array, x => element) or TRANSFORM(map, (k, v) => key, (k, v) => value)"
        }
        Iteration::Filter => "FILTER(array, x => condition) or FILTER(map, (k, v) => condition)",
        Iteration::Reduce => {
            "REDUCE(array, start, (sum, x) => next) or REDUCE(map, start, (sum, k, v) => next)"
        }
    };
    let message = format!("function {} does not take these arguments", iteration.name());
    SqlError::new(SqlState::UNDEFINED_FUNCTION, message).with_hint(format!("Write {forms}."))
}

/// Makes a body read its parameters and then the `captured` columns, to which it adds, by position.
fn close(body: &mut Expr, parameters: &[Column], captured: &mut Vec<Expr>) {
    body.replace(&mut |expr| {
        let id = expr.as_column()?;
        let position = parameters.iter().position(|own| own.id == id).unwrap_or_else(|| {
            if !captured.contains(expr) {
                captured.push(expr.clone());
            }
            parameters.len() + captured.iter().take_while(|known| *known != expr).count()
        });
        Some(Expr::column(position, expr.ty.clone()))
    });
    body.fold();
}

impl Binder<'_> {
    pub(super) fn iterate(
        &mut self,
        iteration: Iteration,
        written: &[&ast::Expr],
        scope: &Scope,
    ) -> Result<Expr> {
        let (operands, lambdas) =
            written.split_at_checked(iteration.operands()).ok_or_else(|| misused(iteration))?;
        let mut args = Vec::new();
        for operand in operands {
            args.push(self.expr(operand, scope).and_then(|operand| self.typed(operand))?);
        }
        let expected = match args[0].ty {
            Type::Map(..) if iteration == Iteration::Transform => 2,
            Type::Map(..) | Type::Array(_) => 1,
            _ => return Err(misused(iteration)),
        };
        if lambdas.len() != expected {
            return Err(misused(iteration));
        }
        let (mut bodies, mut captured) = (Vec::new(), Vec::new());
        for &lambda in lambdas {
            let (mut body, parameters) = self
                .lambda(iteration, lambda, &args, scope)
                .map_err(|error| blame(error, lambda))?;
            close(&mut body, &parameters, &mut captured);
            bodies.push(body);
        }
        let ty = match (iteration, bodies.as_slice()) {
            (Iteration::Filter, _) => args[0].ty.clone(),
            (Iteration::Reduce, _) => args[1].ty.clone(),
            (_, [key, value]) => Type::map(key.ty.clone(), value.ty.clone()),
            _ => Type::array(bodies[0].ty.clone()),
        };
        args.extend(captured);
        Ok(Expr::new(Op::Lambda(iteration, bodies), args, types::bounded(ty)?))
    }

    /// A lambda's body, and the columns that stand for its parameters.
    fn lambda(
        &mut self,
        iteration: Iteration,
        syntax: &ast::Expr,
        args: &[Expr],
        scope: &Scope,
    ) -> Result<(Expr, Vec<Column>)> {
        let types = iteration.parameters(args);
        let ast::Expr::Lambda(lambda) = syntax else { return Err(misused(iteration)) };
        if lambda.params.len() != types.len() {
            return Err(misused(iteration));
        }
        let typed = lambda.params.iter().any(|parameter| parameter.data_type.is_some());
        refuse(&[(typed, "a type on a lambda's parameter")])?;
        let names: Vec<_> = lambda.params.iter().map(|parameter| fold(&parameter.name)).collect();
        if let Some(name) = names.iter().duplicates().next() {
            let message = format!("parameter \"{name}\" specified more than once");
            return Err(SqlError::new(SqlState::DUPLICATE_ALIAS, message));
        }
        let parameters: Vec<_> =
            names.into_iter().zip(types).map(|(name, ty)| self.ids.column(name, ty)).collect();
        let (mut inner, subqueries) = (Scope::within(Some(scope)), self.subqueries.len());
        inner.add(None, &parameters);
        let body =
            self.in_clause(Clause::plain("a lambda"), |binder| binder.expr(&lambda.body, &inner))?;
        refuse(&[(self.subqueries.len() > subqueries, "a subquery in a lambda")])?;
        let body = match iteration {
            Iteration::Transform => self.typed(body)?,
            Iteration::Filter => self.require(body, &Type::Bool, "FILTER")?,
            Iteration::Reduce => {
                let (found, state) = (body.ty.clone(), &args[1].ty);
                self.conform(body, state, Context::Implicit)?.ok_or_else(|| {
                    let message = format!("reduce starts with type {state} but computes {found}");
                    SqlError::new(SqlState::DATATYPE_MISMATCH, message)
                        .with_hint(format!("Cast its second argument to {found}."))
                })?
            }
        };
        Ok((body, parameters))
    }
}
