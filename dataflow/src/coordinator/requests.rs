//! Writes and DDL: checks each against the catalog, and starts and stops relations.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use itertools::Itertools;
use weir_planner::catalog::{Kind, Relation, RelationId};
use weir_storage::log::Offset;
use weir_types::{SqlError, SqlState};

use super::time::Listening;
use super::{Coordinator, Reply};
use crate::cluster::message::Order;
use crate::operator::Result;
use crate::worker::Command;
use crate::{Request, clock};

impl Coordinator {
    pub(super) fn request(&mut self, request: Request, reply: Reply) -> Result<()> {
        let relations = match self.check(&request) {
            Ok(relations) => relations,
            Err(refusal) => {
                reply(Err(refusal));
                return Ok(());
            }
        };
        let relations = match request {
            Request::Create { relation, companions, from_end, topic_id, bounds } => {
                let made = self.create(*relation, topic_id, &bounds, from_end);
                for mut companion in companions {
                    companion.refer_to(made);
                    self.create(companion, None, &bounds, from_end);
                }
                self.defined.clone()
            }
            Request::Amend(pairs) => {
                pairs.into_iter().map(|(_, new)| self.registry.replace(new)).collect()
            }
            Request::Mend(id, remedy) => self.mend(id, remedy).map(|()| relations)?,
            Request::Flush => {
                self.listening.values_mut().for_each(Listening::hush);
                self.touched.extend(self.listening.keys());
                relations
            }
            Request::Drop { .. } => relations
                .iter()
                .try_for_each(|relation| self.remove(relation))
                .map(|()| relations)?,
            Request::Replace(pairs) => {
                let first = pairs.first().map_or(RelationId::NEW, |pair| pair.0.id);
                for (old, mut new) in pairs {
                    new.refer_to(first);
                    self.defined.push(self.registry.replace(Relation {
                        id: old.id,
                        created: old.created,
                        storage: old.storage,
                        rebuilt: old.rebuilt,
                        remade: old.remade,
                        ..new
                    }));
                }
                self.defined.clone()
            }
            Request::Swap { old, successor, history, writer } => {
                match self.swap([old, successor], history, writer.map(|writer| *writer))? {
                    Ok(swapped) => swapped,
                    Err(refusal) => {
                        reply(Err(refusal));
                        return Ok(());
                    }
                }
            }
            Request::Write { changes, .. } => {
                for (table, changes) in changes {
                    self.ration.add_shared(changes.len(), true, Instant::now());
                    self.touched.insert(table);
                    self.turn += 1;
                    self.crew.site.workers()?.send(self.turn, Command::Write(table, changes))?;
                }
                relations
            }
        };
        self.acknowledgements.push(Box::new(|| reply(Ok(relations))));
        self.pace.due_by(Instant::now());
        Ok(())
    }

    /// Checks a request against the catalog as it is now, which may not be the one that it was
    /// planned with. Returns what a `DROP` would remove.
    fn check(&self, request: &Request) -> weir_types::Result<Vec<Arc<Relation>>> {
        let catalog = &self.registry.catalog;
        let needed = match request {
            Request::Create { relation, companions, .. } => {
                let all = || [&**relation].into_iter().chain(companions);
                all().try_for_each(|new| catalog.admit(new))?;
                all().flat_map(|new| new.needs.clone()).collect()
            }
            Request::Replace(pairs) | Request::Amend(pairs) => {
                pairs.iter().flat_map(|(old, new)| [&new.needs[..], &[old.id]].concat()).collect()
            }
            Request::Flush => Vec::new(),
            Request::Mend(id, _) | Request::Swap { old: id, .. } => vec![*id],
            Request::Drop { ids, .. } => ids.clone(),
            Request::Write { changes, .. } => changes.iter().map(|write| write.0).dedup().collect(),
        };
        if needed.iter().any(|&id| id != RelationId::NEW && catalog.get(id).is_none()) {
            return Err(SqlError::new(
                SqlState::UNDEFINED_TABLE,
                "a relation that this statement uses has just been dropped",
            ));
        }
        match request {
            Request::Drop { ids, cascade } => return catalog.to_drop(ids, *cascade),
            Request::Replace(pairs) => catalog.check_replacements(pairs)?,
            Request::Write { checked, vetted, generation, .. } => {
                if generation.is_some_and(|it| it != self.crew.site.peers.roster.generation) {
                    let message = "the cluster's nodes have changed during the transaction";
                    return Err(SqlError::new(SqlState::SERIALIZATION_FAILURE, message)
                        .with_hint("Run the transaction again."));
                }
                vetted.check(catalog)?;
                let mut indexes = needed.iter().flat_map(|&table| catalog.indexes(table));
                if let Some((new, _)) = indexes
                    .find(|(relation, index)| index.unique && !checked.contains(&relation.id))
                {
                    let message =
                        format!("unique index \"{}\" was created during the transaction", new.name);
                    return Err(SqlError::new(SqlState::SERIALIZATION_FAILURE, message)
                        .with_hint("Run the transaction again."));
                }
            }
            Request::Amend(pairs) => {
                pairs.iter().try_for_each(|(old, new)| catalog.check_amendment(old, new))?
            }
            Request::Mend(id, remedy) => self.check_remedy(*id, remedy)?,
            Request::Create { .. } | Request::Swap { .. } | Request::Flush => {}
        }
        Ok(Vec::new())
    }

