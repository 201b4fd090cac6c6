//! What a database holds, and what depends on what.

mod access;
mod constraint;
mod describe;
mod names;
mod object;
mod rebuild;
mod relation;
mod retype;
mod sequence;
pub mod system;
mod topic;

pub use access::denied;
pub use constraint::Vetted;
pub(crate) use describe::CHECKS;
pub use names::{Reference, listed_schemas};
pub use object::*;
pub use rebuild::{Disparity, Fallout};
pub use relation::*;
pub use sequence::Position;
pub use system::SystemView;
pub use topic::*;

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_types::{Result, SqlError, SqlState, Type};

/// Puts relations in the order of their ids, but each after those of them that it reads. Only one
/// that has been rebuilt can read a younger one.
pub fn inputs_first<'a>(
    relations: impl Iterator<Item = &'a Arc<Relation>>,
) -> Vec<&'a Arc<Relation>> {
    each_after(relations, Relation::inputs)
}

/// The same, with each after those that `earlier` gives for it.
pub(crate) fn each_after<'a>(
    relations: impl Iterator<Item = &'a Arc<Relation>>,
    earlier: impl Fn(&Relation) -> Vec<RelationId>,
) -> Vec<&'a Arc<Relation>> {
    let mut left: BTreeMap<_, _> = relations.map(|relation| (relation.id, relation)).collect();
    let (mut ordered, mut path) = (Vec::new(), Vec::<&Arc<Relation>>::new());
    while let Some(next) = path.pop().or_else(|| left.pop_first().map(|entry| entry.1)) {
        match earlier(next).iter().find_map(|id| left.remove(id)) {
            Some(input) => path.extend([next, input]),
            None => ordered.push(next),
        }
    }
    ordered
}

#[derive(Clone, Debug)]
pub struct Catalog {
    relations: BTreeMap<RelationId, Arc<Relation>>,
    /// By schema.
    names: BTreeMap<RelationId, BTreeMap<String, RelationId>>,
}

impl Default for Catalog {
    fn default() -> Self {
        let mut catalog = Self { relations: BTreeMap::new(), names: BTreeMap::new() };
        object::built_in().for_each(|object| catalog.insert(Arc::new(object)));
        catalog
    }
}

impl Catalog {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Arc<Relation>> {
        self.relations.values()
    }

    pub fn get(&self, id: RelationId) -> Option<&Arc<Relation>> {
        self.relations.get(&id)
    }

    pub fn named(&self, schema: RelationId, name: &str) -> Option<&Arc<Relation>> {
        self.get(*self.names.get(&schema)?.get(name)?)
    }

    /// What `CREATE TYPE` made, in a namespace of its own.
    pub fn alias(&self, name: &str) -> Option<&Arc<Relation>> {
        self.iter().find(|alias| matches!(alias.kind, Kind::Type) && alias.name == name)
    }

    pub fn type_named(&self, name: &str) -> Option<&Type> {
        Some(&self.alias(name)?.columns[0].ty)
    }

    /// Whether a new relation's name is free, and its plan reads its inputs as they are.
    pub fn admit(&self, new: &Relation) -> Result<()> {
        self.check_versions(new)?;
        self.check_reads(new)?;
        match new.kind {
            Kind::Schema if self.schema_named(&new.name).is_some() => Err(SqlError::new(
                SqlState("42P06"),
                format!("schema \"{}\" already exists", new.name),
            )),
            Kind::Type if self.alias(&new.name).is_some() => Err(SqlError::new(
                SqlState("42710"),
                format!("type \"{}\" already exists", new.name),
            )),
            _ if new.is_named() => self.check_name_is_free(new.schema, &new.name),
            _ => Ok(()),
        }
    }

    pub fn check_name_is_free(&self, schema: RelationId, name: &str) -> Result<()> {
        match self.named(schema, name) {
            Some(_) => Err(SqlError::new(
                SqlState::DUPLICATE_TABLE,
                format!("relation \"{name}\" already exists"),
            )),
            None => Ok(()),
        }
    }

    pub fn insert(&mut self, relation: Arc<Relation>) {
        self.forget_name(relation.id);
        if relation.is_named() {
            let names = self.names.entry(relation.schema).or_default();
            names.insert(relation.name.clone(), relation.id);
        }
        self.relations.insert(relation.id, relation);
    }

