//! ksqlDB's literals, and the conversions that it makes unasked.
//!
//! Numbers widen, and so do the members of nested values. A literal is looser: any may become a
//! string, and a string may become whatever it spells.

use sqlparser::ast::DataType;
use weir_types::{Category, Datum, Field, Result, SqlError, SqlState, Type, Zone, text};

use crate::bind::coerce::{common_type, or_text};
use crate::bind::expr::number;
use crate::bind::{Binder, types};
use crate::cast::Context;
use crate::expr::{Expr, Op};

const MAX_PRECISION: u8 = 38;

/// The text of a string literal.
pub fn quoted(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.as_text().filter(|_| matches!(expr.ty, Type::Unknown | Type::Text))
}

/// Gives a quoted literal the type that it always has in ksqlDB.
pub fn as_string(expr: Expr) -> Expr {
    if quoted(&expr).is_some() { Expr { ty: Type::Text, ..expr } } else { expr }
}

/// The decimal type with room for these digits before and after the point.
fn decimal(whole: u8, scale: u8) -> Type {
    let precision = whole.saturating_add(scale);
    Type::Numeric((precision <= MAX_PRECISION).then_some((precision, scale)))
}

/// A literal's type, which for a decimal has just its digits.
fn narrowest(literal: &Expr) -> Type {
    let Some(Datum::Numeric(value)) = literal.as_literal() else { return literal.ty.clone() };
    let digits = value.mantissa().unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1;
    decimal(digits.saturating_sub(value.scale()).max(1), value.scale())
}

/// The digits that an exact number may have before and after its point.
fn digits(ty: &Type) -> Option<(u8, u8)> {
    match *ty {
        Type::Int2 | Type::Int4 => Some((10, 0)),
        Type::Int8 => Some((19, 0)),
        Type::Numeric(Some((precision, scale))) => Some((precision.saturating_sub(scale), scale)),
        _ => None,
    }
}

/// The type that holds the values of both. Structs have all the fields of either.
fn widened(a: &Type, b: &Type) -> Option<Type> {
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Type::Unknown, known) | (known, Type::Unknown) => known.clone(),
        (Type::Array(a), Type::Array(b)) => Type::array(widened(a, b)?),
        (Type::Map(a_key, a), Type::Map(b_key, b)) => {
            Type::map(widened(a_key, b_key)?, widened(a, b)?)
        }
        (Type::Struct(a), Type::Struct(b)) => {
            let mut fields = a.to_vec();
            for field in b.iter() {
                match fields.iter().position(|known| known.name == field.name) {
                    Some(at) => fields[at].ty = widened(&fields[at].ty, &field.ty)?,
                    None => fields.push(field.clone()),
                }
            }
            Type::structure(fields)
        }
        _ => match (common_type([a, b].into_iter(), "").ok()?, digits(a), digits(b)) {
            (Type::Numeric(_), Some(a), Some(b)) => decimal(a.0.max(b.0), a.1.max(b.1)),
            (ty, ..) => ty,
        },
    })
}

/// The types of an array, struct or map constructor's arguments, for it to give the type `to`.
fn part_types(expr: &Expr, to: &Type) -> Option<Vec<Type>> {
    let count = expr.args.len();
    match (&expr.op, &expr.ty, to) {
        (Op::OrNull, ..) => Some(vec![to.clone()]),
        (Op::Array, _, Type::Array(element)) => Some(vec![(**element).clone(); count]),
        (Op::Call(function), _, Type::Map(key, value)) if function.name == "ksql.map" => {
            Some([key, value].into_iter().cycle().take(count).map(|ty| (**ty).clone()).collect())
        }
        (Op::Struct, Type::Struct(from), Type::Struct(to)) => {
            let wanted = |field: &Field| to.iter().find(|other| other.name == field.name).cloned();
            from.iter().map(|field| Some(wanted(field)?.ty)).collect()
        }
        _ => None,
    }
}

