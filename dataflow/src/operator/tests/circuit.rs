//! Runs a view's operators on one thread, over real state, with no timely in between.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use tempfile::TempDir;
use weir_planner::bind::{Binder, Parameters, Session};
use weir_planner::catalog::{Catalog, Relation, RelationId};
use weir_planner::parse::{Statement, parse};
use weir_planner::stream::{self, Node};
use weir_storage::journal::{Claimant, Config, Keeper, Limits, Mirror};
use weir_storage::log::EmbeddedLog;
use weir_storage::{Journal, Shards, State, Store};
use weir_types::{Datum, SqlError, Type, Zone, column};

use super::{Row, Value};
use crate::Changes;
use crate::operator::{Operator, Output, Time, build};

/// A table's index, a row of it, and a weight.
pub type Change = (usize, (Value, Value), i64);

const TABLES: [RelationId; 2] = [RelationId(100), RelationId(200)];

struct Nobody;

impl Session for Nobody {
    fn zone(&self) -> Zone {
        Zone::default()
    }

    fn dialect(&self) -> weir_types::Dialect {
        Default::default()
    }

    fn role(&self) -> RelationId {
        RelationId::FOUNDER
    }

    fn search_path(&self, _: &Catalog) -> Vec<RelationId> {
        vec![RelationId::PUBLIC]
    }

    fn functions(&self, _: &str) -> Vec<weir_planner::bind::HostFunction> {
        Vec::new()
    }

    fn next_value(&self, _: &Relation) -> weir_planner::expr::HostBody {
        unreachable!("no view writes")
    }

    fn now(&self) -> i64 {
        0
    }

    fn user(&self) -> &str {
        "nobody"
    }

    fn setting(&self, name: &str) -> weir_types::Result<String> {
        Err(SqlError::unsupported(name))
    }
}

fn plan(query: &str) -> Relation {
    let mut catalog = Arc::new(Catalog::default());
    let sql = format!(
        "CREATE TABLE a (k int, v int); CREATE TABLE b (k int, v int); CREATE MATERIALIZED VIEW m AS {query}"
    );
    for (statement, id) in parse(&sql, &Default::default())
        .unwrap()
        .iter()
        .zip(TABLES.into_iter().chain([RelationId(300)]))
    {
        let mut binder = Binder::new(&catalog, &Nobody, Parameters::none());
        let definition = match statement {
            Statement::CreateTable(create) => binder.create_table(create),
            Statement::CreateView(create) => binder.create_view(create),
            other => panic!("{other:?}"),
        };
        let relation = Arc::new(Relation { id, ..definition.unwrap().relation });
        Arc::make_mut(&mut catalog).insert(relation);
    }
    Relation::clone(catalog.named(RelationId::PUBLIC, "m").unwrap())
}

struct Part {
    node: Node,
    operator: Option<Box<dyn Operator>>,
    inputs: Vec<Part>,
}

impl Part {
    fn new(node: &Node, view: RelationId, state: &State) -> Self {
        let inputs = node.inputs.iter().map(|input| Part::new(input, view, state)).collect();
        Self { node: node.clone(), operator: build(node, view, Time::default(), state), inputs }
    }

    fn has_deferred(&self) -> bool {
        self.operator.iter().any(|operator| operator.has_deferred())
            || self.inputs.iter().any(Part::has_deferred)
    }

    /// Passes one batch of one table through or, with none, the end of the epoch.
    fn run(&mut self, batch: Option<(usize, &Changes)>, time: Time, state: &State) -> Vec<Changes> {
        if let stream::Operator::Scan { relation, positions } = &self.node.operator {
            let batch = batch.filter(|batch| TABLES[batch.0] == *relation);
            return batch
                .map(|batch| batch.1.project(positions.iter().copied()))
                .into_iter()
                .collect();
        }
        let inputs = self.inputs.iter_mut().map(|input| input.run(batch, time, state));
        let Some(operator) = &mut self.operator else { return inputs.flatten().collect() };
        let mut out = Output::default();
        for (index, batches) in inputs.enumerate() {
            for changes in batches {
                operator.apply(index, changes, state, &mut out).unwrap();
                while operator.is_busy() {
                    operator.resume(state, &mut out).unwrap();
                }
            }
        }
        if batch.is_none() {
            operator.end_epoch(time, state, &mut out).unwrap();
            while operator.is_busy() {
                operator.resume(state, &mut out).unwrap();
                if !operator.is_busy() {
                    operator.end_epoch(time, state, &mut out).unwrap();
                }
            }
        }
        out.changes
    }

