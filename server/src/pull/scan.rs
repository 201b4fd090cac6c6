//! Reads a table's or view's stored rows. A whole key costs one `get` in its shard, and a range
//! one seek in each shard.

use std::collections::BTreeMap;
use std::ops::{Bound, ControlFlow};
use std::sync::Arc;

use weir_dataflow::{BATCH_ROWS, Changes, Layout, RowDecoder, storage_error};

use weir_planner::expr::width;
use weir_planner::plan::KeySpan;
use weir_storage::{KeyRange, Shard, Snapshot};
use weir_types::Result;

use super::{Batches, from_fn};

/// A transaction's net changes to one table: each encoded key and value, with its weight.
pub type Uncommitted = BTreeMap<(Vec<u8>, Vec<u8>), i64>;

enum Step {
    Get(Vec<u8>),
    Range(Shard, KeyRange),
    /// The transaction's own rows in a range, from this one on.
    Own(KeyRange, Bound<(Vec<u8>, Vec<u8>)>),
}

pub struct Scan {
    snapshot: Snapshot,
    /// Last first.
    steps: Vec<Step>,
    rows: Collector,
}

struct Collector {
    layout: Layout,
    decoder: RowDecoder,
    own: Option<Arc<Uncommitted>>,
}

impl Collector {
    /// Takes a stored entry, less what the transaction has deleted of it.
    fn stored(&mut self, key: &[u8], value: &[u8]) -> weir_storage::Result<()> {
        let row = if self.layout.is_keyed() { value } else { &[] };
        let deleted = self
            .own
            .as_ref()
            .and_then(|own| own.get(&(key.to_vec(), row.to_vec())))
            .map_or(0, |weight| (*weight).min(0));
        match self.layout.copies(value)? + deleted {
            ..=0 => Ok(()),
            copies => self.decoder.push(key, row, copies),
        }
    }
}

impl Scan {
    /// With `spans`, it gives at least the rows whose keys lie in them.
    pub fn new(
        snapshot: Snapshot,
        layout: Layout,
        positions: &[usize],
        spans: Option<&[KeySpan]>,
        own: Option<Arc<Uncommitted>>,
    ) -> Self {
        let everywhere = |range: KeyRange| {
            snapshot
                .shards
                .all()
                .map(move |shard| Step::Range(shard, range.clone()))
                .collect::<Vec<_>>()
        };
        let of_span = |span| {
            if layout.is_point(span) {
                vec![Step::Get(layout.key_range(span).start)]
            } else {
                everywhere(layout.key_range(span))
            }
        };
        let mut steps = spans.map_or_else(
            || everywhere(KeyRange::all()),
            |spans| spans.iter().flat_map(of_span).collect(),
        );
        if own.is_some() {
            let ranges = match spans {
                Some(spans) => spans.iter().map(|span| layout.key_range(span)).collect(),
                None => vec![KeyRange::all()],
            };
            steps.extend(ranges.into_iter().map(|range| {
                let first = Bound::Included((range.start.clone(), Vec::new()));
                Step::Own(range, first)
            }));
        }
        steps.reverse();
        Self {
            snapshot,
            steps,
            rows: Collector { decoder: layout.decoder(positions), layout, own },
        }
    }

    /// Of a range of keys in one shard.
    pub(super) fn of_shard(
        snapshot: Snapshot,
        layout: Layout,
        positions: &[usize],
        (shard, range): (Shard, KeyRange),
    ) -> Self {
        let rows = Collector { decoder: layout.decoder(positions), layout, own: None };
        Self { snapshot, steps: vec![Step::Range(shard, range)], rows }
    }

    /// What is left of the range that it is in.
    pub(super) fn unread(mut self) -> Option<KeyRange> {
        match self.steps.pop()? {
            Step::Range(_, range) => Some(range),
            Step::Get(_) | Step::Own(..) => None,
        }
    }

    /// For spans that come from an index, which knows nothing of the transaction's own rows.
    pub fn with_all_own_rows(mut self) -> Self {
        self.steps.retain(|step| !matches!(step, Step::Own(..)));
        self.steps.insert(0, Step::Own(KeyRange::all(), Bound::Unbounded));
        self
    }

    /// The next rows, each with its number of copies.
    pub fn next(&mut self) -> Result<Option<Changes>> {
        while !self.rows.decoder.is_full()
            && let Some(step) = self.steps.pop()
        {
            let rest = self.take(step).map_err(storage_error)?;
            self.steps.extend(rest);
        }
        Ok(Some(self.rows.decoder.finish()).filter(|changes| !changes.is_empty()))
    }

    /// Returns what is left of the step, if the batch filled up first.
    fn take(&mut self, step: Step) -> weir_storage::Result<Option<Step>> {
        let (table, rows, mut rest) = (self.rows.layout.table, &mut self.rows, None);
        match step {
            Step::Get(key) => {
                let found = self.snapshot.get(self.snapshot.shards.of(&key), table, &key)?;
                found.map_or(Ok(()), |value| rows.stored(&key, &value))?;
            }
            Step::Range(shard, range) => {
                let _ = self.snapshot.scan(shard, table, &range, |key, value| {
                    rows.stored(key, value)?;
                    rest = rows.decoder.is_full().then(|| Step::Range(shard, range.after(key)));
                    Ok(if rest.is_some() {
                        ControlFlow::Break(())
                    } else {
                        ControlFlow::Continue(())
                    })
                })?;
            }
            Step::Own(range, after) => {
                let own =
                    rows.own.iter().flat_map(|own| own.range((after.clone(), Bound::Unbounded)));
                let own = own.take_while(|(row, _)| range.contains(&row.0));
                for (row @ (key, value), &copies) in own.filter(|change| *change.1 > 0) {
                    rows.decoder.push(key, value, copies)?;
                    if rows.decoder.is_full() {
                        return Ok(Some(Step::Own(range.clone(), Bound::Excluded(row.clone()))));
                    }
                }
            }
        }
        Ok(rest)
    }

    pub fn rows(mut self) -> Batches {
        repeated(move || self.next())
    }
}

/// Each row as often as it has copies.
pub fn repeated(mut next: impl FnMut() -> Result<Option<Changes>> + Send + 'static) -> Batches {
    let mut unfinished: Option<Changes> = None;
    from_fn(move || {
        let Some(mut changes) = unfinished.take().map_or_else(&mut next, |rest| Ok(Some(rest)))?
        else {
            return Ok(None);
        };
        if changes.weights.iter().all(|&copies| copies == 1) {
            return Ok(Some(changes.rows));
        }
        let (most, mut repeated) = (width::rows_per_batch(&changes.rows, BATCH_ROWS), Vec::new());
        for (row, copies) in (0..).zip(&mut changes.weights) {
            let now = (*copies as usize).min(most - repeated.len());
            repeated.extend(std::iter::repeat_n(row, now));
            *copies -= now as i64;
        }
        let rows = changes.take(repeated)?.rows;
        unfinished = changes.weights.iter().any(|&copies| copies > 0).then_some(changes);
        Ok(Some(rows))
    })
}
