//! Binds `INSERT`, `UPDATE` and `DELETE` to the queries that find their rows.

mod change;
mod conflict;
mod lock;
mod returning;

pub use conflict::{Arbiter, OnConflict};

use std::sync::Arc;

use sqlparser::ast::{self, SetExpr, TableObject};
use weir_types::record::Origin;
use weir_types::{Field, Result, SqlError, SqlState, Type};

use super::scope::Scope;
use super::select::Clause;
use super::{Binder, Query, blame, refuse, suggest};
use crate::cast::Context;
use crate::catalog::{Kind, Privilege, Pseudo, Relation};
use crate::expr::{Comparison, Expr, Op};
use crate::parse::{Name, Overriding, parse_expr};
use crate::plan::{Column, Plan};

#[derive(Clone, Debug)]
pub struct Write {
    pub relation: Arc<Relation>,
    pub kind: WriteKind,
    pub plan: Plan,
    pub conflict: Option<OnConflict>,
    /// It is [given](Plan::GIVEN) what is written: the plan's rows, less an update's old columns.
    pub returning: Option<Query>,
}

/// A write, less its `RETURNING`.
struct Target {
    relation: Arc<Relation>,
    kind: WriteKind,
    plan: Plan,
    conflict: Option<OnConflict>,
    /// The columns that `RETURNING` is given, and its names for them.
    written: Vec<Column>,
    scope: Scope<'static>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteKind {
    /// The plan gives the new rows; on a topic, each with its `rowtime` last, or NULL for now.
    Insert,
    /// The plan gives each old row's columns, its new ones, and any more that `RETURNING` can read.
    Update,
    /// The plan gives the old rows, and any more columns that `RETURNING` can read.
    Delete,
    /// `SELECT … FOR UPDATE`. The plan gives the query's columns, and then the rows to hold.
    Lock { nowait: bool },
}

