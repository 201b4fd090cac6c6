//! A result that is sent a part at a time.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, timeout_at};
use weir_planner::bind::Origins;
use weir_types::{Datum, Dialect, Field, Result, SqlError, SqlState, column};

use super::{Portal, Session, spelled, text_column};
use crate::protocol::{Encoding, Link};
use crate::pull::{self, Batches};
use crate::push::Audience;

pub struct Cursor {
    verb: &'static str,
    pub fields: Arc<[Field]>,
    pub origins: Origins,
    /// Only ever used through `&mut`; the lock makes the session shareable across an await.
    batches: parking_lot::Mutex<Batches>,
    /// What is left of a batch that was cut short.
    rest: Option<RecordBatch>,
    /// It is a subscription, in which an empty batch says that no more rows are ready.
    live: bool,
    /// It has said so, and no row has come since.
    idle: bool,
    /// When it was last read, if it may be keeping an epoch.
    used: Option<Instant>,
    /// The other subscribers, who may have encoded a batch already.
    audience: Option<Arc<Audience>>,
}

/// How long to wait for a subscription's rows.
#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    Endless,
    /// Until there is a row, and then for no more.
    FirstRow,
    Until(Instant),
}

impl Cursor {
    pub fn new(verb: &'static str, fields: Vec<Field>, batches: Batches, live: bool) -> Self {
        Self {
            verb,
            fields: fields.into(),
            origins: Origins::default(),
            batches: batches.fuse().boxed().into(),
            rest: None,
            live,
            idle: false,
            used: (!live).then(Instant::now),
            audience: None,
        }
    }

    /// Of a query whose rows have all been sent.
    pub fn ended(fields: Arc<[Field]>, origins: Origins) -> Self {
        let batches: Batches = stream::empty().boxed();
        let (rest, live, idle, used, audience) = Default::default();
        let (verb, batches) = ("SELECT", batches.into());
        Self { verb, fields, origins, batches, rest, live, idle, used, audience }
    }

    pub fn among(self, audience: Arc<Audience>) -> Self {
        Self { audience: Some(audience), ..self }
    }

    /// A row may go on beyond the last field.
    pub fn of_rows(verb: &'static str, fields: Vec<Field>, rows: Vec<Vec<Datum>>) -> Self {
        let types: Vec<_> = fields.iter().map(|field| field.ty.clone()).collect();
        Self::new(verb, fields, pull::once(move || Ok(column::batch_of_rows(&types, &rows))), false)
    }

    pub fn of_lines(verb: &'static str, name: &str, lines: Vec<String>) -> Self {
        let rows = lines.into_iter().map(|line| vec![Datum::Text(line)]).collect();
        Self::of_rows(verb, text_column(name), rows)
    }

    pub fn spelled(self, dialect: Dialect) -> Self {
        match dialect {
            Dialect::Postgres => self,
            Dialect::Ksqldb => Self { fields: spelled(&self.fields, dialect).into(), ..self },
        }
    }

    pub fn tag(&self, rows: u64) -> String {
        match self.verb {
            "SELECT" | "INSERT 0" | "UPDATE" | "DELETE" => format!("{} {rows}", self.verb),
            verb => verb.to_owned(),
        }
    }

