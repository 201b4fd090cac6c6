//! Finds the aggregates that a plan has more than once, as it does those of a `WITH` query that is
//! read twice. The plan stays a tree, but a dataflow computes only the first of each.

use std::collections::HashMap;

use super::{Aggregate, Node, Operator};
use crate::catalog::StateTable;
use crate::expr::Expr;

impl Node {
    pub(super) fn with_copies_marked(mut self) -> Self {
        self.mark(&mut HashMap::new());
        self
    }

    /// Gives text that is the same for two nodes only if their output is. `known` has that of each
    /// aggregate so far, depth first, with its table of groups.
    fn mark(&mut self, known: &mut HashMap<String, StateTable>) -> Option<String> {
        let inputs: Vec<_> = self.inputs.iter_mut().map(|input| input.mark(known)).collect();
        let inputs: Vec<_> = inputs.into_iter().collect::<Option<_>>()?;
        let whole = format!("{}({})", recipe(&self.operator)?, inputs.join(", "));
        if let Operator::Aggregate(aggregate) = &mut self.operator {
            let first = *known.entry(whole.clone()).or_insert(aggregate.groups);
            aggregate.copy_of = (first != aggregate.groups).then_some(first);
        }
        Some(whole)
    }
}

/// What an operator computes, without its state tables. `None` if it may not be shared.
fn recipe(operator: &Operator) -> Option<String> {
    let volatile = match operator {
        Operator::Filter(predicate) => predicate.is_volatile(),
        Operator::Project(exprs) => exprs.iter().any(Expr::is_volatile),
        Operator::Join(join, _) => join.residual.iter().any(Expr::is_volatile),
        _ => false,
    };
    Some(match operator {
        _ if volatile => return None,
        Operator::Sliding { .. } | Operator::Events(..) => return None,
        Operator::Values { rows, .. } => format!("Values {rows:?}"),
        Operator::Aggregate(Aggregate { keys, calls, lifetime, .. }) => {
            let calls: Vec<_> = calls.iter().map(|call| &call.0).collect();
            format!("Aggregate {keys:?} {calls:?} {lifetime:?}")
        }
        Operator::Join(join, _) => format!("{join:?}"),
        Operator::Window(window, _) => format!("{window:?}"),
        stateless => format!("{stateless:?}"),
    })
}
