//! `ON CONFLICT`: turns proposed rows into inserts and updates, as if one row at a time.
//!
//! It looks up the rows in the way at the transaction's epoch. If another writer has taken a value
//! since, claiming the keys finds that out, as it does any other conflict.

use std::collections::{HashMap, HashSet};
use std::ops::Bound;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use weir_dataflow::Layout;
use weir_planner::bind::{Arbiter, OnConflict};
use weir_planner::catalog::Relation;
use weir_planner::expr::Expr;
use weir_planner::plan::{KeySpan, Plan};
use weir_planner::stream::storage_key;
use weir_storage::row::Rows;
use weir_types::{Datum, Result, SqlError, SqlState, column};

use crate::pull::{Reading, Scan};
use crate::session::Session;

type Row = Vec<Datum>;
/// An arbiter's columns, canonical and encoded.
type Value = Vec<u8>;

/// What a statement has done so far.
#[derive(Default)]
pub struct Touched {
    /// The values of its new rows, each with the number of its arbiter.
    written: HashSet<(usize, Value)>,
    /// The values of the rows that it has replaced.
    vacated: HashSet<Value>,
}

/// What some rows have in an arbiter's columns.
struct Values {
    canonical: RecordBatch,
    /// `None` where one is NULL, which conflicts with nothing.
    encoded: Vec<Option<Value>>,
}

impl Values {
    fn new(table: &Relation, arbiter: &Arbiter, rows: &RecordBatch) -> Result<Self> {
        let exprs = storage_key(&table.types(), Some(arbiter.columns.as_slice()));
        let (columns, count) = (Expr::eval_all(&exprs, rows)?, rows.num_rows());
        let bytes = Rows::encode(&columns, count);
        let is_whole = |row: usize| columns.iter().all(|column| column.is_valid(row));
        let encoded =
            (0..count).map(|row| is_whole(row).then(|| bytes.get(row).to_vec())).collect();
        Ok(Self { canonical: column::batch(columns, count), encoded })
    }
}

fn starting_with(prefix: Row) -> KeySpan {
    KeySpan { prefix, lower: Bound::Unbounded, upper: Bound::Unbounded }
}

impl Session {
    /// The rows to remove, and those to add in the order that they were proposed.
    pub(super) async fn upsert(
        &mut self,
        conflict: &OnConflict,
        touched: &mut Touched,
        reading: &Reading,
        table: &Relation,
        proposed: &RecordBatch,
    ) -> Result<[RecordBatch; 2]> {
        let rows = match conflict {
            OnConflict::Nothing(arbiters) => {
                [Vec::new(), self.do_nothing(arbiters, touched, reading, table, proposed).await?]
            }
            OnConflict::Update(arbiter, plan) => {
                self.do_update(arbiter, plan, touched, reading, table, proposed).await?
            }
        };
        let types = table.types();
        Ok(rows.map(|rows| column::batch_of_rows(&types, &rows)))
    }

    async fn do_nothing(
        &mut self,
        arbiters: &[Arbiter],
        touched: &mut Touched,
        reading: &Reading,
        table: &Relation,
        proposed: &RecordBatch,
    ) -> Result<Vec<Row>> {
        let (mut values, mut holders) = (Vec::new(), Vec::new());
        for arbiter in arbiters {
            let wanted = Values::new(table, arbiter, proposed)?;
            holders.push(self.holders(reading, table, arbiter, &wanted).await?);
            values.push(wanted.encoded);
        }
        let mut new = Vec::new();
        for row in 0..proposed.num_rows() {
            let own: Vec<(usize, Value)> = values
                .iter_mut()
                .enumerate()
                .filter_map(|(at, values)| Some((at, values[row].take()?)))
                .collect();
            if !own
                .iter()
                .any(|it| holders[it.0].contains_key(&it.1) || touched.written.contains(it))
            {
                touched.written.extend(own);
                new.push(column::row(proposed, row));
            }
        }
        Ok(new)
    }

