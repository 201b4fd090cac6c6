//! Which casts PostgreSQL allows, where, and what they do.
//!
//! Nested types are cast member by member. The fields of structs are paired by name: one that
//! only the target has is NULL, and one that only the source has is dropped, if asked explicitly.

use arrow::array::{Array, ArrayRef};
use weir_types::native::{self, Input, Output};
use weir_types::time::{MICROS_PER_DAY, check_date, check_timestamp};
use weir_types::{
    Category, Datum, Field, Interval, Numeric, Result, SqlError, SqlState, Type, Zone, catalog,
    column, json, text,
};

/// How plainly a cast is asked for. Each context allows the casts of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Context {
    Implicit,
    Assignment,
    Explicit,
}

/// Each of these becomes a later one implicitly, and an earlier one on assignment.
static NUMBERS: [Type; 6] =
    [Type::Int2, Type::Int4, Type::Int8, Type::NUMERIC, Type::Float4, Type::Float8];
/// And so does each of these.
static MOMENTS: [Type; 3] = [Type::Date, Type::Timestamp, Type::Timestamptz];

/// The weakest context that allows the cast, if any does.
pub fn context(from: &Type, to: &Type) -> Option<Context> {
    let (from, to) = (from.base(), to.base());
    for ladder in [NUMBERS.as_slice(), MOMENTS.as_slice()] {
        let rung = |ty: &Type| ladder.iter().position(|rung| rung == ty);
        if let (Some(from), Some(to)) = (rung(&from), rung(&to)) {
            return Some(if from <= to { Context::Implicit } else { Context::Assignment });
        }
    }
    match (&from, &to) {
        _ if from == to => Some(Context::Implicit),
        (_, Type::Array(to)) if let Some(from) = from.member() => context(from, to),
        (Type::Map(from_key, from), Type::Map(to_key, to)) => {
            Some(context(from_key, to_key)?.max(context(from, to)?))
        }
        (Type::Struct(from), Type::Struct(to)) => {
            let needed = |field: &Field| match namesake(field, to) {
                Some(at) => context(&field.ty, &to[at].ty),
                None => Some(Context::Explicit),
            };
            from.iter().try_fold(Context::Implicit, |most, field| Some(most.max(needed(field)?)))
        }
        (Type::Json | Type::Jsonb, other) | (other, Type::Json | Type::Jsonb)
            if other.is_document() =>
        {
            Some(Context::Assignment)
        }
        (Type::Unknown, _)
        | (Type::Text | Type::Varchar(_), Type::Text | Type::Varchar(_))
        | (Type::Text | Type::Varchar(_) | Type::Bpchar(_), Type::Name | Type::Bpchar(_))
        | (Type::Bpchar(_) | Type::Name | Type::Char, Type::Text)
        | (Type::Bpchar(_), Type::Varchar(_))
        | (Type::Int2 | Type::Int4 | Type::Int8 | Type::Oid, Type::Oid | Type::Reg(_))
        | (Type::Reg(_), Type::Oid)
        | (Type::Text | Type::Varchar(_), Type::Reg(_))
        | (Type::Time, Type::Interval) => Some(Context::Implicit),
        (_, Type::Text | Type::Varchar(_) | Type::Bpchar(_) | Type::Name)
        | (Type::Text | Type::Varchar(_) | Type::Bpchar(_), Type::Char)
        | (Type::Oid | Type::Reg(_), Type::Int4 | Type::Int8)
        | (Type::Timestamp | Type::Timestamptz | Type::Interval, Type::Time)
        | (Type::Json, Type::Jsonb)
        | (Type::Jsonb, Type::Json) => Some(Context::Assignment),
        (Type::Text | Type::Varchar(_) | Type::Bpchar(_) | Type::Name, _)
        | (Type::Bool | Type::Char, Type::Int4)
        | (Type::Int4, Type::Char)
        | (Type::Int4 | Type::Jsonb, Type::Bool) => Some(Context::Explicit),
        (Type::Jsonb, _) if to.category() == Category::Number => Some(Context::Explicit),
        _ => None,
    }
}

