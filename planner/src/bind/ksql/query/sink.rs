//! `CREATE SINK`, and the writing of any table's changes to a topic.

use weir_types::record::{Format, Origin, PartSchema, RecordSchema};
use weir_types::{Result, SqlError};

use super::output::{Part, layout, parts, sink_to};
use super::source::{is_stream, only_grows};
use super::{Flow, invalid, wrong_kind};
use crate::bind::topic::{Layout, Output, TopicOptions};
use crate::bind::{Binder, Definition, WantedTopic};
use crate::catalog::{Kind, Purpose, Relation, Sink, Topic};
use crate::parse::Ksql;

/// A table's own columns.
fn table_parts(flow: &Flow) -> Result<Vec<Part>> {
    let bounds: Vec<_> =
        flow.window.iter().flat_map(|window| [&window.start, &window.end]).collect();
    let columns = flow.scope.visible(None).map(|item| (item.name.clone(), item.column.expr()));
    parts(flow, columns.filter(|column| !bounds.contains(&&column.1)).collect())
}

impl Binder<'_> {
    pub(in crate::bind) fn create_sink(&mut self, statement: &Ksql) -> Result<Definition> {
        let Ksql::CreateSink { name, from, options, sql, .. } = statement else {
            return Err(SqlError::internal("not CREATE SINK"));
        };
        let ((schema, name), relation, mut options) =
            (self.new_name(name)?, self.relation(from)?, options.clone());
        self.check_read(&relation)?;
        let options = TopicOptions::take(&mut options)?;
        let debezium = options.is_debezium();
        if is_stream(&relation) || matches!(relation.kind, Kind::View(_)) {
            let error = wrong_kind(format!("\"{from}\" is not a table or a materialized view"));
            return Err(from.blame(
                error.with_hint("Use CREATE STREAM ... AS SELECT to copy events to a topic."),
            ));
        }
        let flow = self.row_flow(&relation, from, from.last(), true)?;
        let is_events = relation.key.is_none() && !debezium;
        if is_events && !only_grows(&relation) {
            let error = invalid(format!("\"{from}\" has no key to write its rows by")).with_hint(
                "Use value_format = 'debezium_json', which has each row before and after.",
            );
            return Err(from.blame(error));
        }

        let parts = table_parts(&flow)?;
        let layout = layout(&flow, &parts);
        let defaults = self.default_formats(&layout);
        let default_name = self.catalog.listed_name(schema, &name);
        let output = Output { default_name, like: Some(&defaults) };
        let (topic, wanted) = options.finish(layout, Some(output), self.dialect)?;
        let sink = sink_to(&topic, debezium);
        let writer = match is_events {
            true => self.writer(flow, parts, None, sink, Purpose::Sink)?,
            false => self.table_writer(flow, sink, Purpose::Sink)?,
        };
        self.check_no_loop(&writer, &topic.name)?;
        let like = relation.home().map(|topic| topic.name.clone());
        let wanted = WantedTopic { like, ..wanted };
        Ok(Definition {
            topic: Some(wanted),
            ..self.placed(schema, Relation { name, sql: sql.clone(), ..writer }).into()
        })
    }

    /// A topic with JSON values, and keys in Kafka's own format if that can hold them.
    fn default_formats(&self, layout: &Layout) -> Topic {
        let mut schema = RecordSchema {
            columns: layout.columns.clone(),
            origins: layout.origins.clone(),
            required: Vec::new(),
            keyed: layout.keyed,
            key_format: Format::Kafka,
            value_format: Format::Json,
            key_schema: PartSchema::default(),
            value_schema: PartSchema::default(),
            wrap_single_value: true,
            windowed: layout.windowed,
            time: None,
            timestamp_unit: None,
            dialect: self.dialect,
        };
        if schema.check().is_err() {
            schema.key_format = Format::Json;
        }
        Topic {
            name: String::new(),
            schema,
            read_only: false,
            idle_timeout: None,
            reading: Default::default(),
        }
    }

    /// The query that writes a table's changes: upserts and tombstones, or Debezium's events.
    pub(super) fn table_writer(
        &mut self,
        flow: Flow,
        sink: Sink,
        purpose: Purpose,
    ) -> Result<Relation> {
        let parts = table_parts(&flow)?;
        let mut values: Vec<_> = parts.iter().map(|part| part.value.clone()).collect();
        let is_keyed = parts.iter().any(|part| part.origin == Origin::Key);
        let key = if is_keyed || !sink.debezium { flow.identity() } else { values.clone() };
        let (flow, before) = self.changelog(flow, key, &mut values, sink.debezium)?;
        self.writer(flow, parts, before, sink, purpose)
    }
}
