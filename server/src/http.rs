//! The `--http` port: health checks, metrics and the [console](crate::console).
//!
//! With a certificate the port speaks both HTTP and HTTPS, told apart by a client's first byte, so
//! that probes and scrapers need no TLS.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::console::{self, Channel};
use crate::database::{Hub, Opened};
use crate::protocol::Entrance;

/// How long a client has for each of a handshake, a request's headers and its body.
pub const PATIENCE: Duration = Duration::from_secs(15);
/// More wait to be accepted, so that this port can't use up the process's files.
const MAX_CONNECTIONS: usize = 512;
const MAX_BUFFER_BYTES: usize = 64 << 10;
/// The type of the record that a TLS client opens with.
const TLS_HANDSHAKE: u8 = 22;

pub async fn listen(
    listener: TcpListener,
    hub: Arc<Hub>,
    opened: Arc<Opened>,
    entrance: Arc<Entrance>,
) {
    let (routes, room) = (routes(hub, opened), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    while let Ok(place) = room.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((socket, peer)) => {
                let (routes, entrance) = (routes.clone(), entrance.clone());
                tokio::spawn(async move {
                    if let Err(error) = greet(socket, peer, routes, &entrance).await {
                        tracing::debug!(%error, %peer, "an HTTP connection has failed");
                    }
                    drop(place);
                });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept an HTTP connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

fn routes(hub: Arc<Hub>, opened: Arc<Opened>) -> Router {
    let routes = console::routes(hub.clone(), opened.clone())
        .route("/metrics", crate::metrics::route(hub.clone(), opened.clone()));
    let ready = move || {
        std::future::ready(match hub.ready(&opened) {
            Ok(_) => (StatusCode::OK, "ready\n".to_owned()),
            Err(_) => (StatusCode::SERVICE_UNAVAILABLE, format!("{}\n", hub.public_refusal())),
        })
    };
    routes.route("/healthz", get(|| async { "ok\n" })).route("/readyz", get(ready))
}

async fn greet(
    socket: TcpStream,
    peer: SocketAddr,
    routes: Router,
    entrance: &Entrance,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut first = [0];
    timeout(PATIENCE, socket.peek(&mut first)).await??;
    match &entrance.tls {
        Some(tls) if first == [TLS_HANDSHAKE] => {
            let socket = timeout(PATIENCE, tls.acceptor.accept(socket)).await??;
            serve(socket, routes, Channel { peer, declines_tls: false }).await
        }
        tls => serve(socket, routes, Channel { peer, declines_tls: tls.is_some() }).await,
    }
}

async fn serve<S>(socket: S, routes: Router, channel: Channel) -> io::Result<()>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let service = TowerToHyperService::new(routes.layer(Extension(channel)));
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(PATIENCE)
        .max_buf_size(MAX_BUFFER_BYTES)
        .serve_connection(TokioIo::new(socket), service);
    connection.await.map_err(io::Error::other)
}
