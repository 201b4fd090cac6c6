//! Every node's feeds and workers, as the coordinator sees them.

use std::sync::Arc;
use std::time::Duration;

use crate::cluster::message::{Order, Purpose};
use crate::cluster::wire::Wire;
use crate::operator::Result;
use crate::site::Site;
use crate::worker::Closed;

pub struct Crew {
    pub site: Arc<Site>,
    /// To each node after this one.
    lines: Vec<Wire>,
}

impl Crew {
    pub fn new(site: Arc<Site>) -> Result<Self> {
        let (peers, purpose) = (&site.peers, Purpose::Orders(site.peers.roster.generation));
        let lines = peers
            .others()
            .map(|node| peers.dial(node, &purpose))
            .collect::<weir_storage::Result<_>>()?;
        Ok(Self { site, lines })
    }

    pub fn nodes(&self) -> usize {
        self.lines.len() + 1
    }

    fn write(&mut self, node: usize, order: &Order) -> Result<()> {
        Ok(self.lines[node - 1].send(order).map_err(|error| self.site.peers.lost(node, &error))?)
    }

    pub fn send(&mut self, node: usize, order: Order) -> Result<()> {
        match node {
            0 => self.site.obey(order, Duration::MAX, || {}).map(drop),
            _ => self.write(node, &order),
        }
    }

    pub fn broadcast(&mut self, order: Order) -> Result<()> {
        self.ask_patiently(order, Duration::MAX, || {}).map(drop)
    }

    pub fn ask(&mut self, order: Order) -> Result<Closed> {
        self.ask_patiently(order, Duration::MAX, || {})
    }

    /// Puts every node's answer together. Each time that `patience` runs out, it calls `late`.
    pub fn ask_patiently(
        &mut self,
        order: Order,
        patience: Duration,
        late: impl FnMut(),
    ) -> Result<Closed> {
        (1..self.nodes()).try_for_each(|node| self.write(node, &order))?;
        let Some(mut all) = self.site.obey(order, patience, late)? else {
            return Ok(Closed::default());
        };
        for (node, line) in (1..).zip(&mut self.lines) {
            all.absorb(line.receive().map_err(|error| self.site.peers.lost(node, &error))?);
        }
        Ok(all)
    }
}
