//! Set-returning functions: each row becomes many, with its weight. Nothing is kept.

use weir_planner::expr::{Expander, Expansion};
use weir_storage::State;
use weir_types::{Type, column};

use super::{Operator, Output, Result};
use crate::{BATCH_ROWS, Changes};

pub struct Expand {
    expansion: Expansion,
    input: Vec<Type>,
    added: Vec<Type>,
    unfinished: Option<(Expander, Changes)>,
}

impl Expand {
    pub fn new(expansion: &Expansion, input: Vec<Type>, mut output: Vec<Type>) -> Self {
        Self {
            expansion: expansion.clone(),
            added: output.split_off(input.len()),
            input,
            unfinished: None,
        }
    }
}

impl Operator for Expand {
    fn apply(&mut self, _: usize, changes: Changes, _: &State, _: &mut Output) -> Result<()> {
        self.unfinished =
            Some((Expander::new(&self.expansion, &self.added, changes.rows.clone()), changes));
        Ok(())
    }

    fn is_busy(&self) -> bool {
        self.unfinished.is_some()
    }

    fn resume(&mut self, _: &State, out: &mut Output) -> Result<()> {
        let Some((expander, changes)) = &mut self.unfinished else { return Ok(()) };
        let fail = |row, error: weir_types::SqlError| {
            out.fail(
                &error.message,
                &column::row(&changes.rows, row),
                &self.input,
                changes.weights[row],
            );
            Ok(())
        };
        match expander.next_batch(BATCH_ROWS, fail)? {
            Some((rows, sources)) => {
                out.push(Changes {
                    rows,
                    weights: sources.iter().map(|&row| changes.weights[row as usize]).collect(),
                });
            }
            None => self.unfinished = None,
        }
        Ok(())
    }
}
