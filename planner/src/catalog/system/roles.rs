//! Roles and their members. No column here tells anything of a password, not even if there is one.

use itertools::Itertools;

use super::Reader;
use super::rows::{Rows, row};
use crate::catalog::{Relation, RelationId, Role};

impl Reader<'_> {
    fn roles(&self) -> impl Iterator<Item = (&Relation, &Role)> {
        self.catalog.iter().filter_map(|object| Some((&**object, self.catalog.role(object.id)?)))
    }

    /// Each member with a role that it is in.
    fn memberships(&self) -> impl Iterator<Item = (RelationId, RelationId)> {
        self.roles()
            .flat_map(|(member, role)| role.member_of.iter().map(move |&group| (member.id, group)))
    }

    /// Whether the reader has a role's privileges.
    pub(super) fn is_enabled(&self, role: RelationId) -> bool {
        self.catalog.is_superuser(self.role) || self.catalog.is_member(self.role, role)
    }

    pub(super) fn pg_roles(&self, rows: &mut Rows) {
        for (object, role) in self.roles() {
            row!(
                rows,
                oid = object.id,
                rolname = object.name,
                rolsuper = role.superuser,
                rolcreaterole = role.creates_roles,
                rolcanlogin = role.login,
                rolconnlimit = role.connection_limit.map_or(-1, i64::from),
            );
        }
    }

    pub(super) fn pg_user(&self, rows: &mut Rows) {
        for (object, role) in self.roles().filter(|role| role.1.login) {
            row!(rows, usename = object.name, usesysid = object.id, usesuper = role.superuser);
        }
    }

    pub(super) fn pg_group(&self, rows: &mut Rows) {
        for (group, _) in self.roles().filter(|role| !role.1.login) {
            let members = self.memberships().filter(|pair| pair.1 == group.id);
            let members = members.map(|pair| pair.0).collect_vec();
            row!(rows, groname = group.name, grosysid = group.id, grolist = members);
        }
    }

    pub(super) fn pg_auth_members(&self, rows: &mut Rows) {
        for (member, group) in self.memberships() {
            row!(rows, roleid = group, member = member);
        }
    }

    pub(super) fn pg_shdescription(&self, rows: &mut Rows) {
        for (object, _) in self.roles() {
            for (_, text) in &object.comments {
                row!(rows, objoid = object.id, description = text);
            }
        }
    }

    pub(super) fn enabled_roles(&self, rows: &mut Rows) {
        for (object, _) in self.roles().filter(|role| self.is_enabled(role.0.id)) {
            row!(rows, role_name = object.name);
        }
    }

    pub(super) fn applicable_roles(&self, rows: &mut Rows) {
        for (member, group) in self.memberships().filter(|pair| self.is_enabled(pair.0)) {
            row!(rows, grantee = self.name(member), role_name = self.name(group));
        }
    }
}
