//! One formation of the cluster, as one of its nodes sees it: who has which shard, and how to ask.
//!
//! A formation is never mended. When any of its connections fails or falls silent, the node *cuts*
//! it, which closes all the others, and so every node learns of it and every wait ends.

use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use weir_storage::journal::Generation;
use weir_storage::{Elsewhere, Epoch, Error, Page, Result, Shard, Shards, Stretch, TableId};

use super::message::{Purpose, Work};
use super::wire::{Credentials, Wire};
use crate::Stats;

const PING_INTERVAL: Duration = Duration::from_millis(250);
/// A node answers clients only this long after a ping that was returned. It is less than the next,
/// so a node that is cut off has stopped before the others go on without it.
const LEASE: Duration = Duration::from_secs(3);
const PING_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Clone, Serialize, Deserialize)]
pub struct Roster {
    /// Of the claim that it was formed under.
    pub generation: Generation,
    /// Each node's id and peer address. The first is the coordinator.
    pub nodes: Vec<(u128, String)>,
    /// Each shard's node.
    pub owners: Vec<usize>,
}

impl Roster {
    pub fn alone(generation: Generation, shards: Shards) -> Self {
        Self { generation, nodes: vec![Default::default()], owners: vec![0; shards.count()] }
    }

    pub fn shards_of(&self, node: usize) -> Vec<Shard> {
        (0..).zip(&self.owners).filter(|entry| *entry.1 == node).map(|entry| entry.0).collect()
    }

    /// How many of `most` workers each node runs, as each needs a shard; and each shard's worker,
    /// numbered over all nodes.
    pub(crate) fn workers(&self, most: usize) -> (usize, Vec<usize>) {
        let each =
            (0..self.nodes.len()).map(|node| self.shards_of(node).len()).fold(most, usize::min);
        let mut dealt = vec![0; self.nodes.len()];
        let deal = |&node: &usize| {
            dealt[node] += 1;
            node * each + (dealt[node] - 1) % each
        };
        (each, self.owners.iter().map(deal).collect())
    }
}

/// Runs a wait for another node, on whatever thread has come to it.
pub type Blocking = fn(&mut dyn FnMut());

pub struct Peers {
    pub roster: Roster,
    /// This node's index.
    pub me: usize,
    /// Of this node's workers.
    pub stats: Stats,
    link: Option<(Arc<Credentials>, Blocking)>,
    idle: Vec<Mutex<Vec<Wire>>>,
    /// When the last ping that each other node returned was sent.
    heard: Mutex<Vec<Instant>>,
    cause: OnceLock<String>,
    /// What a cut closes; `None` after it.
    open: Mutex<Option<(Vec<TcpStream>, Sender<()>)>>,
    /// Disconnects at the cut.
    pub(crate) broken: Receiver<()>,
}

/// A question that has been sent.
pub(crate) struct Asked<'a>(&'a Peers, usize, Result<Wire>);

impl Asked<'_> {
    pub fn answer<T: DeserializeOwned>(self) -> Result<T> {
        let Asked(peers, node, wire) = self;
        let mut wire = wire?;
        let answer = wire.receive::<Result<T>>().map_err(|error| peers.lost(node, &error))?;
        peers.idle[node].lock().push(wire);
        answer
    }
}

impl Peers {
    pub(crate) fn new(
        roster: Roster,
        me: usize,
        link: Option<(Arc<Credentials>, Blocking)>,
    ) -> Self {
        let (signal, broken) = bounded(0);
        Self {
            idle: roster.nodes.iter().map(|_| Mutex::default()).collect(),
            heard: Mutex::new(vec![Instant::now(); roster.nodes.len()]),
            roster,
            me,
            stats: Stats::default(),
            link,
            cause: OnceLock::new(),
            open: Mutex::new(Some((Vec::new(), signal))),
            broken,
        }
    }

