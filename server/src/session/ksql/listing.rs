//! `SHOW` and `LIST` of what the database holds, and the columns of `DESCRIBE`.

use std::sync::Arc;

use itertools::Itertools;
use weir_planner::bind::Parameters;
use weir_planner::bind::ksql::functions;
use weir_planner::catalog::{Kind, Purpose, Relation};
use weir_planner::parse::{Ksql, Listed};
use weir_storage::Log;
use weir_storage::log::TopicSpec;
use weir_types::{Datum, Field, Result, SqlError, SqlState, Type};

use super::describe::{Reporter, lookup};
use crate::database::topics::{is_hidden, retention_ms};
use crate::database::{Status, graph};
use crate::session::Session;
use crate::session::cursor::Cursor;

/// A statement's columns, if it gives rows.
pub fn listed_fields(statement: &Ksql) -> Option<Vec<Field>> {
    let (names, extended) = match *statement {
        Ksql::List { what, extended } => (columns(what), extended),
        Ksql::Describe { .. } => (["field type", ""], false),
        Ksql::DescribeFunction(_) => (columns(Listed::Functions), false),
        _ => return None,
    };
    let field = |name: &str| match name {
        "windowed" | "compacted" => Field::new(name, Type::Bool),
        "partitions" | "replicas" => Field::new(name, Type::Int4),
        "retention_ms" => Field::new(name, Type::Int8),
        _ => Field::new(name, Type::Text),
    };
    let shown = &names[..1 + usize::from(extended)];
    Some(shown.iter().flat_map(|names| names.split_whitespace()).map(field).collect())
}

/// The names of a list's columns, and of those that `EXTENDED` adds. A row always has them all.
fn columns(what: Listed) -> [&'static str; 2] {
    match what {
        Listed::Streams | Listed::Tables => {
            ["name kafka_topic key_format value_format windowed", "read_by written_by statement"]
        }
        Listed::Topics { .. } => {
            ["kafka_topic partitions replicas", "retention_ms compacted used_by"]
        }
        Listed::Queries => {
            ["query_id query_type status sink_name sink_kafka_topic query_string", "sources detail"]
        }
        Listed::Sinks => ["name source kafka_topic key_format value_format", "detail statement"],
        Listed::Types | Listed::Functions => ["name type", ""],
        Listed::Properties | Listed::Variables => ["name value", ""],
    }
}

fn pair(name: impl Into<Datum>, value: impl Into<Datum>) -> Vec<Datum> {
    vec![name.into(), value.into()]
}

fn topics(log: &dyn Log, all: bool) -> weir_storage::Result<Vec<(String, TopicSpec)>> {
    let mut found = Vec::new();
    for name in log.topics()?.into_iter().filter(|name| all || !is_hidden(name)).sorted() {
        found.extend(log.describe(&name)?.map(|spec| (name, spec)));
    }
    Ok(found)
}

impl Session {
    /// Runs a statement whose columns are `fields`.
    pub(in crate::session) async fn list(
        &mut self,
        statement: &Ksql,
        fields: Vec<Field>,
    ) -> Result<Cursor> {
        let (database, dialect) = (self.database.clone(), self.settings.dialect());
        let at = database.hub.latest()?;
        let reporter =
            Reporter { database: &database, at: &at, dialect, role: self.current_role() };
        let (verb, rows) = match statement {
            Ksql::List { what, .. } => ("SHOW", self.listed(*what, &reporter).await?),
            Ksql::Describe { name, extended } => {
                let relation = lookup(name, &self.binder(&at, &Parameters::none()), &at.catalog)?;
                let lines = reporter.describe(&relation, *extended);
                ("DESCRIBE", lines.into_iter().map(|(name, value)| pair(name, value)).collect())
            }
            Ksql::DescribeFunction(name) => ("DESCRIBE", vec![function(name)?]),
            _ => return Err(SqlError::internal("no rows where some are due")),
        };
        Ok(Cursor::of_rows(verb, fields, rows))
    }

    async fn listed(&mut self, what: Listed, reporter: &Reporter<'_>) -> Result<Vec<Vec<Datum>>> {
        Ok(match what {
            Listed::Topics { all } => {
                let found = reporter.database.with_log(move |log| topics(log, all));
                let found = self.link.wait(found).await?;
                found.iter().map(|(name, spec)| reporter.topic(name, spec)).collect()
            }
            Listed::Functions => {
                functions().into_iter().map(|(name, kind)| pair(name, kind)).collect()
            }
            Listed::Properties => {
                self.settings.all().map(|setting| pair(setting.name, setting.value)).collect()
            }
            Listed::Variables => {
                let variables = self.settings.context().variables.iter();
                variables.map(|(name, value)| pair(name.as_str(), value.as_str())).collect()
            }
            _ => reporter.relations(what),
        })
    }
}

