//! The values that need no parser: strings with no escape, and short whole numbers.
//!
//! Bytes are looked at a window at a time, with vector instructions. Any other value, valid or not,
//! is left to the parser.

use wide::u8x16;

const WINDOW: usize = 16;

/// The first bytes, and zeros where there are too few. JSON has no zero byte.
#[inline]
fn window(bytes: &[u8]) -> [u8; WINDOW] {
    bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; WINDOW];
        padded[..bytes.len()].copy_from_slice(bytes);
        padded
    })
}

/// How many lanes come before the first that is marked.
#[inline]
fn span(marks: u8x16) -> usize {
    (marks.to_bitmask() | 1 << WINDOW).trailing_zeros() as usize
}

/// What follows the first `length` bytes of `json`, if `expected` begins with the same.
#[inline]
pub fn after<'a>(json: &'a [u8], expected: &[u8], length: usize) -> Option<&'a [u8]> {
    let (found, rest) = json.split_at_checked(length)?;
    let is_same = match (json.first_chunk(), expected.first_chunk()) {
        (Some(&json), Some(&expected)) if length <= WINDOW => {
            span(!u8x16::from_array(json).simd_eq(u8x16::from_array(expected))) >= length
        }
        _ => expected.starts_with(found),
    };
    is_same.then_some(rest)
}

/// The contents of the string that `json` begins with, and what follows it.
#[inline]
pub fn string(json: &[u8]) -> Option<(&[u8], &[u8])> {
    let (inside, mut length) = (json.strip_prefix(b"\"")?, 0);
    loop {
        let bytes = u8x16::from_array(window(&inside[length..]));
        let odd = bytes.simd_eq(u8x16::splat(b'\\')) | bytes.simd_lt(u8x16::splat(b' '));
        let plain = span(odd | bytes.simd_eq(u8x16::splat(b'"')));
        if plain < WINDOW {
            let (contents, rest) = inside.split_at(length + plain);
            return Some((contents, rest.strip_prefix(b"\"")?));
        }
        length += WINDOW;
    }
}

/// The whole number of up to 15 digits that `json` begins with, and what follows it.
#[inline]
pub fn integer(json: &[u8]) -> Option<(i64, &[u8])> {
    let (sign, digits) = json.strip_prefix(b"-").map_or((1, json), |digits| (-1, digits));
    let bytes = window(digits);
    let count = span((u8x16::from_array(bytes) - u8x16::splat(b'0')).simd_gt(u8x16::splat(9)));
    let is_padded = bytes[0] == b'0' && (count > 1 || sign < 0);
    if count == 0 || is_padded || matches!(bytes.get(count)?, b'.' | b'e' | b'E') {
        return None;
    }
    let aligned = u128::from_le_bytes(bytes) << (8 * (WINDOW - count));
    let magnitude = number(aligned as u64) * 100_000_000 + number((aligned >> 64) as u64);
    Some((sign * magnitude, &digits[count..]))
}

/// What eight digits spell, the first in the lowest byte. Each step joins neighbours in pairs.
#[inline]
fn number(digits: u64) -> i64 {
    let join = |parts: u64, base: u64, bits: u32| parts.wrapping_mul(1 + (base << bits)) >> bits;
    let twos = join(digits & 0x0F0F_0F0F_0F0F_0F0F, 10, 8);
    let fours = join(twos & 0x00FF_00FF_00FF_00FF, 100, 16);
    join(fours & 0x0000_FFFF_0000_FFFF, 10_000, 32).cast_signed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expected_text_is_compared_up_to_its_length() {
        let text: Vec<u8> = (b'A'..=b'z').collect();
        for (length, changed) in itertools::iproduct!(0..2 * WINDOW, 0..2 * WINDOW) {
            let mut json = text.clone();
            json[changed] = b' ';
            for expected in [&text[..], &text[..length]] {
                assert_eq!(
                    after(&json, expected, length),
                    (changed >= length).then(|| &json[length..])
                );
            }
        }
        assert_eq!(after(&text[..3], &text, 4), None);
    }

    #[test]
    fn a_string_is_plain_up_to_any_byte_that_needs_a_closer_look() {
        for length in 0..3 * WINDOW {
            let contents = vec![b'a'; length];
            let ended = |end: &[u8]| [b"\"", &contents[..], end].concat();
            assert_eq!(string(&ended(b"\",")), Some((&contents[..], &b","[..])));
            assert_eq!(string(&ended(b"")), None);
            for byte in (0..=u8::MAX).filter(|&byte| byte != b'"') {
                let is_plain = byte >= b' ' && byte != b'\\';
                assert_eq!(string(&ended(&[byte, b'"'])).is_some(), is_plain, "{byte}");
            }
        }
    }

    #[test]
    fn a_number_is_plain_if_it_is_short_and_whole() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let bound = 10_i64.pow(rng.u32(..=15));
            let whole = rng.i64(1 - bound..bound);
            let rest = ["", "}", ", \"next\": 1234567890}"][rng.usize(..3)];
            let json = format!("{whole}{rest}");
            assert_eq!(integer(json.as_bytes()), Some((whole, rest.as_bytes())));
        }
        for json in ["", "-", "-0", "01", "+1", "1.5", "1e3", "1E3", "null", "1234567890123456"] {
            assert_eq!(integer(json.as_bytes()), None, "{json}");
        }
    }
}
