//! Several nodes as one database.
//!
//! The nodes join a Kafka consumer group, and whichever is assigned the manifest's partition
//! *leads*. It claims the database, and puts the nodes that it can reach into a *formation*, which
//! lasts until one of them fails, joins or leaves. Safety rests on the claim alone: a wrong idea of
//! who is alive costs only time.

mod lead;
mod listen;
pub(crate) mod message;
mod peers;
mod placement;
mod standby;
pub(crate) mod wire;

pub use peers::{Blocking, Peers, Roster};

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use weir_connectors::Group;
use weir_storage::journal::Follower;
use weir_storage::{Error, Result, Shard};

use self::lead::Lead;
use self::message::{Purpose, Status};
use self::wire::{Credentials, HANDSHAKE_TIMEOUT, Wire};
use crate::host::Host;

/// How often the group is looked at: while all is well, and otherwise.
const ROUND: [Duration; 2] = [Duration::from_millis(500), Duration::from_millis(100)];
/// How long a node that is stopping waits for others to take its shards.
pub const HANDOVER: Duration = Duration::from_secs(60);

/// How a node is one of several.
pub struct Peering {
    pub group: Group,
    pub listener: TcpListener,
    /// Where other nodes reach the listener, and where clients connect.
    pub peer: String,
    pub address: String,
    pub secret: Option<String>,
    /// How many other nodes keep a copy of each shard. The leader's number counts.
    pub standbys: usize,
    pub blocking: Blocking,
}

/// A row of `weir.nodes`.
pub struct NodeInfo {
    pub address: String,
    pub peer: String,
    pub role: &'static str,
    pub shards: usize,
    pub standbys: usize,
    /// The bytes of changelog that its copies lack.
    pub lag: u64,
}

pub(crate) struct Cluster {
    host: Arc<Host>,
    group: Group,
    credentials: Arc<Credentials>,
    blocking: Blocking,
    peer: String,
    address: String,
    standbys: usize,
    leaving: AtomicBool,
    /// The shards to keep copies of, and whether others are yet to be deleted.
    held: Mutex<(Vec<Shard>, bool)>,
}

impl Cluster {
    pub fn start(host: Arc<Host>, follower: Follower, peering: Peering) -> Result<Arc<Self>> {
        let Peering { group, listener, peer, address, secret, standbys, blocking } = peering;
        let credentials =
            Credentials::new(&host.mirror.config.cluster, host.config.workers, secret.as_deref());
        let cluster = Arc::new(Self {
            host,
            group,
            credentials: Arc::new(credentials),
            blocking,
            peer,
            address,
            standbys,
            leaving: AtomicBool::new(false),
            held: Mutex::default(),
        });
        quiet_timely();
        let [listening, following, supervising] = [(); 3].map(|()| cluster.clone());
        crate::spawn("peers", move || listening.listen(&listener))?;
        cluster.host.spawn("standby", move || following.stand_by(follower))?;
        cluster.host.spawn("membership", move || supervising.supervise())?;
        Ok(cluster)
    }

    fn id(&self) -> u128 {
        self.host.mirror.config.claimant.id
    }

    pub fn leave(&self) {
        self.leaving.store(true, Ordering::Relaxed);
    }

    fn is_leaving(&self) -> bool {
        self.leaving.load(Ordering::Relaxed)
    }

    /// Each member's id and address, and whether it leads.
    fn members(&self) -> Result<Vec<(u128, String, bool)>> {
        let parsed = self.group.members()?.into_iter().filter_map(|member| {
            let (id, peer) = member.name.split_once('@')?;
            Some((u128::from_str_radix(id, 16).ok()?, peer.to_owned(), member.leads))
        });
        Ok(parsed.collect())
    }

    fn visit<T: DeserializeOwned>(&self, peer: &str, purpose: &Purpose) -> Result<T> {
        let mut wire = Wire::dial(peer, &self.credentials)?;
        // It may have visits of its own to make first.
        wire.set_patience(Some(3 * HANDSHAKE_TIMEOUT))?;
        wire.send(purpose)?;
        wire.receive::<Result<T>>()?
    }

