//! Numbers in `jsonb`, which print as PostgreSQL's `numeric` does and have its full range.

use std::iter::repeat_n;

use crate::{Result, SqlError, SqlState};

const MAX_WHOLE_DIGITS: i64 = 131_072;
const MAX_SCALE: i64 = 16_383;

/// Appends a valid JSON number without its exponent: `1.50e1` is `15.0`.
pub fn write(number: &str, out: &mut String) -> Result<()> {
    let overflow =
        || SqlError::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format");
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let exponent: i32 = exponent.parse().map_err(|_| overflow())?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let joined = [whole, fraction].concat();
    let digits = joined.trim_start_matches(['-', '0']);
    let scale = fraction.len() as i64 - i64::from(exponent);
    let before_point = digits.len() as i64 - scale;
    if scale > MAX_SCALE || (!digits.is_empty() && before_point > MAX_WHOLE_DIGITS) {
        return Err(overflow());
    }

    let zeros = |count: i64| repeat_n('0', count.max(0) as usize);
    let (whole, fraction) = digits.split_at(before_point.clamp(0, digits.len() as i64) as usize);
    if number.starts_with('-') && !digits.is_empty() {
        out.push('-');
    }
    if whole.is_empty() {
        out.push('0');
    } else {
        out.push_str(whole);
        out.extend(zeros(-scale));
    }
    if scale > 0 {
        out.push('.');
        out.extend(zeros(-before_point));
        out.push_str(fraction);
    }
    Ok(())
}
