//! The relational plan of a query: no subqueries, and every type settled.
//!
//! While a plan is built and rewritten, an expression names a column by its id, so nodes can be
//! moved without renumbering. [`Plan::finish`] optimizes it and turns ids into positions.
//!
//! Only `Project`, `Filter`, `Values` and a join's residual compute expressions that can fail.
//! All other nodes take columns and constants, at most made [canonical](Expr::keyed).

mod access;
mod build;
mod decorrelate;
mod events;
pub(crate) mod explain;
mod index;
mod join_order;
mod prune;
mod pushdown;

pub use access::KeySpan;
pub(crate) use build::{Ids, passed};
pub use events::{Events, Lifetime, Stamp};
pub use index::Direction;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_types::{Field, Result, SqlError, SqlState, Type};

use crate::aggregate;
use crate::catalog::Relation;
use crate::expr::{Expansion, Expr};
use crate::window::Window;

const MAX_NODES: usize = 5000;

pub(crate) fn too_complex() -> SqlError {
    SqlError::new(SqlState::STATEMENT_TOO_COMPLEX, "the statement is too complex")
        .with_hint("Split it into materialized views.")
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub id: usize,
    /// For `EXPLAIN`.
    pub name: Arc<str>,
    pub ty: Type,
}

impl Column {
    pub fn expr(&self) -> Expr {
        Expr::column(self.id, self.ty.clone())
    }

    pub fn field(&self) -> Field {
        Field::new(&*self.name, self.ty.clone())
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub op: Op,
    pub inputs: Vec<Plan>,
    pub columns: Vec<Column>,
}

#[derive(Clone, Debug)]
pub enum Op {
    /// The columns at `positions`; with `spans`, only of the rows whose keys lie in them.
    Scan {
        relation: Arc<Relation>,
        positions: Vec<usize>,
        spans: Option<Vec<KeySpan>>,
        /// The rows must come in the order of their keys.
        sorted: Option<Direction>,
    },
    Values(Vec<Vec<Expr>>),
    Filter(Expr),
    Project(Vec<Expr>),
    Join(Join),
    /// Gives the keys, then the calls. With no keys there is always one row.
    Aggregate {
        keys: Vec<Expr>,
        calls: Vec<aggregate::Call>,
        lifetime: Lifetime,
    },
    Events(Box<Events>),
    /// Of inputs whose columns line up by position.
    Union,
    /// Gives the input's columns, then the calls'.
    Window(Window),
    /// Gives the input's columns, then the functions'.
    Expand(Expansion),
    /// The first input's rows, then the second's for as long as it gives any.
    Recursive {
        id: usize,
        distinct: bool,
    },
    /// Within that second input, the rows of the round before.
    Previous {
        id: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JoinKind {
    Inner,
    Left,
    Full,
    /// The left rows that have a match.
    Semi,
    /// The left rows that have none.
    Anti,
}

impl JoinKind {
    /// Whether the right input's columns are in the output.
    pub fn pairs(self) -> bool {
        !matches!(self, JoinKind::Semi | JoinKind::Anti)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Join {
    pub kind: JoinKind,
    pub keys: Vec<JoinKey>,
    /// What a pair must also satisfy, over the left columns and then the right.
    pub residual: Option<Expr>,
}

/// A column of each input, whose bytes must be equal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinKey {
    pub left: Expr,
    pub right: Expr,
    pub nulls_match: bool,
}

impl Op {
    pub(crate) fn scan(relation: Arc<Relation>, positions: Vec<usize>) -> Op {
        Op::Scan { relation, positions, spans: None, sorted: None }
    }

    pub(crate) fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Op::Scan { .. } | Op::Union | Op::Recursive { .. } | Op::Previous { .. } => Vec::new(),
            Op::Values(rows) => rows.iter_mut().flatten().collect(),
            Op::Filter(predicate) => vec![predicate],
            Op::Project(exprs) => exprs.iter_mut().collect(),
            Op::Join(Join { keys, residual, .. }) => keys
                .iter_mut()
                .flat_map(|key| [&mut key.left, &mut key.right])
                .chain(residual)
                .collect(),
            Op::Events(events) => events.exprs_mut(),
            Op::Aggregate { keys, calls, .. } => keys
                .iter_mut()
                .chain(calls.iter_mut().flat_map(aggregate::Call::exprs_mut))
                .collect(),
            Op::Window(window) => window.exprs_mut().collect(),
            Op::Expand(expansion) => {
                expansion.calls.iter_mut().flat_map(|call| &mut call.args).collect()
            }
        }
    }

    /// The columns that this node's own expressions read.
    fn reads(&mut self) -> BTreeSet<usize> {
        self.exprs_mut().iter().flat_map(|expr| expr.columns()).collect()
    }
}

impl Plan {
    /// The id of a `Previous` that is in no recursion. Its rows are handed over by what runs the
    /// plan, each with its number as a last column. No column has this id, so no recursion does.
    pub const GIVEN: usize = 0;

