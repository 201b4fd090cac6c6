//! A string or number in a record, as a value of its column's type.
//!
//! In both dialects a number is milliseconds to a timestamp or time, and days to a date, and bytes
//! are base64. In PostgreSQL's, a string is read as SQL would read it, and a number must fit. In
//! ksqlDB's, its own types follow Java: integers are cut down to size, times are numbers alone, and
//! decimals are never rounded.

use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use base64::prelude::{BASE64_STANDARD, Engine};
use weir_types::time::{self, MICROS_PER_DAY};
use weir_types::{Datum, Dialect, Numeric, Result, SqlError, SqlState, Type, Zone, text};

use super::invalid;

/// Reads a JSON string.
#[inline]
pub fn from_string(written: &str, ty: &Type, dialect: Dialect) -> Result<Datum> {
    match dialect {
        _ if let Type::Rounded(moment, _) = ty => {
            text::fit(from_string(written, moment, dialect)?, ty)
        }
        Dialect::Postgres => strict_string(written, ty),
        Dialect::Ksqldb => java_string(written, ty),
    }
}

/// Reads a JSON number.
#[inline]
pub fn from_number(written: &str, ty: &Type, dialect: Dialect) -> Result<Datum> {
    match dialect {
        _ if let Type::Rounded(moment, _) = ty => {
            text::fit(from_number(written, moment, dialect)?, ty)
        }
        Dialect::Postgres => strict_number(written, ty),
        Dialect::Ksqldb => java_number(written, ty),
    }
}

/// Reads text that may be either: a delimited field, or a map's key.
pub fn from_plain(written: &str, ty: &Type, dialect: Dialect) -> Result<Datum> {
    let is_number = || {
        let unsigned = written.strip_prefix('-').unwrap_or(written);
        unsigned.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
    };
    match (dialect, ty) {
        (_, Type::Rounded(moment, _)) => text::fit(from_plain(written, moment, dialect)?, ty),
        (Dialect::Ksqldb, Type::Bool) => Ok(Datum::Bool(written.eq_ignore_ascii_case("true"))),
        (Dialect::Postgres, Type::Date | Type::Time | Type::Timestamp | Type::Timestamptz)
            if is_number() =>
        {
            strict_number(written, ty)
        }
        _ => from_string(written, ty, dialect),
    }
}

fn strict_string(written: &str, ty: &Type) -> Result<Datum> {
    match ty {
        Type::Bytea => BASE64_STANDARD.decode(written).map(Datum::Bytes).map_err(|_| not_base64()),
        _ => text::parse(written, ty, Zone::default()),
    }
}

fn strict_number(written: &str, ty: &Type) -> Result<Datum> {
    let too_large = || out_of_range(written, ty);
    // `3.0` and `1e3` are whole, and `1.9` is not.
    let whole = || match written.parse::<i64>() {
        Ok(whole) => Ok(whole),
        Err(_) => match written.parse::<Numeric>()?.trim_scale() {
            number if number.scale() == 0 => number.to_i64().ok_or_else(too_large),
            _ => Err(invalid(format!("{written} is not a whole number"))),
        },
    };
    let micros = || match written.parse::<i64>() {
        Ok(millis) => millis.checked_mul(1000).ok_or_else(too_large),
        Err(_) => {
            written.parse::<Numeric>()?.checked_mul(1000.into())?.to_i64().ok_or_else(too_large)
        }
    };
    match ty {
        Type::Int2 => whole()?.try_into().map(Datum::Int2).map_err(|_| too_large()),
        Type::Int4 => whole()?.try_into().map(Datum::Int4).map_err(|_| too_large()),
        Type::Int8 => whole().map(Datum::Int8),
        Type::Date => time::check_date(whole()?).map(Datum::Int4),
        Type::Timestamp | Type::Timestamptz => time::check_timestamp(micros()?).map(Datum::Int8),
        Type::Time => Some(micros()?)
            .filter(|at| (0..=MICROS_PER_DAY).contains(at))
            .map(Datum::Int8)
            .ok_or_else(too_large),
        Type::Bool | Type::Float4 | Type::Float8 | Type::Numeric(_) | Type::Oid => {
            text::parse(written, ty, Zone::default())
        }
        _ => Err(SqlError::invalid_text(ty, written)),
    }
}

fn java_string(written: &str, ty: &Type) -> Result<Datum> {
    let refused = || SqlError::invalid_text(ty, written);
    match ty {
        Type::Int4 => written.parse().map(Datum::Int4).map_err(|_| refused()),
        Type::Int8 => written.parse().map(Datum::Int8).map_err(|_| refused()),
        Type::Float8 => java_double(written).map(Datum::Float8).ok_or_else(refused),
        Type::Numeric(Some((precision, scale))) => {
            let number: Numeric = written.parse()?;
            match number.fit(*precision, *scale)? {
                fitted if fitted == number => Ok(Datum::Numeric(fitted)),
                _ => Err(invalid(format!("{written} does not fit type {ty} without rounding"))),
            }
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
        _ => strict_string(written, ty),
    }
}

fn java_number(written: &str, ty: &Type) -> Result<Datum> {
    // Java drops the fraction, and keeps the low bits of what is too large.
    let whole = || match written.parse::<i64>() {
        Ok(whole) => Ok(whole),
        Err(_) => written.parse::<Numeric>()?.trunc(0).map(|whole| whole.mantissa() as i64),
    };
    match ty {
        Type::Int4 => whole().map(|whole| Datum::Int4(whole as i32)),
        Type::Int8 => whole().map(Datum::Int8),
        Type::Date | Type::Time | Type::Timestamp | Type::Timestamptz => java_time(whole()?, ty),
        Type::Bool | Type::Float8 | Type::Numeric(_) => java_string(written, ty),
        _ => strict_number(written, ty),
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
