//! `PRINT`: a topic's records as they come, whatever their format.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, stream};
use weir_connectors::Schemas;
use weir_storage::log::{Fetched, Offset};
use weir_types::{Datum, Field, Result, Type, column};

use crate::database::Database;
use crate::database::topics::{Tap, check_not_internal};
use crate::pull;
use crate::session::Session;
use crate::session::access::PRINTING;
use crate::session::cursor::Cursor;

const NAMES: [&str; 5] = ["rowtime", "key", "value", "partition", "offset"];
const TYPES: [Type; 5] = [Type::Int8, Type::Text, Type::Text, Type::Int4, Type::Int8];

pub fn printed_fields() -> Vec<Field> {
    NAMES.into_iter().zip(TYPES).map(|(name, ty)| Field::new(name, ty)).collect()
}

struct Printer {
    database: Arc<Database>,
    tap: Tap,
    fetched: VecDeque<Fetched>,
    positions: Vec<Offset>,
    /// When the statement began. Until they are reached, there are rows to come at once.
    ends: Vec<Offset>,
    interval: u64,
    seen: u64,
    announced_idle: bool,
}

impl Session {
    /// Gives the first record, and then one in every `interval`.
    pub(in crate::session) async fn print(
        &mut self,
        topic: &str,
        from_beginning: bool,
        interval: u64,
        limit: Option<u64>,
    ) -> Result<Cursor> {
        check_not_internal(topic)?;
        self.catch_up_unless_begun().await?;
        let (database, name) = (self.database.clone(), topic.to_owned());
        let bounds = async {
            let found = database
                .with_log(move |log| log.partitions(&name)?.map(|_| log.bounds(&name)).transpose());
            match found.await? {
                Some(bounds) => Ok(bounds),
                None => Err(database.missing_topic(topic, "SHOW TOPICS lists them all.").await),
            }
        };
        let bounds = self.link.wait(bounds).await?;
        let (starts, ends): (Vec<_>, Vec<_>) = bounds.iter().map(|it| (it.start, it.end)).unzip();
        let positions = if from_beginning { starts } else { ends.clone() };
        let printer = Printer {
            tap: Tap::new(database.clone(), topic.to_owned(), &positions),
            database,
            fetched: VecDeque::new(),
            positions,
            ends,
            interval,
            seen: 0,
            announced_idle: false,
        };
        let next = |mut printer: Printer| async { Ok(Some((printer.next().await?, printer))) };
        let batches = stream::try_unfold(printer, next).boxed();
        let role = self.current_role();
        let batches = self.while_allowed(batches, move |now| now.check_superuser(role, PRINTING));
        let limit = limit.map(|limit| limit as usize);
        Ok(Cursor::new("PRINT", printed_fields(), pull::slice(batches, 0, limit), true))
    }
}

impl Printer {
    /// An empty batch says that there is nothing more for now.
    async fn next(&mut self) -> Result<RecordBatch> {
        loop {
            while let Some(records) = self.fetched.pop_front() {
                let rows = self.rows(&records);
                if !rows.is_empty() {
                    self.announced_idle = false;
                    return Ok(column::batch_of_rows(&TYPES, &rows));
                }
            }
            let caught_up = self.positions.iter().zip(&self.ends).all(|(at, end)| at >= end);
            if caught_up && !std::mem::replace(&mut self.announced_idle, true) {
                return Ok(column::batch_of_rows::<[Datum; 0]>(&TYPES, &[]));
            }
            let batches = self.tap.poll().await?;
            let fetch = move |schemas: &Schemas| {
                schemas.fetch_to_show(&batches);
                Ok(batches)
            };
            self.fetched = self.database.with_schemas(fetch).await?.into();
        }
    }

    fn rows(&mut self, records: &Fetched) -> Vec<[Datum; 5]> {
        self.positions[records.partition as usize] = records.next;
        let (mut rows, schemas) = (Vec::new(), &self.database.schemas);
        for message in records.iter() {
            if self.seen.is_multiple_of(self.interval) {
                rows.push([
                    (message.timestamp >= 0).then_some(message.timestamp).into(),
                    message.key.map(|bytes| schemas.show(bytes)).into(),
                    message.value.map(|bytes| schemas.show(bytes)).into(),
                    Datum::Int4(records.partition as i32),
                    message.offset.into(),
                ]);
            }
            self.seen += 1;
        }
        rows
    }
}
