//! What lies between a startup message and a session: TLS if it is due, and the password.

use std::collections::VecDeque;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use parking_lot::Mutex;
use pgwire::messages::PgWireBackendMessage as Backend;
use pgwire::messages::startup::{Authentication, Startup};
use tokio::sync::oneshot;
use weir_types::{Result, SqlError, SqlState};

use super::tls::Tls;
use super::{Link, link};
use crate::database::{Database, Seat, too_many};
use crate::flags::Serve;
use crate::scram::{self, BOUND_MECHANISM, Challenge, MECHANISM, Verifier};

/// However few may be logged in, this many may be trying to, or cancelling.
const MIN_WAITING: usize = 64;

pub struct Entrance {
    pub tls: Option<Tls>,
    patience: Duration,
    /// The connections that have yet to log in, oldest first. Dropping an entry ends one.
    waiting: Mutex<VecDeque<oneshot::Sender<()>>>,
    most_waiting: usize,
}

impl Entrance {
    pub fn new(flags: &Serve) -> Result<Self, String> {
        let files = flags.tls_cert.as_deref().zip(flags.tls_key.as_deref());
        Ok(Self {
            tls: files.map(|(certificates, key)| Tls::load(certificates, key)).transpose()?,
            patience: Duration::from_secs(flags.login_timeout.into()),
            waiting: Mutex::default(),
            most_waiting: MIN_WAITING.max(flags.max_connections as usize),
        })
    }

    /// When there is no room the oldest goes, so that connections which say nothing can't keep
    /// out those that log in at once.
    fn enter(&self) -> oneshot::Receiver<()> {
        let ((entry, displaced), mut waiting) = (oneshot::channel(), self.waiting.lock());
        waiting.retain(|other| !other.is_closed());
        if waiting.len() >= self.most_waiting {
            waiting.pop_front();
        }
        waiting.push_back(entry);
        displaced
    }

    /// Runs all that comes before a login, within the limits of time and number.
    pub async fn attend<T>(&self, opening: impl Future<Output = Result<T>>) -> Result<T> {
        let displaced = self.enter();
        tokio::select! {
            outcome = opening => outcome,
            _ = displaced => Err(too_many("sorry, too many clients are logging in")),
            () = tokio::time::sleep(self.patience) => Err(link::gone()),
        }
    }

    pub async fn log_in(
        &self,
        startup: &Startup,
        link: &mut Link,
        database: &Database,
    ) -> Result<Seat> {
        if self.tls.is_some() && !link.is_encrypted() && !link.is_local() {
            let message = "connections from other machines must use TLS";
            return Err(SqlError::new(SqlState("28000"), message)
                .with_hint("Connect with sslmode=verify-full, or at least require."));
        }
        let parameter = |name: &str| startup.parameters.get(name).map(String::as_str);
        let (user, logins) = (parameter("user").unwrap_or_default(), &database.logins);
        let mut catalog = database.hub.catalog();
        if let Some(verifier) = logins.verifier(user, &catalog, link.is_local()) {
            let tls = self.tls.as_ref().filter(|_| link.is_encrypted());
            let answer =
                exchange(link, &verifier, tls.and_then(|it| it.binding.as_deref())).await?;
            // The client has set the pace, so the password may have been changed meanwhile.
            catalog = database.hub.catalog();
            let is_current = logins.verifier(user, &catalog, link.is_local()) == Some(verifier);
            let Some(answer) = answer.filter(|_| is_current) else {
                // The name isn't logged unless it is a role's, as it could be a misplaced password.
                let role = catalog.role_named(user).map(|_| user);
                tracing::warn!(role, peer = ?link.peer, "password authentication failed");
                let message = format!("password authentication failed for user \"{user}\"");
                return Err(SqlError::new(SqlState("28P01"), message));
            };
            link.send(Backend::Authentication(Authentication::SASLFinal(answer.into())));
        }
        logins.seat(user, parameter("database"), &catalog)
    }
}

async fn ask(link: &mut Link, question: Authentication) -> Result<Vec<u8>> {
    link.send(Backend::Authentication(question));
    link.flush().await?;
    link.receive_password().await
}

fn utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| scram::malformed("It isn't UTF-8."))
}

/// The server's last message, or `None` if the password is wrong.
async fn exchange(
    link: &mut Link,
    verifier: &Verifier,
    binding: Option<&[u8]>,
) -> Result<Option<String>> {
    let offered = [BOUND_MECHANISM, MECHANISM].map(str::to_owned);
    let offered = offered[usize::from(binding.is_none())..].to_vec();
    let reply = ask(link, Authentication::SASL(offered)).await?;
    // The mechanism, a zero, and the first message after its length.
    let end = reply.iter().position(|&byte| byte == 0).unwrap_or(reply.len());
    let (mechanism, first) =
        (utf8(&reply[..end])?, utf8(reply.get(end + 5..).unwrap_or_default())?);
    let nonce = BASE64.encode(scram::random::<18>()?);
    let challenge = Challenge::new(verifier, mechanism, first, binding, &nonce)?;
    let last = ask(link, Authentication::SASLContinue(challenge.message.clone().into())).await?;
    challenge.verify(utf8(&last)?)
}
