//! The writes of one epoch to one shard, sorted by key, each key at most once.
//!
//! The same bytes are the overlay that a worker reads, the payload of changelog blocks, and the
//! input to RocksDB. Each entry is
//!
//! ```text
//! table | key length | key | 0 (delete), 1 (drop the table) or value length + 2 | value
//! ```
//!
//! with the numbers as LEB128 varints.

use crate::row::sort_by_bytes;
use crate::{Error, Result, TableId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write<'a> {
    Put(&'a [u8]),
    Delete,
    /// Deletes every key of the table.
    Drop,
}

#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub table: TableId,
    pub key: &'a [u8],
    pub write: Write<'a>,
}

impl<'a> Entry<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.encode_head(out);
        self.encode_rest(out);
    }

    /// Appends what comes before the key.
    #[inline]
    fn encode_head(&self, out: &mut Vec<u8>) {
        write_varint(self.table.0 as usize, out);
        write_varint(self.key.len(), out);
    }

    #[inline]
    fn encode_rest(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.key);
        match self.write {
            Write::Delete => out.push(0),
            Write::Drop => out.push(1),
            Write::Put(value) => {
                write_varint(value.len() + 2, out);
                out.extend_from_slice(value);
            }
        }
    }

    #[inline]
    fn decode(bytes: &mut &'a [u8]) -> Option<Self> {
        let table = TableId(read_varint(bytes)?.try_into().ok()?);
        let length = read_varint(bytes)?;
        let key = bytes.split_off(..length)?;
        let write = match read_varint(bytes)? {
            0 => Write::Delete,
            1 => Write::Drop,
            length => Write::Put(bytes.split_off(..length - 2)?),
        };
        Some(Self { table, key, write })
    }
}

/// The entries in bytes that came from the changelog.
pub fn entries(mut bytes: &[u8]) -> impl Iterator<Item = Result<Entry<'_>>> {
    std::iter::from_fn(move || {
        let damaged = || Error::corrupt("a changelog block holds a broken entry");
        (!bytes.is_empty()).then(|| Entry::decode(&mut bytes).ok_or_else(damaged))
    })
}

#[derive(Debug, Default)]
pub struct Run {
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

impl Run {
    pub fn len(&self) -> usize {
        self.starts.len()
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// The entries' bytes, cut between entries into pieces of about `size`.
    pub fn pieces(&self, size: usize) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        std::iter::from_fn(move || {
            let next = self.starts.partition_point(|&at| at < start + size);
            let end = self.starts.get(next).copied().unwrap_or(self.bytes.len());
            let piece = &self.bytes[std::mem::replace(&mut start, end)..end];
            (!piece.is_empty()).then_some(piece)
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = Entry<'_>> {
        self.starts.iter().map(|&start| entry_at(&self.bytes, start))
    }

    /// A table's entries, from `key` on.
    pub fn seek(&self, table: TableId, key: &[u8]) -> impl Iterator<Item = Entry<'_>> + use<'_> {
        let first = self.starts.partition_point(|&start| {
            let entry = entry_at(&self.bytes, start);
            (entry.table, entry.key) < (table, key)
        });
        let rest = self.starts[first..].iter().map(|&start| entry_at(&self.bytes, start));
        rest.take_while(move |entry| entry.table == table)
    }

    pub fn get(&self, table: TableId, key: &[u8]) -> Option<Write<'_>> {
        self.seek(table, key).next().filter(|entry| entry.key == key).map(|entry| entry.write)
    }
}

/// Collects entries in any order. Those of a table that arrive sorted cost no more to sort than
/// a look at each.
#[derive(Default)]
pub struct RunBuilder {
    bytes: Vec<u8>,
    slots: Vec<Slot>,
    /// The length of the last run. The next is likely to be alike, and then need not grow.
    last_length: usize,
}

struct Slot {
    table: TableId,
    start: usize,
    key_start: usize,
    key_length: u32,
}

impl RunBuilder {
    #[inline]
    pub fn push(&mut self, entry: Entry) {
        if self.slots.is_empty() {
            self.bytes.reserve(self.last_length + self.last_length / 4);
        }
        let start = self.bytes.len();
        entry.encode_head(&mut self.bytes);
        let (key_start, key_length) = (self.bytes.len(), entry.key.len() as u32);
        self.slots.push(Slot { table: entry.table, start, key_start, key_length });
        entry.encode_rest(&mut self.bytes);
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + self.slots.len() * size_of::<Slot>()
    }

    /// The slots' indexes, in the order of tables, then of keys, then of arrival.
    fn order(&self) -> Vec<u32> {
        let slot = |at: u32| &self.slots[at as usize];
        let key = |at: u32| &self.bytes[slot(at).key_start..][..slot(at).key_length as usize];
        let mut order: Vec<u32> = (0..self.slots.len() as u32).collect();
        // A stable sort, since it merges the stretches that each table arrives in.
        order.sort_by_key(|&at| slot(at).table);
        for table in order.chunk_by_mut(|&a, &b| slot(a).table == slot(b).table) {
            sort_by_bytes(table, key);
        }
        order
    }

    /// Takes the entries so far.
    pub fn finish(&mut self) -> Run {
        let mut bytes = Vec::with_capacity(self.bytes.len());
        let starts = self.order().into_iter().map(|at| {
            let (at, start) = (at as usize, bytes.len());
            let end = self.slots.get(at + 1).map_or(self.bytes.len(), |next| next.start);
            bytes.extend_from_slice(&self.bytes[self.slots[at].start..end]);
            start
        });
        let run = Run { starts: starts.collect(), bytes };
        *self = Self { last_length: run.bytes.len(), ..Self::default() };
        run
    }
}

#[inline]
fn entry_at(bytes: &[u8], start: usize) -> Entry<'_> {
    Entry::decode(&mut &bytes[start..]).expect("an entry that this process wrote")
}

#[inline]
fn write_varint(mut value: usize, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
fn read_varint(bytes: &mut &[u8]) -> Option<usize> {
    match *bytes.first()? {
        ..0x80 => bytes.split_off_first().map(|&byte| usize::from(byte)),
        _ => read_long_varint(bytes),
    }
}

fn read_long_varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut value = 0;
    for shift in (0..usize::BITS).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= usize::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