pub fn namesake(field: &Field, among: &[Field]) -> Option<usize> {
    among.iter().position(|other| other.name == field.name)
}

/// Whether the result depends on the session's time zone.
pub fn uses_zone(from: &Type, to: &Type) -> bool {
    let zoned = |ty: &Type| ty.any(&|ty| *ty == Type::Timestamptz);
    match (from, to) {
        (Type::Array(from), Type::Array(to)) => uses_zone(from, to),
        (Type::Map(from_key, from), Type::Map(to_key, to)) => {
            uses_zone(from_key, to_key) || uses_zone(from, to)
        }
        (Type::Struct(from), Type::Struct(to)) => from
            .iter()
            .any(|field| namesake(field, to).is_some_and(|at| uses_zone(&field.ty, &to[at].ty))),
        _ => zoned(from) != zoned(to),
    }
}

/// Casts each value. Only an `explicit` cast cuts a string that is too long.
pub fn apply(
    array: &ArrayRef,
    from: &Type,
    to: &Type,
    zone: Zone,
    explicit: bool,
) -> Result<ArrayRef> {
    use Type::{Float4, Float8, Int2, Int4, Int8};

    match (from, to) {
        _ if changes_nothing(from, to) => Ok(array.clone()),
        (Int2, Int4)
        | (Int2 | Int4, Int8)
        | (Int2 | Int4 | Int8, Float4 | Float8)
        | (Float4, Float8) => Ok(arrow::compute::cast(array.as_ref(), &to.arrow())?),
        // Arithmetic that mixes kinds of number makes these two common.
        (Int2 | Int4 | Int8, Type::Numeric(None)) => {
            let wide = apply(array, from, &Int8, zone, explicit)?;
            map::<native::Int8, native::Numeric>(&wide, Numeric::from)
        }
        (Type::Numeric(_), Float8) => {
            map::<native::Numeric, native::Float8>(array, Numeric::to_f64)
        }
        _ => {
            let (base, mut out) = (to.base(), column::Builder::new(to));
            for row in 0..array.len() {
                let mut value = convert(column::get(array.as_ref(), row), from, &base, zone)?;
                if explicit {
                    truncate(&mut value, to);
                }
                out.push(&if value.is_null() { value } else { text::fit(value, to)? });
            }
            Ok(out.finish())
        }
    }
}

fn changes_nothing(from: &Type, to: &Type) -> bool {
    match (from, to) {
        (_, Type::Array(to)) if let Some(from) = from.member() => changes_nothing(from, to),
        (_, Type::Rounded(to, 6)) => *from.unrounded() == **to,
        (Type::Rounded(moment, _), _) if **moment == *to => true,
        (Type::Map(from_key, from), Type::Map(to_key, to)) => {
            changes_nothing(from_key, to_key) && changes_nothing(from, to)
        }
        (Type::Struct(from), Type::Struct(to)) => {
            let same = |(a, b): (&Field, &Field)| a.name == b.name && changes_nothing(&a.ty, &b.ty);
            from.len() == to.len() && from.iter().zip(to.iter()).all(same)
        }
        (Type::Varchar(Some(from)), Type::Varchar(Some(to))) => from <= to,
        (Type::Numeric(Some(from)), Type::Numeric(Some(to))) => from.0 <= to.0 && from.1 == to.1,
        (Type::Numeric(_), Type::Numeric(None))
        | (Type::Jsonb, Type::Json)
        | (Type::Bpchar(_), Type::Bpchar(None))
        | (Type::Oid | Type::Reg(_), Type::Oid | Type::Reg(_) | Type::Int8)
        | (
            Type::Bpchar(_) | Type::Name | Type::Char,
            Type::Text | Type::Varchar(None) | Type::Name,
        )
        | (
            Type::Unknown | Type::Text | Type::Varchar(_) | Type::Json | Type::Jsonb,
            Type::Text | Type::Varchar(None) | Type::Name,
        ) => true,
        _ => from == to,
    }
}

