//! The single-partition topic whose order decides who leads and what is committed.
//!
//! Anyone may append; every reader applies the same two rules, and so agrees on what counts:
//!
//! - a **claim** counts if it names the generation that it replaces, and its offset is the new one;
//! - a **commit** counts if it is of the present generation and names the hash of the last record
//!   that counted.
//!
//! So a duplicate, a record that arrives late and a zombie's record all count for nothing. The
//! topic is only ever trimmed to a commit that counted, which holds all that came before.
//!
//! A [restored](super::seed) database begins with a **reservation** instead of a claim.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::block::Generation;
use super::checkpoint::Checkpoint;
use super::{Claimant, Patience, seed};
use crate::log::{Offset, Reader, Record};
use crate::{Error, FORMAT_VERSION, Log, Result, Shards};

#[derive(Serialize, Deserialize)]
enum Entry {
    Claim { replaces: Option<Generation>, claimant: Claimant, database: u128, shards: u8 },
    Commit { generation: Generation, follows: u64, checkpoint: Checkpoint },
    Reserve { database: u128 },
}

/// What the records so far add up to.
struct Head {
    generation: Generation,
    /// Unknown if the claim has been trimmed away.
    claimant: Option<Claimant>,
    hash: u64,
    checkpoint: Checkpoint,
}

pub struct Manifest {
    log: Arc<dyn Log>,
    topic: String,
    reader: Option<Box<dyn Reader>>,
    head: Option<Head>,
    /// The database that is being restored, until its first commit.
    reserved: Option<u128>,
    /// The first offset that is known to be retained.
    start: Offset,
    /// The first offset that has not been applied.
    next: Offset,
    /// Where the last commit that counted lies.
    last_commit: Offset,
}

impl Manifest {
    pub fn new(log: Arc<dyn Log>, topic: String) -> Self {
        let (reader, head, reserved) = (None, None, None);
        Self { log, topic, reader, head, reserved, start: 0, next: 0, last_commit: 0 }
    }