    async fn do_update(
        &mut self,
        arbiter: &Arbiter,
        plan: &Plan,
        touched: &mut Touched,
        reading: &Reading,
        table: &Relation,
        proposed: &RecordBatch,
    ) -> Result<[Vec<Row>; 2]> {
        let values = Values::new(table, arbiter, proposed)?;
        let mut holders = self.holders(reading, table, arbiter, &values).await?;
        holders.retain(|value, _| !touched.vacated.contains(value));
        let (mut pairs, mut paired) = (Vec::<Row>::new(), Vec::new());
        for (row, value) in values.encoded.iter().enumerate() {
            if let Some(holder) = value.as_ref().and_then(|value| holders.get(value)) {
                pairs.push([holder.clone(), column::row(proposed, row)].concat());
                paired.push(row);
            }
        }
        // By proposed row: what its holder becomes, and the value that it then has.
        let mut updates = HashMap::new();
        if !pairs.is_empty() {
            let pairs = column::batch_of_rows(&[table.types(), table.types()].concat(), &pairs);
            let mut batches = self.pull(&reading.given(vec![pairs]), plan.clone())?;
            while let Some(batch) = self.link.wait(batches.try_next()).await? {
                let values = Values::new(table, arbiter, &batch)?.encoded;
                for (at, value) in values.into_iter().enumerate() {
                    let mut row = column::row(&batch, at);
                    let pair = row.pop().and_then(|number| number.as_int());
                    let pair = pair.ok_or_else(|| SqlError::internal("a row has no number"))?;
                    updates.insert(paired[pair as usize], (row, value));
                }
            }
        }
        let (mut old, mut new) = (Vec::<Row>::new(), Vec::new());
        for (at, value) in values.encoded.into_iter().enumerate() {
            let (row, value) = match value {
                Some(value) if touched.written.contains(&(0, value.clone())) => {
                    return Err(hit_twice());
                }
                Some(value) if holders.contains_key(&value) => {
                    let Some(update) = updates.remove(&at) else { continue };
                    old.extend(holders.remove(&value));
                    touched.vacated.insert(value);
                    update
                }
                free => (column::row(proposed, at), free),
            };
            touched.written.extend(value.map(|value| (0, value)));
            new.push(row);
        }
        Ok([old, new])
    }

    /// The rows that had any of these values when the statement began.
    async fn holders(
        &mut self,
        reading: &Reading,
        table: &Relation,
        arbiter: &Arbiter,
        values: &Values,
    ) -> Result<HashMap<Value, Row>> {
        let mut wanted = HashMap::<&Value, usize>::new();
        for (row, value) in values.encoded.iter().enumerate() {
            wanted.extend(value.as_ref().map(|value| (value, row)));
        }
        let spans: Vec<_> = wanted
            .values()
            .map(|&row| starting_with(column::row(&values.canonical, row)))
            .collect();
        let own = reading.uncommitted.get(&table.id);
        let spans = match &arbiter.index {
            None => Some(spans),
            Some(index) if reading.at.progress.backfills.contains_key(&index.id) => None,
            Some(index) => {
                Some(self.by_index(reading, table, index, arbiter.columns.len(), &spans).await?)
            }
        };
        let (layout, snapshot) = (Layout::rows(table), reading.at.snapshot.clone());
        let (all, mut holders) = (layout.all_columns(), HashMap::new());
        let scan = Scan::new(snapshot, layout, &all, spans.as_deref(), own.cloned());
        let mut batches =
            if arbiter.index.is_some() { scan.with_all_own_rows() } else { scan }.rows();
        while let Some(batch) = self.link.wait(batches.try_next()).await? {
            let found = Values::new(table, arbiter, &batch)?.encoded;
            for (row, value) in found.into_iter().enumerate() {
                if let Some(value) = value.filter(|value| wanted.contains_key(value)) {
                    holders.insert(value, column::row(&batch, row));
                }
            }
        }
        Ok(holders)
    }

    /// Where a table keeps the rows that lie within some spans of an index. The index itself may
    /// lack their last columns, and knows nothing of the transaction's writes.
    async fn by_index(
        &mut self,
        reading: &Reading,
        table: &Relation,
        index: &Relation,
        leading: usize,
        spans: &[KeySpan],
    ) -> Result<Vec<KeySpan>> {
        let original = table.columns.len() - table.added.len();
        let key: Vec<usize> = table.key.clone().unwrap_or_else(|| (0..original).collect());
        let positions: Vec<_> = key.iter().map(|at| at + leading).collect();
        let (layout, snapshot) = (Layout::rows(index), reading.at.snapshot.clone());
        let mut batches = Scan::new(snapshot, layout, &positions, Some(spans), None).rows();
        let mut found = Vec::new();
        while let Some(batch) = self.link.wait(batches.try_next()).await? {
            for row in 0..batch.num_rows() {
                let mut prefix = column::row(&batch, row);
                for (value, &at) in prefix.iter_mut().zip(table.key.iter().flatten()) {
                    *value = value.canonical(&table.columns[at].ty);
                }
                found.push(starting_with(prefix));
            }
        }
        Ok(found)
    }
}

fn hit_twice() -> SqlError {
    let message = "ON CONFLICT DO UPDATE command cannot affect row a second time";
    SqlError::new(SqlState::CARDINALITY_VIOLATION, message)
        .with_hint("Propose each value of the conflict target only once in a statement.")
}
