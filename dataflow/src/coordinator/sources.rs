//! Decides which views get which records.
//!
//! A source has one feed, shared by all its views. A new view reads a stream through a feed of
//! its own until, partition by partition, it has reached the shared one; it takes none of the
//! shared feed's records before that, and all of them after. A paused plan just falls behind again.

use std::collections::BTreeMap;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use weir_connectors::Subscription;
use weir_planner::catalog::{Catalog, Kind, Relation, RelationId};
use weir_storage::Error;
use weir_storage::log::Offset;

use super::Coordinator;
use super::pace::Lag;
use crate::clock;
use crate::cluster::message::{Order, Parcel};
use crate::operator::Result;
use crate::worker::{Pass, Records};

/// An arrival is its epoch, and then this many bits that count the epoch's records.
const ARRIVAL_BITS: u32 = 27;
pub const MOST_ARRIVALS: i64 = 1 << (ARRIVAL_BITS - 1);

/// How many bytes of its input an operator may put off, on each worker.
const MOST_DEFERRED: usize = 64 << 20;

/// A source, and the view that is catching up on it unless this is the shared feed.
pub type FeedId = (RelationId, Option<RelationId>);

#[derive(Serialize, Deserialize)]
pub struct Delivery {
    pub id: FeedId,
    /// The feed's, as one that has been ended may deliver once more.
    pub number: usize,
    pub node: usize,
    /// What that node held, and in which of the formation's epochs.
    pub held: (u64, usize),
    pub what: weir_connectors::Delivery<Parcel>,
}

/// A feed has a part on each node, which reads the partitions that fall on that node.
pub struct Following {
    number: usize,
    lag: Lag,
    /// By node.
    stalls: BTreeMap<usize, String>,
}

impl Coordinator {
    /// Starts the feeds that a source or a new view needs.
    pub(super) fn start_feeds(&mut self, id: RelationId) -> Result<()> {
        let progress = &self.registry.progress;
        let shared =
            progress.sources.get(&id).filter(|source| source.stopped.is_none()).map(|_| (id, None));
        let cursors = progress
            .backfills
            .get(&id)
            .filter(|_| !self.is_paused(id))
            .map(|backfill| &backfill.cursors);
        let own = cursors
            .into_iter()
            .flat_map(|cursors| cursors.keys())
            .map(|&(stream, _)| (stream, Some(id)));
        for feed_id @ (source, _) in shared.into_iter().chain(own) {
            let Some(topic) = self.registry.catalog.get(source).and_then(|source| source.topic())
            else {
                continue;
            };
            if self.feeds.contains_key(&feed_id) {
                continue;
            }
            let position = |(partition, shared)| {
                cursors.and_then(|cursors| cursors.get(&(source, partition))).unwrap_or(shared)
            };
            let positions =
                (0..).zip(&progress.sources[&source].positions).map(position).copied().collect();
            self.turn += 1;
            let number = self.turn;
            let read = &progress.sources[&source];
            let wanted = Subscription {
                topic: topic.name.clone(),
                topic_id: read.topic_id,
                positions,
                share: (0, 1),
                schema: topic.schema.clone(),
                // A view that catches up skips what the source has been told to.
                tolerated: (topic.reading.pauses && feed_id.1.is_none())
                    .then(|| read.tolerated.clone()),
            };
            self.crew.broadcast(Order::Follow(feed_id, number, Box::new(wanted)))?;
            self.feeds.insert(
                feed_id,
                Following { number, lag: Lag::default(), stalls: BTreeMap::new() },
            );
        }
        Ok(())
    }

    pub(super) fn end_feeds(&mut self, ends: impl Fn(FeedId) -> bool) {
        for (_, feed) in self.feeds.extract_if(.., |&id, _| ends(id)) {
            // If this fails, so has the formation.
            let _ = self.crew.broadcast(Order::Unfollow(feed.number));
        }
        self.note_stalls();
    }

    fn note_stalls(&mut self) {
        let stalls = self
            .feeds
            .iter()
            .filter_map(|(id, feed)| Some((id.0, feed.stalls.values().next()?.clone())));
        self.registry.progress.stalls = stalls.collect();
    }

