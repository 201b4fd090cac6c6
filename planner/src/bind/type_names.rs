//! The built-in types by their names in `pg_type`, which sqlparser leaves to be looked up.

use sqlparser::ast::{CharacterLength, DataType, ExactNumberInfo, TimezoneInfo};
use weir_types::{Result, SqlError, Type};

use crate::parse::Name;

/// The type that a name stands for, before its modifiers.
pub fn built_in(name: &Name) -> Option<Type> {
    let last = name.last();
    match name.parts.iter().nth_back(1).map(String::as_str) {
        Some("information_schema") => match last {
            "sql_identifier" => Some(Type::Name),
            "character_data" => Some(Type::Varchar(None)),
            "cardinal_number" => Some(Type::Int4),
            "yes_or_no" => Some(Type::Varchar(Some(3))),
            "time_stamp" => Some(Type::Timestamptz.rounded(Some(2))),
            _ => None,
        },
        None | Some("pg_catalog") => {
            let scalar = |name| Type::from_short_name(name).filter(|ty| *ty != Type::Unknown);
            last.strip_prefix('_').map_or(scalar(last), |name| scalar(name).map(Type::array))
        }
        Some(_) => None,
    }
}

/// How the standard writes a built-in type with these modifiers.
pub fn modified(ty: &Type, modifiers: &[String]) -> Result<DataType> {
    let numbers: Option<Vec<u32>> = modifiers.iter().map(|number| number.parse().ok()).collect();
    let length = |length: u32| CharacterLength::IntegerLength { length: length.into(), unit: None };
    Ok(match (ty, numbers.as_deref()) {
        (Type::Varchar(None), Some(&[n])) => DataType::Varchar(Some(length(n))),
        (Type::Bpchar(_), Some(&[n])) => DataType::Char(Some(length(n))),
        (Type::Numeric(_), Some(&[n])) => DataType::Numeric(ExactNumberInfo::Precision(n.into())),
        (Type::Numeric(_), Some(&[n, scale])) => {
            DataType::Numeric(ExactNumberInfo::PrecisionAndScale(n.into(), scale.into()))
        }
        (Type::Time, Some(&[n])) => DataType::Time(Some(n.into()), TimezoneInfo::None),
        (Type::Timestamp, Some(&[n])) => DataType::Timestamp(Some(n.into()), TimezoneInfo::None),
        (Type::Timestamptz, Some(&[n])) => DataType::Timestamp(Some(n.into()), TimezoneInfo::Tz),
        _ => {
            let name = ty.short_name();
            return Err(SqlError::syntax(format!("invalid type modifier for type \"{name}\"")));
        }
    })
}
