//! A plan as a list, which is how `EXPLAIN` shows it and how a dataflow numbers its meters.

use super::{Method, Node, Operator};
use crate::catalog::{Catalog, Relation, StateTable};
use crate::expr::Expr;
use crate::plan::Events;

pub struct Step<'a> {
    /// The place in the list of the step that takes its output.
    pub parent: Option<usize>,
    pub depth: usize,
    pub text: String,
    /// `None` for the first, which stores or sends the result.
    pub node: Option<&'a Node>,
    pub tables: Vec<StateTable>,
}

impl Relation {
    /// Each comes before its inputs. An aggregate that shares another's output has none.
    pub fn steps(&self, catalog: &Catalog) -> Vec<Step<'_>> {
        let Some(plan) = self.plan() else { return Vec::new() };
        let (text, tables) = (self.show_end(plan), Vec::new());
        let mut steps = vec![Step { parent: None, depth: 0, text, node: None, tables }];
        let mut pending = vec![(plan, 0)];
        while let Some((node, parent)) = pending.pop() {
            if !matches!(&node.operator, Operator::Aggregate(it) if it.copy_of.is_some()) {
                pending.extend(node.inputs.iter().rev().map(|input| (input, steps.len())));
            }
            let (depth, text, tables) =
                (steps[parent].depth + 1, node.show(catalog), node.tables());
            steps.push(Step { parent: Some(parent), depth, text, node: Some(node), tables });
        }
        let is_left = |table: &StateTable| steps.iter().all(|step| !step.tables.contains(table));
        let rest = (0..self.tables).map(StateTable).filter(is_left).collect();
        steps[0].tables = rest;
        steps
    }
}

impl Node {
    fn tables(&self) -> Vec<StateTable> {
        match &self.operator {
            Operator::Scan { .. }
            | Operator::Filter(_)
            | Operator::Project(_)
            | Operator::Exchange(_)
            | Operator::Union
            | Operator::Expand(_) => Vec::new(),
            Operator::Values { emitted: table, .. } | Operator::Window(_, table) => vec![*table],
            Operator::Sliding { rows, passed, .. } => vec![*rows, *passed],
            Operator::Aggregate(aggregate) => {
                let values = aggregate.calls.iter().filter_map(|call| match call.1 {
                    Method::Rows | Method::Summary => None,
                    Method::Distinct(it) | Method::Extreme(it) | Method::Recompute(it) => Some(it),
                });
                values.chain([aggregate.groups]).chain(aggregate.expiries).collect()
            }
            Operator::Join(_, sides) => {
                sides.iter().flat_map(|side| side.matches.into_iter().chain([side.rows])).collect()
            }
            Operator::Events(events, first) => {
                (first.0..first.0 + events.tables()).map(StateTable).collect()
            }
        }
    }

    /// For each input, what its rows are grouped or matched by, if they are.
    pub fn input_keys(&self) -> Vec<Vec<Expr>> {
        match &self.operator {
            Operator::Aggregate(aggregate) => vec![aggregate.keys.clone()],
            Operator::Window(window, _) => vec![window.partition.clone()],
            Operator::Join(join, _) => {
                let (left, right): (Vec<_>, Vec<_>) =
                    join.keys.iter().map(|key| (key.left.clone(), key.right.clone())).unzip();
                vec![left, right]
            }
            Operator::Events(events, _) => match &**events {
                Events::Latest { key, .. }
                | Events::Changelog { key, .. }
                | Events::Sessions { key, .. } => vec![key.clone()],
                Events::Lookup { keys, .. } | Events::Within { keys, .. } => keys.to_vec(),
                Events::Hold { .. } | Events::OnTime { .. } | Events::Closed { .. } => Vec::new(),
            },
            _ => Vec::new(),
        }
    }
}
