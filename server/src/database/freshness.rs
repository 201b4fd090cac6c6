//! Waiting until views and sink topics reflect what the source topics held at some moment.
//!
//! A query's output gets to its readers through a topic, so a chain of queries settles in rounds:
//! the sources reach their ends, the sinks publish that epoch, and what reads the sinks' topics
//! goes round again with the new ends. Each round leaves out the head of every chain, so this
//! ends however fast records come.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use weir_dataflow::{Committed, Progress, Request, Source};
use weir_planner::catalog::{Kind, Relation, RelationId};
use weir_storage::log::Offset;
use weir_types::{Result, SqlError, SqlState};

use super::{Database, graph, way_on};

/// Each partition's bounds, by topic.
pub type Bounds = BTreeMap<String, Vec<Range<Offset>>>;

/// Relations that are to be up to date with given ends of their topics.
#[derive(Clone)]
pub struct Goal {
    relations: Vec<Arc<Relation>>,
    bounds: Bounds,
    /// The plans that must also have caught up with their inputs' past.
    plans: Vec<RelationId>,
    flushes: bool,
}

impl Goal {
    pub fn new(relations: Vec<Arc<Relation>>, bounds: Bounds) -> Self {
        Self { relations, bounds, plans: Vec::new(), flushes: false }
    }

    /// With more relations, whose plans are waited for if they are catching up.
    pub fn catching_up(mut self, relations: Vec<Arc<Relation>>) -> Self {
        self.plans.extend(relations.iter().map(|relation| relation.id));
        self.relations.extend(relations);
        self.relations.sort_by_key(|relation| relation.id);
        self.relations.dedup_by_key(|relation| relation.id);
        self
    }

    /// Also asks for the output that only waits for a silent partition.
    pub fn flushing(self) -> Self {
        Self { flushes: true, ..self }
    }

    fn needs_flush(&self) -> bool {
        let may_hold_back = |plan: &Arc<Relation>| plan.keeps_time() || plan.sink().is_some();
        self.flushes && self.relations.iter().any(may_hold_back)
    }

    /// What one of its sources is waiting for.
    pub fn stall<'a>(&self, now: &'a Committed) -> Option<&'a String> {
        self.relations.iter().find_map(|relation| now.progress.stalls.get(&relation.id))
    }

    /// About how many records are still to be read; `None` once there are none. What has been
    /// dropped meanwhile is not waited for, nor is a plan that is paused.
    pub fn remaining(&self, now: &Committed) -> Result<Option<i64>> {
        let mut remaining = None;
        for &id in &self.plans {
            if let Some((backfill, relation)) =
                now.progress.backfills.get(&id).zip(now.catalog.get(id))
                && relation.plan().is_some()
                && !relation.paused
            {
                backfill.stopped.as_ref().map_or(Ok(()), |why| Err(stopped(relation, why)))?;
                *remaining.get_or_insert(0) += now.progress.records_behind(id);
            }
        }
        for relation in &self.relations {
            let (Some(source), Some(topic)) =
                (now.progress.sources.get(&relation.id), relation.topic())
            else {
                continue;
            };
            source_stopped(relation, source).map_or(Ok(()), Err)?;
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
    let message = format!("{} \"{}\" has stopped: {why}", relation.noun(), relation.label());
    let hint = match relation.query() {
        Some(_) => "To go on from what its inputs hold now, end it and start it again.",
        None if matches!(relation.kind, Kind::MaterializedView(_)) => {
            "To go on from what its inputs hold now, build it again with CREATE OR REPLACE."
        }
        None => "To go on from what its inputs hold now, drop it with CASCADE and create it again.",
    };
    SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message).with_hint(hint)
}

fn source_stopped(relation: &Relation, source: &Source) -> Option<SqlError> {
    Some(stopped(relation, source.stopped.as_ref()?).with_hint(way_on(relation, source)))
}

fn stuck(query: &Relation, why: &str) -> SqlError {
    let message = format!("{} \"{}\" is stuck: {why}", query.noun(), query.label());
    SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
        .with_hint("Its output is kept until the topic takes it. TERMINATE gives that up.")
}

/// Why a relation will change no more, if it or anything that it reads has stopped.
pub fn stalled(relation: &Arc<Relation>, now: &Committed) -> Option<SqlError> {
    let Progress { sources, backfills, .. } = &now.progress;
    let is_running = sources.values().all(|source| source.stopped.is_none())
        && backfills.values().all(|view| view.stopped.is_none());
    if is_running {
        return None;
    }
    graph::upstream(relation, &now.catalog).iter().chain([relation]).find_map(|relation| {
        match sources.get(&relation.id) {
            Some(source) => source_stopped(relation, source),
            None => Some(stopped(relation, backfills.get(&relation.id)?.stopped.as_ref()?)),
        }
    })
}

