//! Binds `CREATE` to the relation that it defines, and `DROP` to those that it removes.

use std::sync::Arc;

use itertools::Itertools;
use sqlparser::ast::{self, ColumnOption, TableConstraint};
use weir_types::record::Format;
use weir_types::{Field, Result, SqlError, SqlState, Type};

use super::coerce::check_comparable;

use super::scope::Scope;
use super::select::Clause;
use super::write::positions;
use super::{Binder, blame, refuse, schema_of, types};
use crate::catalog::{Kind, Relation, RelationId, Topic};
use crate::parse::{CreateTable, Drop, Name, Noun, fold};

const TOPIC_OPTIONS: [&str; 6] =
    ["kafka_topic", "value_format", "key_format", "format", "timestamp", "partitions"];
const MAX_PARTITIONS: u32 = 10_000;

pub struct Definition {
    pub relation: Relation,
    /// The query that is made with it, and refers to it as [`RelationId::NEW`].
    pub query: Option<Relation>,
    /// The topic that it reads or writes.
    pub topic: Option<WantedTopic>,
    /// Empty, or the relation and then the query whose places they take.
    pub replaces: Vec<Arc<Relation>>,
    /// Its plan reads streams from their present ends, rather than from their starts.
    pub from_end: bool,
}

/// A topic to be found or made. Whatever is given must agree with one that exists.
pub struct WantedTopic {
    pub name: String,
    pub partitions: Option<u32>,
    pub replicas: Option<u16>,
    pub retention_ms: Option<i64>,
    pub compacted: bool,
    /// It is a sink's, and is made like this topic in whatever isn't given.
    pub like: Option<String>,
    /// It is a sink's, so it is made even if nothing says with how many partitions.
    pub is_output: bool,
}

impl From<Relation> for Definition { fn from(relation: Relation) -> Self { Self { relation, query: None, topic: None, replaces: Vec::new(), from_end: false } } }

fn invalid_definition(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::INVALID_TABLE_DEFINITION, message)
}

pub(super) fn new_name(name: &Name) -> Result<String> {
    match schema_of(name)? {
        "public" => Ok(name.last().to_owned()),
        "weir" | "pg_catalog" | "information_schema" => Err(name.blame(SqlError::new(
            SqlState::INSUFFICIENT_PRIVILEGE,
            format!("permission denied to create \"{name}\""),
        ))),
        other => Err(name.blame(SqlError::new(
            SqlState::INVALID_SCHEMA_NAME,
            format!("schema \"{other}\" does not exist"),
        ))),
    }
}

pub(super) fn check_names(columns: &[Field]) -> Result<()> {
    match columns.iter().map(|column| &column.name).duplicates().next() {
        Some(name) => Err(SqlError::new(
            SqlState::DUPLICATE_COLUMN,
            format!("column \"{name}\" specified more than once"),
        )),
        None => Ok(()),
    }
}

