//! Incremental operators: changes in, changes out.
//!
//! An operator knows nothing of threads or Kafka, and is told the time. What it has emitted by the end of an
//! epoch, summed, depends only on what it has been given, summed: not on order or batching.
//! The exception is input that it [has put off](Operator::has_deferred).
//! Where the order of records matters, they carry it in columns.

mod aggregate;
mod encode;
mod events;
mod expand;
mod join;
mod scalar;
mod sliding;
#[cfg(test)]
mod tests;
mod timeline;
mod unchanged;
mod values;
mod window;

pub use encode::Encode;
pub use unchanged::Unchanged;

use arrow::array::RecordBatch;
use itertools::Itertools;
use weir_planner::catalog::{RelationId, StateTable};
use weir_planner::stream::{self, Node};
use weir_storage::row::Decoder;
use weir_storage::state::Cached;
use weir_storage::{Epoch, State};
use weir_types::{Datum, SqlError, Type, Zone, column, text};

use crate::ledger::ERROR_TYPES;
use crate::{Changes, state_table};

/// A failure of the machine or of Weir. A row whose expression fails is [`Output::fail`]ed instead.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// How much of a failed row, or of its error, is kept to show.
const SHOWN_BYTES: usize = 1024;

/// When an epoch ends, for one plan. Event times are in milliseconds.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Time {
    pub epoch: Epoch,
    /// By the clock, in microseconds since 1970.
    pub now: i64,
    /// Windows that end by this event time have closed.
    pub watermark: i64,
    /// The watermark of the epoch before. State expires by this, so that all of it is emitted first.
    pub expired: i64,
    /// A partition that is behind may yet deliver a record with this clock, but none with less.
    pub frontier: i64,
    /// The greatest event time among this epoch's records.
    pub latest: Option<i64>,
    pub paused: bool,
    /// Its sink's topic has everything up to this epoch.
    pub published: Epoch,
    /// Beside live input, how many rows each worker may take in for catching up.
    pub ration: Option<usize>,
    /// How many bytes of its input an operator may have put off.
    pub deferrable: usize,
}

impl Default for Time {
    fn default() -> Self {
        Self {
            epoch: 0,
            now: 0,
            watermark: i64::MIN,
            expired: i64::MIN,
            frontier: i64::MAX,
            latest: None,
            paused: false,
            published: 0,
            ration: None,
            deferrable: 0,
        }
    }
}

pub trait Operator {
    /// Takes a batch from input number `input`. Never called while the operator is busy.
    fn apply(
        &mut self,
        input: usize,
        changes: Changes,
        state: &State,
        out: &mut Output,
    ) -> Result<()>;

    /// Whether the last batch, or the epoch's end, has more output to give, through `resume`.
    fn is_busy(&self) -> bool {
        false
    }

    /// Gives about one more batch, so that a large fan-out is never in memory at once.
    fn resume(&mut self, _: &State, _: &mut Output) -> Result<()> {
        Ok(())
    }

    /// Called once all of an epoch's input has been applied; and again, if that leaves it busy,
    /// when it no longer is.
    fn end_epoch(&mut self, _: Time, _: &State, _: &mut Output) -> Result<()> {
        Ok(())
    }

    /// The time by the clock at which it needs an epoch, even if no input has come.
    fn wakes_at(&self) -> Option<i64> {
        None
    }

    /// The watermark at which it has something to emit or to forget.
    fn due_at(&self) -> Option<i64> {
        None
    }

    /// Whether its output lacks some input that it has put off, as [`Time::deferrable`] allows.
    fn has_deferred(&self) -> bool {
        false
    }

    /// Roughly the memory that this epoch's input has made it hold until the epoch ends. Asked
    /// often, so it costs nothing that depends on the input.
    fn held_bytes(&self) -> usize {
        0
    }

    fn caches(&mut self) -> Vec<&mut dyn Cached> {
        Vec::new()
    }
}

