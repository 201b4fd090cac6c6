//! What a person can do about a source: retry its bad records, or move it past what stopped it.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use weir_planner::catalog::RelationId;
use weir_storage::Epoch;
use weir_storage::log::{Fetched, Offset};
use weir_types::{SqlError, SqlState};

use super::Coordinator;
use crate::cluster::message::{Cargo, Parcel};
use crate::operator::Result;
use crate::worker::Pass;

#[derive(Serialize, Deserialize)]
pub enum Remedy {
    /// Keeps its positions still, until it is released or retried.
    Hold,
    Release,
    Retry {
        /// The epoch whose errors these are.
        listed_at: Epoch,
        /// Where the source must still be.
        positions: Option<Vec<Offset>>,
        records: Vec<Retry>,
    },
    Resume(Resumption),
}

/// Kept records that the same relations have skipped.
#[derive(Serialize, Deserialize)]
pub struct Retry {
    pub records: Fetched,
    pub skipped_by: Vec<RelationId>,
    /// Later records have replaced them, so no one is to take them.
    pub obsolete: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Resumption {
    /// From where it stopped.
    Again,
    /// Past the bad record that it is paused at.
    Skipping,
    /// From these offsets, in the partitions where it hasn't got further.
    From { topic_id: u128, positions: Vec<Offset> },
}

impl Coordinator {
    pub(super) fn check_remedy(&self, id: RelationId, remedy: &Remedy) -> weir_types::Result<()> {
        let source = &self.registry.progress.sources[&id];
        let refusal = |message: &str, hint: &str| {
            Err(SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message).with_hint(hint))
        };
        match remedy {
            Remedy::Retry { listed_at, positions, .. }
                if self.retried.get(&id).is_some_and(|retried| retried > listed_at)
                    || positions.as_ref().is_some_and(|still| *still != source.positions) =>
            {
                let message = "another statement is retrying or changing the same source";
                Err(SqlError::new(SqlState::SERIALIZATION_FAILURE, message)
                    .with_hint("Run the statement again."))
            }
            Remedy::Resume(Resumption::From { .. }) if source.stopped.is_none() => {
                refusal("the source has not stopped", "Only one that has can be moved.")
            }
            Remedy::Resume(Resumption::Skipping) if source.paused_at.is_none() => refusal(
                "the source is not paused at a bad record",
                "weir.sources shows its status.",
            ),
            _ => Ok(()),
        }
    }

    pub(super) fn mend(&mut self, id: RelationId, remedy: Remedy) -> Result<()> {
        match remedy {
            Remedy::Hold => {
                self.end_feeds(|feed| feed == (id, None));
                return Ok(());
            }
            Remedy::Release => {}
            Remedy::Retry { records, .. } => {
                self.retried.insert(id, self.registry.epoch);
                records.into_iter().try_for_each(|retry| self.retry(id, retry))?;
            }
            Remedy::Resume(resumption) => self.resume(id, resumption),
        }
        self.start_feeds(id)
    }

    fn retry(&mut self, source: RelationId, retry: Retry) -> Result<()> {
        let Retry { records, skipped_by: mut clears, obsolete } = retry;
        let readers = self.record_readers.get(&source).into_iter().flatten();
        let readers = readers.filter_map(|&id| self.registry.catalog.get(id)).collect_vec();
        // A paused plan gets them from a later retry.
        let is_paused = |id| readers.iter().any(|view| view.paused && view.storage() == id);
        clears.retain(|&id| obsolete || !is_paused(id));
        let takers = readers.iter().filter(|view| !obsolete && clears.contains(&view.storage()));
        let views = takers.map(|view| view.id).collect_vec();
        let shared = !obsolete && clears.contains(&source);
        let topic = self.registry.catalog.get(source).and_then(|source| source.topic());
        let schema = Box::new(topic.ok_or("a source has a topic")?.schema.clone());
        self.dispatch(
            source,
            Parcel::new(records, Cargo::Here),
            views,
            shared,
            Pass::Retrying { clears, schema },
        )
    }

    fn resume(&mut self, id: RelationId, resumption: Resumption) {
        let source = self.registry.source(id);
        let paused_at = source.paused_at.take();
        (source.stopped, source.lost) = (None, false);
        let (topic_id, positions) = match resumption {
            Resumption::Again => return,
            Resumption::Skipping => return source.tolerated.extend(paused_at),
            Resumption::From { topic_id, positions } => (topic_id, positions),
        };
        let recreated = std::mem::replace(&mut source.topic_id, topic_id) != topic_id;
        if recreated {
            (source.positions, source.floors, source.tolerated, source.unread) = Default::default();
        }
        for offsets in [&mut source.positions, &mut source.floors] {
            offsets.resize(offsets.len().max(positions.len()), 0);
        }
        let moved = (0..).zip(positions).filter(|&(at, to)| recreated || to > source.position(at));
        let moved = moved.collect_vec();
        for &(partition, to) in &moved {
            (source.positions[partition as usize], source.floors[partition as usize]) = (to, to);
        }
        // A plan that was behind has lost the same records.
        let is_lost = |place: &(RelationId, u32)| {
            place.0 == id && (recreated || moved.iter().any(|moved| moved.0 == place.1))
        };
        for view in self.record_readers.get(&id).cloned().unwrap_or_default() {
            if self
                .registry
                .progress
                .backfills
                .get(&view)
                .is_some_and(|it| it.cursors.keys().any(is_lost))
            {
                self.registry.backfill(view).cursors.retain(|place, _| !is_lost(place));
                self.touched.insert(view);
            }
        }
    }
}
