//! PostgreSQL's binary form, in big-endian 16-bit words:
//!
//! ```text
//! count | weight | sign | scale | `count` groups of four decimal digits
//! ```
//!
//! The first group stands for 10,000 to the power of `weight`.

use num_bigint::BigInt;

use super::decimal::MAX_INPUT_SCALE;
use super::{Numeric, POWERS_OF_TEN, Wide, not_finite};
use crate::{Result, SqlError, SqlState};

const POSITIVE: u16 = 0;
const NEGATIVE: u16 = 0x4000;
const NOT_FINITE: [u16; 3] = [0xc000, 0xd000, 0xf000];
const BASE: u16 = 10_000;
/// Enough groups for 38 digits and one to round by, wherever the point falls.
const MAX_GROUPS: usize = 11;

impl Numeric {
    pub fn write_wire(self, out: &mut Vec<u8>) {
        // From the last group, which is padded with zeros if the scale doesn't fill it.
        let (mut groups, mut count) = ([0u16; MAX_GROUPS], 0usize);
        let mut rest = self.mantissa.unsigned_abs();
        let mut width = usize::from(self.scale + 3) % 4 + 1;
        while rest > 0 {
            groups[count] = (rest % POWERS_OF_TEN[width] * POWERS_OF_TEN[4 - width]) as u16;
            rest /= POWERS_OF_TEN[width];
            (count, width) = (count + 1, 4);
        }
        let zeros = groups[..count].iter().take_while(|&&group| group == 0).count();
        let weight = match count {
            0 => 0,
            _ => count as i16 - 1 - i16::from(self.scale.div_ceil(4)),
        };
        let sign = if self.mantissa < 0 { NEGATIVE } else { POSITIVE };
        let header = [(count - zeros) as u16, weight as u16, sign, u16::from(self.scale)];
        for word in header.iter().chain(groups[zeros..count].iter().rev()) {
            out.extend_from_slice(&word.to_be_bytes());
        }
    }

    pub fn read_wire(bytes: &[u8]) -> Result<Self> {
        let ([count, weight, sign, scale, groups @ ..], []) = bytes.as_chunks::<2>() else {
            return Err(invalid("length"));
        };
        let [count, weight, sign, scale] = [*count, *weight, *sign, *scale].map(u16::from_be_bytes);
        let groups = groups.iter().map(|&group| u16::from_be_bytes(group));
        if groups.len() != usize::from(count) {
            return Err(invalid("length"));
        } else if NOT_FINITE.contains(&sign) {
            return Err(not_finite());
        } else if sign != POSITIVE && sign != NEGATIVE {
            return Err(invalid("sign"));
        } else if scale > MAX_INPUT_SCALE {
            return Err(invalid("scale"));
        } else if groups.clone().any(|group| group >= BASE) {
            return Err(invalid("digit"));
        }

        let zeros = groups.clone().take_while(|&group| group == 0).count();
        let read = groups.len().min(zeros + MAX_GROUPS);
        let magnitude = groups.take(read).fold(BigInt::ZERO, |sum, group| sum * BASE + group);
        let value = Wide::scientific(magnitude, 4 * (i64::from(weight as i16) + 1 - read as i64));
        // Digits past the stated scale are cut, not rounded.
        let shown = value.scale.min(scale.into());
        let value = Wide { mantissa: value.at(shown), scale: shown }.narrow(scale.into())?;
        Ok(if sign == NEGATIVE { -value } else { value })
    }
}

fn invalid(part: &str) -> SqlError {
    let message = format!("invalid {part} in external \"numeric\" value");
    SqlError::new(SqlState::INVALID_BINARY_REPRESENTATION, message)
}
