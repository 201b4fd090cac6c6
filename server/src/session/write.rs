//! `INSERT`, `UPDATE` and `DELETE`: finds the rows, and adds them to the transaction.

mod claim;
mod load;
mod recheck;
mod returning;
mod upsert;

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::TryStreamExt;

use weir_connectors::format::Encoder;
use weir_dataflow::Layout;
use weir_planner::bind::{Parameters, Write, WriteKind};
use weir_planner::catalog::Relation;
use weir_planner::parse::syntax;
use weir_types::{Datum, Result, SqlError, column};

use self::claim::Conflict;
use self::returning::Kept;
use self::upsert::Touched;
use super::Session;
use super::cursor::Cursor;
use super::savepoint::Undo;
use super::unique::Entries;
use crate::pull::Uncommitted;

/// A commit holds a row's bytes this many times over, on their way to the log and to RocksDB.
const ROW_COPIES: usize = 4;
/// What a transaction spends on a row beyond those.
const ROW_OVERHEAD: usize = 256;

/// One statement's rows, before they join the transaction.
#[derive(Default)]
struct Staged {
    rows: Uncommitted,
    /// For a relation on a topic, whose rows become `records`.
    encoder: Option<Encoder>,
    records: Vec<weir_storage::log::Record>,
    count: usize,
    bytes: usize,
    /// The statement has `ON CONFLICT`, so what it writes depends on which values are taken.
    yields: bool,
    /// How many keys the transaction held before the statement first ran, if it can run again.
    held_before: Option<usize>,
    /// Its rows are only to be held.
    locks: bool,
    /// It locks rows before its transaction has read or held any. So even inside `BEGIN` it can
    /// wait with no risk of deadlock, and then run on a later epoch.
    is_first: bool,
    nowait: bool,
}

pub enum Written {
    Tag(String),
    /// Of `RETURNING`.
    Rows(Cursor),
}

impl Session {
    /// For a statement that has no `RETURNING`.
    pub(super) async fn write(
        &mut self,
        statement: &syntax::Statement,
        parameters: &Parameters,
    ) -> Result<String> {
        match self.change_rows(statement, parameters).await? {
            Written::Tag(tag) => Ok(tag),
            Written::Rows(_) => Err(SqlError::internal("rows where none are due")),
        }
    }

    pub(super) async fn change_rows(
        &mut self,
        statement: &syntax::Statement,
        parameters: &Parameters,
    ) -> Result<Written> {
        let can_start_over = self.transaction.can_start_over();
        loop {
            match self.find_rows(statement, parameters).await {
                Err(error) if can_start_over => self.start_over(error).await?,
                outcome => return outcome,
            }
            self.drawn.lock().abandon();
        }
    }

    async fn find_rows(
        &mut self,
        statement: &syntax::Statement,
        parameters: &Parameters,
    ) -> Result<Written> {
        let held_before = Some(self.transaction.writes.held.count());
        let is_first = self.transaction.at.is_none() && held_before == Some(0);
        loop {
            let reading = self.transaction.reading(&self.database)?.by(self.current_role());
            let Write { relation, kind, plan, conflict, returning } =
                self.planning(|| self.binder(&reading.at, parameters).write(statement))?;
            let (verb, tag) = match kind {
                WriteKind::Insert => ("INSERT", "INSERT 0"),
                WriteKind::Update => ("UPDATE", "UPDATE"),
                WriteKind::Delete => ("DELETE", "DELETE"),
                WriteKind::Lock { .. } => ("SELECT FOR UPDATE", "SELECT"),
            };
            self.transaction.check_writable(verb)?;
            // A record has its time after its columns.
            let width = relation.columns.len() + usize::from(relation.topic().is_some());
            let start = if kind == WriteKind::Update { width } else { 0 };
            let encoder = self.encoder(&relation).await?;
            let mut batches = self.pull(&reading, plan)?;
            let mut staged =
                Staged { encoder, yields: conflict.is_some(), held_before, ..Staged::default() };
            if let WriteKind::Lock { nowait } = kind {
                (staged.locks, staged.is_first, staged.nowait) = (true, is_first, nowait);
            }
            let (mut touched, mut written) = (Touched::default(), Kept::new(&self.database));
            while let Some(mut batch) = self.link.wait(batches.try_next()).await? {
                if let Some(conflict) = &conflict {
                    // A row must be valid even if it is then left out.
                    self.stage(&mut Staged::default(), &relation, &batch, 1)?;
                    let [old, new] =
                        self.upsert(conflict, &mut touched, &reading, &relation, &batch).await?;
                    self.stage(&mut staged, &relation, &old, -1)?;
                    batch = new;
                }
                let part = |start: usize, end: usize| {
                    column::batch(batch.columns()[start..end].to_vec(), batch.num_rows())
                };
                if staged.locks {
                    let end = batch.num_columns();
                    self.stage(&mut staged, &relation, &part(end - width, end), 0)?;
                }
                if matches!(kind, WriteKind::Update | WriteKind::Delete) {
                    self.stage(&mut staged, &relation, &part(0, width), -1)?;
                }
                if matches!(kind, WriteKind::Insert | WriteKind::Update) {
                    self.stage(&mut staged, &relation, &part(start, start + width), 1)?;
                }
                if returning.is_some() {
                    written.push(part(start, batch.num_columns()))?;
                }
                staged.count += batch.num_rows();
            }
            let outcome = match returning {
                Some(query) => Written::Rows(self.returned(tag, query, written, &reading).await?),
                None => Written::Tag(format!("{tag} {}", staged.count)),
            };
            drop((batches, reading));
            if self.join_transaction(&relation, &mut staged).await? {
                return self.save_sequences().await.map(|()| outcome);
            }
        }
    }

