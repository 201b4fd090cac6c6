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

/// How many bytes decide an event's order, and how many come before its key.
const ORDER: usize = 17;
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
    fn read(bytes: &'a [u8], weight: i64) -> Self {
        let length = u32::from_be_bytes([bytes[25], bytes[26], bytes[27], bytes[28]]);
        let (key, row) = bytes[HEADER..].split_at(length as usize);
        let [clock, arrival, time] = [0, 9, ORDER].map(|at| read_instant(&bytes[at..]));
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

    /// Trades the events whose clock has reached the `frontier` for those waiting that are before
    /// it, and then gives them all in order.
    pub fn in_step<'a>(
        &'a mut self,
        waiting: &mut Timeline,
        frontier: i64,
        state: &State,
    ) -> Result<impl Iterator<Item = Event<'a>> + use<'a>> {
        let mut end = instant(frontier).to_vec();
        // With no partition behind, not even an event at the last instant waits.
        end.extend((frontier == i64::MAX).then_some(u8::MAX));
        for (bytes, weight) in
            self.events.iter().zip(&mut self.weights).filter(|event| event.0 >= &end[..])
        {
            let shard = state.shards().of(Event::read(bytes, 0).key);
            waiting.add(state, shard, bytes, std::mem::take(weight));
        }
        for &shard in state.owned() {
            for (bytes, weight) in waiting.take(state, shard, &end)? {
                self.events.push(&bytes);
                self.weights.push(weight);
            }
        }
        Ok(self.in_order())
    }

    pub fn in_order(&self) -> impl Iterator<Item = Event<'_>> + Clone {
        let mut order: Vec<_> =
            (0..self.weights.len()).filter(|&at| self.weights[at] != 0).collect();
        order.sort_by_key(|&at| &self.events.get(at)[..ORDER]);
        order.into_iter().map(|at| Event::read(self.events.get(at), self.weights[at]))
    }
}
