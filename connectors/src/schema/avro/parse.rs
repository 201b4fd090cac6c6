//! A schema's JSON as a tree of nodes, each with its SQL type.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use apache_avro::schema::Name;
use itertools::Itertools;
use serde_json::Value;
use weir_types::record::SchemaText;
use weir_types::record::TimeUnit::{Micros, Millis, Nanos};
use weir_types::{Datum, Field, Result, SqlError, SqlState, Type, Zone, text};

use super::logical::Logical;
use super::{Avro, Kind, Member, Node, Union, deeper};

/// Names let a short schema stand for a vast type.
const MAX_WEIGHT: usize = 100_000;

pub(super) fn parse(schema: &SchemaText) -> Result<Avro> {
    let mut parser = Parser::default();
    for (_, text) in &schema.references {
        parser.document(text)?;
    }
    let root = parser.document(&schema.text)?;
    Ok(Avro { root, named: parser.named })
}

#[derive(Default)]
struct Parser {
    /// Each full name's place in `named`.
    names: HashMap<String, usize>,
    /// A record is [`Kind::Recursive`] here until its fields have been read.
    named: Vec<Arc<Node>>,
}

impl Parser {
    fn document(&mut self, text: &str) -> Result<Arc<Node>> {
        self.node(&serde_json::from_str(text).map_err(invalid)?, None)
    }

    fn node(&mut self, schema: &Value, space: Option<&str>) -> Result<Arc<Node>> {
        match (schema, &schema["type"]) {
            (Value::String(name), _) => self.by_name(name, space),
            (Value::Array(branches), _) => self.union(branches, space),
            (_, Value::Null) => Err(invalid("a type is missing")),
            (_, inner) => match inner.as_str() {
                Some("record" | "error" | "enum" | "fixed") => self.define(schema, space),
                Some("array") => self.array(schema, space),
                Some("map") => {
                    let values = self.node(&schema["values"], space)?;
                    let shape = Type::map(Type::Text, values.shape.clone());
                    nest(Kind::Map(values), shape)
                }
                _ => Ok(annotate(self.node(inner, space)?, schema)),
            },
        }
    }

    fn by_name(&self, name: &str, space: Option<&str>) -> Result<Arc<Node>> {
        Ok(match name {
            "null" => leaf(Kind::Null, Type::Text),
            "boolean" => leaf(Kind::Boolean, Type::Bool),
            "int" => leaf(Kind::Int, Type::Int4),
            "long" => leaf(Kind::Long, Type::Int8),
            "float" => leaf(Kind::Float, Type::Float4),
            "double" => leaf(Kind::Double, Type::Float8),
            "bytes" => leaf(Kind::Bytes, Type::Bytea),
            "string" => leaf(Kind::String, Type::Text),
            _ => {
                let full = Name::new_with_enclosing_namespace(name, space).map_err(invalid)?;
                let at = self.names.get(&full.fullname(None)).or(self.names.get(name));
                let at = at.ok_or_else(|| invalid(format!("type \"{name}\" is not defined")))?;
                self.named[*at].clone()
            }
        })
    }

    fn define(&mut self, schema: &Value, space: Option<&str>) -> Result<Arc<Node>> {
        let name = schema["name"].as_str().ok_or_else(|| invalid("a type has no name"))?;
        let space = schema["namespace"].as_str().or(space).filter(|space| !space.is_empty());
        let full = Name::new_with_enclosing_namespace(name, space).map_err(invalid)?;
        let lacks = |what: &str| invalid(format!("type \"{name}\" has no valid \"{what}\""));
        let at = self.named.len();
        self.names.insert(full.fullname(None), at);
        self.named.push(leaf(Kind::Recursive(at), Type::Jsonb));
        let node = match schema["type"].as_str() {
            Some("enum") => {
                let symbol = |symbol: &Value| {
                    symbol.as_str().filter(|it| !it.contains('\0')).map(str::to_owned)
                };
                let symbols: Option<Vec<String>> =
                    schema["symbols"].as_array().and_then(|all| all.iter().map(symbol).collect());
                leaf(Kind::Enum(symbols.ok_or_else(|| lacks("symbols"))?), Type::Text)
            }
            Some("fixed") => {
                let size = schema["size"].as_u64().ok_or_else(|| lacks("size"))? as usize;
                text::check_size(size)?;
                leaf(Kind::Fixed(size), Type::Bytea)
            }
            _ => {
                let fields = schema["fields"].as_array().ok_or_else(|| lacks("fields"))?;
                self.record(fields, full.namespace())?
            }
        };
        self.named[at] = annotate(node, schema);
        Ok(self.named[at].clone())
    }

