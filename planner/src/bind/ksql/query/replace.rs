//! `CREATE OR REPLACE … AS`: whether a new query goes on from the old one's state, is rebuilt, or
//! is refused.

use std::sync::Arc;

use weir_types::record::Origin;
use weir_types::{Result, SqlError, SqlState};

use crate::bind::Binder;
use crate::catalog::{Derived, Kind, Purpose, Relation, Topic};
use crate::plan::Events;
use crate::stream::{Node, Operator};

fn keeps_state(operator: &Operator) -> bool {
    match operator {
        Operator::Events(events, _) => !matches!(
            **events,
            Events::Hold { .. } | Events::Changelog { .. } | Events::OnTime { .. }
        ),
        Operator::Scan { .. } | Operator::Filter(_) | Operator::Project(_) => false,
        Operator::Exchange(_) | Operator::Expand(_) => false,
        _ => true,
    }
}

/// Whether a plan can be exchanged for another between two epochs.
fn is_stateless(plan: &Node) -> bool {
    !plan.any(&keeps_state)
}

/// Whether `new` can take over `old`'s state: they differ only in which events reach it.
fn shares_state(old: &Node, new: &Node) -> bool {
    if is_stateless(old) && is_stateless(new) && old.append_only && new.append_only {
        return old.types() == new.types();
    }
    // A table's rows that passed the old filter would never be retracted under the new one.
    if matches!(&old.operator, Operator::Events(events, _) if matches!(**events, Events::Latest { .. }))
        && old.inputs.iter().all(is_stateless)
    {
        return serde_json::to_string(old).ok() == serde_json::to_string(new).ok();
    }
    let spelled = |node: &Node| serde_json::to_string(&node.operator).ok();
    spelled(old) == spelled(new)
        && old.inputs.iter().zip(&new.inputs).all(|(old, new)| shares_state(old, new))
}

/// Whether two queries have the same operators of some kind, with all that feeds them.
fn agree_on(old: &Relation, new: &Relation, kind: fn(&Operator) -> bool) -> bool {
    fn spelled(plan: &Node, kind: fn(&Operator) -> bool) -> Vec<Option<String>> {
        match kind(&plan.operator) {
            true => vec![serde_json::to_string(plan).ok()],
            false => plan.inputs.iter().flat_map(|input| spelled(input, kind)).collect(),
        }
    }
    old.plan().map(|plan| spelled(plan, kind)) == new.plan().map(|plan| spelled(plan, kind))
}

/// Whether it keeps a table's changes while its query is paused.
fn holds(operator: &Operator) -> bool {
    matches!(operator, Operator::Events(events, _) if matches!(**events, Events::Hold { .. }))
}

/// Fails if `old` is paused, and `new` would misread the changes that it has kept.
fn check_held(old: &Relation, new: &Relation) -> Result<()> {
    if !old.paused || agree_on(old, new, holds) {
        return Ok(());
    }
    let message = format!("cannot replace query \"{}\" while it is paused", old.label());
    Err(SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
        .with_detail("It has kept its table's changes with other columns than the new query reads.")
        .with_hint("RESUME it first."))
}

/// Whether `new` reads the records that were written by `old`, as well as its own.
fn only_appends(old: &Topic, new: &Topic) -> bool {
    let (mut cut, width) = (new.schema.clone(), old.schema.columns.len());
    let appends_values = cut.origins.iter().skip(width).all(|origin| *origin == Origin::Value);
    cut.columns.truncate(width);
    cut.origins.truncate(width);
    appends_values && old.name == new.name && old.schema == cut
}

const ONLY_APPENDS: &str =
    "only columns can be added, at the end, and the topic and formats must stay";

/// Why the difference between two versions of a table could not be written to its topic.
fn against_rebuilding(old: &Derived, new: &Derived) -> Option<&'static str> {
    // Its writer's schema ends in a record's time, and whether it is deleted.
    let declared = |table: &Derived| {
        let mut topic = table.topic.clone();
        let width = topic.schema.columns.len().saturating_sub(2);
        topic.schema.columns.truncate(width);
        topic.schema.origins.truncate(width);
        topic
    };
    if old.window != new.window {
        Some("its window and retention must stay")
    } else if !only_appends(&declared(old), &declared(new)) {
        Some(ONLY_APPENDS)
    } else if old.plan.iter().chain(&new.plan).any(Node::awaits_watermark) {
        Some("a result that has waited for the watermark is final, and can't be rebuilt")
    } else {
        None
    }
}

impl Binder<'_> {
    /// The stream or table and the query whose places these take. They go on where the old query
    /// left off, unless `made` is turned into a successor.
    pub(super) fn replaced_query(
        &self,
        old: &Arc<Relation>,
        made: &mut Relation,
        writer: &mut Relation,
    ) -> Result<Vec<Arc<Relation>>> {
        let makes_it =
            |it: &&Arc<Relation>| it.query().is_some_and(|it| it.purpose == Purpose::Makes(old.id));
        let reason = match (self.catalog.iter().find(makes_it), &old.kind, &made.kind) {
            (None, ..) => "no query computes it",
            (Some(query), Kind::Stream(before), Kind::Stream(after))
                if agree_on(query, writer, keeps_state) =>
            {
                if query.inputs() != writer.inputs() || query.tables != writer.tables {
                    "the new query reads something else"
                } else if !only_appends(before, after) {
                    ONLY_APPENDS
                } else {
                    check_held(query, writer)?;
                    writer.paused = query.paused;
                    return Ok(vec![old.clone(), query.clone()]);
                }
            }
            (Some(query), Kind::Derived(before), Kind::Derived(after)) => {
                let is_alike = old.columns == made.columns
                    && old.inputs() == made.inputs()
                    && before.window == after.window
                    && only_appends(&before.topic, &after.topic);
                if is_alike
                    && old.plan().zip(made.plan()).is_some_and(|(old, new)| shares_state(old, new))
                {
                    check_held(old, made)?;
                    made.paused = old.paused;
                    return Ok(vec![old.clone(), query.clone()]);
                }
                match against_rebuilding(before, after) {
                    Some(reason) => reason,
                    None => {
                        *made = self.successor(old, made.clone())?;
                        return Ok(vec![old.clone(), query.clone()]);
                    }
                }
            }
            (_, Kind::Stream(_), Kind::Stream(_)) => {
                "its joins must stay as they are, with the columns and conditions that go into them"
            }
            _ => "a stream can't become a table, nor a table a stream",
        };
        Err(old
            .irreplaceable(SqlState::FEATURE_NOT_SUPPORTED, reason)
            .with_hint("Drop it and create it again, which rebuilds it from its sources' history."))
    }
}
