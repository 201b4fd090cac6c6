//! Which node should own each shard, and which should keep copies. As few as possible move.

use std::cmp::Reverse;

use itertools::Itertools;
use weir_storage::Shard;

use super::message::Status;

/// A copy is warm if it lacks no more than this many bytes of what its owner had a moment ago.
const WARM_BYTES: u64 = 1 << 20;

/// Each shard's owner in the latest formation, if that is among the nodes.
fn present(nodes: &[Status]) -> Vec<Option<usize>> {
    let latest = nodes.iter().map(|node| node.generation).max().flatten();
    let owns = |node: &Status, shard| node.generation == latest && node.owned.contains(&shard);
    (0..nodes[0].reached.len())
        .map(|shard| nodes.iter().position(|node| owns(node, shard as Shard)))
        .collect()
}

fn load(owners: &[Option<usize>], node: usize) -> usize {
    owners.iter().filter(|owner| **owner == Some(node)).count()
}

/// To get going after a failure: an orphan goes where most of it is already. The first node, which
/// coordinates, gets at least one shard.
pub fn quickest(nodes: &[Status]) -> Vec<usize> {
    let mut owners = present(nodes);
    for shard in 0..owners.len() {
        let best = nodes.iter().map(|node| node.reached[shard]).max().unwrap_or(0);
        let cost = |&at: &usize| {
            let lacks = best - nodes[at].reached[shard];
            (
                lacks.saturating_sub(WARM_BYTES),
                nodes[at].leaving,
                nodes[at].reached[shard] == 0,
                load(&owners, at),
            )
        };
        owners[shard] = owners[shard].or_else(|| (0..nodes.len()).min_by_key(cost));
    }
    if load(&owners, 0) == 0 {
        let lacks = |shard: usize| {
            owners[shard].map(|at| nodes[at].reached[shard].saturating_sub(nodes[0].reached[shard]))
        };
        let cheapest = (0..owners.len()).min_by_key(|&shard| lacks(shard)).unwrap_or(0);
        owners[cheapest] = Some(0);
    }
    owners.into_iter().flatten().collect()
}

/// Equal shares for the nodes that are staying; `None` if none is.
pub fn balanced(nodes: &[Status]) -> Option<Vec<usize>> {
    let mut owners = present(nodes);
    let staying = (0..nodes.len()).filter(|&at| !nodes[at].leaving);
    let staying = staying.sorted_by_key(|&at| Reverse(load(&owners, at))).collect_vec();
    let (each, mut quotas) = (owners.len().checked_div(staying.len())?, vec![0; nodes.len()]);
    for (rank, &at) in staying.iter().enumerate() {
        quotas[at] = each + usize::from(rank < owners.len() % staying.len());
    }
    loop {
        let loads = (0..nodes.len()).map(|at| load(&owners, at)).collect_vec();
        let spare = (0..owners.len())
            .filter(|&shard| owners[shard].is_none_or(|at| loads[at] > quotas[at]));
        let needy = (0..nodes.len()).filter(|&at| loads[at] < quotas[at]);
        let moves = spare.cartesian_product(needy);
        match moves.max_by_key(|&(shard, to)| {
            (nodes[to].reached[shard], nodes[to].held.contains(&(shard as Shard)))
        }) {
            Some((shard, to)) => owners[shard] = Some(to),
            None => return Some(owners.into_iter().flatten().collect()),
        }
    }
}

/// The shards that each node is to own, or to stand by for. One owner's shards have different
/// standbys, so that its load is shared out if it fails.
pub fn copies(nodes: &[Status], owners: &[usize], standbys: usize) -> Vec<Vec<Shard>> {
    let (mut held, mut turns) = (vec![Vec::new(); nodes.len()], vec![0; nodes.len()]);
    for (shard, &owner) in (0..).zip(owners) {
        let others = (0..nodes.len()).filter(|&at| at != owner && !nodes[at].leaving);
        let others = others.sorted_by_key(|&at| nodes[at].id).collect_vec();
        let chosen = others.iter().cycle().skip(turns[owner]).take(standbys.min(others.len()));
        chosen.chain([&owner]).for_each(|&at| held[at].push(shard));
        turns[owner] += 1;
    }
    held
}

/// Whether each shard's next owner has about as much of it as anyone had `before`.
pub fn is_warm(nodes: &[Status], owners: &[usize], before: &[u64]) -> bool {
    let mut shards = owners.iter().zip(before).enumerate();
    shards.all(|(shard, (&owner, &had))| nodes[owner].reached[shard] + WARM_BYTES >= had)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MUCH: u64 = 100 * WARM_BYTES;

    fn node(id: u128, owned: std::ops::Range<Shard>, copies: &[Shard]) -> Status {
        let has = |shard| if owned.contains(&shard) || copies.contains(&shard) { MUCH } else { 0 };
        Status {
            id,
            peer: String::new(),
            address: String::new(),
            leaving: false,
            generation: (!owned.is_empty()).then_some(7),
            index: 0,
            reached: (0..8).map(has).collect(),
            owned: owned.collect(),
            held: copies.to_vec(),
            unreachable: Vec::new(),
        }
    }

    #[test]
    fn a_joining_node_takes_its_share_and_nothing_else_moves() {
        let nodes = [node(1, 0..4, &[]), node(2, 4..8, &[]), node(3, 0..0, &[1])];
        let owners = balanced(&nodes).unwrap();
        assert_eq!(owners, [0, 2, 0, 0, 1, 1, 1, 2]);
        assert!(!is_warm(&nodes, &owners, &[MUCH; 8]));
        assert!(is_warm(
            &[node(1, 0..4, &[]), node(2, 4..8, &[]), node(3, 0..0, &[1, 7])],
            &owners,
            &[MUCH; 8]
        ));
    }

    #[test]
    fn orphans_go_to_their_standbys_and_a_leaving_node_gives_up_all() {
        let mut nodes = [node(1, 0..3, &[6, 7]), node(2, 3..5, &[5])];
        assert_eq!(quickest(&nodes), [0, 0, 0, 1, 1, 1, 0, 0]);
        nodes[0].leaving = true;
        assert_eq!(balanced(&nodes), Some(vec![1; 8]));
        nodes[1].leaving = true;
        assert_eq!(balanced(&nodes), None);
    }

    #[test]
    fn every_shard_has_its_standbys_on_other_nodes() {
        let nodes = [node(1, 0..3, &[]), node(2, 3..6, &[]), node(3, 6..8, &[])];
        let held = copies(&nodes, &balanced(&nodes).unwrap(), 1);
        assert_eq!(held, [vec![0, 1, 2, 3, 5, 6], vec![0, 2, 3, 4, 5, 7], vec![1, 4, 6, 7]]);
    }
}
