//! `RETURNING`. Its rows are all computed before the writes join the transaction, so its
//! subqueries see the tables as the statement found them, and a statement that runs again has
//! sent nothing.

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use weir_planner::bind::Query;
use weir_types::{Result, SqlError, SqlState};

use crate::database::Database;
use crate::pull::Reading;
use crate::session::Session;
use crate::session::cursor::Cursor;

/// Rows in memory, which may come to as much as a transaction's writes.
#[derive(Default)]
pub struct Kept {
    batches: Vec<RecordBatch>,
    bytes: usize,
}

impl Kept {
    pub fn push(&mut self, batch: RecordBatch, database: &Database) -> Result<()> {
        for column in batch.columns() {
            self.bytes += column.to_data().get_slice_memory_size()?;
        }
        if self.bytes > database.transaction_bytes {
            let most = database.transaction_bytes >> 20;
            let message = format!("the rows of RETURNING exceed {most} MiB");
            return Err(SqlError::new(SqlState::OUT_OF_MEMORY, message)
                .with_hint("Write fewer rows at a time, or raise --memory."));
        }
        self.batches.push(batch);
        Ok(())
    }
}

impl Session {
    pub(super) async fn returned(
        &mut self,
        verb: &'static str,
        query: Query,
        written: Kept,
        reading: &Reading,
    ) -> Result<Cursor> {
        let mut batches = self.pull(&reading.given(written.batches), query.plan)?;
        let mut rows = Kept::default();
        while let Some(batch) = self.link.wait(batches.try_next()).await? {
            rows.push(batch, &self.database)?;
        }
        let rows = stream::iter(rows.batches).map(Ok).boxed();
        let mut cursor = Cursor::new(verb, query.fields, rows, false);
        cursor.origins = query.origins;
        Ok(cursor)
    }
}
