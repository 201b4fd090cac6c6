//! The stored form, which sorts bytewise by value and then by scale:
//!
//! ```text
//! sign and exponent (1) | digits (16, big-endian) | scale (1)
//! ```
//!
//! The digits are left-aligned to 38 places, and complemented when negative. So equal values share
//! their first 17 bytes.

use super::{MAX_DIGITS, Numeric, POWERS_OF_TEN, powers};

const ZERO_HEAD: u8 = 0x80;
/// Added to the count of integer digits, -59 to 38, to make its distance from `ZERO_HEAD`.
const EXPONENT_BIAS: u8 = 64;

/// The inverses of the powers of five, modulo 2^128: multiplying by one is an exact division.
static INVERSES: [u128; MAX_DIGITS as usize + 1] = powers(u128::MAX / 5 * 4 + 1);

impl Numeric {
    pub const WIDTH: usize = 18;

    #[inline]
    pub fn to_bytes(self) -> [u8; Self::WIDTH] {
        let (head, digits) = self.sort_key();
        let mut bytes = [0; Self::WIDTH];
        bytes[0] = head;
        bytes[1..17].copy_from_slice(&digits.to_be_bytes());
        bytes[17] = self.scale;
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    #[inline]
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let bytes: &[u8; Self::WIDTH] = bytes.try_into().expect("a numeric's width");
        let [head, digits @ .., scale] = *bytes;
        if head == ZERO_HEAD {
            return Self { mantissa: 0, scale };
        }
        let (negative, digits) = (head < ZERO_HEAD, u128::from_be_bytes(digits));
        let aligned = if negative { !digits } else { digits };
        let length = head.abs_diff(ZERO_HEAD) + scale - EXPONENT_BIAS;
        let padding = MAX_DIGITS as usize - usize::from(length);
        let magnitude = (aligned >> padding).wrapping_mul(INVERSES[padding]) as i128;
        Self { mantissa: if negative { -magnitude } else { magnitude }, scale }
    }

    /// The same value with no trailing zeros after the point.
    pub fn trim_scale(self) -> Self {
        let (mut magnitude, mut scale) = (self.mantissa.unsigned_abs(), self.scale);
        while scale > 0 && magnitude & 1 == 0 {
            // Only the multiples of five land in the lowest fifth of the range.
            let tenth = (magnitude >> 1).wrapping_mul(INVERSES[1]);
            if tenth > u128::MAX / 5 {
                break;
            }
            (magnitude, scale) = (tenth, scale - 1);
        }
        self.with_magnitude(magnitude, scale)
    }

    #[inline]
    pub(super) fn sort_key(self) -> (u8, u128) {
        let length = self.digits();
        let padding = POWERS_OF_TEN[(MAX_DIGITS - length) as usize];
        let aligned = self.mantissa.unsigned_abs() * padding;
        let exponent = EXPONENT_BIAS + length as u8 - self.scale;
        match self.mantissa {
            0 => (ZERO_HEAD, 0),
            1.. => (ZERO_HEAD + exponent, aligned),
            _ => (ZERO_HEAD - exponent, !aligned),
        }
    }
}
