//! A worker thread: decodes records, runs every relation's dataflow on the shards that it owns,
//! and seals what changed when the coordinator closes an epoch.

mod backfill;
mod materialize;
mod pool;
mod wiring;

pub use pool::Workers;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use weir_connectors::format::{Decoded, Decoder};
use weir_planner::catalog::{Kind, Relation, RelationId, StateTable};
use weir_storage::journal::Sealed;
use weir_storage::log::Fetched;
use weir_storage::state::{Cached, Table};
use weir_storage::{State, TableId};
use weir_types::{Datum, column};

use self::backfill::Cursors;
use self::wiring::{Context, Dataflow};
use crate::halt::Halt;
use crate::operator::{Result, Time};
use crate::retained::Retained;
use crate::{Changes, Delta, Layout, state_table};

/// The coordinator's own state, in shard 0.
pub const REGISTRY: TableId = TableId(1);

/// How many microseconds history may outstay its time, so that an idle view drops it in batches.
const EXPIRY_DELAY: i64 = 1_000_000;

pub enum Command {
    Install(Arc<Relation>, Halt),
    Drop(RelationId),
    /// Records of a source. A stream's go to the given views only.
    Records {
        source: RelationId,
        records: Fetched,
        views: Vec<RelationId>,
    },
    Write(RelationId, Changes),
    /// The relations that may have changed, with all that read them.
    Settle(BTreeSet<RelationId>, Time),
    Seal(Arc<Vec<RegistryWrite>>),
    /// The last epoch is in RocksDB.
    Release,
}

/// A key, and its value unless it is deleted.
pub type RegistryWrite = (Vec<u8>, Option<Vec<u8>>);

/// One worker's part of an epoch, or all the workers'.
#[derive(Default)]
pub struct Closed {
    pub writes: Vec<Sealed>,
    pub deltas: Vec<(RelationId, Delta)>,
    /// The touched views that have yet to read all of a table or view.
    pub backfilling: BTreeSet<RelationId>,
    /// When touched views need an epoch by the clock.
    pub wakes: Vec<(RelationId, i64)>,
}

struct Installed {
    relation: Arc<Relation>,
    dataflow: Dataflow,
    halt: Halt,
    /// What each of a view's inputs reads.
    scans: Vec<(RelationId, Vec<usize>)>,
    /// The views that read this relation.
    readers: Vec<RelationId>,
    cursors: Cursors,
    retained: Retained,
    /// When its oldest history is to go.
    expiry: Option<i64>,
    decoder: Option<Decoder>,
    cached_bytes: usize,
}

impl Installed {
    /// Gives a view some changes to `source`, whose columns are those at `positions`.
    fn feed(&mut self, source: RelationId, changes: &Changes, positions: &[usize]) {
        if self.halt.is_set() {
            return;
        }
        let inputs =
            self.scans.iter().zip(&mut self.dataflow.inputs).filter(|(scan, _)| scan.0 == source);
        for ((_, wanted), input) in inputs {
            input.send(
                changes.project(
                    wanted.iter().filter_map(|column| positions.binary_search(column).ok()),
                ),
            );
        }
    }

    fn wakes_at(&self) -> Option<i64> {
        let operators =
            self.dataflow.operators.iter().filter_map(|operator| operator.borrow().wakes_at());
        operators.chain(self.expiry).min().filter(|_| !self.halt.is_set())
    }

    fn each_cache(&mut self, mut visit: impl FnMut(&mut dyn Cached) -> Result<()>) -> Result<()> {
        self.cached_bytes = 0;
        for operator in &self.dataflow.operators {
            for cache in operator.borrow_mut().caches() {
                visit(cache)?;
                self.cached_bytes += cache.cached_bytes();
            }
        }
        Ok(())
    }
}

struct Worker<'a> {
    timely: &'a mut timely::worker::Worker,
    context: Rc<Context>,
    relations: BTreeMap<RelationId, Installed>,
    registry: Table<Vec<u8>>,
    cache_budget: usize,
    cached_bytes: usize,
}

