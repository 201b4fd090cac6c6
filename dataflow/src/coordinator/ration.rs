//! How much an epoch takes in for views that catch up beside live input.
//!
//! Views share epochs, so a live record waits for all that is in its own and in the one before. What a
//! row costs depends on the plan and the machine, so the ration follows the time that epochs take.

use std::time::{Duration, Instant};

/// How much longer an epoch may take to settle, seal and store than it does with the least ration;
/// or half as long again, if that is more.
const WORK: Duration = Duration::from_millis(8);
/// The least and the most rows for each worker.
const ROWS: (usize, usize) = (512, 1 << 20);
/// How long after live input backfills are rationed.
const RATIONED_FOR: Duration = Duration::from_secs(1);

pub struct Ration {
    workers: usize,
    /// For all of them.
    rows: usize,
    until: Option<Instant>,
    /// What the open epoch has taken from views' own feeds, and from all else.
    backfilled: usize,
    shared: usize,
    /// How much of the ration the committing epoch used.
    used: usize,
    /// What an epoch takes with the least ration.
    least_work: Duration,
}

impl Ration {
    pub fn new(workers: usize) -> Self {
        Self {
            workers,
            rows: ROWS.0 * workers,
            until: None,
            backfilled: 0,
            shared: 0,
            used: 0,
            least_work: Duration::ZERO,
        }
    }

    /// Input must go on to count, as what came before may only be the rows that it will join.
    pub fn note_new_backfill(&mut self, now: Instant) {
        self.until = self.until.min(Some(now + RATIONED_FOR / 10));
        self.rows = ROWS.0 * self.workers;
    }

    pub fn add_backfilled(&mut self, rows: usize) {
        self.backfilled += rows;
    }

    pub fn add_shared(&mut self, rows: usize, is_live: bool, now: Instant) {
        self.shared += rows;
        if is_live {
            self.until = Some(now + RATIONED_FOR);
        }
    }

    pub fn applies(&self, now: Instant) -> bool {
        self.until.is_some_and(|until| now < until)
    }

    /// A backfill may always outrun the other input, or it would never catch up with it.
    fn allowed(&self) -> usize {
        self.rows.max(2 * self.shared)
    }

    pub fn is_spent(&self, now: Instant) -> bool {
        self.backfilled >= self.allowed() && self.applies(now)
    }

    /// Returns each worker's ration of stored rows, which they use up if they `have_rows`.
    pub fn close(&mut self, have_rows: bool, now: Instant) -> Option<usize> {
        let allowed = self.applies(now).then(|| self.allowed());
        self.used = allowed.map_or(0, |all| self.backfilled.max(if have_rows { all } else { 0 }));
        (self.backfilled, self.shared) = (0, 0);
        allowed.map(|all| all / self.workers)
    }

    /// Given what the epoch that last closed took. It falls at once, and at most doubles.
    pub fn adjust(&mut self, work: Duration) {
        if self.used == 0 {
            return;
        }
        let least = ROWS.0 * self.workers;
        self.least_work = if self.rows == least { work } else { self.least_work.min(work) };
        let room = WORK.max(self.least_work / 2).div_duration_f64(work - self.least_work);
        let fitting = (self.used as f64 * room.min(2.0)) as usize;
        let rows = if room < 1.0 { self.rows.min(fitting) } else { self.rows.max(fitting) };
        self.rows = rows.clamp(least, ROWS.1 * self.workers);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backfills_are_rationed_only_beside_live_input_which_they_outrun() {
        let (now, mut ration) = (Instant::now(), Ration::new(2));
        ration.add_backfilled(2 * ROWS.0);
        ration.add_shared(1, false, now);
        assert!(!ration.is_spent(now));
        ration.add_shared(1, true, now);
        assert!(ration.is_spent(now) && !ration.is_spent(now + RATIONED_FOR));
        ration.add_shared(10 * ROWS.0, true, now);
        assert!(!ration.is_spent(now));
        ration.note_new_backfill(now);
        assert_eq!(ration.close(true, now + RATIONED_FOR / 2), None);
    }

    #[test]
    fn the_ration_settles_at_what_fits_the_time() {
        let (now, mut ration) = (Instant::now(), Ration::new(1));
        ration.add_shared(1, true, now);
        // Its epochs take a fixed time, and as long again for so many rows.
        let mut settle = |fixed: Duration, rows_as_long: u32| {
            for _ in 0..40 {
                let rows = ration.close(true, now).unwrap() as u32;
                ration.adjust(fixed + fixed * rows / rows_as_long);
            }
            ration.close(true, now).unwrap()
        };
        assert!((100_000..102_000).contains(&settle(WORK, 100_000)));
        assert!((2000..3000).contains(&settle(WORK, 2000)));
        assert!((25_000..26_000).contains(&settle(100 * WORK, 50_000)));
    }
}
