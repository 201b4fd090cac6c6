//! A worker thread: decodes records, runs every relation's dataflow on the shards that it owns,
//! and seals what changed when the coordinator closes an epoch.

mod backfill;
mod held;
mod hot_keys;
mod installed;
mod materialize;
mod outbox;
mod pool;
mod records;
mod stats;
mod swap;
mod wiring;

pub use pool::Workers;
pub use records::{Pass, Records};
pub use stats::{Profile, Stats, Usage};

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use weir_connectors::format::Decoder;
use weir_planner::catalog::{Derived, Disparity, Kind, Relation, RelationId, StateTable};
use weir_storage::journal::Sealed;
use weir_storage::state::{Cached, Table};
use weir_storage::{State, TableId};

use self::backfill::Cursors;
use self::held::Held;
use self::installed::{Installed, Scan};
use self::wiring::{Context, Dataflow};
use crate::halt::Halt;
use crate::host::Host;
use crate::layout::Difference;
use crate::operator::{Result, Time};
use crate::progress::{EventTime, Partition};
use crate::retained::Retained;
use crate::{Changes, Delta, Layout, Peers, RowDecoder, state_table};

/// The coordinator's own state, in shard 0.
pub const REGISTRY: TableId = TableId(1);

/// A worker spills at twice its share of an epoch, which steady input doesn't reach; or at this.
const LEAST_SPILL_BYTES: usize = 16 << 20;

pub enum Command {
    /// Starts a relation's dataflow, in place of any that it has. With other storage than before,
    /// it takes over from its successor.
    Install(Arc<Relation>, Halt, EventTime),
    Drop(RelationId),
    Records(Records),
    Write(RelationId, Changes),
    /// Asks how far these plans' records have come in event time.
    Report(Vec<RelationId>),
    /// Asks whether a relation's readers could tell it from its successor.
    Digest(RelationId, RelationId),
    /// Finds the difference between the two.
    Compare(RelationId, RelationId),
    /// The relations that may have changed, with all that read them.
    Settle(Arc<BTreeMap<RelationId, Time>>),
    Seal(Arc<Vec<RegistryWrite>>),
    /// The last epoch is in RocksDB.
    Release,
}

/// A key, and its value unless it is deleted.
pub type RegistryWrite = (Vec<u8>, Option<Vec<u8>>);

/// One worker's part of an epoch, or all the workers'.
#[derive(Default, Serialize, Deserialize)]
pub struct Closed {
    /// These two stay on their node.
    #[serde(skip)]
    pub writes: Vec<Sealed>,
    #[serde(skip)]
    pub deltas: Vec<(RelationId, Delta)>,
    /// The touched views that have yet to read all of a table or view.
    pub backfilling: BTreeSet<RelationId>,
    /// And those whose operators have put off some input.
    pub deferring: BTreeSet<RelationId>,
    /// When touched views need an epoch by the clock.
    pub wakes: Vec<(RelationId, i64)>,
    /// And at what watermark.
    pub dues: Vec<(RelationId, i64)>,
    /// The answer to `Report`: each plan's clocks, and the latest time of its records in this epoch.
    pub clocks: Vec<(RelationId, Partition, i64)>,
    pub latest: Vec<(RelationId, i64)>,
    /// The touched views that have stopped on some node, with why.
    pub halted: Vec<(RelationId, String)>,
    /// The answer to `Seal`: some writes are on disk, and so no state can be read before `Release`.
    pub has_spilled: bool,
    /// The answers to `Digest` and `Compare`.
    pub digest: u128,
    pub disparity: Disparity,
}

impl Closed {
    pub fn absorb(&mut self, other: Closed) {
        self.writes.extend(other.writes);
        self.deltas.extend(other.deltas);
        self.backfilling.extend(other.backfilling);
        self.deferring.extend(other.deferring);
        self.wakes.extend(other.wakes);
        self.dues.extend(other.dues);
        self.clocks.extend(other.clocks);
        self.latest.extend(other.latest);
        self.halted.extend(other.halted);
        self.digest = self.digest.wrapping_add(other.digest);
        self.disparity.retracts |= other.disparity.retracts;
        self.disparity.overflows |= other.disparity.overflows;
        self.has_spilled |= other.has_spilled;
    }
}

