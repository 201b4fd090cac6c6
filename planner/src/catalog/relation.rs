//! A table, stream, view or index, as it is stored.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use weir_types::{Datum, Dialect, Field, Type};

use super::{
    Catalog, Check, Derived, Grant, Pseudo, Purpose, Query, Reference, Role, Sequence, Sink,
    SystemView, Topic,
};
use crate::stream::Node;

/// Also the first of the state tables that the relation is made with, which are numbered from it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct RelationId(pub u32);

impl RelationId {
    /// What a relation has until it is made, and by which one that is made with it refers to it.
    pub const NEW: RelationId = RelationId(0);
}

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
    pub schema: RelationId,
    pub owner: RelationId,
    pub grants: Vec<Grant>,
    /// On itself, or on the column at a position.
    pub comments: Vec<(Option<usize>, String)>,
    pub columns: Vec<Field>,
    /// Columns that no two rows agree on, by which the rows are stored.
    pub key: Option<Vec<usize>>,
    /// Of its primary key, if not the default.
    pub key_name: Option<String>,
    pub checks: Vec<Check>,
    pub not_null: Vec<usize>,
    /// Columns with the SQL of their default.
    pub defaults: Vec<(usize, String)>,
    /// Columns with a sequence that their default names.
    pub draws_from: Vec<(usize, RelationId)>,
    /// For each of its last columns, which were added later, the value that older rows have.
    pub added: Vec<Datum>,
    /// What the names in a plain view's text stand for.
    pub references: Vec<Reference>,
    pub kind: Kind,
    /// How many state tables it owns.
    pub tables: u32,
    /// Once it has been rebuilt, the id that its present version was built under.
    #[serde(default)]
    pub storage: Option<RelationId>,
    /// The last epoch in which it was rebuilt, or ceased to be append-only because an input was.
    #[serde(default)]
    pub rebuilt: u64,
    /// The last in which it was rebuilt in a way that its subscribers could not follow.
    #[serde(default)]
    pub remade: u64,
    /// The relations that its definition names, which can't be dropped without it.
    pub needs: Vec<RelationId>,
    /// The epoch that committed it, or that its history began again in. Until it is made, the last
    /// in which something that it needs had been rebuilt when it was bound.
    pub created: u64,
    /// How often its definition has been stored.
    pub revision: u64,
    /// For how many microseconds its changes are kept, for `SUBSCRIBE … AFTER`.
    pub history: Option<i64>,
    /// It serves one statement, has no name of its own, and doesn't outlive the server.
    pub temporary: bool,
    /// Its plan takes no input for now.
    pub paused: bool,
    /// In milliseconds. It overrides those of the streams that its plan reads.
    pub idle_timeout: Option<i64>,
    /// In which its definition was written.
    pub dialect: Dialect,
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
    Derived(Derived),
    Query(Query),
    /// A name for a type, which is that of its one column.
    Type,
    Schema,
    Role(Role),
    Sequence(Sequence),
    System(SystemView),
}

/// A copy of a relation's rows, stored by other columns. Its own columns are the canonical values
/// of those, and then all of the relation's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Index {
    pub on: RelationId,
    pub columns: Vec<usize>,
    pub unique: bool,
    /// It was declared as a `UNIQUE` constraint.
    pub constraint: bool,
    pub plan: Node,
}

impl Relation {
    /// A relation with no key or constraint, whose id is yet to be assigned.
    pub(crate) fn new(name: String, columns: Vec<Field>, kind: Kind, sql: String) -> Self {
        let (id, key, not_null, defaults, needs, created, history, temporary) = Default::default();
        let (tables, (paused, idle_timeout, dialect)) = (StateTable::RESERVED, Default::default());
        let ((schema, owner), (grants, comments, key_name, checks)) =
            ((RelationId::PUBLIC, RelationId::FOUNDER), Default::default());
        Self {
            id,
            name,
            schema,
            owner,
            grants,
            comments,
            key_name,
            checks,
            columns,
            key,
            not_null,
            defaults,
            draws_from: Vec::new(),
            added: Vec::new(),
            references: Vec::new(),
            kind,
            tables,
            storage: None,
            rebuilt: 0,
            remade: 0,
            needs,
            created,
            revision: 0,
            history,
            temporary,
            paused,
            idle_timeout,
            dialect,
            sql,
        }
    }

    pub(crate) fn move_to(&mut self, schema: RelationId) {
        self.needs.retain(|&id| id != self.schema);
        self.needs.extend((schema != RelationId::PUBLIC).then_some(schema));
        self.schema = schema;
    }

    /// The id from which its state tables are numbered, and by which the errors of a source know it.
    pub fn storage(&self) -> RelationId {
        self.storage.unwrap_or(self.id)
    }

    /// The id from which one table is numbered. History stays where it is through a rebuild.
    pub fn keeper(&self, table: StateTable) -> RelationId {
        if table == StateTable::RETAINED { self.id } else { self.storage() }
    }

    pub fn types(&self) -> Vec<Type> {
        self.columns.iter().map(|column| column.ty.clone()).collect()
    }

