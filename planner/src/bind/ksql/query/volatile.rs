//! `UUID()`, `UNIX_TIMESTAMP()` and the like, in the projection of a table.
//!
//! A row's retraction must equal its insertion, so a call can't be made for both. The table's
//! changes become records, each record gets its values, and `Latest` keeps them until the key's next.

use itertools::Itertools;
use weir_types::Result;

use super::{Bounds, Flow, bigint, never};
use crate::bind::Binder;
use crate::expr::{Expr, Op};
use crate::plan::{Column, Events, Stamp};

impl Binder<'_> {
    /// Points the volatile calls in a table's `values` at columns that hold their results.
    pub(super) fn settle_volatile<'a>(
        &mut self,
        mut flow: Flow,
        values: impl IntoIterator<Item = &'a mut Expr>,
    ) -> Result<Flow> {
        let (key, mut calls, mut read) = (flow.identity(), Vec::new(), Vec::new());
        for value in values {
            read.extend(value.columns());
            // A call with no arguments can't fail, which would leave its key's old row in place.
            value.replace(&mut |it| {
                (matches!(it.op, Op::Call(_)) && it.args.is_empty() && it.is_volatile()).then(
                    || {
                        let column = self.ids.anonymous(it.ty.clone());
                        calls.push((column.clone(), it.clone()));
                        column.expr()
                    },
                )
            });
        }
        if calls.is_empty() {
            return Ok(flow);
        }
        read.extend(key.iter().flat_map(Expr::columns));
        let columns = flow.plan.columns.iter().filter(|column| read.contains(&column.id));
        let mut kept = columns.map(Column::expr).collect_vec();
        // With no retention to go by, an expiry is a deletion too, and so frees its row.
        let window = flow.window.clone();
        flow.window = flow.window.map(|window| Bounds { retention: None, ..window });
        let (flow, _) = self.changelog(flow, key.clone(), &mut kept, false)?;
        let stamp = Stamp { time: bigint(0), clock: bigint(0), arrival: bigint(0) };
        let latest = Events::Latest { key, deleted: flow.deleted.clone(), stamp, versions: false };
        let plan = flow.plan.extend(calls).events(latest, Vec::new(), &mut self.ids);
        Ok(Flow { plan, is_table: true, window, deleted: never(), ..flow })
    }
}
