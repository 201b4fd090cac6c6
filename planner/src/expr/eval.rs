//! Evaluates an expression over a batch, a column at a time.
//!
//! Inside, an array of one value stands for that value in every row, so constants are never
//! spread out. An error fails the whole batch; a view then halves the batch to find its row.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array, new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{
    and_kleene, concat, filter, interleave, is_null, not, nullif, or_kleene, take,
};
use arrow::datatypes::DataType;
use weir_types::{Datum, Result, SqlError, SqlState, Type, column};

use super::{Expr, Op, compare, width};
use crate::cast;
use crate::functions::at;

/// How many times its size a document can take while it is turned into `jsonb`.
const JSONB_GROWTH: usize = 16;

impl Expr {
    /// The value for each row.
    pub fn eval(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        match batch.num_rows() {
            0 => Ok(new_null_array(&self.ty.arrow(), 0)),
            rows => spread(self.compact(batch)?, rows),
        }
    }

    pub fn eval_all(exprs: &[Expr], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        exprs.iter().map(|expr| expr.eval(batch)).collect()
    }

    /// The rows for which it is true, rather than false or NULL.
    pub fn test(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        let mut passed = BooleanBuffer::new_set(batch.num_rows());
        // A conjunct that is NULL settles a filter, although it doesn't settle an AND.
        for conjunct in if self.op == Op::And { &self.args[..] } else { std::slice::from_ref(self) }
        {
            passed = &passed & &equal_to(true, &conjunct.eval_where(batch, &passed)?);
        }
        Ok(BooleanArray::new(passed, None))
    }

    /// The value for the chosen rows, and anything for the others, which can't cause an error.
    fn eval_where(&self, batch: &RecordBatch, chosen: &BooleanBuffer) -> Result<ArrayRef> {
        if chosen.count_set_bits() == chosen.len() || self.cannot_fail() {
            return self.eval(batch);
        }
        let values = self.eval(&self.narrowed(batch, chosen)?)?;
        let mut sources = vec![0_u32; chosen.len()];
        chosen.set_indices().zip(0_u32..).for_each(|(row, source)| sources[row] = source);
        let sources = UInt32Array::new(sources.into(), Some(NullBuffer::new(chosen.clone())));
        Ok(take(&values, &sources, None)?)
    }

    /// The chosen rows. The columns that it doesn't read keep their places, but aren't copied.
    fn narrowed(&self, batch: &RecordBatch, chosen: &BooleanBuffer) -> Result<RecordBatch> {
        let (rows, mask) = (chosen.count_set_bits(), BooleanArray::new(chosen.clone(), None));
        let mut columns = vec![new_null_array(&DataType::Null, rows); batch.num_columns()];
        for index in BTreeSet::from_iter(self.columns()) {
            columns[index] = filter(batch.column(index), &mask)?;
        }
        Ok(column::batch(columns, rows))
    }

    pub(crate) fn cannot_fail(&self) -> bool {
        use Op::{And, Column, Compare, IsNull, Literal, Not, Or};
        !self.any(&mut |expr| match &expr.op {
            Column(_) | Literal(_) | Compare(_) | IsNull | Not | And | Or => false,
            Op::Parameter(_) | Op::Coalesce | Op::Array | Op::Struct | Op::Field(_) => false,
            Op::Cast { .. } => std::ptr::eq(expr.uncast(), expr),
            Op::Quantified { test, .. } => !test.cannot_fail(),
            _ => true,
        })
    }

    fn compact(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let values = self.compute(batch)?;
        if !matches!(self.op, Op::Column(_) | Op::Literal(_)) {
            width::spend(width::of_varying(&values))?;
        }
        Ok(values)
    }

    fn compute(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let rows = batch.num_rows();
        let args = || self.args.iter().map(|arg| arg.compact(batch)).collect::<Result<Vec<_>>>();
        let arg = |index: usize| self.args[index].compact(batch);
        Ok(match &self.op {
            Op::Column(index) => batch.column(*index).clone(),
            Op::Literal(value) => column::build(&self.ty, [value]),
            Op::Parameter(index) => {
                return Err(SqlError::internal(format!("${} has no value", index + 1)));
            }
            Op::Now => return Err(crate::stream::misplaced_clock()),
            Op::Call(function) => {
                let types: Vec<_> = self.args.iter().map(|arg| arg.ty.clone()).collect();
                function.call(&args()?, &types, &self.ty, rows)?
            }
            Op::Cast { explicit, zone } => {
                let zone = zone.as_deref().map(str::parse).transpose()?.unwrap_or_default();
                let values = arg(0)?;
                width::check(match self.ty {
                    Type::Bpchar(Some(length)) => length as usize * values.len(),
                    Type::Jsonb => JSONB_GROWTH * width::of_varying(&values),
                    _ => 0,
                })?;
                cast::apply(&values, &self.args[0].ty, &self.ty, zone, *explicit)?
            }
            Op::Compare(comparison) => Arc::new(compare::compare(
                *comparison,
                &arg(0)?,
                &arg(1)?,
                &self.args[0].ty.base(),
            )?),
            Op::IsNull => Arc::new(is_null(&arg(0)?)?),
            Op::Not => Arc::new(not(arg(0)?.as_boolean())?),
            Op::And | Op::Or => Arc::new(self.connective(batch)?),
            Op::Case => self.case(batch)?,
            Op::Coalesce => self.coalesce(batch)?,
            Op::Canonical => compare::canonical(&arg(0)?, &self.ty),
            Op::Quantified { all, test } => {
                Arc::new(compare::quantified(*all, test, &self.args[0].eval(batch)?, &arg(1)?)?)
            }
            Op::Struct => column::structs(Self::eval_all(&self.args, batch)?, None, rows),
            Op::Field(index) => {
                let structs = arg(0)?;
                nullif(structs.as_struct().column(*index), &is_null(&structs)?)?
            }
            Op::Lambda(iteration, bodies) => iteration.eval(bodies, &self.args, &self.ty, batch)?,
            Op::OrNull => self.args[0].or_null(batch)?,
            Op::Host(_) | Op::Greatest | Op::Least | Op::Array | Op::OnlyRow => {
                let (args, mut out, mut bytes) = (args()?, column::Builder::new(&self.ty), 0);
                for row in 0..rows {
                    let value =
                        self.combine(args.iter().map(|arg| column::get(arg, at(arg, row))))?;
                    bytes += value.heap_size();
                    width::check(bytes)?;
                    out.push(&value);
                }
                out.finish()
            }
        })
    }

