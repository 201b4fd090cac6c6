//! The `WITH` options of whatever reads or writes a topic.

use weir_types::record::{
    Format, Origin, PartSchema, RecordSchema, Side, TimeColumn, TimeUnit, Windowed,
};
use weir_types::{Dialect, Field, Result, SqlError, SqlState, Zone};

use super::Session;
use super::definition::{WantedTopic, invalid_definition};
use crate::catalog::{Reading, Start, Topic};
use crate::parse::{Options, column_name, duration};

const KNOWN: &[&str] = &[
    "kafka_topic",
    "value_format",
    "key_format",
    "format",
    "value_delimiter",
    "key_delimiter",
    "value_schema",
    "key_schema",
    "value_schema_id",
    "key_schema_id",
    "value_schema_full_name",
    "key_schema_full_name",
    "wrap_single_value",
    "partitions",
    "replicas",
    "retention_ms",
    "timestamp",
    "timestamp_format",
    "timestamp_unit",
    "idle_timeout",
    "on_error",
    "start_at",
    "window_type",
    "window_size",
];
const MAX_PARTITIONS: u32 = 10_000;

pub struct TopicOptions {
    name: Option<String>,
    key: Encoding,
    value: Encoding,
    wrap_single_value: Option<bool>,
    partitions: Option<u32>,
    replicas: Option<u16>,
    retention_ms: Option<i64>,
    timestamp: Option<String>,
    timestamp_format: Option<String>,
    timestamp_unit: Option<TimeUnit>,
    pauses: Option<bool>,
    start: Option<Start>,
    /// In milliseconds.
    pub idle_timeout: Option<i64>,
    /// What a source says of its keys.
    pub windowed: Option<Windowed>,
    /// What goes before an output's default name.
    pub prefix: String,
}

/// What is said of a record's key, or of its value.
struct Encoding {
    format: Option<Format>,
    delimiter: Option<char>,
    schema: PartSchema,
}

/// What the records hold.
pub struct Layout {
    pub columns: Vec<Field>,
    pub origins: Vec<Origin>,
    /// They are a table's.
    pub keyed: bool,
    pub windowed: Option<Windowed>,
}

/// What a topic that a query writes takes its defaults from.
pub struct Output<'a> {
    /// As Weir stores it.
    pub default_name: String,
    /// The topic of the query's leftmost source.
    pub like: Option<&'a Topic>,
}

impl TopicOptions {
    /// Takes all the options, and refuses any that isn't a topic's.
    pub fn take(options: &mut Options) -> Result<Self> {
        let both = options.take("format", Format::named)?;
        let mut encoding = |part: &str| -> Result<Encoding> {
            let format = options.take(&format!("{part}_format"), |name| match both {
                Some(_) => Err(SqlError::invalid_parameter(
                    "format sets both key_format and value_format, so it excludes them",
                )),
                None => Format::named(name),
            })?;
            let delimiter = options.take(&format!("{part}_delimiter"), delimiter)?;
            let schema = PartSchema {
                inline: options.text(&format!("{part}_schema"))?,
                id: number(options, &format!("{part}_schema_id"), 0, i32::MAX.unsigned_abs())?,
                full_name: options.text(&format!("{part}_schema_full_name"))?,
                writer: None,
            };
            Ok(Encoding { format: format.or(both), delimiter, schema })
        };
        let (key, mut value) = (encoding("key")?, encoding("value")?);
        // ksqlDB's older name for it.
        if value.schema.full_name.is_none() {
            value.schema.full_name = options.text("value_avro_schema_full_name")?;
        }
        let taken = Self {
            name: options.take("kafka_topic", topic_name)?,
            key,
            value,
            wrap_single_value: options.flag("wrap_single_value")?,
            partitions: number(options, "partitions", 1, MAX_PARTITIONS)?,
            replicas: number(options, "replicas", 1, i16::MAX.unsigned_abs())?,
            retention_ms: number(options, "retention_ms", -1, i64::MAX)?,
            timestamp: options.text("timestamp")?,
            timestamp_format: options.text("timestamp_format")?,
            timestamp_unit: options.take("timestamp_unit", TimeUnit::named)?,
            idle_timeout: options.take("idle_timeout", |text| match duration(text)? {
                0 => Err(SqlError::invalid_parameter("idle_timeout must be above zero")),
                millis => Ok(millis),
            })?,
            pauses: options.take("on_error", Reading::pauses)?,
            start: options.take("start_at", |text| Start::parse(text, Zone::default()))?,
            windowed: windowed(options)?,
            prefix: String::new(),
        };
        std::mem::take(options).finish(KNOWN).map(|()| taken)
    }

