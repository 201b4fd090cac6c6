//! Which relations feed which: by a plan that reads another, or by a topic that a query writes.
//!
//! The binder refuses a query that would feed itself, but two that are made at once could still
//! close a circle, so nothing here relies on there being none.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use weir_planner::catalog::{Catalog, Purpose, Relation, RelationId};

/// The relations that `relation` reads, directly or not.
pub fn upstream(relation: &Relation, catalog: &Catalog) -> Vec<Arc<Relation>> {
    reached(relation, catalog, Relation::inputs)
}

/// Those, and also the running queries that write their topics, and what feeds these in turn.
pub fn feeders(relation: &Relation, catalog: &Catalog) -> Vec<Arc<Relation>> {
    reached(relation, catalog, |fed| {
        let writers = catalog.iter().filter(|query| {
            query.sink().zip(fed.topic()).is_some_and(|(sink, topic)| sink.topic == topic.name)
                && !computer(query, catalog).paused
        });
        writers.map(|query| query.id).chain(fed.inputs()).collect()
    })
}

fn reached(
    from: &Relation,
    catalog: &Catalog,
    next: impl Fn(&Relation) -> Vec<RelationId>,
) -> Vec<Arc<Relation>> {
    let (mut wanted, mut found) = (next(from), BTreeMap::new());
    while let Some(id) = wanted.pop() {
        if let Some(relation) = catalog.get(id)
            && found.insert(id, relation.clone()).is_none()
        {
            wanted.extend(next(relation));
        }
    }
    found.into_values().collect()
}

/// Of the relations given, the origins and all that a change to those would reach now.
pub fn downstream<'a>(
    relations: impl Iterator<Item = &'a Arc<Relation>>,
    is_origin: impl Fn(&Relation) -> bool,
) -> Vec<Arc<Relation>> {
    let mut rest: Vec<_> = relations.filter(|relation| !relation.paused).collect();
    let (mut found, mut ids, mut topics) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    loop {
        let before = found.len();
        rest.retain(|&relation| {
            let is_reached = is_origin(relation)
                || reads_any(relation, &topics)
                || relation.inputs().iter().any(|input| ids.contains(input));
            if is_reached {
                ids.insert(relation.id);
                topics.extend(relation.sink().map(|sink| sink.topic.clone()));
                found.push(relation.clone());
            }
            !is_reached
        });
        if found.len() == before {
            return found;
        }
    }
}

pub fn reads_any(relation: &Relation, topics: &BTreeSet<String>) -> bool {
    relation.topic().is_some_and(|topic| topics.contains(&topic.name))
}

pub fn topics_written(relations: &[Arc<Relation>]) -> BTreeSet<String> {
    relations.iter().filter_map(|query| Some(query.sink()?.topic.clone())).collect()
}

/// Of that topic, or of the one that a query writes.
pub fn topic_name(relation: &Relation) -> Option<&str> {
    let written = relation.sink().map(|sink| sink.topic.as_str());
    relation.home().map(|topic| topic.name.as_str()).or(written)
}

/// The stream or table that a query writes.
pub fn target<'a>(query: &Relation, catalog: &'a Catalog) -> Option<&'a Arc<Relation>> {
    match query.query()?.purpose {
        Purpose::Makes(id) | Purpose::Inserts(id) => catalog.get(id),
        Purpose::Sink | Purpose::Push => None,
    }
}

/// The stream or table that a query was made with.
pub fn made_with(query: &Relation) -> Option<RelationId> {
    match query.query()?.purpose {
        Purpose::Makes(id) => Some(id),
        _ => None,
    }
}

/// The queries that write a stream or table.
pub fn writers(id: RelationId, catalog: &Catalog) -> impl Iterator<Item = &Arc<Relation>> {
    catalog.iter().filter(move |query| target(query, catalog).is_some_and(|it| it.id == id))
}

/// What does a relation's work, and is paused for it. The query of a `CREATE TABLE … AS` only
/// writes out what its table computes.
pub fn computer<'a>(relation: &'a Arc<Relation>, catalog: &'a Catalog) -> &'a Arc<Relation> {
    target(relation, catalog).filter(|table| table.plan().is_some()).unwrap_or(relation)
}
