//! Appends records to several topics in one Kafka transaction.
//!
//! Most of this is for saying whose fault a failure is. librdkafka retries a missing topic until
//! its timeout, so the brokers are asked about the topics whenever acknowledgements stop. And it
//! doesn't say which topic a transaction may not write to, so the first record for each is sent
//! alone: a transactor lasts only until its first error, and the next one then finds the culprit.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::Offset as KafkaOffset;
use rdkafka::error::RDKafkaErrorCode as Code;
use weir_storage::log::{Offset, RecordRef, Transactor, partition_of};
use weir_storage::{Error, Result};

use super::config::Config;
use super::inspector::Inspector;
use super::rights::{Action, denied};
use super::sender::{Sender, Setback};
use super::{SHORT_TIMEOUT, c_name, is_refusal};

/// After this long with no acknowledgement, a topic may be gone.
const STALL: Duration = Duration::from_millis(500);
/// How long to wait for a commit's markers, which the brokers write after they answer it.
const MARKER_WAIT: Duration = Duration::from_secs(1);
const MARKER_POLL: Duration = Duration::from_millis(1);
/// How many records at a time are grouped by partition: half of what the producer queues.
const STRETCH: usize = 16384;

pub struct KafkaTransactor {
    config: Config,
    inspector: Arc<Inspector>,
    sender: Sender,
    /// The topics that have taken a record from this transactor.
    proven: HashSet<String>,
}

impl KafkaTransactor {
    pub fn open(config: Config, inspector: Arc<Inspector>, id: &str) -> Result<Self> {
        let sender = config.transactional(id)?;
        let transactor = Self { config, inspector, sender, proven: HashSet::new() };
        transactor.sender.init_transactions().map_err(|why| match why.0 {
            Code::TransactionalIdAuthorizationFailed => Error::Rejected(format!(
                "cannot use transactional id \"{id}\": {}",
                denied("Write on it")
            )),
            _ => transactor.unavailable(why),
        })?;
        Ok(transactor)
    }

    fn unavailable(&self, (code, why): Setback) -> Error {
        let plain = || Error::Unavailable(self.config.at_brokers(why));
        self.inspector.outage(code).unwrap_or_else(plain)
    }
}

impl Transactor for KafkaTransactor {
    fn commit(&mut self, batches: &[(&str, &[RecordRef])]) -> Result<()> {
        let batches: Vec<_> = batches.iter().copied().filter(|batch| !batch.1.is_empty()).collect();
        if batches.is_empty() {
            return Ok(());
        }
        let ends = vec![Vec::new(); batches.len()];
        let mut transaction = Transaction {
            owner: self,
            batches: &batches,
            waiting: 0,
            ends,
            trying: None,
            failure: None,
        };
        transaction.run().map_err(Error::refused_or_unavailable)?;
        transaction.await_markers();
        Ok(())
    }
}

/// A record's ticket is the index of its batch.
struct Transaction<'a> {
    owner: &'a mut KafkaTransactor,
    batches: &'a [(&'a str, &'a [RecordRef<'a>])],
    /// Records that have been sent, and not yet reported on.
    waiting: usize,
    /// For each batch and partition, the offset after its last record, or 0.
    ends: Vec<Vec<Offset>>,
    /// The batch whose first record is being sent alone.
    trying: Option<usize>,
    /// The first refusal, or else the first failure, and its batch.
    failure: Option<(usize, Code)>,
}