pub(super) fn is_default(syntax: &ast::Expr) -> bool {
    matches!(syntax, ast::Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}

/// The positions of the named columns, or of all if none is named.
pub(super) fn positions(
    relation: &Relation,
    names: impl IntoIterator<Item = Name>,
) -> Result<Vec<usize>> {
    let mut positions = Vec::new();
    for name in names {
        let known = || relation.columns.iter().map(|column| column.name.as_str());
        let position = known().position(|column| name.parts == [column]).ok_or_else(|| {
            let message =
                format!("column \"{name}\" of relation \"{}\" does not exist", relation.name);
            name.blame(suggest(
                SqlError::new(SqlState::UNDEFINED_COLUMN, message),
                "column",
                name.last(),
                known(),
            ))
        })?;
        if positions.contains(&position) {
            return Err(name.blame(SqlError::new(
                SqlState::DUPLICATE_COLUMN,
                format!("column \"{name}\" specified more than once"),
            )));
        }
        positions.push(position);
    }
    Ok(if positions.is_empty() { (0..relation.columns.len()).collect() } else { positions })
}

/// A relation as new rows have it, and which of those columns they give. On a topic, that is with
/// `rowtime` after its own.
fn inserted(relation: &Arc<Relation>, names: Vec<Name>) -> Result<(Arc<Relation>, Vec<usize>)> {
    let Some(topic) = relation.topic() else {
        return Ok((relation.clone(), positions(relation, names)?));
    };
    let mut timed = Relation::clone(relation);
    timed.columns.push(Pseudo::Time.field());
    let origin = |at: usize| topic.schema.origins.get(at);
    let is_written = |at: usize| matches!(origin(at), Some(Origin::Key | Origin::Value));
    let mut given = positions(&timed, names.clone())?;
    if names.is_empty() {
        given.retain(|&at| is_written(at));
    }
    match names.iter().zip(&given).find(|&(_, &at)| origin(at).is_some() && !is_written(at)) {
        Some((name, _)) => {
            let message = format!("cannot insert into column \"{name}\"");
            let error = SqlError::new(SqlState("428C9"), message);
            Err(name.blame(error.with_hint("Headers are read, and never written.")))
        }
        None => Ok((Arc::new(timed), given)),
    }
}

impl Binder<'_> {
    pub fn write(&mut self, statement: &ast::Statement) -> Result<Write> {
        if let ast::Statement::Query(query) = statement
            && !query.locks.is_empty()
        {
            return self.lock(query);
        }
        if let ast::Statement::Query(query) = statement
            && let SetExpr::Insert(write) | SetExpr::Update(write) | SetExpr::Delete(write) =
                &*query.body
        {
            query.with.iter().try_for_each(|with| self.with(with, None))?;
            return self.write(write);
        }
        self.rights.blind = super::access::is_blind(statement);
        self.overriding = Overriding::of(statement);
        let (target, returning) =
            self.in_clause(Clause::plain("this statement"), |binder| match statement {
                ast::Statement::Insert(it) => Ok((binder.insertion(it)?, &it.returning)),
                ast::Statement::Update(it) => Ok((binder.update(it)?, &it.returning)),
                ast::Statement::Delete(it) => Ok((binder.delete(it)?, &it.returning)),
                _ => Err(SqlError::unsupported("this statement")),
            })?;
        let Target { relation, kind, plan, conflict, written, scope } = target;
        self.check_write(statement, &relation)?;
        self.check_identity_updates(statement, &relation)?;
        let returning =
            returning.as_deref().map(|items| self.returning(items, written, &scope)).transpose()?;
        Ok(Write { relation, kind, plan: plan.finish(&mut self.ids), conflict, returning })
    }

    fn insertion(&mut self, insert: &ast::Insert) -> Result<Target> {
        let (relation, plan) = self.insert(insert)?;
        let (conflict, written) = (self.on_conflict(insert, &relation)?, plan.columns.clone());
        let scope = self.insert_scope(insert, &relation, &written);
        Ok(Target { relation, kind: WriteKind::Insert, plan, conflict, written, scope })
    }

    /// For `COPY FROM`: the relation, the columns given, and each column's value over those.
    pub fn copy_target(
        &mut self,
        name: &Name,
        columns: &[ast::Ident],
    ) -> Result<(Arc<Relation>, Vec<Field>, Vec<Expr>)> {
        let target = self.target(name, "insert into")?;
        self.check_privilege(Privilege::Insert, &target)?;
        let (relation, given) =
            inserted(&target, columns.iter().map(|column| Name::of([column])).collect())?;
        let fields: Vec<_> = given.iter().map(|&at| relation.columns[at].clone()).collect();
        let values = fields
            .iter()
            .enumerate()
            .map(|(index, field)| Expr::column(index, field.ty.clone()))
            .collect();
        let row = self.whole_row(&relation, &given, values)?;
        Ok((target, fields, row))
    }

    fn target(&self, name: &Name, action: &str) -> Result<Arc<Relation>> {
        let relation = self.relation(name)?;
        let hint = match &relation.kind {
            Kind::Table => return Ok(relation),
            Kind::Stream(topic) | Kind::TopicTable(topic) if topic.read_only => {
                "It was created with SOURCE, which makes it read-only."
            }
            Kind::Stream(topic) | Kind::TopicTable(topic) if topic.schema.windowed.is_some() => {
                "Its keys are windowed, and only a windowed query writes those."
            }
            Kind::Stream(_) | Kind::TopicTable(_) if action == "insert into" => {
                return Ok(relation);
            }
            Kind::Stream(_) => "A stream can only be appended to.",
            Kind::TopicTable(_) => {
                "Its topic decides its rows: INSERT replaces a key's row, and a record with no value deletes it."
            }
            Kind::MaterializedView(_) | Kind::View(_) | Kind::Index(_) => {
                "Change the tables that it reads."
            }
            Kind::Derived(_) => "A query makes its rows. Write to what that reads.",
            Kind::Query(_)
            | Kind::Type
            | Kind::Schema
            | Kind::Role(_)
            | Kind::Sequence(_)
            | Kind::System(_) => "It is read-only.",
        };
        let message = format!("cannot {action} {} \"{}\"", relation.noun(), relation.name);
        Err(name.blame(SqlError::new(SqlState::WRONG_OBJECT_TYPE, message).with_hint(hint)))
    }

    pub(super) fn assign(&mut self, value: Expr, column: &Field) -> Result<Expr> {
        let found = value.ty.base();
        let converted = match self.is_ksql() || column.ty.is_document() {
            true => self.conform(value, &column.ty, Context::Assignment)?,
            false => self.convert(value, &column.ty, Context::Assignment)?,
        };
        converted.ok_or_else(|| {
            let message = format!(
                "column \"{}\" is of type {} but expression is of type {found}",
                column.name,
                column.ty.base()
            );
            SqlError::new(SqlState::DATATYPE_MISMATCH, message)
                .with_hint("You will need to rewrite or cast the expression.")
        })
    }

    fn default(&mut self, relation: &Relation, position: usize) -> Result<Expr> {
        let column = &relation.columns[position];
        let Some((_, sql)) = relation.defaults.iter().find(|default| default.0 == position) else {
            return self.implied_default(relation, position);
        };
        let syntax = parse_expr(sql, relation.dialect)?;
        let dialect = std::mem::replace(&mut self.dialect, relation.dialect);
        self.first_schemas = self.sequence_schemas(relation, position);
        let value = self
            .towards(&column.ty, |binder| binder.expr(&syntax, &Scope::default()))
            .and_then(|value| self.assign(value, column));
        self.dialect = dialect;
        self.first_schemas.clear();
        value
    }

    fn new_value(
        &mut self,
        syntax: &ast::Expr,
        relation: &Relation,
        position: usize,
        scope: &Scope,
    ) -> Result<Expr> {
        if is_default(syntax) {
            return self.default(relation, position);
        }
        let ty = &relation.columns[position].ty;
        let value = self.towards(ty, |binder| binder.expr(syntax, scope))?;
        self.assign(value, &relation.columns[position]).map_err(|error| blame(error, syntax))
    }

    /// `values` at the `given` positions, and defaults at the others.
    fn whole_row(
        &mut self,
        relation: &Relation,
        given: &[usize],
        values: Vec<Expr>,
    ) -> Result<Vec<Expr>> {
        let mut row = vec![None; relation.columns.len()];
        given.iter().zip(values).for_each(|(&at, value)| row[at] = Some(value));
        self.apply_overriding(relation, &mut row)?;
        if let Some(Some(time)) = row.last_mut().filter(|_| relation.topic().is_some()) {
            *time = self.record_time(time.clone())?;
        }
        row.into_iter()
            .enumerate()
            .map(|(at, value)| value.map_or_else(|| self.default(relation, at), Ok))
            .collect()
    }

    /// A `rowtime` that fails if no record can have it.
    fn record_time(&mut self, time: Expr) -> Result<Expr> {
        let valid = time.clone().compare(Comparison::GtEq, Expr::literal(0_i64, Type::Int8));
        let valid = Expr::boolean(Op::Or, vec![time.clone().is_null(), valid]);
        let message = Expr::literal("a record's rowtime can't be before 1970", Type::Text);
        let checked = self.call("ksql.require", vec![valid, message])?;
        Ok(Expr::new(Op::Case, vec![checked, time, Expr::null(Type::Int8)], Type::Int8))
    }

    fn new_columns(&mut self, relation: &Relation) -> Vec<Column> {
        relation
            .columns
            .iter()
            .map(|field| self.ids.column(field.name.as_str(), field.ty.clone()))
            .collect()
    }

    fn insert(&mut self, insert: &ast::Insert) -> Result<(Arc<Relation>, Plan)> {
        refuse(&[
            (insert.or.is_some() || insert.ignore, "INSERT OR"),
            (insert.output.is_some(), "OUTPUT"),
            (
                insert.overwrite || insert.partitioned.is_some() || !insert.assignments.is_empty(),
                "this form of INSERT",
            ),
        ])?;
        let TableObject::TableName(name) = &insert.table else {
            return Err(SqlError::unsupported("this form of INSERT"));
        };
        let target = self.target(&Name::of_object(name), "insert into")?;
        let (relation, given) =
            inserted(&target, insert.columns.iter().map(Name::of_object).collect())?;
        let check_width = |width: usize| match width.cmp(&given.len()) {
            std::cmp::Ordering::Greater => {
                Err(SqlError::syntax("INSERT has more expressions than target columns"))
            }
            std::cmp::Ordering::Less if !insert.columns.is_empty() => {
                Err(SqlError::syntax("INSERT has more target columns than expressions"))
            }
            _ => Ok(()),
        };
        let columns = self.new_columns(&relation);
        let plan = match insert.source.as_deref() {
            None => self
                .whole_row(&relation, &[], Vec::new())
                .and_then(|row| self.rows(vec![row], columns))?,
            Some(ast::Query {
                body,
                with: None,
                order_by: None,
                limit_clause: None,
                fetch: None,
                ..
            }) if let SetExpr::Values(values) = &**body => {
                let (mut rows, scope) = (Vec::new(), Scope::default());
                for row in &values.rows {
                    if row.content.len() != values.rows[0].content.len() {
                        return Err(SqlError::syntax("VALUES lists must all be the same length"));
                    }
                    check_width(row.content.len())?;
                    let values = row
                        .content
                        .iter()
                        .zip(&given)
                        .map(|(syntax, &at)| self.new_value(syntax, &relation, at, &scope));
                    let values = values.collect::<Result<_>>()?;
                    rows.push(self.whole_row(&relation, &given, values)?);
                }
                self.rows(rows, columns)?
            }
            Some(query) => {
                let plan = self.open_query(query, None)?;
                check_width(plan.columns.len())?;
                let plan = self.convert_columns(plan, |binder, at, value| {
                    binder.assign(value, &relation.columns[given[at]])
                })?;
                let row = self.whole_row(
                    &relation,
                    &given,
                    plan.columns.iter().map(Column::expr).collect(),
                )?;
                plan.project(columns.into_iter().zip(row))
            }
        };
        Ok((target, plan))
    }
}
