//! The opening of a connection, and the connections that open only to cancel another's statement.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pgwire::messages::response::{GssEncResponse, SslResponse};
use pgwire::messages::startup::{
    Authentication, BackendKeyData, NegotiateProtocolVersion, SecretKey, Startup,
};
use pgwire::messages::{PgWireBackendMessage as Backend, SslNegotiationMetaMessage as Negotiation};
use tokio::sync::watch;
use weir_types::{Result, SqlError, SqlState};

use super::{Link, Message, link, violation};
use crate::database::Opened;
use crate::session::{Session, Settings};

const TIMEOUT: Duration = Duration::from_secs(60);
const NAME: &str = "weir";

/// Each connection's way of being cancelled, by its process id and secret.
#[derive(Default)]
pub struct Cancellers(Mutex<HashMap<(i32, i32), watch::Sender<()>>>);

/// A connection's entry there, removed when this is dropped.
pub struct Registered(Arc<Cancellers>, (i32, i32));

impl Drop for Registered {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

pub async fn greet(
    mut link: Link,
    opened: &Opened,
    cancellers: &Arc<Cancellers>,
) -> Option<(Session, Registered)> {
    let admitted = async {
        let startup = tokio::time::timeout(TIMEOUT, negotiate(&mut link, cancellers))
            .await
            .map_err(|_| link::gone())??;
        let database = link.hub.ready(opened)?;
        Ok((database, admit(&startup, &mut link)?))
    };
    let (database, settings) = match admitted.await {
        Ok(admitted) => admitted,
        Err(refusal) => {
            link.close(&refusal).await;
            return None;
        }
    };
    let key = (link.pid, uuid::Uuid::new_v4().as_u128() as i32);
    cancellers.0.lock().insert(key, link.canceller.clone());
    link.send(Backend::Authentication(Authentication::Ok));
    link.send(Backend::BackendKeyData(BackendKeyData::new(key.0, SecretKey::I32(key.1))));
    Some((Session::new(database, link, settings), Registered(cancellers.clone(), key)))
}

async fn negotiate(link: &mut Link, cancellers: &Cancellers) -> Result<Startup> {
    loop {
        match link.receive_opening().await? {
            Message::Startup(startup) => return Ok(startup),
            Message::SslNegotiation(Negotiation::PostgresSsl(_)) => {
                link.send(Backend::SslResponse(SslResponse::Refuse))
            }
            Message::SslNegotiation(Negotiation::PostgresGss(_)) => {
                link.send(Backend::GssEncResponse(GssEncResponse::Refuse))
            }
            Message::CancelRequest(request) => {
                let key = request.secret_key.as_i32().map(|secret| (request.pid, secret));
                key.and_then(|key| {
                    cancellers.0.lock().get(&key).map(|canceller| canceller.send_replace(()))
                });
                return Err(link::gone());
            }
            _ => return Err(violation("expected a startup message")),
        }
        link.flush().await?;
    }
}

fn admit(startup: &Startup, link: &mut Link) -> Result<Settings> {
    let parameter = |name: &str| startup.parameters.get(name).map(String::as_str);
    let hint = format!("The user and the database are both \"{NAME}\".");
    let user = parameter("user").unwrap_or_default();
    if user != NAME {
        return Err(SqlError::new(SqlState("28000"), format!("role \"{user}\" does not exist"))
            .with_hint(hint));
    }
    if let Some(database) = parameter("database").filter(|database| *database != NAME) {
        return Err(SqlError::new(
            SqlState::INVALID_CATALOG_NAME,
            format!("database \"{database}\" does not exist"),
        )
        .with_hint(hint));
    }
    let extensions: Vec<_> =
        startup.parameters.keys().filter(|name| name.starts_with("_pq_.")).cloned().collect();
    if startup.protocol_number_minor > 0 || !extensions.is_empty() {
        link.send(Backend::NegotiateProtocolVersion(NegotiateProtocolVersion::new(
            3 << 16,
            extensions,
        )));
    }
    let is_setting =
        |name: &str| !matches!(name, "user" | "database" | "options") && !name.starts_with("_pq_.");
    let mut settings: Vec<_> = options(parameter("options").unwrap_or_default())?;
    settings
        .extend(startup.parameters.clone().into_iter().filter(|setting| is_setting(&setting.0)));
    Settings::new(user.to_owned(), settings)
}

/// The settings in a command line such as `-c timezone=UTC --statement_timeout=5s`.
fn options(line: &str) -> Result<Vec<(String, String)>> {
    let protected = line.replace("\\ ", "\0");
    let setting = |word: &str| {
        let (name, value) =
            word.strip_prefix("-c").or(word.strip_prefix("--")).unwrap_or(word).split_once('=')?;
        Some((name.replace('-', "_"), value.replace('\0', " ")))
    };
    let words = protected.split_whitespace().filter(|word| *word != "-c");
    words
        .map(|word| {
            setting(word).ok_or_else(|| {
                SqlError::syntax(format!(
                    "invalid command-line argument for server process: {word}"
                ))
            })
        })
        .collect()
}
