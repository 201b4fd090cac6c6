//! Set-returning functions: each row becomes many, with its weight. Nothing is kept.

use hashbrown::HashMap;
use weir_planner::expr::{Expander, Expansion};
use weir_storage::State;
use weir_storage::row::Rows;
use weir_types::{Type, column};

use super::{Operator, Output, Result};
use crate::changes::take_rows;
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

/// Each distinct row once, with the sum of its weights.
fn consolidate(changes: &Changes) -> Result<Changes> {
    let rows = Rows::encode(changes.rows.columns(), changes.len());
    let (mut places, mut distinct) = (HashMap::with_capacity(rows.len()), Vec::<(u32, i64)>::new());
    for ((row, bytes), &weight) in (0..).zip(rows.iter()).zip(&changes.weights) {
        let place: usize = *places.entry(bytes).or_insert(distinct.len());
        match distinct.get_mut(place) {
            Some(known) => known.1 += weight,
            None => distinct.push((row, weight)),
        }
    }
    let (firsts, weights) = distinct.into_iter().filter(|row| row.1 != 0).unzip();
    Ok(Changes { rows: take_rows(&changes.rows, firsts)?, weights })
}

impl Operator for Expand {
    fn apply(&mut self, _: usize, changes: Changes, _: &State, _: &mut Output) -> Result<()> {
        // Under an aggregate, little is left of a row but its key and its slide, so many are alike.
        let changes = if self.expansion.is_hopping() { consolidate(&changes)? } else { changes };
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
