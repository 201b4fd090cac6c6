//! What it takes for a view or a derived table to go on as another version, built beside it.
//!
//! Its readers keep their plans and their state, and are given the difference between the two. So
//! the new version must keep whatever those plans have counted on: the columns that they read, the
//! key by which rows are unique and spread over the workers, and that no row is ever retracted.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_types::{Result, SqlError, SqlState};

use super::{Catalog, Derived, Index, Kind, Purpose, Query, Relation, RelationId, inputs_first};
use crate::aggregate::Call;
use crate::expr::Expr;
use crate::plan::Events;
use crate::stream::{Method, Node, Operator, storage_key};

/// What is known of the difference between two versions' rows.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Disparity {
    pub retracts: bool,
    /// It is too large for one epoch.
    pub overflows: bool,
}

/// What a new version does to the old one's dependents.
#[derive(Default)]
pub struct Fallout {
    /// Those that are no longer append-only.
    pub amended: Vec<Relation>,
    /// The temporary ones that can't go on, each with why.
    pub ended: Vec<(RelationId, String)>,
}

/// Why a dependent can't follow a new version.
enum Objection<'a> {
    Size,
    Column(&'a str),
    Key,
    Retraction,
}

impl Objection<'_> {
    fn reason(&self) -> String {
        match self {
            Self::Size => "would be given more changes than fit in memory".to_owned(),
            Self::Column(name) => format!("depends on column \"{name}\""),
            Self::Key => "depends on its key".to_owned(),
            Self::Retraction => "counts on its rows never being taken back".to_owned(),
        }
    }

    fn refusal(&self, old: &Relation, reader: &Relation) -> SqlError {
        let in_use = SqlState::DEPENDENT_OBJECTS_STILL_EXIST;
        let (code, way_out) = match self {
            Self::Size => (SqlState::OUT_OF_MEMORY, "Raise --memory"),
            Self::Column(_) => (in_use, "Keep the column's name, type and position"),
            Self::Key => (in_use, "Keep the key that EXPLAIN shows"),
            Self::Retraction => (in_use, "Keep the query append-only, with every row that it has"),
        };
        let reason = format!("{} \"{}\" {}", reader.noun(), reader.label(), self.reason());
        old.irreplaceable(code, &reason)
            .with_hint(format!("{way_out}, or drop that {} first.", reader.noun()))
    }
}

fn any_scan(node: &Node, test: &impl Fn(RelationId, &Node) -> bool) -> bool {
    match node.operator {
        Operator::Scan { relation, .. } => test(relation, node),
        _ => node.inputs.iter().any(|input| any_scan(input, test)),
    }
}

/// Clears `append_only` wherever it rests on one of `sources`, and tells whether the node's did.
/// `None` if an operator has made use of it.
fn unmark(node: &mut Node, sources: &[RelationId], is_ksql: bool) -> Option<bool> {
    let mut is_fed =
        matches!(&node.operator, Operator::Scan { relation, .. } if sources.contains(relation));
    for input in &mut node.inputs {
        is_fed |= unmark(input, sources, is_ksql)?;
    }
    if !is_fed {
        return Some(false);
    }
    let retracts = |(call, method): &(Call, Method)| match method {
        Method::Summary => !call.needs_values(false),
        // It has not counted a value's further copies.
        Method::Distinct(_) => false,
        Method::Rows | Method::Extreme(_) | Method::Recompute(_) => true,
    };
    let copes = match &node.operator {
        Operator::Scan { .. } | Operator::Exchange(_) => true,
        Operator::Filter(predicate) => !predicate.is_volatile(),
        Operator::Project(exprs) => !exprs.iter().any(Expr::is_volatile),
        Operator::Events(events, _) => match **events {
            Events::Changelog { .. } => return Some(false),
            Events::Hold { .. } => true,
            _ => false,
        },
        // It may take the rows for events.
        _ if is_ksql => false,
        Operator::Aggregate(aggregate) => aggregate.calls.iter().all(retracts),
        Operator::Window(window, _) => window.depth().is_none(),
        Operator::Join(..) | Operator::Union | Operator::Expand(_) => true,
        Operator::Sliding { .. } | Operator::Values { .. } => true,
    };
    copes.then(|| std::mem::take(&mut node.append_only))
}

