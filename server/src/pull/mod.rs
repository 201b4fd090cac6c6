//! Runs a query's plan on one committed epoch, as a lazy stream of batches.
//!
//! Scans, filters and projections are plain stream steps, so a key lookup costs little more than
//! its read. A step that holds rows reserves their [`memory`], and then spills or fails; one that
//! computes works in [`parts`] that fit a batch. In a cluster, a scan and the steps just above it
//! run where the shards are.

mod aggregate;
mod effects;
mod fragment;
mod gather;
mod join;
mod memory;
mod parts;
mod recursive;
mod scan;
mod sort;
mod sorted;
mod system;
mod topic;
mod window;

pub use fragment::Assignment;
pub use memory::{Reservation, Share};
pub use scan::{Scan, Uncommitted};
pub use sort::Sorter;
pub use system::postgres::Client;
pub use system::views::{is_listed, listed_name};
pub use topic::TopicCursor;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use weir_dataflow::{BATCH_ROWS, Committed, Layout};
use weir_planner::catalog::{Kind, Relation, RelationId};
use weir_planner::expr::{Expander, Expr, width};
use weir_planner::plan::{Op, Plan};
use weir_types::{Result, SqlError, SqlState, column};

use crate::database::{Database, stopped};

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// What a query reads.
#[derive(Clone)]
pub struct Reading {
    pub database: Arc<Database>,
    pub at: Arc<Committed>,
    /// The transaction's own writes.
    pub uncommitted: BTreeMap<RelationId, Arc<Uncommitted>>,
    /// For each recursive query under way, its last round.
    previous: BTreeMap<usize, Vec<RecordBatch>>,
    /// It computes as a view does: it leaves out a row that fails, and breaks ties by the whole row.
    as_view: bool,
    /// For whom it reads system views.
    client: Option<Arc<Client>>,
    /// Whose rows the system views give. Until it is told, nobody's.
    role: RelationId,
}

impl Reading {
    pub fn new(
        database: Arc<Database>,
        at: Arc<Committed>,
        uncommitted: BTreeMap<RelationId, Arc<Uncommitted>>,
    ) -> Self {
        let (previous, role) = (BTreeMap::new(), RelationId::NEW);
        Self { database, at, uncommitted, previous, as_view: false, role, client: None }
    }

    pub fn by(self, role: RelationId) -> Self {
        Self { role, ..self }
    }

    /// With the rows that a plan is [given](Plan::GIVEN).
    pub fn given(&self, batches: Vec<RecordBatch>) -> Self {
        let (mut reading, mut next) = (self.clone(), 0);
        let numbered = |batch: RecordBatch| {
            let first = next;
            next += batch.num_rows() as i64;
            let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(first..next));
            column::batch([batch.columns(), &[numbers][..]].concat(), batch.num_rows())
        };
        reading.previous.insert(Plan::GIVEN, batches.into_iter().map(numbered).collect());
        reading
    }

    pub fn like_a_view(self) -> Self {
        Self { as_view: true, ..self }
    }

    /// The plan, reading by the indexes that have all the rows that this query sees.
    pub fn tuned(&self, mut plan: Plan) -> Plan {
        plan.use_indexes(&|relation| {
            let built = self
                .at
                .catalog
                .indexes(relation.id)
                .filter(|index| !self.at.progress.backfills.contains_key(&index.0.id));
            (!self.uncommitted.contains_key(&relation.id))
                .then(|| built.map(|index| index.0.clone()).collect())
        });
        plan
    }

    /// Applies a step to each batch of a plan's rows.
    fn each(
        &self,
        input: Plan,
        step: impl Fn(RecordBatch) -> Result<RecordBatch> + Send + 'static,
    ) -> Result<Batches> {
        let (input, most) = (self.run(input)?, self.database.queries.bytes);
        if !self.as_view {
            return Ok(parts::map(input, most, step));
        }
        let sparing = move |batch: RecordBatch| match step(batch.clone()) {
            Err(error) if !width::is_exceeded(&error) => (0..batch.num_rows())
                .map(|row| step(batch.slice(row, 1)))
                .filter(|outcome| outcome.as_ref().err().is_none_or(width::is_exceeded))
                .collect::<Result<Vec<_>>>(),
            outcome => outcome.map(|rows| vec![rows]),
        };
        let spared = parts::map(input, most, sparing);
        Ok(spared.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten().boxed())
    }

    pub fn run(&self, plan: Plan) -> Result<Batches> {
        if let Some((fragment, ranges)) = fragment::Fragment::of(self, &plan) {
            return Ok(gather::run(self, fragment, ranges));
        }
        let (types, Plan { op, mut inputs, .. }) = (plan.types(), plan);
        Ok(match op {
            Op::Scan { relation, positions, spans, sorted } => {
                check_populated(&relation, &self.at)?;
                match relation.kind {
                    _ if relation.gives_records(&positions) => {
                        topic::scan(self, &relation, &positions)?
                    }
                    Kind::System(view) => system::scan(self, view, relation.types(), positions),
                    _ if let Some(direction) = sorted => {
                        let span = spans.iter().flatten().next();
                        let mut scan = sorted::SortedScan::new(
                            self.at.snapshot.clone(),
                            Layout::rows(&relation),
                            &positions,
                            span,
                            direction,
                        );
                        scan::repeated(move || scan.next())
                    }
                    _ => {
                        let (layout, own) =
                            (Layout::rows(&relation), self.uncommitted.get(&relation.id).cloned());
                        Scan::new(
                            self.at.snapshot.clone(),
                            layout,
                            &positions,
                            spans.as_deref(),
                            own,
                        )
                        .rows()
                    }
                }
            }
            Op::Values(rows) => {
                let most = self.database.queries.bytes;
                once(move || {
                    let values = rows.iter().map(|row| row.iter().map(Expr::constant).collect());
                    let rows: Result<Vec<Vec<_>>> = width::within(most, || values.collect());
                    Ok(column::batch_of_rows(&types, &rows?))
                })
            }
            Op::Filter(predicate) => self.each(inputs.remove(0), move |batch| {
                Ok(filter_record_batch(&batch, &predicate.test(&batch)?)?)
            })?,
            Op::Project(exprs) if effects::interleave(&exprs) => self
                .each(inputs.remove(0), move |batch| effects::row_by_row(&exprs, &types, &batch))?,
            Op::Project(exprs) => self.each(inputs.remove(0), move |batch| {
                Ok(column::batch(effects::last(&exprs, &batch)?, batch.num_rows()))
            })?,
            Op::Union => stream::iter(
                inputs.into_iter().map(|input| self.run(input)).collect::<Result<Vec<_>>>()?,
            )
            .flatten()
            .boxed(),
            Op::Join(join) => join::run(self, join, inputs.remove(0), inputs.remove(0))?,
            Op::Events(_) => return Err(needs_order()),
            Op::Aggregate { keys, calls, .. } => {
                aggregate::run(self, keys, calls, self.run(inputs.remove(0))?)
            }
            Op::Window(window) => window::run(self, window, inputs.remove(0))?,
            Op::Expand(expansion) => {
                let (added, as_view) = (types[inputs[0].columns.len()..].to_vec(), self.as_view);
                let expand = move |batch| {
                    let mut expander = Expander::new(&expansion, &added, batch);
                    from_fn(move || {
                        Ok(expander
                            .next_batch(
                                BATCH_ROWS,
                                |_, error| if as_view { Ok(()) } else { Err(error) },
                            )?
                            .map(|expanded| expanded.0))
                    })
                };
                self.run(inputs.remove(0))?.map_ok(expand).try_flatten().boxed()
            }
            Op::Recursive { id, distinct } => {
                recursive::run(self, id, distinct, inputs.remove(0), inputs.remove(0))?
            }
            Op::Previous { id } => stream::iter(self.previous[&id].clone()).map(Ok).boxed(),
        })
    }
}

