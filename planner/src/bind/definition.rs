//! Binds `CREATE` to the relation that it defines, and `DROP` to those that it removes.

use std::sync::Arc;

use itertools::Itertools;
use sqlparser::ast::{self, ColumnOption};
use weir_types::record::{RecordSchema, Side};
use weir_types::{Field, Result, SqlError, SqlState, Type};

use super::coerce::check_comparable;
use super::constraint::check_unconstrained;
use super::schema::{check_is_created, find_alias};
use super::scope::Scope;
use super::select::Clause;
use super::sequence::serial_type;
use super::write::positions;
use super::{Binder, blame, refuse};
use crate::catalog::{Kind, Relation, RelationId};
use crate::parse::{Column, Constraint, CreateTable, Drop, Ksql, Name, Noun, Role, Rule, fold};

pub struct Definition {
    pub relation: Relation,
    /// What is made with it, and refers to it as [`RelationId::NEW`]: the query that writes it, or
    /// its sequences and indexes.
    pub companions: Vec<Relation>,
    /// The topic that it reads or writes.
    pub topic: Option<WantedTopic>,
    /// Empty, or the relation and then the query whose places they take.
    pub replaces: Vec<Arc<Relation>>,
    /// Its plan reads streams from their present ends, rather than from their starts.
    pub from_end: bool,
    /// If it is set, the relation has only its name so far.
    pub unfinished: Option<Box<Unfinished>>,
}

/// A source whose columns must be inferred, and given to [`Binder::finish_source`].
pub struct Unfinished {
    pub topic: String,
    /// It has no columns.
    pub schema: RecordSchema,
    /// Those whose columns are wanted.
    pub sides: Vec<Side>,
    pub create: CreateTable,
}

/// The columns that a source has after the declared ones.
#[derive(Default)]
pub(super) struct Inferred {
    pub columns: Vec<Field>,
    /// The names of the key's, which may be declared ones.
    pub key: Vec<String>,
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

impl From<Relation> for Definition {
    fn from(relation: Relation) -> Self {
        Self {
            relation,
            companions: Vec::new(),
            topic: None,
            replaces: Vec::new(),
            from_end: false,
            unfinished: None,
        }
    }
}

pub(super) fn invalid_definition(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::INVALID_TABLE_DEFINITION, message)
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
    /// Binds those of ksqlDB's statements that make or change something.
    pub fn define(&mut self, statement: &Ksql) -> Result<Definition> {
        match statement {
            Ksql::CreateAs { .. } => self.create_as(statement),
            Ksql::InsertInto { .. } => self.insert_into(statement),
            Ksql::CreateSink { .. } => self.create_sink(statement),
            Ksql::CreateType { name, ty, sql, .. } => self.create_type(name, ty, sql),
            _ => Err(SqlError::internal("this statement defines nothing")),
        }
    }

    fn create_type(&self, name: &Name, ty: &ast::DataType, sql: &str) -> Result<Definition> {
        if Type::from_short_name(name.last()).is_some() {
            let message = format!("type \"{name}\" is built in");
            return Err(name.blame(SqlError::new(SqlState("42710"), message)));
        }
        let columns = vec![Field::new(name.last(), self.data_type(ty)?)];
        let (schema, name) = self.new_name(name)?;
        let alias = self.placed(schema, Relation::new(name, columns, Kind::Type, sql.to_owned()));
        Ok(Relation { dialect: self.dialect, ..alias }.into())
    }

    pub(super) fn declared(&self, column: &ast::ColumnDef) -> Result<Field> {
        let ty = self.data_type(&column.data_type).map_err(|error| blame(error, column))?;
        if ty.any(&|ty| matches!(ty, Type::Reg(_))) {
            let error = SqlError::unsupported(format!("a column of type {ty}"));
            return Err(blame(error.with_hint("Store the name as text, or the oid."), column));
        }
        Ok(Field::new(fold(&column.name), ty))
    }

    pub fn create_table(&mut self, create: &CreateTable) -> Result<Definition> {
        let unfinished = if is_on_topic(create) { self.unfinished_source(create)? } else { None };
        unfinished.map_or_else(|| self.create_with(create, Inferred::default()), Ok)
    }

    pub(super) fn create_with(
        &mut self,
        create: &CreateTable,
        inferred: Inferred,
    ) -> Result<Definition> {
        let on_topic = is_on_topic(create);
        let field = |Column { definition, .. }: &Column| match serial_type(&definition.data_type) {
            Some(ty) if !on_topic => Ok(Field::new(fold(&definition.name), ty)),
            _ => self.declared(definition),
        };
        let mut columns: Vec<_> = create.columns.iter().map(field).try_collect()?;
        columns.extend(inferred.columns);
        check_names(&columns)?;
        if columns.is_empty() {
            return Err(invalid_definition(format!(
                "CREATE {} needs a list of columns",
                create.noun.keyword()
            )));
        }
        let (schema, name) = self.new_name(&create.name)?;
        let mut relation =
            self.placed(schema, Relation::new(name, columns, Kind::Table, create.sql.clone()));
        relation.dialect = self.dialect;
        for (position, column) in create.columns.iter().enumerate() {
            self.column_options(&mut relation, position, column, on_topic)
                .map_err(|error| blame(error, &column.definition))?;
        }
        for Constraint { name, rule } in &create.constraints {
            if let Rule::PrimaryKey(names) = rule {
                let columns = positions(&relation, names.iter().cloned())?;
                set_key(&mut relation, name.clone(), columns)?;
            }
        }
        if on_topic {
            check_unconstrained(create)?;
            return self.put_on_topic(relation, create, &inferred.key);
        }
        if create.or_replace {
            return Err(SqlError::unsupported("OR REPLACE for a table that is not on a topic")
                .with_hint("Drop it and create it again."));
        }
        self.constrained(relation, create)
    }