impl Relation {
    pub(crate) fn irreplaceable(&self, code: SqlState, reason: &str) -> SqlError {
        SqlError::new(code, format!("cannot replace {} \"{}\": {reason}", self.noun(), self.name))
    }

    /// Whether its changes are encoded as `old`'s were, so that a subscriber can read on.
    pub fn is_laid_out_as(&self, old: &Relation) -> bool {
        self.columns == old.columns && self.key == old.key
    }

    /// Whether a row that it shares with `old` has the same stored key in both.
    pub fn lines_up_with(&self, old: &Relation) -> bool {
        let extends = self.key.is_some() && self.columns.starts_with(&old.columns);
        self.is_laid_out_as(old) || extends && self.key == old.key
    }

    /// Has a new materialized view store its rows by `key`, if they are unique by that too.
    pub(crate) fn prefer_key(&mut self, key: Option<&[usize]>) {
        let is_unique = key.is_none_or(|key| {
            self.key.as_ref().is_some_and(|own| own.iter().all(|at| key.contains(at)))
        });
        let Kind::MaterializedView(plan) = &mut self.kind else { return };
        if !is_unique || self.key.as_deref() == key {
            return;
        }
        if !matches!(plan.operator, Operator::Exchange(_)) {
            plan.inputs = vec![plan.clone()];
        }
        self.key = key.map(<[usize]>::to_vec);
        plan.operator = Operator::Exchange(storage_key(&plan.types(), key));
        plan.key.clone_from(&self.key);
    }

    fn check_follows<'a>(
        &self,
        old: &'a Relation,
        new: &Relation,
        found: Disparity,
    ) -> Result<(), Objection<'a>> {
        if found.overflows && self.inputs().contains(&old.id) {
            return Err(Objection::Size);
        }
        // The query that writes a derived table's topic is replaced with it.
        if self.query().is_some_and(|query| query.purpose == Purpose::Makes(old.id)) {
            return Ok(());
        }
        let scans = self.plan().into_iter().flat_map(Node::scans).filter(|scan| scan.0 == old.id);
        let named = self.references.iter().filter(|reference| reference.id == old.id);
        let read = scans.flat_map(|scan| scan.1.iter().copied());
        for at in read.chain(named.flat_map(|reference| 0..reference.columns.len())) {
            if let Some(column) = old.columns.get(at).filter(|&it| new.columns.get(at) != Some(it))
            {
                return Err(Objection::Column(&column.name));
            }
        }
        let knows_key = |id: RelationId, scan: &Node| id == old.id && scan.key.is_some();
        let uses_key = self.index().is_some_and(|index| index.on == old.id)
            || self.plan().is_some_and(|plan| any_scan(plan, &knows_key));
        if uses_key && old.key != new.key { Err(Objection::Key) } else { Ok(()) }
    }

    /// As it must be if `sources` retract rows, unless it allows for that already.
    fn allowing_retractions(
        &self,
        sources: &[RelationId],
    ) -> Result<Option<Relation>, Objection<'static>> {
        let is_marked = |id: RelationId, scan: &Node| scan.append_only && sources.contains(&id);
        if !self.plan().is_some_and(|plan| any_scan(plan, &is_marked)) {
            return Ok(None);
        }
        let (mut amended, is_ksql) = (self.clone(), self.is_ksql());
        if let Kind::MaterializedView(plan)
        | Kind::Index(Index { plan, .. })
        | Kind::Query(Query { plan, .. })
        | Kind::Derived(Derived { plan: Some(plan), .. }) = &mut amended.kind
        {
            let retracts = unmark(plan, sources, is_ksql).ok_or(Objection::Retraction)?;
            // A record can't be taken back.
            if retracts && is_ksql && self.query().is_some() {
                return Err(Objection::Retraction);
            }
        }
        Ok(Some(amended))
    }
}

