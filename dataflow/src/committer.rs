//! The thread that commits closed epochs, in order, and then has every node show them.
//!
//! While the log is down it keeps trying. Reads go on from the last commit, and the coordinator
//! stops taking input once one more epoch is full.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use itertools::Itertools;
use weir_planner::catalog::{Catalog, RelationId};
use weir_storage::{Error, Journal, Result};

use crate::cluster::message::{Applied, Apply, Work};
use crate::publisher::Output;
use crate::site::Site;
use crate::{Delta, Measure, Progress};

/// How often an idle server looks at the manifest.
const TICK: Duration = Duration::from_millis(100);

pub struct Commit {
    pub touched: BTreeSet<RelationId>,
    pub catalog: Arc<Catalog>,
    pub progress: Progress,
    pub acknowledgements: Vec<Box<dyn FnOnce() + Send>>,
    /// When its first input came, if it has any, and when it took no more.
    pub opened: Option<Instant>,
    pub closed: Instant,
}

pub struct Committer {
    journal: Journal,
    site: Arc<Site>,
    /// Is told of each epoch how long it took from its close, less the wait for the log.
    committed: Sender<Duration>,
    publisher: Sender<Output>,
    /// What each node said of the last epoch.
    applied: Vec<Applied>,
}

impl Committer {
    pub fn new(
        journal: Journal,
        site: Arc<Site>,
        committed: Sender<Duration>,
        publisher: Sender<Output>,
    ) -> Self {
        let applied = vec![Applied::default(); site.peers.roster.nodes.len()];
        Self { journal, site, committed, publisher, applied }
    }

    pub fn run(mut self, commits: &Receiver<Commit>) -> Result<()> {
        loop {
            match commits.recv_timeout(TICK) {
                Ok(commit) => self.commit(commit)?,
                Err(RecvTimeoutError::Timeout) => self.site.peers.check()?,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
            match self.journal.watch() {
                Err(Error::Unavailable(why)) => tracing::debug!(why, "cannot read the manifest"),
                watched => watched?,
            }
            self.journal.take_trim().inspect(|&before| self.site.trim_manifest(before));
        }
    }

    /// Returns each node's changes to the relations that any watches.
    fn log(&mut self) -> Result<Vec<Vec<(RelationId, Delta)>>> {
        let (site, mut deltas) = (&self.site, Vec::new());
        let wanted =
            self.applied.iter().flat_map(|node| &node.watched).copied().unique().collect_vec();
        loop {
            site.peers.check()?;
            let outcome = self.journal.commit(|generation| {
                let own = || site.append(generation, &wanted);
                let answers =
                    site.peers.ask_all(|_| Work::Append(generation, wanted.clone()), own)?;
                let appended: Vec<_>;
                (appended, deltas) = answers.into_iter().unzip();
                Ok(appended.concat())
            });
            let Err(Error::Unavailable(why)) = outcome else { return outcome.map(|()| deltas) };
            tracing::warn!(why, "cannot commit; retrying");
            site.host.observer.measured(Measure::CommitRetry);
            std::thread::sleep(TICK);
        }
    }

    fn commit(
        &mut self,
        Commit { touched, catalog, progress, acknowledgements, opened, closed }: Commit,
    ) -> Result<()> {
        let (sealed, deltas) = (Instant::now(), self.log()?);
        let logged = Instant::now();
        let in_use =
            self.applied.iter().flat_map(|node| &node.in_use).copied().unique().collect_vec();
        let (now, stalls) = (progress.now, progress.stalls.clone());
        let apply = |node: usize| {
            let followed = self.applied[node].watched.clone();
            let others =
                deltas.iter().enumerate().filter(|from| from.0 != node).flat_map(|from| from.1);
            let deltas = others.filter(|delta| followed.contains(&delta.0)).cloned().collect();
            let (committed, stalls, in_use) =
                (self.journal.committed().clone(), stalls.clone(), in_use.clone());
            Apply { committed, now, stalls, deltas, followed, in_use }
        };
        let own = || self.site.apply(apply(0), Some((catalog.clone(), progress)));
        self.applied = self.site.peers.ask_all(|node| Work::Apply(apply(node)), own)?;
        tracing::debug!(logging = ?(logged - sealed), storing = ?logged.elapsed(), "an epoch has committed");
        self.site.host.observer.measured(Measure::Epoch {
            closing: sealed - closed,
            committing: sealed.elapsed(),
            freshness: opened.map(|opened| opened.elapsed()),
        });
        let _ = self.publisher.send(Output { snapshot: self.site.snapshot()?, catalog, touched });
        let _ = self.committed.send(closed.elapsed() - (logged - sealed));
        acknowledgements.into_iter().for_each(|acknowledge| acknowledge());
        Ok(())
    }
}
