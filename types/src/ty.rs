//! The SQL types, their PostgreSQL identities and their Arrow forms.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use crate::catalog::{VOID, with_digits};
use crate::{Dialect, Interval, Numeric, Reg, column};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Type {
    /// A quoted literal, NULL or parameter whose context has yet to give it a type.
    Unknown,
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    /// With a precision and scale, every value has exactly that scale.
    Numeric(Option<(u8, u8)>),
    Text,
    Varchar(Option<u32>),
    Bytea,
    /// Days since 1970-01-01.
    Date,
    /// Microseconds since midnight.
    Time,
    /// Microseconds since 1970-01-01 00:00, on no zone's clock.
    Timestamp,
    /// Microseconds since 1970-01-01 00:00 UTC.
    Timestamptz,
    Interval,
    Uuid,
    /// The text as it was written.
    Json,
    /// The text as PostgreSQL would print it.
    Jsonb,
    /// Counted from 1. The elements of an array of arrays may differ in length.
    Array(Arc<Type>),
    /// Perhaps with no fields.
    Struct(Arc<[Field]>),
    /// The types of its keys and of its values.
    Map(Arc<Type>, Arc<Type>),
    /// `character(n)`. It is held without its trailing blanks, and padded when it is shown.
    Bpchar(Option<u32>),
    /// A time or timestamp type whose values have at most so many digits of a second.
    Rounded(Arc<Type>, u8),
    /// 32 bits with no sign, held as a bigint.
    Oid,
    /// An oid that is shown as its object's name. In a query's result, a value may be the pair of
    /// the two.
    Reg(Reg),
    /// Text of any length, as Weir doesn't shorten names.
    Name,
    /// `"char"`: one byte, held as its text.
    Char,
    /// Like the next, an array that is counted from 0 and written with spaces.
    Int2Vector,
    OidVector,
}

/// PostgreSQL's type categories, which steer implicit conversion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    Unknown,
    Boolean,
    Number,
    String,
    DateTime,
    Timespan,
    Array,
    Other,
}

/// A named column, or a member of a struct.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub ty: Type,
}

impl Field {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty }
    }
}

/// Each scalar type with its name in `pg_type`, its oid and its array's oid.
static SCALARS: [(Type, &str, u32, u32); 30] = [
    (Type::Bool, "bool", 16, 1000),
    (Type::Int2, "int2", 21, 1005),
    (Type::Int4, "int4", 23, 1007),
    (Type::Int8, "int8", 20, 1016),
    (Type::Float4, "float4", 700, 1021),
    (Type::Float8, "float8", 701, 1022),
    (Type::NUMERIC, "numeric", 1700, 1231),
    (Type::Text, "text", 25, 1009),
    (Type::Varchar(None), "varchar", 1043, 1015),
    (Type::Bytea, "bytea", 17, 1001),
    (Type::Date, "date", 1082, 1182),
    (Type::Time, "time", 1083, 1183),
    (Type::Timestamp, "timestamp", 1114, 1115),
    (Type::Timestamptz, "timestamptz", 1184, 1185),
    (Type::Interval, "interval", 1186, 1187),
    (Type::Uuid, "uuid", 2950, 2951),
    (Type::Json, "json", 114, 199),
    (Type::Jsonb, "jsonb", 3802, 3807),
    (Type::Bpchar(None), "bpchar", 1042, 1014),
    (Type::Oid, "oid", 26, 1028),
    (Type::Name, "name", 19, 1003),
    (Type::Char, "char", 18, 1002),
    (Type::Int2Vector, "int2vector", 22, 1006),
    (Type::OidVector, "oidvector", 30, 1013),
    (Type::Reg(Reg::Class), "regclass", 2205, 2210),
    (Type::Reg(Reg::Type), "regtype", 2206, 2211),
    (Type::Reg(Reg::Proc), "regproc", 24, 1008),
    (Type::Reg(Reg::Namespace), "regnamespace", 4089, 4090),
    (Type::Reg(Reg::Role), "regrole", 4096, 4097),
    (Type::Unknown, "unknown", 705, 1009),
];

impl Type {
    pub const NUMERIC: Type = Type::Numeric(None);

    pub fn array(element: Type) -> Type {
        Type::Array(Arc::new(element))
    }

