//! Finds the key that most of an operator's recent input has, from a sample of it.
//!
//! The first rows are all sampled, and later ones ever more rarely. A sample stands for the rows
//! around it. A few keys are counted at a time, and a newcomer takes over the count of the least:
//! the Space-Saving algorithm.

use arrow::array::RecordBatch;
use itertools::Itertools;
use weir_planner::expr::Expr;
use weir_types::{Zone, column, text};
use xxhash_rust::xxh3::xxh3_64;

const CANDIDATES: usize = 24;
/// The mean gap between samples is the rows so far over the first, up to the second.
const DENSITY: usize = 256;
const WIDEST_GAP: usize = 2048;
/// When the counts stand for this many rows they are halved, so that a key that has cooled fades.
const MEMORY: usize = 1 << 22;
const SHOWN_BYTES: usize = 128;

#[derive(Default)]
struct Candidate {
    hash: u64,
    shown: String,
    /// The rows that it took over, and those that it has had since.
    inherited: usize,
    own: usize,
}

pub struct HotKeys {
    /// For each input.
    keys: Vec<Vec<Expr>>,
    /// How many rows come before the next sample. It is random, as input may have a period.
    skip: usize,
    random: fastrand::Rng,
    rows: usize,
    candidates: Vec<Candidate>,
}

impl HotKeys {
    pub fn new(keys: Vec<Vec<Expr>>) -> Self {
        Self { keys, skip: 0, random: fastrand::Rng::with_seed(0), rows: 0, candidates: Vec::new() }
    }

    pub fn sample(&mut self, input: usize, rows: &RecordBatch) {
        while self.skip < rows.num_rows() {
            let gap = (self.rows / DENSITY).clamp(1, WIDEST_GAP);
            if let Some(key) = self.key_of(input, &rows.slice(self.skip, 1)) {
                self.count(&key, gap);
            }
            self.skip += self.random.usize(1..2 * gap);
        }
        self.skip -= rows.num_rows();
    }

    fn key_of(&self, input: usize, row: &RecordBatch) -> Option<String> {
        let exprs = self.keys.get(input)?;
        let values = Expr::eval_all(exprs, row).ok()?;
        let mut parts =
            exprs.iter().zip(values).map(|(expr, array)| match column::get(&array, 0) {
                value if value.is_null() => "null".to_owned(),
                value => text::to_string(&value, &expr.ty, Zone::default()),
            });
        if exprs.len() == 1 { parts.next() } else { Some(format!("({})", parts.join(", "))) }
    }

    fn count(&mut self, key: &str, rows: usize) {
        let hash = xxh3_64(key.as_bytes());
        if let Some(known) = self.candidates.iter_mut().find(|known| known.hash == hash) {
            known.own += rows;
        } else {
            if self.candidates.len() < CANDIDATES {
                self.candidates.push(Candidate::default());
            }
            if let Some(least) = self.candidates.iter_mut().min_by_key(|it| it.inherited + it.own) {
                let shown = key[..key.floor_char_boundary(SHOWN_BYTES)].to_owned();
                *least =
                    Candidate { hash, shown, inherited: least.inherited + least.own, own: rows };
            }
        }
        self.rows += rows;
        if self.rows >= MEMORY {
            self.rows /= 2;
            for candidate in &mut self.candidates {
                (candidate.inherited, candidate.own) = (candidate.inherited / 2, candidate.own / 2);
            }
        }
    }

    /// With its share of the rows.
    pub fn hottest(&self) -> Option<(String, f64)> {
        let most = self.candidates.iter().max_by_key(|candidate| candidate.own)?;
        Some((most.shown.clone(), most.own as f64 / self.rows as f64))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int64Array;
    use weir_types::Type;

    use super::*;

    /// Gives it ten million rows, of which every fourth has the key `hot`, if there is one.
    fn hottest_after(sketch: &mut HotKeys, hot: Option<i64>) -> (String, f64) {
        let keys = (0..4096).map(|row| hot.filter(|_| row % 4 == 0).unwrap_or(row));
        let batch = column::batch(vec![Arc::new(Int64Array::from_iter_values(keys))], 4096);
        (0..2500).for_each(|_| sketch.sample(0, &batch));
        sketch.hottest().unwrap()
    }

    #[test]
    fn a_hot_key_stands_out_until_another_takes_over() {
        let mut sketch = HotKeys::new(vec![vec![Expr::column(0, Type::Int8)]]);
        assert!(hottest_after(&mut sketch, None).1 < 0.01);
        for hot in [-1, -2] {
            let (key, share) = hottest_after(&mut sketch, Some(hot));
            assert_eq!(key, hot.to_string());
            assert!((0.18..0.3).contains(&share), "{share}");
        }
    }
}