    async fn encoder(&mut self, relation: &Relation) -> Result<Option<Encoder>> {
        match relation.topic() {
            Some(topic) => self.link.wait(self.database.encoder(topic)).await.map(Some),
            None => Ok(None),
        }
    }

    fn stage(
        &self,
        staged: &mut Staged,
        relation: &Relation,
        rows: &RecordBatch,
        weight: i64,
    ) -> Result<()> {
        if weight > 0 {
            self.check_rows(relation, rows)?;
        }
        if let Some(encoder) = &mut staged.encoder {
            for row in 0..rows.num_rows() {
                let mut row = column::row(rows, row);
                row.resize(encoder.width(), Datum::Null);
                let record = encoder.encode(&row, false)?;
                staged.bytes += ROW_COPIES * record.size() + ROW_OVERHEAD;
                staged.records.push(record);
            }
        } else {
            let (keys, values) = Layout::rows(relation).encode(rows);
            for (key, value) in keys.iter().zip(values.iter()) {
                *staged.rows.entry((key.to_vec(), value.to_vec())).or_default() += weight;
                staged.bytes += ROW_COPIES * (key.len() + value.len()) + ROW_OVERHEAD;
            }
        }
        let (writes, share) = (&self.transaction.writes, &self.database.transactions);
        let memory = writes.memory.get_or_init(|| share.reserve());
        memory.resize(writes.bytes + staged.bytes).map_err(|error| {
            let most = share.bytes >> 20;
            SqlError::new(error.code, format!("uncommitted writes need over {most} MiB of memory"))
                .with_hint("Write in smaller transactions, or fewer at once, or raise --memory.")
        })
    }

    /// Returns false if the statement is to be run again, on a later epoch.
    async fn join_transaction(&mut self, relation: &Relation, staged: &mut Staged) -> Result<bool> {
        if let Some(topic) = relation.topic() {
            let writes = &mut self.transaction.writes;
            let records = writes.records.entry(topic.name.clone()).or_default();
            if self.savepoints.any() {
                writes
                    .undo
                    .push(Undo::Records { topic: topic.name.clone(), before: records.len() });
            }
            records.append(&mut staged.records);
        } else {
            let unique = self.unique_entries(relation, &staged.rows).await?;
            let claimed = self.claim(relation, &staged.rows, &unique, staged.yields);
            let claimed = claimed.map_err(|error| {
                if self.may_quote(relation) { error } else { error.without_detail() }
            });
            if let Err(conflict) = claimed? {
                // Two statements that waited with the keys of their earlier runs could deadlock.
                if let (Conflict::Held, Some(count)) = (conflict, staged.held_before) {
                    self.transaction.writes.held.keep(count);
                }
                return self.resolve(conflict, relation, staged, &unique).await.map(|()| false);
            }
            if staged.locks {
                self.transaction.writes.bytes += staged.bytes;
                return Ok(true);
            }
            // An index that is newer than the transaction's first write is left out, so the commit fails.
            let writes = &mut self.transaction.writes;
            if staged.rows.values().any(|&weight| weight > 0) {
                writes.vetted.note(relation);
            }
            let is_first = !writes.tables.contains_key(&relation.id);
            if self.savepoints.any() {
                writes.undo.push(Undo::Rows {
                    table: relation.id,
                    first: is_first,
                    rows: if is_first { Uncommitted::new() } else { staged.rows.clone() },
                    unique: unique.iter().map(|it| (it.index.id, it.gains.clone())).collect(),
                });
            }
            for Entries { index, gains } in unique {
                if is_first || writes.unique.contains_key(&index.id) {
                    let earlier = writes.unique.entry(index.id).or_default();
                    gains
                        .into_iter()
                        .for_each(|(value, gained)| *earlier.entry(value).or_default() += gained);
                }
            }
            let own = Arc::make_mut(self.transaction.writes.tables.entry(relation.id).or_default());
            for (row, weight) in std::mem::take(&mut staged.rows) {
                match own.remove(&row).unwrap_or(0) + weight {
                    0 => {}
                    net => drop(own.insert(row, net)),
                }
            }
        }
        self.transaction.writes.bytes += staged.bytes;
        Ok(true)
    }
}