    pub(super) fn deliver(
        &mut self,
        Delivery { id, number, node, held, what }: Delivery,
    ) -> Result<()> {
        use weir_connectors::Delivery::{BadRecord, Failed, Records, Stalled};
        let Some(feed) = self.feeds.get_mut(&id).filter(|feed| feed.number == number) else {
            return if let Records(parcel) = what { self.discard(parcel) } else { Ok(()) };
        };
        if held.0 == self.crew.site.workers()?.held.read().0 {
            self.pace.held = self.pace.held.max(held.1);
        }
        let now = Instant::now();
        match what {
            Records(records) => {
                let behind =
                    feed.lag.is_behind((records.partition, records.bytes, records.at_end), now);
                return self.take_in(id, records, behind, now);
            }
            Stalled(why) => {
                feed.stalls.remove(&node);
                feed.stalls.extend(why.map(|why| (node, why)));
                self.note_stalls();
            }
            BadRecord { partition, offset, error } => {
                let why = format!("record {offset} of partition {partition} is bad: {error}");
                self.stop_feed(id, why, false);
                self.registry.source(id.0).paused_at = Some((partition, offset));
            }
            Failed(error) => {
                let lost = matches!(error, Error::Overtaken { .. } | Error::Recreated(_));
                self.stop_feed(id, error.to_string(), lost);
            }
        }
        self.pace.due_by(now);
        Ok(())
    }

    fn take_in(
        &mut self,
        (source, view): FeedId,
        mut records: Parcel,
        behind: bool,
        now: Instant,
    ) -> Result<()> {
        let views = match view {
            Some(view) => self.catch_up(source, view, &mut records),
            None => self.advance(source, &records),
        };
        let Some(views) = views else { return self.discard(records) };
        if let Some(view) = view {
            self.pace_backfill(view, records.count, behind, now);
        } else {
            self.pace.add_records(behind, now);
            let is_live = !behind && records.count > 0 && !views.is_empty();
            self.ration.add_shared(records.count, is_live, now);
        }

        for id in &views {
            let Some(listening) = self.listening.get_mut(id) else { continue };
            // Even a step past a transaction's marker can let time go on.

            self.touched.insert(*id);
            if records.count > 0 {
                let watermark =
                    self.registry.progress.times.get(id).map_or(i64::MIN, |time| time.watermark);
                listening.hear((source, records.partition), clock(), watermark);
            }
        }
        if records.count == 0 {
            return self.discard(records);
        }
        let mut fresh = 0..Offset::MAX;
        if view.is_some() {
            let unread = self.registry.source(source).unread.get_mut(records.partition as usize);
            fresh = unread.map_or(0..0, |unread| {
                let left = unread.start.max(records.next)..unread.end;
                std::mem::replace(unread, left)
            });
        }
        self.dispatch(source, records, views, view.is_none(), Pass::Reading { fresh })
    }

    fn pace_backfill(&mut self, view: RelationId, count: usize, behind: bool, now: Instant) {
        self.ration.add_backfilled(count);
        if !self.is_behind(view) || self.ration.applies(now) {
            self.pace.due_by(now);
        } else if self.registry.catalog.get(view).is_some_and(|view| is_push_query(view)) {
            self.pace.add_records(behind, now);
        } else {
            self.pace.add_unread_records(now);
        }
    }

    /// Whether a view has yet to meet some shared feed.
    fn is_behind(&self, view: RelationId) -> bool {
        self.registry.progress.backfills.get(&view).is_some_and(|it| !it.cursors.is_empty())
    }

    /// How many bytes of its input each of a view's operators may have put off.
    pub(super) fn deferrable(&self, id: RelationId) -> usize {
        let catalog = &self.registry.catalog;
        let Some(view) = catalog.get(id) else { return 0 };
        // Its rows are to stay as they are.
        let is_still = view.paused || view.plan().is_none();
        // Every epoch asks this of every view that it touches, so the plan is looked at last.
        match (is_still || self.is_behind(id)) && may_defer(view, catalog) {
            true if is_still => usize::MAX,
            true => MOST_DEFERRED,
            false => 0,
        }
    }

    fn discard(&mut self, records: Parcel) -> Result<()> {
        self.crew
            .send(records.partition as usize % self.crew.nodes(), Order::Discard(records.cargo))
    }

