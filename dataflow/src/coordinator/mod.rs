//! The thread that cuts all input into epochs.
//!
//! Records, writes and DDL pass through it in one order, so an epoch's source positions, catalog
//! and state always agree. It closes an epoch only once the one before has committed, which makes
//! epochs grow by themselves when commits are slow.

mod epoch;
mod pace;
mod registry;
mod sources;

pub use registry::Registry;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, at, bounded, never, select_biased};
use itertools::Itertools;
use weir_connectors::Feed;
use weir_planner::catalog::{Kind, Relation, RelationId};
use weir_storage::Log;
use weir_storage::log::Offset;
use weir_types::{SqlError, SqlState};

use self::pace::{Lag, Pace};
use self::sources::{Delivery, FeedId};
use crate::Request;
use crate::committer::{Commit, Event};
use crate::halt::Halt;
use crate::operator::Result;
use crate::worker::{Command, Workers};

/// How many batches of records may wait for the coordinator.
const DELIVERIES: usize = 8;

pub type Reply = Box<dyn FnOnce(weir_types::Result<Vec<Arc<Relation>>>) + Send>;

/// `None` asks the coordinator to stop.
pub type Letter = Option<(Request, Reply)>;

pub struct Coordinator {
    inbox: Receiver<Letter>,
    /// What was taken from the inbox while an epoch settled.
    deferred: VecDeque<Letter>,
    registry: Registry,
    log: Arc<dyn Log>,
    workers: Workers,
    commits: Sender<Commit>,
    epoch_bytes: usize,
    /// The views that read each relation.
    readers: BTreeMap<RelationId, Vec<RelationId>>,
    halts: BTreeMap<RelationId, Halt>,
    feeds: BTreeMap<FeedId, (Feed, Lag)>,
    deliveries: (Sender<Delivery>, Receiver<Delivery>),
    /// Spreads work that any worker can do.
    turn: usize,
    /// The views that may have more of a table or view to read.
    scanning: BTreeSet<RelationId>,
    /// When views need an epoch by the clock, in microseconds since 1970.
    wakes: BTreeMap<RelationId, i64>,
    committing: bool,
    /// The open epoch.
    pace: Pace,
    touched: BTreeSet<RelationId>,
    /// A new relation. It ends its epoch and starts to run in the next, so that it commits, and
    /// can be dropped, however much work it has.
    created: Option<Arc<Relation>>,
    acknowledgements: Vec<Box<dyn FnOnce() + Send>>,
}

impl Coordinator {
    pub fn new(
        registry: Registry,
        log: Arc<dyn Log>,
        workers: Workers,
        inbox: Receiver<Letter>,
        commits: Sender<Commit>,
        epoch_bytes: usize,
    ) -> Result<Self> {
        let (deferred, readers, halts, feeds, scanning, pace, touched, acknowledgements) =
            Default::default();
        let (catalog, deliveries) = (registry.catalog.clone(), bounded(DELIVERIES));
        let mut coordinator = Self {
            inbox,
            deferred,
            registry,
            log,
            workers,
            commits,
            epoch_bytes,
            readers,
            halts,
            feeds,
            deliveries,
            turn: 0,
            scanning,
            wakes: BTreeMap::new(),
            committing: false,
            pace,
            touched,
            created: None,
            acknowledgements,
        };
        catalog.iter().try_for_each(|relation| coordinator.install(relation))?;
        for leftover in catalog.iter().filter(|relation| relation.temporary) {
            coordinator.remove(leftover)?;
            coordinator.pace.due_by(Instant::now());
        }
        Ok(coordinator)
    }

    /// Runs until it is asked to stop, or the committer has.
    pub fn run(mut self, events: &Receiver<Event>) -> Result<()> {
        loop {
            let now = Instant::now();
            let ended = self.created.is_some();
            let full = ended || self.pace.bytes >= self.epoch_bytes;
            if let Some(letter) = self.deferred.pop_front_if(|_| !ended) {
                let Some((request, reply)) = letter else { return self.stop(events) };
                self.request(request, reply)?;
                continue;
            }
            if !self.committing && (full || self.pace.is_overdue(now)) {
                self.close()?;
                continue;
            }
            let deliveries = if full { never() } else { self.deliveries.1.clone() };
            let quiet = self
                .pace
                .closes_at(now)
                .or_else(|| self.alarm())
                .filter(|_| !self.committing)
                .map_or(never(), at);
            select_biased! {
                recv(events) -> event => match event {
                    Ok(Event::Committed) => {
                        self.committing = false;
                        self.workers.broadcast(|| Command::Release)?;
                    }
                    Ok(Event::WantsEpoch) => self.pace.due_by(now + pace::BACKLOG_DELAY),
                    Err(_) => return Ok(()),
                },
                recv(if ended { never() } else { self.inbox.clone() }) -> letter => {
                    self.deferred.push_back(letter.unwrap_or(None));
                }
                recv(deliveries) -> delivery => self.deliver(delivery?)?,
                recv(quiet) -> _ => self.close()?,
            }
        }
    }

    fn stop(mut self, events: &Receiver<Event>) -> Result<()> {
        self.feeds.clear();
        let settled =
            !self.committing || events.iter().any(|event| matches!(event, Event::Committed));
        if settled && (self.registry.has_changed() || !self.touched.is_empty()) {
            self.close()
        } else {
            Ok(())
        }
    }

