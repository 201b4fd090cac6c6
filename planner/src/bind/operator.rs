//! Binds operators and predicates.

use itertools::Itertools;
use sqlparser::ast::{self, BinaryOperator, UnaryOperator, Value};
use weir_types::{Result, SqlError, SqlState, Type};

use super::coerce::{check_comparable, common_type, or_text};
use super::expr::{negated_if, unnested};
use super::scope::Scope;
use super::types::array_of;
use super::{Binder, blame};
use crate::expr::{Comparison, Expr, Op};

pub fn symbol(operator: &BinaryOperator) -> String {
    match operator {
        BinaryOperator::PGCustomBinaryOperator(parts) => parts.last().cloned().unwrap_or_default(),
        other => other.to_string(),
    }
}

pub fn comparison(symbol: &str) -> Option<Comparison> {
    use Comparison::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    [Eq, NotEq, Lt, LtEq, Gt, GtEq].into_iter().find(|comparison| comparison.symbol() == symbol)
}

/// The operands of a chain of one operator, however long.
pub fn chain<'e>(syntax: &'e ast::Expr, operator: &BinaryOperator) -> Vec<&'e ast::Expr> {
    let (mut operands, mut pending) = (Vec::new(), vec![syntax]);
    while let Some(next) = pending.pop() {
        match unnested(next) {
            ast::Expr::BinaryOp { left, op, right } if op == operator => {
                pending.extend([&**right, left])
            }
            operand => operands.push(operand),
        }
    }
    operands
}

