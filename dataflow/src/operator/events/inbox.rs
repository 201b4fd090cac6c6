//! An epoch's events, put in order.
//!
//! ```text
//! an event:  clock | rank | arrival | time | key's length | key has a NULL | key | row
//! ```
//!
//! A join's events wait while any partition that is behind could still deliver an earlier one. That
//! is what makes catching up on full topics give the answer that following them would have.

use arrow::array::{Array, new_null_array};
use weir_planner::expr::Expr;
use weir_planner::plan::Stamp;
use weir_planner::stream::Node;
use weir_storage::State;
use weir_storage::row::{Encoder, Rows};
use weir_types::Type;

use super::numbers;
use crate::Changes;
use crate::operator::Result;
use crate::operator::timeline::{Timeline, instant, read_instant};

/// How many bytes come before an event's key.
const HEADER: usize = 30;

/// How to read one input's events.
pub struct Side {
    pub key: Vec<Expr>,
    pub stamp: Stamp,
    pub types: Vec<Type>,
}

impl Side {
    pub fn both(
        [left, right]: [Vec<Expr>; 2],
        [first, second]: [Stamp; 2],
        node: &Node,
    ) -> [Side; 2] {
        [(left, first, 0), (right, second, 1)].map(|(key, stamp, input)| Side {
            key,
            stamp,
            types: node.inputs[input].types(),
        })
    }
}

pub struct Event<'a> {
    pub clock: i64,
    pub rank: u8,
    pub arrival: i64,
    pub time: i64,
    pub key: &'a [u8],
    pub key_has_null: bool,
    pub row: &'a [u8],
    pub weight: i64,
}

impl<'a> Event<'a> {
    #[inline]
    fn read(bytes: &'a [u8], weight: i64) -> Self {
        let length = u32::from_be_bytes([bytes[25], bytes[26], bytes[27], bytes[28]]);
        let (key, row) = bytes[HEADER..].split_at(length as usize);
        let [clock, arrival, time] = [0, 9, 17].map(|at| read_instant(&bytes[at..]));
        Self {
            clock,
            rank: bytes[8],
            arrival,
            time,
            key,
            key_has_null: bytes[29] != 0,
            row,
            weight,
        }
    }
}

#[derive(Default)]
pub struct Inbox {
    events: Rows,
    weights: Vec<i64>,
}

impl Inbox {
    /// Of events with one clock, those of lower `rank` go first. If they are `unstamped`, their
    /// rows have NULL for clock and arrival, so that a retraction equals its insertion.
    pub fn add(&mut self, side: &Side, rank: u8, changes: &Changes, unstamped: bool) -> Result<()> {
        let (rows, Stamp { time, clock, arrival }) = (&changes.rows, &side.stamp);
        let (key_columns, mut columns) =
            (Expr::eval_all(&side.key, rows)?, rows.columns().to_vec());
        for at in [clock, arrival].into_iter().filter_map(Expr::as_column).filter(|_| unstamped) {
            columns[at] = new_null_array(columns[at].data_type(), changes.len());
        }
        let (keys, whole) = (Rows::encode(&key_columns, changes.len()), Encoder::new(&columns));
        let (times, clocks, arrivals) =
            (numbers(time, rows)?, numbers(clock, rows)?, numbers(arrival, rows)?);
        for (row, key) in keys.iter().enumerate() {
            self.events.push_with(|out| {
                out.extend(instant(clocks[row]));
                out.push(rank);
                out.extend(instant(arrivals[row]));
                out.extend(instant(times[row]));
                out.extend((key.len() as u32).to_be_bytes());
                out.push(key_columns.iter().any(|column| column.is_null(row)).into());
                out.extend_from_slice(key);
                whole.write(row, out);
            });
        }
        self.weights.extend(&changes.weights);
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.events.size() + size_of_val(&self.weights[..])
    }

    /// Takes in the waiting events that are due.
    pub fn recall(&mut self, waiting: &mut Timeline, frontier: i64, state: &State) -> Result<()> {
        let mut end = instant(frontier).to_vec();
        end.extend((frontier == i64::MAX).then_some(u8::MAX));
        for &shard in state.owned() {
            for (bytes, weight) in waiting.take(state, shard, &end)? {
                self.events.push(&bytes);
                self.weights.push(weight);
            }
        }
        Ok(())
    }

    /// Leaves the events that are not due to wait.
    pub fn defer(&mut self, waiting: &mut Timeline, frontier: i64, state: &State) {
        for (bytes, weight) in self.events.iter().zip(&mut self.weights) {
            if !is_due(read_instant(bytes), frontier) {
                let shard = state.shards().of(Event::read(bytes, 0).key);
                waiting.add(state, shard, bytes, std::mem::take(weight));
            }
        }
    }

    pub fn in_any_order(&self) -> impl Iterator<Item = Event<'_>> + Clone {
        self.events.iter().zip(&self.weights).map(|(bytes, &weight)| Event::read(bytes, weight))
    }

    pub fn in_order(&self) -> impl Iterator<Item = Event<'_>> + Clone {
        let events = self.in_any_order().enumerate().filter(|(_, event)| event.weight != 0);
        let mut order: Vec<_> =
            events.map(|(at, event)| (event.clock, event.rank, event.arrival, at)).collect();
        // A stable sort, since it merges the stretches that arrive sorted.
        order.sort();
        order.into_iter().map(|(.., at)| Event::read(self.events.get(at), self.weights[at]))
    }
}

/// Whether an event with this clock may be taken. With no partition behind, not even one at the
/// last instant waits.
pub fn is_due(clock: i64, frontier: i64) -> bool {
    clock < frontier || frontier == i64::MAX
}
