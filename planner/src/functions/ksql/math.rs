//! Mathematical functions. Outside its domain a function of doubles gives NaN or an infinity.

use std::f64::consts::PI;

use weir_types::native::{Float8, Int4, Int8};
use weir_types::{Datum, Numeric, Result, SqlError, Type};

use super::arithmetic::{decimal_arg, same_decimal};
use super::typing::{Digits, Typed, converts};
use crate::functions::registry::{Args, Param, Registry};
use crate::functions::string::{int_arg, text_arg};

const EARTH_RADIUS_KM: f64 = 6371.0;
const EARTH_RADIUS_MILES: f64 = 3959.0;

/// Takes a number to so many places after the point.
type Rounding = fn(Numeric, i32) -> Result<Numeric>;

pub(super) fn register(registry: &mut Registry) {
    let mut unary = |name: &'static str, body: fn(f64) -> f64| {
        registry.f1::<Float8, Float8>(name, move |x| Ok(body(x)));
    };
    unary("ksql.acos", f64::acos);
    unary("ksql.asin", f64::asin);
    unary("ksql.atan", f64::atan);
    unary("ksql.cbrt", f64::cbrt);
    unary("ksql.ceil", f64::ceil);
    unary("ksql.cos", f64::cos);
    unary("ksql.cosh", f64::cosh);
    unary("ksql.cot", |x| 1.0 / x.tan());
    unary("ksql.degrees", f64::to_degrees);
    unary("ksql.exp", f64::exp);
    unary("ksql.floor", f64::floor);
    unary("ksql.ln", f64::ln);
    unary("ksql.log", f64::ln);
    unary("ksql.radians", f64::to_radians);
    unary("ksql.sin", f64::sin);
    unary("ksql.sinh", f64::sinh);
    unary("ksql.sqrt", f64::sqrt);
    unary("ksql.tan", f64::tan);
    unary("ksql.tanh", f64::tanh);

    registry.f1::<Float8, Int4>("ksql.sign", |x| Ok(i32::from(x > 0.0) - i32::from(x < 0.0)));
    registry.f2::<Float8, Float8, Float8>("ksql.atan2", |y, x| Ok(y.atan2(x)));
    registry.f2::<Float8, Float8, Float8>("ksql.log", |base, x| {
        Ok(if base <= 0.0 || base == 1.0 { f64::NAN } else { x.log(base) })
    });
    registry.f2::<Float8, Float8, Float8>("ksql.power", |base, exponent| {
        // The one case where Java's answer is not C's.
        Ok(if base.abs() == 1.0 && !exponent.is_finite() { f64::NAN } else { base.powf(exponent) })
    });
    registry.row("ksql.pi", &[], Type::Float8, |_| Ok(Datum::Float8(PI)));
    registry.row("ksql.random", &[], Type::Float8, |_| Ok(fastrand::f64().into())).volatile();

    let mut params = vec![Param::Is(Type::Float8); 4];
    params.push(Type::Text.into());
    for count in 4..=5 {
        registry.row("ksql.geo_distance", &params[..count], Type::Float8, distance).takes_nulls();
    }

    for name in ["ksql.ceil", "ksql.floor"] {
        registry.f1::<Int4, Int4>(name, Ok);
        registry.f1::<Int8, Int8>(name, Ok);
    }
    registry.generic("ksql.ceil", same_decimal, |args| round_decimal(args, |x, _| x.ceil()));
    registry.generic("ksql.floor", same_decimal, |args| round_decimal(args, |x, _| x.floor()));

    for name in ["ksql.round", "ksql.trunc"] {
        registry.f1::<Int4, Int8>(name, |x| Ok(x.into()));
        registry.f1::<Int8, Int8>(name, Ok);
    }
    registry.f1::<Float8, Int8>("ksql.round", |x| {
        Ok((if x - x.floor() < 0.5 { x.floor() } else { x.ceil() }) as i64)
    });
    registry.f1::<Float8, Int8>("ksql.trunc", |x| Ok(x as i64));
    registry.f2::<Float8, Int4, Float8>("ksql.round", |x, places| round_double(x, places, half_up));
    registry.f2::<Float8, Int4, Float8>("ksql.trunc", |x, places| {
        round_double(x, places, Numeric::trunc)
    });
    registry.generic("ksql.round", rounded_type, |args| round_decimal(args, half_up));
    registry.generic("ksql.trunc", rounded_type, |args| round_decimal(args, Numeric::trunc));
}