impl Binder<'_> {
    pub(super) fn operator(&mut self, syntax: &ast::Expr, scope: &Scope) -> Result<Expr> {
        use ast::Expr as E;
        match syntax {
            E::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                let operands = chain(syntax, op)
                    .into_iter()
                    .map(|operand| self.condition(operand, scope, &op.to_string()));
                Ok(Expr::boolean(
                    if *op == BinaryOperator::And { Op::And } else { Op::Or },
                    operands.collect::<Result<_>>()?,
                ))
            }
            E::BinaryOp { left, op: BinaryOperator::Arrow, right }
                if let E::Identifier(word) = &**right =>
            {
                self.arrow(left, word, scope)
            }
            E::BinaryOp { left, op: BinaryOperator::Overlaps, right } => {
                self.overlaps([&**left, &**right], scope)
            }
            E::BinaryOp { left, op, right } => match comparison(&symbol(op)) {
                Some(comparison) => self.compare_syntax(comparison, left, right, scope),
                None => {
                    let left = match symbol(op).as_str() {
                        "+" | "-" | "*" | "/" | "%" | "^" => self.tight_operand(left, scope)?,
                        _ => self.expr(left, scope)?,
                    };
                    let args = vec![left, self.tight_operand(right, scope)?];
                    self.written_operator(&symbol(op), args)
                }
            },
            E::UnaryOp { op: UnaryOperator::Not, expr } => {
                Ok(self.condition(expr, scope, "NOT")?.negated())
            }
            E::UnaryOp { op, expr } => match (op, &**expr) {
                (
                    UnaryOperator::Minus,
                    E::Value(ast::ValueWithSpan { value: Value::Number(digits, _), .. }),
                ) => self.number(&format!("-{digits}")),
                _ => self
                    .exprs([&**expr], scope)
                    .and_then(|args| self.written_operator(&op.to_string(), args)),
            },
            E::IsNull(operand) | E::IsNotNull(operand) => {
                let test =
                    |value: Expr| negated_if(matches!(syntax, E::IsNotNull(_)), value.is_null());
                Ok(Expr::all(self.fields(operand, scope)?.into_iter().map(test).collect()))
            }
            E::IsTrue(operand) | E::IsNotTrue(operand) => {
                self.truth(operand, Some(true), matches!(syntax, E::IsNotTrue(_)), scope)
            }
            E::IsFalse(operand) | E::IsNotFalse(operand) => {
                self.truth(operand, Some(false), matches!(syntax, E::IsNotFalse(_)), scope)
            }
            E::IsUnknown(operand) | E::IsNotUnknown(operand) => {
                self.truth(operand, None, matches!(syntax, E::IsNotUnknown(_)), scope)
            }
            E::IsNotDistinctFrom(left, right) => {
                self.compare_syntax(Comparison::NotDistinct, left, right, scope)
            }
            E::IsDistinctFrom(left, right) => {
                Ok(self.compare_syntax(Comparison::NotDistinct, left, right, scope)?.negated())
            }
            E::Between { expr, negated, low, high } => {
                let value = self.row(expr, scope)?;
                let (low, high) =
                    (self.compared_row(low, expr, scope)?, self.compared_row(high, expr, scope)?);
                let above = self.compare_rows(Comparison::GtEq, value.clone(), low)?;
                let below = self.compare_rows(Comparison::LtEq, value, high)?;
                Ok(negated_if(*negated, self.two_valued(Expr::all(vec![above, below]))))
            }
            E::InList { expr, list, negated } => {
                let found = self.in_list(expr, list, scope)?;
                Ok(negated_if(*negated, self.two_valued(found)))
            }
            E::InSubquery { expr, subquery, negated } => {
                Ok(negated_if(*negated, self.any_row(expr, "=", false, subquery, scope)?))
            }
            E::AnyOp { left, compare_op, right, .. } => {
                self.quantified(left, &symbol(compare_op), false, right, scope)
            }
            E::AllOp { left, compare_op, right } => {
                self.quantified(left, &symbol(compare_op), true, right, scope)
            }
            E::Like { negated, any: false, expr, pattern, escape_char } if self.is_ksql() => {
                self.ksql_like([&**expr, &**pattern], escape_char.as_ref(), *negated, scope)
            }
            E::Like { negated, any, expr, pattern, escape_char }
            | E::ILike { negated, any, expr, pattern, escape_char } => {
                let symbol = [
                    if *negated { "!~~" } else { "~~" },
                    if matches!(syntax, E::ILike { .. }) { "*" } else { "" },
                ]
                .concat();
                if *any {
                    return self.quantified(expr, &symbol, false, pattern, scope);
                }
                let mut args = self.exprs([&**expr, pattern], scope)?;
                if let Some(escape) = escape_char {
                    let escaped = vec![args.remove(1), self.value(&escape.value)?];
                    args.push(self.call("like_escape", escaped)?);
                }
                self.call(&symbol, args)
            }
            E::SimilarTo { negated, expr, pattern, escape_char } => {
                let (text, mut pattern) =
                    (self.expr(expr, scope)?, self.exprs([&**pattern], scope)?);
                pattern.extend(
                    escape_char.as_ref().map(|escape| self.value(&escape.value)).transpose()?,
                );
                let regex = self.call("similar_to_escape", pattern)?;
                self.call(if *negated { "!~" } else { "~" }, vec![text, regex])
            }
            E::Tuple(_) => Err(SqlError::unsupported("a row as a value")),
            other => Err(SqlError::unsupported(format!("the expression {other}"))),
        }
    }

    /// Binds an operand in a place where `x->word` is one only because a struct's arrow binds
    /// tightest. On JSON, PostgreSQL would group the same text otherwise, so that is refused.
    pub(super) fn tight_operand(&mut self, syntax: &ast::Expr, scope: &Scope) -> Result<Expr> {
        const HINT: &str = "Add parentheses, as in j->(n - 1), (j->k) - 1 or j->(keys[1]).";
        let is_arrow = matches!(syntax, ast::Expr::BinaryOp { op: BinaryOperator::Arrow, .. });
        match self.expr(syntax, scope) {
            value if !is_arrow || self.is_ksql() => value,
            Ok(value) if !matches!(value.op, Op::Field(_)) => {
                let error = SqlError::syntax("it is ambiguous what -> applies to here");
                Err(blame(error.with_hint(HINT), syntax))
            }
            Err(error) if error.code == SqlState::UNDEFINED_FUNCTION => Err(error.with_hint(HINT)),
            value => value,
        }
    }

    fn truth(
        &mut self,
        operand: &ast::Expr,
        value: Option<bool>,
        negated: bool,
        scope: &Scope,
    ) -> Result<Expr> {
        let operand = self.condition(operand, scope, "IS")?;
        Ok(negated_if(
            negated,
            operand.compare(Comparison::NotDistinct, Expr::literal(value, Type::Bool)),
        ))
    }

    /// The values of `(a, b)`, or the one of any other expression.
    pub(super) fn row(&mut self, syntax: &ast::Expr, scope: &Scope) -> Result<Vec<Expr>> {
        match unnested(syntax) {
            ast::Expr::Tuple(values) => self.exprs(values, scope),
            value => self.exprs([value], scope),
        }
    }

    pub(super) fn binary(&mut self, symbol: &str, left: Expr, right: Expr) -> Result<Expr> {
        match comparison(symbol) {
            Some(comparison) => self.compare(comparison, left, right),
            None => self.call(symbol, vec![left, right]),
        }
    }

    pub(super) fn compare(
        &mut self,
        comparison: Comparison,
        left: Expr,
        right: Expr,
    ) -> Result<Expr> {
        let (left, right) = self.comparands(left, right)?;
        let ty = Self::comparison_type(&left.ty, &right.ty).ok_or_else(|| {
            let symbol =
                if comparison == Comparison::NotDistinct { "=" } else { comparison.symbol() };
            let message =
                format!("operator does not exist: {} {symbol} {}", left.ty.base(), right.ty.base());
            SqlError::new(SqlState::UNDEFINED_FUNCTION, message)
                .with_hint("You might need to add explicit type casts.")
        })?;
        check_comparable(
            &ty,
            !matches!(comparison, Comparison::Eq | Comparison::NotEq | Comparison::NotDistinct),
        )?;
        Ok(self.coerce(left, &ty)?.compare(comparison, self.coerce(right, &ty)?))
    }

    fn compare_syntax(
        &mut self,
        comparison: Comparison,
        left: &ast::Expr,
        right: &ast::Expr,
        scope: &Scope,
    ) -> Result<Expr> {
        let values = self.compared_row(left, right, scope)?;
        let right = match unnested(right) {
            ast::Expr::Subquery(query) if values.len() > 1 => self.row_subquery(query, scope)?,
            _ => self.compared_row(right, left, scope)?,
        };
        self.compare_rows(comparison, values, right).map(|test| self.two_valued(test))
    }

    pub(super) fn compare_rows(
        &mut self,
        comparison: Comparison,
        left: Vec<Expr>,
        right: Vec<Expr>,
    ) -> Result<Expr> {
        if left.len() != right.len() {
            return Err(SqlError::syntax("unequal number of entries in row expressions"));
        }
        let mut pairs = left.into_iter().zip(right).rev();
        let (a, b) =
            pairs.next().ok_or_else(|| SqlError::unsupported("comparing rows of no columns"))?;
        let last = self.compare(comparison, a, b)?;
        pairs.try_fold(last, |rest, (a, b)| {
            let mut compare = |comparison| self.compare(comparison, a.clone(), b.clone());
            let strictly = match comparison {
                Comparison::Eq | Comparison::NotDistinct => {
                    return Ok(Expr::all(vec![compare(comparison)?, rest]));
                }
                Comparison::NotEq => {
                    return Ok(Expr::boolean(Op::Or, vec![compare(comparison)?, rest]));
                }
                Comparison::Lt | Comparison::LtEq => Comparison::Lt,
                Comparison::Gt | Comparison::GtEq => Comparison::Gt,
            };
            Ok(Expr::boolean(
                Op::Or,
                vec![compare(strictly)?, Expr::all(vec![compare(Comparison::Eq)?, rest])],
            ))
        })
    }

    fn in_list(&mut self, value: &ast::Expr, list: &[ast::Expr], scope: &Scope) -> Result<Expr> {
        let (syntax, mut value) = (value, self.row(value, scope)?);
        let mut rows: Vec<_> =
            list.iter().map(|item| self.compared_row(item, syntax, scope)).try_collect()?;
        self.unify_in_list(&mut value, &mut rows)?;
        let all = || value.iter().chain(rows.iter().flatten());
        let constants = value.len() == 1
            && rows.len() > 1
            && rows.iter().all(|row| row.len() == 1 && row[0].columns().is_empty());
        if constants
            && let Ok(ty) =
                common_type(all().map(|expr| &expr.ty), "IN").map(|ty| or_text(ty.base()))
            && let Ok(array) = array_of(ty.clone())
        {
            let elements = rows
                .into_iter()
                .flatten()
                .map(|element| self.coerce(element, &ty))
                .try_collect()?;
            return self.any_element(
                value.remove(0),
                "=",
                false,
                Expr::new(Op::Array, elements, array),
            );
        }
        let tests =
            rows.into_iter().map(|row| self.compare_rows(Comparison::Eq, value.clone(), row));
        Ok(Expr::boolean(Op::Or, tests.try_collect()?))
    }

    fn quantified(
        &mut self,
        left: &ast::Expr,
        symbol: &str,
        all: bool,
        right: &ast::Expr,
        scope: &Scope,
    ) -> Result<Expr> {
        match unnested(right) {
            ast::Expr::Subquery(query) => self.any_row(left, symbol, all, query, scope),
            array => {
                let (value, array) = (self.expr(left, scope)?, self.expr(array, scope)?);
                self.any_element(value, symbol, all, array)
            }
        }
    }

    fn any_element(&mut self, value: Expr, symbol: &str, all: bool, array: Expr) -> Result<Expr> {
        let element = match &array.ty {
            _ if let Some(element) = array.ty.member() => element.clone(),
            Type::Unknown => Type::Unknown,
            _ => {
                return Err(SqlError::new(
                    SqlState::WRONG_OBJECT_TYPE,
                    "op ANY/ALL (array) requires array on right side",
                ));
            }
        };
        // Bound once to learn the operands' types, and again once they have them.
        let probe = self.binary(symbol, Expr::null(value.ty.clone()), Expr::null(element))?;
        let [.., left, right] = probe.args.as_slice() else {
            return Err(SqlError::internal("a binary operator with one operand"));
        };
        let args = vec![
            self.coerce(value, &left.ty)?,
            self.coerce(array, &Type::array(right.ty.clone()))?,
        ];
        let test = self.binary(
            symbol,
            Expr::column(0, left.ty.clone()),
            Expr::column(1, right.ty.clone()),
        )?;
        let test = Box::new(self.require(test, &Type::Bool, "ANY/ALL")?);
        Ok(Expr::boolean(Op::Quantified { all, test }, args))
    }
}