struct Worker<'a> {
    timely: &'a mut timely::worker::Worker,
    context: Rc<Context>,
    relations: BTreeMap<RelationId, Installed>,
    registry: Table<Vec<u8>>,
    host: Arc<Host>,
    peers: Arc<Peers>,
    cache_budget: usize,
    cached_bytes: usize,
}

impl<'a> Worker<'a> {
    fn new(
        timely: &'a mut timely::worker::Worker,
        host: Arc<Host>,
        peers: Arc<Peers>,
        held: Arc<Held>,
    ) -> Result<Self> {
        let ((count, owners), mirror) = (peers.roster.workers(host.config.workers), &host.mirror);
        let owned: Vec<_> = mirror
            .shards
            .all()
            .filter(|&shard| owners[usize::from(shard)] == timely.index())
            .collect();
        let spill_bytes = (2 * host.config.epoch_bytes / count).max(LEAST_SPILL_BYTES);
        let state =
            State::open(mirror.store().clone(), mirror.shards, &owned)?.spilling_at(spill_bytes);
        let registry = Table::new(REGISTRY, &state);
        let context = Rc::new(Context {
            state: RefCell::new(state),
            owners,
            held,
            failure: RefCell::new(Ok(())),
            record_limit: host.log.record_limit(),
            most_held: host.config.memory,
        });
        let (cache_budget, relations) = (host.config.cache_bytes / count, BTreeMap::new());
        Ok(Self {
            timely,
            context,
            relations,
            registry,
            host,
            peers,
            cache_budget,
            cached_bytes: 0,
        })
    }

    /// Runs the operators that have work; if none has and `park`, waits until something happens.
    fn step(&mut self, park: bool) -> Result<()> {
        self.peers.check()?;
        self.timely.step_or_park((!park).then_some(std::time::Duration::ZERO));
        self.context.failure.replace(Ok(()))
    }

    fn get(&mut self, id: RelationId) -> &mut Installed {
        self.relations.get_mut(&id).expect("the coordinator names only what it has installed")
    }

    fn handle(&mut self, command: Command) -> Result<Option<Closed>> {
        match command {
            Command::Install(relation, halt, time) => self.install(relation, halt, time)?,
            Command::Drop(id) => {
                if let Some(old) = self.uninstall(id) {
                    self.drop_tables(old.relation.storage(), 0..old.relation.tables);
                    self.drop_tables(id, StateTable::RETAINED.0..StateTable::RESERVED);
                }
            }
            Command::Records(records) => self.decode(records)?,
            Command::Report(views) => return Ok(Some(self.report(&views))),
            Command::Digest(old, new) => return self.digest(old, new).map(Some),
            Command::Compare(old, new) => return self.compare(old, new).map(Some),
            Command::Write(table, changes) => self.get(table).dataflow.inputs[0].send(changes),
            Command::Settle(times) => return self.settle(&times).map(Some),
            Command::Seal(registry) => return self.seal(&registry).map(Some),
            Command::Release => self.context.state.borrow_mut().release(),
        }
        Ok(None)
    }

