//! Sums that rows can leave as well as join.
//!
//! Each is exact and linear in the weights, so its state depends only on the rows now present,
//! whatever came and went, and in whatever order. The caller counts the rows, and asks for a
//! result only while there are some.

use num_bigint::BigInt;
use num_traits::{Float, Signed, ToPrimitive, Zero};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use weir_types::{Numeric, Result, SqlError, SqlState};

/// A subtotal for each scale, because the result has the greatest scale still present.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NumericSum {
    /// In order of scale.
    subtotals: SmallVec<[Subtotal; 1]>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Subtotal {
    scale: u8,
    rows: i64,
    mantissa: BigInt,
}

impl NumericSum {
    #[inline]
    pub fn add(&mut self, value: Numeric, weight: i64) {
        self.add_product(value.mantissa(), 1, value.scale(), weight);
    }

    pub fn merge(&mut self, other: &Self) {
        for theirs in &other.subtotals {
            match self.subtotals.binary_search_by_key(&theirs.scale, |subtotal| subtotal.scale) {
                Ok(index) => {
                    let ours = &mut self.subtotals[index];
                    ours.rows = ours.rows.wrapping_add(theirs.rows);
                    ours.mantissa += &theirs.mantissa;
                }
                Err(index) => self.subtotals.insert(index, theirs.clone()),
            }
        }
    }

    pub fn total(&self) -> Result<Numeric> {
        let (mantissa, scale) = self.exact();
        match mantissa.to_i128() {
            Some(mantissa) => Numeric::new(mantissa, scale),
            None => Numeric::from_wide(mantissa, scale.into()),
        }
    }

    pub fn mean(&self, count: i64) -> Result<Numeric> {
        let (mantissa, scale) = self.exact();
        mean(mantissa, scale, count)
    }

    /// Adds `a * b / 10^scale`.
    #[inline]
    pub(super) fn add_product(&mut self, a: i128, b: i128, scale: u8, weight: i64) {
        let found = self.subtotals.binary_search_by_key(&scale, |subtotal| subtotal.scale);
        let index = found.unwrap_or_else(|index| {
            self.subtotals.insert(index, Subtotal { scale, rows: 0, mantissa: BigInt::ZERO });
            index
        });
        let subtotal = &mut self.subtotals[index];
        subtotal.rows = subtotal.rows.wrapping_add(weight);
        match a.checked_mul(b).and_then(|product| product.checked_mul(weight.into())) {
            Some(product) => subtotal.mantissa += product,
            None => subtotal.mantissa += BigInt::from(a) * b * weight,
        }
        if subtotal.rows == 0 && subtotal.mantissa.is_zero() {
            self.subtotals.remove(index);
        }
    }

    /// The total's mantissa and scale.
    pub(super) fn exact(&self) -> (BigInt, u8) {
        let Some((finest, others)) = self.subtotals.split_last() else { return (BigInt::ZERO, 0) };
        let mut total = finest.mantissa.clone();
        for other in others {
            total += &other.mantissa * BigInt::from(10).pow(u32::from(finest.scale - other.scale));
        }
        (total, finest.scale)
    }
}

pub fn integer_mean(sum: i128, count: i64) -> Result<Numeric> {
    mean(sum.into(), 0, count)
}

fn mean(mantissa: BigInt, scale: u8, count: i64) -> Result<Numeric> {
    match mantissa.to_i64() {
        Some(small) => Numeric::new(small.into(), scale)?.checked_div(count.into()),
        None => Numeric::wide_quotient(mantissa, scale.into(), count.into()),
    }
}

/// The exact sum of the finite values, rounded only when read, and a count of each other kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FloatSum {
    finite: BinarySum,
    nans: i64,
    positive_infinities: i64,
    negative_infinities: i64,
}