    fn flush(&mut self, state: &mut State, rng: &mut Rng) {
        for cache in self.operator.iter_mut().flat_map(|operator| operator.caches()) {
            cache.flush(state).unwrap();
            if rng.u8(..4) == 0 {
                cache.evict();
            }
        }
        self.inputs.iter_mut().for_each(|input| input.flush(state, rng));
    }
}

pub struct Circuit {
    /// The sum of all output so far.
    pub view: BTreeMap<Row, i64>,
    /// Whether that lacks some input.
    pub has_deferred: bool,
    id: RelationId,
    root: Part,
    /// Its clock starts in 1970, and each epoch takes a second.
    pub time: Time,
    state: State,
    journal: Journal,
    keeper: Keeper,
    /// The last epoch, which reaches RocksDB only after the next has been computed.
    uncommitted: Vec<weir_storage::journal::Sealed>,
    _folder: TempDir,
}

impl Circuit {
    pub fn new(query: &str) -> Self {
        let (folder, relation, shards) =
            (TempDir::new().unwrap(), plan(query), Shards::new(2).unwrap());
        let store = Arc::new(Store::open(&folder.path().join("state"), 1 << 20).unwrap());
        let log = Arc::new(EmbeddedLog::open(&folder.path().join("topics")).unwrap());
        let claimant = Claimant { id: 1, name: String::new() };
        let config = Config {
            cluster: "c".to_owned(),
            claimant,
            shards: Some(shards),
            limits: Limits::default(),
        };
        let follower = Mirror::open(log, store.clone(), config).unwrap();
        let (mirror, journal) = (follower.mirror().clone(), Journal::claim(follower).unwrap());
        let keeper =
            Keeper::recover(mirror, vec![0, 1], (0, journal.committed().clone()), &()).unwrap();
        let state = State::open(store, shards, &[0, 1]).unwrap();
        let root = Part::new(relation.plan().unwrap(), relation.id, &state);
        Self {
            view: BTreeMap::new(),
            has_deferred: false,
            id: relation.id,
            root,
            time: Time::default(),
            state,
            journal,
            keeper,
            uncommitted: Vec::new(),
            _folder: folder,
        }
    }

    /// For a query of one aggregate, whose tables will only have insertions.
    pub fn appending(mut self) -> Self {
        fn mark(node: &mut Node) {
            node.append_only = true;
            node.inputs.iter_mut().for_each(mark);
        }
        mark(&mut self.root.node);
        self.rebuild();
        self
    }

    fn rebuild(&mut self) {
        self.root = Part::new(&self.root.node, self.id, &self.state);
    }

    pub fn epoch(&mut self, changes: &[Change], rng: &mut Rng) {
        let mut output = Vec::new();
        for some in changes.chunks(rng.usize(1..=changes.len().max(1))) {
            for table in 0..TABLES.len() {
                let row = |(_, (k, v), weight): &Change| {
                    ([k, v].map(|value| Datum::from(value.map(|value| value as i32))), *weight)
                };
                let (rows, weights): (Vec<_>, _) =
                    some.iter().filter(|change| change.0 == table).map(row).unzip();
                let batch = Changes {
                    rows: column::batch_of_rows(&[Type::Int4, Type::Int4], &rows),
                    weights,
                };
                output.extend(self.root.run(Some((table, &batch)), self.time, &self.state));
            }
        }
        output.extend(self.root.run(None, self.time, &self.state));
        (self.time.epoch, self.time.now) = (self.time.epoch + 1, self.time.now + 1_000_000);
        for changes in output {
            for (row, weight) in changes.weights.iter().enumerate() {
                *self
                    .view
                    .entry(column::row(&changes.rows, row).iter().map(Datum::as_int).collect())
                    .or_default() += weight;
            }
        }
        self.view.retain(|_, copies| *copies != 0);

        self.root.flush(&mut self.state, rng);
        self.has_deferred = self.root.has_deferred();
        self.journal
            .commit(|generation| self.keeper.append(generation, &self.uncommitted))
            .unwrap();
        self.keeper.apply(&self.uncommitted, self.journal.committed().clone()).unwrap();
        self.uncommitted = self.state.seal().unwrap();
        if rng.u8(..4) == 0 {
            self.rebuild();
        }
    }
}
