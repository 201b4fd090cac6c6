//! Binds what is defined by a query: materialized views, plain views and indexes.

use std::sync::Arc;

use itertools::Itertools;
use weir_types::{Field, Result, SqlError, SqlState};

use super::coerce::check_comparable;
use super::constraint::unused;
use super::definition::check_names;
use super::from::rename;
use super::write::positions;
use super::{Binder, Definition, Query};
use crate::aggregate::{Call, Function};
use crate::catalog::{self, Disparity, Index, Kind, Purpose, Relation, RelationId};
use crate::expr::{Comparison, Expr};
use crate::parse::{CreateIndex, CreateView, Name, Noun, Subscribed, parse_query};
use crate::plan::{Column, Plan, passed};
use crate::stream::{self, Node};

fn fields(plan: &Plan) -> Vec<Field> {
    plan.columns.iter().map(Column::field).collect()
}

fn wrong_kind(name: &Name, message: String) -> SqlError {
    name.blame(SqlError::new(SqlState::WRONG_OBJECT_TYPE, message))
}

impl Binder<'_> {
    pub fn create_view(&mut self, create: &CreateView) -> Result<Definition> {
        self.maintained = create.noun != Noun::View;
        self.parameters = super::Parameters::none();
        self.references = (!self.maintained).then(Vec::new);
        let (schema, name) = self.new_name(&create.name)?;
        let mut plan = self.typed_query(&create.query, None)?.renamed(&mut self.ids);
        rename(&mut plan, &name, &create.columns.iter().collect::<Vec<_>>())?;
        check_names(&fields(&plan))?;
        if create.noun == Noun::Sink {
            let kind = |plan: Node| {
                // With no rows to store, it doesn't matter where they end up.
                let plan = match plan.operator {
                    stream::Operator::Exchange(_) => plan.inputs[0].clone(),
                    _ => plan,
                };
                Kind::Query(catalog::Query { plan, purpose: Purpose::Sink, sink: None })
            };
            let sink = self.maintain(name, plan, None, &create.sql, kind)?;
            return Ok(self.placed(schema, Relation { key: None, ..sink }).into());
        }
        if self.maintained {
            let view = self.maintain(name, plan, None, &create.sql, Kind::MaterializedView)?;
            let view = self.placed(schema, Relation { history: create.history, ..view });
            return match self.catalog.named(schema, &view.name).filter(|_| create.or_replace) {
                Some(old) => self.replace_materialized(old, view, &create.name),
                None => Ok(view.into()),
            };
        }
        let mut view = Relation::new(
            name,
            fields(&plan),
            Kind::View(create.query_sql.clone()),
            create.sql.clone(),
        );
        (view.needs, view.dialect) = (self.named.iter().copied().collect(), self.dialect);
        view.references = self.references.take().unwrap_or_default();
        let view = self.placed(schema, view);
        let Some(old) = self.catalog.named(schema, &view.name).filter(|_| create.or_replace) else {
            return Ok(view.into());
        };
        if !matches!(old.kind, Kind::View(_)) {
            return Err(wrong_kind(&create.name, format!("\"{}\" is not a view", old.name)));
        }
        if !view.columns.starts_with(&old.columns) {
            let message =
                "a replacement can add columns to a view, but not drop, rename or retype any";
            return Err(SqlError::new(SqlState::INVALID_TABLE_DEFINITION, message));
        }
        Ok(Definition { replaces: vec![old.clone()], ..view.into() })
    }

    fn replace_materialized(
        &self,
        old: &Arc<Relation>,
        mut view: Relation,
        name: &Name,
    ) -> Result<Definition> {
        if !matches!(old.kind, Kind::MaterializedView(_)) {
            return Err(wrong_kind(name, format!("\"{}\" is not a materialized view", old.name)));
        }
        // Under the old key, subscribers can go on and readers are given just what differs.
        let is_read = self.catalog.iter().any(|reader| reader.inputs().contains(&old.id));
        if view.columns == old.columns || is_read && view.columns.starts_with(&old.columns) {
            view.prefer_key(old.key.as_deref());
        }
        let successor = self.successor(old, view).map_err(|error| name.blame(error))?;
        Ok(Definition { replaces: vec![old.clone()], ..successor.into() })
    }

    /// Makes `new` the temporary relation that is built beside `old`, and then takes its place.
    pub(super) fn successor(&self, old: &Relation, mut new: Relation) -> Result<Relation> {
        // A refusal names dependents, which are no one else's business.
        self.check_owner(old)?;
        self.catalog.fallout(old, &new, Disparity::default())?;
        for (dependent, _) in self.catalog.dependents(&[old.id]) {
            dependent.sink().map_or(Ok(()), |sink| self.check_no_loop(&new, &sink.topic))?;
        }
        new.needs.push(old.id);
        Ok(self.placed(old.schema, Relation { temporary: true, ..new }))
    }

    /// What `SUBSCRIBE` follows: a relation that exists, or a temporary one that is yet to be made.
    pub fn subscribed(&mut self, to: &Subscribed) -> Result<Arc<Relation>> {
        self.maintained = true;
        let (plan, sql) = match to {
            Subscribed::Query(query, sql) => (self.typed_query(query, None)?, sql.clone()),
            Subscribed::Relation(name) => {
                let relation = self.relation(name)?;
                self.check_read(&relation)?;
                match relation.kind {
                    Kind::System(_) => {
                        return Err(SqlError::unsupported("SUBSCRIBE to a system view")
                            .with_hint("Poll it with SELECT."));
                    }
                    Kind::View(_)
                    | Kind::Index(_)
                    | Kind::Query(_)
                    | Kind::Derived(_)
                    | Kind::Sequence(_) => {
                        let rows = self.read(relation.clone(), name)?;
                        let visible = rows.columns[..relation.visible().len()].to_vec();
                        (rows.select(visible), relation.sql.clone())
                    }
                    _ => return Ok(relation),
                }
            }
        };
        let plan = plan.renamed(&mut self.ids);
        // While it is only being described, parameters have no values to be lowered with.
        if self.parameters.values.is_none() {
            return Ok(Arc::new(Relation::new(String::new(), fields(&plan), Kind::Table, sql)));
        }
        let view =
            self.maintain("subscription".to_owned(), plan, None, &sql, Kind::MaterializedView)?;
        Ok(Arc::new(self.placed(RelationId::PUBLIC, Relation { temporary: true, ..view })))
    }

    fn maintain(
        &mut self,
        name: String,
        plan: Plan,
        key: Option<Vec<usize>>,
        sql: &str,
        kind: impl FnOnce(Node) -> Kind,
    ) -> Result<Relation> {
        let columns = fields(&plan);
        let (node, tables) = stream::lower(plan.finish(&mut self.ids), key)?;
        let key = node.key.clone().map(|key| key.into_iter().unique().collect());
        let read = node.scans().into_iter().map(|scan| scan.0);
        let needs = self.named.iter().copied().chain(read).unique().collect();
        Ok(Relation {
            key,
            tables,
            needs,
            dialect: self.dialect,
            ..Relation::new(name, columns, kind(node), sql.to_owned())
        })
    }

    /// The rows of a relation that `FROM` names.
    pub(super) fn read(&mut self, relation: Arc<Relation>, name: &Name) -> Result<Plan> {
        if !matches!(relation.kind, Kind::System(_)) {
            self.named.insert(relation.id);
        }
        let sql = match &relation.kind {
            Kind::View(sql) => sql,
            Kind::Index(_) => return Err(wrong_kind(name, format!("\"{name}\" is an index"))),
            Kind::Sequence(_) => {
                let error = SqlError::unsupported("reading a sequence as a table");
                return Err(name.blame(error.with_hint("Call currval, or read pg_sequences.")));
            }
            Kind::Query(_) | Kind::Type => {
                let message = format!("\"{name}\" is a {}, which has no rows", relation.noun());
                return Err(wrong_kind(name, message));
            }
            _ => return Ok(self.scan(relation)),
        };
        let outside = (
            std::mem::take(&mut self.ctes),
            self.named.clone(),
            std::mem::replace(&mut self.dialect, relation.dialect),
            self.references.replace(relation.references.clone()),
        );
        let reader = self.rights.view.replace(relation.clone());
        let plan =
            parse_query(sql, relation.dialect).and_then(|query| self.typed_query(&query, None));
        (self.ctes, self.named, self.dialect, self.references) = outside;
        self.rights.view = reader;
        let plan = plan.map_err(|error| name.blame(error.without_location()))?;
        let output = |(field, column): (&Field, &Column)| {
            (self.ids.column(field.name.as_str(), column.ty.clone()), column.expr())
        };
        let outputs: Vec<_> = relation.columns.iter().zip(&plan.columns).map(output).collect();
        let plan = if self.is_guest_of(&relation) { plan.fenced() } else { plan };
        Ok(plan.project(outputs))
    }

    pub fn create_index(&mut self, create: &CreateIndex) -> Result<Definition> {
        let on = self.relation(&create.on)?;
        match on.kind {
            Kind::Table => {}
            Kind::TopicTable(_) | Kind::MaterializedView(_) | Kind::Derived(_)
                if !create.unique => {}
            Kind::TopicTable(_) | Kind::MaterializedView(_) | Kind::Derived(_) => {
                let what = format!(
                    "a unique index on {} \"{}\", which can't refuse a row,",
                    on.noun(),
                    on.name
                );
                return Err(SqlError::unsupported(what).with_hint("Leave UNIQUE out."));
            }
            _ => {
                let error = wrong_kind(
                    &create.on,
                    format!("cannot create an index on {} \"{}\"", on.noun(), on.name),
                );
                return Err(error.with_hint("Index a materialized view of it."));
            }
        }
        let columns = positions(&on, create.columns.iter().cloned())?;
        columns.iter().try_for_each(|&at| check_comparable(&on.columns[at].ty, false))?;
        let name = match &create.name {
            Some(name) if name.parts.len() > 1 => {
                let error = SqlError::syntax("an index's name can't have a schema");
                return Err(name.blame(error.with_hint("It is always in its table's.")));
            }
            Some(name) => name.last().to_owned(),
            None => {
                let stem = format!("{}_{}_idx", on.name, create.columns.iter().join("_"));
                unused(&stem, |name| self.catalog.named(on.schema, name).is_some())
            }
        };
        self.new_index(&on, name, columns, create.unique, &create.sql).map(Definition::from)
    }

    pub(super) fn new_index(
        &mut self,
        on: &Arc<Relation>,
        name: String,
        columns: Vec<usize>,
        unique: bool,
        sql: &str,
    ) -> Result<Relation> {
        let rows = self.scan(on.clone());
        let canonical = |&at: &usize| {
            let Column { id, name, ty } = &rows.columns[at];
            (self.ids.column(name.clone(), ty.base()), Expr::column(*id, ty.base()).keyed())
        };
        let outputs: Vec<_> = columns.iter().map(canonical).chain(passed(&rows.columns)).collect();
        let width = columns.len();
        let key =
            on.key.as_ref().map(|key| (0..width).chain(key.iter().map(|at| at + width)).collect());
        let plan = rows.project(outputs).renamed(&mut self.ids);
        let kind =
            |plan| Kind::Index(Index { on: on.id, columns, unique, constraint: false, plan });
        let index = self.maintain(name, plan, key, sql, kind)?;
        Ok(Relation { owner: on.owner, ..self.placed(on.schema, index) })
    }

    /// The values that break a unique index.
    pub fn duplicates(&mut self, table: Arc<Relation>, index: &Index) -> Query {
        let rows = self.scan(table);
        let key: Vec<_> = index.columns.iter().map(|&at| rows.columns[at].clone()).collect();
        let copies = self.ids.anonymous(weir_types::Type::Int8);
        let repeated =
            copies.expr().compare(Comparison::Gt, Expr::literal(1_i64, copies.ty.clone()));
        let count = Call::new(Function::Count, Vec::new(), copies.ty.clone());
        let plan = rows
            .filter(key.iter().map(|column| column.expr().is_null().negated()).collect())
            .aggregate(passed(&key), vec![(copies, count)], &mut self.ids)
            .filter(vec![repeated])
            .select(key);
        Query { fields: fields(&plan), plan: plan.finish(&mut self.ids), origins: Arc::default() }
    }

    /// A materialized view, by its name.
    pub fn materialized(&self, name: &Name) -> Result<Arc<Relation>> {
        let relation = self.relation(name)?;
        match relation.kind {
            Kind::MaterializedView(_) => self.check_owner(&relation).map(|()| relation),
            _ => Err(wrong_kind(name, format!("\"{name}\" is not a materialized view"))),
        }
    }
}