    fn record(&mut self, fields: &[Value], space: Option<&str>) -> Result<Arc<Node>> {
        let has = |name: &str| fields.iter().any(|field| field["name"] == name);
        let (envelope, mut members) = (has("after") && has("op"), Vec::new());
        for field in fields {
            let name = field["name"].as_str().ok_or_else(|| invalid("a field has no name"))?;
            let node = self.node(&field["type"], space)?;
            let default = field.get("default").and_then(|value| default(&node, value));
            let lenient = envelope && name == "before";
            members.push(Member { name: name.to_owned(), node, default, lenient });
        }
        if let Some(name) = members.iter().map(|member| &member.name).duplicates().next() {
            return Err(invalid(format!("a record has two fields named \"{name}\"")));
        }
        let field = |member: &Member| Field::new(&member.name, member.node.shape.clone());
        let shape = Type::Struct(members.iter().map(field).collect());
        nest(Kind::Record(members), shape)
    }

    fn array(&mut self, schema: &Value, space: Option<&str>) -> Result<Arc<Node>> {
        let (written, items) = (&schema["items"], self.node(&schema["items"], space)?);
        let is_entry = written["connect.internal.type"] == "MapEntry"
            || written["name"] == "MapEntry" && written["namespace"] == "io.confluent.connect.avro"
            || *written == "io.confluent.connect.avro.MapEntry";
        match &items.kind {
            Kind::Record(pair) if is_entry && pair.len() == 2 => {
                let shape = Type::map(pair[0].node.shape.clone(), pair[1].node.shape.clone());
                nest(Kind::Entries(items.clone()), shape)
            }
            _ => nest(Kind::Array(items.clone()), Type::array(items.shape.clone())),
        }
    }

    fn union(&mut self, written: &[Value], space: Option<&str>) -> Result<Arc<Node>> {
        let (mut union, mut names) = (Union { branches: Vec::new(), null: None }, Vec::new());
        for (at, branch) in written.iter().enumerate() {
            let node = self.node(branch, space)?;
            match node.kind {
                Kind::Union(_) => return Err(invalid("a union holds a union")),
                Kind::Null if union.null.is_some() => return Err(invalid("a union has two nulls")),
                Kind::Null => union.null = Some(at),
                _ => {
                    names.push(branch_name(branch));
                    union.branches.push(node);
                }
            }
        }
        if union.branches.len() > 1 {
            let fields = distinct(&names).into_iter().zip(&union.branches);
            let fields = fields.map(|(name, node)| Field::new(name, node.shape.clone()));
            let shape = Type::Struct(fields.collect());
            return nest(Kind::Union(union), shape);
        }
        let only = union.branches.first().cloned().unwrap_or_else(|| leaf(Kind::Null, Type::Text));
        let (shape, depth, weight) = (only.shape.clone(), only.depth, only.weight);
        Ok(Arc::new(Node { kind: Kind::Union(union), shape, depth, weight }))
    }
}

fn leaf(kind: Kind, shape: Type) -> Arc<Node> {
    Arc::new(Node { kind, shape, depth: 0, weight: 1 })
}

fn nest(kind: Kind, shape: Type) -> Result<Arc<Node>> {
    let inner: Vec<&Arc<Node>> = match &kind {
        Kind::Array(node) | Kind::Map(node) | Kind::Entries(node) => vec![node],
        Kind::Record(members) => members.iter().map(|member| &member.node).collect(),
        Kind::Union(union) => union.branches.iter().collect(),
        _ => Vec::new(),
    };
    let depth = deeper(inner.iter().map(|node| node.depth).max().unwrap_or(0))?;
    let weight = 1 + inner.iter().map(|node| node.weight).sum::<usize>();
    if weight > MAX_WEIGHT {
        let message = format!("an Avro schema has more than {MAX_WEIGHT} fields in all");
        return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
    }
    Ok(Arc::new(Node { kind, shape, depth, weight }))
}

/// A named type's name without its namespace, or the kind of any other.
fn branch_name(branch: &Value) -> &str {
    let named = matches!(branch["type"].as_str(), Some("record" | "error" | "enum" | "fixed"));
    let name = branch.as_str().or(branch[if named { "name" } else { "type" }].as_str());
    name.and_then(|name| name.rsplit('.').next()).unwrap_or("branch")
}

/// Names that differ only in case, or not at all, are numbered from the second on.
fn distinct(names: &[&str]) -> Vec<String> {
    let mut seen: HashMap<String, usize> = HashMap::new();
    let number =
        |name: &&str| match *seen.entry(name.to_lowercase()).and_modify(|n| *n += 1).or_insert(1) {
            1 => (*name).to_owned(),
            count => format!("{name}_{count}"),
        };
    names.iter().map(number).collect()
}

