//! The console: a page, and the three requests that it makes.
//!
//! The page has no powers of its own. It trades a role's password for a [ticket](tickets), and
//! learns all that it shows by SQL, each request of which is an ordinary session of that role.

mod assets;
mod lines;
mod tickets;
mod visitor;

pub use visitor::Channel;

use std::sync::Arc;

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Router, middleware};
use serde::Deserialize;
use serde_json::{Value, json};
use weir_types::{Result, SqlError, SqlState};

use self::tickets::Tickets;
use self::visitor::Visitor;
use crate::database::{Database, Hub, Opened};
use crate::http::PATIENCE;
use crate::protocol::{pipe, violation};

const MAX_LOGIN_BYTES: usize = 10_000;
const MAX_SQL_BYTES: usize = 1 << 20;

struct Console {
    hub: Arc<Hub>,
    opened: Arc<Opened>,
    tickets: Tickets,
}

impl Console {
    fn database(&self) -> Result<Arc<Database>> {
        self.hub.ready(&self.opened).map_err(|_| self.hub.public_refusal())
    }
}

pub fn routes(hub: Arc<Hub>, opened: Arc<Opened>) -> Router {
    Router::new()
        .route("/api/login", post(log_in))
        .route("/api/logout", post(log_out))
        .route("/api/sql", post(run))
        .with_state(Arc::new(Console { hub, opened, tickets: Tickets::default() }))
        .merge(assets::routes())
        .layer(middleware::from_fn(visitor::screen))
}

/// An error that comes before any SQL has run, and so is the whole response.
struct Refusal(SqlError);

impl From<SqlError> for Refusal {
    fn from(error: SqlError) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self.0.code.0 {
            "08P01" => StatusCode::BAD_REQUEST,
            "28000" | "28P01" => StatusCode::UNAUTHORIZED,
            "42501" => StatusCode::FORBIDDEN,
            "57014" => StatusCode::REQUEST_TIMEOUT,
            "54000" => StatusCode::PAYLOAD_TOO_LARGE,
            "53300" => StatusCode::TOO_MANY_REQUESTS,
            "57P03" => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, reply(&lines::error(&self.0))).into_response()
    }
}

fn reply(value: &Value) -> Response {
    ([(CONTENT_TYPE, "application/json")], format!("{value}\n")).into_response()
}

async fn read(body: Body, most: usize) -> Result<Bytes> {
    let late = |_| SqlError::new(SqlState::QUERY_CANCELED, "the request came too slowly");
    tokio::time::timeout(PATIENCE, to_bytes(body, most)).await.map_err(late)?.map_err(|_| {
        let message = format!("the request is cut short, or longer than {most} bytes");
        SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Credentials {
    user: String,
    #[serde(default)]
    password: String,
}

async fn log_in(
    State(console): State<Arc<Console>>,
    Extension(visitor): Extension<Visitor>,
    body: Body,
) -> Result<Response, Refusal> {
    // The parser's own message could quote the password.
    let Credentials { user, password } =
        serde_json::from_slice(&read(body, MAX_LOGIN_BYTES).await?)
            .map_err(|_| violation("a login is a JSON object with a user and a password"))?;
    let database = console.database()?;
    let token = console.tickets.issue(&database, user, password, visitor).await?;
    Ok(reply(&json!({ "token": token })))
}

async fn log_out(State(console): State<Arc<Console>>, headers: HeaderMap) -> StatusCode {
    console.tickets.revoke(&headers);
    StatusCode::NO_CONTENT
}

async fn run(
    State(console): State<Arc<Console>>,
    Extension(visitor): Extension<Visitor>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Refusal> {
    let database = console.database()?;
    let ticket = console.tickets.find(&headers)?;
    let body = read(body, MAX_SQL_BYTES).await?;
    let sql = str::from_utf8(&body).ok().filter(|sql| !sql.contains('\0'));
    let sql = sql.ok_or_else(|| violation("SQL must be UTF-8, with no zero byte"))?;
    let seat = ticket.seat(&database, visitor)?;
    let revoked = ticket.clone().revoked(database.clone(), visitor);
    let session = pipe(database, &ticket.user, seat, visitor.peer, revoked)?;
    let lines = lines::answer(session, sql).await?;
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], lines).into_response())
}
