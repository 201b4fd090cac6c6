//! JSON Schema, drafts 4 to 2020-12, as a SQL type.
//!
//! A schema only proposes columns: records are read as plain JSON, and never validated. So each
//! keyword that tells of a value's type gives a [`Form`], the forms are combined, and whatever
//! has no one SQL type is `jsonb`, which loses nothing.

mod document;
mod form;
mod generate;

use std::collections::HashSet;
use std::fmt::Display;

use weir_types::record::SchemaText;
use weir_types::{Result, SqlError, SqlState, Type};

pub use generate::generate;

use crate::format::MAX_DEPTH;
use document::{Json, Object, Resources};
use form::{Form, Property};

/// Of a schema and its references together.
const MAX_SCHEMA_BYTES: usize = 2 << 20;
/// With every `$ref` followed, which can make a short schema vast.
const MAX_PROPERTIES: usize = 10_000;
/// Likewise: the subschemas and enum values, and the bytes of names, that are looked at.
const MAX_STEPS: usize = 4_000_000;
/// Of subschemas within one another.
const MAX_NESTING: usize = 4 * MAX_DEPTH;

/// How the titles of Kafka Connect's logical types begin.
const CONNECT: &str = "org.apache.kafka.connect.data.";

pub fn shape(schema: &SchemaText) -> Result<Type> {
    let referred: usize = schema.references.iter().map(|(_, text)| text.len()).sum();
    if schema.text.len() + referred > MAX_SCHEMA_BYTES {
        return Err(too_large(format!("{} MiB", MAX_SCHEMA_BYTES >> 20)));
    }
    let named = schema.references.iter().map(|(name, text)| (name.as_str(), text.as_str()));
    let documents = std::iter::once(("", schema.text.as_str()))
        .chain(named)
        .map(|(name, text)| Ok((name, Json::parse(text, name)?)))
        .collect::<Result<Vec<_>>>()?;
    let root = &documents[0].1;
    if !matches!(root, Json::Object(_) | Json::Bool(_)) {
        return Err(refused("it is not an object"));
    }
    let mut walk = Walk {
        resources: Resources::new(&documents),
        path: Vec::new(),
        recursive: HashSet::new(),
        properties: 0,
        steps: 0,
    };
    Ok(walk.form(root, 0)?.into_record())
}

struct Walk<'a> {
    resources: Resources<'a>,
    /// The schemas that are being read, outermost first.
    path: Vec<*const Object<'a>>,
    /// Those that were found to lead back to themselves.
    recursive: HashSet<*const Object<'a>>,
    properties: usize,
    steps: usize,
}

