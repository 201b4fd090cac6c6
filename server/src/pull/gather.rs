//! Runs a [fragment](super::fragment) on every node at once, at the reader's epoch.
//!
//! Each range of keys is a *stretch* in each shard. A node goes through its own stretches, at most
//! a page's worth of output ahead of the reader. The reader takes them in the order of a plain
//! scan, so rows and groups come in the same order however the shards are placed.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, StreamExt, TryStreamExt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use weir_dataflow::Committed;
use weir_planner::plan::{Op, Plan};
use weir_storage::KeyRange;
use weir_types::{Result, SqlError};

use super::fragment::{Assignment, Fragment, PAGE_BYTES, Page, Piece};
use super::scan::repeated;
use super::{Batches, Reading, aggregate};
use crate::database::remote::{self, Call};

/// Many queries want only their first rows, so pages start short and grow to the second length.
const PAGE_TIME: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(100)];
/// In one assignment.
const MOST_STRETCHES: usize = 256;
/// What a waiting page costs beyond its rows.
const PAGE_OVERHEAD: usize = 16 << 10;

/// A page's pieces, and the room that they take until the reader comes to them.
type Waiting = (Vec<Piece>, OwnedSemaphorePermit);

#[derive(Clone)]
struct Job {
    at: Arc<Committed>,
    fragment: Arc<Fragment>,
    ranges: Arc<[KeyRange]>,
}

struct Gathering {
    job: Job,
    /// Each node's pages, and what is left of its last. There are none until a row is wanted.
    nodes: Vec<(UnboundedReceiver<Waiting>, std::vec::IntoIter<Piece>)>,
    /// How many stretches have ended.
    turn: usize,
}

pub fn run(reading: &Reading, fragment: Fragment, ranges: Vec<KeyRange>) -> Batches {
    let groups = fragment.groups();
    let job = Job { at: reading.at.clone(), fragment: Arc::new(fragment), ranges: ranges.into() };
    let next = |mut gathering: Gathering| async move {
        let piece = gathering.next().await?;
        Result::<_>::Ok(piece.map(|piece| (piece, gathering)))
    };
    let pieces = stream::try_unfold(Gathering { job, nodes: Vec::new(), turn: 0 }, next).boxed();
    match groups {
        Some(groups) => aggregate::fold(reading, groups, pieces, |groups, piece| match piece {
            Piece::Groups(partial) => groups.merge(&partial),
            _ => Err(SqlError::internal("rows where groups are due")),
        }),
        None => pieces.map_ok(rows).try_flatten().boxed(),
    }
}

fn rows(piece: Piece) -> Batches {
    let mut unread = Some(piece);
    repeated(move || match unread.take() {
        Some(Piece::Rows(changes)) => Ok(Some(changes)),
        Some(_) => Err(SqlError::internal("groups where rows are due")),
        None => Ok(None),
    })
}

impl Gathering {
    async fn next(&mut self) -> Result<Option<Piece>> {
        let roster = &self.job.at.peers.roster;
        while self.nodes.len() < roster.nodes.len() {
            let (sender, pages) = unbounded_channel();
            tokio::spawn(self.job.clone().supply(self.nodes.len(), sender));
            self.nodes.push((pages, Vec::new().into_iter()));
        }
        while self.turn < self.job.ranges.len() * roster.owners.len() {
            let (pages, pieces) = &mut self.nodes[roster.owners[self.turn % roster.owners.len()]];
            match pieces.next() {
                Some(Piece::End) => self.turn += 1,
                Some(Piece::Failure(error)) => return Err(error),
                Some(piece) => return Ok(Some(piece)),
                None => {
                    let page = pages.recv().await;
                    *pieces =
                        page.ok_or_else(|| SqlError::internal("a scan ended early"))?.0.into_iter();
                }
            }
        }
        Ok(None)
    }
}

impl Job {
    /// Sends one node's pages, until they are all sent, one has failed, or the reader has gone.
    async fn supply(self, node: usize, pages: UnboundedSender<Waiting>) {
        let (shards, room) =
            (self.at.peers.roster.shards_of(node), Arc::new(Semaphore::new(PAGE_BYTES)));
        let total = self.ranges.len() * shards.len();
        let (mut done, mut unread, mut time) = (0, None, PAGE_TIME[0]);
        while done < total && !pages.is_closed() {
            let mut stretches = Vec::new();
            for turn in done..total.min(done + MOST_STRETCHES) {
                let range =
                    unread.take().unwrap_or_else(|| self.ranges[turn / shards.len()].clone());
                stretches.push((shards[turn % shards.len()], range));
            }
            let assignment = Assignment { fragment: self.fragment.clone(), stretches, time };
            let Page { pieces, bytes, rest } = match self.page(node, assignment).await {
                Ok(page) => page,
                Err(error) => Page { pieces: vec![Piece::Failure(error)], ..Page::default() },
            };
            done = match pieces.last() {
                Some(Piece::Failure(_)) => total,
                _ => done + pieces.iter().filter(|piece| matches!(piece, Piece::End)).count(),
            };
            (unread, time) = (rest, PAGE_TIME[1].min(time * 4));
            let size = PAGE_BYTES.min(bytes + PAGE_OVERHEAD) as u32;
            let Ok(taken) = room.clone().acquire_many_owned(size).await else { return };
            let _ = pages.send((pieces, taken));
        }
    }

    async fn page(&self, node: usize, assignment: Assignment) -> Result<Page> {
        let at = self.at.clone();
        let work = move || match node == at.peers.me {
            true => Ok(assignment.page(&at.snapshot)),
            false => remote::call::<Page>(
                &at.peers,
                node,
                Some(at.snapshot.epoch),
                &Call::Scan(assignment),
            ),
        };
        tokio::task::spawn_blocking(work).await.map_err(SqlError::internal)?
    }
}

impl Reading {
    /// The plan's lines, with one more above each part that runs on every node.
    pub fn explain(&self, plan: &Plan) -> Vec<String> {
        let (mut lines, mut pending) = (Vec::new(), vec![(plan, 0, false)]);
        for line in plan.explain() {
            let Some((step, depth, is_within)) = pending.pop() else { break };
            let starts = !is_within && Fragment::of(self, step).is_some();
            if starts {
                let what = match step.op {
                    Op::Aggregate { .. } => "partial aggregates",
                    _ => "rows",
                };
                let (indent, nodes) = ("  ".repeat(depth), self.at.peers.roster.nodes.len());
                lines.push(format!("{indent}Gather {what} from {nodes} nodes"));
            }
            let is_pushed = is_within || starts;
            lines.push(if is_pushed { format!("  {line}") } else { line });
            pending.extend(step.inputs.iter().rev().map(|input| (input, depth + 1, is_pushed)));
        }
        lines
    }
}
