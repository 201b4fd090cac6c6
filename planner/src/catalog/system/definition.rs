//! Reads the system relations' columns from the text files beside this one.
//!
//! A relation is a paragraph, `name oid: column type [= default], …`. A type has its name in
//! `pg_type`, so `_text` is an array. A column with no default is NULL, except that the fixed-width
//! columns of `pg_catalog`'s tables are `NOT NULL`, as in PostgreSQL, and so zero, false or empty.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::DataType;
use weir_types::{Datum, Field, Type};

use super::SystemView;
use super::rows::fit;
use crate::catalog::{Grant, Kind, Privilege, Relation, RelationId};

/// The system relations with lower oids are tables, and the rest views.
pub(super) const FIRST_VIEW: u32 = 12_000;

pub(super) struct Definition {
    pub relation: Arc<Relation>,
    pub defaults: Vec<Datum>,
}

pub(super) static DEFINITIONS: LazyLock<Vec<Definition>> = LazyLock::new(|| {
    let files = [
        (RelationId::PG_CATALOG, include_str!("pg_catalog.txt")),
        (RelationId::INFORMATION_SCHEMA, include_str!("information_schema.txt")),
        (RelationId::WEIR, include_str!("weir.txt")),
    ];
    let mut definitions = Vec::new();
    for (schema, file) in files {
        for text in file.split("\n\n").filter(|text| !text.starts_with('#')) {
            definitions.push(parse(schema, text).unwrap_or_else(|| panic!("malformed: {text}")));
        }
    }
    definitions
});

fn parse(schema: RelationId, text: &str) -> Option<Definition> {
    let (head, body) = text.split_once(':')?;
    let (name, oid) = head.split_once(' ')?;
    let oid: u32 = oid.parse().ok()?;
    let view = match (schema, name) {
        (RelationId::WEIR, "errors") => SystemView::Errors,
        (RelationId::WEIR, "error_counts") => SystemView::ErrorCounts,
        (RelationId::WEIR, "sources") => SystemView::Sources,
        (RelationId::WEIR, "views") => SystemView::Views,
        (RelationId::WEIR, "nodes") => SystemView::Nodes,
        (RelationId::WEIR, "operators") => SystemView::Operators,
        (RelationId::WEIR, "graph") => SystemView::Graph,
        _ => SystemView::Postgres(oid),
    };
    let mut relation = Relation {
        id: RelationId(u32::MAX - oid),
        schema,
        // PostgreSQL keeps its passwords in these two.
        grants: Vec::from_iter(
            (!matches!(name, "pg_authid" | "pg_shadow"))
                .then_some(Grant { grantee: None, privilege: Privilege::Select }),
        ),
        ..Relation::new(name.to_owned(), Vec::new(), Kind::System(view), String::new())
    };
    let mut defaults = Vec::new();
    for (at, column) in body.split(',').enumerate() {
        let mut parts = column.trim().split(" = ");
        let (name, ty) = parts.next()?.split_once(' ')?;
        let ty = type_named(ty)?;
        let is_required = oid < FIRST_VIEW && ty.length() > 0 && ty != Type::Timestamptz;
        let default = parts.next().map(|text| text.trim_matches('\''));
        defaults.push(match (default, ty.arrow()) {
            (None, _) if !is_required => Datum::Null,
            (_, DataType::Boolean) => Datum::Bool(default.unwrap_or("false").parse().ok()?),
            (_, DataType::Utf8) => default.unwrap_or("").into(),
            (_, held) => fit(Datum::Int8(default.unwrap_or("0").parse().ok()?), &held),
        });
        relation.not_null.extend(is_required.then_some(at));
        relation.columns.push(Field::new(name, ty));
    }
    Some(Definition { relation: Arc::new(relation), defaults })
}

fn type_named(name: &str) -> Option<Type> {
    match name.strip_prefix('_') {
        Some(element) => Type::from_short_name(element).map(Type::array),
        None if name == "yes_or_no" => Some(Type::Varchar(Some(3))),
        None => Type::from_short_name(name),
    }
}
