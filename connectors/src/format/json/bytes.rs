//! What is settled about a JSON record before it is parsed: its encoding and its depth.

use std::borrow::Cow;

use weir_types::{Result, SqlError, SqlState};

use crate::format::{MAX_DEPTH, invalid};

/// The record in UTF-8, without a byte-order mark or the NULs with which C ends a string.
#[inline]
pub fn utf8(bytes: &[u8]) -> Result<Cow<'_, [u8]>> {
    match bytes {
        // JSON ends in ASCII, so in little-endian UTF-16 its last byte is zero.
        [0 | 0xEF | 0xFE, ..] | [.., 0] => recode(bytes),
        _ => Ok(Cow::Borrowed(bytes)),
    }
}

#[cold]
fn recode(bytes: &[u8]) -> Result<Cow<'_, [u8]>> {
    match bytes {
        [0xFF, 0xFE, rest @ ..] => from_utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => from_utf16(rest, u16::from_be_bytes),
        [b'{', 0, ..] => from_utf16(bytes, u16::from_le_bytes),
        [0, b'{', ..] => from_utf16(bytes, u16::from_be_bytes),
        [0, ..] => Err(invalid(
            "invalid JSON: it begins with a zero byte, as the formats json_sr, avro and protobuf \
             do, and a small number in the kafka format",
        )),
        _ => {
            let text = bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(bytes);
            let end = text.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
            // A digit and then zeros is more likely a binary number than JSON.
            let closed = matches!(text[..end].trim_ascii_end(), [_, .., b'}' | b']' | b'"']);
            Ok(Cow::Borrowed(if closed { &text[..end] } else { text }))
        }
    }
}

fn from_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<Cow<'_, [u8]>> {
    let (pairs, odd) = bytes.as_chunks::<2>();
    let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
    match String::from_utf16(&units) {
        Ok(text) if odd.is_empty() => Ok(Cow::Owned(text.trim_end_matches('\0').into())),
        _ => Err(invalid("invalid JSON: it begins as UTF-16, and doesn't go on so")),
    }
}

/// Refuses JSON that nests too deeply, whether or not it is valid.
#[inline]
pub fn check_depth(json: &[u8]) -> Result<()> {
    let may_be_deep = json.len() > 2 * MAX_DEPTH
        && memchr::memchr2_iter(b'[', b'{', json).nth(MAX_DEPTH).is_some();
    if may_be_deep && is_deep(json) { Err(too_deep()) } else { Ok(()) }
}

fn is_deep(json: &[u8]) -> bool {
    let (mut depth, mut rest) = (0_usize, json);
    while let Some(&byte) = rest.split_off_first() {
        match byte {
            b'[' | b'{' if depth == MAX_DEPTH => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            b'"' => rest = after_string(rest),
            _ => {}
        }
    }
    false
}

/// What follows a string, given what follows its opening quote.
fn after_string(mut rest: &[u8]) -> &[u8] {
    while let Some(at) = memchr::memchr2(b'"', b'\\', rest) {
        if rest[at] == b'"' {
            return &rest[at + 1..];
        }
        rest = rest.get(at + 2..).unwrap_or_default();
    }
    &[]
}

pub fn too_deep() -> SqlError {
    let message = format!("the record nests more than {MAX_DEPTH} levels deep");
    SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
}
