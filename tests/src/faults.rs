//! What can go wrong on one machine: its disk, its files, its ports, and bugs.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::{Kafka, Sql, Weir, eventually, free_port, succeed};
use crate::limits::{LARGE_SORT, smallest};

const CREATE: &str = "CREATE TABLE t (id INT PRIMARY KEY, body TEXT)";
const DIGEST: &str = "SELECT count(*), md5(string_agg(body, '' ORDER BY id)) FROM t";

/// A thousand rows that don't compress.
fn insert(round: i64) -> String {
    format!(
        "INSERT INTO t SELECT g + {round}000, md5((g + {round}000)::text) FROM generate_series(1, 1000) g"
    )
}

/// Returns the table's digest.
fn fill(weir: &Weir) -> Vec<String> {
    let mut client = weir.connect();
    client.run(CREATE);
    (0..3).for_each(|round| client.run(&insert(round)));
    client.rows(DIGEST)
}

/// From now on, the server can write no file beyond 256 KiB.
fn fill_disk(weir: &mut Weir) {
    succeed(Command::new("prlimit").args(["--fsize=262144", "--pid", &weir.pid().to_string()]));
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.filter(|path| path.is_file());
    files.map(|path| (path.clone(), std::fs::read(path).unwrap())).collect()
}

#[derive(Clone, Copy)]
enum Damage {
    Flip,
    Cut,
}

impl Damage {
    /// Damages the middle of the largest file with `part` in its name. Returns it as it was.
    fn apply(self, folder: &Path, part: &str) -> (PathBuf, Vec<u8>) {
        let is_meant = |path: &Path| path.file_name().unwrap().to_string_lossy().contains(part);
        let files = contents(folder).into_iter().filter(|file| is_meant(&file.0));
        let (path, sound) = files.max_by_key(|file| file.1.len()).unwrap();
        let (mut bytes, middle) = (sound.clone(), sound.len() / 2);
        match self {
            Self::Flip => bytes[middle] ^= 0xFF,
            Self::Cut => bytes.truncate(middle),
        }
        std::fs::write(&path, bytes).unwrap();
        (path, sound)
    }
}

#[track_caller]
fn assert_exits(weir: &mut Weir, reasons: &[&str]) {
    assert_eq!(weir.exit_status().code(), Some(1));
    assert!(reasons.iter().all(|reason| weir.log().contains(reason)), "{reasons:?}");
}

#[test]
fn a_full_disk_stops_the_server_and_loses_nothing() {
    let mut weir = Weir::embedded();
    let mut client = weir.connect();
    client.run(CREATE);
    fill_disk(&mut weir);
    let stored = (0..100).find(|&round| client.try_table(&insert(round)).is_err()).unwrap();
    assert_exits(&mut weir, &["File too large", "make room on the disk"]);
    weir.start();
    let mut client = weir.connect();
    assert!(stored > 0);
    assert_eq!(client.number("SELECT count(*) FROM t"), stored * 1000);
    client.run(&insert(stored));
}

#[test]
fn a_sort_that_finds_the_disk_full_fails_alone() {
    let mut weir = smallest();
    let mut client = weir.connect();
    fill_disk(&mut weir);
    assert_eq!(client.refusal(LARGE_SORT).code().code(), "53100");
    client.run(CREATE);
}

#[test]
fn damaged_state_is_rebuilt_from_the_changelog() {
    let mut weir = Weir::embedded();
    let digest = fill(&weir);
    // A read finds the first, and the start finds the second.
    for damage in [Damage::Flip, Damage::Cut] {
        weir.stop();
        damage.apply(&weir.data_dir().join("state"), ".sst");
        weir.start();
        let rows = eventually("the table can be read", || {
            weir.assert_alive();
            weir.try_connect().ok()?.try_table(DIGEST).ok()
        });
        assert_eq!([rows[0].join(" ")], *digest);
        assert!(weir.log().contains("rebuilding it from the changelog"));
        assert!(weir.data_dir().join("state-damaged").is_dir());
    }
}

