//! Says where each relation of `pg_catalog` and `information_schema` gets its rows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use weir_types::{Result, SqlError};

use super::definition::DEFINITIONS;
use super::rows::{Rows, row};
use super::{Activity, Setting, procs, types};
use crate::catalog::{Catalog, Relation, RelationId};

/// Who reads the system relations, and at which epoch.
pub struct Reader<'a> {
    pub catalog: &'a Catalog,
    pub role: RelationId,
    pub settings: &'a [Setting],
    /// In microseconds since 1970.
    pub now: i64,
    /// How many rows a relation has, given one that stores them.
    pub count: &'a dyn Fn(&Relation) -> Result<i64>,
    pub is_populated: &'a dyn Fn(&Relation) -> bool,
    /// The connections, and the latest catalog, which says who may see what they do.
    pub activity: &'a dyn Fn() -> (Arc<Catalog>, Vec<Activity>),
}

impl Reader<'_> {
    /// The columns at `positions` of the system relation with this oid.
    pub fn scan(&self, oid: u32, positions: &[usize]) -> Result<RecordBatch> {
        let definition = DEFINITIONS.iter().find(|known| known.relation.id.oid() == oid);
        let definition = definition.ok_or_else(|| SqlError::internal("an unknown system view"))?;
        let (name, mut rows) =
            (definition.relation.name.as_str(), Rows::new(definition, positions));
        match definition.relation.schema {
            RelationId::PG_CATALOG => self.pg_catalog(name, &mut rows)?,
            _ => self.information_schema(name, &mut rows),
        }
        Ok(rows.finish())
    }

    fn pg_catalog(&self, name: &str, rows: &mut Rows) -> Result<()> {
        match name {
            "pg_aggregate" => procs::pg_aggregate(rows),
            "pg_am" => types::pg_am(rows),
            "pg_attrdef" => self.pg_attrdef(rows),
            "pg_attribute" => self.pg_attribute(rows),
            "pg_auth_members" => self.pg_auth_members(rows),
            "pg_authid" | "pg_roles" => self.pg_roles(rows),
            "pg_class" => self.pg_class(rows)?,
            "pg_collation" => types::pg_collation(rows),
            "pg_constraint" => self.pg_constraint(rows),
            "pg_database" => {
                row!(rows, oid = 16_384, datname = "weir", datacl = self.database_acl())
            }
            "pg_depend" => self.pg_depend(rows),
            "pg_description" => self.pg_description(rows),
            "pg_group" => self.pg_group(rows),
            "pg_index" => self.pg_index(rows),
            "pg_indexes" => self.pg_indexes(rows),
            "pg_language" => row!(rows, oid = 12, lanname = "internal"),
            "pg_matviews" => self.pg_matviews(rows),
            "pg_namespace" => self.pg_namespace(rows),
            "pg_opclass" => types::pg_opclass(rows),
            "pg_opfamily" => types::pg_opfamily(rows),
            "pg_proc" => procs::pg_proc(rows),
            "pg_sequence" => self.pg_sequence(rows),
            "pg_sequences" => self.pg_sequences(rows),
            "pg_settings" => self.pg_settings(rows),
            "pg_shadow" | "pg_user" => self.pg_user(rows),
            "pg_shdescription" => self.pg_shdescription(rows),
            "pg_stat_activity" => self.pg_stat_activity(rows),
            "pg_stat_all_indexes" | "pg_stat_user_indexes" => self.pg_stat_indexes(rows),
            "pg_stat_all_tables" | "pg_stat_user_tables" => self.pg_stat_tables(rows)?,
            "pg_statio_all_tables" | "pg_statio_user_tables" => self.pg_statio_tables(rows),
            "pg_tables" => self.pg_tables(rows),
            "pg_tablespace" => row!(rows, oid = 1663, spcname = "pg_default"),
            "pg_timezone_names" => self.pg_timezone_names(rows),
            "pg_type" => types::pg_type(rows),
            "pg_views" => self.pg_views(rows),
            _ => {}
        }
        Ok(())
    }

    fn information_schema(&self, name: &str, rows: &mut Rows) {
        match name {
            "applicable_roles" => self.applicable_roles(rows),
            "character_sets" => row!(rows, character_set_name = "UTF8"),
            "check_constraints" => self.check_constraints(rows),
            "collations" => types::collations(rows),
            "column_privileges" => self.column_privileges(rows, true),
            "columns" => self.columns(rows),
            "constraint_column_usage" => self.constraint_column_usage(rows),
            "constraint_table_usage" => self.constraint_table_usage(rows),
            "element_types" => self.element_types(rows),
            "enabled_roles" => self.enabled_roles(rows),
            "information_schema_catalog_name" => row!(rows, catalog_name = "weir"),
            "key_column_usage" => self.key_column_usage(rows),
            "parameters" => procs::parameters(rows),
            "role_column_grants" => self.column_privileges(rows, false),
            "role_table_grants" => self.table_privileges(rows, false),
            "role_usage_grants" => self.usage_privileges(rows, false),
            "routines" => procs::routines(rows),
            "schemata" => self.schemata(rows),
            "sequences" => self.sequences(rows),
            "table_constraints" => self.table_constraints(rows),
            "table_privileges" => self.table_privileges(rows, true),
            "tables" => self.tables(rows),
            "usage_privileges" => self.usage_privileges(rows, true),
            "view_table_usage" => self.view_table_usage(rows),
            "views" => self.views(rows),
            _ => {}
        }
    }

    /// Of a schema or a role.
    pub(super) fn name(&self, id: RelationId) -> &str {
        self.catalog.get(id).map_or("", |object| object.name.as_str())
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use weir_types::column;

    use super::*;
    use crate::catalog::SystemView;

    #[test]
    fn every_relation_gives_rows_that_fit_its_columns() {
        let reader = Reader {
            catalog: &Catalog::default(),
            role: RelationId::FOUNDER,
            settings: &[],
            now: 0,
            count: &|_| Ok(0),
            is_populated: &|_| true,
            activity: &|| (Arc::default(), Vec::new()),
        };
        assert!(SystemView::all().map(|view| view.id).all_unique());
        for view in SystemView::all().filter(|view| view.schema != RelationId::WEIR) {
            let positions: Vec<_> = (0..view.columns.len()).collect();
            let whole = reader.scan(view.id.oid(), &positions).unwrap();
            for &at in &view.not_null {
                let values = column::datums(whole.column(at));
                assert!(values.iter().all(|value| !value.is_null()), "{} {at}", view.name);
            }
            assert_eq!(reader.scan(view.id.oid(), &[]).unwrap().num_rows(), whole.num_rows());
        }
    }
}
