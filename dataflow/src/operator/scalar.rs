//! The operators that look at one row at a time, and keep nothing.

use std::ops::Range;

use arrow::array::RecordBatch;
use weir_planner::expr::{Expr, Shared};
use weir_storage::State;
use weir_types::{Type, column};

use super::{Operator, Output, Result};
use crate::Changes;

/// What expressions make of some changes. The batch that they read has the same rows.
type Compute = fn(&[Expr], &RecordBatch, &Changes) -> weir_types::Result<Changes>;

pub struct Scalar {
    compute: Compute,
    exprs: Vec<Expr>,
    /// The same, but failing where those have NULL for what failed.
    strict: Vec<Expr>,
    /// The strict ones again, for a batch in which no row fails.
    shared: Shared,
    input: Vec<Type>,
}

impl Scalar {
    pub fn filter(predicate: &Expr, input: Vec<Type>) -> Self {
        Self::new(std::slice::from_ref(predicate), input, |predicate, rows, changes| {
            changes.filter(&predicate[0].test(rows)?)
        })
    }

    pub fn project(exprs: &[Expr], input: Vec<Type>) -> Self {
        Self::new(exprs, input, |exprs, rows, changes| {
            let rows = column::batch(Expr::eval_all(exprs, rows)?, changes.len());
            Ok(Changes { rows, weights: changes.weights.clone() })
        })
    }

    fn new(exprs: &[Expr], input: Vec<Type>, compute: Compute) -> Self {
        let strict: Vec<_> = exprs.iter().map(Expr::strict).collect();
        let shared = Shared::new(strict.clone(), input.len());
        Self { compute, exprs: exprs.to_vec(), strict, shared, input }
    }

    /// Emits the results of a batch in which some rows fail, in their order. Such a row is listed,
    /// and yet goes on if the expressions have NULL for what failed.
    fn salvage(&self, changes: &Changes, out: &mut Output) {
        let Self { exprs, strict, input, .. } = self;
        let compute = |exprs: &[Expr], some: &Changes| (self.compute)(exprs, &some.rows, some);
        let passed = out.isolate(changes, input, |some| Ok((some.len(), compute(strict, some)?)));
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
}

impl Operator for Scalar {
    fn apply(&mut self, _: usize, changes: Changes, _: &State, out: &mut Output) -> Result<()> {
        let rows = self.shared.extend(&changes.rows);
        match rows.and_then(|rows| (self.compute)(&self.shared.exprs, &rows, &changes)) {
            Ok(result) => out.push(result),
            Err(_) => self.salvage(&changes, out),
        }
        Ok(())
    }
}
