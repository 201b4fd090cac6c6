//! A node's part in each commit, and the upkeep of its shards' changelog.

use std::sync::Arc;
use std::time::Duration;

use weir_planner::catalog::{Catalog, RelationId};
use weir_storage::journal::{Appended, Generation, Keeper, Sealed};
use weir_storage::log::Offset;
use weir_storage::{Error, Result, Snapshot};

use super::Site;
use crate::cluster::message::{Applied, Apply, Work};
use crate::coordinator::Registry;
use crate::worker::RegistryWrite;
use crate::{Committed, Delta, Progress};

const UPKEEP_INTERVAL: Duration = Duration::from_millis(250);
const UPKEEP_RETRY: Duration = Duration::from_secs(5);

type Deltas = Vec<(RelationId, Delta)>;

/// What this node's workers made of the epoch that is committing.
#[derive(Default)]
pub struct Uncommitted {
    pub writes: Vec<Sealed>,
    pub deltas: Deltas,
    pub registry: Arc<Vec<RegistryWrite>>,
}

impl Site {
    fn with_keeper<T>(&self, work: impl FnOnce(&mut Keeper) -> Result<T>) -> Result<T> {
        work(
            self.keeper
                .lock()
                .as_mut()
                .ok_or_else(|| Error::Reforming("it is restoring".to_owned()))?,
        )
    }

    /// Every node's shards at the last epoch that this one has stored.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let own = self.with_keeper(|keeper| Ok(keeper.snapshot().clone()))?;
        Ok(if self.peers.others().next().is_some() {
            own.reaching(self.peers.clone())
        } else {
            own
        })
    }

    pub fn append(
        &self,
        generation: Generation,
        wanted: &[RelationId],
    ) -> Result<(Appended, Deltas)> {
        let epoch = self.uncommitted.lock();
        let deltas = epoch.deltas.iter().filter(|delta| wanted.contains(&delta.0));
        let deltas =
            deltas.map(|(id, delta)| Ok((*id, delta.in_memory()?))).collect::<Result<_>>()?;
        Ok((self.with_keeper(|keeper| keeper.append(generation, &epoch.writes))?, deltas))
    }

    /// Stores the epoch and shows it. Only the coordinator has its catalog and progress to hand.
    pub fn apply(&self, apply: Apply, known: Option<(Arc<Catalog>, Progress)>) -> Result<Applied> {
        let Apply { committed, now, stalls, deltas: theirs, followed, in_use } = apply;
        let Uncommitted { writes, mut deltas, registry } =
            std::mem::take(&mut *self.uncommitted.lock());
        self.with_keeper(|keeper| {
            let _writing = self.host.writing.lock();
            self.peers.check()?;
            keeper.apply(&writes, committed)?;
            self.shelf.put(keeper.snapshot().clone(), &in_use);
            Ok(())
        })?;
        let (catalog, progress) = match (known, &mut *self.registry.lock()) {
            (Some(known), _) => known,
            (None, Some(copy)) => {
                registry.iter().try_for_each(|(key, value)| copy.read(key, value.as_deref()))?;
                (copy.catalog.clone(), Progress { now, stalls, ..copy.progress.clone() })
            }
            (None, None) => return Err(Error::Reforming("it has yet to open".to_owned())),
        };
        deltas.extend(theirs);
        self.show(catalog, progress, deltas, followed)?;
        Ok(match self.peers.others().next() {
            Some(_) => {
                Applied { watched: self.host.observer.watched(), in_use: self.shelf.in_use() }
            }
            None => Applied::default(),
        })
    }

    pub(super) fn open(&self) -> Result<()> {
        let copy = Registry::load(&self.snapshot()?)?;
        let (catalog, progress) = (copy.catalog.clone(), copy.progress.clone());
        *self.registry.lock() = Some(copy);
        self.show(catalog, progress, Vec::new(), Vec::new())
    }

    pub(super) fn show(
        &self,
        catalog: Arc<Catalog>,
        progress: Progress,
        deltas: Deltas,
        followed: Vec<RelationId>,
    ) -> Result<()> {
        let (snapshot, peers) = (self.snapshot()?, self.peers.clone());
        let followed = self.peers.others().next().map(|_| followed);
        self.host.show(Committed { snapshot, catalog, progress, peers, followed }, deltas)
    }

    pub fn trim_manifest(&self, before: Offset) {
        self.keeper.lock().iter_mut().for_each(|keeper| keeper.manifest_trim = Some(before));
    }

    /// Writes bases and trims, until the formation is over.
    pub(super) fn keep_up(&self) -> Result<()> {
        let mut pause = UPKEEP_INTERVAL;
        while !self.peers.breaks_within(std::mem::replace(&mut pause, UPKEEP_INTERVAL)) {
            let planned = self.keeper.lock().as_mut().map(Keeper::upkeep);
            let Some(upkeep) = planned.transpose()?.flatten() else { continue };
            match upkeep.run() {
                Ok(bases) => {
                    let is_news = !bases.is_empty();
                    self.keeper
                        .lock()
                        .as_mut()
                        .expect("it planned this")
                        .finish_upkeep(upkeep, bases);
                    match self.peers.me {
                        _ if !is_news => {}
                        0 => self.want_epoch(),
                        _ => self.peers.ask(0, &Work::WantEpoch).answer()?,
                    }
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot trim the changelog; retrying");
                    pause = UPKEEP_RETRY;
                }
            }
        }
        Ok(())
    }

    pub(super) fn want_epoch(&self) {
        self.desk.lock().as_ref().inspect(|desk| desk.want_epoch());
    }
}
