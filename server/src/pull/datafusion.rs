//! Puts a stream of batches through one of DataFusion's physical operators.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion_common::DataFusionError;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion_execution::{SendableRecordBatchStream, TaskContext};
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_expr::expressions::Column;
use datafusion_physical_plan::ExecutionPlan;
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use weir_types::{Result, SqlError, SqlState, Type, column};

use super::{Batches, Reading};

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

/// An operator's input, whose columns are `types` and then [a key](super::with_keys); and that key.
pub fn keyed_input(
    types: &[Type],
    batches: Batches,
) -> Result<(Arc<dyn ExecutionPlan>, Arc<dyn PhysicalExpr>)> {
    let schema = column::schema(types.iter().map(Type::arrow).chain([DataType::Binary]));
    let key = Arc::new(Column::new(schema.field(types.len()).name(), types.len()));
    let input = Arc::new(Input { schema: schema.clone(), batches: Mutex::new(Some(batches)) });
    Ok((
        Arc::new(
            StreamingTableExec::try_new(schema, vec![input], None, [], false, None)
                .map_err(unwrap)?,
        ),
        key,
    ))
}

/// The operator's output columns at `positions`.
pub fn output(
    reading: &Reading,
    operator: &dyn ExecutionPlan,
    positions: Vec<usize>,
) -> Result<Batches> {
    let batches =
        operator.execute(0, reading.database.queries.clone()).map_err(unwrap)?.map_err(unwrap);
    Ok(batches
        .map_ok(move |batch| {
            column::batch(
                positions.iter().map(|&at| batch.column(at).clone()).collect(),
                batch.num_rows(),
            )
        })
        .boxed())
}

/// A share of the queries' memory, for a step that can't spill.
pub struct Reservation(MemoryReservation);

impl Reservation {
    pub fn new(reading: &Reading, step: &str) -> Self {
        Self(MemoryConsumer::new(step).register(reading.database.queries.memory_pool()))
    }

    pub fn grow(&self, bytes: usize) -> Result<()> {
        self.0.try_grow(bytes).map_err(unwrap)
    }

    pub fn free(&self) {
        self.0.free();
    }
}

pub fn wrap(error: SqlError) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub fn unwrap(error: DataFusionError) -> SqlError {
    match error.find_root() {
        DataFusionError::External(own) if let Some(own) = own.downcast_ref::<SqlError>() => {
            own.clone()
        }
        DataFusionError::ResourcesExhausted(_) => SqlError::new(
            SqlState::OUT_OF_MEMORY,
            "the query needs more memory than queries may use",
        )
        .with_hint("Make it a materialized view, whose state can be on disk, or raise --memory."),
        _ => SqlError::internal(error),
    }
}