    fn column_options(
        &mut self,
        relation: &mut Relation,
        position: usize,
        column: &Column,
        on_topic: bool,
    ) -> Result<()> {
        if column.role != Role::Value && !on_topic {
            return Err(invalid_definition("KEY and header columns need a topic")
                .with_hint("Add WITH (kafka_topic = 'name', value_format = 'json')."));
        }
        for option in &column.definition.options {
            match &option.option {
                ColumnOption::Null => {}
                ColumnOption::NotNull => relation.not_null.push(position),
                ColumnOption::PrimaryKey(key) if key.characteristics.is_none() => {
                    // On a topic, each column of a composite key may say PRIMARY KEY.
                    let earlier = relation.key.take_if(|key| on_topic && !key.contains(&position));
                    let columns = [earlier.unwrap_or_default(), vec![position]].concat();
                    set_key(relation, option.name.as_ref().map(fold), columns)?;
                }
                ColumnOption::Default(syntax) => {
                    let field = &relation.columns[position];
                    let value = self.in_clause(Clause::plain("DEFAULT"), |binder| {
                        binder.towards(&field.ty, |binder| binder.expr(syntax, &Scope::default()))
                    })?;
                    refuse(&[(self.needs_subquery(&value), "a subquery in DEFAULT")])?;
                    let value = self.assign(value, field)?;
                    self.note_sequences(relation, position, &value);
                }
                other => return Err(unenforced(other)),
            }
        }
        relation.defaults.extend(column.default.clone().map(|sql| (position, sql)));
        Ok(())
    }

    /// The relations to drop, and the names that `IF EXISTS` passes over.
    pub fn drop<'d>(&self, drop: &'d Drop) -> Result<(Vec<RelationId>, Vec<&'d Name>)> {
        let (mut ids, mut missing) = (Vec::new(), Vec::new());
        for name in &drop.names {
            let found = match drop.noun {
                Noun::Type => find_alias(name, self.catalog).cloned(),
                noun => self.find_object(noun, name)?,
            };
            let relation = match found {
                Some(relation) => relation,
                None if drop.if_exists => {
                    missing.push(name);
                    continue;
                }
                None if drop.noun == Noun::Type => {
                    let message = format!("type \"{name}\" does not exist");
                    return Err(name.blame(SqlError::new(SqlState::UNDEFINED_OBJECT, message)));
                }
                None => self.existing_object(drop.noun, name)?,
            };
            match drop.noun {
                Noun::Schema => check_is_created(&relation, "drop")?,
                _ => check_drop(&relation, name, drop)?,
            }
            ids.push(relation.id);
        }
        Ok((ids, missing))
    }
}

fn is_on_topic(create: &CreateTable) -> bool {
    create.noun != Noun::Table || create.read_only || !create.options.is_empty()
}

fn check_drop(relation: &Relation, name: &Name, drop: &Drop) -> Result<()> {
    let noun = match relation.kind {
        Kind::Stream(_) | Kind::TopicTable(_) if drop.noun == Noun::Source => Noun::Source,
        Kind::Table | Kind::TopicTable(_) | Kind::Derived(_) => Noun::Table,
        Kind::Stream(_) => Noun::Stream,
        Kind::MaterializedView(_) => Noun::MaterializedView,
        Kind::View(_) => Noun::View,
        Kind::Index(_) => Noun::Index,
        Kind::Query(_) => Noun::Sink,
        Kind::Type => Noun::Type,
        Kind::Sequence(_) => Noun::Sequence,
        Kind::Schema | Kind::Role(_) | Kind::System(_) => {
            let message = format!("\"{name}\" is a system view");
            return Err(SqlError::new(SqlState::INSUFFICIENT_PRIVILEGE, message));
        }
    };
    let keep = || "Leave DELETE TOPIC out.".to_owned();
    let (problem, hint) = if noun != drop.noun {
        let article = if drop.noun == Noun::Index { "an" } else { "a" };
        let problem = format!("is not {article} {}", drop.noun.keyword().to_lowercase());
        (problem, format!("Use DROP {}.", noun.keyword()))
    } else if drop.delete_topic && matches!(relation.kind, Kind::Table) {
        ("has no topic".to_owned(), keep())
    } else if drop.delete_topic && relation.topic().is_some_and(|topic| topic.read_only) {
        ("is read-only, so its topic can't be deleted".to_owned(), keep())
    } else {
        return Ok(());
    };
    Err(SqlError::new(SqlState::WRONG_OBJECT_TYPE, format!("\"{name}\" {problem}")).with_hint(hint))
}

fn unenforced(constraint: &impl std::fmt::Display) -> SqlError {
    SqlError::unsupported(constraint.to_string().trim()).with_hint(
        "A column can have DEFAULT, NOT NULL, CHECK, UNIQUE and PRIMARY KEY, never deferred.",
    )
}

fn set_key(relation: &mut Relation, name: Option<String>, columns: Vec<usize>) -> Result<()> {
    relation.key_name = relation.key_name.take().or(name);
    columns.iter().try_for_each(|&at| check_comparable(&relation.columns[at].ty, false))?;
    match relation.key.replace(columns) {
        Some(_) => Err(invalid_definition(format!(
            "multiple primary keys for table \"{}\" are not allowed",
            relation.name
        ))),
        None => Ok(()),
    }
}
