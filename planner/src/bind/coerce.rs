//! Converts expressions to the types that their context calls for.

use weir_types::{Category, Datum, Result, SqlError, SqlState, Type, text};

use super::Binder;
use super::objects::casts_names;
use crate::cast::{self, Context};
use crate::expr::{Expr, Op};
use crate::plan::{self, Plan};

pub fn converts_implicitly(from: &Type, to: &Type) -> bool {
    cast::context(from, to) == Some(Context::Implicit)
}

/// The type that its category's other types give way to.
pub fn is_preferred(ty: &Type) -> bool {
    matches!(ty, Type::Bool | Type::Float8 | Type::Text | Type::Timestamptz | Type::Interval)
}

/// The type that values meet in, as in `CASE` and `UNION`: `Unknown` if all are.
pub fn common_type<'a>(
    types: impl Iterator<Item = &'a Type> + Clone,
    construct: &str,
) -> Result<Type> {
    let mut known = types.clone().filter(|ty| **ty != Type::Unknown);
    let Some(first) = known.next() else { return Ok(Type::Unknown) };
    if types.clone().all(|ty| ty == first) {
        return Ok(first.clone());
    }
    known
        .try_fold(first.base(), |so_far, next| {
            match (converts_implicitly(&so_far, next), converts_implicitly(next, &so_far)) {
                _ if so_far.category() != next.category() => Err((so_far, next)),
                (_, true) => Ok(so_far),
                (true, false) => Ok(next.base()),
                (false, false) => Err((so_far, next)),
            }
        })
        .map_err(|(a, b)| {
            SqlError::new(
                SqlState::DATATYPE_MISMATCH,
                format!("{construct} types {a} and {} cannot be matched", b.base()),
            )
        })
}

pub fn or_text(ty: Type) -> Type {
    if ty == Type::Unknown { Type::Text } else { ty }
}

/// Fails for the types that can't be grouped or, if `ordered`, sorted.
pub fn check_comparable(ty: &Type, ordered: bool) -> Result<()> {
    match [Type::Json, Type::Jsonb].into_iter().find(|json| ty.any(&|ty| ty == json)) {
        Some(Type::Json) => {
            let operator = if ordered { "ordering" } else { "equality" };
            let message = format!("could not identify an {operator} operator for type {ty}");
            Err(SqlError::new(SqlState::UNDEFINED_FUNCTION, message)
                .with_hint("Cast it to jsonb or text."))
        }
        Some(_) if ordered => Err(SqlError::unsupported("ordering jsonb values")
            .with_hint("Order by a member, as in doc ->> 'name'.")),
        _ => Ok(()),
    }
}

impl Binder<'_> {
    /// `None` if the context allows no such conversion.
    pub(super) fn convert(
        &mut self,
        expr: Expr,
        to: &Type,
        context: Context,
    ) -> Result<Option<Expr>> {
        if expr.ty == *to {
            return Ok(Some(expr));
        }
        if casts_names(&expr.ty, to) {
            return self.convert_names(expr, to, context);
        }
        let (explicit, zone) = (context == Context::Explicit, self.session.zone());
        if expr.ty == Type::Unknown {
            let typed = match &expr.op {
                Op::Literal(Datum::Text(written)) => {
                    Some(Op::Literal(text::parse(written, &to.base(), zone)?))
                }
                Op::Literal(_) => Some(Op::Literal(Datum::Null)),
                Op::Parameter(index) => {
                    self.parameters.types[*index] = to.base();
                    Some(expr.op.clone())
                }
                _ => None,
            };
            if let Some(op) = typed {
                return self.convert(Expr::new(op, Vec::new(), to.base()), to, context);
            }
        }
        if cast::context(&expr.ty, to).is_none_or(|needed| needed > context) {
            return Ok(None);
        }
        let zone = cast::uses_zone(&expr.ty, to).then(|| zone.to_string());
        Ok(Some(Expr::new(Op::Cast { explicit, zone }, vec![expr], to.clone())))
    }

    pub(super) fn cast(&mut self, expr: Expr, to: &Type, context: Context) -> Result<Expr> {
        let from = expr.ty.base();
        self.convert(expr, to, context)?.ok_or_else(|| {
            SqlError::new(
                SqlState::CANNOT_COERCE,
                format!("cannot cast type {from} to {}", to.base()),
            )
        })
    }

    pub(super) fn coerce(&mut self, expr: Expr, to: &Type) -> Result<Expr> {
        self.cast(expr, to, Context::Implicit)
    }

    /// Converts the operand of a clause that takes one type only.
    pub(super) fn require(&mut self, expr: Expr, ty: &Type, clause: &str) -> Result<Expr> {
        let found = expr.ty.base();
        self.convert(expr, ty, Context::Assignment)?.ok_or_else(|| {
            let message = format!("argument of {clause} must be type {ty}, not type {found}");
            SqlError::new(SqlState::DATATYPE_MISMATCH, message)
        })
    }

    /// Makes a literal that nothing has given a type text.
    pub(super) fn typed(&mut self, expr: Expr) -> Result<Expr> {
        let ty = or_text(expr.ty.clone());
        self.coerce(expr, &ty)
    }

    pub(super) fn unify(&mut self, exprs: Vec<Expr>, construct: &str) -> Result<(Vec<Expr>, Type)> {
        if self.is_ksql() || exprs.iter().any(|expr| expr.ty.is_document()) {
            return self.ksql_unify(exprs, construct);
        }
        let ty = or_text(common_type(exprs.iter().map(|expr| &expr.ty), construct)?);
        Ok((exprs.into_iter().map(|expr| self.coerce(expr, &ty)).collect::<Result<_>>()?, ty))
    }

    /// Converts a query's columns, each by `convert` with its position.
    pub(super) fn convert_columns(
        &mut self,
        mut plan: Plan,
        mut convert: impl FnMut(&mut Self, usize, Expr) -> Result<Expr>,
    ) -> Result<Plan> {
        // In place where possible, so that literals and parameters take the type themselves.
        if !matches!(plan.op, plan::Op::Project(_)) {
            plan = plan.renamed(&mut self.ids);
        }
        if let plan::Op::Project(exprs) = &mut plan.op {
            for (index, (expr, column)) in exprs.iter_mut().zip(&mut plan.columns).enumerate() {
                *expr = convert(self, index, expr.clone())?;
                column.ty = expr.ty.clone();
            }
        }
        Ok(plan)
    }

    /// The type in which two values are compared, if they can be.
    pub(super) fn comparison_type(left: &Type, right: &Type) -> Option<Type> {
        let (left, right) = (left.base(), right.base());
        let is_string = |ty: &Type| matches!(ty.category(), Category::String | Category::Unknown);
        let is_oid = |ty: &Type| converts_implicitly(ty, &Type::Oid);
        for pair in [(&left, &right), (&right, &left)] {
            match pair {
                (Type::Bpchar(_), Type::Bpchar(_) | Type::Varchar(_) | Type::Unknown)
                | (Type::Char, Type::Char | Type::Unknown) => return Some(pair.0.clone()),
                (Type::Reg(_), other) if is_oid(other) => return Some(Type::Oid),
                _ => {}
            }
        }
        if is_string(&left) && is_string(&right) {
            return Some(Type::Text);
        }
        Some(match common_type([&left, &right].into_iter(), "").ok()? {
            Type::Float4 if left != right && left != Type::Unknown && right != Type::Unknown => {
                Type::Float8
            }
            ty => ty,
        })
    }
}
