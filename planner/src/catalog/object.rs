//! What the catalog holds beside relations' rows and plans: schemas, roles, privileges, sequences
//! and constraints. A schema, role or sequence is a [`Relation`] with no columns and no state.

use serde::{Deserialize, Serialize};
use weir_types::Type;

use super::{Kind, Position, Relation, RelationId};

impl RelationId {
    pub const PUBLIC: RelationId = RelationId(1);
    pub const WEIR: RelationId = RelationId(2);
    pub const PG_CATALOG: RelationId = RelationId(3);
    pub const INFORMATION_SCHEMA: RelationId = RelationId(4);
    /// The superuser that every database starts with.
    pub const FOUNDER: RelationId = RelationId(10);

    /// What `pg_catalog` knows it by. No other relation has the next three, so they can stand for
    /// its parts, such as its primary key.
    pub fn oid(self) -> u32 {
        match self {
            Self::PUBLIC => 2200,
            Self::WEIR => 13_001,
            Self::PG_CATALOG => 11,
            Self::INFORMATION_SCHEMA => 13_000,
            Self::FOUNDER => 10,
            // A system view's id is its oid, counted back from the end.
            Self(id) if id > u32::MAX / 2 => u32::MAX - id,
            Self(id) => 16_384 + id,
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Role {
    pub superuser: bool,
    pub login: bool,
    pub creates_roles: bool,
    pub connection_limit: Option<u32>,
    /// A SCRAM-SHA-256 verifier, as PostgreSQL spells one.
    pub verifier: Option<String>,
    /// The roles whose privileges it has too.
    pub member_of: Vec<RelationId>,
}

impl std::fmt::Debug for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Role").finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Privilege {
    Insert,
    Select,
    Update,
    Delete,
    Truncate,
    /// Of a schema or a sequence. Of the database, it is `CONNECT`.
    Usage,
    /// In a schema, or of schemas in the database.
    Create,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Grant {
    /// `None` for every role.
    pub grantee: Option<RelationId>,
    pub privilege: Privilege,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sequence {
    pub ty: Type,
    pub start: i64,
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    /// No value beyond this has been used by anything that committed.
    pub reserved: Position,
    /// The table and column that it goes with.
    pub owned_by: Option<(RelationId, usize)>,
    pub role: Numbering,
}

/// How a sequence numbers the column that owns it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Numbering {
    /// Only through a default that names it.
    Unused,
    Serial,
    Identity {
        always: bool,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub sql: String,
}

/// What every database has before anything is created. A stored one of the same id replaces it.
pub(super) fn built_in() -> impl Iterator<Item = Relation> {
    let object = |id, name: &str, kind| Relation {
        id,
        ..Relation::new(name.to_owned(), Vec::new(), kind, String::new())
    };
    let schemas = [
        (RelationId::PUBLIC, "public"),
        (RelationId::WEIR, "weir"),
        (RelationId::PG_CATALOG, "pg_catalog"),
        (RelationId::INFORMATION_SCHEMA, "information_schema"),
    ];
    let usage = Grant { grantee: None, privilege: Privilege::Usage };
    let founder = Role { superuser: true, login: true, creates_roles: true, ..Role::default() };
    let schemas = schemas
        .map(|(id, name)| Relation { grants: vec![usage], ..object(id, name, Kind::Schema) });
    let founder = object(RelationId::FOUNDER, "weir", Kind::Role(founder));
    schemas.into_iter().chain([Relation { grants: vec![usage], ..founder }])
}
