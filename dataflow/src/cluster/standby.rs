//! Keeps copies of the shards that this node may have to take over, by following the changelog.

use std::time::Duration;

use weir_storage::journal::{Follower, Generation, Onlooker, Progress};
use weir_storage::{Error, Result};

use super::Cluster;
use crate::host::Host;

/// Commits are applied in rounds, this far apart.
const ROUND: Duration = Duration::from_millis(100);

/// Gives way as soon as a new formation needs the store.
struct Yielding<'a>(&'a Host, Option<Generation>);

impl Onlooker for Yielding<'_> {
    fn progress(&self, progress: Progress) -> Result<()> {
        if self.0.last_opened().is_none() {
            self.0.report(progress);
        }
        match self.0.generation() == self.1 {
            true => Ok(()),
            false => Err(Error::Reforming("a formation has begun".to_owned())),
        }
    }
}

impl Cluster {
    pub(super) fn stand_by(&self, mut follower: Follower) -> Result<()> {
        loop {
            std::thread::sleep(ROUND);
            match self.follow(&mut follower) {
                Err(error @ (Error::Unavailable(_) | Error::Reforming(_) | Error::Rejected(_))) => {
                    tracing::debug!(%error, "cannot follow the changelog; retrying");
                }
                outcome => outcome?,
            }
        }
    }

    fn follow(&self, follower: &mut Follower) -> Result<()> {
        follower.poll(Duration::ZERO)?;
        let (host, _copying) = (&self.host, self.host.copying.lock());
        let generation = host.generation();
        let owned =
            host.running().map_or(Vec::new(), |site| site.peers.roster.shards_of(site.peers.me));
        if owned.is_empty() {
            // A formation that has been cut may be in the middle of its last write.
            drop(host.writing.lock());
        }
        let (mut held, is_new) = {
            let mut held = self.held.lock();
            (held.0.clone(), std::mem::take(&mut held.1))
        };
        if is_new {
            let is_spare = |shard: &u8| !held.contains(shard) && !owned.contains(shard);
            host.mirror
                .shards
                .all()
                .filter(is_spare)
                .try_for_each(|shard| host.mirror.discard(shard))?;
        }
        held.retain(|shard| !owned.contains(shard));
        follower.catch_up(&held, &Yielding(host, generation)).map(drop)
    }
}
