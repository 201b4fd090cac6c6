//! Finds objects by oid, and gives their definitions as the text that clients show and parse.

use std::sync::Arc;

use itertools::Itertools;
use weir_types::{Category, Type};

use super::{Catalog, Kind, Numbering, Relation, RelationId, Sequence, SystemView};
use crate::functions::identifier;
use crate::parse::view_query;

/// Where the oids of checks begin, and how many of them each relation has room for.
const FIRST_CHECK: u32 = 0x4000_0000;
pub(crate) const CHECKS: u32 = 64;

/// An index as clients see it. That of a primary key is the table's own rows.
pub(crate) struct Indexing {
    pub name: String,
    pub table: Arc<Relation>,
    /// Quoted where they must be.
    pub columns: Vec<String>,
    pub unique: bool,
    /// The words that declare the constraint which it enforces.
    constraint: Option<&'static str>,
}

impl Relation {
    /// The name and columns of a table's key.
    pub fn primary_key(&self) -> Option<(String, &[usize])> {
        let is_table = matches!(self.kind, Kind::Table | Kind::TopicTable(_) | Kind::Derived(_));
        let key = self.key.as_deref().filter(|key| is_table && !key.is_empty())?;
        Some((self.key_name.clone().unwrap_or_else(|| format!("{}_pkey", self.name)), key))
    }
}

impl Catalog {
    pub fn by_oid(&self, oid: u32) -> Option<Arc<Relation>> {
        let made = oid.checked_sub(RelationId::NEW.oid()).and_then(|id| self.get(RelationId(id)));
        let built_in = || {
            let mut first = self.relations.range(..=RelationId::FOUNDER).map(|entry| entry.1);
            first.find(|object| object.id.oid() == oid)
        };
        let made = made.filter(|relation| relation.id.oid() == oid);
        made.or_else(built_in)
            .or_else(|| SystemView::all().find(|view| view.id.oid() == oid))
            .cloned()
    }

    /// The sequence that a column owns.
    pub fn sequence_of(
        &self,
        table: RelationId,
        column: usize,
    ) -> Option<(&Arc<Relation>, &Sequence)> {
        self.iter().find_map(|relation| match &relation.kind {
            Kind::Sequence(sequence) if sequence.owned_by == Some((table, column)) => {
                Some((relation, sequence))
            }
            _ => None,
        })
    }

    pub fn default_of(&self, relation: &Relation, column: usize) -> Option<String> {
        if let Some((_, sql)) = relation.defaults.iter().find(|default| default.0 == column) {
            return Some(with_type(sql, &relation.columns.get(column)?.ty));
        }
        let (sequence, _) =
            self.sequence_of(relation.id, column).filter(|it| it.1.role == Numbering::Serial)?;
        let name = match sequence.schema {
            RelationId::PUBLIC => identifier(&sequence.name),
            schema => self.in_schema(schema, &sequence.name),
        };
        Some(format!("nextval('{}'::regclass)", name.replace('\'', "''")))
    }

    /// A name after its schema's, each quoted if it must be.
    pub(crate) fn in_schema(&self, schema: RelationId, name: &str) -> String {
        let schema = self.get(schema).map(|schema| schema.name.as_str());
        schema.into_iter().chain([name]).map(identifier).join(".")
    }

    pub(crate) fn indexing(&self, oid: u32) -> Option<Indexing> {
        let names = |table: &Relation, columns: &[usize]| -> Vec<String> {
            columns.iter().map(|&at| identifier(&table.columns[at].name)).collect()
        };
        if let Some(relation) = self.by_oid(oid) {
            let index = relation.index()?;
            let table = self.get(index.on)?.clone();
            return Some(Indexing {
                name: relation.name.clone(),
                columns: names(&table, &index.columns),
                table,
                unique: index.unique,
                constraint: index.constraint.then_some("UNIQUE"),
            });
        }
        let table = self.by_oid(oid.checked_sub(1)?)?;
        let (name, key) = table.primary_key()?;
        let columns = names(&table, key);
        Some(Indexing { name, table, columns, unique: true, constraint: Some("PRIMARY KEY") })
    }

    pub fn index_definition(&self, oid: u32) -> Option<String> {
        let index = self.indexing(oid)?;
        Some(index.definition(&self.in_schema(index.table.schema, &index.table.name)))
    }

    pub fn constraint_definition(&self, oid: u32) -> Option<String> {
        if let Some(condition) = self.check_condition(oid) {
            return Some(format!("CHECK (({condition}))"));
        }
        let owner = self.by_oid(oid.checked_sub(2)?)?;
        let index = self.indexing(if owner.index().is_some() { oid - 2 } else { oid - 1 })?;
        Some(format!("{} ({})", index.constraint?, index.columns.join(", ")))
    }

    pub(crate) fn check_condition(&self, oid: u32) -> Option<String> {
        let number = oid.checked_sub(FIRST_CHECK)?;
        let table = self.by_oid(number / CHECKS)?;
        table.checks.get((number % CHECKS) as usize).map(|check| check.sql.clone())
    }

    /// The query as it was written.
    pub fn view_definition(&self, view: &Relation) -> Option<String> {
        let query = match &view.kind {
            Kind::View(query) => query.clone(),
            Kind::MaterializedView(_) => view_query(&view.sql, view.dialect)?,
            _ => return None,
        };
        Some(format!(" {query};"))
    }
}

impl Indexing {
    /// Given how to write its table's name.
    pub(crate) fn definition(&self, table: &str) -> String {
        let (unique, name) = (if self.unique { "UNIQUE " } else { "" }, identifier(&self.name));
        format!("CREATE {unique}INDEX {name} ON {table} USING btree ({})", self.columns.join(", "))
    }
}

/// PostgreSQL shows a quoted default with its type, and clients strip that off again.
fn with_type(sql: &str, ty: &Type) -> String {
    let quoted = sql.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
    let is_literal = quoted.is_some_and(|text| !text.replace("''", "").contains('\''));
    let is_bare = matches!(ty.category(), Category::Number | Category::Boolean) || ty.is_document();
    match Type::name_of(ty.oid(), Some(-1)) {
        Some(name) if is_literal && !is_bare => format!("{sql}::{name}"),
        _ => sql.to_owned(),
    }
}
