//! `SUBSCRIBE`: a relation's present rows, then each committed epoch's changes.
//!
//! It is a stream of batches like any query's, which never ends by itself. An empty batch says
//! that there is nothing more for now, so that what has been sent can be flushed.

mod audience;

pub use audience::Audience;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use futures::{StreamExt, stream};
use tokio::time::{Instant, timeout, timeout_at};
use weir_dataflow::{Changes, Committed, Delta, Layout, Replay, storage_error};
use weir_planner::catalog::{Kind, Relation};
use weir_planner::parse::Subscribe;
use weir_storage::Epoch;
use weir_storage::log::Offset;
use weir_types::{Datum, Field, Result, SqlError, SqlState, Type, column};

use crate::database::{Backlog, Database, Provisional};
use crate::pull::{self, Batches, Scan, TopicCursor};

/// How often a progress row is repeated while nothing changes.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long `AFTER` waits for an epoch that another node has shown first.
const ARRIVAL: Duration = Duration::from_secs(5);

const RESUME: &str = "Resume on any node with SUBSCRIBE … AFTER the last epoch that came whole, if the \
                      view keeps history. Otherwise, subscribe anew.";

pub fn fields(relation: &Relation) -> Vec<Field> {
    ["weir_epoch", "weir_diff"]
        .map(|name| Field::new(name, Type::Int8))
        .into_iter()
        .chain(relation.columns.clone())
        .collect()
}

/// One epoch's changes, as far as they have yet to be decoded.
#[derive(Default)]
pub struct Unread {
    deltas: Arc<Vec<Delta>>,
    /// Which worker's are being given, and how many of those have been.
    worker: usize,
    given: usize,
}

impl Unread {
    pub fn new(deltas: Arc<Vec<Delta>>) -> Self {
        Self { deltas, worker: 0, given: 0 }
    }

    /// The next batch, which is never empty.
    pub fn decode(&mut self, layout: &Layout, columns: &[usize]) -> Result<Option<Changes>> {
        while let Some(delta) = self.deltas.get(self.worker) {
            if self.given < delta.len() {
                let changes =
                    delta.decode(&mut self.given, &mut layout.decoder(columns), |_, _| true);
                return changes.map(Some).map_err(storage_error);
            }
            (self.worker, self.given) = (self.worker + 1, 0);
        }
        Ok(None)
    }
}

/// What is left to give of the current epoch.
enum Unsent {
    Snapshot(Box<Scan>),
    Changes(Unread),
    /// A stream's records, up to these positions.
    Records(Vec<Offset>),
}

struct Subscription {
    database: Arc<Database>,
    relation: Arc<Relation>,
    audience: Arc<Audience>,
    backlog: Arc<Backlog>,
    /// For a stream, whose records are read from its topic.
    topic: Option<TopicCursor>,
    /// The epochs between `AFTER` and the backlog.
    replay: Option<Replay>,
    _temporary: Option<Provisional>,
    epoch: Epoch,
    unsent: Option<Unsent>,
    /// How far a stream has been given.
    positions: Vec<Offset>,
    /// When the next progress row is due, if they are wanted.
    heartbeat: Option<Instant>,
    announced_idle: bool,
    /// The empty batch.
    nothing: RecordBatch,
}

/// A `temporary` view is dropped with the subscription.
pub async fn subscribe(
    database: &Arc<Database>,
    relation: Arc<Relation>,
    options: &Subscribe,
    temporary: Option<Provisional>,
) -> Result<(Batches, Arc<Audience>)> {
    if let Some(after) = options.after.filter(|_| database.is_peer || database.is_replica) {
        let arrival = database.hub.until(|now| Ok((now.snapshot.epoch >= after).then_some(())));
        timeout(ARRIVAL, arrival).await.unwrap_or(Ok(()))?;
    }
    let (at, backlog) = database.subscribe(&relation, 0).await?;
    // If it has been rebuilt since it was bound, its rows are elsewhere.
    let rebuilt = at.catalog.get(relation.id).filter(|now| now.storage != relation.storage);
    let relation = rebuilt.cloned().unwrap_or(relation);
    pull::check_populated(&relation, &at)?;
    let replay = options.after.map(|epoch| replay(&relation, epoch, &at)).transpose()?;
    let (layout, positions) = (Layout::rows(&relation), stream_positions(&relation, &at));
    let (topic, unsent) = match &positions {
        Some(ends) => {
            let cursor = TopicCursor::new(
                database.clone(),
                &relation,
                &layout.all_columns(),
                (!options.snapshot).then(|| ends.clone()),
            )?;
            (Some(cursor), Some(Unsent::Records(ends.clone())))
        }
        None => {
            let scan = || {
                Box::new(Scan::new(
                    at.snapshot.clone(),
                    layout.clone(),
                    &layout.all_columns(),
                    None,
                    None,
                ))
            };
            (None, options.snapshot.then(scan).map(Unsent::Snapshot))
        }
    };
    let audience = Audience::join(&relation, database.backlog_bytes);
    let no_rows = column::batch_of_rows::<[Datum; 0]>(&relation.types(), &[]);
    let subscription = Subscription {
        database: database.clone(),
        relation,
        audience: audience.clone(),
        backlog,
        topic,
        replay,
        _temporary: temporary,
        epoch: options.after.unwrap_or(at.snapshot.epoch),
        unsent,
        positions: positions.unwrap_or_default(),
        heartbeat: options.progress.then(Instant::now),
        announced_idle: false,
        nothing: label(0, Changes::inserts(no_rows)),
    };
    let next = |mut subscription: Subscription| async {
        Ok(Some((subscription.next().await.map_err(resumable)?, subscription)))
    };
    let batches = stream::try_unfold(subscription, next).boxed();
    let batches = match options.limit {
        Some(limit) => pull::slice(batches, 0, Some(limit as usize)),
        None => batches,
    };
    Ok((batches, audience))
}

