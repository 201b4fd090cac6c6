//! `TRANSFORM`, `FILTER` and `REDUCE`, which call a lambda for the members of arrays and maps.
//!
//! The members of all the rows are laid out as one batch, so a body is evaluated like any other
//! expression. `REDUCE` takes a batch for each position, as each step needs the one before.

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take_arrays;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use weir_types::{Datum, Result, SqlError, Type, column, text};

use super::Expr;

/// Each call has its own copy of the captured values, so these bound a batch of calls.
const MAX_CALLS: usize = 4096;
const MAX_CAPTURED_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Iteration {
    /// Of a map, it has one body for the new key and one for the new value.
    Transform,
    Filter,
    /// Its second argument is the first state.
    Reduce,
}

impl Iteration {
    pub fn name(self) -> &'static str {
        match self {
            Self::Transform => "transform",
            Self::Filter => "filter",
            Self::Reduce => "reduce",
        }
    }

    /// How many arguments come before the captured values.
    pub fn operands(self) -> usize {
        1 + usize::from(self == Self::Reduce)
    }

    /// The types of a body's parameters: any state, then an element, or a key and its value.
    pub fn parameters(self, args: &[Expr]) -> Vec<Type> {
        let state = args[1..self.operands()].iter().map(|state| state.ty.clone());
        match &args[0].ty {
            Type::Map(key, value) => state.chain([(**key).clone(), (**value).clone()]).collect(),
            array => state.chain(array.element().cloned()).collect(),
        }
    }

    pub(super) fn eval(
        self,
        bodies: &[Expr],
        args: &[Expr],
        ty: &Type,
        batch: &RecordBatch,
    ) -> Result<ArrayRef> {
        let collections = column::datums(&args[0].eval(batch)?);
        let caller = Caller {
            is_map: matches!(args[0].ty, Type::Map(..)),
            parameters: self.parameters(args),
            captured: Expr::eval_all(&args[self.operands()..], batch)?,
        };
        let results = match self {
            Self::Transform => caller.transform(bodies, &collections)?,
            Self::Filter => caller.filter(&bodies[0], &collections)?,
            Self::Reduce => {
                caller.reduce(&bodies[0], &collections, column::datums(&args[1].eval(batch)?))?
            }
        };
        Ok(column::build(ty, &results))
    }
}

/// The row that a call is for, and its parameters' values.
type Call<'a> = (usize, &'a [Datum]);

struct Caller {
    is_map: bool,
    parameters: Vec<Type>,
    captured: Vec<ArrayRef>,
}

impl Caller {
    /// An element, or an entry's key and value.
    fn parts<'a>(&self, member: &'a Datum) -> &'a [Datum] {
        member.as_array().filter(|_| self.is_map).unwrap_or(std::slice::from_ref(member))
    }

    /// The result of each call. Those for one row are together.
    fn call(&self, body: &Expr, calls: &[Call]) -> Result<Vec<Datum>> {
        let captured: usize = self.captured.iter().map(Array::get_array_memory_size).sum();
        let (mut results, mut current, mut bytes) = (Vec::new(), 0, 0);
        for calls in calls.chunks((MAX_CAPTURED_BYTES / captured.max(1)).clamp(1, MAX_CALLS)) {
            let (rows, values): (Vec<_>, Vec<_>) =
                calls.iter().map(|&(row, values)| (row as u32, values)).unzip();
            let mut columns = column::batch_of_rows(&self.parameters, &values).columns().to_vec();
            columns.extend(take_arrays(&self.captured, &UInt32Array::from(rows), None)?);
            let computed = column::datums(&body.eval(&column::batch(columns, calls.len()))?);
            for (&(row, _), result) in calls.iter().zip(computed) {
                bytes = if row == current { bytes } else { 0 } + result.heap_size();
                current = row;
                text::check_size(bytes)?;
                results.push(result);
            }
        }
        Ok(results)
    }

    fn call_for_all(&self, body: &Expr, collections: &[Datum]) -> Result<Vec<Datum>> {
        let calls = collections.iter().enumerate().flat_map(|(row, collection)| {
            members(collection).iter().map(move |member| (row, self.parts(member)))
        });
        self.call(body, &calls.collect::<Vec<_>>())
    }

    fn transform(&self, bodies: &[Expr], collections: &[Datum]) -> Result<Vec<Datum>> {
        let mut results: Vec<_> = bodies
            .iter()
            .map(|body| self.call_for_all(body, collections).map(Vec::into_iter))
            .try_collect()?;
        let rebuild = |collection: &Datum| match (collection.as_array(), results.as_mut_slice()) {
            (Some(old), [elements]) => Ok(Datum::Array(elements.take(old.len()).collect())),
            (Some(old), [keys, values]) => {
                let map = Datum::map(keys.zip(values).take(old.len()));
                if map.entries().filter(|entry| !entry.0.is_null()).count() < old.len() {
                    let message = "transform gave a map a key that is null or repeated";
                    return Err(SqlError::invalid_parameter(message));
                }
                Ok(map)
            }
            _ => Ok(Datum::Null),
        };
        collections.iter().map(rebuild).collect()
    }

    fn filter(&self, body: &Expr, collections: &[Datum]) -> Result<Vec<Datum>> {
        let mut verdicts = self.call_for_all(body, collections)?.into_iter();
        let mut kept = |members: &[Datum]| -> Vec<Datum> {
            members.iter().filter(|_| verdicts.next() == Some(Datum::Bool(true))).cloned().collect()
        };
        Ok(collections
            .iter()
            .map(|collection| Datum::from(collection.as_array().map(&mut kept)))
            .collect())
    }

    /// A NULL collection leaves the first state as it is, and so does a first state that is NULL.
    fn reduce(
        &self,
        body: &Expr,
        collections: &[Datum],
        mut states: Vec<Datum>,
    ) -> Result<Vec<Datum>> {
        let mut open: Vec<_> = (0..states.len()).filter(|&row| !states[row].is_null()).collect();
        for position in 0.. {
            open.retain(|&row| position < members(&collections[row]).len());
            if open.is_empty() {
                break;
            }
            let step = |&row: &usize| {
                let member = self.parts(&members(&collections[row])[position]);
                [std::mem::take(&mut states[row])]
                    .into_iter()
                    .chain(member.iter().cloned())
                    .collect()
            };
            let values: Vec<Vec<Datum>> = open.iter().map(step).collect();
            let calls: Vec<_> =
                open.iter().copied().zip(values.iter().map(Vec::as_slice)).collect();
            for (&row, state) in open.iter().zip(self.call(body, &calls)?) {
                states[row] = state;
            }
        }
        Ok(states)
    }
}

fn members(collection: &Datum) -> &[Datum] {
    collection.as_array().unwrap_or_default()
}
