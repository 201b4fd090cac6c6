//! When to close an epoch: at once while input is light, and late while a backlog is being read.
//!
//! A key that changes many times in an epoch is written once, so large epochs are what make a
//! backlog fast. Anything that someone is waiting for cuts them short.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// A feed that delivers a batch this large is taken to be behind, for `BEHIND_FOR`; but not in a
/// partition that it has read to the end within `LIVE_FOR`, however fast records come.
const LARGE_BATCH: usize = 128 << 10;
const LIVE_FOR: Duration = Duration::from_secs(2);
const BEHIND_FOR: Duration = Duration::from_millis(250);
/// How long an epoch waits for a feed that is behind to deliver again.
const LINGER: Duration = Duration::from_millis(50);
/// How long a backlog's records may wait to commit, and how long live ones may wait for it.
pub const BACKLOG_DELAY: Duration = Duration::from_secs(5);
const LIVE_DELAY: Duration = Duration::from_millis(100);
/// No one reads a view that is catching up, and an epoch that holds more costs more to close. So as
/// the epoch fills, the delay of a backfill's records grows from a backlog's to this.
const BACKFILL_DELAY: Duration = Duration::from_secs(30);
/// A backfill is known to have more to read, so an epoch waits longer for it.
const BACKFILL_LINGER: Duration = Duration::from_secs(1);

/// Whether one feed is reading a backlog.
#[derive(Default)]
pub struct Lag {
    behind_until: Option<Instant>,
    /// By partition.
    live_until: BTreeMap<u32, Instant>,
}

impl Lag {
    pub fn is_behind(
        &mut self,
        (partition, bytes, at_end): (u32, usize, bool),
        now: Instant,
    ) -> bool {
        if bytes >= LARGE_BATCH {
            self.behind_until = Some(now + BEHIND_FOR);
        }
        let is_live =
            self.live_until.get(&partition).is_some_and(|&until| now < until) && bytes > 0;
        if at_end {
            self.live_until.insert(partition, now + LIVE_FOR);
        }
        !is_live && self.behind_until.is_some_and(|until| now < until)
    }
}

/// The open epoch's timing.
#[derive(Default)]
pub struct Pace {
    /// The most that it holds in memory on any node, and the most that it may.
    pub held: usize,
    share: usize,
    /// When it first had a reason to close.
    pub opened: Option<Instant>,
    /// The latest that it may close, but for the next.
    deadline: Option<Instant>,
    /// When it first and last took records that no one reads yet.
    unread: Option<(Instant, Instant)>,
    /// Until when more of a backlog is expected.
    lingering: Option<Instant>,
}

impl Pace {
    pub fn new(share: usize) -> Self {
        Self { share, ..Self::default() }
    }

    pub fn add_records(&mut self, behind: bool, now: Instant) {
        self.due_by(now + if behind { BACKLOG_DELAY } else { LIVE_DELAY });
        if behind {
            self.lingering = Some(now + LINGER);
        }
    }

    /// Of a view that is catching up.
    pub fn add_unread_records(&mut self, now: Instant) {
        self.opened.get_or_insert(now);
        self.unread.get_or_insert((now, now)).1 = now;
    }

    pub fn due_by(&mut self, deadline: Instant) {
        self.opened.get_or_insert_with(Instant::now);
        self.deadline = Some(self.deadline.map_or(deadline, |known| known.min(deadline)));
    }

    pub fn is_full(&self) -> bool {
        self.held >= self.share
    }

    /// The latest that it may close; `None` while there is nothing in it.
    fn latest(&self) -> Option<Instant> {
        let fullness = self.held.min(self.share) as f64 / self.share.max(1) as f64;
        let delay = BACKLOG_DELAY + (BACKFILL_DELAY - BACKLOG_DELAY).mul_f64(fullness);
        self.unread.map(|(first, _)| first + delay).into_iter().chain(self.deadline).min()
    }

    /// When to close, if no more input comes; `None` for never.
    pub fn closes_at(&self, now: Instant) -> Option<Instant> {
        let unread = self.unread.map(|(_, last)| last + BACKFILL_LINGER);
        Some(self.latest()?.min(self.lingering.max(unread).unwrap_or(now)))
    }

    pub fn is_overdue(&self, now: Instant) -> bool {
        self.latest().is_some_and(|latest| latest <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn light_input_closes_at_once_and_a_backlog_lingers_until_someone_waits() {
        let (now, mut pace, mut lag) = (Instant::now(), Pace::default(), Lag::default());
        assert_eq!(pace.closes_at(now), None);
        pace.add_records(lag.is_behind((0, 200, false), now), now);
        assert_eq!(pace.closes_at(now), Some(now));

        let mut pace = Pace::default();
        pace.add_records(lag.is_behind((0, LARGE_BATCH, false), now), now);
        pace.add_records(lag.is_behind((0, 200, false), now), now);
        assert_eq!(pace.closes_at(now), Some(now + LINGER));
        assert!(!pace.is_overdue(now + LIVE_DELAY) && pace.is_overdue(now + BACKLOG_DELAY));
        pace.due_by(now);
        assert!(pace.is_overdue(now));
    }

    #[test]
    fn a_backfill_waits_the_longer_the_more_it_holds_but_keeps_no_one_waiting() {
        let (now, mut pace) = (Instant::now(), Pace::new(1000));
        pace.add_unread_records(now);
        assert_eq!(pace.closes_at(now), Some(now + BACKFILL_LINGER));
        assert!(pace.is_overdue(now + BACKLOG_DELAY));
        pace.held = 500;
        assert!(
            !pace.is_overdue(now + BACKFILL_DELAY / 2) && pace.is_overdue(now + BACKFILL_DELAY)
        );
        pace.add_records(false, now);
        assert!(pace.is_overdue(now + LIVE_DELAY));
    }

    #[test]
    fn a_partition_that_keeps_reaching_its_end_is_no_backlog() {
        let (now, mut lag) = (Instant::now(), Lag::default());
        assert!(lag.is_behind((0, LARGE_BATCH, true), now));
        assert!(!lag.is_behind((0, LARGE_BATCH, false), now));
        assert!(lag.is_behind((1, LARGE_BATCH, false), now));
        assert!(lag.is_behind((0, LARGE_BATCH, false), now + LIVE_FOR));
    }
}
