//! Values as text: PostgreSQL's input and output function for each type, and JSON for the
//! nested types that it lacks.

mod array;
mod bytes;
mod float;

use std::fmt::Write;
use std::num::{IntErrorKind, ParseIntError};
use std::str::FromStr;

pub use bytes::{from_escaped, from_hex};

use crate::{Datum, Reg, Result, SqlError, SqlState, Type, Zone, catalog, json, time};

/// The most that one value may hold.
pub const MAX_VALUE_BYTES: usize = 64 << 20;

/// Refuses a value of this many bytes if it is too large.
#[inline]
pub fn check_size(bytes: usize) -> Result<()> {
    if bytes <= MAX_VALUE_BYTES {
        return Ok(());
    }
    Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "requested length too large")
        .with_hint(format!("A value may hold at most {} MiB.", MAX_VALUE_BYTES >> 20)))
}

/// Bytes as text: UTF-8 without NUL.
pub fn from_utf8(bytes: &[u8]) -> Result<&str> {
    let text = std::str::from_utf8(bytes).map_err(|error| bad_byte(bytes[error.valid_up_to()]))?;
    check_text(text)
}

#[inline]
fn check_text(text: &str) -> Result<&str> {
    check_size(text.len())?;
    if text.as_bytes().contains(&0) { Err(bad_byte(0)) } else { Ok(text) }
}

fn bad_byte(byte: u8) -> SqlError {
    let message = format!("invalid byte sequence for encoding \"UTF8\": 0x{byte:02x}");
    SqlError::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, message)
}

/// Reads a value of a type, and applies the type's length or precision as an assignment does.
pub fn parse(text: &str, ty: &Type, zone: Zone) -> Result<Datum> {
    Ok(match ty {
        Type::Bool => Datum::Bool(parse_bool(text)?),
        Type::Int2 => Datum::Int2(parse_int(text, ty)?),
        Type::Int4 => Datum::Int4(parse_int(text, ty)?),
        Type::Int8 => Datum::Int8(parse_int(text, ty)?),
        Type::Float4 => Datum::Float4(float::parse(text, ty, f32::NAN)?),
        Type::Float8 => Datum::Float8(float::parse(text, ty, f64::NAN)?),
        Type::Numeric(_) => fit(Datum::Numeric(text.parse()?), ty)?,
        Type::Unknown | Type::Text | Type::Name => check_text(text)?.into(),
        Type::Varchar(_) | Type::Bpchar(_) => fit(check_text(text)?.into(), ty)?,
        Type::Rounded(moment, _) => fit(parse(text, moment, zone)?, ty)?,
        Type::Oid | Type::Reg(_) => catalog::parse_oid(text, ty)?,
        Type::Char => catalog::char_of(catalog::byte_of(text)),
        Type::Int2Vector => catalog::parse_vector(text, &Type::Int2)?,
        Type::OidVector => catalog::parse_vector(text, &Type::Oid)?,
        Type::Bytea => Datum::Bytes(bytes::parse_bytea(check_text(text)?)?),
        Type::Date => Datum::Int4(time::parse_date(text)?),
        Type::Time => Datum::Int8(time::parse_time(text)?),
        Type::Timestamp => Datum::Int8(time::parse_timestamp(text)?),
        Type::Timestamptz => Datum::Int8(time::parse_timestamptz(text, zone)?),
        Type::Interval => Datum::Interval(text.parse()?),
        Type::Uuid => Datum::Bytes(bytes::parse_uuid(text)?),
        Type::Json => {
            json::validate(text)?;
            text.into()
        }
        Type::Jsonb => Datum::Text(json::normalize(text)?),
        Type::Array(element) if !element.is_nested() => {
            Datum::Array(array::parse(check_text(text)?, element, zone)?)
        }
        Type::Array(_) | Type::Struct(_) | Type::Map(..) => json::read(text, ty, zone)?,
    })
}

/// Applies a type's length or precision as an assignment does.
pub fn fit(value: Datum, ty: &Type) -> Result<Datum> {
    match (value, ty) {
        (Datum::Numeric(number), Type::Numeric(Some((precision, scale)))) => {
            number.fit(*precision, *scale).map(Datum::Numeric)
        }
        (Datum::Text(mut text), Type::Varchar(Some(length))) if text.len() > *length as usize => {
            let end = text.char_indices().nth(*length as usize).map_or(text.len(), |(at, _)| at);
            if text[end..].bytes().any(|byte| byte != b' ') {
                return Err(too_long(ty));
            }
            text.truncate(end);
            Ok(Datum::Text(text))
        }
        (Datum::Text(mut text), Type::Bpchar(length)) => {
            text.truncate(text.trim_end_matches(' ').len());
            if length.is_some_and(|length| text.chars().count() > length as usize) {
                return Err(too_long(ty));
            }
            Ok(Datum::Text(text))
        }
        (Datum::Int8(micros), Type::Rounded(moment, digits)) => {
            let round =
                if **moment == Type::Time { time::round_time } else { time::round_timestamp };
            round(micros, i32::from(*digits)).map(Datum::Int8)
        }
        (Datum::Array(elements), Type::Array(element)) => {
            let fitted = elements.into_iter().map(|value| fit(value, element));
            fitted.collect::<Result<Vec<_>>>().map(Datum::Array)
        }
        (Datum::Array(values), Type::Struct(fields)) => {
            let members = values.into_iter().zip(fields.iter());
            let fitted = members.map(|(value, field)| fit(value, &field.ty));
            fitted.collect::<Result<Vec<_>>>().map(Datum::Array)
        }
        (map @ Datum::Array(_), Type::Map(keys, values)) => {
            let fitted = map
                .entries()
                .map(|(key, value)| Ok((fit(key.clone(), keys)?, fit(value.clone(), values)?)));
            fitted.collect::<Result<Vec<_>>>().map(Datum::map)
        }
        (value, _) => Ok(value),
    }
}

