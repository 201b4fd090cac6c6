//! Set-returning functions, which make many rows of each.

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_arrays;
use serde::{Deserialize, Serialize};
use weir_types::{Datum, Result, SqlError, Type, column};

use super::Expr;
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

impl Expansion {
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
    /// The input row being expanded, and the rest of its set once that is begun.
    row: usize,
    set: Option<RowIter>,
}

impl Expander {
    pub fn new(expansion: &Expansion, added: &[Type], input: RecordBatch) -> Self {
        Self { expansion: expansion.clone(), added: added.to_vec(), input, row: 0, set: None }
    }

    /// Up to `most` more rows, with the input row that each came from; `None` at the end. A row's
    /// set ends at its first error, which goes to `failed`.
    pub fn next_batch(
        &mut self,
        most: usize,
        mut failed: impl FnMut(usize, SqlError) -> Result<()>,
    ) -> Result<Option<(RecordBatch, Vec<u32>)>> {
        let (mut added, mut sources) = (Vec::new(), Vec::new());
        while self.row < self.input.num_rows() && added.len() < most {
            let start = || {
                let set = self.expansion.rows(&column::row(&self.input, self.row));
                set.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
            };
            match self.set.get_or_insert_with(start).next() {
                Some(Ok(values)) => {
                    added.push(values);
                    sources.push(self.row as u32);
                }
                end => {
                    end.and_then(Result::err).map_or(Ok(()), |error| failed(self.row, error))?;
                    (self.row, self.set) = (self.row + 1, None);
                }
            }
        }
        if added.is_empty() {
            return Ok(None);
        }
        let mut columns =
            take_arrays(self.input.columns(), &UInt32Array::from(sources.clone()), None)?;
        columns.extend_from_slice(column::batch_of_rows(&self.added, &added).columns());
        Ok(Some((column::batch(columns, sources.len()), sources)))
    }
}
