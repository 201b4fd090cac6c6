//! Reads a relation as a stream of events or as a table.

use std::sync::Arc;

use weir_types::record::Origin;
use weir_types::{Result, SqlError, Type};

use super::{Bounds, Flow, Key, bigint, never, wrong_kind};
use crate::bind::Binder;
use crate::bind::scope::Scope;
use crate::catalog::{Kind, Pseudo, Relation};
use crate::expr::Expr;
use crate::parse::{Name, Source};
use crate::plan::{Column, Events, Plan, Stamp};

/// What a query needs of a source.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    /// Its output goes to a topic.
    pub persistent: bool,
    /// A table on a topic gives its present rows, with no pseudo-columns, and not its history.
    pub present: bool,
    /// A stream's events go to a window or a join, which need their clock.
    pub timed: bool,
    /// A table is on the right of a stream.
    pub looked_up: bool,
}

pub(super) fn is_stream(relation: &Relation) -> bool {
    matches!(relation.kind, Kind::Stream(_))
}

/// Whether it is a table whose records may leave values out, so that only its rows are whole.
fn is_patched(relation: &Relation) -> bool {
    matches!(&relation.kind, Kind::TopicTable(topic) if topic.schema.value_format.is_debezium())
}

/// Whether a relation with no key is a list of events.
pub(super) fn only_grows(relation: &Relation) -> bool {
    relation.plan().is_some_and(|plan| plan.append_only)
}

/// A relation's rows, which are the plan's first columns, as a table with no order of arrival.
fn rows(relation: &Relation, alias: &str, plan: Plan) -> Flow {
    let schema = relation.home().map(|topic| &topic.schema);
    let key = match schema {
        Some(schema) => schema.positions(&Origin::Key),
        None => relation.key.clone().unwrap_or_default(),
    };
    let key: Vec<_> = key.into_iter().map(|at| &plan.columns[at]).collect();
    let window = schema.and_then(|schema| {
        let bound = |origin| Some(plan.columns[*schema.positions(&origin).first()?].expr());
        let retention = match &relation.kind {
            Kind::Derived(derived) => derived.window.map(|window| window.1),
            _ => None,
        };
        let (start, end) = (bound(Origin::WindowStart)?, bound(Origin::WindowEnd)?);
        Some(Bounds { kind: schema.windowed?, start, end, retention })
    });
    let (visible, rowtime) =
        plan.columns[..relation.columns.len()].split_at(relation.visible().len());
    let mut scope = Scope::default();
    scope.add(Some(alias), visible);
    scope.add_hidden(Some(alias), rowtime);
    let time = rowtime.first().map_or(Expr::null(Type::Int8), Column::expr);
    Flow {
        scope,
        is_table: true,
        key: key.iter().map(|column| Key::of(column.expr())).collect(),
        source_keys: key.iter().map(|column| column.id).collect(),
        window,
        stamp: Stamp { time, clock: bigint(i64::MIN), arrival: bigint(0) },
        order: [bigint(0), bigint(0)],
        deleted: never(),
        plan,
    }
}

