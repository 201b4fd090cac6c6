//! Circular functions in radians and in degrees, and hyperbolic functions.

use std::f64::consts::LN_2;

use weir_types::native::Float8;
use weir_types::{SqlError, SqlState};

use crate::functions::registry::Registry;

/// A name, the arguments that are out of range, and the function.
type Entry = (&'static str, fn(f64) -> bool, fn(f64) -> f64);

const FUNCTIONS: [Entry; 20] = [
    ("sin", f64::is_infinite, f64::sin),
    ("cos", f64::is_infinite, f64::cos),
    ("tan", f64::is_infinite, f64::tan),
    ("cot", f64::is_infinite, |x| 1.0 / x.tan()),
    ("asin", beyond_one, f64::asin),
    ("acos", beyond_one, f64::acos),
    ("atan", |_| false, f64::atan),
    ("sind", f64::is_infinite, |x| sine_and_cosine(x).0),
    ("cosd", f64::is_infinite, |x| sine_and_cosine(x).1),
    ("tand", f64::is_infinite, |x| slope(x, |(sine, cosine)| sine / cosine)),
    ("cotd", f64::is_infinite, |x| slope(x, |(sine, cosine)| cosine / sine)),
    ("asind", beyond_one, asind),
    ("acosd", beyond_one, acosd),
    ("atand", |_| false, |x| in_degrees(x.atan())),
    ("sinh", |_| false, f64::sinh),
    ("cosh", |_| false, f64::cosh),
    ("tanh", |_| false, f64::tanh),
    ("asinh", |_| false, asinh),
    ("acosh", |x| x < 1.0, acosh),
    ("atanh", beyond_one, atanh),
];

pub(super) fn register(registry: &mut Registry) {
    for (name, out_of_range, body) in FUNCTIONS {
        registry.f1::<Float8, Float8>(name, move |x| {
            if out_of_range(x) {
                let message = "input is out of range";
                return Err(SqlError::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message));
            }
            Ok(body(x))
        });
    }
    registry.f2::<Float8, Float8, Float8>("atan2", |y, x| Ok(y.atan2(x)));
    registry.f2::<Float8, Float8, Float8>("atan2d", |y, x| Ok(in_degrees(y.atan2(x))));
}

fn beyond_one(x: f64) -> bool {
    x.abs() > 1.0
}

// The functions in degrees are exact at the familiar angles, such as `sind(30)`, because each is
// measured against its own value there.

fn sine_and_cosine(degrees: f64) -> (f64, f64) {
    let sine_to_30 = |x: f64| x.to_radians().sin() / 30f64.to_radians().sin() / 2.0;
    let versine = |x: f64| 1.0 - x.to_radians().cos();
    let cosine_to_60 = |x: f64| 1.0 - versine(x) / versine(60.0) / 2.0;

    let turn = degrees % 360.0;
    let half_turn = turn.abs().min(360.0 - turn.abs());
    let acute = half_turn.min(180.0 - half_turn);
    let sine = if acute <= 30.0 { sine_to_30(acute) } else { cosine_to_60(90.0 - acute) };
    let cosine = if acute <= 60.0 { cosine_to_60(acute) } else { sine_to_30(90.0 - acute) };
    let below = (turn < 0.0) != (turn.abs() > 180.0);
    (if below { -sine } else { sine }, if half_turn > 90.0 { -cosine } else { cosine })
}

fn slope(degrees: f64, ratio: fn((f64, f64)) -> f64) -> f64 {
    // Adding zero turns -0 into 0.
    ratio(sine_and_cosine(degrees)) / ratio(sine_and_cosine(45.0)) + 0.0
}

fn asind(x: f64) -> f64 {
    if x.abs() > 0.5 {
        (90.0 - acosd(x.abs())).copysign(x)
    } else {
        x.asin() / 0.5f64.asin() * 30.0
    }
}

fn acosd(x: f64) -> f64 {
    if x > 0.5 { x.acos() / 0.5f64.acos() * 60.0 } else { 90.0 - asind(x) }
}

fn in_degrees(radians: f64) -> f64 {
    radians / 1f64.atan() * 45.0
}

// Rust's inverse hyperbolic functions differ from the C library's in the last digit. These pick,
// range by range, the identity that loses the least.

/// Above this, `x * x + 1` is `x * x`.
const HUGE: f64 = (1u32 << 28) as f64;

fn asinh(x: f64) -> f64 {
    let (size, square) = (x.abs(), x * x);
    let magnitude = if size > HUGE {
        size.ln() + LN_2
    } else if size > 2.0 {
        (2.0 * size + 1.0 / ((square + 1.0).sqrt() + size)).ln()
    } else {
        (size + square / (1.0 + (1.0 + square).sqrt())).ln_1p()
    };
    magnitude.copysign(x)
}

fn acosh(x: f64) -> f64 {
    let excess = x - 1.0;
    if x > HUGE {
        x.ln() + LN_2
    } else if x > 2.0 {
        (2.0 * x - 1.0 / (x + (x * x - 1.0).sqrt())).ln()
    } else {
        (excess + (2.0 * excess + excess * excess).sqrt()).ln_1p()
    }
}

fn atanh(x: f64) -> f64 {
    let (size, twice) = (x.abs(), 2.0 * x.abs());
    let ratio = if size < 0.5 { twice + twice * size / (1.0 - size) } else { twice / (1.0 - size) };
    (0.5 * ratio.ln_1p()).copysign(x)
}
