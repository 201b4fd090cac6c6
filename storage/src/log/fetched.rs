//! Records that were read, in one buffer.
//!
//! A record's headers are packed one after another, with little-endian lengths:
//!
//! ```text
//! name's length (4) | value's length, or FFFFFFFF for null (4) | name | value
//! ```

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::Offset;
use crate::row::Rows;

const NULL_LENGTH: u32 = u32::MAX;

/// A record that was read.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub offset: Offset,
    /// Milliseconds since 1970, or -1 if it has none.
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// As [`pack_header`] writes them, and so empty if there are none.
    pub headers: &'a [u8],
}

impl<'a> Message<'a> {
    /// Each header's name and value, in order.
    pub fn headers(&self) -> impl Iterator<Item = (Cow<'a, str>, Option<&'a [u8]>)> + use<'a> {
        let mut rest = self.headers;
        std::iter::from_fn(move || {
            let (name_length, value_length) = (take_length(&mut rest)?, take_length(&mut rest)?);
            let name = String::from_utf8_lossy(rest.split_off(..name_length as usize)?);
            let value = match value_length {
                NULL_LENGTH => None,
                length => Some(rest.split_off(..length as usize)?),
            };
            Some((name, value))
        })
    }
}

fn take_length(bytes: &mut &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?))
}

/// Appends a header to those packed so far.
pub fn pack_header(name: &[u8], value: Option<&[u8]>, out: &mut Vec<u8>) {
    out.extend((name.len() as u32).to_le_bytes());
    out.extend(value.map_or(NULL_LENGTH, |value| value.len() as u32).to_le_bytes());
    out.extend_from_slice(name);
    out.extend_from_slice(value.unwrap_or_default());
}

/// Consecutive records of one partition.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Fetched {
    pub partition: u32,
    /// Where reading goes on. Transaction markers and compaction leave gaps, so this can lie
    /// beyond the last record, and advance with no record at all.
    pub next: Offset,
    /// The reader is known to have reached the end of the partition.
    pub at_end: bool,
    /// Two for each record: its key, then its headers and value.
    parts: Rows,
    records: Vec<Entry>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Entry {
    offset: Offset,
    timestamp: i64,
    header_bytes: u32,
    has_key: bool,
    has_value: bool,
}

impl Fetched {
    pub fn new(partition: u32) -> Self {
        Self { partition, ..Self::default() }
    }

    pub fn with_room(partition: u32, bytes: usize) -> Self {
        Self { parts: Rows::with_room(bytes), ..Self::new(partition) }
    }

    #[inline]
    pub fn push(&mut self, Message { offset, timestamp, key, value, headers }: Message) {
        self.parts.push(key.unwrap_or_default());
        self.parts.push_with(|out| {
            out.extend_from_slice(headers);
            out.extend_from_slice(value.unwrap_or_default());
        });
        let (header_bytes, has_key, has_value) =
            (headers.len() as u32, key.is_some(), value.is_some());
        self.records.push(Entry { offset, timestamp, header_bytes, has_key, has_value });
        self.next = offset + 1;
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn size(&self) -> usize {
        self.parts.size()
    }

    pub fn iter(&self) -> impl Iterator<Item = Message<'_>> {
        self.records.iter().enumerate().map(|(index, entry)| {
            let (headers, value) =
                self.parts.get(2 * index + 1).split_at(entry.header_bytes as usize);
            Message {
                offset: entry.offset,
                timestamp: entry.timestamp,
                key: entry.has_key.then(|| self.parts.get(2 * index)),
                value: entry.has_value.then_some(value),
                headers,
            }
        })
    }

    /// Takes away the records from `end` on, and returns them.
    pub fn split_off(&mut self, end: Offset) -> Fetched {
        let kept = self.records.partition_point(|entry| entry.offset < end);
        let mut rest = Fetched::new(self.partition);
        if kept < self.len() {
            self.iter().skip(kept).for_each(|message| rest.push(message));
            self.records.truncate(kept);
        }
        (rest.next, self.next) = (self.next, self.next.min(end));
        rest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_and_headers_stay_with_their_record() {
        let given: [(&str, Option<&[u8]>); 3] = [("a", Some(b"1")), ("", None), ("a", Some(b""))];
        let mut headers = Vec::new();
        given.iter().for_each(|&(name, value)| pack_header(name.as_bytes(), value, &mut headers));
        let plain = Message { offset: 4, timestamp: -1, key: None, value: None, headers: &[] };
        let mut fetched = Fetched::new(0);
        fetched.push(plain);
        fetched.push(Message {
            offset: 7,
            timestamp: 9,
            value: Some(b"v"),
            headers: &headers,
            ..plain
        });

        let rest = fetched.split_off(5);
        let (first, second) = (fetched.iter().next().unwrap(), rest.iter().next().unwrap());
        assert_eq!((first.timestamp, first.value, first.headers().count()), (-1, None, 0));
        assert_eq!((second.timestamp, second.value), (9, Some(&b"v"[..])));
        assert!(second.headers().eq(given.map(|(name, value)| (Cow::from(name), value))));
    }
}
