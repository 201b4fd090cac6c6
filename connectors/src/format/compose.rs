//! Writes an Avro or Protobuf key or value, by the one schema that its relation writes with.

use std::sync::Arc;

use weir_types::record::{Origin, RecordSchema, SchemaText, Side};
use weir_types::{Datum, Field, Result, SqlError, Type};

use super::convert::{Members, Way};
use super::resolve::{Columns, Row};
use super::{Rules, frame};
use crate::schema::{self, Codec};

/// The key's and the value's columns together, as Debezium shows a row.
pub fn image(schema: &RecordSchema) -> Vec<usize> {
    let is_shown = |at: &usize| matches!(schema.origins[*at], Origin::Key | Origin::Value);
    (0..schema.origins.len()).filter(is_shown).collect()
}

/// What a side's records hold: its columns, or the parts of Debezium's change.
pub fn contents(schema: &RecordSchema, side: Side) -> Columns {
    let mut columns = Columns::of(schema, side);
    if side == Side::Value && schema.value_format.is_debezium() {
        let row = Type::Struct(image(schema).into_iter().map(|at| schema.spelled(at)).collect());
        let parts =
            [("before", row.clone()), ("after", row), ("op", Type::Text), ("ts_ms", Type::Int8)];
        columns.fields = parts.map(|(name, ty)| Field::new(name, ty)).into();
    }
    columns
}

/// A side's frame, but for Protobuf's indexes, and the schema that it is written with.
pub fn written_with(schema: &RecordSchema, side: Side) -> Result<(Vec<u8>, SchemaText)> {
    let part = schema.part(side);
    match (&part.writer, part.inline.as_ref().zip(schema.format(side).language())) {
        (Some(writer), _) => Ok((frame::of(writer.id), writer.schema.clone())),
        (_, Some((text, language))) => Ok((Vec::new(), SchemaText::new(language, text))),
        _ => Err(SqlError::internal(format!("there is no schema to write a {side} with"))),
    }
}

pub struct Writer {
    frame: Vec<u8>,
    codec: Arc<dyn Codec>,
    members: Members,
    bare: bool,
    /// The columns to give it. A value's are followed by the key's, which its schema may repeat.
    pub columns: Vec<usize>,
}

impl Writer {
    pub fn new(schema: &RecordSchema, side: Side) -> Result<Self> {
        let (mut frame, text) = written_with(schema, side)?;
        let (codec, indexes) = schema::codec(&text, schema.part(side).full_name.as_deref())?;
        if !frame.is_empty() {
            frame.extend(indexes);
        }
        let own = contents(schema, side);
        let Row { fields, bare } = own.row(codec.shape())?;
        let (mut given, mut columns) = (own.fields.clone(), schema.positions(&side.origin()));
        if side == Side::Value && !schema.value_format.is_debezium() {
            given.extend(schema.fields(Side::Key));
            columns.extend(schema.positions(&Origin::Key));
        }
        let mut members = Members::new(&given, &fields, Rules::of(schema), Way::Writing);
        members.strays.retain(|(at, _)| *at < own.fields.len());
        Ok(Self { frame, codec, members, bare, columns })
    }

    /// Fails if some column can only be written when it is NULL.
    pub fn check(&self) -> Result<()> {
        self.members.check("column")
    }

    /// `None` for a bare NULL.
    pub fn write(&self, values: Vec<Datum>) -> Result<Option<Vec<u8>>> {
        let mut values = self.members.apply(values, "column")?;
        let value = if self.bare { values.pop().unwrap_or_default() } else { Datum::Array(values) };
        if value.is_null() {
            return Ok(None);
        }
        let mut bytes = self.frame.clone();
        self.codec.write(&value, &mut bytes)?;
        Ok(Some(bytes))
    }
}
