//! What a group holds, and how each call's part of it takes rows and gives a result.
//!
//! Counts, and the sums and extremes of integers, are plain 64-bit words that lie together, in a
//! small group within its cache entry. They are the same for every width of integer, so a column
//! can be widened under them.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use weir_planner::aggregate::{Call, Function, Summary};
use weir_planner::stream::Method;
use weir_storage::state::Stored;
use weir_types::{Datum, column};

use crate::operator::Result;

pub type Words = SmallVec<[i64; 4]>;

/// What some words have on the heap.
pub fn spilled_bytes(words: &Words) -> usize {
    if words.spilled() { words.capacity() * size_of::<i64>() } else { 0 }
}

#[derive(Serialize, Deserialize)]
pub struct Group {
    /// The number of rows, and then the words of each call that has any.
    words: Words,
    /// One for each other call.
    others: Box<[CallState]>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum CallState {
    Summary(Summary),
    Value(Datum),
    Failed(String),
}

impl Group {
    /// A group with no rows, and where each call is in it.
    pub fn lay_out(calls: &[(Call, Method)]) -> (Self, Vec<Part>) {
        let (mut words, mut others, mut parts) = (1, Vec::new(), Vec::new());
        for (call, method) in calls {
            let is_summary = matches!(method, Method::Summary | Method::Distinct(_));
            let (form, at) = match Form::in_words(call) {
                _ if *method == Method::Rows => (Form::Count, 0),
                Some((form, width)) if is_summary => {
                    words += width;
                    (form, words - width)
                }
                _ => {
                    let summary = Summary::new(call).filter(|_| is_summary);
                    others.push(summary.map_or(CallState::Value(Datum::Null), CallState::Summary));
                    (Form::Other, others.len() - 1)
                }
            };
            parts.push(Part { call: call.clone(), result: call.ty.arrow(), form, at });
        }
        (Self { words: Words::from_elem(0, words), others: others.into() }, parts)
    }

    #[inline]
    pub fn rows(&mut self) -> &mut i64 {
        &mut self.words[0]
    }
}

/// Copies the words at once, which a derived one would not.
impl Clone for Group {
    #[inline]
    fn clone(&self) -> Self {
        Self { words: Words::from_slice(&self.words), others: self.others.clone() }
    }
}

impl Stored for Group {
    fn encode(&self, out: &mut Vec<u8>) -> weir_storage::Result<()> {
        postcard::to_io(self, out)?;
        Ok(())
    }

    fn decode(bytes: &[u8]) -> weir_storage::Result<Self> {
        Ok(postcard::from_bytes(bytes)?)
    }

    fn heap_size(&self, encoded: usize) -> usize {
        let others = if self.others.is_empty() { 0 } else { size_of_val(&*self.others) + encoded };
        spilled_bytes(&self.words) + others
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Count,
    /// A count, and the low and high halves of a sum.
    Sum,
    /// Like the next: 1 once it has a value, and that value.
    Least,
    Greatest,
    /// A [`CallState`].
    Other,
}

impl Form {
    /// The form of a call's summary and its number of words, if it can be kept in words.
    fn in_words(call: &Call) -> Option<(Form, usize)> {
        let of_integers = call.args.first().is_some_and(|arg| arg.ty.arrow().is_signed_integer());
        match call.function {
            Function::Count => Some((Form::Count, 1)),
            _ if !of_integers => None,
            Function::Sum | Function::Avg | Function::WrappingSum => Some((Form::Sum, 3)),
            Function::Min => Some((Form::Least, 2)),
            Function::Max | Function::Peak => Some((Form::Greatest, 2)),
            _ => None,
        }
    }
}

#[inline]
fn joined(low: i64, high: i64) -> i128 {
    (i128::from(high) << 64) | i128::from(low as u64)
}

/// One call's part of every group.
pub struct Part {
    pub call: Call,
    result: DataType,
    form: Form,
    /// Its first word, or its place among the others.
    at: usize,
}

impl Part {
    pub fn intake(&self, rows: &RecordBatch) -> Result<Intake<'_>> {
        let call = &self.call;
        let operands: Vec<ArrayRef> =
            call.operands().map(|expr| expr.eval(rows)).collect::<weir_types::Result<_>>()?;
        let mut takes = match &call.filter {
            Some(filter) => filter.test(rows)?.values().clone(),
            None => BooleanBuffer::new_set(rows.num_rows()),
        };
        if let Some(nulls) = operands.first().and_then(Array::nulls).filter(|_| call.skips_nulls())
        {
            takes = &takes & nulls.inner();
        }
        let integers = match self.form {
            Form::Count | Form::Other => ScalarBuffer::from(Vec::<i64>::new()),
            _ => cast(&operands[0], &DataType::Int64)?.as_primitive::<Int64Type>().values().clone(),
        };
        Ok(Intake { part: self, operands, takes, integers })
    }

    /// Of a call that is computed from its values.
    pub fn set(&self, group: &mut Group, result: CallState) {
        group.others[self.at] = result;
    }

    /// Its result, or why it has none.
    #[inline]
    pub fn result(&self, group: &Group) -> std::result::Result<Datum, String> {
        let word = |index: usize| group.words[self.at + index];
        let finish = |sum: &Summary| sum.finish(&self.call).map_err(|error| error.to_string());
        match self.form {
            Form::Count => Ok(Datum::Int8(word(0))),
            Form::Sum => finish(&Summary::of_integers(word(0), joined(word(1), word(2)))),
            Form::Least | Form::Greatest => Ok(match self.result {
                _ if word(0) == 0 => Datum::Null,
                DataType::Int16 => Datum::Int2(word(1) as i16),
                DataType::Int32 => Datum::Int4(word(1) as i32),
                _ => Datum::Int8(word(1)),
            }),
            Form::Other => match &group.others[self.at] {
                CallState::Summary(summary) => finish(summary),
                CallState::Value(value) => Ok(value.clone()),
                CallState::Failed(message) => Err(message.clone()),
            },
        }
    }
}

/// What one call takes from one batch.
pub struct Intake<'a> {
    part: &'a Part,
    pub operands: Vec<ArrayRef>,
    /// The rows that pass its filter, less those that it skips as NULL.
    pub takes: BooleanBuffer,
    /// The first operand, for a sum or an extreme in words.
    integers: ScalarBuffer<i64>,
}

impl Intake<'_> {
    /// Adds copies of a row that it takes to a group's summary.
    #[inline]
    pub fn add(&self, group: &mut Group, row: usize, weight: i64) {
        let (form, at) = (self.part.form, self.part.at);
        let words = group.words.as_mut_slice();
        match form {
            Form::Count => words[at] += weight,
            Form::Sum => {
                let added = i128::from(self.integers[row]) * i128::from(weight);
                let sum = joined(words[at + 1], words[at + 2]) + added;
                words[at] += weight;
                (words[at + 1], words[at + 2]) = (sum as i64, (sum >> 64) as i64);
            }
            Form::Least | Form::Greatest => {
                let value = self.integers[row];
                if words[at] == 0 || (value < words[at + 1]) == (form == Form::Least) {
                    (words[at], words[at + 1]) = (1, value);
                }
            }
            Form::Other => self.add_datums(&mut group.others[at], row, weight),
        }
    }

    fn add_datums(&self, state: &mut CallState, row: usize, weight: i64) {
        let CallState::Summary(summary) = state else { return };
        let operands: SmallVec<[Datum; 2]> =
            self.operands.iter().map(|operand| column::get(operand, row)).collect();
        summary.add(&self.part.call, &operands, weight);
    }
}
