//! Binds `UNIQUE`, which is an index, and `CHECK`, which is kept as text and bound for each write.

use std::sync::Arc;

use itertools::Itertools;
use weir_types::{Result, SqlError, SqlState};

use super::coerce::check_comparable;
use super::rename::{Amendment, amended};
use super::scope::Scope;
use super::select::Clause;
use super::write::positions;
use super::{Binder, Definition, refuse};
use crate::catalog::{CHECKS, Check, Kind, Relation};
use crate::expr::Expr;
use crate::parse::{Constraint, CreateTable, Name, Rule, parse_expr};
use crate::plan::Plan;

/// A `CHECK` that a table with rows is to gain.
pub struct NewCheck {
    pub table: Amendment,
    pub name: String,
    /// Gives the rows that break it.
    pub offenders: Plan,
    pub violation: SqlError,
}

/// The first of `stem`, `stem1`, `stem2`, … that is free.
pub(super) fn unused(stem: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (1_u64..).map(|number| format!("{stem}{number}"));
    [stem.to_owned()].into_iter().chain(numbered).find(|name| !is_taken(name)).unwrap_or_default()
}

fn declared_constraints(create: &CreateTable) -> impl Iterator<Item = &Constraint> {
    create.columns.iter().flat_map(|column| &column.constraints).chain(&create.constraints)
}

/// Others write to a topic too, so its records can't be held to anything.
pub(super) fn check_unconstrained(create: &CreateTable) -> Result<()> {
    if create.columns.iter().any(|column| column.identity.is_some()) {
        return Err(SqlError::unsupported("an identity column on a topic")
            .with_hint("Give it a DEFAULT that calls nextval."));
    }
    if declared_constraints(create).all(|it| matches!(it.rule, Rule::PrimaryKey(_))) {
        return Ok(());
    }
    Err(SqlError::unsupported("UNIQUE or CHECK on a topic, which can't refuse a record,")
        .with_hint("Filter its rows in a view."))
}

fn unique_columns(table: &Relation, names: &[Name]) -> Result<Vec<usize>> {
    let columns = positions(table, names.iter().cloned())?;
    columns.iter().try_for_each(|&at| check_comparable(&table.columns[at].ty, false))?;
    Ok(columns)
}

fn unique_stem(table: &Relation, columns: &[usize]) -> String {
    format!("{}_{}_key", table.name, columns.iter().map(|&at| &table.columns[at].name).join("_"))
}

fn constraint_exists(table: &Relation, name: &str) -> SqlError {
    let message = format!("constraint \"{name}\" for relation \"{}\" already exists", table.name);
    SqlError::new(SqlState("42710"), message).with_constraint(name)
}

