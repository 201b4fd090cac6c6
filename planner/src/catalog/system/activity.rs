//! The open connections, and what each is doing.

use std::net::SocketAddr;
use std::sync::Arc;

use super::Reader;
use super::rows::{Rows, row};
use crate::catalog::RelationId;

/// Its times are in microseconds since 1970.
#[derive(Clone)]
pub struct Activity {
    pub pid: i32,
    /// Who logged in.
    pub user: RelationId,
    pub application: String,
    pub peer: Option<SocketAddr>,
    pub backend_start: i64,
    pub xact_start: Option<i64>,
    pub query_start: Option<i64>,
    pub state_change: i64,
    pub state: &'static str,
    pub query: Arc<str>,
}

impl Reader<'_> {
    pub(super) fn pg_stat_activity(&self, rows: &mut Rows) {
        let (catalog, connections) = (self.activity)();
        for it in connections {
            let is_shown = catalog.is_superuser(self.role) || catalog.is_member(self.role, it.user);
            let shown = is_shown.then_some(&it);
            let peer = it.peer.filter(|_| is_shown);
            row!(
                rows,
                pid = it.pid,
                usesysid = it.user,
                usename = catalog.get(it.user).map(|user| user.name.as_str()),
                application_name = it.application,
                client_addr = peer.map(|peer| peer.ip().to_canonical().to_string()),
                client_port = peer.map(|peer| i32::from(peer.port())),
                backend_start = shown.map(|it| it.backend_start),
                xact_start = shown.and_then(|it| it.xact_start),
                query_start = shown.and_then(|it| it.query_start),
                state_change = shown.map(|it| it.state_change),
                state = shown.map(|it| it.state),
                query = shown.map_or("<insufficient privilege>", |it| &*it.query),
                backend_type = shown.map(|_| "client backend"),
            );
        }
    }
}
