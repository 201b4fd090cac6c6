//! `INSERT`, `UPDATE`, `DELETE` and `COPY FROM`: finds the rows, and adds them to the transaction.

mod recheck;
mod returning;
mod upsert;

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use itertools::Itertools;

use weir_connectors::format::Encoder;
use weir_dataflow::{BATCH_ROWS, Committed, Layout, storage_error};
use weir_planner::bind::{Parameters, Write, WriteKind};
use weir_planner::catalog::Relation;
use weir_planner::expr::Expr;
use weir_planner::parse::{CopyOptions, Name, syntax};
use weir_types::{Datum, Result, SqlError, SqlState, Zone, column};

use self::returning::Kept;
use self::upsert::Touched;
use super::Session;
use super::cursor::Cursor;
use super::savepoint::Undo;
use super::transaction::Mode;
use super::unique::{self, Entries};
use crate::copy;
use crate::database::{Key, LockDeadline};
use crate::protocol::{Message, violation};
use crate::pull::Uncommitted;

/// A commit holds a row's bytes this many times over, on their way to the log and to RocksDB.
const ROW_COPIES: usize = 4;
/// What a transaction spends on a row beyond those.
const ROW_OVERHEAD: usize = 256;
/// `COPY` reads this much of a message at a time, and stages rows once it has read 16 times that.
const COPY_BYTES: usize = 64 << 10;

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

