//! What `pg_catalog` says of schemas, relations, their columns and sequences.

use weir_types::{Field, Result, Type};

use super::definition::FIRST_VIEW;
use super::rows::{Rows, row};
use super::types::{BTREE, HEAP, PgType};
use super::{Reader, SystemView};
use crate::catalog::{Kind, Numbering, Privilege, Relation, Sequence};

const PG_CLASS: u32 = 1259;
const PG_NAMESPACE: u32 = 2615;

/// `None` for what is not in `pg_class`, and for indexes, which are listed with primary keys.
fn relkind(relation: &Relation) -> Option<&'static str> {
    Some(match relation.kind {
        _ if relation.temporary => return None,
        Kind::Table | Kind::TopicTable(_) | Kind::Derived(_) | Kind::Stream(_) => "r",
        Kind::System(_) if relation.id.oid() < FIRST_VIEW => "r",
        Kind::System(_) | Kind::View(_) => "v",
        Kind::MaterializedView(_) => "m",
        Kind::Sequence(_) => "S",
        Kind::Index(_) | Kind::Query(_) | Kind::Type | Kind::Schema | Kind::Role(_) => return None,
    })
}

impl Reader<'_> {
    /// The relations whose `relkind` is one of these letters, each with its own.
    pub(super) fn classes(
        &self,
        kinds: &'static str,
    ) -> impl Iterator<Item = (&Relation, &'static str)> {
        self.catalog.iter().chain(SystemView::all()).filter_map(move |relation| {
            Some((&**relation, relkind(relation).filter(|kind| kinds.contains(kind))?))
        })
    }

    pub(super) fn schemas(&self) -> impl Iterator<Item = &Relation> {
        self.catalog.iter().map(|object| &**object).filter(|it| matches!(it.kind, Kind::Schema))
    }

    /// Each with the type of its values.
    pub(super) fn all_sequences(&self) -> impl Iterator<Item = (&Relation, &Sequence, Type)> {
        self.classes("S").filter_map(|(relation, _)| {
            relation.sequence().map(|sequence| (relation, sequence, sequence.ty.clone()))
        })
    }

    /// The sequence of an identity column, and whether it is `GENERATED ALWAYS`.
    pub(super) fn identity(&self, table: &Relation, at: usize) -> Option<(&Sequence, bool)> {
        // Finding a sequence walks the catalog, so most columns are ruled out first.
        if !matches!(table.kind, Kind::Table) || !table.not_null.contains(&at) {
            return None;
        }
        let sequence = self.catalog.sequence_of(table.id, at)?.1;
        let Numbering::Identity { always } = sequence.role else { return None };
        Some((sequence, always))
    }

    pub(super) fn column_default(&self, table: &Relation, at: usize) -> Option<String> {
        let may_have_one = matches!(table.kind, Kind::Table) || !table.defaults.is_empty();
        may_have_one.then(|| self.catalog.default_of(table, at)).flatten()
    }

    /// A live count is as telling as `count(*)`, so it takes the same privilege.
    fn live_rows(&self, relation: &Relation, is_read: bool) -> Result<Option<i64>> {
        let is_stored = matches!(
            relation.kind,
            Kind::Table | Kind::TopicTable(_) | Kind::Derived(_) | Kind::MaterializedView(_)
        );
        (is_read && is_stored && self.catalog.allows(self.role, Privilege::Select, relation))
            .then(|| (self.count)(relation))
            .transpose()
    }

    fn has_index(&self, relation: &Relation) -> bool {
        relation.primary_key().is_some() || self.catalog.indexes(relation.id).next().is_some()
    }

    pub(super) fn pg_namespace(&self, rows: &mut Rows) {
        for schema in self.schemas() {
            row!(
                rows,
                oid = schema.id,
                nspname = schema.name,
                nspowner = schema.owner,
                nspacl = self.acl(schema)
            );
        }
    }

    pub(super) fn pg_class(&self, rows: &mut Rows) -> Result<()> {
        let is_counted = rows.reads("reltuples");
        for (relation, kind) in self.classes("rmvS") {
            let (count, is_heap) = (self.live_rows(relation, is_counted)?, "rm".contains(kind));
            row!(
                rows,
                oid = relation.id,
                relname = relation.name,
                relnamespace = relation.schema,
                relowner = relation.owner,
                relam = if is_heap { HEAP } else { 0 },
                reltuples = count.unwrap_or(-1),
                relhasindex = self.has_index(relation),
                relkind = kind,
                relnatts = relation.visible().len(),
                relchecks = relation.checks.len(),
                relispopulated = kind != "m" || (self.is_populated)(relation),
                relreplident = if is_heap { "d" } else { "n" },
                relacl = self.acl(relation),
            );
        }
        for index in self.indexes() {
            row!(
                rows,
                oid = index.oid,
                relname = index.name,
                relnamespace = index.table.schema,
                relowner = index.table.owner,
                relam = BTREE,
                reltuples = 0,
                relkind = "i",
                relnatts = index.columns.len(),
            );
        }
        Ok(())
    }

    pub(super) fn pg_attribute(&self, rows: &mut Rows) {
        // An index's columns have no table, and so no constraints or defaults.
        let mut add = |oid: u32, at: usize, column: &Field, table: Option<&Relation>| {
            let ty = PgType::of(column.ty.oid());
            row!(
                rows,
                attrelid = oid,
                attname = column.name,
                atttypid = ty.oid,
                attlen = ty.length,
                attnum = at + 1,
                attndims = i32::from(ty.category == "A"),
                atttypmod = column.ty.modifier(),
                attbyval = ty.is_by_value(),
                attalign = ty.alignment,
                attstorage = ty.storage,
                attnotnull = table.is_some_and(|table| table.not_null.contains(&at)),
                atthasdef = table.is_some_and(|table| self.column_default(table, at).is_some()),
                attidentity = match table.and_then(|table| self.identity(table, at)) {
                    Some((_, true)) => "a",
                    Some((_, false)) => "d",
                    None => "",
                },
                attcollation = ty.collation,
            );
        };
        for (relation, _) in self.classes("rmv") {
            for (at, column) in relation.visible().iter().enumerate() {
                add(relation.id.oid(), at, column, Some(relation));
            }
        }
        for index in self.indexes() {
            for (at, column) in index.fields().enumerate() {
                add(index.oid, at, column, None);
            }
        }
    }

    pub(super) fn pg_attrdef(&self, rows: &mut Rows) {
        for (table, _) in self.classes("r") {
            let first = table.id.oid().wrapping_mul(2048).wrapping_add(0x8000_0000);
            for at in 0..table.visible().len() {
                let Some(sql) = self.column_default(table, at) else { continue };
                let oid = first.wrapping_add(at as u32 + 1);
                row!(rows, oid = oid, adrelid = table.id, adnum = at + 1, adbin = sql);
            }
        }
    }

    pub(super) fn pg_description(&self, rows: &mut Rows) {
        for object in self.catalog.iter() {
            let class = match object.kind {
                Kind::Schema => PG_NAMESPACE,
                _ if object.index().is_some() || relkind(object).is_some() => PG_CLASS,
                _ => continue,
            };
            for (column, text) in &object.comments {
                let number = column.map_or(0, |at| at + 1);
                row!(
                    rows,
                    objoid = object.id,
                    classoid = class,
                    objsubid = number,
                    description = text
                );
            }
        }
    }

    pub(super) fn pg_depend(&self, rows: &mut Rows) {
        for (relation, sequence, _) in self.all_sequences() {
            let Some((table, at)) = sequence.owned_by else { continue };
            let kind = if matches!(sequence.role, Numbering::Identity { .. }) { "i" } else { "a" };
            row!(rows, objid = relation.id, refobjid = table, refobjsubid = at + 1, deptype = kind);
        }
    }

    pub(super) fn pg_sequence(&self, rows: &mut Rows) {
        for (relation, sequence, ty) in self.all_sequences() {
            row!(
                rows,
                seqrelid = relation.id,
                seqtypid = ty.oid(),
                seqstart = sequence.start,
                seqincrement = sequence.increment,
                seqmax = sequence.max,
                seqmin = sequence.min,
            );
        }
    }

    pub(super) fn pg_sequences(&self, rows: &mut Rows) {
        for (relation, sequence, ty) in self.all_sequences() {
            row!(
                rows,
                schemaname = self.name(relation.schema),
                sequencename = relation.name,
                sequenceowner = self.name(relation.owner),
                data_type = ty.oid(),
                start_value = sequence.start,
                min_value = sequence.min,
                max_value = sequence.max,
                increment_by = sequence.increment,
                last_value = (sequence.reserved.taken && self.holds(relation, "rU"))
                    .then_some(sequence.reserved.value),
            );
        }
    }

    pub(super) fn pg_tables(&self, rows: &mut Rows) {
        for (table, _) in self.classes("r") {
            row!(
                rows,
                schemaname = self.name(table.schema),
                tablename = table.name,
                tableowner = self.name(table.owner),
                hasindexes = self.has_index(table),
            );
        }
    }

    pub(super) fn pg_views(&self, rows: &mut Rows) {
        for (view, _) in self.classes("v") {
            row!(
                rows,
                schemaname = self.name(view.schema),
                viewname = view.name,
                viewowner = self.name(view.owner),
                definition = self.catalog.view_definition(view),
            );
        }
    }

    pub(super) fn pg_matviews(&self, rows: &mut Rows) {
        for (view, _) in self.classes("m") {
            row!(
                rows,
                schemaname = self.name(view.schema),
                matviewname = view.name,
                matviewowner = self.name(view.owner),
                hasindexes = self.has_index(view),
                ispopulated = (self.is_populated)(view),
                definition = self.catalog.view_definition(view),
            );
        }
    }

    fn user_tables(&self) -> impl Iterator<Item = &Relation> {
        self.classes("rm").map(|class| class.0).filter(|it| !matches!(it.kind, Kind::System(_)))
    }

    pub(super) fn pg_stat_tables(&self, rows: &mut Rows) -> Result<()> {
        let is_counted = rows.reads("n_live_tup");
        for table in self.user_tables() {
            let (schema, count) = (self.name(table.schema), self.live_rows(table, is_counted)?);
            row!(
                rows,
                relid = table.id,
                schemaname = schema,
                relname = table.name,
                n_live_tup = count
            );
        }
        Ok(())
    }

    pub(super) fn pg_statio_tables(&self, rows: &mut Rows) {
        for table in self.user_tables() {
            let schema = self.name(table.schema);
            row!(rows, relid = table.id, schemaname = schema, relname = table.name);
        }
    }
}