    /// `None` until someone has claimed.
    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        self.head.as_ref().map(|head| &head.checkpoint)
    }

    /// Our generation, or who took it from us.
    pub fn generation(&self, us: &Claimant) -> Result<Generation> {
        match self.head.as_ref().map(|head| (head.generation, &head.claimant)) {
            Some((generation, Some(claimant))) if claimant == us => Ok(generation),
            Some((_, Some(claimant))) => Err(Error::Fenced { claimant: claimant.name.clone() }),
            _ => Err(Error::Fenced { claimant: "another server".to_owned() }),
        }
    }

    /// Starts a generation of ours in place of the last one seen. Once this returns, nothing that
    /// was sent before it can count any more.
    pub fn claim(&mut self, us: &Claimant, shards: Shards) -> Result<()> {
        if self.reserved.is_some() {
            return Err(Error::Mismatch(format!(
                "a restore under this cluster name has not finished. If it no longer runs, delete \
                 topic \"{}\" and the changelog beside it, and run weir restore again",
                self.topic
            )));
        }
        let replaces = self.head.as_ref().map(|head| head.generation);
        let database = self.checkpoint().map_or(us.id, |checkpoint| checkpoint.database);
        self.append(&Entry::Claim { replaces, claimant: us.clone(), database, shards: shards.0 })?;
        self.generation(us).map(drop)
    }

    pub fn commit(&mut self, us: &Claimant, checkpoint: Checkpoint) -> Result<()> {
        let (generation, epoch) = (self.generation(us)?, checkpoint.epoch);
        let follows = self.head.as_ref().map_or(0, |head| head.hash);
        self.append(&Entry::Commit { generation, follows, checkpoint })?;
        if self.checkpoint().is_some_and(|now| now.committed(epoch, generation)) {
            return Ok(());
        }
        self.generation(us)?;
        Err(Error::Unavailable("a commit was overtaken by an earlier claim of ours".to_owned()))
    }

    /// Says whether the reservation is the first record, and so counts.
    pub fn reserve(&mut self, database: u128) -> Result<bool> {
        self.append(&Entry::Reserve { database })?;
        Ok(self.reserved == Some(database))
    }

    /// Ends a reservation of ours.
    pub fn commit_seed(&mut self, checkpoint: Checkpoint) -> Result<()> {
        self.append(&Entry::Commit { generation: seed::GENERATION, follows: 0, checkpoint })
    }

    /// Appends, and learns all that lies before the new record.
    fn append(&mut self, entry: &Entry) -> Result<()> {
        let bytes = postcard::to_extend(entry, vec![FORMAT_VERSION])?;
        let checksum = xxh3_64(&bytes).to_be_bytes();
        let bytes = [bytes.as_slice(), &checksum].concat();
        let record = Record { partition: Some(0), value: Some(bytes.clone()), ..Record::default() };
        match self.log.append(&self.topic, &[record])?.pop().flatten() {
            Some((_, offset)) if offset == self.next => self.apply(offset, &bytes),
            _ => self.read_to_end(),
        }
    }

    pub fn read_to_end(&mut self) -> Result<()> {
        let bounds = self.bounds()?;
        if bounds.is_empty() && bounds.end > 0 {
            return Err(Error::corrupt(format!("topic \"{}\" has lost its records", self.topic)));
        }
        let mut patience = Patience::new(&self.topic);
        // Trimming can pass the end that was seen, and then there is no head until the next record.
        while self.next < bounds.end
            || (self.head.is_none() && self.reserved.is_none() && self.next > 0)
        {
            let before = self.next;
            self.poll(Patience::STEP)?;
            patience.waited(self.next > before)?;
        }
        Ok(())
    }

    /// Applies the records that have arrived.
    pub fn poll(&mut self, wait: Duration) -> Result<()> {
        let mut reader = match self.reader.take() {
            Some(reader) => reader,
            None => self.open_reader()?,
        };
        let batches = match reader.poll(wait) {
            Err(Error::Overtaken { .. }) => return Ok(()),
            polled => polled?,
        };
        for message in batches.iter().flat_map(|batch| batch.iter()) {
            if message.offset >= self.next {
                self.apply(message.offset, message.value.unwrap_or_default())?;
            }
        }
        self.reader = Some(reader);
        Ok(())
    }

    fn open_reader(&mut self) -> Result<Box<dyn Reader>> {
        let bounds = self.bounds()?;
        if bounds.end < self.next {
            return Err(Error::corrupt(format!(
                "topic \"{}\" has lost its newest records",
                self.topic
            )));
        }
        if bounds.start > self.next {
            (self.head, self.reserved, self.next) = (None, None, bounds.start);
        }
        self.start = bounds.start;
        self.log.reader(&self.topic, &[(0, self.next)])
    }

    fn bounds(&self) -> Result<std::ops::Range<Offset>> {
        match <[_; 1]>::try_from(self.log.bounds(&self.topic)?) {
            Ok([bounds]) => Ok(bounds),
            Err(_) => {
                Err(Error::Mismatch(format!("topic \"{}\" must have one partition", self.topic)))
            }
        }
    }

    pub(super) fn apply(&mut self, offset: Offset, bytes: &[u8]) -> Result<()> {
        let damaged =
            |why| Error::corrupt(format!("record {offset} of topic \"{}\" {why}", self.topic));
        let (body, hash) = match bytes.split_last_chunk() {
            Some((body, hash)) if xxh3_64(body) == u64::from_be_bytes(*hash) => {
                (body, xxh3_64(body))
            }
            _ => return Err(damaged("fails its checksum")),
        };
        let entry = postcard::from_bytes(Error::unless_current("the manifest", body)?)?;
        match (entry, &mut self.head) {
            (Entry::Claim { replaces: None, claimant, database, shards }, None) if offset == 0 => {
                let checkpoint = Checkpoint::empty(database, Shards(shards));
                self.head =
                    Some(Head { generation: 0, claimant: Some(claimant), hash, checkpoint });
            }
            (Entry::Reserve { database }, None) if offset == 0 => self.reserved = Some(database),
            (Entry::Reserve { .. }, _) => {}
            (Entry::Claim { .. }, None) if self.reserved.is_some() => {}
            (Entry::Claim { .. }, None) => return Err(damaged("has lost the commit before it")),
            (Entry::Claim { replaces, claimant, .. }, Some(head)) => {
                if replaces == Some(head.generation) {
                    (head.generation, head.claimant, head.hash) = (offset, Some(claimant), hash);
                }
            }
            (Entry::Commit { generation, checkpoint, .. }, None) => {
                self.head = Some(Head { generation, claimant: None, hash, checkpoint });
                (self.reserved, self.last_commit) = (None, offset);
            }
            (Entry::Commit { generation, follows, checkpoint }, Some(head)) => {
                if (generation, follows) == (head.generation, head.hash) {
                    (head.hash, head.checkpoint, self.last_commit) = (hash, checkpoint, offset);
                }
            }
        }
        self.next = offset + 1;
        Ok(())
    }

    /// Where to trim, once `records` could go. The caller is trusted to do it.
    pub fn take_trim(&mut self, records: Offset) -> Option<Offset> {
        (self.last_commit - self.start >= records).then(|| {
            self.start = self.last_commit;
            self.start
        })
    }
}
