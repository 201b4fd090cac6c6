//! Which faults a seed gives: one of each kind, and then any number at random.

use std::fmt;
use std::time::Duration;

use super::NODES;
use crate::harness::Cut;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Kill,
    LoseDisk,
    Terminate,
    Freeze,
    /// One node is cut off from the others, both ways.
    FromPeers(Cut),
    FromBroker(Cut),
    RestartBroker,
}

pub struct Fault {
    pub kind: Kind,
    /// Counted from the coordinator.
    pub victim: usize,
    /// `None` for as long as it takes the others to go on.
    pub lasts: Option<Duration>,
}

/// Each kind, whether it is brief, and how often it is drawn. The slow ones are rare.
const KINDS: [(Kind, bool, usize); 15] = [
    (Kind::Kill, false, 6),
    (Kind::Terminate, false, 5),
    (Kind::Freeze, true, 6),
    (Kind::Freeze, false, 3),
    (Kind::LoseDisk, false, 3),
    (Kind::FromPeers(Cut::Reset), false, 4),
    (Kind::FromPeers(Cut::BlackHole), false, 2),
    (Kind::FromBroker(Cut::Reset), false, 1),
    (Kind::FromBroker(Cut::BlackHole), false, 2),
    (Kind::RestartBroker, true, 1),
    (Kind::Kill, true, 3),
    (Kind::FromPeers(Cut::Reset), true, 3),
    (Kind::FromPeers(Cut::BlackHole), true, 2),
    (Kind::FromBroker(Cut::Reset), true, 3),
    (Kind::FromBroker(Cut::BlackHole), true, 2),
];
/// How many of those every campaign begins with. The rest are brief forms of them.
const ALWAYS: usize = 10;

pub fn faults(seed: u64, count: Option<usize>) -> Vec<Fault> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let lots: Vec<_> = KINDS.iter().flat_map(|entry| std::iter::repeat_n(entry, entry.2)).collect();
    let fault = |number: usize| {
        let (kind, is_brief, _) =
            if number < ALWAYS { KINDS[number] } else { *lots[rng.usize(..lots.len())] };
        // A freeze may end just as a node's lease does, or as the others give it up.
        let longest = if kind == Kind::Freeze { 4500 } else { 1500 };
        let lasts = is_brief.then(|| Duration::from_millis(rng.u64(..longest)));
        Fault { kind, victim: if number == 0 { 0 } else { rng.usize(..NODES) }, lasts }
    };
    (0..count.unwrap_or(ALWAYS)).map(fault).collect()
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let what = match self.kind {
            Kind::Kill => "kill -9",
            Kind::LoseDisk => "kill -9 and disk loss",
            Kind::Terminate => "SIGTERM",
            Kind::Freeze => "SIGSTOP",
            Kind::FromPeers(Cut::BlackHole) => "black hole to peers",
            Kind::FromPeers(Cut::Reset) => "resets to peers",
            Kind::FromBroker(Cut::BlackHole) => "black hole to the broker",
            Kind::FromBroker(Cut::Reset) => "resets to the broker",
            Kind::RestartBroker => return out.write_str("broker restart"),
        };
        let role = if self.victim == 0 { "coordinator" } else { "worker" };
        write!(out, "{what}, {role}{}", if self.lasts.is_some() { ", brief" } else { "" })
    }
}