impl Catalog {
    /// Fails if `new` can't take the place of `old`.
    pub fn fallout(&self, old: &Relation, new: &Relation, found: Disparity) -> Result<Fallout> {
        if old.paused || old.plan().is_none() {
            let code = SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE;
            let error = old.irreplaceable(code, "its query is not running");
            return Err(error.with_hint("If it is paused, RESUME it first."));
        }
        let dependents = inputs_first(self.dependents(&[old.id]).into_iter().map(|it| it.0));
        if new.needs.contains(&old.id) || dependents.iter().any(|it| new.needs.contains(&it.id)) {
            return Err(old
                .irreplaceable(SqlState("42P17"), "it would read itself")
                .with_hint("Leave it, and all that is made of it, out of the new query."));
        }
        let only_grows = new.plan().is_some_and(|plan| plan.append_only);
        let mut sources = Vec::from_iter((found.retracts || !only_grows).then_some(old.id));
        let mut fallout = Fallout::default();
        for reader in dependents {
            let follows = reader.check_follows(old, new, found);
            match follows.and_then(|()| reader.allowing_retractions(&sources)) {
                Ok(None) => {}
                Ok(Some(amended)) => {
                    sources.push(reader.id);
                    // If the swap alone retracts, what is made later can count on it again.
                    fallout.amended.extend((!only_grows).then_some(amended));
                }
                Err(objection) if reader.temporary => {
                    let (name, reason) = (&old.name, objection.reason());
                    let why = format!("\"{name}\" has been replaced, and this {reason}");
                    fallout.ended.push((reader.id, why));
                }
                Err(objection) => return Err(objection.refusal(old, reader)),
            }
        }
        Ok(fallout)
    }

    /// `old` with the definition and the state of its `successor`.
    pub fn succession(&self, old: &Relation, successor: RelationId) -> Result<Relation> {
        let fits = |built: &&Arc<Relation>| built.owner == old.owner && built.created > old.rebuilt;
        let Some(built) = self.get(successor).filter(fits) else {
            let reason = "it, one of its inputs or the cluster has changed meanwhile";
            return Err(old
                .irreplaceable(SqlState::SERIALIZATION_FAILURE, reason)
                .with_hint("Run the statement again."));
        };
        let moved = |(column, text): &(Option<usize>, String)| {
            let Some(at) = *column else { return Some((None, text.clone())) };
            let name = &old.columns.get(at)?.name;
            Some((Some(built.columns.iter().position(|it| it.name == *name)?), text.clone()))
        };
        let mut new = Relation {
            id: old.id,
            name: old.name.clone(),
            grants: old.grants.clone(),
            comments: old.comments.iter().filter_map(moved).collect(),
            key_name: old.key_name.clone(),
            created: old.created,
            storage: Some(built.id),
            remade: old.remade,
            temporary: false,
            ..Relation::clone(built)
        };
        new.needs.retain(|&id| id != old.id);
        new.move_to(old.schema);
        Ok(new)
    }

    /// The last epoch in which something that a relation needs was rebuilt.
    pub(crate) fn last_rebuild(&self, relation: &Relation) -> u64 {
        let needed = relation.needs.iter().filter_map(|&id| self.get(id));
        needed.map(|needed| needed.rebuilt).max().unwrap_or(0)
    }

    /// Fails if a query was bound to an earlier version of something that it reads.
    pub(super) fn check_versions(&self, new: &Relation) -> Result<()> {
        let has_query = new.plan().is_some() || matches!(new.kind, Kind::View(_));
        if has_query && new.id == RelationId::NEW && self.last_rebuild(new) > new.created {
            let message = "a relation was replaced while a reader of it was being defined";
            return Err(SqlError::new(SqlState::SERIALIZATION_FAILURE, message)
                .with_hint("Run the statement again."));
        }
        Ok(())
    }
}
