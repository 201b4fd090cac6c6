//! A database that an earlier build stored must open and go on, and a newer format be refused.
//!
//! `tests/fixtures/format-N` is the database of `tests/fixtures/upgrade/make.sql`, as a backup and
//! as RocksDB's files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rocksdb::{DB, IteratorMode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tempfile::TempDir;
use weir_planner::catalog::{Kind, Purpose};
use weir_planner::plan::{Events, JoinKind, Lifetime};
use weir_planner::stream::{Method, Operator};
use weir_storage::FORMAT_VERSION;

use crate::backup::{back_up, restore};
use crate::harness::{Sql, Weir, project, succeed};

const BACKUP: &str = "database.backup";
/// Shard 0, the registry, and its relations.
const RELATIONS: [u8; 6] = [0, 0, 0, 0, 1, 1];

fn fixture() -> PathBuf {
    project().join(format!("tests/fixtures/format-{FORMAT_VERSION}"))
}

fn script(name: &str) -> PathBuf {
    project().join("tests/fixtures/upgrade").join(name)
}

fn shut_down(weir: &mut Weir) {
    weir.signal("TERM");
    assert!(weir.exit_status().success());
}

/// Leaves out RocksDB's logs and settings.
fn copy_store(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        if name == "CURRENT" || name.starts_with("MANIFEST") || name.ends_with(".sst") {
            std::fs::copy(from.join(&name), to.join(&name)).unwrap();
        }
    }
}

/// Adds the name of each of `T`'s variants that occurs in a value.
fn find<T: DeserializeOwned>(value: &Value, found: &mut BTreeSet<String>) {
    let (name, parts): (Option<&String>, Vec<&Value>) = match value {
        Value::String(name) => (Some(name), Vec::new()),
        Value::Object(fields) => (fields.keys().next(), fields.values().collect()),
        Value::Array(items) => (None, items.iter().collect()),
        _ => return,
    };
    found.extend(name.filter(|_| T::deserialize(value).is_ok()).cloned());
    for part in parts {
        find::<T>(part, found);
    }
}

/// The variants that no relation has. serde names them all when it is given an unknown one.
fn lacking<T: DeserializeOwned>(relations: &Value, never_stored: &[&str]) -> Vec<String> {
    let (refusal, mut found) = (serde_json::from_str::<T>("\"?\"").err().unwrap(), BTreeSet::new());
    let refusal = refusal.to_string();
    let all: Vec<_> = refusal.split('`').skip(3).step_by(2).collect();
    assert!(!all.is_empty(), "no variants in: {refusal}");
    find::<T>(relations, &mut found);
    let lacking =
        all.into_iter().filter(|name| !found.contains(*name) && !never_stored.contains(name));
    lacking.map(|name| format!("{}::{name}", std::any::type_name::<T>())).collect()
}

fn assert_has_everything(state: &Path) {
    let store = DB::open_default(state).unwrap();
    let entries = store.iterator(IteratorMode::Start).map(Result::unwrap);
    let relations: Value = entries
        .filter(|(key, _)| key.starts_with(&RELATIONS))
        .map(|(_, stored)| serde_json::from_slice::<Value>(&stored[1..]).unwrap())
        .collect();
    let lacking = [
        lacking::<Kind>(&relations, &["System"]),
        lacking::<Purpose>(&relations, &["Push"]),
        lacking::<Operator>(&relations, &[]),
        lacking::<Events>(&relations, &[]),
        lacking::<JoinKind>(&relations, &[]),
        lacking::<Method>(&relations, &[]),
        lacking::<Lifetime>(&relations, &[]),
    ]
    .concat();
    assert!(
        lacking.is_empty(),
        "tests/fixtures/upgrade/make.sql must make each of these, and continue.sql check it: \
         {lacking:#?}"
    );
}

fn make(folder: &Path) {
    let mut weir = Weir::with_flags(&["--shards", "4"]).started();
    succeed(weir.psql().arg("-f").arg(script("make.sql")));
    shut_down(&mut weir);
    // The store is copied first, as it must not be ahead of the log.
    copy_store(&weir.data_dir().join("state"), &folder.join("state"));
    assert_has_everything(&weir.data_dir().join("state"));
    weir.start();
    succeed(&mut back_up(&weir, &folder.join(BACKUP)));
}

/// Without the store, all state is read from the changelog.
fn go_on(folder: &Path, with_store: bool) {
    let weir = Weir::with_flags(&[]);
    succeed(&mut restore(&folder.join(BACKUP), &weir));
    if with_store {
        copy_store(&folder.join("state"), &weir.data_dir().join("state"));
    }
    let weir = weir.started();
    let output = succeed(weir.psql().arg("-Atf").arg(script("continue.sql")));
    let expected = std::fs::read_to_string(script("continue.out")).unwrap();
    assert!(output == expected, "this is not tests/fixtures/upgrade/continue.out:\n{output}");
}

#[test]
fn the_scripts_cover_every_operator_and_kind_of_relation() {
    let folder = TempDir::new().unwrap();
    make(folder.path());
    go_on(folder.path(), true);
}

#[test]
fn the_stored_database_opens_and_goes_on() {
    assert!(
        fixture().exists(),
        "there is no {}: run cargo test --workspace store_the_fixture -- --ignored",
        fixture().display()
    );
    go_on(&fixture(), true);
    go_on(&fixture(), false);
}

#[test]
#[ignore = "it replaces the fixture; docs/development.md says when to"]
fn store_the_fixture() {
    if fixture().exists() {
        std::fs::remove_dir_all(fixture()).unwrap();
    }
    make(&fixture());
}

/// Sets the version of each entry whose key begins with this byte.
fn stamp(folder: &Path, first: u8, version: u8) {
    let store = DB::open_default(folder).unwrap();
    for (key, mut value) in store.iterator(IteratorMode::Start).map(Result::unwrap) {
        if key[0] == first {
            value[0] = version;
            store.put(key, value).unwrap();
        }
    }
    store.flush().unwrap();
}

#[test]
fn a_newer_format_is_refused_and_left_as_it_is() {
    let (mut weir, newer) = (Weir::embedded(), FORMAT_VERSION + 1);
    weir.connect().run("CREATE TABLE kept (n INT); INSERT INTO kept VALUES (7)");
    shut_down(&mut weir);
    // The store's checkpoint, and then the embedded topics' entries.
    for (folder, first) in [("state", 0xFF), ("topics", 0)] {
        let folder = weir.data_dir().join(folder);
        stamp(&folder, first, newer);
        weir.spawn();
        assert!(!weir.exit_status().success());
        let reason =
            format!("format version {newer}, and this Weir reads version {FORMAT_VERSION}");
        assert!(weir.log().contains(&reason));
        stamp(&folder, first, FORMAT_VERSION);
    }
    assert_eq!(weir.started().connect().rows("SELECT n FROM kept"), ["7"]);
}
