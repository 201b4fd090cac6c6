//! A database of its own in the one PostgreSQL that all tests share.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use postgres::{Config, NoTls};
use tempfile::TempDir;

use super::{Cleanup, Sql, free_port, succeed};

/// Debezium follows the log, and needs it to be logical.
const SETTINGS: &str = "-c fsync=off -c timezone=UTC -c jit=off -c wal_level=logical";

static SERVER: LazyLock<(u16, Cleanup)> = LazyLock::new(|| {
    let (port, folder) = (free_port(), TempDir::new().unwrap().keep());
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
    // PostgreSQL refuses to run as root.
    let user = if folder.metadata().unwrap().uid() == 0 { "runuser -u postgres --" } else { "" };
    let prelude = format!("cd \"$1\" && PATH=\"$2:$PATH\" && {user}");
    let (binaries, options) = (binaries(), format!("-p {port} -h 127.0.0.1 -k '' {SETTINGS}"));
    let cleanup = Cleanup::new(
        &format!("{prelude} pg_ctl -D data -m immediate stop; rm -rf \"$1\""),
        &[&folder, &binaries],
    );
    for step in [
        "initdb -D data -U weir -A trust -E UTF8 --locale=C -N",
        &format!("pg_ctl -D data -o \"{options}\" -l log -w start"),
    ] {
        succeed(
            Command::new("sh")
                .args(["-c", &format!("{prelude} {step}"), "postgres"])
                .args([&folder, &binaries]),
        );
    }
    (port, cleanup)
});

/// Debian keeps the server's programs off the path.
fn binaries() -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    versions
        .map(|version| version.path().join("bin"))
        .filter(|bin| bin.join("initdb").exists())
        .max()
        .unwrap_or_default()
}

pub struct Reference;

impl Reference {
    pub fn new_database() -> Config {
        static DATABASES: AtomicUsize = AtomicUsize::new(0);
        let mut config: Config =
            format!("host=127.0.0.1 port={} user=weir dbname=postgres", SERVER.0).parse().unwrap();
        let name = format!("test{}", DATABASES.fetch_add(1, Ordering::Relaxed));
        config.connect(NoTls).unwrap().run(&format!("CREATE DATABASE {name} TEMPLATE template0"));
        config.dbname(&name);
        config
    }
}
