//! What `CREATE` needs from the log before the engine can take it.

use std::sync::Arc;
use std::time::Duration;

use weir_dataflow::Request;
use weir_planner::bind::Definition;
use weir_planner::catalog::{Catalog, Kind, Relation};
use weir_storage::log::Retention;
use weir_types::{Result, SqlError, SqlState};

use super::freshness::{Bounds, upstream};
use super::{Database, Goal};

/// A new relation, which is removed again unless it is kept.
pub struct Provisional {
    pub relation: Arc<Relation>,
    database: Option<Arc<Database>>,
}

impl Provisional {
    pub fn keep(mut self) {
        self.database = None;
    }

    fn removal(&self) -> Request {
        Request::Drop { ids: vec![self.relation.id], cascade: true }
    }

    /// Waits a while for the removal to commit. If the log is down, it commits when that is back.
    pub async fn remove(mut self, patience: Duration) {
        if let Some(database) = self.database.take() {
            let _ = tokio::time::timeout(patience, database.submit(self.removal(), None)).await;
        }
    }
}

impl Drop for Provisional {
    fn drop(&mut self) {
        if let Some(database) = &self.database {
            database.engine.submit(self.removal(), drop);
        }
    }
}

impl Database {
    /// Finds or makes a new relation's topic. Returns its id, and what it and the inputs' topics
    /// hold now.
    pub async fn prepare(
        &self,
        definition: &Definition,
        catalog: &Catalog,
    ) -> Result<(Option<u128>, Bounds)> {
        let (relation, mut topic_id) = (&definition.relation, None);
        if let Some(topic) = relation.topic() {
            let retention = if let Kind::TopicTable(_) = relation.kind {
                Retention::Compacted
            } else {
                Retention::Default
            };
            self.ensure_topic(topic.name.clone(), definition.partitions, retention).await?;
            let name = topic.name.clone();
            topic_id = Some(self.with_log(move |log| log.topic_id(&name)).await?);
        }
        let inputs = upstream(relation, catalog);
        Ok((topic_id, self.bounds(inputs.iter().map(|input| &**input).chain([relation])).await?))
    }

    /// Commits a new relation. Also returns what it takes to be up to date.
    pub async fn create(
        self: Arc<Self>,
        definition: Definition,
        (topic_id, bounds): (Option<u128>, Bounds),
    ) -> Result<(Provisional, Goal)> {
        let request = Request::Create {
            relation: Box::new(definition.relation),
            topic_id,
            bounds: bounds.clone(),
        };
        let relation = self.submit(request, None).await?.remove(0);
        let relations =
            [upstream(&relation, &self.hub.latest()?.catalog), vec![relation.clone()]].concat();
        Ok((Provisional { relation, database: Some(self) }, Goal::new(relations, bounds)))
    }

    async fn ensure_topic(
        &self,
        topic: String,
        asked: Option<u32>,
        retention: Retention,
    ) -> Result<()> {
        let name = topic.clone();
        match (
            self.with_log(move |log| log.partitions(&name)).await?,
            asked.or(self.embedded.then_some(1)),
        ) {
            (Some(found), _) if asked.is_some_and(|asked| asked != found) => {
                let error = SqlError::invalid_parameter(format!(
                    "topic \"{topic}\" exists, with {found} partitions"
                ));
                Err(error.with_hint("Leave the partitions option out."))
            }
            (Some(_), _) => Ok(()),
            (None, Some(partitions)) => {
                self.with_log(move |log| log.ensure_topic(&topic, partitions, retention)).await
            }
            (None, None) => {
                let error = SqlError::new(
                    SqlState::UNDEFINED_OBJECT,
                    format!("topic \"{topic}\" does not exist"),
                );
                let similar = similar(&topic, self.with_log(|log| log.topics()).await?);
                let similar = if similar.is_empty() {
                    String::new()
                } else {
                    format!("Similar topics: {}. ", similar.join(", "))
                };
                Err(error.with_hint(format!("{similar}To create it, give the partitions option.")))
            }
        }
    }
}

/// The few topics that are named most like `wanted`.
fn similar(wanted: &str, mut topics: Vec<String>) -> Vec<String> {
    let likeness =
        |topic: &String| strsim::jaro_winkler(&wanted.to_lowercase(), &topic.to_lowercase());
    topics.retain(|topic| {
        !topic.starts_with('_') && (likeness(topic) > 0.8 || topic.contains(wanted))
    });
    topics.sort_by(|a, b| likeness(b).total_cmp(&likeness(a)));
    topics.truncate(5);
    topics
}
