//! A thread that follows a topic, through outages and added partitions.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use weir_storage::log::{Fetched, Offset};
use weir_storage::{Error, Log, Result};

const POLL: Duration = Duration::from_millis(250);
const PARTITION_CHECK: Duration = Duration::from_secs(3);

/// Stops when dropped.
pub struct Feed {
    stopped: Arc<AtomicBool>,
}

impl Feed {
    /// Reads each partition from its entry in `positions`. `deliver` may block, and ends the feed
    /// by returning false. An error is the last thing delivered, and is one that won't pass.
    pub fn start(
        log: Arc<dyn Log>,
        topic: String,
        topic_id: u128,
        positions: Vec<Offset>,
        deliver: impl FnMut(Result<Fetched>) -> bool + Send + 'static,
    ) -> Result<Self> {
        let stopped = Arc::new(AtomicBool::new(false));
        let follower =
            Follower { log, topic, topic_id, positions, deliver, stopped: stopped.clone() };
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
    topic: String,
    topic_id: u128,
    positions: Vec<Offset>,
    deliver: F,
    stopped: Arc<AtomicBool>,
}

impl<F: FnMut(Result<Fetched>) -> bool> Follower<F> {
    fn run(mut self) {
        while !self.stopped.load(Ordering::Relaxed) {
            match self.follow() {
                Ok(()) => {}
                Err(Error::Unavailable(why)) => {
                    tracing::warn!(topic = self.topic, why, "cannot read a source; retrying");
                    std::thread::sleep(POLL);
                }
                Err(error) => {
                    (self.deliver)(Err(error));
                    return;
                }
            }
        }
    }

    /// Reads until stopped, or until the topic is no longer as it was.
    fn follow(&mut self) -> Result<()> {
        let bounds = self.log.bounds(&self.topic)?;
        if self.log.topic_id(&self.topic)? != self.topic_id {
            return Err(Error::Recreated(self.topic.clone()));
        }
        self.positions.resize(bounds.len(), 0);
        let from: Vec<_> = (0..).zip(self.positions.iter().copied()).collect();
        let mut reader = self.log.reader(&self.topic, &from)?;
        let mut checked = Instant::now();

        while !self.stopped.load(Ordering::Relaxed) {
            for fetched in reader.poll(POLL)? {
                self.positions[fetched.partition as usize] = fetched.next;
                if !(self.deliver)(Ok(fetched)) {
                    self.stopped.store(true, Ordering::Relaxed);
                }
            }
            if checked.elapsed() >= PARTITION_CHECK {
                if self.log.partitions(&self.topic)? != Some(bounds.len() as u32)
                    || self.log.topic_id(&self.topic)? != self.topic_id
                {
                    break;
                }
                checked = Instant::now();
            }
        }
        Ok(())
    }
}
