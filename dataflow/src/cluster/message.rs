//! What nodes say to each other.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use weir_connectors::Subscription;
use weir_planner::catalog::{Relation, RelationId};
use weir_storage::journal::{Checkpoint, Generation};
use weir_storage::log::{Fetched, Offset};
use weir_storage::{Epoch, Shard, Stretch, TableId};

use super::Roster;
use crate::coordinator::{Delivery, FeedId};
use crate::operator::Time;
use crate::progress::EventTime;
use crate::worker::{Records, RegistryWrite};
use crate::{Delta, Request};

/// The first message on a connection, which says what it is for.
#[derive(Serialize, Deserialize)]
pub enum Purpose {
    /// Asks for a [`Status`], with which of these addresses the node can't reach.
    Status { probe: Vec<String> },
    /// Names the shards to keep copies of. Others are deleted.
    Hold(Vec<Shard>),
    /// Ends the node's formation, and begins this one, in which it has this index.
    Form(Roster, usize),
    /// For timely, from the node of this index.
    Mesh(Generation, usize),
    /// The coordinator's [`Order`]s, one after another.
    Orders(Generation),
    /// Any number of [`Work`]s, each followed by its answer.
    Work(Generation),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Status {
    pub id: u128,
    pub peer: String,
    /// Where its clients connect.
    pub address: String,
    pub leaving: bool,
    /// Of its last formation, with its index and its shards in that.
    pub generation: Option<Generation>,
    pub index: usize,
    pub owned: Vec<Shard>,
    pub held: Vec<Shard>,
    /// How many bytes of each shard's history it has.
    pub reached: Vec<u64>,
    pub unreachable: Vec<String>,
}

/// From the coordinator to a node's feeds and workers. Those that the workers reply to are answered.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Install(Arc<Relation>, EventTime),
    Drop(RelationId),
    Follow(FeedId, usize, Box<Subscription>),
    Unfollow(usize),
    /// For the worker of a lane: the records before an offset.
    Decode(usize, Records<Cargo>, Offset),
    Discard(Cargo),
    Report(Vec<RelationId>),
    /// These two are of a relation and its successor.
    Digest(RelationId, RelationId),
    Compare(RelationId, RelationId),
    /// Forgets that a relation has stopped, if it has.
    Revive(RelationId),
    Settle(Arc<BTreeMap<RelationId, Time>>),
    Seal(Arc<Vec<RegistryWrite>>),
    Release,
}

/// Records stay on the node that fetched them, which tells the coordinator only this.
#[derive(Serialize, Deserialize)]
pub struct Parcel {
    pub partition: u32,
    pub next: Offset,
    pub at_end: bool,
    pub count: usize,
    pub bytes: usize,
    pub cargo: Cargo,
}

#[derive(Serialize, Deserialize)]
pub enum Cargo {
    Here(Fetched),
    Ticket(u64),
}

impl Parcel {
    pub fn new(records: Fetched, stow: impl FnOnce(Fetched) -> Cargo) -> Self {
        let Fetched { partition, next, at_end, .. } = records;
        Self {
            partition,
            next,
            at_end,
            count: records.len(),
            bytes: records.size(),
            cargo: stow(records),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Work {
    Ping,
    /// Connect, restore to this checkpoint, and start the workers.
    Prepare(Checkpoint),
    /// All have prepared, so read the catalog and answer clients.
    Open,
    Halt(RelationId, String),
    /// Send the epoch's blocks, and return the changes to these relations.
    Append(Generation, Vec<RelationId>),
    Apply(Apply),
    Published(Epoch, BTreeMap<RelationId, String>),
    Get(Epoch, Shard, TableId, Vec<u8>),
    Page(Epoch, Stretch),
    /// For the server, with the snapshot of an epoch if it needs one.
    Serve(Option<Epoch>, ByteBuf),
    // The rest go to the coordinator.
    Deliver(Delivery),
    Submit(Request),
    WantEpoch,
}

#[derive(Serialize, Deserialize)]
pub struct Apply {
    pub committed: Checkpoint,
    /// What of the progress isn't stored.
    pub now: i64,
    pub stalls: BTreeMap<RelationId, String>,
    /// The other nodes' changes to the relations that this one last said it watches.
    pub deltas: Vec<(RelationId, Delta)>,
    pub followed: Vec<RelationId>,
    /// The older epochs that some node still reads.
    pub in_use: Vec<Epoch>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Applied {
    pub watched: Vec<RelationId>,
    pub in_use: Vec<Epoch>,
}
