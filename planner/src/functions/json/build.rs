//! JSON made from SQL values, and JSON printed anew.

use weir_types::json::{self, Node};
use weir_types::native::{Json, Jsonb, Text};
use weir_types::{Datum, Result, SqlError, SqlState, Type};

use super::texts;
use crate::functions::array::array_arg;
use crate::functions::registry::{Args, Param, Registry};
use crate::functions::string::append;

/// What goes between an object's members, and between a key and its value.
type Separators = [&'static str; 2];
const SPACED: Separators = [", ", " : "];

pub(super) fn register(registry: &mut Registry) {
    let params = [Param::Zone, Param::Any];
    registry.row("to_json", &params, Type::Json, |args| as_json(value(args, 0)));
    registry.row("to_jsonb", &params, Type::Jsonb, |args| as_jsonb(&value(args, 0)));
    registry.row("array_to_json", &[Param::Zone, Param::Array], Type::Json, |args| {
        as_json(value(args, 0))
    });
    for arrays in [vec![texts()], vec![texts(), texts()]] {
        registry.row("json_object", &arrays, Type::Json, |args| as_json(text_object(args)?));
        registry.row("jsonb_object", &arrays, Type::Jsonb, |args| as_jsonb(&text_object(args)?));
    }

    let mut builder = |name: &'static str, ty: Type, body: fn(&Args) -> Result<Datum>| {
        registry.row(name, &params, ty, body).variadic().takes_nulls();
    };
    builder("json_build_array", Type::Json, |args| as_json(array(args)?));
    builder("jsonb_build_array", Type::Jsonb, |args| as_jsonb(&array(args)?));
    builder("json_build_object", Type::Json, |args| as_json(object(args, SPACED)?));
    builder("jsonb_build_object", Type::Jsonb, |args| as_jsonb(&object(args, SPACED)?));
    // What the binder makes of a row, given the name and the value of each field.
    builder("json_record", Type::Json, |args| as_json(object(args, [",", ":"])?));

    registry.f1::<Json, Json>("json_strip_nulls", strip_nulls);
    registry.f1::<Jsonb, Jsonb>("jsonb_strip_nulls", |json| json::normalize(&strip_nulls(json)?));
    registry.f1::<Jsonb, Text>("jsonb_pretty", |json| {
        let mut out = String::new();
        write_pretty(json, "\n", &mut out)?;
        Ok(out)
    });
}

/// Wrapping a value may have made it too deep or too large.
fn as_json(built: String) -> Result<Datum> {
    json::validate(&built)?;
    Ok(Datum::Text(built))
}

fn as_jsonb(built: &str) -> Result<Datum> {
    json::normalize(built).map(Datum::Text)
}

fn value(args: &Args, index: usize) -> String {
    let mut out = String::new();
    json::write(&args.values[index], &args.types[index], args.zone, &mut out);
    out
}

fn array(args: &Args) -> Result<String> {
    let mut out = String::from("[");
    for index in 0..args.values.len() {
        out.push_str(if index > 0 { ", " } else { "" });
        append(&mut out, &value(args, index))?;
    }
    out.push(']');
    Ok(out)
}

/// Of an array of keys and one of values, or of one array in which they alternate.
fn text_object(args: &Args) -> Result<String> {
    let (first, second) = (array_arg(args, 0), args.values.get(1).and_then(Datum::as_array));
    let values: Vec<Datum> = match second {
        Some(second) if first.len() == second.len() => {
            itertools::interleave(first, second).cloned().collect()
        }
        None if first.len().is_multiple_of(2) => first.to_vec(),
        _ => return Err(SqlError::new(SqlState("2202E"), "each key must have one value")),
    };
    if values.iter().step_by(2).any(Datum::is_null) {
        let message = "null value not allowed for object key";
        return Err(SqlError::new(SqlState::NULL_VALUE_NOT_ALLOWED, message));
    }
    let types = vec![Type::Text; values.len()];
    object(&Args { values: &values, types: &types, ..*args }, SPACED)
}

fn object(args: &Args, [comma, colon]: Separators) -> Result<String> {
    if !args.values.len().is_multiple_of(2) {
        return Err(SqlError::invalid_parameter("argument list must have even number of elements")
            .with_hint("The arguments must consist of alternating keys and values."));
    }
    let mut out = String::from("{");
    for index in (0..args.values.len()).step_by(2) {
        out.push_str(if index > 0 { comma } else { "" });
        append(&mut out, &key(args, index)?)?;
        out.push_str(colon);
        append(&mut out, &value(args, index + 1))?;
    }
    out.push('}');
    Ok(out)
}

fn key(args: &Args, index: usize) -> Result<String> {
    if args.values[index].is_null() {
        let message = format!("argument {}: key must not be null", index + 1);
        return Err(SqlError::invalid_parameter(message));
    }
    if matches!(args.types[index], Type::Array(_) | Type::Json | Type::Jsonb) {
        let message = "key value must be scalar, not array, composite, or json";
        return Err(SqlError::invalid_parameter(message));
    }
    let key = value(args, index);
    Ok(if key.starts_with('"') { key } else { format!("\"{key}\"") })
}

fn strip_nulls(json: &str) -> Result<String> {
    let mut out = String::with_capacity(json.len());
    write_stripped(json, &mut out)?;
    Ok(out)
}

/// Writes a value without white space, and without the members that are `null`.
fn write_stripped(json: &str, out: &mut String) -> Result<()> {
    match Node::parse(json)? {
        Node::Array(elements) => {
            out.push('[');
            for (index, element) in elements.into_iter().enumerate() {
                out.push_str(if index > 0 { "," } else { "" });
                write_stripped(element, out)?;
            }
            out.push(']');
        }
        Node::Object(mut members) => {
            members.retain(|&(_, value)| value != "null");
            out.push('{');
            for (index, (key, value)) in members.into_iter().enumerate() {
                out.push_str(if index > 0 { "," } else { "" });
                json::write_string(&key, out);
                out.push(':');
                write_stripped(value, out)?;
            }
            out.push('}');
        }
        Node::String(string) => json::write_string(&string, out),
        _ => out.push_str(json.trim_ascii()),
    }
    Ok(())
}

/// `margin` starts a new line at the value's own depth.
fn write_pretty(json: &str, margin: &str, out: &mut String) -> Result<()> {
    let entries: Vec<_> = match Node::parse(json)? {
        Node::Array(elements) => elements.into_iter().map(|value| (None, value)).collect(),
        Node::Object(members) => {
            members.into_iter().map(|(key, value)| (Some(key), value)).collect()
        }
        _ => return append(out, json),
    };
    let inner = format!("{margin}    ");
    out.push_str(&json[..1]);
    for (index, (key, value)) in entries.into_iter().enumerate() {
        out.push_str(if index > 0 { "," } else { "" });
        out.push_str(&inner);
        if let Some(key) = key {
            json::write_string(&key, out);
            out.push_str(": ");
        }
        write_pretty(value, &inner, out)?;
    }
    out.push_str(margin);
    append(out, &json[json.len() - 1..])
}
