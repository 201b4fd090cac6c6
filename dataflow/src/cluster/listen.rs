//! Answers other nodes, with a thread for each connection.

use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use weir_storage::journal::Generation;
use weir_storage::{Error, Result};

use super::message::Purpose;
use super::wire::Wire;
use super::{Cluster, Peers, Roster};
use crate::site::Site;

/// How many callers may be in their handshake at once.
const MOST_STRANGERS: usize = 256;

impl Cluster {
    pub(super) fn listen(self: Arc<Self>, listener: &TcpListener) {
        let strangers = Arc::new(AtomicUsize::new(0));
        for socket in listener.incoming() {
            let Ok(socket) = socket else {
                std::thread::sleep(Duration::from_millis(100));
                continue;
            };
            if strangers.load(Ordering::Relaxed) < MOST_STRANGERS {
                let (cluster, strangers) = (self.clone(), strangers.clone());
                let _ = crate::spawn("peer", move || cluster.greet(socket, &strangers));
            }
        }
    }

    fn greet(&self, socket: TcpStream, strangers: &AtomicUsize) {
        let from = socket.peer_addr().map(|address| address.to_string()).unwrap_or_default();
        strangers.fetch_add(1, Ordering::Relaxed);
        let wire = Wire::accept(socket, &self.credentials);
        strangers.fetch_sub(1, Ordering::Relaxed);
        match wire.and_then(|wire| self.answer(wire)) {
            Err(Error::Mismatch(_)) => {
                tracing::warn!(from, "refused a node whose secret, version or flags differ")
            }
            Err(error) => tracing::debug!(from, %error, "a node's connection has ended"),
            Ok(()) => {}
        }
    }

    fn answer(&self, mut wire: Wire) -> Result<()> {
        let (site, wire) = match wire.receive()? {
            Purpose::Status { probe } => return wire.send(&Ok::<_, Error>(self.status(&probe))),
            Purpose::Hold(shards) => {
                *self.held.lock() = (shards, true);
                return wire.send(&Ok::<_, Error>(()));
            }
            Purpose::Form(roster, index) => return wire.send(&self.enter(roster, index).map(drop)),
            Purpose::Mesh(generation, from) => return self.site(generation)?.take_mesh(from, wire),
            Purpose::Orders(generation) => {
                let site = self.site(generation)?;
                let outcome =
                    site.peers.adopt(wire).map_err(Into::into).and_then(|wire| site.obey_all(wire));
                return outcome.map_err(|error| site.fail(&*error));
            }
            Purpose::Work(generation) => (self.site(generation)?, wire),
        };
        let mut wire = site.peers.adopt(wire)?;
        loop {
            let answered = wire.receive().and_then(|work| site.answer(work, &mut wire));
            answered.map_err(|_| site.peers.cut("another node has left the formation"))?;
        }
    }

    fn site(&self, generation: Generation) -> Result<Arc<Site>> {
        let site = self.host.running().filter(|site| site.peers.roster.generation == generation);
        site.ok_or_else(|| Error::Reforming("that formation is over".to_owned()))
    }

    /// Takes this node's place in a new formation.
    pub(super) fn enter(&self, roster: Roster, index: usize) -> Result<Arc<Site>> {
        self.host.enter(Peers::new(roster, index, Some((self.credentials.clone(), self.blocking))))
    }
}