    pub fn is_debezium(&self) -> bool {
        self.value.format.is_some_and(Format::is_debezium)
    }

    /// Gives a source the session's formats where it names none.
    pub fn or_default_formats(mut self, session: &dyn Session) -> Result<Self> {
        let implies_key = self.is_debezium();
        for (part, encoding) in [("key", &mut self.key), ("value", &mut self.value)] {
            let name = session.setting(&format!("ksql.persistence.default.format.{part}"))?;
            if encoding.format.is_none() && !name.is_empty() && !(part == "key" && implies_key) {
                encoding.format = Some(Format::named(&name)?);
            }
        }
        Ok(self)
    }

    /// A source's topic, and all that the options say of its records but for their columns.
    pub fn without_columns(mut self, dialect: Dialect) -> Result<(Topic, WantedTopic)> {
        let wraps = self.wrap_single_value.take().unwrap_or(true);
        (self.timestamp, self.timestamp_format) = (None, None);
        let layout =
            Layout { columns: Vec::new(), origins: Vec::new(), keyed: false, windowed: None };
        let (mut topic, wanted) = self.finish(layout, None, dialect)?;
        topic.schema.wrap_single_value = wraps;
        Ok((topic, wanted))
    }

    /// With no `output`, the topic is a source's.
    pub fn finish(
        self,
        layout: Layout,
        output: Option<Output>,
        dialect: Dialect,
    ) -> Result<(Topic, WantedTopic)> {
        let like = output.as_ref().and_then(|output| output.like);
        let has_key = layout.origins.contains(&Origin::Key);
        let (name, key_format, value_format) = match (&output, &self.name, self.value.format) {
            (Some(_), ..) if self.windowed.is_some() => {
                return Err(SqlError::invalid_parameter("window_type is only for a source")
                    .with_hint("A query's keys are windowed if it has a WINDOW clause."));
            }
            (Some(_), ..) if self.pauses.is_some() || self.start.is_some() => {
                return Err(SqlError::invalid_parameter(
                    "on_error and start_at are only for a source",
                )
                .with_hint("Give them to the stream or table that is read."));
            }
            (Some(output), name, _) => (
                name.clone().map_or_else(
                    || default_name(&self.prefix, &output.default_name, dialect),
                    Ok,
                )?,
                like.map_or(Format::Json, |like| match like.schema.key_format {
                    Format::None if has_key => Format::Kafka,
                    format => format.plain(),
                }),
                like.map_or(Format::Json, |like| like.schema.value_format.plain()),
            ),
            (None, Some(name), Some(format)) => (name.clone(), Format::Kafka, format),
            (None, ..) => {
                let message = "a relation on a topic needs kafka_topic and value_format";
                return Err(invalid_definition(message)
                    .with_hint("Add WITH (kafka_topic = 'name', value_format = 'json')."));
            }
        };
        let value_format = self.value.or(value_format, "value")?;
        let key_format = if value_format.is_debezium() { value_format } else { key_format };
        let schema = RecordSchema {
            time: self.time(&layout.columns, dialect)?,
            columns: layout.columns,
            origins: layout.origins,
            required: Vec::new(),
            keyed: layout.keyed,
            key_format: self.key.or(key_format, "key")?,
            value_format,
            key_schema: self.key.schema,
            value_schema: self.value.schema,
            wrap_single_value: self.wrap_single_value.unwrap_or(true),
            windowed: layout.windowed,
            timestamp_unit: self.timestamp_unit,
            dialect,
        };
        let is_flat = matches!(value_format, Format::Kafka | Format::Delimited(_));
        if self.wrap_single_value == Some(true) && is_flat {
            let message = format!("the {value_format} format cannot wrap a value");
            return Err(
                SqlError::invalid_parameter(message).with_hint("Leave wrap_single_value out.")
            );
        }
        if !schema.has(Side::Key)
            && !schema.columns.is_empty()
            && schema.key_schema != PartSchema::default()
        {
            return Err(SqlError::invalid_parameter(
                "a key's schema is given, and there is no key column",
            )
            .with_hint("Declare one, or leave the option out."));
        }
        schema.check()?;
        let wanted = WantedTopic {
            name: name.clone(),
            partitions: self.partitions,
            replicas: self.replicas,
            retention_ms: self.retention_ms,
            // The changes that a query writes are a history, which compaction would cut short.
            compacted: schema.keyed && !(value_format.is_debezium() && output.is_some()),
            like: like.map(|like| like.name.clone()),
            is_output: output.is_some(),
        };
        let reading =
            Reading { pauses: self.pauses.unwrap_or(false), start: self.start.unwrap_or_default() };
        Ok((
            Topic { name, schema, read_only: false, idle_timeout: self.idle_timeout, reading },
            wanted,
        ))
    }

