//! Keeps a table's changes back, netted, while their query is paused. A topic needs no such thing,
//! as it can be read later.
//!
//! ```text
//! a timeline of:  0 | row  ->  copies
//! ```

use arrow::array::BooleanArray;
use weir_planner::expr::Expr;
use weir_storage::row::Rows;
use weir_storage::state::Cached;
use weir_storage::{State, TableId};
use weir_types::Type;

use super::{Emitter, numbers};
use crate::Changes;
use crate::gathered::Gathered;
use crate::operator::timeline::Timeline;
use crate::operator::{Operator, Output, Result, Time};

pub struct Hold {
    types: Vec<Type>,
    window: Option<(Expr, i64)>,
    /// This epoch's changes, until its time is known.
    arrived: Gathered,
    held: Timeline,
    /// Pausing and resuming make the operator anew.
    paused: bool,
    released: bool,
}

impl Hold {
    pub fn new(
        types: Vec<Type>,
        window: Option<(Expr, i64)>,
        table: TableId,
        paused: bool,
        state: &State,
    ) -> Self {
        let held = Timeline::new(table, state, false);
        Self { types, window, arrived: Gathered::default(), held, paused, released: false }
    }

    /// An expiry would cancel its window's held row, or look like a deletion once it is released.
    fn without_expiries(&self, changes: Changes, time: Time) -> Result<Changes> {
        let Some((end, retention)) = &self.window else { return Ok(changes) };
        let is_news: Vec<bool> = numbers(end, &changes.rows)?
            .into_iter()
            .zip(&changes.weights)
            .map(|(end, &weight)| weight > 0 || end.saturating_add(*retention) > time.expired)
            .collect();
        Ok(changes.filter(&BooleanArray::from(is_news))?)
    }
}

impl Operator for Hold {
    fn apply(&mut self, _: usize, changes: Changes, _: &State, out: &mut Output) -> Result<()> {
        if self.paused || self.window.is_some() {
            self.arrived.push(changes);
        } else {
            out.push(changes);
        }
        Ok(())
    }

    fn end_epoch(&mut self, time: Time, state: &State, out: &mut Output) -> Result<()> {
        for changes in self.arrived.take() {
            let changes = self.without_expiries(changes, time)?;
            if !self.paused {
                out.push(changes);
                continue;
            }
            for (row, weight) in
                Rows::encode(changes.rows.columns(), changes.len()).iter().zip(changes.weights)
            {
                self.held.add(state, state.owned()[0], &[&[0], row].concat(), weight);
            }
        }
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

    fn held_bytes(&self) -> usize {
        self.arrived.bytes()
    }

    fn caches(&mut self) -> Vec<&mut dyn Cached> {
        vec![self.held.cache()]
    }
}
