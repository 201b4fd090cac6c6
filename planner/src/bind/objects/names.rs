//! Turns the names of objects into oids and back, as casts to and from `regclass` and its like do.

use std::sync::Arc;

use weir_types::{Datum, Reg, Result, SqlError, SqlState, Type, Zone, text};

use crate::bind::types;
use crate::catalog::system::{proc_name, proc_oid};
use crate::catalog::{Catalog, Kind, Relation, RelationId, SystemView};
use crate::functions::{identifier, split_name};
use crate::parse::parse_type;

/// The catalog as one statement sees it.
pub struct Objects {
    pub catalog: Arc<Catalog>,
    /// With `pg_catalog`.
    pub path: Vec<RelationId>,
    pub role: RelationId,
}

pub fn missing(code: SqlState, noun: &str, name: &str) -> SqlError {
    SqlError::new(code, format!("{noun} \"{name}\" does not exist"))
}

fn invalid_name() -> SqlError {
    SqlError::new(SqlState("42602"), "invalid name syntax")
}

fn parts(written: &str) -> Result<Vec<String>> {
    let split = split_name(written, |c| c != '.' && !c.is_ascii_whitespace());
    split.filter(|split| split.1.is_empty()).map(|split| split.0).ok_or_else(invalid_name)
}

fn only_part(written: &str) -> Result<String> {
    let [name] = <[String; 1]>::try_from(parts(written)?).map_err(|_| invalid_name())?;
    Ok(name)
}

impl Objects {
    /// The relation that has this oid, if it is in `pg_class`.
    pub fn relation(&self, oid: u32) -> Option<Arc<Relation>> {
        self.catalog.by_oid(oid).filter(|found| found.is_named() && found.query().is_none())
    }

    /// The schema and name of what has this oid in `pg_class`.
    pub fn class(&self, oid: u32) -> Option<(RelationId, String)> {
        match self.relation(oid) {
            Some(relation) => Some((relation.schema, relation.name.clone())),
            None => self.catalog.indexing(oid).map(|index| (index.table.schema, index.name)),
        }
    }

    fn class_in(&self, schema: RelationId, name: &str) -> Option<u32> {
        if let Some(relation) = self.catalog.named(schema, name) {
            return relation.query().is_none().then(|| relation.id.oid());
        }
        let system = SystemView::named(schema, name).map(|view| view.id.oid());
        if system.is_some() || schema == RelationId::PG_CATALOG {
            return system;
        }
        let mut tables = self.catalog.iter().filter(|table| table.schema == schema);
        let keyed = tables.find(|table| table.primary_key().is_some_and(|key| key.0 == name));
        keyed.map(|table| table.id.oid() + 1)
    }

    /// Whether a bare name reaches the relation that has it in this schema.
    pub fn reaches(&self, schema: RelationId, name: &str) -> bool {
        let mut earlier = self.path.iter().take_while(|&&other| other != schema);
        self.path.contains(&schema) && earlier.all(|&other| self.class_in(other, name).is_none())
    }

    /// A relation's name, after its schema's if it needs that.
    pub fn shortest(&self, schema: RelationId, name: &str) -> String {
        match self.reaches(schema, name) {
            true => identifier(name),
            false => self.catalog.in_schema(schema, name),
        }
    }

    pub fn schema_named(&self, name: &str) -> Result<&Arc<Relation>> {
        let schema = self.catalog.schema_named(name);
        schema.ok_or_else(|| missing(SqlState::INVALID_SCHEMA_NAME, "schema", name))
    }

    pub fn role_named(&self, name: &str) -> Result<&Arc<Relation>> {
        let role = self.catalog.role_named(name);
        role.ok_or_else(|| missing(SqlState::UNDEFINED_OBJECT, "role", name))
    }

    pub fn schema(&self, oid: u32) -> Option<Arc<Relation>> {
        self.catalog.by_oid(oid).filter(|found| matches!(found.kind, Kind::Schema))
    }

    pub fn role(&self, oid: u32) -> Option<Arc<Relation>> {
        self.catalog.by_oid(oid).filter(|found| matches!(found.kind, Kind::Role(_)))
    }

    /// The oid of the object that has a name.
    pub fn find(&self, reg: Reg, written: &str) -> Result<u32> {
        match reg {
            Reg::Class => self.find_class(&parts(written)?),
            Reg::Type => self.find_type(written),
            Reg::Namespace => Ok(self.schema_named(&only_part(written)?)?.id.oid()),
            Reg::Role => Ok(self.role_named(&only_part(written)?)?.id.oid()),
            Reg::Proc => {
                let parts = parts(written)?;
                let found = match parts.as_slice() {
                    [name] => proc_oid(name),
                    [schema, name] if schema == "pg_catalog" => proc_oid(name),
                    _ => None,
                };
                found.ok_or_else(|| missing(SqlState::UNDEFINED_FUNCTION, "function", written))
            }
        }
    }

    fn find_class(&self, parts: &[String]) -> Result<u32> {
        let found = match parts {
            [name] => self.path.iter().find_map(|&schema| self.class_in(schema, name)),
            [schema, name] => self.class_in(self.schema_named(schema)?.id, name),
            [database, rest @ ..] if database == "weir" && rest.len() == 2 => {
                return self.find_class(rest);
            }
            _ => {
                let name = parts.join(".");
                return Err(SqlError::unsupported(format!(
                    "the cross-database reference \"{name}\""
                )));
            }
        };
        found.ok_or_else(|| missing(SqlState::UNDEFINED_TABLE, "relation", &parts.join(".")))
    }

    fn find_type(&self, written: &str) -> Result<u32> {
        if let Some(oid) = Type::pseudo_oid(written) {
            return Ok(oid);
        }
        let found = parse_type(written).and_then(|ty| types::resolve(&ty, &self.catalog));
        found.map(|ty| ty.oid()).map_err(|error| match error.code {
            SqlState::FEATURE_NOT_SUPPORTED => missing(SqlState::UNDEFINED_OBJECT, "type", written),
            _ => error.without_location(),
        })
    }

    /// The oid that a name or a number stands for.
    pub fn read(&self, reg: Reg, written: &str) -> Result<Datum> {
        let is_number = !written.is_empty() && written.bytes().all(|byte| byte.is_ascii_digit());
        match written {
            "-" => Ok(0_i64.into()),
            _ if is_number => text::parse(written, &Type::Oid, Zone::default()),
            _ => self.find(reg, written).map(|oid| i64::from(oid).into()),
        }
    }

    /// An object's name or, if there is no such object, its number.
    pub fn show(&self, reg: Reg, oid: u32) -> String {
        let name = match reg {
            _ if oid == 0 => Some("-".to_owned()),
            Reg::Class => self.class(oid).map(|(schema, name)| self.shortest(schema, &name)),
            Reg::Type => Type::name_of(oid, None),
            Reg::Proc => proc_name(oid).map(identifier),
            Reg::Namespace => self.schema(oid).map(|schema| identifier(&schema.name)),
            Reg::Role => self.role(oid).map(|role| identifier(&role.name)),
        };
        name.unwrap_or_else(|| oid.to_string())
    }
}
