//! ksqlDB's functions of JSON held in text.

mod document;
mod path;
mod value;

use std::borrow::Cow;

use weir_types::json::{Member, Node};
use weir_types::native::{Int4, Nullable, Text};
use weir_types::{Datum, Result, Type};

use crate::functions::array::collect_array;
use crate::functions::registry::{Args, Param, Registry};
use crate::functions::string::text_arg;
use document::{Exponents, compact, first_value, open, unique};

const TEXT: Param = Param::Is(Type::Text);

pub fn register(registry: &mut Registry) {
    registry.f2::<Text, Text, Nullable<Text>>("ksql.extractjsonfield", extract);
    registry
        .row("ksql.is_json_string", &[TEXT], Type::Bool, |args| {
            Ok(matches!(first_value(text_arg(args, 0)), Ok(Some(_))).into())
        })
        .takes_nulls();
    registry
        .row("ksql.json_array_contains", &[TEXT, Param::Any], Type::Bool, |args| {
            Ok(args.values[0].as_text().map(|json| contains(json, &args.values[1])).into())
        })
        .takes_nulls();
    registry.f1::<Text, Nullable<Int4>>("ksql.json_array_length", |json| match open(json)? {
        Node::Array(elements) => Ok(Some(elements.len() as i32)),
        _ => Ok(None),
    });
    registry.row("ksql.json_concat", &[TEXT, TEXT], Type::Text, concat).variadic();
    registry.row("ksql.json_items", &[TEXT], Type::array(Type::Text), items);
    registry.row("ksql.json_keys", &[TEXT], Type::array(Type::Text), keys);
    registry.row("ksql.json_records", &[TEXT], Type::map(Type::Text, Type::Text), records);
    registry
        .row("ksql.to_json_string", &[Param::Any], Type::Text, |args| {
            let mut out = String::new();
            value::write(&args.values[0], &args.types[0], &mut out)?;
            Ok(Datum::Text(out))
        })
        .takes_nulls();
}

/// A string without its quotes, and any other value as JSON, `null` included.
fn to_text(json: &str) -> Result<String> {
    match Node::parse(json)? {
        Node::String(string) => Ok(string.into_owned()),
        other => compact(other, Exponents::Kept),
    }
}

fn extract(json: &str, path: &str) -> Result<Option<String>> {
    let steps = path::steps(path)?;
    let Some(mut json) = first_value(json)? else { return Ok(None) };
    for step in steps {
        let part = match Node::parse(json)? {
            Node::Array(elements) => {
                step.parse().ok().and_then(|at: usize| elements.get(at).copied())
            }
            Node::Object(members) => {
                members.iter().rfind(|(key, _)| *key == step).map(|found| found.1)
            }
            _ => None,
        };
        let Some(part) = part else { return Ok(None) };
        json = part;
    }
    to_text(json).map(Some)
}

/// An integer matches only an integer and a double only a fraction. A decimal matches nothing.
fn contains(json: &str, wanted: &Datum) -> bool {
    let Ok(Node::Array(elements)) = open(json) else { return false };
    elements.into_iter().any(|element| match (Node::parse(element), wanted) {
        (Ok(Node::Null), Datum::Null) => true,
        (Ok(Node::Bool(found)), Datum::Bool(wanted)) => found == *wanted,
        (Ok(Node::String(found)), Datum::Text(wanted)) => found == wanted.as_str(),
        (Ok(Node::Number(found)), _) if found.contains(['.', 'e', 'E']) => {
            wanted.as_float().is_some_and(|wanted| found.parse::<f64>() == Ok(wanted))
        }
        (Ok(Node::Number(found)), _) => {
            wanted.as_int().is_some_and(|wanted| found.parse::<i64>() == Ok(wanted))
        }
        _ => false,
    })
}

/// Merges objects. Anything else makes an array, of the arrays' elements and the other values.
fn concat(args: &Args) -> Result<Datum> {
    let mut values = Vec::new();
    for index in 0..args.values.len() {
        let Some(json) = first_value(text_arg(args, index))? else { return Ok(Datum::Null) };
        values.push(json);
    }
    let merging = values.iter().all(|json| json.starts_with('{'));
    let (mut members, mut elements): (Vec<Member>, Vec<&str>) = Default::default();
    for &json in &values {
        match Node::parse(json)? {
            Node::Object(more) if merging => members.extend(more),
            Node::Array(more) => elements.extend(more),
            _ => elements.push(json),
        }
    }
    let whole = match values[..] {
        [only] => Node::parse(only)?,
        _ if merging => Node::Object(members),
        _ => Node::Array(elements),
    };
    compact(whole, Exponents::Expanded).map(Datum::Text)
}

fn items(args: &Args) -> Result<Datum> {
    let Node::Array(elements) = open(text_arg(args, 0))? else { return Ok(Datum::Null) };
    let items = elements.into_iter().map(|json| compact(Node::parse(json)?, Exponents::Kept));
    itertools::process_results(items, |items| collect_array(items.map(Datum::Text)))?
        .map(Datum::Array)
}

fn keys(args: &Args) -> Result<Datum> {
    let Node::Object(members) = open(text_arg(args, 0))? else { return Ok(Datum::Null) };
    collect_array(unique(members).into_iter().map(|(key, _)| text(key))).map(Datum::Array)
}

fn records(args: &Args) -> Result<Datum> {
    let Node::Object(members) = open(text_arg(args, 0))? else { return Ok(Datum::Null) };
    let entries = members.into_iter().map(|(key, json)| Ok((text(key), to_text(json)?.into())));
    Ok(Datum::map(entries.collect::<Result<Vec<(Datum, Datum)>>>()?))
}

fn text(key: Cow<'_, str>) -> Datum {
    Datum::Text(key.into_owned())
}
