//! Computes over as many of a batch's rows at a time as there is room for.

use std::ops::Range;

use arrow::array::RecordBatch;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use weir_planner::expr::width::{self, BATCH_BYTES};
use weir_types::Result;

use super::Batches;

/// What a step may make of several rows.
const ROOM: usize = 2 * BATCH_BYTES;

pub struct Parts {
    left: Range<usize>,
    stride: usize,
    /// What a step may make of one row.
    most: usize,
}

impl Parts {
    pub fn new(rows: usize, most: usize) -> Self {
        Self { left: 0..rows, stride: rows, most }
    }

    /// Calls `step` with the next part's start and length, and again with less if it has no room.
    pub fn step<T>(
        &mut self,
        mut step: impl FnMut(usize, usize) -> Result<T>,
    ) -> Result<Option<T>> {
        while !self.left.is_empty() {
            let (start, length) = (self.left.start, self.left.len().min(self.stride));
            let room = if length == 1 { self.most } else { ROOM };
            match width::within(room, || step(start, length)) {
                Err(error) if length > 1 && width::is_exceeded(&error) => {
                    self.stride = length.div_ceil(4);
                }
                outcome => {
                    self.left.start += length;
                    return outcome.map(Some);
                }
            }
        }
        Ok(None)
    }
}

/// What `step` makes of each part of each batch.
pub fn map<T: Send + 'static>(
    input: Batches,
    most: usize,
    step: impl Fn(RecordBatch) -> Result<T> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    let mapping = Mapping { input, most, step: Box::new(step), current: None };
    let next = |mut mapping: Mapping<T>| async move {
        let made = mapping.next().await?;
        Result::<_>::Ok(made.map(|made| (made, mapping)))
    };
    stream::try_unfold(mapping, next).boxed()
}

struct Mapping<T> {
    input: Batches,
    most: usize,
    step: Box<dyn Fn(RecordBatch) -> Result<T> + Send>,
    current: Option<(RecordBatch, Parts)>,
}

impl<T> Mapping<T> {
    async fn next(&mut self) -> Result<Option<T>> {
        loop {
            let (batch, mut parts) = match self.current.take() {
                Some(current) => {
                    tokio::task::yield_now().await;
                    current
                }
                None => {
                    let Some(batch) = self.input.try_next().await? else { return Ok(None) };
                    let parts = Parts::new(batch.num_rows(), self.most);
                    (batch, parts)
                }
            };
            let made = parts.step(|start, length| (self.step)(batch.slice(start, length)))?;
            if made.is_some() {
                self.current = (!parts.left.is_empty()).then_some((batch, parts));
                return Ok(made);
            }
        }
    }
}
