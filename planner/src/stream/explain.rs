//! `EXPLAIN` of a view: its operators, where rows change workers, and what state is kept.

use itertools::Itertools;

use super::{Aggregate, Method, Node, Operator};
use crate::catalog::{Catalog, Relation};
use crate::expr::Expr;
use crate::plan::explain::{show_aggregate, show_projection};

impl Relation {
    /// Nothing, unless it is a view.
    pub fn explain(&self, catalog: &Catalog) -> Vec<String> {
        self.steps(catalog).into_iter().map(|step| "  ".repeat(step.depth) + &step.text).collect()
    }

    /// What becomes of its plan's output.
    pub(super) fn show_end(&self, plan: &Node) -> String {
        if let Some(query) = self.query() {
            return query
                .sink
                .as_ref()
                .map_or(if self.is_blackhole() { "Discard" } else { "Push" }.to_owned(), |sink| {
                    format!("Sink to topic {}", sink.topic)
                });
        }
        let stored = match &self.key {
            Some(key) => {
                format!("key: ({})", key.iter().map(|&at| &self.columns[at].name).join(", "))
            }
            None => "no key".to_owned(),
        };
        let append_only = if plan.append_only { "; append-only" } else { "" };
        format!("Materialize {} [{stored}{append_only}]", self.name)
    }
}

impl Node {
    pub(super) fn show(&self, catalog: &Catalog) -> String {
        let names: Vec<_> = self
            .inputs
            .iter()
            .flat_map(|input| &input.columns)
            .map(|column| column.name.as_str())
            .collect();
        let outputs = || self.columns.iter().map(|column| column.name.as_str());
        match &self.operator {
            Operator::Scan { relation, .. } => {
                let name = catalog.get(*relation).map_or("?", |relation| &relation.name);
                format!(
                    "Scan {name} ({}){}",
                    outputs().join(", "),
                    if self.append_only { " [append-only]" } else { "" }
                )
            }
            Operator::Values { rows, .. } => format!("Values ({} rows)", rows.len()),
            Operator::Filter(predicate) => format!("Filter {}", predicate.show(&names)),
            Operator::Sliding { filter, .. } => format!(
                "SlidingFilter {} [state: the rows that are yet to {}]",
                filter.condition.show(&names),
                if filter.enters { "enter" } else { "leave" }
            ),
            Operator::Project(exprs) => show_projection(exprs, outputs(), &names),
            Operator::Exchange(keys) if keys.is_empty() => "Exchange to one worker".to_owned(),
            Operator::Exchange(keys) => format!("Exchange by {}", Expr::show_all(keys, &names)),
            Operator::Aggregate(aggregate) => aggregate.show(&names),
            Operator::Join(join, sides) => {
                let counts = if sides.iter().any(|side| side.matches.is_some()) {
                    ", match counts"
                } else {
                    ""
                };
                let cost = if join.keys.is_empty() {
                    "; a change revisits the whole other side"
                } else {
                    ""
                };
                format!(
                    "{} [state: both sides' rows{counts}{cost}]",
                    join.show(&names, self.inputs[0].columns.len())
                )
            }
            Operator::Events(events, _) => {
                events.show(&<[_; 2]>::from(names.split_at(self.inputs[0].columns.len())))
            }
            Operator::Union => "Union".to_owned(),
            Operator::Window(window, _) => {
                let state = match window.depth() {
                    Some(depth) if self.inputs[0].append_only => format!("the first {depth} rows"),
                    Some(depth) => format!("all rows; a change revisits the first {depth}"),
                    None => "all rows; a change revisits its partition".to_owned(),
                };
                format!("{} [state: {state}]", window.show(&names))
            }
            Operator::Expand(expansion) => format!("Expand {}", expansion.show(&names)),
        }
    }
}

impl Aggregate {
    fn show(&self, names: &[&str]) -> String {
        let extra = self.calls.iter().filter_map(|(call, method)| match method {
            Method::Rows | Method::Summary => None,
            Method::Distinct(_) | Method::Extreme(_) => {
                Some(format!(", the values of {}", call.show(names)))
            }
            Method::Recompute(_) => {
                Some(format!(", the values of {} (a change revisits its group)", call.show(names)))
            }
        });
        let calls: Vec<_> = self.calls.iter().map(|call| call.0.clone()).collect();
        let line = show_aggregate(&self.keys, &calls, names);
        if self.copy_of.is_some() {
            return format!("{line} [shared with the same one above]");
        }
        format!(
            "{line} [state: a row per group{}{}]",
            extra.format(""),
            if self.expiries.is_some() { ", until it expires" } else { "" }
        )
    }
}
