//! Puts a declared stream or table on its topic, and adds columns to one that exists.

mod inference;

use std::sync::Arc;

use itertools::Itertools;
use sqlparser::ast;
use weir_types::record::Origin;
use weir_types::{Field, Result, SqlError, SqlState, Type};

use super::definition::{Definition, check_names, invalid_definition};
use super::topic::{Layout, TopicOptions};
use super::{Binder, blame};
use crate::catalog::{Kind, Purpose, Relation};
use crate::parse::{Column, CreateTable, Name, Noun, Role};

const BOUNDS: [(&str, Origin); 2] =
    [("windowstart", Origin::WindowStart), ("windowend", Origin::WindowEnd)];
const PSEUDO_COLUMNS: [&str; 5] =
    ["rowtime", "rowpartition", "rowoffset", "windowstart", "windowend"];

fn origin(column: &Column, is_table: bool, is_primary: bool) -> Result<Origin> {
    match &column.role {
        Role::Value if is_primary => Ok(Origin::Key),
        Role::Value => Ok(Origin::Value),
        Role::Key if is_table => Err(invalid_definition("a table has no KEY columns")
            .with_hint("Declare them as PRIMARY KEY.")),
        Role::Key => Ok(Origin::Key),
        _ if is_primary || column.default.is_some() => {
            Err(invalid_definition("a header column can't be a key or have a default"))
        }
        Role::Headers => Ok(Origin::Headers),
        Role::Header(name) => Ok(Origin::Header(name.clone())),
    }
}

/// Puts the columns in this order of their present positions.
fn reorder(relation: &mut Relation, order: &[usize]) {
    relation.columns = order.iter().map(|&at| relation.columns[at].clone()).collect();
    let defaults = relation.defaults.iter_mut().map(|default| &mut default.0);
    let defaults = defaults.chain(relation.draws_from.iter_mut().map(|drawn| &mut drawn.0));
    for at in relation.key.iter_mut().flatten().chain(&mut relation.not_null).chain(defaults) {
        *at = order.iter().position(|old| *old == *at).unwrap_or(*at);
    }
}

/// Whether `new` reads the same records as `old` does, but perhaps for more value columns.
fn extends(old: &Relation, new: &Relation) -> bool {
    let (Some(before), Some(after)) = (old.topic(), new.topic()) else { return false };
    let (mut schema, width) = (after.schema.clone(), old.columns.len());
    let only_values = schema.origins.iter().skip(width).all(|origin| *origin == Origin::Value);
    schema.columns.truncate(width);
    schema.origins.truncate(width);
    only_values
        && schema == before.schema
        && (&old.key, &before.name) == (&new.key, &after.name)
        && before.reading.start == after.reading.start
        && (before.read_only, before.idle_timeout) == (after.read_only, after.idle_timeout)
}

