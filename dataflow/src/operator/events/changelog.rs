//! A table to records: one for each key that an epoch changes. Nothing is kept between epochs.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array};
use arrow::compute::cast;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::DataType;
use itertools::Itertools;
use weir_planner::expr::Expr;
use weir_storage::State;
use weir_storage::row::{Encoder, Rows};
use weir_types::{Type, column};

use super::{Emitter, numbers, padding};
use crate::Changes;
use crate::operator::{Operator, Output, Result, Time};

pub struct Changelog {
    pub key: Vec<Expr>,
    pub before: bool,
    pub time: Option<Expr>,
    pub expires: Option<Expr>,
    pub types: Vec<Type>,
    /// Each change's key and then its row; and its weight.
    pub changes: (Rows, Vec<i64>),
}

impl Changelog {
    /// Puts an emitted batch's columns in order, and applies the rules for deletions.
    fn finish(&self, emitted: Changes, time: Time) -> Result<Changes> {
        let (mut columns, width) = (emitted.rows.columns().to_vec(), self.types.len());
        let flags = columns.split_off(columns.len() - 2);
        let flags: Vec<_> =
            flags.iter().map(|flag| cast(flag, &DataType::Boolean)).try_collect()?;
        let deleted = flags[0].as_boolean();
        if let Some((at, latest)) = self.time.as_ref().and_then(Expr::as_column).zip(time.latest) {
            let latest: ArrayRef = Arc::new(Int64Array::from_value(latest, emitted.len()));
            columns[at] = zip(deleted, &latest, &columns[at])?;
        }
        columns.splice(width..width, flags.iter().take(1 + usize::from(self.before)).cloned());
        let records =
            Changes { rows: column::batch(columns, emitted.len()), weights: emitted.weights };
        let Some(expires) = &self.expires else { return Ok(records) };
        let is_news = |(expires, deleted): (i64, bool)| Some(!deleted || expires > time.expired);
        let wanted: BooleanArray = numbers(expires, &records.rows)?
            .into_iter()
            .zip(deleted.values())
            .map(is_news)
            .collect();
        Ok(records.filter(&wanted)?)
    }
}

impl Operator for Changelog {
    fn apply(&mut self, _: usize, changes: Changes, _: &State, _: &mut Output) -> Result<()> {
        let keys = Expr::eval_all(&self.key, &changes.rows)?;
        let encoders = [Encoder::new(&keys), Encoder::new(changes.rows.columns())];
        for row in 0..changes.len() {
            encoders
                .iter()
                .for_each(|encoder| self.changes.0.push_with(|out| encoder.write(row, out)));
        }
        self.changes.1.extend(changes.weights);
        Ok(())
    }

    fn end_epoch(&mut self, time: Time, _: &State, out: &mut Output) -> Result<()> {
        let (parts, weights) = std::mem::take(&mut self.changes);
        let mut changes: Vec<_> = parts.iter().tuples::<(_, _)>().zip(weights).collect();
        changes.sort_unstable();
        let netted = changes
            .into_iter()
            .coalesce(|a, b| if a.0 == b.0 { Ok((a.0, a.1 + b.1)) } else { Err((a, b)) });
        let netted: Vec<_> = netted.filter(|change| change.1 != 0).collect();
        let (images, nothing) = (1 + usize::from(self.before), padding(&self.types));
        let mut emitter = Emitter::new(self.types.iter().cycle().take(images * self.types.len()));
        let mut emit = |row: &[u8], old: Option<&[u8]>, deleted: bool, copies: i64| {
            emitter.push(
                &[row, old.unwrap_or(&nothing)][..images],
                [deleted.into(), old.is_none().into()],
                copies,
            )
        };
        for same_key in netted.chunk_by(|a, b| a.0.0 == b.0.0) {
            match *same_key {
                [((_, old), -1), ((_, new), 1)] | [((_, new), 1), ((_, old), -1)] => {
                    emit(new, Some(old), false, 1)?
                }
                _ => same_key.iter().try_for_each(|&((_, row), weight)| {
                    emit(row, (weight < 0).then_some(row), weight < 0, weight.abs())
                })?,
            }
        }
        for emitted in emitter.finish() {
            out.push(self.finish(emitted, time)?);
        }
        Ok(())
    }
}
