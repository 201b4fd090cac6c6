//! One node's part in one formation: its feeds, its workers and its shards.
//!
//! The coordinator reaches its own node's part by calls, and the others' by messages that make the
//! same calls. A node that is alone is a formation of one.

mod answer;
mod keeping;
mod orders;
mod shelf;

use std::collections::{BTreeMap, HashMap};
use std::net::TcpStream;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded, select, unbounded};
use parking_lot::Mutex;
use weir_connectors::Feed;
use weir_planner::catalog::RelationId;
use weir_storage::journal::{Checkpoint, Keeper, Onlooker, Progress};
use weir_storage::log::Fetched;
use weir_storage::{Error, Journal, Result};

use self::keeping::Uncommitted;
use self::shelf::Shelf;
use crate::cluster::message::{Purpose, Work};
use crate::cluster::wire::Wire;
use crate::committer::Committer;
use crate::coordinator::{Coordinator, Desk, Registry, Reply};
use crate::engine::as_sql_error;
use crate::halt::Halt;
use crate::host::Host;
use crate::publisher::{Output, Published, Publisher};
use crate::worker::Workers;
use crate::{Peers, Request, operator, storage_error};

/// How long an orderly end waits for the last commit, which the log may not be there to take.
const WIND_DOWN: Duration = Duration::from_secs(5);

type Socket = (usize, TcpStream);

pub struct Site {
    pub host: Arc<Host>,
    pub peers: Arc<Peers>,
    /// Timely's connections, as the later nodes make them.
    mesh: (Sender<Socket>, Receiver<Socket>),
    workers: OnceLock<Workers>,
    halts: Mutex<BTreeMap<RelationId, Halt>>,
    /// By number.
    feeds: Mutex<HashMap<usize, Feed>>,
    /// The last ticket, and the records that wait for the coordinator's word.
    stowed: Mutex<(u64, HashMap<u64, Fetched>)>,
    keeper: Mutex<Option<Keeper>>,
    uncommitted: Mutex<Uncommitted>,
    shelf: Shelf,
    /// A copy of the coordinator's, on the other nodes.
    registry: Mutex<Option<Registry>>,
    /// The way to the coordinator, on its own node, until that takes no more requests.
    desk: Mutex<Option<Desk>>,
}

impl Onlooker for Site {
    fn progress(&self, progress: Progress) -> Result<()> {
        self.host.report(progress);
        self.peers.check()
    }
}

impl Site {
    pub fn start(host: Arc<Host>, peers: Arc<Peers>) -> Result<Arc<Self>> {
        let (workers, halts, feeds, stowed, keeper, uncommitted, shelf, registry, desk) =
            Default::default();
        let mesh = unbounded();
        let site = Self {
            host,
            peers,
            mesh,
            workers,
            halts,
            feeds,
            stowed,
            keeper,
            uncommitted,
            shelf,
            registry,
            desk,
        };
        let site = Arc::new(site);
        site.spawn("upkeep", |site| Ok(site.keep_up()?), |_| {})?;
        site.spawn(
            "formation",
            |site| {
                let _ = site.peers.broken.recv();
                Ok(())
            },
            Self::clear_away,
        )?;
        Ok(site)
    }

    fn clear_away(&self) {
        self.host.hide(&self.peers);
        self.desk.lock().take();
        self.feeds.lock().clear();
        self.stowed.lock().1.clear();
        self.workers.get().inspect(|workers| workers.abort());
        self.shelf.clear();
    }

    /// Runs a thread whose failure ends the formation, and then `ended`.
    fn spawn(
        self: &Arc<Self>,
        name: &'static str,
        run: impl FnOnce(&Arc<Self>) -> operator::Result<()> + Send + 'static,
        ended: impl FnOnce(&Self) + Send + 'static,
    ) -> Result<()> {
        let site = self.clone();
        crate::spawn(name, move || {
            if let Err(error) = crate::contain(name, || run(&site)) {
                site.fail(&*error);
            }
            ended(&site);
        })
    }

    /// Ends the formation. It ends the node too, if that is alone or its disk is at fault.
    pub fn fail(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        let is_fatal = matches!(
            error.downcast_ref(),
            Some(Error::Corrupt(_) | Error::Disk(_) | Error::Mismatch(_))
        );
        if self.peers.check().is_ok() && (is_fatal || !self.host.is_peer) {
            self.host.halt(Some(as_sql_error(error)));
        }
        self.peers.cut_for(error)
    }

    pub fn take_mesh(&self, from: usize, wire: Wire) -> Result<()> {
        let _ = self.mesh.0.send((from, self.peers.adopt(wire)?.socket));
        Ok(())
    }