    fn create(
        &mut self,
        relation: Relation,
        topic_id: Option<u128>,
        bounds: &BTreeMap<String, Vec<Range<Offset>>>,
        from_end: bool,
    ) -> RelationId {
        let (relation, catalog) = (self.registry.insert(relation), self.registry.catalog.clone());
        let bounds_of = |relation: &Relation| {
            relation.topic().and_then(|topic| bounds.get(&topic.name)).into_iter().flatten()
        };
        match &relation.kind {
            Kind::Stream(topic) | Kind::TopicTable(topic) => {
                let source = self.registry.source(relation.id);
                source.floors = bounds_of(&relation).map(|bounds| bounds.start).collect();
                source.positions.clone_from(&source.floors);
                // Nothing reads a new stream yet, and each view will read it from the start by itself.
                if matches!(relation.kind, Kind::Stream(_)) && !topic.reading.pauses {
                    source.unread = bounds_of(&relation).cloned().collect();
                    source.positions = source.unread.iter().map(|unread| unread.end).collect();
                }
            }
            _ if relation.plan().is_some() => {
                let (mut cursors, sources) = (BTreeMap::new(), relation.record_inputs(&catalog));
                for stream in sources
                    .into_iter()
                    .filter(|source| !(from_end && matches!(source.kind, Kind::Stream(_))))
                {
                    let shared = &self.registry.progress.sources[&stream.id];
                    let starts = (0..)
                        .zip(bounds_of(stream))
                        .map(|(at, bounds)| (at, shared.start(at, bounds.start)));
                    let behind =
                        starts.filter(|&(partition, start)| start < shared.position(partition));
                    cursors
                        .extend(behind.map(|(partition, start)| ((stream.id, partition), start)));
                }
                self.registry.backfill(relation.id).cursors = cursors;
            }
            _ => {}
        }
        if let Some(topic_id) = topic_id {
            self.registry.source(relation.id).topic_id = topic_id;
        }
        self.defined.push_mut(relation).id
    }

    pub(super) fn install(&mut self, relation: &Arc<Relation>) -> Result<()> {
        if !relation.runs() {
            return Ok(());
        }
        self.detach(relation.id);
        let (halt, time) = (
            self.crew.site.halt_of(relation.id),
            self.registry.progress.times.get(&relation.id).cloned().unwrap_or_default(),
        );
        self.halts.insert(relation.id, halt);
        self.crew.broadcast(Order::Install(relation.clone(), time.clone()))?;
        for input in relation.inputs() {
            self.readers.entry(input).or_default().push(relation.id);
        }
        for source in relation.record_inputs(&self.registry.catalog) {
            self.record_readers.entry(source.id).or_default().push(relation.id);
        }
        if relation.keeps_time() {
            self.listening.insert(relation.id, Listening::new(clock(), time.watermark));
        }
        if relation.plan().is_none() && self.registry.progress.backfills.contains_key(&relation.id)
        {
            // Its query has been terminated, so its rows are all that they will be.
            self.registry.end_backfill(relation.id);
            self.pace.due_by(Instant::now());
        }
        if let Some(backfill) = self.registry.progress.backfills.get(&relation.id) {
            if let Some(why) = &backfill.stopped {
                self.crew.site.halt_everywhere(relation.id, why);
                return Ok(());
            }
            self.inherit_halt(relation);
            self.scanning.insert(relation.id);
            self.ration.note_new_backfill(Instant::now());
            self.pace.due_by(Instant::now());
        }
        self.wakes
            .extend((relation.follows_clock() || relation.is_ksql()).then_some((relation.id, 0)));
        self.start_feeds(relation.id)
    }

    /// Stops giving a relation's plan anything.
    fn detach(&mut self, id: RelationId) {
        self.end_feeds(|(source, view)| view.unwrap_or(source) == id);
        self.readers
            .values_mut()
            .chain(self.record_readers.values_mut())
            .for_each(|readers| readers.retain(|&reader| reader != id));
        self.scanning.remove(&id);
        self.deferring.remove(&id);
        self.wakes.remove(&id);
        self.listening.remove(&id);
    }

    pub(super) fn remove(&mut self, relation: &Relation) -> Result<()> {
        let id = relation.id;
        self.registry.remove(id);
        self.detach(id);
        self.end_feeds(|(source, _)| source == id);
        self.retried.remove(&id);
        self.halts.remove(&id);
        self.readers.remove(&id);
        self.record_readers.remove(&id);
        self.touched.remove(&id);
        self.crew.broadcast(Order::Drop(id))
    }
}
