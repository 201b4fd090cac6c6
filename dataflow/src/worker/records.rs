//! Decodes a source's records once, for its own rows and for all the plans that read them.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array};
use arrow::datatypes::Int64Type;
use serde::{Deserialize, Serialize};
use weir_connectors::format::{Decoded, Failure};
use weir_planner::catalog::{Kind, Pseudo, RelationId};
use weir_storage::log::{Fetched, Offset};
use weir_types::record::RecordSchema;
use weir_types::{Datum, column};

use super::Worker;
use super::installed::{Installed, Scan};
use crate::Changes;
use crate::ledger::{ERROR_TYPES, KeptRecord, Note};
use crate::operator::{Result, Unchanged};

const TIME: usize = Pseudo::Time.position();
const CLOCK: usize = Pseudo::Clock.position();
const ARRIVAL: usize = Pseudo::Arrival.position();

#[derive(Serialize, Deserialize)]
pub struct Records<T = Fetched> {
    pub source: RelationId,
    pub fetched: T,
    /// The first one's place in the order of arrival.
    pub arrival: i64,
    /// The plans that take them.
    pub views: Vec<RelationId>,
    /// They come from the shared feed, so the source itself takes them too.
    pub shared: bool,
    pub pass: Pass,
}

impl<T> Records<T> {
    pub fn map(self, unload: impl FnOnce(T) -> Fetched) -> Records {
        let Self { source, fetched, arrival, views, shared, pass } = self;
        Records { source, fetched: unload(fetched), arrival, views, shared, pass }
    }
}

/// How a batch bears on `weir.errors`.
#[derive(Serialize, Deserialize)]
pub enum Pass {
    /// No one has read these offsets before, so their errors add to the count.
    Reading { fresh: Range<Offset> },
    /// They are listed, and those that are now good no longer are for these relations.
    Retrying { clears: Vec<RelationId>, schema: Box<RecordSchema> },
}

impl Worker<'_> {
    pub(super) fn decode(
        &mut self,
        Records { source, fetched, arrival, views, shared, pass }: Records,
    ) -> Result<()> {
        let scans = views
            .iter()
            .flat_map(|view| &self.relations[view].scans)
            .filter(|scan| scan.records && scan.source == source);
        let mut read: BTreeSet<_> = scans.flat_map(|scan| scan.positions.iter().copied()).collect();
        let takers: Vec<_> =
            views.iter().map(|view| self.relations[view].relation.storage()).collect();
        let Installed { relation, decoder: Some(decoder), dataflow, .. } = self.get(source) else {
            return Ok(());
        };
        let (Some(topic), width) = (relation.topic(), relation.columns.len()) else {
            return Ok(());
        };
        let fills_table = shared && matches!(relation.kind, Kind::TopicTable(_));
        read.extend((0..width).filter(|_| fills_table));
        read.extend(read.contains(&CLOCK).then_some(TIME));
        let wanted: Vec<_> = read.range(..CLOCK).map(|&position| topic.column(position)).collect();
        let Decoded { rows, tombstones, failures, unchanged } = decoder.decode(&fetched, &wanted);
        if !failures.is_empty() || matches!(pass, Pass::Retrying { .. }) {
            let readers = takers.into_iter().chain(fills_table.then_some(source)).collect();
            dataflow.bad_records.send(errors(&fetched, failures, &pass, readers)?);
        }
        let (count, mut columns) = (rows.num_rows(), rows.columns().to_vec());
        if fills_table {
            let weights = tombstones.iter().map(|&deletes| if deletes { -1 } else { 1 }).collect();
            let mut columns = columns[..width].to_vec();
            if topic.has_partial_rows() {
                columns.push(Unchanged::marks(&unchanged, count)?);
            }
            dataflow.inputs[0].send(Changes { rows: column::batch(columns, count), weights });
        }

        let positions: Vec<_> = read.into_iter().collect();
        let [time, clock, arrivals] =
            [TIME, CLOCK, ARRIVAL].map(|position| positions.binary_search(&position).ok());
        let times = time.map(|at| columns[at].as_primitive::<Int64Type>().clone());
        // Each plan has clocks of its own, so the times only hold their place.
        columns.extend(clock.and(time).map(|at| columns[at].clone()));
        columns.extend(
            arrivals.map(|_| {
                Arc::new(Int64Array::from_iter_values((arrival..).take(count))) as ArrayRef
            }),
        );
        let has_value = tombstones
            .contains(&true)
            .then(|| tombstones.iter().map(|deletes| Some(!deletes)).collect::<BooleanArray>());
        for id in views {
            let view = self.get(id);
            view.latest = view.latest.max(times.as_ref().and_then(arrow::compute::max));
            if let Some((times, at)) =
                times.as_ref().zip(clock).filter(|_| view.relation.keeps_time())
            {
                let clock = view.clocks.entry((source, fetched.partition)).or_insert(i64::MIN);
                let advance = |&time: &i64| {
                    *clock = time.max(*clock);
                    *clock
                };
                columns[at] =
                    Arc::new(Int64Array::from_iter_values(times.values().iter().map(advance)));
            }
            let all = Changes::inserts(column::batch(columns.clone(), count));
            let reads = |scan: &Scan| scan.records && scan.source == source;
            let Some(has_value) = &has_value else {
                view.feed(reads, &all, &positions);
                continue;
            };
            let takes_all = |scan: &Scan| scan.positions.contains(&Pseudo::Deleted.position());
            view.feed(|scan| reads(scan) && takes_all(scan), &all, &positions);
            view.feed(
                |scan| reads(scan) && !takes_all(scan),
                &all.filter(has_value).expect("a flag for each row"),
                &positions,
            );
        }
        Ok(())
    }
}

/// What the ledger must learn of a batch.
fn errors(
    records: &Fetched,
    failures: Vec<Failure>,
    pass: &Pass,
    readers: Vec<RelationId>,
) -> Result<Changes> {
    let (mut failures, mut rows, mut weights) =
        (failures.into_iter().peekable(), Vec::new(), Vec::new());
    for message in records.iter() {
        let place = (records.partition, message.offset);
        match (failures.next_if(|bad| bad.offset == message.offset), pass) {
            (Some(bad), _) => {
                let note = Note::Skipped { record: KeptRecord::of(message), by: readers.clone() };
                rows.push(note.row(place, bad.error.into(), bad.payload.into())?);
                let is_fresh =
                    matches!(pass, Pass::Reading { fresh } if fresh.contains(&bad.offset));
                weights.push(i64::from(is_fresh));
            }
            (None, Pass::Retrying { clears, .. }) => {
                rows.push(Note::Taken { by: clears.clone() }.row(
                    place,
                    Datum::Null,
                    Datum::Null,
                )?);
                weights.push(0);
            }
            (None, Pass::Reading { .. }) => {}
        }
    }
    Ok(Changes { rows: column::batch_of_rows(&ERROR_TYPES, &rows), weights })
}
