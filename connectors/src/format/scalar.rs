//! A string or number in a record, as a value of its column's type.
//!
//! In both dialects a number counts the rules' unit in a timestamp, milliseconds in a time and days
//! in a date, and bytes are base64. In PostgreSQL's, a value must fit its column as it is. In
//! ksqlDB's, its own types follow Java: integers are cut down to size, times are numbers alone, and
//! decimals are never rounded.

mod moment;
pub(super) mod number;

use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use base64::prelude::{BASE64_STANDARD, Engine};
use weir_types::record::TimeUnit;
use weir_types::time::{self, MICROS_PER_DAY};
use weir_types::{Datum, Dialect, Numeric, Result, SqlError, SqlState, Type, Zone, text};

use super::{Rules, invalid, json};

/// Reads a JSON string.
#[inline]
pub fn from_string(written: &str, ty: &Type, rules: Rules) -> Result<Datum> {
    match rules.dialect {
        _ if let Type::Rounded(moment, _) = ty => {
            text::fit(from_string(written, moment, rules)?, ty)
        }
        Dialect::Postgres => strict_string(written, ty, rules),
        Dialect::Ksqldb => java_string(written, ty, rules),
    }
}

/// Reads a JSON number.
#[inline]
pub fn from_number(written: &str, ty: &Type, rules: Rules) -> Result<Datum> {
    match rules.dialect {
        _ if let Type::Rounded(moment, _) = ty => {
            text::fit(from_number(written, moment, rules)?, ty)
        }
        Dialect::Postgres => strict_number(written, ty, rules),
        Dialect::Ksqldb => java_number(written, ty, rules),
    }
}

/// Reads a JSON number that has no fraction or exponent.
#[inline]
pub fn from_integer(whole: i64, ty: &Type, rules: Rules) -> Result<Datum> {
    let value = match ty {
        Type::Int4 => i32::try_from(whole).ok().map(Datum::Int4),
        Type::Int8 => Some(Datum::Int8(whole)),
        Type::Timestamp | Type::Timestamptz => moment::whole_micros(whole, rules.unit)
            .and_then(|at| time::check_timestamp(at).ok())
            .map(Datum::Int8),
        _ => None,
    };
    // The dialects differ only over what doesn't fit.
    value.map_or_else(|| from_number(&whole.to_string(), ty, rules), Ok)
}

/// Reads text that may be either: a delimited field, or a map's key.
pub fn from_plain(written: &str, ty: &Type, rules: Rules) -> Result<Datum> {
    match (rules.dialect, ty) {
        (_, Type::Rounded(moment, _)) => text::fit(from_plain(written, moment, rules)?, ty),
        (Dialect::Ksqldb, Type::Bool) => Ok(Datum::Bool(written.eq_ignore_ascii_case("true"))),
        // Weir writes these as counts, which may look like a date or time without its punctuation.
        (Dialect::Postgres, Type::Time | Type::Timestamp | Type::Timestamptz)
            if moment::is_count(written.trim_ascii()) =>
        {
            moment::from_count(written.trim_ascii(), ty, rules.unit)
        }
        _ => from_string(written, ty, rules),
    }
}

fn strict_string(written: &str, ty: &Type, rules: Rules) -> Result<Datum> {
    match ty {
        Type::Int2 | Type::Int4 | Type::Int8 if written.trim_ascii().ends_with(".000") => {
            Err(invalid(format!("\"{written}\" could have a fraction or a thousands separator")))
        }
        Type::Int2 | Type::Int4 | Type::Int8 | Type::Float4 | Type::Float8 | Type::Numeric(_) => {
            strict_number(written.trim_ascii(), ty, rules)
        }
        Type::Date | Type::Time | Type::Timestamp | Type::Timestamptz => {
            moment::from_text(written.trim_ascii(), ty, rules.unit)
        }
        Type::Bytea => BASE64_STANDARD.decode(written).map(Datum::Bytes).map_err(|_| not_base64()),
        Type::Array(_) | Type::Struct(_) | Type::Map(..) => nested_string(written, ty, rules),
        _ => text::parse(written, ty, Zone::default()),
    }
}

/// An array's SQL literal, or JSON that was encoded twice. Its parts must fit as any others do.
#[inline(never)]
fn nested_string(written: &str, ty: &Type, rules: Rules) -> Result<Datum> {
    match (written.trim_ascii_start().bytes().next(), ty) {
        (Some(b'{'), Type::Array(element)) if !element.is_nested() => {
            let parts = text::parse(written, &Type::array(Type::Text), Zone::default())?;
            let read = |part: &Datum| {
                part.as_text().map_or(Ok(Datum::Null), |part| from_string(part, element, rules))
            };
            let elements = parts.as_array().unwrap_or_default().iter().map(read);
            elements.collect::<Result<Vec<_>>>().map(Datum::Array)
        }
        (Some(b'[' | b'{'), _) => json::read_text(written, ty, rules),
        _ => Err(SqlError::invalid_text(ty, written)),
    }
}

