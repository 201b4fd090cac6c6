//! `weir backup` and `weir restore`, with embedded topics and on Kafka.

use std::ops::RangeInclusive;
use std::path::Path;
use std::process::Command;

use postgres::Client;
use tempfile::TempDir;

use crate::harness::{Kafka, Sql, Weir, eventually, free_port, succeed};

/// Events reach the view through a sink, so it counts any that is lost or written twice.
const CHAIN: &str = "
    CREATE STREAM events (n INT)
      WITH (kafka_topic = 'backup-events', value_format = 'json', partitions = 2);
    CREATE STREAM copied WITH (kafka_topic = 'backup-copied') AS SELECT n FROM events;
    CREATE MATERIALIZED VIEW tally AS SELECT count(*) AS copies, count(DISTINCT n) FROM copied;
    CREATE TABLE notes (id INT PRIMARY KEY, body TEXT);
    INSERT INTO notes SELECT n, repeat(md5(n::text), 40) FROM generate_series(1, 1000) n;
    INSERT INTO notes VALUES (0, repeat('long', 400000))";
const NOTES: &str = "SELECT count(*), md5(string_agg(body, '' ORDER BY id)) FROM notes";

pub fn back_up(weir: &Weir, file: &Path) -> Command {
    let mut command = Command::new(Weir::binary());
    command.arg("backup").arg(file).args(["--server", &format!("127.0.0.1:{}", weir.port)]);
    command
}

/// For a server that has yet to be started.
pub fn restore(file: &Path, weir: &Weir) -> Command {
    let mut command = Command::new(Weir::binary());
    command.arg("restore").arg(file).arg("--data-dir").arg(weir.data_dir()).args(&weir.flags);
    command
}

#[track_caller]
fn assert_refused(command: &mut Command, reason: &str) {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && said.contains(reason), "{command:?}: {said}");
}

fn add_events(client: &mut Client, numbers: RangeInclusive<i64>) {
    let values: Vec<_> = numbers.map(|n| format!("({n})")).collect();
    client.run(&format!("INSERT INTO events VALUES {}", values.join(", ")));
}

#[track_caller]
fn assert_each_once(client: &mut Client, events: i64) {
    client.run("FLUSH");
    assert_eq!(client.rows("SELECT * FROM tally"), [format!("{events} {events}")]);
    assert!(client.rows("CHECK MATERIALIZED VIEW tally").is_empty());
}

