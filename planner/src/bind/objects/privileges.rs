//! `has_table_privilege` and its like: whether a role has any of a list of privileges.
//!
//! Each takes perhaps a role, then the object, then the list. Roles and objects are names or oids.

use itertools::Itertools;
use weir_types::Type::{Bool, Int2, Oid, Text};
use weir_types::{Datum, Reg, Result, SqlError, SqlState, Type};

use super::describe::{class_oid, column_named, position};
use super::names::{Objects, missing};
use super::{Body, Declared, oid};
use crate::catalog::system::proc_name;
use crate::catalog::{Kind, Privilege, Relation, RelationId};
use crate::functions;

const OF_COLUMNS: [&str; 4] = ["select", "insert", "update", "references"];
const OF_TABLES: [&str; 7] =
    ["select", "insert", "update", "references", "delete", "truncate", "trigger"];

static FUNCTIONS: &[(&str, Body)] = &[
    ("has_table_privilege", |objects, args| on_table(objects, args, &OF_TABLES)),
    ("has_any_column_privilege", |objects, args| on_table(objects, args, &OF_COLUMNS)),
    ("has_column_privilege", on_column),
    ("has_sequence_privilege", on_sequence),
    ("has_schema_privilege", on_schema),
    ("has_database_privilege", on_database),
    ("has_function_privilege", on_function),
    ("pg_has_role", on_role),
];

pub fn function(name: &str) -> Option<Declared> {
    let &(name, body) = FUNCTIONS.iter().find(|function| function.0 == name)?;
    let mut choices: Vec<Vec<Type>> = vec![vec![Text, Oid], vec![Text, Oid]];
    choices.extend((name == "has_column_privilege").then(|| vec![Text, Int2]));
    choices.push(vec![Text]);
    let overloads = [&choices[..], &choices[1..]]
        .into_iter()
        .flat_map(|choices| choices.iter().cloned().multi_cartesian_product());
    Some((name, overloads.collect(), Bool, body))
}

struct Question<'a> {
    objects: &'a Objects,
    role: RelationId,
    /// The arguments that give the object.
    about: &'a [Datum],
    /// Each in lower case, with whether the role must be able to pass it on.
    privileges: Vec<(String, bool)>,
}

impl<'a> Question<'a> {
    /// `width` arguments give the object, and `known` are the privileges that it can have.
    fn new(objects: &'a Objects, args: &'a [Datum], width: usize, known: &[&str]) -> Result<Self> {
        let (role, rest) = args.split_at(args.len() - width - 1);
        // An id that is no role's has only what is granted to all.
        let role = match role.first() {
            None => objects.role,
            Some(Datum::Text(name)) if name == "public" => RelationId::NEW,
            Some(Datum::Text(name)) => objects.role_named(name)?.id,
            Some(number) => objects.role(oid(number)).map_or(RelationId::NEW, |role| role.id),
        };
        let privilege = |written: &str| {
            let words = written.trim().to_ascii_lowercase();
            let passed_on = words.strip_suffix(" with grant option");
            let passed_on = passed_on.or(words.strip_suffix(" with admin option"));
            match passed_on.unwrap_or(&words) {
                name if known.contains(&name) => Ok((name.to_owned(), passed_on.is_some())),
                _ => Err(SqlError::invalid_parameter(format!(
                    "unrecognized privilege type: \"{}\"",
                    written.trim()
                ))),
            }
        };
        let list = rest[width].as_text().unwrap_or_default();
        let privileges = list.split(',').map(privilege).collect::<Result<_>>()?;
        Ok(Self { objects, role, about: &rest[..width], privileges })
    }

    /// `holds` tells whether the role has a privilege. `controls` that it can pass on any.
    fn answer(&self, controls: bool, holds: impl Fn(&str) -> bool) -> Datum {
        let mut asked = self.privileges.iter();
        (controls || asked.any(|(name, passed_on)| !passed_on && holds(name))).into()
    }

    fn is_superuser(&self) -> bool {
        self.objects.catalog.is_superuser(self.role)
    }