    pub fn structure(fields: Vec<Field>) -> Type {
        Type::Struct(fields.into())
    }

    pub fn map(key: Type, value: Type) -> Type {
        Type::Map(Arc::new(key), Arc::new(value))
    }

    pub fn element(&self) -> Option<&Type> {
        match self {
            Type::Array(element) => Some(element),
            _ => None,
        }
    }

    pub fn is_vector(&self) -> bool {
        matches!(self, Type::Int2Vector | Type::OidVector)
    }

    /// The element of an array, or of a vector.
    pub fn member(&self) -> Option<&Type> {
        static INT2: Type = Type::Int2;
        static OID: Type = Type::Oid;
        match self {
            Type::Int2Vector => Some(&INT2),
            Type::OidVector => Some(&OID),
            other => other.element(),
        }
    }

    /// A time or timestamp type with so many digits of a second, if that is given.
    pub fn rounded(self, digits: Option<u64>) -> Type {
        match digits {
            Some(digits) => Type::Rounded(Arc::new(self), digits.min(6) as u8),
            None => self,
        }
    }

    pub fn unrounded(&self) -> &Type {
        match self {
            Type::Rounded(ty, _) => ty,
            other => other,
        }
    }

    /// Whether this is an array, a struct or a map.
    pub fn is_nested(&self) -> bool {
        matches!(self, Type::Array(_) | Type::Struct(_) | Type::Map(..))
    }

    /// Whether this is a nested type that PostgreSQL lacks, which clients see as `jsonb`.
    pub fn is_document(&self) -> bool {
        self.element().unwrap_or(self).is_nested()
    }

    /// Whether `test` holds of this type, or of one at any depth inside it.
    pub fn any(&self, test: &impl Fn(&Type) -> bool) -> bool {
        test(self)
            || match self {
                Type::Array(inner) | Type::Rounded(inner, _) => inner.any(test),
                Type::Struct(fields) => fields.iter().any(|field| field.ty.any(test)),
                Type::Map(key, value) => key.any(test) || value.any(test),
                _ => false,
            }
    }

    /// The type with its structs' fields named as a dialect shows them.
    pub fn spelled(&self, dialect: Dialect) -> Type {
        let spell =
            |field: &Field| Field::new(dialect.spell(&field.name), field.ty.spelled(dialect));
        match self {
            Type::Array(element) => Type::array(element.spelled(dialect)),
            Type::Struct(fields) => Type::Struct(fields.iter().map(spell).collect()),
            Type::Map(key, value) => Type::map(key.spelled(dialect), value.spelled(dialect)),
            other => other.clone(),
        }
    }

    /// The type without its length, precision or scale.
    pub fn base(&self) -> Type {
        match self {
            Type::Numeric(_) => Type::NUMERIC,
            Type::Varchar(_) => Type::Varchar(None),
            Type::Bpchar(_) => Type::Bpchar(None),
            Type::Rounded(ty, _) => ty.base(),
            Type::Array(element) => Type::array(element.base()),
            Type::Struct(fields) => Type::Struct(
                fields.iter().map(|field| Field::new(&field.name, field.ty.base())).collect(),
            ),
            Type::Map(key, value) => Type::map(key.base(), value.base()),
            other => other.clone(),
        }
    }

    fn identity(&self) -> (&'static str, u32, u32) {
        if self.is_document() {
            return Type::Jsonb.identity();
        }
        let scalar = self.element().unwrap_or(self).base();
        let known = SCALARS.iter().find(|(ty, ..)| *ty == scalar);
        known.map_or(("unknown", 705, 1009), |&(_, name, oid, array)| (name, oid, array))
    }