    pub fn remove(&mut self, id: RelationId) {
        self.forget_name(id);
        self.names.remove(&id);
        self.relations.remove(&id);
    }

    fn forget_name(&mut self, id: RelationId) {
        if let Some(relation) = self.relations.get(&id).filter(|relation| relation.is_named())
            && let Some(names) = self.names.get_mut(&relation.schema)
        {
            names.remove(&relation.name);
        }
    }

    pub fn indexes(&self, on: RelationId) -> impl Iterator<Item = (&Arc<Relation>, &Index)> {
        let later = self.relations.range(on..).map(|entry| entry.1);
        later
            .filter_map(|relation| Some((relation, relation.index()?)))
            .filter(move |index| index.1.on == on)
    }

    /// Whatever depends on `ids`, directly or not, each with one relation that it needs.
    pub(crate) fn dependents(&self, ids: &[RelationId]) -> Vec<(&Arc<Relation>, &Arc<Relation>)> {
        let (mut found, mut reached) = (Vec::new(), ids.to_vec());
        for next in 0.. {
            let Some(needed) = reached.get(next).and_then(|&id| self.get(id)) else { break };
            for relation in self.iter().filter(|relation| relation.needs.contains(&needed.id)) {
                if !reached.contains(&relation.id) {
                    reached.push(relation.id);
                    found.push((relation, needed));
                }
            }
        }
        found
    }

    pub fn check_is_current(&self, old: &Arc<Relation>) -> Result<()> {
        if self.get(old.id).is_none_or(|current| current.revision != old.revision) {
            let message = format!("{} \"{}\" has just been changed", old.noun(), old.label());
            return Err(SqlError::new(SqlState::SERIALIZATION_FAILURE, message)
                .with_hint("Run the statement again."));
        }
        Ok(())
    }

    /// Whether `view` may take the place of `old`. Only a plain view can change what it needs.
    fn check_replacement(&self, old: &Arc<Relation>, view: &Relation) -> Result<()> {
        self.check_is_current(old)?;
        self.check_versions(view)?;
        // One whose types change is only following what it reads, with the same text.
        if !matches!(view.kind, Kind::View(_)) || view.differs_from(&old.columns) {
            return Ok(());
        }
        let dependents = self.dependents(&[old.id]);
        let (name, mut dependents) = (&view.name, dependents.iter().map(|dependent| dependent.0));
        if view.needs.contains(&old.id)
            || dependents.clone().any(|other| view.needs.contains(&other.id))
        {
            return Err(SqlError::new(
                SqlState("42P17"),
                format!("view \"{name}\" would read itself"),
            ));
        }
        match dependents.find(|other| other.plan().is_some()) {
            Some(other) => Err(SqlError::new(
                SqlState::DEPENDENT_OBJECTS_STILL_EXIST,
                format!(
                    "cannot replace view {name}, as {} {} is computed from it",
                    other.noun(),
                    other.name
                ),
            )
            .with_hint("Drop that first.")),
            None => Ok(()),
        }
    }

    /// What dropping `ids` removes, readers first. Without `cascade`, only what is incidental may
    /// go with them.
    pub fn to_drop(&self, ids: &[RelationId], cascade: bool) -> Result<Vec<Arc<Relation>>> {
        let mut reasons = self.dependents(ids);
        let is_doomed = |id| ids.contains(&id) || reasons.iter().any(|reason| reason.0.id == id);
        let doomed = inputs_first(self.iter().filter(|relation| is_doomed(relation.id)));
        let goes_with_its_target = |query: &Query| matches!(query.purpose, Purpose::Makes(target) if ids.contains(&target));
        reasons.retain(|reason| {
            !reason.0.is_incidental() && !reason.0.query().is_some_and(goes_with_its_target)
        });
        if let Some((_, first)) = reasons.first().filter(|_| !cascade) {
            let name = |relation: &Relation| format!("{} {}", relation.noun(), relation.label());
            let reasons: Vec<_> = reasons
                .iter()
                .map(|(a, b)| format!("{} depends on {}", name(a), name(b)))
                .collect();
            let message = format!("cannot drop {} because other objects depend on it", name(first));
            return Err(SqlError::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message)
                .with_detail(reasons.join("\n"))
                .with_hint("Use DROP ... CASCADE to drop the dependent objects too."));
        }

        Ok(doomed.into_iter().rev().cloned().collect())
    }
}