    fn install(&mut self, relation: Arc<Relation>, halt: Halt, time: EventTime) -> Result<()> {
        let (id, storage, context) = (relation.id, relation.storage(), self.context.clone());
        let (readers, old) = self.uninstall(id).map(|old| (old.readers, old.relation)).unzip();
        if let Kind::Derived(Derived { plan: None, .. }) = relation.kind {
            self.drop_tables(storage, StateTable::RESERVED..relation.tables);
        }
        let scan = |(source, positions): (_, &[usize])| Scan {
            source,
            positions: positions.to_vec(),
            records: self.relations[&source].relation.gives_records(positions),
        };
        let scans: Vec<_> =
            relation.plan().iter().flat_map(|plan| plan.scans()).map(scan).collect();
        let stored: BTreeSet<_> =
            scans.iter().filter(|scan| !scan.records).map(|scan| scan.source).collect();
        stored.iter().for_each(|&input| self.get(input).readers.push(id));
        let last = Time { watermark: time.watermark, paused: relation.paused, ..Time::default() };
        let installed = Installed {
            dataflow: Dataflow::build(self.timely, &relation, last, &context, &halt),
            cursors: Cursors::load(storage, stored.into_iter(), &context.state.borrow())?,
            retained: Retained::new(id, &context.state.borrow()),
            decoder: relation
                .topic()
                .map(|topic| Decoder::new(topic.whole_schema(), self.host.config.schemas.clone())),
            relation,
            halt,
            scans,
            readers: readers.unwrap_or_default(),
            difference: Difference::default(),
            expiry: None,
            clocks: time.clocks,
            latest: None,
            cached_bytes: 0,
        };
        self.peers.stats.enrol(
            self.timely.index(),
            &installed.relation,
            &installed.dataflow.meters,
        );
        self.relations.insert(id, installed);
        old.filter(|old| old.storage() != storage).map_or(Ok(()), |old| self.take_over(&old))
    }

    fn uninstall(&mut self, id: RelationId) -> Option<Installed> {
        let old = self.relations.remove(&id)?;
        self.peers.stats.withdraw(self.timely.index(), id);
        self.cached_bytes -= old.cached_bytes;
        old.scans
            .iter()
            .for_each(|scan| self.get(scan.source).readers.retain(|&reader| reader != id));
        Some(old)
    }

    fn drop_tables(&self, id: RelationId, tables: std::ops::Range<u32>) {
        let mut state = self.context.state.borrow_mut();
        tables.for_each(|table| state.drop_table(state_table(id, StateTable(table))));
    }

    fn report(&mut self, views: &[RelationId]) -> Closed {
        let mut closed = Closed::default();
        for &id in views {
            let view = self.get(id);
            closed
                .clocks
                .extend(view.clocks.iter().map(|(&partition, &clock)| (id, partition, clock)));
            closed.latest.extend(view.latest.take().map(|latest| (id, latest)));
        }
        closed
    }

