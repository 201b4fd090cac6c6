//! Type names.

use itertools::Itertools;
use sqlparser::ast::{ArrayElemTypeDef, CharacterLength, DataType, ExactNumberInfo, TimezoneInfo};
use weir_types::{Field, Reg, Result, SqlError, SqlState, Type};

use super::schema::find_alias;
use super::type_names::{built_in, modified};
use crate::catalog::Catalog;
use crate::parse::{Name, fold};

const MAX_PRECISION: u64 = 38;
const MAX_LENGTH: u64 = 10 << 20;
/// How deep a type may nest, and of how many types it may be made.
const MAX_NESTING: usize = 24;
const MAX_MEMBERS: usize = 10_000;

pub fn resolve(written: &DataType, catalog: &Catalog) -> Result<Type> {
    use DataType as T;
    // Between ksqlDB's angle brackets, VARCHAR is its name for STRING.
    let member = |written: &DataType| {
        resolve(written, catalog).map(|ty| if ty == Type::Varchar(None) { Type::Text } else { ty })
    };
    Ok(match written {
        T::Bool | T::Boolean => Type::Bool,
        T::SmallInt(None) | T::Int2(None) => Type::Int2,
        T::Int(None) | T::Integer(None) | T::Int4(None) => Type::Int4,
        T::BigInt(None) | T::Int8(None) => Type::Int8,
        T::Real | T::Float4 | T::Float(ExactNumberInfo::Precision(1..=24)) => Type::Float4,
        T::DoublePrecision | T::Float8 | T::Double(ExactNumberInfo::None) => Type::Float8,
        T::Float(ExactNumberInfo::None | ExactNumberInfo::Precision(25..=53)) => Type::Float8,
        T::Numeric(info) | T::Decimal(info) | T::Dec(info) => numeric(info)?,
        T::Text | T::String(None) => Type::Text,
        T::Varchar(length) | T::CharacterVarying(length) | T::CharVarying(length) => {
            Type::Varchar(characters(length, "varchar")?)
        }
        T::Char(length) | T::Character(length) => {
            Type::Bpchar(characters(length, "char")?.or(Some(1)))
        }
        T::Regclass => Type::Reg(Reg::Class),
        T::Bytea | T::Bytes(None) => Type::Bytea,
        T::Date => Type::Date,
        T::Time(digits, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
            Type::Time.rounded(*digits)
        }
        T::Timestamp(digits, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
            Type::Timestamp.rounded(*digits)
        }
        T::Timestamp(digits, _) => Type::Timestamptz.rounded(*digits),
        T::Interval { fields: None, precision: None | Some(6) } => Type::Interval,
        T::Uuid => Type::Uuid,
        T::JSON => Type::Json,
        T::JSONB => Type::Jsonb,
        T::Array(ArrayElemTypeDef::SquareBracket(element, _)) => {
            bounded(array_of(resolve(element, catalog)?)?)?
        }
        T::Array(ArrayElemTypeDef::AngleBracket(element)) => {
            bounded(Type::array(member(element)?))?
        }
        T::Map(key, value) => bounded(Type::map(member(key)?, member(value)?))?,
        T::Struct(fields, _) => {
            let unnamed = || SqlError::syntax("a struct's field needs a name");
            let fields = fields.iter().map(|field| {
                let name = fold(field.field_name.as_ref().ok_or_else(unnamed)?);
                Ok(Field::new(name, member(&field.field_type)?))
            });
            struct_of(fields.collect::<Result<_>>()?)?
        }
        T::Custom(name, modifiers) if let Some(ty) = built_in(&Name::of_object(name)) => {
            if modifiers.is_empty() {
                ty
            } else {
                resolve(&modified(&ty, modifiers)?, catalog)?
            }
        }
        T::Custom(name, modifiers) => {
            let name = Name::of_object(name);
            let created = modifiers.is_empty() && find_alias(&name, catalog).is_some();
            let found = catalog.type_named(name.last()).filter(|_| created).cloned();
            match found {
                Some(ty) => ty,
                None if name.last().ends_with("serial") => {
                    let hint = "Elsewhere, use an integer with a DEFAULT that calls nextval.";
                    let error = SqlError::unsupported("serial, other than in a new plain table,");
                    return Err(name.blame(error.with_hint(hint)));
                }
                None => {
                    return Err(name.blame(SqlError::new(
                        SqlState::UNDEFINED_OBJECT,
                        format!("type \"{name}\" does not exist"),
                    )));
                }
            }
        }
        other => {
            return Err(SqlError::unsupported(format!(
                "type {}",
                other.to_string().to_lowercase()
            )));
        }
    })
}

pub fn array_of(element: Type) -> Result<Type> {
    match element {
        Type::Array(_) => Err(SqlError::unsupported("an array of more than one dimension")
            .with_hint("An array of arrays has a type such as ARRAY<ARRAY<integer>>.")),
        element => Ok(Type::array(element)),
    }
}

pub fn struct_of(fields: Vec<Field>) -> Result<Type> {
    if let Some(name) = fields.iter().map(|field| &field.name).duplicates().next() {
        let message = format!("field \"{name}\" specified more than once");
        return Err(SqlError::new(SqlState::DUPLICATE_COLUMN, message));
    }
    bounded(Type::structure(fields))
}

/// Types share their members, so each step of a statement could otherwise double one.
pub fn bounded(ty: Type) -> Result<Type> {
    let (mut pending, mut members) = (vec![(&ty, 0)], 0);
    while let Some((next, depth)) = pending.pop() {
        members += 1;
        if depth > MAX_NESTING || members > MAX_MEMBERS {
            let hint =
                format!("A type may nest {MAX_NESTING} deep and have {MAX_MEMBERS} members.");
            let error = SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "the type is too complex");
            return Err(error.with_hint(hint));
        }
        match next {
            Type::Array(element) => pending.push((&**element, depth + 1)),
            Type::Map(key, value) => pending.extend([(&**key, depth + 1), (&**value, depth + 1)]),
            Type::Struct(fields) => {
                pending.extend(fields.iter().map(|field| (&field.ty, depth + 1)))
            }
            _ => {}
        }
    }
    Ok(ty)
}

fn characters(length: &Option<CharacterLength>, ty: &str) -> Result<Option<u32>> {
    match length {
        None => Ok(None),
        Some(CharacterLength::IntegerLength { length: length @ 1..=MAX_LENGTH, unit: None }) => {
            Ok(Some(*length as u32))
        }
        Some(_) => Err(SqlError::invalid_parameter(format!(
            "length for type {ty} must be from 1 to {MAX_LENGTH}"
        ))),
    }
}

fn numeric(info: &ExactNumberInfo) -> Result<Type> {
    let (precision, scale) = match *info {
        ExactNumberInfo::None => return Ok(Type::NUMERIC),
        ExactNumberInfo::Precision(precision) => (precision, 0),
        ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale),
    };
    if !(1..=MAX_PRECISION).contains(&precision) || !(0..=MAX_PRECISION as i64).contains(&scale) {
        let error = SqlError::invalid_parameter(format!(
            "numeric({precision},{scale}) is not a valid type"
        ));
        return Err(error.with_hint(format!(
            "The precision is from 1 to {MAX_PRECISION}, and the scale from 0."
        )));
    }
    Ok(Type::Numeric(Some((precision as u8, scale as u8))))
}
