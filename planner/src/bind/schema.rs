//! Schemas: where a new relation goes, and what a name stands for, in a plain view's text too.

use std::sync::Arc;

use weir_types::{Datum, Result, SqlError, SqlState, Type};

use super::{Binder, Definition, schema_of, suggest};
use crate::catalog::{Catalog, Kind, Reference, Relation, RelationId};
use crate::expr::{Expr, Op};
use crate::parse::{CreateSchema, Name, Noun};
use crate::plan::Plan;

pub(super) fn is_system(schema: RelationId) -> bool {
    [RelationId::WEIR, RelationId::PG_CATALOG, RelationId::INFORMATION_SCHEMA].contains(&schema)
}

pub(super) fn permission_denied(message: String) -> SqlError {
    SqlError::new(SqlState::INSUFFICIENT_PRIVILEGE, message)
}

pub(super) fn check_schema_name(name: &str) -> Result<()> {
    if !name.starts_with("pg_") {
        return Ok(());
    }
    Err(SqlError::new(SqlState("42939"), format!("unacceptable schema name \"{name}\""))
        .with_detail("The prefix \"pg_\" is reserved for system schemas."))
}

/// Fails for the schemas that every database has.
pub(super) fn check_is_created(schema: &Relation, verb: &str) -> Result<()> {
    if schema.id != RelationId::PUBLIC && !is_system(schema.id) {
        return Ok(());
    }
    let name = &schema.name;
    let message =
        format!("cannot {verb} schema {name} because it is required by the database system");
    Err(SqlError::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message))
}

/// What `CREATE TYPE` made. No two have one name, so a bare one is found in any schema.
pub(super) fn find_alias<'c>(name: &Name, catalog: &'c Catalog) -> Option<&'c Arc<Relation>> {
    let alias = catalog.alias(name.last())?;
    let schema = &catalog.get(alias.schema)?.name;
    schema_of(name).ok()?.is_none_or(|written| written == schema.as_str()).then_some(alias)
}