/// What another transaction has done with a key.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Conflict {
    /// Since this one's epoch.
    Written,
    Held,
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

    pub(super) async fn copy_from(
        &mut self,
        name: &Name,
        columns: &[syntax::Ident],
        options: &CopyOptions,
    ) -> Result<String> {
        self.transaction.check_writable("COPY FROM")?;
        let (relation, fields, exprs) = self
            .binder(&*self.transaction.peek(&self.database)?, &Parameters::none())
            .copy_target(name, columns)?;
        let encoder = self.encoder(&relation).await?;
        self.link.send(copy::invitation(options, &fields)?);
        self.link.flush().await?;

        let types: Vec<_> = fields.iter().map(|field| field.ty.clone()).collect();
        let mut reader =
            copy::Reader::new(options.clone(), relation.name.clone(), fields, self.settings.zone());
        let (mut staged, mut rows, mut done) =
            (Staged { encoder, ..Staged::default() }, Vec::new(), false);
        let (mut unread, mut bytes) = (bytes::Bytes::new(), 0);
        while !done {
            if unread.is_empty() {
                match self.copy_data().await? {
                    Some(data) => unread = data,
                    None => done = reader.finish(&mut rows).map(|()| true)?,
                }
            }
            if !unread.is_empty() {
                let piece = unread.split_to(unread.len().min(COPY_BYTES));
                reader.read(&piece, &mut rows)?;
                bytes += piece.len();
            }
            if done || rows.len() >= BATCH_ROWS || bytes >= 16 * COPY_BYTES {
                bytes = 0;
                let given = column::batch_of_rows(&types, &std::mem::take(&mut rows));
                self.stage(
                    &mut staged,
                    &relation,
                    &column::batch(Expr::eval_all(&exprs, &given)?, given.num_rows()),
                    1,
                )?;
                staged.count += given.num_rows();
                // It may have been cancelled or timed out by now.
                self.link.wait(async { Ok(()) }).await?;
            }
        }
        let can_start_over = self.transaction.can_start_over();
        loop {
            match self.join_transaction(&relation, &mut staged).await {
                Ok(true) => return Ok(format!("COPY {}", staged.count)),
                Ok(false) => {}
                Err(error) if can_start_over => self.start_over(error).await?,
                Err(error) => return Err(error),
            }
        }
    }

    /// `None` at the end.
    async fn copy_data(&mut self) -> Result<Option<bytes::Bytes>> {
        loop {
            match self.link.receive_more().await?? {
                Message::CopyData(data) => return Ok(Some(data.data)),
                Message::CopyDone(_) => return Ok(None),
                Message::CopyFail(failure) => {
                    let message = format!("COPY from stdin failed: {}", failure.message);
                    return Err(SqlError::new(SqlState::QUERY_CANCELED, message));
                }
                Message::Flush(_) | Message::Sync(_) => {}
                _ => return Err(violation("unexpected message during COPY from stdin")),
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

    /// Takes the keys that `rows` write, and checks that each is left with at most one row.
    fn claim(
        &mut self,
        table: &Relation,
        rows: &Uncommitted,
        unique: &[Entries],
        yields: bool,
    ) -> Result<Result<(), Conflict>> {
        let (layout, at) = (Layout::rows(table), self.transaction.reading(&self.database)?.at);
        let (office, keys) = (self.database.hub.office_of(&at)?, contested(table, rows, unique));
        let Some(new) = self.transaction.writes.held.try_more(&office, keys)? else {
            return Ok(Err(Conflict::Held));
        };
        let stored = |at: &Committed, key: &[u8]| {
            at.snapshot.get(at.snapshot.shards.of(key), layout.table, key).map_err(storage_error)
        };
        let latest = self.database.hub.latest()?;
        let changed = |key| Ok(stored(&latest, key)? != stored(&at, key)?);
        let keys = new.keys(table.id).filter(|_| latest.snapshot.epoch != at.snapshot.epoch);
        let mut outrun = false;
        for entries in unique.iter().filter(|_| yields) {
            outrun |= entries.were_taken(&at, &latest)?;
        }
        if keys
            .map(changed)
            .find(|changed: &Result<_>| *changed != Ok(false))
            .transpose()?
            .is_some()
            || outrun
        {
            // With the keys held, the statement's next run can't lose to the same writer.
            self.transaction.writes.held.absorb(new);
            return Ok(Err(Conflict::Written));
        }
        let own = self.transaction.writes.tables.get(&table.id);
        let gains = rows
            .iter()
            .map(|(row, weight)| (&row.0, *weight))
            .coalesce(|a, b| if a.0 == b.0 { Ok((a.0, a.1 + b.1)) } else { Err((a, b)) });
        for (key, gained) in gains.filter(|(_, gained)| layout.is_keyed() && *gained > 0) {
            let earlier = own
                .into_iter()
                .flat_map(|own| own.range((key.clone(), Vec::new())..))
                .take_while(|(row, _)| row.0 == *key);
            if i64::from(stored(&at, key)?.is_some())
                + earlier.map(|change| change.1).sum::<i64>()
                + gained
                > 1
            {
                let row = rows.range((key.clone(), Vec::new())..).next().map(|change| change.0);
                let error = duplicate(table, &layout, row, self.settings.zone());
                return Err(latest.catalog.about(table, error));
            }
        }
        for entries in unique {
            entries.check(
                self.transaction.writes.unique.get(&entries.index.id),
                &latest,
                self.settings.zone(),
            )?;
        }
        self.transaction.writes.held.absorb(new);
        Ok(Ok(()))
    }

    /// Inside `BEGIN` a conflict is an error. Outside, the statement waits until it has its keys.
    async fn resolve(
        &mut self,
        conflict: Conflict,
        table: &Relation,
        Staged { rows, is_first, nowait, .. }: &Staged,
        unique: &[Entries],
    ) -> Result<()> {
        if *nowait && conflict == Conflict::Held {
            let message = format!("could not obtain lock on row in relation \"{}\"", table.name);
            return Err(SqlError::new(SqlState("55P03"), message));
        }
        if self.transaction.mode != Mode::Implicit && !*is_first {
            let error = SqlError::new(
                SqlState::SERIALIZATION_FAILURE,
                "could not serialize access due to concurrent update",
            );
            return Err(error.with_hint("Run the transaction again."));
        }
        self.transaction.at = None;
        if conflict == Conflict::Written {
            return Ok(());
        }
        let (office, deadline) =
            (self.database.hub.office()?, LockDeadline::after(self.settings.lock_timeout()));
        let taking = self.transaction.writes.held.wait_for(&office, contested(table, rows, unique));
        self.link.wait(deadline.bound(taking)).await
    }
}

/// The keys that a writer must hold. With no key, an insert can't conflict with anything.
fn contested(table: &Relation, rows: &Uncommitted, unique: &[Entries]) -> Vec<Key> {
    let keys = rows
        .iter()
        .filter(|(_, weight)| table.key.is_some() || **weight <= 0)
        .map(|(row, _)| (table.id, row.0.clone()));
    let values = unique
        .iter()
        .flat_map(|entries| entries.gains.keys().map(|value| (entries.index.id, value.clone())));
    keys.chain(values).collect()
}

fn duplicate(
    table: &Relation,
    layout: &Layout,
    row: Option<&(Vec<u8>, Vec<u8>)>,
    zone: Zone,
) -> SqlError {
    let key = table.key.as_deref().unwrap_or_default();
    let (mut decoder, fields) =
        (layout.decoder(key), key.iter().map(|&at| table.columns[at].clone()).collect::<Vec<_>>());
    match row.map(|row| decoder.push(&row.0, &row.1, 1)) {
        Some(Ok(())) => unique::violation(
            &table.primary_key().map(|key| key.0).unwrap_or_default(),
            &unique::show_key(&fields, &decoder.finish().rows, zone),
        ),
        _ => SqlError::internal("a duplicate key that can't be read"),
    }
}
