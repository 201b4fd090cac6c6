//! A transaction: one epoch to read, and writes that wait for its commit.
//!
//! Outside `BEGIN`, each Query message, or everything up to a Sync, is a transaction of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use pgwire::messages::response::TransactionStatus;
use weir_dataflow::{Committed, Layout, Request, read_only, storage_error};
use weir_planner::catalog::{Relation, RelationId, Vetted};
use weir_planner::parse::{self, Statement};
use weir_storage::log::Record;
use weir_types::{Result, SqlError, SqlState};

use super::savepoint::Undo;
use super::truncate::Restart;
use super::unique::Gains;
use super::{Session, Settings};
use crate::database::remote::{self, OUTCOME_UNKNOWN};
use crate::database::{Bounds, Database, Goal, Held, check_formation, graph};
use crate::pull::{Reading, Reservation, Uncommitted};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Implicit,
    Explicit,
    /// A statement has failed, so the only ways on are to end it and to go back to a savepoint.
    Aborted,
}

#[derive(Default)]
pub struct Transaction {
    pub mode: Mode,
    pub read_only: bool,
    on_replica: bool,
    /// When its first statement ran, in microseconds since 1970.
    began: Option<i64>,
    /// Pinned by the first read.
    pub at: Option<Arc<Committed>>,
    pub writes: Writes,
    pub ran_ddl: bool,
    /// The cursors that it has declared.
    pub declared: Vec<String>,
}

#[derive(Default)]
pub struct Writes {
    pub tables: BTreeMap<RelationId, Arc<Uncommitted>>,
    /// By unique index.
    pub unique: BTreeMap<RelationId, Gains>,
    pub vetted: Vetted,
    pub restarts: Vec<Restart>,
    pub held: Held,
    /// Records to produce, by topic.
    pub records: BTreeMap<String, Vec<Record>>,
    pub bytes: usize,
    /// For those bytes, and for the running statement's.
    pub memory: OnceLock<Reservation>,
    /// Of each statement since the outermost savepoint.
    pub undo: Vec<Undo>,
}

impl Transaction {
    pub fn new(database: &Database) -> Self {
        Self { read_only: database.is_replica, on_replica: database.is_replica, ..Self::default() }
    }

    /// Called before each statement.
    pub fn touch(&mut self, settings: &Settings) {
        if self.began.is_none() {
            self.began = Some(self.began());
            self.read_only = self.on_replica || settings.is_on("default_transaction_read_only");
        }
    }

    /// Outside `BEGIN`, that is from its first statement until the Sync.
    pub fn is_open(&self) -> bool {
        self.mode != Mode::Implicit || self.began.is_some()
    }

    /// Whether a statement that starts now can run again from the start, if its formation ends.
    pub fn can_start_over(&self) -> bool {
        self.mode == Mode::Implicit && self.writes.bytes == 0
    }

    pub fn began(&self) -> i64 {
        self.began.unwrap_or_else(|| chrono::Utc::now().timestamp_micros())
    }

    /// The epoch that a read would see, without pinning it.
    pub fn peek(&self, database: &Database) -> Result<Arc<Committed>> {
        let latest = database.hub.latest()?;
        self.at.as_ref().map_or(Ok(latest), |at| check_formation(&at.peers).map(|()| at.clone()))
    }

    pub fn reading(&mut self, database: &Arc<Database>) -> Result<Reading> {
        let at = self.at.insert(self.peek(database)?).clone();
        Ok(Reading::new(database.clone(), at, self.writes.tables.clone()))
    }

    pub fn check_writable(&self, verb: &str) -> Result<()> {
        match self.read_only {
            _ if self.on_replica => Err(read_only()),
            true => Err(SqlError::new(
                SqlState::READ_ONLY_SQL_TRANSACTION,
                format!("cannot execute {verb} in a read-only transaction"),
            )),
            false => Ok(()),
        }
    }
}

impl Session {
    pub fn transaction_status(&self) -> TransactionStatus {
        match self.transaction.mode {
            Mode::Implicit => TransactionStatus::Idle,
            Mode::Explicit => TransactionStatus::Transaction,
            Mode::Aborted => TransactionStatus::Error,
        }
    }

