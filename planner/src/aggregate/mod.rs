//! Aggregate functions, for views and pull queries alike.
//!
//! Most keep a [`Summary`] from which any row can be retracted exactly, and some keep one while
//! rows are only added. The rest need their group's values, and are computed from all of them by
//! an [`Accumulator`].

mod collected;
mod paired;
mod ranked;
mod spread;
mod summary;
mod sums;

pub use paired::Statistic;
pub use summary::Summary;

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use weir_types::{Datum, Result, SqlError, Type};

use crate::expr::{Expr, SortKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Function {
    /// Of the rows whose first argument, if any, isn't NULL. `DISTINCT` looks at all arguments.
    Count,
    Sum,
    Avg,
    /// A variance or, with `root`, a standard deviation.
    Spread {
        sample: bool,
        root: bool,
    },
    Min,
    Max,
    /// The greatest value that the group has ever had: a retraction leaves it as it is.
    Peak,
    StringAgg,
    ArrayAgg,
    /// Of values that are JSON already.
    JsonAgg,
    JsonObjectAgg,
    /// Like the next, it takes the value and then the fraction.
    PercentileCont,
    PercentileDisc,
    Mode,
    /// Of integers, in their own type.
    WrappingSum,
    /// An array of the first values in the call's order. Those that are `distinct` must be in the
    /// order of their own values.
    First {
        most: usize,
        distinct: bool,
    },
    /// An array of the last values in the call's order.
    Last {
        most: usize,
    },
    /// An array of the distinct values, each at its first place by the call's one integer sort key.
    Set,
    /// A map from each value to its number of copies.
    Histogram,
    /// Of arrays that hold `y` and `x`.
    Paired(Statistic),
    BitAnd,
    BitOr,
    BitXor,
    /// Of rows that are JSON already, each of which starts a new line.
    JsonRowAgg,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub function: Function,
    pub args: Vec<Expr>,
    pub distinct: bool,
    pub filter: Option<Expr>,
    pub order: Vec<SortKey>,
    pub ty: Type,
}

impl Call {
    pub fn new(function: Function, args: Vec<Expr>, ty: Type) -> Self {
        Self { function, args, distinct: false, filter: None, order: Vec::new(), ty }
    }

    /// What it takes from each row: its arguments, then its sort keys.
    pub fn operands(&self) -> impl Iterator<Item = &Expr> {
        self.args.iter().chain(self.order.iter().map(|key| &key.expr))
    }

    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let order = self.order.iter_mut().map(|key| &mut key.expr);
        self.args.iter_mut().chain(order).chain(&mut self.filter)
    }

    /// Whether a row whose first argument is NULL is passed over.
    pub fn skips_nulls(&self) -> bool {
        !self.args.is_empty()
            && !matches!(
                self.function,
                Function::ArrayAgg
                    | Function::JsonAgg
                    | Function::JsonRowAgg
                    | Function::JsonObjectAgg
                    | Function::First { .. }
                    | Function::Last { .. }
                    | Function::Set
            )
    }

    /// Whether a [`Summary`] won't do, given whether rows are only ever added.
    pub fn needs_values(&self, append_only: bool) -> bool {
        use Function::{First, Last, Max, Min, Set};
        match self.function {
            Min | Max | First { .. } | Last { .. } | Set => !append_only,
            _ => Summary::new(self).is_none(),
        }
    }

    /// Whether its rows can be taken in parts, whose accumulators are then
    /// [merged](Accumulator::merge).
    pub fn merges(&self) -> bool {
        matches!(Accumulator::new(self), Accumulator::Summary(_))
    }

    /// Orders two rows' operands by the call's sort keys.
    fn compare(&self, a: &[Datum], b: &[Datum]) -> Ordering {
        let keys = self.order.iter().zip(self.args.len()..);
        keys.map(|(key, at)| key.compare(&a[at], &b[at]))
            .find(|order| order.is_ne())
            .unwrap_or(Ordering::Equal)
    }

    pub fn show(&self, names: &[&str]) -> String {
        let name = match self.function {
            Function::Count => "count",
            Function::Sum | Function::WrappingSum => "sum",
            Function::Avg => "avg",
            Function::Spread { sample: true, root: true } => "stddev_samp",
            Function::Spread { sample: false, root: true } => "stddev_pop",
            Function::Spread { sample: true, root: false } => "var_samp",
            Function::Spread { sample: false, root: false } => "var_pop",
            Function::Min => "min",
            Function::Max | Function::Peak => "max",
            Function::StringAgg => "string_agg",
            Function::ArrayAgg => "array_agg",
            Function::JsonAgg | Function::JsonRowAgg => "json_agg",
            Function::JsonObjectAgg => "json_object_agg",
            Function::PercentileCont => "percentile_cont",
            Function::PercentileDisc => "percentile_disc",
            Function::Mode => "mode",
            Function::First { .. } => "first",
            Function::Last { .. } => "last",
            Function::Set => "collect_set",
            Function::Histogram => "histogram",
            Function::Paired(statistic) => statistic.name(),
            Function::BitAnd => "bit_and",
            Function::BitOr => "bit_or",
            Function::BitXor => "bit_xor",
        };
        let mut args =
            if self.args.is_empty() { "*".to_owned() } else { Expr::show_all(&self.args, names) };
        if !self.order.is_empty() {
            args += &format!(" ORDER BY {}", SortKey::show_all(&self.order, names));
        }
        if let Function::First { most, .. } | Function::Last { most } = self.function {
            args += &format!(" LIMIT {most}");
        }
        let distinct =
            self.distinct || matches!(self.function, Function::First { distinct: true, .. });
        let filter = self.filter.as_ref().map(|filter| format!(" FILTER ({})", filter.show(names)));
        format!(
            "{name}({}{args}){}",
            if distinct { "DISTINCT " } else { "" },
            filter.unwrap_or_default()
        )
    }
}

/// Computes any aggregate from rows that are only ever added.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Accumulator {
    Summary(Summary),
    /// Each row's operands, with its number of copies.
    Collected(Vec<(Vec<Datum>, i64)>),
}

impl Accumulator {
    pub fn new(call: &Call) -> Self {
        // A query accounts for the memory of collected rows, but not for a summary that grows.
        Summary::new(call)
            .filter(|summary| !call.distinct && !summary.grows())
            .map_or(Self::Collected(Vec::new()), Self::Summary)
    }

    /// Takes the [operands](Call::operands) of a row that has passed the call's filter.
    pub fn add(&mut self, call: &Call, operands: &[Datum], copies: i64) {
        match self {
            _ if call.skips_nulls() && operands[0].is_null() => {}
            Self::Summary(summary) => summary.add(call, operands, copies),
            Self::Collected(rows) => rows.push((operands.to_vec(), copies)),
        }
    }

    /// Takes all the rows that another has, for a call that [merges](Call::merges).
    pub fn merge(&mut self, call: &Call, other: &Self) -> Result<()> {
        match (self, other) {
            (Self::Summary(ours), Self::Summary(theirs)) => ours.merge(call, theirs),
            _ => Err(SqlError::internal("a merge of collected rows")),
        }
    }

    pub fn finish(&self, call: &Call) -> Result<Datum> {
        match self {
            Self::Summary(summary) => summary.finish(call),
            Self::Collected(rows) => collected::finish(call, rows),
        }
    }
}
