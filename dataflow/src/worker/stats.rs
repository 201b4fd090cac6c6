//! What each operator has done on each of a node's workers, since its dataflow was built.
//!
//! A worker writes its own meters, at a few atomic additions for a batch, and anyone reads them
//! without its help. So a reading never waits for an epoch, and has work that is yet to commit.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicUsize};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weir_planner::catalog::{Relation, RelationId};
use weir_planner::expr::Expr;

use super::held::Held;
use super::hot_keys::HotKeys;
use crate::Changes;

/// One of a plan's [steps](weir_planner::stream::Step) on one worker.
pub struct Meter {
    rows_in: AtomicI64,
    rows_out: AtomicI64,
    made: Instant,
    /// In nanoseconds. A timer takes off the meter's age when it starts, and adds it when it stops.
    /// So this is negative while one runs, and a reader sees a step that is stuck.
    busy: AtomicI64,
    hot_keys: Option<Mutex<HotKeys>>,
}

/// Times a step until it is dropped. A meter has one at a time.
pub struct Timer<'a>(&'a Meter);

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        self.0.busy.fetch_add(self.0.age(), Relaxed);
    }
}

impl Meter {
    /// `keys` has what each input's rows are grouped by.
    pub fn new(keys: Vec<Vec<Expr>>) -> Arc<Self> {
        let is_keyed = keys.iter().any(|key| !key.is_empty());
        let hot_keys = is_keyed.then(|| Mutex::new(HotKeys::new(keys)));
        let (rows_in, rows_out, busy) = Default::default();
        Arc::new(Self { rows_in, rows_out, made: Instant::now(), busy, hot_keys })
    }

    /// Always more than it has been busy for.
    fn age(&self) -> i64 {
        self.made.elapsed().as_nanos() as i64 + 1
    }

    pub fn time(&self) -> Timer<'_> {
        self.busy.fetch_sub(self.age(), Relaxed);
        Timer(self)
    }

    pub fn take(&self, input: usize, changes: &Changes) {
        self.rows_in.fetch_add(changes.len() as i64, Relaxed);
        if let Some(hot_keys) = &self.hot_keys {
            hot_keys.lock().sample(input, &changes.rows);
        }
    }

    pub fn give(&self, rows: usize) {
        self.rows_out.fetch_add(rows as i64, Relaxed);
    }

    /// For a step that only routes rows.
    pub fn pass(&self, changes: &Changes) {
        self.take(0, changes);
        self.give(changes.len());
    }

    fn read(&self) -> Usage {
        let (rows_in, busy) = (self.rows_in.load(Relaxed), self.busy.load(Relaxed));
        let busy = if busy < 0 { busy + self.age() } else { busy };
        let hottest = self.hot_keys.as_ref().and_then(|keys| keys.lock().hottest());
        Usage {
            workers: 1,
            rows_in,
            most_in: rows_in,
            rows_out: self.rows_out.load(Relaxed),
            busy: Duration::from_nanos(busy.max(0) as u64),
            hottest: hottest.map(|(key, share)| (key, share * rows_in as f64)),
        }
    }
}

/// What one step has done on some workers.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Usage {
    workers: u32,
    pub rows_in: i64,
    /// On any one of them.
    most_in: i64,
    pub rows_out: i64,
    pub busy: Duration,
    /// A key, and about how many of the rows had it.
    hottest: Option<(String, f64)>,
}

impl Usage {
    /// Adds other workers'. A key's rows are all on one.
    pub fn absorb(&mut self, other: Usage) {
        self.workers += other.workers;
        self.rows_in += other.rows_in;
        self.most_in = self.most_in.max(other.most_in);
        self.rows_out += other.rows_out;
        self.busy += other.busy;
        let both = self.hottest.take().into_iter().chain(other.hottest);
        self.hottest = both.max_by(|a, b| a.1.total_cmp(&b.1));
    }

    /// The busiest worker's input over the mean.
    pub fn skew(&self) -> Option<f64> {
        (self.rows_in > 0)
            .then(|| self.most_in as f64 * f64::from(self.workers) / self.rows_in as f64)
    }

    /// The commonest key with its share of the input, if a sample can tell it from the others.
    pub fn hot_key(&self) -> Option<(&str, f64)> {
        const LEAST_SHARE: f64 = 0.05;
        let (key, rows) = self.hottest.as_ref()?;
        let share = rows / self.rows_in as f64;
        (rows.round() > 1.0 && share >= LEAST_SHARE).then_some((key.as_str(), share))
    }
}

/// One dataflow's, on one worker.
#[derive(Default)]
pub struct Meters {
    /// By step. The first is where the dataflow ends.
    pub steps: Vec<Arc<Meter>>,
    /// Of each of its operators, in the order that it has them.
    pub operators: Vec<Arc<Meter>>,
    pub cached_bytes: AtomicUsize,
}

/// What a relation's steps have done on some workers.
#[derive(Serialize, Deserialize)]
pub struct Profile {
    /// Of the definition that they run, which for a moment may not be the catalog's.
    pub inputs: Vec<RelationId>,
    pub steps: Vec<Usage>,
}

impl Profile {
    /// Adds other workers' profile of a relation, unless they run another definition of it.
    pub fn add_to(self, id: RelationId, all: &mut BTreeMap<RelationId, Profile>) {
        let Some(known) = all.get_mut(&id) else {
            all.insert(id, self);
            return;
        };
        if known.inputs == self.inputs && known.steps.len() == self.steps.len() {
            known.steps.iter_mut().zip(self.steps).for_each(|(sum, step)| sum.absorb(step));
        }
    }
}

type Enrolled = (Arc<Relation>, Arc<Meters>);

/// The meters of a node's workers, in one formation.
#[derive(Default)]
pub struct Stats {
    /// By relation and worker.
    dataflows: Mutex<BTreeMap<(RelationId, usize), Enrolled>>,
    pub(super) held: Arc<Held>,
}

impl Stats {
    pub(super) fn enrol(&self, worker: usize, relation: &Arc<Relation>, meters: &Arc<Meters>) {
        self.dataflows.lock().insert((relation.id, worker), (relation.clone(), meters.clone()));
    }

    pub(super) fn withdraw(&self, worker: usize, id: RelationId) {
        self.dataflows.lock().remove(&(id, worker));
    }

    /// Of those of these relations that run here.
    pub fn profiles(&self, ids: &[RelationId]) -> BTreeMap<RelationId, Profile> {
        let mut all = BTreeMap::new();
        for &id in ids {
            for (_, (relation, meters)) in self.dataflows.lock().range((id, 0)..(id, usize::MAX)) {
                let steps = meters.steps.iter().map(|meter| meter.read()).collect();
                Profile { inputs: relation.inputs(), steps }.add_to(id, &mut all);
            }
        }
        all
    }

    /// In the operators' caches, when each last ended an epoch.
    pub fn cached_bytes(&self) -> usize {
        self.dataflows.lock().values().map(|entry| entry.1.cached_bytes.load(Relaxed)).sum()
    }

    /// What the open epoch has made the workers hold.
    pub fn held_bytes(&self) -> usize {
        self.held.read().1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_that_is_still_at_work_shows_its_time() {
        let meter = Meter::new(Vec::new());
        let timer = meter.time();
        let (start, least) = (Instant::now(), Duration::from_micros(100));
        while start.elapsed() < least {}
        assert!(meter.read().busy >= least);
        drop(timer);
        let busy = meter.read().busy;
        assert!(busy >= least && busy == meter.read().busy);
    }
}
