//! Functions that read `json` and `jsonb`. Both are text, and a part is a slice of that text.

mod build;
mod edit;
mod sets;

use std::borrow::Cow;

use weir_types::json::{self, Member, Node};
use weir_types::native::{Bool, Int4, Json, Jsonb, Nullable, Text};
use weir_types::{Datum, Result, SqlError, Type};

use super::array::array_arg;
use super::registry::{Args, Param, Registry};
use super::string::text_arg;

const TEXT: Param = Param::Is(Type::Text);
const JSONB: Param = Param::Is(Type::Jsonb);

fn texts() -> Param {
    Param::Is(Type::array(Type::Text))
}

pub(super) fn register(registry: &mut Registry) {
    build::register(registry);
    edit::register(registry);
    sets::register(registry);

    registry.f2::<Json, Text, Nullable<Json>>("->", |json, key| owned(field(json, key)));
    registry.f2::<Jsonb, Text, Nullable<Jsonb>>("->", |json, key| owned(field(json, key)));
    registry.f2::<Json, Text, Nullable<Text>>("->>", |json, key| unquoted(field(json, key)));
    registry.f2::<Jsonb, Text, Nullable<Text>>("->>", |json, key| unquoted(field(json, key)));
    registry.f2::<Json, Int4, Nullable<Json>>("->", |json, at| owned(element(json, at)));
    registry.f2::<Jsonb, Int4, Nullable<Jsonb>>("->", |json, at| owned(jsonb_element(json, at)));
    registry.f2::<Json, Int4, Nullable<Text>>("->>", |json, at| unquoted(element(json, at)));
    registry.f2::<Jsonb, Int4, Nullable<Text>>("->>", |json, at| unquoted(jsonb_element(json, at)));

    let names = [
        (Type::Json, "json_extract_path", "json_extract_path_text"),
        (Type::Jsonb, "jsonb_extract_path", "jsonb_extract_path_text"),
    ];
    for (ty, extract, extract_text) in names {
        let as_json = |args: &Args| owned(follow(args)).map(Datum::from);
        let as_text = |args: &Args| unquoted(follow(args)).map(Datum::from);
        let params = [Param::Is(ty.clone()), texts()];
        registry.row("#>", &params, ty.clone(), as_json);
        registry.row("#>>", &params, TEXT, as_text);
        let params = [Param::Is(ty.clone()), TEXT, TEXT];
        registry.row(extract, &params, ty, as_json).variadic();
        registry.row(extract_text, &params, TEXT, as_text).variadic();
    }

    registry.f1::<Json, Text>("json_typeof", |json| Ok(type_name(json).to_owned()));
    registry.f1::<Jsonb, Text>("jsonb_typeof", |json| Ok(type_name(json).to_owned()));
    registry.f1::<Json, Int4>("json_array_length", array_length);
    registry.f1::<Jsonb, Int4>("jsonb_array_length", array_length);

    registry.f2::<Jsonb, Jsonb, Bool>("@>", contains);
    registry.f2::<Jsonb, Jsonb, Bool>("<@", |part, whole| contains(whole, part));
    // The names are for drivers that take `?` for a parameter.
    let named = ["jsonb_exists", "jsonb_exists_any", "jsonb_exists_all"];
    for [one, any, all] in [["?", "?|", "?&"], named] {
        registry
            .f2::<Jsonb, Text, Bool>(one, |json, key| Ok(keys(json)?.iter().any(|own| own == key)));
        registry.row(any, &[JSONB, texts()], Type::Bool, |args| {
            Ok(has_keys(args)?.contains(&true).into())
        });
        registry.row(all, &[JSONB, texts()], Type::Bool, |args| {
            Ok(has_keys(args)?.into_iter().all(|found| found).into())
        });
    }
}

fn owned(part: Result<Option<&str>>) -> Result<Option<String>> {
    Ok(part?.map(str::to_owned))
}

fn unquoted(part: Result<Option<&str>>) -> Result<Option<String>> {
    Ok(part?.map(json::to_text).transpose()?.flatten().map(Cow::into_owned))
}

fn type_name(json: &str) -> &'static str {
    match json.trim_ascii_start().bytes().next() {
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b'"') => "string",
        Some(b't' | b'f') => "boolean",
        Some(b'n') => "null",
        _ => "number",
    }
}

fn is_scalar(json: &str) -> bool {
    !json.trim_ascii_start().starts_with(['{', '['])
}

