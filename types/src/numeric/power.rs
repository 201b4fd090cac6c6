//! Roots, powers and logarithms.
//!
//! PostgreSQL picks a result's scale from a rough estimate of its size, aiming at 16 significant
//! digits. The estimates here agree with its own; the digits come from series in fixed point.

use std::f64::consts::{LN_10, LOG10_E};
use std::sync::LazyLock;

use num_bigint::BigInt;
use num_traits::{ToPrimitive, Zero};

use super::wide::{Wide, ten_to};
use super::{INEXACT_DIGITS, Numeric, overflow};
use crate::{Result, SqlError, SqlState};

const INVALID_ARGUMENT_FOR_LOG: SqlState = SqlState("2201E");
const INVALID_ARGUMENT_FOR_POWER: SqlState = SqlState("2201F");

/// The fractional bits of fixed point. A power multiplies a logarithm's error by up to 10^38, and
/// must still be good to 38 digits.
const BITS: u32 = 384;
/// Fixed point is first rounded to this scale, so that an exact result comes out exact.
const CLEAN_SCALE: u32 = 70;
/// Integer powers up to this one are multiplied out.
const MAX_EXACT_POWER: u32 = 64;

static LN_TWO: LazyLock<BigInt> = LazyLock::new(|| ln_near_one(&(BigInt::from(2) << BITS)));
static LN_TEN: LazyLock<BigInt> = LazyLock::new(|| ln_integer(10));

impl Numeric {
    pub fn sqrt(self) -> Result<Self> {
        if self.mantissa < 0 {
            let message = "cannot take square root of a negative number";
            return Err(SqlError::new(INVALID_ARGUMENT_FOR_POWER, message));
        }
        self.wide().root(result_scale(2 * self.leading().weight + 1, self.scale))
    }

    pub fn exp(self) -> Result<Self> {
        let power = (BigInt::from(self.mantissa) << BITS) / ten_to(self.scale.into());
        to_decimal(&exp_fixed(&power)?).narrow(result_scale(exp_size(self.to_f64()), self.scale))
    }

    pub fn ln(self) -> Result<Self> {
        to_decimal(&self.ln_fixed()?).narrow(result_scale(self.ln_size()?, self.scale))
    }

    pub fn log(self, base: Self) -> Result<Self> {
        let (divisor, dividend) = (base.ln_fixed()?, self.ln_fixed()?);
        if base == Self::ONE {
            return Err(SqlError::division_by_zero());
        }
        let scale = result_scale(self.ln_size()? - base.ln_size()?, self.scale.max(base.scale));
        to_decimal(&((dividend << BITS) / divisor)).narrow(scale)
    }

    pub fn pow(self, exponent: Self) -> Result<Self> {
        let whole = Some(exponent.trim_scale()).filter(|trimmed| trimmed.scale == 0);
        if self.mantissa == 0 && exponent.mantissa < 0 {
            let message = "zero raised to a negative power is undefined";
            return Err(SqlError::new(INVALID_ARGUMENT_FOR_POWER, message));
        }
        if self.mantissa < 0 && whole.is_none() {
            let message = "a negative number raised to a non-integer power yields a complex result";
            return Err(SqlError::new(INVALID_ARGUMENT_FOR_POWER, message));
        }

        let small = whole.and_then(|whole| i32::try_from(whole.mantissa).ok());
        if let Some(times) = small.filter(|times| times.unsigned_abs() <= MAX_EXACT_POWER) {
            return self.multiply_out(times);
        }
        if self.mantissa == 0 {
            return Self::ZERO.wide().narrow(result_scale(0, small.map_or(0, |_| self.scale)));
        }
        let ln = self.abs().ln_fixed()?;
        let scale = match small {
            Some(_) => result_scale(0, self.scale),
            None => result_scale(self.power_size(&ln, exponent)?, self.scale.max(exponent.scale)),
        };
        let power = ln * exponent.mantissa / ten_to(exponent.scale.into());
        let magnitude = to_decimal(&exp_fixed(&power)?).narrow(scale)?;
        let odd = whole.is_some_and(|whole| whole.mantissa & 1 == 1);
        Ok(if self.mantissa < 0 && odd { -magnitude } else { magnitude })
    }

    fn multiply_out(self, times: i32) -> Result<Self> {
        let scale = result_scale(0, self.scale);
        let mantissa = BigInt::from(self.mantissa).pow(times.unsigned_abs());
        let power = Wide { mantissa, scale: u32::from(self.scale) * times.unsigned_abs() };
        if times < 0 {
            Self::ONE.wide().divide(&power, scale)?.narrow(scale)
        } else {
            power.narrow(scale)
        }
    }

