//! `CREATE STREAM … AS`, `CREATE TABLE … AS` and `INSERT INTO … SELECT`.

use std::sync::Arc;

use itertools::Itertools;
use weir_types::record::{Origin, TimeColumn};
use weir_types::{Field, Result, SqlError, SqlState, Type};

use super::output::{Part, layout, parts, sink_to};
use super::source::{Reading, is_stream, topic_of};
use super::{BOUNDS, Flow, coalesce, invalid, wrong_kind};
use crate::bind::definition::check_names;
use crate::bind::topic::{Output, TopicOptions};
use crate::bind::{Binder, Definition, Parameters};
use crate::cast::Context;
use crate::catalog::{Derived, Kind, Pseudo, Purpose, Relation, RelationId, Topic};
use crate::expr::{Expr, Op};
use crate::parse::{Ksql, Query, duration};
use crate::plan::Events;
use crate::stream::{self, Node, Operator};

const PSEUDO_COLUMNS: [&str; 3] = ["rowtime", "rowpartition", "rowoffset"];

fn check_kind(flow: &Flow, query: &Query, wants_table: bool) -> Result<()> {
    Err(match (flow.is_table, wants_table) {
        (true, false) => {
            let what = if query.group_by.is_empty() { "a query on tables" } else { "an aggregate" };
            wrong_kind(format!("{what} makes a table, not a stream")).with_hint(
                "Use CREATE TABLE ... AS. TO_STREAM reads a table's changes as a stream.",
            )
        }
        (false, true) => {
            wrong_kind("a query on a stream with no GROUP BY makes a stream, not a table")
                .with_hint("Use CREATE STREAM ... AS.")
        }
        (true, true) if flow.key.is_empty() => invalid("the query's result has no key")
            .with_hint("Add GROUP BY, or use CREATE MATERIALIZED VIEW."),
        _ => return Ok(()),
    })
}

fn keeps_state(operator: &Operator) -> bool {
    match operator {
        Operator::Events(events, _) => !matches!(
            **events,
            Events::Hold { .. } | Events::Changelog { .. } | Events::OnTime { .. }
        ),
        Operator::Scan { .. } | Operator::Filter(_) | Operator::Project(_) => false,
        Operator::Exchange(_) | Operator::Expand(_) => false,
        _ => true,
    }
}

/// Whether a plan can be exchanged for another between two epochs.
fn is_stateless(plan: &Node) -> bool {
    !plan.any(&keeps_state)
}

/// Whether `new` can take over `old`'s state: they differ only in which events reach it.
fn shares_state(old: &Node, new: &Node) -> bool {
    if is_stateless(old) && is_stateless(new) && old.append_only && new.append_only {
        return old.types() == new.types();
    }
    // A table's rows that passed the old filter would never be retracted under the new one.
    if matches!(&old.operator, Operator::Events(events, _) if matches!(**events, Events::Latest { .. }))
        && old.inputs.iter().all(is_stateless)
    {
        return serde_json::to_string(old).ok() == serde_json::to_string(new).ok();
    }
    let spelled = |node: &Node| serde_json::to_string(&node.operator).ok();
    spelled(old) == spelled(new)
        && old.inputs.iter().zip(&new.inputs).all(|(old, new)| shares_state(old, new))
}

/// Whether two queries have the same operators of some kind, with all that feeds them.
fn agree_on(old: &Relation, new: &Relation, kind: fn(&Operator) -> bool) -> bool {
    fn spelled(plan: &Node, kind: fn(&Operator) -> bool) -> Vec<Option<String>> {
        match kind(&plan.operator) {
            true => vec![serde_json::to_string(plan).ok()],
            false => plan.inputs.iter().flat_map(|input| spelled(input, kind)).collect(),
        }
    }
    old.plan().map(|plan| spelled(plan, kind)) == new.plan().map(|plan| spelled(plan, kind))
}

/// Whether it keeps a table's changes while its query is paused.
fn holds(operator: &Operator) -> bool {
    matches!(operator, Operator::Events(events, _) if matches!(**events, Events::Hold { .. }))
}

