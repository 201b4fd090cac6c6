//! Keeps a client that has gone quiet from holding keys, or an old epoch, for ever.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use weir_types::Result;

use super::Session;
use crate::protocol::{Message, idle_too_long};

impl Session {
    /// Opens the transaction, if this is its first statement, and starts the statement's clocks.
    pub(super) fn begin_statement(&mut self) {
        self.transaction.touch(&self.settings);
        self.settings.fix_switch("transaction_read_only", self.transaction.read_only);
        self.link.begin_statement(self.settings.statement_timeout());
        self.link.stall_limit = self.settings.idle_timeout();
    }

    /// Waits for the client's next message. The outer error ends the connection.
    pub async fn next_message(&mut self) -> Result<Result<Message>> {
        let agenda = self.agenda.clone();
        tokio::select! {
            biased;
            message = self.receive_in_time() => agenda.locks.check().and(message),
            reason = agenda.locks.lost() => Err(reason),
        }
    }

    async fn receive_in_time(&mut self) -> Result<Result<Message>> {
        let may_pin = self.transaction.is_open() || !self.portals.is_empty();
        let may_idle = may_pin && !self.link.has_message();
        let Some(timeout) = may_idle.then(|| self.settings.idle_timeout()).flatten() else {
            return self.link.receive().await;
        };
        let end = self.transaction.is_open().then(|| Instant::now() + timeout);
        while let Some(wake) = self.close_idle_cursors(timeout).into_iter().chain(end).min() {
            if let Ok(message) = timeout_at(wake, self.link.receive()).await {
                return message;
            }
            if Some(wake) == end {
                // At once, as telling the client may block.
                self.roll_back();
                return Err(idle_too_long());
            }
        }
        self.link.receive().await
    }

    /// Of those that have outlived their transactions. Returns when the next is due.
    fn close_idle_cursors(&mut self, timeout: Duration) -> Option<Instant> {
        let declared = &self.transaction.declared;
        let held = self.portals.iter_mut().filter_map(|(name, portal)| {
            let portal = portal.as_mut().filter(|it| it.hold && !declared.contains(name))?;
            portal.cursor.as_mut()?.close_if_idle(name, timeout)
        });
        held.min()
    }
}