    /// Sends up to `most` rows. Returns how many it sent, and whether they were the last.
    pub async fn send(
        &mut self,
        link: &mut Link,
        encoding: &Encoding,
        most: Option<u64>,
        patience: Patience,
    ) -> Result<(u64, bool)> {
        let (mut sent, most) = (0, most.unwrap_or(u64::MAX));
        // A subscription pins no epoch, and has its own limit on falling behind.
        link.stall_limit = link.stall_limit.filter(|_| !self.live);
        while sent < most {
            let next = self.batches.get_mut().try_next();
            let batch = match (self.rest.take(), patience) {
                (Some(rest), _) => Some(rest),
                // Rows that are ready are never cut off by the clock.
                (None, Patience::Until(deadline)) if self.idle => {
                    match link
                        .wait(async { timeout_at(deadline, next).await.ok().transpose() })
                        .await?
                    {
                        Some(batch) => batch,
                        None => break,
                    }
                }
                (None, _) => link.wait(next).await?,
            };
            let Some(batch) = batch else {
                self.let_go(stream::empty().boxed());
                return Ok((sent, true));
            };
            self.idle = self.live && batch.num_rows() == 0;
            if self.idle {
                link.flush().await?;
                if patience == Patience::FirstRow && sent > 0 {
                    break;
                }
            }
            let now = batch.num_rows().min((most - sent).try_into().unwrap_or(usize::MAX));
            if now < batch.num_rows() {
                self.rest = Some(batch.slice(now, batch.num_rows() - now));
                encoding.send(&batch.slice(0, now), link).await?;
            } else if now > 0 {
                let shared = self.audience.as_ref().and_then(|it| it.encode(&batch, encoding));
                match shared {
                    Some(messages) => link.send_encoded(&messages).await?,
                    None => encoding.send(&batch, link).await?,
                }
            }
            sent += now as u64;
        }
        self.used = self.used.map(|_| Instant::now());
        Ok((sent, false))
    }

    /// Drops its rows, and with them the epoch that they are read from.
    fn let_go(&mut self, instead: Batches) {
        (*self.batches.get_mut(), self.rest, self.used) = (instead, None, None);
    }

    /// Returns when it is due, if that is yet to come. Its name stays, for the next `FETCH` to be
    /// told why.
    pub fn close_if_idle(&mut self, name: &str, timeout: Duration) -> Option<Instant> {
        let due = self.used? + timeout;
        if due > Instant::now() {
            return Some(due);
        }
        let message = format!("cursor \"{name}\" has been closed, as it was idle for too long");
        let error = SqlError::new(SqlState::INVALID_CURSOR_NAME, message)
            .with_hint("Fetch more often, or raise idle_in_transaction_session_timeout.");
        self.let_go(pull::once(move || Err(error)));
        None
    }
}

impl Session {
    pub(super) async fn fetch(
        &mut self,
        name: &str,
        count: Option<u64>,
        timeout: Option<Duration>,
        portal: &Portal,
        describe: bool,
    ) -> Result<String> {
        // A Query message has no formats of its own to give.
        let binary = describe && self.portal(name)?.as_ref().is_some_and(|cursor| cursor.binary);
        let formats = if binary { &[1][..] } else { &portal.formats[..] };
        let mut cursor = self.take_cursor(name)?;
        let patience = timeout
            .and_then(|timeout| Instant::now().checked_add(timeout))
            .map_or(Patience::FirstRow, Patience::Until);
        let outcome = match self.encoding(&cursor, None, formats, describe) {
            Ok(encoding) => cursor.send(&mut self.link, &encoding, count, patience).await,
            Err(error) => Err(error),
        };
        self.put_back(name, outcome.is_ok().then_some(cursor));
        Ok(format!("FETCH {}", outcome?.0))
    }

    /// `MOVE`.
    pub(super) async fn skip(&mut self, name: &str, count: Option<u64>) -> Result<String> {
        let (mut cursor, encoding) = (self.take_cursor(name)?, Encoding::skipped());
        let outcome = cursor.send(&mut self.link, &encoding, count, Patience::FirstRow).await;
        self.put_back(name, outcome.is_ok().then_some(cursor));
        Ok(format!("MOVE {}", outcome?.0))
    }

    fn take_cursor(&mut self, name: &str) -> Result<Cursor> {
        self.portal(name)?;
        let portal = self.portals.get_mut(name).and_then(Option::as_mut);
        portal.and_then(|portal| portal.cursor.take()).ok_or_else(|| {
            let message = format!("portal \"{name}\" cannot be run");
            SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
        })
    }

    /// With none, the portal goes: a result that has failed must not seem merely to have ended.
    fn put_back(&mut self, name: &str, cursor: Option<Cursor>) {
        match self.portals.get_mut(name) {
            Some(Some(portal)) if cursor.is_some() => portal.cursor = cursor,
            _ => drop(self.portals.remove(name)),
        }
    }
}
