//! The open epoch's writes: in memory up to a limit, and beyond it in sorted stretches on disk.

use std::sync::Arc;

use crate::journal::{PIECE_BYTES, Sealed};
use crate::run::{Entry, RunBuilder, Write};
use crate::spill::{Item, Sorter};
use crate::{Result, Shard, Shards, Store, TableId};

pub struct Writes {
    store: Arc<Store>,
    /// Indexed by shard.
    shards: Vec<(RunBuilder, Option<Sorter>)>,
    bytes: usize,
    pub limit: usize,
    /// How spilling went. A failure ends the epoch when it is sealed.
    outcome: Result<()>,
}

fn item(Entry { table, key, write }: Entry) -> Item {
    let (number, value) = match write {
        Write::Delete => (0, &[][..]),
        Write::Drop => (1, &[][..]),
        Write::Put(value) => (2, value),
    };
    Item { group: table.0, key, number, value }
}

fn entry(Item { group, key, number, value }: Item) -> Entry {
    let write = [Write::Delete, Write::Drop, Write::Put(value)][number as usize];
    Entry { table: TableId(group), key, write }
}

impl Writes {
    pub fn new(store: Arc<Store>, shards: Shards) -> Self {
        let shards = shards.all().map(|_| Default::default()).collect();
        Self { store, shards, bytes: 0, limit: usize::MAX, outcome: Ok(()) }
    }

    #[inline]
    pub fn push(&mut self, shard: Shard, entry: Entry) {
        let run = &mut self.shards[usize::from(shard)].0;
        let before = run.size();
        run.push(entry);
        self.bytes += run.size() - before;
        if self.bytes > self.limit && self.outcome.is_ok() {
            self.outcome = self.spill();
        }
    }

    #[cold]
    fn spill(&mut self) -> Result<()> {
        self.bytes = 0;
        for (run, sorter) in self.shards.iter_mut().filter(|shard| !shard.0.is_empty()) {
            let sorter = match sorter {
                Some(sorter) => sorter,
                None => sorter.insert(Sorter::new(self.store.spill()?)),
            };
            sorter.add(std::mem::take(run).finish().iter().map(item))?;
        }
        Ok(())
    }

    pub fn has(&self, shard: Shard) -> bool {
        let (run, sorter) = &self.shards[usize::from(shard)];
        !run.is_empty() || sorter.is_some()
    }

    pub fn seal(&mut self) -> Result<Vec<Sealed>> {
        std::mem::replace(&mut self.outcome, Ok(()))?;
        self.bytes = 0;
        let mut sealed = Vec::new();
        for (shard, (run, sorter)) in (0..=Shard::MAX).zip(&mut self.shards) {
            let Some(mut sorter) = sorter.take() else {
                sealed.extend((!run.is_empty()).then(|| Sealed::new(shard, run.finish())));
                continue;
            };
            sorter.add(std::mem::take(run).finish().iter().map(item))?;
            let (mut spill, mut pieces, mut open) = (self.store.spill()?, Vec::new(), Vec::new());
            sorter.merge(|item| -> Result<()> {
                if open.len() >= PIECE_BYTES {
                    pieces.push(spill.write(&open)?);
                    open.clear();
                }
                entry(item).encode(&mut open);
                Ok(())
            })?;
            pieces.push(spill.write(&open)?);
            sealed.push(Sealed::spilled(shard, pieces));
        }
        Ok(sealed)
    }
}
