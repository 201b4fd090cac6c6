//! The way in to the coordinator.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use weir_planner::catalog::Relation;

use super::{Delivery, FeedId};
use crate::Request;

/// How many batches of records may wait for the coordinator, from each kind of feed.
const DELIVERIES: usize = 8;

pub type Outcome = weir_types::Result<Vec<Arc<Relation>>>;
pub type Reply = Box<dyn FnOnce(Outcome) + Send>;

/// `None` asks the coordinator to stop.
pub type Letter = Option<(Request, Reply)>;

pub struct Desk {
    /// `None` once the coordinator has been asked to stop.
    letters: Option<Sender<Letter>>,
    shared: Sender<Delivery>,
    backfills: Sender<Delivery>,
    nudges: Sender<()>,
}

pub struct Inbox {
    pub letters: Receiver<Letter>,
    /// From sources' shared feeds.
    pub shared: Receiver<Delivery>,
    /// From the feeds of views that are catching up, which can be made to wait by themselves.
    pub backfills: Receiver<Delivery>,
    /// There are bases to name, so an epoch is wanted even if nothing has changed.
    pub nudges: Receiver<()>,
}

impl Desk {
    pub fn new() -> (Self, Inbox) {
        let (letters, nudges) = (unbounded(), bounded(1));
        let (shared, backfills) = (bounded(DELIVERIES), bounded(DELIVERIES));
        (
            Self {
                letters: Some(letters.0),
                shared: shared.0,
                backfills: backfills.0,
                nudges: nudges.0,
            },
            Inbox {
                letters: letters.1,
                shared: shared.1,
                backfills: backfills.1,
                nudges: nudges.1,
            },
        )
    }

    pub fn queue_for(&self, (_, view): FeedId) -> Sender<Delivery> {
        if view.is_some() { self.backfills.clone() } else { self.shared.clone() }
    }

    /// Gives the reply back if the request was not taken.
    pub fn submit(&self, request: Request, reply: Reply) -> Result<(), Reply> {
        let Some(letters) = &self.letters else { return Err(reply) };
        letters.send(Some((request, reply))).map_err(|unsent| unsent.0.expect("it was given one").1)
    }

    pub fn want_epoch(&self) {
        let _ = self.nudges.try_send(());
    }

    pub fn close(&mut self) {
        self.letters.take().inspect(|letters| drop(letters.send(None)));
    }
}