impl<'a> Worker<'a> {
    fn new(timely: &'a mut timely::worker::Worker, state: State, cache_budget: usize) -> Self {
        let registry = Table::new(REGISTRY, &state);
        let context =
            Rc::new(Context { state: RefCell::new(state), failure: RefCell::new(Ok(())) });
        Self {
            timely,
            context,
            relations: BTreeMap::new(),
            registry,
            cache_budget,
            cached_bytes: 0,
        }
    }

    /// Runs the operators that have work; if none has and `park`, waits until something happens.
    fn step(&mut self, park: bool) -> Result<()> {
        self.timely.step_or_park((!park).then_some(std::time::Duration::ZERO));
        self.context.failure.replace(Ok(()))
    }

    fn get(&mut self, id: RelationId) -> &mut Installed {
        self.relations.get_mut(&id).expect("the coordinator names only what it has installed")
    }

    fn handle(&mut self, command: Command) -> Result<Option<Closed>> {
        match command {
            Command::Install(relation, halt) => self.install(relation, halt)?,
            Command::Drop(id) => self.uninstall(id),
            Command::Records { source, records, views } => self.decode(source, &records, &views),
            Command::Write(table, changes) => self.get(table).dataflow.inputs[0].send(changes),
            Command::Settle(touched, time) => return self.settle(touched, time).map(Some),
            Command::Seal(registry) => return self.seal(&registry).map(Some),
            Command::Release => self.context.state.borrow_mut().release(),
        }
        Ok(None)
    }

    fn install(&mut self, relation: Arc<Relation>, halt: Halt) -> Result<()> {
        let inputs = relation.inputs();
        inputs.iter().for_each(|&input| self.get(input).readers.push(relation.id));
        let stored = inputs
            .into_iter()
            .filter(|input| !matches!(self.relations[input].relation.kind, Kind::Stream(_)));
        let cursors = Cursors::load(relation.id, stored, &self.context.state.borrow())?;
        let scans = relation
            .plan()
            .iter()
            .flat_map(|plan| plan.scans())
            .map(|(id, positions)| (id, positions.to_vec()))
            .collect();
        let (dataflow, decoder) = (
            Dataflow::build(self.timely, &relation, &self.context, &halt),
            relation.record_schema().map(Decoder::new),
        );
        let retained = Retained::new(relation.id, &self.context.state.borrow());
        self.relations.insert(
            relation.id,
            Installed {
                relation,
                dataflow,
                halt,
                scans,
                readers: Vec::new(),
                cursors,
                retained,
                expiry: None,
                decoder,
                cached_bytes: 0,
            },
        );
        Ok(())
    }

    fn uninstall(&mut self, id: RelationId) {
        let Some(Installed { relation, cached_bytes, .. }) = self.relations.remove(&id) else {
            return;
        };
        self.cached_bytes -= cached_bytes;
        relation
            .inputs()
            .into_iter()
            .for_each(|input| self.get(input).readers.retain(|&reader| reader != id));
        let mut state = self.context.state.borrow_mut();
        (0..relation.tables).for_each(|table| state.drop_table(state_table(id, StateTable(table))));
    }

