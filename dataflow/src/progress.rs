//! How far each source has been read, and each new view has caught up. It commits with the epoch.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_planner::catalog::RelationId;
use weir_storage::log::Offset;

#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub sources: BTreeMap<RelationId, Source>,
    /// The views that don't equal their query: not yet or, having stopped, no longer.
    pub backfills: BTreeMap<RelationId, Backfill>,
    /// What `now()` is in every view, in microseconds since 1970; 0 until an epoch has set it.
    pub now: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Source {
    /// Of the topic that the positions are in.
    pub topic_id: u128,
    /// For each partition, the next offset to read.
    pub positions: Vec<Offset>,
    /// Why it is no longer read.
    pub stopped: Option<String>,
    /// It stopped because records were lost, so no restart resumes it.
    pub lost: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Backfill {
    /// For each stream and partition that the view has yet to catch up with, its own next offset.
    /// Once that meets the source's, the view shares the source's feed.
    pub cursors: BTreeMap<(RelationId, u32), Offset>,
    /// Why it can't go on.
    pub stopped: Option<String>,
}

impl Source {
    pub fn position(&self, partition: u32) -> Offset {
        self.positions.get(partition as usize).copied().unwrap_or(0)
    }
}

impl Progress {
    /// About how many records a view has yet to catch up on.
    pub fn records_behind(&self, view: RelationId) -> i64 {
        let cursors = self.backfills.get(&view).into_iter().flat_map(|backfill| &backfill.cursors);
        cursors
            .map(|((stream, partition), cursor)| self.sources[stream].position(*partition) - cursor)
            .sum()
    }
}
