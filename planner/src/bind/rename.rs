//! Binds the statements that change only what things are called: `ALTER … RENAME`,
//! `ALTER … SET SCHEMA` and `COMMENT`.
//!
//! Plans and plain views know relations by id and columns by position, so none of them changes.

use std::sync::Arc;

use weir_types::{Result, SqlError, SqlState};

use super::Binder;
use super::schema::{check_is_created, check_schema_name, is_system, permission_denied};
use super::scope::Scope;
use super::select::Clause;
use super::write::positions;
use crate::catalog::{Kind, Privilege, Relation, RelationId};
use crate::expr::Expr;
use crate::parse::{Alter, Comment, Commented, Name, Noun, Renaming, parse_expr, with_new_name};
use crate::plan::Column;

/// A relation as it is, and as it is to be.
pub type Amendment = (Arc<Relation>, Relation);

pub(super) fn amended(old: &Arc<Relation>, change: impl FnOnce(&mut Relation)) -> Amendment {
    let mut new = Relation::clone(old);
    change(&mut new);
    (old.clone(), new)
}

pub(super) fn column_exists(relation: &Relation, name: &str) -> SqlError {
    let message = format!("column \"{name}\" of relation \"{}\" already exists", relation.name);
    SqlError::new(SqlState::DUPLICATE_COLUMN, message)
}

fn wrong_kind(message: String) -> SqlError {
    SqlError::new(SqlState::WRONG_OBJECT_TYPE, message)
}

/// To tools, a stream is a table.
fn check_kind(object: &Relation, noun: Noun) -> Result<()> {
    let noun = noun.keyword().to_lowercase();
    if object.noun() == noun || object.noun() == "stream" && noun == "table" {
        return Ok(());
    }
    let article = if noun == "index" { "an" } else { "a" };
    Err(wrong_kind(format!("\"{}\" is not {article} {noun}", object.name)))
}

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|ch: char| !ch.is_alphanumeric() && ch != '_').map(str::to_lowercase)
}

