//! `json` and `jsonb`, both held as text.
//!
//! A `json` value is the text as it was written. A `jsonb` value is the text that PostgreSQL
//! prints for it, so every part of one is a `jsonb` value too, and can be cut out as it is.

mod nested;
mod node;
mod number;

use std::borrow::Cow;

use serde::de::IgnoredAny;

pub use nested::read;
pub use node::{Member, Node};

use crate::{Datum, Result, SqlError, SqlState, Type, Zone, text, time};

const MAX_DEPTH: usize = 128;

/// Checks the syntax, size and depth of JSON text.
pub fn validate(json: &str) -> Result<()> {
    text::check_size(json.len())?;
    serde_json::from_str::<IgnoredAny>(json).map_err(invalid)?;
    let mut depth = 0;
    for (_, byte) in outside_strings(json) {
        match byte {
            b'[' | b'{' if depth == MAX_DEPTH => {
                let message = "stack depth limit exceeded";
                return Err(SqlError::new(SqlState::STATEMENT_TOO_COMPLEX, message)
                    .with_hint(format!("JSON may nest at most {MAX_DEPTH} levels deep.")));
            }
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
    }
    Ok(())
}

fn invalid(error: serde_json::Error) -> SqlError {
    SqlError::new(SqlState::INVALID_TEXT_REPRESENTATION, "invalid input syntax for type json")
        .with_detail(error.to_string())
}

/// The bytes of valid JSON that are no part of a string, with their positions.
fn outside_strings(json: &str) -> impl Iterator<Item = (usize, u8)> {
    let (mut inside, mut escaped) = (false, false);
    json.bytes().enumerate().filter(move |&(_, byte)| {
        let outside = !inside && byte != b'"';
        inside ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        outside
    })
}

/// Turns JSON text into `jsonb`.
pub fn normalize(json: &str) -> Result<String> {
    validate(json)?;
    let mut out = String::with_capacity(json.len());
    write_normal(json, &mut out)?;
    Ok(out)
}

fn write_normal(json: &str, out: &mut String) -> Result<()> {
    match Node::parse(json)? {
        Node::Null => out.push_str("null"),
        Node::Bool(value) => out.push_str(if value { "true" } else { "false" }),
        Node::Number(number) => number::write(number, out)?,
        Node::String(string) => write_string(&string, out),
        Node::Array(elements) => {
            out.push('[');
            for (index, element) in elements.into_iter().enumerate() {
                out.push_str(if index > 0 { ", " } else { "" });
                write_normal(element, out)?;
            }
            out.push(']');
        }
        Node::Object(mut members) => {
            sort_members(&mut members);
            out.push('{');
            for (index, (key, value)) in members.into_iter().enumerate() {
                out.push_str(if index > 0 { ", " } else { "" });
                write_string(&key, out);
                out.push_str(": ");
                write_normal(value, out)?;
            }
            out.push('}');
        }
    }
    text::check_size(out.len())
}

/// Puts members in `jsonb`'s order, shorter keys first, and keeps the last of each key.
pub fn sort_members(members: &mut Vec<Member<'_>>) {
    members.reverse();
    members.sort_by(|(a, _), (b, _)| a.len().cmp(&b.len()).then_with(|| a.cmp(b)));
    members.dedup_by(|(a, _), (b, _)| a == b);
}

/// The one text for all `jsonb` values equal to this one: its fractions lose their final zeros.
pub fn canonical(jsonb: &str) -> String {
    let mut out = String::with_capacity(jsonb.len());
    let mut copied = 0;
    for (point, _) in outside_strings(jsonb).filter(|&(_, byte)| byte == b'.') {
        let end = point + 1 + jsonb[point + 1..].bytes().take_while(u8::is_ascii_digit).count();
        out.push_str(jsonb[copied..end].trim_end_matches('0').trim_end_matches('.'));
        copied = end;
    }
    out.push_str(&jsonb[copied..]);
    out
}

/// A value as `->>` gives it: a string without its quotes, and nothing for `null`.
pub fn to_text(json: &str) -> Result<Option<Cow<'_, str>>> {
    match json.trim_ascii() {
        "null" => Ok(None),
        string if string.starts_with('"') => node::unquote(string).map(Some),
        other => Ok(Some(Cow::Borrowed(other))),
    }
}

/// Appends a value as `to_json` gives it.
pub fn write(value: &Datum, ty: &Type, zone: Zone, out: &mut String) {
    let ty = ty.unrounded();
    match (value, ty) {
        (Datum::Null, _) => out.push_str("null"),
        (_, Type::Bpchar(_)) => write_string(&text::to_string(value, ty, zone), out),
        (Datum::Bool(value), _) => out.push_str(if *value { "true" } else { "false" }),
        (Datum::Text(json), Type::Json | Type::Jsonb) => out.push_str(json),
        (Datum::Text(string), _) => write_string(string, out),
        (Datum::Int8(micros), Type::Timestamp | Type::Timestamptz) => {
            out.push('"');
            time::write_iso_timestamp(*micros, (*ty == Type::Timestamptz).then_some(zone), out);
            out.push('"');
        }
        (Datum::Array(values), Type::Struct(fields)) => {
            nested::write_struct(values, fields, zone, out);
        }
        (_, Type::Map(keys, values)) => nested::write_map(value, keys, values, zone, out),
        (Datum::Array(elements), _) => {
            out.push('[');
            for (index, element) in elements.iter().enumerate() {
                out.push_str(if index > 0 { "," } else { "" });
                write(element, ty.member().unwrap_or(ty), zone, out);
            }
            out.push(']');
        }
        (_, Type::Int2 | Type::Int4 | Type::Int8 | Type::Numeric(_)) => {
            text::write(value, ty, zone, out);
        }
        _ if value.as_float().is_some_and(f64::is_finite) => text::write(value, ty, zone, out),
        _ => write_string(&text::to_string(value, ty, zone), out),
    }
}

/// Appends a string in quotes.
pub fn write_string(string: &str, out: &mut String) {
    if string.bytes().any(|byte| matches!(byte, 0..=0x1f | b'"' | b'\\')) {
        out.push_str(&serde_json::to_string(string).expect("any string is JSON"));
    } else {
        out.push('"');
        out.push_str(string);
        out.push('"');
    }
}