impl Binder<'_> {
    pub fn create_table(&mut self, create: &CreateTable) -> Result<Definition> {
        let field = |column: &ast::ColumnDef| {
            Ok(Field::new(
                fold(&column.name),
                types::resolve(&column.data_type).map_err(|error| blame(error, column))?,
            ))
        };
        let columns: Vec<_> = create.columns.iter().map(field).collect::<Result<_>>()?;
        check_names(&columns)?;
        if columns.is_empty() {
            return Err(invalid_definition(format!(
                "CREATE {} needs a list of columns",
                create.noun.keyword()
            )));
        }
        let mut relation =
            Relation::new(new_name(&create.name)?, columns, Kind::Table, create.sql.clone());
        for (position, column) in create.columns.iter().enumerate() {
            for option in &column.options {
                self.column_option(&mut relation, position, &option.option)
                    .map_err(|error| blame(error, column))?;
            }
        }
        for constraint in &create.constraints {
            let TableConstraint::PrimaryKey(key) = constraint else {
                return Err(blame(unenforced(constraint), constraint));
            };
            let name = |column: &ast::IndexColumn| match &column.column.expr {
                ast::Expr::Identifier(ident) if column.column.options == Default::default() => {
                    Ok(Name::of([ident]))
                }
                _ => Err(SqlError::syntax("a primary key lists column names")),
            };
            let columns =
                positions(&relation, key.columns.iter().map(name).collect::<Result<Vec<_>>>()?)?;
            set_key(&mut relation, key, columns)?;
        }
        let partitions = match create.noun == Noun::Table && create.options.is_empty() {
            true => None,
            false => put_on_topic(&mut relation, create)?,
        };
        Ok(Definition { partitions, ..relation.into() })
    }

    fn column_option(
        &mut self,
        relation: &mut Relation,
        position: usize,
        option: &ColumnOption,
    ) -> Result<()> {
        match option {
            ColumnOption::Null => {}
            ColumnOption::NotNull => relation.not_null.push(position),
            ColumnOption::PrimaryKey(key) => set_key(relation, key, vec![position])?,
            ColumnOption::Default(syntax) => {
                let value = self.in_clause(Clause::plain("DEFAULT"), |binder| {
                    binder.expr(syntax, &Scope::default())
                })?;
                refuse(&[(self.needs_subquery(&value), "a subquery in DEFAULT")])?;
                self.assign(value, &relation.columns[position])?;
                relation.defaults.push((position, syntax.to_string()));
            }
            other => return Err(unenforced(other)),
        }
        Ok(())
    }

    /// The relations to drop, and the names that `IF EXISTS` passes over.
    pub fn drop<'d>(&self, drop: &'d Drop) -> Result<(Vec<RelationId>, Vec<&'d Name>)> {
        let (mut ids, mut missing) = (Vec::new(), Vec::new());
        for name in &drop.names {
            if drop.if_exists && self.find_relation(name)?.is_none() {
                missing.push(name);
                continue;
            }
            let relation = self.relation(name)?;
            let noun = match relation.kind {
                Kind::Stream(_) | Kind::TopicTable(_) if drop.noun == Noun::Source => Noun::Source,
                Kind::Table | Kind::TopicTable(_) => Noun::Table,
                Kind::Stream(_) => Noun::Stream,
                Kind::MaterializedView(_) => Noun::MaterializedView,
                Kind::View(_) => Noun::View,
                Kind::Index(_) => Noun::Index,
                Kind::System(_) => {
                    return Err(SqlError::new(
                        SqlState::INSUFFICIENT_PRIVILEGE,
                        format!("\"{name}\" is a system view"),
                    ));
                }
            };
            if noun != drop.noun {
                let message = format!(
                    "\"{name}\" is not {} {}",
                    if drop.noun == Noun::Index { "an" } else { "a" },
                    drop.noun.keyword().to_lowercase()
                );
                return Err(SqlError::new(SqlState::WRONG_OBJECT_TYPE, message)
                    .with_hint(format!("Use DROP {}.", noun.keyword())));
            }
            ids.push(relation.id);
        }
        Ok((ids, missing))
    }
}

fn unenforced(constraint: &impl std::fmt::Display) -> SqlError {
    SqlError::unsupported(constraint.to_string().trim())
        .with_hint("A table can have PRIMARY KEY, NOT NULL and DEFAULT.")
}

fn set_key(
    relation: &mut Relation,
    written: &ast::PrimaryKeyConstraint,
    columns: Vec<usize>,
) -> Result<()> {
    refuse(&[(
        written.characteristics.is_some() || !written.index_options.is_empty(),
        "this form of PRIMARY KEY",
    )])?;
    columns.iter().try_for_each(|&at| check_comparable(&relation.columns[at].ty, false))?;
    relation.not_null.extend(&columns);
    match relation.key.replace(columns) {
        Some(_) => Err(invalid_definition(format!(
            "multiple primary keys for table \"{}\" are not allowed",
            relation.name
        ))),
        None => Ok(()),
    }
}