    /// The columns of `source`'s rows that any of `views` reads, in order.
    fn columns_read(&self, source: RelationId, views: &[RelationId]) -> Vec<usize> {
        let scans = views
            .iter()
            .flat_map(|view| &self.relations[view].scans)
            .filter(|scan| reads_rows(scan, source));
        scans
            .flat_map(|scan| scan.positions.iter().copied())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    /// Finishes the touched relations, each after those that it reads.
    fn settle(&mut self, times: &BTreeMap<RelationId, Time>) -> Result<Closed> {
        let (mut closed, touched) =
            (Closed::default(), times.keys().copied().collect::<BTreeSet<_>>());
        for &id in &touched {
            self.backfill(id, times[&id].ration)?;
            closed
                .backfilling
                .extend(Some(id).filter(|_| !self.relations[&id].cursors.unfinished().is_empty()));
        }
        let (mut waiting, mut unfinished, mut running) =
            (touched.clone(), touched, BTreeSet::new());
        while !unfinished.is_empty() {
            let is_ready = |id: &RelationId| {
                self.relations[id].scans.iter().all(|scan| !unfinished.contains(&scan.source))
            };
            for id in waiting.extract_if(.., is_ready).collect::<Vec<_>>() {
                self.get(id).dataflow.close(times[&id]);
                running.insert(id);
            }
            while !running.iter().any(|id| self.relations[id].dataflow.is_settled()) {
                self.step(true)?;
            }
            for id in running
                .extract_if(.., |id| self.relations[id].dataflow.is_settled())
                .collect::<Vec<_>>()
            {
                unfinished.remove(&id);
                let delta = self.finish(id, times[&id])?;
                let [wake, due] = self.get(id).alarms().map(|alarm| alarm.map(|at| (id, at)));
                closed.wakes.extend(wake);
                closed.dues.extend(due);
                closed.deferring.extend(self.get(id).has_deferred().then_some(id));
                let rows = self.get(id).dataflow.rows.clone();
                self.forward(id, &delta, |positions| rows.borrow().layout.decoder(positions))?;
                let swapped = std::mem::take(&mut self.get(id).difference);
                closed.deltas.extend(swapped.into_deltas().map(|delta| (id, delta)));
                closed.deltas.extend((!delta.is_empty()).then_some((id, delta)));
            }
        }
        Ok(closed)
    }

    fn backfill(&mut self, id: RelationId, ration: Option<usize>) -> Result<()> {
        let context = self.context.clone();
        for input in self.get(id).cursors.unfinished() {
            let (layout, view) = (Layout::rows(&self.relations[&input].relation), self.get(id));
            for changes in view.cursors.advance(input, &layout, ration, &context.state.borrow())? {
                view.feed(|scan| reads_rows(scan, input), &changes, &layout.all_columns());
            }
        }
        Ok(())
    }

    /// Writes a settled relation's state, and returns the changes to its rows.
    fn finish(&mut self, id: RelationId, time: Time) -> Result<Delta> {
        let context = self.context.clone();
        let (state, installed) = (&mut *context.state.borrow_mut(), self.get(id));
        let (before, halt, is_view) =
            (installed.cached_bytes, installed.halt.clone(), installed.relation.plan().is_some());
        let mut write = || installed.finish(time, state);
        let delta = if is_view { halt.contain(write) } else { write() };
        self.cached_bytes = self.cached_bytes + self.relations[&id].cached_bytes - before;
        delta
    }

    /// Passes a relation's changes on. The views that have read all of it share one decoding.
    fn forward(
        &mut self,
        id: RelationId,
        delta: &Delta,
        decoder: impl Fn(&[usize]) -> RowDecoder,
    ) -> Result<()> {
        // One that a swap has stopped may read columns that are gone.
        let (behind, live): (Vec<_>, Vec<_>) = self.relations[&id]
            .readers
            .iter()
            .filter(|view| !self.relations[*view].halt.is_set())
            .partition(|view| self.relations[*view].cursors.unfinished().contains(&id));
        for views in behind.chunks(1).chain([live.as_slice()]).filter(|views| !views.is_empty()) {
            let positions = self.columns_read(id, views);
            let (mut decoder, mut next) = (decoder(&positions), 0);
            while next < delta.len() {
                let cursors = &self.relations[&views[0]].cursors;
                let changes = delta.decode(&mut next, &mut decoder, |shard, key| {
                    cursors.has_read(id, shard, key)
                })?;
                views.iter().for_each(|&view| {
                    self.get(view).feed(|scan| reads_rows(scan, id), &changes, &positions)
                });
                // Or all of it would wait in the readers' queues.
                if delta.is_spilled() {
                    self.step(false)?;
                }
            }
        }
        Ok(())
    }

    fn seal(&mut self, registry: &[RegistryWrite]) -> Result<Closed> {
        let context = self.context.clone();
        let state = &mut *context.state.borrow_mut();
        if state.owned().contains(&0) {
            for (key, value) in registry {
                let slot = self.registry.load_one(state, 0, key)?;
                self.registry.change(slot).clone_from(value);
            }
            self.registry.flush(state)?;
        }
        let writes = state.seal()?;
        self.evict()?;
        Ok(Closed { writes, ..Closed::default() })
    }

    /// Shrinks the largest caches until all fit the budget.
    fn evict(&mut self) -> Result<()> {
        while self.cached_bytes > self.cache_budget {
            let Some(largest) = self
                .relations
                .values_mut()
                .filter(|installed| !installed.halt.is_set())
                .max_by_key(|installed| installed.cached_bytes)
            else {
                break;
            };
            let before = largest.cached_bytes;
            largest.each_cache(|cache| {
                cache.evict();
                Ok(())
            })?;
            self.cached_bytes = self.cached_bytes + largest.cached_bytes - before;
            if largest.cached_bytes >= before {
                break;
            }
        }
        Ok(())
    }
}

fn reads_rows(scan: &Scan, source: RelationId) -> bool {
    scan.source == source && !scan.records
}