fn too_long(ty: &Type) -> SqlError {
    SqlError::new(SqlState::STRING_DATA_RIGHT_TRUNCATION, format!("value too long for type {ty}"))
}

/// Appends a value's text. NULL has none.
pub fn write(value: &Datum, ty: &Type, zone: Zone, out: &mut String) {
    match (value, ty.unrounded()) {
        (Datum::Null, _) => {}
        (Datum::Text(text), Type::Bpchar(Some(length))) => {
            out.push_str(text);
            out.extend(std::iter::repeat_n(
                ' ',
                (*length as usize).saturating_sub(text.chars().count()),
            ));
        }
        (Datum::Int8(0), Type::Reg(_)) => out.push('-'),
        (Datum::Int8(oid), Type::Reg(Reg::Type))
            if let Some(name) = Type::name_of(*oid as u32, None) =>
        {
            out.push_str(&name);
        }
        (Datum::Array(pair), Type::Reg(_)) => out.extend(pair.last().and_then(Datum::as_text)),
        (Datum::Array(numbers), Type::Int2Vector | Type::OidVector) => {
            for (index, number) in numbers.iter().enumerate() {
                out.push_str(if index > 0 { " " } else { "" });
                write(number, &Type::Int8, zone, out);
            }
        }
        (Datum::Text(text), _) => out.push_str(text),
        (Datum::Bool(value), _) => out.push(if *value { 't' } else { 'f' }),
        (Datum::Int4(days), Type::Date) => time::write_date(*days, out),
        (Datum::Int8(micros), Type::Time) => time::write_time(*micros, out),
        (Datum::Int8(micros), Type::Timestamp) => time::write_timestamp(*micros, out),
        (Datum::Int8(micros), Type::Timestamptz) => time::write_timestamptz(*micros, zone, out),
        (Datum::Int2(value), _) => out.push_str(itoa::Buffer::new().format(*value)),
        (Datum::Int4(value), _) => out.push_str(itoa::Buffer::new().format(*value)),
        (Datum::Int8(value), _) => out.push_str(itoa::Buffer::new().format(*value)),
        (Datum::Float4(value), _) => float::write(*value, out),
        (Datum::Float8(value), _) => float::write(*value, out),
        (Datum::Numeric(value), _) => write!(out, "{value}").expect("a string takes any text"),
        (Datum::Interval(value), _) => write!(out, "{value}").expect("a string takes any text"),
        (Datum::Bytes(value), Type::Uuid) => bytes::write_uuid(value, out),
        (Datum::Bytes(value), _) => bytes::write_bytea(value, out),
        (Datum::Array(_), _) if ty.is_document() => json::write(value, ty, zone, out),
        (Datum::Array(elements), _) => {
            array::write(elements, ty.element().unwrap_or(ty), zone, out);
        }
    }
}

pub fn to_string(value: &Datum, ty: &Type, zone: Zone) -> String {
    let mut out = String::new();
    write(value, ty, zone, &mut out);
    out
}

/// C's `isspace`, which unlike Rust's includes the vertical tab.
fn is_space(c: char) -> bool {
    matches!(c, ' ' | '\t'..='\r')
}

pub(crate) fn parse_int<T: FromStr<Err = ParseIntError>>(text: &str, ty: &Type) -> Result<T> {
    let parsed = text.parse::<T>().or_else(|_| text.trim_matches(is_space).parse::<T>());
    parsed.map_err(|error| match error.kind() {
        IntErrorKind::PosOverflow | IntErrorKind::NegOverflow => {
            let message = format!("value \"{text}\" is out of range for type {ty}");
            SqlError::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message)
        }
        _ => SqlError::invalid_text(ty, text),
    })
}

/// Any prefix that belongs to just one of the words will do.
fn parse_bool(text: &str) -> Result<bool> {
    let given = text.trim_matches(is_space);
    let begins =
        |word: &str| word.get(..given.len()).is_some_and(|start| start.eq_ignore_ascii_case(given));
    let is_true = ["true", "yes", "on", "1"].into_iter().any(begins);
    let is_false = ["false", "no", "off", "0"].into_iter().any(begins);
    if is_true == is_false { Err(SqlError::invalid_text(Type::Bool, text)) } else { Ok(is_true) }
}
