//! Ends a flow in records, for a topic or for a client.

use itertools::Itertools;
use weir_types::record::Origin;
use weir_types::{Field, Result, SqlError, Type};

use super::source::{Reading, is_stream};
use super::{Flow, bigint, invalid, never};
use crate::bind::select::Output;
use crate::bind::topic::Layout;
use crate::bind::{Binder, Definition};
use crate::catalog::{Kind, Pseudo, Purpose, Query, Relation, RelationId, Sink, Topic};
use crate::expr::{Expr, Op};
use crate::parse;
use crate::plan::{Column, Events, Plan};
use crate::stream::{self, Node};

/// One of the columns that a topic's records hold.
pub(super) struct Part {
    pub name: String,
    pub origin: Origin,
    pub value: Expr,
}

/// What `Changelog` adds for Debezium's format.
pub(super) struct Before {
    is_new: Expr,
    /// Each column's id, with the column that has its old value.
    columns: Vec<(usize, Column)>,
}

/// The key, the window's bounds and then the value.
pub(super) fn parts(flow: &Flow, mut outputs: Vec<Output>) -> Result<Vec<Part>> {
    let mut parts = Vec::new();
    for key in &flow.key {
        let places =
            |spelling: &Expr| outputs.iter().positions(|it| it.1 == *spelling).collect_vec();
        let found = key.spellings.iter().map(places).find(|places| !places.is_empty());
        let at = match found.as_deref() {
            Some(&[at]) => at,
            Some(places) => {
                let names = places.iter().map(|&at| format!("\"{}\"", outputs[at].0)).join(" and ");
                return Err(invalid(format!(
                    "the projection has a key column more than once, as {names}"
                ))
                .with_hint(
                    "A key column goes in the record's key. AS_VALUE copies it to the value.",
                ));
            }
            None => return Err(missing_key(flow, &key.spellings)),
        };
        parts.push(Part {
            name: outputs.remove(at).0,
            origin: Origin::Key,
            value: key.value.clone(),
        });
    }
    if let Some(window) = flow.window.clone() {
        parts.push(Part {
            name: "windowstart".to_owned(),
            origin: Origin::WindowStart,
            value: window.start,
        });
        parts.push(Part {
            name: "windowend".to_owned(),
            origin: Origin::WindowEnd,
            value: window.end,
        });
    }
    parts.extend(outputs.into_iter().map(|(name, value)| Part {
        name,
        origin: Origin::Value,
        value,
    }));
    Ok(parts)
}

fn missing_key(flow: &Flow, spellings: &[Expr]) -> SqlError {
    let name = |spelling: &Expr| {
        let item = flow.scope.items.iter().find(|item| item.column.expr() == *spelling);
        let column = flow.plan.columns.iter().find(|column| column.expr() == *spelling);
        let written = item.map(|item| item.table.iter().chain([&item.name]).join("."));
        written
            .or(column.map(|column| column.name.to_string()))
            .filter(|name| !name.starts_with('#'))
    };
    let hint = match spellings.iter().filter_map(name).join(" or ") {
        names if names.is_empty() => "Select each GROUP BY or PARTITION BY expression.".to_owned(),
        names => format!("Select {names}, under any name."),
    };
    invalid("the projection lacks a key column").with_hint(hint)
}

pub(super) fn layout(flow: &Flow, parts: &[Part]) -> Layout {
    Layout {
        columns: parts.iter().map(|part| Field::new(&part.name, part.value.ty.clone())).collect(),
        origins: parts.iter().map(|part| part.origin.clone()).collect(),
        keyed: flow.is_table && !flow.key.is_empty(),
        windowed: flow.window.as_ref().map(|window| window.kind),
    }
}

/// A sink whose rows have the topic's columns, then their time and whether they are deleted.
pub(super) fn sink_to(topic: &Topic, debezium: bool) -> Sink {
    let mut schema = topic.schema.clone();
    schema.columns.extend([Pseudo::Time.field(), Pseudo::Deleted.field()]);
    schema.origins.extend([Origin::Time, Origin::Deleted]);
    Sink { topic: topic.name.clone(), schema, debezium }
}

