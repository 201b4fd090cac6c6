//! The PostgreSQL protocol, on pgwire's messages.
//!
//! pgwire's own handlers collect a result before they send it, and can't be interrupted while it
//! streams. `SUBSCRIBE` needs both, so the loop around the messages is Weir's.

mod extended;
mod link;
mod login;
mod pipe;
mod report;
mod rows;
mod startup;
mod tls;
mod weight;

pub use link::{Link, Message, idle_too_long};
pub use login::Entrance;
pub use pipe::pipe;
pub use rows::{Encoding, Style};

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use pgwire::messages::PgWireBackendMessage as Backend;
use pgwire::messages::response::{EmptyQueryResponse, ReadyForQuery};
use pgwire::messages::startup::ParameterStatus;
use tokio::net::TcpListener;
use weir_planner::bind::Parameters;
use weir_planner::parse::parse;
use weir_types::{Result, SqlError, SqlState};

use self::startup::Cancellers;
use crate::database::{Hub, Opened, shown_text};
use crate::metrics::TALLIES;
use crate::session::{Portal, Session};

pub async fn listen(
    listener: TcpListener,
    hub: Arc<Hub>,
    opened: Arc<Opened>,
    entrance: Arc<Entrance>,
) {
    let cancellers = Arc::new(Cancellers::default());
    loop {
        match listener.accept().await {
            Ok((socket, _)) => {
                let (link, opened, cancellers) =
                    (Link::new(socket, hub.clone()), opened.clone(), cancellers.clone());
                let entrance = entrance.clone();
                tokio::spawn(async move {
                    if let Some((session, _registered)) =
                        startup::greet(link, &opened, &cancellers, &entrance).await
                    {
                        session.serve().await;
                    }
                });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

impl Session {
    /// Runs until the client goes, or an error ends the connection.
    async fn serve(mut self) {
        // After an error in the extended protocol, messages are ignored until Sync.
        let mut skipping = false;
        let mut outcome = self.ready().await;
        while outcome.is_ok() {
            outcome = match self.next_message().await {
                Ok(message) => {
                    let handled =
                        AssertUnwindSafe(self.handle(message, &mut skipping)).catch_unwind().await;
                    handled.unwrap_or_else(|_| Err(SqlError::internal("the statement panicked")))
                }
                Err(error) => Err(error),
            };
        }
        if let Err(error) = outcome {
            self.link.close(&error).await;
        }
    }

    /// An error from here ends the connection.
    async fn handle(&mut self, message: Result<Message>, skipping: &mut bool) -> Result<()> {
        let ends_exchange = self.link.ends_exchange();
        if *skipping && !matches!(message, Ok(Message::Sync(_) | Message::Terminate(_))) {
            return Ok(());
        }
        self.link.begin_message();
        let (outcome, sql) = match message {
            Ok(Message::Query(query)) => {
                let outcome = self.simple_query(&query.query).await;
                let sql = outcome.is_err().then(|| Arc::<str>::from(query.query));
                (outcome, sql)
            }
            Ok(Message::Sync(_)) => {
                // The last statement's deadline may have passed while the client was silent.
                self.link.begin_statement(self.settings.statement_timeout());
                (self.end_implicit_transaction().await, None)
            }
            Ok(Message::Flush(_)) => return self.link.flush().await,
            Ok(Message::Terminate(_)) => return Err(link::gone()),
            // What is left of a COPY that has failed.
            Ok(Message::CopyData(_) | Message::CopyDone(_) | Message::CopyFail(_)) => return Ok(()),
            Ok(Message::Parse(message)) => {
                let ready = match self.link.hold_statement(&message.query) {
                    Ok(()) => self.await_catalog(&message.query).await,
                    refused => refused,
                };
                match ready {
                    Ok(()) => self.extended(Message::Parse(message)).await,
                    Err(error) => (Err(error), None),
                }
            }
            Ok(message) => self.extended(message).await,
            Err(error) => (Err(error), None),
        };
        *skipping = outcome.is_err() && !ends_exchange;
        if let Err(error) = outcome {
            if self.link.is_fatal(&error) {
                return Err(error);
            }
            TALLIES.query_failed(error.code);
            self.abort();
            self.link.error(&error, sql.as_deref());
            self.link.flush().await?;
        }
        if ends_exchange { self.ready().await } else { self.link.flush_if_full().await }
    }

    async fn ready(&mut self) -> Result<()> {
        for (name, value) in self.settings.take_reports() {
            if name == "application_name" {
                self.presence.name_application(&value);
            }
            self.link.send(Backend::ParameterStatus(ParameterStatus::new(name.to_owned(), value)));
        }
        self.presence.rest(self.transaction_status());
        self.link.send(Backend::ReadyForQuery(ReadyForQuery::new(self.transaction_status())));
        self.link.flush().await
    }

    async fn simple_query(&mut self, sql: &str) -> Result<()> {
        self.prepared.remove("");
        if let Some(tag) = self.look_up_text(sql)? {
            self.end_implicit_transaction().await?;
            self.link.complete(tag);
            return Ok(());
        }
        self.link.hold_statement(sql)?;
        let statements = parse(sql, self.settings.context())?;
        self.presence.begin(shown_text(sql));
        if statements.is_empty() {
            self.link.send(Backend::EmptyQueryResponse(EmptyQueryResponse::new()));
        }
        let count = statements.len();
        for (index, statement) in statements.into_iter().enumerate() {
            let mut portal = Portal::new(Arc::new(statement), Parameters::none(), Vec::new());
            let tag = self.run_portal(&mut portal, true, None).await?;
            if index + 1 == count {
                self.end_implicit_transaction().await?;
            }
            self.link.complete(tag.unwrap_or_default());
        }
        Ok(())
    }
}

/// The message by which a client learns that a prepared statement's columns have changed.
pub const STALE_PLAN: &str = "cached plan must not change result type";

pub fn violation(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::PROTOCOL_VIOLATION, message)
}
