//! Appends records and waits for every acknowledgement.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::error::RDKafkaErrorCode as Code;
use weir_storage::log::{Offset, Record};
use weir_storage::{Error, Result};

use super::config::Config;
use super::inspector::Inspector;
use super::rights::Action;
use super::sender::{Delivery, Sender};
use super::{RETRY, c_name};

/// How long a client that is no longer wanted may live on.
const POLL: Duration = Duration::from_millis(100);

/// A sender that callers share, with a thread that hands each its acknowledgements.
struct Client {
    sender: Sender,
    next_ticket: AtomicUsize,
    waiters: Mutex<HashMap<usize, mpsc::Sender<(usize, Delivery)>>>,
}

impl Client {
    fn start(config: &Config) -> Result<Arc<Self>> {
        let (next_ticket, waiters) = Default::default();
        let client = Arc::new(Self { sender: config.producer()?, next_ticket, waiters });
        let weak = Arc::downgrade(&client);
        std::thread::Builder::new().name("producer".to_owned()).spawn(move || {
            while let Some(client) = weak.upgrade() {
                client.sender.poll(POLL, |ticket, delivery| client.acknowledge(ticket, delivery));
            }
        })?;
        Ok(client)
    }

    fn acknowledge(&self, ticket: usize, delivery: Delivery) {
        if let Some(waiter) = self.waiters.lock().remove(&ticket) {
            // The waiter is gone if an earlier record failed.
            let _ = waiter.send((ticket, delivery));
        }
    }
}

pub struct Producer {
    config: Config,
    inspector: Arc<Inspector>,
    client: Mutex<Arc<Client>>,
}

impl Producer {
    pub fn new(config: Config, inspector: Arc<Inspector>) -> Result<Self> {
        Ok(Self { client: Mutex::new(Client::start(&config)?), config, inspector })
    }

    /// Forgets all that is known of topics, whose names may now mean others.
    pub fn reset(&self) -> Result<()> {
        *self.client.lock() = Client::start(&self.config)?;
        Ok(())
    }

    /// The client, replaced if it has met an error that an idempotent producer can't get past.
    fn client(&self) -> Result<Arc<Client>> {
        let mut client = self.client.lock();
        if client.sender.client().fatal_error().is_some() {
            *client = Client::start(&self.config)?;
        }
        Ok(client.clone())
    }

    pub fn append(&self, topic: &str, records: &[Record]) -> Result<Vec<Option<(u32, Offset)>>> {
        // Checked first, so that one large record doesn't leave those before it produced.
        self.config.check_sizes(records.iter().map(Record::size))?;
        let (client, name, (waiter, outcomes)) = (self.client()?, c_name(topic)?, mpsc::channel());
        let first = client.next_ticket.fetch_add(records.len(), Ordering::Relaxed);
        let explain = |code| {
            let cause = match client.sender.client().fatal_error() {
                // A user who may write to no topic at all is refused a producer id.
                Some((Code::ClusterAuthorizationFailed, _)) => Code::TopicAuthorizationFailed,
                _ => code,
            };
            self.inspector.explain_for(Action::Write, topic, cause)
        };
        let (mut places, mut waiting) = (vec![None; records.len()], records.len());
        let mut note = |(ticket, delivery): (usize, Delivery)| -> Result<()> {
            places[ticket - first] = delivery.map_err(explain)?;
            waiting -= 1;
            Ok(())
        };
        for (ticket, record) in (first..).zip(records) {
            loop {
                client.waiters.lock().insert(ticket, waiter.clone());
                let Err(code) = client.sender.send(&name, record.into(), ticket) else { break };
                client.waiters.lock().remove(&ticket);
                if code != Code::QueueFull {
                    return Err(explain(code));
                }
                outcomes.recv_timeout(RETRY).into_iter().try_for_each(&mut note)?;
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
