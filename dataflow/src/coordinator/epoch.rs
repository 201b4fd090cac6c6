//! Closes an epoch: the workers settle it, the registry records its outcome, and they seal it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use itertools::Itertools;
use weir_planner::catalog::{Kind, Relation, RelationId, inputs_first};

use super::Coordinator;
use super::pace::Pace;
use crate::cluster::message::Order;
use crate::committer::Commit;
use crate::halt::Halt;
use crate::operator::{Result, Time};
use crate::worker::Closed;
use crate::{Request, clock};

/// How long an epoch may take to settle before a waiting `DROP` cuts its views short.
const PATIENCE: Duration = Duration::from_secs(1);
const DROPPING: &str = "it is being dropped";

/// The least and the most microseconds between epochs that only the clock calls for. The most
/// bounds the harm of a clock that is set forward.
const TICK: i64 = 100_000;
const LONGEST_WAIT: i64 = 600_000_000;

impl Coordinator {
    pub(super) fn close(&mut self, events: &Receiver<Duration>) -> Result<()> {
        let (opened, began) = (self.pace.opened, Instant::now());
        let now = clock().max(self.registry.progress.now);
        self.registry.progress.now = now;
        self.touched.extend(self.wakes.iter().filter(|wake| *wake.1 <= now).map(|wake| wake.0));
        let self_feeding = self.self_feeding();
        let ration = self.ration.close(!self_feeding.is_empty(), began);
        self.touched.extend(self_feeding);
        let touched = self.take_touched();
        let times = self.times(&touched, now, ration)?;
        let mut closed = self.settle(times)?;
        let (epoch, records, held) = (self.registry.epoch, self.arrivals, self.pace.held);
        let open = opened.map(|opened| began - opened);
        tracing::debug!(epoch, records, held, ration, ?open, settling = ?began.elapsed(), "an epoch has settled");
        (self.registry.epoch, self.arrivals) = (self.registry.epoch + 1, 0);
        self.wakes.retain(|id, _| !touched.contains(id));
        let dues = closed.dues.drain(..).into_grouping_map().min();
        for &id in &touched {
            closed.wakes.extend(
                self.wake_for_event_time(id, dues.get(&id).copied(), now).map(|wake| (id, wake)),
            );
        }
        self.wakes.extend(closed.wakes.drain(..).into_grouping_map().min());
        self.scanning.retain(|view| closed.backfilling.contains(view));
        self.deferring.retain(|view| !touched.contains(view));
        self.deferring.append(&mut closed.deferring);
        closed.halted.iter().for_each(|(id, why)| self.halts[id].set(why));
        touched.iter().for_each(|&id| self.stop_if_halted(id));
        self.end_backfills();
        let sealed = self.crew.ask(Order::Seal(Arc::new(self.registry.take_writes()?)))?;

        let (catalog, progress) = (self.registry.catalog.clone(), self.registry.progress.clone());
        let acknowledgements = std::mem::take(&mut self.acknowledgements);
        let commit = Commit { touched, catalog, progress, acknowledgements, opened, closed: began };
        // If the committer has ended, `run` is about to learn of it.
        let _ = self.commits.send(commit);
        (self.committing, self.has_swapped) = (true, false);
        self.pace = Pace::new(self.crew.site.host.config.epoch_bytes);
        if !self.self_feeding().is_empty() {
            self.pace.due_by(Instant::now());
        }
        if sealed.has_spilled {
            let Ok(work) = events.recv() else { return Ok(()) };
            self.release(work)?;
        }
        std::mem::take(&mut self.defined).iter().try_for_each(|relation| self.install(relation))
    }

    /// Follows each commit.
    pub(super) fn release(&mut self, work: Duration) -> Result<()> {
        self.committing = false;
        self.ration.adjust(work);
        self.crew.broadcast(Order::Release)
    }

    /// When the clock alone calls for an epoch.
    pub(super) fn alarm(&self) -> Option<Instant> {
        let wake = *self.wakes.values().min()?;
        let wait = wake.max(self.registry.progress.now + TICK) - clock();
        Some(Instant::now() + Duration::from_micros(wait.clamp(0, LONGEST_WAIT) as u64))
    }

