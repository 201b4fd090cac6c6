//! Dates, times and timestamps, from counts and from text. A count's unit is never guessed.

use weir_types::record::TimeUnit;
use weir_types::time::{self, MICROS_PER_DAY, foreign};
use weir_types::{Datum, Numeric, Result, Type};

use super::{number, out_of_range};
use crate::format::invalid;

/// Whether text is a number, and not a date or time written out.
#[inline]
pub fn is_count(written: &str) -> bool {
    // The first test spares the usual timestamp the others.
    written.as_bytes().get(4) != Some(&b'-')
        && written.ends_with(|c: char| c.is_ascii_digit())
        && written.parse::<f64>().is_ok()
}

/// Whether digits spell a date from 1900 to 2099, or one and a time: `20240301`, `20240301123000`.
fn is_packed(written: &str) -> bool {
    matches!(written.len(), 8 | 14)
        && (written.starts_with("19") || written.starts_with("20"))
        && !written.contains('.')
        && foreign::timestamp(written).is_ok()
}

#[inline]
pub fn from_text(written: &str, ty: &Type, unit: TimeUnit) -> Result<Datum> {
    match ty {
        Type::Time => foreign::time(written).map(Datum::Int8),
        _ if is_count(written) && !is_packed(written) => from_count(written, ty, unit),
        Type::Date => foreign::date(written).map(Datum::Int4),
        _ => foreign::timestamp(written).map(Datum::Int8),
    }
}

#[inline]
pub fn from_count(written: &str, ty: &Type, unit: TimeUnit) -> Result<Datum> {
    let value = match ty {
        Type::Date if is_packed(written) => {
            return Err(invalid(format!(
                "{written} looks like a date, but a number counts days since 1970"
            )));
        }
        Type::Date => time::check_date(number::whole(written, ty)?).ok().map(Datum::Int4),
        Type::Time => micros(written, ty, TimeUnit::Millis)?
            .filter(|at| (0..=MICROS_PER_DAY).contains(at))
            .map(Datum::Int8),
        _ => micros(written, ty, unit)?
            .and_then(|at| time::check_timestamp(at).ok())
            .map(Datum::Int8),
    };
    value.ok_or_else(|| out_of_range(written, ty))
}

/// To the nearest microsecond, or `None` if there are too many.
#[inline]
fn micros(written: &str, ty: &Type, unit: TimeUnit) -> Result<Option<i64>> {
    if let Ok(count) = written.parse() {
        return Ok(whole_micros(count, unit));
    }
    let each = Numeric::new(1_000_000, unit.digits())?;
    Ok(number::nearest(written, ty)?.checked_mul(each).ok().and_then(Numeric::to_i64))
}

#[inline]
pub fn whole_micros(count: i64, unit: TimeUnit) -> Option<i64> {
    match unit {
        TimeUnit::Seconds => count.checked_mul(1_000_000),
        TimeUnit::Millis => count.checked_mul(1000),
        TimeUnit::Micros => Some(count),
        TimeUnit::Nanos => Some(count / 1000 + count % 1000 / 500),
    }
}
