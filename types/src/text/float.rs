//! Floats as text: the fewest digits that read back as the same value.

use std::fmt::LowerExp;
use std::iter::repeat_n;
use std::str::FromStr;

use serde::Serialize;

use super::is_space;
use crate::{Result, SqlError, SqlState, Type};

/// Every NaN is read as `nan`, whatever its sign.
pub fn parse<F: FromStr + Copy + Into<f64>>(text: &str, ty: &Type, nan: F) -> Result<F> {
    let trimmed = text.trim_matches(is_space);
    let value: F = trimmed.parse().map_err(|_| SqlError::invalid_text(ty, text))?;
    let wide: f64 = value.into();
    if wide.is_infinite() || wide == 0.0 {
        let mut mantissa = trimmed.bytes().take_while(|byte| !matches!(byte, b'e' | b'E'));
        if mantissa.any(|byte| matches!(byte, b'1'..=b'9')) {
            let message = format!("\"{text}\" is out of range for type {ty}");
            return Err(SqlError::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message));
        }
    }
    Ok(if wide.is_nan() { nan } else { value })
}

pub fn write<F: Copy + Into<f64> + LowerExp + Serialize>(value: F, out: &mut String) {
    let wide: f64 = value.into();
    if wide.is_nan() {
        out.push_str("NaN");
        return;
    }
    if wide.is_sign_negative() {
        out.push('-');
    }
    if wide.is_infinite() {
        out.push_str("Infinity");
    } else if wide == 0.0 {
        out.push('0');
    } else if size_of::<F>() == size_of::<f32>() {
        Decimal::shortest(value, f32::MANTISSA_DIGITS).write(f32::DIGITS, out);
    } else {
        Decimal::shortest(value, f64::MANTISSA_DIGITS).write(f64::DIGITS, out);
    }
}

/// `digits` times ten to the `exponent`. The last digit is not zero.
struct Decimal {
    digits: u64,
    exponent: i32,
}

impl Decimal {
    /// Of a finite float other than zero, whose mantissa has `bits` bits.
    fn shortest<F: LowerExp + Serialize>(value: F, bits: u32) -> Self {
        // serde_json rounds a last digit that is tied to even, as PostgreSQL does and std does not.
        let mut buffer = [0u8; 40];
        let mut free = &mut buffer[..];
        serde_json::to_writer(&mut free, &value).expect("room for any float");
        let unused = free.len();
        let mut decimal = Self::read(&buffer[..buffer.len() - unused]);

        // PostgreSQL avoids digits that read back only through a tie: 1e23 is 9.999999999999999e+22.
        let mut places = decimal.digits.ilog10() as usize;
        while decimal.is_between_floats(bits) {
            places += 1;
            decimal = Self::read(format!("{value:.places$e}").as_bytes());
        }
        decimal
    }

    /// Reads a printed float, less its sign.
    fn read(printed: &[u8]) -> Self {
        let number = |text: &[u8]| {
            let digits = text.iter().filter(|byte| byte.is_ascii_digit());
            digits.fold(0u64, |sum, digit| sum * 10 + u64::from(digit - b'0'))
        };
        let split = printed.iter().position(|&byte| byte == b'e').unwrap_or(printed.len());
        let (mantissa, power) = printed.split_at(split);
        let point = mantissa.iter().position(|&byte| byte == b'.').unwrap_or(mantissa.len());
        let last = mantissa.iter().rposition(|byte| matches!(byte, b'1'..=b'9')).unwrap_or(0);
        let sign = if power.contains(&b'-') { -1 } else { 1 };
        let shift = point as i32 - last as i32 - i32::from(last < point);
        Self { digits: number(&mantissa[..=last]), exponent: sign * number(power) as i32 + shift }
    }

    /// A whole number lies midway between two floats if it needs one bit more than they have.
    fn is_between_floats(&self, bits: u32) -> bool {
        let fives = u32::try_from(self.exponent).ok().and_then(|power| 5u64.checked_pow(power));
        let odd = self.digits >> self.digits.trailing_zeros();
        fives.and_then(|fives| fives.checked_mul(odd)).is_some_and(|odd| odd.ilog2() == bits)
    }

    /// Uses an exponent below 0.0001, and beyond `plain` digits before the point.
    fn write(&self, plain: u32, out: &mut String) {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(self.digits);
        let power = self.exponent + digits.len() as i32 - 1;
        if !(-4..plain as i32).contains(&power) {
            write_with_point(digits, 1, out);
            out.push_str(if power < 0 { "e-" } else { "e+" });
            if power.abs() < 10 {
                out.push('0');
            }
            out.push_str(itoa::Buffer::new().format(power.abs()));
        } else if power < 0 {
            out.push_str("0.");
            out.extend(repeat_n('0', (-power - 1) as usize));
            out.push_str(digits);
        } else {
            write_with_point(digits, power as usize + 1, out);
        }
    }
}

fn write_with_point(digits: &str, whole: usize, out: &mut String) {
    if digits.len() > whole {
        out.push_str(&digits[..whole]);
        out.push('.');
        out.push_str(&digits[whole..]);
    } else {
        out.push_str(digits);
        out.extend(repeat_n('0', whole - digits.len()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn printed_floats_read_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let (single, double) = (f32::from_bits(random.u32(..)), f64::from_bits(random.u64(..)));
            let (mut short, mut long) = (String::new(), String::new());
            write(single, &mut short);
            write(double, &mut long);
            assert!(single.is_nan() || parse(&short, &Type::Float4, f32::NAN) == Ok(single));
            assert!(double.is_nan() || parse(&long, &Type::Float8, f64::NAN) == Ok(double));
        }
    }
}
