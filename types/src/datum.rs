//! One value outside an array.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::{Interval, Numeric, Type, json};

/// A value in its physical form: a date is an `Int4`, a time or timestamp an `Int8`, JSON is
/// `Text`, a uuid `Bytes`, a struct an `Array` of its fields and a [map](Self::map) an `Array` of
/// its entries. Its [`Type`] says which.
///
/// `Eq` and `Ord` tell spellings apart (`1.0` is below `1.00`) and put NULL last, as stored keys
/// do. For SQL's equality, compare [`canonical`](Self::canonical) values.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Datum {
    #[default]
    Null,
    Bool(bool),
    Int2(i16),
    Int4(i32),
    Int8(i64),
    Float4(#[serde(with = "float4_bits")] f32),
    Float8(#[serde(with = "float8_bits")] f64),
    Numeric(Numeric),
    Text(String),
    Bytes(Vec<u8>),
    Interval(Interval),
    Array(Vec<Datum>),
}

impl Datum {
    /// A map: `[key, value]` entries in the order of their keys. The last value for a key wins.
    pub fn map(entries: impl IntoIterator<Item = (Datum, Datum)>) -> Datum {
        let mut sorted: BTreeMap<Datum, Datum> = BTreeMap::new();
        sorted.extend(entries);
        Datum::Array(sorted.into_iter().map(|(key, value)| vec![key, value].into()).collect())
    }

    /// A map's keys and values. NULL has none.
    pub fn entries(&self) -> impl Iterator<Item = (&Datum, &Datum)> {
        self.as_array().unwrap_or_default().iter().filter_map(|entry| match entry.as_array()? {
            [key, value] => Some((key, value)),
            _ => None,
        })
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Datum::Null)
    }

    pub fn as_bool(&self) -> Option<bool> {
        match self {
            Datum::Bool(value) => Some(*value),
            _ => None,
        }
    }

    /// An integer of any width.
    pub fn as_int(&self) -> Option<i64> {
        match self {
            Datum::Int2(value) => Some(i64::from(*value)),
            Datum::Int4(value) => Some(i64::from(*value)),
            Datum::Int8(value) => Some(*value),
            _ => None,
        }
    }

    /// A float of either width.
    pub fn as_float(&self) -> Option<f64> {
        match self {
            Datum::Float4(value) => Some(f64::from(*value)),
            Datum::Float8(value) => Some(*value),
            _ => None,
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        match self {
            Datum::Text(value) => Some(value),
            _ => None,
        }
    }

    pub fn as_array(&self) -> Option<&[Datum]> {
        match self {
            Datum::Array(elements) => Some(elements),
            _ => None,
        }
    }

    /// The one spelling that stands for all values equal to this one.
    pub fn canonical(&self, ty: &Type) -> Datum {
        match (self, ty) {
            (Datum::Float4(value), _) if value.is_nan() => Datum::Float4(f32::NAN),
            (Datum::Float8(value), _) if value.is_nan() => Datum::Float8(f64::NAN),
            (Datum::Float4(value), _) => Datum::Float4(value + 0.0),
            (Datum::Float8(value), _) => Datum::Float8(value + 0.0),
            (Datum::Numeric(value), _) => Datum::Numeric(value.trim_scale()),
            (Datum::Interval(value), _) => Datum::Interval(value.canonical()),
            (Datum::Text(value), Type::Jsonb) => Datum::Text(json::canonical(value)),
            (Datum::Array(elements), Type::Array(ty)) => {
                Datum::Array(elements.iter().map(|element| element.canonical(ty)).collect())
            }
            (Datum::Array(values), Type::Struct(fields)) => {
                let members = values.iter().zip(fields.iter());
                Datum::Array(members.map(|(value, field)| value.canonical(&field.ty)).collect())
            }
            (Datum::Array(_), Type::Map(keys, values)) => Datum::map(
                self.entries().map(|(key, value)| (key.canonical(keys), value.canonical(values))),
            ),
            _ => self.clone(),
        }
    }

    /// Roughly the bytes that the value holds on the heap.
    pub fn heap_size(&self) -> usize {
        match self {
            Datum::Text(text) => text.len(),
            Datum::Bytes(bytes) => bytes.len(),
            Datum::Array(elements) => {
                elements.iter().map(|element| size_of::<Datum>() + element.heap_size()).sum()
            }
            _ => 0,
        }
    }

    fn rank(&self) -> u8 {
        match self {
            Datum::Bool(_) => 0,
            Datum::Int2(_) => 1,
            Datum::Int4(_) => 2,
            Datum::Int8(_) => 3,
            Datum::Float4(_) => 4,
            Datum::Float8(_) => 5,
            Datum::Numeric(_) => 6,
            Datum::Text(_) => 7,
            Datum::Bytes(_) => 8,
            Datum::Interval(_) => 9,
            Datum::Array(_) => 10,
            Datum::Null => 11,
        }
    }
}

impl Ord for Datum {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Datum::Bool(a), Datum::Bool(b)) => a.cmp(b),
            (Datum::Int2(a), Datum::Int2(b)) => a.cmp(b),
            (Datum::Int4(a), Datum::Int4(b)) => a.cmp(b),
            (Datum::Int8(a), Datum::Int8(b)) => a.cmp(b),
            (Datum::Float4(a), Datum::Float4(b)) => a.total_cmp(b),
            (Datum::Float8(a), Datum::Float8(b)) => a.total_cmp(b),
            (Datum::Numeric(a), Datum::Numeric(b)) => a.to_bytes().cmp(&b.to_bytes()),
            (Datum::Text(a), Datum::Text(b)) => a.cmp(b),
            (Datum::Bytes(a), Datum::Bytes(b)) => a.cmp(b),
            (Datum::Interval(a), Datum::Interval(b)) => a.to_bytes().cmp(&b.to_bytes()),
            (Datum::Array(a), Datum::Array(b)) => a.cmp(b),
            // An aggregate may have stored one before its column was widened.
            _ if let Some((a, b)) = self.as_int().zip(other.as_int()) => a.cmp(&b),
            _ => self.rank().cmp(&other.rank()),
        }
    }
}

