//! The thread that cuts all input into epochs.
//!
//! Records, writes and DDL pass through it in one order, so an epoch's source positions, catalog
//! and state always agree. It closes an epoch only once the one before has committed, which makes
//! epochs grow by themselves when commits are slow.

mod pace;
mod registry;
mod sources;

pub use registry::Registry;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, at, bounded, never, select_biased};
use weir_connectors::Feed;
use weir_planner::catalog::{Kind, Relation, RelationId};
use weir_storage::Log;
use weir_storage::log::Offset;
use weir_types::{SqlError, SqlState};

use self::pace::{Lag, Pace};
use self::sources::{Delivery, FeedId};
use crate::committer::{Commit, Event};
use crate::operator::Result;
use crate::worker::{Close, Command, Workers};
use crate::{BATCH_ROWS, Request};

/// How many batches of records may wait for the coordinator.
const DELIVERIES: usize = 8;

pub type Reply = Box<dyn FnOnce(weir_types::Result<Vec<Arc<Relation>>>) + Send>;

pub struct Coordinator {
    registry: Registry,
    log: Arc<dyn Log>,
    workers: Workers,
    commits: Sender<Commit>,
    epoch_bytes: usize,
    /// The views that read each relation.
    readers: BTreeMap<RelationId, Vec<RelationId>>,
    feeds: BTreeMap<FeedId, (Feed, Lag)>,
    deliveries: (Sender<Delivery>, Receiver<Delivery>),
    /// Spreads work that any worker can do.
    turn: usize,
    /// The views that may have more of a table or view to read.
    scanning: BTreeSet<RelationId>,
    committing: bool,
    /// The open epoch.
    pace: Pace,
    touched: BTreeSet<RelationId>,
    acknowledgements: Vec<Box<dyn FnOnce() + Send>>,
}

impl Coordinator {
    pub fn new(
        registry: Registry,
        log: Arc<dyn Log>,
        workers: Workers,
        commits: Sender<Commit>,
        epoch_bytes: usize,
    ) -> Result<Self> {
        let (readers, feeds, scanning, pace, touched, acknowledgements) = Default::default();
        let (catalog, deliveries) = (registry.catalog.clone(), bounded(DELIVERIES));
        let mut coordinator = Self {
            registry,
            log,
            workers,
            commits,
            epoch_bytes,
            readers,
            feeds,
            deliveries,
            turn: 0,
            scanning,
            committing: false,
            pace,
            touched,
            acknowledgements,
        };
        catalog.iter().try_for_each(|relation| coordinator.install(relation))?;
        Ok(coordinator)
    }

