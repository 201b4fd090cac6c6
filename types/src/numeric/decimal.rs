//! The text form, and the conversions to and from floats, which PostgreSQL defines through it.

use std::fmt;
use std::num::IntErrorKind;
use std::str::FromStr;

use num_bigint::BigInt;

use super::{MAX_DIGITS, MAX_SCALE, Numeric, POWERS_OF_TEN, Wide, not_finite, overflow};
use crate::{Result, SqlError, SqlState};

/// PostgreSQL refuses input with more digits than this after the point.
pub(super) const MAX_INPUT_SCALE: u16 = 0x3fff;

impl FromStr for Numeric {
    type Err = SqlError;

    #[inline]
    fn from_str(text: &str) -> Result<Self> {
        parse_short(text.as_bytes()).map_or_else(|| parse_any(text), Ok)
    }
}

/// The usual spelling: an optional minus, and up to 19 digits and points.
#[inline]
fn parse_short(text: &[u8]) -> Option<Numeric> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    if matches!(unsigned, [] | [b'.']) || unsigned.len() > 19 {
        return None;
    }
    let (mut magnitude, mut scale) = (0u64, None);
    for (index, &byte) in unsigned.iter().enumerate() {
        match byte {
            b'0'..=b'9' => magnitude = magnitude * 10 + u64::from(byte - b'0'),
            b'.' if scale.is_none() => scale = Some((unsigned.len() - 1 - index) as u8),
            _ => return None,
        }
    }
    let value = Numeric { mantissa: magnitude.into(), scale: scale.unwrap_or(0) };
    Some(if unsigned.len() < text.len() { -value } else { value })
}

fn parse_any(text: &str) -> Result<Numeric> {
    let invalid = || SqlError::invalid_text("numeric", text);
    let is_space = |c: char| matches!(c, ' ' | '\t'..='\r');
    let signed = text.trim_matches(is_space);
    let unsigned = signed.strip_prefix(['+', '-']).unwrap_or(signed);
    let infinite = ["inf", "infinity"].iter().any(|word| unsigned.eq_ignore_ascii_case(word));
    if infinite || signed.eq_ignore_ascii_case("nan") {
        return Err(not_finite());
    }

    let (number, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if digits().next().is_none() || !digits().all(|byte| byte.is_ascii_digit()) {
        return Err(invalid());
    }
    let exponent = exponent.trim_start_matches(is_space).parse::<i32>();
    let exponent = exponent.map_err(|error| match error.kind() {
        IntErrorKind::PosOverflow | IntErrorKind::NegOverflow => overflow(),
        _ => invalid(),
    })?;
    let scale = fraction.len() as i64 - i64::from(exponent);
    if scale > i64::from(MAX_INPUT_SCALE) {
        return Err(overflow());
    }

    // One digit more than can be kept decides the rounding.
    let mut significant = digits().skip_while(|&byte| byte == b'0');
    let kept = significant.by_ref().take(MAX_DIGITS as usize + 1);
    let magnitude = kept.fold(BigInt::ZERO, |sum, byte| sum * 10u32 + u32::from(byte - b'0'));
    let value = Wide::scientific(magnitude, significant.count() as i64 - scale);
    let value = value.narrow(scale.max(0) as u32)?;
    Ok(if signed.starts_with('-') { -value } else { value })
}

impl fmt::Display for Numeric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const ZEROS: &str = "000000000000000000000000000000000000000000000000000000000000";
        const _: () = assert!(ZEROS.len() == MAX_SCALE as usize);

        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(self.mantissa.unsigned_abs());
        let scale = usize::from(self.scale);
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
        if self.mantissa < 0 {
            f.write_str("-")?;
        }
        f.write_str(if whole.is_empty() { "0" } else { whole })?;
        if scale > 0 {
            f.write_str(".")?;
            f.write_str(&ZEROS[..scale - fraction.len()])?;
            f.write_str(fraction)?;
        }
        Ok(())
    }
}

impl Numeric {
    /// The nearest float.
    pub fn to_f64(self) -> f64 {
        // Both operands are exact within these limits, so the division rounds correctly.
        if self.mantissa.unsigned_abs() < 1 << f64::MANTISSA_DIGITS && self.scale <= 18 {
            return self.mantissa as i64 as f64
                / POWERS_OF_TEN[usize::from(self.scale)] as i64 as f64;
        }
        self.to_string().parse().expect("a decimal is a valid float")
    }

    /// The nearest `real`, which must not be zero unless the value is.
    pub fn to_f32(self) -> Result<f32> {
        let text = self.to_string();
        let float: f32 = text.parse().expect("a decimal is a valid float");
        if float == 0.0 && self.mantissa != 0 {
            let message = format!("\"{text}\" is out of range for type real");
            return Err(SqlError::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message));
        }
        Ok(float)
    }

    /// The float's first 15 significant digits.
    pub fn from_f64(value: f64) -> Result<Self> {
        format!("{value:.14e}").parse().map(Self::trim_scale)
    }

    /// The float's first 6 significant digits.
    pub fn from_f32(value: f32) -> Result<Self> {
        format!("{value:.5e}").parse().map(Self::trim_scale)
    }
}
