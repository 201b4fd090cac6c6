//! Confluent's framing: a zero byte, and then a schema's id in four big-endian bytes.

use weir_types::Result;

use super::invalid;

pub fn of(id: u32) -> Vec<u8> {
    [0].into_iter().chain(id.to_be_bytes()).collect()
}

/// The id, and what follows it.
#[inline]
pub fn split(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (&[0, a, b, c, d], rest) = bytes.split_first_chunk::<5>()? else { return None };
    Some((u32::from_be_bytes([a, b, c, d]), rest))
}

#[inline]
pub fn open(bytes: &[u8]) -> Result<(u32, &[u8])> {
    split(bytes).ok_or_else(|| {
        invalid("it does not begin with a zero byte and a schema id, as a registry's records do")
    })
}