    fn ln_fixed(self) -> Result<BigInt> {
        let refusal = match self.mantissa {
            1.. => {
                let Self { mantissa, scale } = self.trim_scale();
                return Ok(ln_integer(mantissa.unsigned_abs()) - &*LN_TEN * u32::from(scale));
            }
            0 => "cannot take logarithm of zero",
            _ => "cannot take logarithm of a negative number",
        };
        Err(SqlError::new(INVALID_ARGUMENT_FOR_LOG, refusal))
    }

    /// Roughly the power of ten of the logarithm of a positive value.
    fn ln_size(self) -> Result<i32> {
        if (Self { mantissa: 9, scale: 1 }..=Self { mantissa: 11, scale: 1 }).contains(&self) {
            return Ok(self.checked_sub(Self::ONE)?.wide().exponent().unwrap_or(0));
        }
        // PostgreSQL looks at the first two groups of four digits only.
        let places = 4 - 4 * self.leading().weight;
        let first =
            Wide::scientific(self.mantissa.into(), i64::from(places - i32::from(self.scale)));
        let ln = first.at(0).to_f64().unwrap_or(1.0).ln() - f64::from(places) * LN_10;
        Ok(ln.abs().log10() as i32)
    }

    /// Roughly the power of ten of `self ^ exponent`, from eight digits of the logarithm. Whether
    /// those round up or down settles the scale of a result such as `100 ^ 0.5`.
    fn power_size(self, ln: &BigInt, exponent: Self) -> Result<i32> {
        let scale = (8 - self.abs().ln_size()?).max(0) as u32;
        let mantissa = to_decimal(ln).round(scale).mantissa * exponent.mantissa;
        let product = Wide { mantissa, scale: scale + u32::from(exponent.scale) }.round(scale);
        Ok(exp_size(product.mantissa.to_f64().unwrap_or(0.0) / 10f64.powi(scale as i32)))
    }
}

/// The scale for a result of about `10^size`.
fn result_scale(size: i32, at_least: u8) -> u32 {
    (INEXACT_DIGITS - size).max(at_least.into()) as u32
}

/// Roughly the power of ten of `e^power`.
fn exp_size(power: f64) -> i32 {
    (power * LOG10_E).clamp(-1000.0, 1000.0) as i32
}

fn to_decimal(fixed: &BigInt) -> Wide {
    let halves: BigInt = (fixed * ten_to(CLEAN_SCALE)) >> (BITS - 1);
    Wide { mantissa: (halves + 1u32) >> 1u32, scale: CLEAN_SCALE }
}

fn ln_integer(value: u128) -> BigInt {
    let doublings = value.ilog2();
    ln_near_one(&(BigInt::from(value) << (BITS - doublings))) + &*LN_TWO * doublings
}

/// For `x` from 1 to 2: `ln x = 2 (z + z^3/3 + z^5/5 + ...)`, where `z = (x - 1) / (x + 1)`.
fn ln_near_one(x: &BigInt) -> BigInt {
    let one: BigInt = BigInt::ONE << BITS;
    let mut power: BigInt = ((x - &one) << BITS) / (x + &one);
    let square: BigInt = (&power * &power) >> BITS;
    let (mut sum, mut divisor) = (BigInt::ZERO, 1u32);
    while !power.is_zero() {
        sum += &power / divisor;
        power = (power * &square) >> BITS;
        divisor += 2;
    }
    sum * 2u32
}

/// `e^x = 2^k e^r`, with `r` small enough for Taylor's series.
fn exp_fixed(x: &BigInt) -> Result<BigInt> {
    let limit = i64::from(BITS);
    let doublings: BigInt = (x / &*LN_TWO).clamp((-limit).into(), limit.into());
    let doublings = doublings.to_i64().unwrap_or(limit);
    if doublings.abs() == limit {
        return if doublings < 0 { Ok(BigInt::ZERO) } else { Err(overflow()) };
    }
    let rest: BigInt = x - &*LN_TWO * doublings;
    let mut term: BigInt = BigInt::ONE << BITS;
    let (mut sum, mut index) = (BigInt::ZERO, 1u32);
    while !term.is_zero() {
        sum += &term;
        term = ((term * &rest) >> BITS) / index;
        index += 1;
    }
    Ok((sum << (doublings + limit) as u32) >> BITS)
}
