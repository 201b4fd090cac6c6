//! Scans `pg_catalog` and `information_schema`, telling the planner what the catalog doesn't hold.

use std::sync::Arc;

use weir_dataflow::{Committed, Layout, storage_error};
use weir_planner::catalog::system::{Reader, Setting};
use weir_planner::catalog::{Kind, Relation, RelationId};
use weir_planner::plan::{Op, Plan};
use weir_types::{Result, SqlError};

use crate::pull::{Batches, Reading, Scan, check_populated, once};

/// Up to this many distinct rows, a relation with no key is read to count their copies.
const MOST_COUNTED: i64 = 10_000;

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
    once(move || {
        let client = client.ok_or_else(|| SqlError::internal("a system view read for no one"))?;
        let reader = Reader {
            catalog: &at.catalog,
            role: client.role,
            settings: &client.settings,
            now: chrono::Utc::now().timestamp_micros(),
            count: &|relation| count(relation, &at),
            is_populated: &|relation| check_populated(relation, &at).is_ok(),
        };
        reader.scan(oid, &positions)
    })
}

/// Storage counts entries, and equal rows share one.
fn count(relation: &Relation, at: &Committed) -> Result<i64> {
    let layout = Layout::rows(relation);
    let entries = at.snapshot.size(layout.table).map_err(storage_error)?.rows;
    if layout.is_keyed() || entries > MOST_COUNTED {
        return Ok(entries);
    }
    let (mut scan, mut rows) = (Scan::new(at.snapshot.clone(), layout, &[], None, None), 0);
    while let Some(changes) = scan.next()? {
        rows = changes.weights.iter().copied().fold(rows, i64::saturating_add);
    }
    Ok(rows)
}
