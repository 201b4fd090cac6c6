//! Sorts batches by encoded keys, with DataFusion's sort, which spills.
//!
//! DataFusion compares only the keys' bytes, so it orders rows exactly as a view's operators do.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use datafusion_common::DataFusionError;
use datafusion_execution::config::SessionConfig;
use datafusion_execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion_execution::{SendableRecordBatchStream, TaskContext};
use datafusion_physical_expr::PhysicalSortExpr;
use datafusion_physical_expr::expressions::Column;
use datafusion_physical_plan::ExecutionPlan;
use datafusion_physical_plan::sorts::sort::SortExec;
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use weir_planner::expr::{Expr, width};
use weir_storage::row::Encoder;
use weir_types::{Result, SqlError, SqlState, column};

use super::{Batches, Share, parts};

/// A merge holds a few batches of each of its files, so they are kept about this small.
const SPILLED_BATCH_BYTES: usize = 256 << 10;
const MOST_BATCH_ROWS: usize = 8192;
const FILES_PER_MERGE: usize = 16;

#[derive(Clone)]
pub struct Sorter {
    runtime: Arc<RuntimeEnv>,
    /// The size of the share that it draws on.
    most: usize,
}

impl Sorter {
    pub fn new(memory: &Share, spill: &Path) -> Result<Self> {
        // What a killed server left behind. Its absence is no error.
        let _ = std::fs::remove_dir_all(spill);
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(memory.pool.clone())
            .with_temp_file_path(spill)
            .with_max_spill_merge_fan_in(FILES_PER_MERGE)
            .build_arc();
        Ok(Self { runtime: runtime.map_err(unwrap)?, most: memory.bytes })
    }

    /// With `wanted`, it may give only that many rows.
    pub(super) fn sort(
        &self,
        input: Batches,
        (exprs, options): (Vec<Expr>, Vec<SortOptions>),
        wanted: Option<usize>,
    ) -> Batches {
        let keyed = parts::map(input, self.most, move |batch| {
            let values = Expr::eval_all(&exprs, &batch)?;
            let keys =
                Encoder::sorted(values.iter().zip(options.iter().copied())).rows(batch.num_rows());
            let keys: ArrayRef = Arc::new(BinaryArray::from_iter_values(keys.iter()));
            Ok(column::batch([batch.columns(), &[keys][..]].concat(), batch.num_rows()))
        });
        let mut keyed = keyed.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).boxed();
        let sorter = self.clone();
        let sorted = async move {
            match keyed.try_next().await? {
                Some(first) => sorter.start(first, keyed, wanted),
                None => Ok(stream::empty().boxed()),
            }
        };
        stream::once(sorted).try_flatten().boxed()
    }

    /// Each batch's last column is its key. DataFusion cuts batches by rows, so the first says how
    /// many rows to a batch.
    fn start(&self, first: RecordBatch, rest: Batches, wanted: Option<usize>) -> Result<Batches> {
        let row_bytes = (width::of_batch(&first) / first.num_rows()).max(1);
        let (schema, last) = (first.schema(), first.num_columns() - 1);
        let key = Arc::new(Column::new(schema.field(last).name(), last));
        let batches = Mutex::new(Some(stream::iter([Ok(first)]).chain(rest).boxed()));
        let input = Arc::new(Input { schema: schema.clone(), batches });
        let input = StreamingTableExec::try_new(schema, vec![input], None, [], false, None);
        let input = Arc::new(input.map_err(unwrap)?);
        // A heap of the best rows can't spill.
        let fetch = wanted.filter(|rows| rows.saturating_mul(row_bytes) <= self.most / 16);
        let sort = SortExec::new([PhysicalSortExpr::new_default(key)].into(), input);
        // The share itself keeps room for a merge.
        let config = SessionConfig::new()
            .with_batch_size((SPILLED_BATCH_BYTES / row_bytes).clamp(1, MOST_BATCH_ROWS))
            .with_sort_spill_reservation_bytes(0);
        let context =
            TaskContext::default().with_runtime(self.runtime.clone()).with_session_config(config);
        let sorted = sort.with_fetch(fetch).execute(0, Arc::new(context)).map_err(unwrap)?;
        let unkeyed = move |batch: RecordBatch| {
            column::batch(batch.columns()[..last].to_vec(), batch.num_rows())
        };
        Ok(sorted.map_err(unwrap).map_ok(unkeyed).boxed())
    }
}

struct Input {
    schema: SchemaRef,
    batches: Mutex<Option<Batches>>,
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Input")
    }
}

impl PartitionStream for Input {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let spent = || stream::iter([Err(SqlError::internal("an input was read twice"))]).boxed();
        let batches = self.batches.lock().take().unwrap_or_else(spent).map_err(wrap);
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}

fn wrap(error: SqlError) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

fn unwrap(error: DataFusionError) -> SqlError {
    match error.find_root() {
        DataFusionError::External(own) if let Some(own) = own.downcast_ref::<SqlError>() => {
            own.clone()
        }
        DataFusionError::ResourcesExhausted(_) => width::exceeded(),
        DataFusionError::IoError(cause) => cannot_spill(cause),
        DataFusionError::ArrowError(cause, _) if let ArrowError::IoError(_, cause) = &**cause => {
            cannot_spill(cause)
        }
        _ => SqlError::internal(error),
    }
}

fn cannot_spill(cause: &std::io::Error) -> SqlError {
    SqlError::new(SqlState("53100"), format!("cannot use the temporary files of sorts: {cause}"))
        .with_hint("They are in the data directory. Make room on its disk, or sort fewer rows.")
}
