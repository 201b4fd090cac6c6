//! The fault campaign: three nodes suffer one fault after another, while [clients](bank) move money
//! and check all that they read.
//!
//! A fault lasts until the others give fresh results, or only a moment, and the next comes as soon
//! as all three have equal shares again. `WEIR_SEED` fixes the faults, but not the races.

mod bank;
mod plan;

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use self::bank::Bank;
use self::plan::{Fault, Kind};
use super::{Shares, at_length, local, server, shares};
use crate::harness::{Kafka, Proxy, Weir, eventually, free_port, setting};

const NODES: usize = 3;

/// The nodes come first, so that they are stopped first.
struct Site {
    nodes: Vec<Weir>,
    /// In front of each node's `--peer`, and between each node and the broker.
    to_nodes: Vec<Proxy>,
    to_broker: Vec<Proxy>,
    kafka: Kafka,
}

impl Site {
    fn start() -> Self {
        let (kafka, to_broker) = Kafka::behind_proxies(NODES);
        let node = |to_broker: &Proxy| {
            let (mut weir, port) = (server(&local(to_broker.port), "faults"), free_port());
            let proxy = Proxy::to(port);
            weir.set("--peer", local(proxy.port));
            weir.set("--peer-listen", local(port));
            weir.set("--peer-secret", "sesame");
            weir.set("--standbys", 1);
            weir.spawn();
            (weir, proxy)
        };
        let (nodes, to_nodes) = to_broker.iter().map(node).unzip();
        Self { nodes, to_nodes, to_broker, kafka }
    }

    fn inflict(&mut self, kind: Kind, victim: usize) {
        let node = &mut self.nodes[victim];
        match kind {
            Kind::Kill => node.kill(),
            Kind::LoseDisk => node.lose_disk(),
            Kind::Terminate => node.stop(),
            Kind::Freeze => node.signal("STOP"),
            Kind::FromPeers(how) => {
                for (at, proxy) in self.to_nodes.iter().enumerate() {
                    proxy.cut(how, (at != victim).then(|| node.pid()));
                }
            }
            Kind::FromBroker(how) => self.to_broker[victim].cut(how, None),
            Kind::RestartBroker => self.kafka.down(),
        }
    }

    fn heal(&mut self, kind: Kind, victim: usize) {
        match kind {
            Kind::Kill | Kind::LoseDisk | Kind::Terminate => self.nodes[victim].spawn(),
            Kind::Freeze => self.nodes[victim].signal("CONT"),
            Kind::FromPeers(_) => self.to_nodes.iter().for_each(Proxy::heal),
            Kind::FromBroker(_) => self.to_broker[victim].heal(),
            Kind::RestartBroker => self.kafka.up(),
        }
    }

    fn assert_well(&mut self, bank: &Bank) {
        self.nodes.iter_mut().for_each(Weir::assert_alive);
        bank.assert_well();
    }

    fn settle(&mut self, bank: &Bank) -> Shares {
        at_length("the nodes have equal shares", || {
            self.assert_well(bank);
            shares(&self.nodes)
        })
    }

    /// Returns the time from the fault to fresh results, with the fault healed.
    fn suffer(&mut self, fault: &Fault, victim: usize, bank: &Bank) -> Duration {
        self.inflict(fault.kind, victim);
        let began = bank.expect_news();
        if let Some(moment) = fault.lasts {
            std::thread::sleep(moment);
            self.heal(fault.kind, victim);
        }
        let fresh = eventually("there are fresh results", || {
            self.assert_well(bank);
            bank.news()
        });
        if fault.lasts.is_none() {
            self.heal(fault.kind, victim);
        }
        fresh - began
    }
}

/// As the nodes' logs have it.
fn time_of_day() -> String {
    let millis = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() % 86_400_000;
    let (minutes, seconds) = (millis / 60_000, (millis % 60_000) as f64 / 1e3);
    format!("{:02}:{:02}:{seconds:06.3}Z", minutes / 60, minutes % 60)
}

/// Prints how to repeat a failure, after the nodes' logs.
struct Recipe(String);

impl Drop for Recipe {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("To repeat the same faults: {}", self.0);
        }
    }
}

#[test]
fn nothing_is_lost_repeated_or_half_seen() {
    let seed = setting("WEIR_SEED").unwrap_or(1);
    let faults = plan::faults(seed, setting("WEIR_FAULTS").map(|count| count as usize));
    let _recipe = Recipe(format!("WEIR_SEED={seed} WEIR_FAULTS={} make test-faults", faults.len()));
    let mut site = Site::start();
    let mut coordinator = super::settle(&mut site.nodes).coordinator;
    for (node, proxy) in site.nodes.iter().zip(&site.to_nodes) {
        println!("node {} is peer {}", node.port, local(proxy.port));
    }
    let bank = Bank::open(&site.kafka, &site.nodes, seed);
    let mut recoveries = BTreeMap::<String, Vec<Duration>>::new();
    for (number, fault) in (1..).zip(&faults) {
        let (victim, began) = ((coordinator + fault.victim) % NODES, Instant::now());
        let port = site.nodes[victim].port;
        let whom = if fault.kind == Kind::RestartBroker {
            String::new()
        } else {
            format!(": node {port}")
        };
        println!("{} fault {number} of {}, {fault}{whom}", time_of_day(), faults.len());
        let fresh = site.suffer(fault, victim, &bank);
        coordinator = site.settle(&bank).coordinator;
        println!(
            "    fresh results after {:.1} s, whole after {:.1} s; writes paused for up to {:.1} s",
            fresh.as_secs_f64(),
            began.elapsed().as_secs_f64(),
            bank.longest_pause().as_secs_f64(),
        );
        recoveries.entry(fault.to_string()).or_default().push(fresh);
    }
    bank.close(&site.kafka, &site.nodes);

    println!("\n{:<52} count  median   worst", "seconds to fresh results");
    for (name, mut times) in recoveries {
        times.sort();
        let [median, worst] = [times.len() / 2, times.len() - 1].map(|at| times[at].as_secs_f64());
        println!("{name:<52} {:>5} {median:>7.1} {worst:>7.1}", times.len());
    }
}
