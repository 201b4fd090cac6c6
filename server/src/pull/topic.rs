//! Reads a stream's or a table's records, up to the positions that an epoch has reached.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use futures::{StreamExt, stream};
use weir_connectors::format::{Decoded, Decoder};
use weir_dataflow::storage_error;
use weir_planner::catalog::{Pseudo, Relation, RelationId};
use weir_storage::Error;
use weir_storage::log::{Fetched, Offset};
use weir_types::record::RecordSchema;
use weir_types::{Result, SqlError};

use super::{Batches, Reading, needs_order};
use crate::database::Database;
use crate::database::topics::Tap;

/// How long the broker may deliver nothing of what it is known to hold.
const PATIENCE: Duration = Duration::from_secs(15);

pub struct TopicCursor {
    database: Arc<Database>,
    source: RelationId,
    topic: String,
    schema: RecordSchema,
    decoder: Decoder,
    columns: Vec<usize>,
    /// Records with no value give rows too.
    keeps_tombstones: bool,
    /// For each partition, the next offset to give; `None` until the topic's start is known.
    positions: Option<Vec<Offset>>,
    tap: Option<Tap>,
    /// Records that have been read, and lie at or beyond their position.
    ahead: VecDeque<Fetched>,
}

pub fn scan(reading: &Reading, source: &Relation, columns: &[usize]) -> Result<Batches> {
    let cursor = TopicCursor::new(reading.database.clone(), source, columns, None)?;
    let ends = reading.at.progress.sources[&source.id].positions.clone();
    let next = |(mut cursor, ends): (TopicCursor, Vec<_>)| async {
        Ok(cursor.next(&ends).await?.map(|batch| (batch, (cursor, ends))))
    };
    Ok(stream::try_unfold((cursor, ends), next).boxed())
}

impl TopicCursor {
    /// From `positions`, or else from the start. The `columns` are numbered as a scan's are.
    pub fn new(
        database: Arc<Database>,
        source: &Relation,
        columns: &[usize],
        positions: Option<Vec<Offset>>,
    ) -> Result<Self> {
        let topic = source.topic().ok_or_else(|| SqlError::internal("records with no topic"))?;
        if columns.iter().any(|&at| matches!(Pseudo::at(at), Some(Pseudo::Clock | Pseudo::Arrival)))
        {
            return Err(needs_order());
        }
        Ok(Self {
            source: source.id,
            topic: topic.name.clone(),
            schema: topic.schema.clone(),
            decoder: Decoder::new(topic.whole_schema(), database.schemas.clone()),
            database,
            columns: columns.iter().map(|&at| topic.column(at)).collect(),
            keeps_tombstones: columns.contains(&Pseudo::Deleted.position()),
            positions,
            tap: None,
            ahead: VecDeque::new(),
        })
    }

    /// More rows from before `ends`, or `None` once there. As in a view, bad records are left out.
    pub async fn next(&mut self, ends: &[Offset]) -> Result<Option<RecordBatch>> {
        if self.positions.is_none() {
            let topic = self.topic.clone();
            let (bounds, at) = (
                self.database.with_log(move |log| log.bounds(&topic)).await?,
                self.database.hub.latest()?,
            );
            let source = at.progress.sources.get(&self.source).cloned().unwrap_or_default();
            self.positions = Some(
                (0..)
                    .zip(bounds)
                    .map(|(partition, bounds)| source.start(partition, bounds.start))
                    .collect(),
            );
        }
        let mut deadline = Instant::now() + PATIENCE;
        loop {
            let positions = self.positions.get_or_insert_default();
            positions.resize(positions.len().max(ends.len()), 0);
            let is_behind = |partition: u32| {
                ends.get(partition as usize).is_some_and(|&end| positions[partition as usize] < end)
            };
            if !(0..ends.len() as u32).any(is_behind) {
                return Ok(None);
            }
            if let Some(index) = self.ahead.iter().position(|records| is_behind(records.partition))
            {
                let mut records = std::mem::take(&mut self.ahead[index]);
                let partition = records.partition as usize;
                self.ahead[index] = records.split_off(ends[partition]);
                positions[partition] = positions[partition].max(records.next);
                if self.ahead[index].next <= records.next {
                    self.ahead.remove(index);
                }
                match Some(self.decode(&records)?).filter(|rows| rows.num_rows() > 0) {
                    None => deadline = Instant::now() + PATIENCE,
                    rows => return Ok(rows),
                }
                continue;
            }
            if Instant::now() > deadline {
                return Err(storage_error(Error::Unavailable(format!(
                    "reading topic \"{}\" timed out",
                    self.topic
                ))));
            }
            self.fetch().await?;
        }
    }

    fn decode(&mut self, records: &Fetched) -> Result<RecordBatch> {
        let Decoded { rows, tombstones, .. } = self.decoder.decode(records, &self.columns);
        if self.keeps_tombstones || !tombstones.contains(&true) {
            return Ok(rows);
        }
        let valued: Vec<bool> = tombstones.into_iter().map(|deleted| !deleted).collect();
        Ok(filter_record_batch(&rows, &BooleanArray::from(valued))?)
    }

    async fn fetch(&mut self) -> Result<()> {
        let positions = self.positions.as_deref().unwrap_or_default();
        let tap = match self.tap.take().filter(|tap| tap.partitions() == positions.len()) {
            Some(tap) => tap,
            None => {
                self.ahead.clear();
                Tap::new(self.database.clone(), self.topic.clone(), positions)
            }
        };
        for records in self.tap.insert(tap).poll().await? {
            self.ahead.push_back(self.database.fetch_schemas(&self.schema, records).await?);
        }
        Ok(())
    }
}
