//! Records to the table that they make.
//!
//! ```text
//! key  ->  its last record's row
//! ```
//!
//! A record retracts its key's row and inserts its own. An epoch costs one `multi_get`.

use arrow::array::AsArray;
use weir_planner::expr::Expr;
use weir_planner::plan::Stamp;
use weir_storage::state::{Cached, Table};
use weir_storage::{State, TableId};
use weir_types::Type;

use super::Emitter;
use super::inbox::{Inbox, Side};
use crate::Changes;
use crate::operator::{Operator, Output, Result, Time};

pub struct Latest {
    side: Side,
    deleted: Expr,
    versions: bool,
    inbox: Inbox,
    rows: Table<Vec<u8>>,
}

impl Latest {
    pub fn new(
        key: Vec<Expr>,
        deleted: Expr,
        stamp: Stamp,
        versions: bool,
        types: Vec<Type>,
        table: TableId,
        state: &State,
    ) -> Self {
        Self {
            side: Side { key, stamp, types },
            deleted,
            versions,
            inbox: Inbox::default(),
            rows: Table::new(table, state),
        }
    }
}

impl Operator for Latest {
    fn apply(&mut self, _: usize, mut changes: Changes, _: &State, _: &mut Output) -> Result<()> {
        let deleted = self.deleted.eval(&changes.rows)?;
        deleted.as_boolean().values().set_indices().for_each(|row| changes.weights[row] = -1);
        self.inbox.add(&self.side, 0, &changes, self.versions)
    }

    fn end_epoch(&mut self, _: Time, state: &State, out: &mut Output) -> Result<()> {
        let (inbox, mut emitter) =
            (std::mem::take(&mut self.inbox), Emitter::new(&self.side.types));
        let records = inbox.in_order();
        let slots = self.rows.load(state, records.clone().map(|record| record.key), |_, key| {
            state.shards().of(key)
        })?;
        for (record, slot) in records.zip(slots) {
            let (new, stamp) =
                ((record.weight > 0).then_some(record.row), [record.clock, record.arrival]);
            let old = std::mem::replace(self.rows.change(slot), new.map(<[u8]>::to_vec));
            old.map_or(Ok(()), |old| emitter.push(&[&old], stamp, -1))?;
            new.map_or(Ok(()), |new| emitter.push(&[new], stamp, 1))?;
        }
        let (width, Stamp { clock, arrival, .. }) = (self.side.types.len(), &self.side.stamp);
        let stamped = |at| {
            [clock, arrival].iter().position(|expr| self.versions && expr.as_column() == Some(at))
        };
        for changes in emitter.finish() {
            out.push(
                changes.project((0..width).map(|at| stamped(at).map_or(at, |which| width + which))),
            );
        }
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.inbox.bytes()
    }

    fn caches(&mut self) -> Vec<&mut dyn Cached> {
        vec![&mut self.rows]
    }
}
