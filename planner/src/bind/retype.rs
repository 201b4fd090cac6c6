//! Binds `ALTER COLUMN … TYPE`, and carries along all that reads the column.
//!
//! No state is rewritten or rebuilt, as a topic may no longer hold what a view has counted. So a
//! column that is stored or read can only *widen*: take a type that encodes its values as they are.
//! Each reader's new plan is derived from its stored one. Its text isn't bound again, since the
//! names in that may stand for something else by now.

mod expr;
mod plan;

use std::sync::Arc;

use sqlparser::ast;
use weir_types::record::{Format, Origin, RecordSchema};
use weir_types::{Category, Dialect, Field, Result, SqlError, SqlState, Type};

use self::expr::{convert, grow, holds, widens};
use self::plan::{conform, stretch_all};
use super::rename::{Amendment, amended};
use super::scope::Scope;
use super::write::positions;
use super::{Binder, Parameters};
use crate::catalog::{
    Catalog, Derived, Index, Kind, Pseudo, Purpose, Query, Relation, RelationId, each_after,
};
use crate::expr::Expr;
use crate::parse::{Name, cast_types, parse_expr};

const WIDENINGS: &str = "An integer can become a larger one, a varchar a longer one or text, and a \
    numeric one with more digits and the same scale.";

#[derive(Default)]
pub struct Retyping {
    /// The relation and all that follow it, which must commit together.
    pub changes: Vec<Amendment>,
    /// The plans of subscriptions and push queries that read a changed column.
    pub ended: Vec<RelationId>,
    /// In these, a row that has failed might not fail when it is retracted. So none may have one.
    pub fragile: Vec<Arc<Relation>>,
    pub notices: Vec<String>,
}

/// An error says what a relation does that is in the way, as in "uses the column in a lambda".
type Carried<T = ()> = Result<T, String>;

/// What is found out while one plan is widened.
#[derive(Default)]
struct Widener {
    is_ksql: bool,
    /// The node at hand may be given a row again, to retract it.
    retracts: bool,
    /// Such a node now computes in a wider type, and so fails for fewer rows.
    forgives: bool,
    /// The type that a sum keeps, though a new plan would give it a wider one.
    sums: Option<Type>,
}

fn refusal(source: &Relation, code: SqlState, reason: &str) -> SqlError {
    SqlError::new(code, format!("cannot alter {} \"{}\": {reason}", source.noun(), source.name))
}

fn obstructed(source: &Relation, reader: &Relation, problem: &str) -> SqlError {
    let reason = format!("{} \"{}\" {problem}", reader.noun(), reader.label());
    let hint = match reader.query().map(|query| query.purpose) {
        Some(Purpose::Inserts(_)) => "Widen the stream that it writes first, or TERMINATE it.",
        Some(Purpose::Makes(_)) => "TERMINATE it first.",
        _ => "Drop it first, and create it again afterwards.",
    };
    refusal(source, SqlState::FEATURE_NOT_SUPPORTED, &reason).with_hint(hint)
}

/// Whether records would have a column's values in the same bytes once it has widened.
fn keeps_bytes(schema: &RecordSchema, at: usize) -> bool {
    let is_key = schema.origins[at] == Origin::Key;
    let format = if is_key { schema.key_format } else { schema.value_format };
    matches!(format, Format::Json | Format::Delimited(_) | Format::DebeziumJson)
        || schema.columns[at].ty.category() == Category::String
}

/// Widens the records that a relation's first columns are written as.
fn follow(schema: &mut RecordSchema, before: &[Field], after: &[Field]) -> Carried {
    for (at, (old, new)) in before.iter().zip(after).enumerate().take(schema.columns.len()) {
        if old.ty != new.ty {
            if !keeps_bytes(schema, at) {
                return Err(format!("would write \"{}\" to its topic in other bytes", new.name));
            }
            grow(&mut schema.columns[at].ty, &new.ty);
        }
    }
    Ok(())
}

