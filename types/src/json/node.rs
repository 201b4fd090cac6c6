//! The outermost level of a JSON value. What it holds stays text, until that is parsed in turn.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::invalid;
use crate::{Result, SqlError, SqlState};

const UNTRANSLATABLE_CHARACTER: SqlState = SqlState("22P05");

/// A key, and its value as JSON text.
pub type Member<'a> = (Cow<'a, str>, &'a str);

pub enum Node<'a> {
    Null,
    Bool(bool),
    Number(&'a str),
    String(Cow<'a, str>),
    Array(Vec<&'a str>),
    /// In the order written, with any duplicates.
    Object(Vec<Member<'a>>),
}

impl<'a> Node<'a> {
    /// Opens text that is known to be valid JSON.
    pub fn parse(json: &'a str) -> Result<Self> {
        let json = json.trim_ascii();
        Ok(match json.bytes().next() {
            Some(b'n') => Node::Null,
            Some(b't') => Node::Bool(true),
            Some(b'f') => Node::Bool(false),
            Some(b'"') => Node::String(unquote(json)?),
            Some(b'[') => {
                let elements: Vec<&'a RawValue> = serde_json::from_str(json).map_err(invalid)?;
                Node::Array(elements.into_iter().map(RawValue::get).collect())
            }
            Some(b'{') => {
                let mut reader = serde_json::Deserializer::from_str(json);
                let raw = reader.deserialize_map(RawMembers).map_err(invalid)?;
                let members = raw.into_iter().map(|(key, value)| Ok((unquote(key)?, value)));
                Node::Object(members.collect::<Result<_>>()?)
            }
            _ => Node::Number(json),
        })
    }
}

/// The text that a valid JSON string stands for.
pub fn unquote(quoted: &str) -> Result<Cow<'_, str>> {
    let inner = quoted.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    if let Some(plain) = inner.filter(|inner| !inner.contains('\\')) {
        return Ok(Cow::Borrowed(plain));
    }
    let string: String = serde_json::from_str(quoted).map_err(invalid)?;
    if string.contains('\0') {
        return Err(SqlError::new(UNTRANSLATABLE_CHARACTER, "unsupported Unicode escape sequence")
            .with_detail("\\u0000 cannot be converted to text."));
    }
    Ok(Cow::Owned(string))
}

/// Reads each key and value of an object as JSON text.
struct RawMembers;

impl<'a> Visitor<'a> for RawMembers {
    type Value = Vec<(&'a str, &'a str)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut members = Vec::new();
        while let Some((key, value)) = map.next_entry::<&'a RawValue, &'a RawValue>()? {
            members.push((key.get(), value.get()));
        }
        Ok(members)
    }
}
