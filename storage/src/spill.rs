//! What an epoch has too much of for memory, in files that have no name and go with their last user.

use std::cmp::Ordering;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A merge has this much of each stretch in memory.
const MERGED_BYTES: usize = 64 << 10;

pub struct Spill {
    file: Arc<File>,
    end: u64,
}

/// Some bytes of a [`Spill`], compressed with LZ4 behind their length.
#[derive(Clone, Debug)]
pub struct Piece {
    file: Arc<File>,
    place: Range<u64>,
}

impl Spill {
    pub(crate) fn new(folder: &Path) -> Result<Self> {
        Ok(Self { file: Arc::new(tempfile::tempfile_in(folder)?), end: 0 })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<Piece> {
        self.write_compressed(&lz4_flex::compress_prepend_size(bytes))
    }

    pub fn write_compressed(&mut self, compressed: &[u8]) -> Result<Piece> {
        let start = self.end;
        self.file.write_all_at(compressed, start)?;
        self.end += compressed.len() as u64;
        Ok(Piece { file: self.file.clone(), place: start..self.end })
    }
}

impl Piece {
    pub fn read(&self) -> Result<Vec<u8>> {
        lz4_flex::decompress_size_prepended(&self.read_compressed()?)
            .map_err(|error| Error::Disk(format!("a temporary file is damaged: {error}")))
    }

    pub fn read_compressed(&self) -> Result<Vec<u8>> {
        let mut compressed = vec![0; (self.place.end - self.place.start) as usize];
        self.file.read_exact_at(&mut compressed, self.place.start)?;
        Ok(compressed)
    }
}

/// It sorts by its group and then its key.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item<'a> {
    pub group: u32,
    #[serde(with = "serde_bytes")]
    pub key: &'a [u8],
    pub number: i64,
    #[serde(with = "serde_bytes")]
    pub value: &'a [u8],
}

/// An external sort: sorted stretches go in, and come out as one.
pub struct Sorter {
    spill: Spill,
    stretches: Vec<Vec<Piece>>,
}

impl Sorter {
    pub fn new(spill: Spill) -> Self {
        Self { spill, stretches: Vec::new() }
    }

    pub fn add<'a>(&mut self, sorted: impl Iterator<Item = Item<'a>>) -> Result<()> {
        let (mut pieces, mut bytes, mut sorted) = (Vec::new(), Vec::new(), sorted.peekable());
        while let Some(item) = sorted.next() {
            bytes = postcard::to_extend(&item, bytes)?;
            if bytes.len() >= MERGED_BYTES || sorted.peek().is_none() {
                pieces.push(self.spill.write(&bytes)?);
                bytes.clear();
            }
        }
        self.stretches.push(pieces);
        Ok(())
    }

    /// Visits every item in order. Equal ones come as they were added.
    pub fn merge<E: From<Error>>(
        self,
        mut visit: impl FnMut(Item) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut cursors: Vec<_> = self.stretches.into_iter().map(Cursor::new).collect();
        // Those that are at an item, the least last.
        let mut queue = Vec::<usize>::new();
        let mut moving: Vec<_> = (0..cursors.len()).collect();
        loop {
            for at in moving.drain(..) {
                if cursors[at].advance()? {
                    let is_greater = |&other: &usize| {
                        cursors[other].cmp(&cursors[at]).then(other.cmp(&at)).is_gt()
                    };
                    queue.insert(queue.partition_point(is_greater), at);
                }
            }
            let Some(least) = queue.pop() else { return Ok(()) };
            visit(cursors[least].item())?;
            moving.push(least);
        }
    }
}

/// A place in one stretch.
struct Cursor {
    pieces: std::vec::IntoIter<Piece>,
    bytes: Vec<u8>,
    group: u32,
    key: Range<usize>,
    number: i64,
    /// The next item follows it.
    value: Range<usize>,
}

impl Cursor {
    fn new(pieces: Vec<Piece>) -> Self {
        let (bytes, group, key, number, value) = Default::default();
        Self { pieces: pieces.into_iter(), bytes, group, key, number, value }
    }

    /// Says whether there was another item.
    fn advance(&mut self) -> Result<bool> {
        let mut start = self.value.end;
        if start == self.bytes.len() {
            let Some(piece) = self.pieces.next() else { return Ok(false) };
            (self.bytes, start) = (piece.read()?, 0);
        }
        let item: Item = postcard::from_bytes(&self.bytes[start..])?;
        let place = |part: &[u8]| {
            let start = part.as_ptr().addr() - self.bytes.as_ptr().addr();
            start..start + part.len()
        };
        (self.group, self.key, self.number, self.value) =
            (item.group, place(item.key), item.number, place(item.value));
        Ok(true)
    }

    fn item(&self) -> Item<'_> {
        let (key, value) = (&self.bytes[self.key.clone()], &self.bytes[self.value.clone()]);
        Item { group: self.group, key, number: self.number, value }
    }

    fn cmp(&self, other: &Self) -> Ordering {
        let (own, other) = (self.item(), other.item());
        (own.group, own.key).cmp(&(other.group, other.key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stretches_merge_in_order_and_equal_items_keep_theirs() {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let (mut sorter, mut all) = (Sorter::new(Spill::new(folder.path()).unwrap()), Vec::new());
        for length in [3000, 0, 1, 5000] {
            let mut stretch: Vec<_> = (0..length)
                .map(|_| {
                    let key = vec![random.u8(..4); random.usize(..3)];
                    (random.u32(..3), key, random.i64(..), vec![7; random.usize(..100)])
                })
                .collect();
            stretch.sort_by_key(|item| (item.0, item.1.clone()));
            let items = stretch.iter().map(|(group, key, number, value)| Item {
                group: *group,
                key,
                number: *number,
                value,
            });
            sorter.add(items).unwrap();
            all.extend(stretch);
        }
        all.sort_by_key(|item| (item.0, item.1.clone()));
        let mut merged = Vec::new();
        let keep = |item: Item| -> Result<()> {
            merged.push((item.group, item.key.to_vec(), item.number, item.value.to_vec()));
            Ok(())
        };
        sorter.merge(keep).unwrap();
        assert_eq!(merged, all);
    }
}
