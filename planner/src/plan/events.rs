//! The steps that depend on the order of records and on event time, from which ksqlDB's queries
//! are put together beside the relational ones.
//!
//! Each passes on its inputs' columns, the left's first, and some add more. Their expressions are
//! columns or constants, at most made canonical. Times are bigint milliseconds.

use serde::{Deserialize, Serialize};

use super::{Column, Ids, Op, Plan};
use crate::expr::Expr;

/// Where an event stands among the others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stamp {
    pub time: Expr,
    /// Joins take events in the order of [their partitions' clocks](crate::catalog::Pseudo::Clock),
    /// and then of arrival.
    pub clock: Expr,
    pub arrival: Expr,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Events {
    /// Keeps a table's changes back while the query is paused.
    Hold {
        /// A window's end and retention. With these, it passes on no deletion that is an expiry.
        window: Option<(Expr, i64)>,
    },
    /// Records to the table that they make: each key's last, unless that is `deleted`. With
    /// `versions`, its output is for a `Lookup` alone: every change, a retraction having the clock
    /// and arrival of the record that causes it. Both must then be columns.
    Latest { key: Vec<Expr>, deleted: Expr, stamp: Stamp, versions: bool },
    /// A table to records: for each key that an epoch changes, its new row or else its old one.
    /// Adds whether it is deleted; and with `before`, whether it is new, and then the old row.
    Changelog {
        key: Vec<Expr>,
        before: bool,
        /// The column in which a deletion gets the time of the epoch's latest record.
        time: Option<Expr>,
        /// The deletion of a row is no record once the watermark has reached this.
        expires: Option<Expr>,
    },
    /// Joins each event of the left to the rows that the table on the right then has. The table's
    /// changes go first on a tie. Of its stamp, the clock and arrival come out NULL.
    Lookup { outer: bool, keys: [Vec<Expr>; 2], stamps: [Stamp; 2] },
    /// Joins two streams where `left - before <= right <= left + after`. A side that is `outer`
    /// gives an unmatched event padded: at once or, with `grace`, when no match can come.
    Within {
        outer: [bool; 2],
        keys: [Vec<Expr>; 2],
        stamps: [Stamp; 2],
        before: i64,
        after: i64,
        grace: Option<i64>,
    },
    /// Lists as late, and drops, an event whose window `closes` no later than its own `clock`, or
    /// closed `slack` or more before the watermark.
    OnTime { closes: Expr, clock: Expr, slack: i64 },
    /// Keeps each row back until the watermark reaches `closes`.
    Closed { closes: Expr },
    /// Adds a number that an event shares with those of its key and session. It retracts the
    /// events of a session that merges into another, or that ended `retention` before the
    /// watermark. An event is late if its session has closed, `gap + grace` after its end: by the
    /// event's own clock or, if `sealed`, by the watermark too.
    Sessions { key: Vec<Expr>, stamp: Stamp, gap: i64, grace: i64, retention: i64, sealed: bool },
}

/// How long an aggregate keeps a group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lifetime {
    #[default]
    WhileItHasRows,
    Forever,
    /// Until the watermark is `after` milliseconds past the group key at this index.
    Until {
        key: usize,
        after: i64,
    },
}

impl Stamp {
    pub(crate) fn exprs_mut(&mut self) -> [&mut Expr; 3] {
        [&mut self.time, &mut self.clock, &mut self.arrival]
    }
}

impl Events {
    pub(super) fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Events::Hold { window } => window.iter_mut().map(|(end, _)| end).collect(),
            Events::Latest { key, deleted, stamp, .. } => {
                key.iter_mut().chain([deleted]).chain(stamp.exprs_mut()).collect()
            }
            Events::Changelog { key, time, expires, .. } => {
                key.iter_mut().chain(time).chain(expires).collect()
            }
            Events::Lookup { keys, stamps, .. } | Events::Within { keys, stamps, .. } => keys
                .iter_mut()
                .flatten()
                .chain(stamps.iter_mut().flat_map(Stamp::exprs_mut))
                .collect(),
            Events::OnTime { closes, clock, .. } => vec![closes, clock],
            Events::Closed { closes } => vec![closes],
            Events::Sessions { key, stamp, .. } => {
                key.iter_mut().chain(stamp.exprs_mut()).collect()
            }
        }
    }
}

impl Plan {
    /// A step over this plan alone. It computes the step's expressions first.
    pub(crate) fn events(self, mut events: Events, added: Vec<Column>, ids: &mut Ids) -> Plan {
        self.precompute(events.exprs_mut(), ids).adding(Op::Events(Box::new(events)), added)
    }

    /// A `Lookup` or a `Within`. The keys of the two sides must be encoded alike.
    pub(crate) fn join_events(self, right: Plan, mut events: Events, ids: &mut Ids) -> Plan {
        let mut inputs = vec![self, right];
        if let Events::Lookup { keys, stamps, .. } | Events::Within { keys, stamps, .. } =
            &mut events
        {
            let sides = inputs.into_iter().zip(keys.iter_mut().zip(stamps));
            inputs = sides
                .map(|(input, (keys, stamp))| {
                    input.precompute(keys.iter_mut().chain(stamp.exprs_mut()), ids)
                })
                .collect();
        }
        Plan::over(inputs, events, Vec::new())
    }

    pub(super) fn over(inputs: Vec<Plan>, events: Events, added: Vec<Column>) -> Plan {
        let columns = inputs.iter().flat_map(|input| input.columns.clone()).chain(added).collect();
        Plan { op: Op::Events(Box::new(events)), inputs, columns }
    }

    /// The columns that an `Events` node adds.
    pub(super) fn added_to_all(&self) -> Vec<Column> {
        self.columns[self.inputs.iter().map(|input| input.columns.len()).sum()..].to_vec()
    }

    /// Of a plan that [`Plan::aggregate`] has just made.
    pub(crate) fn keeping_groups(mut self, how_long: Lifetime) -> Plan {
        if let Op::Aggregate { lifetime, .. } = &mut self.op {
            *lifetime = how_long;
        }
        self
    }
}
