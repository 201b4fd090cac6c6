//! Resolves a statement's names and types, by PostgreSQL's rules, into a [`Plan`].
//!
//! An aggregate, window function, set-returning function or subquery inside an expression is
//! bound to a new column and noted; the clause that holds it then adds the node that computes it.

mod access;
mod aggregate;
mod arguments;
mod call;
mod coerce;
mod columns;
mod constraint;
mod datetime;
mod definition;
mod expr;
mod from;
mod grants;
mod grouping;
mod host;
pub mod ksql;
mod lazy;
mod lookup;
mod naming;
mod numbering;
mod objects;
mod operator;
mod origin;
mod overload;
mod prepared;
mod query;
mod records;
mod rename;
mod retype;
mod roles;
mod row;
mod schema;
mod scope;
mod select;
mod sequence;
pub(crate) mod signatures;
mod source;
mod subquery;
mod time_window;
mod topic;
mod truncate;
mod type_names;
mod types;
mod view;
mod window;
mod write;

pub use access::Permit;
pub use columns::{Required, Reshaping};
pub use constraint::{NewCheck, without_check};
pub use definition::{Definition, WantedTopic};
pub use host::HostFunction;
pub use lookup::Lookup;
pub use origin::{Origin, Origins};
pub use rename::Amendment;
pub use retype::Retyping;
pub use roles::{AccessChange, Encrypt};
pub use write::{Arbiter, OnConflict, Write, WriteKind};

use std::collections::BTreeSet;
use std::sync::Arc;

use sqlparser::ast::{self, Spanned};
use weir_types::{Datum, Dialect, Field, Result, SqlError, SqlState, Type, Zone};

use self::access::Rights;
use self::query::Cte;
use self::select::Collected;
use self::subquery::Subquery;
use crate::catalog::{Catalog, Reference, Relation, RelationId};
use crate::expr::HostBody;
use crate::parse::{Name, Overriding};
use crate::plan::{Ids, Plan, too_complex};

/// How deep expressions and queries may nest.
const MAX_DEPTH: usize = 1000;

/// What a statement can ask of its connection.
pub trait Session {
    fn dialect(&self) -> Dialect;
    fn zone(&self) -> Zone;
    /// When the transaction began, in microseconds since 1970.
    fn now(&self) -> i64;
    fn user(&self) -> &str;
    /// Whose privileges the statement has.
    fn role(&self) -> RelationId;
    /// Where privileges are looked up, if that is not the catalog that names are.
    fn latest_catalog(&self) -> Option<Arc<Catalog>> {
        None
    }
    /// The schemas in which a bare name is looked for, in order, of those that exist.
    fn search_path(&self, catalog: &Catalog) -> Vec<RelationId>;
    /// The overloads of a function that only the server can compute.
    fn functions(&self, name: &str) -> Vec<HostFunction>;
    /// Gives the values of the serial or identity column that a sequence numbers.
    fn next_value(&self, sequence: &Relation) -> HostBody;
    fn setting(&self, name: &str) -> Result<String>;
}

/// A statement's `$1`, `$2`, ….
#[derive(Clone, Debug, Default)]
pub struct Parameters {
    /// `Unknown` where the statement is to tell.
    pub types: Vec<Type>,
    /// `None` while the statement is only being described.
    pub values: Option<Vec<Datum>>,
}

impl Parameters {
    pub fn none() -> Self {
        Self { types: Vec::new(), values: Some(Vec::new()) }
    }
}

/// A query that is ready to run.
#[derive(Clone, Debug)]
pub struct Query {
    pub plan: Plan,
    pub fields: Vec<Field>,
    pub origins: Origins,
}

pub struct Binder<'a> {
    catalog: &'a Arc<Catalog>,
    session: &'a dyn Session,
    rights: Rights,
    dialect: Dialect,
    parameters: Parameters,
    ids: Ids,
    /// The query is a view's, so it may depend on nothing but the data.
    maintained: bool,
    /// The relations that the statement itself names.
    named: BTreeSet<RelationId>,
    /// Those of the plain view that is being made or read.
    references: Option<Vec<Reference>>,
    /// The value being bound is for a type that PostgreSQL lacks, so its arrays may hold arrays.
    nests_arrays: bool,
    /// What `statement_timestamp()` gives, once it has been called.
    started: Option<Datum>,
    /// That of the `INSERT`. `COPY` stores what it is given.
    overriding: Overriding,
    /// Searched first for a `regclass`, while a default is bound.
    first_schemas: Vec<RelationId>,
    depth: usize,
    /// In scope, innermost last.
    ctes: Vec<Cte>,
    /// What the innermost `SELECT` has met so far.
    collected: Collected,
    subqueries: Vec<Subquery>,
    /// Each relation that a `FROM` has named, and the ids of its columns there.
    sources: Vec<(RelationId, Vec<usize>)>,
}

