//! What `CREATE` needs from the log before the engine can take it.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use weir_dataflow::Request;
use weir_planner::bind::Definition;
use weir_planner::catalog::{Catalog, Relation};
use weir_storage::Log;
use weir_types::{Result, SqlError};

use super::sources::offsets;
use super::{Bounds, Database, Goal, graph};

/// What the log had to say of a relation that is about to be made.
pub struct Groundwork {
    /// Of the topic that it is read from.
    topic_id: Option<u128>,
    /// All that feeds it.
    inputs: Vec<Arc<Relation>>,
    /// What their topics and its own hold.
    bounds: Bounds,
}

/// A new relation, which is removed again unless it is kept.
pub struct Provisional {
    pub relation: Arc<Relation>,
    database: Option<Arc<Database>>,
}

impl Provisional {
    pub fn keep(mut self) {
        self.database = None;
    }

    fn start_removal(&mut self) -> Option<JoinHandle<()>> {
        let id = self.relation.id;
        Some(self.database.take()?.insist(move || Request::Drop { ids: vec![id], cascade: true }))
    }

    /// Waits a while for the removal to commit. If the log is down, it commits when that is back.
    pub async fn remove(mut self, patience: Duration) {
        if let Some(removal) = self.start_removal() {
            let _ = tokio::time::timeout(patience, removal).await;
        }
    }
}

impl Drop for Provisional {
    fn drop(&mut self) {
        self.start_removal();
    }
}

/// Whether it lasts no longer than its statement. A successor is temporary too, but only at first.
fn is_passing(definition: &Definition) -> bool {
    definition.relation.temporary && definition.replaces.is_empty()
}

impl Database {
    /// Finds or makes a new relation's topic, after everything else here that could fail.
    pub async fn prepare(&self, definition: &Definition, catalog: &Catalog) -> Result<Groundwork> {
        let Definition { relation, companions, .. } = definition;
        let feeders = if is_passing(definition) { graph::upstream } else { graph::feeders };
        let mut inputs = feeders(relation, catalog);
        inputs.extend(companions.iter().flat_map(|companion| feeders(companion, catalog)));
        let mut bounds = self.bounds(&inputs).await?;
        if definition.from_end {
            self.reach(&Goal::new(inputs.clone(), bounds.clone())).await?;
        }
        if let Some(wanted) = &definition.topic {
            self.ensure_topic(wanted).await?;
        }
        let mut topic_id = None;
        if let Some(topic) = relation.topic() {
            let (name, start) = (topic.name.clone(), topic.reading.start);
            let ask = move |log: &dyn Log| {
                let starts = offsets(log, &name, start)?;
                let own = log
                    .bounds(&name)?
                    .into_iter()
                    .zip(starts.into_iter().chain(std::iter::repeat(0)));
                Ok((
                    log.topic_id(&name)?,
                    own.map(|(own, start)| start.clamp(own.start, own.end)..own.end).collect(),
                ))
            };
            let (id, own) = self.with_log(ask).await?;
            bounds.insert(topic.name.clone(), own);
            topic_id = Some(id);
        }
        Ok(Groundwork { topic_id, inputs, bounds })
    }

    /// Commits a new relation and its companions. Also returns what it takes to be up to date.
    pub async fn create(
        self: Arc<Self>,
        definition: Definition,
        Groundwork { topic_id, mut inputs, bounds }: Groundwork,
    ) -> Result<(Provisional, Goal)> {
        let is_passing = is_passing(&definition);
        let request = Request::Create {
            relation: Box::new(definition.relation),
            companions: definition.companions,
            from_end: definition.from_end,
            topic_id,
            bounds: bounds.clone(),
        };
        let made = self.submit(request, None).await?;
        let (catalog, relation) = (self.hub.catalog(), made[0].clone());
        let is_new = |it: &Relation| made.iter().any(|new| new.id == it.id);
        inputs.extend(catalog.iter().filter(|it| is_new(it)).cloned());
        // An `INSERT INTO` has readers from the start.
        let goal = Goal::new(graph::downstream(catalog.iter(), is_new), bounds).catching_up(inputs);
        let goal = if is_passing { goal } else { goal.flushing() };
        Ok((Provisional { relation, database: Some(self) }, goal))
    }

    /// Puts a successor that has caught up in the place of `old`.
    pub async fn swap(
        &self,
        old: &Relation,
        successor: &Relation,
        history: Option<i64>,
        writer: Option<Box<Relation>>,
    ) -> Result<()> {
        // Windows expire an epoch after the watermark has passed them. Those that the old version
        // has let go must not come back as a difference.
        if successor.keeps_time() {
            self.repeat(|| Request::Flush).await?;
        }
        let request = Request::Swap { old: old.id, successor: successor.id, history, writer };
        self.submit(request, None).await.map(drop)
    }

    /// Commits a definition in the place of the relations that it replaces.
    pub async fn redefine(&self, definition: Definition) -> Result<()> {
        let Definition { relation, companions, topic, replaces, .. } = definition;
        if companions.len() + 1 != replaces.len() {
            return Err(SqlError::internal("a replacement that adds or removes a query"));
        }
        if let Some(wanted) = &topic {
            self.ensure_topic(wanted).await?;
        }
        let mut changes: Vec<_> =
            replaces.into_iter().zip([relation].into_iter().chain(companions)).collect();
        for (old, new) in &mut changes {
            (new.paused, new.owner) = (old.paused, old.owner);
            (new.grants, new.comments) = (old.grants.clone(), old.comments.clone());
            new.key_name = new.key_name.take().or_else(|| old.key_name.clone());
        }
        self.replace(changes).await
    }
}