    pub(super) fn check_not_aborted(&self, statement: &Statement) -> Result<()> {
        if self.transaction.mode != Mode::Aborted
            || matches!(
                statement,
                Statement::Session(
                    parse::Session::Commit
                        | parse::Session::Rollback
                        | parse::Session::RollbackTo(_)
                )
            )
        {
            return Ok(());
        }
        let message =
            "current transaction is aborted, commands ignored until end of transaction block";
        Err(SqlError::new(SqlState::IN_FAILED_SQL_TRANSACTION, message))
    }

    pub async fn end_implicit_transaction(&mut self) -> Result<()> {
        if self.transaction.mode == Mode::Implicit { self.commit().await } else { Ok(()) }
    }

    /// After an error.
    pub fn abort(&mut self) {
        self.drawn.lock().abandon();
        match self.transaction.mode {
            Mode::Implicit => self.end(false),
            _ if self.savepoints.any() => {
                self.transaction.mode = Mode::Aborted;
                self.undo_since_savepoint();
            }
            _ => {
                (self.transaction.mode, self.transaction.at, self.transaction.writes) =
                    (Mode::Aborted, None, Writes::default())
            }
        }
    }

    /// If `error` is of a formation's end, gives up all writes and waits for the next. Else fails.
    pub(super) async fn start_over(&mut self, error: SqlError) -> Result<()> {
        if error.code != SqlState::SERIALIZATION_FAILURE {
            return Err(error);
        }
        (self.transaction.at, self.transaction.writes) = (None, Writes::default());
        self.link.wait(self.database.tick()).await
    }

    pub(super) fn roll_back(&mut self) {
        self.keep_savepoints(0);
        self.warn_of_ddl();
        self.end(false);
    }

    pub(super) fn warn_of_ddl(&mut self) {
        if std::mem::take(&mut self.transaction.ran_ddl) {
            self.notice(
                SqlState::WARNING,
                "CREATE and DROP take effect at once, and have not been rolled back".to_owned(),
            );
        }
    }

    pub(super) async fn commit(&mut self) -> Result<()> {
        let outcome = self.commit_writes().await;
        self.end(outcome.is_ok());
        outcome
    }

    fn end(&mut self, committed: bool) {
        self.keep_savepoints(0);
        let ended = std::mem::replace(&mut self.transaction, Transaction::new(&self.database));
        self.portals.retain(|name, portal| {
            portal.as_ref().is_some_and(|portal| portal.hold)
                && (committed || !ended.declared.contains(name))
        });
        self.agenda.locks.release_all(true);
        self.settings.end_transaction(committed);
    }

    /// For the statements that act outside any transaction: what follows one reads a later epoch
    /// and, outside `BEGIN`, what came before it commits first.
    pub(super) async fn catch_up(&mut self) -> Result<()> {
        self.transaction.at = None;
        if self.transaction.mode == Mode::Implicit { self.commit_writes().await } else { Ok(()) }
    }

    /// For the statements that wait for records, which may be the ones that came before them.
    pub(super) async fn catch_up_unless_begun(&mut self) -> Result<()> {
        if self.transaction.mode == Mode::Implicit { self.catch_up().await } else { Ok(()) }
    }

    /// Returns once every view and sink topic reflects the writes.
    async fn commit_writes(&mut self) -> Result<()> {
        if self.transaction.writes.bytes == 0 {
            return Ok(());
        }
        let restarts = self.transaction.writes.restarts.clone();
        self.save_sequences().await?;
        self.share_restarts(&restarts, false).await?;
        let mut writes = std::mem::take(&mut self.transaction.writes);
        let mut bounds = Bounds::new();
        loop {
            // Its keys are from before this, so it commits only where it has its advisory locks.
            self.agenda.locks.check()?;
            let stored = self.link.wait(store(&self.database, &mut writes, &mut bounds)).await;
            let Err(error) = stored else { break };
            if error.code != SqlState::SERIALIZATION_FAILURE {
                return Err(in_doubt(error));
            }
            let mended = match self.transaction.mode {
                Mode::Implicit => self.recheck(&mut writes).await,
                _ => Err(error),
            };
            let has_produced = self.database.is_peer && !bounds.is_empty();
            mended.map_err(|error| if has_produced { unrepeatable(error) } else { error })?;
        }
        self.share_restarts(&restarts, true).await.map_err(unrepeatable).map_err(in_doubt)
    }
}

