//! Constant rows, emitted once in a view's life.
//!
//! ```text
//! (empty key)  ->  1, once they have been emitted
//! ```

use arrow::array::RecordBatch;
use weir_storage::state::{Cached, Table};
use weir_storage::{State, TableId};
use weir_types::{Datum, Type, column};

use super::{Operator, Output, Result, Time, owns_empty_key};
use crate::Changes;

pub struct Values {
    /// Until this worker knows that there is nothing for it to emit.
    rows: Option<RecordBatch>,
    emitted: Table<i64>,
}

impl Values {
    pub fn new(types: &[Type], rows: &[Vec<Datum>], emitted: TableId, state: &State) -> Self {
        let rows = owns_empty_key(state).then(|| column::batch_of_rows(types, rows));
        Self { rows, emitted: Table::new(emitted, state) }
    }
}

impl Operator for Values {
    fn apply(&mut self, _: usize, _: Changes, _: &State, _: &mut Output) -> Result<()> {
        Err("constant rows have no input".into())
    }

    fn end_epoch(&mut self, _: Time, state: &State, out: &mut Output) -> Result<()> {
        if let Some(rows) = self.rows.take() {
            let slot = self.emitted.load_one(state, state.shards().of(&[]), &[])?;
            if self.emitted.get(slot).is_none() {
                self.emitted.add(slot, 1);
                out.push(Changes::inserts(rows));
            }
        }
        Ok(())
    }

    fn caches(&mut self) -> Vec<&mut dyn Cached> {
        vec![&mut self.emitted]
    }
}
