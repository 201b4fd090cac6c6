//! A group's first stored items, in order and in one allocation.
//!
//! ```text
//! item | item | …  then for each:  where it ends (8) | copies (8)
//! ```

use itertools::Itertools;

type Foot = [u8; 16];

#[derive(Default)]
pub struct Leaders {
    bytes: Box<[u8]>,
    /// Nothing is stored beyond them.
    pub whole: bool,
}

#[inline]
fn read(foot: &Foot) -> (usize, i64) {
    let both = u128::from_ne_bytes(*foot);
    ((both >> 64) as usize, both as i64)
}

impl Leaders {
    pub fn none(whole: bool) -> Self {
        Self { whole, ..Self::default() }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    fn feet(&self) -> &[Foot] {
        let start = self.bytes.last_chunk().map_or(0, |last| read(last).0);
        self.bytes[start..].as_chunks().0
    }

    pub fn count(&self) -> usize {
        self.feet().len()
    }

    #[inline]
    fn get(&self, index: usize) -> (&[u8], i64) {
        let feet = self.feet();
        let start = if index == 0 { 0 } else { read(&feet[index - 1]).0 };
        let (end, copies) = read(&feet[index]);
        (&self.bytes[start..end], copies)
    }

    pub fn last(&self) -> Option<&[u8]> {
        self.count().checked_sub(1).map(|index| self.get(index).0)
    }

    /// How many sort no later than `item`.
    fn count_through(&self, item: &[u8]) -> usize {
        let (mut low, mut high) = (0, self.count());
        while low < high {
            let middle = (low + high) / 2;
            if self.get(middle).0 <= item {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }

    /// Those that follow an item, or all, with their copies.
    #[inline]
    pub fn after(&self, item: Option<&[u8]>) -> impl Iterator<Item = (&[u8], i64)> + use<'_> {
        let skipped = item.map_or(0, |item| self.count_through(item));
        (skipped..self.count()).map(move |index| self.get(index))
    }

    /// The stored copies of an item, if they tell.
    pub fn copies(&self, item: &[u8]) -> Option<i64> {
        let through = self.count_through(item);
        match through.checked_sub(1).map(|index| self.get(index)) {
            Some((found, copies)) if found == item => Some(copies),
            _ => (self.whole || through < self.count()).then_some(0),
        }
    }

    /// The first `depth` items after some changes, which come in order. `None` if those all lie
    /// beyond what is known.
    pub fn changed<'a>(
        &'a self,
        changes: impl Iterator<Item = (&'a [u8], i64)>,
        depth: usize,
        draft: &mut Draft,
    ) -> Option<Leaders> {
        let last = self.last();
        let mut changes = changes.take_while(|new| self.whole || Some(new.0) <= last).peekable();
        changes.peek()?;
        let mut merged = self
            .after(None)
            .merge_join_by(changes, |old, new| old.0.cmp(new.0))
            .map(|either| either.reduce(|old, new| (old.0, old.1 + new.1)))
            .filter(|leader| leader.1 != 0);
        merged.by_ref().take(depth).for_each(|(item, copies)| draft.push(item, copies));
        Some(draft.take(self.whole && merged.next().is_none()))
    }
}

/// Collects leaders, in buffers that serve again.
#[derive(Default)]
pub struct Draft {
    items: Vec<u8>,
    feet: Vec<Foot>,
}

impl Draft {
    pub fn count(&self) -> usize {
        self.feet.len()
    }

    #[inline]
    pub fn push(&mut self, item: &[u8], copies: i64) {
        self.items.extend_from_slice(item);
        let both = ((self.items.len() as u128) << 64) | u128::from(copies as u64);
        self.feet.push(both.to_ne_bytes());
    }

    pub fn take(&mut self, whole: bool) -> Leaders {
        let bytes = [self.items.as_slice(), self.feet.as_flattened()].concat().into_boxed_slice();
        self.items.clear();
        self.feet.clear();
        Leaders { bytes, whole }
    }
}