    /// The topic that it is read from.
    pub fn topic(&self) -> Option<&Topic> {
        match &self.kind {
            Kind::Stream(topic) | Kind::TopicTable(topic) => Some(topic),
            _ => None,
        }
    }

    /// The topic that a stream or table is on, whether it is read from there or written there.
    pub fn home(&self) -> Option<&Topic> {
        match &self.kind {
            Kind::Derived(derived) => Some(&derived.topic),
            _ => self.topic(),
        }
    }

    pub fn query(&self) -> Option<&Query> {
        match &self.kind {
            Kind::Query(query) => Some(query),
            _ => None,
        }
    }

    pub fn sink(&self) -> Option<&Sink> {
        self.query()?.sink.as_ref()
    }

    /// Whether one of ksqlDB's queries computes it.
    pub fn is_ksql(&self) -> bool {
        matches!(self.kind, Kind::Derived(Derived { plan: Some(_), .. }) | Kind::Query(_))
            && !self.is_blackhole()
    }

    /// A sink that computes a view's query, and discards the result.
    pub fn is_blackhole(&self) -> bool {
        self.query().is_some_and(|query| query.purpose == Purpose::Sink && query.sink.is_none())
    }

    /// Its name or, for a query that was given none, its id, such as `CSAS_BIG_ORDERS_21`.
    pub fn label(&self) -> String {
        match self.query().map(|query| query.purpose) {
            Some(Purpose::Inserts(_)) if self.name != "INSERTQUERY" => self.name.clone(),
            Some(Purpose::Makes(_) | Purpose::Inserts(_)) => format!("{}_{}", self.name, self.id.0),
            _ => self.name.clone(),
        }
    }

    /// Whether statements can refer to it by its name as a relation.
    pub fn is_named(&self) -> bool {
        !self.temporary
            && !matches!(self.kind, Kind::Type | Kind::Schema | Kind::Role(_))
            && self.query().is_none_or(|query| query.purpose == Purpose::Sink)
    }

    /// Whether it has rows, records or a plan, and so is known to the workers.
    pub fn runs(&self) -> bool {
        !matches!(
            self.kind,
            Kind::View(_) | Kind::Type | Kind::Schema | Kind::Role(_) | Kind::Sequence(_)
        )
    }

    /// The columns that `*` stands for.
    pub fn visible(&self) -> &[Field] {
        &self.columns[..self.columns.len()
            - match self.kind {
                Kind::Derived(_) => 1,
                Kind::Query(_) if !self.is_blackhole() => 2,
                _ => 0,
            }]
    }

    /// Whether a scan of these positions reads its topic's records, rather than its rows.
    pub fn gives_records(&self, positions: &[usize]) -> bool {
        matches!(self.kind, Kind::Stream(_)) || positions.contains(&Pseudo::Deleted.position())
    }

    /// The streams and tables whose topics its plan reads.
    pub fn record_inputs<'a>(&self, catalog: &'a Catalog) -> Vec<&'a Relation> {
        let scans = self.plan().into_iter().flat_map(Node::scans);
        let sources = scans.filter_map(|(id, positions)| {
            catalog.get(id).filter(|source| source.gives_records(positions))
        });
        sources.unique_by(|source| source.id).map(|source| &**source).collect()
    }

    /// Whether its plan has a watermark of its own.
    pub fn keeps_time(&self) -> bool {
        self.plan()
            .iter()
            .flat_map(|plan| plan.scans())
            .any(|scan| scan.1.contains(&Pseudo::Clock.position()))
    }

    /// Gives the relation that it was made with its real id.
    pub fn refer_to(&mut self, made: RelationId) {
        let resolve = |id: &mut RelationId| {
            if *id == RelationId::NEW {
                *id = made
            }
        };
        self.needs.iter_mut().for_each(resolve);
        match &mut self.kind {
            Kind::Query(query) => {
                query.plan.for_each_scan(&resolve);
                if let Purpose::Makes(id) = &mut query.purpose {
                    resolve(id);
                }
            }
            Kind::Index(index) => {
                index.plan.for_each_scan(&resolve);
                resolve(&mut index.on);
            }
            Kind::Sequence(Sequence { owned_by: Some((table, _)), .. }) => resolve(table),
            _ => {}
        }
    }

    pub fn plan(&self) -> Option<&Node> {
        match &self.kind {
            Kind::MaterializedView(plan)
            | Kind::Index(Index { plan, .. })
            | Kind::Query(Query { plan, .. }) => Some(plan),
            Kind::Derived(derived) => derived.plan.as_ref(),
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
        self.temporary
            || self.index().is_some()
            || self.sequence().is_some_and(|it| it.owned_by.is_some())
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
            Kind::Table | Kind::TopicTable(_) | Kind::Derived(_) => "table",
            Kind::Query(Query { purpose: Purpose::Sink, .. }) => "sink",
            Kind::Query(_) => "query",
            Kind::Type => "type",
            Kind::Schema => "schema",
            Kind::Role(_) => "role",
            Kind::Sequence(_) => "sequence",
            Kind::Stream(_) => "stream",
            Kind::MaterializedView(_) => "materialized view",
            Kind::View(_) => "view",
            Kind::Index(_) => "index",
            Kind::System(_) => "system view",
        }
    }
}
