//! JSON made from SQL values, and JSON printed anew.

use weir_types::json::{self, Node};
use weir_types::native::{Json, Jsonb, Text};
use weir_types::{Datum, Result, SqlError, Type};

use crate::functions::registry::{Args, Param, Registry};
use crate::functions::string::append;

pub(super) fn register(registry: &mut Registry) {
    let params = [Param::Zone, Param::Any];
    registry.row("to_json", &params, Type::Json, |args| as_json(value(args, 0)));
    registry.row("to_jsonb", &params, Type::Jsonb, |args| as_jsonb(&value(args, 0)));

    let mut builder = |name: &'static str, ty: Type, body: fn(&Args) -> Result<Datum>| {
        registry.row(name, &params, ty, body).variadic().takes_nulls();
    };
    builder("json_build_array", Type::Json, |args| as_json(array(args)?));
    builder("jsonb_build_array", Type::Jsonb, |args| as_jsonb(&array(args)?));
    builder("json_build_object", Type::Json, |args| as_json(object(args)?));
    builder("jsonb_build_object", Type::Jsonb, |args| as_jsonb(&object(args)?));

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

fn object(args: &Args) -> Result<String> {
    if !args.values.len().is_multiple_of(2) {
        return Err(SqlError::invalid_parameter("argument list must have even number of elements")
            .with_hint("The arguments must consist of alternating keys and values."));
    }
    let mut out = String::from("{");
    for index in (0..args.values.len()).step_by(2) {
        out.push_str(if index > 0 { ", " } else { "" });
        append(&mut out, &key(args, index)?)?;
        out.push_str(" : ");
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
