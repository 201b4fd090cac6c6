//! Where a query that keeps no rows ends: its records, gathered until the epoch does.

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use weir_storage::row::Rows;

use crate::gathered::Gathered;
use crate::{Changes, Delta};

#[derive(Default)]
pub struct Outbox(Gathered);

/// The two numbers, from column `first` on, that put a row in order.
fn order(changes: &Changes, first: usize, row: usize) -> [i64; 2] {
    [first, first + 1].map(|at| changes.rows.column(at).as_primitive::<Int64Type>().value(row))
}

/// Each row's index, once for each of its copies.
fn copies(changes: &Changes) -> impl Iterator<Item = usize> {
    changes
        .weights
        .iter()
        .enumerate()
        .flat_map(|(row, &weight)| std::iter::repeat_n(row, weight.max(0) as usize))
}

impl Outbox {
    pub fn push(&mut self, changes: Changes) {
        self.0.push(changes);
    }

    pub fn held_bytes(&self) -> usize {
        self.0.bytes()
    }

    /// A sink's chunks of records, for the publisher to put in order with the other workers'.
    pub fn take_chunks(&mut self) -> Vec<Vec<u8>> {
        let chunk = |changes: Changes| changes.rows.column(0).as_binary::<i32>().value(0).to_vec();
        self.0.take().into_iter().map(chunk).collect()
    }

    /// A push query's rows, in order. They have all come to this worker.
    pub fn take_delta(&mut self) -> Delta {
        let (mut rows, mut places, mut delta) = (Vec::new(), Vec::new(), Delta::default());
        for changes in self.0.take() {
            places.extend(copies(&changes).map(|row| {
                (order(&changes, changes.rows.num_columns() - 2, row), rows.len(), row)
            }));
            rows.push(Rows::encode(changes.rows.columns(), changes.len()));
        }
        places.sort_unstable();
        places.into_iter().for_each(|(_, batch, row)| delta.push(0, rows[batch].get(row), &[], 1));
        delta
    }
}
