//! One relation on one worker: its dataflow, what feeds that, and what it writes when an epoch ends.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use weir_connectors::format::Decoder;
use weir_planner::catalog::{Relation, RelationId};
use weir_storage::State;
use weir_storage::state::Cached;

use super::backfill::Cursors;
use super::wiring::Dataflow;
use crate::halt::Halt;
use crate::layout::Difference;
use crate::operator::{Result, Time};
use crate::progress::Partition;
use crate::retained::{Kept, Retained};
use crate::{Changes, Delta};

/// How many microseconds retained output may outstay its need, so that it is dropped in batches.
const EXPIRY_DELAY: i64 = 1_000_000;

/// What one of a plan's inputs reads.
pub struct Scan {
    pub source: RelationId,
    pub positions: Vec<usize>,
    /// The source's records, rather than its rows' changes.
    pub records: bool,
}

pub struct Installed {
    pub relation: Arc<Relation>,
    pub dataflow: Dataflow,
    pub halt: Halt,
    pub scans: Vec<Scan>,
    /// The views that read this relation's rows.
    pub readers: Vec<RelationId>,
    pub cursors: Cursors,
    pub retained: Retained,
    /// In the epoch of a swap, what its subscribers and its history have yet to be given.
    pub difference: Difference,
    /// When to look at its oldest retained output again.
    pub expiry: Option<i64>,
    pub decoder: Option<Decoder>,
    /// The greatest event time that its plan has had from each partition that this worker decodes.
    pub clocks: BTreeMap<Partition, i64>,
    /// And from any, in this epoch.
    pub latest: Option<i64>,
    pub cached_bytes: usize,
}

impl Installed {
    /// Gives some changes, whose columns are those at `positions`, to the inputs that want them.
    pub fn feed(&mut self, wants: impl Fn(&Scan) -> bool, changes: &Changes, positions: &[usize]) {
        if self.halt.is_set() {
            return;
        }
        for (scan, input) in
            self.scans.iter().zip(&mut self.dataflow.inputs).filter(|input| wants(input.0))
        {
            input.send(changes.project(
                scan.positions.iter().filter_map(|column| positions.binary_search(column).ok()),
            ));
        }
    }

    /// When it needs an epoch by the clock, and at what watermark.
    pub fn alarms(&self) -> [Option<i64>; 2] {
        let operators = || self.dataflow.operators.iter().map(|operator| operator.borrow());
        let by_clock =
            operators().filter_map(|operator| operator.wakes_at()).chain(self.expiry).min();
        [by_clock, operators().filter_map(|operator| operator.due_at()).min()]
            .map(|alarm| alarm.filter(|_| !self.halt.is_set()))
    }

    pub fn has_deferred(&self) -> bool {
        !self.halt.is_set()
            && self.dataflow.operators.iter().any(|operator| operator.borrow().has_deferred())
    }

    pub fn each_cache(
        &mut self,
        mut visit: impl FnMut(&mut dyn Cached) -> Result<()>,
    ) -> Result<()> {
        self.cached_bytes = 0;
        let meters = &self.dataflow.meters;
        for (operator, meter) in self.dataflow.operators.iter().zip(&meters.operators) {
            for cache in operator.borrow_mut().caches() {
                let _timer = meter.time();
                visit(cache)?;
                self.cached_bytes += cache.cached_bytes();
            }
        }
        meters.cached_bytes.store(self.cached_bytes, Ordering::Relaxed);
        Ok(())
    }

    /// Writes its state, once it has settled, and returns the changes to its rows.
    pub fn finish(&mut self, time: Time, state: &mut State) -> Result<Delta> {
        self.each_cache(|cache| Ok(cache.flush(state)?))?;
        let end = self.dataflow.meters.steps[0].clone();
        let _timer = end.time();
        self.cursors.flush(state)?;
        self.dataflow.errors.borrow_mut().finish(state)?;
        let this = Kept { epoch: time.epoch, now: time.now };
        if self.relation.sink().is_some() {
            let chunks = self.dataflow.outbox.borrow_mut().take_chunks().into_iter().map(Ok);
            let oldest =
                self.retained.turn(state, this, chunks, |kept| kept.epoch <= time.published)?;
            // The longer that publishing takes, the less often it is asked.
            self.expiry = oldest.map(|oldest| time.now + EXPIRY_DELAY.max(time.now - oldest.now));
        }
        if self.relation.query().is_some() {
            return Ok(self.dataflow.outbox.borrow_mut().take_delta());
        }
        let delta = self.dataflow.rows.borrow_mut().finish(state)?;
        end.give(delta.len());
        if let Some(history) = self.relation.history {
            let ends = |kept: Kept| kept.now.saturating_add(history);
            let Difference { gone, come } = &self.difference;
            let chunks = gone.chunks()?.chain(come.chunks()?).chain(delta.chunks()?);
            let oldest = self.retained.turn(state, this, chunks, |kept| ends(kept) < time.now)?;
            self.expiry = oldest.map(|oldest| ends(oldest).saturating_add(EXPIRY_DELAY));
        }
        Ok(delta)
    }
}
