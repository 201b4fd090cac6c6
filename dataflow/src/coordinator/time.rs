//! Event time: each plan's watermark, and how far its joins may go.
//!
//! A partition's *clock* is the greatest event time that a plan has had from it. The *frontier* is
//! the least clock of the partitions that have records yet to be read, which the log is asked when
//! the epoch closes. The *watermark* is the least clock of those and of the partitions that have
//! spoken lately; when all are silent it is the greatest, and with an idle timeout it then goes on
//! by the wall clock. It never falls, and it commits with the epoch.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use weir_planner::catalog::{Relation, RelationId, inputs_first};
use weir_planner::stream::Node;
use weir_storage::log::Offset;

use super::Coordinator;
use crate::cluster::message::Order;
use crate::operator::{Result, Time};
use crate::progress::Partition;

/// After how many microseconds a partition that is caught up counts as silent.
const SILENCE: i64 = 2_000_000;
/// How many microseconds later to look again, if state is due to expire or the log didn't answer.
const SOON: i64 = 500_000;

/// What is known of a plan's partitions that doesn't need to commit.
pub struct Listening {
    /// When each partition that isn't yet silent last delivered.
    heard: BTreeMap<Partition, i64>,
    /// When the last of any did, and the watermark at that time.
    last: (i64, i64),
    /// Whether some partition was behind when the last epoch closed.
    behind: bool,
}

impl Listening {
    pub fn new(now: i64, watermark: i64) -> Self {
        Self { heard: BTreeMap::new(), last: (now, watermark), behind: false }
    }

    pub fn hear(&mut self, partition: Partition, now: i64, watermark: i64) {
        self.heard.insert(partition, now);
        self.last = (now, watermark);
    }

    pub fn hush(&mut self) {
        self.heard.clear();
    }
}

/// The ends of the topics that have been asked for in this epoch; `None` where there was no answer.
type Ends = BTreeMap<RelationId, Option<Vec<Offset>>>;

impl Coordinator {
    /// The time for each relation in the closing epoch.
    pub(super) fn times(
        &mut self,
        touched: &BTreeSet<RelationId>,
        now: i64,
        ration: Option<usize>,
    ) -> Result<BTreeMap<RelationId, Time>> {
        let catalog = self.registry.catalog.clone();
        let queries =
            touched.iter().filter_map(|&id| catalog.get(id)).filter(|relation| relation.is_ksql());
        let (ids, mut latest) =
            (queries.clone().map(|relation| relation.id).collect_vec(), Default::default());
        if !ids.is_empty() {
            let report = self.crew.ask(Order::Report(ids))?;
            for (view, partition, clock) in report.clocks {
                let known = self.registry.time(view).clocks.entry(partition).or_insert(clock);
                *known = clock.max(*known);
            }
            latest = report.latest.into_iter().into_grouping_map().max();
        }
        let plain = |&id: &RelationId| {
            let deferrable = self.deferrable(id);
            (id, Time { epoch: self.registry.epoch, now, ration, deferrable, ..Time::default() })
        };
        let (mut times, mut ends): (BTreeMap<_, _>, _) =
            (touched.iter().map(plain).collect(), Ends::new());
        for relation in inputs_first(queries) {
            let (id, inputs) = (relation.id, relation.inputs());
            let published = self.published.lock().get(&id).copied().unwrap_or(0);
            let upstream = inputs.iter().filter_map(|input| times.get(input));
            let latest = upstream
                .clone()
                .filter_map(|time| time.latest)
                .chain(latest.get(&id).copied())
                .max();
            let mut time = Time { latest, published, paused: relation.paused, ..times[&id] };
            if relation.keeps_time() {
                self.advance_time(relation, &mut time, &mut ends);
            } else {
                // What reads a windowed table learns from this which of its deletions are expiries.
                time.expired = upstream.map(|time| time.expired).fold(i64::MIN, i64::max);
            }
            times.insert(id, time);
        }
        Ok(times)
    }