/// `None` for the nodes that only route rows. `time` is that of the plan's last epoch.
pub fn build(
    node: &Node,
    view: RelationId,
    time: Time,
    state: &State,
) -> Option<Box<dyn Operator>> {
    let table = |table: StateTable| state_table(view, table);
    let input = || node.inputs[0].types();
    Some(match &node.operator {
        stream::Operator::Scan { .. } | stream::Operator::Exchange(_) | stream::Operator::Union => {
            return None;
        }
        stream::Operator::Values { rows, emitted } => {
            Box::new(values::Values::new(&node.types(), rows, table(*emitted), state))
        }
        stream::Operator::Filter(predicate) => Box::new(scalar::Scalar::filter(predicate, input())),
        stream::Operator::Sliding { filter, keys, rows, passed } => {
            Box::new(sliding::Sliding::new(
                filter,
                keys,
                &node.inputs[0],
                [*rows, *passed].map(table),
                state,
            ))
        }
        stream::Operator::Events(events, first) => {
            events::build(events, node, table(*first), time, state)
        }
        stream::Operator::Project(exprs) => Box::new(scalar::Scalar::project(exprs, input())),
        stream::Operator::Aggregate(plan) => {
            Box::new(aggregate::Aggregate::new(plan, &node.inputs[0], table, state))
        }
        stream::Operator::Join(join, sides) => {
            Box::new(join::Join::new(join, sides, &node.inputs, table, state))
        }
        stream::Operator::Window(window, rows) => {
            Box::new(window::Window::new(window, node, table(*rows), state))
        }
        stream::Operator::Expand(expansion) => {
            Box::new(expand::Expand::new(expansion, input(), node.types()))
        }
    })
}

#[derive(Default)]
pub struct Output {
    pub changes: Vec<Changes>,
    failures: Vec<([Datum; 5], i64)>,
}

impl Output {
    pub fn push(&mut self, changes: Changes) {
        if !changes.is_empty() {
            self.changes.push(changes);
        }
    }

    /// Lists a row in `weir.errors` or, with a negative weight, takes it off the list.
    fn fail(&mut self, message: &str, row: &[Datum], types: &[Type], weight: i64) {
        let show = |(value, ty): (&Datum, _)| {
            if value.is_null() {
                "null".to_owned()
            } else {
                text::to_string(value, ty, Zone::default())
            }
        };
        let payload = format!("({})", row.iter().zip(types).map(show).join(", "));
        let [message, payload] =
            [message, &payload].map(|text| text[..text.floor_char_boundary(SHOWN_BYTES)].into());
        self.failures.push(([Datum::Null, Datum::Null, message, payload, Datum::Null], weight));
    }

    fn fail_encoded(
        &mut self,
        message: &str,
        row: &[u8],
        types: &[Type],
        weight: i64,
    ) -> Result<()> {
        let mut rows = decoder(types);
        rows.push(row)?;
        self.fail(message, &column::row(&column::batch(rows.finish(), 1), 0), types, weight);
        Ok(())
    }

    pub fn take_failures(&mut self) -> Option<Changes> {
        let (rows, weights): (Vec<_>, _) = std::mem::take(&mut self.failures).into_iter().unzip();
        (!rows.is_empty())
            .then(|| Changes { rows: column::batch_of_rows(&ERROR_TYPES, &rows), weights })
    }

    /// Runs `compute` on all the rows that it doesn't fail for, in slices, giving each slice's
    /// start. A batch that fails is halved until the rows to blame stand alone.
    fn isolate<T>(
        &mut self,
        changes: &Changes,
        types: &[Type],
        compute: impl Fn(&Changes) -> std::result::Result<T, SqlError>,
    ) -> Vec<(usize, T)> {
        let (mut done, mut pending) = (Vec::new(), vec![(0, changes.len())]);
        while let Some((start, length)) = pending.pop() {
            let slice = (length < changes.len()).then(|| changes.slice(start, length));
            match compute(slice.as_ref().unwrap_or(changes)) {
                Ok(result) => done.push((start, result)),
                Err(_) if length > 1 => {
                    pending.extend([(start + length / 2, length - length / 2), (start, length / 2)])
                }
                Err(error) => self.fail(
                    &error.message,
                    &column::row(&changes.rows, start),
                    types,
                    changes.weights[start],
                ),
            }
        }
        done
    }
}

fn decoder<'a>(types: impl IntoIterator<Item = &'a Type>) -> Decoder {
    Decoder::new(&types.into_iter().map(Type::arrow).collect::<Vec<_>>())
}

/// The columns of two batches of as many rows, side by side.
fn beside(left: &RecordBatch, right: &RecordBatch) -> RecordBatch {
    column::batch([left.columns(), right.columns()].concat(), left.num_rows())
}

/// Whether this is the worker that the rows of an empty key go to.
fn owns_empty_key(state: &State) -> bool {
    state.owned().contains(&state.shards().of(&[]))
}
