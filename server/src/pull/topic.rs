//! Reads a stream: its topic's records, up to the positions that an epoch has reached.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use futures::{StreamExt, stream};
use weir_connectors::format::Decoder;
use weir_dataflow::storage_error;
use weir_planner::catalog::Relation;
use weir_storage::Error;
use weir_storage::log::{Fetched, Offset, Reader};
use weir_types::Result;

use super::{Batches, Reading};
use crate::database::Database;

const POLL: Duration = Duration::from_millis(200);
/// How long the broker may deliver nothing of what it is known to hold.
const PATIENCE: Duration = Duration::from_secs(15);

pub struct TopicCursor {
    database: Arc<Database>,
    topic: String,
    decoder: Decoder,
    columns: Vec<usize>,
    /// For each partition, the next offset to give; `None` until the topic's start is known.
    positions: Option<Vec<Offset>>,
    /// With the number of partitions that it reads.
    reader: Option<(Box<dyn Reader>, usize)>,
    /// Records that have been read, and lie at or beyond their position.
    ahead: VecDeque<Fetched>,
}

pub fn scan(reading: &Reading, stream: Arc<Relation>, columns: Vec<usize>) -> Batches {
    let ends = reading.at.progress.sources[&stream.id].positions.clone();
    let cursor = TopicCursor::new(reading.database.clone(), &stream, columns, None);
    let next = |(mut cursor, ends): (TopicCursor, Vec<_>)| async {
        Ok(cursor.next(&ends).await?.map(|batch| (batch, (cursor, ends))))
    };
    stream::try_unfold((cursor, ends), next).boxed()
}

impl TopicCursor {
    /// From `positions`, or else from the start.
    pub fn new(
        database: Arc<Database>,
        stream: &Relation,
        columns: Vec<usize>,
        positions: Option<Vec<Offset>>,
    ) -> Self {
        let (topic, schema) =
            stream.topic().zip(stream.record_schema()).expect("a stream is on a topic");
        let decoder = Decoder::new(schema);
        Self {
            database,
            topic: topic.name.clone(),
            decoder,
            columns,
            positions,
            reader: None,
            ahead: VecDeque::new(),
        }
    }

    /// More rows from before `ends`, or `None` once there. As in a view, bad records are left out.
    pub async fn next(&mut self, ends: &[Offset]) -> Result<Option<RecordBatch>> {
        if self.positions.is_none() {
            let topic = self.topic.clone();
            self.positions = Some(
                self.database
                    .with_log(move |log| log.bounds(&topic))
                    .await?
                    .iter()
                    .map(|bounds| bounds.start)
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
                match Some(self.decoder.decode(&records, &self.columns).rows)
                    .filter(|rows| rows.num_rows() > 0)
                {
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

    async fn fetch(&mut self) -> Result<()> {
        let from: Vec<_> = (0..).zip(self.positions.iter().flatten().copied()).collect();
        let partitions = from.len();
        let reader =
            self.reader.take().filter(|reader| reader.1 == partitions).map(|reader| reader.0);
        if reader.is_none() {
            self.ahead.clear();
        }
        let topic = self.topic.clone();
        let poll = move |log: &dyn weir_storage::Log| {
            let mut reader = reader.map_or_else(|| log.reader(&topic, &from), Ok)?;
            reader.poll(POLL).map(|batches| (reader, batches))
        };
        let (reader, batches) = self.database.with_log(poll).await?;
        self.reader = Some((reader, partitions));
        self.ahead.extend(batches);
        Ok(())
    }
}

/// Closing a Kafka consumer blocks.
impl Drop for TopicCursor {
    fn drop(&mut self) {
        if let Some(reader) = self.reader.take() {
            tokio::task::spawn_blocking(|| drop(reader));
        }
    }
}
