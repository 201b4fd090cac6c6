//! Keeps a table's changes back, netted, while their query is paused. A topic needs no such thing,
//! as it can be read later.
//!
//! ```text
//! a timeline of:  0 | row  ->  copies
//! ```

use weir_storage::row::Rows;
use weir_storage::state::Cached;
use weir_storage::{State, TableId};
use weir_types::Type;

use super::Emitter;
use crate::Changes;
use crate::operator::timeline::Timeline;
use crate::operator::{Operator, Output, Result, Time};

pub struct Hold {
    types: Vec<Type>,
    held: Timeline,
    /// Pausing and resuming make the operator anew.
    paused: bool,
    released: bool,
}

impl Hold {
    pub fn new(types: Vec<Type>, table: TableId, paused: bool, state: &State) -> Self {
        Self { types, held: Timeline::new(table, state, false), paused, released: false }
    }
}

impl Operator for Hold {
    fn apply(&mut self, _: usize, changes: Changes, state: &State, out: &mut Output) -> Result<()> {
        if !self.paused {
            out.push(changes);
            return Ok(());
        }
        for (row, weight) in
            Rows::encode(changes.rows.columns(), changes.len()).iter().zip(changes.weights)
        {
            self.held.add(state, state.owned()[0], &[&[0], row].concat(), weight);
        }
        Ok(())
    }

    fn end_epoch(&mut self, _: Time, state: &State, out: &mut Output) -> Result<()> {
        if self.paused || std::mem::replace(&mut self.released, true) {
            return Ok(());
        }
        let mut emitter = Emitter::new(&self.types);
        for &shard in state.owned() {
            self.held
                .take(state, shard, &[1])?
                .iter()
                .try_for_each(|(item, weight)| emitter.push(&[&item[1..]], [], *weight))?;
        }
        out.changes.extend(emitter.finish());
        Ok(())
    }

    fn caches(&mut self) -> Vec<&mut dyn Cached> {
        vec![self.held.cache()]
    }
}