fn function(name: &str) -> Result<Vec<Datum>> {
    let found = functions().into_iter().find(|function| function.0.eq_ignore_ascii_case(name));
    found.map(|(name, kind)| pair(name, kind)).ok_or_else(|| {
        SqlError::new(SqlState::UNDEFINED_FUNCTION, format!("ksqlDB has no function \"{name}\""))
            .with_hint("SHOW FUNCTIONS lists its functions, and docs/functions.md PostgreSQL's.")
    })
}

impl Reporter<'_> {
    /// In the order of their names, but queries in the order that they were started.
    fn relations(&self, what: Listed) -> Vec<Vec<Datum>> {
        let mut relations: Vec<_> = self.at.catalog.iter().filter(|it| self.shows(it)).collect();
        match what {
            Listed::Queries => relations.sort_by_key(|query| query.temporary),
            _ => relations.sort_by(|a, b| a.name.cmp(&b.name)),
        }
        let row = |relation: &Arc<Relation>| match (what, &relation.kind) {
            (Listed::Streams, Kind::Stream(_))
            | (Listed::Tables, Kind::Table | Kind::TopicTable(_) | Kind::Derived(_)) => {
                Some(self.source(relation))
            }
            (Listed::Queries, Kind::Query(_)) => Some(self.query(relation)),
            (Listed::Sinks, Kind::Query(query)) if query.purpose == Purpose::Sink => {
                Some(self.sink(relation))
            }
            (Listed::Types, Kind::Type) => {
                Some(pair(self.name(relation), self.type_name(&relation.columns[0].ty)))
            }
            _ => None,
        };
        relations.into_iter().filter_map(row).collect()
    }

    fn names<'r>(&self, relations: impl IntoIterator<Item = &'r Arc<Relation>>) -> Datum {
        relations
            .into_iter()
            .filter(|it| self.shows(it))
            .map(|relation| self.name(relation))
            .join(", ")
            .into()
    }

    fn inputs(&self, relation: &Arc<Relation>) -> Datum {
        let catalog = &self.at.catalog;
        let ids = graph::computer(relation, catalog).inputs();
        self.names(ids.into_iter().filter_map(|id| catalog.get(id)))
    }

    fn source(&self, relation: &Relation) -> Vec<Datum> {
        let topic = relation.home();
        vec![
            self.name(relation).into(),
            topic.map(|topic| topic.name.as_str()).into(),
            topic.map(|topic| topic.schema.key_format.to_string()).into(),
            topic.map(|topic| topic.schema.value_format.to_string()).into(),
            topic.is_some_and(|topic| topic.schema.windowed.is_some()).into(),
            self.names(self.readers(relation)),
            self.names(graph::writers(relation.id, &self.at.catalog)),
            relation.sql.as_str().into(),
        ]
    }

    fn query(&self, query: &Arc<Relation>) -> Vec<Datum> {
        let status = self.database.status(query, self.at);
        let state = match status {
            Status::Stopped(_) => "ERROR",
            Status::Paused => "PAUSED",
            _ if self.database.hub.stuck(query.id).is_some() => "ERROR",
            _ => "RUNNING",
        };
        let target = graph::target(query, &self.at.catalog).unwrap_or(query);
        vec![
            self.name(query).into(),
            if query.temporary { "PUSH" } else { "PERSISTENT" }.into(),
            state.into(),
            query.sink().map(|_| self.name(target)).into(),
            query.sink().map(|sink| sink.topic.as_str()).into(),
            query.sql.as_str().into(),
            self.inputs(query),
            status.to_string().into(),
        ]
    }

    fn sink(&self, query: &Arc<Relation>) -> Vec<Datum> {
        let sink = query.sink();
        vec![
            self.name(query).into(),
            self.inputs(query),
            sink.map(|sink| sink.topic.as_str()).into(),
            sink.map(|sink| sink.schema.key_format.to_string()).into(),
            sink.map(|sink| sink.schema.value_format.to_string()).into(),
            self.database.status(query, self.at).to_string().into(),
            query.sql.as_str().into(),
        ]
    }

    fn topic(&self, name: &str, spec: &TopicSpec) -> Vec<Datum> {
        let users = self.at.catalog.iter().filter(|user| graph::topic_name(user) == Some(name));
        vec![
            name.into(),
            Datum::Int4(spec.partitions as i32),
            spec.replicas.map(i32::from).into(),
            retention_ms(spec.retention).into(),
            spec.retention.is_compacted().into(),
            self.names(users),
        ]
    }
}