    /// Of the members that answer, this one first.
    fn statuses(&self, members: &[(u128, String, bool)], probe: &[String]) -> Vec<Status> {
        let ask = |(id, peer, _): &(u128, String, bool)| match *id == self.id() {
            true => Some(self.status(probe)),
            false => self
                .visit::<Status>(peer, &Purpose::Status { probe: probe.to_vec() })
                .ok()
                .filter(|it| it.id == *id),
        };
        let mut statuses: Vec<_> = at_once(members, ask).into_iter().flatten().collect();
        statuses.sort_by_key(|status| (status.id != self.id(), status.id));
        statuses
    }

    fn status(&self, probe: &[String]) -> Status {
        let is_lost = |peer: &String| {
            (*peer != self.peer && Wire::dial(peer, &self.credentials).is_err())
                .then(|| peer.clone())
        };
        let unreachable = at_once(probe, is_lost).into_iter().flatten().collect();
        let peers = self.host.last_opened();
        Status {
            id: self.id(),
            peer: self.peer.clone(),
            address: self.address.clone(),
            leaving: self.is_leaving(),
            generation: peers.as_ref().map(|peers| peers.roster.generation),
            index: peers.as_ref().map_or(0, |peers| peers.me),
            owned: peers.map_or(Vec::new(), |peers| peers.roster.shards_of(peers.me)),
            held: self.held.lock().0.clone(),
            reached: self.host.mirror.reached(),
            unreachable,
        }
    }

    pub fn nodes(&self) -> Result<Vec<NodeInfo>> {
        let statuses = self.statuses(&self.members()?, &[]);
        let generation = self.host.last_opened().map(|peers| peers.roster.generation);
        let newest =
            |shard: usize| statuses.iter().map(|node| node.reached[shard]).max().unwrap_or(0);
        let describe = |node: &Status| {
            let owned = if node.generation == generation { &node.owned[..] } else { &[] };
            let copies = node
                .held
                .iter()
                .filter(|shard| !owned.contains(shard))
                .map(|&shard| usize::from(shard));
            NodeInfo {
                address: node.address.clone(),
                peer: node.peer.clone(),
                role: match (owned, node.index) {
                    _ if node.leaving => "leaving",
                    ([], _) => "joining",
                    (_, 0) => "coordinator",
                    _ => "worker",
                },
                shards: owned.len(),
                standbys: copies.clone().count(),
                lag: copies.map(|shard| newest(shard) - node.reached[shard]).sum(),
            }
        };
        Ok(statuses.iter().map(describe).collect())
    }

    /// Joins the group, unless its members refuse this node.
    fn join(&self) -> Result<weir_connectors::Membership> {
        for (_, peer, _) in self.members()? {
            if let Err(refusal @ Error::Mismatch(_)) = Wire::dial(&peer, &self.credentials) {
                return Err(refusal);
            }
        }
        self.group.join(&format!("{:032x}@{}", self.id(), self.peer))
    }

    /// Runs until this node has left.
    fn supervise(self: Arc<Self>) -> Result<()> {
        let membership = self.host.patiently(|| self.join())?;
        self.host.observer.starting("waiting to join the cluster".to_owned());
        let (mut lead, mut deadline) = (Lead::new(self.clone()), None);
        loop {
            let site = self.host.running();
            if self.is_leaving()
                && (site.is_none()
                    || *deadline.get_or_insert(Instant::now() + HANDOVER) < Instant::now())
            {
                break;
            }
            match self.members().and_then(|members| lead.round(&members)) {
                Ok(true) => {}
                Ok(false) => break,
                Err(error @ (Error::Corrupt(_) | Error::Disk(_) | Error::Mismatch(_))) => {
                    return Err(error);
                }
                Err(error) => tracing::warn!(%error, "cannot form the cluster yet"),
            }
            match self.host.running() {
                Some(site) => drop(site.peers.breaks_within(ROUND[usize::from(self.is_leaving())])),
                None => std::thread::sleep(ROUND[1]),
            }
        }
        self.host.running().inspect(|site| site.wind_down("a node is leaving"));
        drop(membership);
        self.host.halt(None);
        Ok(())
    }
}

/// Runs `work` for each item, all at the same time.
fn at_once<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().filter_map(|thread| thread.join().ok()).collect()
    })
}

/// Timely's threads panic when a connection ends, which here is no fault.
fn quiet_timely() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.location().is_some_and(|place| place.file().contains("timely_communication")) {
            report(panic);
        }
    }));
}
