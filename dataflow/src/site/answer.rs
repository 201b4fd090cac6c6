//! Does what another node of the formation asks.

use std::sync::Arc;

use serde::Serialize;
use serde_bytes::ByteBuf;
use weir_storage::{Error, Result};

use super::Site;
use crate::cluster::message::Work;
use crate::cluster::wire::Wire;

impl Site {
    pub fn answer(self: &Arc<Self>, work: Work, wire: &mut Wire) -> Result<()> {
        let observer = &self.host.observer;
        match work {
            Work::Ping => wire.send(&self.peers.check()),
            Work::Prepare(committed) => self.must(self.prepare(committed), wire),
            Work::Open => self.must(self.open(), wire),
            Work::Halt(id, why) => {
                self.halt_of(id).set(why);
                done(wire)
            }
            Work::Append(generation, wanted) => wire.send(&self.append(generation, &wanted)),
            Work::Apply(apply) => self.must(self.apply(apply, None), wire),
            Work::Published(epoch, stuck) => {
                observer.published(epoch, stuck);
                done(wire)
            }
            Work::Get(epoch, shard, table, key) => {
                wire.send(&self.shelf.get(epoch).and_then(|at| at.get(shard, table, &key)))
            }
            Work::Page(epoch, stretch) => {
                wire.send(&self.shelf.get(epoch).and_then(|at| at.page(&stretch)))
            }
            Work::Serve(epoch, request) => {
                let at = epoch.map(|epoch| self.shelf.get(epoch)).transpose();
                wire.send(&at.map(|at| ByteBuf::from(observer.serve(&self.peers, at, &request))))
            }
            Work::Deliver(delivery) => wire.send(&Ok::<_, Error>(self.deliver(delivery))),
            Work::Submit(request) => wire.send(&Ok::<_, Error>(self.submit_and_wait(request))),
            Work::WantEpoch => {
                self.want_epoch();
                done(wire)
            }
        }
    }

    /// For what the formation can't go on without. A fault of this node's disk is its own.
    fn must(&self, outcome: Result<impl Serialize>, wire: &mut Wire) -> Result<()> {
        wire.send(&outcome.map_err(|error| self.fail(&error)))
    }
}

fn done(wire: &mut Wire) -> Result<()> {
    wire.send(&Ok::<_, Error>(()))
}