impl Binder<'_> {
    pub(super) fn source_flow(&mut self, source: &Source, reading: Reading) -> Result<Flow> {
        let relation = self.relation(&source.name)?;
        self.check_read(&relation)?;
        let alias = source.alias.as_deref().unwrap_or(source.name.last());
        if source.as_stream && is_stream(&relation) {
            let error = wrong_kind(format!("\"{}\" is a stream already", relation.name));
            return Err(source.name.blame(error.with_hint("Leave TO_STREAM out.")));
        }
        let as_stream = source.as_stream || is_stream(&relation);
        let mut flow = if relation.topic().is_some()
            && !is_patched(&relation)
            && (as_stream || !reading.present)
        {
            self.record_flow(&relation, alias, as_stream, reading)
        } else {
            self.row_flow(&relation, &source.name, alias, as_stream)?
        };
        if as_stream && flow.is_table {
            flow = self
                .changes_as_stream(flow, &relation, reading)
                .map_err(|error| source.name.blame(error))?;
        }
        // What reads it could not tell a window that expires from one that is deleted.
        if flow.is_table && flow.window.is_some() && reading.persistent {
            let what = format!("a persistent query on windowed table \"{}\"", relation.name);
            let hint = format!("Read its changes, with TO_STREAM({}).", relation.name);
            return Err(source.name.blame(SqlError::unsupported(what).with_hint(hint)));
        }
        let schema = self.catalog.get(relation.schema).filter(|_| source.alias.is_none());
        flow.scope.schemas.push((alias.to_owned(), schema.map(|schema| schema.name.clone())));
        if self.is_ksql() {
            let first = flow.identity().iter().flat_map(Expr::columns).collect::<Vec<_>>();
            let place = |id| first.iter().position(|&key| key == id).unwrap_or(first.len());
            flow.scope.items.sort_by_key(|item| place(item.column.id));
        }
        Ok(flow)
    }

    /// A table's stored rows, and then their changes, whether or not the query is paused.
    pub(super) fn stored_flow(&mut self, relation: &Arc<Relation>, alias: &str) -> Flow {
        rows(relation, alias, self.scan_with(relation, &[]))
    }

    /// The present rows of a table or a view, and then their changes. If those are to become
    /// `records`, a window that expires is not among them.
    pub(super) fn row_flow(
        &mut self,
        relation: &Arc<Relation>,
        name: &Name,
        alias: &str,
        records: bool,
    ) -> Result<Flow> {
        let mut flow = match relation.kind {
            Kind::View(_) => {
                let outer = std::mem::replace(&mut self.maintained, true);
                let plan = self.read(relation.clone(), name);
                self.maintained = outer;
                rows(relation, alias, plan?)
            }
            Kind::Table | Kind::TopicTable(_) | Kind::MaterializedView(_) | Kind::Derived(_) => {
                self.stored_flow(relation, alias)
            }
            _ => {
                let message =
                    format!("the changes of {} \"{name}\" can't be read", relation.noun());
                return Err(name.blame(wrong_kind(message)));
            }
        };
        let bounds = flow.window.as_ref().filter(|_| records);
        let window = bounds.and_then(|bounds| Some((bounds.end.clone(), bounds.retention?)));
        flow.plan = flow.plan.events(Events::Hold { window }, Vec::new(), &mut self.ids);
        Ok(flow)
    }

    /// A topic's records, or the table that they make.
    fn record_flow(
        &mut self,
        relation: &Arc<Relation>,
        alias: &str,
        as_stream: bool,
        reading: Reading,
    ) -> Flow {
        let plan = self.scan_with(relation, &Pseudo::ALL);
        let pseudo = plan.columns[relation.columns.len()..].to_vec();
        let read = |which: Pseudo| pseudo[which as usize].expr();
        let mut flow = rows(relation, alias, plan);
        flow.scope.add_hidden(Some(alias), &pseudo[..Pseudo::Deleted as usize]);
        flow.scope.arrival = Some(read(Pseudo::Arrival));
        (flow.stamp.time, flow.stamp.arrival) = (read(Pseudo::Time), read(Pseudo::Arrival));
        // A plan that reads the clock must keep a watermark, so only one that needs to does.
        let is_clocked = if as_stream { reading.timed } else { reading.looked_up };
        if is_clocked {
            flow.stamp.clock = read(Pseudo::Clock);
        }
        if as_stream {
            (flow.is_table, flow.deleted) = (false, read(Pseudo::Deleted));
            flow.order[0] = read(Pseudo::Arrival);
        } else {
            let latest = Events::Latest {
                key: flow.identity(),
                deleted: read(Pseudo::Deleted),
                stamp: flow.stamp.clone(),
                versions: reading.looked_up,
            };
            flow.plan = flow.plan.events(latest, Vec::new(), &mut self.ids);
        }
        flow
    }

    /// `TO_STREAM` of a relation that isn't read from a topic.
    fn changes_as_stream(
        &mut self,
        flow: Flow,
        relation: &Relation,
        reading: Reading,
    ) -> Result<Flow> {
        let name = &relation.name;
        if reading.timed {
            let what = format!("a window or a join directly on the changes of \"{name}\"");
            return Err(SqlError::unsupported(what).with_hint(format!(
                "Make a stream of them first, with SELECT * FROM TO_STREAM({name})."
            )));
        }
        match relation.key {
            Some(_) => {
                let mut columns: Vec<_> = flow.plan.columns.iter().map(Column::expr).collect();
                let key = flow.identity();
                Ok(self.changelog(flow, key, &mut columns, false)?.0)
            }
            None if only_grows(relation) => Ok(Flow { is_table: false, ..flow }),
            None => Err(wrong_kind(format!("\"{name}\" has no key to tell its changes by"))
                .with_hint(
                    "Use a table with a primary key, or a materialized view with GROUP BY.",
                )),
        }
    }
}