impl FloatSum {
    #[inline]
    pub fn add(&mut self, value: f64, weight: i64) {
        let counter = if value.is_finite() {
            let (mantissa, exponent, sign) = Float::integer_decode(value);
            self.finite.add(mantissa as i64 * i64::from(sign), exponent, weight);
            return;
        } else if value.is_nan() {
            &mut self.nans
        } else if value > 0.0 {
            &mut self.positive_infinities
        } else {
            &mut self.negative_infinities
        };
        *counter = counter.wrapping_add(weight);
    }

    pub fn merge(&mut self, other: &Self) {
        self.finite.merge(&other.finite);
        self.nans += other.nans;
        self.positive_infinities += other.positive_infinities;
        self.negative_infinities += other.negative_infinities;
    }

    pub fn total(&self) -> Result<f64> {
        match (self.nans, self.positive_infinities, self.negative_infinities) {
            (0, 0, 0) => {
                let (mantissa, exponent) = self.finite.exact();
                nearest_float(&mantissa, exponent)
            }
            (0, _, 0) => Ok(f64::INFINITY),
            (0, 0, _) => Ok(f64::NEG_INFINITY),
            _ => Ok(f64::NAN),
        }
    }

    pub fn mean(&self, count: i64) -> Result<f64> {
        Ok(self.total()? / count as f64)
    }

    /// The total's mantissa and power of two, if every value is finite.
    pub(super) fn exact(&self) -> Option<(BigInt, i32)> {
        let others = [self.nans, self.positive_infinities, self.negative_infinities];
        (others == [0; 3]).then(|| self.finite.exact())
    }
}

/// An exact sum of terms `mantissa * 2^exponent`, whose mantissas have 53 bits.
///
/// Terms with nearby exponents share a band, and nothing carries from one band to the next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct BinarySum {
    /// Each band's lowest exponent and its sum, which is never zero, in order of exponent.
    bands: SmallVec<[(i16, i128); 2]>,
}

impl BinarySum {
    /// A term then takes 64 bits, so a band has room for as many rows as an `i64` can count.
    const BAND: i16 = 12;

    #[inline]
    pub(super) fn add(&mut self, mantissa: i64, exponent: i16, weight: i64) {
        let shift = exponent.rem_euclid(Self::BAND);
        self.add_to_band(exponent - shift, (i128::from(mantissa) * i128::from(weight)) << shift);
    }

    pub(super) fn merge(&mut self, other: &Self) {
        other.bands.iter().for_each(|&(lowest, sum)| self.add_to_band(lowest, sum));
    }

    #[inline]
    fn add_to_band(&mut self, lowest: i16, term: i128) {
        match self.bands.binary_search_by_key(&lowest, |band| band.0) {
            Ok(index) => match self.bands[index].1.wrapping_add(term) {
                0 => {
                    self.bands.remove(index);
                }
                sum => self.bands[index].1 = sum,
            },
            Err(index) if term != 0 => self.bands.insert(index, (lowest, term)),
            Err(_) => {}
        }
    }

    /// Adds `a * b`, if both are finite. A product has 106 bits, so it goes in as two terms.
    #[inline]
    pub(super) fn add_product(&mut self, a: f64, b: f64, weight: i64) {
        if a.is_finite() && b.is_finite() {
            let (a, b) = (Float::integer_decode(a), Float::integer_decode(b));
            let (product, sign) = (u128::from(a.0) * u128::from(b.0), i64::from(a.2 * b.2));
            self.add((product % (1 << 53)) as i64 * sign, a.1 + b.1, weight);
            self.add((product >> 53) as i64 * sign, a.1 + b.1 + 53, weight);
        }
    }

    /// The total's mantissa and power of two.
    pub(super) fn exact(&self) -> (BigInt, i32) {
        let lowest = self.bands.first().map_or(0, |band| band.0);
        let aligned = |&(exponent, sum): &(i16, i128)| BigInt::from(sum) << (exponent - lowest);
        (self.bands.iter().map(aligned).sum(), lowest.into())
    }
}