impl Binder<'_> {
    /// A table's changes as a stream, which has just the `values`, the `key` and the time.
    pub(super) fn changelog(
        &mut self,
        mut flow: Flow,
        mut key: Vec<Expr>,
        values: &mut [Expr],
        before: bool,
    ) -> Result<(Flow, Option<Before>)> {
        let kept_until =
            flow.window.as_ref().and_then(|it| Some(vec![it.end.clone(), bigint(it.retention?)]));
        let mut expires = kept_until.map(|terms| self.call("+", terms)).transpose()?;
        let carried =
            values.iter_mut().chain(&mut key).chain(&mut expires).chain([&mut flow.stamp.time]);
        let plan = flow.plan.precompute(carried, &mut self.ids);
        let time = flow.stamp.time.clone();
        let read: Vec<_> = values
            .iter()
            .chain(&key)
            .chain(&expires)
            .chain([&time])
            .flat_map(Expr::columns)
            .collect();
        let kept: Vec<_> =
            plan.columns.iter().filter(|it| read.contains(&it.id)).cloned().collect();

        let mut added = vec![self.ids.column("#deleted", Type::Bool)];
        let before = before.then(|| {
            let is_new = added.push_mut(self.ids.column("#new", Type::Bool)).expr();
            let old = |column: &Column| (column.id, added.push_mut(self.ids.copy(column)).clone());
            Before { is_new, columns: kept.iter().map(old).collect() }
        });
        (flow.is_table, flow.deleted) = (false, added[0].expr());
        // Deletions go first, so that a merged session's record follows those that it replaces.
        let rank =
            Expr::new(Op::Case, vec![flow.deleted.clone(), bigint(0), bigint(1)], Type::Int8);
        flow.order = [rank, time.clone().or_else(bigint(0))];
        let time = Some(time).filter(|time| flow.window.is_none() && time.as_column().is_some());
        let changelog = Events::Changelog { key, before: before.is_some(), time, expires };
        flow.plan = plan.select(kept).events(changelog, added, &mut self.ids);
        Ok((flow, before))
    }

    /// The query that writes a stream's events to a sink. There is a part for each of its columns.
    pub(super) fn writer(
        &mut self,
        flow: Flow,
        parts: Vec<Part>,
        before: Option<Before>,
        sink: Sink,
        purpose: Purpose,
    ) -> Result<Relation> {
        let mut outputs: Vec<_> = parts.into_iter().map(|part| (part.name, part.value)).collect();
        outputs.push((Pseudo::Time.field().name, flow.stamp.time.clone()));
        let old = before.map(|Before { is_new, columns }| {
            let old_value = |(name, value): &Output| {
                let mut value = value.clone();
                value.replace(&mut |it| {
                    Some(columns.iter().find(|old| Some(old.0) == it.as_column())?.1.expr())
                });
                (format!("#old {name}"), value)
            };
            let (first, last) = (("#new".to_owned(), is_new), ("#old deleted".to_owned(), never()));
            [first].into_iter().chain(outputs.iter().map(old_value)).chain([last]).collect_vec()
        });
        outputs.push((Pseudo::Deleted.field().name, flow.deleted.clone()));
        outputs.extend(old.into_iter().flatten());
        self.ordered_query(flow, outputs, purpose, Some(sink))
    }

    /// A query, which is yet to be given its name and its text.
    fn ordered_query(
        &mut self,
        flow: Flow,
        mut outputs: Vec<Output>,
        purpose: Purpose,
        sink: Option<Sink>,
    ) -> Result<Relation> {
        outputs.extend(["#order", "#suborder"].map(str::to_owned).into_iter().zip(flow.order));
        let lower = |plan| stream::lower_records(plan, purpose == Purpose::Push);
        self.running(flow.plan, outputs, lower, |plan| Kind::Query(Query { plan, purpose, sink }))
    }

    /// A relation that computes `outputs` from `plan`, and needs what has been read for it.
    pub(super) fn running(
        &mut self,
        plan: Plan,
        outputs: Vec<Output>,
        lower: impl FnOnce(Plan) -> Result<(Node, u32)>,
        kind: impl FnOnce(Node) -> Kind,
    ) -> Result<Relation> {
        let named = |(name, value): Output| (self.ids.column(name, value.ty.clone()), value);
        let plan = plan.project(outputs.into_iter().map(named));
        let columns = plan.columns.iter().map(Column::field).collect();
        let (node, tables) = lower(plan.finish(&mut self.ids))?;
        let read = node.scans().into_iter().map(|scan| scan.0);
        let needs = std::mem::take(&mut self.named).into_iter().chain(read).unique().collect();
        let relation = Relation::new(String::new(), columns, kind(node), String::new());
        Ok(Relation { tables, needs, dialect: self.dialect, ..relation })
    }

    /// Whether a query's streams are read from their present ends.
    pub(super) fn reads_from_end(&self, query: &parse::Query, by_default: bool) -> Result<bool> {
        let from_end = match self.session.setting("auto.offset.reset")?.as_str() {
            "" => by_default,
            written => written == "latest",
        };
        Ok(from_end && self.begins_with_stream(query)?)
    }

    fn begins_with_stream(&self, query: &parse::Query) -> Result<bool> {
        let first = self.relation(&query.from.name)?;
        Ok(query.from.as_stream || is_stream(&first))
    }

    /// `SELECT … EMIT`, as a temporary query. Its `LIMIT` is left to the caller.
    pub fn push(&mut self, query: &parse::Query) -> Result<Definition> {
        let from_end = self.reads_from_end(query, true)?;
        // Past events are joined to a table as it then was, which only its records can tell.
        let present = from_end || !self.begins_with_stream(query)?;
        let (mut flow, outputs) =
            match self.query_flow(query, Reading { present, ..Reading::default() }) {
                // The records have pseudo-columns, which the rows lack.
                Err(_) if present => self.query_flow(query, Reading::default())?,
                bound => bound?,
            };
        let mut values: Vec<_> =
            outputs.iter().map(|output| self.lenient(output.1.clone())).collect();
        if flow.is_table {
            if flow.key.is_empty() {
                let error = SqlError::unsupported("a push query on a table with no key")
                    .with_hint("SUBSCRIBE follows any query, and tells insertions from deletions.");
                return Err(query.from.name.blame(error));
            }
            let bounds = flow.window.iter().flat_map(|window| [&window.start, &window.end]);
            let shown: Vec<_> =
                flow.key.iter().flat_map(|key| &key.spellings).chain(bounds).cloned().collect();
            flow = self.settle_volatile(flow, &mut values)?;
            let key = flow.identity();
            flow = self.changelog(flow, key, &mut values, false)?.0;
            for (value, _) in values.iter_mut().zip(&outputs).filter(|it| !shown.contains(&it.1.1))
            {
                *value = flow.unless_deleted(value.clone());
            }
        }
        let outputs = outputs.into_iter().map(|output| output.0).zip(values).collect();
        let made = self.ordered_query(flow, outputs, Purpose::Push, None)?;
        let relation =
            Relation { name: "push".to_owned(), sql: query.sql.clone(), temporary: true, ..made };
        Ok(Definition { from_end, ..self.placed(RelationId::PUBLIC, relation).into() })
    }
}
