//! `/healthz` says that the process is up, and `/readyz` whether it answers queries.

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;

use crate::database::{Hub, Opened};

pub async fn listen(listener: TcpListener, hub: Arc<Hub>, opened: Arc<Opened>) {
    let ready = move || {
        std::future::ready(match hub.ready(&opened) {
            Ok(_) => (StatusCode::OK, "ready\n".to_owned()),
            Err(_) => (StatusCode::SERVICE_UNAVAILABLE, format!("{}\n", hub.public_refusal())),
        })
    };
    let routes =
        Router::new().route("/healthz", get(|| async { "ok\n" })).route("/readyz", get(ready));
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::error!(%error, "the HTTP server has stopped");
    }
}