    pub fn types(&self) -> Vec<Type> {
        self.columns.iter().map(|column| column.ty.clone()).collect()
    }

    pub(crate) fn has(&self, id: usize) -> bool {
        self.columns.iter().any(|column| column.id == id)
    }

    /// Whether `expr` reads only this plan's columns.
    pub(crate) fn covers(&self, expr: &Expr) -> bool {
        expr.columns().into_iter().all(|id| self.has(id))
    }

    pub fn any(&self, test: &mut impl FnMut(&Plan) -> bool) -> bool {
        test(self) || self.inputs.iter().any(|input| input.any(test))
    }

    /// Copies of subplans can double a plan at each level, so its size is checked as it grows.
    pub(crate) fn within_limits(self) -> Result<Plan> {
        if self.size() > MAX_NODES { Err(too_complex()) } else { Ok(self) }
    }

    fn size(&self) -> usize {
        1 + self.inputs.iter().map(Plan::size).sum::<usize>()
    }

    /// The columns that it reads from enclosing queries.
    pub(crate) fn outer_columns(&mut self) -> BTreeSet<usize> {
        let mut outer = self.op.reads();
        outer.retain(|&id| !self.inputs.iter().any(|input| input.has(id)));
        outer.extend(self.inputs.iter_mut().flat_map(Plan::outer_columns));
        outer
    }

    pub(crate) fn for_each_expr(&mut self, visit: &mut impl FnMut(&mut Expr)) {
        self.op.exprs_mut().into_iter().for_each(&mut *visit);
        self.inputs.iter_mut().for_each(|input| input.for_each_expr(visit));
    }

    /// Makes the plan ready to run.
    pub(crate) fn finish(mut self, ids: &mut Ids) -> Plan {
        self.for_each_expr(&mut Expr::fold);
        let wanted = self.columns.clone();
        let pushed = pushdown::push(self, Vec::new(), ids).select(wanted.clone());
        let mut plan = prune::prune(pushed, &wanted.iter().map(|column| column.id).collect());
        plan.position();
        plan
    }

    fn position(&mut self) {
        let among = |inputs: &[Plan], expr: &mut Expr| {
            let position = |id| {
                inputs.iter().flat_map(|input| &input.columns).position(|column| column.id == id)
            };
            expr.renumber(&|id| position(id).expect("a node reads only its inputs' columns"));
        };
        if let Op::Join(Join { keys, residual, .. }) = &mut self.op {
            for key in keys {
                among(&self.inputs[..1], &mut key.left);
                among(&self.inputs[1..], &mut key.right);
            }
            residual.iter_mut().for_each(|residual| among(&self.inputs, residual));
        } else {
            self.op.exprs_mut().into_iter().for_each(|expr| among(&self.inputs, expr));
        }
        self.inputs.iter_mut().for_each(Plan::position);
    }
}