    /// Runs until it is asked to stop, or the committer has.
    pub fn run(
        mut self,
        requests: &Receiver<Option<(Request, Reply)>>,
        events: &Receiver<Event>,
    ) -> Result<()> {
        loop {
            let now = Instant::now();
            let full = self.pace.bytes >= self.epoch_bytes;
            if !self.committing && (full || self.pace.is_overdue(now)) {
                self.close()?;
                continue;
            }
            let deliveries = if full { never() } else { self.deliveries.1.clone() };
            let quiet = self.pace.closes_at(now).filter(|_| !self.committing).map_or(never(), at);
            select_biased! {
                recv(events) -> event => match event {
                    Ok(Event::Committed) => {
                        self.committing = false;
                        self.workers.broadcast(|| Command::Release)?;
                    }
                    Ok(Event::WantsEpoch) => self.pace.due_by(now + pace::BACKLOG_DELAY),
                    Err(_) => return Ok(()),
                },
                recv(requests) -> request => match request {
                    Ok(Some((request, reply))) => self.request(request, reply)?,
                    _ => return self.stop(events),
                },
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
            Err(refusal) => return Ok(reply(Err(refusal))),
        };
        let relations = match request {
            Request::Create { relation, bounds } => vec![self.create(*relation, &bounds)?],
            Request::Drop { .. } => relations
                .iter()
                .try_for_each(|relation| self.remove(relation))
                .map(|()| relations)?,
            Request::Write(writes) => {
                for (table, changes) in writes {
                    self.touched.insert(table);
                    for start in (0..changes.len()).step_by(BATCH_ROWS) {
                        self.turn += 1;
                        let slice = changes.slice(start, BATCH_ROWS.min(changes.len() - start));
                        self.workers.send(self.turn, Command::Write(table, slice))?;
                    }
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
            Request::Create { relation, .. } => {
                catalog.check_name_is_free(&relation.name).map(|()| relation.inputs())?
            }
            Request::Drop { ids, .. } => ids.clone(),
            Request::Write(writes) => writes.iter().map(|write| write.0).collect(),
        };
        if needed.iter().any(|&id| catalog.get(id).is_none()) {
            return Err(SqlError::new(
                SqlState::UNDEFINED_TABLE,
                "a relation that this statement uses has just been dropped",
            ));
        }
        match request {
            Request::Drop { ids, cascade } => catalog.to_drop(ids, *cascade),
            _ => Ok(Vec::new()),
        }
    }

    fn create(
        &mut self,
        relation: Relation,
        bounds: &BTreeMap<String, Vec<Range<Offset>>>,
    ) -> Result<Arc<Relation>> {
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
            Kind::MaterializedView(_) => {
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
            Kind::Table | Kind::System(_) => {}
        }
        self.install(&relation)?;
        Ok(relation)
    }

    fn install(&mut self, relation: &Arc<Relation>) -> Result<()> {
        self.workers.broadcast(|| Command::Install(relation.clone()))?;
        relation
            .inputs()
            .into_iter()
            .for_each(|input| self.readers.entry(input).or_default().push(relation.id));
        if self.registry.progress.backfills.contains_key(&relation.id) {
            self.scanning.insert(relation.id);
            self.pace.due_by(Instant::now());
        }
        self.start_feeds(relation.id)
    }

    fn remove(&mut self, relation: &Relation) -> Result<()> {
        let id = relation.id;
        self.registry.remove(id);
        self.feeds.retain(|&(source, view), _| source != id && view != Some(id));
        self.readers.remove(&id);
        self.readers.values_mut().for_each(|readers| readers.retain(|&reader| reader != id));
        self.scanning.remove(&id);
        self.touched.remove(&id);
        self.workers.broadcast(|| Command::Drop(id))
    }

    fn close(&mut self) -> Result<()> {
        self.end_backfills();
        // A stream's records have gone to their views directly. All else passes its changes on.
        let (mut pending, mut touched) = (std::mem::take(&mut self.touched), BTreeSet::new());
        pending.extend(&self.scanning);
        while let Some(id) = pending.pop_first() {
            if self
                .registry
                .catalog
                .get(id)
                .is_some_and(|relation| !matches!(relation.kind, Kind::Stream(_)))
            {
                pending.extend(self.readers.get(&id).into_iter().flatten());
            }
            touched.insert(id);
        }
        let closed =
            self.workers.close(Close { touched, registry: self.registry.take_writes()? })?;

        self.pace = Pace::default();
        if !self.scanning.is_empty() {
            self.pace.due_by(Instant::now());
        }
        self.scanning.retain(|view| closed.backfilling.contains(view));
        let (catalog, progress) = (self.registry.catalog.clone(), self.registry.progress.clone());
        let acknowledgements = std::mem::take(&mut self.acknowledgements);
        // If the committer has ended, `run` is about to learn of it.
        let _ = self.commits.send(Commit { closed, catalog, progress, acknowledgements });
        self.committing = true;
        Ok(())
    }

    /// Marks the views that will equal their query when this epoch ends.
    fn end_backfills(&mut self) {
        for id in self.registry.progress.backfills.keys().copied().collect::<Vec<_>>() {
            let backfills = &self.registry.progress.backfills;
            let inputs = self.registry.catalog.get(id).map_or(Vec::new(), |view| view.inputs());
            if backfills[&id].cursors.is_empty()
                && !self.scanning.contains(&id)
                && inputs.iter().all(|input| !backfills.contains_key(input))
            {
                self.registry.end_backfill(id);
            }
        }
    }
}
