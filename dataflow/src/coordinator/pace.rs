//! When to close an epoch: at once while input is light, and late while a backlog is being read.
//!
//! A key that changes many times in an epoch is written once, so large epochs are what make a
//! backlog fast. Anything that someone is waiting for cuts them short.

use std::time::{Duration, Instant};

/// A feed that delivers a batch this large is taken to be behind, for `BEHIND_FOR`.
const LARGE_BATCH: usize = 128 << 10;
const BEHIND_FOR: Duration = Duration::from_millis(250);
/// How long an epoch waits for a feed that is behind to deliver again.
const LINGER: Duration = Duration::from_millis(50);
/// How long a backlog's records may wait to commit, and how long live ones may wait for it.
pub const BACKLOG_DELAY: Duration = Duration::from_secs(2);
const LIVE_DELAY: Duration = Duration::from_millis(100);

/// Whether one feed is reading a backlog.
#[derive(Default)]
pub struct Lag(Option<Instant>);

impl Lag {
    pub fn is_behind(&mut self, batch_bytes: usize, now: Instant) -> bool {
        if batch_bytes >= LARGE_BATCH {
            self.0 = Some(now + BEHIND_FOR);
        }
        self.0.is_some_and(|until| now < until)
    }
}

/// The open epoch's timing.
#[derive(Default)]
pub struct Pace {
    pub bytes: usize,
    /// The latest that it may close; `None` while there is nothing in it.
    deadline: Option<Instant>,
    /// Until when more of a backlog is expected.
    lingering: Option<Instant>,
}

impl Pace {
    pub fn add_records(&mut self, bytes: usize, behind: bool, now: Instant) {
        self.bytes += bytes;
        self.due_by(now + if behind { BACKLOG_DELAY } else { LIVE_DELAY });
        if behind {
            self.lingering = Some(now + LINGER);
        }
    }

    pub fn due_by(&mut self, deadline: Instant) {
        self.deadline = Some(self.deadline.map_or(deadline, |known| known.min(deadline)));
    }

    /// When to close, if no more input comes; `None` for never.
    pub fn closes_at(&self, now: Instant) -> Option<Instant> {
        Some(self.deadline?.min(self.lingering.unwrap_or(now)))
    }

    pub fn is_overdue(&self, now: Instant) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn light_input_closes_at_once_and_a_backlog_lingers_until_someone_waits() {
        let (now, mut pace, mut lag) = (Instant::now(), Pace::default(), Lag::default());
        assert_eq!(pace.closes_at(now), None);
        pace.add_records(200, lag.is_behind(200, now), now);
        assert_eq!(pace.closes_at(now), Some(now));

        let mut pace = Pace::default();
        pace.add_records(LARGE_BATCH, lag.is_behind(LARGE_BATCH, now), now);
        pace.add_records(200, lag.is_behind(200, now), now);
        assert_eq!(pace.closes_at(now), Some(now + LINGER));
        assert!(!pace.is_overdue(now + LIVE_DELAY) && pace.is_overdue(now + BACKLOG_DELAY));
        pace.due_by(now);
        assert!(pace.is_overdue(now));
    }
}
