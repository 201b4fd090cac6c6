//! The operators to which the order of records matters, or their event time.
//!
//! Workers decode records in parallel, so these gather an epoch's events, put them in order when it
//! ends, and take them one by one. Rows that need ordering stay encoded until they are emitted.

mod changelog;
mod hold;
mod inbox;
mod latest;
mod lookup;
mod on_time;
mod sessions;
mod within;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, new_null_array};
use arrow::datatypes::Int64Type;
use weir_planner::expr::Expr;
use weir_planner::plan::Events;
use weir_planner::stream::{self, Node, storage_key};
use weir_storage::row::{Decoder, Rows};
use weir_storage::{State, TableId};
use weir_types::{Type, column};

use super::sliding::Sliding;
use super::{Operator, Result, Time, decoder};
use crate::{BATCH_BYTES, BATCH_ROWS, Changes};

/// Its state tables are numbered from `first`.
pub fn build(
    events: &Events,
    node: &Node,
    first: TableId,
    time: Time,
    state: &State,
) -> Box<dyn Operator> {
    let tables = [0, 1, 2, 3].map(|number| TableId(first.0 + number));
    let (input, types) = (&node.inputs[0], node.inputs[0].types());
    match events.clone() {
        Events::Hold { window } => {
            Box::new(hold::Hold::new(types, window, first, time.paused, state))
        }
        Events::Latest { key, deleted, stamp, versions } => {
            Box::new(latest::Latest::new(key, deleted, stamp, versions, types, first, state))
        }
        Events::Changelog { key, before, time, expires } => Box::new(changelog::Changelog {
            key,
            before,
            time,
            expires,
            types,
            arrived: Default::default(),
        }),
        Events::Lookup { outer, keys, stamps } => Box::new(lookup::Lookup::new(
            outer,
            inbox::Side::both(keys, stamps, node),
            tables,
            state,
        )),
        Events::Within { outer, keys, stamps, before, after, grace } => {
            Box::new(within::Within::new(
                outer,
                inbox::Side::both(keys, stamps, node),
                [after, before],
                grace,
                tables,
                state,
            ))
        }
        Events::OnTime { closes, clock, slack } => {
            Box::new(on_time::OnTime { closes, clock, slack, types, watermark: time.watermark })
        }
        Events::Closed { closes } => {
            let keys = storage_key(&types, input.key.as_deref());
            Box::new(Sliding::new(
                &stream::Sliding::by_watermark(&closes),
                &keys,
                input,
                [tables[0], tables[1]],
                state,
            ))
        }
        Events::Sessions { key, stamp, gap, grace, retention, sealed } => {
            let rules = sessions::Rules { gap, grace, retention, sealed };
            Box::new(sessions::Sessions::new(
                inbox::Side { key, stamp, types },
                rules,
                tables,
                state,
            ))
        }
    }
}

/// A bigint's value in each row. NULL is the least.
fn numbers(expr: &Expr, rows: &RecordBatch) -> Result<Vec<i64>> {
    Ok(expr
        .eval(rows)?
        .as_primitive::<Int64Type>()
        .iter()
        .map(|number| number.unwrap_or(i64::MIN))
        .collect())
}

/// The encoding of a row of NULLs.
fn padding(types: &[Type]) -> Vec<u8> {
    let nulls: Vec<_> = types.iter().map(|ty| new_null_array(&ty.arrow(), 1)).collect();
    Rows::encode(&nulls, 1).get(0).to_vec()
}

/// Makes batches of encoded rows, each followed by `N` bigints.
struct Emitter<const N: usize> {
    decoder: Decoder,
    row: Vec<u8>,
    numbers: [Vec<i64>; N],
    weights: Vec<i64>,
    bytes: usize,
    batches: Vec<Changes>,
}

impl<const N: usize> Emitter<N> {
    fn new<'a>(types: impl IntoIterator<Item = &'a Type>) -> Self {
        let (row, weights, bytes, batches) = Default::default();
        Self {
            decoder: decoder(types),
            row,
            numbers: [const { Vec::new() }; N],
            weights,
            bytes,
            batches,
        }
    }

    /// Adds the row that `parts` make up.
    fn push(
        &mut self,
        parts: &[&[u8]],
        numbers: [i64; N],
        weight: i64,
    ) -> weir_storage::Result<()> {
        self.row.clear();
        parts.iter().for_each(|part| self.row.extend_from_slice(part));
        self.decoder.push(&self.row)?;
        self.numbers.iter_mut().zip(numbers).for_each(|(column, number)| column.push(number));
        self.weights.push(weight);
        self.bytes += self.row.len();
        if self.weights.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES {
            self.cut();
        }
        Ok(())
    }

    fn cut(&mut self) {
        let mut columns = self.decoder.finish();
        columns.extend(
            self.numbers
                .iter_mut()
                .map(|numbers| Arc::new(Int64Array::from(std::mem::take(numbers))) as ArrayRef),
        );
        self.batches.push(Changes {
            rows: column::batch(columns, self.weights.len()),
            weights: std::mem::take(&mut self.weights),
        });
        self.bytes = 0;
    }

    fn finish(mut self) -> Vec<Changes> {
        if !self.weights.is_empty() {
            self.cut();
        }
        self.batches
    }
}
