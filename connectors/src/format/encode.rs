//! Rows to records.

use weir_storage::log::Record;
use weir_types::record::{Format, Origin, RecordSchema, Windowed, write_spelled_json};
use weir_types::{Datum, Dialect, Result, SqlError, SqlState, Type, json};

use super::clock::Clock;
use super::{delimited, kafka};

/// Every row that it is given has a value for each of the schema's columns.
pub struct Encoder {
    key: Part,
    value: Part,
    /// The key's and the value's columns together, as Debezium shows a row.
    image: Part,
    /// The columns that follow a windowed key, or `None` for one that the schema lacks.
    window: Vec<Option<usize>>,
    clock: Option<Clock>,
    time: Option<usize>,
    deleted: Option<usize>,
    /// Where text is put together, so that a record is allocated once, at its size.
    text: String,
}

impl Encoder {
    pub fn new(schema: RecordSchema) -> Self {
        let first = |origin: Origin| schema.origins.iter().position(|other| *other == origin);
        let (key, value) = (schema.positions(&Origin::Key), schema.positions(&Origin::Value));
        let mut both = [key.as_slice(), value.as_slice()].concat();
        both.sort_unstable();
        Self {
            key: Part::new(&schema, schema.key_format, &key, true),
            value: Part::new(&schema, schema.value_format, &value, !schema.wrap_single_value),
            image: Part::new(&schema, Format::Json, &both, false),
            window: match schema.windowed {
                None => Vec::new(),
                Some(Windowed::Fixed { .. }) => vec![first(Origin::WindowStart)],
                Some(Windowed::Session) => {
                    vec![first(Origin::WindowEnd), first(Origin::WindowStart)]
                }
            },
            clock: Clock::for_writing(&schema),
            time: first(Origin::Time),
            deleted: first(Origin::Deleted),
            text: String::new(),
        }
    }

    /// The record that decodes to `row`. A deleted row's has no value.
    pub fn encode(&mut self, row: &[Datum], deleted: bool) -> Result<Record> {
        let deleted = deleted || self.deleted.is_some_and(|at| row[at].as_bool() == Some(true));
        let timestamp = self.timestamp(row, deleted)?;
        let value = if deleted { None } else { self.value.write(row, &mut self.text) };
        Ok(Record { key: self.key(row)?, value, timestamp, ..Record::default() })
    }

    /// A row's change, as Debezium reports it. The record's timestamp is `time_ms`, unless the row
    /// has a time of its own.
    pub fn debezium(
        &mut self,
        before: Option<&[Datum]>,
        after: Option<&[Datum]>,
        time_ms: i64,
    ) -> Result<Record> {
        let (row, op) = match (before, after) {
            (None, Some(row)) => (row, 'c'),
            (Some(_), Some(row)) => (row, 'u'),
            (Some(row), None) => (row, 'd'),
            (None, None) => return Err(SqlError::internal("a change has no row")),
        };
        let timestamp = self.timestamp(row, after.is_none())?.or((time_ms >= 0).then_some(time_ms));
        let key = self.key(row)?;
        self.text.clear();
        for (label, image) in [("{\"before\":", before), (",\"after\":", after)] {
            self.text.push_str(label);
            match image {
                Some(row) => self.image.write_object(row, &mut self.text),
                None => self.text.push_str("null"),
            }
        }
        self.text.push_str(&format!(",\"op\":\"{op}\",\"ts_ms\":{time_ms}}}"));
        let value = Some(self.text.as_bytes().to_vec());
        Ok(Record { key, value, timestamp, ..Record::default() })
    }

    fn key(&mut self, row: &[Datum]) -> Result<Option<Vec<u8>>> {
        if self.key.columns.iter().all(|column| row[column.at].is_null()) {
            return Ok(None);
        }
        let Some(mut key) = self.key.write(row, &mut self.text) else { return Ok(None) };
        for bound in &self.window {
            let Some(millis) = bound.and_then(|at| row[at].as_int()) else {
                let message = "a row with a windowed key needs its window's bounds";
                return Err(SqlError::new(SqlState::NOT_NULL_VIOLATION, message));
            };
            key.extend(millis.to_be_bytes());
        }
        Ok(Some(key))
    }

    fn timestamp(&self, row: &[Datum], deleted: bool) -> Result<Option<i64>> {
        match self.clock.as_ref().map(|clock| clock.millis(&row[clock.column])) {
            Some(Ok(millis)) => Ok(Some(millis)),
            Some(Err(error)) if !deleted => Err(error),
            _ => Ok(self.time.and_then(|at| row[at].as_int()).filter(|millis| *millis >= 0)),
        }
    }
}

/// Writes the key or the value of a record.
struct Part {
    format: Format,
    columns: Vec<Column>,
    /// Whether it is one column with nothing around it.
    bare: bool,
    dialect: Dialect,
}

struct Column {
    at: usize,
    /// With its struct fields named as records spell them.
    ty: Type,
    /// What precedes its value in a JSON object.
    label: String,
}

impl Part {
    fn new(schema: &RecordSchema, format: Format, positions: &[usize], unwraps: bool) -> Self {
        let column = |(index, &at): (usize, &usize)| {
            let field = schema.spelled(at);
            let mut label = String::from(if index > 0 { "," } else { "" });
            json::write_string(&field.name, &mut label);
            label.push(':');
            Column { at, ty: field.ty, label }
        };
        let columns = positions.iter().enumerate().map(column).collect();
        Self { format, columns, bare: unwraps && positions.len() == 1, dialect: schema.dialect }
    }

    fn write(&self, row: &[Datum], text: &mut String) -> Option<Vec<u8>> {
        text.clear();
        match (self.format, self.columns.as_slice()) {
            (Format::None, _) => return None,
            (_, [column]) if self.bare && row[column.at].is_null() => return None,
            (Format::Kafka, [column]) => return kafka::write(&row[column.at], &column.ty),
            (Format::Kafka, _) => {}
            (Format::Json, [column]) if self.bare => {
                write_spelled_json(&row[column.at], &column.ty, self.dialect, text);
            }
            (Format::Json, _) => self.write_object(row, text),
            (Format::Delimited(delimiter), columns) => {
                let values = columns.iter().map(|column| (&row[column.at], &column.ty));
                delimited::write(values, delimiter, self.dialect, text);
            }
        }
        Some(text.as_bytes().to_vec())
    }

    fn write_object(&self, row: &[Datum], out: &mut String) {
        out.push('{');
        for column in &self.columns {
            out.push_str(&column.label);
            write_spelled_json(&row[column.at], &column.ty, self.dialect, out);
        }
        out.push('}');
    }
}
