//! The operators that look at one row at a time, and keep nothing.

use weir_planner::expr::Expr;
use weir_storage::State;
use weir_types::{Type, column};

use super::{Operator, Output, Result};
use crate::Changes;

pub struct Filter {
    pub predicate: Expr,
    pub input: Vec<Type>,
}

impl Operator for Filter {
    fn apply(&mut self, _: usize, changes: Changes, _: &State, out: &mut Output) -> Result<()> {
        let kept = out.isolate(&changes, &self.input, |changes| {
            changes.filter(&self.predicate.test(&changes.rows)?)
        });
        kept.into_iter().for_each(|(_, changes)| out.push(changes));
        Ok(())
    }
}

pub struct Project {
    pub exprs: Vec<Expr>,
    pub input: Vec<Type>,
}

impl Operator for Project {
    fn apply(&mut self, _: usize, changes: Changes, _: &State, out: &mut Output) -> Result<()> {
        let computed = out.isolate(&changes, &self.input, |changes| {
            let rows = column::batch(Expr::eval_all(&self.exprs, &changes.rows)?, changes.len());
            Ok(Changes { rows, weights: changes.weights.clone() })
        });
        computed.into_iter().for_each(|(_, changes)| out.push(changes));
        Ok(())
    }
}
