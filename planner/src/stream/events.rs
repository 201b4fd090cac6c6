//! What the steps over events need of their inputs, and what is known of their output.

use super::lower::{Placed, plain_columns};
use super::storage_key;
use crate::expr::Expr;
use crate::plan::Events;

impl Events {
    pub(super) fn tables(&self) -> u32 {
        match self {
            Events::Changelog { .. } | Events::OnTime { .. } => 0,
            Events::Hold { .. } | Events::Latest { .. } => 1,
            Events::Lookup { .. } | Events::Closed { .. } => 2,
            Events::Sessions { .. } => 3,
            Events::Within { .. } => 4,
        }
    }

    /// Makes each side's expressions read that side alone, as its operator does.
    pub(super) fn separate(&mut self, left_width: usize) {
        if let Events::Lookup { keys: [_, keys], stamps: [_, stamp], .. }
        | Events::Within { keys: [_, keys], stamps: [_, stamp], .. } = self
        {
            keys.iter_mut()
                .chain(stamp.exprs_mut())
                .for_each(|expr| expr.renumber(&|at| at - left_width));
        }
    }

    /// Sends the inputs' rows to where their state is.
    pub(super) fn place(&self, inputs: Vec<Placed>) -> Vec<Placed> {
        let place = |(side, input): (usize, Placed)| match self {
            Events::Hold { .. } | Events::OnTime { .. } => input,
            Events::Latest { key, .. }
            | Events::Changelog { key, .. }
            | Events::Sessions { key, .. } => input.exchanged(key.clone()),
            Events::Lookup { keys, .. } | Events::Within { keys, .. } => {
                input.exchanged(keys[side].clone())
            }
            Events::Closed { .. } => {
                let keys = storage_key(&input.node.types(), input.node.key.as_deref());
                input.exchanged(keys)
            }
        };
        inputs.into_iter().enumerate().map(place).collect()
    }

    /// The output's unique key, what it is spread by, and whether it is append-only.
    pub(super) fn properties(
        &self,
        Placed { node, by }: &Placed,
    ) -> (Option<Vec<usize>>, Option<Vec<usize>>, bool) {
        match self {
            Events::Hold { .. } => (node.key.clone(), None, node.append_only),
            Events::OnTime { .. } | Events::Closed { .. } => {
                (node.key.clone(), by.clone(), node.append_only)
            }
            Events::Latest { key, versions: false, .. } => (plain_columns(key), by.clone(), false),
            Events::Latest { .. } | Events::Sessions { .. } => (None, by.clone(), false),
            Events::Changelog { .. } | Events::Lookup { .. } => (None, by.clone(), true),
            Events::Within { .. } => (None, None, true),
        }
    }

    /// `names` has each input's columns.
    pub(crate) fn show(&self, names: &[&[&str]]) -> String {
        let list = |exprs: &[Expr], side: usize| Expr::show_all(exprs, names[side]);
        let on =
            |keys: &[Vec<Expr>; 2]| format!("({}) = ({})", list(&keys[0], 0), list(&keys[1], 1));
        match self {
            Events::Hold { .. } => "Hold [state: changes, while paused]".to_owned(),
            Events::Latest { key, .. } => {
                format!("Latest by {} [state: a row per key]", list(key, 0))
            }
            Events::Changelog { key, .. } => format!("Changelog by {}", list(key, 0)),
            Events::Lookup { outer, keys, .. } => {
                format!(
                    "{}Lookup on {} [state: the table, and events that are ahead of it]",
                    if *outer { "Left" } else { "" },
                    on(keys)
                )
            }
            Events::Within { outer, keys, before, after, .. } => {
                let kind = match outer {
                    [false, false] => "Inner",
                    [true, false] => "Left",
                    [false, true] => "Right",
                    [true, true] => "Full",
                };
                format!(
                    "{kind}Within {before} ms before and {after} ms after on {} [state: events, until they expire]",
                    on(keys)
                )
            }
            Events::OnTime { closes, .. } => format!("OnTime until {}", closes.show(names[0])),
            Events::Closed { closes } => {
                format!("Closed at {} [state: the open windows]", closes.show(names[0]))
            }
            Events::Sessions { key, gap, .. } => format!(
                "Sessions by {} with a gap of {gap} ms [state: events, until they expire]",
                list(key, 0)
            ),
        }
    }
}
