//! Numbers that must fit their columns as they are written.

use weir_types::{Datum, Numeric, Result, SqlError, SqlState, Type, Zone, text};

use super::out_of_range;
use crate::format::invalid;

/// Text no longer than this has no more digits than a `numeric` holds.
const NUMERIC_DIGITS: usize = 38;

/// `3.0` and `1e3` are whole, and `1.9` is not.
#[inline]
pub fn whole(written: &str, ty: &Type) -> Result<i64> {
    written.parse::<i64>().or_else(|_| match exact(written, ty)?.trim_scale() {
        number if number.scale() == 0 => number.to_i64().ok_or_else(|| out_of_range(written, ty)),
        _ => Err(invalid(format!("{written} is not a whole number"))),
    })
}

#[inline]
pub fn decimal(written: &str, limits: Option<(u8, u8)>, ty: &Type) -> Result<Numeric> {
    let number = exact(written, ty)?;
    let Some((precision, scale)) = limits else { return Ok(number) };
    match number.fit(precision, scale) {
        Ok(fitted) if number.scale() <= scale || fitted == number => Ok(fitted),
        Ok(_) => Err(inexact(written, ty)),
        Err(_) => Err(out_of_range(written, ty)),
    }
}

/// The nearest float. Whole numbers are often ids, so one that a float can't tell from its
/// neighbours is refused.
#[inline]
pub fn float(written: &str, ty: &Type) -> Result<Datum> {
    let value = text::parse(written, ty, Zone::default())?;
    // A program may print a large float in full, or in the fewest digits that identify it.
    let prints = match value {
        Datum::Float4(float) if float.abs() >= 16_777_216.0 && is_integer(written) => {
            [format!("{float:.0}"), format!("{float:e}")]
        }
        Datum::Float8(float) if float.abs() >= 9_007_199_254_740_992.0 && is_integer(written) => {
            [format!("{float:.0}"), format!("{float:e}")]
        }
        _ => return Ok(value),
    };
    let kept = prints.iter().any(|print| same_digits(print, written));
    if kept { Ok(value) } else { Err(inexact(written, ty)) }
}

/// The number with every digit, and errors that name the column's type.
#[inline]
fn exact(written: &str, ty: &Type) -> Result<Numeric> {
    let number = nearest(written, ty)?;
    let may_be_rounded = written.len() > NUMERIC_DIGITS || number.scale() == Numeric::MAX_SCALE;
    if may_be_rounded && !same_digits(&number.to_string(), written) {
        return Err(inexact(written, ty));
    }
    Ok(number)
}

#[inline]
pub fn nearest(written: &str, ty: &Type) -> Result<Numeric> {
    written.parse::<Numeric>().map_err(|error| match error.code {
        SqlState::INVALID_TEXT_REPRESENTATION => SqlError::invalid_text(ty.base(), written),
        _ => out_of_range(written, ty),
    })
}

fn is_integer(written: &str) -> bool {
    written.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'+' | b'-'))
}

/// Whether two numbers have the same significant digits. If one is the other rounded, that tells
/// whether it lost anything.
pub fn same_digits(a: &str, b: &str) -> bool {
    fn digits(number: &str) -> impl Iterator<Item = u8> {
        let mantissa = number.split(['e', 'E']).next().unwrap_or(number);
        mantissa.trim_matches(|c: char| !matches!(c, '1'..='9')).bytes().filter(u8::is_ascii_digit)
    }
    digits(a).eq(digits(b))
}

pub fn inexact(written: &str, ty: &Type) -> SqlError {
    invalid(format!("{written} does not fit type {ty} without rounding"))
}
