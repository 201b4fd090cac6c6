//! Who is logged in to the console.
//!
//! A ticket holds the verifier that its role's password satisfied, never the password, and is good
//! only while SQL would still ask for that same proof. It is found by the hash of a random token.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use parking_lot::Mutex;
use postgres_protocol::authentication::sasl::{ChannelBinding, ScramSha256};
use ring::digest;
use tokio::sync::watch;
use weir_planner::catalog::{Catalog, RelationId};
use weir_types::{Result, SqlError, SqlState};

use super::visitor::Visitor;
use crate::database::{Database, Seat};
use crate::scram::{self, Challenge, MECHANISM, Verifier};

const MAX_IDLE: Duration = Duration::from_secs(12 * 3600);
/// Beyond this, a role's least recently used ticket makes room.
const MAX_PER_ROLE: usize = 64;

#[derive(Default)]
pub struct Tickets {
    issued: Mutex<HashMap<Vec<u8>, Entry>>,
    /// Held while a password is hashed, so that guesses can take no more than one core.
    hashing: Arc<tokio::sync::Mutex<()>>,
}

struct Entry {
    ticket: Ticket,
    used: Instant,
    /// Dropping it ends the ticket's statements.
    _standing: watch::Sender<()>,
}

#[derive(Clone)]
pub struct Ticket {
    pub user: String,
    role: RelationId,
    /// `None` if no password was needed.
    verifier: Option<Verifier>,
    standing: watch::Receiver<()>,
}

fn ended() -> SqlError {
    SqlError::new(SqlState("28000"), "you are not logged in, or your login has ended")
}

fn key(token: &[u8]) -> Vec<u8> {
    digest::digest(&digest::SHA256, token).as_ref().to_vec()
}

fn presented(headers: &HeaderMap) -> Option<Vec<u8>> {
    headers.get(AUTHORIZATION)?.as_bytes().strip_prefix(b"Bearer ").map(key)
}

/// Plays the client's side of SCRAM, so that a password is judged by the same code as in SQL.
fn prove(password: &str, verifier: &Verifier) -> Option<String> {
    let mut client = ScramSha256::new(password.as_bytes(), ChannelBinding::unsupported());
    let first = str::from_utf8(client.message()).ok()?;
    let challenge = Challenge::new(verifier, MECHANISM, first, None, "console").ok()?;
    client.update(challenge.message.as_bytes()).ok()?;
    challenge.verify(str::from_utf8(client.message()).ok()?).ok()?
}

impl Tickets {
    /// Logs a role in, and returns its token.
    pub async fn issue(
        &self,
        database: &Database,
        user: String,
        password: String,
        visitor: Visitor,
    ) -> Result<String> {
        let catalog = database.hub.catalog();
        let verifier = database.logins.verifier(&user, &catalog, visitor.is_local);
        if let Some(verifier) = verifier.clone() {
            let failed = |message: String| SqlError::new(SqlState("28P01"), message);
            // The page tries with none first, which is no guess, and not worth a line of the log.
            if password.is_empty() {
                return Err(failed(format!("a password is required for user \"{user}\"")));
            }
            let turn = self.hashing.clone().lock_owned().await;
            let proving = tokio::task::spawn_blocking(move || {
                let _turn = turn;
                prove(&password, &verifier)
            });
            if proving.await.map_err(SqlError::internal)?.is_none() {
                // The name isn't logged unless it is a role's, as it could be a misplaced password.
                let role = catalog.role_named(&user).map(|_| user.as_str());
                tracing::warn!(role, peer = %visitor.peer, "password authentication failed");
                return Err(failed(format!("password authentication failed for user \"{user}\"")));
            }
        }
        let role = database.logins.seat(&user, None, &catalog)?.role;
        let (token, (sender, standing)) =
            (BASE64.encode(scram::random::<32>()?), watch::channel(()));
        self.keep(key(token.as_bytes()), Ticket { user, role, verifier, standing }, sender);
        Ok(token)
    }

    fn keep(&self, key: Vec<u8>, ticket: Ticket, standing: watch::Sender<()>) {
        let mut issued = self.issued.lock();
        issued.retain(|_, entry| entry.used.elapsed() < MAX_IDLE);
        let own: Vec<_> =
            issued.iter().filter(|(_, entry)| entry.ticket.role == ticket.role).collect();
        let stalest = own.iter().min_by_key(|(_, entry)| entry.used).map(|(key, _)| key.to_vec());
        if let Some(stalest) = stalest.filter(|_| own.len() >= MAX_PER_ROLE) {
            issued.remove(&stalest);
        }
        issued.insert(key, Entry { ticket, used: Instant::now(), _standing: standing });
    }

    /// The ticket whose token a request bears. [`Ticket::seat`] says whether it is still good.
    pub fn find(&self, headers: &HeaderMap) -> Result<Ticket> {
        let (key, mut issued) = (presented(headers).ok_or_else(ended)?, self.issued.lock());
        let entry = issued.get_mut(&key).filter(|entry| entry.used.elapsed() < MAX_IDLE);
        let entry = entry.ok_or_else(ended)?;
        entry.used = Instant::now();
        Ok(entry.ticket.clone())
    }

    pub fn revoke(&self, headers: &HeaderMap) {
        if let Some(key) = presented(headers) {
            self.issued.lock().remove(&key);
        }
    }
}

impl Ticket {
    fn is_good(&self, database: &Database, catalog: &Catalog, visitor: Visitor) -> bool {
        self.standing.has_changed().is_ok()
            && catalog.role_named(&self.user).is_some_and(|role| role.id == self.role)
            && database.logins.verifier(&self.user, catalog, visitor.is_local) == self.verifier
    }

    /// A place for one request, on the same terms as for a connection.
    pub fn seat(&self, database: &Database, visitor: Visitor) -> Result<Seat> {
        let catalog = database.hub.catalog();
        if !self.is_good(database, &catalog, visitor) {
            return Err(ended());
        }
        database.logins.seat(&self.user, None, &catalog)
    }

    /// Completes once the ticket is no longer good.
    pub async fn revoked(mut self, database: Arc<Database>, visitor: Visitor) {
        let mut catalogs = database.hub.catalogs();
        while self.is_good(&database, &database.hub.catalog(), visitor) {
            tokio::select! {
                _ = catalogs.changed() => {}
                _ = self.standing.changed() => {}
            }
        }
    }
}
