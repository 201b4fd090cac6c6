//! The open connections, by the process ids that their clients know them by.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use pgwire::messages::response::TransactionStatus;
use tokio::sync::watch;
use weir_planner::catalog::RelationId;
use weir_planner::catalog::system::Activity;

use crate::metrics::TALLIES;

/// Each process counts from a random start, so that a pid is very unlikely to be another node's too.
pub fn next_pid() -> i32 {
    static CONNECTIONS: LazyLock<AtomicU32> =
        LazyLock::new(|| AtomicU32::new(uuid::Uuid::new_v4().as_u128() as u32));
    (CONNECTIONS.fetch_add(1, Ordering::Relaxed) % i32::MAX as u32) as i32 + 1
}

/// A connection, as the others reach it.
pub struct Backend {
    pub user: RelationId,
    pub canceller: watch::Sender<()>,
    pub terminator: watch::Sender<bool>,
    activity: Mutex<Activity>,
}

#[derive(Default)]
pub struct Backends(Mutex<BTreeMap<i32, Arc<Backend>>>);

/// A connection's entry, removed when this is dropped.
pub struct Presence {
    backends: Arc<Backends>,
    pid: i32,
    backend: Arc<Backend>,
}

fn now() -> i64 {
    chrono::Utc::now().timestamp_micros()
}

fn end_query(activity: &Activity, now: i64) {
    if activity.state == "active" {
        TALLIES.query_ended(now - activity.state_change);
    }
}

/// What others are shown of a text that has parsed. In such a text a password comes after the word
/// that announces it, or after the `DEFINE` of a variable for it, so only the part shown is searched.
pub fn shown_text(sql: &str) -> Arc<str> {
    const LONGEST: usize = 1023;
    let start = &sql[..sql.floor_char_boundary(LONGEST)];
    let lower = start.to_ascii_lowercase();
    let mut words = lower.split(|ch: char| !ch.is_alphanumeric());
    let defines = lower.contains("define") && words.any(|word| word == "define");
    match lower.contains("password") || lower.contains("secret") || defines {
        true => "<hidden, as it may hold a password>".into(),
        false => start.into(),
    }
}

impl Backends {
    pub fn enter(
        self: &Arc<Self>,
        pid: i32,
        user: RelationId,
        peer: Option<SocketAddr>,
        canceller: watch::Sender<()>,
        terminator: watch::Sender<bool>,
    ) -> Presence {
        let activity = Mutex::new(Activity {
            pid,
            user,
            application: String::new(),
            peer,
            backend_start: now(),
            xact_start: None,
            query_start: None,
            state_change: now(),
            state: "idle",
            query: Arc::default(),
        });
        let backend = Arc::new(Backend { user, canceller, terminator, activity });
        self.0.lock().insert(pid, backend.clone());
        Presence { backends: self.clone(), pid, backend }
    }

    pub fn find(&self, pid: i32) -> Option<Arc<Backend>> {
        self.0.lock().get(&pid).cloned()
    }

    pub fn activity(&self) -> Vec<Activity> {
        self.0.lock().values().map(|backend| backend.activity.lock().clone()).collect()
    }
}

impl Presence {
    /// `query` is from [`shown_text`].
    pub fn begin(&self, query: Arc<str>) {
        let (mut it, now) = (self.backend.activity.lock(), now());
        end_query(&it, now);
        it.xact_start.get_or_insert(now);
        it.query_start = Some(now);
        it.state_change = now;
        it.state = "active";
        it.query = query;
    }

    pub fn rest(&self, status: TransactionStatus) {
        let (mut it, now) = (self.backend.activity.lock(), now());
        end_query(&it, now);
        it.state = match status {
            TransactionStatus::Idle => {
                it.xact_start = None;
                "idle"
            }
            TransactionStatus::Transaction => "idle in transaction",
            TransactionStatus::Error => "idle in transaction (aborted)",
        };
        it.state_change = now;
    }

    pub fn name_application(&self, name: &str) {
        name.clone_into(&mut self.backend.activity.lock().application);
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.backends.0.lock().remove(&self.pid);
    }
}