impl Binder<'_> {
    /// Gives a new plain table, which has its key, its other constraints and its companions.
    pub(super) fn constrained(
        &mut self,
        mut table: Relation,
        create: &CreateTable,
    ) -> Result<Definition> {
        self.catalog.admit(&table)?;
        let mut companions = self.column_sequences(&mut table, create)?;
        table.not_null.extend(table.key.iter().flatten());
        table.not_null = table.not_null.iter().copied().sorted().dedup().collect();
        let key_name = table.key_name.take();
        let mut keys = Vec::from_iter(table.key.clone().map(|key| (key_name, key)));
        for Constraint { name, rule } in declared_constraints(create) {
            match rule {
                Rule::PrimaryKey(_) => {}
                Rule::Check(sql) => self.add_check(&mut table, name.as_deref(), sql).map(drop)?,
                Rule::Unique(names) => {
                    let columns = unique_columns(&table, names)?;
                    // As in PostgreSQL, constraints on the same columns are one.
                    match keys.iter().position(|key| key.1 == columns) {
                        Some(same) => keys[same].0 = keys[same].0.take().or_else(|| name.clone()),
                        None => keys.push((name.clone(), columns)),
                    }
                }
            }
        }
        for (name, columns) in keys {
            if table.key.as_ref() == Some(&columns) {
                let stem = format!("{}_pkey", table.name);
                table.key_name = Some(self.key_name(&table, &companions, name, &stem)?);
            } else {
                let name =
                    self.key_name(&table, &companions, name, &unique_stem(&table, &columns))?;
                let on = Arc::new(table.clone());
                companions.push(self.constraint_index(&on, name, columns, &create.sql)?);
            }
        }
        Ok(Definition { companions, ..table.into() })
    }

    /// Whether a relation or a primary key has a name, in the schema of a table that may be new.
    pub(super) fn is_taken(&self, table: &Relation, companions: &[Relation], name: &str) -> bool {
        let mut neighbours = self.catalog.iter().filter(|other| other.schema == table.schema);
        companions.iter().chain([table]).any(|new| new.name == name)
            || table.key_name.as_deref() == Some(name)
            || self.catalog.named(table.schema, name).is_some()
            || neighbours.any(|other| other.primary_key().is_some_and(|key| key.0 == name))
    }

    /// It is an index's name as well as a constraint's.
    fn key_name(
        &self,
        table: &Relation,
        companions: &[Relation],
        written: Option<String>,
        stem: &str,
    ) -> Result<String> {
        let is_check = |name: &str| table.checks.iter().any(|check| check.name == name);
        match written {
            None => Ok(unused(stem, |it| is_check(it) || self.is_taken(table, companions, it))),
            Some(name) if self.is_taken(table, companions, &name) => {
                let message = format!("relation \"{name}\" already exists");
                Err(SqlError::new(SqlState::DUPLICATE_TABLE, message).with_constraint(&name))
            }
            Some(name) if is_check(&name) => Err(constraint_exists(table, &name)),
            Some(name) => Ok(name),
        }
    }

    fn constraint_index(
        &mut self,
        table: &Arc<Relation>,
        name: String,
        columns: Vec<usize>,
        sql: &str,
    ) -> Result<Relation> {
        let mut relation = self.new_index(table, name, columns, true, sql)?;
        if let Kind::Index(index) = &mut relation.kind {
            index.constraint = true;
        }
        Ok(relation)
    }

    /// `ADD UNIQUE`.
    pub fn new_unique(
        &mut self,
        table: &Arc<Relation>,
        name: Option<String>,
        columns: &[Name],
        sql: &str,
    ) -> Result<Definition> {
        let columns = unique_columns(table, columns)?;
        let name = self.key_name(table, &[], name, &unique_stem(table, &columns))?;
        self.constraint_index(table, name, columns, sql).map(Definition::from)
    }

    /// `ADD CHECK`.
    pub fn new_check(
        &mut self,
        old: &Arc<Relation>,
        name: Option<&str>,
        sql: &str,
    ) -> Result<NewCheck> {
        self.check_owner(old)?;
        let mut new = Relation::clone(old);
        let (name, mut broken) = self.add_check(&mut new, name, sql)?;
        let rows = self.scan(old.clone());
        broken.renumber(&|at| rows.columns[at].id);
        let first = rows.columns[0].clone();
        let offenders = rows.filter(vec![broken]).select(vec![first]).finish(&mut self.ids);
        let message = format!(
            "check constraint \"{name}\" of relation \"{}\" is violated by some row",
            old.name
        );
        let violation = SqlError::new(SqlState::CHECK_VIOLATION, message).with_constraint(&name);
        let violation = self.catalog.about(old, violation);
        Ok(NewCheck { table: (old.clone(), new), name, offenders, violation })
    }

    /// Returns its name, and what a row that breaks it meets.
    fn add_check(
        &mut self,
        table: &mut Relation,
        written: Option<&str>,
        sql: &str,
    ) -> Result<(String, Expr)> {
        if table.checks.len() >= CHECKS as usize {
            let message = format!("a table can have at most {CHECKS} check constraints");
            return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
                .with_hint("Join some of them with AND."));
        }
        let broken = self.breach(table, sql)?;
        let is_taken = |name: &str| {
            let stored = self.catalog.get(table.id).and_then(|stored| stored.primary_key());
            stored.is_some_and(|key| key.0 == name)
                || table.checks.iter().any(|check| check.name == name)
                || self.catalog.indexes(table.id).any(|it| it.1.constraint && it.0.name == name)
        };
        let name = match written {
            Some(name) if is_taken(name) => return Err(constraint_exists(table, name)),
            Some(name) => name.to_owned(),
            None => {
                let only = broken.columns().into_iter().all_equal_value().ok();
                let column =
                    only.map_or(String::new(), |at| format!("_{}", table.columns[at].name));
                unused(&format!("{}{column}_check", table.name), is_taken)
            }
        };
        table.checks.push(Check { name: name.clone(), sql: sql.to_owned() });
        Ok((name, broken))
    }

    /// A `CHECK` negated, over the positions of its table's columns.
    fn breach(&mut self, table: &Relation, sql: &str) -> Result<Expr> {
        let fields = table.columns.iter();
        let columns: Vec<_> =
            fields.map(|field| self.ids.column(field.name.as_str(), field.ty.clone())).collect();
        let mut scope = Scope::default();
        scope.add(Some(table.name.as_str()), &columns);
        let dialect = std::mem::replace(&mut self.dialect, table.dialect);
        let condition = self.in_clause(Clause::plain("check constraints"), |binder| {
            binder.condition(&parse_expr(sql, table.dialect)?, &scope, "CHECK")
        });
        self.dialect = dialect;
        let mut broken = condition.map_err(SqlError::without_location)?.negated();
        refuse(&[(self.needs_subquery(&broken), "a subquery in a check constraint")])?;
        broken.renumber(&|id| columns.iter().take_while(|column| column.id != id).count());
        Ok(broken)
    }

    /// Each `CHECK` with what a row that breaks it meets, in the order that PostgreSQL tries them.
    pub fn breaches(&mut self, table: &Relation) -> Result<Vec<(String, Expr)>> {
        let mut breaches = Vec::new();
        for Check { name, sql } in table.checks.iter().sorted_by(|a, b| a.name.cmp(&b.name)) {
            let mut broken = self.breach(table, sql)?;
            broken.fold();
            breaches.push((name.clone(), broken));
        }
        Ok(breaches)
    }
}

/// A table less one of its checks.
pub fn without_check(table: &Arc<Relation>, name: &str) -> Amendment {
    amended(table, |new| new.checks.retain(|check| check.name != name))
}
