//! The open connections, by the process ids that their clients know them by.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use tokio::sync::watch;

pub fn next_pid() -> i32 {
    static CONNECTIONS: AtomicU32 = AtomicU32::new(0);
    (CONNECTIONS.fetch_add(1, Ordering::Relaxed) % i32::MAX as u32) as i32 + 1
}

/// Each one's user, and its way of being cancelled.
#[derive(Default)]
pub struct Backends(Mutex<HashMap<i32, (String, watch::Sender<()>)>>);

/// A connection's entry, removed when this is dropped.
pub struct Presence(Arc<Backends>, i32);

impl Backends {
    pub fn enter(
        self: &Arc<Self>,
        pid: i32,
        user: String,
        canceller: watch::Sender<()>,
    ) -> Presence {
        self.0.lock().insert(pid, (user, canceller));
        Presence(self.clone(), pid)
    }

    pub fn find(&self, pid: i32) -> Option<(String, watch::Sender<()>)> {
        self.0.lock().get(&pid).cloned()
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}