fn needs_order() -> SqlError {
    SqlError::unsupported("computing at one go what depends on the order in which records came")
        .with_hint("Keep it in a materialized view or a persistent query, and select from that.")
}

/// Fails if reading a relation would give a wrong answer. A derived table is only ever as far as
/// its query has come, so it can be read at any point.
pub fn check_populated(relation: &Relation, at: &Committed) -> Result<()> {
    let source = at.progress.sources.get(&relation.id).filter(|source| source.lost);
    if let (Kind::Stream(_), Some(why)) =
        (&relation.kind, source.and_then(|source| source.stopped.as_ref()))
    {
        return Err(stopped(relation, why));
    }
    let Some(backfill) = at.progress.backfills.get(&relation.id) else { return Ok(()) };
    if let Some(why) = &backfill.stopped {
        return Err(stopped(relation, why));
    }
    if matches!(relation.kind, Kind::Derived(_)) {
        return Ok(());
    }
    let message = format!("materialized view \"{}\" is still catching up", relation.name);
    Err(SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
        .with_hint("FLUSH waits for it, and weir.views shows how far it is."))
}

pub fn once(compute: impl FnOnce() -> Result<RecordBatch> + Send + 'static) -> Batches {
    stream::once(async { compute() }).boxed()
}

pub fn map(
    input: Batches,
    step: impl Fn(RecordBatch) -> Result<RecordBatch> + Send + 'static,
) -> Batches {
    input.map(move |batch| step(batch?)).boxed()
}

/// Batches that cost time to make. After a full one, other tasks get a turn, so that a long query
/// can be cancelled and stalls no one.
pub fn from_fn(next: impl FnMut() -> Result<Option<RecordBatch>> + Send + 'static) -> Batches {
    let step = |(mut next, pause): (Box<dyn FnMut() -> _ + Send>, bool)| async move {
        if pause {
            tokio::task::yield_now().await;
        }
        let batch: Result<Option<RecordBatch>> = next();
        Ok(batch?.map(|batch| (is_full(&batch), batch)).map(|(full, batch)| (batch, (next, full))))
    };
    stream::try_unfold((Box::new(next) as Box<_>, false), step).boxed()
}

/// The rows from number `offset` on, and at most `limit` of them. It reads no further than that.
pub fn slice(input: Batches, offset: usize, limit: Option<usize>) -> Batches {
    let step = |(mut input, skip, left): (Batches, usize, usize)| async move {
        if left == 0 {
            return Ok(None);
        }
        Ok(input.try_next().await?.map(|batch| {
            let start = skip.min(batch.num_rows());
            let length = left.min(batch.num_rows() - start);
            (batch.slice(start, length), (input, skip - start, left - length))
        }))
    };
    stream::try_unfold((input, offset, limit.unwrap_or(usize::MAX)), step).boxed()
}

fn is_full(batch: &RecordBatch) -> bool {
    batch.num_rows() >= BATCH_ROWS || width::of_batch(batch) >= width::BATCH_BYTES / 16
}
