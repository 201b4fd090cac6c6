//! Carries out the coordinator's orders on this node's feeds and workers.

use std::sync::Arc;
use std::time::Duration;

use weir_connectors::{Feed, Subscription};
use weir_planner::catalog::RelationId;
use weir_storage::log::Fetched;

use weir_storage::journal::Sealed;

use super::Site;
use crate::cluster::message::{Cargo, Order, Parcel, Work};
use crate::cluster::wire::Wire;
use crate::coordinator::{Delivery, FeedId};
use crate::halt::Halt;
use crate::operator::Result;
use crate::worker::{Closed, Command, Pass, Workers};

impl Site {
    pub fn workers(&self) -> Result<&Workers> {
        Ok(self.workers.get().ok_or("the workers have yet to start")?)
    }

    pub fn halt_of(&self, id: RelationId) -> Halt {
        self.halts.lock().entry(id).or_default().clone()
    }

    pub fn halt_everywhere(&self, id: RelationId, why: &str) {
        self.halt_of(id).set(why);
        // If this fails, so has the formation.
        let _ = self.peers.ask_all(|_| Work::Halt(id, why.to_owned()), || Ok(()));
    }

    pub fn obey_all(self: &Arc<Self>, mut wire: Wire) -> Result<()> {
        loop {
            if let Some(closed) = self.obey(wire.receive()?, Duration::MAX, || {})? {
                wire.send(&closed)?;
            }
        }
    }

    /// Each time that `patience` runs out while it waits for the workers, it calls `late`.
    pub fn obey(
        self: &Arc<Self>,
        order: Order,
        patience: Duration,
        late: impl FnMut(),
    ) -> Result<Option<Closed>> {
        let workers = self.workers()?;
        match order {
            Order::Install(relation, time) => {
                let halt = self.halt_of(relation.id);
                workers
                    .broadcast(|| Command::Install(relation.clone(), halt.clone(), time.clone()))?;
            }
            Order::Drop(id) => {
                self.halts.lock().remove(&id).inspect(|halt| halt.set("it has been dropped"));
                workers.broadcast(|| Command::Drop(id))?;
            }
            Order::Follow(id, number, wanted) => self.follow(id, number, *wanted)?,
            Order::Unfollow(number) => drop(self.feeds.lock().remove(&number)),
            Order::Decode(lane, records, end) => {
                let mut records = records.map(|cargo| self.unload(cargo));
                records.fetched.split_off(end);
                if let Pass::Retrying { schema, .. } = &records.pass {
                    // The statement ran on some node that could. If this one can't, they stay listed.
                    let _ = self.host.config.schemas.fetch(schema, &records.fetched);
                }
                workers.send(lane, Command::Records(records))?;
            }
            Order::Discard(cargo) => drop(self.unload(cargo)),
            Order::Report(views) => {
                return workers.ask(|| Command::Report(views.clone()), patience, late).map(Some);
            }
            Order::Digest(old, new) => {
                return workers.ask(|| Command::Digest(old, new), patience, late).map(Some);
            }
            Order::Compare(old, new) => {
                return workers.ask(|| Command::Compare(old, new), patience, late).map(Some);
            }
            Order::Revive(id) => drop(self.halts.lock().remove(&id)),
            Order::Settle(times) => {
                let mut closed = workers.ask(|| Command::Settle(times.clone()), patience, late)?;
                self.uncommitted.lock().deltas = std::mem::take(&mut closed.deltas);
                let halts = self.halts.lock();
                let halted = |&id: &RelationId| Some((id, halts.get(&id)?.reason()?.to_owned()));
                closed.halted = times.keys().filter_map(halted).collect();
                return Ok(Some(closed));
            }
            Order::Seal(registry) => {
                let sealed = workers.ask(|| Command::Seal(registry.clone()), patience, late)?;
                workers.held.reset();
                let has_spilled = sealed.writes.iter().any(Sealed::is_spilled);
                let mut epoch = self.uncommitted.lock();
                (epoch.writes, epoch.registry) = (sealed.writes, registry);
                return Ok(Some(Closed { has_spilled, ..Closed::default() }));
            }
            Order::Release => workers.broadcast(|| Command::Release)?,
        }
        Ok(None)
    }

    fn follow(self: &Arc<Self>, id: FeedId, number: usize, wanted: Subscription) -> Result<()> {
        let (site, node, held) = (self.clone(), self.peers.me, self.workers()?.held.clone());
        let wanted =
            Subscription { share: (node as u32, self.peers.roster.nodes.len() as u32), ..wanted };
        let deliver = move |delivery: weir_connectors::Delivery| {
            let what = delivery.map(|records| Parcel::new(records, |records| site.stow(records)));
            site.deliver(Delivery { id, number, node, held: held.read(), what })
        };
        let feed =
            Feed::start(self.host.log.clone(), self.host.config.schemas.clone(), wanted, deliver)?;
        let mut feeds = self.feeds.lock();
        feeds.extend(self.peers.check().ok().map(|()| (number, feed)));
        Ok(())
    }

    fn stow(&self, records: Fetched) -> Cargo {
        if self.peers.me == 0 {
            return Cargo::Here(records);
        }
        let (ticket, stowed) = &mut *self.stowed.lock();
        *ticket += 1;
        stowed.insert(*ticket, records);
        Cargo::Ticket(*ticket)
    }

    /// A ticket is lost only when the formation is over, and then nothing more commits.
    fn unload(&self, cargo: Cargo) -> Fetched {
        match cargo {
            Cargo::Here(records) => records,
            Cargo::Ticket(ticket) => self.stowed.lock().1.remove(&ticket).unwrap_or_default(),
        }
    }

    /// Waits while the coordinator has enough to do. Tells whether it is still there.
    pub(super) fn deliver(&self, delivery: Delivery) -> bool {
        if self.peers.me != 0 {
            return self.peers.ask(0, &Work::Deliver(delivery)).answer().unwrap_or(false);
        }
        let deliveries = self.desk.lock().as_ref().map(|desk| desk.queue_for(delivery.id));
        deliveries.is_some_and(|deliveries| deliveries.send(delivery).is_ok())
    }
}
