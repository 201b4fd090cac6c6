//! The difference between the stored rows of two versions of a relation.
//!
//! If a row has the same key in both, each shard of one is merged with that of the other, a page at
//! a time. If not, its two copies may lie on different nodes, so every old row goes and every new
//! one comes, and it is for the readers to net them.

use std::cmp::Ordering;
use std::ops::ControlFlow;

use weir_planner::catalog::Relation;
use weir_storage::row::Rows;
use weir_storage::{KeyRange, Result, Shard, Snapshot, State, TableId};

use super::Layout;
use crate::Delta;

const PAGE_BYTES: usize = 1 << 20;

/// Where a version's rows are read.
#[derive(Clone, Copy)]
pub enum Store<'a> {
    Sealed(&'a State),
    Committed(&'a Snapshot),
}

#[derive(Default)]
pub struct Difference {
    /// Retractions, in the old version's layout.
    pub gone: Delta,
    /// Insertions, in the new one's.
    pub come: Delta,
}

impl Difference {
    /// Adds one shard's, as far as the old version's columns go. Breaks off once it has over
    /// `limit` bytes.
    pub fn add_shard(
        &mut self,
        shard: Shard,
        [old, new]: [(&Relation, Store); 2],
        limit: usize,
    ) -> Result<ControlFlow<()>> {
        let lines_up = new.0.lines_up_with(old.0);
        let (was, is) = (Layout::rows(old.0), Layout::rows(new.0));
        let mut old = Pages::new(old.1, shard, was.table);
        let mut new = Pages::new(new.1, shard, is.table);
        while self.gone.size() + self.come.size() <= limit {
            let order = match (old.peek()?, new.peek()?) {
                (None, None) => return Ok(ControlFlow::Continue(())),
                (Some(old), Some(new)) if lines_up => old.cmp(new),
                (Some(_), _) => Ordering::Less,
                (None, _) => Ordering::Greater,
            };
            match (order.is_le().then(|| old.pop()), order.is_ge().then(|| new.pop())) {
                (Some((key, old)), Some((_, new))) if !is.is_keyed() => {
                    match is.copies(new)? - was.copies(old)? {
                        0 => {}
                        lost @ ..0 => self.gone.push(shard, key, &[], lost),
                        gained => self.come.push(shard, key, &[], gained),
                    }
                }
                // Any added columns come last.
                (Some((_, old)), Some((_, new))) if new.starts_with(old) => {}
                (old, new) => {
                    if let Some((key, value)) = old {
                        self.gone.push(shard, key, value, -was.copies(value)?);
                    }
                    if let Some((key, value)) = new {
                        self.come.push(shard, key, value, is.copies(value)?);
                    }
                }
            }
        }
        Ok(ControlFlow::Break(()))
    }

    /// Those of its two parts that have anything, retractions first.
    pub fn into_deltas(self) -> impl Iterator<Item = Delta> {
        [self.gone, self.come].into_iter().filter(|delta| !delta.is_empty())
    }
}

/// One shard of a table, in the order of its keys.
struct Pages<'a> {
    store: Store<'a>,
    shard: Shard,
    table: TableId,
    /// Each entry's key, then its value.
    page: Rows,
    next: usize,
    /// What follows the page.
    rest: Option<KeyRange>,
}

impl<'a> Pages<'a> {
    fn new(store: Store<'a>, shard: Shard, table: TableId) -> Self {
        Self { store, shard, table, page: Rows::default(), next: 0, rest: Some(KeyRange::all()) }
    }

    /// The next entry's key.
    fn peek(&mut self) -> Result<Option<&[u8]>> {
        if self.next == self.page.len()
            && let Some(range) = self.rest.take()
        {
            let (mut page, mut rest) = (Rows::default(), None);
            let visit = |key: &[u8], value: &[u8]| -> Result<ControlFlow<()>> {
                page.push(key);
                page.push(value);
                if page.size() < PAGE_BYTES {
                    return Ok(ControlFlow::Continue(()));
                }
                rest = Some(range.after(key));
                Ok(ControlFlow::Break(()))
            };
            let _ = match self.store {
                Store::Sealed(state) => state.scan(self.shard, self.table, &range, visit)?,
                Store::Committed(at) => at.scan(self.shard, self.table, &range, visit)?,
            };
            (self.page, self.next, self.rest) = (page, 0, rest);
        }
        Ok((self.next < self.page.len()).then(|| self.page.get(self.next)))
    }

    /// The entry that `peek` has found.
    fn pop(&mut self) -> (&[u8], &[u8]) {
        self.next += 2;
        (self.page.get(self.next - 2), self.page.get(self.next - 1))
    }
}
