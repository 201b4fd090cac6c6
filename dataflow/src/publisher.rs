//! The thread that writes sinks' committed output to their topics, exactly once.
//!
//! Each transaction has some whole epochs of records and a *marker*: for each sink, the last epoch
//! that its topic now has. At start, and whenever an outcome is unknown, a new transactor settles
//! whatever was open, and the last committed marker says where to go on. Only committed epochs are
//! ever published, so even a server that has been fenced can't write a wrong record.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use parking_lot::Mutex;
use weir_planner::catalog::{Catalog, RelationId};
use weir_storage::journal::marker;
use weir_storage::log::{RecordRef, Transactor};
use weir_storage::row::Rows;
use weir_storage::{Epoch, Error, Log, Result, Snapshot};

use crate::cluster::message::Work;
use crate::retained::{Replay, unpack};
use crate::site::Site;

/// A transaction takes no more of a sink's epochs once it has this much of them.
const TRANSACTION_BYTES: usize = 16 << 20;
const MARKERS_BETWEEN_TRIMS: usize = 1000;
const RETRY: Duration = Duration::from_millis(250);
/// How long a sink whose topic has refused it is left alone.
const STUCK_FOR: Duration = Duration::from_secs(3);

type Marker = marker::Marker<RelationId>;
/// The last marker, by which workers let go of what they retain.
pub type Published = Arc<Mutex<Marker>>;

/// A committed epoch, and the relations that it touched.
pub struct Output {
    pub snapshot: Snapshot,
    pub catalog: Arc<Catalog>,
    pub touched: BTreeSet<RelationId>,
}

pub struct Publisher {
    log: Arc<dyn Log>,
    site: Arc<Site>,
    published: Published,
    markers: String,
    manifest: String,
    /// With the key of this database's markers, which tells them from an earlier one's.
    transactor: Option<(Box<dyn Transactor>, Vec<u8>)>,
    transactions: usize,
    /// The sinks that may have something to publish.
    pending: BTreeSet<RelationId>,
    stuck: BTreeMap<RelationId, (String, Instant)>,
}

impl Publisher {
    pub fn new(site: Arc<Site>, published: Published) -> Self {
        let (log, config) = (site.host.log.clone(), &site.host.mirror.config);
        let (markers, manifest, (pending, stuck)) =
            (config.topic("sinks"), config.topic("manifest"), Default::default());
        Self {
            log,
            site,
            published,
            markers,
            manifest,
            transactor: None,
            transactions: 0,
            pending,
            stuck,
        }
    }

