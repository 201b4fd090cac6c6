//! The catalog and the sources' progress, kept as ordinary state of shard 0.
//!
//! ```text
//! 0 | 0            ->  the next relation's id
//! 1 | relation id  ->  its definition and plan, as JSON
//! 2 | relation id  ->  a source's positions
//! 3 | relation id  ->  a new view's cursors, until it has caught up; or why a view stopped
//! 4 | relation id  ->  a plan's event time
//! ```

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use serde::Deserialize;
use weir_planner::catalog::{Catalog, Relation, RelationId};
use weir_storage::{Epoch, Error, FORMAT_VERSION, KeyRange, Result, Snapshot};

use crate::progress::EventTime;
use crate::worker::{REGISTRY, RegistryWrite};
use crate::{Backfill, Progress, Source};

const NEXT_ID: u8 = 0;
const RELATION: u8 = 1;
const SOURCE: u8 = 2;
const BACKFILL: u8 = 3;
const EVENT_TIME: u8 = 4;

/// The state tables below this number are Weir's own.
const FIRST_ID: u32 = 16;

pub struct Registry {
    pub catalog: Arc<Catalog>,
    pub progress: Progress,
    /// The open one.
    pub epoch: Epoch,
    next_id: u32,
    changed: BTreeSet<(u8, RelationId)>,
}

impl Registry {
    pub fn load(snapshot: &Snapshot) -> Result<Self> {
        let (mut catalog, mut progress, mut next_id) =
            (Catalog::default(), Progress::default(), FIRST_ID);
        let _ = snapshot.scan(0, REGISTRY, &KeyRange::all(), |key, value| {
            let value = Error::unless_current("the catalog", value)?;
            let &[kind, a, b, c, d] = key else {
                return Err(Error::Corrupt("the catalog has a stray key".to_owned()));
            };
            let id = RelationId(u32::from_be_bytes([a, b, c, d]));
            match kind {
                NEXT_ID => next_id = postcard::from_bytes(value)?,
                RELATION => catalog.insert(Arc::new(decode_relation(value)?)),
                SOURCE => drop(progress.sources.insert(id, postcard::from_bytes(value)?)),
                EVENT_TIME => drop(progress.times.insert(id, postcard::from_bytes(value)?)),
                _ => drop(progress.backfills.insert(id, postcard::from_bytes(value)?)),
            }
            Ok(ControlFlow::Continue(()))
        })?;
        for source in progress.sources.values_mut().filter(|source| !source.lost) {
            (source.stopped, source.paused_at) = (None, None);
        }
        Ok(Self {
            catalog: Arc::new(catalog),
            progress,
            epoch: snapshot.epoch + 1,
            next_id,
            changed: BTreeSet::new(),
        })
    }

    /// Gives a relation its id and its state tables.
    pub fn insert(&mut self, mut relation: Relation) -> Arc<Relation> {
        (relation.id, relation.created) = (RelationId(self.next_id), self.epoch);
        self.next_id += relation.tables;
        self.changed.insert((NEXT_ID, RelationId(0)));
        self.replace(relation)
    }

    pub fn replace(&mut self, relation: Relation) -> Arc<Relation> {
        self.changed.insert((RELATION, relation.id));
        let relation = Arc::new(relation);
        Arc::make_mut(&mut self.catalog).insert(relation.clone());
        relation
    }

    pub fn remove(&mut self, id: RelationId) {
        Arc::make_mut(&mut self.catalog).remove(id);
        self.progress.sources.remove(&id);
        self.progress.times.remove(&id);
        self.progress.stalls.remove(&id);
        self.changed.extend([(RELATION, id), (SOURCE, id), (EVENT_TIME, id)]);
        self.end_backfill(id);
    }

    /// A source's progress, to be changed. It starts at no position.
    pub fn source(&mut self, id: RelationId) -> &mut Source {
        self.changed.insert((SOURCE, id));
        self.progress.sources.entry(id).or_default()
    }

    /// A view's backfill, to be changed.
    pub fn backfill(&mut self, id: RelationId) -> &mut Backfill {
        self.changed.insert((BACKFILL, id));
        self.progress.backfills.entry(id).or_default()
    }

    /// A plan's event time, to be changed.
    pub fn time(&mut self, id: RelationId) -> &mut EventTime {
        self.changed.insert((EVENT_TIME, id));
        self.progress.times.entry(id).or_default()
    }

    pub fn end_backfill(&mut self, id: RelationId) {
        self.progress.backfills.remove(&id);
        self.changed.insert((BACKFILL, id));
    }

    pub fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    /// The writes that store what has changed.
    pub fn take_writes(&mut self) -> crate::operator::Result<Vec<RegistryWrite>> {
        let mut writes = Vec::new();
        for (kind, id) in std::mem::take(&mut self.changed) {
            let value = match kind {
                NEXT_ID => Some(postcard::to_stdvec(&self.next_id)?),
                RELATION => self.catalog.get(id).map(serde_json::to_vec).transpose()?,
                SOURCE => self.progress.sources.get(&id).map(postcard::to_stdvec).transpose()?,
                EVENT_TIME => self.progress.times.get(&id).map(postcard::to_stdvec).transpose()?,
                _ => self.progress.backfills.get(&id).map(postcard::to_stdvec).transpose()?,
            };
            let key = [&[kind][..], &id.0.to_be_bytes()].concat();
            writes.push((key, value.map(|value| [vec![FORMAT_VERSION], value].concat())));
        }
        Ok(writes)
    }
}

fn decode_relation(json: &[u8]) -> Result<Relation> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    // The binder has bounded the plan's depth.
    reader.disable_recursion_limit();
    Relation::deserialize(&mut reader)
        .map_err(|error| Error::Corrupt(format!("a relation's definition: {error}")))
}
