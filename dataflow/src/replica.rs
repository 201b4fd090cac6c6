//! A read replica: follows the changelog of every shard, and tells no other node.
//!
//! It applies all the commits that have arrived, and shows the last. The changes that subscribers
//! get are the difference between two such epochs, at the keys that were written in between,
//! or at every key if the relation has been rebuilt.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use weir_planner::catalog::{Relation, RelationId, StateTable};
use weir_storage::journal::{Follower, Onlooker, Progress};
use weir_storage::{Error, Result, Shard, Snapshot, TableId};

use crate::coordinator::Registry;
use crate::host::Host;
use crate::layout::{Difference, Store};
use crate::worker::{REGISTRY, RegistryWrite};
use crate::{Committed, Delta, Layout, Peers, Roster, state_table};

const POLL: Duration = Duration::from_millis(100);

/// What has been written since the last epoch that was shown.
struct Written<'a> {
    host: &'a Host,
    is_starting: bool,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    registry: Vec<RegistryWrite>,
    /// Of the watched relations.
    keys: BTreeMap<TableId, BTreeSet<Vec<u8>>>,
    /// The other two aren't all.
    in_bulk: bool,
}

impl Onlooker for Written<'_> {
    fn progress(&self, progress: Progress) -> Result<()> {
        if self.is_starting {
            self.host.report(progress);
        }
        Ok(())
    }

    fn wrote(&self, table: TableId, key: &[u8], value: Option<&[u8]>) {
        let mut seen = self.seen.lock();
        if table == REGISTRY {
            seen.registry.push((key.to_vec(), value.map(<[u8]>::to_vec)));
        } else if let Some(keys) = seen.keys.get_mut(&table) {
            keys.insert(key.to_vec());
        }
    }

    fn wants_keys(&self) -> bool {
        !self.seen.lock().keys.is_empty()
    }

    fn reloaded(&self, _: Shard) {
        self.seen.lock().in_bulk = true;
    }
}

pub fn follow(host: &Host, mut follower: Follower) -> Result<()> {
    let shards: Vec<_> = host.mirror.shards.all().collect();
    let alone =
        |generation| Arc::new(Peers::new(Roster::alone(generation, host.mirror.shards), 0, None));
    let (mut peers, mut last) = (alone(0), None::<(Snapshot, Registry, Vec<RelationId>)>);
    loop {
        let followed = host.observer.watched();
        let rows = |id: RelationId| {
            let known = last.as_ref().and_then(|last| last.1.catalog.get(id));
            state_table(known.map_or(id, |relation| relation.storage()), StateTable::ROWS)
        };
        let keys = followed.iter().map(|&id| (rows(id), BTreeSet::new())).collect();
        let written = Written {
            host,
            is_starting: last.is_none(),
            seen: Mutex::new(Seen { keys, ..Seen::default() }),
        };
        let mut catch_up = || {
            follower.poll(POLL)?;
            follower.catch_up(&shards, &written)
        };
        let snapshot = loop {
            match catch_up() {
                Ok(Some(snapshot)) => break snapshot,
                Ok(None) => {
                    host.observer.starting("waiting for a server to make the database".to_owned())
                }
                Err(Error::Unavailable(why)) => {
                    tracing::warn!(why, "cannot follow the changelog; retrying");
                    std::thread::sleep(POLL);
                }
                Err(error) => return Err(error),
            }
        };
        if last.as_ref().is_some_and(|last| last.0.epoch == snapshot.epoch && last.2 == followed) {
            continue;
        }
        let (seen, mut deltas, mut has_gap) = (written.seen.into_inner(), Vec::new(), false);
        let registry = match last.take().filter(|_| !seen.in_bulk) {
            Some((before, mut registry, _)) => {
                let earlier = registry.catalog.clone();
                seen.registry
                    .iter()
                    .try_for_each(|(key, value)| registry.read(key, value.as_deref()))?;
                for relation in followed.iter().filter_map(|&id| registry.catalog.get(id)) {
                    let (id, epochs) = (relation.id, [&before, &snapshot]);
                    match earlier.get(id).filter(|old| old.storage != relation.storage) {
                        None => {
                            let delta = difference(relation, &seen.keys, epochs)?;
                            deltas.extend((!delta.is_empty()).then_some((id, delta)));
                        }
                        // Its subscribers are about to end.
                        Some(old) if old.remade != relation.remade => {}
                        Some(old) => {
                            let found =
                                compare(old, relation, epochs, host.config.cache_bytes / 2)?;
                            has_gap |= found.is_none();
                            let found = found.into_iter().flat_map(Difference::into_deltas);
                            deltas.extend(found.map(|delta| (id, delta)));
                        }
                    }
                }
                registry
            }
            None => {
                has_gap = !followed.is_empty();
                Registry::load(&snapshot)?
            }
        };
        if has_gap {
            // To subscribers, who have missed changes, it is another formation.
            peers = alone(peers.roster.generation + 1);
        }
        let (catalog, progress) = (registry.catalog.clone(), registry.progress.clone());
        let shown = Some(followed.clone());
        host.show(
            Committed {
                snapshot: snapshot.clone(),
                catalog,
                progress,
                peers: peers.clone(),
                followed: shown,
            },
            deltas,
        )?;
        last = Some((snapshot, registry, followed));
    }
}

/// Of two versions of a relation, each at its epoch. `None` if it is over `limit` bytes.
fn compare(
    old: &Relation,
    new: &Relation,
    [before, after]: [&Snapshot; 2],
    limit: usize,
) -> Result<Option<Difference>> {
    let versions = [(old, Store::Committed(before)), (new, Store::Committed(after))];
    let mut difference = Difference::default();
    for shard in after.shards.all() {
        if difference.add_shard(shard, versions, limit)?.is_break() {
            return Ok(None);
        }
    }
    Ok(Some(difference))
}

fn difference(
    relation: &Relation,
    keys: &BTreeMap<TableId, BTreeSet<Vec<u8>>>,
    epochs: [&Snapshot; 2],
) -> Result<Delta> {
    let (layout, mut delta) = (Layout::rows(relation), Delta::default());
    for key in &keys[&layout.table] {
        let shard = epochs[0].shards.of(key);
        let (old, new) =
            (epochs[0].get(shard, layout.table, key)?, epochs[1].get(shard, layout.table, key)?);
        let copies =
            |value: &Option<Vec<u8>>| value.as_ref().map_or(Ok(0), |value| layout.copies(value));
        if old == new {
            continue;
        }
        if layout.is_keyed() {
            old.inspect(|old| delta.push(shard, key, old, -1));
            new.inspect(|new| delta.push(shard, key, new, 1));
        } else {
            delta.push(shard, key, &[], copies(&new)? - copies(&old)?);
        }
    }
    Ok(delta)
}