    pub fn others(&self) -> impl Iterator<Item = usize> + use<'_> {
        (0..self.roster.nodes.len()).filter(|&node| node != self.me)
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.cause.get().map_or(Ok(()), |why| Err(Error::Reforming(why.clone())))
    }

    /// Fails unless this node's epochs are sure to be the newest.
    pub fn check_current(&self) -> Result<()> {
        if self.link.is_none() {
            return Ok(());
        }
        self.check()?;
        let (heard, now) = (self.heard.lock(), Instant::now());
        match self.others().find(|&node| now - heard[node] > LEASE) {
            Some(node) => {
                Err(Error::Reforming(format!("{} is not answering", self.roster.nodes[node].1)))
            }
            None => Ok(()),
        }
    }

    /// The first reason stands.
    pub(crate) fn cut(&self, why: impl Into<String>) -> Error {
        let why = self.cause.get_or_init(|| why.into()).clone();
        for socket in self.open.lock().take().into_iter().flat_map(|open| open.0) {
            let _ = socket.shutdown(Shutdown::Both);
        }
        self.idle.iter().for_each(|idle| idle.lock().clear());
        Error::Reforming(why)
    }

    pub(crate) fn cut_for(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        match error.downcast_ref() {
            Some(Error::Reforming(why)) => self.cut(why),
            _ => self.cut(error.to_string()),
        }
    }

    pub(crate) fn lost(&self, node: usize, error: &Error) -> Error {
        let address = &self.roster.nodes[node].1;
        tracing::debug!(address, %error, "a connection between nodes has failed");
        self.cut(format!("the node at {address} is gone"))
    }

    /// Waits up to `time` for the cut, and tells whether it has come.
    pub(crate) fn breaks_within(&self, time: Duration) -> bool {
        self.broken.recv_timeout(time) != Err(RecvTimeoutError::Timeout)
    }

    /// Makes a connection one of the formation's, which waits as long as the formation lasts.
    pub(crate) fn adopt(&self, wire: Wire) -> Result<Wire> {
        wire.set_patience(None)?;
        let socket =
            wire.socket.try_clone().map_err(|error| Error::Reforming(error.to_string()))?;
        self.open.lock().iter_mut().zip([socket]).for_each(|(open, socket)| open.0.push(socket));
        self.check().map(|()| wire)
    }

    pub(crate) fn dial(&self, node: usize, purpose: &Purpose) -> Result<Wire> {
        self.check()?;
        let (credentials, _) = self.link.as_ref().expect("a node that has peers has credentials");
        let dialed = Wire::dial(&self.roster.nodes[node].1, credentials)
            .and_then(|mut wire| wire.send(purpose).and_then(|()| self.adopt(wire)));
        dialed.map_err(|error| self.lost(node, &error))
    }

    pub(crate) fn ask(&self, node: usize, work: &Work) -> Asked<'_> {
        let idle = self.idle[node].lock().pop();
        let wire = idle.map_or_else(|| self.dial(node, &Purpose::Work(self.roster.generation)), Ok);
        let send = |mut wire: Wire| {
            wire.send(work).map(|()| wire).map_err(|error| self.lost(node, &error))
        };
        Asked(self, node, wire.and_then(send))
    }

    /// Asks every other node while this one does its own part. The answers are by node.
    pub(crate) fn ask_all<T: DeserializeOwned>(
        &self,
        mut work: impl FnMut(usize) -> Work,
        own: impl FnOnce() -> Result<T>,
    ) -> Result<Vec<T>> {
        let asked: Vec<_> = self.others().map(|node| self.ask(node, &work(node))).collect();
        let own = own();
        let mut answers: Vec<_> = asked.into_iter().map(Asked::answer).collect();
        answers.insert(self.me, own);
        answers.into_iter().collect()
    }

    fn ask_for_client<T: DeserializeOwned>(&self, node: usize, work: &Work) -> Result<T> {
        let (blocking, mut answer) = (self.link.as_ref().expect("there is another node").1, None);
        blocking(&mut || answer = Some(self.ask(node, work).answer()));
        answer.expect("it has been run")
    }

    /// Has another node's [`Observer::serve`](crate::Observer::serve) answer a request. It blocks.
    pub fn call(&self, node: usize, epoch: Option<Epoch>, request: Vec<u8>) -> Result<Vec<u8>> {
        self.ask_for_client(node, &Work::Serve(epoch, request.into())).map(ByteBuf::into_vec)
    }

    /// Pings a node until the cut.
    pub(crate) fn watch(&self, node: usize) {
        let pings = || -> Result<()> {
            let mut wire = self.dial(node, &Purpose::Work(self.roster.generation))?;
            wire.set_patience(Some(PING_TIMEOUT))?;
            loop {
                let sent = Instant::now();
                wire.send(&Work::Ping)?;
                wire.receive::<Result<()>>()??;
                self.heard.lock()[node] = sent;
                // Nothing more is due, so this only waits, and ends early if the other side closes.
                wire.set_patience(Some(PING_INTERVAL))?;
                if wire.socket.peek(&mut [0]).is_ok() {
                    return Err(Error::Reforming("it has closed the connection".to_owned()));
                }
                wire.set_patience(Some(PING_TIMEOUT))?;
            }
        };
        if let Err(error) = pings() {
            self.lost(node, &error);
        }
    }
}

impl Elsewhere for Peers {
    fn has(&self, shard: Shard) -> bool {
        self.roster.owners[usize::from(shard)] != self.me
    }

    fn get(
        &self,
        epoch: Epoch,
        shard: Shard,
        table: TableId,
        key: &[u8],
    ) -> Result<Option<Vec<u8>>> {
        let work = Work::Get(epoch, shard, table, key.to_vec());
        self.ask_for_client(self.roster.owners[usize::from(shard)], &work)
    }

    fn page(&self, epoch: Epoch, stretch: &Stretch) -> Result<Page> {
        let work = Work::Page(epoch, stretch.clone());
        self.ask_for_client(self.roster.owners[usize::from(stretch.shard)], &work)
    }
}
