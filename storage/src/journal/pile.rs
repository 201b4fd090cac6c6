//! Nets the entries of many epochs of one shard, for a restore.
//!
//! A large piece is sorted already, so it is kept as it came and merged with the others. Small ones
//! would make the merge too wide, so those that come in a row are first sorted into one.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use crate::Result;
use crate::row::abbreviate;
use crate::run::{Entry, RunBuilder, Write, entries};

const LARGE_PIECE: usize = 16 << 10;
/// Small pieces are sorted while they are still in the processor's cache.
const GATHERED_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Pile {
    /// Each is sorted, and the oldest is first.
    stretches: Vec<Vec<u8>>,
    bytes: usize,
    /// The small pieces since the last stretch.
    gathered: RunBuilder,
}

/// Where a stretch's next entry goes: by table, then by key, then by age.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank<'a> {
    /// The table and the start of the key, which settle most comparisons.
    head: u128,
    key: &'a [u8],
    stretch: usize,
}

impl<'a> Rank<'a> {
    fn of(Entry { table, key, .. }: Entry<'a>, stretch: usize) -> Reverse<Self> {
        Reverse(Self { head: (u128::from(table.0) << 96) | (abbreviate(key) >> 32), key, stretch })
    }
}

impl Pile {
    /// Adds a part of one epoch's run.
    pub fn push(&mut self, piece: &[u8]) -> Result<()> {
        if piece.len() >= LARGE_PIECE {
            self.sort_gathered();
            self.keep(piece.to_vec());
            return Ok(());
        }
        entries(piece).try_for_each(|entry| entry.map(|entry| self.gathered.push(entry)))?;
        if self.gathered.size() >= GATHERED_BYTES {
            self.sort_gathered();
        }
        Ok(())
    }

    pub fn size(&self) -> usize {
        self.bytes + self.gathered.size()
    }

    fn sort_gathered(&mut self) {
        if !self.gathered.is_empty() {
            let sorted = self.gathered.finish().into_bytes();
            self.keep(sorted);
        }
    }

    fn keep(&mut self, stretch: Vec<u8>) {
        self.bytes += stretch.len();
        self.stretches.push(stretch);
    }

    /// Visits what the entries add up to, in order.
    pub fn net(mut self, mut visit: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        self.sort_gathered();
        // A table that is dropped is never written again.
        let mut dropped = None;
        let mut settle = |entry: Entry| {
            if dropped == Some(entry.table) {
                return Ok(());
            }
            dropped = Some(entry.table).filter(|_| entry.write == Write::Drop);
            visit(entry)
        };
        let (mut cursors, mut ranks) = (Vec::new(), BinaryHeap::new());
        for mut rest in self.stretches.iter().map(|stretch| entries(stretch)) {
            if let Some(first) = rest.next().transpose()? {
                ranks.push(Rank::of(first, cursors.len()));
                cursors.push((first, rest));
            }
        }
        let mut last: Option<(u128, Entry)> = None;
        while let Some(mut least) = ranks.peek_mut() {
            let Rank { head, key, stretch } = least.0;
            let (entry, rest) = &mut cursors[stretch];
            let earlier = last.replace((head, *entry));
            if let Some((_, earlier)) = earlier.filter(|it| it.0 != head || it.1.key != key) {
                settle(earlier)?;
            }
            match rest.next().transpose()? {
                Some(next) => (*entry, *least) = (next, Rank::of(next, stretch)),
                None => drop(PeekMut::pop(least)),
            }
        }
        last.map_or(Ok(()), |(_, entry)| settle(entry))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::TableId;

    #[test]
    fn the_last_write_of_each_key_stands_whatever_the_sizes_of_the_pieces() {
        let (mut rng, mut pile) = (fastrand::Rng::with_seed(1), Pile::default());
        let mut expected = BTreeMap::new();
        for epoch in 0..200_u32 {
            let (mut writes, mut piece) = (BTreeMap::new(), Vec::new());
            for _ in 0..if rng.u8(..8) == 0 { 3000 } else { rng.usize(..30) } {
                // Some keys differ only past their heads, or only in how many zeros end them.
                let key = [vec![7; rng.usize(..2) * 13], vec![rng.u8(..); rng.usize(..4)]].concat();
                let value = (rng.u8(..4) > 0).then(|| epoch.to_be_bytes().repeat(4));
                writes.insert((TableId(rng.u32(..2) * 300), key), value);
            }
            for ((table, key), value) in &writes {
                let write = value.as_deref().map_or(Write::Delete, Write::Put);
                Entry { table: *table, key, write }.encode(&mut piece);
            }
            pile.push(&piece).unwrap();
            expected.extend(writes);
        }
        assert!(pile.stretches.len() > 20);
        let mut drop = Vec::new();
        Entry { table: TableId(0), key: &[], write: Write::Drop }.encode(&mut drop);
        pile.push(&drop).unwrap();
        expected.retain(|(table, _), _| *table != TableId(0));

        let mut expected = expected.iter().map(|((table, key), value)| {
            (*table, key.as_slice(), value.as_deref().map_or(Write::Delete, Write::Put))
        });
        let mut next = Some((TableId(0), &[][..], Write::Drop));
        pile.net(|entry| {
            assert_eq!(Some((entry.table, entry.key, entry.write)), next);
            next = expected.next();
            Ok(())
        })
        .unwrap();
        assert_eq!(next, None);
    }
}
