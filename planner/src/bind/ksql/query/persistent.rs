//! `CREATE STREAM … AS` and `CREATE TABLE … AS`, and the checks on every persistent query.

use std::sync::Arc;

use itertools::Itertools;
use weir_types::record::{Origin, TimeColumn};
use weir_types::{Result, SqlError, SqlState, Type};

use super::output::{Part, layout, parts, sink_to};
use super::source::Reading;
use super::{BOUNDS, Flow, invalid, wrong_kind};
use crate::bind::definition::check_names;
use crate::bind::topic::{Output, TopicOptions};
use crate::bind::{Binder, Definition, Parameters};
use crate::catalog::{Derived, Kind, Pseudo, Purpose, Relation, RelationId, Topic};
use crate::expr::{Expr, Op};
use crate::parse::{Ksql, Query};
use crate::stream;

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
        let output = Output { default_name, like: first.home() };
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

    pub(super) fn persistent_flow(
        &mut self,
        query: &Query,
        wants_table: bool,
    ) -> Result<(Flow, Vec<Part>)> {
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
    pub(super) fn for_stream(&self, flow: &Flow, mut parts: Vec<Part>) -> Vec<Part> {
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
                self.millis_of(outputs[time.column].1.clone(), time)?.or_else(flow.stamp.time)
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
}