    fn time(&self, columns: &[Field], dialect: Dialect) -> Result<Option<TimeColumn>> {
        let pattern = self.timestamp_format.clone();
        let Some(written) = &self.timestamp else {
            return match pattern {
                Some(_) => Err(SqlError::invalid_parameter("timestamp_format needs a timestamp")
                    .with_hint("Name the text column that it reads, as in timestamp = 'at'.")),
                None => Ok(None),
            };
        };
        let (name, names) = (column_name(written, dialect), || columns.iter().map(|at| &at.name));
        let found = names()
            .position(|column| dialect == Dialect::Postgres && column == written)
            .or_else(|| names().position(|column| *column == name))
            .or_else(|| names().position(|column| column.eq_ignore_ascii_case(written)));
        match found {
            Some(column) => Ok(Some(TimeColumn { column, pattern })),
            None if name == "rowtime" && pattern.is_none() => Ok(None),
            None => {
                let message = format!("timestamp column \"{name}\" does not exist");
                let known = names().map(String::as_str);
                Err(super::suggest(SqlError::invalid_parameter(message), "column", &name, known))
            }
        }
    }
}

impl Encoding {
    fn or(&self, default: Format, part: &str) -> Result<Format> {
        match (self.format.unwrap_or(default), self.delimiter, default) {
            (Format::Delimited(_), Some(delimiter), _)
            | (Format::Delimited(_), None, Format::Delimited(delimiter)) => {
                Ok(Format::Delimited(delimiter))
            }
            (format, None, _) => Ok(format),
            (format, Some(_), _) => {
                let message = format!("the {format} format has no {part}_delimiter");
                Err(SqlError::invalid_parameter(message)
                    .with_hint(format!("Use {part}_format = 'delimited'.")))
            }
        }
    }
}

fn number<T>(options: &mut Options, name: &str, least: T, most: T) -> Result<Option<T>>
where
    T: Copy + PartialOrd + std::fmt::Display + std::str::FromStr,
{
    let invalid = || SqlError::invalid_parameter(format!("{name} must be from {least} to {most}"));
    options.take(name, |text| {
        text.parse::<T>().ok().filter(|value| (least..=most).contains(value)).ok_or_else(invalid)
    })
}

fn delimiter(text: &str) -> Result<char> {
    match text.to_ascii_lowercase().as_str() {
        "tab" => Ok('\t'),
        "space" => Ok(' '),
        _ => text.parse().map_err(|_| {
            SqlError::invalid_parameter(format!("\"{text}\" is not a delimiter"))
                .with_hint("Give one character, 'TAB' or 'SPACE'.")
        }),
    }
}

fn windowed(options: &mut Options) -> Result<Option<Windowed>> {
    let size = options.take("window_size", duration)?;
    let invalid = |message: &str| {
        SqlError::invalid_parameter(message).with_hint(
            "window_type is 'tumbling' or 'hopping' with a window_size, or 'session' with none.",
        )
    };
    let windowed =
        options.take("window_type", |kind| match (kind.to_ascii_lowercase().as_str(), size) {
            ("tumbling" | "hopping", Some(size)) => Ok(Windowed::Fixed { size }),
            ("tumbling" | "hopping", None) => Err(invalid("this window_type needs a window_size")),
            ("session", None) => Ok(Windowed::Session),
            ("session", Some(_)) => Err(invalid("a session window has no window_size")),
            _ => Err(invalid(&format!("\"{kind}\" is not a window_type"))),
        })?;
    match (windowed, size) {
        (None, Some(_)) => Err(invalid("window_size needs a window_type")),
        _ => Ok(windowed),
    }
}

fn default_name(prefix: &str, name: &str, dialect: Dialect) -> Result<String> {
    topic_name(&format!("{prefix}{}", dialect.spell(name)))
        .map_err(|error| error.with_hint("Name the topic, with WITH (kafka_topic = 'name')."))
}

fn topic_name(name: &str) -> Result<String> {
    let legal = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if !legal || !(1..250).contains(&name.len()) || matches!(name, "." | "..") {
        let error = SqlError::invalid_parameter(format!("\"{name}\" is not a valid topic name"));
        return Err(error.with_hint(
            "A topic's name has up to 249 letters, digits, dots, dashes and underscores.",
        ));
    }
    if name.starts_with("_weir-") {
        return Err(SqlError::new(
            SqlState::INSUFFICIENT_PRIVILEGE,
            format!("topic \"{name}\" is internal to Weir"),
        ));
    }
    Ok(name.to_owned())
}
