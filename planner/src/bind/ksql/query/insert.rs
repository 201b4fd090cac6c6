//! `INSERT INTO … SELECT` as a persistent query.

use std::sync::Arc;

use itertools::Itertools;
use weir_types::record::Origin;
use weir_types::{Field, Result, SqlError, SqlState, Type};

use super::output::{Part, layout, sink_to};
use super::source::is_stream;
use super::{Flow, wrong_kind};
use crate::bind::{Binder, Definition};
use crate::cast::Context;
use crate::catalog::{Kind, Purpose, Relation, RelationId, Topic};
use crate::parse::{Ksql, duration};

impl Binder<'_> {
    /// Whether an `INSERT INTO … SELECT` starts a query, rather than writes once. It does if it
    /// goes from a stream to a stream or, in ksqlDB's dialect, from one topic to another.
    pub fn is_persistent(&self, statement: &Ksql) -> bool {
        let Ksql::InsertInto { name, query, once, .. } = statement else { return false };
        let flows = |relation: Arc<Relation>| {
            is_stream(&relation) || self.is_ksql() && relation.home().is_some()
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
