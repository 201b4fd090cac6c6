//! A stream joined to a table as the table then was.
//!
//! ```text
//! join key | row  ->  copies     (the table, up to the last event taken)
//! a timeline of the events and table changes that are ahead of the frontier
//! ```
//!
//! A change to the table emits nothing, and an event is never kept once it has been joined.
//!
//! Only a change to its own key can alter an event's result. So an event that no such change
//! follows needs no place in the order: its batch is joined as it is, once the changes are made.

use std::cell::LazyCell;
use std::collections::VecDeque;
use std::ops::ControlFlow;

use arrow::array::BooleanArray;
use arrow::compute::not;
use hashbrown::HashMap;
use weir_planner::expr::Expr;
use weir_storage::row::{Encoder, Rows};
use weir_storage::state::{Bag, Cached};
use weir_storage::{State, TableId};

use super::inbox::{Inbox, Side, is_due};
use super::{Emitter, numbers, padding};
use crate::Changes;
use crate::changes::take_rows;
use crate::gathered::Gathered;
use crate::operator::timeline::Timeline;
use crate::operator::{Operator, Output, Result, Time, beside};

const CACHED_ROWS: usize = 16;
const TABLE: u8 = 0;
const STREAM: u8 = 1;

pub struct Lookup {
    sides: [Side; 2],
    /// What an unmatched event is joined to, if the join is outer.
    padding: Option<Vec<u8>>,
    /// This epoch's changes to the table, and its events.
    inbox: Inbox,
    events: Gathered,
    /// Those that have yet to be joined as the epoch ends.
    unhindered: VecDeque<Changes>,
    waiting: Timeline,
    table: Bag,
}

impl Lookup {
    pub fn new(
        outer: bool,
        sides: [Side; 2],
        [waiting, table, ..]: [TableId; 4],
        state: &State,
    ) -> Self {
        Self {
            padding: outer.then(|| padding(&sides[1].types)),
            sides,
            inbox: Inbox::default(),
            events: Gathered::default(),
            unhindered: VecDeque::new(),
            waiting: Timeline::new(waiting, state, false),
            table: Bag::new(table, state, CACHED_ROWS, false),
        }
    }

    fn emitter(&self) -> Emitter<0> {
        Emitter::new(self.sides.iter().flat_map(|side| &side.types))
    }

    fn keys(&self, events: &Changes) -> Result<Rows> {
        Ok(Rows::encode(&Expr::eval_all(&self.sides[0].key, &events.rows)?, events.len()))
    }

    /// Takes this epoch's events, and marks those that are due and that no change follows.
    fn marked(&mut self, inbox: &Inbox, frontier: i64) -> Result<Vec<(Changes, BooleanArray)>> {
        let changes = inbox
            .in_any_order()
            .filter(|change| change.rank == TABLE && is_due(change.clock, frontier));
        let last_of_all = changes.clone().map(|change| change.clock).max().unwrap_or(i64::MIN);
        let last_of_key = LazyCell::new(|| {
            let mut last = HashMap::<&[u8], i64>::new();
            for change in changes {
                let clock = last.entry(change.key).or_insert(change.clock);
                *clock = change.clock.max(*clock);
            }
            last
        });
        let mut marked = Vec::new();
        for events in self.events.take() {
            let clocks = numbers(&self.sides[0].stamp.clock, &events.rows)?;
            let mut marks: Vec<_> = clocks.iter().map(|&clock| is_due(clock, frontier)).collect();
            if clocks.iter().any(|&clock| clock < last_of_all) {
                for (row, key) in self.keys(&events)?.iter().enumerate() {
                    marks[row] &= last_of_key.get(key).is_none_or(|&last| last <= clocks[row]);
                }
            }
            marked.push((events, BooleanArray::from(marks)));
        }
        Ok(marked)
    }

    /// Visits the rows that a key is now joined to, with their copies.
    fn matches(
        &mut self,
        key: &[u8],
        state: &State,
        mut visit: impl FnMut(&[u8], i64) -> weir_storage::Result<()>,
    ) -> Result<()> {
        let mut matched = false;
        let _ = self.table.scan(state, key, None, |row, copies| {
            if copies > 0 {
                matched = true;
                visit(row, copies)?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        if !matched && let Some(padding) = &self.padding {
            visit(padding, 1)?;
        }
        Ok(())
    }

    /// Joins a batch to the table as it is. Each event's first match is put beside its columns; any
    /// more go through `whole`, which bounds the size of batches.
    fn join(&mut self, events: &Changes, state: &State, out: &mut Output) -> Result<()> {
        let (keys, encoder) = (self.keys(events)?, Encoder::new(events.rows.columns()));
        self.table.warm(keys.iter());
        let mut whole = self.emitter();
        let mut firsts = Emitter::<0>::new(&self.sides[1].types);
        let (mut matched, mut event) = (Vec::with_capacity(events.len()), Vec::new());
        for (at, key) in keys.iter().enumerate() {
            self.matches(key, state, |row, copies| {
                let weight = events.weights[at] * copies;
                if matched.last() != Some(&(at as u32)) {
                    matched.push(at as u32);
                    return firsts.push(&[row], [], weight);
                }
                event.clear();
                encoder.write(at, &mut event);
                whole.push(&[&event[..], row], [], weight)
            })?;
        }
        for Changes { rows, weights } in firsts.finish() {
            let left = if weights.len() == events.len() {
                events.rows.clone()
            } else {
                take_rows(&events.rows, matched.drain(..weights.len()).collect())?
            };
            out.push(Changes { rows: beside(&left, &rows), weights });
        }
        out.changes.extend(whole.finish());
        Ok(())
    }
}

impl Operator for Lookup {
    fn apply(&mut self, input: usize, changes: Changes, _: &State, _: &mut Output) -> Result<()> {
        if input == 0 {
            self.events.push(changes);
            return Ok(());
        }
        self.inbox.add(&self.sides[1], TABLE, &changes, true)
    }

    fn end_epoch(&mut self, time: Time, state: &State, out: &mut Output) -> Result<()> {
        let mut inbox = std::mem::take(&mut self.inbox);
        inbox.recall(&mut self.waiting, time.frontier, state)?;
        let mut batches = self.marked(&inbox, time.frontier)?;
        for (events, marks) in batches.iter_mut().filter(|batch| batch.1.false_count() > 0) {
            inbox.add(&self.sides[0], STREAM, &events.filter(&not(marks)?)?, false)?;
            *events = events.filter(marks)?;
        }
        inbox.defer(&mut self.waiting, time.frontier, state);

        let mut emitter = self.emitter();
        for event in inbox.in_order() {
            if event.rank == STREAM {
                self.matches(event.key, state, |row, copies| {
                    emitter.push(&[event.row, row], [], event.weight * copies)
                })?;
            } else if !event.key_has_null {
                self.table.add(state, event.key, event.row, event.weight);
            }
        }
        self.unhindered
            .extend(batches.into_iter().map(|batch| batch.0).filter(|it| !it.is_empty()));
        out.changes.extend(emitter.finish());
        Ok(())
    }

    fn is_busy(&self) -> bool {
        !self.unhindered.is_empty()
    }

    fn resume(&mut self, state: &State, out: &mut Output) -> Result<()> {
        self.unhindered.pop_front().map_or(Ok(()), |events| self.join(&events, state, out))
    }

    fn held_bytes(&self) -> usize {
        self.inbox.bytes() + self.events.bytes()
    }

    fn caches(&mut self) -> Vec<&mut dyn Cached> {
        vec![self.waiting.cache(), &mut self.table]
    }
}
