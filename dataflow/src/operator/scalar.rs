//! The operators that look at one row at a time, and keep nothing.

use std::ops::Range;

use weir_planner::expr::Expr;
use weir_storage::State;
use weir_types::{SqlError, Type, column};

use super::{Operator, Output, Result};
use crate::Changes;

pub struct Filter {
    pub predicate: Expr,
    pub input: Vec<Type>,
}

impl Operator for Filter {
    fn apply(&mut self, _: usize, changes: Changes, _: &State, out: &mut Output) -> Result<()> {
        let predicate = std::slice::from_ref(&self.predicate);
        evaluate(predicate, &changes, &self.input, out, |predicate, changes| {
            changes.filter(&predicate[0].test(&changes.rows)?)
        });
        Ok(())
    }
}

pub struct Project {
    pub exprs: Vec<Expr>,
    pub input: Vec<Type>,
}

impl Operator for Project {
    fn apply(&mut self, _: usize, changes: Changes, _: &State, out: &mut Output) -> Result<()> {
        evaluate(&self.exprs, &changes, &self.input, out, |exprs, changes| {
            let rows = column::batch(Expr::eval_all(exprs, &changes.rows)?, changes.len());
            Ok(Changes { rows, weights: changes.weights.clone() })
        });
        Ok(())
    }
}

/// Emits what `compute` makes of the rows, in their order. A row that fails is listed, and yet goes
/// on if the expressions have NULL for what failed.
fn evaluate(
    exprs: &[Expr],
    changes: &Changes,
    input: &[Type],
    out: &mut Output,
    compute: impl Fn(&[Expr], &Changes) -> std::result::Result<Changes, SqlError>,
) {
    let strict: Vec<_> = exprs.iter().map(Expr::strict).collect();
    let passed = out.isolate(changes, input, |rows| Ok((rows.len(), compute(&strict, rows)?)));
    let forgive = |failed: Range<usize>, out: &mut Output| {
        let retried = failed.filter(|_| strict != exprs).map(|row| changes.slice(row, 1));
        retried.filter_map(|row| compute(exprs, &row).ok()).for_each(|result| out.push(result));
    };
    let mut next = 0;
    for (start, (length, result)) in passed {
        forgive(next..start, out);
        out.push(result);
        next = start + length;
    }
    forgive(next..changes.len(), out);
}