/// Given a number of places, which may vary by row, the result keeps the argument's scale.
fn rounded_type(types: &[Type]) -> Typed {
    match types {
        [ty @ Type::Numeric(_)] => {
            let whole = Digits::of(ty).map(|digits| Digits { scale: 0, ..digits }.decimal());
            Some((types.to_vec(), whole.unwrap_or(Type::NUMERIC)))
        }
        [ty @ Type::Numeric(_), places] if converts(places, &Type::Int4) => {
            Some((vec![ty.clone(), Type::Int4], ty.clone()))
        }
        _ => None,
    }
}

/// A half goes toward positive infinity, not away from zero.
fn half_up(number: Numeric, places: i32) -> Result<Numeric> {
    let (nearest, cut) = (number.round(places)?, number.trunc(places)?);
    let is_half = number.checked_sub(nearest)? == cut.checked_sub(number)?;
    Ok(if is_half { nearest.max(cut) } else { nearest })
}

/// As in ksqlDB, a carry may take the result a digit past its type's precision.
fn round_decimal(args: &Args, rounding: Rounding) -> Result<Datum> {
    let rounded = rounding(decimal_arg(args, 0), int_arg(args, 1).unwrap_or(0) as i32)?;
    match *args.returns {
        Type::Numeric(Some((_, scale))) => rounded.fit(u8::MAX, scale).map(Datum::Numeric),
        _ => Ok(rounded.into()),
    }
}

/// Splits a double written with an exponent, which may put it out of a decimal's range.
pub(super) fn significand(written: &str) -> Result<(Numeric, i32)> {
    let invalid = || SqlError::invalid_text(Type::NUMERIC, written);
    let (digits, exponent) = written.split_once('e').ok_or_else(invalid)?;
    Ok((digits.parse()?, exponent.parse().map_err(|_| invalid())?))
}

/// Rounds the double as it prints, so 1.005 goes up although it is stored as a little less.
fn round_double(value: f64, places: i32, rounding: Rounding) -> Result<f64> {
    let (digits, exponent) = significand(&format!("{value:e}"))?;
    let written = format!("{}e{exponent}", rounding(digits, places.saturating_add(exponent))?);
    written.parse().map_err(SqlError::internal)
}

/// Along a great circle, by the haversine formula.
fn distance(args: &Args) -> Result<Datum> {
    let degrees = [0, 1, 2, 3].map(|index: usize| args.values[index].as_float());
    let [Some(lat1), Some(lon1), Some(lat2), Some(lon2)] = degrees else { return Ok(Datum::Null) };
    if lat1.abs().max(lat2.abs()) > 90.0 || lon1.abs().max(lon2.abs()) > 180.0 {
        return Err(SqlError::invalid_parameter("coordinates out of range")
            .with_hint("A latitude is from -90 to 90, and a longitude from -180 to 180."));
    }
    let radius = match text_arg(args, 4).to_ascii_lowercase().as_str() {
        "mi" | "mile" | "miles" => EARTH_RADIUS_MILES,
        "km" | "kilometer" | "kilometers" | "kilometre" | "kilometres" => EARTH_RADIUS_KM,
        unit if unit.trim().is_empty() => EARTH_RADIUS_KM,
        unit => {
            let message = format!("unrecognized unit of distance: \"{unit}\"");
            return Err(SqlError::invalid_parameter(message).with_hint("Use 'KM' or 'MILES'."));
        }
    };
    let haversine = |degrees: f64| (degrees.to_radians() / 2.0).sin().powi(2);
    let across = haversine(lon2 - lon1) * lat1.to_radians().cos() * lat2.to_radians().cos();
    Ok(Datum::Float8(2.0 * (haversine(lat2 - lat1) + across).sqrt().asin() * radius))
}