impl PartialOrd for Datum {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Datum {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Datum {}

impl Hash for Datum {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Datum::Null => state.write_u8(0),
            Datum::Bool(value) => value.hash(state),
            Datum::Int2(_) | Datum::Int4(_) | Datum::Int8(_) => self.as_int().hash(state),
            Datum::Float4(value) => value.to_bits().hash(state),
            Datum::Float8(value) => value.to_bits().hash(state),
            Datum::Numeric(value) => value.to_bytes().hash(state),
            Datum::Text(value) => value.hash(state),
            Datum::Bytes(value) => value.hash(state),
            Datum::Interval(value) => value.to_bytes().hash(state),
            Datum::Array(elements) => elements.hash(state),
        }
    }
}

impl<T: Into<Datum>> From<Option<T>> for Datum {
    fn from(value: Option<T>) -> Self {
        value.map_or(Datum::Null, Into::into)
    }
}

macro_rules! datum_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Datum {
            fn from(value: $source) -> Self {
                Datum::$variant(value.into())
            }
        }
    )*};
}

datum_from!(
    bool => Bool, i16 => Int2, i32 => Int4, i64 => Int8, f32 => Float4, f64 => Float8,
    Numeric => Numeric, Interval => Interval, String => Text, &str => Text, Vec<Datum> => Array
);

/// Floats are stored by their bits, since JSON has no NaN or infinity.
macro_rules! float_bits {
    ($module:ident, $float:ty) => {
        mod $module {
            use serde::{Deserialize, Deserializer, Serialize, Serializer};

            pub fn serialize<S: Serializer>(value: &$float, to: S) -> Result<S::Ok, S::Error> {
                value.to_bits().serialize(to)
            }

            pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<$float, D::Error> {
                Deserialize::deserialize(from).map(<$float>::from_bits)
            }
        }
    };
}

float_bits!(float4_bits, f32);
float_bits!(float8_bits, f64);