    /// The columns of `source` that any of `views` reads, in order.
    fn columns_read(&self, source: RelationId, views: &[RelationId]) -> Vec<usize> {
        let scans = views
            .iter()
            .flat_map(|view| &self.relations[view].scans)
            .filter(|scan| scan.0 == source);
        scans.flat_map(|scan| scan.1.iter().copied()).collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn decode(&mut self, id: RelationId, records: &Fetched, views: &[RelationId]) {
        let read = self.columns_read(id, views);
        let source = self.get(id);
        let is_table = matches!(source.relation.kind, Kind::TopicTable(_));
        let positions = if is_table { (0..source.relation.columns.len()).collect() } else { read };
        let Some(decoder) = &mut source.decoder else { return };
        let Decoded { rows, tombstones, failures } = decoder.decode(records, &positions);

        let partition = Datum::Int4(records.partition as i32);
        let failures: Vec<_> = failures
            .into_iter()
            .map(|bad| [partition.clone(), bad.offset.into(), bad.error.into(), bad.payload.into()])
            .collect();
        if !failures.is_empty() {
            source
                .dataflow
                .bad_records
                .send(Changes::inserts(column::batch_of_rows(&Layout::ERROR_TYPES, &failures)));
        }
        let changes = Changes {
            rows,
            weights: tombstones.into_iter().map(|deletes| if deletes { -1 } else { 1 }).collect(),
        };
        if is_table {
            source.dataflow.inputs[0].send(changes);
        } else {
            views.iter().for_each(|&view| self.get(view).feed(id, &changes, &positions));
        }
    }

    /// Finishes the touched relations, each after those that it reads.
    fn settle(&mut self, touched: BTreeSet<RelationId>, time: Time) -> Result<Closed> {
        let mut closed = Closed::default();
        for &id in &touched {
            self.backfill(id)?;
            closed
                .backfilling
                .extend(Some(id).filter(|_| !self.relations[&id].cursors.unfinished().is_empty()));
        }
        let (mut waiting, mut unfinished, mut running) =
            (touched.clone(), touched, BTreeSet::new());
        while !unfinished.is_empty() {
            let is_ready = |id: &RelationId| {
                self.relations[id].scans.iter().all(|scan| !unfinished.contains(&scan.0))
            };
            for id in waiting.extract_if(.., is_ready).collect::<Vec<_>>() {
                self.get(id).dataflow.close(time);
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
                let delta = self.finish(id, time)?;
                closed.wakes.extend(self.get(id).wakes_at().map(|wake| (id, wake)));
                self.forward(id, &delta)?;
                closed.deltas.extend((!delta.is_empty()).then_some((id, delta)));
            }
        }
        Ok(closed)
    }

    fn backfill(&mut self, id: RelationId) -> Result<()> {
        let context = self.context.clone();
        for input in self.get(id).cursors.unfinished() {
            let (layout, view) = (Layout::rows(&self.relations[&input].relation), self.get(id));
            for changes in view.cursors.advance(input, &layout, &context.state.borrow())? {
                view.feed(input, &changes, &layout.all_columns());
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
        let mut write = || {
            installed.each_cache(|cache| Ok(cache.flush(state)?))?;
            installed.cursors.flush(state)?;
            installed.dataflow.errors.borrow_mut().finish(state)?;
            let delta = installed.dataflow.rows.borrow_mut().finish(state)?;
            if let Some(history) = installed.relation.history {
                let ends = |kept: Time| kept.now.saturating_add(history);
                let oldest = installed
                    .retained
                    .turn(state, time, delta.chunks()?, |kept| ends(kept) < time.now)?;
                installed.expiry = oldest.map(|oldest| ends(oldest).saturating_add(EXPIRY_DELAY));
            }
            Ok(delta)
        };
        let delta = if is_view { halt.contain(write) } else { write() };
        self.cached_bytes = self.cached_bytes + self.relations[&id].cached_bytes - before;
        delta
    }

    /// Passes a relation's changes on. The views that have read all of it share one decoding.
    fn forward(&mut self, id: RelationId, delta: &Delta) -> Result<()> {
        let (rows, readers) =
            (self.relations[&id].dataflow.rows.clone(), &self.relations[&id].readers);
        let (behind, live): (Vec<_>, Vec<_>) = readers
            .iter()
            .partition(|view| self.relations[*view].cursors.unfinished().contains(&id));
        for views in behind.chunks(1).chain([live.as_slice()]).filter(|views| !views.is_empty()) {
            let positions = self.columns_read(id, views);
            let (mut decoder, mut next) = (rows.borrow().layout.decoder(&positions), 0);
            while next < delta.len() {
                let cursors = &self.relations[&views[0]].cursors;
                let changes = delta.decode(&mut next, &mut decoder, |shard, key| {
                    cursors.has_read(id, shard, key)
                })?;
                views.iter().for_each(|&view| self.get(view).feed(id, &changes, &positions));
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
