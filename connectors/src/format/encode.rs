//! Rows to records.

use std::borrow::Cow;
use std::time::SystemTime;

use weir_storage::log::Record;
use weir_types::record::{Format, Origin, RecordSchema, Side, Windowed, write_spelled_json};
use weir_types::{Datum, Dialect, Field, Result, SqlError, SqlState, Type, json};

use super::clock::Clock;
use super::compose::{self, Writer};
use super::resolve::Columns;
use super::spelling::Spelling;
use super::{delimited, kafka};
use crate::schema::json_schema;

/// Every row that it is given has a value for each of the schema's columns.
pub struct Encoder {
    key: Part,
    /// For Debezium's formats, it has the key's columns too.
    value: Part,
    /// The columns that follow a windowed key, or `None` for one that the schema lacks.
    window: Vec<Option<usize>>,
    clock: Option<Clock>,
    time: Option<usize>,
    deleted: Option<usize>,
    width: usize,
    /// Where text is put together, so that a record is allocated once, at its size.
    text: String,
}

impl Encoder {
    pub fn new(schema: RecordSchema) -> Result<Self> {
        let first = |origin: Origin| schema.origins.iter().position(|other| *other == origin);
        Ok(Self {
            key: Part::new(&schema, Side::Key)?,
            value: Part::new(&schema, Side::Value)?,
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
            width: schema.columns.len(),
            text: String::new(),
        })
    }

    /// How many columns its schema has.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The record that decodes to `row`. A deleted row's has no value.
    pub fn encode(&mut self, row: &[Datum], deleted: bool) -> Result<Record> {
        let deleted = deleted || self.deleted.is_some_and(|at| row[at].as_bool() == Some(true));
        let timestamp = self.timestamp(row, deleted)?;
        let value = match deleted {
            true => None,
            false if self.value.format.is_debezium() => {
                let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
                self.value.write_change(
                    [None, Some(row)],
                    "c",
                    timestamp.unwrap_or(now),
                    &mut self.text,
                )?
            }
            false => self.value.write(row, &mut self.text)?,
        };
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
            (None, Some(row)) => (row, "c"),
            (Some(_), Some(row)) => (row, "u"),
            (Some(row), None) => (row, "d"),
            (None, None) => return Err(SqlError::internal("a change has no row")),
        };
        let timestamp = self.timestamp(row, after.is_none())?.or((time_ms >= 0).then_some(time_ms));
        let key = self.key(row)?;
        let value = self.value.write_change([before, after], op, time_ms, &mut self.text)?;
        Ok(Record { key, value, timestamp, ..Record::default() })
    }

    fn key(&mut self, row: &[Datum]) -> Result<Option<Vec<u8>>> {
        if self.key.columns.iter().all(|column| row[column.at].is_null()) {
            return Ok(None);
        }
        let Some(mut key) = self.key.write(row, &mut self.text)? else { return Ok(None) };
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
    /// What goes before its text.
    frame: Vec<u8>,
    /// The columns that are not written the usual way, with their own types.
    respelled: Vec<(usize, Type, Spelling)>,
    /// For Avro and Protobuf.
    writer: Option<Writer>,
}

struct Column {
    at: usize,
    /// With its struct fields named as records spell them.
    ty: Type,
    /// What precedes its value in a JSON object.
    label: String,
}

impl Part {
    fn new(schema: &RecordSchema, side: Side) -> Result<Self> {
        let format = if schema.has(side) { schema.format(side) } else { Format::None };
        let positions = match side {
            Side::Value if format.is_debezium() => compose::image(schema),
            _ => schema.positions(&side.origin()),
        };
        let mut fields: Vec<_> = positions.iter().map(|&at| schema.spelled(at)).collect();
        let unwraps = side == Side::Key || !schema.wrap_single_value;
        let mut bare = unwraps && fields.len() == 1 && !format.is_debezium();
        let (mut frame, mut writer, mut properties) = (Vec::new(), None, Vec::new());
        if format == Format::JsonSr {
            let (written, known) = compose::written_with(schema, side)?;
            frame = written;
            if let Ok(shape @ Type::Struct(_)) = json_schema::shape(&known) {
                let row = Columns::of(schema, side).row(&shape)?;
                bare = row.bare;
                if !known.text.contains("org.apache.kafka.connect.data.") {
                    properties = row.fields;
                }
                rename(&mut fields, &shape, bare, side);
            }
        } else if format.language().is_some() {
            writer = Some(Writer::new(schema, side)?);
        }
        let (usual, mut columns, mut respelled) =
            (Spelling::of(schema, side), Vec::new(), Vec::new());
        for (at, field) in positions.into_iter().zip(fields) {
            let property = properties.iter().find(|it| it.name.eq_ignore_ascii_case(&field.name));
            let spelling = property.map_or(usual, |it| usual.for_property(&it.ty));
            let (ty, mut label) = (spelling.ty(&field.ty), String::new());
            if ty != field.ty {
                respelled.push((at, field.ty, spelling));
            }
            json::write_string(&field.name, &mut label);
            columns.push(Column { at, ty, label: label + ":" });
        }
        Ok(Self { format, columns, bare, dialect: schema.dialect, frame, respelled, writer })
    }

