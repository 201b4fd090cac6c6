//! The relations of the schemas `pg_catalog`, `information_schema` and `weir`.
//!
//! Nothing is stored. A [`Reader`] makes the rows of the first two from the catalog whenever they
//! are scanned, and the server makes those of `weir`.

mod activity;
mod definition;
mod grants;
mod keys;
mod procs;
mod reader;
mod relations;
mod roles;
mod rows;
mod settings;
mod standard;
mod types;

pub use activity::Activity;
pub use procs::{proc_name, proc_oid};
pub use reader::Reader;
pub use settings::Setting;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::definition::{DEFINITIONS, Definition};
use super::{Relation, RelationId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SystemView {
    Errors,
    ErrorCounts,
    Sources,
    Views,
    Nodes,
    Operators,
    Graph,
    /// One of `pg_catalog` or `information_schema`, by its oid.
    Postgres(u32),
}

impl SystemView {
    pub fn named(schema: RelationId, name: &str) -> Option<Relation> {
        let found = Self::all().find(|view| view.schema == schema && view.name == name)?;
        Some(Relation::clone(found))
    }

    pub fn all<'a>() -> impl Iterator<Item = &'a Arc<Relation>> {
        let definitions: &'a [Definition] = &DEFINITIONS;
        definitions.iter().map(|definition| &definition.relation)
    }
}
