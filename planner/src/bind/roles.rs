//! Binds the statements about roles to what they change in the catalog.
//!
//! `CREATEROLE` reaches only the roles that its holder has made, and only while those are members
//! of nothing beyond the holder's own reach. So it is no way to another role's privileges.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use weir_types::{Result, SqlError, SqlState};

use super::Binder;
use crate::catalog::{Kind, Relation, RelationId, Role};
use crate::parse::{Access, Password, RoleName, RoleOptions};

/// Makes the verifier to store for a password.
pub type Encrypt = fn(&str) -> Result<String>;

/// What a statement about roles or privileges does, in the order of these fields.
#[derive(Default)]
pub struct AccessChange {
    /// Each as it is, and as it is to be.
    pub amended: BTreeMap<RelationId, (Arc<Relation>, Relation)>,
    pub created: Option<Relation>,
    pub dropped: Vec<RelationId>,
    pub notices: Vec<String>,
}

impl AccessChange {
    pub(super) fn amend(&mut self, old: &Arc<Relation>) -> &mut Relation {
        &mut self.amended.entry(old.id).or_insert_with(|| (old.clone(), Relation::clone(old))).1
    }

    fn amend_role(&mut self, old: &Arc<Relation>, change: impl FnOnce(&mut Role)) {
        if let Kind::Role(role) = &mut self.amend(old).kind {
            change(role);
        }
    }
}

fn refusal(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::INSUFFICIENT_PRIVILEGE, message)
}

fn founder_stays() -> SqlError {
    let message = "role \"weir\" is required by the database system";
    SqlError::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message)
        .with_hint("It keeps its name, LOGIN and SUPERUSER. Give it a password that few know.")
}