    fn spelled<'a>(&self, row: &'a [Datum]) -> Result<Cow<'a, [Datum]>> {
        let mut row = Cow::Borrowed(row);
        for (at, ty, spelling) in &self.respelled {
            spelling.apply(&mut row.to_mut()[*at], ty)?;
        }
        Ok(row)
    }

    fn write(&self, row: &[Datum], text: &mut String) -> Result<Option<Vec<u8>>> {
        if let Some(writer) = &self.writer {
            return writer.write(writer.columns.iter().map(|&at| row[at].clone()).collect());
        }
        let row = self.spelled(row)?;
        text.clear();
        match (self.format, self.columns.as_slice()) {
            (Format::None, _) => return Ok(None),
            (_, [column]) if self.bare && row[column.at].is_null() => return Ok(None),
            (Format::Kafka, [column]) => return Ok(kafka::write(&row[column.at], &column.ty)),
            (Format::Kafka, _) => {}
            (Format::Delimited(delimiter), columns) => {
                let values = columns.iter().map(|column| (&row[column.at], &column.ty));
                delimited::write(values, delimiter, self.dialect, text);
            }
            (_, [column]) if self.bare => {
                write_spelled_json(&row[column.at], &column.ty, self.dialect, text);
            }
            _ => self.write_object(&row, text),
        }
        Ok(Some([&self.frame[..], text.as_bytes()].concat()))
    }

    /// Debezium's envelope, around a row as it was and as it is.
    fn write_change(
        &self,
        images: [Option<&[Datum]>; 2],
        op: &str,
        time_ms: i64,
        text: &mut String,
    ) -> Result<Option<Vec<u8>>> {
        if let Some(writer) = &self.writer {
            let shown = |row: &[Datum]| {
                Datum::Array(self.columns.iter().map(|it| row[it.at].clone()).collect())
            };
            let [before, after] = images.map(|row| row.map_or(Datum::Null, shown));
            return writer.write(vec![before, after, op.into(), time_ms.into()]);
        }
        text.clear();
        for (label, image) in ["{\"before\":", ",\"after\":"].into_iter().zip(images) {
            text.push_str(label);
            match image {
                Some(row) => self.write_object(&self.spelled(row)?, text),
                None => text.push_str("null"),
            }
        }
        text.push_str(&format!(",\"op\":\"{op}\",\"ts_ms\":{time_ms}}}"));
        Ok(Some(text.as_bytes().to_vec()))
    }

    fn write_object(&self, row: &[Datum], out: &mut String) {
        // A JSON Schema's optional property may be absent, but seldom null.
        let is_written = |it: &&Column| self.format != Format::JsonSr || !row[it.at].is_null();
        out.push('{');
        for (index, column) in self.columns.iter().filter(is_written).enumerate() {
            if index > 0 {
                out.push(',');
            }
            out.push_str(&column.label);
            write_spelled_json(&row[column.at], &column.ty, self.dialect, out);
        }
        out.push('}');
    }
}

/// Names columns as a JSON Schema of an object does.
fn rename(columns: &mut [Field], shape: &Type, bare: bool, side: Side) {
    let Type::Struct(fields) = shape else { return };
    match (columns, &fields[..]) {
        ([column], _) if bare => column.ty = with_names(&column.ty, shape),
        ([column], [only]) if side == Side::Key => {
            *column = Field::new(&only.name, with_names(&column.ty, &only.ty));
        }
        (columns, _) => columns.iter_mut().for_each(|column| *column = renamed(column, fields)),
    }
}

fn renamed(field: &Field, known: &[Field]) -> Field {
    let exact = known.iter().find(|it| it.name == field.name);
    match exact.or_else(|| known.iter().find(|it| it.name.eq_ignore_ascii_case(&field.name))) {
        Some(known) => Field::new(&known.name, with_names(&field.ty, &known.ty)),
        None => field.clone(),
    }
}

fn with_names(ty: &Type, shape: &Type) -> Type {
    match (ty, shape) {
        (Type::Array(element), Type::Array(known)) => Type::array(with_names(element, known)),
        (Type::Map(key, value), Type::Map(_, known)) => {
            Type::map(Type::clone(key), with_names(value, known))
        }
        (Type::Struct(fields), Type::Struct(known)) => {
            Type::Struct(fields.iter().map(|field| renamed(field, known)).collect())
        }
        _ => ty.clone(),
    }
}
