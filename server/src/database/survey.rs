//! What views hold and what their operators have done, on this node or on all of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_dataflow::{Committed, Peers, Profile, Usage, state_table, storage_error};
use weir_planner::catalog::{Catalog, Privilege, Relation, RelationId, StateTable};
use weir_planner::stream::{Operator, Step};
use weir_storage::{Size, Snapshot, TableId};
use weir_types::{Result, SqlError};

use super::remote::{self, Call};

#[derive(Serialize, Deserialize)]
pub struct Survey {
    /// Of every state table, at one epoch.
    sizes: BTreeMap<TableId, Size>,
    /// Of the relations that were asked about, as of now.
    profiles: BTreeMap<RelationId, Profile>,
}

/// One step of a running plan.
pub struct Analysis<'a> {
    pub step: Step<'a>,
    pub usage: Usage,
    pub state_bytes: i64,
}

/// Whether a role may see the keys that a view's operators meet, which are its inputs' data.
pub fn reveals_keys(catalog: &Catalog, role: RelationId, view: &Relation) -> bool {
    let may_read = |input: &Arc<Relation>| {
        catalog.reveals(role, input) && catalog.allows(role, Privilege::Select, input)
    };
    catalog.is_superuser(role)
        || view.inputs().into_iter().all(|id| catalog.get(id).is_some_and(may_read))
}

impl Survey {
    /// Of this node's shards and workers. It waits for nothing but the disk.
    pub fn here(peers: &Peers, at: &Snapshot, ids: &[RelationId]) -> Result<Self> {
        let sizes = at.sizes(&peers.roster.shards_of(peers.me)).map_err(storage_error)?;
        Ok(Self { sizes, profiles: peers.stats.profiles(ids) })
    }

    /// With one call to each other node.
    pub async fn everywhere(at: Arc<Committed>, ids: Vec<RelationId>) -> Result<Self> {
        let gather = move || -> Result<Self> {
            let (mut all, call) = (Self::here(&at.peers, &at.snapshot, &ids)?, Call::Survey(ids));
            for node in at.peers.others() {
                let part: Self = remote::call(&at.peers, node, Some(at.snapshot.epoch), &call)?;
                for (table, size) in part.sizes {
                    let sum = all.sizes.entry(table).or_default();
                    *sum = *sum + size;
                }
                for (id, profile) in part.profiles {
                    profile.add_to(id, &mut all.profiles);
                }
            }
            Ok(all)
        };
        tokio::task::spawn_blocking(gather).await.map_err(SqlError::internal)?
    }

    fn size(&self, relation: &Relation, table: StateTable) -> Size {
        self.sizes.get(&state_table(relation.keeper(table), table)).copied().unwrap_or_default()
    }

    pub fn rows(&self, relation: &Relation) -> i64 {
        self.size(relation, StateTable::ROWS).rows
    }

    pub fn state_bytes(&self, relation: &Relation) -> i64 {
        (0..relation.tables).map(|table| self.size(relation, StateTable(table)).bytes).sum()
    }

    /// By step. It is empty if the workers have yet to start on this definition.
    pub fn usage(&self, view: &Relation) -> &[Usage] {
        match self.profiles.get(&view.id) {
            Some(profile) if profile.inputs == view.inputs() => profile.steps.as_slice(),
            _ => &[],
        }
    }

    /// The rows that it has added and retracted, or the records that it has put out.
    pub fn changes(&self, view: &Relation) -> i64 {
        self.usage(view).first().map_or(0, |end| end.rows_out)
    }

    pub fn analyze<'a>(&self, view: &'a Relation, catalog: &Catalog) -> Vec<Analysis<'a>> {
        let mut usage = self.usage(view).iter().cloned();
        let analyze = |step: Step<'a>| Analysis {
            usage: usage.next().unwrap_or_default(),
            state_bytes: step.tables.iter().map(|&table| self.size(view, table).bytes).sum(),
            step,
        };
        view.steps(catalog).into_iter().map(analyze).collect()
    }

    /// About how many rows of tables and views a new view has yet to read. Its cursors are keys,
    /// which don't tell, so this goes by what its scans have taken.
    pub fn unread_rows(&self, view: &Relation, catalog: &Catalog) -> i64 {
        let mut unread = BTreeMap::new();
        for Analysis { step, usage, .. } in self.analyze(view, catalog) {
            if let Some(Operator::Scan { relation, positions }) = step.node.map(|it| &it.operator)
                && let Some(input) = catalog.get(*relation)
                && !input.gives_records(positions)
            {
                unread.insert(*relation, (self.rows(input) - usage.rows_in).max(0));
            }
        }
        unread.values().sum()
    }
}
