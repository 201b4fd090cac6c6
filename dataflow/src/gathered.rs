//! Batches that wait, as they are, for their epoch to end.

use crate::Changes;

#[derive(Default)]
pub struct Gathered {
    batches: Vec<Changes>,
    bytes: usize,
}

impl Gathered {
    pub fn push(&mut self, changes: Changes) {
        self.bytes += changes.rows.get_array_memory_size() + size_of_val(&changes.weights[..]);
        self.batches.push(changes);
    }

    /// Roughly the memory that they hold.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn take(&mut self) -> Vec<Changes> {
        std::mem::take(self).batches
    }
}
