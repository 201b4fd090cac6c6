//! Values as the text formats of records have them.
//!
//! Dates count days, and times and timestamps milliseconds. Bytes are base64, and floats print as
//! in Java. Structs and maps are JSON objects.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{Datum, Dialect, Numeric, Type, Zone, java, json, text};

/// Appends a value as a record's JSON has it.
pub fn write_json(value: &Datum, ty: &Type, dialect: Dialect, out: &mut String) {
    write_spelled_json(value, &ty.spelled(dialect), dialect, out);
}

/// [`write_json`], for a type that was [spelled](Type::spelled) once for many values.
pub fn write_spelled_json(value: &Datum, ty: &Type, dialect: Dialect, out: &mut String) {
    let comma = |index: usize| if index > 0 { "," } else { "" };
    match (value, ty) {
        (Datum::Null, _) => out.push_str("null"),
        (Datum::Text(json), Type::Json | Type::Jsonb) => out.push_str(json),
        (Datum::Text(string), _) => json::write_string(string, out),
        (_, Type::Reg(_)) => json::write(value, ty, Zone::default(), out),
        (Datum::Array(values), Type::Struct(fields)) => {
            out.push('{');
            for (index, (field, value)) in fields.iter().zip(values).enumerate() {
                out.push_str(comma(index));
                json::write_string(&field.name, out);
                out.push(':');
                write_spelled_json(value, &field.ty, dialect, out);
            }
            out.push('}');
        }
        (Datum::Array(_), Type::Map(key_type, value_type)) => {
            out.push('{');
            for (index, (key, value)) in value.entries().enumerate() {
                out.push_str(comma(index));
                write_member_name(key, key_type, dialect, out);
                out.push(':');
                write_spelled_json(value, value_type, dialect, out);
            }
            out.push('}');
        }
        (Datum::Array(elements), _) => {
            out.push('[');
            for (index, element) in elements.iter().enumerate() {
                out.push_str(comma(index));
                write_spelled_json(element, ty.member().unwrap_or(ty), dialect, out);
            }
            out.push(']');
        }
        _ if matches!(value, Datum::Bytes(_) | Datum::Interval(_))
            || value.as_float().is_some_and(|float| !float.is_finite()) =>
        {
            // None of these has a character to escape.
            out.push('"');
            write_plain(value, ty, dialect, out);
            out.push('"');
        }
        _ => write_plain(value, ty, dialect, out),
    }
}

fn write_member_name(key: &Datum, ty: &Type, dialect: Dialect, out: &mut String) {
    let mut name = String::new();
    match key {
        Datum::Text(text) => return json::write_string(text, out),
        Datum::Null | Datum::Array(_) => write_spelled_json(key, ty, dialect, &mut name),
        _ => write_plain(key, ty, dialect, &mut name),
    }
    json::write_string(&name, out);
}

/// Appends a value that is no array, map or struct, without quotes. NULL has no text.
pub fn write_plain(value: &Datum, ty: &Type, dialect: Dialect, out: &mut String) {
    match (value, ty.unrounded()) {
        (Datum::Bool(value), _) => out.push_str(if *value { "true" } else { "false" }),
        (Datum::Int4(value), _) => out.push_str(itoa::Buffer::new().format(*value)),
        (Datum::Int8(micros), Type::Time | Type::Timestamp | Type::Timestamptz) => {
            if dialect == Dialect::Ksqldb || micros % 1000 == 0 {
                out.push_str(itoa::Buffer::new().format(micros.div_euclid(1000)));
            } else {
                let millis = Numeric::new((*micros).into(), 3).expect("19 digits fit");
                out.push_str(&millis.trim_scale().to_string());
            }
        }
        (Datum::Float8(value), _) => out.push_str(&java::double(*value)),
        (Datum::Float4(value), _) => {
            // Widening the bits instead would print 0.1 as 0.10000000149011612.
            let widened = value.to_string().parse().expect("a float's text is a float");
            out.push_str(&java::double(widened));
        }
        (Datum::Bytes(bytes), Type::Bytea) => BASE64_STANDARD.encode_string(bytes, out),
        _ => text::write(value, ty, Zone::default(), out),
    }
}
