//! Who may do what.

use std::sync::Arc;

use weir_types::{Result, SqlError, SqlState};

use super::{Catalog, Kind, Privilege, Relation, RelationId, Role};

fn refusal(message: String) -> SqlError {
    SqlError::new(SqlState::INSUFFICIENT_PRIVILEGE, message)
}

pub fn denied(object: &Relation) -> SqlError {
    let noun = if object.id == RelationId::FOUNDER { "database" } else { object.noun() };
    refusal(format!("permission denied for {noun} {}", object.label()))
}

impl Catalog {
    pub fn role(&self, id: RelationId) -> Option<&Role> {
        match &self.get(id)?.kind {
            Kind::Role(role) => Some(role),
            _ => None,
        }
    }

    pub fn role_named(&self, name: &str) -> Option<&Arc<Relation>> {
        self.iter().find(|role| matches!(role.kind, Kind::Role(_)) && role.name == name)
    }

    pub fn schema_named(&self, name: &str) -> Option<&Arc<Relation>> {
        self.iter().find(|schema| matches!(schema.kind, Kind::Schema) && schema.name == name)
    }

    pub fn is_superuser(&self, role: RelationId) -> bool {
        self.role(role).is_some_and(|role| role.superuser)
    }

    /// Whether `role` is `other` or a member of it, directly or not.
    pub fn is_member(&self, role: RelationId, other: RelationId) -> bool {
        let (mut reached, mut next) = (vec![role], 0);
        while let Some(&member) = reached.get(next) {
            for group in self.role(member).into_iter().flat_map(|role| &role.member_of) {
                reached.extend(Some(group).filter(|group| !reached.contains(group)));
            }
            next += 1;
        }
        reached.contains(&other)
    }

    pub fn owns(&self, role: RelationId, object: &Relation) -> bool {
        self.is_superuser(role) || self.is_member(role, object.owner)
    }

    pub fn allows(&self, role: RelationId, privilege: Privilege, object: &Relation) -> bool {
        let mut grants = object.grants.iter().filter(|grant| grant.privilege == privilege);
        self.owns(role, object)
            || grants.any(|grant| grant.grantee.is_none_or(|grantee| self.is_member(role, grantee)))
    }

    /// The database is no object of its own: its grants are kept with the founder, who owns it.
    pub fn allows_database(&self, role: RelationId, privilege: Privilege) -> bool {
        self.get(RelationId::FOUNDER).is_some_and(|founder| self.allows(role, privilege, founder))
    }

    /// Whether Weir's own listings and hints show a relation to a role: if it can use it at all.
    pub fn reveals(&self, role: RelationId, relation: &Relation) -> bool {
        let is_granted = || {
            self.check_schema(role, Privilege::Usage, relation.schema).is_ok()
                && relation.grants.iter().any(|grant| self.allows(role, grant.privilege, relation))
        };
        matches!(relation.kind, Kind::Type | Kind::System(_))
            || self.owns(role, relation)
            || is_granted()
    }

    /// A relation's errors quote its input, which its owner may know only through a plain view.
    pub fn reveals_errors(&self, role: RelationId, relation: &Relation) -> bool {
        let mut inputs = relation.inputs().into_iter().filter_map(|id| self.get(id));
        self.owns(role, relation) && inputs.all(|input| self.allows(role, Privilege::Select, input))
    }

    pub fn check_schema(
        &self,
        role: RelationId,
        privilege: Privilege,
        schema: RelationId,
    ) -> Result<()> {
        match self.get(schema) {
            Some(schema) if !self.allows(role, privilege, schema) => Err(denied(schema)),
            _ => Ok(()),
        }
    }

    pub fn check_owner(&self, role: RelationId, object: &Relation) -> Result<()> {
        match self.owns(role, object) {
            true => Ok(()),
            false => Err(refusal(format!("must be owner of {} {}", object.noun(), object.label()))),
        }
    }

    /// A schema's owner may drop what is in it, too.
    pub fn check_may_drop(&self, role: RelationId, object: &Relation) -> Result<()> {
        let schema = self.get(object.schema).filter(|_| object.is_named());
        match schema.is_some_and(|schema| self.owns(role, schema)) {
            true => Ok(()),
            false => self.check_owner(role, object),
        }
    }

    /// Whether `role` may act as `other`.
    pub fn check_member(&self, role: RelationId, other: RelationId) -> Result<()> {
        match self.get(other) {
            Some(_) if self.is_superuser(role) || self.is_member(role, other) => Ok(()),
            Some(other) => Err(refusal(format!("must be member of role \"{}\"", other.name))),
            None => Err(refusal("the role has been dropped".to_owned())),
        }
    }

    pub fn check_superuser(&self, role: RelationId, action: &str) -> Result<()> {
        match self.is_superuser(role) {
            true => Ok(()),
            false => Err(refusal(format!("must be superuser to {action}"))),
        }
    }
}
