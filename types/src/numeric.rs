//! PostgreSQL's `numeric`, to 38 significant digits.
//!
//! A value is `mantissa / 10^scale`. As in PostgreSQL the scale belongs to the value, so `1.0` and
//! `1.00` are equal but print differently. A result with more than 38 digits, or more than 60
//! after the point, is rounded once, half away from zero; one whose integer part does not fit is
//! an error. There is no NaN and no infinity.

mod arithmetic;
mod bytes;
mod decimal;
mod power;
mod rounding;
mod wide;
mod wire;

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::{Result, SqlError, SqlState};
use wide::Wide;

const MAX_DIGITS: u32 = 38;
const MAX_SCALE: u32 = 60;

/// The significant digits that PostgreSQL gives to an inexact result.
const INEXACT_DIGITS: i32 = 16;

static POWERS_OF_TEN: [u128; MAX_DIGITS as usize + 1] = powers(10);

/// The powers of `base`, modulo 2^128.
const fn powers(base: u128) -> [u128; MAX_DIGITS as usize + 1] {
    let mut table = [1u128; MAX_DIGITS as usize + 1];
    let mut exponent = 1;
    while exponent < table.len() {
        table[exponent] = table[exponent - 1].wrapping_mul(base);
        exponent += 1;
    }
    table
}

/// `Eq` and `Ord` compare values and ignore the scale.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Numeric {
    mantissa: i128,
    scale: u8,
}

impl Numeric {
    /// Digits beyond this many after the point are rounded away.
    pub const MAX_SCALE: u8 = MAX_SCALE as u8;

    pub const ZERO: Self = Self { mantissa: 0, scale: 0 };
    const ONE: Self = Self { mantissa: 1, scale: 0 };

    /// `mantissa / 10^scale`, rounded if that is too many digits.
    #[inline]
    pub fn new(mantissa: i128, scale: u8) -> Result<Self> {
        if mantissa.unsigned_abs() < 10u128.pow(MAX_DIGITS) && u32::from(scale) <= MAX_SCALE {
            Ok(Self { mantissa, scale })
        } else {
            Self::from_wide(mantissa.into(), scale.into())
        }
    }

    #[inline]
    pub fn mantissa(self) -> i128 {
        self.mantissa
    }

    #[inline]
    pub fn scale(self) -> u8 {
        self.scale
    }

    pub fn abs(self) -> Self {
        Self { mantissa: self.mantissa.abs(), ..self }
    }

    /// The mantissa's digits, of which zero has none.
    #[inline]
    fn digits(self) -> u32 {
        let magnitude = self.mantissa.unsigned_abs();
        // `ilog10` would divide. 1233 / 4096 is log10(2), closely enough for 128 bits.
        let at_least = ((u128::BITS - magnitude.leading_zeros()) * 1233) >> 12;
        at_least + u32::from(magnitude >= POWERS_OF_TEN[at_least as usize])
    }

    /// A value of this one's sign. The caller keeps within the limits.
    #[inline]
    fn with_magnitude(self, magnitude: u128, scale: u8) -> Self {
        let magnitude = magnitude as i128;
        Self { mantissa: if self.mantissa < 0 { -magnitude } else { magnitude }, scale }
    }

    fn wide(self) -> Wide {
        Wide { mantissa: self.mantissa.into(), scale: self.scale.into() }
    }
}

fn overflow() -> SqlError {
    SqlError::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format")
        .with_hint("Weir's numeric holds 38 digits. Use double precision for larger values.")
}

fn not_finite() -> SqlError {
    SqlError::unsupported("NaN or infinity as a numeric value")
        .with_hint("Use double precision, which has both.")
}

impl From<i64> for Numeric {
    #[inline]
    fn from(value: i64) -> Self {
        Self { mantissa: value.into(), scale: 0 }
    }
}

impl Ord for Numeric {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        if self.scale == other.scale {
            self.mantissa.cmp(&other.mantissa)
        } else {
            self.sort_key().cmp(&other.sort_key())
        }
    }
}

impl PartialOrd for Numeric {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Numeric {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Numeric {}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of any length and scale, and often with trailing zeros.
    fn any(rng: &mut fastrand::Rng) -> Numeric {
        let digits = rng.usize(0..=38);
        let zeros = POWERS_OF_TEN[rng.usize(0..=digits)];
        let magnitude = (rng.u128(0..POWERS_OF_TEN[digits]) / zeros * zeros) as i128;
        Numeric::new(if rng.bool() { magnitude } else { -magnitude }, rng.u8(0..=60)).unwrap()
    }

    #[test]
    fn bytes_sort_by_value_and_then_by_scale() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let a = any(&mut rng);
            let b = if rng.bool() { any(&mut rng) } else { a.trim_scale() };
            let by_value = a.wide().at(MAX_SCALE).cmp(&b.wide().at(MAX_SCALE));
            assert_eq!(a.cmp(&b), by_value, "{a} {b}");
            assert_eq!(a.to_bytes()[..17].cmp(&b.to_bytes()[..17]), by_value, "{a} {b}");
            assert_eq!(a.to_bytes().cmp(&b.to_bytes()), by_value.then(a.scale.cmp(&b.scale)));
        }
    }

    #[test]
    fn every_form_keeps_the_value_and_the_scale() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let value = any(&mut rng);
            let mut wire = Vec::new();
            value.write_wire(&mut wire);
            let stored = Numeric::from_bytes(&value.to_bytes());
            let parsed: Numeric = value.to_string().parse().unwrap();
            for copy in [stored, parsed, Numeric::read_wire(&wire).unwrap()] {
                assert_eq!((copy.mantissa, copy.scale), (value.mantissa, value.scale));
            }
        }
    }

    #[test]
    fn the_stored_format_is_fixed() {
        let stored = |text: &str| hex::encode(text.parse::<Numeric>().unwrap().to_bytes());
        assert_eq!(stored("0.0"), "800000000000000000000000000000000001");
        assert_eq!(stored("1.00"), "c10785ee10d5da46d900f436a00000000002");
        assert_eq!(stored("-1"), "3ff87a11ef2a25b926ff0bc95fffffffff00");
    }

    #[test]
    fn excess_digits_are_rounded_away_or_refused() {
        let number = |text: &str| text.parse::<Numeric>().unwrap();
        let nines = "9".repeat(38);
        assert_eq!(number(&format!("0.{nines}5")).to_string(), format!("1.{}", "0".repeat(37)));
        assert_eq!(number("5e-61"), number("1e-60"));
        assert_eq!(number("4.9e-61"), Numeric::ZERO);
        assert_eq!(number(&nines).checked_add(number("0.4")), Ok(number(&nines)));
        assert_eq!(number(&nines).checked_add(number("0.5")), Err(overflow()));
        assert_eq!(number(&nines).round(-1), Err(overflow()));
        assert_eq!("1e38".parse::<Numeric>(), Err(overflow()));
        assert_eq!("NaN".parse::<Numeric>(), Err(not_finite()));
    }
}
