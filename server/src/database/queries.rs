//! Pausing, resuming and ending queries, without losing the output that they have committed.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use weir_dataflow::{Committed, Request};
use weir_planner::catalog::{Derived, Kind, Relation, RelationId};
use weir_types::{Result, SqlError, SqlState};

use super::{Database, Goal, graph};

/// How long a `DROP` waits for its queries' last output. It is the way out of any trouble, so it
/// can't wait for ever.
const DROP_PATIENCE: Duration = Duration::from_secs(15);

pub enum Status {
    /// With what holds its output back, if anything does.
    Running(Option<String>),
    Backfilling,
    Paused,
    Terminated,
    Stopped(String),
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Status::Running(None) => f.write_str("running"),
            Status::Running(Some(holdup)) => write!(f, "running; {holdup}"),
            Status::Backfilling => f.write_str("backfilling"),
            Status::Paused => f.write_str("paused"),
            Status::Terminated => f.write_str("terminated"),
            Status::Stopped(why) => write!(f, "stopped: {why}"),
        }
    }
}

/// What a `DROP` is to do.
pub struct Removal {
    pub ids: Vec<RelationId>,
    pub cascade: bool,
    /// The running queries with sinks that go with them.
    pub queries: Vec<Arc<Relation>>,
    pub topics: Vec<String>,
}

impl Database {
    /// Of a relation that has a plan, or once had.
    pub fn status(&self, relation: &Arc<Relation>, at: &Committed) -> Status {
        let computer = graph::computer(relation, &at.catalog);
        let backfills = [computer.id, relation.id].map(|id| at.progress.backfills.get(&id));
        match backfills.iter().flatten().find_map(|backfill| backfill.stopped.clone()) {
            Some(why) => Status::Stopped(why),
            None if relation.plan().is_none() => Status::Terminated,
            None if computer.paused => Status::Paused,
            None if backfills.iter().any(Option::is_some) => Status::Backfilling,
            None => Status::Running(
                self.hub.stuck(relation.id).or(at.progress.holdup(computer.id, &at.catalog)),
            ),
        }
    }

    /// Passes over the queries that are that way already, or have been dropped.
    pub async fn set_paused(&self, queries: &[Arc<Relation>], paused: bool) -> Result<()> {
        let catalog = self.hub.current().await?.catalog.clone();
        let changes: Vec<_> = queries
            .iter()
            .filter_map(|query| Some(graph::computer(catalog.get(query.id)?, &catalog)))
            .filter(|old| old.paused != paused)
            .map(|old| (old.clone(), Relation { paused, ..Relation::clone(old) }))
            .collect();
        let resumes = !paused && !changes.is_empty();
        self.replace(changes).await?;
        // A plan runs again from the next epoch, which is when it lets go of what it has held back.
        if resumes { self.tick().await } else { Ok(()) }
    }

    pub async fn replace(&self, changes: Vec<(Arc<Relation>, Relation)>) -> Result<()> {
        if !changes.is_empty() {
            self.submit(Request::Replace(changes), None).await?;
        }
        Ok(())
    }

    /// Returns once the queries' topics, and the streams on them, have all their output so far.
    /// The warnings are for those that are stuck.
    pub async fn pause(&self, queries: &[Arc<Relation>]) -> Result<Vec<SqlError>> {
        self.set_paused(queries, true).await?;
        let warnings = self.unpublished(queries).await?;
        let (catalog, topics) = (self.hub.catalog(), graph::topics_written(queries));
        let readers: Vec<_> =
            catalog.iter().filter(|reader| graph::reads_any(reader, &topics)).cloned().collect();
        // A topic that is gone, or a stream that has stopped, must not keep a query from ending.
        if let Ok(bounds) = self.bounds(&readers).await {
            let _ = self.reach(&Goal::new(readers, bounds)).await;
        }
        Ok(warnings)
    }

    /// Also returns what it takes for them to be up to date again.
    pub async fn resume(&self, queries: &[Arc<Relation>]) -> Result<Goal> {
        self.set_paused(queries, false).await?;
        let catalog = self.hub.catalog();
        let plans: Vec<_> =
            queries.iter().map(|query| graph::computer(query, &catalog).clone()).collect();
        let is_resumed = |relation: &Relation| plans.iter().any(|plan| plan.id == relation.id);
        let fed = graph::downstream(catalog.iter(), is_resumed);
        Ok(Goal::new(fed, Default::default()).catching_up(plans))
    }

    /// Ends queries, and leaves their streams and tables as they are. Whichever step it is cut
    /// short at, it can be run again.
    pub async fn terminate(&self, queries: &[Arc<Relation>]) -> Result<Vec<SqlError>> {
        let sinks: Vec<_> = queries.iter().filter(|it| it.sink().is_some()).cloned().collect();
        let warnings = self.pause(&sinks).await?;
        let catalog = self.hub.current().await?.catalog.clone();
        let tables: Vec<_> =
            queries.iter().filter_map(|query| frozen(graph::target(query, &catalog)?)).collect();
        self.replace(tables).await?;
        let ids: Vec<_> = queries.iter().map(|query| query.id).collect();
        if !ids.is_empty() {
            self.submit(Request::Drop { ids, cascade: false }, None).await?;
        }
        Ok(warnings.into_iter().map(given_up).collect())
    }

    /// Returns what was dropped, and warnings of output that was not published.
    pub async fn remove(
        self: Arc<Self>,
        removal: Removal,
    ) -> Result<(Vec<Arc<Relation>>, Vec<SqlError>)> {
        let Removal { ids, cascade, queries, topics } = removal;
        let drained = async {
            self.set_paused(&queries, true).await?;
            self.unpublished(&queries).await
        };
        let warnings = match tokio::time::timeout(DROP_PATIENCE, drained).await {
            Ok(Ok(stuck)) => stuck.into_iter().map(given_up).collect(),
            _ => vec![SqlError::new(
                SqlState::WARNING,
                "the last output of the dropped queries may not be in their topics",
            )],
        };
        let dropped = self.submit(Request::Drop { ids, cascade }, None).await;
        if dropped.is_err() {
            self.set_paused(&queries, false).await?;
        }
        let dropped = dropped?;
        for topic in topics {
            let deleted = self.with_log(move |log| log.delete_topic(&topic)).await;
            deleted.map_err(|error| error.with_detail("The relation has been dropped."))?;
        }
        Ok((dropped, warnings))
    }
}

/// A derived table, and the same with nothing to compute it.
fn frozen(table: &Arc<Relation>) -> Option<(Arc<Relation>, Relation)> {
    let Kind::Derived(derived @ Derived { plan: Some(_), .. }) = &table.kind else { return None };
    let kind = Kind::Derived(Derived { plan: None, ..derived.clone() });
    let needs = table.needs.iter().copied().filter(|&id| id == table.schema).collect();
    let new = Relation { kind, needs, paused: false, ..Relation::clone(table) };
    Some((table.clone(), new))
}

fn given_up(stuck: SqlError) -> SqlError {
    SqlError::new(SqlState::WARNING, format!("output has been discarded, as {stuck}"))
}
