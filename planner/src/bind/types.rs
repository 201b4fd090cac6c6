//! Type names.

use sqlparser::ast::{ArrayElemTypeDef, CharacterLength, DataType, ExactNumberInfo, TimezoneInfo};
use weir_types::{Result, SqlError, SqlState, Type};

use crate::parse::Name;

const MAX_PRECISION: u64 = 38;
const MAX_LENGTH: u64 = 10 << 20;

pub fn resolve(written: &DataType) -> Result<Type> {
    use DataType as T;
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
        T::Varchar(length) | T::CharacterVarying(length) | T::CharVarying(length) => match length {
            None => Type::Varchar(None),
            Some(CharacterLength::IntegerLength {
                length: length @ 1..=MAX_LENGTH,
                unit: None,
            }) => Type::Varchar(Some(*length as u32)),
            Some(_) => {
                return Err(SqlError::invalid_parameter(format!(
                    "length for type varchar must be from 1 to {MAX_LENGTH}"
                )));
            }
        },
        T::Char(_) | T::Character(_) => {
            return Err(SqlError::unsupported("the blank-padded type character")
                .with_hint("Use varchar or text."));
        }
        T::Bytea | T::Bytes(None) => Type::Bytea,
        T::Date => Type::Date,
        T::Time(None | Some(6), TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => Type::Time,
        T::Timestamp(None | Some(6), TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
            Type::Timestamp
        }
        T::Timestamp(None | Some(6), _) => Type::Timestamptz,
        T::Interval { fields: None, precision: None | Some(6) } => Type::Interval,
        T::Uuid => Type::Uuid,
        T::JSON => Type::Json,
        T::JSONB => Type::Jsonb,
        T::Array(
            ArrayElemTypeDef::SquareBracket(element, _) | ArrayElemTypeDef::AngleBracket(element),
        ) => array_of(resolve(element)?)?,
        T::Custom(name, modifiers) => {
            let name = Name::of_object(name);
            let builtin =
                modifiers.is_empty() && (name.parts.len() == 1 || name.parts[0] == "pg_catalog");
            match Type::from_short_name(name.last()).filter(|ty| builtin && *ty != Type::Unknown) {
                Some(ty) => ty,
                None if name.last().ends_with("serial") => {
                    return Err(name.blame(SqlError::unsupported("a serial column")));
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
        Type::Array(_) => Err(SqlError::unsupported("an array of more than one dimension")),
        element => Ok(Type::array(element)),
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
