//! `bytea` and `uuid` as text.

use crate::{Result, SqlError, SqlState, Type};

pub fn parse_bytea(text: &str) -> Result<Vec<u8>> {
    text.strip_prefix("\\x").map_or_else(|| from_escaped(text), from_hex)
}

/// Reads pairs of hexadecimal digits, with any white space between the pairs.
pub fn from_hex(text: &str) -> Result<Vec<u8>> {
    let digit = |c: char| {
        let invalid = || SqlError::invalid_parameter(format!("invalid hexadecimal digit: \"{c}\""));
        c.to_digit(16).ok_or_else(invalid)
    };
    let odd = || SqlError::invalid_parameter("invalid hexadecimal data: odd number of digits");
    let mut bytes = Vec::with_capacity(text.len() / 2);
    let mut chars = text.chars();
    while let Some(first) = chars.find(|c| !matches!(c, ' ' | '\t' | '\n' | '\r')) {
        let high = digit(first)?;
        let low = digit(chars.next().ok_or_else(odd)?)?;
        bytes.push((high * 16 + low) as u8);
    }
    Ok(bytes)
}

/// Reads text in which `\\` is a backslash and `\ooo` a byte in octal.
pub fn from_escaped(text: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text.as_bytes();
    loop {
        let (byte, length) = match *rest {
            [] => return Ok(bytes),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', ..] => {
                ((high - b'0') * 64 + (middle - b'0') * 8 + (low - b'0'), 4)
            }
            [b'\\', ..] => {
                let message = "invalid input syntax for type bytea";
                return Err(SqlError::new(SqlState::INVALID_TEXT_REPRESENTATION, message));
            }
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

pub fn write_bytea(bytes: &[u8], out: &mut String) {
    out.push_str("\\x");
    out.push_str(&hex::encode(bytes));
}

/// Takes braces around the whole, and a hyphen after any group of four digits.
pub fn parse_uuid(text: &str) -> Result<Vec<u8>> {
    let invalid = || SqlError::invalid_text(Type::Uuid, text);
    let braced = text.strip_prefix('{').and_then(|inner| inner.strip_suffix('}'));
    let mut rest = braced.unwrap_or(text);
    let mut bytes = vec![0u8; 16];
    for group in 0..8 {
        if group > 0 {
            rest = rest.strip_prefix('-').unwrap_or(rest);
        }
        let (digits, after) = rest.split_at_checked(4).ok_or_else(invalid)?;
        hex::decode_to_slice(digits, &mut bytes[group * 2..][..2]).map_err(|_| invalid())?;
        rest = after;
    }
    if rest.is_empty() { Ok(bytes) } else { Err(invalid()) }
}

pub fn write_uuid(bytes: &[u8], out: &mut String) {
    let uuid = uuid::Uuid::from_slice(bytes).expect("a uuid is 16 bytes");
    out.push_str(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()));
}