fn map<A: Input, R: Output>(
    array: &ArrayRef,
    body: impl for<'a> Fn(A::Value<'a>) -> R::Value,
) -> Result<ArrayRef> {
    let wrong = || SqlError::internal(format!("a cast of values held as {}", array.data_type()));
    let values: &A::Array = array.as_any().downcast_ref().ok_or_else(wrong)?;
    let mut out = R::builder(values.len());
    for row in 0..values.len() {
        R::push(&mut out, values.is_valid(row).then(|| body(A::get(values, row))));
    }
    Ok(R::finish(out))
}

fn truncate(value: &mut Datum, ty: &Type) {
    match (value, ty) {
        (Datum::Text(string), Type::Varchar(Some(length)) | Type::Bpchar(Some(length))) => {
            if let Some((end, _)) = string.char_indices().nth(*length as usize) {
                string.truncate(end);
            }
        }
        (Datum::Array(elements), Type::Array(ty)) => {
            elements.iter_mut().for_each(|element| truncate(element, ty));
        }
        (Datum::Array(values), Type::Struct(fields)) => {
            for (value, field) in values.iter_mut().zip(fields.iter()) {
                truncate(value, &field.ty);
            }
        }
        // Fitting the map afterwards merges any keys that this has made equal.
        (Datum::Array(entries), Type::Map(keys, values)) => {
            for entry in entries {
                if let Datum::Array(pair) = entry
                    && let [key, value] = pair.as_mut_slice()
                {
                    truncate(key, keys);
                    truncate(value, values);
                }
            }
        }
        _ => {}
    }
}

/// Casts one value to a type with no length or precision.
fn convert(value: Datum, from: &Type, to: &Type, zone: Zone) -> Result<Datum> {
    if value.is_null() || changes_nothing(from, to) {
        return Ok(value);
    }
    match (value, from.unrounded(), to) {
        (Datum::Array(elements), _, Type::Array(to)) => {
            let from = from.member().unwrap_or(from);
            let converted = elements.into_iter().map(|element| convert(element, from, to, zone));
            converted.collect::<Result<_>>().map(Datum::Array)
        }
        (Datum::Array(mut values), Type::Struct(from), Type::Struct(to)) => {
            let converted = to.iter().map(|field| match namesake(field, from) {
                Some(at) => convert(std::mem::take(&mut values[at]), &from[at].ty, &field.ty, zone),
                None => Ok(Datum::Null),
            });
            converted.collect::<Result<_>>().map(Datum::Array)
        }
        (map, Type::Map(from_key, from), Type::Map(to_key, to)) => {
            let converted = map.entries().map(|(key, value)| {
                let key = convert(key.clone(), from_key, to_key, zone)?;
                Ok((key, convert(value.clone(), from, to, zone)?))
            });
            converted.collect::<Result<Vec<_>>>().map(Datum::map)
        }
        (value @ Datum::Array(_), _, Type::Json | Type::Jsonb) => {
            text::parse(&text::to_string(&value, from, zone), to, zone)
        }
        // Unlike its output form, which is one letter.
        (Datum::Bool(value), _, Type::Text | Type::Varchar(_) | Type::Bpchar(_)) => {
            Ok(value.to_string().into())
        }
        (value, _, Type::Text | Type::Varchar(_) | Type::Bpchar(_) | Type::Name) => {
            Ok(text::to_string(&value, from, zone).into())
        }
        (Datum::Text(value), Type::Char, Type::Int4) => {
            Ok(Datum::Int4(catalog::byte_of(&value).cast_signed().into()))
        }
        (Datum::Text(value), Type::Json, Type::Jsonb) => json::normalize(&value).map(Datum::Text),
        (Datum::Text(value), Type::Jsonb, _) if !to.is_nested() => from_jsonb(&value, to, zone),
        (Datum::Text(value), ..) => text::parse(&value, to, zone),

        (Datum::Int4(days), Type::Date, _) => {
            let midnight = i64::from(days).checked_mul(MICROS_PER_DAY);
            let midnight = midnight.and_then(|micros| check_timestamp(micros).ok());
            let message = "date out of range for timestamp";
            let too_far = || SqlError::new(SqlState::DATETIME_FIELD_OVERFLOW, message);
            from_timestamp(midnight.ok_or_else(too_far)?, to, zone)
        }
        (Datum::Int8(local), Type::Timestamp, _) => from_timestamp(local, to, zone),
        (Datum::Int8(at), Type::Timestamptz, _) => from_timestamp(zone.to_local(at)?, to, zone),
        (Datum::Int8(micros), Type::Time, Type::Interval) => {
            Ok(Datum::Interval(Interval { months: 0, days: 0, micros }))
        }
        (Datum::Interval(interval), _, Type::Time) => {
            Ok(Datum::Int8(interval.micros.rem_euclid(MICROS_PER_DAY)))
        }

        (Datum::Bool(value), _, Type::Int4) => Ok(Datum::Int4(value.into())),
        (Datum::Int4(value), _, Type::Bool) => Ok(Datum::Bool(value != 0)),
        // An oid and a narrow integer stand for each other by their bits.
        (Datum::Int8(oid), Type::Oid | Type::Reg(_), Type::Int4) => Ok(Datum::Int4(oid as i32)),
        (narrow @ (Datum::Int2(_) | Datum::Int4(_)), _, Type::Oid | Type::Reg(_)) => {
            Ok(narrow.as_int().map(|value| i64::from(value as u32)).into())
        }
        (Datum::Int2(value), ..) => from_integer(value.into(), to),
        (Datum::Int4(value), ..) => from_integer(value.into(), to),
        (Datum::Int8(value), ..) => from_integer(value, to),
        (Datum::Float4(value), _, Type::Numeric(_)) => Numeric::from_f32(value).map(Datum::Numeric),
        (Datum::Float4(value), ..) => from_float(value.into(), to),
        (Datum::Float8(value), ..) => from_float(value, to),
        (Datum::Numeric(value), ..) => from_numeric(value, to),
        _ => Err(no_cast(to)),
    }
}

