//! The part of a plan that runs where the shards are: a scan, the filters and projections above
//! it, and perhaps the first half of an aggregate.
//!
//! It runs a page at a time, and keeps nothing in between. So a node holds one page for each
//! query, and a query that is given up costs it no more.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use weir_dataflow::{Changes, Layout};
use weir_planner::aggregate::Call;
use weir_planner::catalog::{Kind, Relation};
use weir_planner::expr::{self, Expr, width};
use weir_planner::plan::{Op, Plan};
use weir_storage::{KeyRange, Shard, Snapshot};
use weir_types::{Result, SqlError, column};

use super::aggregate::{Groups, Partial};
use super::parts::Parts;
use super::{Reading, Scan, check_populated};

/// A page ends with the batch that takes it to this size.
pub const PAGE_BYTES: usize = 2 << 20;

#[derive(Serialize, Deserialize)]
pub struct Fragment {
    /// As the reader's epoch has it, which may be older than the other nodes' catalogs.
    relation: Relation,
    positions: Vec<usize>,
    /// Last first.
    steps: Vec<Step>,
    aggregate: Option<(Vec<Expr>, Vec<Call>)>,
    /// What it may make of one batch.
    most_bytes: usize,
}

#[derive(Serialize, Deserialize)]
enum Step {
    Filter(Expr),
    Project(Vec<Expr>),
}

/// What one node is to do next.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub fragment: Arc<Fragment>,
    pub stretches: Vec<(Shard, KeyRange)>,
    /// After which it ends the page.
    pub time: Duration,
}

/// The output of an assignment's first stretches.
#[derive(Default, Serialize, Deserialize)]
pub struct Page {
    pub pieces: Vec<Piece>,
    pub bytes: usize,
    /// What is left of the stretch that it stopped in.
    pub rest: Option<KeyRange>,
}

#[derive(Serialize, Deserialize)]
pub enum Piece {
    Rows(Changes),
    Groups(Partial),
    /// Of a stretch.
    End,
    /// It comes in its turn, so a query that has enough rows before then doesn't fail.
    Failure(SqlError),
}

/// Whether any node would compute it alike.
fn is_portable(expr: &Expr) -> bool {
    !expr.any(&mut |part| match &part.op {
        expr::Op::Host(_) | expr::Op::Now | expr::Op::Parameter(_) => true,
        expr::Op::Call(function) => function.volatile,
        expr::Op::Quantified { test, .. } => !is_portable(test),
        expr::Op::Lambda(_, bodies) => !bodies.iter().all(is_portable),
        _ => false,
    })
}

fn can_split(call: &Call) -> bool {
    call.merges() && call.operands().chain(&call.filter).all(is_portable)
}

impl Fragment {
    /// All of a plan, if it can be one and there are other nodes; and the ranges that it reads.
    pub fn of(reading: &Reading, plan: &Plan) -> Option<(Self, Vec<KeyRange>)> {
        if reading.at.peers.roster.nodes.len() == 1 || reading.as_view {
            return None;
        }
        let (aggregate, mut plan) = match &plan.op {
            Op::Aggregate { keys, calls, .. }
                if keys.iter().all(is_portable) && calls.iter().all(can_split) =>
            {
                (Some((keys.clone(), calls.clone())), &plan.inputs[0])
            }
            _ => (None, plan),
        };
        let mut steps = Vec::new();
        let (relation, positions, spans) = loop {
            steps.push(match &plan.op {
                Op::Filter(predicate) if is_portable(predicate) => Step::Filter(predicate.clone()),
                Op::Project(exprs) if exprs.iter().all(is_portable) => Step::Project(exprs.clone()),
                Op::Scan { relation, positions, spans, sorted: None } => {
                    break (relation, positions, spans);
                }
                _ => return None,
            });
            plan = &plan.inputs[0];
        };
        if relation.gives_records(positions)
            || matches!(relation.kind, Kind::System(_))
            || reading.uncommitted.contains_key(&relation.id)
            || check_populated(relation, &reading.at).is_err()
        {
            return None;
        }
        let layout = Layout::rows(relation);
        let ranges = match spans {
            None => vec![KeyRange::all()],
            Some(spans) if spans.iter().any(|span| layout.is_point(span)) => return None,
            Some(spans) => spans.iter().map(|span| layout.key_range(span)).collect(),
        };
        // Only its layout matters, and its plan may be large.
        let relation =
            Relation { kind: Kind::Table, sql: String::new(), ..Relation::clone(relation) };
        let (positions, most_bytes) = (positions.clone(), reading.database.queries.bytes / 2);
        Some((Self { relation, positions, steps, aggregate, most_bytes }, ranges))
    }

    /// None so far, if it aggregates.
    pub fn groups(&self) -> Option<Groups> {
        self.aggregate.clone().map(|(keys, calls)| Groups::new(keys, calls))
    }

    fn apply(&self, changes: Changes) -> Result<Changes> {
        self.steps.iter().rev().try_fold(changes, |changes, step| match step {
            Step::Filter(predicate) => changes.filter(&predicate.test(&changes.rows)?),
            Step::Project(exprs) => {
                let rows = column::batch(Expr::eval_all(exprs, &changes.rows)?, changes.len());
                Ok(Changes { rows, weights: changes.weights })
            }
        })
    }
}

impl Assignment {
    pub fn page(&self, at: &Snapshot) -> Page {
        let mut page = Page::default();
        if let Err(error) = self.fill(at, &mut page) {
            page.pieces.push(Piece::Failure(error));
        }
        page
    }

    fn fill(&self, at: &Snapshot, page: &mut Page) -> Result<()> {
        let (fragment, due) = (&self.fragment, Instant::now() + self.time);
        let layout = Layout::rows(&fragment.relation);
        for stretch in &self.stretches {
            let mut scan =
                Scan::of_shard(at.clone(), layout.clone(), &fragment.positions, stretch.clone());
            let (mut groups, mut is_full) = (fragment.groups(), false);
            while !is_full && let Some(changes) = scan.next()? {
                let mut parts = Parts::new(changes.len(), fragment.most_bytes);
                while let Some(bytes) = parts.step(|start, length| {
                    let changes = fragment.apply(changes.slice(start, length))?;
                    match &mut groups {
                        Some(groups) => groups.add(&changes.rows, |row| changes.weights[row]),
                        None if changes.is_empty() => Ok(0),
                        None => {
                            let bytes =
                                width::of_batch(&changes.rows) + size_of_val(&*changes.weights);
                            page.pieces.push(Piece::Rows(changes));
                            Ok(bytes)
                        }
                    }
                })? {
                    // A page can't end within a batch.
                    page.bytes += bytes;
                    if page.bytes > PAGE_BYTES + fragment.most_bytes {
                        return Err(width::exceeded());
                    }
                }
                is_full = page.bytes >= PAGE_BYTES || Instant::now() >= due;
            }
            page.pieces.extend(groups.map(|groups| Piece::Groups(groups.into_partial())));
            page.rest = scan.unread();
            page.pieces.extend(page.rest.is_none().then_some(Piece::End));
            if is_full {
                break;
            }
        }
        Ok(())
    }
}
