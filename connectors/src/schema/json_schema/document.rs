//! A schema's JSON, and what its `$ref`s point at. Nothing is fetched: a URI is only a name.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use weir_types::Result;
use weir_types::json::{self, Node};

use super::refused;

/// A longer `$id` is passed over, since each one within it would repeat it.
const MAX_URI_BYTES: usize = 512;

pub enum Json<'a> {
    Null,
    Bool(bool),
    Number(&'a str),
    String(Cow<'a, str>),
    Array(Vec<Json<'a>>),
    Object(Object<'a>),
}

pub struct Object<'a> {
    /// Each with its position as written.
    members: BTreeMap<Cow<'a, str>, (usize, Json<'a>)>,
    /// The URI that its references are relative to.
    base: Rc<str>,
}

impl<'a> Json<'a> {
    /// `name` is what other documents call this one.
    pub fn parse(text: &'a str, name: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{FEFF}');
        let valid = json::validate(text);
        valid.map_err(|error| refused(error.detail.as_deref().unwrap_or("it nests too deeply")))?;
        Self::build(text, &Rc::from(name))
    }

    fn build(text: &'a str, base: &Rc<str>) -> Result<Self> {
        Ok(match Node::parse(text) {
            Ok(Node::Null) => Json::Null,
            Ok(Node::Bool(value)) => Json::Bool(value),
            Ok(Node::Number(number)) => Json::Number(number),
            Ok(Node::String(string)) => Json::String(string),
            Ok(Node::Array(elements)) => {
                let elements = elements.into_iter().map(|element| Self::build(element, base));
                Json::Array(elements.collect::<Result<_>>()?)
            }
            Ok(Node::Object(written)) => {
                let mut ids = written.iter().filter(|(name, _)| name == "$id" || name == "id");
                let base =
                    ids.find_map(|(_, id)| rebased(base, id)).unwrap_or_else(|| base.clone());
                let mut members = BTreeMap::new();
                for (position, (name, value)) in written.into_iter().enumerate() {
                    members.insert(name, (position, Self::build(value, &base)?));
                }
                Json::Object(Object { members, base })
            }
            // Text can't hold `\u0000`, but a `pattern` may well have it.
            Err(_) if text.starts_with('"') => Json::String(Cow::Borrowed(text)),
            Err(error) => return Err(refused(error)),
        })
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Json::String(string) => Some(string.as_ref()),
            _ => None,
        }
    }

    pub fn object(&self) -> Option<&Object<'a>> {
        match self {
            Json::Object(object) => Some(object),
            _ => None,
        }
    }

    /// As the `type` keyword would have it.
    pub fn type_name(&self) -> &'static str {
        match self {
            Json::Null => "null",
            Json::Bool(_) => "boolean",
            Json::Number(number) if number.parse::<i64>().is_ok() => "integer",
            Json::Number(_) => "number",
            Json::String(_) => "string",
            Json::Array(_) => "array",
            Json::Object(_) => "object",
        }
    }
}

impl<'a> Object<'a> {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// In the order written.
    pub fn members(&self) -> Vec<(&str, &Json<'a>)> {
        let mut members: Vec<_> = self.members.iter().collect();
        members.sort_by_key(|(_, (position, _))| *position);
        members.into_iter().map(|(name, (_, value))| (name.as_ref(), value)).collect()
    }

    pub fn get(&self, name: &str) -> Option<&Json<'a>> {
        self.members.get(name).map(|(_, value)| value)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.text()
    }

    pub fn object(&self, name: &str) -> Option<&Object<'a>> {
        self.get(name)?.object()
    }

    pub fn list(&self, name: &str) -> &[Json<'a>] {
        match self.get(name) {
            Some(Json::Array(elements)) => elements,
            _ => &[],
        }
    }

    /// A number, in quotes or not.
    pub fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        match self.get(name)? {
            Json::Number(number) => number.parse().ok(),
            other => other.text()?.parse().ok(),
        }
    }
}

/// The schemas that have a URI: documents, and those with an `$id` or an anchor.
pub struct Resources<'a> {
    by_uri: HashMap<String, &'a Json<'a>>,
}

impl<'a> Resources<'a> {
    pub fn new(documents: &'a [(&'a str, Json<'a>)]) -> Self {
        let named = documents.iter().map(|(name, document)| ((*name).to_owned(), document));
        let mut resources = Self { by_uri: named.collect() };
        for (name, document) in documents {
            resources.index(document, name);
        }
        resources
    }

    fn index(&mut self, json: &'a Json<'a>, outer: &str) {
        match json {
            Json::Array(elements) => elements.iter().for_each(|element| self.index(element, outer)),
            Json::Object(object) => {
                let base: &str = &object.base;
                if base != outer {
                    self.by_uri.entry(base.to_owned()).or_insert(json);
                }
                // Before 2019, an anchor was an id that is all fragment.
                let id = object.text("$id").or(object.text("id"));
                if let Some(anchor) =
                    object.text("$anchor").or(id.and_then(|id| id.strip_prefix('#')))
                {
                    self.by_uri.entry(format!("{base}#{anchor}")).or_insert(json);
                }
                object.members.values().for_each(|(_, value)| self.index(value, base));
            }
            _ => {}
        }
    }

    /// A registry names a reference by the `$ref`'s own text, whatever URI that resolves to.
    pub fn find(&self, reference: &str, from: &Object) -> Result<&'a Json<'a>> {
        let (uri, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let fragment = percent_decode_str(fragment).decode_utf8_lossy();
        let resource = self.by_uri.get(&join(&from.base, uri)).or(self.by_uri.get(uri)).copied();
        let found = resource.and_then(|resource| match fragment.strip_prefix('/') {
            Some(pointer) => pointer.split('/').try_fold(resource, step),
            None if fragment.is_empty() => Some(resource),
            None => self.by_uri.get(&format!("{}#{fragment}", resource.object()?.base)).copied(),
        });
        found.ok_or_else(|| {
            refused(format!("$ref \"{reference}\" is not found"))
                .with_hint("It must point into the schema, or into one of its references.")
        })
    }
}

/// Follows one token of a JSON pointer.
fn step<'a>(json: &'a Json<'a>, token: &str) -> Option<&'a Json<'a>> {
    match json {
        Json::Array(elements) => elements.get(token.parse::<usize>().ok()?),
        _ => json.object()?.get(&token.replace("~1", "/").replace("~0", "~")),
    }
}

/// The base within a schema whose `$id` is this JSON text.
fn rebased(base: &str, id: &str) -> Option<Rc<str>> {
    if !id.starts_with('"') || base.len() + id.len() > MAX_URI_BYTES {
        return None;
    }
    let id = json::to_text(id).ok()??;
    Some(Rc::from(join(base, id.split('#').next()?)))
}

/// Resolves a URI against a base, which may be a bare file name.
fn join(base: &str, uri: &str) -> String {
    if uri.is_empty() {
        return base.to_owned();
    }
    if uri.split('/').next().is_some_and(|first| first.contains(':')) {
        return uri.to_owned();
    }
    // A scheme and a host are the first three segments, and stay.
    let kept = if base.contains("://") { 3 } else { 0 };
    let mut segments: Vec<_> = base.split('/').collect();
    segments.truncate(if uri.starts_with('/') { kept } else { kept.max(segments.len() - 1) });
    for segment in uri.split('/') {
        match segment {
            "" | "." => {}
            ".." => segments.truncate(kept.max(segments.len().saturating_sub(1))),
            name => segments.push(name),
        }
    }
    segments.join("/")
}
