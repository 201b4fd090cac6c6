//! `EXPLAIN` of a pull query: a line for each step, its inputs indented below it.

use itertools::Itertools;

use super::{Direction, Join, JoinKind, Op, Plan};
use crate::aggregate::Call;
use crate::expr::Expr;

impl Plan {
    pub fn explain(&self) -> Vec<String> {
        let names: Vec<_> = self
            .inputs
            .iter()
            .flat_map(|input| &input.columns)
            .map(|column| &*column.name)
            .collect();
        let outputs = || self.columns.iter().map(|column| &*column.name);
        let line = match &self.op {
            Op::Scan { relation, spans, sorted, .. } => {
                let whole = |span: &super::KeySpan| {
                    Some(span.prefix.len()) == relation.key.as_ref().map(Vec::len)
                };
                let how = match spans {
                    None => "Scan",
                    Some(spans) if spans.iter().all(whole) => "KeyLookup",
                    Some(_) => "KeyRange",
                };
                let order = match sorted {
                    None => "",
                    Some(Direction::Forward) => " in key order",
                    Some(Direction::Backward) => " in reverse key order",
                };
                format!("{how} {} ({}){order}", relation.name, outputs().join(", "))
            }
            Op::Values(rows) => format!("Values ({} rows)", rows.len()),
            Op::Filter(predicate) => format!("Filter {}", predicate.show(&names)),
            Op::Project(exprs) => show_projection(exprs, outputs(), &names),
            Op::Join(join) => join.show(&names, self.inputs[0].columns.len()),
            Op::Events(events) => events.show(&[names.as_slice(); 2]),
            Op::Aggregate { keys, calls, .. } => show_aggregate(keys, calls, &names),
            Op::Union => "Union".to_owned(),
            Op::Window(window) => window.show(&names),
            Op::Expand(expansion) => format!("Expand {}", expansion.show(&names)),
            Op::Recursive { .. } => "Recursive".to_owned(),
            Op::Previous { .. } => "PreviousRound".to_owned(),
        };
        tree(line, self.inputs.iter().map(Plan::explain))
    }
}

pub fn tree(line: String, inputs: impl Iterator<Item = Vec<String>>) -> Vec<String> {
    std::iter::once(line).chain(inputs.flatten().map(|line| format!("  {line}"))).collect()
}

pub fn show_projection<'a>(
    exprs: &[Expr],
    outputs: impl Iterator<Item = &'a str>,
    names: &[&str],
) -> String {
    let show = |(expr, name): (&Expr, &str)| match expr.show(names) {
        shown if shown == name => shown,
        shown => format!("{shown} AS {name}"),
    };
    format!("Project {}", exprs.iter().zip(outputs).map(show).join(", ")).trim_end().to_owned()
}

pub fn show_aggregate(keys: &[Expr], calls: &[Call], names: &[&str]) -> String {
    let calls = calls.iter().map(|call| call.show(names)).join(", ");
    match (Expr::show_all(keys, names), calls) {
        (keys, calls) if keys.is_empty() => format!("Aggregate {calls}"),
        (keys, calls) if calls.is_empty() => format!("Distinct {keys}"),
        (keys, calls) => format!("Aggregate {calls} by {keys}"),
    }
}

impl Join {
    /// `names` has the left input's `left_width` columns, then the right's.
    pub(crate) fn show(&self, names: &[&str], left_width: usize) -> String {
        let kind = match self.kind {
            JoinKind::Inner if self.keys.is_empty() && self.residual.is_none() => "Cross",
            JoinKind::Inner => "Inner",
            JoinKind::Left => "Left",
            JoinKind::Full => "Full",
            JoinKind::Semi => "Semi",
            JoinKind::Anti => "Anti",
        };
        let keys = self.keys.iter().map(|key| {
            let symbol = if key.nulls_match { "IS NOT DISTINCT FROM" } else { "=" };
            format!("{} {symbol} {}", key.left.show(names), key.right.show(&names[left_width..]))
        });
        let on =
            keys.chain(self.residual.iter().map(|residual| residual.show(names))).join(" AND ");
        if on.is_empty() { format!("{kind}Join") } else { format!("{kind}Join on {on}") }
    }
}
