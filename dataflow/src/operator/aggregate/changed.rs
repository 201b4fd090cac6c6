//! The groups that an epoch has changed, as they were before it.
//!
//! Old groups lie in batches, so that growing copies none and each is freed once it is emitted. A
//! new group takes only its slot.

use std::collections::VecDeque;

use weir_storage::state::Slot;

use super::group::Group;
use crate::BATCH_ROWS;

type Batch = Vec<(Slot, Option<Group>)>;

#[derive(Default)]
pub struct Changed {
    old: VecDeque<Batch>,
    new: VecDeque<Slot>,
}

impl Changed {
    #[inline]
    pub fn push(&mut self, slot: Slot, before: Option<&Group>) {
        match self.old.back_mut() {
            _ if before.is_none() => self.new.push_back(slot),
            Some(batch) if batch.len() < BATCH_ROWS => batch.push((slot, before.cloned())),
            _ => self.old.push_back(vec![(slot, before.cloned())]),
        }
    }

    fn old_count(&self) -> usize {
        self.old.len().saturating_sub(1) * BATCH_ROWS + self.old.back().map_or(0, Vec::len)
    }

    pub fn len(&self) -> usize {
        self.old_count() + self.new.len()
    }

    pub fn is_empty(&self) -> bool {
        self.old.is_empty() && self.new.is_empty()
    }

    pub fn take_batch(&mut self) -> Option<Batch> {
        let mut batch = self.old.pop_front().unwrap_or_default();
        let room = self.new.len().min(BATCH_ROWS - batch.len());
        batch.extend(self.new.drain(..room).map(|slot| (slot, None)));
        if self.is_empty() {
            *self = Self::default();
        }
        (!batch.is_empty()).then_some(batch)
    }

    /// Given what a group has on the heap.
    pub fn size(&self, heap_bytes: usize) -> usize {
        self.old_count() * (size_of::<(Slot, Option<Group>)>() + heap_bytes)
            + self.new.len() * (size_of::<Slot>() + heap_bytes)
    }
}