impl Binder<'_> {
    /// `relation` has the declared columns in their order, their constraints, and then the
    /// inferred columns.
    pub(super) fn put_on_topic(
        &self,
        mut relation: Relation,
        create: &CreateTable,
        inferred_key: &[String],
    ) -> Result<Definition> {
        let place = |name: &String| relation.columns.iter().position(|column| column.name == *name);
        let inferred_key: Vec<_> = inferred_key.iter().filter_map(place).collect();
        if create.noun == Noun::Table && !inferred_key.is_empty() {
            relation.key = Some(inferred_key.clone());
        }
        let options =
            TopicOptions::take(&mut create.options.clone())?.or_default_formats(self.session)?;
        let (keyed, windowed) = (relation.key.is_some(), options.windowed);
        if create.noun == Noun::Stream && keyed {
            return Err(invalid_definition("a stream has no primary key").with_hint(
                "Use KEY for a column of the record's key, or CREATE TABLE for each key's latest value.",
            ));
        }
        self.check_reserved(&relation.columns)?;
        let (primary, mut origins) = (relation.key.clone().unwrap_or_default(), Vec::new());
        let is_key = |at: usize| primary.contains(&at) || inferred_key.contains(&at);
        for (at, column) in create.columns.iter().enumerate() {
            let found = origin(column, keyed || create.noun == Noun::Table, is_key(at));
            origins.push(found.map_err(|error| blame(error, &column.definition))?);
        }
        let inferred = origins.len()..relation.columns.len();
        origins.extend(inferred.map(|at| if is_key(at) { Origin::Key } else { Origin::Value }));
        if create.noun == Noun::Table && !keyed {
            return Err(invalid_definition("a table on a topic needs a primary key")
                .with_hint("It is read from each record's key."));
        }
        // ksqlDB asks only that a key as a whole is not null.
        if !self.is_ksql() || primary.len() == 1 {
            relation.not_null.extend(primary);
        }

        let mut order: Vec<_> = (0..origins.len()).collect();
        if self.is_ksql() || inferred_key.iter().any(|&at| at >= create.columns.len()) {
            order.sort_by_key(|&at| origins[at] != Origin::Key);
        }
        if windowed.is_some() {
            let Some(last) = order.iter().rposition(|&at| origins[at] == Origin::Key) else {
                return Err(invalid_definition("a windowed source needs a key column")
                    .with_hint("Declare one with KEY or PRIMARY KEY."));
            };
            let bounds = origins.len()..origins.len() + BOUNDS.len();
            relation.key.iter_mut().for_each(|key| key.extend(bounds.clone()));
            order.splice(last + 1..last + 1, bounds);
            for (name, origin) in BOUNDS {
                relation.columns.push(Field::new(name, Type::Int8));
                origins.push(origin);
            }
            check_names(&relation.columns)?;
        }
        reorder(&mut relation, &order);
        let origins = order.iter().map(|&at| origins[at].clone()).collect();

        let layout = Layout { columns: relation.columns.clone(), origins, keyed, windowed };
        let (mut topic, wanted) = options.finish(layout, None, self.dialect)?;
        let timed = topic.schema.time.as_ref().map(|time| time.column);
        relation.not_null.extend(timed.filter(|&at| topic.schema.origins[at] == Origin::Value));
        relation.not_null = relation.not_null.iter().copied().sorted().dedup().collect();
        (topic.schema.required, topic.read_only) = (relation.not_null.clone(), create.read_only);
        relation.kind = if keyed { Kind::TopicTable(topic) } else { Kind::Stream(topic) };

        let old = self.catalog.named(relation.schema, &relation.name).filter(|_| create.or_replace);
        if let Some(old) = old {
            self.check_change(old, &relation).map_err(|error| create.name.blame(error))?;
        }
        let replaces = old.into_iter().cloned().collect();
        Ok(Definition { topic: Some(wanted), replaces, ..relation.into() })
    }

    pub(super) fn add_columns(
        &self,
        noun: Noun,
        name: &Name,
        columns: &[ast::ColumnDef],
        sql: &str,
    ) -> Result<Definition> {
        let old = self.relation(name)?;
        if !old.noun().eq_ignore_ascii_case(noun.keyword()) {
            let message = format!("\"{name}\" is not a {}", noun.keyword().to_lowercase());
            return Err(name.blame(SqlError::new(SqlState::WRONG_OBJECT_TYPE, message)));
        }
        let added: Vec<_> = columns.iter().map(|column| self.declared(column)).try_collect()?;
        self.check_reserved(&added)?;
        let mut new = Relation { sql: format!("{};\n{sql}", old.sql), ..Relation::clone(&old) };
        new.columns.extend(added);
        check_names(&new.columns)?;
        if let Kind::Stream(topic) | Kind::TopicTable(topic) = &mut new.kind {
            topic.schema.columns.clone_from(&new.columns);
            topic.schema.origins.resize(new.columns.len(), Origin::Value);
            topic.schema.check()?;
        }
        self.check_change(&old, &new).map_err(|error| name.blame(error))?;
        Ok(Definition { replaces: vec![old], ..new.into() })
    }

    /// In PostgreSQL's dialect, a declared column hides the pseudo-column of its name.
    fn check_reserved(&self, columns: &[Field]) -> Result<()> {
        let is_reserved = |column: &&Field| PSEUDO_COLUMNS.contains(&column.name.as_str());
        let Some(Field { name, .. }) = columns.iter().find(is_reserved).filter(|_| self.is_ksql())
        else {
            return Ok(());
        };
        let message = format!("column name \"{name}\" is reserved for a pseudo-column");
        Err(SqlError::new(SqlState::DUPLICATE_COLUMN, message)
            .with_hint("It can be selected without being declared."))
    }

    /// Whether a source may take the place of `old`.
    fn check_change(&self, old: &Relation, new: &Relation) -> Result<()> {
        let message = format!("cannot change {} \"{}\"", old.noun(), old.name);
        let refusal = |code, detail: &str, hint: &str| {
            Err(SqlError::new(code, message.as_str()).with_detail(detail).with_hint(hint))
        };
        let makes = |other: &Arc<Relation>| {
            other.query().is_some_and(|query| query.purpose == Purpose::Makes(old.id))
        };
        if matches!(old.kind, Kind::Derived(_)) || self.catalog.iter().any(makes) {
            let hint = "Give it a new query, with CREATE OR REPLACE ... AS SELECT.";
            return refusal(SqlState::WRONG_OBJECT_TYPE, "A query makes it.", hint);
        }
        let again = "Drop it and create it again.";
        if old.topic().is_none() {
            return refusal(SqlState::FEATURE_NOT_SUPPORTED, "It is not on a topic.", again);
        }
        if !extends(old, new) {
            let detail = "A source can only gain value columns, at its end and without NOT NULL.";
            return refusal(SqlState::INVALID_TABLE_DEFINITION, detail, again);
        }
        Ok(())
    }
}
