//! Nets the entries of many epochs of one shard, for a restore.
//!
//! A large piece is sorted already, so it is kept as it came and merged with the others. Small ones
//! would make the merge too wide, so those that come in a row are first sorted into one. A piece that
//! goes on where the one before ended, as those of one epoch do, doesn't widen it either.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use crate::row::abbreviate;
use crate::run::{Entry, RunBuilder, Write, entries};
use crate::{Result, TableId};

const LARGE_PIECE: usize = 16 << 10;
/// Small pieces are sorted while they are still in the processor's cache.
const GATHERED_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Pile {
    /// Each is sorted, and the oldest is first.
    stretches: Vec<Vec<Vec<u8>>>,
    /// The table and key at which the newest ends.
    end: Option<(TableId, Vec<u8>)>,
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
            self.sort_gathered()?;
            return self.keep(piece.to_vec());
        }
        entries(piece).try_for_each(|entry| entry.map(|entry| self.gathered.push(entry)))?;
        if self.gathered.size() >= GATHERED_BYTES {
            self.sort_gathered()?;
        }
        Ok(())
    }

    pub fn size(&self) -> usize {
        self.bytes + self.gathered.size()
    }

    fn sort_gathered(&mut self) -> Result<()> {
        if self.gathered.is_empty() {
            return Ok(());
        }
        let sorted = self.gathered.finish().into_bytes();
        self.keep(sorted)
    }

    fn keep(&mut self, sorted: Vec<u8>) -> Result<()> {
        let place = |entry: Entry| (entry.table, entry.key.to_vec());
        let start = entries(&sorted).next().transpose()?.map(place);
        let end = entries(&sorted).try_fold(None, |_, entry| entry.map(Some))?.map(place);
        self.bytes += sorted.len();
        match self.stretches.last_mut() {
            Some(stretch) if self.end < start => stretch.push(sorted),
            _ => self.stretches.push(vec![sorted]),
        }
        self.end = end;
        Ok(())
    }

    /// Visits what the entries add up to, in order.
    pub fn net(mut self, mut visit: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        self.sort_gathered()?;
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
        for stretch in &self.stretches {
            let mut rest = stretch.iter().flat_map(|piece| entries(piece));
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

    #[test]
    fn a_piece_joins_the_one_before_only_if_it_begins_after_that_ends() {
        let mut pile = Pile::default();
        for (age, keys) in [[1, 2], [3, 4], [4, 5]].into_iter().enumerate() {
            let (mut piece, value) = (Vec::new(), [age as u8; LARGE_PIECE]);
            for key in keys {
                Entry { table: TableId(9), key: &[key], write: Write::Put(&value) }
                    .encode(&mut piece);
            }
            pile.push(&piece).unwrap();
        }
        assert_eq!(pile.stretches.len(), 2);
        let mut ages = Vec::new();
        pile.net(|entry| {
            let Write::Put(value) = entry.write else { panic!("nothing was deleted") };
            ages.push((entry.key[0], value[0]));
            Ok(())
        })
        .unwrap();
        assert_eq!(ages, [(1, 0), (2, 0), (3, 1), (4, 2), (5, 2)]);
    }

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