impl Transaction<'_> {
    fn run(&mut self) -> Result<()> {
        let (batches, mut counts) = (self.batches, Vec::new());
        for &(topic, records) in batches {
            let sizes = records.iter().map(RecordRef::size);
            self.owner.config.check_sizes(sizes).map_err(|error| refused(topic, error))?;
            counts.push(existing(topic, self.owner.inspector.recent_partitions(topic))?);
        }
        self.owner.sender.begin().map_err(|why| self.owner.unavailable(why))?;
        for (batch, &(topic, records)) in batches.iter().enumerate() {
            if self.owner.proven.contains(topic) {
                self.send(batch, records, counts[batch])?;
                continue;
            }
            self.settle()?;
            // Left to itself, the client may take a second to look the topic up.
            let _ = self.owner.sender.client().fetch_metadata(Some(topic), SHORT_TIMEOUT);
            self.trying = Some(batch);
            self.send(batch, &records[..1], counts[batch])?;
            self.settle()?;
            self.trying = None;
            self.owner.proven.insert(topic.to_owned());
            self.send(batch, &records[1..], counts[batch])?;
        }
        self.settle()?;
        self.owner.sender.commit().map_err(|why| self.owner.unavailable(why))
    }

    fn send(&mut self, batch: usize, records: &[RecordRef], partitions: u32) -> Result<()> {
        let topic = c_name(self.batches[batch].0)?;
        // Where another partitioner puts a record isn't known here.
        let groups = if self.owner.config.given("partitioner").is_some() { 1 } else { partitions };
        for &record in records.chunks(STRETCH).flat_map(|stretch| grouped(stretch, groups)) {
            while let Err(code) = self.owner.sender.send(&topic, record, batch) {
                match code {
                    Code::QueueFull if self.waiting > 0 => self.wait()?,
                    // The record is larger than the whole queue.
                    Code::QueueFull => return Err(self.blame((batch, Code::MessageSizeTooLarge))),
                    _ => return Err(self.blame((batch, code))),
                }
            }
            self.waiting += 1;
        }
        Ok(())
    }

    fn settle(&mut self) -> Result<()> {
        while self.waiting > 0 {
            self.wait()?;
        }
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        match (self.poll(), self.failure) {
            (_, Some(failure)) => Err(self.blame(failure)),
            (true, None) => Ok(()),
            (false, None) => self.missing_topic().map_or(Ok(()), Err),
        }
    }

    /// False if nothing is happening.
    fn poll(&mut self) -> bool {
        self.owner.sender.poll(STALL, |batch, delivery| {
            self.waiting -= 1;
            match delivery {
                Ok(Some((partition, offset))) => {
                    let (ends, partition) = (&mut self.ends[batch], partition as usize);
                    ends.resize(ends.len().max(partition + 1), 0);
                    ends[partition] = offset + 1;
                }
                Ok(None) => {}
                Err(code) => {
                    let telling = |known: (usize, Code)| is_refusal(known.1) || !is_refusal(code);
                    if !self.failure.is_some_and(telling) {
                        self.failure = Some((batch, code));
                    }
                }
            }
        })
    }

    /// Finds the cause of a failure, which may itself be only an effect.
    fn blame(&mut self, failure: (usize, Code)) -> Error {
        // A refusal fails all that is queued, and may be reported after them.
        self.failure = Some(failure);
        while self.waiting > 0
            && !self.failure.is_some_and(|known| is_refusal(known.1))
            && self.poll()
        {}
        let (batch, code) = self.failure.unwrap_or(failure);
        if is_refusal(code) {
            return self.refusal(batch, code);
        }
        if let Some(error) = self.missing_topic() {
            return error;
        }
        // A transaction that has failed gives the reason to any attempt to begin another.
        match (self.owner.sender.begin(), self.trying) {
            (Err((cause @ Code::TopicAuthorizationFailed, _)), Some(batch)) => {
                self.refusal(batch, cause)
            }
            (Err(cause), _) if cause.0 != Code::State => self.owner.unavailable(cause),
            _ => self.owner.unavailable((code, code.to_string())),
        }
    }

    fn refusal(&self, batch: usize, code: Code) -> Error {
        let topic = self.batches[batch].0;
        refused(topic, Action::Write.reason(topic, code))
    }

    /// The refusal of a topic that the brokers say is gone or forbidden, or lacks a partition.
    fn missing_topic(&self) -> Option<Error> {
        for &(topic, records) in self.batches {
            let count = match existing(topic, self.owner.inspector.partitions(topic, SHORT_TIMEOUT))
            {
                Ok(count) => count,
                Err(error @ Error::Refused { .. }) => return Some(error),
                Err(_) => return None,
            };
            let mut named = records.iter().filter_map(|record| record.partition);
            if let Some(partition) = named.find(|&partition| partition >= count) {
                return Some(refused(topic, format!("there is no partition {partition}")));
            }
        }
        None
    }

    /// The transaction is committed whatever happens here.
    fn await_markers(&self) {
        let mut awaited: BTreeMap<(&str, u32), Offset> = BTreeMap::new();
        for (&(topic, _), ends) in self.batches.iter().zip(&self.ends) {
            let written = (0u32..).zip(ends).filter(|entry| *entry.1 > 0);
            awaited.extend(written.map(|(partition, &end)| ((topic, partition), end)));
        }
        let deadline = Instant::now() + MARKER_WAIT;
        while !awaited.is_empty() && Instant::now() < deadline {
            let partitions = awaited.keys().copied();
            match self.owner.inspector.offsets(partitions, KafkaOffset::End, MARKER_WAIT) {
                Ok(ends) if ends.iter().zip(awaited.values()).any(|(end, ours)| end < ours) => {
                    std::thread::sleep(MARKER_POLL);
                }
                _ => return,
            }
        }
    }
}

/// The records, partition after partition, and each partition's in order.
///
/// librdkafka links a partition's records in a list, which it walks several times. That costs half
/// as much if they were allocated one after another. It still chooses the partitions itself.
fn grouped<'a>(records: &'a [RecordRef<'a>], partitions: u32) -> Vec<&'a RecordRef<'a>> {
    // One with no key may go anywhere, so nothing may overtake it.
    if partitions <= 1 || records.iter().any(|record| record.key.is_none()) {
        return records.iter().collect();
    }
    let mut groups = vec![Vec::new(); partitions as usize];
    for record in records {
        let by_key = || partition_of(record.key.unwrap_or_default(), partitions);
        groups[(record.partition.unwrap_or_else(by_key) % partitions) as usize].push(record);
    }
    groups.concat()
}

fn refused(topic: &str, why: impl ToString) -> Error {
    Error::Refused { topic: topic.to_owned(), why: why.to_string() }
}

/// The number of partitions of a topic that must exist.
fn existing(topic: &str, partitions: Result<Option<u32>>) -> Result<u32> {
    match partitions {
        Ok(count) => count.ok_or_else(|| refused(topic, "it does not exist")),
        Err(Error::Rejected(why)) => Err(refused(topic, why)),
        Err(other) => Err(other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grouping_keeps_the_order_of_each_partition() {
        let keys: Vec<_> = (0..100).map(|number| [number % 17]).collect();
        let mut records: Vec<_> = (0..)
            .zip(&keys)
            .map(|(at, key)| RecordRef {
                key: Some(key.as_slice()),
                timestamp: Some(at),
                ..RecordRef::default()
            })
            .collect();
        let mut wanted = records.clone();
        wanted.sort_by_key(|record| partition_of(record.key.unwrap(), 4));
        assert_ne!(wanted, records);
        assert!(grouped(&records, 4).into_iter().eq(&wanted));

        records[50].key = None;
        assert!(grouped(&records, 4).into_iter().eq(&records));
    }
}