    /// A batch that fails is halved until the rows to blame stand alone.
    fn or_null(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let (rows, half) = (batch.num_rows(), batch.num_rows() / 2);
        match self.eval(batch) {
            Err(error) if error.code == SqlState::INTERNAL_ERROR || width::is_exceeded(&error) => {
                Err(error)
            }
            Err(_) if rows == 1 => Ok(new_null_array(&self.ty.arrow(), 1)),
            Err(_) => {
                let first = self.or_null(&batch.slice(0, half))?;
                let second = self.or_null(&batch.slice(half, rows - half))?;
                Ok(concat(&[first.as_ref(), second.as_ref()])?)
            }
            values => values,
        }
    }

    fn combine(&self, mut values: impl Iterator<Item = Datum>) -> Result<Datum> {
        match self.op {
            Op::Host(ref host) => (host.body)(&values.collect::<Vec<_>>()),
            Op::Array => Ok(Datum::Array(values.collect())),
            Op::OnlyRow if values.next().and_then(|rows| rows.as_int()) > Some(1) => {
                Err(SqlError::new(
                    SqlState::CARDINALITY_VIOLATION,
                    "more than one row returned by a subquery used as an expression",
                ))
            }
            Op::OnlyRow => Ok(values.next().unwrap_or_default()),
            _ => {
                let wins = if self.op == Op::Greatest {
                    std::cmp::Ordering::Greater
                } else {
                    std::cmp::Ordering::Less
                };
                let better = |best: Datum, next: Datum| {
                    if next.canonical(&self.ty).cmp(&best.canonical(&self.ty)) == wins {
                        next
                    } else {
                        best
                    }
                };
                Ok(values.filter(|value| !value.is_null()).reduce(better).unwrap_or_default())
            }
        }
    }

    fn connective(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        let settles = self.op == Op::Or;
        let mut result = self.args[0].eval(batch)?.as_boolean().clone();
        for arg in &self.args[1..] {
            let next = arg.eval_where(batch, &!&equal_to(settles, &result))?;
            result = if settles { or_kleene } else { and_kleene }(&result, next.as_boolean())?;
        }
        Ok(result)
    }

    fn case(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let rows = batch.num_rows();
        // For each row, which of the results has its value, and where.
        let (mut results, mut sources) = (Vec::new(), vec![(0, 0); rows]);
        let mut open = BooleanBuffer::new_set(rows);
        for branch in self.args.chunks(2) {
            let chosen = match branch {
                [condition, _] => &open & &equal_to(true, &condition.eval_where(batch, &open)?),
                _ => open.clone(),
            };
            open = &open & &!&chosen;
            let result = &branch[branch.len() - 1];
            let (values, narrowed) = match chosen.count_set_bits() {
                0 => continue,
                count if count == rows => return result.compact(batch),
                _ if result.cannot_fail() => (result.compact(batch)?, false),
                _ => (result.compact(&result.narrowed(batch, &chosen)?)?, true),
            };
            if values.len() == 1 {
                width::spend(width::of_varying(&values) * chosen.count_set_bits())?;
            }
            for (nth, row) in chosen.set_indices().enumerate() {
                sources[row] = (results.len(), at(&values, if narrowed { nth } else { row }));
            }
            results.push(values);
        }
        let results: Vec<&dyn Array> = results.iter().map(|values| values.as_ref()).collect();
        Ok(interleave(&results, &sources)?)
    }

    fn coalesce(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let mut result = self.args[0].eval(batch)?;
        for arg in &self.args[1..] {
            let missing = is_null(&result)?;
            result = zip(&missing, &arg.eval_where(batch, missing.values())?, &result)?;
        }
        Ok(result)
    }
}

/// The rows of a boolean array that hold `value`.
fn equal_to(value: bool, array: &dyn Array) -> BooleanBuffer {
    let values = array.as_boolean().values();
    let equal = if value { values.clone() } else { !values };
    array.nulls().map_or(equal.clone(), |nulls| &equal & nulls.inner())
}

fn spread(array: ArrayRef, rows: usize) -> Result<ArrayRef> {
    if array.len() == rows {
        return Ok(array);
    }
    width::spend(width::of_varying(&array) * rows)?;
    Ok(take(&array, &UInt32Array::from(vec![0; rows]), None)?)
}