impl<'a> Walk<'a> {
    fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps += steps;
        if self.steps > MAX_STEPS { Err(too_large(format!("{MAX_STEPS} parts"))) } else { Ok(()) }
    }

    /// `level` is the number of objects and arrays around the value. The record itself keeps its
    /// form even if it is recursive, so that it has columns.
    fn form(&mut self, schema: &'a Json<'a>, level: usize) -> Result<Form<'a>> {
        self.spend(1)?;
        let schema = match schema {
            Json::Object(schema) => schema,
            Json::Bool(false) => return Ok(Form::Null),
            _ => return Ok(Form::Any),
        };
        let identity = std::ptr::from_ref(schema);
        if let Some(start) = self.path.iter().position(|&entered| entered == identity) {
            self.spend(self.path.len() - start)?;
            self.recursive.extend(self.path[start..].iter().copied());
            return Ok(Form::Open);
        }
        if level >= MAX_DEPTH {
            return Ok(Form::Open);
        }
        if self.path.len() == MAX_NESTING {
            return Err(too_large(format!("{MAX_NESTING} levels")));
        }
        if level > 0 && self.recursive.contains(&identity) {
            return Ok(Form::Open);
        }
        self.path.push(identity);
        let form = self.combined(schema, level)?;
        self.path.pop();
        Ok(if level > 0 && self.recursive.contains(&identity) { Form::Open } else { form })
    }

    fn combined(&mut self, schema: &'a Object<'a>, level: usize) -> Result<Form<'a>> {
        if schema.get("$dynamicRef").or(schema.get("$recursiveRef")).is_some() {
            return Ok(Form::Open);
        }
        let mut form = Form::Any;
        if let Some(reference) = schema.text("$ref") {
            self.spend(reference.len())?;
            let target = self.resources.find(reference, schema)?;
            form = self.form(target, level)?;
        }
        for part in schema.list("allOf") {
            form = form.and(self.form(part, level)?);
        }
        form = form.and(self.typed(schema, level)?);
        for branches in [schema.list("oneOf"), schema.list("anyOf")] {
            let mut union = if branches.is_empty() { Form::Any } else { Form::Null };
            for branch in branches {
                union = union.or(self.form(branch, level)?);
            }
            form = form.and(union);
        }
        Ok(form)
    }

    /// What `type` allows, or else what the other keywords suggest.
    fn typed(&mut self, schema: &'a Object<'a>, level: usize) -> Result<Form<'a>> {
        let has = |keyword: &str| schema.get(keyword).is_some();
        let values = schema.get("const").map_or(schema.list("enum"), std::slice::from_ref);
        let mut names: Vec<&str> = match schema.get("type") {
            Some(Json::Array(names)) => names.iter().filter_map(Json::text).collect(),
            Some(name) => name.text().into_iter().collect(),
            None if has("properties") || has("additionalProperties") => vec!["object"],
            None if has("items") || has("prefixItems") => vec!["array"],
            None => values.iter().map(Json::type_name).collect(),
        };
        self.spend(names.len() + schema.list("type").len())?;
        names.sort_unstable();
        names.dedup();
        let mut form = if names.is_empty() { Form::Any } else { Form::Null };
        for name in names {
            form = form.or(match name {
                "null" => Form::Null,
                "boolean" => Form::Scalar(Type::Bool),
                "string" => Form::Scalar(string(schema)),
                "integer" => Form::Scalar(number(schema).unwrap_or(Type::Int8)),
                "number" => Form::Scalar(number(schema).unwrap_or(Type::Float8)),
                "array" => self.array(schema, level)?,
                "object" => self.object(schema, level)?,
                _ => Form::Any,
            });
        }
        Ok(form)
    }

    fn array(&mut self, schema: &'a Object<'a>, level: usize) -> Result<Form<'a>> {
        Ok(match (schema.get("prefixItems"), schema.get("items")) {
            (Some(_), _) | (_, Some(Json::Array(_))) => Form::Open,
            (_, Some(items)) => Form::Array(Box::new(self.form(items, level + 1)?)),
            _ => Form::Array(Box::new(Form::Any)),
        })
    }

    fn object(&mut self, schema: &'a Object<'a>, level: usize) -> Result<Form<'a>> {
        let mut properties = Vec::new();
        for (name, value) in schema.object("properties").map(Object::members).unwrap_or_default() {
            self.spend(name.len())?;
            self.properties += 1;
            if self.properties > MAX_PROPERTIES {
                return Err(too_large(format!("{MAX_PROPERTIES} properties")));
            }
            let index = value.object().and_then(|value| value.number("connect.index"));
            properties.push(Property { name, index, form: self.form(value, level + 1)? });
        }
        let patterned = schema.object("patternProperties").is_some_and(|all| !all.is_empty());
        let rest = match schema.get("additionalProperties") {
            _ if patterned => Some(Form::Open),
            Some(rest @ Json::Object(keywords)) if !keywords.is_empty() => {
                Some(self.form(rest, level + 1)?)
            }
            _ => None,
        };
        Ok(Form::Object(properties, rest.map(Box::new)))
    }
}

fn string(schema: &Object) -> Type {
    match schema.text("format") {
        Some("date-time") => Type::Timestamptz,
        Some("date") => Type::Date,
        Some("time") => Type::Time,
        Some("uuid") => Type::Uuid,
        _ if schema.text("connect.type") == Some("bytes") => Type::Bytea,
        _ if schema.text("contentEncoding") == Some("base64") => Type::Bytea,
        _ => Type::Text,
    }
}

/// The type that a number's annotations give it: Connect's, or else OpenAPI's `format`.
fn number(schema: &Object) -> Option<Type> {
    let logical = schema.text("title").and_then(|title| title.strip_prefix(CONNECT));
    Some(match (logical, schema.text("connect.type").or(schema.text("format"))) {
        (Some("Timestamp"), _) => Type::Timestamp,
        (Some("Date"), _) => Type::Date,
        (Some("Time"), _) => Type::Time,
        (Some("Decimal"), _) => Type::Numeric(digits(schema)),
        (_, Some("decimal")) => Type::NUMERIC,
        (_, Some("int8" | "int16")) => Type::Int2,
        (_, Some("int32")) => Type::Int4,
        (_, Some("int64")) => Type::Int8,
        (_, Some("uint64")) => Type::Numeric(Some((20, 0))),
        (_, Some("float32")) => Type::Float4,
        _ => return None,
    })
}

/// The precision and scale of Connect's Decimal, if it has both and a numeric can have them.
fn digits(schema: &Object) -> Option<(u8, u8)> {
    let parameters = schema.object("connect.parameters")?;
    let precision: u8 = parameters.number("connect.decimal.precision")?;
    let scale: u8 = parameters.number("scale")?;
    ((1..=38).contains(&precision) && scale <= precision).then_some((precision, scale))
}

fn refused(why: impl Display) -> SqlError {
    SqlError::invalid_parameter(format!("invalid JSON Schema: {why}"))
}

fn too_large(limit: String) -> SqlError {
    let message = format!("a JSON Schema, with all that it refers to, may have at most {limit}");
    SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
        .with_hint("Declare the columns that you need.")
}

#[cfg(test)]
mod tests;
