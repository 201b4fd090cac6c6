//! Variance and standard deviation, from exact sums of the values and of their squares:
//!
//! ```text
//! variance = (n * sum(x^2) - sum(x)^2) / (n * n)      or, of a sample, / (n * (n - 1))
//! ```
//!
//! Nothing is rounded before the subtraction, so it loses no digits.

use num_bigint::BigInt;
use num_traits::Signed;
use serde::{Deserialize, Serialize};
use weir_types::{Numeric, Result};

use super::sums::{BinarySum, FloatSum, NumericSum, nearest_float};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NumericSpread {
    values: NumericSum,
    squares: NumericSum,
}

impl NumericSpread {
    #[inline]
    pub fn add(&mut self, value: Numeric, weight: i64) {
        self.values.add(value, weight);
        self.squares.add_product(value.mantissa(), value.mantissa(), 2 * value.scale(), weight);
    }

    /// The variance, or its `root`. A `sample` of one has neither.
    pub fn merge(&mut self, other: &Self) {
        self.values.merge(&other.values);
        self.squares.merge(&other.squares);
    }

    pub fn finish(&self, count: i64, sample: bool, root: bool) -> Result<Option<Numeric>> {
        let Some(freedom) = degrees_of_freedom(count, sample) else { return Ok(None) };
        // The squares' scale is twice the values', so the two terms line up.
        let ((sum, _), (squares, scale)) = (self.values.exact(), self.squares.exact());
        let dividend: BigInt = squares * count - &sum * &sum;
        if !dividend.is_positive() {
            return Ok(Some(Numeric::ZERO));
        }
        let divide = if root { Numeric::wide_quotient_root } else { Numeric::wide_quotient };
        divide(dividend, scale.into(), BigInt::from(count) * freedom).map(Some)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FloatSpread {
    values: FloatSum,
    squares: BinarySum,
}

impl FloatSpread {
    #[inline]
    pub fn add(&mut self, value: f64, weight: i64) {
        self.values.add(value, weight);
        self.squares.add_product(value, value, weight);
    }

    /// The variance, or its `root`. A `sample` of one has neither.
    pub fn merge(&mut self, other: &Self) {
        self.values.merge(&other.values);
        self.squares.merge(&other.squares);
    }

    pub fn finish(&self, count: i64, sample: bool, root: bool) -> Result<Option<f64>> {
        let Some(freedom) = degrees_of_freedom(count, sample) else { return Ok(None) };
        let Some((sum, sum_exponent)) = self.values.exact() else { return Ok(Some(f64::NAN)) };
        let (squares, squares_exponent) = self.squares.exact();
        // The spare bits keep the integer division by `count` from showing in the result.
        let exponent = squares_exponent.min(2 * sum_exponent) - 128;
        let scaled_squares: BigInt = (squares * count) << (squares_exponent - exponent);
        let squared_sum: BigInt = (&sum * &sum) << (2 * sum_exponent - exponent);
        let deviations: BigInt = (scaled_squares - squared_sum) / count;
        let variance = nearest_float(&deviations, exponent)?.max(0.0) / freedom as f64;
        Ok(Some(if root { variance.sqrt() } else { variance }))
    }
}

fn degrees_of_freedom(count: i64, sample: bool) -> Option<i64> {
    Some(count.saturating_sub(i64::from(sample))).filter(|&freedom| freedom > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numeric_results_are_those_of_postgresql() {
        let mut spread = NumericSpread::default();
        let shown = |spread: &NumericSpread, count: i64, sample: bool, root: bool| {
            spread.finish(count, sample, root).unwrap().map(|result| result.to_string())
        };
        spread.add("1.50".parse().unwrap(), 1);
        assert_eq!(shown(&spread, 1, true, false), None);
        assert_eq!(shown(&spread, 1, false, false).unwrap(), "0");
        for (value, weight) in [("7.12345", -1), ("2.5", 1), ("1000000", 1), ("7.12345", 1)] {
            spread.add(value.parse().unwrap(), weight);
        }
        assert_eq!(shown(&spread, 3, false, false).unwrap(), "222221333334.38888889");
        assert_eq!(shown(&spread, 3, true, false).unwrap(), "333332000001.58333333");
        assert_eq!(shown(&spread, 3, true, true).unwrap(), "577349.11448930");
    }

    #[test]
    fn a_float_variance_survives_a_large_offset_and_retractions() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut spread = FloatSpread::default();
        let mut passing: Vec<f64> = (0..500).map(|_| f64::from_bits(rng.u64(..))).collect();
        passing.push(f64::INFINITY);
        for &value in &passing {
            spread.add(value, 1);
        }
        for value in [4.0, 7.0, 13.0, 16.0] {
            spread.add(1e15 + value, 1);
        }
        assert!(spread.finish(505, true, false).unwrap().unwrap().is_nan());
        rng.shuffle(&mut passing);
        for &value in &passing {
            spread.add(value, -1);
        }
        assert_eq!(spread.finish(4, true, false), Ok(Some(30.0)));
        assert_eq!(spread.finish(4, false, true), Ok(Some(22.5f64.sqrt())));
    }
}
