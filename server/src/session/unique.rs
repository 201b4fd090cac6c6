//! Unique indexes. A writer holds each value that it adds or removes, as it holds a row's key, so
//! what the latest epoch's index says of that value stays true until it commits.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use futures::TryStreamExt;
use itertools::Itertools;
use weir_dataflow::{Committed, Layout, storage_error};
use weir_planner::bind::Parameters;
use weir_planner::catalog::{Index, Relation, RelationId};
use weir_planner::expr::Expr;
use weir_planner::stream::storage_key;
use weir_storage::KeyRange;
use weir_storage::row::Rows;
use weir_types::{Field, Result, SqlError, SqlState, Zone, column, text};

use super::Session;
use crate::pull::{Reading, Uncommitted, check_populated};

/// How many rows a statement or a transaction adds to each encoded value of an index.
pub type Gains = BTreeMap<Vec<u8>, i64>;

/// `(a, b)=(1, 2)`, of a batch's first row.
pub fn show_key(fields: &[Field], rows: &RecordBatch, zone: Zone) -> String {
    let values = column::row(rows, 0)
        .into_iter()
        .zip(fields)
        .map(|(value, field)| text::to_string(&value, &field.ty, zone))
        .join(", ");
    format!("({})=({values})", fields.iter().map(|field| &field.name).join(", "))
}

pub fn violation(constraint: &str, key: &str) -> SqlError {
    let message = format!("duplicate key value violates unique constraint \"{constraint}\"");
    SqlError::new(SqlState::UNIQUE_VIOLATION, message)
        .with_detail(format!("Key {key} already exists."))
        .with_constraint(constraint)
}

/// What one statement does to one unique index.
pub struct Entries {
    pub index: Arc<Relation>,
    pub gains: Gains,
}

impl Entries {
    fn new(
        table: &Relation,
        rows: &Uncommitted,
        relation: &Arc<Relation>,
        index: &Index,
    ) -> Result<Self> {
        let types: Vec<_> = index.columns.iter().map(|&at| table.columns[at].ty.clone()).collect();
        let canonical = storage_key(&types, Some(&(0..types.len()).collect::<Vec<_>>()));
        let (mut decoder, mut gains) = (Layout::rows(table).decoder(&index.columns), Gains::new());
        for (((key, value), &weight), number) in rows.iter().zip(1..) {
            decoder.push(key, value, weight).map_err(storage_error)?;
            if decoder.is_full() || number == rows.len() {
                let changes = decoder.finish();
                let values = Expr::eval_all(&canonical, &changes.rows)?;
                let encoded = Rows::encode(&values, changes.len());
                for row in (0..changes.len())
                    .filter(|&row| values.iter().all(|values| values.is_valid(row)))
                {
                    *gains.entry(encoded.get(row).to_vec()).or_default() += changes.weights[row];
                }
            }
        }
        gains.retain(|_, gained| *gained != 0);
        Ok(Self { index: relation.clone(), gains })
    }

    /// How many rows have a value.
    fn stored(&self, layout: &Layout, value: &[u8], at: &Committed) -> Result<i64> {
        let mut rows = 0;
        if at.catalog.get(self.index.id).is_none() {
            return Ok(rows);
        }
        for shard in at.snapshot.shards.all() {
            let count = |_: &[u8], stored: &[u8]| {
                rows += layout.copies(stored)?;
                Ok(std::ops::ControlFlow::Continue(()))
            };
            let _ = at
                .snapshot
                .scan(shard, layout.table, &KeyRange::prefix(value), count)
                .map_err(storage_error)?;
        }
        Ok(rows)
    }

    /// Whether a value that the statement adds was free `at` its epoch, and no longer is.
    pub fn were_taken(&self, at: &Committed, latest: &Committed) -> Result<bool> {
        if at.snapshot.epoch == latest.snapshot.epoch {
            return Ok(false);
        }
        let layout = Layout::rows(&self.index);
        for (value, _) in self.gains.iter().filter(|gain| *gain.1 > 0) {
            if self.stored(&layout, value, latest)? > 0 && self.stored(&layout, value, at)? == 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Fails if a value would have two rows, given what the transaction has gained `earlier`.
    pub fn check(&self, earlier: Option<&Gains>, latest: &Committed, zone: Zone) -> Result<()> {
        let layout = Layout::rows(&self.index);
        for (value, gained) in self.gains.iter().filter(|gain| *gain.1 > 0) {
            let own = gained + earlier.and_then(|earlier| earlier.get(value)).unwrap_or(&0);
            let rows = own + self.stored(&layout, value, latest)?;
            if rows > 1 {
                let fields = &self.index.columns
                    [..self.index.index().map_or(0, |index| index.columns.len())];
                let mut decoder = weir_storage::row::Decoder::new(
                    &fields.iter().map(|field| field.ty.arrow()).collect::<Vec<_>>(),
                );
                decoder.push(value).map_err(storage_error)?;
                let key = show_key(fields, &column::batch(decoder.finish(), 1), zone);
                let table = self.index.index().and_then(|index| latest.catalog.get(index.on));
                let error = violation(&self.index.name, &key);
                return Err(latest.catalog.about(table.unwrap_or(&self.index), error));
            }
        }
        Ok(())
    }
}

impl Session {
    /// What `rows` do to each of a table's unique indexes, once all of those have been built.
    pub(super) async fn unique_entries(
        &mut self,
        table: &Relation,
        rows: &Uncommitted,
    ) -> Result<Vec<Entries>> {
        let built = |now: &Arc<Committed>| {
            let unique = || now.catalog.indexes(table.id).filter(|index| index.1.unique);
            let is_building = |id: RelationId| {
                now.progress.backfills.get(&id).is_some_and(|backfill| backfill.stopped.is_none())
            };
            if unique().any(|index| is_building(index.0.id)) {
                return Ok(None);
            }
            // An index may be on a column that is newer than the transaction.
            let table = now.catalog.get(table.id).map_or(table, |latest| &**latest);
            let entries = |(relation, index): (&Arc<Relation>, _)| {
                check_populated(relation, now)
                    .and_then(|()| Entries::new(table, rows, relation, index))
            };
            unique().map(entries).try_collect().map(Some)
        };
        self.link.wait(self.database.hub.until(built)).await
    }

    /// If a new relation is a unique index, checks that its table's rows allow it.
    pub(super) async fn check_unique(&mut self, relation: &Relation) -> Result<()> {
        let at = self.database.hub.latest()?;
        let unique = relation.index().filter(|index| index.unique);
        let Some((index, table)) =
            unique.and_then(|index| Some((index, at.catalog.get(index.on)?)))
        else {
            return Ok(());
        };
        let query = self.binder(&at, &Parameters::none()).duplicates(table.clone(), index);
        let mut batches =
            Reading::new(self.database.clone(), at.clone(), BTreeMap::new()).run(query.plan)?;
        while let Some(rows) = self.link.wait(batches.try_next()).await? {
            if rows.num_rows() > 0 {
                let message = format!("could not create unique index \"{}\"", relation.name);
                let key = show_key(&query.fields, &rows, self.settings.zone());
                let error = SqlError::new(SqlState::UNIQUE_VIOLATION, message)
                    .with_detail(format!("Key {key} is duplicated."));
                return Err(at.catalog.about(table, error.with_constraint(&relation.name)));
            }
        }
        Ok(())
    }
}