    /// The views that catch up on what is stored, and so have work in every epoch.
    fn self_feeding(&self) -> Vec<RelationId> {
        let working_off = self.deferring.iter().filter(|&&view| self.deferrable(view) == 0);
        self.scanning.iter().chain(working_off).copied().collect()
    }

    fn take_touched(&mut self) -> BTreeSet<RelationId> {
        let (mut pending, mut touched) = (std::mem::take(&mut self.touched), BTreeSet::new());
        while let Some(id) = pending.pop_first() {
            if !touched.insert(id) {
                continue;
            }
            // A stream's records have gone to their views directly. All else passes its changes on.
            if self
                .registry
                .catalog
                .get(id)
                .is_some_and(|relation| !matches!(relation.kind, Kind::Stream(_)))
            {
                pending.extend(self.readers.get(&id).into_iter().flatten());
            }
        }
        touched
    }

    /// A view can have all but endless work in one epoch, and then dropping it is the way out.
    fn settle(&mut self, times: BTreeMap<RelationId, Time>) -> Result<Closed> {
        let (site, Self { crew, inbox, deferred, registry, .. }) = (self.crew.site.clone(), self);
        crew.ask_patiently(Order::Settle(Arc::new(times)), PATIENCE, || {
            deferred.extend(inbox.letters.try_iter());
            // Behind a CREATE or a swap, it isn't yet known whether a DROP will be allowed.
            for (request, _) in deferred
                .iter()
                .flatten()
                .take_while(|next| !matches!(next.0, Request::Create { .. } | Request::Swap { .. }))
            {
                let Request::Drop { ids, cascade } = request else { continue };
                let doomed = registry.catalog.to_drop(ids, *cascade).unwrap_or_default();
                let views = doomed.iter().filter(|relation| relation.plan().is_some());
                views.for_each(|view| site.halt_everywhere(view.id, DROPPING));
            }
        })
    }

    /// Records that a halted view has stopped, and with it the views that read it.
    pub(super) fn stop_if_halted(&mut self, id: RelationId) {
        let known = self
            .registry
            .progress
            .backfills
            .get(&id)
            .is_some_and(|backfill| backfill.stopped.is_some());
        let Some(why) = self.halts[&id].reason().filter(|_| !known).map(str::to_owned) else {
            return;
        };
        let name = self.registry.catalog.get(id).map(|view| view.name.clone()).unwrap_or_default();
        if why != DROPPING {
            tracing::warn!(view = name, why, "a view has stopped");
        }
        self.crew.site.halt_everywhere(id, &why);
        self.registry.backfill(id).stopped = Some(why);
        self.scanning.remove(&id);
        self.deferring.remove(&id);
        self.end_feeds(|(_, view)| view == Some(id));
        for reader in self.readers.get(&id).cloned().unwrap_or_default() {
            self.halts[&reader].set(reading_stopped(&name));
            self.stop_if_halted(reader);
        }
    }

    /// Halts a new view whose input stopped before the view was among its readers.
    pub(super) fn inherit_halt(&self, view: &Relation) {
        let has_stopped = |id: &RelationId| self.halts.get(id).is_some_and(Halt::is_set);
        let stopped = view.inputs().into_iter().find(has_stopped);
        if let Some(input) = stopped.and_then(|id| self.registry.catalog.get(id)) {
            self.crew.site.halt_everywhere(view.id, &reading_stopped(&input.name));
        }
    }

    /// Marks the views that now equal their query.
    fn end_backfills(&mut self) {
        let catalog = self.registry.catalog.clone();
        let views = self.registry.progress.backfills.keys().filter_map(|&id| catalog.get(id));
        let views = inputs_first(views);
        for (id, inputs) in views.into_iter().map(|view| (view.id, view.inputs())) {
            let backfills = &self.registry.progress.backfills;
            let running = self.halts.get(&id).is_some_and(|halt| !halt.is_set());
            // A paused table is what it is, and its readers follow it from there.
            let is_ready =
                |input: &RelationId| !backfills.contains_key(input) || self.is_paused(*input);
            let has_read_all = backfills[&id].cursors.is_empty()
                && !self.scanning.contains(&id)
                && !self.deferring.contains(&id);
            if running && has_read_all && inputs.iter().all(is_ready) {
                self.registry.end_backfill(id);
            }
        }
    }
}

fn reading_stopped(input: &str) -> String {
    format!("it reads \"{input}\", which has stopped")
}
