//! What a database holds: its tables, streams and views.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_types::record::{Format, RecordSchema};
use weir_types::{Field, Result, SqlError, SqlState, Type};

use crate::stream::Node;

/// Also the first of the state tables that the relation owns, which are numbered from it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct RelationId(pub u32);

/// A state table, numbered within its relation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateTable(pub u32);

impl StateTable {
    pub const ROWS: StateTable = StateTable(0);
    /// What `weir.errors` lists for the relation.
    pub const ERRORS: StateTable = StateTable(1);
    /// How far a new view has read the tables and views that it is made of.
    pub const CURSORS: StateTable = StateTable(2);
    /// Operators' tables are numbered from here.
    pub const RESERVED: u32 = 3;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Relation {
    pub id: RelationId,
    pub name: String,
    pub columns: Vec<Field>,
    /// Columns that no two rows agree on, by which the rows are stored.
    pub key: Option<Vec<usize>>,
    pub not_null: Vec<usize>,
    /// Columns with the SQL of their default.
    pub defaults: Vec<(usize, String)>,
    pub kind: Kind,
    /// How many state tables it owns.
    pub tables: u32,
    /// For display only: what runs is the stored plan.
    pub sql: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Kind {
    Table,
    /// A topic read as events. Its records are not copied.
    Stream(Topic),
    /// A topic read as the latest value for each key.
    TopicTable(Topic),
    MaterializedView(Node),
    System(SystemView),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Topic {
    pub name: String,
    pub key_format: Format,
    pub value_format: Format,
    /// The column that holds the event time.
    pub timestamp: Option<usize>,
}

impl Relation {
    pub fn types(&self) -> Vec<Type> {
        self.columns.iter().map(|column| column.ty.clone()).collect()
    }

    pub fn topic(&self) -> Option<&Topic> {
        match &self.kind {
            Kind::Stream(topic) | Kind::TopicTable(topic) => Some(topic),
            _ => None,
        }
    }

    pub fn record_schema(&self) -> Option<RecordSchema> {
        self.topic().map(|topic| RecordSchema {
            columns: self.columns.clone(),
            key: self.key.clone().unwrap_or_default(),
            required: self.not_null.clone(),
            key_format: topic.key_format,
            value_format: topic.value_format,
        })
    }

    pub fn plan(&self) -> Option<&Node> {
        match &self.kind {
            Kind::MaterializedView(plan) => Some(plan),
            _ => None,
        }
    }

    /// The relations that it reads, each once.
    pub fn inputs(&self) -> Vec<RelationId> {
        let mut inputs: Vec<_> =
            self.plan().into_iter().flat_map(Node::scans).map(|scan| scan.0).collect();
        inputs.sort();
        inputs.dedup();
        inputs
    }

    /// What SQL calls it.
    pub fn noun(&self) -> &'static str {
        match self.kind {
            Kind::Table | Kind::TopicTable(_) => "table",
            Kind::Stream(_) => "stream",
            Kind::MaterializedView(_) => "materialized view",
            Kind::System(_) => "system view",
        }
    }
}

/// A relation is made after all that it reads, so the order of ids is an order of dependency.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    relations: BTreeMap<RelationId, Arc<Relation>>,
    names: BTreeMap<String, RelationId>,
}

impl Catalog {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Arc<Relation>> {
        self.relations.values()
    }

    pub fn get(&self, id: RelationId) -> Option<&Arc<Relation>> {
        self.relations.get(&id)
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Relation>> {
        self.get(*self.names.get(name)?)
    }

    pub fn check_name_is_free(&self, name: &str) -> Result<()> {
        match self.named(name) {
            Some(_) => Err(SqlError::new(
                SqlState::DUPLICATE_TABLE,
                format!("relation \"{name}\" already exists"),
            )),
            None => Ok(()),
        }
    }

    pub fn insert(&mut self, relation: Arc<Relation>) {
        self.names.insert(relation.name.clone(), relation.id);
        self.relations.insert(relation.id, relation);
    }

    pub fn remove(&mut self, id: RelationId) {
        if let Some(relation) = self.relations.remove(&id) {
            self.names.remove(&relation.name);
        }
    }

    /// What dropping `ids` removes, dependents first. Without `cascade`, that must be no more.
    pub fn to_drop(&self, ids: &[RelationId], cascade: bool) -> Result<Vec<Arc<Relation>>> {
        let (mut doomed, mut reasons) = (Vec::<Arc<Relation>>::new(), Vec::new());
        for relation in self.iter() {
            let inputs = relation.inputs();
            let needs = doomed.iter().find(|input| inputs.contains(&input.id)).cloned();
            if let Some(input) = needs.as_ref().filter(|_| !ids.contains(&relation.id)) {
                reasons.push((relation, input.clone()));
            }
            if needs.is_some() || ids.contains(&relation.id) {
                doomed.push(relation.clone());
            }
        }
        if let Some((_, first)) = reasons.first().filter(|_| !cascade) {
            let name = |relation: &Relation| format!("{} {}", relation.noun(), relation.name);
            let reasons: Vec<_> = reasons
                .iter()
                .map(|(a, b)| format!("{} depends on {}", name(a), name(b)))
                .collect();
            let message = format!("cannot drop {} because other objects depend on it", name(first));
            return Err(SqlError::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message)
                .with_detail(reasons.join("\n"))
                .with_hint("Use DROP ... CASCADE to drop the dependent objects too."));
        }
        doomed.reverse();
        Ok(doomed)
    }
}

/// The views of schema `weir`, whose rows the server supplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SystemView {
    Errors,
    Sources,
    Views,
    Nodes,
}

impl SystemView {
    pub fn named(name: &str) -> Option<Relation> {
        use Type::{Int4, Int8, Text};
        let (view, columns): (_, &[(&str, Type)]) = match name {
            "errors" => (
                Self::Errors,
                &[
                    ("object", Text),
                    ("topic", Text),
                    ("partition", Int4),
                    ("position", Int8),
                    ("error", Text),
                    ("payload", Text),
                ],
            ),
            "sources" => (
                Self::Sources,
                &[
                    ("name", Text),
                    ("topic", Text),
                    ("partition", Int4),
                    ("position", Int8),
                    ("lag", Int8),
                    ("status", Text),
                ],
            ),
            "views" => (
                Self::Views,
                &[
                    ("name", Text),
                    ("status", Text),
                    ("rows", Int8),
                    ("state_bytes", Int8),
                    ("definition", Text),
                ],
            ),
            "nodes" => (Self::Nodes, &[("address", Text), ("role", Text), ("shards", Int4)]),
            _ => return None,
        };
        let columns = columns.iter().map(|(name, ty)| Field::new(*name, ty.clone())).collect();
        Some(Relation::new(name.to_owned(), columns, Kind::System(view), String::new()))
    }
}

impl Relation {
    /// A relation with no key or constraint, whose id is yet to be assigned.
    pub(crate) fn new(name: String, columns: Vec<Field>, kind: Kind, sql: String) -> Self {
        let (id, key, not_null, defaults) = Default::default();
        Self { id, name, columns, key, not_null, defaults, kind, tables: StateTable::RESERVED, sql }
    }
}
