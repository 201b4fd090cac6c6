//! What the connections to all nodes must agree on: who holds which keys and advisory locks, and
//! where each sequence is.
//!
//! It is kept in the memory of the coordinator's node, and lasts for one formation. Other nodes
//! call that one. No call of a connection's waits there, and each returns before its next begins,
//! releases too: so they stay in order, and what a client has let go is free on every node.
//!
//! A connection that must wait leaves its name, and tries again whenever its node's bell rings.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use weir_dataflow::{Committed, Peers};
use weir_planner::catalog::{Position, RelationId, Sequence};
use weir_storage::journal::Generation;
use weir_types::{Result, SqlError, SqlState};

use super::advisory::{Advisory, Lock};
use super::claims::{Claims, Key};
use super::sequences::{Batch, Counters, Mark, Marks, Move};
use super::{Hub, check_formation, remote};

/// How often a wait looks whether its formation has ended, or the next has begun.
const POLL: Duration = Duration::from_millis(50);
/// How long work that can be repeated waits for a formation to do it in.
const PATIENCE: Duration = Duration::from_secs(20);
/// How long a thread listens to the bell for another node, which may be gone.
const LISTENING: Duration = Duration::from_secs(1);

/// A node's index, and a number of that node's.
pub type Holder = (usize, u64);

/// For what was begun in a formation that is over.
pub fn reformed() -> SqlError {
    let message = "the cluster's nodes have changed during the transaction";
    SqlError::new(SqlState::SERIALIZATION_FAILURE, message).with_hint("Run the transaction again.")
}

/// Repeats work that the end of a formation has refused or left in doubt.
pub async fn patiently<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    const PASSING: [SqlState; 2] = [SqlState::SERIALIZATION_FAILURE, remote::OUTCOME_UNKNOWN];
    let mut deadline = None;
    loop {
        let error = match attempt().await {
            Err(error) if PASSING.contains(&error.code) => error,
            outcome => return outcome,
        };
        if *deadline.get_or_insert(Instant::now() + PATIENCE) < Instant::now() {
            return Err(error);
        }
        sleep(POLL).await;
    }
}

/// Rings when some waiter may have what it waits for.
#[derive(Default)]
pub struct Bell {
    rings: Mutex<u64>,
    /// For the threads that listen for other nodes.
    rung: Condvar,
    heard: watch::Sender<()>,
}

impl Bell {
    pub fn ring(&self) {
        *self.rings.lock() += 1;
        self.rung.notify_all();
        self.heard.send_replace(());
    }

    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.heard.subscribe()
    }

    /// Waits a while for more than `known` rings, and returns how many there have been.
    fn listen(&self, known: u64) -> u64 {
        let mut rings = self.rings.lock();
        self.rung.wait_while_for(&mut rings, |rings| *rings == known, LISTENING);
        *rings
    }
}

/// The newest formation's office.
#[derive(Default)]
pub struct Locking(Mutex<Option<Arc<Office>>>);

impl Locking {
    fn office(&self, peers: &Arc<Peers>) -> Result<Arc<Office>> {
        let (mut newest, generation) = (self.0.lock(), peers.roster.generation);
        match newest.clone() {
            Some(office) if office.generation() == generation || office.is_alone() => Ok(office),
            Some(office) if office.generation() > generation => Err(reformed()),
            _ => Ok(newest.insert(Arc::new(Office::new(peers.clone()))).clone()),
        }
    }

    /// Answers another node.
    pub fn serve(&self, peers: &Arc<Peers>, call: Call) -> Vec<u8> {
        match self.office(peers) {
            Ok(office) => office.answer(call),
            Err(error) => encode::<()>(Err(error)),
        }
    }
}

impl Hub {
    pub fn office(&self) -> Result<Arc<Office>> {
        self.office_of(&*self.latest()?)
    }

    /// Fails if the formation that committed the epoch is over.
    pub fn office_of(&self, at: &Committed) -> Result<Arc<Office>> {
        let office = self.locking.office(&at.peers)?;
        office.check().map(|()| office)
    }
}

/// One formation's tables or, on the nodes other than its coordinator's, the way to them.
pub struct Office {
    peers: Arc<Peers>,
    claims: Mutex<Claims>,
    advisory: Mutex<Advisory>,
    counters: Mutex<Counters>,
    bell: Arc<Bell>,
    /// A thread rings this node's bell after the coordinator's.
    is_relayed: Mutex<bool>,
    holders: AtomicU64,
}

fn encode<T: Serialize>(answer: Result<T>) -> Vec<u8> {
    postcard::to_stdvec(&answer).expect("an answer is plain data")
}

/// Makes methods of the tables into methods of [`Office`] that work on any node, and block.
macro_rules! calls {
    ($($call:ident: $table:ident.$method:ident($($arg:ident: $ty:ty),*) -> $answer:ty;)*) => {
        #[derive(Serialize, Deserialize)]
        pub enum Call {
            Listen(u64),
            $($call($($ty),*),)*
        }

        impl Office {
            $(pub fn $method(&self, $($arg: $ty),*) -> Result<$answer> {
                match self.is_here() {
                    true => self.$table.lock().$method($($arg),*),
                    false => self.call(Call::$call($($arg),*)),
                }
            })*

            fn answer(&self, call: Call) -> Vec<u8> {
                match call {
                    Call::Listen(known) => encode(Ok(self.bell.listen(known))),
                    $(Call::$call($($arg),*) => encode(self.$method($($arg),*)),)*
                }
            }
        }
    };
}