pub fn from_timestamp(local: i64, to: &Type, zone: Zone) -> Result<Datum> {
    match to {
        Type::Date => check_date(local.div_euclid(MICROS_PER_DAY)).map(Datum::Int4),
        Type::Time => Ok(Datum::Int8(local.rem_euclid(MICROS_PER_DAY))),
        Type::Timestamp => check_timestamp(local).map(Datum::Int8),
        Type::Timestamptz => check_timestamp(zone.to_instant(local)?).map(Datum::Int8),
        _ => Err(no_cast(to)),
    }
}

fn from_integer(value: i64, to: &Type) -> Result<Datum> {
    match to {
        Type::Int2 => value.try_into().map(Datum::Int2).map_err(|_| SqlError::out_of_range(to)),
        Type::Int4 => value.try_into().map(Datum::Int4).map_err(|_| SqlError::out_of_range(to)),
        Type::Int8 => Ok(Datum::Int8(value)),
        Type::Oid | Type::Reg(_) => u32::try_from(value)
            .map(|_| Datum::Int8(value))
            .map_err(|_| SqlError::out_of_range("OID")),
        Type::Char => {
            let byte = i8::try_from(value).map_err(|_| SqlError::out_of_range(to))?;
            Ok(catalog::char_of(byte.cast_unsigned()))
        }
        Type::Float4 => Ok(Datum::Float4(value as f32)),
        Type::Float8 => Ok(Datum::Float8(value as f64)),
        Type::Numeric(_) => Ok(Datum::Numeric(value.into())),
        _ => Err(no_cast(to)),
    }
}