fn format(name: &str) -> Result<Format> {
    match name.to_ascii_lowercase().as_str() {
        "json" => Ok(Format::Json),
        "kafka" => Ok(Format::Kafka),
        _ => Err(SqlError::unsupported(format!("format \"{name}\""))
            .with_hint("The formats are 'json' and 'kafka'.")),
    }
}

fn topic_name(name: &str) -> Result<String> {
    let legal = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if !legal || !(1..250).contains(&name.len()) || matches!(name, "." | "..") {
        let error = SqlError::invalid_parameter(format!("\"{name}\" is not a valid topic name"));
        return Err(error.with_hint(
            "A topic's name has up to 249 letters, digits, dots, dashes and underscores.",
        ));
    }
    if name.starts_with("_weir-") {
        return Err(SqlError::new(
            SqlState::INSUFFICIENT_PRIVILEGE,
            format!("topic \"{name}\" is internal to Weir"),
        ));
    }
    Ok(name.to_owned())
}

/// Applies the `WITH` options, and returns the number of partitions that they ask for.
fn put_on_topic(relation: &mut Relation, create: &CreateTable) -> Result<Option<u32>> {
    let mut options = create.options.clone();
    let (name, both) = (options.take("kafka_topic", topic_name)?, options.take("format", format)?);
    let (key_format, value_format) =
        (options.take("key_format", format)?, options.take("value_format", format)?);
    let partitions = options.take("partitions", |count| {
        let invalid = || {
            SqlError::invalid_parameter(format!("partitions must be from 1 to {MAX_PARTITIONS}"))
        };
        count
            .parse::<u32>()
            .ok()
            .filter(|count| (1..=MAX_PARTITIONS).contains(count))
            .ok_or_else(invalid)
    })?;
    let timestamp = options.take("timestamp", |name| {
        let named = |exact: bool| {
            relation.columns.iter().position(|column| {
                column.name == name || !exact && column.name.eq_ignore_ascii_case(name)
            })
        };
        let timed = |&at: &usize| {
            matches!(relation.columns[at].ty, Type::Timestamp | Type::Timestamptz | Type::Int8)
        };
        let invalid = || {
            SqlError::invalid_parameter(format!("\"{name}\" is not a timestamp or bigint column"))
        };
        named(true).or(named(false)).filter(timed).ok_or_else(invalid)
    })?;
    options.finish(&TOPIC_OPTIONS)?;

    if both.is_some() && key_format.or(value_format).is_some() {
        return Err(SqlError::invalid_parameter(
            "format sets both key_format and value_format, so it excludes them",
        ));
    }
    let (Some(name), Some(value_format)) = (name, value_format.or(both)) else {
        let error = invalid_definition("a relation on a topic needs kafka_topic and value_format");
        return Err(error.with_hint("Add WITH (kafka_topic = 'name', value_format = 'json')."));
    };
    let topic = Topic {
        name,
        key_format: key_format.or(both).unwrap_or(Format::Kafka),
        value_format,
        timestamp,
    };
    relation.not_null.extend(timestamp);
    relation.kind = match (create.noun, &relation.key) {
        (Noun::Stream, Some(_)) => {
            return Err(invalid_definition("a stream has no primary key")
                .with_hint("Use CREATE TABLE for the latest value of each key."));
        }
        (Noun::Table, None) => {
            return Err(invalid_definition("a table on a topic needs a primary key")
                .with_hint("It is read from each record's key."));
        }
        (_, Some(_)) => Kind::TopicTable(topic),
        (_, None) => Kind::Stream(topic),
    };
    let schema = relation.record_schema().expect("it is on a topic");
    for (option, format, columns) in [
        ("key_format", schema.key_format, schema.key.clone()),
        ("value_format", schema.value_format, schema.value()),
    ] {
        if !format.can_hold(&columns.iter().map(|&at| &schema.columns[at].ty).collect::<Vec<_>>()) {
            let error = invalid_definition(format!(
                "{option} 'kafka' holds one boolean, integer, float, text, uuid or bytea column"
            ));
            return Err(error.with_hint(format!("Use {option} = 'json'.")));
        }
    }
    Ok(partitions)
}
