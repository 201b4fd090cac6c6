//! `pg_table_size` and its like: the bytes of keys and values in state, before compression.

use std::sync::Arc;

use weir_dataflow::{Committed, state_table, storage_error};
use weir_planner::bind::HostFunction;
use weir_planner::catalog::{Kind, Relation, StateTable};
use weir_planner::expr::Host;
use weir_types::{Datum, Reg, Result, SqlError, SqlState, Type};

use super::Session;

type Measure = fn(&Committed, &Relation) -> Result<i64>;

static OF_RELATIONS: [(&str, Measure); 4] = [
    ("pg_relation_size", |at, relation| state(at, relation, 1)),
    ("pg_table_size", own),
    ("pg_indexes_size", indexes),
    ("pg_total_relation_size", |at, relation| Ok(own(at, relation)? + indexes(at, relation)?)),
];

/// Of a relation's first state tables. The very first has its rows.
fn state(at: &Committed, relation: &Relation, tables: u32) -> Result<i64> {
    if !relation.runs() || matches!(relation.kind, Kind::System(_)) {
        return Ok(0);
    }
    let bytes = |table: StateTable| -> Result<i64> {
        let size = at.snapshot.size(state_table(relation.keeper(table), table));
        Ok(size.map_err(storage_error)?.bytes)
    };
    (0..tables).map(StateTable).map(bytes).sum()
}

fn own(at: &Committed, relation: &Relation) -> Result<i64> {
    state(at, relation, relation.tables)
}

fn indexes(at: &Committed, relation: &Relation) -> Result<i64> {
    at.catalog.indexes(relation.id).map(|index| own(at, index.0)).sum()
}

fn of_relation(at: &Committed, oid: &Datum, measure: Measure) -> Result<Datum> {
    let oid = oid.as_int().unwrap_or_default() as u32;
    match at.catalog.by_oid(oid) {
        Some(relation) => measure(at, &relation).map(Datum::Int8),
        // A primary key's index is its table's rows, which are counted there.
        None => Ok(at.catalog.index_definition(oid).map(|_| 0_i64).into()),
    }
}

fn of_database(at: &Committed, database: &Datum) -> Result<Datum> {
    if let Some(other) = database.as_text().filter(|&name| name != "weir") {
        let message = format!("database \"{other}\" does not exist");
        return Err(SqlError::new(SqlState::INVALID_CATALOG_NAME, message));
    }
    at.catalog.iter().map(|relation| own(at, relation)).sum::<Result<i64>>().map(Datum::Int8)
}

impl Session {
    pub(super) fn size_functions(&self, name: &str) -> Vec<HostFunction> {
        let (name, measure, params) = match OF_RELATIONS.iter().find(|known| known.0 == name) {
            Some(&(name, measure)) => (name, Some(measure), vec![Type::Reg(Reg::Class)]),
            None if name == "pg_database_size" => {
                ("pg_database_size", None, vec![Type::Text, Type::Oid])
            }
            None => return Vec::new(),
        };
        let at = self.transaction.peek(&self.database);
        let body = move |args: &[Datum]| -> Result<Datum> {
            let at = at.clone()?;
            match (&args[0], measure) {
                (Datum::Null, _) => Ok(Datum::Null),
                (oid, Some(measure)) => of_relation(&at, oid, measure),
                (database, None) => of_database(&at, database),
            }
        };
        let host = Host { name, volatile: false, body: Arc::new(body) };
        let overload =
            |ty| HostFunction { params: vec![ty], returns: Type::Int8, host: host.clone() };
        params.into_iter().map(overload).collect()
    }
}
