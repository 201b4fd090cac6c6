//! Privileges, as access control lists and in `information_schema`, by PostgreSQL's letters.

use itertools::Itertools;

use super::Reader;
use super::rows::{Rows, row};
use crate::catalog::{Grant, Kind, Privilege, Relation, RelationId};

/// In the order that a list has them. Two are an owner's only, as Weir has no use for them.
const PRIVILEGES: [(char, &str, Option<Privilege>); 9] = [
    ('a', "INSERT", Some(Privilege::Insert)),
    ('r', "SELECT", Some(Privilege::Select)),
    ('w', "UPDATE", Some(Privilege::Update)),
    ('d', "DELETE", Some(Privilege::Delete)),
    ('D', "TRUNCATE", Some(Privilege::Truncate)),
    ('x', "REFERENCES", None),
    ('t', "TRIGGER", None),
    ('U', "USAGE", Some(Privilege::Usage)),
    ('C', "CREATE", Some(Privilege::Create)),
];

/// Each role that has privileges on an object, the owner first, with their letters. `None` is all.
fn holders(object: &Relation) -> impl Iterator<Item = (Option<RelationId>, String)> {
    let owner = Some(object.owner);
    let all = match object.kind {
        Kind::Schema | Kind::Role(_) => "UC",
        Kind::Sequence(_) => "rwU",
        _ => "arwdDxt",
    };
    let granted = move |grantee: Option<RelationId>| {
        let has = |privilege| object.grants.contains(&Grant { grantee, privilege });
        let held = PRIVILEGES.iter().filter(|entry| entry.2.is_some_and(has));
        (grantee, held.map(|entry| entry.0).collect::<String>())
    };
    let others = object.grants.iter().map(|grant| grant.grantee).unique();
    std::iter::once((owner, all.to_owned()))
        .chain(others.filter(move |it| *it != owner).map(granted))
}

/// One privilege of one role.
struct Held<'a> {
    object: &'a Relation,
    grantee: &'a str,
    privilege: &'static str,
    grantable: bool,
}

impl Reader<'_> {
    pub(super) fn owns(&self, object: &Relation) -> bool {
        self.catalog.owns(self.role, object)
    }

    /// Whether the reader has any of the privileges with these letters.
    pub(super) fn holds(&self, object: &Relation, letters: &str) -> bool {
        let named = PRIVILEGES.iter().filter(|entry| letters.contains(entry.0));
        named.filter_map(|entry| entry.2).any(|it| self.catalog.allows(self.role, it, object))
    }

    /// `None` if only the owner has privileges.
    pub(super) fn acl(&self, object: &Relation) -> Option<Vec<String>> {
        let spelled = |role: RelationId| match self.name(role) {
            name if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => name.to_owned(),
            name => format!("\"{}\"", name.replace('"', "\"\"")),
        };
        let item = |(grantee, letters): (Option<RelationId>, String)| {
            let grantee = grantee.map(spelled).unwrap_or_default();
            format!("{grantee}={letters}/{}", spelled(object.owner))
        };
        (!object.grants.is_empty()).then(|| holders(object).map(item).collect())
    }

    /// The database's grants are kept with the founder, where `USAGE` stands for `CONNECT`.
    pub(super) fn database_acl(&self) -> Option<Vec<String>> {
        let items = self.acl(self.catalog.get(RelationId::FOUNDER)?)?;
        let respell = |item: &String| item.replace("=UC/", "=Cc/").replace("=U/", "=c/");
        Some(items.iter().map(respell).collect())
    }

    /// What the reader's roles have given or been given, of these privileges on these kinds of
    /// relation. With `public`, also what all roles have.
    fn held(&self, kinds: &'static str, letters: &str, public: bool) -> Vec<Held<'_>> {
        let mut found = Vec::new();
        for (object, _) in self.classes(kinds) {
            for (grantee, has) in holders(object) {
                if !self.owns(object) && !grantee.map_or(public, |role| self.is_enabled(role)) {
                    continue;
                }
                let grantable = grantee.is_some_and(|role| self.catalog.owns(role, object));
                let grantee = grantee.map_or("PUBLIC", |role| self.name(role));
                let listed =
                    PRIVILEGES.iter().filter(|it| has.contains(it.0) && letters.contains(it.0));
                found.extend(listed.map(|it| Held { object, grantee, privilege: it.1, grantable }));
            }
        }
        found
    }

    pub(super) fn table_privileges(&self, rows: &mut Rows, public: bool) {
        for Held { object, grantee, privilege, grantable } in self.held("rmv", "arwdDxt", public) {
            row!(
                rows,
                grantor = self.name(object.owner),
                grantee = grantee,
                table_schema = self.name(object.schema),
                table_name = object.name,
                privilege_type = privilege,
                is_grantable = grantable,
                with_hierarchy = privilege == "SELECT",
            );
        }
    }

    pub(super) fn column_privileges(&self, rows: &mut Rows, public: bool) {
        for Held { object, grantee, privilege, grantable } in self.held("rmv", "arwx", public) {
            for column in object.visible() {
                row!(
                    rows,
                    grantor = self.name(object.owner),
                    grantee = grantee,
                    table_schema = self.name(object.schema),
                    table_name = object.name,
                    column_name = column.name,
                    privilege_type = privilege,
                    is_grantable = grantable,
                );
            }
        }
    }

    pub(super) fn usage_privileges(&self, rows: &mut Rows, public: bool) {
        for Held { object, grantee, grantable, .. } in self.held("S", "U", public) {
            row!(
                rows,
                grantor = self.name(object.owner),
                grantee = grantee,
                object_schema = self.name(object.schema),
                object_name = object.name,
                is_grantable = grantable,
            );
        }
    }
}
