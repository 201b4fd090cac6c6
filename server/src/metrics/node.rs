//! The metrics of the process, its resources, and its place in the cluster.

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use weir_dataflow::{Committed, Peers};

use super::page::Page;
use crate::database::Database;

const STATES: [&str; 4] =
    ["active", "idle", "idle in transaction", "idle in transaction (aborted)"];

/// RocksDB's properties, each with its metric and what that is.
const ROCKSDB: [(&str, &str, &str); 4] = [
    ("rocksdb.total-sst-files-size", "weir_rocksdb_files_bytes", "RocksDB's data files."),
    (
        "rocksdb.estimate-pending-compaction-bytes",
        "weir_rocksdb_pending_compaction_bytes",
        "About how much RocksDB has yet to compact.",
    ),
    (
        "rocksdb.num-running-compactions",
        "weir_rocksdb_running_compactions",
        "The compactions under way.",
    ),
    (
        "rocksdb.is-write-stopped",
        "weir_rocksdb_write_stopped",
        "1 while commits wait for RocksDB to flush or compact.",
    ),
];

fn memory(page: &mut Page, purpose: &str, bytes: usize) {
    page.gauge("weir_memory_bytes", "Memory in use.").add(&[("use", purpose)], bytes as f64);
}

pub fn process(page: &mut Page) {
    page.gauge("weir_build_info", "Always 1.").add(&[("version", env!("CARGO_PKG_VERSION"))], 1.0);
    let (mut system, pid) = (System::new(), Pid::from_u32(std::process::id()));
    let wanted = ProcessRefreshKind::nothing().with_cpu().with_memory().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
    let Some(process) = system.process(pid) else { return };
    page.counter("process_cpu_seconds_total", "User and system CPU time.")
        .add(&[], process.accumulated_cpu_time() as f64 / 1000.0);
    page.gauge("process_resident_memory_bytes", "Resident memory.")
        .add(&[], process.memory() as f64);
    page.gauge("process_start_time_seconds", "When the process started, since 1970.")
        .add(&[], process.start_time() as f64);
    if let Some(files) = process.open_files() {
        page.gauge("process_open_fds", "Open file descriptors.").add(&[], files as f64);
    }
}

pub fn resources(page: &mut Page, database: &Database) {
    let connections = database.backends.activity();
    for state in STATES {
        let count = connections.iter().filter(|it| it.state == state).count();
        page.gauge("weir_connections", "Clients that are logged in.")
            .add(&[("state", state)], count as f64);
    }
    page.gauge("weir_max_connections", "How many clients may be logged in.")
        .add(&[], database.logins.most as f64);
    let (subscribers, backlog_bytes) = database.hub.backlogs();
    page.gauge("weir_subscribers", "Open subscriptions and push queries.")
        .add(&[], subscribers as f64);

    let property = |name: &str| database.store.property(name).unwrap_or(0);
    for (name, metric, help) in ROCKSDB {
        page.gauge(metric, help).add(&[], property(name) as f64);
    }
    page.gauge("weir_memory_budget_bytes", "The memory budget.").add(&[], database.memory as f64);
    memory(page, "rocksdb_cache", property("rocksdb.block-cache-usage") as usize);
    memory(page, "rocksdb_buffers", property("rocksdb.size-all-mem-tables") as usize);
    memory(page, "queries", database.queries.used());
    memory(page, "subscribers", backlog_bytes);
}

pub fn formation(page: &mut Page, database: &Database, at: &Committed) {
    let Peers { roster, me, stats, .. } = &*at.peers;
    page.gauge("weir_epoch", "The last committed epoch.").add(&[], at.snapshot.epoch as f64);
    let role = match *me {
        _ if database.is_replica => "replica",
        0 => "coordinator",
        _ => "worker",
    };
    page.gauge("weir_node_role", "1 for this node's role.").add(&[("role", role)], 1.0);
    page.gauge("weir_node_shards", "The shards that this node serves.")
        .add(&[], roster.shards_of(*me).len() as f64);
    if !database.is_replica {
        page.gauge("weir_cluster_generation", "Grows whenever the nodes change or restart.")
            .add(&[], roster.generation as f64);
        page.gauge("weir_cluster_nodes", "The nodes that share the shards.")
            .add(&[], roster.nodes.len() as f64);
    }
    memory(page, "operator_caches", stats.cached_bytes());
    memory(page, "open_epoch", stats.held_bytes());
}
