//! What `information_schema` says of schemas, relations, their columns and sequences: only of those
//! on which the reader has a privilege.
//!
//! Unlike PostgreSQL's, it lists materialized views, as views, since many tools look nowhere else.

use weir_types::Type;

use super::Reader;
use super::rows::{Rows, row};
use super::types::PgType;
use crate::catalog::{Kind, Numbering, Relation};

/// What PostgreSQL gives as the bytes of a string with no declared length.
const UNLIMITED_BYTES: u32 = 1 << 30;

/// A number type's precision, the radix that it is in, and its scale.
fn digits(ty: &Type) -> [Option<u32>; 3] {
    match ty {
        Type::Int2 => [Some(16), Some(2), Some(0)],
        Type::Int4 => [Some(32), Some(2), Some(0)],
        Type::Int8 => [Some(64), Some(2), Some(0)],
        Type::Float4 => [Some(24), Some(2), None],
        Type::Float8 => [Some(53), Some(2), None],
        Type::Numeric(limits) => {
            [limits.map(|it| u32::from(it.0)), Some(10), limits.map(|it| u32::from(it.1))]
        }
        _ => [None; 3],
    }
}

fn digits_of_seconds(ty: &Type) -> Option<i32> {
    match ty {
        Type::Date => Some(0),
        Type::Rounded(_, digits) => Some(i32::from(*digits)),
        Type::Time | Type::Timestamp | Type::Timestamptz | Type::Interval => Some(6),
        _ => None,
    }
}

fn is_insertable(relation: &Relation) -> bool {
    matches!(relation.kind, Kind::Table)
        || relation.topic().is_some_and(|it| !it.read_only && it.schema.windowed.is_none())
}

impl Reader<'_> {
    pub(super) fn schemata(&self, rows: &mut Rows) {
        for schema in self.schemas().filter(|schema| self.holds(schema, "UC")) {
            row!(rows, schema_name = schema.name, schema_owner = self.name(schema.owner));
        }
    }

    pub(super) fn tables(&self, rows: &mut Rows) {
        for (table, kind) in self.classes("rmv").filter(|class| self.holds(class.0, "arwdD")) {
            row!(
                rows,
                table_schema = self.name(table.schema),
                table_name = table.name,
                table_type = if kind == "r" { "BASE TABLE" } else { "VIEW" },
                is_insertable_into = is_insertable(table),
            );
        }
    }

    pub(super) fn views(&self, rows: &mut Rows) {
        for (view, _) in self.classes("mv").filter(|class| self.holds(class.0, "arwdD")) {
            row!(
                rows,
                table_schema = self.name(view.schema),
                table_name = view.name,
                view_definition = self.catalog.view_definition(view).filter(|_| self.owns(view)),
            );
        }
    }

    pub(super) fn view_table_usage(&self, rows: &mut Rows) {
        for (view, _) in self.classes("mv") {
            let needed = view.needs.iter().filter_map(|&id| self.catalog.get(id));
            for table in needed.filter(|it| !it.columns.is_empty() && self.owns(it)) {
                row!(
                    rows,
                    view_schema = self.name(view.schema),
                    view_name = view.name,
                    table_schema = self.name(table.schema),
                    table_name = table.name,
                );
            }
        }
    }

    /// The relations whose columns are listed. PostgreSQL leaves materialized views out, so a tool
    /// may add theirs from `pg_attribute` itself; a setting spares it getting them twice.
    fn described(&self) -> impl Iterator<Item = &Relation> {
        let kinds = if self.setting("list_view_columns").is_some_and(|value| value == "off") {
            "rv"
        } else {
            "rmv"
        };
        self.classes(kinds).map(|class| class.0).filter(|table| self.holds(table, "arw"))
    }

    pub(super) fn columns(&self, rows: &mut Rows) {
        for table in self.described() {
            for (at, column) in table.visible().iter().enumerate() {
                let (ty, [precision, radix, scale]) =
                    (PgType::of(column.ty.oid()), digits(&column.ty));
                let length = match column.ty {
                    Type::Varchar(length) | Type::Bpchar(length) => length,
                    _ => None,
                };
                let is_string =
                    matches!(column.ty, Type::Text | Type::Varchar(_) | Type::Bpchar(_));
                let bytes = length.map_or(UNLIMITED_BYTES, |length| length.saturating_mul(4));
                let identity = || self.identity(table, at);
                row!(
                    rows,
                    table_schema = self.name(table.schema),
                    table_name = table.name,
                    column_name = column.name,
                    ordinal_position = at + 1,
                    column_default = self.column_default(table, at),
                    is_nullable = !table.not_null.contains(&at),
                    data_type = ty.data_type,
                    character_maximum_length = length,
                    character_octet_length = is_string.then_some(bytes),
                    numeric_precision = precision,
                    numeric_precision_radix = radix,
                    numeric_scale = scale,
                    datetime_precision = digits_of_seconds(&column.ty),
                    udt_name = ty.name,
                    dtd_identifier = at + 1,
                    is_identity = identity().is_some(),
                    identity_generation =
                        identity().map(|it| if it.1 { "ALWAYS" } else { "BY DEFAULT" }),
                    identity_start = identity().map(|it| it.0.start),
                    identity_increment = identity().map(|it| it.0.increment),
                    identity_maximum = identity().map(|it| it.0.max),
                    identity_minimum = identity().map(|it| it.0.min),
                    is_updatable = matches!(table.kind, Kind::Table),
                );
            }
        }
    }

    pub(super) fn element_types(&self, rows: &mut Rows) {
        for table in self.described() {
            for (at, column) in table.visible().iter().enumerate() {
                let ty = PgType::of(column.ty.oid());
                if ty.category == "A" {
                    row!(
                        rows,
                        object_schema = self.name(table.schema),
                        object_name = table.name,
                        collection_type_identifier = at + 1,
                        data_type = PgType::of(ty.element).data_type,
                        udt_name = PgType::of(ty.element).name,
                        dtd_identifier = format!("a{}", at + 1),
                    );
                }
            }
        }
    }

    pub(super) fn sequences(&self, rows: &mut Rows) {
        for (relation, sequence, ty) in self.all_sequences() {
            if !matches!(sequence.role, Numbering::Identity { .. }) && self.holds(relation, "rwU") {
                row!(
                    rows,
                    sequence_schema = self.name(relation.schema),
                    sequence_name = relation.name,
                    data_type = ty.to_string(),
                    numeric_precision = digits(&ty)[0],
                    start_value = sequence.start,
                    minimum_value = sequence.min,
                    maximum_value = sequence.max,
                    increment = sequence.increment,
                );
            }
        }
    }
}