    /// Timely's connection to each other node.
    fn connect(self: &Arc<Self>) -> Result<Vec<Option<TcpStream>>> {
        let Peers { roster, me, broken, .. } = &*self.peers;
        let mut sockets: Vec<_> = roster.nodes.iter().map(|_| None).collect();
        for node in self.peers.others() {
            let peers = self.peers.clone();
            crate::spawn("ping", move || peers.watch(node))?;
        }
        for (node, socket) in sockets.iter_mut().enumerate().take(*me) {
            *socket = Some(self.peers.dial(node, &Purpose::Mesh(roster.generation, *me))?.socket);
        }
        for _ in me + 1..sockets.len() {
            select! {
                recv(self.mesh.1) -> came => came.into_iter().for_each(|(node, socket)| sockets[node] = Some(socket)),
                recv(broken) -> _ => self.peers.check()?,
            }
        }
        Ok(sockets)
    }

    fn prepare(self: &Arc<Self>, committed: Checkpoint) -> Result<()> {
        let (sockets, Peers { roster, me, .. }) = (self.connect()?, &*self.peers);
        let keeper = {
            let _store = (self.host.copying.lock(), self.host.writing.lock());
            self.peers.check()?;
            let (mirror, owned) = (self.host.mirror.clone(), roster.shards_of(*me));
            Keeper::recover(mirror, owned, (roster.generation, committed), &**self)?
        };
        self.shelf.put(keeper.snapshot().clone(), &[]);
        *self.keeper.lock() = Some(keeper);
        let workers =
            Workers::start(&self.host, &self.peers, sockets).map_err(|error| self.fail(&*error))?;
        let workers = self.workers.get_or_init(|| workers);
        self.peers.check().inspect_err(|_| workers.abort())
    }

    /// Brings every node to the journal's last commit, and starts the threads that make the next.
    pub fn coordinate(self: &Arc<Self>, mut journal: Journal) -> Result<()> {
        let committed = journal.committed().clone();
        let prepare =
            || self.prepare(committed.clone()).inspect_err(|error| drop(self.peers.cut_for(error)));
        self.peers
            .ask_all(|_| Work::Prepare(committed.clone()), prepare)
            .map_err(|error| journal.explain(error))?;
        let snapshot = self.snapshot()?;
        let registry = Registry::load(&snapshot)?;
        let (catalog, progress) = (registry.catalog.clone(), registry.progress.clone());

        let ((commits, outbox), (notify, events), (outputs, epochs)) =
            (unbounded(), unbounded(), unbounded());
        let touched = catalog.iter().map(|relation| relation.id).collect();
        let _ = outputs.send(Output { snapshot, touched, catalog: catalog.clone() });
        let published = Published::default();
        let publisher = Publisher::new(self.clone(), published.clone());
        let (desk, letters) = Desk::new();
        *self.desk.lock() = Some(desk);
        let coordinator =
            Coordinator::new(registry, self.clone(), letters, commits.clone(), published)
                .map_err(|error| self.fail(&*error))?;
        let committer = Committer::new(journal, self.clone(), notify, outputs.clone());
        self.peers
            .ask_all(|_| Work::Open, || self.show(catalog, progress, Vec::new(), Vec::new()))?;
        // An orderly stop passes from each thread to the next as its sender goes, and only the last
        // reports it, so that it can't get in before a failure.
        self.spawn(
            "publisher",
            move |_| Ok(publisher.run(&epochs)?),
            |site| match site.host.is_peer {
                true => drop(site.peers.cut("the coordinator has stepped down")),
                false => site.host.halt(None),
            },
        )?;
        self.spawn("committer", move |_| Ok(committer.run(&outbox)?), |_| drop(outputs))?;
        self.spawn("coordinator", move |_| coordinator.run(&events), |_| drop(commits))
    }

    /// Has the coordinator, if it is here, commit what it has taken in and end.
    pub fn stop(&self) -> bool {
        self.desk.lock().as_mut().map(Desk::close).is_some()
    }

    /// Ends the formation, with as few requests as possible left in doubt.
    pub fn wind_down(&self, why: &str) {
        if self.stop() {
            self.peers.breaks_within(WIND_DOWN);
        }
        self.peers.cut(why);
    }

    /// See [`Engine::submit`](crate::Engine::submit).
    pub fn submit(self: &Arc<Self>, request: Request, reply: Reply) {
        if self.peers.me == 0 {
            let refused = match &*self.desk.lock() {
                Some(desk) => desk.submit(request, reply),
                None => Err(reply),
            };
            if let Err(reply) = refused.map_err(|reply| self.host.is_peer.then_some(reply)) {
                let busy = Error::Reforming("the coordinator is stepping down".to_owned());
                reply.into_iter().for_each(|reply| reply(Err(storage_error(busy.clone()))));
            }
            return;
        }
        let peers = self.peers.clone();
        let forward = move || {
            let answer = peers.ask(0, &Work::Submit(request)).answer::<Option<_>>();
            answer.ok().flatten().map(reply);
        };
        let _ = crate::spawn("request", forward);
    }

    /// For a request from another node. `None` if its outcome is unknown.
    fn submit_and_wait(self: &Arc<Self>, request: Request) -> Option<crate::coordinator::Outcome> {
        let (reply, replied) = bounded(1);
        self.submit(request, Box::new(move |outcome| drop(reply.send(outcome))));
        replied.recv().ok()
    }
}