/// Fails if `old` is paused, and `new` would misread the changes that it has kept.
fn check_held(old: &Relation, new: &Relation) -> Result<()> {
    if !old.paused || agree_on(old, new, holds) {
        return Ok(());
    }
    let message = format!("cannot replace query \"{}\" while it is paused", old.label());
    Err(SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
        .with_detail("It has kept its table's changes with other columns than the new query reads.")
        .with_hint("RESUME it first."))
}

/// Whether `new` reads the records that were written by `old`, as well as its own.
fn only_appends(old: &Topic, new: &Topic) -> bool {
    let (mut cut, width) = (new.schema.clone(), old.schema.columns.len());
    let appends_values = cut.origins.iter().skip(width).all(|origin| *origin == Origin::Value);
    cut.columns.truncate(width);
    cut.origins.truncate(width);
    appends_values && old.name == new.name && old.schema == cut
}

const ONLY_APPENDS: &str =
    "only columns can be added, at the end, and the topic and formats must stay";

/// Why the difference between two versions of a table could not be written to its topic.
fn against_rebuilding(old: &Derived, new: &Derived) -> Option<&'static str> {
    // Its writer's schema ends in a record's time, and whether it is deleted.
    let declared = |table: &Derived| {
        let mut topic = table.topic.clone();
        let width = topic.schema.columns.len().saturating_sub(2);
        topic.schema.columns.truncate(width);
        topic.schema.origins.truncate(width);
        topic
    };
    if old.window != new.window {
        Some("its window and retention must stay")
    } else if !only_appends(&declared(old), &declared(new)) {
        Some(ONLY_APPENDS)
    } else if old.plan.iter().chain(&new.plan).any(Node::awaits_watermark) {
        Some("a result that has waited for the watermark is final, and can't be rebuilt")
    } else {
        None
    }
}

