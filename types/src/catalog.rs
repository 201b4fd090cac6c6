//! The types that PostgreSQL's catalog is made of, and what it calls each type.

use serde::{Deserialize, Serialize};

use crate::{Datum, Result, SqlError, SqlState, Type, Zone, text};

/// What kind of object an oid is shown as the name of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Reg {
    Class,
    Type,
    Proc,
    Namespace,
    Role,
}

pub(crate) const VOID: u32 = 2278;
/// The types that the catalog mentions, and of which Weir has no values.
const PSEUDO: [(u32, &str); 7] = [
    (2249, "record"),
    (2275, "cstring"),
    (2276, "\"any\""),
    (2277, "anyarray"),
    (VOID, "void"),
    (2281, "internal"),
    (2283, "anyelement"),
];

impl Type {
    /// As `format_type` gives it. No modifier at all differs from -1, which says there is none.
    pub fn name_of(oid: u32, modifier: Option<i32>) -> Option<String> {
        if let Some((_, name)) = PSEUDO.into_iter().find(|pseudo| pseudo.0 == oid) {
            return Some(name.to_owned());
        }
        let ty = Type::from_oid(oid)?;
        let scalar = ty.element().unwrap_or(&ty);
        let name = match (scalar, modifier) {
            (Type::Varchar(_) | Type::Bpchar(_), Some(length @ 5..)) => {
                format!("{scalar}({})", length - 4)
            }
            // A bare `character` would be read back as `character(1)`.
            (Type::Bpchar(_), Some(..0)) => "bpchar".to_owned(),
            (Type::Numeric(_), Some(both @ 4..)) => {
                format!("numeric({},{})", (both - 4) >> 16, (both - 4) & 0xffff)
            }
            (Type::Time | Type::Timestamp | Type::Timestamptz, Some(digits @ 0..)) => {
                with_digits(scalar, digits)
            }
            _ => scalar.to_string(),
        };
        Some(if ty.element().is_some() { name + "[]" } else { name })
    }

    /// The oid of a type that can be named, but has no values.
    pub fn pseudo_oid(name: &str) -> Option<u32> {
        let mut known = PSEUDO.into_iter().chain([(Type::Unknown.oid(), "unknown")]);
        known.find(|pseudo| pseudo.1 == name).map(|pseudo| pseudo.0)
    }
}

/// The name of a time or timestamp type that keeps so many digits of a second.
pub(crate) fn with_digits(ty: &Type, digits: i32) -> String {
    ty.to_string().replacen(' ', &format!("({digits}) "), 1)
}

/// A negative number stands for the oid with the same bits.
pub(crate) fn parse_oid(written: &str, ty: &Type) -> Result<Datum> {
    let number = text::parse_int::<i64>(written, ty)?;
    let oid = u32::try_from(number).or_else(|_| i32::try_from(number).map(i32::cast_unsigned));
    oid.map(|oid| Datum::Int8(oid.into())).map_err(|_| {
        let message = format!("value \"{written}\" is out of range for type {ty}");
        SqlError::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message)
    })
}

pub(crate) fn parse_vector(written: &str, ty: &Type) -> Result<Datum> {
    let numbers = written.split_ascii_whitespace();
    text::check_size(numbers.clone().count() * size_of::<Datum>())?;
    let numbers = numbers.map(|number| text::parse(number, ty, Zone::default()));
    numbers.collect::<Result<_>>().map(Datum::Array)
}

/// A `"char"`, which is held as its text: nothing for 0, and octal beyond ASCII.
pub fn char_of(byte: u8) -> Datum {
    Datum::Text(match byte {
        0 => String::new(),
        1..0x80 => char::from(byte).to_string(),
        _ => format!("\\{byte:o}"),
    })
}

/// The `"char"` that a text stands for.
pub fn byte_of(written: &str) -> u8 {
    let octal = written.strip_prefix('\\').filter(|digits| digits.len() == 3);
    let escaped = octal.and_then(|digits| u8::from_str_radix(digits, 8).ok());
    escaped.or(written.bytes().next()).unwrap_or(0)
}
