//! Gives a stored expression wider columns to read.
//!
//! Its own type only ever widens, and for the narrow values it gives what it gave before. So a row
//! that went in under the old plan can be retracted under the new.

use weir_types::{Field, Type};

use super::{Carried, Widener};
use crate::bind::overload::{Candidate, types_of};
use crate::cast;
use crate::expr::{Expr, Op};
use crate::functions::{self, FunctionRef};

/// Where one overload of these gives a result, those for wider integers give the same.
const EXACT: [&str; 20] = [
    "+",
    "-",
    "*",
    "/",
    "%",
    "@",
    "&",
    "|",
    "#",
    "~",
    "abs",
    "gcd",
    "generate_series",
    "lcm",
    "mod",
    "ksql.ceil",
    "ksql.floor",
    "ksql.modulo",
    "ksql.round",
    "ksql.trunc",
];

/// These differ where the narrow one wraps, so they may change only for rows that never come back.
const WRAPPING: [&str; 6] =
    ["ksql.abs", "ksql.add", "ksql.divide", "ksql.multiply", "ksql.negate", "ksql.subtract"];

/// `ty` with room for the values of `other`, if there is such a type in which those of both are
/// stored, ordered and told apart as they are now.
fn stretched(ty: &Type, other: &Type) -> Option<Type> {
    use Type::{Array, Int2, Int4, Int8, Map, Numeric, Struct, Text, Varchar};
    Some(match (ty, other) {
        _ if ty == other => ty.clone(),
        (Int4 | Int8, Int2 | Int4) | (Text, Varchar(_)) | (Numeric(None), Numeric(_)) => ty.clone(),
        (Int2 | Int4, Int4 | Int8) | (Varchar(_), Text) => other.clone(),
        (Varchar(a), Varchar(b)) => Varchar(a.zip(*b).map(|(a, b)| a.max(b))),
        (Numeric(Some(a)), Numeric(Some(b))) if a.1 == b.1 => Numeric(Some((a.0.max(b.0), a.1))),
        (Array(a), Array(b)) => Type::array(stretched(a, b)?),
        (Map(a_key, a), Map(b_key, b)) => Type::map(stretched(a_key, b_key)?, stretched(a, b)?),
        (Struct(a), Struct(b)) if a.len() == b.len() => {
            let member = |(a, b): (&Field, &Field)| {
                stretched(&a.ty, &b.ty)
                    .filter(|_| a.name == b.name)
                    .map(|ty| Field::new(&a.name, ty))
            };
            Type::structure(a.iter().zip(b.iter()).map(member).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

/// Whether what is stored as `from` can be read, and added to, as `to`.
pub(super) fn widens(from: &Type, to: &Type) -> bool {
    stretched(from, to).as_ref() == Some(to)
}

pub(super) fn holds(ty: &Type, other: &Type) -> bool {
    stretched(ty, other).as_ref() == Some(ty)
}

pub(super) fn grow(ty: &mut Type, other: &Type) {
    if let Some(wider) = stretched(ty, other) {
        *ty = wider;
    }
}

/// Makes `ty` fit to describe values that come, unconverted, as `given`.
pub(super) fn stretch(ty: &mut Type, given: &Type) -> Carried {
    grow(ty, given);
    if ty.arrow() == given.arrow() { Ok(()) } else { Err(misplaced(given)) }
}

pub(super) fn misplaced(ty: &Type) -> String {
    format!("has no place for a value of type {ty}")
}

/// Casts a value up, unless it is held as `ty` is already.
pub(super) fn convert(value: &mut Expr, ty: &Type) -> Carried {
    if value.ty.arrow() == ty.arrow() {
        return Ok(());
    }
    if !holds(ty, &value.ty) {
        return Err(misplaced(&value.ty));
    }
    *value = Expr::new(Op::Cast { explicit: false, zone: None }, vec![value.clone()], ty.clone());
    value.fold();
    Ok(())
}

/// Brings values that were all of type `ty` to one type again.
fn unify<'e>(ty: &mut Type, values: impl IntoIterator<Item = &'e mut Expr>) -> Carried {
    let values: Vec<_> = values.into_iter().collect();
    values.iter().for_each(|value| grow(ty, &value.ty));
    values.into_iter().try_for_each(|value| convert(value, ty))
}

impl Widener {
    pub(super) fn exprs<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e mut Expr>,
        input: &[Type],
    ) -> Carried {
        exprs.into_iter().try_for_each(|expr| self.expr(expr, input))
    }

    pub(super) fn expr(&mut self, Expr { op, args, ty }: &mut Expr, input: &[Type]) -> Carried {
        let before = types_of(args);
        self.exprs(args.iter_mut(), input)?;
        let is_unchanged = types_of(args) == before;
        match op {
            Op::Column(at) => stretch(ty, &input[*at]),
            _ if is_unchanged => Ok(()),
            Op::IsNull => Ok(()),
            Op::Canonical | Op::OrNull | Op::OnlyRow => stretch(ty, &args[args.len() - 1].ty),
            Op::Compare(_) => unify(&mut before[0].clone(), args),
            Op::Coalesce | Op::Greatest | Op::Least => unify(ty, args),
            Op::Case => unify(ty, args.chunks_mut(2).filter_map(<[Expr]>::last_mut)),
            Op::Array => {
                let mut element = before[0].clone();
                unify(&mut element, args)?;
                stretch(ty, &Type::array(element))
            }
            Op::Struct => {
                let Type::Struct(fields) = &*ty else { return Err(misplaced(ty)) };
                let member =
                    |(field, arg): (&Field, &Expr)| Field::new(&field.name, arg.ty.clone());
                let given = Type::structure(fields.iter().zip(args.iter()).map(member).collect());
                stretch(ty, &given)
            }
            Op::Field(at) => match &args[0].ty {
                Type::Struct(fields) => stretch(ty, &fields[*at].ty),
                other => Err(misplaced(other)),
            },
            // It only brought a narrow value to the type of another.
            Op::Cast { explicit: false, .. } if holds(ty, &before[0]) => {
                grow(ty, &args[0].ty);
                Ok(())
            }
            Op::Cast { .. } => {
                // An oid is made of a narrow integer's bits, but of a bigint's value.
                let to_oid = ty.any(&|ty| matches!(ty, Type::Oid | Type::Reg(_)));
                match cast::context(&args[0].ty, ty) {
                    Some(_) if !to_oid => Ok(()),
                    _ => Err(format!("would have to cast {} to {ty}", args[0].ty)),
                }
            }
            Op::Quantified { test, .. } => {
                let mut element = args[1].ty.member().ok_or_else(|| misplaced(ty))?.clone();
                if matches!(test.op, Op::Compare(_)) {
                    unify(&mut element, [&mut args[0]])?;
                    convert(&mut args[1], &Type::array(element.clone()))?;
                }
                self.expr(test, &[args[0].ty.clone(), element])
            }
            Op::Call(function) => {
                let element = self.call(function, args)?;
                stretch(ty, &function.returns.given(&element))
            }
            _ => Err("uses the column in a lambda".to_owned()),
        }
    }

    /// Finds the overload for wider arguments, and returns what its polymorphic types stand for.
    pub(super) fn call(&mut self, function: &mut FunctionRef, args: &mut [Expr]) -> Carried<Type> {
        let (own, zones) = (*function, usize::from(function.is_zoned()));
        let args = &mut args[zones..];
        let types = types_of(args);
        let takes = |which: FunctionRef| {
            let (params, element) = match which.typing {
                Some(typing) => typing(&types)?,
                None => Candidate::new((), &which.params[zones..], which.variadic, &types)
                    .map(|candidate| (candidate.types, candidate.element))?,
            };
            let loses_nothing = params.iter().zip(&types).all(|(param, ty)| holds(param, ty));
            loses_nothing.then_some((which, params, element))
        };
        let may_change =
            EXACT.contains(&own.name) || !self.retracts && WRAPPING.contains(&own.name);
        // They are registered from the narrowest up.
        let others = functions::overloads(own.name)
            .filter(|other| may_change && other.is_zoned() == own.is_zoned());
        let Some((chosen, params, element)) = [own].into_iter().chain(others).find_map(takes)
        else {
            let name = crate::expr::shown_name(own.name);
            return Err(format!("uses \"{name}\", which does not do the same for the new type"));
        };
        args.iter_mut().zip(&params).try_for_each(|(arg, param)| convert(arg, param))?;
        *function = chosen;
        self.forgives |= self.retracts;
        Ok(element)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_widening_keeps_each_value_as_it_is_stored() {
        let decimal = |precision, scale| Type::Numeric(Some((precision, scale)));
        let holding = |name, ty| Type::structure(vec![Field::new(name, Type::array(ty))]);
        for (from, to) in [
            (Type::Int2, Type::Int8),
            (Type::Varchar(Some(3)), Type::Varchar(None)),
            (Type::Varchar(Some(3)), Type::Text),
            (decimal(5, 2), decimal(12, 2)),
            (holding("a", Type::Int4), holding("a", Type::Int8)),
        ] {
            assert!(widens(&from, &to) && !widens(&to, &from), "{from} to {to}");
        }
        for (from, to) in [
            (Type::Int8, Type::NUMERIC),
            (Type::Float4, Type::Float8),
            (decimal(5, 2), decimal(12, 3)),
            (decimal(5, 2), Type::NUMERIC),
            (holding("a", Type::Int4), holding("b", Type::Int8)),
        ] {
            assert!(!widens(&from, &to) && !widens(&to, &from), "{from} to {to}");
        }
    }
}
