//! What this server asks of a cluster's other nodes, and how it answers them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use weir_dataflow::{NodeInfo, Peers, Request, storage_error};
use weir_planner::catalog::RelationId;
use weir_storage::{Epoch, Snapshot};
use weir_types::{Result, SqlError, SqlState};

use super::hub::POLL;
use super::{Database, Hub, Survey, locking};
use crate::pull::Assignment;

pub const OUTCOME_UNKNOWN: SqlState = SqlState("40003");

#[derive(Serialize, Deserialize)]
pub enum Call {
    Locks(locking::Call),
    Scan(Assignment),
    Survey(Vec<RelationId>),
}

/// Blocks until another node has answered. With an epoch, it answers from its shards as of then.
pub fn call<T: DeserializeOwned>(
    peers: &Peers,
    node: usize,
    epoch: Option<Epoch>,
    call: &Call,
) -> Result<T> {
    let request = postcard::to_stdvec(call).map_err(SqlError::internal)?;
    let answer = peers.call(node, epoch, request).map_err(storage_error)?;
    postcard::from_bytes::<Result<T>>(&answer).map_err(SqlError::internal)?
}

pub(super) fn serve(
    hub: &Hub,
    peers: &Arc<Peers>,
    at: Option<Snapshot>,
    request: &[u8],
) -> Vec<u8> {
    let answer = || -> Result<Vec<u8>> {
        match postcard::from_bytes::<Call>(request).map_err(SqlError::internal)? {
            Call::Locks(call) => Ok(hub.locking.serve(peers, call)),
            Call::Scan(assignment) => {
                let at = at.ok_or_else(|| SqlError::internal("a scan with no epoch"))?;
                postcard::to_stdvec(&Ok::<_, SqlError>(assignment.page(&at)))
                    .map_err(SqlError::internal)
            }
            Call::Survey(ids) => {
                let at = at.ok_or_else(|| SqlError::internal("a survey with no epoch"))?;
                postcard::to_stdvec(&Survey::here(peers, &at, &ids)).map_err(SqlError::internal)
            }
        }
    };
    // A panic would close the connection, and so end the formation.
    catch_unwind(AssertUnwindSafe(answer))
        .unwrap_or_else(|_| Err(SqlError::internal("the statement panicked on another node")))
        .unwrap_or_else(|error| postcard::to_stdvec(&Err::<(), _>(error)).unwrap_or_default())
}

/// Of a request that its client has stopped waiting for.
pub fn in_doubt(why: &SqlError) -> SqlError {
    SqlError::new(OUTCOME_UNKNOWN, format!("the outcome of the commit is unknown: {why}"))
        .with_hint("Find out whether it has committed before you run it again.")
}

/// Of a request whose formation ended before it was answered.
pub(super) fn unanswered() -> SqlError {
    SqlError::new(OUTCOME_UNKNOWN, "the cluster changed while the statement was committing")
        .with_detail("The statement may or may not have committed.")
        .with_hint("Find out whether it has before you run it again.")
}

impl Database {
    fn was_cut_short(&self, outcome: &Result<()>) -> bool {
        let codes = [SqlState::SERIALIZATION_FAILURE, OUTCOME_UNKNOWN];
        self.is_peer && outcome.as_ref().is_err_and(|error| codes.contains(&error.code))
    }

    /// Commits a request that conflicts with none and does no harm twice, in whichever formation.
    pub(super) async fn repeat(&self, request: impl Fn() -> Request) -> Result<()> {
        loop {
            self.hub.current().await?;
            let outcome = self.submit(request(), None).await.map(drop);
            if !self.was_cut_short(&outcome) {
                return outcome;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// As `repeat`, but it is submitted at once, and seen through however long that takes.
    pub(super) fn insist(
        self: Arc<Self>,
        request: impl Fn() -> Request + Send + Sync + 'static,
    ) -> JoinHandle<()> {
        let (reply, replied) = oneshot::channel();
        self.engine.submit(request(), move |outcome| drop(reply.send(outcome.map(drop))));
        tokio::spawn(async move {
            let mut outcome = replied.await.unwrap_or_else(|_| Err(unanswered()));
            while self.was_cut_short(&outcome) {
                outcome = self.repeat(&request).await;
            }
        })
    }

    /// `None` unless it is one of a cluster's nodes.
    pub async fn nodes(self: Arc<Self>) -> Result<Option<Vec<NodeInfo>>> {
        let asking = tokio::task::spawn_blocking(move || self.engine.nodes().transpose());
        asking.await.map_err(SqlError::internal)?
    }

    /// The bytes of changelog that a replica has yet to apply.
    pub async fn lag(self: Arc<Self>) -> Result<u64> {
        tokio::task::spawn_blocking(move || self.engine.lag()).await.map_err(SqlError::internal)?
    }
}
