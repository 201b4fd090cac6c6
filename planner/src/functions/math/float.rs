//! `real` and `double precision`. Infinities and NaN pass through, but reaching an infinity from
//! finite operands is an error, and so is a product or quotient that vanishes.

use std::f64::consts::PI;

use num_traits::Float;
use weir_types::native::{Float4, Float8, Int4};
use weir_types::{Datum, Result, SqlError, SqlState, Type};

use super::{invalid_buckets, width_bucket};
use crate::functions::registry::Registry;

const INVALID_ARGUMENT_FOR_LOG: SqlState = SqlState("2201E");
const INVALID_ARGUMENT_FOR_POWER: SqlState = SqlState("2201F");

/// The mixed widths are what make `real * integer` a `double precision`.
macro_rules! operator {
    ($registry:ident, $name:literal, $body:ident) => {
        $registry.f2::<Float4, Float4, Float4>($name, $body::<f32>);
        $registry.f2::<Float8, Float8, Float8>($name, $body::<f64>);
        $registry.f2::<Float4, Float8, Float8>($name, |a, b| $body(f64::from(a), b));
        $registry.f2::<Float8, Float4, Float8>($name, |a, b| $body(a, f64::from(b)));
    };
}

pub(super) fn register(registry: &mut Registry) {
    operator!(registry, "+", add);
    operator!(registry, "-", subtract);
    operator!(registry, "*", multiply);
    operator!(registry, "/", divide);
    registry.f1::<Float4, Float4>("+", Ok);
    registry.f1::<Float8, Float8>("+", Ok);
    registry.f1::<Float4, Float4>("-", |x| Ok(-x));
    registry.f1::<Float8, Float8>("-", |x| Ok(-x));
    for name in ["@", "abs"] {
        registry.f1::<Float4, Float4>(name, |x| Ok(x.abs()));
        registry.f1::<Float8, Float8>(name, |x| Ok(x.abs()));
    }

    for name in ["ceil", "ceiling"] {
        registry.f1::<Float8, Float8>(name, |x| Ok(x.ceil()));
    }
    registry.f1::<Float8, Float8>("floor", |x| Ok(x.floor()));
    registry.f1::<Float8, Float8>("round", |x| Ok(x.round_ties_even()));
    registry.f1::<Float8, Float8>("trunc", |x| Ok(x.trunc()));
    registry.f1::<Float8, Float8>("sign", |x| Ok(f64::from(i8::from(x > 0.0) - i8::from(x < 0.0))));

    for name in ["^", "pow", "power"] {
        registry.f2::<Float8, Float8, Float8>(name, power);
    }
    for name in ["|/", "sqrt"] {
        registry.f1::<Float8, Float8>(name, sqrt);
    }
    for name in ["||/", "cbrt"] {
        registry.f1::<Float8, Float8>(name, |x| Ok(x.cbrt()));
    }
    registry.f1::<Float8, Float8>("exp", |x| checked(x.exp(), x.is_infinite(), x.is_infinite()));
    registry.f1::<Float8, Float8>("ln", |x| positive(x).map(f64::ln));
    for name in ["log", "log10"] {
        registry.f1::<Float8, Float8>(name, |x| positive(x).map(f64::log10));
    }

    registry.f1::<Float8, Float8>("degrees", |x| divide(x, PI / 180.0));
    registry.f1::<Float8, Float8>("radians", |x| multiply(x, PI / 180.0));
    registry.f4::<Float8, Float8, Float8, Int4, Int4>("width_bucket", bucket);
    registry.row("pi", &[], Type::Float8, |_| Ok(Datum::Float8(PI)));
    registry.row("random", &[], Type::Float8, |_| Ok(Datum::Float8(fastrand::f64()))).volatile();
}

#[inline]
fn checked<F: Float>(result: F, may_be_infinite: bool, may_be_zero: bool) -> Result<F> {
    let message = if result.is_infinite() && !may_be_infinite {
        "value out of range: overflow"
    } else if result.is_zero() && !may_be_zero {
        "value out of range: underflow"
    } else {
        return Ok(result);
    };
    Err(SqlError::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message))
}

fn add<F: Float>(a: F, b: F) -> Result<F> {
    checked(a + b, a.is_infinite() || b.is_infinite(), true)
}

fn subtract<F: Float>(a: F, b: F) -> Result<F> {
    checked(a - b, a.is_infinite() || b.is_infinite(), true)
}

fn multiply<F: Float>(a: F, b: F) -> Result<F> {
    checked(a * b, a.is_infinite() || b.is_infinite(), a.is_zero() || b.is_zero())
}

fn divide<F: Float>(a: F, b: F) -> Result<F> {
    if b.is_zero() && !a.is_nan() {
        return Err(SqlError::division_by_zero());
    }
    checked(a / b, a.is_infinite(), a.is_zero() || b.is_infinite())
}

fn power(base: f64, exponent: f64) -> Result<f64> {
    let message = if base == 0.0 && exponent < 0.0 {
        "zero raised to a negative power is undefined"
    } else if base < 0.0 && exponent.floor() < exponent {
        "a negative number raised to a non-integer power yields a complex result"
    } else {
        let infinite = base.is_infinite() || exponent.is_infinite();
        return checked(base.powf(exponent), infinite, infinite || base == 0.0);
    };
    Err(SqlError::new(INVALID_ARGUMENT_FOR_POWER, message))
}

fn sqrt(x: f64) -> Result<f64> {
    if x < 0.0 {
        let message = "cannot take square root of a negative number";
        return Err(SqlError::new(INVALID_ARGUMENT_FOR_POWER, message));
    }
    Ok(x.sqrt())
}

/// Checks the argument of a logarithm.
fn positive(x: f64) -> Result<f64> {
    let message = if x == 0.0 {
        "cannot take logarithm of zero"
    } else if x < 0.0 {
        "cannot take logarithm of a negative number"
    } else {
        return Ok(x);
    };
    Err(SqlError::new(INVALID_ARGUMENT_FOR_LOG, message))
}

fn bucket(value: f64, from: f64, to: f64, count: i32) -> Result<i32> {
    if value.is_nan() || from.is_nan() || to.is_nan() {
        return Err(invalid_buckets("operand, lower bound, and upper bound cannot be NaN"));
    }
    if from.is_infinite() || to.is_infinite() {
        return Err(invalid_buckets("lower and upper bounds must be finite"));
    }
    width_bucket(value, (from, to), count, || {
        let stretched = multiply(f64::from(count), subtract(value, from)?)?;
        Ok((stretched / subtract(to, from)? + 1.0) as i64)
    })
}
