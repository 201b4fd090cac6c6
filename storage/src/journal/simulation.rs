//! A seeded simulation of the commit protocol over a faulty log.
//!
//! Servers take turns on one thread. Any call to the log can fail before or after taking effect,
//! land late, land twice, or be the last thing that its process does; and in the middle of one,
//! another server may commit and trim. A crash loses RocksDB's memory, and sometimes its disk.
//! Whatever happens, each epoch has one content, and no epoch that was seen is ever lost.

mod faulty_log;

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use tempfile::TempDir;

use self::faulty_log::{Broker, Connection};
use super::*;
use crate::state::{Cached, Table};
use crate::{Epoch, KeyRange, Log, Snapshot, State, Store, TableId};

const SHARDS: Shards = Shards(3);
const TABLE: TableId = TableId(9);
const LIMITS: Limits = Limits {
    small_log: 600,
    manifest_records: 5,
    large_epoch: 14,
    large_restore: 1500,
    sort_bytes: 900,
    threads: 1,
    calm: Duration::ZERO,
};

type Contents = BTreeMap<Vec<u8>, Vec<u8>>;

/// What the simulation knows and no server does.
#[derive(Default)]
struct History {
    /// The content of each epoch that some server has shown to readers.
    seen: BTreeMap<Epoch, Contents>,
    /// Every content that some server tried to commit.
    tried: Vec<(Epoch, Contents)>,
    fenced: usize,
    resent: usize,
}

impl History {
    fn show(&mut self, snapshot: &Snapshot) {
        let mut contents = Contents::new();
        for shard in SHARDS.all() {
            let _ = snapshot.scan(shard, TABLE, &KeyRange::all(), |key, value| {
                contents.insert(key.to_vec(), value.to_vec());
                Ok(ControlFlow::Continue(()))
            });
        }
        assert_eq!(snapshot.size(TABLE).unwrap().rows, contents.len() as i64);
        let shown = (snapshot.epoch, contents);
        assert!(shown == (0, Contents::new()) || self.tried.contains(&shown), "an invented epoch");
        assert_eq!(
            *self.seen.entry(shown.0).or_insert(shown.1.clone()),
            shown.1,
            "epoch {}",
            shown.0
        );
    }
}

struct Server {
    journal: Journal,
    keeper: Keeper,
    state: State,
    table: Table<Vec<u8>>,
    contents: Contents,
    unsent: Option<Vec<Sealed>>,
    upkeep: Option<Upkeep>,
    history: Arc<Mutex<History>>,
    rng: Rng,
}

impl Server {
    fn start(
        log: Connection,
        folder: &TempDir,
        history: &Arc<Mutex<History>>,
        mut rng: Rng,
    ) -> Result<Self> {
        let floor = history.lock().seen.keys().max().copied().unwrap_or(0);
        let store = Arc::new(Store::open(folder.path(), 1 << 20)?);
        let claimant = Claimant { id: rng.u128(..), name: "a server".to_owned() };
        let config =
            Config { cluster: "c".to_owned(), claimant, shards: Some(SHARDS), limits: LIMITS };
        let (mut follower, all) =
            (Mirror::open(Arc::new(log), store.clone(), config)?, Vec::from_iter(SHARDS.all()));
        // As a standby does, which keeps its reader from one commit to the next.
        for _ in 0..rng.u8(1..4) {
            follower.catch_up(&all, &())?.inspect(|snapshot| history.lock().show(snapshot));
            follower.poll(Duration::ZERO)?;
        }
        let (mirror, mut journal) = (follower.mirror().clone(), Journal::claim(follower)?);
        let keeper =
            Keeper::recover(mirror, all, (journal.generation()?, journal.committed().clone()), &())
                .map_err(|error| journal.explain(error))?;
        let epoch = keeper.snapshot().epoch;
        assert!(epoch >= floor, "epoch {floor} was seen, and recovery stopped at {epoch}");
        history.lock().show(keeper.snapshot());
        let contents = history.lock().seen[&epoch].clone();
        let state = State::open(store, SHARDS, &SHARDS.all().collect::<Vec<_>>())?;
        let (table, history) = (Table::new(TABLE, &state), history.clone());
        Ok(Self {
            journal,
            keeper,
            state,
            table,
            contents,
            unsent: None,
            upkeep: None,
            history,
            rng,
        })
    }

    fn compute(&mut self) -> Result<Vec<Sealed>> {
        for _ in 0..self.rng.usize(..16) {
            let key = vec![self.rng.u8(..24)];
            let length = if self.rng.u16(..2000) == 0 { 700_000 } else { self.rng.usize(..40) };
            let value = (self.rng.u8(..4) > 0).then(|| vec![self.rng.u8(..); length]);
            let slot = self.table.load_one(&self.state, SHARDS.of(&key), &key)?;
            assert_eq!(self.table.get(slot), self.contents.get(&key));
            self.table.change(slot).clone_from(&value);
            match value {
                Some(value) => self.contents.insert(key, value),
                None => self.contents.remove(&key),
            };
        }
        self.history.lock().tried.push((self.keeper.snapshot().epoch + 1, self.contents.clone()));
        self.table.flush(&mut self.state)?;
        self.table.evict();
        self.state.seal()
    }

    fn commit(&mut self) -> Result<()> {
        self.history.lock().resent += usize::from(self.unsent.is_some());
        let writes = self.unsent.take().map_or_else(|| self.compute(), Ok)?;
        if let Err(error) =
            self.journal.commit(|generation| self.keeper.append(generation, &writes))
        {
            self.unsent = Some(writes);
            return Err(error);
        }
        self.keeper.apply(&writes, self.journal.committed().clone())?;
        self.keeper.manifest_trim = self.journal.take_trim().or(self.keeper.manifest_trim);
        let mut history = self.history.lock();
        history.show(self.keeper.snapshot());
        assert_eq!(history.seen[&self.keeper.snapshot().epoch], self.contents);
        Ok(())
    }