impl Binder<'_> {
    /// A type as a statement in this dialect means it.
    pub(in crate::bind) fn data_type(&self, written: &DataType) -> Result<Type> {
        Ok(match types::resolve(written, self.catalog)? {
            Type::Varchar(None) if self.is_ksql() => Type::Text,
            ty => ty,
        })
    }

    pub(in crate::bind) fn number(&self, digits: &str) -> Result<Expr> {
        if !self.is_ksql() {
            return number(digits);
        }
        if digits.contains(['e', 'E']) {
            let value = text::parse(digits, &Type::Float8, Zone::default())?;
            return Ok(Expr::literal(value, Type::Float8));
        }
        number(digits).map(|literal| Expr { ty: narrowest(&literal), ..literal })
    }

    /// Converts a list to one type, of the kind that its first typed value has.
    pub(in crate::bind) fn ksql_unify(
        &mut self,
        exprs: Vec<Expr>,
        construct: &str,
    ) -> Result<(Vec<Expr>, Type)> {
        let mismatch = |a: &Type, b: &Type| {
            let message = format!("{construct} types {a} and {b} cannot be matched");
            SqlError::new(SqlState::DATATYPE_MISMATCH, message)
        };
        let mut ty = Type::Unknown;
        for expr in &exprs {
            let next = match (quoted(expr), ty.category()) {
                (Some(digits), Category::Number) => narrowest(&number(digits.trim())?),
                (Some(_), Category::Unknown) if self.is_ksql() => Type::Text,
                (_, Category::String) if expr.as_literal().is_some() => Type::Text,
                (Some(_), _) => continue,
                (None, _) => expr.ty.clone(),
            };
            // What doesn't widen may yet be made of literals that convert.
            ty = widened(&ty, &next).unwrap_or(ty);
        }
        let (ty, mut converted) = (types::bounded(or_text(ty.unrounded().clone()))?, Vec::new());
        for expr in exprs {
            let found = expr.ty.clone();
            let expr = self.conform(expr, &ty, Context::Implicit)?;
            converted.push(expr.ok_or_else(|| mismatch(&ty, &found))?);
        }
        Ok((converted, ty))
    }

    /// Like `convert`, but by the dialect's rules, and reaching the literals inside constructors.
    pub(in crate::bind) fn conform(
        &mut self,
        mut expr: Expr,
        to: &Type,
        context: Context,
    ) -> Result<Option<Expr>> {
        if expr.ty == *to {
            return Ok(Some(expr));
        }
        let Some(types) = part_types(&expr, to) else {
            return self.conform_whole(expr, to, context);
        };
        for (arg, ty) in std::mem::take(&mut expr.args).into_iter().zip(&types) {
            let Some(arg) = self.conform(arg, ty, context)? else { return Ok(None) };
            expr.args.push(arg);
        }
        if let (Op::Struct, Type::Struct(given), Type::Struct(wanted)) = (&expr.op, &expr.ty, to) {
            let value = |field: &Field| match given.iter().position(|own| own.name == field.name) {
                Some(at) => expr.args[at].clone(),
                None => Expr::null(field.ty.clone()),
            };
            return Ok(Some(Expr::new(Op::Struct, wanted.iter().map(value).collect(), to.clone())));
        }
        Ok(Some(Expr { ty: to.clone(), ..expr }))
    }

    fn conform_whole(&mut self, expr: Expr, to: &Type, context: Context) -> Result<Option<Expr>> {
        let is_quoted = quoted(&expr).is_some();
        if expr.as_literal() == Some(&Datum::Null) {
            return Ok(Some(Expr::null(to.clone())));
        }
        let as_cast = match to {
            Type::Date | Type::Time | Type::Timestamp | Type::Bytea => is_quoted,
            Type::Text => !is_quoted && expr.as_literal().is_some(),
            _ => false,
        };
        if self.is_ksql()
            && as_cast
            && let Some(Ok(value)) = self.ksql_cast(&expr, to).map(|cast| cast.constant())
        {
            return Ok(Some(Expr::literal(value, to.clone())));
        }
        // ksqlDB rounds nothing unasked.
        let exact = self.is_ksql() && context < Context::Explicit;
        if let (Some(Datum::Numeric(value)), Type::Numeric(Some((_, scale)))) =
            (expr.as_literal(), to)
            && exact
            && value.trim_scale().scale() > *scale
        {
            let message = format!("{value} does not fit type {to} without rounding");
            return Err(SqlError::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message));
        }
        let widens_only = matches!(to, Type::Int4 | Type::Int8 | Type::Numeric(_) | Type::Text);
        let expr = if is_quoted { Expr { ty: Type::Unknown, ..expr } } else { expr };
        let mut converted =
            self.convert(expr, to, if exact && widens_only { Context::Implicit } else { context })?;
        // A literal stays one, so that an enclosing list can convert it again.
        converted.iter_mut().filter(|expr| expr.columns().is_empty()).for_each(Expr::fold);
        Ok(converted)
    }
}
