//! Intervals: their arithmetic, their stored form and their text.
//!
//! The stored form is big-endian with sign bits flipped, so that it sorts bytewise by span:
//!
//! ```text
//! span (16) | months (4) | days (4)
//! ```

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Clock, MICROS_PER_DAY};
use crate::{Result, SqlError, SqlState};

const DAY: i128 = MICROS_PER_DAY as i128;
const MONTH: i128 = 30 * DAY;

/// Months, days and microseconds stay apart, since the length of the first two varies.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Interval {
    pub const WIDTH: usize = 24;

    /// An interval of these fields, if they fit.
    pub fn new(months: i128, days: i128, micros: i128) -> Result<Self> {
        match (i32::try_from(months), i32::try_from(days), i64::try_from(micros)) {
            (Ok(months), Ok(days), Ok(micros)) => Ok(Self { months, days, micros }),
            _ => Err(out_of_range()),
        }
    }

    /// Months, days and microseconds, with room to compute in.
    pub fn fields(self) -> (i128, i128, i128) {
        (self.months.into(), self.days.into(), self.micros.into())
    }

    /// The microseconds by which intervals compare, at 30 days a month and 24 hours a day.
    pub fn span(self) -> i128 {
        let (months, days, micros) = self.fields();
        months * MONTH + days * DAY + micros
    }

    /// The one interval that stands for all of this span: each field takes as much as it can.
    pub fn canonical(self) -> Self {
        let clamp = |count: i128| count.clamp(i32::MIN.into(), i32::MAX.into());
        let months = clamp(self.span() / MONTH);
        let rest = self.span() - months * MONTH;
        let days = clamp(rest / DAY);
        Self { months: months as i32, days: days as i32, micros: (rest - days * DAY) as i64 }
    }

    pub fn to_bytes(self) -> [u8; Self::WIDTH] {
        let mut bytes = [0_u8; Self::WIDTH];
        bytes[..16].copy_from_slice(&(self.span() ^ i128::MIN).to_be_bytes());
        bytes[16..20].copy_from_slice(&(self.months ^ i32::MIN).to_be_bytes());
        bytes[20..].copy_from_slice(&(self.days ^ i32::MIN).to_be_bytes());
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let span = i128::from_be_bytes(std::array::from_fn(|at| bytes[at])) ^ i128::MIN;
        let months = i32::from_be_bytes(std::array::from_fn(|at| bytes[16 + at])) ^ i32::MIN;
        let days = i32::from_be_bytes(std::array::from_fn(|at| bytes[20 + at])) ^ i32::MIN;
        // The bytes under a NULL are arbitrary, and must not overflow.
        let micros = span.wrapping_sub(Self { months, days, micros: 0 }.span()) as i64;
        Self { months, days, micros }
    }

    pub fn checked_add(self, other: Self) -> Result<Self> {
        let (a, b) = (self.fields(), other.fields());
        Self::new(a.0 + b.0, a.1 + b.1, a.2 + b.2)
    }

    pub fn checked_sub(self, other: Self) -> Result<Self> {
        let (a, b) = (self.fields(), other.fields());
        Self::new(a.0 - b.0, a.1 - b.1, a.2 - b.2)
    }

    pub fn checked_neg(self) -> Result<Self> {
        Self::default().checked_sub(self)
    }

    pub fn scale(self, factor: f64) -> Result<Self> {
        self.resize(|field| field * factor)
    }

    pub fn divide(self, divisor: f64) -> Result<Self> {
        if divisor == 0.0 {
            return Err(SqlError::division_by_zero());
        }
        self.resize(|field| field / divisor)
    }

    /// Resizes each field. Fractions spill down into smaller fields, and nothing moves up.
    fn resize(self, resize: impl Fn(f64) -> f64) -> Result<Self> {
        let six_places = |value: f64| (value * 1e6).round_ties_even() / 1e6;
        let (months, days) = (resize(self.months.into()), resize(self.days.into()));
        let spilled_days = six_places(months.fract() * 30.0);
        let seconds = six_places((days.fract() + spilled_days - spilled_days.trunc()) * 86_400.0);
        let whole_days = (seconds / 86_400.0).trunc();
        let micros = resize(self.micros as f64) + (seconds - whole_days * 86_400.0) * 1e6;
        // An infinity or NaN in any field has reached the microseconds.
        if !micros.is_finite() {
            return Err(out_of_range());
        }
        let days = days.trunc() + spilled_days.trunc() + whole_days;
        Self::new(months as i128, days as i128, micros.round_ties_even() as i128)
    }
}

fn out_of_range() -> SqlError {
    SqlError::new(SqlState::DATETIME_FIELD_OVERFLOW, "interval out of range")
}

/// `IntervalStyle` postgres, where a positive field after a negative one shows its sign.
impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = [(self.months / 12, "year"), (self.months % 12, "mon"), (self.days, "day")];
        let (mut gap, mut plus) = ("", "");
        for (count, unit) in counts.into_iter().filter(|&(count, _)| count != 0) {
            let sign = if count > 0 { plus } else { "" };
            write!(f, "{gap}{sign}{count} {unit}{}", if count == 1 { "" } else { "s" })?;
            (gap, plus) = (" ", if count < 0 { "+" } else { "" });
        }
        if self.micros != 0 || gap.is_empty() {
            let sign = if self.micros < 0 { "-" } else { plus };
            write!(f, "{gap}{sign}{}", Clock::of(self.micros))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random(rng: &mut fastrand::Rng) -> Interval {
        let mut count = || [i32::MIN, i32::MAX, rng.i32(..), rng.i32(-2..3)][rng.usize(..4)];
        let (months, days) = (count(), count());
        let micros = [i64::MIN, i64::MAX, rng.i64(..), rng.i64(-2..3) * MICROS_PER_DAY];
        Interval { months, days, micros: micros[rng.usize(..4)] }
    }

    #[test]
    fn bytes_round_trip_and_sort_by_span() {
        let mut rng = fastrand::Rng::with_seed(1);
        let order = |interval: Interval| (interval.span(), interval.months, interval.days);
        for _ in 0..10_000 {
            let (a, b) = (random(&mut rng), random(&mut rng));
            assert_eq!(Interval::from_bytes(&a.to_bytes()).fields(), a.fields());
            assert_eq!(a.to_bytes().cmp(&b.to_bytes()), order(a).cmp(&order(b)));
            assert_eq!(a.canonical().span(), a.span());
        }
    }
}