impl Binder<'_> {
    pub fn change_access(&self, statement: &Access, encrypt: Encrypt) -> Result<AccessChange> {
        let mut change = AccessChange::default();
        match statement {
            Access::CreateRole { name, options } => {
                self.create_role(name, options, encrypt, &mut change)?
            }
            Access::AlterRole { role, options } => {
                self.alter_role(self.named_role(role)?, options, encrypt, &mut change)?
            }
            Access::RenameRole { role, to } => {
                let role = self.named_role(role)?;
                self.check_dispensable(role, "renamed")?;
                self.check_role_name(to)?;
                change.amend(role).name.clone_from(to);
            }
            Access::DropRoles { roles, if_exists } => {
                for name in roles {
                    match self.named_role(name) {
                        Err(error) if *if_exists => {
                            change.notices.push(format!("{error}, skipping"))
                        }
                        role => self.drop_role(role?, &mut change)?,
                    }
                }
            }
            Access::Membership { grant, groups, members } => {
                for (group, member) in groups.iter().cartesian_product(members) {
                    let (group, member) = (self.named_role(group)?, self.named_role(member)?);
                    self.change_membership(*grant, group, member, &mut change)?;
                }
            }
            Access::Privileges { grant, privileges, on, grantees } => {
                self.change_grants(*grant, privileges, on, grantees, &mut change)?
            }
            Access::Owner { noun, if_exists, name, to } => match self.owned(noun, name) {
                Err(error) if *if_exists && error.code == SqlState::UNDEFINED_TABLE => {
                    change.notices.push(format!("{error}, skipping"))
                }
                object => self.change_owner(&object?, self.named_role(to)?.id, &mut change)?,
            },
        }
        Ok(change)
    }

    pub(super) fn named_role(&self, name: &RoleName) -> Result<&Arc<Relation>> {
        let name = match name {
            RoleName::Named(name) => name.as_str(),
            RoleName::CurrentUser => self.acting_name(),
            RoleName::SessionUser => self.session.user(),
        };
        self.existing_role(name)
    }

    fn check_role_name(&self, name: &str) -> Result<()> {
        if matches!(name, "" | "public" | "none") || name.starts_with("pg_") {
            let message = format!("role name \"{name}\" is reserved");
            return Err(SqlError::new(SqlState("42939"), message));
        }
        match self.catalog.role_named(name) {
            Some(_) => {
                Err(SqlError::new(SqlState("42710"), format!("role \"{name}\" already exists")))
            }
            None => Ok(()),
        }
    }

    fn creates_roles(&self) -> bool {
        self.catalog.role(self.acting()).is_some_and(|own| own.superuser || own.creates_roles)
    }

    fn check_administers(&self, role: &Relation) -> Result<()> {
        let (catalog, own) = (self.catalog, self.acting());
        let is_out_of_reach = |other: &Arc<Relation>| {
            matches!(other.kind, Kind::Role(_))
                && catalog.is_member(role.id, other.id)
                && (catalog.is_superuser(other.id)
                    || other.owner != own && !catalog.is_member(own, other.id))
        };
        let is_its_own = self.creates_roles() && role.owner == own;
        if catalog.is_superuser(own) || is_its_own && !catalog.iter().any(is_out_of_reach) {
            return Ok(());
        }
        Err(refusal(format!("permission denied for role \"{}\"", role.name)).with_detail(
            "It takes a superuser, or its creator with CREATEROLE and all of its memberships.",
        ))
    }

    fn check_dispensable(&self, role: &Relation, fate: &str) -> Result<()> {
        self.check_administers(role)?;
        if role.id == self.acting() || role.name == self.session.user() {
            return Err(SqlError::new(SqlState("55006"), format!("current user cannot be {fate}")));
        }
        if role.id == RelationId::FOUNDER { Err(founder_stays()) } else { Ok(()) }
    }

    fn altered_role(
        &self,
        old: &Role,
        options: &RoleOptions,
        encrypt: Encrypt,
        change: &mut AccessChange,
    ) -> Result<Role> {
        if options.superuser == Some(true) {
            self.catalog.check_superuser(self.acting(), "create superusers")?;
        }
        let verifier = match &options.password {
            None => old.verifier.clone(),
            Some(Password(Some(password))) if password.is_empty() => {
                let message = "empty string is not a valid password, clearing password";
                change.notices.push(message.to_owned());
                None
            }
            Some(Password(password)) => password.as_deref().map(encrypt).transpose()?,
        };
        Ok(Role {
            superuser: options.superuser.unwrap_or(old.superuser),
            login: options.login.unwrap_or(old.login),
            creates_roles: options.creates_roles.unwrap_or(old.creates_roles),
            connection_limit: options.connection_limit.unwrap_or(old.connection_limit),
            verifier,
            member_of: old.member_of.clone(),
        })
    }

    fn create_role(
        &self,
        name: &str,
        options: &RoleOptions,
        encrypt: Encrypt,
        change: &mut AccessChange,
    ) -> Result<()> {
        if !self.creates_roles() {
            return Err(refusal("permission denied to create role"));
        }
        self.check_role_name(name)?;
        let mut role = self.altered_role(&Role::default(), options, encrypt, change)?;
        for group in options.groups.iter().flatten() {
            let group = self.named_role(group)?;
            self.check_administers(group)?;
            if !role.member_of.contains(&group.id) {
                role.member_of.push(group.id);
            }
        }
        // It keeps no SQL, which would hold the password.
        let role = Relation::new(name.to_owned(), Vec::new(), Kind::Role(role), String::new());
        change.created = Some(Relation { owner: self.acting(), ..role });
        Ok(())
    }

    fn alter_role(
        &self,
        role: &Arc<Relation>,
        options: &RoleOptions,
        encrypt: Encrypt,
        change: &mut AccessChange,
    ) -> Result<()> {
        let RoleOptions { login, superuser, creates_roles, connection_limit, .. } = options;
        let only_password = [login, superuser, creates_roles].iter().all(|flag| flag.is_none())
            && connection_limit.is_none();
        if !only_password || role.id != self.acting() {
            self.check_administers(role)?;
        }
        if role.id == RelationId::FOUNDER && [*login, *superuser].contains(&Some(false)) {
            return Err(founder_stays());
        }
        let old = self.catalog.role(role.id).cloned().unwrap_or_default();
        let new = self.altered_role(&old, options, encrypt, change)?;
        change.amend_role(role, |role| *role = new);
        Ok(())
    }

    fn drop_role(&self, role: &Relation, change: &mut AccessChange) -> Result<()> {
        self.check_dispensable(role, "dropped")?;
        let mut reasons = Vec::new();
        for object in self.catalog.iter().filter(|object| !object.temporary) {
            let title = match object.id {
                RelationId::FOUNDER => "database weir".to_owned(),
                _ => format!("{} {}", object.noun(), object.label()),
            };
            if object.grants.iter().any(|grant| grant.grantee == Some(role.id)) {
                reasons.push(format!("privileges for {title}"));
            }
            match &object.kind {
                Kind::Role(other) => {
                    if other.member_of.contains(&role.id) {
                        change.amend_role(object, |it| it.member_of.retain(|&id| id != role.id));
                    }
                    if object.owner == role.id {
                        change.amend(object).owner = RelationId::FOUNDER;
                    }
                }
                _ if object.owner == role.id => reasons.push(format!("owner of {title}")),
                _ => {}
            }
        }
        if !reasons.is_empty() {
            let name = &role.name;
            let message =
                format!("role \"{name}\" cannot be dropped because some objects depend on it");
            return Err(SqlError::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message)
                .with_detail(reasons.join("\n")));
        }
        change.dropped.push(role.id);
        Ok(())
    }

    fn change_membership(
        &self,
        grant: bool,
        group: &Relation,
        member: &Arc<Relation>,
        change: &mut AccessChange,
    ) -> Result<()> {
        self.check_administers(group)?;
        let (outer, inner) = (&group.name, &member.name);
        if grant && self.catalog.is_member(group.id, member.id) {
            let message = format!("role \"{outer}\" is a member of role \"{inner}\"");
            return Err(SqlError::new(SqlState("0LP01"), message));
        }
        if self.catalog.role(member.id).is_some_and(|it| it.member_of.contains(&group.id)) == grant
        {
            let is = if grant { "is already" } else { "is not" };
            change.notices.push(format!("role \"{inner}\" {is} a member of role \"{outer}\""));
            return Ok(());
        }
        change.amend_role(member, |member| {
            member.member_of.retain(|&id| id != group.id);
            member.member_of.extend(grant.then_some(group.id));
        });
        Ok(())
    }
}