    /// Runs until no more epochs can come, and it has tried the last.
    pub fn run(mut self, epochs: &Receiver<Output>) -> Result<()> {
        let Ok(mut latest) = epochs.recv() else { return Ok(()) };
        loop {
            for next in epochs.try_iter() {
                self.pending.append(&mut latest.touched);
                latest = next;
            }
            self.pending.append(&mut latest.touched);
            let is_sink = |id: &RelationId| {
                latest.catalog.get(*id).is_some_and(|relation| relation.sink().is_some())
            };
            self.pending.retain(is_sink);
            self.stuck.retain(|id, _| is_sink(id));
            match self.publish(&latest) {
                Ok(()) => {
                    let stuck = self.stuck.iter().map(|(id, (why, _))| (*id, why.clone()));
                    self.announce(latest.snapshot.epoch, stuck.collect())?;
                }
                Err(error @ (Error::Corrupt(_) | Error::Disk(_) | Error::Reforming(_))) => {
                    return Err(error);
                }
                Err(Error::Unavailable(why)) => tracing::warn!(why, "cannot publish; retrying"),
                Err(error) => {
                    let (why, until) = (error.to_string(), Instant::now() + STUCK_FOR);
                    self.stuck.extend(self.pending.iter().map(|&id| (id, (why.clone(), until))));
                    continue;
                }
            }
            match epochs.recv_timeout(if self.pending.is_empty() { Duration::MAX } else { RETRY }) {
                Ok(next) => latest = next,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
        }
    }

    fn announce(&self, epoch: Epoch, stuck: BTreeMap<RelationId, String>) -> Result<()> {
        self.site.peers.check()?;
        self.site.host.observer.published(epoch, stuck.clone());
        self.site.peers.ask_all(|_| Work::Published(epoch, stuck.clone()), || Ok(())).map(drop)
    }

    fn publish(&mut self, at: &Output) -> Result<()> {
        loop {
            let is_due =
                |id: &&RelationId| self.stuck.get(id).is_none_or(|stuck| stuck.1 <= Instant::now());
            let due: Vec<_> = self
                .pending
                .iter()
                .filter(is_due)
                .filter_map(|&id| Some((id, at.catalog.get(id)?.sink()?)))
                .collect();
            if due.is_empty() {
                return Ok(());
            }
            self.site.peers.check()?;
            let (mut transactor, key) = self.transactor.take().map_or_else(|| self.begin(), Ok)?;
            let (mut marker, mut batches, mut done) =
                (self.published.lock().clone(), Vec::new(), Vec::new());
            for &(id, sink) in &due {
                let (records, is_all) =
                    unpublished(id, marker.entry(id).or_default(), &at.snapshot)?;
                batches.extend((!records.is_empty()).then_some((sink.topic.as_str(), records)));
                done.extend(is_all.then_some(id));
            }
            // A later id is that of a sink which only a later server knows.
            let last = at.catalog.iter().next_back().map(|relation| relation.id);
            marker.retain(|&id, _| at.catalog.get(id).is_some() || Some(id) > last);
            match self.commit(&mut *transactor, &key, &marker, &batches) {
                Ok(()) => {
                    (*self.published.lock(), self.transactor) = (marker, Some((transactor, key)));
                    self.pending.retain(|id| !done.contains(id));
                    self.stuck.retain(|stuck, _| due.iter().all(|sink| sink.0 != *stuck));
                }
                Err(Error::Refused { topic, why }) if topic != self.markers => {
                    tracing::warn!(topic, why, "a sink's topic refuses its records");
                    let stuck = (
                        Error::Refused { topic: topic.clone(), why }.to_string(),
                        Instant::now() + STUCK_FOR,
                    );
                    self.stuck.extend(
                        due.iter()
                            .filter(|sink| sink.1.topic == topic)
                            .map(|sink| (sink.0, stuck.clone())),
                    );
                    drop(transactor);
                    // The open transaction would hold up the other topics' readers.
                    self.transactor = Some(self.begin()?);
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn commit(
        &mut self,
        transactor: &mut dyn Transactor,
        key: &[u8],
        marker: &Marker,
        batches: &[(&str, Rows)],
    ) -> Result<()> {
        if batches.is_empty() {
            return Ok(());
        }
        self.transactions += 1;
        let obsolete = (self.transactions % MARKERS_BETWEEN_TRIMS == 1)
            .then(|| self.log.ends(&self.markers))
            .transpose()?;
        let last = marker::record(key, marker)?;
        let last =
            [RecordRef { key: Some(key), value: last.value.as_deref(), ..RecordRef::default() }];
        let records =
            batches.iter().map(|(_, encoded)| decode(encoded)).collect::<Result<Vec<_>>>()?;
        let mut all: Vec<_> =
            batches.iter().zip(&records).map(|(batch, records)| (batch.0, &records[..])).collect();
        all.push((self.markers.as_str(), &last[..]));
        transactor.commit(&all)?;
        if let Some(Err(error)) = obsolete.map(|ends| self.log.trim(&self.markers, &[(0, ends[0])]))
        {
            tracing::warn!(%error, "cannot trim the sinks' markers");
        }
        Ok(())
    }

    /// Fences every earlier transactor, and learns what they committed.
    fn begin(&mut self) -> Result<(Box<dyn Transactor>, Vec<u8>)> {
        let log = &*self.log;
        log.ensure_topic(&self.markers, &marker::SPEC)?;
        let (transactor, key) = (log.transactor(&self.markers)?, marker::key(log, &self.manifest)?);
        let last = marker::read(log, &self.markers, &key)?;
        *self.published.lock() = last;
        Ok((transactor, key))
    }
}

/// The records of a sink's epochs after `epoch`, which is moved past them. Also says whether they
/// are all that it has.
fn unpublished(sink: RelationId, epoch: &mut Epoch, snapshot: &Snapshot) -> Result<(Rows, bool)> {
    let (mut replay, mut records) =
        (Replay::of_what_is_left(*epoch, sink, snapshot)?, Rows::default());
    while records.size() < TRANSACTION_BYTES {
        let Some((next, chunks)) = replay.next_epoch()? else { return Ok((records, true)) };
        put_in_order(&chunks, &mut records)?;
        *epoch = next;
    }
    Ok((records, false))
}

/// Copies an epoch's records, as each is visited several times and the chunks have them scattered.
fn put_in_order(chunks: &[Vec<u8>], records: &mut Rows) -> Result<()> {
    let mut entries = Vec::<([i64; 2], &[u8])>::new();
    chunks.iter().try_for_each(|chunk| unpack(chunk, |entry| entries.push(entry)))?;
    entries.sort_by_key(|entry| entry.0);
    records.reserve(entries.len(), entries.iter().map(|entry| entry.1.len()).sum());
    entries.iter().for_each(|entry| records.push(entry.1));
    Ok(())
}

fn decode(encoded: &Rows) -> Result<Vec<RecordRef<'_>>> {
    let mut records = Vec::with_capacity(encoded.len());
    for record in encoded.iter() {
        let (key, value, timestamp) = postcard::from_bytes(record)?;
        records.push(RecordRef { partition: None, key, value, timestamp });
    }
    Ok(records)
}
