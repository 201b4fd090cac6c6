//! Who may do what.

use std::sync::Arc;

use super::{Catalog, Kind, Privilege, Relation, RelationId, Role};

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
}
