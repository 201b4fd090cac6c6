//! Scans `pg_catalog` and `information_schema`, telling the planner what the catalog doesn't hold.

use std::sync::Arc;

use weir_dataflow::{Layout, storage_error};
use weir_planner::catalog::system::{Reader, Setting};
use weir_planner::catalog::{Kind, RelationId};
use weir_planner::plan::{Op, Plan};
use weir_types::{Result, SqlError};

use crate::pull::{Batches, Reading, check_populated, once};

/// The connection that a query is for.
pub struct Client {
    pub role: RelationId,
    pub settings: Vec<Setting>,
}

impl Reading {
    /// Runs a connection's query. It is asked who it is only if a system view is to be read.
    pub fn run_for(&self, plan: Plan, client: impl FnOnce() -> Client) -> Result<Batches> {
        match reads_system_view(&plan) {
            true => Self { client: Some(Arc::new(client())), ..self.clone() }.run(plan),
            false => self.run(plan),
        }
    }
}

fn reads_system_view(plan: &Plan) -> bool {
    matches!(&plan.op, Op::Scan { relation, .. } if matches!(relation.kind, Kind::System(_)))
        || plan.inputs.iter().any(reads_system_view)
}

pub fn scan(reading: &Reading, oid: u32, positions: Vec<usize>) -> Batches {
    let (at, client) = (reading.at.clone(), reading.client.clone());
    let database = reading.database.clone();
    once(move || {
        let client = client.ok_or_else(|| SqlError::internal("a system view read for no one"))?;
        let reader = Reader {
            catalog: &at.catalog,
            role: client.role,
            settings: &client.settings,
            now: chrono::Utc::now().timestamp_micros(),
            count: &|relation| {
                Ok(at.snapshot.size(Layout::rows(relation).table).map_err(storage_error)?.rows)
            },
            is_populated: &|relation| check_populated(relation, &at).is_ok(),
            activity: &|| (database.hub.catalog(), database.backends.activity()),
        };
        reader.scan(oid, &positions)
    })
}
