//! What the leading node does in each round: forms the cluster, or moves it towards balance.

use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use weir_storage::{Journal, Result};

use super::message::{Purpose, Status};
use super::{Cluster, Roster, at_once, placement};
use crate::site::Site;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub struct Lead {
    cluster: Arc<Cluster>,
    /// The most that any node had of each shard in the last round.
    reached: Option<Vec<u64>>,
    /// When it last tried to form the cluster, and how long it leaves before the next try.
    tried: Option<(Instant, Duration)>,
}

impl Lead {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, reached: None, tried: None }
    }

    /// Returns false once this node is leaving, and may.
    pub fn round(&mut self, members: &[(u128, String, bool)]) -> Result<bool> {
        let (cluster, leader) = (&self.cluster, members.iter().find(|member| member.2));
        let site = cluster.host.running().filter(|site| site.peers.me == 0);
        if leader.is_none_or(|leader| leader.0 != cluster.id()) {
            site.zip(leader).inspect(|(site, _)| site.wind_down("another node leads now"));
            return Ok(true);
        }
        let Some(site) = site else {
            if self.tried.is_some_and(|(at, pause)| at.elapsed() < pause) {
                return Ok(true);
            }
            let nodes = self.survey(members, &[]);
            return self.form(&nodes, &placement::quickest(&nodes)).map(|()| true);
        };
        let roster = &site.peers.roster.nodes;
        match roster.iter().find(|node| members.iter().all(|member| member.0 != node.0)) {
            Some((_, peer)) => Err(site.peers.cut(format!("Kafka no longer hears from {peer}"))),
            None => self.balance(&site, &self.survey(members, roster)),
        }
    }

    /// The members that can all reach each other. Those of `together` are known to.
    fn survey(&self, members: &[(u128, String, bool)], together: &[(u128, String)]) -> Vec<Status> {
        let is_known = |node: &Status| together.iter().any(|known| known.0 == node.id);
        let mut nodes = self.cluster.statuses(members, &[]);
        if nodes.len() > 1 && !nodes.iter().all(is_known) {
            let answered =
                nodes.iter().map(|node| (node.id, node.peer.clone(), false)).collect_vec();
            nodes = self
                .cluster
                .statuses(&answered, &nodes.iter().map(|node| node.peer.clone()).collect_vec());
        }
        nodes[1..].sort_by_key(|node| !is_known(node));
        let mut chosen = Vec::<Status>::new();
        for node in nodes {
            let is_apart = |other: &Status| {
                other.unreachable.contains(&node.peer) || node.unreachable.contains(&other.peer)
            };
            if is_known(&node) || !chosen.iter().any(is_apart) {
                chosen.push(node);
            }
        }
        chosen
    }

    fn balance(&mut self, site: &Site, nodes: &[Status]) -> Result<bool> {
        let roster = &site.peers.roster;
        let index = |&owner: &usize| nodes.iter().position(|node| node.id == roster.nodes[owner].0);
        // If one of the formation doesn't answer, the pings will tell.
        let Some(present) = roster.owners.iter().map(index).collect::<Option<Vec<_>>>() else {
            return Ok(true);
        };
        let Some(wanted) = placement::balanced(nodes) else { return Ok(!nodes[0].leaving) };

        let mut held = placement::copies(nodes, &wanted, self.cluster.standbys);
        (0..).zip(&present).for_each(|(shard, &owner)| held[owner].push(shard));
        let held = held.into_iter().map(|shards| shards.into_iter().sorted().dedup().collect_vec());
        let news = nodes.iter().zip(held).filter(|(node, held)| node.held != *held).collect_vec();
        at_once(&news, |(node, held)| {
            self.cluster.visit::<()>(&node.peer, &Purpose::Hold(held.clone()))
        });
        let newest = |shard: usize| nodes.iter().map(|node| node.reached[shard]).max().unwrap_or(0);
        let before = self.reached.replace((0..wanted.len()).map(newest).collect());
        if wanted == present
            || !before.is_some_and(|before| placement::is_warm(nodes, &wanted, &before))
        {
            return Ok(true);
        }
        // The next leader finds the shards where they are warm.
        if nodes[0].leaving {
            return Ok(false);
        }
        site.wind_down("shards are moving");
        self.form(nodes, &wanted).map(|()| true)
    }

    fn form(&mut self, nodes: &[Status], owners: &[usize]) -> Result<()> {
        let (cluster, host) = (&self.cluster, &self.cluster.host);
        // Formations that fail at once are tried ever less often, as each leaves a claim in the manifest.
        let recent = self.tried.filter(|(at, pause)| at.elapsed() < *pause + LONGEST_PAUSE);
        let pause = recent.map_or(FIRST_PAUSE, |(_, pause)| LONGEST_PAUSE.min(2 * pause));
        (self.reached, self.tried) = (None, Some((Instant::now(), pause)));
        let chosen = (0..nodes.len()).filter(|at| owners.contains(at)).collect_vec();
        let journal = Journal::claim(host.mirror.follower())?;
        let roster = Roster {
            generation: journal.generation()?,
            nodes: chosen.iter().map(|&at| (nodes[at].id, nodes[at].peer.clone())).collect(),
            owners: owners.iter().filter_map(|owner| chosen.binary_search(owner).ok()).collect(),
        };
        let shares = (0..chosen.len())
            .map(|at| format!("{}: {}", roster.nodes[at].1, roster.shards_of(at).len()));
        tracing::info!(
            generation = roster.generation,
            shards = shares.format(", ").to_string(),
            "forming the cluster"
        );
        let site = cluster.enter(roster.clone(), 0)?;
        let others = site.peers.others().collect_vec();
        let told = at_once(&others, |&at| {
            cluster.visit::<()>(&roster.nodes[at].1, &Purpose::Form(roster.clone(), at))
        });
        let formed = told.into_iter().try_collect().and_then(|()| site.coordinate(journal));
        formed.inspect_err(|error| drop(site.peers.cut_for(error)))
    }
}
