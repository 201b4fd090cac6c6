//! Set-returning functions, which make many rows of each.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::Int64Type;
use serde::{Deserialize, Serialize};
use weir_types::time::check_timestamp;
use weir_types::{Datum, Interval, Result, SqlError, Type, column};

use super::{Expr, width};
use crate::functions::{FunctionRef, RowIter};

/// A call of a set-returning function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SetCall {
    pub(crate) function: FunctionRef,
    pub args: Vec<Expr>,
    /// How many columns it gives.
    pub width: usize,
}

/// Set-returning functions that advance in step, the shorter padded with NULLs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expansion {
    pub calls: Vec<SetCall>,
    /// Whether a last column numbers the rows.
    pub ordinality: bool,
}

/// A series of timestamps from one column to another, a fixed time apart, such as `HOP` makes.
#[derive(Clone, Copy)]
struct Hops {
    bounds: [usize; 2],
    micros: i64,
}

impl Expansion {
    pub fn is_hopping(&self) -> bool {
        self.hops().is_some()
    }

    fn hops(&self) -> Option<Hops> {
        let [call] = self.calls.as_slice() else { return None };
        let [.., start, stop, step] = call.args.as_slice() else { return None };
        let &Datum::Interval(Interval { months: 0, days: 0, micros }) = step.as_literal()? else {
            return None;
        };
        let hops = Hops { bounds: [start.as_column()?, stop.as_column()?], micros };
        (call.function.name == "generate_series" && micros > 0 && !self.ordinality).then_some(hops)
    }

    /// The new columns for one input row.
    fn rows(&self, input: &[Datum]) -> Result<RowIter> {
        let start = |call: &SetCall| {
            let value = |arg: &Expr| {
                arg.as_column().map_or_else(|| arg.constant(), |at| Ok(input[at].clone()))
            };
            let values: Vec<_> = call.args.iter().map(value).collect::<Result<_>>()?;
            let types: Vec<_> = call.args.iter().map(|arg| arg.ty.clone()).collect();
            Ok((call.function.call_set(&values, &types)?.fuse(), call.width))
        };
        let mut sets: Vec<_> = self.calls.iter().map(start).collect::<Result<_>>()?;
        let ordinality = self.ordinality;
        Ok(Box::new((1_i64..).map_while(move |number| {
            let (mut row, mut ended) = (Vec::new(), true);
            for (set, width) in &mut sets {
                match set.next() {
                    Some(Ok(values)) => {
                        ended = false;
                        row.extend(values);
                    }
                    Some(Err(error)) => return Some(Err(error)),
                    None => row.resize(row.len() + *width, Datum::Null),
                }
            }
            row.extend(ordinality.then_some(Datum::Int8(number)));
            (!ended).then_some(Ok(row))
        })))
    }
}

/// Expands one batch, a bounded number of rows at a time.
pub struct Expander {
    expansion: Expansion,
    added: Vec<Type>,
    input: RecordBatch,
    /// How many copies of its widest row a batch has room for.
    room: usize,
    /// The input row being expanded, and the rest of its set once that is begun.
    row: usize,
    set: Option<RowIter>,
    /// In place of that set, the row's last hop.
    hop: Option<i64>,
}

/// New columns, and the input row that each of their rows came from.
type Added = (Vec<ArrayRef>, Vec<u32>);

impl Expander {
    pub fn new(expansion: &Expansion, added: &[Type], input: RecordBatch) -> Self {
        let (expansion, added) = (expansion.clone(), added.to_vec());
        let room = width::rows_per_batch(&input, usize::MAX);
        Self { expansion, added, input, room, row: 0, set: None, hop: None }
    }

    /// Up to `most` more rows, with the input row that each came from; `None` at the end. A row's
    /// set ends at its first error, which goes to `failed`.
    pub fn next_batch(
        &mut self,
        most: usize,
        failed: impl FnMut(usize, SqlError) -> Result<()>,
    ) -> Result<Option<(RecordBatch, Vec<u32>)>> {
        let most = most.min(self.room);
        let (added, sources) = match self.expansion.hops() {
            Some(hops) => self.next_hops(hops, most, failed)?,
            None => self.next_rows(most, failed)?,
        };
        if sources.is_empty() {
            return Ok(None);
        }
        let mut columns =
            take_arrays(self.input.columns(), &UInt32Array::from(sources.clone()), None)?;
        columns.extend(added);
        Ok(Some((column::batch(columns, sources.len()), sources)))
    }

    fn next_rows(
        &mut self,
        most: usize,
        mut failed: impl FnMut(usize, SqlError) -> Result<()>,
    ) -> Result<Added> {
        let (mut added, mut sources, mut bytes) = (Vec::new(), Vec::new(), 0);
        while self.row < self.input.num_rows() && added.len() < most && bytes < width::BATCH_BYTES {
            let start = || {
                let set = self.expansion.rows(&column::row(&self.input, self.row));
                set.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
            };
            match self.set.get_or_insert_with(start).next() {
                Some(Ok(values)) => {
                    bytes += values.iter().map(Datum::heap_size).sum::<usize>();
                    added.push(values);
                    sources.push(self.row as u32);
                }
                end => {
                    end.and_then(Result::err).map_or(Ok(()), |error| failed(self.row, error))?;
                    (self.row, self.set) = (self.row + 1, None);
                }
            }
        }
        Ok((column::batch_of_rows(&self.added, &added).columns().to_vec(), sources))
    }

    /// What calling the function would give, with nothing allocated for each row.
    fn next_hops(
        &mut self,
        hops: Hops,
        most: usize,
        mut failed: impl FnMut(usize, SqlError) -> Result<()>,
    ) -> Result<Added> {
        let input = &self.input;
        let [starts, stops] = hops.bounds.map(|at| input.column(at).as_primitive::<Int64Type>());
        let (mut added, mut sources) = (Vec::<i64>::new(), Vec::new());
        while self.row < input.num_rows() && added.len() < most {
            let row = self.row;
            let next = match self.hop {
                Some(last) => check_timestamp(last.saturating_add(hops.micros)),
                None => Ok(starts.value(row)),
            };
            match next {
                Ok(at) if at <= stops.value(row) && starts.is_valid(row) && stops.is_valid(row) => {
                    added.push(at);
                    sources.push(row as u32);
                    self.hop = Some(at);
                }
                end => {
                    end.err().map_or(Ok(()), |error| failed(row, error))?;
                    (self.row, self.hop) = (row + 1, None);
                }
            }
        }
        let added: ArrayRef = Arc::new(Int64Array::from(added));
        Ok((vec![added], sources))
    }
}