/// The value of a key. If `json` has it twice, the last counts.
fn member<'a>(members: &[Member<'a>], key: &str) -> Option<&'a str> {
    members.iter().rfind(|(own, _)| own == key).map(|&(_, value)| value)
}

/// Where a subscript points among `length` elements. A negative one counts from the end.
fn locate(subscript: i32, length: usize) -> Option<usize> {
    let distance = subscript.unsigned_abs() as usize;
    let index = if subscript < 0 { length.checked_sub(distance)? } else { distance };
    (index < length).then_some(index)
}

/// A step of a path, as a subscript.
fn subscript(step: &str) -> Option<i32> {
    step.trim_ascii_start().parse().ok()
}

fn field<'a>(json: &'a str, key: &str) -> Result<Option<&'a str>> {
    let Node::Object(members) = Node::parse(json)? else { return Ok(None) };
    Ok(member(&members, key))
}

fn element(json: &str, subscript: i32) -> Result<Option<&str>> {
    let Node::Array(elements) = Node::parse(json)? else { return Ok(None) };
    Ok(locate(subscript, elements.len()).map(|index| elements[index]))
}

/// PostgreSQL subscripts a `jsonb` scalar as an array of one.
fn jsonb_element(json: &str, subscript: i32) -> Result<Option<&str>> {
    if is_scalar(json) { Ok(locate(subscript, 1).map(|_| json)) } else { element(json, subscript) }
}

/// Follows a path that is given as an array, or as the remaining arguments.
fn follow<'a>(args: &Args<'a>) -> Result<Option<&'a str>> {
    let mut json = text_arg(args, 0).trim_ascii();
    for step in args.values[1].as_array().unwrap_or(&args.values[1..]) {
        let part = match (step.as_text(), step.as_text().and_then(subscript)) {
            (_, Some(subscript)) if json.starts_with('[') => element(json, subscript)?,
            (Some(key), _) => field(json, key)?,
            (None, _) => None,
        };
        let Some(part) = part else { return Ok(None) };
        json = part;
    }
    Ok(Some(json))
}

fn array_length(json: &str) -> Result<i32> {
    let kind = match Node::parse(json)? {
        Node::Array(elements) => return Ok(elements.len() as i32),
        Node::Object(_) => "non-array",
        _ => "scalar",
    };
    Err(SqlError::invalid_parameter(format!("cannot get array length of a {kind}")))
}

fn contains(whole: &str, part: &str) -> Result<bool> {
    let (whole, part) = (json::canonical(whole), json::canonical(part));
    // Only at the top does an array contain a bare scalar.
    if whole.starts_with('[') && is_scalar(&part) {
        return includes(&whole, &format!("[{part}]"));
    }
    includes(&whole, &part)
}

/// Containment of canonical values, among which equal scalars are equal text.
fn includes(whole: &str, part: &str) -> Result<bool> {
    if is_scalar(whole) || is_scalar(part) {
        return Ok(whole == part);
    }
    // Each search stops at the first answer that settles it, or at an error.
    let unmet = match (Node::parse(whole)?, Node::parse(part)?) {
        (Node::Object(members), Node::Object(wanted)) => wanted
            .iter()
            .map(|(key, value)| member(&members, key).map_or(Ok(false), |own| includes(own, value)))
            .find(|found| *found != Ok(true)),
        (Node::Array(elements), Node::Array(wanted)) => wanted
            .iter()
            .map(|value| {
                let mut answers = elements.iter().map(|own| includes(own, value));
                answers.find(|found| *found != Ok(false)).unwrap_or(Ok(false))
            })
            .find(|found| *found != Ok(true)),
        _ => Some(Ok(false)),
    };
    unmet.unwrap_or(Ok(true))
}

/// What `?` looks among: an object's keys, an array's strings, or a string itself.
fn keys(json: &str) -> Result<Vec<Cow<'_, str>>> {
    match Node::parse(json)? {
        Node::Object(members) => Ok(members.into_iter().map(|(key, _)| key).collect()),
        Node::Array(elements) => {
            let strings = elements.into_iter().filter(|element| element.starts_with('"'));
            strings.filter_map(|string| json::to_text(string).transpose()).collect()
        }
        Node::String(string) => Ok(vec![string]),
        _ => Ok(Vec::new()),
    }
}

/// For each key in the second argument, whether the first has it.
fn has_keys(args: &Args) -> Result<Vec<bool>> {
    let keys = keys(text_arg(args, 0))?;
    let wanted = array_arg(args, 1).iter().filter_map(Datum::as_text);
    Ok(wanted.map(|key| keys.iter().any(|own| own == key)).collect())
}
