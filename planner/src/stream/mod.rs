//! The stream plan: a view's incremental operators, as the catalog stores them.
//!
//! It is lowered once, when the view is made, and its state tables are numbered then. The stored
//! plan is what runs ever after, so no change to the planner can part a view from its state.

mod audit;
mod events;
mod explain;
mod lower;
mod share;
mod sliding;
mod steps;

pub(crate) use lower::{lower, lower_records};
pub use sliding::Sliding;
pub(crate) use sliding::misplaced_clock;
pub use steps::Step;

use serde::{Deserialize, Serialize};
use weir_types::{Datum, Field, Type};

use crate::aggregate::Call;
use crate::catalog::{RelationId, StateTable};
use crate::expr::{Expansion, Expr};
use crate::plan::{Events, Join, Lifetime};
use crate::window::Window;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub operator: Operator,
    pub inputs: Vec<Node>,
    pub columns: Vec<Field>,
    /// Columns that no two rows agree on when an epoch ends.
    pub key: Option<Vec<usize>>,
    /// No row is ever retracted.
    pub append_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Operator {
    Scan {
        relation: RelationId,
        positions: Vec<usize>,
    },
    /// Constant rows. The table records that they have been emitted.
    Values {
        rows: Vec<Vec<Datum>>,
        emitted: StateTable,
    },
    Filter(Expr),
    /// A filter on `now()`, over rows that are spread by `keys`. Its tables hold the rows that the
    /// clock has yet to pass, and how far it has come.
    Sliding {
        filter: Box<Sliding>,
        keys: Vec<Expr>,
        rows: StateTable,
        passed: StateTable,
    },
    Project(Vec<Expr>),
    /// Sends each row to the worker that owns the shard of these values.
    Exchange(Vec<Expr>),
    Aggregate(Aggregate),
    Join(Join, [JoinSide; 2]),
    Union,
    /// With the table of each partition's rows, in order.
    Window(Window, StateTable),
    Expand(Expansion),
    /// With the first of the state tables that it has, if it has any.
    Events(Box<Events>, StateTable),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Aggregate {
    pub keys: Vec<Expr>,
    pub calls: Vec<(Call, Method)>,
    /// Each group's row count and the state of its calls.
    pub groups: StateTable,
    pub lifetime: Lifetime,
    /// The groups in the order that they expire, if they do.
    pub expiries: Option<StateTable>,
    /// The `groups` of an earlier aggregate with the same output, which is used in its place.
    pub copy_of: Option<StateTable>,
}

/// How one aggregate call is kept up to date.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Method {
    /// The row count that the group has anyway.
    Rows,
    /// A summary in the group.
    Summary,
    /// A summary of the values that enter and leave this table of their copies.
    Distinct(StateTable),
    /// The first of this table of the group's values.
    Extreme(StateTable),
    /// Computed anew from this table of the group's values, in each epoch that changes them.
    Recompute(StateTable),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct JoinSide {
    /// The side's rows, by join key.
    pub rows: StateTable,
    /// Each row's number of matches, if that matters and its key alone doesn't tell.
    pub matches: Option<StateTable>,
}

impl Node {
    pub fn types(&self) -> Vec<Type> {
        self.columns.iter().map(|column| column.ty.clone()).collect()
    }

    pub fn any(&self, test: &impl Fn(&Operator) -> bool) -> bool {
        test(&self.operator) || self.inputs.iter().any(|input| input.any(test))
    }

    pub fn slides(&self) -> bool {
        self.any(&|operator| matches!(operator, Operator::Sliding { .. }))
    }

    /// Whether some of its output comes only when the watermark moves.
    pub fn awaits_watermark(&self) -> bool {
        self.any_events(|events| match events {
            Events::Within { outer, grace, .. } => grace.is_some() && outer.contains(&true),
            other => matches!(other, Events::Closed { .. }),
        })
    }

    /// Whether it reads its inputs in step by event time.
    pub fn joins_events(&self) -> bool {
        self.any_events(|events| matches!(events, Events::Lookup { .. } | Events::Within { .. }))
    }

    pub fn any_events(&self, test: impl Fn(&Events) -> bool) -> bool {
        self.any(&|operator| matches!(operator, Operator::Events(events, _) if test(events)))
    }

    pub(crate) fn for_each_scan(&mut self, visit: &impl Fn(&mut RelationId)) {
        if let Operator::Scan { relation, .. } = &mut self.operator {
            visit(relation);
        }
        self.inputs.iter_mut().for_each(|input| input.for_each_scan(visit));
    }

    /// What it reads, depth first: the order in which a dataflow numbers its inputs.
    pub fn scans(&self) -> Vec<(RelationId, &[usize])> {
        match &self.operator {
            Operator::Scan { relation, positions } => vec![(*relation, positions)],
            _ => self.inputs.iter().flat_map(Node::scans).collect(),
        }
    }
}

/// What a stored row's shard and key are made of: its key's canonical values, or else all of it.
pub fn storage_key(types: &[Type], key: Option<&[usize]>) -> Vec<Expr> {
    match key {
        Some(key) => key.iter().map(|&at| Expr::column(at, types[at].base()).keyed()).collect(),
        None => types.iter().cloned().enumerate().map(|(at, ty)| Expr::column(at, ty)).collect(),
    }
}