fn resumable(error: SqlError) -> SqlError {
    if error.code == SqlState::SERIALIZATION_FAILURE { error.with_hint(RESUME) } else { error }
}

fn replay(view: &Relation, after: Epoch, at: &Committed) -> Result<Replay> {
    let refusal = |message: String, hint| {
        SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message).with_hint(hint)
    };
    if view.history.is_none() {
        let hint = "AFTER needs a materialized view that was made WITH (history = '1 hour').";
        return Err(refusal(format!("\"{}\" keeps no history", view.name), hint));
    }
    if after > at.snapshot.epoch {
        return Err(SqlError::invalid_parameter(format!("epoch {after} is yet to come")));
    }
    let replay = Replay::after(after, view.id, &at.snapshot).map_err(storage_error)?;
    replay.filter(|_| after >= view.created).ok_or_else(|| {
        refusal(
            format!("the history of \"{}\" does not reach back to epoch {after}", view.name),
            "Subscribe anew, with the snapshot.",
        )
    })
}

fn stream_positions(relation: &Relation, at: &Committed) -> Option<Vec<Offset>> {
    let source =
        at.progress.sources.get(&relation.id).filter(|_| matches!(relation.kind, Kind::Stream(_)));
    source.map(|source| source.positions.clone())
}

impl Subscription {
    async fn next(&mut self) -> Result<RecordBatch> {
        loop {
            if self.unsent.is_some() {
                self.announced_idle = false;
                if let Some(batch) = self.more().await? {
                    return Ok(batch);
                }
                self.unsent = None;
                self.audience.forget_what_is_read();
                if self.heartbeat.is_some() {
                    return Ok(self.progress());
                }
            }
            if self.advance()? {
                continue;
            }
            if self.heartbeat.is_some_and(|due| due <= Instant::now()) {
                return Ok(self.progress());
            }
            if !std::mem::replace(&mut self.announced_idle, true) {
                return Ok(self.nothing.clone());
            }
            match self.heartbeat {
                Some(due) => timeout_at(due, self.changed()).await.unwrap_or(Ok(()))?,
                None => self.changed().await?,
            }
        }
    }

    /// Moves to the next epoch that has changes. If there is none, moves to the latest.
    fn advance(&mut self) -> Result<bool> {
        if let Some(replay) = &mut self.replay
            && let Some((epoch, chunks)) = replay.next_epoch().map_err(storage_error)?
        {
            let deltas = chunks
                .iter()
                .map(|chunk| Delta::from_chunk(chunk))
                .collect::<weir_storage::Result<_>>()
                .map_err(storage_error)?;
            (self.epoch, self.unsent) =
                (epoch, Some(Unsent::Changes(Unread::new(Arc::new(deltas)))));
            return Ok(true);
        }
        self.replay = None;
        // Read first: an epoch's changes are queued before it becomes the latest.
        let latest = self.database.hub.latest();
        if let Some((epoch, deltas)) = self.backlog.pop()? {
            (self.epoch, self.unsent) = (epoch, Some(Unsent::Changes(Unread::new(deltas))));
            return Ok(true);
        }
        let latest = latest?;
        self.epoch = self.epoch.max(latest.snapshot.epoch);
        if let Some(ends) =
            stream_positions(&self.relation, &latest).filter(|ends| *ends != self.positions)
        {
            (self.positions, self.unsent) = (ends.clone(), Some(Unsent::Records(ends)));
        }
        Ok(self.unsent.is_some())
    }

    fn changed(&self) -> impl Future<Output = Result<()>> + use<> {
        let (hub, backlog, epoch, follows_topic) =
            (self.database.hub.clone(), self.backlog.clone(), self.epoch, self.topic.is_some());
        async move {
            tokio::select! {
                () = backlog.grown.notified() => Ok(()),
                later = hub.until(|now| Ok((now.snapshot.epoch > epoch).then_some(()))), if follows_topic => later,
            }
        }
    }

    async fn more(&mut self) -> Result<Option<RecordBatch>> {
        let changes = match (&mut self.unsent, &mut self.topic) {
            (Some(Unsent::Snapshot(scan)), _) => scan.next()?,
            (Some(Unsent::Records(ends)), Some(topic)) => {
                topic.next(ends).await?.map(Changes::inserts)
            }
            (Some(Unsent::Changes(unread)), _) => return self.audience.decode(unread, self.epoch),
            _ => None,
        };
        Ok(changes.map(|changes| label(self.epoch, changes)))
    }

    fn progress(&mut self) -> RecordBatch {
        (self.heartbeat, self.announced_idle) = (Some(Instant::now() + HEARTBEAT), false);
        let types = self.relation.types();
        let rows = column::batch_of_rows(&types, &[vec![Datum::Null; types.len()]]);
        label(self.epoch, Changes { rows, weights: vec![0] })
    }
}

fn label(epoch: Epoch, Changes { rows, weights }: Changes) -> RecordBatch {
    let labels = [vec![epoch as i64; weights.len()], weights]
        .map(|values| Arc::new(Int64Array::from(values)) as ArrayRef);
    column::batch([&labels, rows.columns()].concat(), rows.num_rows())
}
