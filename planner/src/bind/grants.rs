//! Binds `GRANT`, `REVOKE` and `ALTER … OWNER TO` to what they change in the catalog.

use std::sync::Arc;

use itertools::Itertools;
use weir_types::{Result, SqlError, SqlState};

use super::{AccessChange, Binder};
use crate::catalog::{Grant, Kind, Privilege, Purpose, Relation, RelationId, denied};
use crate::parse::{Name, Objects, RoleName};

/// The privileges that an object can have, by their names.
fn grantable(object: &Relation) -> &'static [(&'static str, Privilege)] {
    use Privilege::{Create, Delete, Insert, Select, Truncate, Update, Usage};
    match object.kind {
        Kind::Table
        | Kind::Stream(_)
        | Kind::TopicTable(_)
        | Kind::MaterializedView(_)
        | Kind::View(_)
        | Kind::Derived(_) => &[
            ("insert", Insert),
            ("select", Select),
            ("update", Update),
            ("delete", Delete),
            ("truncate", Truncate),
        ],
        Kind::Sequence(_) => &[("select", Select), ("update", Update), ("usage", Usage)],
        Kind::Schema => &[("usage", Usage), ("create", Create)],
        // The founder holds the database's grants.
        Kind::Role(_) => &[("connect", Usage), ("create", Create)],
        Kind::Index(_) | Kind::Query(_) | Kind::Type | Kind::System(_) => &[],
    }
}

/// With no names, all that it can have.
fn privileges_on(object: &Relation, names: &[String]) -> Result<Vec<Privilege>> {
    let known = grantable(object);
    if known.is_empty() {
        let message = format!("{} \"{}\" has no privileges to grant", object.noun(), object.name);
        return Err(SqlError::new(SqlState::WRONG_OBJECT_TYPE, message));
    }
    if names.is_empty() {
        return Ok(known.iter().map(|entry| entry.1).collect());
    }
    let named = |name: &String| {
        known.iter().find(|entry| entry.0 == name.as_str()).map(|entry| entry.1).ok_or_else(|| {
            let noun = if object.id == RelationId::FOUNDER { "database" } else { object.noun() };
            let message = format!("invalid privilege type {} for {noun}", name.to_uppercase());
            let known = known.iter().map(|entry| entry.0.to_uppercase()).join(", ");
            SqlError::new(SqlState("0LP01"), message).with_hint(format!("It can have {known}."))
        })
    };
    names.iter().map(named).collect()
}

/// The relation that this one is a part of, and has the owner of.
fn whole_of(part: &Relation) -> Option<RelationId> {
    match &part.kind {
        Kind::Index(index) => Some(index.on),
        Kind::Sequence(sequence) => sequence.owned_by.map(|column| column.0),
        Kind::Query(query) if let Purpose::Makes(made) = query.purpose => Some(made),
        _ => None,
    }
}

impl Binder<'_> {
    fn granted_objects(&self, on: &Objects) -> Result<Vec<Arc<Relation>>> {
        match on {
            Objects::Relations(names) => names.iter().map(|name| self.relation(name)).collect(),
            Objects::Sequences(names) => {
                names.iter().map(|name| self.owned("sequence", name)).collect()
            }
            Objects::Schemas(names) => {
                names.iter().map(|name| self.existing_schema(name)).collect()
            }
            Objects::TablesIn(names) | Objects::SequencesIn(names) => {
                let schemas = names.iter().map(|name| Ok(self.existing_schema(name)?.id));
                let schemas = schemas.collect::<Result<Vec<_>>>()?;
                let is_meant = |it: &&Arc<Relation>| {
                    it.is_named()
                        && schemas.contains(&it.schema)
                        && !grantable(it).is_empty()
                        && matches!(it.kind, Kind::Sequence(_))
                            == matches!(on, Objects::SequencesIn(_))
                };
                Ok(self.catalog.iter().filter(is_meant).cloned().collect())
            }
            Objects::Databases(names) => match names.iter().find(|name| *name != "weir") {
                Some(name) => Err(SqlError::new(
                    SqlState::INVALID_CATALOG_NAME,
                    format!("database \"{name}\" does not exist"),
                )),
                None => Ok(self.catalog.get(RelationId::FOUNDER).into_iter().cloned().collect()),
            },
        }
    }

    pub(super) fn change_grants(
        &self,
        give: bool,
        privileges: &[String],
        on: &Objects,
        grantees: &[RoleName],
        change: &mut AccessChange,
    ) -> Result<()> {
        let grantee = |name: &RoleName| match name {
            RoleName::Named(name) if name == "public" => Ok(None),
            _ => self.named_role(name).map(|role| Some(role.id)),
        };
        let grantees = grantees.iter().map(grantee).collect::<Result<Vec<_>>>()?;
        for object in self.granted_objects(on)? {
            let privileges = privileges_on(&object, privileges)?;
            if !self.catalog.owns(self.acting(), &object) {
                return Err(denied(&object).with_detail("Only its owner grants and revokes."));
            }
            let grants = &mut change.amend(&object).grants;
            for (&grantee, &privilege) in grantees.iter().cartesian_product(&privileges) {
                let grant = Grant { grantee, privilege };
                grants.retain(|other| *other != grant);
                // An owner has every privilege as it is.
                grants.extend((give && grantee != Some(object.owner)).then_some(grant));
            }
            grants.sort();
        }
        Ok(())
    }

    /// The object of a name, if it is what `noun` says. As in PostgreSQL, any relation is a table.
    pub(super) fn owned(&self, noun: &str, name: &Name) -> Result<Arc<Relation>> {
        if noun == "schema" {
            return self.existing_schema(&name.to_string());
        }
        if noun == "type" {
            return self.catalog.alias(name.last()).cloned().ok_or_else(|| {
                SqlError::new(SqlState::UNDEFINED_OBJECT, format!("type \"{name}\" does not exist"))
            });
        }
        let relation = self.relation(name)?;
        if [relation.noun(), "table"].contains(&noun)
            || noun == "source" && relation.topic().is_some()
        {
            return Ok(relation);
        }
        let article = if noun == "index" { "an" } else { "a" };
        let message = format!("\"{name}\" is not {article} {noun}");
        Err(name.blame(SqlError::new(SqlState::WRONG_OBJECT_TYPE, message)))
    }

    pub(super) fn change_owner(
        &self,
        object: &Arc<Relation>,
        owner: RelationId,
        change: &mut AccessChange,
    ) -> Result<()> {
        let (catalog, role) = (self.catalog, self.acting());
        self.check_owner(object)?;
        if object.owner == owner {
            return Ok(());
        }
        if matches!(object.kind, Kind::System(_)) {
            return Err(denied(object));
        }
        if let Some(whole) = whole_of(object).and_then(|id| catalog.get(id)) {
            let message = format!("cannot change owner of {} \"{}\"", object.noun(), object.name);
            return Err(SqlError::new(SqlState::FEATURE_NOT_SUPPORTED, message)
                .with_hint(format!("It has the owner of {} \"{}\".", whole.noun(), whole.name)));
        }
        // A view reads with its owner's privileges, so nothing can be given to a stranger.
        catalog.check_member(role, owner)?;
        if !catalog.is_superuser(role) && !matches!(object.kind, Kind::Schema) {
            catalog.check_schema(owner, Privilege::Create, object.schema)?;
        }
        let parts = catalog.iter().filter(|part| whole_of(part) == Some(object.id));
        for old in parts.chain([object]) {
            let new = change.amend(old);
            new.owner = owner;
            new.grants.retain(|grant| grant.grantee != Some(owner));
        }
        Ok(())
    }
}
