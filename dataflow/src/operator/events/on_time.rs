//! Drops the events whose window has closed, and lists them.

use arrow::array::BooleanArray;
use weir_planner::expr::Expr;
use weir_storage::State;
use weir_types::{Type, column};

use super::numbers;
use crate::Changes;
use crate::operator::{Operator, Output, Result, Time};

pub const LATE: &str = "the record is late: its window has closed";

pub struct OnTime {
    pub closes: Expr,
    pub clock: Expr,
    pub slack: i64,
    pub types: Vec<Type>,
    /// As the last epoch left it.
    pub watermark: i64,
}

impl Operator for OnTime {
    fn apply(&mut self, _: usize, changes: Changes, _: &State, out: &mut Output) -> Result<()> {
        let limits = numbers(&self.closes, &changes.rows)?
            .into_iter()
            .zip(numbers(&self.clock, &changes.rows)?);
        let floor = self.watermark.saturating_sub(self.slack);
        let on_time: Vec<_> = limits.map(|(closes, clock)| closes > clock.max(floor)).collect();
        for row in (0..changes.len()).filter(|&row| !on_time[row]) {
            out.fail(LATE, &column::row(&changes.rows, row), &self.types, changes.weights[row]);
        }
        out.push(changes.filter(&BooleanArray::from(on_time))?);
        Ok(())
    }

    fn end_epoch(&mut self, time: Time, _: &State, _: &mut Output) -> Result<()> {
        self.watermark = time.watermark;
        Ok(())
    }
}
