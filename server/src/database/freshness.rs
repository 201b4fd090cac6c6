//! Waiting until views reflect what topics held at some moment.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use weir_dataflow::{Committed, Progress};
use weir_planner::catalog::{Catalog, Relation, RelationId};
use weir_storage::log::Offset;
use weir_types::{Result, SqlError, SqlState};

use super::Database;

/// Each partition's bounds, by topic.
pub type Bounds = BTreeMap<String, Vec<Range<Offset>>>;

/// Relations that are to be up to date with given ends of their topics.
pub struct Goal {
    relations: Vec<Arc<Relation>>,
    bounds: Bounds,
}

impl Goal {
    pub fn new(relations: Vec<Arc<Relation>>, bounds: Bounds) -> Self {
        Self { relations, bounds }
    }

    /// About how many records are still to be read; `None` once the goal is met. A relation that
    /// has been dropped meanwhile is not waited for.
    pub fn remaining(&self, now: &Committed) -> Result<Option<i64>> {
        let mut remaining = None;
        for relation in &self.relations {
            if let Some(backfill) = now.progress.backfills.get(&relation.id) {
                backfill.stopped.as_ref().map_or(Ok(()), |why| Err(stopped(relation, why)))?;
                *remaining.get_or_insert(0) += now.progress.records_behind(relation.id);
            }
            let (Some(source), Some(topic)) =
                (now.progress.sources.get(&relation.id), relation.topic())
            else {
                continue;
            };
            source.stopped.as_ref().map_or(Ok(()), |why| Err(stopped(relation, why)))?;
            let ends = self.bounds.get(&topic.name).into_iter().flatten().map(|bounds| bounds.end);
            for lag in (0..)
                .zip(ends)
                .map(|(partition, end)| end - source.position(partition))
                .filter(|lag| *lag > 0)
            {
                *remaining.get_or_insert(0) += lag;
            }
        }
        Ok(remaining)
    }
}

pub fn stopped(relation: &Relation, why: &str) -> SqlError {
    let message = format!("{} \"{}\" has stopped: {why}", relation.noun(), relation.name);
    SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message).with_hint(
        "To go on from what its inputs hold now, drop it with CASCADE and create it again.",
    )
}

/// Why a relation will change no more, if it or anything that it reads has stopped.
pub fn stalled(relation: &Arc<Relation>, now: &Committed) -> Option<SqlError> {
    let Progress { sources, backfills, .. } = &now.progress;
    let why = |id| {
        sources
            .get(&id)
            .map(|source| &source.stopped)
            .or(backfills.get(&id).map(|view| &view.stopped))?
            .as_ref()
    };
    sources.keys().chain(backfills.keys()).find_map(|&id| why(id))?;
    upstream(relation, &now.catalog)
        .iter()
        .chain([relation])
        .find_map(|relation| Some(stopped(relation, why(relation.id)?)))
}

/// The relations that `relation` reads, directly or not.
pub fn upstream(relation: &Relation, catalog: &Catalog) -> Vec<Arc<Relation>> {
    let mut wanted: BTreeSet<RelationId> = relation.inputs().into_iter().collect();
    let mut found = Vec::new();
    while let Some(input) = wanted.pop_last().and_then(|id| catalog.get(id)) {
        wanted.extend(input.inputs());
        found.push(input.clone());
    }
    found
}

impl Database {
    pub async fn bounds<'a>(
        &self,
        relations: impl Iterator<Item = &'a Relation>,
    ) -> Result<Bounds> {
        let topics: BTreeSet<_> =
            relations.filter_map(|relation| Some(relation.topic()?.name.clone())).collect();
        self.with_log(|log| {
            topics
                .into_iter()
                .map(|topic| log.bounds(&topic).map(|bounds| (topic, bounds)))
                .collect()
        })
        .await
    }

    pub async fn reach(&self, goal: &Goal) -> Result<()> {
        self.hub.until(|now| Ok(goal.remaining(now)?.is_none().then_some(()))).await
    }

    pub async fn flush(&self) -> Result<()> {
        let relations: Vec<_> = self.hub.latest()?.catalog.iter().cloned().collect();
        let bounds = self.bounds(relations.iter().map(|relation| &**relation)).await?;
        self.reach(&Goal { relations, bounds }).await
    }
}
