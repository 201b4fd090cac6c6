//! Moving a value to another scale.

use super::{MAX_DIGITS, MAX_SCALE, Numeric, POWERS_OF_TEN, overflow};
use crate::{Result, SqlError, SqlState};

#[derive(Clone, Copy)]
enum Rounding {
    HalfAway,
    TowardZero,
    AwayFromZero,
}

impl Numeric {
    /// Rounds half away from zero to `scale` places, or to tens, hundreds and so on if negative.
    pub fn round(self, scale: i32) -> Result<Self> {
        self.rescale(scale, Rounding::HalfAway)
    }

    pub fn trunc(self, scale: i32) -> Result<Self> {
        self.rescale(scale, Rounding::TowardZero)
    }

    pub fn ceil(self) -> Result<Self> {
        let positive = self.mantissa > 0;
        self.rescale(0, if positive { Rounding::AwayFromZero } else { Rounding::TowardZero })
    }

    pub fn floor(self) -> Result<Self> {
        Ok(-(-self).ceil()?)
    }

    /// The nearest integer, if it fits.
    pub fn to_i64(self) -> Option<i64> {
        self.round(0).ok()?.mantissa.try_into().ok()
    }

    /// The value as a `numeric(precision, scale)` holds it.
    #[inline]
    pub fn fit(self, precision: u8, scale: u8) -> Result<Self> {
        let value = if self.scale == scale { self } else { self.round(scale.into())? };
        if value.scale == scale && value.digits() <= u32::from(precision) {
            Ok(value)
        } else {
            Err(field_overflow(precision, scale))
        }
    }

    fn rescale(self, scale: i32, rounding: Rounding) -> Result<Self> {
        let scale = scale.clamp(-(MAX_DIGITS as i32) - 1, MAX_SCALE as i32);
        let magnitude = self.mantissa.unsigned_abs();
        if magnitude == 0 {
            return Ok(Self { mantissa: 0, scale: scale.max(0) as u8 });
        }
        let dropped = i32::from(self.scale) - scale;
        if dropped <= 0 {
            let zeros = dropped.unsigned_abs().min(MAX_DIGITS - self.digits());
            let padded = magnitude * POWERS_OF_TEN[zeros as usize];
            return Ok(self.with_magnitude(padded, self.scale + zeros as u8));
        }
        // Past the table, any unit over twice the largest magnitude gives the same answer.
        let unit = POWERS_OF_TEN.get(dropped as usize).copied().unwrap_or(u128::MAX);
        let kept = magnitude / unit;
        let rest = magnitude - kept * unit;
        let carry = match rounding {
            Rounding::HalfAway => rest >= unit / 2,
            Rounding::TowardZero => false,
            Rounding::AwayFromZero => rest > 0,
        };
        match (kept + u128::from(carry), scale) {
            (kept, 0..) => Ok(self.with_magnitude(kept, scale as u8)),
            (0, _) => Ok(Self::ZERO),
            (kept, _) => POWERS_OF_TEN
                .get(-scale as usize)
                .and_then(|&unit| kept.checked_mul(unit))
                .filter(|&whole| whole < 10u128.pow(MAX_DIGITS))
                .map(|whole| self.with_magnitude(whole, 0))
                .ok_or_else(overflow),
        }
    }
}

#[cold]
fn field_overflow(precision: u8, scale: u8) -> SqlError {
    let limit = match i32::from(precision) - i32::from(scale) {
        0 => "1".to_owned(),
        digits => format!("10^{digits}"),
    };
    let detail = format!(
        "A field with precision {precision}, scale {scale} must round to an absolute value less \
         than {limit}."
    );
    SqlError::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, "numeric field overflow")
        .with_detail(detail)
}