impl Binder<'_> {
    pub fn create_schema(&self, create: &CreateSchema) -> Result<Definition> {
        let owner = match &create.owner {
            Some(name) => Arc::clone(self.existing_role(name)?),
            None => self.catalog.get(self.session.role()).cloned().ok_or_else(|| {
                SqlError::new(SqlState::UNDEFINED_OBJECT, "the current role has been dropped")
            })?,
        };
        let name = create.name.as_ref().unwrap_or(&owner.name).clone();
        check_schema_name(&name)?;
        let schema = Relation::new(name, Vec::new(), Kind::Schema, create.sql.clone());
        Ok(Relation { owner: owner.id, ..schema }.into())
    }

    pub(super) fn existing_role(&self, name: &str) -> Result<&Arc<Relation>> {
        self.catalog.role_named(name).ok_or_else(|| {
            SqlError::new(SqlState::UNDEFINED_OBJECT, format!("role \"{name}\" does not exist"))
        })
    }

    pub(super) fn existing_schema(&self, name: &str) -> Result<Arc<Relation>> {
        self.catalog.schema_named(name).cloned().ok_or_else(|| {
            let message = format!("schema \"{name}\" does not exist");
            SqlError::new(SqlState::INVALID_SCHEMA_NAME, message)
        })
    }

    /// The schema or the relation that a definition is about.
    pub(super) fn find_object(&self, noun: Noun, name: &Name) -> Result<Option<Arc<Relation>>> {
        match noun {
            Noun::Schema => Ok(self.catalog.schema_named(&name.to_string()).cloned()),
            _ => self.find_relation(name),
        }
    }

    /// Unlike a query, a definition is told if it is the schema that is missing.
    pub(super) fn existing_object(&self, noun: Noun, name: &Name) -> Result<Arc<Relation>> {
        if noun == Noun::Schema {
            return self.existing_schema(&name.to_string());
        }
        schema_of(name)?.map(|schema| self.existing_schema(schema)).transpose()?;
        self.relation(name)
    }

    /// Adds a hint if some relation has a name much like one that was not found.
    pub(super) fn suggest_relation(&self, error: SqlError, name: &Name) -> SqlError {
        let known = || self.catalog.iter().filter(|known| known.is_named() && self.reveals(known));
        let elsewhere = known().find(|known| known.name == name.last());
        match elsewhere.and_then(|known| self.catalog.get(known.schema)) {
            Some(schema) => error.with_hint(format!(
                "Perhaps you meant the relation \"{}.{}\".",
                schema.name,
                name.last()
            )),
            None => {
                suggest(error, "relation", name.last(), known().map(|known| known.name.as_str()))
            }
        }
    }

    /// The schema of a relation that is to be made, and its name in that.
    pub(super) fn new_name(&self, name: &Name) -> Result<(RelationId, String)> {
        let schema = match schema_of(name)? {
            Some("pg_temp") => Err(SqlError::unsupported("a temporary relation")),
            Some(schema) => self.existing_schema(schema).map(|schema| schema.id),
            None => self.session.search_path(self.catalog).first().copied().ok_or_else(|| {
                let message = "no schema has been selected to create in";
                SqlError::new(SqlState::INVALID_SCHEMA_NAME, message)
            }),
        };
        let schema = schema.map_err(|error| name.blame(error))?;
        if is_system(schema) {
            let name_there = self.catalog.listed_name(schema, name.last());
            let message = format!("permission denied to create \"{name_there}\"");
            return Err(name.blame(permission_denied(message)));
        }
        Ok((schema, name.last().to_owned()))
    }

    /// Gives a new relation its schema and its owner. One that has no name goes in `public`.
    pub(super) fn placed(&self, schema: RelationId, mut relation: Relation) -> Relation {
        relation.move_to(schema);
        let created = self.catalog.last_rebuild(&relation);
        Relation { owner: self.session.role(), created, ..relation }
    }

    pub(super) fn reference(&self, name: &Name) -> Option<&Reference> {
        self.references.as_ref()?.iter().find(|reference| reference.written == name.parts)
    }

    /// The rows that a name in `FROM` gives, and the name of their schema. For a plain view, those
    /// are as they were when it was made: without the columns added since, and by the old names.
    pub(super) fn as_referenced(
        &mut self,
        rows: Plan,
        relation: &Relation,
        name: &Name,
    ) -> (Plan, String) {
        let visible = relation.visible();
        let Some(reference) = self.reference(name) else {
            let schema = self.catalog.get(relation.schema).map(|schema| schema.name.clone());
            let schema = schema.unwrap_or_default();
            if let Some(references) = &mut self.references {
                references.push(Reference {
                    written: name.parts.clone(),
                    id: relation.id,
                    schema: schema.clone(),
                    columns: visible.iter().map(|column| column.name.clone()).collect(),
                });
            }
            return (rows, schema);
        };
        let known = rows.columns.iter().take(reference.columns.len());
        let columns = known.chain(&rows.columns[visible.len()..]).cloned().collect();
        let mut rows = rows.select(columns);
        for (column, name) in rows.columns.iter_mut().zip(&reference.columns) {
            column.name = name.as_str().into();
        }
        (rows, reference.schema.clone())
    }

    fn schema_names(&self, schemas: impl Iterator<Item = RelationId>) -> Vec<Datum> {
        schemas.filter_map(|id| Some(Datum::Text(self.catalog.get(id)?.name.clone()))).collect()
    }

    pub(super) fn current_schema(&self) -> Expr {
        let names = self.schema_names(self.session.search_path(self.catalog).into_iter());
        Expr::literal(names.into_iter().next(), Type::Text)
    }

    pub(super) fn current_schemas(&mut self, implied: &Expr) -> Result<Expr> {
        let implied = self.require(implied.clone(), &Type::Bool, "current_schemas")?;
        let (path, ty) = (self.session.search_path(self.catalog), Type::array(Type::Text));
        let all = Expr::literal(self.schema_names(Catalog::searched(&path)), ty.clone());
        let listed = Expr::literal(self.schema_names(path.iter().copied()), ty.clone());
        let cases = vec![implied.clone(), all, implied.negated(), listed, Expr::null(ty.clone())];
        Ok(Expr::new(Op::Case, cases, ty))
    }
}
