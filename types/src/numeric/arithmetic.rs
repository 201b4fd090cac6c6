//! The arithmetic operators. Each tries 128 bits first, and allocates only if they are too few.

use std::ops::Neg;

use num_bigint::BigInt;
use num_traits::{Signed, Zero};

use super::wide::{Leading, quotient_scale};
use super::{MAX_SCALE, Numeric, POWERS_OF_TEN};
use crate::{Result, SqlError};

impl Numeric {
    #[inline]
    pub fn checked_add(self, other: Self) -> Result<Self> {
        let scale = self.scale.max(other.scale);
        let aligned = self.at(scale.into()).zip(other.at(scale.into()));
        match aligned.and_then(|(a, b)| a.checked_add(b)) {
            Some(sum) => Self::new(sum, scale),
            None => self.combine_wide(other, |a, b| a + b),
        }
    }

    #[inline]
    pub fn checked_sub(self, other: Self) -> Result<Self> {
        self.checked_add(-other)
    }

    #[inline]
    pub fn checked_mul(self, other: Self) -> Result<Self> {
        let scale = self.scale + other.scale;
        match multiply(self.mantissa, other.mantissa) {
            Some(product) => Self::new(product, scale),
            None => Self::from_wide(BigInt::from(self.mantissa) * other.mantissa, scale.into()),
        }
    }

    pub fn checked_div(self, other: Self) -> Result<Self> {
        other.check_divisor()?;
        let scale = quotient_scale(self.leading(), other.leading());
        let scale = scale.max(self.scale.max(other.scale).into()).min(MAX_SCALE);
        // One digit more than is kept decides the rounding.
        match self.at(scale + 1 + u32::from(other.scale)) {
            Some(dividend) => {
                let finer = dividend / other.mantissa;
                Self::new(finer / 10 + finer % 10 / 5, scale as u8)
            }
            None => self.wide().divide(&other.wide(), scale)?.narrow(scale),
        }
    }

    pub fn checked_rem(self, other: Self) -> Result<Self> {
        other.check_divisor()?;
        let scale = self.scale.max(other.scale);
        match self.at(scale.into()).zip(other.at(scale.into())) {
            Some((a, b)) => Self::new(a % b, scale),
            None => self.combine_wide(other, |a, b| a % b),
        }
    }

    /// The quotient's integer part.
    pub fn whole_quotient(self, other: Self) -> Result<Self> {
        Self::from_wide(self.wide().divide(&other.wide(), 0)?.at(0), 0)
    }

    pub fn gcd(self, other: Self) -> Result<Self> {
        self.combine_wide(other, gcd)
    }

    pub fn lcm(self, other: Self) -> Result<Self> {
        self.combine_wide(other, |a, b| if a.is_zero() { a } else { (&a * &b).abs() / gcd(a, b) })
    }

    /// `count * (self - from) / (to - from)`, exactly, and then cut to an integer.
    pub fn interpolate(self, from: Self, to: Self, count: i32) -> Result<Self> {
        if from == to {
            return Err(SqlError::division_by_zero());
        }
        let scale = u32::from(self.scale.max(from.scale).max(to.scale));
        let [value, from, to] = [self, from, to].map(|number| number.wide().at(scale));
        Self::from_wide((value - &from) * count / (to - from), 0)
    }

    fn check_divisor(self) -> Result<()> {
        if self.mantissa == 0 { Err(SqlError::division_by_zero()) } else { Ok(()) }
    }

    /// The mantissa at a scale no less than its own, if that fits.
    #[inline]
    fn at(self, scale: u32) -> Option<i128> {
        match scale - u32::from(self.scale) {
            0 => Some(self.mantissa),
            zeros => multiply(self.mantissa, *POWERS_OF_TEN.get(zeros as usize)? as i128),
        }
    }

    /// Combines the mantissas at the greater of the two scales.
    #[cold]
    fn combine_wide(self, other: Self, combine: fn(BigInt, BigInt) -> BigInt) -> Result<Self> {
        let scale = u32::from(self.scale.max(other.scale));
        Self::from_wide(combine(self.wide().at(scale), other.wide().at(scale)), scale)
    }

    pub(super) fn leading(self) -> Leading {
        let (magnitude, digits) = (self.mantissa.unsigned_abs(), self.digits() as i32);
        if digits == 0 {
            return Leading::default();
        }
        let exponent = digits - 1 - i32::from(self.scale);
        let group = match digits - 1 - exponent.rem_euclid(4) {
            excess @ 0.. => magnitude / POWERS_OF_TEN[excess as usize],
            lack => magnitude * POWERS_OF_TEN[-lack as usize],
        };
        Leading { weight: exponent.div_euclid(4), group: group as u32 }
    }
}

impl Neg for Numeric {
    type Output = Self;

    #[inline]
    fn neg(self) -> Self {
        Self { mantissa: -self.mantissa, ..self }
    }
}

#[inline]
fn multiply(a: i128, b: i128) -> Option<i128> {
    match (i64::try_from(a), i64::try_from(b)) {
        // One instruction, where the checked product takes dozens.
        (Ok(a), Ok(b)) => Some(i128::from(a) * i128::from(b)),
        _ => a.checked_mul(b),
    }
}

fn gcd(mut a: BigInt, mut b: BigInt) -> BigInt {
    while !b.is_zero() {
        a %= &b;
        std::mem::swap(&mut a, &mut b);
    }
    a.abs()
}
