//! A value as `TO_JSON_STRING` writes it: unlike in a record, times are text and members sorted.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use weir_types::text::{self, check_size};
use weir_types::time::MICROS_PER_SECOND;
use weir_types::{Datum, Dialect, Result, Type, Zone, java, json};

use crate::functions::ksql::time::{ISO_TIMESTAMP, compile};

pub fn write(value: &Datum, ty: &Type, out: &mut String) -> Result<()> {
    match (value, ty) {
        (Datum::Array(values), Type::Struct(fields)) => {
            let members = fields.iter().zip(values);
            let members = members
                .map(|(field, value)| (Dialect::Ksqldb.spell(&field.name), value, &field.ty));
            write_object(members.collect(), out)?;
        }
        (Datum::Array(_), Type::Map(keys, values)) => {
            let mut members = Vec::new();
            for (key, value) in value.entries() {
                members.push((to_text(key, keys)?, value, values.as_ref()));
            }
            write_object(members, out)?;
        }
        (Datum::Array(elements), _) => {
            out.push('[');
            for (index, element) in elements.iter().enumerate() {
                out.push_str(if index > 0 { "," } else { "" });
                write(element, ty.element().unwrap_or(ty), out)?;
            }
            out.push(']');
        }
        (Datum::Float8(number), _) if number.is_finite() => out.push_str(&java::double(*number)),
        (Datum::Null, _) => out.push_str("null"),
        (_, Type::Bytea | Type::Date | Type::Time | Type::Timestamp) => {
            json::write_string(&to_text(value, ty)?, out);
        }
        _ => json::write(value, ty, Zone::default(), out),
    }
    check_size(out.len())
}

fn write_object(mut members: Vec<(String, &Datum, &Type)>, out: &mut String) -> Result<()> {
    members.sort_by(|a, b| a.0.cmp(&b.0));
    out.push('{');
    for (index, (name, value, ty)) in members.into_iter().enumerate() {
        out.push_str(if index > 0 { "," } else { "" });
        json::write_string(&name, out);
        out.push(':');
        write(value, ty, out)?;
    }
    out.push('}');
    Ok(())
}

fn to_text(value: &Datum, ty: &Type) -> Result<String> {
    match (value, ty) {
        (Datum::Null, _) => Ok("null".to_owned()),
        (Datum::Bool(value), _) => Ok(value.to_string()),
        (Datum::Float8(number), _) => Ok(java::double(*number)),
        (Datum::Bytes(bytes), Type::Bytea) => Ok(STANDARD.encode(bytes)),
        (Datum::Int4(days), Type::Date) => compile("uuuu-MM-dd")?.format_date(*days),
        (Datum::Int8(micros), Type::Time) => {
            let pattern = if micros / MICROS_PER_SECOND % 60 == 0 { "HH:mm" } else { "HH:mm:ss" };
            compile(pattern)?.format_time(*micros)
        }
        (Datum::Int8(micros), Type::Timestamp) => {
            compile(ISO_TIMESTAMP)?.format(*micros, Zone::default())
        }
        _ => Ok(text::to_string(value, ty, Zone::default())),
    }
}