    fn advance_time(&mut self, relation: &Relation, time: &mut Time, ends: &mut Ends) {
        let (id, behind) = (relation.id, self.partitions_behind(relation, ends));
        let backfills = &self.registry.progress.backfills;
        let lacks_rows = self.scanning.contains(&id)
            || relation
                .inputs()
                .iter()
                .any(|&input| backfills.contains_key(&input) && !self.is_paused(input));
        let idle_timeout = self.idle_timeout(relation);
        let (stored, Some(listening)) = (self.registry.time(id), self.listening.get_mut(&id))
        else {
            return;
        };
        let clock =
            |partition: &Partition| stored.clocks.get(partition).copied().unwrap_or(i64::MIN);
        listening.heard.retain(|_, heard| time.now - *heard < SILENCE);
        listening.behind = lacks_rows || !behind.is_empty();
        time.frontier = if lacks_rows || relation.paused {
            i64::MIN
        } else {
            behind.iter().map(clock).min().unwrap_or(i64::MAX)
        };

        let slowest = behind
            .iter()
            .chain(listening.heard.keys())
            .min_by_key(|partition| clock(partition))
            .copied();
        let (fastest, greatest) = stored
            .clocks
            .iter()
            .map(|(partition, clock)| (Some(*partition), *clock))
            .max_by_key(|entry| entry.1)
            .unwrap_or((None, i64::MIN));
        let idle = (time.now - listening.last.0) / 1000;
        let reached = match slowest {
            _ if behind.is_empty()
                && fastest.is_some()
                && idle_timeout.is_some_and(|timeout| idle >= timeout) =>
            {
                greatest.max(listening.last.1).saturating_add(idle)
            }
            Some(slowest) => clock(&slowest),
            None => greatest,
        };
        (time.expired, time.watermark) =
            (stored.watermark, reached.min(time.frontier).max(stored.watermark));
        (stored.watermark, stored.waits_for) = (time.watermark, slowest.or(fastest));
    }

    pub(super) fn is_paused(&self, id: RelationId) -> bool {
        self.registry.catalog.get(id).is_some_and(|relation| relation.paused)
    }

    /// The plan's own, or else the longest of those that its sources have.
    fn idle_timeout(&self, relation: &Relation) -> Option<i64> {
        let sources = || {
            relation
                .record_inputs(&self.registry.catalog)
                .into_iter()
                .filter_map(|source| source.topic()?.idle_timeout)
                .max()
        };
        relation.idle_timeout.or_else(sources)
    }

    /// The partitions that hold records which the plan has yet to take.
    fn partitions_behind(&self, relation: &Relation, ends: &mut Ends) -> Vec<Partition> {
        let (progress, mut behind) = (&self.registry.progress, Vec::new());
        let cursors = progress.backfills.get(&relation.id).map(|backfill| &backfill.cursors);
        for source in relation.record_inputs(&self.registry.catalog) {
            let (Some(topic), read) = (source.topic(), &progress.sources[&source.id]) else {
                continue;
            };
            // A lone partition can't be ahead of another.
            let is_alone = read.positions.len() == 1
                && !relation.plan().is_some_and(Node::joins_events)
                && self.idle_timeout(relation).is_none();
            let ends = match is_alone || read.stopped.is_some() {
                true => Some(&read.positions),
                false => ends
                    .entry(source.id)
                    .or_insert_with(|| self.crew.site.host.log.ends(&topic.name).ok())
                    .as_ref(),
            };
            let is_behind = |&partition: &u32| {
                cursors.is_some_and(|cursors| cursors.contains_key(&(source.id, partition)))
                    || ends.is_none_or(|ends| {
                        ends.get(partition as usize)
                            .is_some_and(|&end| read.position(partition) < end)
                    })
            };
            let count = read.positions.len().max(ends.map_or(0, Vec::len)) as u32;
            behind.extend((0..count).filter(is_behind).map(|partition| (source.id, partition)));
        }
        behind
    }

    /// When a plan needs an epoch although no record comes, given the watermark that it next has
    /// work at.
    pub(super) fn wake_for_event_time(
        &mut self,
        id: RelationId,
        due: Option<i64>,
        now: i64,
    ) -> Option<i64> {
        let relation = self
            .registry
            .catalog
            .get(id)
            .filter(|relation| !relation.paused && !self.halts[&id].is_set())?;
        let (idle_timeout, listening) = (self.idle_timeout(relation), self.listening.get(&id)?);
        let stored = self.registry.time(id);
        stored.waits_for = stored.waits_for.filter(|_| due.is_some());
        // What is due past the last instant has been rounded down to it, and never comes.
        let due = due.filter(|_| due < Some(i64::MAX) || stored.watermark < i64::MAX);
        if listening.behind || due? <= stored.watermark {
            return Some(now + SOON);
        }
        let greatest = *stored.clocks.values().max()?;
        if due? <= greatest {
            return Some(listening.heard.values().min()? + SILENCE);
        }
        let idle = due?.saturating_sub(greatest.max(listening.last.1)).max(idle_timeout?);
        Some(listening.last.0.saturating_add(idle.saturating_mul(1000)))
    }
}
