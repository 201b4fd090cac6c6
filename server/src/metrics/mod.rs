//! `/metrics`, in Prometheus's text format.
//!
//! A scrape tells of this node alone, and asks no other. It needs no login, so it shows no data and
//! no reason for a failure, and names only as [`Naming`] allows.

mod ends;
mod node;
mod page;
mod relations;
mod tallies;

pub use tallies::TALLIES;

use std::net::IpAddr;
use std::sync::Arc;

use axum::http::header::{CONTENT_TYPE, HOST};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use weir_types::{Result, SqlError};

use self::ends::Ends;
use self::page::Page;
use crate::database::{Bounds, Hub, Opened};
use crate::flags::Serve;

const TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// When relations are labelled with their names. Otherwise they have their oids.
#[derive(Clone, Copy)]
pub enum Naming {
    Always,
    Never,
    /// For a request that is addressed to loopback, as a page of another site's can't be.
    Locally,
}

impl Naming {
    pub fn of(flags: &Serve) -> Self {
        match flags.metrics_names {
            Some(true) => Self::Always,
            None if flags.http.ip().is_loopback() => Self::Locally,
            _ => Self::Never,
        }
    }

    fn allows(self, headers: &HeaderMap) -> bool {
        let is_local = |authority: Authority| {
            let host = authority.host().trim_matches(['[', ']']);
            host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
        };
        match self {
            Self::Always => true,
            Self::Never => false,
            Self::Locally => headers
                .get(HOST)
                .is_none_or(|host| Authority::try_from(host.as_bytes()).is_ok_and(is_local)),
        }
    }
}

struct Exporter {
    hub: Arc<Hub>,
    opened: Arc<Opened>,
    ends: Ends,
    /// However many scrapes come, they take one thread.
    turn: Arc<tokio::sync::Mutex<()>>,
}

pub fn route(hub: Arc<Hub>, opened: Arc<Opened>) -> MethodRouter {
    let exporter = Arc::new(Exporter { hub, opened, ends: Ends::default(), turn: Arc::default() });
    get(move |headers: HeaderMap| exporter.clone().answer(headers))
}

impl Exporter {
    async fn answer(self: Arc<Self>, headers: HeaderMap) -> Response {
        let database = self.opened.get().cloned();
        let (ends, named) = match database {
            Some(database) => (self.ends.recent(&database).await, database.naming.allows(&headers)),
            None => (Bounds::new(), false),
        };
        let turn = self.turn.clone().lock_owned().await;
        let scrape = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            self.scrape(&ends, named)
        });
        match scrape.await.map_err(SqlError::internal).and_then(|text| text) {
            Ok(text) => ([(CONTENT_TYPE, TEXT)], text).into_response(),
            Err(error) => {
                tracing::warn!(%error, "cannot gather the metrics");
                (StatusCode::INTERNAL_SERVER_ERROR, "the server's log says why\n").into_response()
            }
        }
    }

    fn scrape(&self, ends: &Bounds, named: bool) -> Result<String> {
        let mut page = Page::default();
        let is_ready = self.hub.ready(&self.opened).is_ok();
        page.gauge("weir_ready", "1 if the node answers queries.")
            .add(&[], f64::from(u8::from(is_ready)));
        TALLIES.report(&mut page, is_ready);
        node::process(&mut page);
        if let Some(database) = self.opened.get() {
            node::resources(&mut page, database);
            if let Ok(at) = self.hub.latest() {
                node::formation(&mut page, database, &at);
                relations::report(&mut page, database, &at, ends, named)?;
            }
        }
        page.encode()
    }
}
