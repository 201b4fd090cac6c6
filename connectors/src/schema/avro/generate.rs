//! The schema that a sink registers, laid out as ksqlDB's: whatever can be NULL is a union that
//! starts with null, and every field defaults to null, so that adding one is a compatible change.

use std::collections::HashSet;

use apache_avro::Schema;
use serde_json::{Value, json};
use weir_types::{Field, Result, SqlError, Type};

/// `shape` is a struct, or the type of a bare value. A bare key is never null.
pub fn generate(shape: &Type, full_name: &str, is_key: bool) -> Result<String> {
    let (namespace, name) = full_name.rsplit_once('.').unwrap_or(("", full_name));
    let mut names = Names { namespace, taken: HashSet::new() };
    let schema = match shape {
        _ if is_key || matches!(shape, Type::Struct(_)) => names.schema(shape, name),
        _ => names.nullable(shape, name),
    };
    let written = schema.to_string();
    match Schema::parse(schema) {
        Ok(_) => Ok(written),
        Err(error) => {
            Err(SqlError::invalid_parameter(format!("cannot make an Avro schema: {error}"))
                .with_hint("An Avro name has letters, digits and underscores, and no digit first."))
        }
    }
}

/// Each record needs a name of its own, which is made of the path to it.
struct Names<'a> {
    namespace: &'a str,
    taken: HashSet<String>,
}

impl Names<'_> {
    fn nullable(&mut self, ty: &Type, path: &str) -> Value {
        json!(["null", self.schema(ty, path)])
    }

    fn schema(&mut self, ty: &Type, path: &str) -> Value {
        let logical = |carrier: &str, name: &str| json!({"type": carrier, "logicalType": name});
        let connect = |name: &str| json!({"type": "string", "connect.name": name});
        let millis = matches!(ty, Type::Rounded(_, 0..=3));
        match ty.unrounded() {
            Type::Bool => json!("boolean"),
            Type::Int2 => json!({"type": "int", "connect.type": "int16"}),
            Type::Int4 => json!("int"),
            Type::Int8 | Type::Oid => json!("long"),
            Type::Float4 => json!("float"),
            Type::Float8 => json!("double"),
            Type::Numeric(Some((precision, scale))) if scale <= precision => {
                json!({
                    "type": "bytes",
                    "logicalType": "decimal",
                    "precision": precision,
                    "scale": scale,
                })
            }
            Type::Numeric(_) => logical("bytes", "big-decimal"),
            Type::Bytea => json!("bytes"),
            Type::Uuid => logical("string", "uuid"),
            Type::Date => logical("int", "date"),
            Type::Time if millis => logical("int", "time-millis"),
            Type::Time => logical("long", "time-micros"),
            Type::Timestamp if millis => json!({
                "type": "long",
                "logicalType": "timestamp-millis",
                "connect.name": "org.apache.kafka.connect.data.Timestamp",
            }),
            Type::Timestamp => logical("long", "local-timestamp-micros"),
            Type::Timestamptz if millis => logical("long", "timestamp-millis"),
            Type::Timestamptz => logical("long", "timestamp-micros"),
            // Avro's `duration` has neither a sign nor microseconds.
            Type::Interval => connect("io.debezium.time.Interval"),
            Type::Json | Type::Jsonb => connect("io.debezium.data.Json"),
            Type::Array(element) => json!({"type": "array", "items": self.nullable(element, path)}),
            Type::Map(keys, values) if matches!(**keys, Type::Text | Type::Varchar(_)) => {
                json!({"type": "map", "values": self.nullable(values, path)})
            }
            Type::Map(keys, values) => {
                let pair = [("key", keys), ("value", values)];
                let pair = pair.map(|(name, ty)| Field::new(name, Type::clone(ty)));
                let mut entry = self.record(&pair, path);
                entry["connect.internal.type"] = json!("MapEntry");
                json!({"type": "array", "items": entry})
            }
            Type::Struct(fields) => self.record(fields, path),
            _ => json!("string"),
        }
    }

    fn record(&mut self, fields: &[Field], path: &str) -> Value {
        let mut name = path.to_owned();
        while !self.taken.insert(name.clone()) {
            name.push('_');
        }
        let field = |field: &Field| {
            let ty = self.nullable(&field.ty, &format!("{name}_{}", field.name));
            json!({"name": field.name, "type": ty, "default": null})
        };
        let fields: Vec<Value> = fields.iter().map(field).collect();
        let mut record = json!({"type": "record", "name": name, "fields": fields});
        if !self.namespace.is_empty() {
            record["namespace"] = json!(self.namespace);
        }
        record
    }
}
