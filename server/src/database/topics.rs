//! Finding, making and following the topics that statements name.

use std::sync::Arc;
use std::time::Duration;

use weir_planner::bind::WantedTopic;
use weir_storage::Log;
use weir_storage::log::{Fetched, Offset, Reader, Retention, TopicSpec};
use weir_types::{Result, SqlError, SqlState};

use super::Database;

pub(super) const POLL: Duration = Duration::from_millis(200);

pub fn check_not_internal(topic: &str) -> Result<()> {
    match topic.starts_with("_weir-") {
        true => Err(SqlError::new(
            SqlState::INSUFFICIENT_PRIVILEGE,
            format!("topic \"{topic}\" is internal to Weir"),
        )),
        false => Ok(()),
    }
}

/// By custom, such a topic is Kafka's own or some tool's.
pub fn is_hidden(topic: &str) -> bool {
    topic.starts_with('_')
}

/// For how many milliseconds records are kept, or -1 for ever; `None` if the log doesn't say.
pub fn retention_ms(retention: Retention) -> Option<i64> {
    match retention {
        Retention::Default => None,
        Retention::Compacted | Retention::Forever => Some(-1),
        Retention::For { millis, .. } => Some(millis),
    }
}

impl Database {
    pub async fn describe_topic(&self, topic: &str) -> Result<Option<TopicSpec>> {
        let topic = topic.to_owned();
        self.with_log(move |log| log.describe(&topic)).await
    }

    /// Fails if the topic exists, and is not as it is wanted.
    pub(super) async fn has_topic(&self, wanted: &WantedTopic) -> Result<bool> {
        check_not_internal(&wanted.name)?;
        match self.describe_topic(&wanted.name).await? {
            Some(found) => check_agreement(wanted, &found).map(|()| true),
            None => Ok(false),
        }
    }

    pub(super) async fn ensure_topic(&self, wanted: &WantedTopic) -> Result<()> {
        if self.has_topic(wanted).await? {
            return Ok(());
        }
        let model = match &wanted.like {
            Some(like) => self.describe_topic(like).await?,
            None => None,
        };
        let fallback = (wanted.is_output || self.embedded).then_some(1);
        let Some(partitions) = wanted.partitions.or(model.map(|it| it.partitions)).or(fallback)
        else {
            let advice = "To create it, give the partitions option.";
            return Err(self.missing_topic(&wanted.name, advice).await);
        };
        let retention = match (wanted.retention_ms, model.map(|model| model.retention)) {
            (Some(millis), _) => Retention::For { millis, compacted: wanted.compacted },
            // A table's rows must outlive the records that they were computed from.
            _ if wanted.compacted => Retention::Compacted,
            (None, Some(Retention::For { millis, .. })) => {
                Retention::For { millis, compacted: false }
            }
            _ => Retention::Default,
        };
        let replicas = wanted.replicas.or(model.and_then(|model| model.replicas));
        let (name, spec) = (wanted.name.clone(), TopicSpec { partitions, replicas, retention });
        self.with_log(move |log| log.ensure_topic(&name, &spec)).await
    }

    pub async fn missing_topic(&self, topic: &str, advice: &str) -> SqlError {
        let similar = similar(topic, self.with_log(|log| log.topics()).await.unwrap_or_default());
        let hint = match similar.is_empty() {
            true => advice.to_owned(),
            false => format!("Similar topics: {}. {advice}", similar.join(", ")),
        };
        SqlError::new(SqlState::UNDEFINED_OBJECT, format!("topic \"{topic}\" does not exist"))
            .with_hint(hint)
    }
}

fn check_agreement(wanted: &WantedTopic, found: &TopicSpec) -> Result<()> {
    let settings = [
        ("partitions", wanted.partitions.map(i64::from), Some(i64::from(found.partitions))),
        ("replicas", wanted.replicas.map(i64::from), found.replicas.map(i64::from)),
        ("retention_ms", wanted.retention_ms, retention_ms(found.retention)),
    ];
    for (option, asked, found) in settings {
        if let Some((asked, found)) = asked.zip(found)
            && asked != found
        {
            let message =
                format!("topic \"{}\" exists, with {option} = {found}, not {asked}", wanted.name);
            return Err(SqlError::invalid_parameter(message)
                .with_hint(format!("Leave the {option} option out.")));
        }
    }
    Ok(())
}

/// The few topics that are named most like `wanted`.
fn similar(wanted: &str, mut topics: Vec<String>) -> Vec<String> {
    let likeness =
        |topic: &String| strsim::jaro_winkler(&wanted.to_lowercase(), &topic.to_lowercase());
    topics.retain(|topic| !is_hidden(topic) && (likeness(topic) > 0.8 || topic.contains(wanted)));
    topics.sort_by(|a, b| likeness(b).total_cmp(&likeness(a)));
    topics.truncate(5);
    topics
}

/// One statement's own reader of a topic, which connects when it is first polled.
pub struct Tap {
    database: Arc<Database>,
    topic: String,
    from: Vec<(u32, Offset)>,
    reader: Option<Box<dyn Reader>>,
}

impl Tap {
    pub fn new(database: Arc<Database>, topic: String, positions: &[Offset]) -> Self {
        Self { database, topic, from: (0..).zip(positions.iter().copied()).collect(), reader: None }
    }

    pub fn partitions(&self) -> usize {
        self.from.len()
    }

    /// Waits a moment for more records. It can't be used again after an error.
    pub async fn poll(&mut self) -> Result<Vec<Fetched>> {
        let (reader, topic, from) = (self.reader.take(), self.topic.clone(), self.from.clone());
        let poll = move |log: &dyn Log| {
            let mut reader = reader.map_or_else(|| log.reader(&topic, &from), Ok)?;
            reader.poll(POLL).map(|batches| (reader, batches))
        };
        let (reader, batches) = self.database.with_log(poll).await?;
        self.reader = Some(reader);
        Ok(batches)
    }
}

/// Closing a Kafka consumer blocks.
impl Drop for Tap {
    fn drop(&mut self) {
        if let Some(reader) = self.reader.take() {
            tokio::task::spawn_blocking(|| drop(reader));
        }
    }
}
