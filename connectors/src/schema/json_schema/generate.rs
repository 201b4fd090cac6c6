//! A sink's JSON Schema, with the annotations by which Kafka Connect and ksqlDB know its types.

use serde_json::{Map, Value, json};
use weir_types::{Dialect, Result, SqlError, Type};

use super::CONNECT;

/// Describes what `write_spelled_json` writes for `shape`, whose fields are spelled already.
pub fn generate(shape: &Type, title: &str, dialect: Dialect) -> Result<String> {
    let mut schema = describe(shape, dialect)?;
    // A logical type's title is its name, and must stay.
    if schema.get("title").is_none() && !title.is_empty() {
        schema["title"] = title.into();
    }
    Ok(schema.to_string())
}

fn nullable(ty: &Type, dialect: Dialect) -> Result<Value> {
    let schema = describe(ty, dialect)?;
    // One that takes anything takes null, and `oneOf` would refuse a null that matched twice.
    let takes_null = schema.get("type").is_none();
    Ok(if takes_null { schema } else { json!({"oneOf": [{"type": "null"}, schema]}) })
}

fn describe(ty: &Type, dialect: Dialect) -> Result<Value> {
    let sized = |name: &str, size: &str| json!({"type": name, "connect.type": size});
    let logical = |name: &str, size: &str, title: &str| {
        let title = format!("{CONNECT}{title}");
        json!({"type": name, "connect.type": size, "title": title, "connect.version": 1})
    };
    let whole_millis = dialect == Dialect::Ksqldb || matches!(ty, Type::Rounded(_, 0..=3));
    let millis = if whole_millis { "integer" } else { "number" };
    Ok(match ty.unrounded() {
        Type::Bool => json!({"type": "boolean"}),
        Type::Int2 => sized("integer", "int16"),
        Type::Int4 => sized("integer", "int32"),
        Type::Int8 | Type::Oid => sized("integer", "int64"),
        Type::Float4 => sized("number", "float32"),
        Type::Float8 => sized("number", "float64"),
        // Connect's Decimal needs a scale.
        Type::Numeric(None) => json!({"type": "number", "format": "decimal"}),
        Type::Numeric(Some((precision, scale))) => {
            let mut schema = logical("number", "bytes", "Decimal");
            schema["connect.parameters"] = json!({
                "scale": scale.to_string(),
                "connect.decimal.precision": precision.to_string(),
            });
            schema
        }
        Type::Bytea => sized("string", "bytes"),
        Type::Date => logical("integer", "int32", "Date"),
        Type::Time => logical(millis, "int32", "Time"),
        Type::Timestamp | Type::Timestamptz => logical(millis, "int64", "Timestamp"),
        Type::Uuid => json!({"type": "string", "format": "uuid"}),
        Type::Text
        | Type::Varchar(_)
        | Type::Bpchar(_)
        | Type::Name
        | Type::Char
        | Type::Interval => {
            json!({"type": "string"})
        }
        Type::Json | Type::Jsonb => json!({}),
        Type::Array(element) => {
            let items = nullable(element, dialect)?;
            json!({"type": "array", "items": items})
        }
        // Keys of any type are written as the members' names.
        Type::Map(_, value) => {
            let values = nullable(value, dialect)?;
            json!({"type": "object", "connect.type": "map", "additionalProperties": values})
        }
        Type::Struct(fields) => {
            let mut properties = Map::new();
            for (index, field) in fields.iter().enumerate() {
                let mut property = nullable(&field.ty, dialect)?;
                property["connect.index"] = index.into();
                properties.insert(field.name.clone(), property);
            }
            json!({"type": "object", "properties": properties})
        }
        _ => {
            return Err(SqlError::unsupported(format!("type {ty} in a JSON Schema"))
                .with_hint("Cast it to text."));
        }
    })
}