    fn request(&mut self, request: Request, reply: Reply) -> Result<()> {
        let relations = match self.check(&request) {
            Ok(relations) => relations,
            Err(refusal) => {
                reply(Err(refusal));
                return Ok(());
            }
        };
        let relations = match request {
            Request::Create { relation, topic_id, bounds } => {
                vec![self.create(*relation, topic_id, &bounds)]
            }
            Request::Drop { .. } => relations
                .iter()
                .try_for_each(|relation| self.remove(relation))
                .map(|()| relations)?,
            Request::Replace(view) => vec![self.registry.replace(*view)],
            Request::Write { changes, .. } => {
                for (table, changes) in changes {
                    self.touched.insert(table);
                    self.turn += 1;
                    self.workers.send(self.turn, Command::Write(table, changes))?;
                }
                relations
            }
        };
        self.acknowledgements.push(Box::new(|| reply(Ok(relations))));
        self.pace.due_by(Instant::now());
        Ok(())
    }

    /// Checks a request against the catalog as it is now, which may not be the one that it was
    /// planned with. Returns what a `DROP` would remove.
    fn check(&self, request: &Request) -> weir_types::Result<Vec<Arc<Relation>>> {
        let catalog = &self.registry.catalog;
        let needed = match request {
            Request::Create { relation, .. } if relation.temporary => relation.needs.clone(),
            Request::Create { relation, .. } => {
                catalog.check_name_is_free(&relation.name).map(|()| relation.needs.clone())?
            }
            Request::Replace(view) => [&view.needs[..], &[view.id]].concat(),
            Request::Drop { ids, .. } => ids.clone(),
            Request::Write { changes, .. } => changes.iter().map(|write| write.0).dedup().collect(),
        };
        if needed.iter().any(|&id| catalog.get(id).is_none()) {
            return Err(SqlError::new(
                SqlState::UNDEFINED_TABLE,
                "a relation that this statement uses has just been dropped",
            ));
        }
        match request {
            Request::Drop { ids, cascade } => return catalog.to_drop(ids, *cascade),
            Request::Replace(view) => catalog.check_replacement(view)?,
            Request::Write { checked, .. } => {
                let mut indexes = needed.iter().flat_map(|&table| catalog.indexes(table));
                if let Some((new, _)) = indexes
                    .find(|(relation, index)| index.unique && !checked.contains(&relation.id))
                {
                    let message =
                        format!("unique index \"{}\" was created during the transaction", new.name);
                    return Err(SqlError::new(SqlState::SERIALIZATION_FAILURE, message)
                        .with_hint("Run the transaction again."));
                }
            }
            Request::Create { .. } => {}
        }
        Ok(Vec::new())
    }

    fn create(
        &mut self,
        relation: Relation,
        topic_id: Option<u128>,
        bounds: &BTreeMap<String, Vec<Range<Offset>>>,
    ) -> Arc<Relation> {
        let (relation, catalog) = (self.registry.insert(relation), self.registry.catalog.clone());
        let bounds_of = |relation: &Relation| {
            relation.topic().and_then(|topic| bounds.get(&topic.name)).into_iter().flatten()
        };
        match relation.kind {
            // Nothing reads a new stream yet, and each view will read it from the start by itself.
            Kind::Stream(_) => {
                self.registry.source(relation.id).positions =
                    bounds_of(&relation).map(|bounds| bounds.end).collect()
            }
            Kind::TopicTable(_) => {
                self.registry.source(relation.id).positions =
                    bounds_of(&relation).map(|bounds| bounds.start).collect()
            }
            Kind::MaterializedView(_) | Kind::Index(_) => {
                let mut cursors = BTreeMap::new();
                for stream in relation
                    .inputs()
                    .into_iter()
                    .filter_map(|id| catalog.get(id))
                    .filter(|input| matches!(input.kind, Kind::Stream(_)))
                {
                    let shared = &self.registry.progress.sources[&stream.id];
                    let behind = (0..)
                        .zip(bounds_of(stream))
                        .filter(|(partition, bounds)| bounds.start < shared.position(*partition));
                    cursors.extend(
                        behind.map(|(partition, bounds)| ((stream.id, partition), bounds.start)),
                    );
                }
                self.registry.backfill(relation.id).cursors = cursors;
            }
            Kind::Table | Kind::View(_) | Kind::System(_) => {}
        }
        if let Some(topic_id) = topic_id {
            self.registry.source(relation.id).topic_id = topic_id;
        }
        self.created.insert(relation).clone()
    }

    fn install(&mut self, relation: &Arc<Relation>) -> Result<()> {
        let halt = self.halts.entry(relation.id).or_default();
        self.workers.broadcast(|| Command::Install(relation.clone(), halt.clone()))?;
        for input in relation.inputs() {
            self.readers.entry(input).or_default().push(relation.id);
        }
        if let Some(backfill) = self.registry.progress.backfills.get(&relation.id) {
            if let Some(why) = &backfill.stopped {
                halt.set(why);
                return Ok(());
            }
            self.scanning.insert(relation.id);
            self.pace.due_by(Instant::now());
        }
        self.wakes.extend(relation.follows_clock().then_some((relation.id, 0)));
        self.start_feeds(relation.id)
    }

    fn remove(&mut self, relation: &Relation) -> Result<()> {
        let id = relation.id;
        self.registry.remove(id);
        self.feeds.retain(|&(source, view), _| source != id && view != Some(id));
        self.halts.remove(&id).inspect(|halt| halt.set("it has been dropped"));
        self.readers.remove(&id);
        self.readers.values_mut().for_each(|readers| readers.retain(|&reader| reader != id));
        self.scanning.remove(&id);
        self.wakes.remove(&id);
        self.touched.remove(&id);
        self.workers.broadcast(|| Command::Drop(id))
    }
}
