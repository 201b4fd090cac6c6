//! A table to records: one for each key that an epoch changes. Nothing is kept between epochs.
//!
//! Rows stay in their batches. Netting only changes their weights, and looks only at the rows of
//! keys that have several changes.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array};
use arrow::compute::kernels::zip::zip;
use hashbrown::HashMap;
use weir_planner::expr::Expr;
use weir_storage::State;
use weir_storage::row::{Encoder, Rows};
use weir_types::{Type, column};

use super::{Emitter, numbers, padding};
use crate::Changes;
use crate::changes::take_rows;
use crate::gathered::Gathered;
use crate::operator::{Operator, Output, Result, Time, beside};

pub struct Changelog {
    pub key: Vec<Expr>,
    pub before: bool,
    pub time: Option<Expr>,
    pub expires: Option<Expr>,
    pub types: Vec<Type>,
    pub arrived: Gathered,
}

/// A row of one of the epoch's batches. Links are indexes among all of them.
struct Change {
    batch: u32,
    row: u32,
    weight: i64,
    /// The last change before it to the same key, until they are netted.
    earlier: Option<u32>,
    /// The retraction with which it makes an update.
    replaces: Option<u32>,
}

impl Change {
    fn write(&self, encoders: &[Encoder], out: &mut Vec<u8>) {
        encoders[self.batch as usize].write(self.row as usize, out);
    }
}

/// Leaves a weight only on the changes that make a record.
fn net(changes: &mut [Change], encoders: &[Encoder]) {
    let (mut bytes, mut same_key) = (Vec::new(), Vec::new());
    for last in (0..changes.len()).rev() {
        if changes[last].earlier.is_none() {
            continue;
        }
        bytes.clear();
        same_key.clear();
        let mut next = Some(last);
        while let Some(at) = next {
            let start = bytes.len();
            changes[at].write(encoders, &mut bytes);
            same_key.push((at, start, bytes.len()));
            next = changes[at].earlier.take().map(|at| at as usize);
        }
        let row = |&(_, start, end): &(usize, usize, usize)| &bytes[start..end];
        same_key.sort_unstable_by_key(row);
        for equal in same_key.chunk_by(|a, b| row(a) == row(b)) {
            let total: i64 =
                equal.iter().map(|place| std::mem::take(&mut changes[place.0].weight)).sum();
            changes[equal[0].0].weight = total;
        }
        same_key.retain(|place| changes[place.0].weight != 0);
        if let [(a, ..), (b, ..)] = same_key[..] {
            let (old, new) = if changes[a].weight < 0 { (a, b) } else { (b, a) };
            if (changes[old].weight, changes[new].weight) == (-1, 1) {
                changes[old].weight = 0;
                changes[new].replaces = Some(old as u32);
            }
        }
    }
}

impl Changelog {
    /// Every row of the batches, linked to the others of its key.
    fn link(&self, batches: &[Changes]) -> Result<Vec<Change>> {
        let mut keys = Vec::new();
        for batch in batches {
            keys.push(Rows::encode(&Expr::eval_all(&self.key, &batch.rows)?, batch.len()));
        }
        let count: usize = batches.iter().map(Changes::len).sum();
        let mut last = HashMap::<&[u8], u32>::with_capacity(count);
        let mut changes = Vec::with_capacity(count);
        for (batch, (rows, keys)) in (0..).zip(batches.iter().zip(&keys)) {
            for (row, (key, &weight)) in (0..).zip(keys.iter().zip(&rows.weights)) {
                let earlier = last.insert(key, u32::try_from(changes.len())?);
                changes.push(Change { batch, row, weight, earlier, replaces: None });
            }
        }
        Ok(changes)
    }

    /// Some rows of a batch, each with whether it is deleted.
    fn records(&self, batch: &Changes, kept: &[&Change], time: Time) -> Result<Changes> {
        let rows = take_rows(&batch.rows, kept.iter().map(|change| change.row).collect())?;
        let deleted: Vec<_> = kept.iter().map(|change| change.weight < 0).collect();
        let (mut columns, deleted) = (rows.columns().to_vec(), BooleanArray::from(deleted));
        if let Some((at, latest)) = self.time.as_ref().and_then(Expr::as_column).zip(time.latest) {
            let latest: ArrayRef = Arc::new(Int64Array::from_value(latest, kept.len()));
            columns[at] = zip(&deleted, &latest, &columns[at])?;
        }
        columns.push(Arc::new(deleted));
        let weights = kept.iter().map(|change| change.weight.abs()).collect();
        Ok(Changes { rows: column::batch(columns, kept.len()), weights })
    }

    /// Adds to each record whether its key is new, and then its old row.
    fn with_old_rows<'a>(
        &self,
        records: &Changes,
        old: impl Iterator<Item = Option<&'a Change>>,
        encoders: &[Encoder],
    ) -> Result<Vec<Changes>> {
        let (mut emitter, nothing) = (Emitter::<0>::new(&self.types), padding(&self.types));
        let (mut is_new, mut row) = (Vec::new(), Vec::new());
        for old in old {
            row.clear();
            match old {
                Some(old) => old.write(encoders, &mut row),
                None => row.extend_from_slice(&nothing),
            }
            emitter.push(&[&row[..]], [], 1)?;
            is_new.push(old.is_none());
        }
        let is_new = column::batch(vec![Arc::new(BooleanArray::from(is_new))], records.len());
        let (flagged, mut start) = (beside(&records.rows, &is_new), 0);
        let complete = |old: Changes| {
            let rows = beside(&flagged.slice(start, old.len()), &old.rows);
            let weights = records.weights[start..][..old.len()].to_vec();
            start += old.len();
            Changes { rows, weights }
        };
        Ok(emitter.finish().into_iter().map(complete).collect())
    }

    fn without_expiries(&self, records: Changes, time: Time) -> Result<Changes> {
        let Some(expires) = &self.expires else { return Ok(records) };
        let is_news = |(expires, deleted): (i64, bool)| Some(!deleted || expires > time.expired);
        let wanted: BooleanArray = numbers(expires, &records.rows)?
            .into_iter()
            .zip(records.rows.column(self.types.len()).as_boolean().values())
            .map(is_news)
            .collect();
        Ok(records.filter(&wanted)?)
    }
}

impl Operator for Changelog {
    fn apply(&mut self, _: usize, changes: Changes, _: &State, _: &mut Output) -> Result<()> {
        self.arrived.push(changes);
        Ok(())
    }

    fn end_epoch(&mut self, time: Time, _: &State, out: &mut Output) -> Result<()> {
        let batches = self.arrived.take();
        let encoders: Vec<_> =
            batches.iter().map(|batch| Encoder::new(batch.rows.columns())).collect();
        let mut changes = self.link(&batches)?;
        net(&mut changes, &encoders);
        for same_batch in changes.chunk_by(|a, b| a.batch == b.batch) {
            let kept: Vec<_> = same_batch.iter().filter(|change| change.weight != 0).collect();
            if kept.is_empty() {
                continue;
            }
            let records = self.records(&batches[same_batch[0].batch as usize], &kept, time)?;
            let old = kept.iter().map(|&change| {
                let replaced = change.replaces.map(|at| &changes[at as usize]);
                replaced.or((change.weight < 0).then_some(change))
            });
            let parts = match self.before {
                true => self.with_old_rows(&records, old, &encoders)?,
                false => vec![records],
            };
            for records in parts {
                out.push(self.without_expiries(records, time)?);
            }
        }
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.arrived.bytes()
    }
}
