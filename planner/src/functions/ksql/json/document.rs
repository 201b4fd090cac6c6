//! JSON text as Jackson, ksqlDB's library for it, reads it and writes it again.

use std::borrow::Cow;
use std::collections::HashMap;

use serde_json::value::RawValue;
use weir_types::json::{self, Member, Node};
use weir_types::text::check_size;
use weir_types::{Result, SqlError};

/// The value that text starts with, or `None` if the text is blank. What follows is ignored.
pub fn first_value(text: &str) -> Result<Option<&str>> {
    let invalid = || SqlError::invalid_text("json", text);
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let Some(value) = values.next() else { return Ok(None) };
    let value = value.map_err(|error| invalid().with_detail(error.to_string()))?.get();
    let touched = text.as_bytes().get(values.byte_offset()).is_some_and(u8::is_ascii_graphic);
    if touched && value.ends_with(|c: char| c.is_ascii_digit()) {
        return Err(invalid());
    }
    // This bounds the depth, for whatever walks the value.
    json::validate(value)?;
    Ok(Some(value))
}

/// Blank text counts as `null`.
pub fn open(text: &str) -> Result<Node<'_>> {
    first_value(text)?.map_or(Ok(Node::Null), Node::parse)
}

/// A repeated key has its first place and its last value.
pub fn unique<'a>(members: Vec<Member<'a>>) -> Vec<Member<'a>> {
    let mut places: HashMap<Cow<'a, str>, usize> = HashMap::new();
    let mut kept: Vec<Member<'a>> = Vec::new();
    for (key, value) in members {
        let place = *places.entry(key.clone()).or_insert(kept.len());
        match kept.get_mut(place) {
            Some(member) => member.1 = value,
            None => kept.push((key, value)),
        }
    }
    kept
}

#[derive(Clone, Copy, PartialEq)]
pub enum Exponents {
    /// Where Java's `BigDecimal.toString` has one: `1e3` is `1E+3`.
    Kept,
    Expanded,
}

/// With no spaces, and with members in their order.
pub fn compact(node: Node<'_>, exponents: Exponents) -> Result<String> {
    let mut out = String::new();
    write(node, exponents, &mut out)?;
    Ok(out)
}

fn write(node: Node<'_>, exponents: Exponents, out: &mut String) -> Result<()> {
    match node {
        Node::Null => out.push_str("null"),
        Node::Bool(value) => out.push_str(if value { "true" } else { "false" }),
        Node::Number(number) => match scientific(number).filter(|_| exponents == Exponents::Kept) {
            Some(number) => out.push_str(&number),
            None => out.push_str(&json::normalize(number)?),
        },
        Node::String(string) => json::write_string(&string, out),
        Node::Array(elements) => {
            out.push('[');
            for (index, element) in elements.into_iter().enumerate() {
                out.push_str(if index > 0 { "," } else { "" });
                write(Node::parse(element)?, exponents, out)?;
            }
            out.push(']');
        }
        Node::Object(members) => {
            out.push('{');
            for (index, (key, value)) in unique(members).into_iter().enumerate() {
                out.push_str(if index > 0 { "," } else { "" });
                json::write_string(&key, out);
                out.push(':');
                write(Node::parse(value)?, exponents, out)?;
            }
            out.push('}');
        }
    }
    check_size(out.len())
}

/// A number whose last digit is left of the units, or whose first is past the sixth decimal.
fn scientific(number: &str) -> Option<String> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let last = i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64;
    let joined = [whole, fraction].concat();
    let (lead, rest) =
        joined.trim_start_matches(['-', '0']).split_at_checked(1).unwrap_or(("0", ""));
    let first = last + rest.len() as i64;
    let sign = if number.starts_with('-') && lead != "0" { "-" } else { "" };
    let point = if rest.is_empty() { "" } else { "." };
    (last > 0 || first < -6).then(|| format!("{sign}{lead}{point}{rest}E{first:+}"))
}