fn in_doubt(error: SqlError) -> SqlError {
    match error.code {
        SqlState::QUERY_CANCELED | SqlState::CONNECTION_FAILURE => remote::in_doubt(&error),
        _ => error,
    }
}

/// Once some of the writes are stored, the client must not be told to run them again.
fn unrepeatable(error: SqlError) -> SqlError {
    if error.code != SqlState::SERIALIZATION_FAILURE {
        return error;
    }
    SqlError::new(OUTCOME_UNKNOWN, format!("the commit was cut short: {error}"))
        .with_detail("Some of the writes, or all, have been stored.")
}

/// If the engine refuses the tables' rows, `writes` is left with those and their keys, and `bounds`
/// with where the records went, so that it can be called again.
async fn store(database: &Database, writes: &mut Writes, bounds: &mut Bounds) -> Result<()> {
    writes.held.check()?;
    let (catalog, mut changes) = (database.hub.catalog(), Vec::new());
    let written: BTreeSet<_> = writes.tables.keys().copied().collect();
    for (&id, rows) in &writes.tables {
        let dropped = || {
            SqlError::new(
                SqlState::UNDEFINED_TABLE,
                "a table that this transaction wrote to has been dropped",
            )
        };
        let layout = Layout::rows(catalog.get(id).ok_or_else(dropped)?);
        let mut decoder = layout.decoder(&layout.all_columns());
        for ((key, value), &weight) in rows.iter() {
            decoder.push(key, value, weight).map_err(storage_error)?;
            changes.extend(decoder.is_full().then(|| (id, decoder.finish())));
        }
        changes.push((id, decoder.finish()));
    }
    for (topic, records) in std::mem::take(&mut writes.records) {
        let name = topic.clone();
        let produced = database.with_log(move |log| produce(log, &name, &records)).await;
        bounds.insert(topic, produced.map_err(|error| error.with_detail("Producing is not atomic: other records of this transaction may be in their topics."))?);
    }
    let topics: BTreeSet<_> = bounds.keys().cloned().collect();
    if !changes.is_empty() {
        let (checked, vetted) = (writes.unique.keys().copied().collect(), writes.vetted.clone());
        let held = Arc::new(std::mem::take(&mut writes.held));
        let request = Request::Write { changes, checked, vetted, generation: held.generation() };
        if let Err(error) = database.submit(request, Some(held.clone())).await {
            // The engine lets go of its share before it replies.
            if let Some(held) = Arc::into_inner(held) {
                writes.held = held;
            }
            return Err(error);
        }
        writes.tables.clear();
    }
    let is_written =
        |relation: &Relation| written.contains(&relation.id) || graph::reads_any(relation, &topics);
    // Without a sink in between, a view changes in the same epoch as what it reads.
    let changed = match catalog.iter().any(|relation| relation.sink().is_some()) {
        true => graph::downstream(catalog.iter(), is_written),
        false => catalog.iter().filter(|relation| is_written(relation)).cloned().collect(),
    };
    database
        .settle(&Goal::new(changed, std::mem::take(bounds)))
        .await
        .map_err(unrepeatable)
        .map_err(|error| error.with_detail("The writes themselves have been committed."))
}

/// Appends records, and returns bounds that each partition's new ones lie within.
fn produce(
    log: &dyn weir_storage::Log,
    topic: &str,
    records: &[Record],
) -> weir_storage::Result<Vec<std::ops::Range<i64>>> {
    let Some(places) = log.append(topic, records)?.into_iter().collect::<Option<Vec<_>>>() else {
        return log.bounds(topic);
    };
    let mut bounds = vec![0..0; places.iter().map(|place| place.0 as usize + 1).max().unwrap_or(0)];
    for (partition, offset) in places {
        let end = &mut bounds[partition as usize].end;
        *end = (offset + 1).max(*end);
    }
    Ok(bounds)
}
