//! ksqlDB's casts: numbers narrow as Java's do, and values print as Java's `toString` has them.

use chrono::{NaiveTime, Timelike};
use itertools::Itertools;
use weir_types::time::{Clock, MICROS_PER_DAY, MICROS_PER_SECOND, split};
use weir_types::{Datum, Dialect, Field, Numeric, Result, SqlError, Type, Zone, java, text};

use super::bytes::Encoding;
use super::math::significand;
use super::string::{sized, trim};
use super::time::moment;
use super::typing::Typed;
use crate::cast::{from_timestamp, namesake};
use crate::functions::registry::Registry;

pub(super) fn register(registry: &mut Registry) {
    registry
        .generic("ksql.cast", cast_type, |args| cast(&args.values[0], &args.types[0], args.returns))
        .takes_nulls();
}

/// The second argument is a NULL, there for its type.
fn cast_type(types: &[Type]) -> Typed {
    let [from, to] = types else { return None };
    let from = if *from == Type::Unknown { to } else { from };
    exists(from, to).then(|| (vec![from.clone(), to.clone()], to.clone()))
}

fn exists(from: &Type, to: &Type) -> bool {
    use Type::{Array, Bool, Bytea, Date, Map, Struct, Text, Time, Timestamp};

    let is_number =
        |ty: &Type| matches!(ty, Type::Int4 | Type::Int8 | Type::Numeric(_) | Type::Float8);
    match (from, to) {
        _ if from == to => true,
        (Array(from), Array(to)) => exists(from, to),
        (Map(from_key, from), Map(to_key, to)) => exists(from_key, to_key) && exists(from, to),
        (Struct(from), Struct(to)) => to
            .iter()
            .all(|field| namesake(field, from).is_none_or(|at| exists(&from[at].ty, &field.ty))),
        (Text, Bool | Bytea | Date | Time | Timestamp)
        | (Bool | Date | Time | Timestamp | Array(_) | Map(..) | Struct(_), Text)
        | (Timestamp, Date | Time)
        | (Date, Timestamp) => true,
        (Text, other) | (other, Text) => is_number(other),
        _ => is_number(from) && is_number(to),
    }
}

fn cast(value: &Datum, from: &Type, to: &Type) -> Result<Datum> {
    match (value, from, to) {
        _ if value.is_null() || from == to => Ok(value.clone()),
        (Datum::Array(elements), Type::Array(from), Type::Array(to)) => {
            let elements = elements.iter().map(|element| cast(element, from, to));
            elements.collect::<Result<_>>().map(Datum::Array)
        }
        (_, Type::Map(from_key, from), Type::Map(to_key, to)) => {
            let entries = value
                .entries()
                .map(|(key, value)| Ok((cast(key, from_key, to_key)?, cast(value, from, to)?)));
            entries.collect::<Result<Vec<_>>>().map(Datum::map)
        }
        (Datum::Array(values), Type::Struct(from), Type::Struct(to)) => {
            let values = to.iter().map(|field| match namesake(field, from) {
                Some(at) => cast(&values[at], &from[at].ty, &field.ty),
                None => Ok(Datum::Null),
            });
            values.collect::<Result<_>>().map(Datum::Array)
        }
        (Datum::Text(text), ..) => parse(trim(text), to),

        (Datum::Int8(micros), Type::Timestamp, Type::Text) => {
            let (date, time) = split(*micros);
            Ok(format!("{date}T{}.{:03}", seconds(time), time % MICROS_PER_SECOND / 1000).into())
        }
        (Datum::Int8(micros), Type::Time, Type::Text) => {
            let time = seconds(*micros);
            Ok(time.strip_suffix(":00").unwrap_or(&time).into())
        }
        (_, _, Type::Text) => sized(show(value, from)).map(Datum::Text),
        (Datum::Int8(micros), Type::Timestamp, _) => from_timestamp(*micros, to, Zone::default()),
        (Datum::Int4(days), Type::Date, _) => {
            from_timestamp(i64::from(*days).saturating_mul(MICROS_PER_DAY), to, Zone::default())
        }

        (Datum::Int4(number), ..) => from_exact(i64::from(*number).into(), to),
        (Datum::Int8(number), ..) => from_exact((*number).into(), to),
        (Datum::Numeric(number), ..) => from_exact(*number, to),
        (Datum::Float8(number), ..) => from_double(*number, to),
        _ => Err(SqlError::internal(format!("a cast from {from} to {to}"))),
    }
}

