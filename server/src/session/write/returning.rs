//! `RETURNING`. Its rows are all computed before the writes join the transaction, so its
//! subqueries see the tables as the statement found them, and a statement that runs again has
//! sent nothing.

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use weir_planner::bind::Query;
use weir_planner::expr::width;
use weir_types::{Result, SqlError};

use crate::database::Database;
use crate::pull::{Reading, Reservation};
use crate::session::Session;
use crate::session::cursor::Cursor;

/// Rows in memory, out of the queries' share.
pub struct Kept {
    batches: Vec<RecordBatch>,
    memory: Reservation,
}

impl Kept {
    pub fn new(database: &Database) -> Self {
        Self { batches: Vec::new(), memory: database.queries.reserve() }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.memory.grow(width::of_batch(&batch)).map_err(|error| {
            SqlError::new(error.code, "the rows of RETURNING need more memory than queries may use")
                .with_hint("Write fewer rows at a time, or raise --memory.")
        })?;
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
        let mut rows = Kept::new(&self.database);
        while let Some(batch) = self.link.wait(batches.try_next()).await? {
            rows.push(batch)?;
        }
        let Kept { batches, memory } = rows;
        let rows = stream::iter(batches).map(move |batch| {
            let _kept = &memory;
            Ok(batch)
        });
        let mut cursor = Cursor::new(verb, query.fields, rows.boxed(), false);
        cursor.origins = query.origins;
        Ok(cursor)
    }
}