fn set_types<'t>(columns: &mut [Field], types: impl IntoIterator<Item = &'t Type>) {
    columns.iter_mut().zip(types).for_each(|(column, ty)| column.ty = ty.clone());
}

/// With these types for its first columns.
fn with_types(old: &Relation, types: &[Type]) -> Relation {
    let mut new = old.clone();
    set_types(&mut new.columns, types);
    if let Kind::Stream(topic) | Kind::TopicTable(topic) = &mut new.kind {
        set_types(&mut topic.schema.columns, types);
    }
    new
}

/// The types that an `INSERT INTO` must write, which are those of its stream.
fn target_types(query: &Relation, catalog: &Catalog) -> Option<Vec<Type>> {
    let Purpose::Inserts(target) = query.query()?.purpose else { return None };
    let mut types = catalog.get(target)?.types();
    types.truncate(*query.sink()?.schema.positions(&Origin::Time).first()?);
    Some(types)
}

fn miswrites(query: &Relation, catalog: &Catalog) -> bool {
    query.sink().zip(target_types(query, catalog)).is_some_and(|(sink, types)| {
        sink.schema.columns.iter().zip(types).any(|(column, ty)| column.ty != ty)
    })
}

/// What a relation has its types from: its inputs or, for a stream, the query that makes it.
fn typed_by(relation: &Relation, catalog: &Catalog) -> Vec<RelationId> {
    if relation.topic().is_none() {
        return relation.inputs();
    }
    let makers = catalog.iter().filter(|other| {
        other.query().is_some_and(|query| query.purpose == Purpose::Makes(relation.id))
    });
    makers.map(|maker| maker.id).collect()
}

/// Puts a relation with a plan in `catalog` as it must be to go on, and so too a stream that it
/// makes.
fn carry(old: &Relation, catalog: &mut Catalog) -> Carried<Widener> {
    let mut widener = Widener { is_ksql: old.dialect == Dialect::Ksqldb, ..Widener::default() };
    let (mut new, target) = (old.clone(), target_types(old, catalog));
    if let Kind::MaterializedView(plan)
    | Kind::Index(Index { plan, .. })
    | Kind::Query(Query { plan, .. })
    | Kind::Derived(Derived { plan: Some(plan), .. }) = &mut new.kind
    {
        widener.node(plan, catalog)?;
        if let Some(types) = &target {
            check_fits(&plan.columns, types)?;
            conform(plan, types)?;
        }
        stretch_all(&mut new.columns, &plan.types())?;
    }
    match &mut new.kind {
        Kind::Derived(derived) => follow(&mut derived.topic.schema, &old.columns, &new.columns)?,
        Kind::Query(Query { sink: Some(sink), purpose: Purpose::Inserts(_), .. }) => {
            set_types(&mut sink.schema.columns, target.iter().flatten());
        }
        Kind::Query(Query { sink: Some(sink), purpose, .. }) => {
            follow(&mut sink.schema, &old.columns, &new.columns)?;
            if let Purpose::Makes(id) = *purpose
                && let Some(stream) = catalog.get(id).filter(|made| made.topic().is_some())
            {
                let written = sink.schema.columns.iter().take(stream.columns.len());
                let types: Vec<_> = written.map(|column| column.ty.clone()).collect();
                let stream = with_types(stream, &types);
                catalog.insert(Arc::new(stream));
            }
        }
        _ => {}
    }
    catalog.insert(Arc::new(new));
    Ok(widener)
}

fn check_fits(columns: &[Field], types: &[Type]) -> Carried {
    match columns.iter().zip(types).find(|(column, ty)| !holds(ty, &column.ty)) {
        Some((Field { name, ty }, wanted)) => {
            Err(format!("would insert {ty} into \"{name}\", a column of type {wanted}"))
        }
        None => Ok(()),
    }
}

