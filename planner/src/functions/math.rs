//! Arithmetic operators and mathematical functions, a module for each kind of number.

mod float;
mod integer;
mod numeric;
mod trigonometry;

use weir_types::{Result, SqlError, SqlState};

use super::registry::Registry;

const INVALID_ARGUMENT_FOR_WIDTH_BUCKET: SqlState = SqlState("2201G");

pub(super) fn register(registry: &mut Registry) {
    integer::register(registry);
    float::register(registry);
    numeric::register(registry);
    trigonometry::register(registry);
}

/// Which of `count` equal buckets between two bounds holds `value`, from 1. `within` is asked only
/// about a value between the bounds.
fn width_bucket<T: PartialOrd>(
    value: T,
    (from, to): (T, T),
    count: i32,
    within: impl FnOnce() -> Result<i64>,
) -> Result<i32> {
    if count <= 0 {
        return Err(invalid_buckets("count must be greater than zero"));
    }
    if from == to {
        return Err(invalid_buckets("lower bound cannot equal upper bound"));
    }
    let (before, after) =
        if from < to { (value < from, value >= to) } else { (value > from, value <= to) };
    let bucket = match (before, after) {
        (true, _) => 0,
        (_, true) => i64::from(count) + 1,
        _ => within()?,
    };
    bucket.try_into().map_err(|_| SqlError::out_of_range("integer"))
}

fn invalid_buckets(message: &str) -> SqlError {
    SqlError::new(INVALID_ARGUMENT_FOR_WIDTH_BUCKET, message)
}