#[test]
fn a_backup_under_load_goes_on_exactly_once() {
    let (original, folder) = (Weir::embedded(), TempDir::new().unwrap());
    let (mut client, mut sent) = (original.connect(), 0);
    client.run(CHAIN);
    for _ in 0..3 {
        let (file, before) = (folder.path().join("backup"), sent);
        let mut backup = back_up(&original, &file).spawn().unwrap();
        let status = eventually("the backup ends", || {
            add_events(&mut client, sent + 1..=sent + 50);
            sent += 50;
            backup.try_wait().unwrap()
        });
        assert!(status.success());

        let restored = Weir::with_flags(&[]);
        succeed(&mut restore(&file, &restored));
        let restored = restored.started();
        let mut successor = restored.connect();
        successor.run("FLUSH");
        let kept = successor.number("SELECT count(*) FROM events");
        assert!((before..=sent).contains(&kept), "{kept} of {sent}");
        add_events(&mut successor, -10..=-1);
        assert_each_once(&mut successor, kept + 10);
        assert_eq!(successor.rows(NOTES), client.rows(NOTES));
    }
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_restore_that_is_refused_changes_nothing() {
    let (original, folder) = (Weir::embedded(), TempDir::new().unwrap());
    let [file, spoilt] = ["backup", "spoilt"].map(|name| folder.path().join(name));
    original.connect().run(CHAIN);
    succeed(&mut back_up(&original, &file));
    let (whole, target) = (std::fs::read(&file).unwrap(), Weir::with_flags(&[]));
    let raised = |at: usize| {
        let mut bytes = whole.clone();
        bytes[at] = bytes[at].wrapping_add(1);
        bytes
    };
    let faults = [
        (raised(0), "not a backup"),
        (raised(8), "format version"),
        (raised(whole.len() / 2), "fails its checksum"),
        (whole[..whole.len() - 1].to_vec(), "cut short"),
    ];
    for (bytes, reason) in faults {
        std::fs::write(&spoilt, bytes).unwrap();
        assert_refused(&mut restore(&spoilt, &target), reason);
    }
    assert_refused(restore(&file, &target).args(["--cluster", "other"]), "--cluster default");
    succeed(restore(&file, &target).arg("--check"));
    assert!(!target.data_dir().exists());
    assert_refused(&mut restore(&file, &original), "not empty");
    assert_eq!(original.connect().number("SELECT count(*) FROM notes"), 1001);
}

#[test]
fn a_backup_needs_a_superuser_and_a_trusted_server() {
    let folder = TempDir::new().unwrap();
    let [file, certificate, key] =
        ["backup", "cert.pem", "key.pem"].map(|name| folder.path().join(name));
    let request = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=weir \
                   -addext subjectAltName=IP:127.0.0.1";
    let mut openssl = Command::new("openssl");
    succeed(
        openssl.args(request.split(' ')).arg("-out").arg(&certificate).arg("-keyout").arg(&key),
    );
    let [certificate, key] = [&certificate, &key].map(|path| path.to_str().unwrap());
    let mut weir =
        Weir::with_flags(&["--password", "sesame", "--tls-cert", certificate, "--tls-key", key]);
    weir.password = Some("sesame");
    let weir = weir.started();
    weir.connect().run("CREATE USER ann PASSWORD 'a'");
    let as_user = |user: &str, password: &str, authority: &str| {
        let mut command = back_up(&weir, &file);
        command.args(["--user", user, "--tls-ca", authority]).env("WEIR_PASSWORD", password);
        command
    };

    succeed(&mut as_user("weir", "sesame", certificate));
    let good = std::fs::read(&file).unwrap();
    assert_refused(&mut as_user("ann", "a", certificate), "must be superuser");
    assert_refused(&mut as_user("weir", "wrong", certificate), "password authentication failed");
    assert_refused(&mut as_user("weir", "sesame", key), "cannot connect");
    assert_eq!(std::fs::read(&file).unwrap(), good);
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 3);
}

#[test]
fn any_node_or_replica_on_kafka_gives_a_backup_that_goes_on() {
    let (kafka, folder) = (Kafka::shared(), TempDir::new().unwrap());
    let server = |cluster: &str, flags: &[&str]| {
        Weir::with_flags(
            &[&["--brokers", &kafka.brokers, "--cluster", cluster][..], flags].concat(),
        )
    };
    let node = || server("backup", &["--peer", &format!("127.0.0.1:{}", free_port())]).started();
    let originals = [node(), node(), server("backup", &["--replica"]).started()];
    let ask = |weir: &Weir, sql: &str| weir.try_connect().ok()?.try_table(sql).ok();
    eventually("both nodes have shards", || {
        ask(&originals[0], "SELECT 1 FROM weir.nodes WHERE shards > 0 AND role <> 'replica'")
            .filter(|nodes| nodes.len() == 2)
    });
    let mut client = originals[0].connect();
    client.run(CHAIN);
    add_events(&mut client, 1..=100);
    assert_each_once(&mut client, 100);
    let notes = client.rows(NOTES);
    eventually("the replica has caught up", || {
        ask(&originals[2], "SELECT 1 FROM tally WHERE copies = 100").filter(|rows| !rows.is_empty())
    });
    let files = ["node", "replica"].map(|name| folder.path().join(name));
    succeed(&mut back_up(&originals[1], &files[0]));
    succeed(&mut back_up(&originals[2], &files[1]));
    assert_refused(&mut restore(&files[0], &server("backup", &[])), "is in use");
    assert_refused(&mut restore(&files[0], &Weir::with_flags(&[])), "give --brokers");
    drop(originals);

    let mut restored = ["backup-node", "backup-replica"].map(|cluster| server(cluster, &[]));
    for (file, weir) in files.iter().zip(&mut restored) {
        succeed(&mut restore(file, weir));
        weir.start();
        assert_eq!(weir.connect().rows(NOTES), notes);
        assert_each_once(&mut weir.connect(), 100);
        weir.kill();
    }
    let weir = &mut restored[0];
    weir.start();
    add_events(&mut weir.connect(), 101..=150);
    weir.lose_disk();
    weir.start();
    assert_each_once(&mut weir.connect(), 150);
    assert_eq!(weir.connect().rows(NOTES), notes);
}
