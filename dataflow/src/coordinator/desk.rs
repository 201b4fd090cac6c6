//! The way in to the coordinator.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use weir_planner::catalog::Relation;

use super::Delivery;
use crate::Request;

/// How many batches of records may wait for the coordinator.
const DELIVERIES: usize = 8;

pub type Outcome = weir_types::Result<Vec<Arc<Relation>>>;
pub type Reply = Box<dyn FnOnce(Outcome) + Send>;

/// `None` asks the coordinator to stop.
pub type Letter = Option<(Request, Reply)>;

pub struct Desk {
    /// `None` once the coordinator has been asked to stop.
    letters: Option<Sender<Letter>>,
    pub deliveries: Sender<Delivery>,
    nudges: Sender<()>,
}

pub struct Inbox {
    pub letters: Receiver<Letter>,
    pub deliveries: Receiver<Delivery>,
    /// There are bases to name, so an epoch is wanted even if nothing has changed.
    pub nudges: Receiver<()>,
}

impl Desk {
    pub fn new() -> (Self, Inbox) {
        let (letters, deliveries, nudges) = (unbounded(), bounded(DELIVERIES), bounded(1));
        let desk = Self { letters: Some(letters.0), deliveries: deliveries.0, nudges: nudges.0 };
        (desk, Inbox { letters: letters.1, deliveries: deliveries.1, nudges: nudges.1 })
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