    /// For an object that has an owner and grants.
    fn by_grants(&self, object: Option<&Relation>) -> Datum {
        let Some(object) = object else { return Datum::Null };
        let catalog = &self.objects.catalog;
        self.answer(catalog.owns(self.role, object), |name| {
            let privilege = match name {
                "select" => Privilege::Select,
                "insert" => Privilege::Insert,
                "update" => Privilege::Update,
                "delete" => Privilege::Delete,
                "truncate" => Privilege::Truncate,
                "usage" => Privilege::Usage,
                "create" => Privilege::Create,
                _ => return false,
            };
            catalog.allows(self.role, privilege, object)
        })
    }
}

fn on_table(objects: &Objects, args: &[Datum], known: &[&str]) -> Result<Datum> {
    let question = Question::new(objects, args, 1, known)?;
    let oid = class_oid(objects, &question.about[0])?;
    let table = objects.relation(oid).or_else(|| Some(objects.catalog.indexing(oid)?.table));
    Ok(question.by_grants(table.as_deref()))
}

/// Privileges are granted on whole tables.
fn on_column(objects: &Objects, args: &[Datum]) -> Result<Datum> {
    let question = Question::new(objects, args, 2, &OF_COLUMNS)?;
    let Some(table) = objects.relation(class_oid(objects, &question.about[0])?) else {
        return Ok(Datum::Null);
    };
    let column = match &question.about[1] {
        Datum::Text(name) => Some(column_named(&table, name)?),
        number => position(number).filter(|&at| at < table.visible().len()),
    };
    Ok(question.by_grants(column.map(|_| &*table)))
}

fn on_sequence(objects: &Objects, args: &[Datum]) -> Result<Datum> {
    let question = Question::new(objects, args, 1, &["usage", "select", "update"])?;
    match objects.relation(class_oid(objects, &question.about[0])?) {
        Some(other) if !matches!(other.kind, Kind::Sequence(_)) => {
            let message = format!("\"{}\" is not a sequence", other.name);
            Err(SqlError::new(SqlState::WRONG_OBJECT_TYPE, message))
        }
        sequence => Ok(question.by_grants(sequence.as_deref())),
    }
}

fn on_schema(objects: &Objects, args: &[Datum]) -> Result<Datum> {
    let question = Question::new(objects, args, 1, &["usage", "create"])?;
    let schema = match &question.about[0] {
        Datum::Text(name) => Some(objects.schema_named(name)?.clone()),
        number => objects.schema(oid(number)),
    };
    Ok(question.by_grants(schema.as_deref()))
}

fn on_database(objects: &Objects, args: &[Datum]) -> Result<Datum> {
    let question = Question::new(objects, args, 1, &["connect", "create", "temporary", "temp"])?;
    match question.about[0].as_text() {
        Some("weir") | None => Ok(question.answer(question.is_superuser(), |it| match it {
            "connect" => objects.catalog.allows_database(question.role, Privilege::Usage),
            other => {
                other == "create"
                    && objects.catalog.allows_database(question.role, Privilege::Create)
            }
        })),
        Some(other) => Err(missing(SqlState::INVALID_CATALOG_NAME, "database", other)),
    }
}

/// Anyone may call any function. Its name comes with its arguments' types.
fn on_function(objects: &Objects, args: &[Datum]) -> Result<Datum> {
    let question = Question::new(objects, args, 1, &["execute"])?;
    match &question.about[0] {
        Datum::Text(signature) => {
            let name = signature.split('(').next().unwrap_or_default().trim();
            if functions::overloads(name.trim_start_matches("pg_catalog.")).next().is_none() {
                objects.find(Reg::Proc, name)?;
            }
        }
        number if proc_name(oid(number)).is_none() => return Ok(Datum::Null),
        _ => {}
    }
    Ok(question.answer(question.is_superuser(), |_| true))
}

fn on_role(objects: &Objects, args: &[Datum]) -> Result<Datum> {
    let question = Question::new(objects, args, 1, &["member", "usage"])?;
    let group = match &question.about[0] {
        Datum::Text(name) => Some(objects.role_named(name)?.id),
        number => objects.role(oid(number)).map(|role| role.id),
    };
    let is_member = group.is_some_and(|group| objects.catalog.is_member(question.role, group));
    Ok(question.answer(question.is_superuser(), |_| is_member))
}
