//! Changed copies of `jsonb` values: `||`, `-`, `#-`, `jsonb_set` and `jsonb_insert`.

use std::borrow::Cow;

use weir_types::json::{self, Member, Node};
use weir_types::native::{Int4, Jsonb, Text};
use weir_types::{Datum, Result, SqlError, SqlState, Type};

use super::{JSONB, is_scalar, locate, member, subscript, texts};
use crate::functions::array::array_arg;
use crate::functions::registry::{Args, Param, Registry};
use crate::functions::string::text_arg;

pub(super) fn register(registry: &mut Registry) {
    registry.f2::<Jsonb, Jsonb, Jsonb>("||", concatenate);
    registry.f2::<Jsonb, Int4, Jsonb>("-", delete_element);
    registry.f2::<Jsonb, Text, Jsonb>("-", |json, key| delete_keys(json, &[key]));
    registry.row("-", &[JSONB, texts()], JSONB, |args| {
        let keys: Vec<_> = array_arg(args, 1).iter().filter_map(Datum::as_text).collect();
        delete_keys(text_arg(args, 0), &keys).map(Datum::Text)
    });
    registry.row("#-", &[JSONB, texts()], JSONB, |args| edit_path(args, None));
    let params = [JSONB, texts(), JSONB, Param::Is(Type::Bool)];
    for count in [3, 4] {
        registry.row("jsonb_set", &params[..count], JSONB, |args| edit_path(args, None));
        registry.row("jsonb_insert", &params[..count], JSONB, |args| {
            edit_path(args, Some(args.values.get(3) == Some(&Datum::Bool(true))))
        });
    }
}

fn array(elements: &[&str]) -> String {
    format!("[{}]", elements.join(", "))
}

/// Of members with the same key, the last is kept.
fn object(mut members: Vec<Member<'_>>) -> String {
    json::sort_members(&mut members);
    let mut out = String::from("{");
    for (index, (key, value)) in members.into_iter().enumerate() {
        out.push_str(if index > 0 { ", " } else { "" });
        json::write_string(&key, &mut out);
        out.push_str(": ");
        out.push_str(value);
    }
    out.push('}');
    out
}

/// Two objects merge. Otherwise, what is not an array counts as an array of one.
fn concatenate<'a>(left: &'a str, right: &'a str) -> Result<String> {
    let joined = match (Node::parse(left)?, Node::parse(right)?) {
        (Node::Object(first), Node::Object(second)) => object([first, second].concat()),
        (Node::Array(first), Node::Array(second)) => array(&[first, second].concat()),
        (Node::Array(first), _) => array(&[first, vec![right]].concat()),
        (_, Node::Array(second)) => array(&[vec![left], second].concat()),
        _ => array(&[left, right]),
    };
    json::validate(&joined)?;
    Ok(joined)
}

fn delete_element(json: &str, subscript: i32) -> Result<String> {
    match Node::parse(json)? {
        Node::Array(mut elements) => {
            if let Some(index) = locate(subscript, elements.len()) {
                elements.remove(index);
            }
            Ok(array(&elements))
        }
        Node::Object(_) => {
            Err(SqlError::invalid_parameter("cannot delete from object using integer index"))
        }
        _ => Err(SqlError::invalid_parameter("cannot delete from scalar")),
    }
}

/// Deletes members of an object, or strings from an array.
fn delete_keys(json: &str, keys: &[&str]) -> Result<String> {
    let listed = |own: &str| keys.contains(&own);
    match Node::parse(json)? {
        Node::Object(mut members) => {
            members.retain(|(key, _)| !listed(key));
            Ok(object(members))
        }
        Node::Array(elements) => {
            let mut kept = Vec::new();
            for element in elements {
                if !matches!(Node::parse(element)?, Node::String(string) if listed(&string)) {
                    kept.push(element);
                }
            }
            Ok(array(&kept))
        }
        _ => Err(SqlError::invalid_parameter("cannot delete from scalar")),
    }
}

/// Sets the value at a path to the third argument, or deletes it if there is no third.
fn edit_path(args: &Args, insert: Option<bool>) -> Result<Datum> {
    let json = text_arg(args, 0);
    let value = args.values.get(2).and_then(Datum::as_text);
    let create =
        insert.is_some() || value.is_some() && args.values.get(3) != Some(&Datum::Bool(false));
    if is_scalar(json) {
        let verb = if value.is_some() { "set" } else { "delete" };
        return Err(SqlError::invalid_parameter(format!("cannot {verb} path in scalar")));
    }
    let path = array_arg(args, 1);
    if path.is_empty() || (!create && matches!(json, "[]" | "{}")) {
        return Ok(json.into());
    }
    let edited = Edit { path, value, create, insert }.apply(json, 0)?;
    json::validate(&edited)?;
    Ok(Datum::Text(edited))
}

struct Edit<'a> {
    path: &'a [Datum],
    /// `None` deletes.
    value: Option<&'a str>,
    /// Whether the last step may be added if it is missing.
    create: bool,
    /// To add the value beside an element rather than replace it: whether it goes after.
    insert: Option<bool>,
}

impl Edit<'_> {
    /// Edits the value that the first `level` steps lead to.
    fn apply(&self, json: &str, level: usize) -> Result<String> {
        let position = level + 1;
        let step = self.path[level].as_text().ok_or_else(|| {
            let message = format!("path element at position {position} is null");
            SqlError::new(SqlState::NULL_VALUE_NOT_ALLOWED, message)
        })?;
        let insert = self.insert.filter(|_| position == self.path.len());
        match Node::parse(json)? {
            Node::Object(members) if insert.is_some() && member(&members, step).is_some() => {
                Err(SqlError::invalid_parameter("cannot replace existing key")
                    .with_hint("Use jsonb_set to replace a key's value."))
            }
            Node::Object(members) => {
                let new = self.replacement(member(&members, step), level)?;
                let others = members.into_iter().filter(|(key, _)| key != step);
                let new = new.as_deref().map(|value| (Cow::Borrowed(step), value));
                Ok(object(others.chain(new).collect()))
            }
            Node::Array(elements) => {
                let subscript = subscript(step).ok_or_else(|| {
                    let message = format!(
                        "path element at position {position} is not an integer: \"{step}\""
                    );
                    SqlError::new(SqlState::INVALID_TEXT_REPRESENTATION, message)
                })?;
                let index = locate(subscript, elements.len());
                let new = self.replacement(index.map(|index| elements[index]), level)?;
                let (before, after) = match index {
                    Some(index) if insert.is_some() => {
                        elements.split_at(index + usize::from(insert == Some(true)))
                    }
                    Some(index) => (&elements[..index], &elements[index + 1..]),
                    None => elements.split_at(if subscript < 0 { 0 } else { elements.len() }),
                };
                Ok(array(&[before, new.as_deref().as_slice(), after].concat()))
            }
            _ => Ok(json.to_owned()),
        }
    }

    /// What takes the place of the value, if any, that step `level` finds.
    fn replacement(&self, old: Option<&str>, level: usize) -> Result<Option<String>> {
        if level + 1 < self.path.len() {
            return old.map(|old| self.apply(old, level + 1)).transpose();
        }
        Ok(self.value.filter(|_| old.is_some() || self.create).map(str::to_owned))
    }
}