    /// Upkeep is planned in one step and done in a later one, with commits in between.
    fn keep_up(&mut self) -> Result<()> {
        match self.upkeep.take() {
            Some(upkeep) => upkeep.run().map(|bases| self.keeper.finish_upkeep(upkeep, bases)),
            None => self.keeper.upkeep().map(|upkeep| self.upkeep = upkeep),
        }
    }

    fn step(&mut self) -> Result<()> {
        match self.rng.u8(..20) {
            0 => self.journal.mirror.store.flush(),
            1 => self.journal.watch(),
            2..9 => self.keep_up(),
            _ => self.commit(),
        }
    }
}

type Seat = Arc<Mutex<Option<Server>>>;

/// Lets a seat's server take a step, and empties the seat if it crashed or was fenced.
fn step(seat: &Seat) {
    let Some(mut seat) = seat.try_lock() else { return };
    let Some(server) = seat.as_mut() else { return };
    match server.step() {
        Ok(()) | Err(Error::Unavailable(_)) => {}
        Err(Error::Fenced { .. }) => seat.take().unwrap().history.lock().fenced += 1,
        Err(error) if faulty_log::is_crash(&error) => *seat = None,
        Err(error) => panic!("{error}"),
    }
}

/// Returns how often a server was fenced, an epoch resent, and a reader overtaken by trimming.
fn simulate(seed: u64) -> [usize; 3] {
    let mut rng = Rng::with_seed(seed);
    let (broker, history) = (Broker::new(rng.fork()), Arc::default());
    let seats: [Seat; 2] = Default::default();
    let mut folders = [(); 2].map(|()| TempDir::new().unwrap());

    for _ in 0..250 {
        let at = rng.usize(..2);
        broker.deliver_late();
        let idle = seats.iter().all(|seat| seat.lock().is_none());
        if seats[at].lock().is_some() {
            step(&seats[at]);
        } else if idle || rng.u8(..12) == 0 {
            if rng.bool() {
                folders[at] = TempDir::new().unwrap();
            }
            let other = seats[1 - at].clone();
            let log = broker.connect(move || (0..12).for_each(|_| step(&other)));
            match Server::start(log, &folders[at], &history, rng.fork()) {
                Ok(server) => *seats[at].lock() = Some(server),
                Err(Error::Unavailable(_) | Error::Fenced { .. }) => {}
                Err(error) => assert!(faulty_log::is_crash(&error), "seed {seed}: {error}"),
            }
        }
    }

    // In the calm, an empty disk gets everything back, and the log shrinks to fit the state.
    seats.iter().for_each(|seat| *seat.lock() = None);
    broker.calm();
    let folder = TempDir::new().unwrap();
    let mut server = Server::start(broker.connect(|| {}), &folder, &history, rng.fork()).unwrap();
    while let Some(upkeep) = server.keeper.upkeep().unwrap() {
        let bases = upkeep.run().unwrap();
        server.keeper.finish_upkeep(upkeep, bases);
        server.unsent = Some(Vec::new());
        server
            .history
            .lock()
            .tried
            .push((server.keeper.snapshot().epoch + 1, server.contents.clone()));
        server.commit().unwrap();
    }
    for (shard, log) in SHARDS.all().zip(&server.journal.committed.shards) {
        let live = server.keeper.snapshot().shard_size(shard).unwrap().bytes as u64;
        assert!(log.bytes() <= LIMITS.small_log.max(2 * live), "seed {seed}");
        let retained = broker.connect(|| {}).bounds("_weir-c-changelog").unwrap();
        assert_eq!(retained[usize::from(shard)].start, log.start().offset);
    }
    let history = history.lock();
    [history.fenced, history.resent, broker.overtaken()]
}

#[test]
fn no_fault_loses_or_forks_an_epoch() {
    let seeds = std::env::var("WEIR_SEEDS").map_or(40, |count| count.parse().unwrap());
    let outcomes: Vec<_> = (0..seeds).map(simulate).collect();
    for (index, what) in ["fenced", "resent", "overtaken"].iter().enumerate() {
        assert!(outcomes.iter().any(|counts| counts[index] > 0), "no server was ever {what}");
    }
}

#[test]
fn a_data_directory_that_the_log_cannot_explain_is_refused() {
    let start = |broker: &Broker, folder: &TempDir, seed| {
        let history = Arc::new(Mutex::new(History::default()));
        Server::start(broker.connect(|| {}), folder, &history, Rng::with_seed(seed))
    };
    let brokers = [(); 3].map(|()| Broker::new(Rng::with_seed(0)));
    brokers.iter().for_each(Broker::calm);
    let (folder, other) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let mut server = start(&brokers[0], &folder, 1).unwrap();
    server.commit().unwrap();
    let behind = brokers[0].copy();
    server.commit().unwrap();
    server.journal.mirror.store.flush().unwrap();
    drop(server);
    drop(start(&brokers[1], &other, 2).unwrap());

    for (broker, why) in
        [(&behind, "behind"), (&brokers[1], "different"), (&brokers[2], "no trace")]
    {
        let error = start(broker, &folder, 3).err().expect("a refusal");
        assert!(matches!(&error, Error::Mismatch(message) if message.contains(why)), "{error}");
    }
    assert!(brokers[2].connect(|| {}).topics().unwrap().is_empty());
}