    /// The name in `pg_type`, of the element if this is an array.
    pub fn short_name(&self) -> &'static str {
        self.identity().0
    }

    pub fn from_short_name(name: &str) -> Option<Type> {
        SCALARS.iter().find(|entry| entry.1 == name).map(|entry| entry.0.clone())
    }

    pub fn oid(&self) -> u32 {
        let (_, scalar, array) = self.identity();
        if self.element().is_some() && !self.is_document() { array } else { scalar }
    }

    /// The oid of an array of this type.
    pub fn array_oid(&self) -> u32 {
        self.identity().2
    }

    /// Each scalar type that a value can have.
    pub fn all() -> impl Iterator<Item = Type> {
        SCALARS.iter().map(|entry| entry.0.clone()).filter(|ty| *ty != Type::Unknown)
    }

    /// JDBC declares a parameter `void` when it has no type for it.
    pub fn from_oid(oid: u32) -> Option<Type> {
        SCALARS.iter().find_map(|(ty, _, scalar, array)| match oid {
            VOID => Some(Type::Unknown),
            _ if oid == *scalar => Some(ty.clone()),
            _ if oid == *array => Some(Type::array(ty.clone())),
            _ => None,
        })
    }

    /// PostgreSQL's `typlen`: the bytes of a value, or -1 if they vary.
    pub fn length(&self) -> i16 {
        match self {
            Type::Bool | Type::Char => 1,
            Type::Int2 => 2,
            Type::Int4 | Type::Float4 | Type::Date | Type::Oid | Type::Reg(_) => 4,
            Type::Int8 | Type::Float8 | Type::Time | Type::Timestamp | Type::Timestamptz => 8,
            Type::Interval | Type::Uuid => 16,
            Type::Rounded(ty, _) => ty.length(),
            Type::Name => 64,
            _ => -1,
        }
    }

    /// PostgreSQL's `typmod`.
    pub fn modifier(&self) -> i32 {
        match self {
            Type::Numeric(Some((precision, scale))) => {
                (i32::from(*precision) << 16 | i32::from(*scale)) + 4
            }
            Type::Varchar(Some(length)) | Type::Bpchar(Some(length)) => *length as i32 + 4,
            Type::Rounded(_, digits) => i32::from(*digits),
            Type::Array(element) if !element.is_nested() => element.modifier(),
            _ => -1,
        }
    }

    pub fn category(&self) -> Category {
        match self {
            Type::Unknown => Category::Unknown,
            Type::Bool => Category::Boolean,
            Type::Int2 | Type::Int4 | Type::Int8 => Category::Number,
            Type::Float4 | Type::Float8 | Type::Numeric(_) => Category::Number,
            Type::Text | Type::Varchar(_) => Category::String,
            Type::Date | Type::Time | Type::Timestamp | Type::Timestamptz => Category::DateTime,
            Type::Interval => Category::Timespan,
            Type::Rounded(..) => Category::DateTime,
            Type::Oid | Type::Reg(_) => Category::Number,
            Type::Bpchar(_) | Type::Name | Type::Char => Category::String,
            Type::Array(_) | Type::Int2Vector | Type::OidVector => Category::Array,
            Type::Bytea | Type::Uuid | Type::Json | Type::Jsonb => Category::Other,
            Type::Struct(_) | Type::Map(..) => Category::Other,
        }
    }

    /// Whether equal values are always the same bytes. `1.0` and `1.00` are not, nor are `0` and
    /// `-0`, nor `1 day` and `24:00:00`; see [`Datum::canonical`](crate::Datum::canonical).
    pub fn has_one_spelling(&self) -> bool {
        use Type::{Float4, Float8, Jsonb};
        !self
            .any(&|ty| matches!(ty, Float4 | Float8 | Type::Numeric(None) | Type::Interval | Jsonb))
    }

    /// A struct's fields are known by position, and a map is a list of two-field structs.
    pub fn arrow(&self) -> DataType {
        match self {
            Type::Bool => DataType::Boolean,
            Type::Int2 => DataType::Int16,
            Type::Int4 | Type::Date => DataType::Int32,
            Type::Int8 | Type::Time | Type::Timestamp | Type::Timestamptz => DataType::Int64,
            Type::Float4 => DataType::Float32,
            Type::Float8 => DataType::Float64,
            Type::Numeric(_) => DataType::FixedSizeBinary(Numeric::WIDTH as i32),
            Type::Interval => DataType::FixedSizeBinary(Interval::WIDTH as i32),
            Type::Unknown | Type::Text | Type::Varchar(_) | Type::Json | Type::Jsonb => {
                DataType::Utf8
            }
            Type::Bytea | Type::Uuid => DataType::Binary,
            Type::Bpchar(_) | Type::Name | Type::Char => DataType::Utf8,
            Type::Rounded(..) | Type::Oid | Type::Reg(_) => DataType::Int64,
            Type::Int2Vector => DataType::new_list(DataType::Int16, true),
            Type::OidVector => DataType::new_list(DataType::Int64, true),
            Type::Array(element) => DataType::new_list(element.arrow(), true),
            Type::Struct(fields) => {
                DataType::Struct(column::fields(fields.iter().map(|field| field.ty.arrow())))
            }
            Type::Map(key, value) => {
                let entry = DataType::Struct(column::fields([key.arrow(), value.arrow()]));
                DataType::new_list(entry, true)
            }
        }
    }

    /// The name in ksqlDB's `DESCRIBE`. A type that ksqlDB lacks has PostgreSQL's, in capitals.
    pub fn ksql_name(&self) -> String {
        match self {
            Type::Float8 => "DOUBLE".to_owned(),
            Type::Numeric(None) => "DECIMAL".to_owned(),
            Type::Numeric(Some((precision, scale))) => format!("DECIMAL({precision}, {scale})"),
            Type::Text | Type::Varchar(None) => "STRING".to_owned(),
            Type::Bytea => "BYTES".to_owned(),
            Type::Time | Type::Timestamp | Type::Timestamptz => self.short_name().to_uppercase(),
            Type::Array(element) => format!("ARRAY<{}>", element.ksql_name()),
            Type::Struct(fields) => {
                let name = |field: &Field| {
                    format!("{} {}", Dialect::Ksqldb.spell(&field.name), field.ty.ksql_name())
                };
                format!("STRUCT<{}>", fields.iter().map(name).collect::<Vec<_>>().join(", "))
            }
            Type::Map(key, value) => format!("MAP<{}, {}>", key.ksql_name(), value.ksql_name()),
            other => other.to_string().to_uppercase(),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Bool => f.write_str("boolean"),
            Type::Int2 => f.write_str("smallint"),
            Type::Int4 => f.write_str("integer"),
            Type::Int8 => f.write_str("bigint"),
            Type::Float4 => f.write_str("real"),
            Type::Float8 => f.write_str("double precision"),
            Type::Numeric(Some((precision, scale))) => write!(f, "numeric({precision},{scale})"),
            Type::Varchar(None) => f.write_str("character varying"),
            Type::Varchar(Some(length)) => write!(f, "character varying({length})"),
            Type::Bpchar(None) => f.write_str("character"),
            Type::Bpchar(Some(length)) => write!(f, "character({length})"),
            Type::Char => f.write_str("\"char\""),
            Type::Rounded(ty, digits) => f.write_str(&with_digits(ty, i32::from(*digits))),
            Type::Time => f.write_str("time without time zone"),
            Type::Timestamp => f.write_str("timestamp without time zone"),
            Type::Timestamptz => f.write_str("timestamp with time zone"),
            Type::Array(element) => write!(f, "{element}[]"),
            Type::Struct(fields) => {
                let name = |field: &Field| format!("{} {}", field.name, field.ty);
                write!(f, "STRUCT<{}>", fields.iter().map(name).collect::<Vec<_>>().join(", "))
            }
            Type::Map(key, value) => write!(f, "MAP<{key}, {value}>"),
            other => f.write_str(other.short_name()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_types_have_a_name_in_each_dialect() {
        let prices = Type::map(Type::Text, Type::array(Type::Numeric(Some((4, 2)))));
        let ty = Type::structure(vec![Field::new("a", Type::Int4), Field::new("Ps", prices)]);
        assert_eq!(ty.to_string(), "STRUCT<a integer, Ps MAP<text, numeric(4,2)[]>>");
        assert_eq!(ty.ksql_name(), "STRUCT<A INTEGER, Ps MAP<STRING, ARRAY<DECIMAL(4, 2)>>>");
        assert!(ty.has_one_spelling() && !ty.base().has_one_spelling());
    }

    #[test]
    fn clients_see_jsonb_where_postgres_has_no_such_type() {
        let (numbers, empty) = (Type::array(Type::Int4), Type::structure(Vec::new()));
        assert_eq!(numbers.oid(), 1007);
        for ty in [Type::array(numbers), Type::array(empty.clone()), empty] {
            assert_eq!(ty.oid(), Type::Jsonb.oid());
        }
    }
}