impl Binder<'_> {
    pub(in crate::bind) fn create_as(&mut self, statement: &Ksql) -> Result<Definition> {
        let Ksql::CreateAs { table, or_replace, name, options, query, sql, .. } = statement else {
            return Err(SqlError::internal("not CREATE ... AS"));
        };
        let (schema, new) = self.new_name(name)?;
        let mut options = TopicOptions::take(&mut options.clone())?;
        options.prefix = self.session.setting("ksql.output.topic.name.prefix")?;
        let (flow, parts) = self.persistent_flow(query, *table)?;
        let first = self.relation(&query.from.name)?;
        let default_name = self.catalog.listed_name(schema, &new);
        let output = Output { default_name, like: topic_of(&first) };
        let (topic, wanted) = options.finish(layout(&flow, &parts), Some(output), self.dialect)?;

        let debezium = *table && topic.schema.value_format.is_debezium();
        let (sink, purpose) = (sink_to(&topic, debezium), Purpose::Makes(RelationId::NEW));
        let (made, writer) = if *table {
            let written = Topic { schema: sink.schema.clone(), ..topic.clone() };
            let made = Relation { name: new.clone(), ..self.derived_table(flow, parts, written)? };
            let rows = self.stored_flow(&Arc::new(made.clone()), &new);
            (made, self.table_writer(rows, sink, purpose)?)
        } else {
            let parts = self.for_stream(&flow, parts);
            let mut writer = self.writer(flow, parts, None, sink, purpose)?;
            writer.needs.push(RelationId::NEW);
            let (columns, kind) = (topic.schema.columns.clone(), Kind::Stream(topic.clone()));
            (Relation::new(new.clone(), columns, kind, String::new()), writer)
        };
        self.check_no_loop(if *table { &made } else { &writer }, &topic.name)?;
        let label = format!("{}_{}", if *table { "CTAS" } else { "CSAS" }, new.to_uppercase());
        let described = |relation: Relation| Relation {
            sql: sql.clone(),
            dialect: self.dialect,
            idle_timeout: topic.idle_timeout,
            ..relation
        };
        let mut made = self.placed(schema, described(made));
        let mut writer =
            self.placed(RelationId::PUBLIC, Relation { name: label, ..described(writer) });
        let replaces = match self.catalog.named(schema, &new).filter(|_| *or_replace) {
            Some(old) => self
                .replaced_query(old, &mut made, &mut writer)
                .map_err(|error| name.blame(error))?,
            None => Vec::new(),
        };
        let from_end = self.reads_from_end(query, false)?;
        if let Some(old) = replaces.first().filter(|_| from_end && made.temporary) {
            let reason = "it must be rebuilt, and from the latest offset it would lose its rows";
            let error = old.irreplaceable(SqlState::FEATURE_NOT_SUPPORTED, reason);
            return Err(name.blame(error.with_hint("SET 'auto.offset.reset' = 'earliest' first.")));
        }
        Ok(Definition {
            companions: vec![writer],
            topic: Some(wanted),
            replaces,
            from_end,
            ..made.into()
        })
    }

    fn persistent_flow(&mut self, query: &Query, wants_table: bool) -> Result<(Flow, Vec<Part>)> {
        self.parameters = Parameters::none();
        let (flow, outputs) =
            self.query_flow(query, Reading { persistent: true, ..Reading::default() })?;
        check_kind(&flow, query, wants_table)?;
        let has_bounds = self.is_ksql() || flow.window.is_some();
        let is_reserved =
            |name: &str| PSEUDO_COLUMNS.contains(&name) || has_bounds && BOUNDS.contains(&name);
        if let Some((name, _)) = outputs.iter().find(|output| is_reserved(&output.0)) {
            let message = format!("the column name \"{name}\" is reserved");
            return Err(
                SqlError::new(SqlState("42939"), message).with_hint("Give it another, with AS.")
            );
        }
        let parts = parts(&flow, outputs)?;
        check_names(&layout(&flow, &parts).columns)?;
        if parts.iter().all(|part| part.origin != Origin::Value) {
            return Err(invalid("the projection has no value columns").with_hint(
                "A key column goes in the record's key. AS_VALUE copies it to the value.",
            ));
        }
        Ok((flow, parts))
    }

    /// Lets a record with no value through, whatever would come of computing one.
    fn for_stream(&self, flow: &Flow, mut parts: Vec<Part>) -> Vec<Part> {
        for part in parts
            .iter_mut()
            .filter(|part| part.origin == Origin::Value && !part.value.cannot_fail())
        {
            part.value = flow.unless_deleted(self.lenient(part.value.clone()));
        }
        parts
    }

    fn derived_table(&mut self, flow: Flow, parts: Vec<Part>, topic: Topic) -> Result<Relation> {
        let key: Vec<_> = parts.iter().positions(|part| part.origin != Origin::Value).collect();
        let mut outputs: Vec<_> =
            parts.into_iter().map(|part| (part.name, self.lenient(part.value))).collect();
        let flow = self.settle_volatile(flow, outputs.iter_mut().map(|output| &mut output.1))?;
        let time = match &topic.schema.time {
            Some(time) => {
                coalesce(self.millis_of(outputs[time.column].1.clone(), time)?, flow.stamp.time)
            }
            None => flow.stamp.time,
        };
        outputs.push((Pseudo::Time.field().name, time));
        let window = flow.window.and_then(|window| Some((window.kind, window.retention?)));
        let lower = |plan| stream::lower(plan, Some(key.clone()));
        let kind = |plan| Kind::Derived(Derived { plan: Some(plan), topic, window });
        let table = self.running(flow.plan, outputs, lower, kind)?;
        Ok(Relation { key: Some(key), ..table })
    }

    /// The time that a `TIMESTAMP` column gives a row, or NULL if it gives none.
    fn millis_of(&mut self, value: Expr, time: &TimeColumn) -> Result<Expr> {
        let millis = match (&time.pattern, &value.ty) {
            (None, Type::Int8) => return Ok(value),
            (Some(pattern), _) => {
                let pattern = Expr::literal(pattern.as_str(), Type::Text);
                self.call("ksql.stringtotimestamp", vec![value, pattern])?
            }
            (None, ty) if *ty.unrounded() == Type::Timestamp => {
                self.call("ksql.unix_timestamp", vec![value])?
            }
            (None, _) => {
                let in_utc =
                    self.call("timezone", vec![Expr::literal("UTC", Type::Text), value])?;
                self.call("ksql.unix_timestamp", vec![in_utc])?
            }
        };
        Ok(Expr::new(Op::OrNull, vec![millis], Type::Int8))
    }

    /// The stream or table and the query whose places these take. They go on where the old query
    /// left off, unless `made` is turned into a successor.
    fn replaced_query(
        &self,
        old: &Arc<Relation>,
        made: &mut Relation,
        writer: &mut Relation,
    ) -> Result<Vec<Arc<Relation>>> {
        let makes_it =
            |it: &&Arc<Relation>| it.query().is_some_and(|it| it.purpose == Purpose::Makes(old.id));
        let reason = match (self.catalog.iter().find(makes_it), &old.kind, &made.kind) {
            (None, ..) => "no query computes it",
            (Some(query), Kind::Stream(before), Kind::Stream(after))
                if agree_on(query, writer, keeps_state) =>
            {
                if query.inputs() != writer.inputs() || query.tables != writer.tables {
                    "the new query reads something else"
                } else if !only_appends(before, after) {
                    ONLY_APPENDS
                } else {
                    check_held(query, writer)?;
                    writer.paused = query.paused;
                    return Ok(vec![old.clone(), query.clone()]);
                }
            }
            (Some(query), Kind::Derived(before), Kind::Derived(after)) => {
                let is_alike = old.columns == made.columns
                    && old.inputs() == made.inputs()
                    && before.window == after.window
                    && only_appends(&before.topic, &after.topic);
                if is_alike
                    && old.plan().zip(made.plan()).is_some_and(|(old, new)| shares_state(old, new))
                {
                    check_held(old, made)?;
                    made.paused = old.paused;
                    return Ok(vec![old.clone(), query.clone()]);
                }
                match against_rebuilding(before, after) {
                    Some(reason) => reason,
                    None => {
                        *made = self.successor(old, made.clone())?;
                        return Ok(vec![old.clone(), query.clone()]);
                    }
                }
            }
            (_, Kind::Stream(_), Kind::Stream(_)) => {
                "its joins must stay as they are, with the columns and conditions that go into them"
            }
            _ => "a stream can't become a table, nor a table a stream",
        };
        Err(old
            .irreplaceable(SqlState::FEATURE_NOT_SUPPORTED, reason)
            .with_hint("Drop it and create it again, which rebuilds it from its sources' history."))
    }

    /// Fails if what `reader` writes to `topic` would come back to it.
    pub(in crate::bind) fn check_no_loop(&self, reader: &Relation, topic: &str) -> Result<()> {
        let (mut reached, mut next) = (reader.inputs(), 0);
        while let Some(input) = reached.get(next).and_then(|&id| self.catalog.get(id)) {
            let read = input.topic().map(|read| read.name.as_str());
            if read == Some(topic) {
                let message = format!(
                    "the query would feed itself, since {} \"{}\" reads topic \"{topic}\"",
                    input.noun(),
                    input.name
                );
                return Err(
                    SqlError::new(SqlState("42P17"), message).with_hint("Write to another topic.")
                );
            }
            let writers = self
                .catalog
                .iter()
                .filter(|it| it.sink().is_some_and(|sink| read == Some(sink.topic.as_str())));
            let earlier = writers.map(|writer| writer.id).chain(input.inputs());
            let new: Vec<_> = earlier.filter(|id| !reached.contains(id)).collect();
            reached.extend(new);
            next += 1;
        }
        Ok(())
    }

    /// Whether an `INSERT INTO … SELECT` starts a query, rather than writes once. It does if it
    /// goes from a stream to a stream or, in ksqlDB's dialect, from one topic to another.
    pub fn is_persistent(&self, statement: &Ksql) -> bool {
        let Ksql::InsertInto { name, query, once, .. } = statement else { return false };
        let flows = |relation: Arc<Relation>| {
            is_stream(&relation) || self.is_ksql() && topic_of(&relation).is_some()
        };
        once.is_none()
            || query.from.as_stream
            || [name, &query.from.name].into_iter().all(|name| self.relation(name).is_ok_and(flows))
    }

    pub(in crate::bind) fn insert_into(&mut self, statement: &Ksql) -> Result<Definition> {
        let Ksql::InsertInto { name, options, query, sql, .. } = statement else {
            return Err(SqlError::internal("not INSERT INTO"));
        };
        let mut options = options.clone();
        let idle_timeout = options.take("idle_timeout", duration)?.filter(|&millis| millis > 0);
        let id = options.take("query_id", |id| self.new_query_id(id))?;
        options.finish(&["idle_timeout", "query_id"])?;
        let target = self.relation(name)?;
        let topic = match &target.kind {
            Kind::Stream(topic) if topic.read_only => {
                let error = wrong_kind(format!("stream \"{name}\" is read-only"));
                return Err(name.blame(error.with_hint("Create it without SOURCE to write to it.")));
            }
            Kind::Stream(topic) => topic,
            _ => {
                let error =
                    wrong_kind(format!("a query can't insert into {} \"{name}\"", target.noun()));
                return Err(name.blame(error.with_hint("Only a stream takes a persistent INSERT.")));
            }
        };
        let (flow, parts) = self.persistent_flow(query, false)?;
        let parts = self.fit_to(&flow, parts, topic).map_err(|error| name.blame(error))?;
        let mut sink = sink_to(topic, false);
        // The stream's readers take the time from its column. The record keeps the event's.
        sink.schema.time = None;
        let parts = self.for_stream(&flow, parts);
        let mut writer = self.writer(flow, parts, None, sink, Purpose::Inserts(target.id))?;
        self.check_no_loop(&writer, &topic.name)?;
        writer.needs.push(target.id);
        let writer = self.placed(RelationId::PUBLIC, writer);
        let name = id.unwrap_or_else(|| "INSERTQUERY".to_owned());
        let writer = Relation { name, sql: sql.clone(), idle_timeout, ..writer };
        Ok(Definition { from_end: self.reads_from_end(query, false)?, ..writer.into() })
    }

    /// An id that no query has, or will be given.
    fn new_query_id(&self, written: &str) -> Result<String> {
        let id = written.to_ascii_uppercase();
        let is_word = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let reserved = ["INSERTQUERY", "CSAS_", "CTAS_", "PUSH_"];
        if !is_word
            || matches!(id.as_str(), "" | "ALL")
            || reserved.iter().any(|it| id.starts_with(it))
        {
            let hint = "Use letters, digits and underscores, and no prefix of a generated id.";
            let message = format!("\"{written}\" is not a valid query id");
            return Err(SqlError::invalid_parameter(message).with_hint(hint));
        }
        if self.catalog.iter().any(|it| it.query().is_some() && it.name.eq_ignore_ascii_case(&id)) {
            return Err(SqlError::new(SqlState("42710"), format!("query \"{id}\" already exists")));
        }
        Ok(id)
    }

    /// Matches a query's columns to a stream's by name, and widens them to its types.
    fn fit_to(&mut self, flow: &Flow, mut parts: Vec<Part>, topic: &Topic) -> Result<Vec<Part>> {
        let (given, schema) = (layout(flow, &parts), &topic.schema);
        let mismatch = || {
            let (given, wanted) =
                (listed(&given.columns, &given.origins), listed(&schema.columns, &schema.origins));
            SqlError::new(
                SqlState::DATATYPE_MISMATCH,
                "the query's columns don't match the stream's",
            )
            .with_detail(format!("The query gives ({given}), and the stream has ({wanted})."))
            .with_hint("Names, types and keys must agree. Use AS, CAST or PARTITION BY.")
        };
        if given.windowed != schema.windowed {
            return Err(SqlError::new(
                SqlState::DATATYPE_MISMATCH,
                "the query's keys and the stream's have different windows",
            ));
        }
        let mut fitted = Vec::new();
        for (field, origin) in schema.columns.iter().zip(&schema.origins) {
            let at =
                parts.iter().position(|part| part.name == field.name && part.origin == *origin);
            let part = parts.remove(at.ok_or_else(mismatch)?);
            let rounds = matches!(
                (&part.value.ty, &field.ty),
                (Type::Numeric(Some((_, from))), Type::Numeric(Some((_, to)))) if from > to
            );
            let value = self.conform(part.value, &field.ty, Context::Implicit)?;
            fitted.push(Part { value: value.filter(|_| !rounds).ok_or_else(mismatch)?, ..part });
        }
        if parts.is_empty() { Ok(fitted) } else { Err(mismatch()) }
    }
}

fn listed(columns: &[Field], origins: &[Origin]) -> String {
    let show = |(Field { name, ty }, origin): (&Field, &Origin)| match origin {
        Origin::Key => format!("{name} {ty} KEY"),
        Origin::Headers | Origin::Header(_) => format!("{name} {ty} HEADER"),
        _ => format!("{name} {ty}"),
    };
    columns.iter().zip(origins).map(show).join(", ")
}