/// An integer keeps the low bits of the whole part.
fn from_exact(number: Numeric, to: &Type) -> Result<Datum> {
    match to {
        Type::Int4 => Ok(Datum::Int4(number.trunc(0)?.mantissa() as i32)),
        Type::Int8 => Ok(Datum::Int8(number.trunc(0)?.mantissa() as i64)),
        Type::Float8 => Ok(Datum::Float8(number.to_f64())),
        _ => text::fit(number.into(), to),
    }
}

/// An integer stops at its limits. A decimal is rounded twice: to its precision, then its scale.
fn from_double(number: f64, to: &Type) -> Result<Datum> {
    match to {
        Type::Int4 => Ok(Datum::Int4(number as i32)),
        Type::Int8 => Ok(Datum::Int8(number as i64)),
        Type::Numeric(Some((precision, _))) => {
            let (digits, exponent) = significand(&format!("{number:.37e}"))?;
            parse(&format!("{}e{exponent}", digits.round(i32::from(*precision) - 1)?), to)
        }
        _ => parse(&format!("{number:e}"), to),
    }
}

fn parse(written: &str, to: &Type) -> Result<Datum> {
    let invalid = || SqlError::invalid_text(to, written);
    match to {
        Type::Bool => {
            let start = written.to_ascii_lowercase();
            Ok((!start.is_empty() && ("true".starts_with(&start) || "yes".starts_with(&start)))
                .into())
        }
        Type::Float8 => {
            let digits = written.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(written);
            let number = digits.parse::<f64>().ok().filter(|number| number.is_finite());
            number.map(Datum::Float8).ok_or_else(invalid)
        }
        Type::Bytea => Encoding::Base64.read(written).map(Datum::Bytes),
        Type::Date if written.contains('T') => Err(invalid()),
        Type::Date | Type::Timestamp => from_timestamp(moment(written)?, to, Zone::default()),
        Type::Time => {
            let formats = ["%H:%M:%S%.f", "%H:%M"];
            let time =
                formats.iter().find_map(|form| NaiveTime::parse_from_str(written, form).ok());
            // chrono reads a 60th second as a long 59th.
            let time = time.filter(|time| time.nanosecond() < 1_000_000_000).ok_or_else(invalid)?;
            Ok(Datum::Int8((time - NaiveTime::MIN).num_milliseconds() * 1000))
        }
        _ => text::parse(written, to, Zone::default()),
    }
}

/// A time of day, without its fraction.
fn seconds(micros: i64) -> String {
    let Clock { hour, minute, second, .. } = Clock::of(micros);
    format!("{hour:02}:{minute:02}:{second:02}")
}

/// A value as it prints inside an array, a map or a struct. A struct leaves out its NULL fields.
pub(super) fn show(value: &Datum, ty: &Type) -> String {
    match (value, ty) {
        (Datum::Null, _) => "null".to_owned(),
        (Datum::Bool(value), _) => value.to_string(),
        (Datum::Float8(value), _) => java::double(*value),
        (Datum::Bytes(bytes), Type::Bytea) => Encoding::Base64.write(bytes),
        (Datum::Int8(micros), Type::Time) => seconds(*micros),
        (Datum::Int8(micros), Type::Timestamp) if micros % MICROS_PER_SECOND == 0 => {
            text::to_string(value, ty, Zone::default()) + ".0"
        }
        (Datum::Array(elements), Type::Array(ty)) => {
            format!("[{}]", elements.iter().map(|element| show(element, ty)).join(", "))
        }
        (_, Type::Map(keys, values)) => {
            let entry = |(key, value): (&Datum, &Datum)| {
                format!("{}={}", show(key, keys), show(value, values))
            };
            format!("{{{}}}", value.entries().map(entry).join(", "))
        }
        (Datum::Array(values), Type::Struct(fields)) => {
            let member = |(value, field): (&Datum, &Field)| {
                format!("{}={}", Dialect::Ksqldb.spell(&field.name), show(value, &field.ty))
            };
            let present = values.iter().zip(fields.iter()).filter(|(value, _)| !value.is_null());
            format!("Struct{{{}}}", present.map(member).join(","))
        }
        _ => text::to_string(value, ty, Zone::default()),
    }
}
