//! The thread that cuts all input into epochs.
//!
//! Records, writes and DDL pass through it in one order, so an epoch's source positions, catalog
//! and state always agree. It closes an epoch only once the one before has committed, which makes
//! epochs grow by themselves when commits are slow.

mod crew;
mod desk;
mod epoch;
mod pace;
mod ration;
mod registry;
mod remedy;
mod requests;
mod sources;
mod swap;
mod time;

pub use desk::{Desk, Outcome, Reply};
pub use registry::Registry;
pub use remedy::{Remedy, Resumption, Retry};
pub use sources::{Delivery, FeedId};

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, at, never, select_biased};
use weir_planner::catalog::{Relation, RelationId, inputs_first};
use weir_storage::Epoch;

use self::crew::Crew;
use self::desk::{Inbox, Letter};
use self::pace::Pace;
use self::ration::Ration;
use self::sources::Following;
use self::time::Listening;
use crate::Request;
use crate::committer::Commit;
use crate::halt::Halt;
use crate::operator::Result;
use crate::publisher::Published;
use crate::site::Site;

pub struct Coordinator {
    inbox: Inbox,
    /// What was taken from the inbox while an epoch settled.
    deferred: VecDeque<Letter>,
    registry: Registry,
    crew: Crew,
    commits: Sender<Commit>,
    /// The views that read each relation.
    readers: BTreeMap<RelationId, Vec<RelationId>>,
    /// Those of them that read its topic's records.
    record_readers: BTreeMap<RelationId, Vec<RelationId>>,
    halts: BTreeMap<RelationId, Halt>,
    feeds: BTreeMap<FeedId, Following>,
    listening: BTreeMap<RelationId, Listening>,
    /// The last epoch in which each source's errors were retried.
    retried: BTreeMap<RelationId, Epoch>,
    published: Published,
    /// Spreads work that any worker can do, and numbers the feeds.
    turn: usize,
    /// The views that may have more of a table or view to read.
    scanning: BTreeSet<RelationId>,
    /// The views whose operators have put off some input.
    deferring: BTreeSet<RelationId>,
    /// When views need an epoch by the clock, in microseconds since 1970.
    wakes: BTreeMap<RelationId, i64>,
    committing: bool,
    ration: Ration,
    /// The open epoch.
    pace: Pace,
    touched: BTreeSet<RelationId>,
    /// How many records it has taken in.
    arrivals: i64,
    /// New definitions. They end their epoch and start to run in the next, so that they commit, and
    /// can be dropped, however much work they have.
    defined: Vec<Arc<Relation>>,
    /// It is a swap's, and so takes nothing else.
    has_swapped: bool,
    acknowledgements: Vec<Box<dyn FnOnce() + Send>>,
}

impl Coordinator {
    pub fn new(
        registry: Registry,
        site: Arc<Site>,
        inbox: Inbox,
        commits: Sender<Commit>,
        published: Published,
    ) -> Result<Self> {
        let (deferred, readers, halts, feeds, scanning, touched, acknowledgements) =
            Default::default();
        let catalog = registry.catalog.clone();
        let roster = &site.peers.roster;
        let ration = Ration::new(roster.workers(site.host.config.workers).0 * roster.nodes.len());
        let pace = Pace::new(site.host.config.epoch_bytes);
        let mut coordinator = Self {
            inbox,
            deferred,
            registry,
            crew: Crew::new(site)?,
            commits,
            retried: BTreeMap::new(),
            readers,
            halts,
            feeds,
            turn: 0,
            scanning,
            deferring: BTreeSet::new(),
            wakes: BTreeMap::new(),
            committing: false,
            ration,
            pace,
            touched,
            arrivals: 0,
            defined: Vec::new(),
            has_swapped: false,
            listening: BTreeMap::new(),
            record_readers: BTreeMap::new(),
            published,
            acknowledgements,
        };
        for relation in inputs_first(catalog.iter()) {
            coordinator.install(relation)?;
        }
        for leftover in catalog.iter().filter(|relation| relation.temporary) {
            coordinator.remove(leftover)?;
            coordinator.pace.due_by(Instant::now());
        }
        Ok(coordinator)
    }

    /// Runs until it is asked to stop, or the committer has, which sends an event for each commit.
    pub fn run(mut self, events: &Receiver<Duration>) -> Result<()> {
        loop {
            let now = Instant::now();
            // A swap comes before any input of its epoch.
            let is_swap_next =
                matches!(self.deferred.front(), Some(Some((Request::Swap { .. }, _))));
            let ended = !self.defined.is_empty()
                || self.has_swapped
                || is_swap_next && !self.touched.is_empty();
            let full = ended || self.pace.is_full() || self.arrivals >= sources::MOST_ARRIVALS;
            if let Some(letter) = self.deferred.pop_front_if(|_| !ended) {
                let Some((request, reply)) = letter else { return self.stop(events) };
                self.request(request, reply)?;
                continue;
            }
            let is_rationed = self.ration.is_spent(now);
            if !self.committing && (full || is_rationed || self.pace.is_overdue(now)) {
                self.close(events)?;
                continue;
            }
            let mut feeds =
                [(&self.inbox.shared, full), (&self.inbox.backfills, full || is_rationed)]
                    .map(|(queue, waits)| if waits { never() } else { queue.clone() });
            // Neither kind can starve the other.
            feeds.rotate_left(self.turn % 2);
            let quiet = self
                .pace
                .closes_at(now)
                .or_else(|| self.alarm())
                .filter(|_| !self.committing)
                .map_or(never(), at);
            select_biased! {
                recv(events) -> event => match event {
                    Ok(work) => self.release(work)?,
                    Err(_) => return Ok(()),
                },
                recv(if ended { never() } else { self.inbox.letters.clone() }) -> letter => {
                    self.deferred.push_back(letter.unwrap_or(None));
                }
                recv(self.inbox.nudges) -> nudge => nudge.map(|()| self.pace.due_by(now + pace::BACKLOG_DELAY))?,
                recv(feeds[0]) -> delivery => self.deliver(delivery?)?,
                recv(feeds[1]) -> delivery => self.deliver(delivery?)?,
                recv(quiet) -> _ => self.close(events)?,
            }
        }
    }

    fn stop(mut self, events: &Receiver<Duration>) -> Result<()> {
        self.end_feeds(|_| true);
        let settled = !self.committing || events.recv().is_ok();
        if settled
            && (self.registry.has_changed()
                || !self.touched.is_empty()
                || !self.acknowledgements.is_empty())
        {
            self.close(events)
        } else {
            Ok(())
        }
    }
}