calls! {
    TakeKeys: claims.take_keys(holder: Holder, keys: Vec<Key>, waits: bool) -> Option<Vec<Key>>;
    ReleaseKeys: claims.release_keys(keys: Vec<Key>) -> ();
    ForgoKeys: claims.forgo_keys(holder: Holder) -> ();
    TakeLock: advisory.take_lock(holder: Holder, lock: Lock, waits: bool) -> bool;
    ReleaseLocks: advisory.release_locks(holder: Holder, locks: Vec<Lock>) -> ();
    ForgoLock: advisory.forgo_lock(holder: Holder) -> ();
    Draw: counters.draw(id: RelationId, name: String, sequence: Sequence, most: usize) -> Batch;
    GiveBack: counters.give_back(id: RelationId, end: Mark, used: i64) -> ();
    Locate: counters.locate(id: RelationId, reserved: Position) -> Position;
    Shift: counters.shift(id: RelationId, sequence: Sequence, change: Move) -> ();
    Unsaved: counters.unsaved(sequences: Vec<(RelationId, Sequence)>) -> Marks;
    NoteSaved: counters.note_saved(marks: Marks, live: BTreeSet<RelationId>) -> ();
}

impl Office {
    fn new(peers: Arc<Peers>) -> Self {
        let bell = Arc::<Bell>::default();
        Self {
            peers,
            claims: Mutex::new(Claims::new(bell.clone())),
            advisory: Mutex::new(Advisory::new(bell.clone())),
            counters: Mutex::default(),
            bell,
            is_relayed: Mutex::new(false),
            holders: AtomicU64::new(0),
        }
    }

    pub fn generation(&self) -> Generation {
        self.peers.roster.generation
    }

    fn is_here(&self) -> bool {
        self.peers.me == 0
    }

    /// A lone server and a replica have no peer address, and keep one office for good.
    fn is_alone(&self) -> bool {
        self.peers.roster.nodes[0].1.is_empty()
    }

    /// If they are on this node.
    pub fn counters(&self) -> Option<&Mutex<Counters>> {
        self.is_here().then_some(&self.counters)
    }

    /// If it passes, this node has shown no epoch of a later formation.
    pub fn check(&self) -> Result<()> {
        check_formation(&self.peers)
    }

    /// Waits until [`Self::check`] fails.
    pub async fn ended(&self) -> SqlError {
        if self.is_alone() {
            return std::future::pending().await;
        }
        loop {
            if let Err(reason) = self.check() {
                return reason;
            }
            sleep(POLL).await;
        }
    }

    fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        remote::call(&self.peers, 0, None, &remote::Call::Locks(call))
    }

    /// From the first wait on this node until the formation's end.
    fn relay_bell(self: &Arc<Self>) -> Result<()> {
        let mut is_relayed = self.is_relayed.lock();
        if self.is_here() || *is_relayed {
            return Ok(());
        }
        let office = self.clone();
        let relay = move || {
            let mut known = 0;
            while let Ok(rings) = office.call::<u64>(Call::Listen(known)) {
                if std::mem::replace(&mut known, rings) != rings {
                    office.bell.ring();
                }
            }
        };
        let thread = std::thread::Builder::new().name("bell".to_owned());
        thread.spawn(relay).map_err(SqlError::internal)?;
        *is_relayed = true;
        Ok(())
    }
}

/// A holder, with the office that knows it.
#[derive(Clone)]
pub struct Account {
    pub office: Arc<Office>,
    pub holder: Holder,
}

/// Takes a holder off a list of waiters.
type Forgo = fn(&Office, Holder) -> Result<()>;

/// Does that if a wait ends without what it was for.
struct Waiting<'a>(&'a Account, Option<Forgo>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some(forgo) = self.1 {
            // A call fails only with its formation, and the list goes with that.
            let _ = forgo(&self.0.office, self.0.holder);
        }
    }
}

impl Account {
    pub fn new(office: Arc<Office>) -> Self {
        Self { holder: (office.peers.me, office.holders.fetch_add(1, Ordering::Relaxed)), office }
    }

    /// Waits until `attempt` gives something. Each time that it doesn't, it joins a list of waiters.
    pub async fn until<T>(
        &self,
        attempt: impl Fn() -> Result<Option<T>>,
        forgo: Forgo,
    ) -> Result<T> {
        let (mut bell, mut waiting) = (self.office.bell.subscribe(), Waiting(self, Some(forgo)));
        loop {
            self.office.check()?;
            if let Some(taken) = attempt()? {
                waiting.1.take();
                return Ok(taken);
            }
            self.office.relay_bell()?;
            tokio::select! {
                biased;
                rung = bell.changed() => rung.map_err(SqlError::internal)?,
                reason = self.office.ended() => return Err(reason),
            }
        }
    }
}
