//! Persistent and push queries: ksqlDB's `SELECT`, which has the same meaning in both dialects.
//!
//! Each clause takes a [`Flow`] and gives another. Beside its rows, a flow knows what makes records
//! of them: their key, their window, their time and their order.

mod group;
mod insert;
mod join;
mod output;
mod persistent;
mod replace;
mod select;
mod sink;
mod source;
mod volatile;

use weir_types::record::Windowed;
use weir_types::{SqlError, SqlState, Type};

use crate::bind::scope::Scope;
use crate::catalog::Kind;
use crate::expr::{Expr, Op};
use crate::plan::{self, Plan, Stamp};

const BOUNDS: [&str; 2] = ["windowstart", "windowend"];

/// A stream or a table, part of the way through a query. Its expressions read the plan's columns.
struct Flow {
    plan: Plan,
    scope: Scope<'static>,
    is_table: bool,
    /// In the order that a record's key has them.
    key: Vec<Key>,
    /// The ids of the columns that were keys in the sources.
    source_keys: Vec<usize>,
    window: Option<Bounds>,
    stamp: Stamp,
    /// Two bigints that put a stream's events in order.
    order: [Expr; 2],
    /// Whether a stream's event is a record with no value.
    deleted: Expr,
}

/// One column of a key.
#[derive(Clone)]
struct Key {
    value: Expr,
    /// What a projection may list to name it, the best first. A join's key has one for each side.
    spellings: Vec<Expr>,
}

/// The window that is a part of each row's key.
#[derive(Clone)]
struct Bounds {
    kind: Windowed,
    start: Expr,
    end: Expr,
    /// How many milliseconds after its end a table forgets it.
    retention: Option<i64>,
}

impl Key {
    fn of(value: Expr) -> Self {
        Self { spellings: vec![value.clone()], value }
    }
}

impl Flow {
    /// What no two of a table's rows agree on.
    fn identity(&self) -> Vec<Expr> {
        let bounds = self.window.iter().flat_map(|window| [&window.start, &window.end]);
        self.key.iter().map(|key| &key.value).chain(bounds).cloned().map(Expr::keyed).collect()
    }

    /// Without the records that have no value. Nothing may have read `deleted` yet.
    fn valued(mut self) -> Self {
        let deleted = std::mem::replace(&mut self.deleted, never());
        // A stream's scan leaves them out by itself, unless it is asked which they are.
        let skips = matches!(
            &self.plan.op,
            plan::Op::Scan { relation, .. } if matches!(relation.kind, Kind::Stream(_))
        );
        if !skips && deleted != never() {
            self.plan = self.plan.filter(vec![deleted.negated()]);
        }
        self
    }

    /// `value`, but NULL for a record that has no value.
    fn unless_deleted(&self, value: Expr) -> Expr {
        if self.deleted == never() {
            return value;
        }
        let ty = value.ty.clone();
        Expr::new(Op::Case, vec![self.deleted.clone(), Expr::null(ty.clone()), value], ty)
    }
}

fn never() -> Expr {
    Expr::literal(false, Type::Bool)
}

fn bigint(value: i64) -> Expr {
    Expr::literal(value, Type::Int8)
}

fn greatest(a: Expr, b: Expr) -> Expr {
    Expr::new(Op::Greatest, vec![a, b], Type::Int8)
}

fn wrong_kind(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::WRONG_OBJECT_TYPE, message)
}

fn invalid(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::INVALID_TABLE_DEFINITION, message)
}