/// Rounds `mantissa * 2^exponent`.
pub(super) fn nearest_float(mantissa: &BigInt, exponent: i32) -> Result<f64> {
    let dropped = mantissa.bits().saturating_sub(64);
    // The lowest bit stands for all that were dropped, so that a near tie is not taken for a tie.
    let inexact = mantissa.trailing_zeros().is_some_and(|zeros| zeros < dropped);
    let top = (mantissa.magnitude() >> dropped).to_u64().unwrap_or(u64::MAX) | u64::from(inexact);
    // In two steps, because the whole power may be out of range when the product is not.
    let exponent = (exponent + dropped as i32).clamp(-2000, 2000);
    let two_to = |power: i32| f64::from_bits(((power + 1023) as u64) << 52);
    let magnitude = top as f64 * two_to(exponent / 2) * two_to(exponent - exponent / 2);
    if magnitude.is_infinite() {
        let message = "value out of range: overflow";
        return Err(SqlError::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message));
    }
    Ok(if mantissa.is_negative() { -magnitude } else { magnitude })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> Numeric {
        text.parse().unwrap()
    }

    #[test]
    fn a_numeric_sum_has_the_greatest_scale_still_present() {
        let mut sum = NumericSum::default();
        sum.add(number("1.5"), 2);
        sum.add(number("0.000"), 1);
        assert_eq!(sum.total().unwrap().to_string(), "3.000");
        sum.add(number("0.000"), -1);
        assert_eq!(sum.total().unwrap().to_string(), "3.0");
        assert_eq!(sum.mean(2).unwrap().to_string(), "1.5000000000000000");
        assert_eq!(integer_mean(1, 3).unwrap().to_string(), "0.33333333333333333333");
    }

    #[test]
    fn a_numeric_sum_recovers_from_overflow() {
        let mut sum = NumericSum::default();
        sum.add(number("9e37"), 1000);
        assert!(sum.total().is_err());
        assert_eq!(sum.mean(1000), Ok(number("9e37")));
        sum.add(number("9e37"), -999);
        assert_eq!(sum.total(), Ok(number("9e37")));
    }

    #[test]
    fn a_float_sum_forgets_what_was_retracted() {
        let mut sum = FloatSum::default();
        for value in [1e16, 1.0, f64::NAN, f64::INFINITY] {
            sum.add(value, 1);
        }
        assert!(sum.total().unwrap().is_nan());
        sum.add(f64::NAN, -1);
        assert_eq!(sum.total(), Ok(f64::INFINITY));
        sum.add(f64::INFINITY, -1);
        sum.add(1e16, -1);
        assert_eq!(sum.total(), Ok(1.0));
    }

    #[test]
    fn two_floats_sum_as_the_processor_rounds_them() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let bits = rng.u64(..);
            let nearby = bits ^ rng.u64(..1 << 58) ^ (u64::from(rng.bool()) << 63);
            let (a, b) = (f64::from_bits(bits), f64::from_bits(nearby));
            let mut sum = FloatSum::default();
            sum.add(a, 1);
            sum.add(b, 1);
            assert_eq!(
                sum.total().ok().filter(|total| total.is_finite()),
                Some(a + b).filter(|total| total.is_finite())
            );
        }
    }

    #[test]
    fn the_state_depends_only_on_the_rows_present() {
        let mut rng = fastrand::Rng::with_seed(2);
        let state = |changes: &[(u64, i64)]| {
            let (mut numerics, mut floats) = (NumericSum::default(), FloatSum::default());
            for &(bits, weight) in changes {
                let mantissa = i128::from(bits as i64) << (bits % 60);
                numerics.add(Numeric::new(mantissa, (bits % 7) as u8).unwrap(), weight);
                floats.add(f64::from_bits(bits), weight);
            }
            (numerics, floats)
        };
        for _ in 0..200 {
            let present: Vec<_> = (0..rng.u8(..5)).map(|_| (rng.u64(..), rng.i64(1..4))).collect();
            let mut history = present.clone();
            for _ in 0..30 {
                let (bits, weight) = (rng.u64(..), rng.i64(1..));
                history.extend([(bits, weight), (bits, -weight)]);
            }
            rng.shuffle(&mut history);
            assert_eq!(state(&history), state(&present));
        }
    }
}
