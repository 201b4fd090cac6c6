//! `DESCRIBE` and `EXPLAIN` of one relation.

use std::sync::Arc;

use weir_dataflow::Committed;
use weir_planner::bind::{Binder, Definition};
use weir_planner::catalog::{Catalog, Kind, Privilege, Relation, RelationId, denied};
use weir_planner::parse::Name;
use weir_types::record::{Origin, RecordSchema, Windowed};
use weir_types::{Dialect, Field, Result, SqlError, SqlState, Type};

use super::control::queries_named;
use super::query_id;
use crate::database::{Database, graph};

/// Shows one epoch's relations in a session's dialect.
pub struct Reporter<'a> {
    pub database: &'a Database,
    pub at: &'a Committed,
    pub dialect: Dialect,
    /// It leaves out what this role has no privilege on.
    pub role: RelationId,
}

/// The relation, type or query that a name stands for.
pub fn lookup(name: &Name, binder: &Binder, catalog: &Catalog) -> Result<Arc<Relation>> {
    let found = binder.relation(name).or_else(|error| {
        let [word] = name.parts.as_slice() else { return Err(error) };
        let query = queries_named(word, &[], catalog).pop();
        let query = query.filter(|query| query_id(query).eq_ignore_ascii_case(word));
        catalog.alias(word).cloned().or(query).ok_or(error)
    })?;
    if binder.reveals(&found) { Ok(found) } else { Err(denied(&found)) }
}

/// The plans of a view or a query, or of the queries that write a stream or table.
pub fn plans_named(name: &Name, binder: &Binder, catalog: &Catalog) -> Result<Vec<Arc<Relation>>> {
    let relation = lookup(name, binder, catalog)?;
    binder.check_privilege(Privilege::Select, &relation)?;
    let plans: Vec<_> = match relation.kind {
        Kind::MaterializedView(_) | Kind::Query(_) => vec![&relation],
        _ => graph::writers(relation.id, catalog).collect(),
    };
    if plans.is_empty() {
        let message = format!("\"{name}\" is not a materialized view, and no query writes it");
        return Err(name.blame(SqlError::new(SqlState::WRONG_OBJECT_TYPE, message)));
    }
    let mut all = Vec::new();
    for plan in plans {
        all.push(plan.clone());
        let computer = graph::computer(plan, catalog);
        if computer.id != plan.id {
            all.push(computer.clone());
        }
    }
    Ok(all)
}

pub fn explain_new(definition: Definition, catalog: &Catalog) -> Vec<String> {
    // A table's query scans the table, which must be there to be named.
    let (relation, mut catalog) = (Arc::new(definition.relation), catalog.clone());
    catalog.insert(relation.clone());
    let query = definition.companions.first().map(|query| query.explain(&catalog));
    [query.unwrap_or_default(), relation.explain(&catalog)].concat()
}

/// The topic that a relation is on or writes, and how its records are laid out.
fn records(relation: &Relation) -> Option<(&str, &RecordSchema)> {
    let read = relation.home().map(|topic| (topic.name.as_str(), &topic.schema));
    read.or(relation.sink().map(|sink| (sink.topic.as_str(), &sink.schema)))
}

impl<'a> Reporter<'a> {
    pub fn shows(&self, relation: &Relation) -> bool {
        self.at.catalog.reveals(self.role, relation)
    }

    /// A query's id is in capitals in either dialect.
    pub fn name(&self, relation: &Relation) -> String {
        match relation.query() {
            Some(_) if !relation.is_named() => query_id(relation),
            _ => self.dialect.spell(&self.at.catalog.listed_name(relation.schema, &relation.name)),
        }
    }

    pub fn type_name(&self, ty: &Type) -> String {
        match self.dialect {
            Dialect::Postgres => ty.to_string(),
            Dialect::Ksqldb => ty.ksql_name(),
        }
    }

    /// The queries and views that read a relation. A derived table goes by its query.
    pub fn readers(&self, relation: &Relation) -> Vec<&'a Arc<Relation>> {
        let catalog: &'a Catalog = &self.at.catalog;
        let reads_it = |reader: &&Arc<Relation>| {
            let read = if reader.plan().is_some() { reader.inputs() } else { reader.needs.clone() };
            let is_its_own = graph::made_with(reader) == Some(relation.id);
            read.contains(&relation.id) && !is_its_own && !reader.temporary
        };
        let readers = catalog.iter().filter(reads_it);
        readers
            .map(|reader| graph::writers(reader.id, catalog).next().unwrap_or(reader))
            .filter(|reader| self.shows(reader))
            .collect()
    }

    /// Each column's name and type. If `extended`, what else there is to know follows.
    pub fn describe(&self, relation: &Arc<Relation>, extended: bool) -> Vec<(String, String)> {
        let columns = match relation.sink() {
            Some(sink) => sink.schema.columns.as_slice(),
            None => relation.visible(),
        };
        let column = |(at, field): (usize, &Field)| {
            let ty = self.type_name(&field.ty) + role(relation, at)?.as_str();
            Some((self.dialect.spell(&field.name), ty))
        };
        let mut lines: Vec<_> = columns.iter().enumerate().filter_map(column).collect();
        if extended {
            let facts = self.facts(relation).into_iter();
            lines.extend(facts.map(|(label, value)| (label.to_owned(), value)));
        }
        lines
    }

    fn facts(&self, relation: &Arc<Relation>) -> Vec<(&'static str, String)> {
        let mut facts =
            vec![("Name", self.name(relation)), ("Type", relation.noun().to_uppercase())];
        if relation.plan().is_some() || matches!(relation.kind, Kind::Derived(_)) {
            facts.push(("Status", self.database.status(relation, self.at).to_string()));
        }
        if let Some((topic, schema)) = records(relation) {
            facts.push(("Kafka topic", topic.to_owned()));
            facts.push(("Key format", schema.key_format.to_string()));
            facts.push(("Value format", schema.value_format.to_string()));
            if let Some(time) = &schema.time {
                facts.push((
                    "Timestamp field",
                    self.dialect.spell(&schema.columns[time.column].name),
                ));
            }
            match schema.windowed {
                Some(Windowed::Fixed { size }) => facts.push(("Window", format!("{size} ms"))),
                Some(Windowed::Session) => facts.push(("Window", "session".to_owned())),
                None => {}
            }
        }
        if !relation.sql.is_empty() {
            facts.push(("Statement", relation.sql.clone()));
        }
        facts.extend(self.readers(relation).into_iter().map(|it| ("Read by", self.name(it))));
        let writers = graph::writers(relation.id, &self.at.catalog).filter(|it| self.shows(it));
        facts.extend(writers.map(|query| ("Written by", self.name(query))));
        facts
    }
}

/// What follows a column's type; `None` for a sink's columns that are no part of the row.
fn role(relation: &Relation, at: usize) -> Option<String> {
    let origin = records(relation).and_then(|(_, schema)| schema.origins.get(at));
    let is_key = origin == Some(&Origin::Key)
        || relation.sink().is_none() && relation.key.as_ref().is_some_and(|key| key.contains(&at));
    let role = match origin {
        Some(Origin::Time | Origin::Deleted) if relation.sink().is_some() => return None,
        Some(Origin::Header(name)) => return Some(format!(" (header('{name}'))")),
        Some(Origin::Headers) => " (headers)",
        Some(Origin::WindowStart) => " (window start)",
        Some(Origin::WindowEnd) => " (window end)",
        _ if is_key && relation.noun() == "table" => " (primary key)",
        _ if is_key => " (key)",
        _ => "",
    };
    Some(role.to_owned())
}
