//! This node's snapshots of the epochs that any node may still read.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use weir_storage::{Epoch, Error, Result, Snapshot};

/// How long a read waits for an epoch that another node has stored first.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Shelf {
    epochs: Mutex<Epochs>,
    grown: Condvar,
}

#[derive(Default)]
struct Epochs {
    snapshots: BTreeMap<Epoch, Snapshot>,
    is_over: bool,
}

impl Shelf {
    /// A node can begin to read only its latest epoch, which is this one or the one before. So of
    /// the others, only those `in_use` are kept.
    pub fn put(&self, snapshot: Snapshot, in_use: &[Epoch]) {
        let mut epochs = self.epochs.lock();
        if !epochs.is_over {
            epochs
                .snapshots
                .retain(|epoch, _| epoch + 1 >= snapshot.epoch || in_use.contains(epoch));
            epochs.snapshots.insert(snapshot.epoch, snapshot);
            self.grown.notify_all();
        }
    }

    pub fn get(&self, epoch: Epoch) -> Result<Snapshot> {
        let mut epochs = self.epochs.lock();
        let is_early = |epochs: &mut Epochs| {
            !epochs.is_over && epochs.snapshots.range(epoch..).next().is_none()
        };
        self.grown.wait_while_for(&mut epochs, is_early, PATIENCE);
        let gone = || Error::Reforming(format!("epoch {epoch} can no longer be read"));
        epochs.snapshots.get(&epoch).cloned().ok_or_else(gone)
    }

    /// The epochs that this node's readers have.
    pub fn in_use(&self) -> Vec<Epoch> {
        let epochs = self.epochs.lock();
        epochs.snapshots.values().filter(|it| it.is_shared()).map(|it| it.epoch).collect()
    }

    pub fn clear(&self) {
        *self.epochs.lock() = Epochs { snapshots: BTreeMap::new(), is_over: true };
        self.grown.notify_all();
    }
}
