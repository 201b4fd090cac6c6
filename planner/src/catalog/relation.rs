//! A table, stream, view or index, as it is stored.

use serde::{Deserialize, Serialize};
use weir_types::record::{Format, RecordSchema};
use weir_types::{Field, Type};

use super::SystemView;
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
    /// Past epochs' changes, for as long as they may be asked for.
    pub const RETAINED: StateTable = StateTable(3);
    /// Operators' tables are numbered from here.
    pub const RESERVED: u32 = 4;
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
    /// The relations that its definition names, which can't be dropped without it.
    pub needs: Vec<RelationId>,
    /// The epoch that committed it.
    pub created: u64,
    /// For how many microseconds its changes are kept, for `SUBSCRIBE … AFTER`.
    pub history: Option<i64>,
    /// It serves one statement, has no name of its own, and doesn't outlive the server.
    pub temporary: bool,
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
    /// The text of a query, which is planned into each query that reads it.
    View(String),
    Index(Index),
    System(SystemView),
}

/// A copy of a relation's rows, stored by other columns. Its own columns are the canonical values
/// of those, and then all of the relation's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Index {
    pub on: RelationId,
    pub columns: Vec<usize>,
    pub unique: bool,
    pub plan: Node,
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
    /// A relation with no key or constraint, whose id is yet to be assigned.
    pub(crate) fn new(name: String, columns: Vec<Field>, kind: Kind, sql: String) -> Self {
        let (id, key, not_null, defaults, needs, created, history, temporary) = Default::default();
        let tables = StateTable::RESERVED;
        Self {
            id,
            name,
            columns,
            key,
            not_null,
            defaults,
            kind,
            tables,
            needs,
            created,
            history,
            temporary,
            sql,
        }
    }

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
            Kind::MaterializedView(plan) | Kind::Index(Index { plan, .. }) => Some(plan),
            _ => None,
        }
    }

    pub fn index(&self) -> Option<&Index> {
        match &self.kind {
            Kind::Index(index) => Some(index),
            _ => None,
        }
    }

    /// Whether its state can change with the clock alone.
    pub fn follows_clock(&self) -> bool {
        self.history.is_some() || self.plan().is_some_and(Node::slides)
    }

    /// Whether it goes, unasked, with what it depends on.
    pub fn is_incidental(&self) -> bool {
        self.temporary || self.index().is_some()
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
            Kind::View(_) => "view",
            Kind::Index(_) => "index",
            Kind::System(_) => "system view",
        }
    }
}
