//! Several nodes as one database. Unless a test stops the broker, it uses the shared one, and
//! names its topics after its cluster.

mod faults;
mod joining;
mod locks;
mod replica;
mod statements;
mod time;

use std::time::Duration;

use postgres::{Client, NoTls};

use crate::harness::{Kafka, Sql, Weir, eventually, free_port};

/// They don't divide evenly among three nodes.
const SHARDS: i64 = 8;

/// A server with one worker and no `--peer`, which has yet to be started.
fn server(brokers: &str, cluster: &str) -> Weir {
    let mut weir = Weir::with_flags(&["--brokers", brokers, "--cluster", cluster]);
    weir.set("--shards", SHARDS);
    weir.set("--workers", 1);
    weir
}

fn local(port: u16) -> String {
    format!("127.0.0.1:{port}")
}

/// A node on the shared broker, which has yet to be started.
fn node(cluster: &str, flags: &[(&str, &str)]) -> Weir {
    let mut weir = server(&Kafka::shared().brokers, cluster);
    weir.set("--peer", local(free_port()));
    flags.iter().for_each(|&(flag, value)| weir.set(flag, value));
    weir
}

/// Nodes that have equal shares. The first coordinates.
pub fn start(cluster: &str, count: usize, flags: &[(&str, &str)]) -> Vec<Weir> {
    let mut nodes = vec![node(cluster, flags).started()];
    for _ in 1..count {
        nodes.push_mut(node(cluster, flags)).spawn();
    }
    assert_eq!(settle(&mut nodes).coordinator, 0);
    nodes
}

/// A session in which waiting for what never comes fails the test.
fn session(weir: &Weir) -> postgres::Config {
    weir.config().options("-c statement_timeout=120s").clone()
}

fn connect(weir: &Weir) -> Client {
    eventually("the node lets a client in", || session(weir).connect(NoTls).ok())
}

/// The shards of some nodes, in their order, and the index of the coordinator.
#[derive(Debug, PartialEq)]
struct Shares {
    shards: Vec<i64>,
    coordinator: usize,
}

/// The shares, if every node lists just these nodes, with all the shards spread evenly.
fn shares(nodes: &[Weir]) -> Option<Shares> {
    let as_seen_by = |asked: &Weir| {
        let mut client = session(asked).connect(NoTls).ok()?;
        let rows = client.try_table("SELECT address, role, shards FROM weir.nodes").ok()?;
        let listed = |node: &Weir| rows.iter().find(|row| row[0] == local(node.port));
        let own: Vec<_> = nodes.iter().map(listed).collect::<Option<_>>()?;
        let shards: Vec<i64> = own.iter().map(|row| row[2].parse().unwrap()).collect();
        let coordinator = own.iter().position(|row| row[1] == "coordinator")?;
        let workers = own.iter().filter(|row| row[1] == "worker").count();
        let is_even = shards.iter().sum::<i64>() == SHARDS
            && shards.iter().max()? - shards.iter().min()? <= 1;
        (is_even && rows.len() == nodes.len() && workers + 1 == nodes.len())
            .then_some(Shares { shards, coordinator })
    };
    let first = as_seen_by(&nodes[0])?;
    nodes[1..].iter().all(|node| as_seen_by(node).as_ref() == Some(&first)).then_some(first)
}

/// As `eventually`, for a probe that is too costly to repeat at once.
#[track_caller]
fn at_length<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    eventually(what, || {
        let found = probe();
        if found.is_none() {
            std::thread::sleep(Duration::from_millis(100));
        }
        found
    })
}

#[track_caller]
fn settle(nodes: &mut [Weir]) -> Shares {
    at_length("the nodes have equal shares", || {
        nodes.iter_mut().for_each(Weir::assert_alive);
        shares(nodes)
    })
}

/// Waits for that many rows of subscription `c`, and gives them sorted, without their epochs.
#[track_caller]
fn changes(client: &mut Client, count: usize) -> Vec<String> {
    let fetch = |_| client.changes("FETCH 1 c").remove(0);
    let mut rows: Vec<_> = (0..count).map(fetch).collect();
    rows.sort();
    rows
}