fn from_float(value: f64, to: &Type) -> Result<Datum> {
    let out_of_range = |which: &str| {
        SqlError::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, format!("value out of range: {which}"))
    };
    match to {
        Type::Float8 => Ok(Datum::Float8(value)),
        Type::Float4 => match value as f32 {
            narrow if narrow.is_infinite() && value.is_finite() => Err(out_of_range("overflow")),
            narrow if narrow == 0.0 && value != 0.0 => Err(out_of_range("underflow")),
            narrow => Ok(Datum::Float4(narrow)),
        },
        Type::Numeric(_) => Numeric::from_f64(value).map(Datum::Numeric),
        _ => {
            let whole: Option<i64> = num_traits::cast(value.round_ties_even());
            from_integer(whole.ok_or_else(|| SqlError::out_of_range(to))?, to)
        }
    }
}

fn from_numeric(value: Numeric, to: &Type) -> Result<Datum> {
    match to {
        Type::Numeric(_) => Ok(Datum::Numeric(value)),
        Type::Float4 => value.to_f32().map(Datum::Float4),
        Type::Float8 => Ok(Datum::Float8(value.to_f64())),
        _ => from_integer(value.to_i64().ok_or_else(|| SqlError::out_of_range(to))?, to),
    }
}

fn from_jsonb(value: &str, to: &Type, zone: Zone) -> Result<Datum> {
    let kind = match value.bytes().next() {
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b'"') => "string",
        Some(b'n') => "null",
        Some(b't' | b'f') => "boolean",
        _ => "numeric",
    };
    match (kind, to) {
        ("boolean", Type::Bool) => Ok(Datum::Bool(value == "true")),
        // Not by way of `Numeric`, which holds less than a float does.
        ("numeric", Type::Float4 | Type::Float8) => text::parse(value, to, zone),
        ("numeric", _) if *to != Type::Bool => from_numeric(value.parse()?, to),
        _ => Err(SqlError::invalid_parameter(format!("cannot cast jsonb {kind} to type {to}"))),
    }
}

fn no_cast(to: &Type) -> SqlError {
    SqlError::internal(format!("a cast to {to} that no context allows"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn structure(fields: &[(&str, Type)]) -> Type {
        Type::structure(fields.iter().map(|(name, ty)| Field::new(*name, ty.clone())).collect())
    }

    #[test]
    fn nested_values_are_cast_member_by_member() {
        use Context::{Assignment, Explicit, Implicit};
        use Type::{Int4, Int8, Jsonb, Text};

        let (narrow, wide) = (structure(&[("a", Int4)]), structure(&[("b", Text), ("a", Int8)]));
        let (words, short) = (Type::map(Text, Int4), Type::map(Type::Varchar(Some(1)), Int4));
        let cases = [
            (&narrow, r#"{"a":1}"#, &wide, r#"{"b":null,"a":1}"#, Implicit),
            (&wide, r#"{"b":"x","a":1}"#, &narrow, r#"{"a":1}"#, Explicit),
            (&wide, r#"{"b":"x","a":1}"#, &Jsonb, r#"{"a": 1, "b": "x"}"#, Assignment),
            (&Jsonb, r#"{"a": 1}"#, &narrow, r#"{"a":1}"#, Assignment),
            (&words, r#"{"10":1,"9":2}"#, &Type::map(Int4, Int8), r#"{"9":2,"10":1}"#, Explicit),
            (&words, r#"{"ab":1,"ac":2}"#, &short, r#"{"a":2}"#, Implicit),
            (&words, r#"{"a": 1}"#, &Text, r#"{"a":1}"#, Assignment),
        ];
        for (from, given, to, expected, needed) in cases {
            let zone = Zone::default();
            let array = column::build(from, [&text::parse(given, from, zone).unwrap()]);
            let cast = column::get(&apply(&array, from, to, zone, true).unwrap(), 0);
            assert_eq!(text::to_string(&cast, to, zone), expected);
            assert_eq!(context(from, to), Some(needed), "{from} to {to}");
        }
        assert_eq!(context(&narrow, &structure(&[("a", Type::Date)])), None);
        assert_eq!(context(&narrow, &words), None);
    }
}
