//! `ORDER BY`, `LIMIT` and window functions: a sort, then one partition at a time, in memory.

use arrow::array::RecordBatch;
use arrow::compute::{SortOptions, concat_batches};
use futures::{StreamExt, TryStreamExt, stream};
use weir_planner::expr::{Expr, width};
use weir_planner::plan::Plan;
use weir_planner::window::Window;
use weir_storage::row::Rows;
use weir_types::Result;

use super::{Batches, Reading, Reservation, slice};

/// What a row costs while its partition is computed, and then for each sort key and each call.
const OVERHEAD: [usize; 2] = [128, 64];
/// Up to this many rows, the sort keeps a heap of the best, and so never spills.
const MAX_HEAP: usize = 100_000;

pub fn run(reading: &Reading, window: Window, input: Plan) -> Result<Batches> {
    let whole = window.partition.is_empty();
    let sorted = sort(
        reading,
        &window,
        window.depth().filter(|&depth| whole && (1..=MAX_HEAP).contains(&depth)),
        input,
    )?;
    if whole && window.calls.is_empty() {
        return Ok(slice(sorted, window.offset, window.limit));
    }
    let overhead = match window.calls.len() {
        0 => 0,
        calls => OVERHEAD[0] + OVERHEAD[1] * (calls + window.order.len()),
    };
    let (most, memory) = (reading.database.queries.bytes, reading.database.queries.reserve());
    let mut partitions =
        Partitions { window, overhead, key: None, rows: Vec::new(), count: 0, bytes: 0, memory };
    let batches = sorted.map_ok(Some).chain(stream::iter([Ok(None)]));
    let push = move |batch| std::future::ready(width::within(most / 2, || partitions.push(batch)));
    Ok(batches.try_filter_map(push).boxed())
}

fn sort(reading: &Reading, window: &Window, fetch: Option<usize>, input: Plan) -> Result<Batches> {
    let partition = window.partition.iter().map(|expr| (expr.clone(), SortOptions::default()));
    let ties = input
        .types()
        .into_iter()
        .enumerate()
        .filter(|_| reading.as_view)
        .map(|(at, ty)| (Expr::column(at, ty), SortOptions::default().nulls_last()));
    let (exprs, options): (Vec<_>, Vec<_>) = partition
        .chain(window.order.iter().map(|key| (key.expr.clone(), key.options())))
        .chain(ties)
        .unzip();
    let batches = reading.run(input)?;
    if exprs.is_empty() {
        return Ok(batches);
    }
    Ok(reading.database.sorter.sort(batches, (exprs, options), fetch))
}

/// Gathers sorted rows until their partition ends.
struct Partitions {
    window: Window,
    /// Of a row.
    overhead: usize,
    key: Option<Vec<u8>>,
    rows: Vec<RecordBatch>,
    /// How many rows those are, and what they will take to compute.
    count: usize,
    bytes: usize,
    memory: Reservation,
}

impl Partitions {
    /// The output of the partitions that this batch, or the end of input, completes.
    fn push(&mut self, batch: Option<RecordBatch>) -> Result<Option<RecordBatch>> {
        let done = match batch {
            Some(batch) => self.gather(&batch)?,
            None => self.finish()?,
        };
        self.memory.resize(self.bytes + done.as_ref().map_or(0, width::of_batch))?;
        Ok(done)
    }

    fn gather(&mut self, batch: &RecordBatch) -> Result<Option<RecordBatch>> {
        let keys = Rows::encode(&Expr::eval_all(&self.window.partition, batch)?, batch.num_rows());
        let (mut done, mut start) = (Vec::new(), 0);
        while start < keys.len() {
            if self.key.as_deref() != Some(keys.get(start)) {
                done.extend(self.finish()?);
                self.key = Some(keys.get(start).to_vec());
            }
            let length =
                (start..keys.len()).take_while(|&row| keys.get(row) == keys.get(start)).count();
            let wanted = self.window.depth().map_or(length, |depth| length.min(depth - self.count));
            if wanted > 0 {
                let rows = self.rows.push_mut(batch.slice(start, wanted));
                // They are copied into one batch, and out of it as arguments.
                self.bytes += 3 * width::of_batch(rows) + wanted * self.overhead;
                self.count += wanted;
            }
            start += length;
        }
        concat(&done)
    }

    fn finish(&mut self) -> Result<Option<RecordBatch>> {
        self.memory.resize(self.bytes)?;
        (self.count, self.bytes) = (0, 0);
        let rows = concat(&std::mem::take(&mut self.rows))?;
        rows.map(|rows| self.window.apply(&rows)).transpose()
    }
}

fn concat(batches: &[RecordBatch]) -> Result<Option<RecordBatch>> {
    Ok(batches.first().map(|first| concat_batches(&first.schema(), batches)).transpose()?)
}