impl Binder<'_> {
    /// `columns` have their new types.
    pub fn retype(
        &mut self,
        old: &Arc<Relation>,
        columns: &[ast::ColumnDef],
        sql: &str,
    ) -> Result<Retyping> {
        let catalog = self.catalog;
        catalog.check_is_current(old)?;
        let new = Relation { sql: format!("{};\n{sql}", old.sql), ..self.retyped(old, columns)? };
        let changed = old.columns.iter().zip(&new.columns).filter(|(old, new)| old.ty != new.ty);
        let outgrown: Vec<_> = changed.map(|(old, _)| &old.ty).collect();
        let (mut next, mut retyping) = (Catalog::clone(catalog), Retyping::default());
        next.insert(Arc::new(new));

        for reader in each_after(catalog.iter(), |relation| typed_by(relation, catalog)) {
            let misreads = reader.misreads(&|id| next.get(id).map(Arc::as_ref));
            if !misreads && !miswrites(reader, &next) {
                continue;
            }
            if reader.temporary {
                retyping.ended.push(reader.id);
                continue;
            }
            let widener = carry(reader, &mut next).map_err(|why| obstructed(old, reader, &why))?;
            if misreads && self.cuts_to(reader, &outgrown) {
                return Err(obstructed(old, reader, "has a cast to the column's present length"));
            }
            retyping.fragile.extend(widener.forgives.then(|| reader.clone()));
            retyping.notices.extend(widener.sums.map(|ty| {
                format!(
                    "{} \"{}\" still sums as {ty}; a sum beyond that is listed in weir.errors",
                    reader.noun(),
                    reader.label()
                )
            }));
        }

        for (before, after) in catalog.iter().zip(next.iter()) {
            if !Arc::ptr_eq(before, after) {
                retyping.changes.push((before.clone(), Relation::clone(after)));
            }
        }
        let changed: Vec<_> = retyping.changes.iter().map(|change| change.0.id).collect();
        let next = Arc::new(next);
        for (view, _) in catalog.dependents(&changed) {
            let change = self.plain_view(view, &next);
            retyping.changes.extend(change.map_err(|why| obstructed(old, view, &why))?);
        }
        Ok(retyping)
    }

    /// The altered relation itself.
    fn retyped(&mut self, old: &Relation, columns: &[ast::ColumnDef]) -> Result<Relation> {
        let makes_it = |other: &Arc<Relation>| {
            other.query().is_some_and(|query| query.purpose == Purpose::Makes(old.id))
        };
        if !matches!(old.kind, Kind::Table | Kind::Stream(_) | Kind::TopicTable(_))
            || self.catalog.iter().any(makes_it)
        {
            let reason = "its columns have the types that its definition gives them";
            return Err(refusal(old, SqlState::WRONG_OBJECT_TYPE, reason)
                .with_hint("Alter the stream or table that it reads."));
        }
        let places = positions(old, columns.iter().map(|column| Name::of([&column.name])))?;
        let mut types = old.types();
        for (&at, column) in places.iter().zip(columns) {
            types[at] = self.declared(column)?.ty;
        }
        let mut new = with_types(old, &types);
        new.topic().map_or(Ok(()), |topic| topic.schema.check())?;
        self.dialect = old.dialect;
        for at in places.into_iter().filter(|&at| old.columns[at].ty != types[at]) {
            self.check_new_type(old, at, &new.columns[at])?;
        }
        self.breaches(&new).map_err(|error| {
            let reason = format!("one of its checks would not be valid: {error}");
            refusal(old, SqlState::FEATURE_NOT_SUPPORTED, &reason)
                .with_hint("DROP CONSTRAINT first, and ADD it again afterwards, with a cast.")
        })?;
        let first_added = types.len() - new.added.len();
        for (value, at) in new.added.iter_mut().zip(first_added..) {
            let mut literal = Expr::literal(value.clone(), old.columns[at].ty.clone());
            convert(&mut literal, &types[at]).map_err(SqlError::internal)?;
            *value = literal.constant()?;
        }
        Ok(new)
    }

    fn check_new_type(&mut self, old: &Relation, at: usize, new: &Field) -> Result<()> {
        let (Field { name, ty }, catalog) = (&old.columns[at], self.catalog);
        let reader = |wanted: &[usize]| {
            catalog.iter().filter(|reader| !reader.temporary).find(|reader| {
                let mut scans = reader.plan().into_iter().flat_map(|plan| plan.scans());
                scans.any(|(id, read)| id == old.id && read.iter().any(|at| wanted.contains(at)))
            })
        };
        let (schema, has_rows) =
            (old.topic().map(|topic| &topic.schema), !matches!(old.kind, Kind::Stream(_)));
        if widens(ty, &new.ty) {
            let moves_keys =
                schema.is_some_and(|it| it.origins[at] == Origin::Key && !keeps_bytes(it, at));
            if moves_keys && (has_rows || reader(&[at]).is_some()) {
                let reason = format!("key column \"{name}\" would be read from other bytes");
                return Err(refusal(old, SqlState::FEATURE_NOT_SUPPORTED, &reason)
                    .with_hint("Drop it and create it again, on a topic with the new keys."));
            }
            return Ok(());
        }
        if has_rows {
            let reason = format!("it stores \"{name}\", and {ty} to {} is no widening", new.ty);
            return Err(refusal(old, SqlState::FEATURE_NOT_SUPPORTED, &reason).with_hint(WIDENINGS));
        }
        if schema.and_then(|schema| schema.time.as_ref()).is_some_and(|time| time.column == at)
            && let Some(reader) = reader(&[Pseudo::Time.position(), Pseudo::Clock.position()])
        {
            return Err(obstructed(old, reader, &format!("takes its event time from \"{name}\"")));
        }
        if let Some((_, sql)) = old.defaults.iter().find(|default| default.0 == at) {
            let syntax = parse_expr(sql, old.dialect)?;
            let value = self.towards(&new.ty, |binder| binder.expr(&syntax, &Scope::default()));
            value.and_then(|value| self.assign(value, new)).map_err(|error| {
                let reason = format!("the default of \"{name}\" would not be valid: {error}");
                refusal(old, SqlState::DATATYPE_MISMATCH, &reason)
                    .with_hint("Drop it and create it again.")
            })?;
        }
        Ok(())
    }

    /// Whether a definition casts to a `varchar(n)` that is in one of these types. Of a value that
    /// had that type already, the plan has no such cast, and would let a longer one through uncut.
    fn cuts_to(&self, reader: &Relation, outgrown: &[&Type]) -> bool {
        let is_outgrown = |part: &Type| {
            matches!(part, Type::Varchar(Some(_)))
                && outgrown.iter().any(|ty| ty.any(&|other| other == part))
        };
        let cuts =
            |written: &ast::DataType| self.data_type(written).is_ok_and(|ty| ty.any(&is_outgrown));
        let mut needed = reader.needs.iter().filter_map(|&id| self.catalog.get(id));
        cast_types(&reader.sql, reader.dialect).iter().any(cuts)
            || needed.any(|view| matches!(view.kind, Kind::View(_)) && self.cuts_to(view, outgrown))
    }

    /// A plain view is bound whenever it is read, so only the types that it is listed with change.
    fn plain_view(&self, view: &Arc<Relation>, next: &Arc<Catalog>) -> Carried<Option<Amendment>> {
        if !matches!(view.kind, Kind::View(_)) {
            return Ok(None);
        }
        let types_in = |catalog: &Arc<Catalog>| {
            let mut binder = Binder::new(catalog, self.session, Parameters::none());
            binder.read(view.clone(), &Name::of([])).map(|plan| plan.types())
        };
        match types_in(next) {
            Ok(types) if types == view.types() => Ok(None),
            Ok(types) => Ok(Some(amended(view, |new| set_types(&mut new.columns, &types)))),
            Err(_) if types_in(self.catalog).is_err() => Ok(None),
            Err(error) => Err(format!("would not be valid: {error}")),
        }
    }
}
