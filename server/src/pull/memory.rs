//! A share of the memory budget, from which all connections draw.
//!
//! The more that one of them holds, the sooner it is refused, so what fails is what is greedy:
//!
//! | it would hold | refused once all hold |
//! |---|---|
//! | up to 1 MiB | 3/2 of the share |
//! | up to an eighth of the share | 5/4 of it |
//! | more | the share |
//! | over a sixteenth already, and it can spill | half of it, which leaves room to merge |

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion_common::DataFusionError;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use futures::StreamExt;
use weir_planner::expr::width;
use weir_types::Result;

use super::Batches;

const SMALL: usize = 1 << 20;

pub struct Share {
    pub bytes: usize,
    pub(super) pool: Arc<dyn MemoryPool>,
}

impl Share {
    pub fn new(bytes: usize) -> Self {
        Self { bytes, pool: Arc::new(Pool { bytes, used: AtomicUsize::new(0) }) }
    }

    pub fn used(&self) -> usize {
        self.pool.reserved()
    }

    pub fn reserve(&self) -> Reservation {
        Reservation(MemoryConsumer::new("").register(&self.pool))
    }

    /// Counts each batch until the next comes, as a client may take any time to read it.
    pub fn holding(&self, batches: Batches) -> Batches {
        let memory = self.reserve();
        let held = batches.map(move |batch| {
            let batch = batch?;
            let bytes = width::of_batch(&batch);
            // A row is copied on its way to the socket.
            memory.resize(bytes + bytes / batch.num_rows().max(1)).map(|()| batch)
        });
        held.boxed()
    }
}

/// Part of a share, which is given back when this is dropped. Asking too much fails with 53200.
pub struct Reservation(MemoryReservation);

impl Reservation {
    pub fn grow(&self, bytes: usize) -> Result<()> {
        self.0.try_grow(bytes).map_err(|_| width::exceeded())
    }

    pub fn resize(&self, bytes: usize) -> Result<()> {
        self.0.try_resize(bytes).map_err(|_| width::exceeded())
    }
}

#[derive(Debug)]
struct Pool {
    bytes: usize,
    used: AtomicUsize,
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} bytes", self.reserved(), self.bytes)
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "share"
    }

    fn grow(&self, _: &MemoryReservation, bytes: usize) {
        self.used.fetch_add(bytes, Ordering::Relaxed);
    }

    fn shrink(&self, _: &MemoryReservation, bytes: usize) {
        self.used.fetch_sub(bytes, Ordering::Relaxed);
    }

    fn try_grow(&self, held: &MemoryReservation, more: usize) -> datafusion_common::Result<()> {
        let share = self.bytes;
        let most = match held.size().saturating_add(more) {
            ..=SMALL => share + share / 2,
            _ if held.consumer().can_spill() && held.size() > share / 16 => share / 2,
            size if size <= share / 8 => share + share / 4,
            _ => share,
        };
        let add = |used: usize| used.checked_add(more).filter(|&all| all <= most);
        match self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add) {
            Ok(_) => Ok(()),
            Err(_) => Err(DataFusionError::ResourcesExhausted(self.to_string())),
        }
    }

    fn reserved(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_that_has_taken_the_whole_share_leaves_room_for_the_modest() {
        let share = Share::new(80 * SMALL);
        let [greedy, modest, large] = [(); 3].map(|()| share.reserve());
        greedy.grow(80 * SMALL).unwrap();
        assert!(greedy.grow(1).is_err() && large.grow(11 * SMALL).is_err());
        modest.grow(10 * SMALL).unwrap();
        drop(greedy);
        large.grow(70 * SMALL).unwrap();
    }
}
