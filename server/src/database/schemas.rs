//! What statements need to know of a topic's records: their columns, and the schemas to write with.

use std::ops::Range;
use std::time::{Duration, Instant};

use weir_connectors::Schemas;
use weir_connectors::format::{Encoder, sampled_columns};
use weir_planner::bind::Definition;
use weir_planner::catalog::{Kind, Purpose, Topic};
use weir_storage::Log;
use weir_storage::log::{Fetched, Offset};
use weir_types::record::{Format, RecordSchema, Side};
use weir_types::{Field, Result, SqlError, SqlState};

use super::Database;
use super::topics::POLL;

const SAMPLE_RECORDS: usize = 1000;
const SAMPLE_BYTES: usize = 64 << 20;
const SAMPLE_TIME: Duration = Duration::from_secs(10);

/// Keys and values. A null key is empty.
type Sample = Vec<(Vec<u8>, Vec<u8>)>;

fn has_schemas(schema: &RecordSchema) -> bool {
    Side::BOTH.into_iter().any(|side| schema.has(side) && schema.format(side).language().is_some())
}

/// The records with a value in these ranges of the partitions, as many as come in time.
fn read(log: &dyn Log, topic: &str, ranges: &[Range<Offset>]) -> weir_storage::Result<Sample> {
    let mut unread = ranges.to_vec();
    let from: Vec<_> =
        (0..).zip(ranges).filter(|it| !it.1.is_empty()).map(|(at, it)| (at, it.start)).collect();
    if from.is_empty() {
        return Ok(Vec::new());
    }
    let (mut reader, deadline) = (log.reader(topic, &from)?, Instant::now() + SAMPLE_TIME);
    let (mut sample, mut bytes) = (Vec::new(), 0);
    while unread.iter().any(|it| !it.is_empty())
        && bytes < SAMPLE_BYTES
        && Instant::now() < deadline
    {
        for records in reader.poll(POLL)? {
            let Some(range) = unread.get_mut(records.partition as usize) else { continue };
            for message in records.iter().filter(|message| range.contains(&message.offset)) {
                let (key, Some(value)) = (message.key.unwrap_or_default(), message.value) else {
                    continue;
                };
                bytes += key.len() + value.len();
                sample.push((key.to_vec(), value.to_vec()));
            }
            range.start = records.next;
        }
    }
    Ok(sample)
}

/// Each partition's share of the latest records or, if those are all tombstones, of the first.
fn sample(log: &dyn Log, topic: &str) -> weir_storage::Result<Sample> {
    let bounds = log.bounds(topic)?;
    let filled = bounds.iter().filter(|range| !range.is_empty()).count();
    // A transaction's marker takes an offset too.
    let share = SAMPLE_RECORDS.div_ceil(filled.max(1)).max(4) as Offset;
    let last: Vec<_> = bounds.iter().map(|it| it.start.max(it.end - share)..it.end).collect();
    let first: Vec<_> = bounds.iter().map(|it| it.start..it.end.min(it.start + share)).collect();
    match read(log, topic, &last)? {
        sample if sample.is_empty() && first != last => read(log, topic, &first),
        sample => Ok(sample),
    }
}

impl Database {
    /// Runs a call that may block on the registry off the connections' threads.
    pub async fn with_schemas<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Schemas) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let schemas = self.schemas.clone();
        tokio::task::spawn_blocking(move || call(&schemas)).await.map_err(SqlError::internal)?
    }

    /// Gives the records back once their schemas have been fetched.
    pub async fn fetch_schemas(&self, schema: &RecordSchema, records: Fetched) -> Result<Fetched> {
        if !has_schemas(schema) {
            return Ok(records);
        }
        let (schemas, schema) = (self.schemas.clone(), schema.clone());
        self.with_log(move |_| schemas.fetch(&schema, &records).map(|()| records)).await
    }

    /// The key's and the value's columns, of those `sides` and perhaps of the other.
    pub async fn infer(
        &self,
        topic: &str,
        schema: &RecordSchema,
        sides: &[Side],
    ) -> Result<(Vec<Field>, Vec<Field>)> {
        let is_sampled = |side: &Side| schema.format(*side).language().is_none();
        let (mut key, mut value) = match sides.iter().any(is_sampled) {
            true => self.infer_from_records(topic, schema).await?,
            false => Default::default(),
        };
        // A key that is no Debezium object can't be read as these columns.
        if schema.key_format != Format::DebeziumJson {
            value.splice(0..0, std::mem::take(&mut key));
        }
        for &side in sides.iter().filter(|side| !is_sampled(side)) {
            let (topic, schema) = (topic.to_owned(), schema.clone());
            let columns =
                self.with_schemas(move |schemas| schemas.infer(&topic, &schema, side)).await?;
            *(if side == Side::Key { &mut key } else { &mut value }) = columns;
        }
        Ok((key, value))
    }

    async fn infer_from_records(
        &self,
        topic: &str,
        schema: &RecordSchema,
    ) -> Result<(Vec<Field>, Vec<Field>)> {
        let advice = "Declare the columns, or produce a record first.";
        if self.describe_topic(topic).await?.is_none() {
            return Err(self
                .missing_topic(topic, "Columns can be inferred only from records.")
                .await);
        }
        let (name, schema) = (topic.to_owned(), schema.clone());
        let infer = move |log: &dyn Log| {
            let sample = sample(log, &name)?;
            let records: Vec<_> =
                sample.iter().map(|(key, value)| (&key[..], &value[..])).collect();
            Ok((!records.is_empty()).then(|| sampled_columns(&schema, &records)))
        };
        self.with_log(infer).await?.unwrap_or_else(|| {
            let message =
                format!("cannot infer columns: topic \"{topic}\" has no records with a value");
            Err(SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                .with_hint(advice))
        })
    }

    /// Checks a new source against its topic's schemas, or gives a new query's sink its own.
    pub async fn settle_schemas(&self, definition: &mut Definition) -> Result<()> {
        let Definition { relation, companions, topic: wanted, .. } = definition;
        let source = relation.topic().filter(|topic| has_schemas(&topic.schema)).cloned();
        let output = [relation].into_iter().chain(companions).find_map(|it| match &mut it.kind {
            Kind::Query(query) => Some((query.purpose, query.sink.as_mut()?)),
            _ => None,
        });
        match (output, source) {
            (Some((purpose, sink)), _) if has_schemas(&sink.schema) => {
                // A statement that its topic will refuse must register nothing.
                if let Some(wanted) = wanted {
                    self.has_topic(wanted).await?;
                }
                let (topic, mut schema) = (sink.topic.clone(), sink.schema.clone());
                let settle = move |schemas: &Schemas| {
                    match purpose {
                        Purpose::Inserts(_) => schemas.settle_insert(&topic, &mut schema, true)?,
                        _ => schemas.settle_output(&topic, &mut schema)?,
                    }
                    Ok(schema)
                };
                sink.schema = self.with_schemas(settle).await?;
                Ok(())
            }
            (None, Some(topic)) => {
                self.with_schemas(move |schemas| schemas.check_source(&topic.name, &topic.schema))
                    .await
            }
            _ => Ok(()),
        }
    }

    /// What one statement writes a source's records with.
    pub async fn encoder(&self, topic: &Topic) -> Result<Encoder> {
        let mut schema = topic.whole_schema();
        if !has_schemas(&schema) {
            return Encoder::new(schema);
        }
        let name = topic.name.clone();
        let make = move |schemas: &Schemas| {
            schemas.settle_insert(&name, &mut schema, false)?;
            Encoder::new(schema)
        };
        self.with_schemas(make).await
    }
}
