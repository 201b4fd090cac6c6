//! A connection from within this process, by which the console runs SQL as any other client does.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::io::DuplexStream;
use weir_types::Result;

use super::Link;
use super::tls::Socket;
use crate::database::{Database, Seat};
use crate::session::{Session, Settings};

/// How far a session's output may run ahead of its reader.
const PIPE_BYTES: usize = 64 << 10;

/// The client's end of a session for `user`, who has logged in from `peer`. Dropping it cancels
/// the statement, and the session is terminated when `revoked` completes.
pub fn pipe(
    database: Arc<Database>,
    user: &str,
    seat: Seat,
    peer: SocketAddr,
    revoked: impl Future<Output = ()> + Send + 'static,
) -> Result<DuplexStream> {
    let application = ("application_name".to_owned(), "weir console".to_owned());
    let settings = Settings::new(user.to_owned(), vec![application])?;
    let (client, server) = tokio::io::duplex(PIPE_BYTES);
    let link = Link::over(Socket::Piped(server), Some(peer), database.hub.clone());
    let terminator = link.terminator.clone();
    let serving = tokio::spawn(Session::new(database, link, settings, seat).serve());
    tokio::spawn(async move {
        tokio::select! {
            _ = serving => {}
            () = revoked => { terminator.send_replace(true); }
        }
    });
    Ok(client)
}
