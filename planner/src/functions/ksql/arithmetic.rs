//! The arithmetic operators, as Java has them: integers wrap, doubles follow IEEE 754, and
//! decimals are exact.

use num_bigint::BigInt;
use num_traits::Zero;
use weir_types::native::{Float8, Int2, Int4, Int8};
use weir_types::{Datum, Numeric, Result, SqlError, SqlState, Type, text};

use super::typing::{Digits, Typed, converts};
use crate::functions::registry::{Args, Registry};
use crate::functions::string::join;

macro_rules! wrapping {
    ($registry:ident, $int:ident, $native:ty) => {
        let divisor = |value: $native| match value {
            0 => Err(SqlError::division_by_zero()),
            _ => Ok(value),
        };
        $registry.f2::<$int, $int, $int>("ksql.add", |a, b| Ok(a.wrapping_add(b)));
        $registry.f2::<$int, $int, $int>("ksql.subtract", |a, b| Ok(a.wrapping_sub(b)));
        $registry.f2::<$int, $int, $int>("ksql.multiply", |a, b| Ok(a.wrapping_mul(b)));
        $registry
            .f2::<$int, $int, $int>("ksql.divide", move |a, b| Ok(a.wrapping_div(divisor(b)?)));
        $registry
            .f2::<$int, $int, $int>("ksql.modulo", move |a, b| Ok(a.wrapping_rem(divisor(b)?)));
        $registry.f1::<$int, $int>("ksql.negate", |a| Ok(a.wrapping_neg()));
        $registry.f1::<$int, $int>("ksql.abs", |a| Ok(a.wrapping_abs()));
    };
}

pub(super) fn register(registry: &mut Registry) {
    wrapping!(registry, Int2, i16);
    wrapping!(registry, Int4, i32);
    wrapping!(registry, Int8, i64);

    registry.f2::<Float8, Float8, Float8>("ksql.add", |a, b| Ok(a + b));
    registry.f2::<Float8, Float8, Float8>("ksql.subtract", |a, b| Ok(a - b));
    registry.f2::<Float8, Float8, Float8>("ksql.multiply", |a, b| Ok(a * b));
    registry.f2::<Float8, Float8, Float8>("ksql.divide", |a, b| Ok(a / b));
    registry.f2::<Float8, Float8, Float8>("ksql.modulo", |a, b| Ok(a % b));
    registry.f1::<Float8, Float8>("ksql.negate", |a| Ok(-a));
    registry.f1::<Float8, Float8>("ksql.abs", |a| Ok(a.abs()));

    registry.generic("ksql.add", sum_type, |args| apply(args, Numeric::checked_add));
    registry.generic("ksql.subtract", sum_type, |args| apply(args, Numeric::checked_sub));
    registry.generic("ksql.multiply", product_type, |args| apply(args, Numeric::checked_mul));
    registry.generic("ksql.divide", quotient_type, divide);
    registry.generic("ksql.modulo", remainder_type, |args| apply(args, Numeric::checked_rem));
    registry.generic("ksql.negate", same_decimal, |args| Ok((-decimal_arg(args, 0)).into()));
    registry.generic("ksql.abs", same_decimal, |args| Ok(decimal_arg(args, 0).abs().into()));

    // ksqlDB leaves this to Java's `+`, which spells a null string out.
    registry
        .row("ksql.add", &[Type::Text.into(), Type::Text.into()], Type::Text, |args| {
            let parts = [0, 1].map(|index: usize| args.values[index].as_text().unwrap_or("null"));
            join(&parts).map(Datum::Text)
        })
        .takes_nulls();
}

pub(super) fn decimal_arg(args: &Args, index: usize) -> Numeric {
    match args.values[index] {
        Datum::Numeric(number) => number,
        _ => Numeric::ZERO,
    }
}

/// Takes one decimal, and gives one of its type.
pub(super) fn same_decimal(types: &[Type]) -> Typed {
    let [ty @ Type::Numeric(_)] = types else { return None };
    Some((types.to_vec(), ty.clone()))
}

/// Takes a decimal with a decimal or an integer. With a double, the result is a double.
fn decimals(types: &[Type], result: fn(Digits, Digits) -> Digits) -> Typed {
    let ([Type::Numeric(_), other] | [other, Type::Numeric(_)]) = types else { return None };
    let digits = Digits::of(&types[0]).zip(Digits::of(&types[1]));
    let returns = digits.map_or(Type::NUMERIC, |(a, b)| result(a, b).decimal());
    let operand =
        |ty: &Type| if matches!(ty, Type::Numeric(_)) { ty.clone() } else { Type::NUMERIC };
    converts(other, &Type::NUMERIC).then(|| (types.iter().map(operand).collect(), returns))
}

fn sum_type(types: &[Type]) -> Typed {
    decimals(types, |a, b| Digits { whole: a.whole.max(b.whole) + 1, ..a.covering(b) })
}

fn product_type(types: &[Type]) -> Typed {
    decimals(types, |a, b| Digits { whole: a.whole + b.whole + 1, scale: a.scale + b.scale })
}

fn quotient_type(types: &[Type]) -> Typed {
    decimals(types, |a, b| Digits {
        whole: a.whole + b.scale,
        scale: (a.scale + b.whole + b.scale + 1).max(6),
    })
}

fn remainder_type(types: &[Type]) -> Typed {
    decimals(types, |a, b| Digits { whole: a.whole.min(b.whole), ..a.covering(b) })
}

fn apply(args: &Args, operator: impl Fn(Numeric, Numeric) -> Result<Numeric>) -> Result<Datum> {
    text::fit(operator(decimal_arg(args, 0), decimal_arg(args, 1))?.into(), args.returns)
}

/// ksqlDB never rounds a quotient: one that does not end within its scale is a failure.
fn divide(args: &Args) -> Result<Datum> {
    let Type::Numeric(Some((_, scale))) = *args.returns else {
        return apply(args, Numeric::checked_div);
    };
    let shifted = |number: Numeric, places: u32| BigInt::from(10).pow(places) * number.mantissa();
    apply(args, |a, b| {
        let dividend = shifted(a, u32::from(scale) + u32::from(b.scale()));
        let divisor = shifted(b, a.scale().into());
        if divisor.is_zero() {
            return Err(SqlError::division_by_zero());
        }
        if !(&dividend % &divisor).is_zero() {
            let message = format!("{a} / {b} has more than {scale} digits after the point");
            return Err(SqlError::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message)
                .with_hint("ksqlDB does not round decimal quotients. Cast an operand to DOUBLE."));
        }
        Numeric::from_wide(dividend / divisor, scale.into())
    })
}