impl Database {
    /// Of the topics that these relations are read from.
    pub async fn bounds(&self, relations: &[Arc<Relation>]) -> Result<Bounds> {
        let topics: BTreeSet<_> =
            relations.iter().filter_map(|relation| Some(relation.topic()?.name.clone())).collect();
        if topics.is_empty() {
            return Ok(Bounds::new());
        }
        self.with_log(|log| {
            topics
                .into_iter()
                .map(|topic| log.bounds(&topic).map(|bounds| (topic, bounds)))
                .collect()
        })
        .await
    }

    /// Waits for a goal's sources and plans, but not for its sinks.
    pub async fn reach(&self, goal: &Goal) -> Result<()> {
        self.hub.until(|now| Ok(goal.remaining(now)?.is_none().then_some(()))).await
    }

    /// Waits for all of a goal.
    pub async fn settle(&self, goal: &Goal) -> Result<()> {
        // Records that are still on their way through a sink go first. To a flush, the partitions
        // that they are bound for would look silent, and it would make them late.
        let mut reached = goal.bounds.clone();
        self.go_round(Goal { flushes: false, ..goal.clone() }, &mut reached).await?;
        if goal.needs_flush() {
            self.go_round(goal.clone(), &mut reached).await?;
        }
        // This node may have been the first to show the epoch. A reply comes once all have.
        let has_waited = !goal.bounds.is_empty() || !goal.plans.is_empty();
        if self.is_peer && has_waited { self.tick().await } else { Ok(()) }
    }

    /// As `settle`, however long the cluster is without a formation.
    pub async fn settle_at_last(&self, goal: &Goal) -> Result<()> {
        loop {
            match self.settle(goal).await {
                Err(error) if error.code == SqlState::SERIALIZATION_FAILURE => {}
                outcome => return outcome,
            }
        }
    }

    async fn go_round(&self, mut goal: Goal, reached: &mut Bounds) -> Result<()> {
        // No chain is longer than this, unless it is a circle.
        let most = graph::topics_written(&goal.relations).len();
        for _ in 0..=most {
            self.reach(&goal).await?;
            if goal.needs_flush() {
                self.repeat(|| Request::Flush).await?;
            }
            let topics = self.publish(&goal.relations).await?;
            if topics.is_empty() {
                break;
            }
            goal.relations =
                graph::downstream(goal.relations.iter(), |it| graph::reads_any(it, &topics));
            goal.bounds = self.bounds(&goal.relations).await?;
            if goal.bounds.iter().all(|(topic, bounds)| reached.get(topic) == Some(bounds)) {
                break;
            }
            reached.extend(goal.bounds.clone());
        }
        Ok(())
    }

    /// Waits for the output of the running queries among `relations`, and returns their topics.
    async fn publish(&self, relations: &[Arc<Relation>]) -> Result<BTreeSet<String>> {
        let catalog = self.hub.catalog();
        let running: Vec<_> = relations
            .iter()
            .filter_map(|relation| catalog.get(relation.id))
            .filter(|query| query.sink().is_some() && !graph::computer(query, &catalog).paused)
            .cloned()
            .collect();
        match self.unpublished(&running).await?.pop() {
            Some(stuck) => Err(stuck),
            None => Ok(graph::topics_written(&running)),
        }
    }

    /// Waits until the queries' committed output is in their topics, and says which are stuck.
    pub(super) async fn unpublished(&self, queries: &[Arc<Relation>]) -> Result<Vec<SqlError>> {
        if queries.is_empty() {
            return Ok(Vec::new());
        }
        let epoch = self.hub.current().await?.snapshot.epoch;
        let reasons = self.hub.until_published(epoch).await?;
        Ok(queries.iter().filter_map(|query| Some(stuck(query, reasons.get(&query.id)?))).collect())
    }

    pub async fn flush(&self) -> Result<()> {
        let relations: Vec<_> = self.hub.current().await?.catalog.iter().cloned().collect();
        let bounds = self.bounds(&relations).await?;
        let goal = Goal::new(Vec::new(), bounds).catching_up(relations);
        // A replica can ask nothing of the dataflow, and isn't told what the sinks have published.
        if self.is_replica { self.reach(&goal).await } else { self.settle(&goal.flushing()).await }
    }
}
