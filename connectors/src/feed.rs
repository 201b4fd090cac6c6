//! A thread that follows a topic, through outages and added partitions.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use weir_storage::log::{Fetched, Offset};
use weir_storage::{Error, Log, Result};
use weir_types::record::RecordSchema;

use crate::Schemas;
use crate::format::Decoder;

const POLL: Duration = Duration::from_millis(250);
const PARTITION_CHECK: Duration = Duration::from_secs(3);

/// What to read.
#[derive(Clone, Serialize, Deserialize)]
pub struct Subscription {
    pub topic: String,
    pub topic_id: u128,
    /// For each partition, the first offset.
    pub positions: Vec<Offset>,
    /// It reads the partitions whose number, divided by the second of these, leaves the first.
    pub share: (u32, u32),
    pub schema: RecordSchema,
    /// If given, the feed ends at the first bad record that isn't one of these.
    pub tolerated: Option<Vec<(u32, Offset)>>,
}

#[derive(Serialize, Deserialize)]
pub enum Delivery<R = Fetched> {
    /// The schemas that they name have been fetched.
    Records(R),
    /// Why it is waiting, or `None` once it no longer is.
    Stalled(Option<String>),
    /// The feed has ended before this record.
    BadRecord { partition: u32, offset: Offset, error: String },
    /// The feed has ended with an error that won't pass.
    Failed(Error),
}

impl Delivery {
    pub fn map<R>(self, convert: impl FnOnce(Fetched) -> R) -> Delivery<R> {
        match self {
            Self::Records(records) => Delivery::Records(convert(records)),
            Self::Stalled(why) => Delivery::Stalled(why),
            Self::BadRecord { partition, offset, error } => {
                Delivery::BadRecord { partition, offset, error }
            }
            Self::Failed(error) => Delivery::Failed(error),
        }
    }
}

/// Stops when dropped.
pub struct Feed {
    stopped: Arc<AtomicBool>,
}

impl Feed {
    /// `deliver` may block, and ends the feed by returning false.
    pub fn start(
        log: Arc<dyn Log>,
        schemas: Arc<Schemas>,
        wanted: Subscription,
        deliver: impl FnMut(Delivery) -> bool + Send + 'static,
    ) -> Result<Self> {
        let stopped = Arc::new(AtomicBool::new(false));
        let follower =
            Follower { log, schemas, wanted, deliver, stall: None, stopped: stopped.clone() };
        std::thread::Builder::new().name("feed".to_owned()).spawn(|| follower.run())?;
        Ok(Self { stopped })
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::Relaxed);
    }
}

struct Follower<F> {
    log: Arc<dyn Log>,
    schemas: Arc<Schemas>,
    wanted: Subscription,
    deliver: F,
    stall: Option<String>,
    stopped: Arc<AtomicBool>,
}

impl<F: FnMut(Delivery) -> bool> Follower<F> {
    fn run(mut self) {
        while self.is_running() {
            match self.follow() {
                Ok(()) => {}
                Err(Error::Unavailable(why)) => self.wait(why),
                Err(error) => self.end(Delivery::Failed(error)),
            }
        }
    }

    fn is_running(&self) -> bool {
        !self.stopped.load(Ordering::Relaxed)
    }

    fn send(&mut self, delivery: Delivery) {
        if self.is_running() && !(self.deliver)(delivery) {
            self.stopped.store(true, Ordering::Relaxed);
        }
    }

    fn end(&mut self, last: Delivery) {
        self.send(last);
        self.stopped.store(true, Ordering::Relaxed);
    }

    fn wait(&mut self, why: String) {
        if self.stall.as_ref() != Some(&why) {
            tracing::warn!(topic = self.wanted.topic, why, "cannot read a source; retrying");
            self.stall = Some(why);
            self.send(Delivery::Stalled(self.stall.clone()));
        }
        std::thread::sleep(POLL);
    }

    fn go_on(&mut self) {
        if self.stall.take().is_some() {
            self.send(Delivery::Stalled(None));
        }
    }

    /// Reads until stopped, or until the topic is no longer as it was.
    fn follow(&mut self) -> Result<()> {
        let (topic, id) = (self.wanted.topic.clone(), self.wanted.topic_id);
        let bounds = self.log.bounds(&topic)?;
        if self.log.topic_id(&topic)? != id {
            return Err(Error::Recreated(topic));
        }
        self.wanted.positions.resize(bounds.len(), 0);
        let (all, (own, of)) =
            ((0..).zip(self.wanted.positions.iter().copied()), self.wanted.share);
        let from: Vec<_> = all.filter(|(partition, _)| partition % of == own).collect();
        let (mut reader, mut checked) = (self.log.reader(&topic, &from)?, Instant::now());
        let mut judge = (self.wanted.tolerated.is_some())
            .then(|| Decoder::new(self.wanted.schema.clone(), self.schemas.clone()));
        self.go_on();

        while self.is_running() {
            for fetched in reader.poll(POLL)? {
                self.pass_on(fetched, judge.as_mut())?;
            }
            if checked.elapsed() >= PARTITION_CHECK {
                if self.log.partitions(&topic)? != Some(bounds.len() as u32)
                    || self.log.topic_id(&topic)? != id
                {
                    break;
                }
                checked = Instant::now();
            }
        }
        Ok(())
    }

    fn pass_on(&mut self, mut records: Fetched, judge: Option<&mut Decoder>) -> Result<()> {
        loop {
            match self.schemas.fetch(&self.wanted.schema, &records) {
                _ if !self.is_running() => return Ok(()),
                Err(Error::Unavailable(why)) => self.wait(why),
                fetched => break fetched?,
            }
        }
        self.go_on();
        let partition = records.partition;
        let failures = judge.map_or(Vec::new(), |judge| judge.decode(&records, &[]).failures);
        let tolerated = self.wanted.tolerated.as_deref().unwrap_or_default();
        let bad = failures.into_iter().find(|bad| !tolerated.contains(&(partition, bad.offset)));
        if let Some(bad) = &bad {
            records.split_off(bad.offset);
        }
        self.wanted.positions[partition as usize] = records.next;
        self.send(Delivery::Records(records));
        if let Some(bad) = bad {
            self.end(Delivery::BadRecord { partition, offset: bad.offset, error: bad.error });
        }
        Ok(())
    }
}