/// Applies a schema's logical type. As Avro prescribes, one that doesn't suit it is ignored.
fn annotate(node: Arc<Node>, schema: &Value) -> Arc<Node> {
    if matches!(node.kind, Kind::Bytes) && schema["logicalType"] == "big-decimal" {
        return leaf(Kind::BigDecimal, Type::NUMERIC);
    }
    let carrier = match node.kind {
        Kind::Int => Type::Int8,
        Kind::Long | Kind::Bytes | Kind::String | Kind::Fixed(_) | Kind::Record(_) => {
            node.shape.clone()
        }
        _ => return node,
    };
    // A record of Connect's needs no `connect.name`: its own name is the same.
    let own = match (schema["namespace"].as_str(), schema["name"].as_str()) {
        (Some(space), Some(name)) => format!("{space}.{name}"),
        (_, name) => name.unwrap_or_default().to_owned(),
    };
    let name = schema["connect.name"].as_str().unwrap_or(&own);
    let connect = Logical::of_connect(name, |key| schema["connect.parameters"][key].as_str());
    let standard = standard(schema, &node.kind);
    // Connect's timestamp has no zone, unlike the `timestamp-millis` that it is written as.
    let choices = match standard {
        Some(Logical::Timestamptz(Millis)) => [connect, standard],
        _ => [standard, connect],
    };
    match choices.into_iter().flatten().find(|logical| logical.carrier() == carrier) {
        Some(logical) => {
            let shape = logical.shape();
            leaf(Kind::Logical(logical, node), shape)
        }
        None => node,
    }
}

fn standard(schema: &Value, kind: &Kind) -> Option<Logical> {
    if matches!(schema["connect.type"].as_str(), Some("int8" | "int16")) {
        return Some(Logical::Smallint);
    }
    Some(match (schema["logicalType"].as_str()?, kind) {
        ("decimal", _) => Logical::Decimal {
            precision: schema["precision"].as_u64().and_then(|it| it.try_into().ok()),
            scale: schema.get("scale").map_or(Some(0), Value::as_i64)?.try_into().ok()?,
        },
        ("uuid", Kind::String) => Logical::Spelled(Type::Uuid),
        ("uuid", Kind::Bytes | Kind::Fixed(16)) => Logical::UuidBytes,
        ("duration", Kind::Fixed(12)) => Logical::Duration,
        ("date", Kind::Int) => Logical::Date,
        ("time-millis", Kind::Int) => Logical::Time(Millis),
        ("time-micros", Kind::Long) => Logical::Time(Micros),
        ("timestamp-millis", Kind::Long) => Logical::Timestamptz(Millis),
        ("timestamp-micros", Kind::Long) => Logical::Timestamptz(Micros),
        ("timestamp-nanos", Kind::Long) => Logical::Timestamptz(Nanos),
        ("local-timestamp-millis", Kind::Long) => Logical::Timestamp(Millis),
        ("local-timestamp-micros", Kind::Long) => Logical::Timestamp(Micros),
        ("local-timestamp-nanos", Kind::Long) => Logical::Timestamp(Nanos),
        _ => return None,
    })
}

/// A field's default. A faulty one counts as none, since only writing could need it.
fn default(node: &Node, value: &Value) -> Option<Datum> {
    let string = |text: &str| text::parse(text, &Type::Text, Zone::default()).ok();
    match &node.kind {
        Kind::Null => value.is_null().then_some(Datum::Null),
        Kind::Boolean => value.as_bool().map(Datum::Bool),
        Kind::Int => value.as_i64()?.try_into().ok().map(Datum::Int4),
        Kind::Long => value.as_i64().map(Datum::Int8),
        Kind::Float => value.as_f64().map(|number| Datum::Float4(number as f32)),
        Kind::Double => value.as_f64().map(Datum::Float8),
        Kind::String | Kind::Enum(_) => string(value.as_str()?),
        Kind::Bytes | Kind::Fixed(_) => {
            let bytes = value.as_str()?.chars().map(|c| u8::try_from(c).ok());
            bytes.collect::<Option<_>>().map(Datum::Bytes)
        }
        Kind::Array(items) | Kind::Entries(items) => {
            let elements = value.as_array()?.iter().map(|element| default(items, element));
            elements.collect::<Option<_>>().map(Datum::Array)
        }
        Kind::Map(values) => {
            let entries = value.as_object()?.iter();
            let entries = entries.map(|(key, value)| Some((string(key)?, default(values, value)?)));
            entries.collect::<Option<Vec<_>>>().map(Datum::map)
        }
        Kind::Record(members) => {
            let given = value.as_object()?;
            let values = members.iter().map(|member| match given.get(&member.name) {
                Some(value) => default(&member.node, value),
                None => member.default.as_ref().map(|_| Datum::Null),
            });
            values.collect::<Option<_>>().map(Datum::Array)
        }
        Kind::Union(union) if value.is_null() => union.null.map(|_| Datum::Null),
        Kind::Union(union) => {
            let at = union.branches.iter().position(|branch| suits(branch, value))?;
            Some(union.holding(at, default(&union.branches[at], value)?))
        }
        Kind::Logical(logical, carrier) => logical.read(default(carrier, value)?).ok(),
        Kind::BigDecimal | Kind::Recursive(_) => None,
    }
}

/// Whether a union's default is for this branch. It looks no deeper, to keep the work linear.
fn suits(branch: &Node, value: &Value) -> bool {
    match branch.kind {
        Kind::Array(_) | Kind::Entries(_) => value.is_array(),
        Kind::Map(_) | Kind::Record(_) => value.is_object(),
        _ => default(branch, value).is_some(),
    }
}

fn invalid(cause: impl Display) -> SqlError {
    SqlError::invalid_parameter(format!("invalid Avro schema: {cause}"))
}
