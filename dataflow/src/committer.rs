//! The thread that commits closed epochs, in order, and then lets them be seen.
//!
//! While the log is down it keeps trying. Reads go on from the last commit, and the coordinator
//! stops taking input once one more epoch is full.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use weir_planner::catalog::{Catalog, RelationId};
use weir_storage::journal::{NewBases, Upkeep};
use weir_storage::{Error, Journal, Result};

use crate::publisher::Output;
use crate::worker::Closed;
use crate::{Committed, Observer, Progress};

/// How often an idle server looks at the manifest and at its upkeep.
const TICK: Duration = Duration::from_millis(100);
const UPKEEP_RETRY: Duration = Duration::from_secs(5);

pub struct Commit {
    pub closed: Closed,
    pub touched: BTreeSet<RelationId>,
    pub catalog: Arc<Catalog>,
    pub progress: Progress,
    pub acknowledgements: Vec<Box<dyn FnOnce() + Send>>,
}

pub enum Event {
    Committed,
    /// There are bases to name, so an epoch is wanted even if nothing has changed.
    WantsEpoch,
}

pub struct Committer {
    journal: Journal,
    observer: Arc<dyn Observer>,
    events: Sender<Event>,
    publisher: Sender<Output>,
    upkeep: Option<JoinHandle<(Upkeep, Result<NewBases>)>>,
    next_upkeep: Instant,
}

impl Committer {
    pub fn new(
        journal: Journal,
        observer: Arc<dyn Observer>,
        events: Sender<Event>,
        publisher: Sender<Output>,
    ) -> Self {
        Self { journal, observer, events, publisher, upkeep: None, next_upkeep: Instant::now() }
    }

    pub fn run(mut self, commits: &Receiver<Commit>) -> Result<()> {
        loop {
            match commits.recv_timeout(TICK) {
                Ok(commit) => self.commit(commit)?,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
            match self.journal.watch() {
                Err(Error::Unavailable(why)) => tracing::debug!(why, "cannot read the manifest"),
                watched => watched?,
            }
            self.keep_up()?;
        }
    }

    fn commit(
        &mut self,
        Commit { closed, touched, catalog, progress, acknowledgements }: Commit,
    ) -> Result<()> {
        while let Err(error) = self.journal.commit(&closed.writes) {
            let Error::Unavailable(why) = error else { return Err(error) };
            tracing::warn!(why, "cannot commit; retrying");
            std::thread::sleep(TICK);
        }
        let output =
            Output { snapshot: self.journal.snapshot().clone(), catalog: catalog.clone(), touched };
        self.observer.committed(
            Committed { snapshot: self.journal.snapshot().clone(), catalog, progress },
            closed.deltas,
        );
        let _ = self.publisher.send(output);
        let _ = self.events.send(Event::Committed);
        acknowledgements.into_iter().for_each(|acknowledge| acknowledge());
        Ok(())
    }

    fn keep_up(&mut self) -> Result<()> {
        if let Some(finished) = self.upkeep.take_if(|thread| thread.is_finished()) {
            match finished.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
                (upkeep, Ok(bases)) => {
                    if !bases.is_empty() {
                        let _ = self.events.send(Event::WantsEpoch);
                    }
                    self.journal.finish_upkeep(upkeep, bases);
                }
                (_, Err(error)) => {
                    tracing::warn!(%error, "cannot trim the changelog; retrying");
                    self.next_upkeep = Instant::now() + UPKEEP_RETRY;
                }
            }
        }
        if self.upkeep.is_none() && Instant::now() >= self.next_upkeep {
            self.next_upkeep = Instant::now() + TICK;
            if let Some(upkeep) = self.journal.upkeep()? {
                let run = move || {
                    let outcome = upkeep.run();
                    (upkeep, outcome)
                };
                self.upkeep =
                    Some(std::thread::Builder::new().name("upkeep".to_owned()).spawn(run)?);
            }
        }
        Ok(())
    }
}
