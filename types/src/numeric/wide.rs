//! Decimals of any length, for intermediate results that outgrow 128 bits.

use num_bigint::BigInt;
use num_traits::{Signed, ToPrimitive, Zero};

use super::{INEXACT_DIGITS, MAX_DIGITS, MAX_SCALE, Numeric, POWERS_OF_TEN, overflow};
use crate::{Result, SqlError};

/// `mantissa / 10^scale`.
pub(super) struct Wide {
    pub mantissa: BigInt,
    pub scale: u32,
}

/// Where a value starts in base 10,000. PostgreSQL stores values in that base, and it shows in
/// the scales that it picks.
#[derive(Clone, Copy, Default)]
pub(super) struct Leading {
    /// The power of 10,000 that the first nonzero group of four digits stands for.
    pub weight: i32,
    pub group: u32,
}

pub(super) fn ten_to(exponent: u32) -> BigInt {
    match POWERS_OF_TEN.get(exponent as usize) {
        Some(&power) => power.into(),
        None => BigInt::from(10).pow(exponent),
    }
}

/// The scale of a quotient, unless an operand's is greater.
pub(super) fn quotient_scale(dividend: Leading, divisor: Leading) -> u32 {
    let weight = dividend.weight - divisor.weight - i32::from(dividend.group <= divisor.group);
    (INEXACT_DIGITS - 4 * weight).max(0) as u32
}

impl Wide {
    /// `mantissa * 10^exponent`, for a mantissa of under 100 digits. An exponent is cut short once
    /// the value is sure to overflow a [`Numeric`], or to round to zero as one.
    pub fn scientific(mantissa: BigInt, exponent: i64) -> Self {
        match exponent.clamp(-200, MAX_DIGITS.into()) {
            exponent @ 0.. => Self { mantissa: mantissa * ten_to(exponent as u32), scale: 0 },
            exponent => Self { mantissa, scale: -exponent as u32 },
        }
    }

    /// The mantissa at another scale, cut toward zero.
    pub fn at(&self, scale: u32) -> BigInt {
        if scale >= self.scale {
            &self.mantissa * ten_to(scale - self.scale)
        } else {
            &self.mantissa / ten_to(self.scale - scale)
        }
    }

    pub fn round(&self, scale: u32) -> Self {
        let finer: BigInt = self.at(scale + 1);
        let half: BigInt = self.mantissa.signum() * 5i32;
        Self { mantissa: (finer + half) / 10i32, scale }
    }

    /// The power of ten that the first digit stands for, unless the value is zero.
    pub fn exponent(&self) -> Option<i32> {
        let at_least = (self.mantissa.bits() as f64 * std::f64::consts::LOG10_2) as u32;
        let digits =
            at_least + u32::from(self.mantissa.magnitude() >= ten_to(at_least).magnitude());
        (digits > 0).then(|| digits as i32 - 1 - self.scale as i32)
    }

    pub fn leading(&self) -> Leading {
        let Some(exponent) = self.exponent() else { return Leading::default() };
        let weight = exponent.div_euclid(4);
        let group = match 4 * weight {
            zeros @ 0.. => self.at(0) / ten_to(zeros as u32),
            places => self.at(places.unsigned_abs()),
        };
        Leading { weight, group: group.magnitude().to_u32().unwrap_or_default() }
    }

    /// Rounds once: to `scale`, or to as much of it as a [`Numeric`] has room for.
    pub fn narrow(&self, scale: u32) -> Result<Numeric> {
        let room = self.exponent().map_or(i32::MAX, |exponent| MAX_DIGITS as i32 - 1 - exponent);
        let scale = scale.min(MAX_SCALE).min(u32::try_from(room).map_err(|_| overflow())?);
        let rounded = self.round(scale);
        match rounded.mantissa.to_i128() {
            Some(mantissa) if mantissa.unsigned_abs() < 10u128.pow(MAX_DIGITS) => {
                Ok(Numeric { mantissa, scale: scale as u8 })
            }
            // Rounding carried into a 39th digit, so the last one is now a zero.
            _ => rounded.narrow(scale.checked_sub(1).ok_or_else(overflow)?),
        }
    }

    /// The quotient, cut toward zero one digit past `scale`: enough to round it to that or less.
    pub fn divide(&self, divisor: &Self, scale: u32) -> Result<Self> {
        if divisor.mantissa.is_zero() {
            return Err(SqlError::division_by_zero());
        }
        let mantissa = self.at(scale + 1 + divisor.scale) / &divisor.mantissa;
        Ok(Self { mantissa, scale: scale + 1 })
    }

    /// The scale that PostgreSQL gives to `self / divisor`.
    pub fn scale_over(&self, divisor: &Self) -> u32 {
        quotient_scale(self.leading(), divisor.leading()).max(self.scale).max(divisor.scale)
    }

    /// The square root of the absolute value, at `scale`.
    pub fn root(&self, scale: u32) -> Result<Numeric> {
        Self { mantissa: self.at(2 * (scale + 1)).abs().sqrt(), scale: scale + 1 }.narrow(scale)
    }
}

/// For aggregates, whose sums may be longer than their results.
impl Numeric {
    /// `mantissa / 10^scale`, rounded if that is too many digits.
    #[cold]
    pub fn from_wide(mantissa: BigInt, scale: u32) -> Result<Self> {
        Wide { mantissa, scale }.narrow(scale)
    }

    /// `mantissa / 10^scale` over `divisor`, at the scale of PostgreSQL's division.
    pub fn wide_quotient(mantissa: BigInt, scale: u32, divisor: BigInt) -> Result<Self> {
        let (dividend, divisor) = (Wide { mantissa, scale }, Wide { mantissa: divisor, scale: 0 });
        let scale = dividend.scale_over(&divisor);
        dividend.divide(&divisor, scale)?.narrow(scale)
    }

    /// The square root of that quotient, at the quotient's scale.
    pub fn wide_quotient_root(mantissa: BigInt, scale: u32, divisor: BigInt) -> Result<Self> {
        let (dividend, divisor) = (Wide { mantissa, scale }, Wide { mantissa: divisor, scale: 0 });
        let scale = dividend.scale_over(&divisor);
        dividend.divide(&divisor, scale)?.round(scale).root(scale)
    }
}
