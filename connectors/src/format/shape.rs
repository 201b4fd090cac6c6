//! Columns from a schema or from a sample of records, and a schema from columns.

use weir_types::record::{Format, Language, RecordSchema, SchemaText, Side};
use weir_types::{Dialect, Field, Result, SqlError, SqlState, Type};

use super::compose::{self, Writer};
use super::convert::with_leaves;
use super::resolve::Columns;
use super::spelling::Spelling;
use super::{MAX_RECORD_BYTES, debezium, sample};
use crate::schema::{self, avro, json_schema, protobuf};

/// The key's and the value's columns, from JSON records. Only Debezium's tell of their key.
pub fn sampled_columns(
    schema: &RecordSchema,
    records: &[(&[u8], &[u8])],
) -> Result<(Vec<Field>, Vec<Field>)> {
    let is_readable =
        |(key, value): &(&[u8], &[u8])| key.len().max(value.len()) <= MAX_RECORD_BYTES;
    let records: Vec<_> = records.iter().copied().filter(is_readable).collect();
    if schema.value_format == Format::DebeziumJson {
        return debezium::infer(&records, schema.dialect);
    }
    let values: Vec<_> = records.iter().map(|record| record.1).collect();
    Ok((Vec::new(), sample::infer(&values, schema.dialect)?))
}

/// The columns that read all of a side's `known` schema.
pub fn columns(schema: &RecordSchema, side: Side, known: &SchemaText) -> Result<Vec<Field>> {
    let (format, whole) =
        (schema.format(side), schema::shape(known, schema.part(side).full_name.as_deref())?);
    let is_change = side == Side::Value && format.is_debezium();
    let shape = folded(if is_change { debezium::row_shape(&whole)? } else { &whole });
    let unwraps = match side {
        Side::Key => {
            schema.dialect == Dialect::Ksqldb && matches!(format, Format::Avro | Format::JsonSr)
        }
        Side::Value => !schema.wrap_single_value,
    };
    match (&shape, side) {
        (Type::Struct(fields), _) if !unwraps => Ok(fields.to_vec()),
        (_, Side::Key) => Ok(vec![Field::new("rowkey", shape)]),
        (_, Side::Value) if unwraps => Ok(vec![Field::new("rowval", shape)]),
        (_, Side::Value) => {
            let message = format!("the values are of type {shape}, and have no fields");
            Err(SqlError::new(SqlState::INVALID_TABLE_DEFINITION, message)
                .with_hint("Add wrap_single_value = false, to read each as one column."))
        }
    }
}

/// With names that need no quotes, but for those that differ only in case.
fn folded(ty: &Type) -> Type {
    match ty {
        Type::Array(element) => Type::array(folded(element)),
        Type::Map(key, value) => Type::map(folded(key), folded(value)),
        Type::Struct(fields) => {
            let fold = |Field { name, ty }: &Field| {
                let alike = fields.iter().filter(|it| it.name.eq_ignore_ascii_case(name)).count();
                let name = if alike == 1 { name.to_ascii_lowercase() } else { name.clone() };
                Field::new(name, folded(ty))
            };
            Type::Struct(fields.iter().map(fold).collect())
        }
        _ => ty.clone(),
    }
}

/// Fails if no record of the `known` schema could fill one of a side's columns.
pub fn check_readable(schema: &RecordSchema, side: Side, known: &SchemaText) -> Result<()> {
    // JSON's strings and numbers are read into columns of almost any type.
    if known.language == Language::JsonSchema {
        return Ok(());
    }
    Columns::of(schema, side).check(schema::codec(known, schema.part(side).full_name.as_deref())?.0)
}

/// Fails if the schema that a side is written with has no place for one of its columns.
pub fn check_writable(schema: &RecordSchema, side: Side) -> Result<()> {
    if schema.format(side) != Format::JsonSr {
        return Writer::new(schema, side)?.check();
    }
    let shape = json_schema::shape(&compose::written_with(schema, side)?.1);
    let (Ok(shape @ Type::Struct(_)), columns) = (shape, Columns::of(schema, side)) else {
        return Ok(());
    };
    let fields = columns.row(&shape)?.fields;
    let is_stray =
        |it: &&Field| !fields.iter().any(|field| field.name.eq_ignore_ascii_case(&it.name));
    columns.fields.iter().find(is_stray).map_or(Ok(()), |Field { name, .. }| {
        let message = format!("column \"{name}\": the schema has no field of that name");
        Err(SqlError::new(SqlState::UNDEFINED_COLUMN, message))
    })
}

/// ksqlDB's names in its dialect, so that a migrated query's schema fits its subject.
fn default_name(schema: &RecordSchema, side: Side) -> &'static str {
    match (schema.dialect, schema.format(side).language(), side) {
        (Dialect::Postgres, _, Side::Key) => "weir.WeirKey",
        (Dialect::Postgres, _, Side::Value) => "weir.WeirValue",
        (_, Some(Language::Protobuf), _) => "ConnectDefault1",
        _ => "io.confluent.ksql.avro_schemas.KsqlDataSourceSchema",
    }
}

/// Whether a schema has the name that [`generate`] gives by default.
pub fn is_generated(schema: &RecordSchema, side: Side, known: &SchemaText) -> bool {
    let last = default_name(schema, side).rsplit('.').next();
    schema.part(side).full_name.is_none() && last.is_some_and(|name| known.text.contains(name))
}

/// A schema for a side's columns.
pub fn generate(schema: &RecordSchema, side: Side, language: Language) -> Result<SchemaText> {
    let bare = match side {
        Side::Key => language != Language::Protobuf && !schema.key_format.is_debezium(),
        Side::Value => !schema.wrap_single_value,
    };
    let shape = match &compose::contents(schema, side).fields[..] {
        [column] if bare => column.ty.clone(),
        fields => Type::structure(fields.to_vec()),
    };
    let name = schema.part(side).full_name.as_deref().unwrap_or(default_name(schema, side));
    let text = match language {
        Language::Avro => {
            let shape = with_leaves(&shape, &|ty| match ty.unrounded() {
                clock @ (Type::Time | Type::Timestamp | Type::Timestamptz)
                    if schema.dialect == Dialect::Ksqldb =>
                {
                    clock.clone().rounded(Some(3))
                }
                _ => ty.clone(),
            });
            avro::generate(&shape, name, side == Side::Key)?
        }
        Language::Protobuf => protobuf::generate(&shape, name)?,
        Language::JsonSchema => {
            json_schema::generate(&Spelling::of(schema, side).ty(&shape), name, schema.dialect)?
        }
    };
    Ok(SchemaText::new(language, text))
}
