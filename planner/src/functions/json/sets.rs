//! A row for each element, member or key of a JSON value.

use weir_types::json::{self, Member, Node};
use weir_types::{Datum, Result, SqlError, Type};

use super::TEXT;
use crate::functions::array::rows;
use crate::functions::registry::{Args, Param, Registry, RowIter};
use crate::functions::string::text_arg;

pub(super) fn register(registry: &mut Registry) {
    for ty in [Type::Json, Type::Jsonb] {
        let is_json = ty == Type::Json;
        let name = |json: &'static str, jsonb: &'static str| if is_json { json } else { jsonb };
        let params = [Param::Is(ty.clone())];
        let as_json = [("key", TEXT), ("value", Param::Is(ty))];
        let as_text = [("key", TEXT), ("value", TEXT)];

        let function = name("json_array_elements", "jsonb_array_elements");
        registry.set(function, &params, &as_json[1..], |args| elements(args, false));
        let function = name("json_array_elements_text", "jsonb_array_elements_text");
        registry.set(function, &params, &as_text[1..], |args| elements(args, true));
        let function = name("json_each", "jsonb_each");
        registry.set(function, &params, &as_json, |args| each(args, false));
        let function = name("json_each_text", "jsonb_each_text");
        registry.set(function, &params, &as_text, |args| each(args, true));
        let function = name("json_object_keys", "jsonb_object_keys");
        registry.set(function, &params, &[(function, TEXT)], object_keys);
    }
}

fn datum(json: &str, as_text: bool) -> Result<Datum> {
    Ok(if as_text { json::to_text(json)?.as_deref().into() } else { json.into() })
}

fn elements(args: &Args, as_text: bool) -> Result<RowIter> {
    let kind = match Node::parse(text_arg(args, 0))? {
        Node::Array(elements) => {
            let values = elements.into_iter().map(|element| datum(element, as_text));
            return values.collect::<Result<Vec<_>>>().map(rows);
        }
        Node::Object(_) => "an object",
        _ => "a scalar",
    };
    Err(SqlError::invalid_parameter(format!("cannot extract elements from {kind}")))
}

fn members<'a>(args: &Args<'a>, function: &str) -> Result<Vec<Member<'a>>> {
    let kind = match Node::parse(text_arg(args, 0))? {
        Node::Object(members) => return Ok(members),
        Node::Array(_) => "an array",
        _ => "a scalar",
    };
    Err(SqlError::invalid_parameter(format!("cannot call {}_{function} on {kind}", args.types[0])))
}

fn each(args: &Args, as_text: bool) -> Result<RowIter> {
    let mut pairs = Vec::new();
    for (key, value) in members(args, if as_text { "each_text" } else { "each" })? {
        pairs.push(vec![Datum::Text(key.into_owned()), datum(value, as_text)?]);
    }
    Ok(Box::new(pairs.into_iter().map(Ok)))
}

fn object_keys(args: &Args) -> Result<RowIter> {
    let members = members(args, "object_keys")?;
    Ok(rows(members.into_iter().map(|(key, _)| Datum::Text(key.into_owned())).collect()))
}