fn strict_number(written: &str, ty: &Type, rules: Rules) -> Result<Datum> {
    let whole = || number::whole(written, ty);
    let too_large = |_| out_of_range(written, ty);
    match ty {
        Type::Int2 => whole()?.try_into().map(Datum::Int2).map_err(too_large),
        Type::Int4 => whole()?.try_into().map(Datum::Int4).map_err(too_large),
        Type::Int8 => whole().map(Datum::Int8),
        Type::Float4 | Type::Float8 => number::float(written, ty),
        Type::Numeric(limits) => number::decimal(written, *limits, ty).map(Datum::Numeric),
        Type::Date | Type::Time | Type::Timestamp | Type::Timestamptz => {
            moment::from_count(written, ty, rules.unit)
        }
        Type::Bool | Type::Oid => text::parse(written, ty, Zone::default()),
        _ => Err(SqlError::invalid_text(ty, written)),
    }
}

fn java_string(written: &str, ty: &Type, rules: Rules) -> Result<Datum> {
    let refused = || SqlError::invalid_text(ty, written);
    match ty {
        Type::Int4 => written.parse().map(Datum::Int4).map_err(|_| refused()),
        Type::Int8 => written.parse().map(Datum::Int8).map_err(|_| refused()),
        Type::Float8 => java_double(written).map(Datum::Float8).ok_or_else(refused),
        Type::Numeric(Some((precision, scale))) => {
            let number: Numeric = written.parse()?;
            match number.fit(*precision, *scale)? {
                fitted if fitted == number => Ok(Datum::Numeric(fitted)),
                _ => Err(number::inexact(written, ty)),
            }
        }
        Type::Timestamp | Type::Timestamptz if rules.unit != TimeUnit::Millis => {
            moment::from_count(written, ty, rules.unit)
        }
        Type::Date | Type::Time | Type::Timestamp | Type::Timestamptz => {
            java_time(written.parse().map_err(|_| refused())?, ty)
        }
        Type::Bytea => {
            // Java's MIME encoder breaks lines.
            let joined: String = written.split_ascii_whitespace().collect();
            STANDARD_PAD_INDIFFERENT.decode(joined).map(Datum::Bytes).map_err(|_| not_base64())
        }
        Type::Bool | Type::Array(_) | Type::Map(..) | Type::Struct(_) => Err(refused()),
        _ => strict_string(written, ty, rules),
    }
}

fn java_number(written: &str, ty: &Type, rules: Rules) -> Result<Datum> {
    // Java drops the fraction, and keeps the low bits of what is too large.
    let whole = || match written.parse::<i64>() {
        Ok(whole) => Ok(whole),
        Err(_) => written.parse::<Numeric>()?.trunc(0).map(|whole| whole.mantissa() as i64),
    };
    match ty {
        Type::Int4 => whole().map(|whole| Datum::Int4(whole as i32)),
        Type::Int8 => whole().map(Datum::Int8),
        Type::Timestamp | Type::Timestamptz if rules.unit != TimeUnit::Millis => {
            moment::from_count(written, ty, rules.unit)
        }
        Type::Date | Type::Time | Type::Timestamp | Type::Timestamptz => java_time(whole()?, ty),
        Type::Bool | Type::Float8 | Type::Numeric(_) => java_string(written, ty, rules),
        _ => strict_number(written, ty, rules),
    }
}

fn java_double(written: &str) -> Option<f64> {
    match written.trim_matches(|c: char| c <= ' ') {
        "NaN" | "+NaN" | "-NaN" => Some(f64::NAN),
        "Infinity" | "+Infinity" => Some(f64::INFINITY),
        "-Infinity" => Some(f64::NEG_INFINITY),
        number => {
            let number = number.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(number);
            // Rust would also take `inf` and `nan`.
            number.parse().ok().filter(|_| !number.ends_with(char::is_alphabetic))
        }
    }
}

/// A date from whole days, or a time or timestamp from whole milliseconds.
fn java_time(count: i64, ty: &Type) -> Result<Datum> {
    let micros = count.saturating_mul(1000);
    match ty {
        Type::Date => time::check_date(count).map(Datum::Int4),
        Type::Time if (0..MICROS_PER_DAY).contains(&micros) => Ok(Datum::Int8(micros)),
        Type::Time => Err(out_of_range(&count.to_string(), ty)),
        _ => time::check_timestamp(micros).map(Datum::Int8),
    }
}

fn out_of_range(written: &str, ty: &Type) -> SqlError {
    let message = format!("{written} is out of range for type {ty}");
    SqlError::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message)
}

fn not_base64() -> SqlError {
    invalid("is not base64")
}