#[test]
fn damaged_embedded_topics_are_refused_and_left_as_they_are() {
    let mut weir = Weir::embedded();
    let (digest, topics) = (fill(&weir), weir.data_dir().join("topics"));
    weir.kill();
    for (damage, part) in [(Damage::Flip, ".log"), (Damage::Cut, ".log"), (Damage::Cut, "MANIFEST")]
    {
        let (path, sound) = damage.apply(&topics, part);
        let damaged = contents(&topics);
        weir.spawn();
        assert_exits(&mut weir, &["damaged: the embedded topics", "Nothing has been deleted"]);
        assert!(contents(&topics) == damaged, "{part}");
        std::fs::write(path, sound).unwrap();
    }
    assert_eq!(weir.started().connect().rows(DIGEST), digest);
}

#[test]
fn a_damaged_changelog_on_kafka_is_refused_and_left_as_it_is() {
    let kafka = Kafka::shared();
    let [changelog, manifest] = ["_weir-gutted-changelog", "_weir-gutted-manifest"];
    let mut weir = Weir::on(kafka, "gutted");
    fill(&weir);
    weir.lose_disk();
    let mut assert_refused = |reason: &str| {
        let bounds = || [changelog, manifest].map(|topic| kafka.bounds(topic));
        let before = bounds();
        weir.spawn();
        assert_exits(&mut weir, &["stored data is damaged", reason]);
        assert_eq!(bounds(), before);
    };
    kafka.empty(changelog);
    assert_refused(changelog);
    kafka.produce(manifest, [(None, Some("not a commit".to_owned()))]);
    assert_refused("fails its checksum");
}

#[test]
fn a_second_server_is_kept_out_of_the_data_directory() {
    let (weir, port) = (Weir::embedded(), free_port());
    let digest = fill(&weir);
    let [listen, http] = [port, port + 1].map(|port| format!("127.0.0.1:{port}"));
    let mut second = Command::new(Weir::binary());
    second.args(["serve", "--listen", &listen, "--http", &http, "--data-dir"]).arg(weir.data_dir());
    let output = second.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("another server is using it"));
    assert_eq!(weir.connect().rows(DIGEST), digest);
    weir.connect().run(&insert(3));
}

#[test]
fn garbage_on_either_port_costs_only_its_own_connection() {
    let (weir, mut rng) = (Weir::embedded(), fastrand::Rng::with_seed(5));
    let mut client = weir.connect();
    let answer = |port: u16, bytes: &[u8]| {
        let (mut socket, mut said) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), Vec::new());
        // The server may hang up at any point.
        let _ = socket.write_all(bytes).and_then(|()| socket.shutdown(Shutdown::Write));
        let _ = socket.read_to_end(&mut said);
        String::from_utf8_lossy(&said).into_owned()
    };
    assert!(answer(weir.port, b"GET / HTTP/1.1\r\n\r\n").contains("08P01"));
    assert!(answer(weir.port + 1, b"\0\0\0\x08\0\x03\0\0").contains("400 Bad Request"));
    for _ in 0..50 {
        let noise: Vec<_> = (0..rng.usize(..200)).map(|_| rng.u8(..)).collect();
        let framed = [&(noise.len() as u32 + 8).to_be_bytes()[..], b"\0\x03\0\0", &noise].concat();
        answer(weir.port, &noise);
        answer(weir.port, &framed);
        answer(weir.port + 1, &noise);
    }
    assert_eq!(client.number("SELECT 1") + weir.connect().number("SELECT 1"), 2);
}

#[test]
fn a_panic_costs_only_its_connection_or_its_view() {
    let mut weir = Weir::embedded();
    let mut client = weir.connect();
    // An optimized binary has no such function.
    if std::env::var_os("WEIR_BIN").is_some()
        && client.try_table("SELECT weir_panic(false)").is_err()
    {
        return;
    }
    client.run(
        "CREATE TABLE t (n INT PRIMARY KEY); INSERT INTO t VALUES (1);
         CREATE MATERIALIZED VIEW frail AS SELECT n, weir_panic(n = 2) FROM t;
         CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM t",
    );
    let doomed = "BEGIN; INSERT INTO t VALUES (2); SELECT weir_panic(n = 2) FROM t";
    let output = weir.psql().args(["-c", doomed]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("the statement panicked"));

    // The key that the connection held is free again.
    client.run("INSERT INTO t VALUES (2)");
    let refusal = client.refusal("SELECT * FROM frail");
    assert_eq!(refusal.code().code(), "55000");
    assert!(refusal.to_string().contains("panicked"));
    assert!(weir.log().contains("a panic was asked for"));
    client.run("INSERT INTO t VALUES (3)");
    weir.restart();
    assert_eq!(weir.connect().number("SELECT * FROM total"), 6);
}
