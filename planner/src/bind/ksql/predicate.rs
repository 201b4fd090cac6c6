//! ksqlDB's conditions, which are false rather than NULL, and its expressions that fail quietly.

use sqlparser::ast;
use weir_types::{Category, Result, Type};

use super::coerce::quoted;
use crate::bind::Binder;
use crate::bind::expr::{negated_if, unnested};
use crate::bind::scope::Scope;
use crate::cast::Context;
use crate::expr::{Comparison, Expr, Op};
use crate::parse::Name;

/// The bigint columns that hold milliseconds since 1970.
const INSTANTS: [&str; 3] = ["rowtime", "windowstart", "windowend"];

fn is_instant(syntax: &ast::Expr, scope: &Scope) -> bool {
    let name = match unnested(syntax) {
        ast::Expr::Identifier(ident) => Name::of([ident]),
        ast::Expr::CompoundIdentifier(idents) => Name::of(idents),
        _ => return false,
    };
    INSTANTS.contains(&name.last())
        && scope.resolve(&name).is_ok_and(|found| found.ty == Type::Int8)
}

impl Binder<'_> {
    /// In ksqlDB's dialect, makes an expression NULL for the rows for which it fails.
    pub(in crate::bind) fn lenient(&self, expr: Expr) -> Expr {
        if !self.is_ksql() || expr.op == Op::OrNull || expr.cannot_fail() {
            return expr;
        }
        let ty = expr.ty.clone();
        Expr::new(Op::OrNull, vec![expr], ty)
    }

    /// The same for a filter's conditions, with each comparison left where key lookups and joins
    /// look for it.
    pub(in crate::bind) fn lenient_conditions(&self, conditions: Vec<Expr>) -> Vec<Expr> {
        if !self.is_ksql() {
            return conditions;
        }
        let lenient = |condition: Expr| match condition.op {
            Op::Compare(comparison) if comparison != Comparison::NotDistinct => {
                let args = condition.args.into_iter().map(|arg| self.lenient(arg)).collect();
                Expr::boolean(Op::Compare(comparison), args)
            }
            _ => self.lenient(condition),
        };
        conditions.into_iter().flat_map(Expr::conjuncts).map(lenient).collect()
    }

    /// In ksqlDB's dialect, the conditions that drop a row whose group key is NULL or fails.
    pub(in crate::bind) fn keys_present(&self, keys: &[Expr]) -> Vec<Expr> {
        let keys = keys.iter().filter(|_| self.is_ksql());
        keys.map(|key| self.lenient(key.clone()).is_null().negated()).collect()
    }

    /// In ksqlDB's dialect, makes a comparison with NULL false.
    pub(in crate::bind) fn two_valued(&self, test: Expr) -> Expr {
        if !self.is_ksql() || test.op == Op::Compare(Comparison::NotDistinct) {
            return test;
        }
        Expr::boolean(Op::Coalesce, vec![test, Expr::literal(false, Type::Bool)])
    }

    /// The values of `syntax`, which is compared with `other`. Beside `ROWTIME` or a window's
    /// bound, a string is an instant.
    pub(in crate::bind) fn compared_row(
        &mut self,
        syntax: &ast::Expr,
        other: &ast::Expr,
        scope: &Scope,
    ) -> Result<Vec<Expr>> {
        let row = self.row(syntax, scope)?;
        if let [value] = row.as_slice()
            && quoted(value).is_some_and(|text| text.trim().parse::<i64>().is_err())
            && is_instant(other, scope)
        {
            let micros = self.call("ksql.moment", row)?.constant()?.as_int();
            return Ok(vec![Expr::literal(micros.map(|at| at.div_euclid(1000)), Type::Int8)]);
        }
        Ok(row)
    }

    /// Converts the two sides of a comparison, where ksqlDB's rules apply to them.
    pub(in crate::bind) fn comparands(&mut self, left: Expr, right: Expr) -> Result<(Expr, Expr)> {
        if left.ty.is_document() && right.ty.is_document() {
            let (mut both, _) = self.ksql_unify(vec![left, right], "comparison")?;
            return Ok((both.remove(0), both.remove(0)));
        }
        // A literal keeps all its digits, however few the other side has.
        let (left_type, right_type) = (left.ty.unrounded().clone(), right.ty.unrounded().clone());
        Ok((self.beside_time(left, &right_type)?, self.beside_time(right, &left_type)?))
    }

    /// In ksqlDB's dialect, reads a string as the date or time that it is compared with.
    fn beside_time(&mut self, value: Expr, other: &Type) -> Result<Expr> {
        let converted = if !self.is_ksql() || other.category() != Category::DateTime {
            None
        } else if quoted(&value).is_some() {
            self.conform(value.clone(), other, Context::Implicit)?
        } else if value.ty.category() == Category::String {
            self.ksql_cast(&value, other)
        } else {
            None
        };
        Ok(converted.unwrap_or(value))
    }

    /// In ksqlDB's dialect, gives the two sides of `IN` one type.
    pub(in crate::bind) fn unify_in_list(
        &mut self,
        value: &mut [Expr],
        list: &mut [Vec<Expr>],
    ) -> Result<()> {
        if self.is_ksql() && value.len() == 1 {
            let all: Vec<_> = value.iter_mut().chain(list.iter_mut().flatten()).collect();
            let (unified, _) =
                self.ksql_unify(all.iter().map(|expr| Expr::clone(expr)).collect(), "IN")?;
            all.into_iter().zip(unified).for_each(|(expr, unified)| *expr = unified);
        }
        Ok(())
    }

    /// It is NULL for a NULL operand, for which ksqlDB's fails.
    pub(in crate::bind) fn ksql_like(
        &mut self,
        operands: [&ast::Expr; 2],
        escape: Option<&ast::ValueWithSpan>,
        negated: bool,
        scope: &Scope,
    ) -> Result<Expr> {
        let mut args = self.exprs(operands, scope)?;
        args.extend(escape.map(|escape| self.value(&escape.value)).transpose()?);
        Ok(negated_if(negated, self.ksql_call("ksql.like", args)?))
    }
}