impl<'a> Binder<'a> {
    pub fn new(
        catalog: &'a Arc<Catalog>,
        session: &'a dyn Session,
        parameters: Parameters,
    ) -> Self {
        let (ids, named, ctes, collected, subqueries) = Default::default();
        Self {
            catalog,
            session,
            rights: Rights::new(catalog, session),
            dialect: session.dialect(),
            parameters,
            ids,
            maintained: false,
            named,
            references: None,
            nests_arrays: false,
            started: None,
            overriding: Overriding::System,
            first_schemas: Vec::new(),
            depth: 0,
            ctes,
            collected,
            subqueries,
            sources: Vec::new(),
        }
    }

    /// The parameters' types, as far as the statement has told; the rest are text.
    pub fn parameter_types(self) -> Vec<Type> {
        self.parameters
            .types
            .into_iter()
            .map(|ty| if ty == Type::Unknown { Type::Text } else { ty })
            .collect()
    }

    pub fn query(&mut self, query: &ast::Query) -> Result<Query> {
        let plan = self.typed_query(query, None)?;
        self.ready_query(plan)
    }

    fn ready_query(&mut self, plan: Plan) -> Result<Query> {
        let fields = plan.columns.iter().map(|column| column.field()).collect();
        let origins = plan.columns.iter().map(|column| self.trace(&plan, column.id)).collect();
        let plan = self.label_objects(plan)?;
        Ok(Query { plan: plan.finish(&mut self.ids), fields, origins })
    }

    pub fn relation(&self, name: &Name) -> Result<Arc<Relation>> {
        self.find_relation(name)?.ok_or_else(|| {
            let error = SqlError::new(
                SqlState::UNDEFINED_TABLE,
                format!("relation \"{name}\" does not exist"),
            );
            name.blame(self.suggest_relation(error, name))
        })
    }

    fn find_relation(&self, name: &Name) -> Result<Option<Arc<Relation>>> {
        if let Some(reference) = self.reference(name) {
            return Ok(self.catalog.referred(reference));
        }
        Ok(match schema_of(name)?.map(|schema| self.catalog.schema_named(schema)) {
            Some(schema) => schema.and_then(|it| self.catalog.find_in(it.id, name.last())),
            None => self.catalog.on_path(&self.session.search_path(self.catalog), name.last()),
        })
    }

    /// Runs a step that recurses, within the limits.
    fn nested<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= MAX_DEPTH {
            return Err(too_complex());
        }
        self.depth += 1;
        let result = step(self);
        self.depth -= 1;
        result
    }
}

/// The schema that a name gives, if it gives one.
fn schema_of(name: &Name) -> Result<Option<&str>> {
    schema_in(&name.parts).map_err(|error| name.blame(error))
}

fn schema_in(name: &[String]) -> Result<Option<&str>> {
    match name {
        [_] => Ok(None),
        [schema, _] => Ok(Some(schema.as_str())),
        [database, schema, _] if database == "weir" => Ok(Some(schema.as_str())),
        _ => Err(SqlError::unsupported(format!(
            "the cross-database reference \"{}\"",
            name.join(".")
        ))),
    }
}

/// Points an error at a piece of syntax, unless it points somewhere already.
fn blame(error: SqlError, syntax: &impl Spanned) -> SqlError {
    if error.location.is_some() || error.code == SqlState::STATEMENT_TOO_COMPLEX {
        return error;
    }
    let start = syntax.span().start;
    error.at(start.line, start.column)
}

/// Refuses the first clause that is present.
fn refuse(clauses: &[(bool, &str)]) -> Result<()> {
    clauses
        .iter()
        .find(|clause| clause.0)
        .map_or(Ok(()), |clause| Err(SqlError::unsupported(clause.1)))
}

/// Adds a hint if one of `known` is spelled much like `name`.
fn suggest<'a>(
    error: SqlError,
    noun: &str,
    name: &str,
    known: impl Iterator<Item = &'a str>,
) -> SqlError {
    let distance =
        |other: &&str| strsim::damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase());
    match known
        .filter(|other| name.len() < 200 && distance(other) <= name.len().min(8) / 3)
        .min_by_key(distance)
    {
        Some(similar) => error.with_hint(format!("Perhaps you meant the {noun} \"{similar}\".")),
        None => error,
    }
}
