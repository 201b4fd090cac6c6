//! `ORDER BY`, `LIMIT` and window functions: DataFusion's sort, then one partition at a time.

use arrow::array::RecordBatch;
use arrow::compute::{SortOptions, concat_batches};
use datafusion_physical_expr::PhysicalSortExpr;
use datafusion_physical_plan::sorts::sort::SortExec;
use futures::{StreamExt, TryStreamExt, stream};
use weir_planner::expr::Expr;
use weir_planner::plan::Plan;
use weir_planner::window::Window;
use weir_storage::row::{Encoder, Rows};
use weir_types::Result;

use super::datafusion::{Reservation, keyed_input, output};
use super::{Batches, Reading, map, slice, with_keys};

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
    let mut partitions = Partitions {
        window,
        key: None,
        rows: Vec::new(),
        memory: Reservation::new(reading, "window"),
    };
    let batches = sorted.map_ok(Some).chain(stream::iter([Ok(None)]));
    Ok(batches.try_filter_map(move |batch| std::future::ready(partitions.push(batch))).boxed())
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
    let (types, batches) = (input.types(), reading.run(input)?);
    if exprs.is_empty() {
        return Ok(batches);
    }
    let keyed = map(batches, move |batch| {
        let keys =
            Encoder::sorted(Expr::eval_all(&exprs, &batch)?.iter().zip(options.iter().copied()))
                .rows(batch.num_rows());
        Ok(with_keys(&batch, &keys, |_| false))
    });
    let (input, key) = keyed_input(&types, keyed)?;
    output(
        reading,
        &SortExec::new([PhysicalSortExpr::new_default(key)].into(), input).with_fetch(fetch),
        (0..types.len()).collect(),
    )
}

/// Gathers sorted rows until their partition ends.
struct Partitions {
    window: Window,
    key: Option<Vec<u8>>,
    rows: Vec<RecordBatch>,
    memory: Reservation,
}

impl Partitions {
    /// The output of the partitions that this batch, or the end of input, completes.
    fn push(&mut self, batch: Option<RecordBatch>) -> Result<Option<RecordBatch>> {
        let Some(batch) = batch else { return self.finish() };
        let keys = Rows::encode(&Expr::eval_all(&self.window.partition, &batch)?, batch.num_rows());
        let (mut done, mut start) = (Vec::new(), 0);
        while start < keys.len() {
            if self.key.as_deref() != Some(keys.get(start)) {
                done.extend(self.finish()?);
                self.key = Some(keys.get(start).to_vec());
            }
            let length =
                (start..keys.len()).take_while(|&row| keys.get(row) == keys.get(start)).count();
            self.rows.push(batch.slice(start, length));
            start += length;
        }
        self.memory.grow(batch.get_array_memory_size())?;
        concat(&done)
    }

    fn finish(&mut self) -> Result<Option<RecordBatch>> {
        self.memory.free();
        concat(&std::mem::take(&mut self.rows))?.map(|rows| self.window.apply(&rows)).transpose()
    }
}

fn concat(batches: &[RecordBatch]) -> Result<Option<RecordBatch>> {
    Ok(batches.first().map(|first| concat_batches(&first.schema(), batches)).transpose()?)
}
