//! The opening of a connection, and the connections that open only to cancel another's statement.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use pgwire::messages::response::{GssEncResponse, SslResponse};
use pgwire::messages::startup::{
    Authentication, BackendKeyData, NegotiateProtocolVersion, SecretKey, Startup,
};
use pgwire::messages::{PgWireBackendMessage as Backend, SslNegotiationMetaMessage as Negotiation};
use tokio::sync::watch;
use weir_types::{Result, SqlError};

use super::{Entrance, Link, Message, link, violation};
use crate::database::Opened;
use crate::session::{Session, Settings, assumed};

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
    entrance: &Entrance,
) -> Option<(Session, Registered)> {
    let admitted = async {
        let startup = negotiate(&mut link, cancellers, entrance).await?;
        let database = link.hub.ready(opened)?;
        let settings = admit(&startup, &mut link)?;
        let seat = entrance.log_in(&startup, &mut link, &database).await?;
        assumed(seat.role, &settings.get("role")?.1, &database.hub.catalog())?;
        Ok((database, settings, seat))
    };
    let admitted = entrance.attend(admitted).await;
    let (database, settings, seat) = match admitted {
        Ok(admitted) => admitted,
        Err(refusal) => {
            let is_private = !link.is_local() && link.hub.ready(opened).is_err();
            let refusal = if is_private { link.hub.public_refusal() } else { refusal };
            link.close(&refusal).await;
            return None;
        }
    };
    let key = (link.pid, uuid::Uuid::new_v4().as_u128() as i32);
    cancellers.0.lock().insert(key, link.canceller.clone());
    link.send(Backend::Authentication(Authentication::Ok));
    link.send(Backend::BackendKeyData(BackendKeyData::new(key.0, SecretKey::I32(key.1))));
    Some((Session::new(database, link, settings, seat), Registered(cancellers.clone(), key)))
}

async fn negotiate(
    link: &mut Link,
    cancellers: &Cancellers,
    entrance: &Entrance,
) -> Result<Startup> {
    // A client may ask for each of two kinds of encryption before it starts.
    for _ in 0..3 {
        match link.receive_opening().await? {
            Message::Startup(startup) => return Ok(startup),
            Message::SslNegotiation(Negotiation::PostgresSsl(_)) if !link.is_encrypted() => {
                match &entrance.tls {
                    Some(tls) => link.encrypt(tls).await?,
                    None => link.send(Backend::SslResponse(SslResponse::Refuse)),
                }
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
            _ => break,
        }
        link.flush().await?;
    }
    Err(violation("expected a startup message"))
}

fn admit(startup: &Startup, link: &mut Link) -> Result<Settings> {
    let parameter = |name: &str| startup.parameters.get(name).map(String::as_str);
    let user = parameter("user").unwrap_or_default();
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
