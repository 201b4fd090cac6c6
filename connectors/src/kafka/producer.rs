//! Appends records and waits for every acknowledgement.

use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{
    BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer,
};
use rdkafka::{ClientContext, Message};
use weir_storage::log::{Offset, Record};
use weir_storage::{Error, Result};

use super::RETRY;
use super::config::Config;

/// The most that Kafka adds to a record.
const RECORD_OVERHEAD: usize = 36;

type Outcome = (usize, Result<Option<(u32, Offset)>, KafkaError>);

struct Acknowledge;

impl ClientContext for Acknowledge {}

impl ProducerContext for Acknowledge {
    type DeliveryOpaque = Box<(usize, mpsc::Sender<Outcome>)>;

    fn delivery(&self, result: &DeliveryResult, waiter: Self::DeliveryOpaque) {
        let place = match result {
            // A record that was retried may be acknowledged with no offset.
            Ok(sent) => Ok((sent.offset() >= 0).then(|| (sent.partition() as u32, sent.offset()))),
            Err((error, _)) => Err(error.clone()),
        };
        // The waiter is gone if an earlier record failed.
        let _ = waiter.1.send((waiter.0, place));
    }
}

pub struct Producer {
    config: Config,
    client: Mutex<Arc<ThreadedProducer<Acknowledge>>>,
}

impl Producer {
    pub fn new(config: Config) -> Result<Self> {
        Ok(Self { client: Mutex::new(Arc::new(config.producer(Acknowledge)?)), config })
    }

    /// The client, replaced if it has met an error that an idempotent producer can't get past.
    fn client(&self) -> Result<Arc<ThreadedProducer<Acknowledge>>> {
        let mut client = self.client.lock();
        if client.client().fatal_error().is_some() {
            *client = Arc::new(self.config.producer(Acknowledge)?);
        }
        Ok(client.clone())
    }

    pub fn append(&self, topic: &str, records: &[Record]) -> Result<Vec<Option<(u32, Offset)>>> {
        // Checked first, so that one large record doesn't leave those before it produced.
        let size = |record: &Record| {
            record.key.iter().chain(&record.value).map(Vec::len).sum::<usize>() + RECORD_OVERHEAD
        };
        if let Some(size) = records.iter().map(size).find(|&size| size > self.config.record_limit())
        {
            return Err(Error::Rejected(format!(
                "a record of {size} bytes exceeds message.max.bytes"
            )));
        }
        let (client, (waiter, outcomes)) = (self.client()?, mpsc::channel());
        let (mut places, mut waiting) = (vec![None; records.len()], records.len());
        let mut note = |(index, place): Outcome| -> Result<()> {
            places[index] = place.map_err(|error| self.config.explain(&error))?;
            waiting -= 1;
            Ok(())
        };
        for (index, Record { partition, key, value }) in records.iter().enumerate() {
            let mut record = BaseRecord::with_opaque_to(topic, Box::new((index, waiter.clone())));
            record.partition = partition.map(|partition| partition as i32);
            (record.key, record.payload) = (key.as_deref(), value.as_deref());
            while let Err((error, unsent)) = client.send(record) {
                if error.rdkafka_error_code() != Some(Code::QueueFull) {
                    return Err(self.config.explain(&error));
                }
                outcomes.recv_timeout(RETRY).into_iter().try_for_each(&mut note)?;
                record = unsent;
            }
        }
        drop(waiter);
        outcomes.iter().try_for_each(note)?;
        match waiting {
            0 => Ok(places),
            _ => Err(Error::Unavailable("the producer lost track of a record".to_owned())),
        }
    }
}
