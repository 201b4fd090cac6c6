//! What is counted as it happens, for the life of the process.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use prometheus::{Histogram, HistogramOpts};
use weir_dataflow::Measure;
use weir_types::SqlState;

use super::page::Page;

/// In seconds.
const BUCKETS: [f64; 15] =
    [0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0];

pub static TALLIES: LazyLock<Tallies> = LazyLock::new(Tallies::new);

pub struct Tallies {
    closing: Histogram,
    committing: Histogram,
    freshness: Histogram,
    queries: Histogram,
    commit_retries: AtomicU64,
    /// The bytes done and in all, of the last restore.
    restore: Mutex<(u64, u64)>,
    failures: Mutex<BTreeMap<&'static str, u64>>,
}

fn histogram(name: &str, help: &str) -> Histogram {
    Histogram::with_opts(HistogramOpts::new(name, help).buckets(BUCKETS.to_vec()))
        .expect("the name is legal, and the buckets rise")
}

impl Tallies {
    fn new() -> Self {
        Self {
            closing: histogram(
                "weir_epoch_close_duration_seconds",
                "From the end of an epoch's input until the workers have sealed its writes.",
            ),
            committing: histogram(
                "weir_commit_duration_seconds",
                "From an epoch's sealing until every node shows it.",
            ),
            freshness: histogram(
                "weir_freshness_seconds",
                "From the arrival of an epoch's first input until every node shows the epoch.",
            ),
            queries: histogram(
                "weir_query_duration_seconds",
                "How long each query or execution that has ended kept its connection active.",
            ),
            commit_retries: AtomicU64::new(0),
            restore: Mutex::default(),
            failures: Mutex::default(),
        }
    }

    pub fn measure(&self, measure: Measure) {
        match measure {
            Measure::Restoring { done, total } => *self.restore.lock() = (done, total),
            Measure::CommitRetry => {
                self.commit_retries.fetch_add(1, Relaxed);
            }
            Measure::Epoch { closing, committing, freshness } => {
                self.closing.observe(closing.as_secs_f64());
                self.committing.observe(committing.as_secs_f64());
                if let Some(freshness) = freshness {
                    self.freshness.observe(freshness.as_secs_f64());
                }
            }
        }
    }

    pub fn query_ended(&self, micros: i64) {
        self.queries.observe(micros.max(0) as f64 / 1e6);
    }

    pub fn query_failed(&self, code: SqlState) {
        *self.failures.lock().entry(code.0).or_default() += 1;
    }

    pub(super) fn report(&self, page: &mut Page, is_ready: bool) {
        for histogram in [&self.closing, &self.committing, &self.freshness, &self.queries] {
            page.collect(histogram);
        }
        page.counter("weir_commit_retries_total", "Attempts to commit that the log didn't answer.")
            .add(&[], self.commit_retries.load(Relaxed) as f64);
        let (done, total) = *self.restore.lock();
        // A restore doesn't report its last step.
        let done = if is_ready { total } else { done };
        page.gauge("weir_restore_done_bytes", "The changelog that the last restore has read.")
            .add(&[], done as f64);
        page.gauge("weir_restore_size_bytes", "The changelog that the last restore had to read.")
            .add(&[], total as f64);
        for (&code, &count) in &*self.failures.lock() {
            page.counter("weir_query_errors_total", "Statements that have failed.")
                .add(&[("sqlstate", code)], count as f64);
        }
    }
}