impl Binder<'_> {
    /// What an `ALTER` is about, or `None` if `IF EXISTS` passes over it.
    pub fn altered(&self, alter: &Alter) -> Result<Option<Arc<Relation>>> {
        if alter.if_exists && self.find_object(alter.noun, &alter.name)?.is_none() {
            return Ok(None);
        }
        let object = self.existing_object(alter.noun, &alter.name)?;
        self.check_amendable(&object)?;
        // As in PostgreSQL, ALTER TABLE serves for any relation.
        if alter.noun != Noun::Table || object.query().is_some() {
            check_kind(&object, alter.noun)?;
        }
        Ok(Some(object))
    }

    fn check_amendable(&self, object: &Relation) -> Result<()> {
        if matches!(object.kind, Kind::System(_)) {
            let message = format!("permission denied: \"{}\" is a system catalog", object.name);
            return Err(permission_denied(message));
        }
        self.check_owner(object)
    }

    pub fn rename_object(
        &mut self,
        old: &Arc<Relation>,
        renaming: &Renaming,
    ) -> Result<Vec<Amendment>> {
        let changes = match renaming {
            Renaming::Itself(name) => vec![self.rename_itself(old, name)?],
            Renaming::Schema(schema) => self.set_schema(old, schema)?,
            Renaming::Column(column, name) => return self.rename_column(old, column, name),
            Renaming::Constraint(constraint, name) => {
                vec![self.rename_constraint(old, constraint, name)?]
            }
        };
        changes.iter().try_for_each(|change| self.check_no_default_names(&change.0))?;
        Ok(changes)
    }

    fn check_creates_in(&self, schema: RelationId) -> Result<()> {
        let role = self.session.role();
        match self.catalog.get(schema) {
            Some(schema)
                if is_system(schema.id)
                    || !self.catalog.allows(role, Privilege::Create, schema) =>
            {
                Err(permission_denied(format!("permission denied for schema {}", schema.name)))
            }
            _ => Ok(()),
        }
    }

    fn rename_itself(&mut self, old: &Arc<Relation>, name: &str) -> Result<Amendment> {
        if matches!(old.kind, Kind::Schema) {
            check_is_created(old, "rename")?;
            check_schema_name(name)?;
        } else {
            self.check_creates_in(old.schema)?;
        }
        let (name, key_name) = (name.to_owned(), old.primary_key().map(|key| key.0));
        let mut new = Relation { name, key_name, ..Relation::clone(old) };
        self.catalog.admit(&new)?;
        self.rewrite_checks(old, &mut new, None)?;
        Ok((old.clone(), new))
    }

    /// A table takes its indexes and its sequences along.
    fn set_schema(&self, old: &Arc<Relation>, name: &str) -> Result<Vec<Amendment>> {
        let table_of = |part: &Relation| match &part.kind {
            Kind::Sequence(sequence) => sequence.owned_by.map(|column| column.0),
            _ => part.index().map(|index| index.on),
        };
        if table_of(old.as_ref()).is_some() {
            let error = match old.kind {
                Kind::Index(_) => {
                    wrong_kind(format!("cannot change schema of index \"{}\"", old.name))
                }
                _ => SqlError::unsupported("moving an owned sequence into another schema"),
            };
            return Err(error.with_hint("Change the schema of the table instead."));
        }
        let schema = self.existing_schema(name)?.id;
        self.check_creates_in(schema)?;
        let goes = |it: &&Arc<Relation>| {
            it.schema != schema && (it.id == old.id || table_of(it.as_ref()) == Some(old.id))
        };
        let moved = |it: &Arc<Relation>| match self.catalog.named(schema, &it.name) {
            Some(_) => Err(SqlError::new(
                SqlState::DUPLICATE_TABLE,
                format!("relation \"{}\" already exists in schema \"{name}\"", it.name),
            )),
            None => Ok(amended(it, |new| new.move_to(schema))),
        };
        self.catalog.iter().filter(goes).map(moved).collect()
    }

    /// A default is stored as text, in which a sequence's name is only a string.
    fn check_no_default_names(&self, object: &Relation) -> Result<()> {
        if !matches!(object.kind, Kind::Sequence(_) | Kind::Schema) {
            return Ok(());
        }
        let names_it = |sql: &str| {
            let mut wanted = words(&object.name).chain(words("nextval"));
            wanted.all(|word| words(sql).any(|other| other == word))
        };
        let mut tables = self.catalog.iter();
        let Some(table) = tables.find(|it| it.defaults.iter().any(|it| names_it(it.1.as_str())))
        else {
            return Ok(());
        };
        let (noun, name, table) = (object.noun(), &object.name, &table.name);
        let message = format!("a default of table \"{table}\" refers to {noun} \"{name}\" by name");
        Err(SqlError::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message)
            .with_hint("DROP DEFAULT first, and SET DEFAULT again afterwards."))
    }

    fn rename_column(
        &mut self,
        old: &Arc<Relation>,
        column: &Name,
        name: &str,
    ) -> Result<Vec<Amendment>> {
        match old.kind {
            Kind::Table | Kind::View(_) | Kind::MaterializedView(_) => {}
            Kind::Stream(_) | Kind::TopicTable(_) | Kind::Derived(_) => {
                return Err(SqlError::unsupported("renaming a column of a topic's records")
                    .with_hint("Give it another name in a view."));
            }
            _ => {
                let message = format!("cannot rename columns of {} \"{}\"", old.noun(), old.name);
                return Err(wrong_kind(message));
            }
        }
        let at = positions(old, [column.clone()])?[0];
        if old.columns.iter().any(|other| other.name == name) {
            return Err(column_exists(old, name));
        }
        let mut table = amended(old, |new| new.columns[at].name = name.to_owned());
        self.rewrite_checks(old, &mut table.1, Some(at))?;
        let mut changes = vec![table];
        for (relation, index) in self.catalog.indexes(old.id) {
            changes.push(amended(relation, |new| {
                let sources = index.columns.iter().copied().chain(0..);
                for (copy, _) in new.columns.iter_mut().zip(sources).filter(|pair| pair.1 == at) {
                    copy.name = name.to_owned();
                }
            }));
        }
        Ok(changes)
    }

    /// Puts a column's new name, or else the table's, in the text of each `CHECK`.
    fn rewrite_checks(
        &mut self,
        old: &Relation,
        new: &mut Relation,
        column: Option<usize>,
    ) -> Result<()> {
        let names = [old, &*new]
            .map(|table| column.map_or(&table.name, |at| &table.columns[at].name).clone());
        for (at, check) in old.checks.iter().enumerate() {
            let names = names.each_ref().map(String::as_str);
            let sql = with_new_name(&check.sql, old.dialect, names, column.is_none())?;
            if self.meaning(new, &sql).ok() != Some(self.meaning(old, &check.sql)?) {
                let what = format!("putting the new name in constraint \"{}\"", check.name);
                return Err(SqlError::unsupported(what)
                    .with_hint("DROP CONSTRAINT first, and ADD it again afterwards."));
            }
            new.checks[at].sql = sql;
        }
        Ok(())
    }

    /// A table's `CHECK`, over the positions of its columns.
    fn meaning(&mut self, table: &Relation, sql: &str) -> Result<Expr> {
        let (syntax, mut scope) = (parse_expr(sql, table.dialect)?, Scope::default());
        for (id, field) in table.columns.iter().enumerate() {
            let column = Column { id, name: field.name.as_str().into(), ty: field.ty.clone() };
            scope.add(Some(table.name.as_str()), &[column]);
        }
        let dialect = std::mem::replace(&mut self.dialect, table.dialect);
        let meaning = self.in_clause(Clause::plain("CHECK"), |binder| binder.expr(&syntax, &scope));
        self.dialect = dialect;
        meaning.map_err(SqlError::without_location)
    }

    fn rename_constraint(&self, table: &Arc<Relation>, old: &str, name: &str) -> Result<Amendment> {
        let renamed = |constraint: &str| {
            let mut unique = self.catalog.indexes(table.id).filter(|index| index.1.constraint);
            if table.primary_key().is_some_and(|key| key.0 == constraint) {
                Some(amended(table, |new| new.key_name = Some(name.to_owned())))
            } else if let Some(at) = table.checks.iter().position(|check| check.name == constraint)
            {
                Some(amended(table, |new| new.checks[at].name = name.to_owned()))
            } else {
                let index = unique.find(|index| index.0.name == constraint)?.0;
                Some(amended(index, |new| new.name = name.to_owned()))
            }
        };
        let table = &table.name;
        let (code, message) = match (renamed(old), renamed(name)) {
            (Some(change), None) => return Ok(change),
            (Some(_), Some(_)) => (
                SqlState("42710"),
                format!("constraint \"{name}\" for relation \"{table}\" already exists"),
            ),
            (None, _) => (
                SqlState::UNDEFINED_OBJECT,
                format!("constraint \"{old}\" for table \"{table}\" does not exist"),
            ),
        };
        Err(SqlError::new(code, message))
    }

    pub fn comment(&self, Comment { on, text }: &Comment) -> Result<Amendment> {
        let (object, column) = match on {
            Commented::Object(noun, name) => {
                let object = self.existing_object(*noun, name)?;
                self.check_amendable(&object)?;
                check_kind(&object, *noun)?;
                (object, None)
            }
            Commented::Column(name, column) => {
                let relation = self.existing_object(Noun::Table, name)?;
                self.check_amendable(&relation)?;
                if !matches!(relation.kind, Kind::View(_) | Kind::MaterializedView(_)) {
                    check_kind(&relation, Noun::Table)?;
                }
                let at = positions(&relation, [column.clone()])?[0];
                (relation, Some(at))
            }
            Commented::Role(name) => {
                let role = self.existing_role(name)?;
                let is_ordinary = !self.catalog.is_superuser(role.id);
                let own = self.catalog.role(self.session.role());
                if !own.is_some_and(|own| own.superuser || own.creates_roles && is_ordinary) {
                    let message = format!("permission denied to comment on role \"{name}\"");
                    return Err(permission_denied(message));
                }
                (Arc::clone(role), None)
            }
        };
        Ok(amended(&object, |new| {
            new.comments.retain(|comment| comment.0 != column);
            new.comments.extend((!text.is_empty()).then(|| (column, text.clone())));
        }))
    }
}
