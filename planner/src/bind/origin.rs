//! Traces a result's column back to the relation's column that it is, for clients that look up
//! its nullability or its table in the catalog.

use std::sync::Arc;

use super::Binder;
use crate::catalog::RelationId;
use crate::plan::{Op, Plan};

#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub relation: RelationId,
    /// Among its visible columns.
    pub position: usize,
}

/// By column. One that is computed, or is beyond the end of the list, has none.
pub type Origins = Arc<[Option<Origin>]>;

impl Binder<'_> {
    /// The plan must not have been finished. The search ends at a view, not at what it reads.
    pub(super) fn trace(&self, mut plan: &Plan, mut id: usize) -> Option<Origin> {
        loop {
            for (relation, ids) in &self.sources {
                if let Some(position) = ids.iter().position(|known| *known == id) {
                    return Some(Origin { relation: *relation, position });
                }
            }
            if let Op::Project(exprs) = &plan.op {
                id = exprs[plan.columns.iter().position(|column| column.id == id)?].as_column()?;
            }
            plan = plan.inputs.iter().find(|input| input.has(id))?;
        }
    }
}
