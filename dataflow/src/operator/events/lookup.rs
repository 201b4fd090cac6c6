//! A stream joined to a table as the table then was.
//!
//! ```text
//! join key | row  ->  copies     (the table, up to the last event taken)
//! a timeline of the events and table changes that are ahead of the frontier
//! ```
//!
//! A change to the table emits nothing, and an event is never kept once it has been joined.

use std::ops::ControlFlow;

use weir_storage::state::{Bag, Cached};
use weir_storage::{State, TableId};

use super::inbox::{Inbox, Side};
use super::{Emitter, padding};
use crate::Changes;
use crate::operator::timeline::Timeline;
use crate::operator::{Operator, Output, Result, Time};

const CACHED_ROWS: usize = 16;
const TABLE: u8 = 0;
const STREAM: u8 = 1;

pub struct Lookup {
    outer: bool,
    sides: [Side; 2],
    inbox: Inbox,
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
        let (waiting, table) =
            (Timeline::new(waiting, state, false), Bag::new(table, state, CACHED_ROWS, false));
        Self { outer, sides, inbox: Inbox::default(), waiting, table }
    }
}

impl Operator for Lookup {
    fn apply(&mut self, input: usize, changes: Changes, _: &State, _: &mut Output) -> Result<()> {
        let rank = [STREAM, TABLE][input];
        self.inbox.add(&self.sides[input], rank, &changes, rank == TABLE)
    }

    fn end_epoch(&mut self, time: Time, state: &State, out: &mut Output) -> Result<()> {
        let (mut inbox, nothing) = (std::mem::take(&mut self.inbox), padding(&self.sides[1].types));
        let mut emitter = Emitter::new(self.sides.iter().flat_map(|side| &side.types));
        for event in inbox.in_step(&mut self.waiting, time.frontier, state)? {
            if event.rank == TABLE {
                if !event.key_has_null {
                    self.table.add(state, event.key, event.row, event.weight);
                }
                continue;
            }
            let mut matched = false;
            let _ = self.table.scan(state, event.key, None, |row, copies| {
                if copies > 0 {
                    matched = true;
                    emitter.push(&[event.row, row], [], event.weight * copies)?;
                }
                Ok(ControlFlow::Continue(()))
            })?;
            if self.outer && !matched {
                emitter.push(&[event.row, &nothing], [], event.weight)?;
            }
        }
        out.changes.extend(emitter.finish());
        Ok(())
    }

    fn caches(&mut self) -> Vec<&mut dyn Cached> {
        vec![self.waiting.cache(), &mut self.table]
    }
}
