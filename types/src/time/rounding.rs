//! Keeps so many digits of a second, as `timestamp(3)` does.

use super::{MICROS_PER_SECOND, check_timestamp};
use crate::Result;

const MICROS_TO_2000: i64 = 946_684_800 * MICROS_PER_SECOND;

/// With halves away from zero.
pub fn round_micros(micros: i64, digits: i32) -> i128 {
    let (micros, unit) = (i128::from(micros), 10_i128.pow(6 - digits.clamp(0, 6).cast_unsigned()));
    (micros + micros.signum() * (unit / 2)) / unit * unit
}

/// PostgreSQL counts from 2000, so halves before then round down.
pub fn round_timestamp(at: i64, digits: i32) -> Result<i64> {
    check_timestamp(round_micros(at - MICROS_TO_2000, digits) as i64 + MICROS_TO_2000)
}

pub fn round_time(time: i64, digits: i32) -> Result<i64> {
    Ok(round_micros(time, digits) as i64)
}
