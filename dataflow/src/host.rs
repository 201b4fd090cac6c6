//! What lasts on one node from formation to formation.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use weir_planner::catalog::RelationId;
use weir_storage::journal::{Generation, Mirror, Progress};
use weir_storage::{Error, Log, Result};
use weir_types::SqlError;

use crate::site::Site;
use crate::{Committed, Config, Delta, Measure, Observer, Peers, storage_error};

const RETRY: Duration = Duration::from_millis(500);

pub struct Host {
    pub log: Arc<dyn Log>,
    pub mirror: Arc<Mirror>,
    pub observer: Arc<dyn Observer>,
    pub config: Config,
    /// It is one of several, so a failure ends only its formation.
    pub is_peer: bool,
    /// Held to write the shards that it owns, and those that it only has copies of.
    pub writing: Mutex<()>,
    pub copying: Mutex<()>,
    site: Mutex<Option<Arc<Site>>>,
    /// The last formation that clients have seen. It is held while the observer is told anything.
    opened: Mutex<Option<Arc<Peers>>>,
    /// Told when the node first answers clients, or halts before that.
    started: Sender<weir_types::Result<()>>,
}

/// Tries until the log answers.
pub fn patiently<T>(observer: &dyn Observer, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    loop {
        match attempt() {
            Err(Error::Unavailable(why)) => {
                tracing::warn!(why, "cannot recover yet; retrying");
                observer.starting(format!("waiting for the log: {why}"));
                std::thread::sleep(RETRY);
            }
            outcome => return outcome,
        }
    }
}

impl Host {
    pub fn new(
        (log, mirror): (Arc<dyn Log>, Arc<Mirror>),
        observer: Arc<dyn Observer>,
        config: Config,
        is_peer: bool,
        started: Sender<weir_types::Result<()>>,
    ) -> Self {
        let (writing, copying, site, opened) = Default::default();
        Self { log, mirror, observer, config, is_peer, writing, copying, site, opened, started }
    }

    pub fn patiently<T>(&self, attempt: impl FnMut() -> Result<T>) -> Result<T> {
        patiently(&*self.observer, attempt)
    }

    /// Its part of a formation that hasn't been cut.
    pub fn running(&self) -> Option<Arc<Site>> {
        self.site.lock().clone().filter(|site| site.peers.check().is_ok())
    }

    /// Of the last formation that it has entered.
    pub fn generation(&self) -> Option<Generation> {
        self.site.lock().as_ref().map(|site| site.peers.roster.generation)
    }

    pub fn last_opened(&self) -> Option<Arc<Peers>> {
        self.opened.lock().clone()
    }

    pub fn enter(self: &Arc<Self>, peers: Peers) -> Result<Arc<Site>> {
        let mut site = self.site.lock();
        if let Some(old) = &*site {
            if old.peers.roster.generation >= peers.roster.generation {
                return Err(Error::Reforming("a later formation has begun".to_owned()));
            }
            old.peers.cut("a later formation has begun");
        }
        Ok(site.insert(Site::start(self.clone(), Arc::new(peers))?).clone())
    }

    pub fn report(&self, Progress { done, total }: Progress) {
        self.observer.measured(Measure::Restoring { done, total });
        let (done, total) = (done >> 20, total.div_ceil(1 << 20));
        self.observer.starting(format!("restoring from the changelog: {done} of {total} MiB"));
    }

    /// Lets clients see an epoch, unless its formation is over.
    pub fn show(&self, committed: Committed, deltas: Vec<(RelationId, Delta)>) -> Result<()> {
        let mut opened = self.opened.lock();
        committed.peers.check()?;
        let first = opened.replace(committed.peers.clone()).is_none();
        self.observer.committed(committed, deltas);
        if first {
            let _ = self.started.try_send(Ok(()));
        }
        Ok(())
    }

    /// Says that a formation is over, unless clients have a later one already.
    pub fn hide(&self, peers: &Arc<Peers>) {
        let opened = self.opened.lock();
        if let Err(error) = peers.check()
            && self.is_peer
            && opened.as_ref().is_some_and(|opened| Arc::ptr_eq(opened, peers))
        {
            tracing::warn!("{error}");
            self.observer.reforming(storage_error(error));
        }
    }

    pub fn halt(&self, reason: Option<SqlError>) {
        reason.clone().inspect(|reason| drop(self.started.try_send(Err(reason.clone()))));
        self.observer.halted(reason);
        self.running().inspect(|site| drop(site.peers.cut("this node has stopped")));
    }

    /// Runs a thread that the node can't do without.
    pub fn spawn(
        self: &Arc<Self>,
        name: &'static str,
        run: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let host = self.clone();
        crate::spawn(name, move || {
            if let Err(error) = crate::contain(name, || Ok(run()?)) {
                host.halt(Some(crate::engine::as_sql_error(&*error)));
            }
        })
    }
}