    /// Hands records to a worker, for these plans and, if `shared`, for the source itself.
    pub(super) fn dispatch(
        &mut self,
        source: RelationId,
        records: Parcel,
        views: Vec<RelationId>,
        shared: bool,
        pass: Pass,
    ) -> Result<()> {
        let timed = views.iter().any(|view| self.listening.contains_key(view));
        self.touched.extend(views.iter().chain([&source]));
        // A table's records must stay in order, and a partition's clock on one worker.
        self.turn += 1;
        let is_stream = self
            .registry
            .catalog
            .get(source)
            .is_some_and(|source| matches!(source.kind, Kind::Stream(_)));
        let (partition, nodes) = (records.partition as usize, self.crew.nodes());
        let lane = if is_stream && !timed { self.turn } else { partition / nodes };
        let arrival = ((self.registry.epoch as i64) << ARRIVAL_BITS) + self.arrivals;
        self.arrivals += records.count as i64;
        let work = Records { source, fetched: records.cargo, arrival, views, shared, pass };
        self.crew.send(partition % nodes, Order::Decode(lane, work, records.next))
    }

    /// Moves a shared feed on. Returns the views that take its records; `None` if nothing is new.
    fn advance(&mut self, source: RelationId, records: &Parcel) -> Option<Vec<RelationId>> {
        let partition = records.partition;
        let (place, position) =
            ((source, partition), self.registry.progress.sources[&source].position(partition));
        if records.next <= position {
            return None;
        }
        let crate::Source { positions, tolerated, .. } = self.registry.source(source);
        tolerated.retain(|bad| bad.0 != partition || bad.1 >= records.next);
        positions.resize(positions.len().max(partition as usize + 1), 0);
        positions[partition as usize] = records.next;
        let mut views = self.record_readers.get(&source).cloned().unwrap_or_default();
        views.retain(|&view| {
            if self.is_paused(view) {
                self.registry.backfill(view).cursors.entry(place).or_insert(position);
            }
            self.registry
                .progress
                .backfills
                .get(&view)
                .is_none_or(|backfill| !backfill.cursors.contains_key(&place))
        });
        Some(views)
    }

    /// Moves a view's own feed on, but not past the shared one.
    fn catch_up(
        &mut self,
        stream: RelationId,
        view: RelationId,
        records: &mut Parcel,
    ) -> Option<Vec<RelationId>> {
        let (progress, place) = (&self.registry.progress, (stream, records.partition));
        progress.backfills.get(&view)?.cursors.get(&place)?;
        let shared = progress.sources[&stream].position(records.partition);
        records.next = records.next.min(shared);
        let cursors = &mut self.registry.backfill(view).cursors;
        if records.next < shared {
            cursors.insert(place, records.next);
        } else {
            cursors.remove(&place);
            // Even with no records, its operators must learn that they can put off no more.
            self.touched.insert(view);
        }
        if cursors.keys().all(|place| place.0 != stream) {
            self.end_feeds(|feed| feed == (stream, Some(view)));
        }
        Some(vec![view])
    }

    fn stop_feed(&mut self, feed_id @ (source, view): FeedId, why: String, lost: bool) {
        self.end_feeds(|feed| feed == feed_id);
        tracing::error!(why, "a source has stopped");
        match view {
            Some(view) => {
                self.halts[&view].set(why);
                self.stop_if_halted(view);
            }
            None => {
                let source = self.registry.source(source);
                (source.stopped, source.lost) = (Some(why), lost);
            }
        }
    }
}

fn is_push_query(view: &Relation) -> bool {
    view.temporary && view.query().is_some()
}

/// No one waits for its output, and event time can't pass its input by. Nor does it read a view,
/// which a replacement could make retract a row that has been put off.
fn may_defer(view: &Relation, catalog: &Catalog) -> bool {
    let is_base = |input: RelationId| {
        let kind = catalog.get(input).map(|input| &input.kind);
        matches!(kind, Some(Kind::Stream(_) | Kind::Table | Kind::TopicTable(_)))
    };
    !is_push_query(view) && !view.keeps_time() && view.inputs().into_iter().all(is_base)
}
