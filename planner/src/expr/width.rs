//! How many bytes rows take, and a bound on those that an evaluation may make.
//!
//! A value's size is limited, but a batch has thousands of values. Work that runs [`within`] some
//! room fails before it has made much more than that, and can be tried again on fewer rows. The
//! room is the thread's, so that it reaches every function. Outside `within` there is no bound.

use std::cell::Cell;
use std::ops::Range;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use weir_types::{Result, SqlError, SqlState};

/// How many bytes go into a batch, where rows are wide.
pub const BATCH_BYTES: usize = 8 << 20;

thread_local! {
    static ROOM: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// Puts the outer room back, even after a panic.
struct Outer(usize);

impl Drop for Outer {
    fn drop(&mut self) {
        ROOM.set(self.0);
    }
}

pub fn within<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    let _outer = Outer(ROOM.replace(bytes));
    work()
}

#[cold]
pub fn exceeded() -> SqlError {
    SqlError::new(SqlState::OUT_OF_MEMORY, "the query needs more memory than queries may use")
        .with_hint("Make it a materialized view, whose state can be on disk, or raise --memory.")
}

pub fn is_exceeded(error: &SqlError) -> bool {
    error.code == SqlState::OUT_OF_MEMORY
}

/// Fails unless there is room for this many bytes.
#[inline]
pub(crate) fn check(bytes: usize) -> Result<()> {
    if bytes <= ROOM.get() { Ok(()) } else { Err(exceeded()) }
}

/// Takes room, which is not given back before the work ends.
#[inline]
pub(crate) fn spend(bytes: usize) -> Result<()> {
    check(bytes).map(|()| ROOM.set(ROOM.get() - bytes))
}

pub fn varies(ty: &DataType) -> bool {
    matches!(ty, DataType::Utf8 | DataType::Binary | DataType::List(_) | DataType::Struct(_))
}

/// An array's bytes if its values can be wide, and otherwise none.
pub(crate) fn of_varying(array: &dyn Array) -> usize {
    if varies(array.data_type()) { of_values(array, 0..array.len()) } else { 0 }
}

/// Without what a slice shares with the rest of its batch.
pub fn of_batch(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|array| of_values(array, 0..array.len())).sum()
}

pub fn of_rows(batch: &RecordBatch) -> Vec<usize> {
    let mut widths = vec![0; batch.num_rows()];
    for array in batch.columns() {
        let rows = (0..).zip(&mut widths);
        match offsets(array) {
            Some(ends) => {
                rows.for_each(|(row, width)| *width += 4 + (ends[row + 1] - ends[row]) as usize)
            }
            None if varies(array.data_type()) => {
                rows.for_each(|(row, width)| *width += of_values(array, row..row + 1))
            }
            None => {
                let fixed = of_values(array, 0..1);
                rows.for_each(|(_, width)| *width += fixed);
            }
        }
    }
    widths
}

/// How many of its rows, each as often as may be, can go into one batch: from one to `most`.
pub fn rows_per_batch(batch: &RecordBatch, most: usize) -> usize {
    let widest = of_rows(batch).into_iter().fold(1, usize::max);
    (BATCH_BYTES / widest).min(most).max(1)
}

/// Of text or bytes.
fn offsets(array: &dyn Array) -> Option<&[i32]> {
    match array.data_type() {
        DataType::Utf8 => Some(array.as_string::<i32>().value_offsets()),
        DataType::Binary => Some(array.as_binary::<i32>().value_offsets()),
        _ => None,
    }
}

fn of_values(array: &dyn Array, rows: Range<usize>) -> usize {
    let span = |ends: &[i32]| ends[rows.start] as usize..ends[rows.end] as usize;
    if let Some(ends) = offsets(array) {
        return 4 * rows.len() + span(ends).len();
    }
    match array.data_type() {
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            4 * rows.len() + of_values(lists.values(), span(lists.value_offsets()))
        }
        DataType::Struct(_) => {
            array.as_struct().columns().iter().map(|field| of_values(field, rows.clone())).sum()
        }
        DataType::FixedSizeBinary(width) => *width as usize * rows.len(),
        fixed => fixed.primitive_width().unwrap_or(1) * rows.len(),
    }
}
