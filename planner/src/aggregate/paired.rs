//! Covariance, correlation and linear regression, from exact sums of the values and their products:
//!
//! ```text
//! n * sum((x - avg(x)) * (y - avg(y))) = n * sum(x * y) - sum(x) * sum(y)
//! ```
//!
//! Each result is a quotient of such terms, and nothing is rounded before that division.

use num_bigint::BigInt;
use num_traits::{Signed, Zero};
use serde::{Deserialize, Serialize};
use weir_types::Result;

use super::sums::{BinarySum, FloatSum, nearest_float};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Statistic {
    Corr,
    CovarPop,
    CovarSamp,
    Slope,
    Intercept,
    R2,
    AvgX,
    AvgY,
    Sxx,
    Syy,
    Sxy,
}

const NAMES: [(Statistic, &str); 11] = [
    (Statistic::Corr, "corr"),
    (Statistic::CovarPop, "covar_pop"),
    (Statistic::CovarSamp, "covar_samp"),
    (Statistic::Slope, "regr_slope"),
    (Statistic::Intercept, "regr_intercept"),
    (Statistic::R2, "regr_r2"),
    (Statistic::AvgX, "regr_avgx"),
    (Statistic::AvgY, "regr_avgy"),
    (Statistic::Sxx, "regr_sxx"),
    (Statistic::Syy, "regr_syy"),
    (Statistic::Sxy, "regr_sxy"),
];

impl Statistic {
    pub fn named(name: &str) -> Option<Self> {
        NAMES.iter().find(|entry| entry.1 == name).map(|entry| entry.0)
    }

    pub fn name(self) -> &'static str {
        NAMES.iter().find(|entry| entry.0 == self).map_or("", |entry| entry.1)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PairedSums {
    x: FloatSum,
    y: FloatSum,
    xx: BinarySum,
    yy: BinarySum,
    xy: BinarySum,
}

impl PairedSums {
    pub fn add(&mut self, y: f64, x: f64, weight: i64) {
        self.x.add(x, weight);
        self.y.add(y, weight);
        self.xx.add_product(x, x, weight);
        self.yy.add_product(y, y, weight);
        self.xy.add_product(x, y, weight);
    }

    /// Of one row or more. There is no line through points that all have the same `x`.
    pub fn merge(&mut self, other: &Self) {
        self.x.merge(&other.x);
        self.y.merge(&other.y);
        self.xx.merge(&other.xx);
        self.yy.merge(&other.yy);
        self.xy.merge(&other.xy);
    }

    pub fn finish(&self, statistic: Statistic, count: i64) -> Result<Option<f64>> {
        use Statistic::*;
        let (n, x, y) = (Exact::whole(count), Exact(self.x.exact()), Exact(self.y.exact()));
        let centered = |products: &BinarySum, a: &Exact, b: &Exact| {
            Exact(Some(products.exact())).times(&n).minus(&a.times(b))
        };
        let (xx, yy, xy) =
            (centered(&self.xx, &x, &x), centered(&self.yy, &y, &y), centered(&self.xy, &x, &y));
        let determination = || xy.times(&xy).over(&xx.times(&yy));
        let value = match statistic {
            CovarSamp if count < 2 => return Ok(None),
            Corr | Slope | Intercept | R2 if xx.is_zero() => return Ok(None),
            Corr if yy.is_zero() => return Ok(None),
            R2 if yy.is_zero() => 1.0,
            Corr if xy.is_negative() => -determination()?.sqrt(),
            Corr => determination()?.sqrt(),
            R2 => determination()?,
            CovarPop => xy.over(&n.times(&n))?,
            CovarSamp => xy.over(&n.times(&Exact::whole(count - 1)))?,
            Slope => xy.over(&xx)?,
            Intercept => y.times(&xx).minus(&x.times(&xy)).over(&n.times(&xx))?,
            AvgX => self.x.mean(count)?,
            AvgY => self.y.mean(count)?,
            Sxx => xx.over(&n)?,
            Syy => yy.over(&n)?,
            Sxy => xy.over(&n)?,
        };
        Ok(Some(value))
    }
}

/// A mantissa and a power of two, unless an infinity or NaN went into it.
struct Exact(Option<(BigInt, i32)>);

impl Exact {
    fn whole(value: i64) -> Self {
        Self(Some((value.into(), 0)))
    }

    fn is_zero(&self) -> bool {
        self.0.as_ref().is_some_and(|value| value.0.is_zero())
    }

    fn is_negative(&self) -> bool {
        self.0.as_ref().is_some_and(|value| value.0.is_negative())
    }

    fn times(&self, other: &Self) -> Self {
        let (Some(a), Some(b)) = (&self.0, &other.0) else { return Self(None) };
        Self(Some((&a.0 * &b.0, a.1 + b.1)))
    }

    fn minus(&self, other: &Self) -> Self {
        let (Some(a), Some(b)) = (&self.0, &other.0) else { return Self(None) };
        let exponent = a.1.min(b.1);
        let aligned = |value: &(BigInt, i32)| -> BigInt { &value.0 << (value.1 - exponent) };
        Self(Some((aligned(a) - aligned(b), exponent)))
    }

    fn over(&self, divisor: &Self) -> Result<f64> {
        match (&self.0, &divisor.0) {
            (Some(a), Some(b)) if !b.0.is_zero() => {
                // The spare bits keep the integer division from showing in the result.
                let spare = b.0.bits() as i32 + 128;
                let quotient: BigInt = (&a.0 << spare) / &b.0;
                nearest_float(&quotient, a.1 - b.1 - spare)
            }
            _ => Ok(f64::NAN),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_survives_a_large_offset_and_retractions() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut float = || f64::from_bits(rng.u64(..));
        let mut passing: Vec<_> = (0..500).map(|_| (float(), float())).collect();
        passing.push((f64::INFINITY, 1.0));
        let mut sums = PairedSums::default();
        passing.iter().for_each(|&(y, x)| sums.add(y, x, 1));
        for step in [0.0, 1.0, 2.0, 5.0] {
            sums.add(7.0 - 2.0 * step, 1e15 + step, 1);
        }
        assert!(sums.finish(Statistic::Sxy, 505).unwrap().unwrap().is_nan());
        passing.iter().rev().for_each(|&(y, x)| sums.add(y, x, -1));
        assert_eq!(sums.finish(Statistic::Slope, 4), Ok(Some(-2.0)));
        assert_eq!(sums.finish(Statistic::Intercept, 4), Ok(Some(2e15 + 7.0)));
        assert_eq!(sums.finish(Statistic::Corr, 4), Ok(Some(-1.0)));
        assert_eq!(sums.finish(Statistic::Sxx, 4), Ok(Some(14.0)));
    }
}
