//! Debezium's change events, in JSON and in Avro.
//!
//! An event is an envelope: `op` says what happened, and `after` is the row since. `before` is not
//! read, as by default it holds only the key: the table retracts the row that it has stored.

mod row;
mod wrapper;

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use weir_types::record::TimeUnit;
use weir_types::{Datum, Dialect, Field, Result, SqlError, SqlState, Type, Zone, text};

use super::{Cell, invalid, sample};
use crate::schema::avro::logical::{PLACEHOLDER, PLACEHOLDER_UUID};
use row::{RowReader, members};
use wrapper::{Encoding, Unwrapper};

static PLACEHOLDER_BASE64: LazyLock<String> = LazyLock::new(|| BASE64_STANDARD.encode(PLACEHOLDER));
/// An `hstore` as JSON.
static PLACEHOLDER_OBJECT: LazyLock<String> =
    LazyLock::new(|| format!(r#"{{"{PLACEHOLDER}":"{PLACEHOLDER}"}}"#));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Upsert,
    /// The cells are left absent.
    Delete,
}

impl Change {
    fn of(op: Option<&str>) -> Result<Self> {
        let unsupported = |message: &str| SqlError::new(SqlState::FEATURE_NOT_SUPPORTED, message);
        match op {
            Some("c" | "r" | "u") => Ok(Change::Upsert),
            Some("d") => Ok(Change::Delete),
            Some("t") => {
                Err(unsupported("the origin was truncated (op \"t\"); Weir keeps its rows"))
            }
            Some(op) => Err(unsupported(&format!("Debezium's op \"{op}\" is not c, r, u or d"))),
            None => Err(invalid("the record is not a Debezium change event: it has no \"op\"")),
        }
    }
}

#[derive(Default)]
pub struct JsonReader {
    key: Unwrapper,
    value: Unwrapper,
}

impl JsonReader {
    pub fn read_key(
        &mut self,
        bytes: &[u8],
        cells: &mut [Cell],
        dialect: Dialect,
        unit: Option<TimeUnit>,
    ) -> Result<()> {
        let ((key, encoding), reader) = (self.key.open(bytes)?, RowReader { dialect, unit });
        match cells {
            _ if key == "null" => Ok(()),
            // Connect's ExtractField leaves a key bare.
            [cell] if !key.starts_with('{') => reader.cell(key, encoding, cell),
            _ => reader.row(key, encoding, cells),
        }?;
        if cells.iter().any(|cell| cell.unchanged) {
            return Err(invalid("the record's key holds the placeholder for an unchanged value"));
        }
        Ok(())
    }

    pub fn read_value(
        &mut self,
        bytes: &[u8],
        cells: &mut [Cell],
        dialect: Dialect,
        unit: Option<TimeUnit>,
    ) -> Result<Change> {
        let (envelope, encoding) = self.value.open(bytes)?;
        let Some(row) = json_after(envelope)? else { return Ok(Change::Delete) };
        RowReader { dialect, unit }.row(row, encoding.member("after", 1), cells)?;
        Ok(Change::Upsert)
    }
}

/// An envelope's `after`, or `None` for a delete.
fn json_after(envelope: &str) -> Result<Option<&str>> {
    // A tombstone, as old versions of Connect wrap it.
    if envelope == "null" {
        return Ok(None);
    }
    let (mut op, mut row) = (None, "null");
    members(envelope, |name, value| {
        match name {
            "op" => op = Some(value.trim_matches('"')),
            "after" => row = value,
            _ => {}
        }
        Ok(())
    })?;
    match Change::of(op)? {
        Change::Delete => Ok(None),
        Change::Upsert if row.starts_with('{') => Ok(Some(row)),
        Change::Upsert => Err(no_row()),
    }
}

/// The `after` row of an envelope that a codec has read, or `None` for a delete.
pub fn after(envelope: Datum, shape: &Type) -> Result<Option<Datum>> {
    let ((op, _), (after, _)) = (field(shape, "op")?, field(shape, "after")?);
    let Datum::Array(mut values) = envelope else { return Ok(None) };
    match Change::of(values[op].as_text())? {
        Change::Delete => Ok(None),
        Change::Upsert if values[after].is_null() => Err(no_row()),
        Change::Upsert => Ok(Some(values.swap_remove(after))),
    }
}

pub fn row_shape(envelope: &Type) -> Result<&Type> {
    field(envelope, "op")?;
    match field(envelope, "after")? {
        (_, row @ Type::Struct(_)) => Ok(row),
        _ => Err(no_row()),
    }
}

fn field<'a>(envelope: &'a Type, name: &str) -> Result<(usize, &'a Type)> {
    if let Type::Struct(fields) = envelope
        && let Some(at) = fields.iter().position(|field| field.name == name)
    {
        return Ok((at, &fields[at].ty));
    }
    let message = format!("the schema is not of Debezium's change events: it has no \"{name}\"");
    Err(SqlError::new(SqlState::DATATYPE_MISMATCH, message)
        .with_hint("For rows with no envelope, use the format 'avro' or 'json'."))
}

fn no_row() -> SqlError {
    invalid("the change event has no row in \"after\"")
}

/// Whether a value that a codec has read stands for a column that an update left alone.
pub fn is_placeholder(value: &Datum) -> bool {
    let is_scalar = |value: &Datum| match value {
        Datum::Text(text) => {
            let unquoted = text.strip_prefix('"').and_then(|text| text.strip_suffix('"'));
            unquoted.unwrap_or(text) == PLACEHOLDER
                || *text == *PLACEHOLDER_BASE64
                || *text == *PLACEHOLDER_OBJECT
        }
        Datum::Bytes(bytes) => bytes == PLACEHOLDER.as_bytes(),
        _ => false,
    };
    match value.as_array() {
        None => is_scalar(value),
        Some([Datum::Bytes(uuid)]) if *uuid == PLACEHOLDER_UUID => true,
        Some([Datum::Array(entry)]) => entry.len() == 2 && entry.iter().all(is_scalar),
        Some([only]) => is_scalar(only),
        Some(numbers) => numbers
            .iter()
            .map(Datum::as_int)
            .eq(PLACEHOLDER.bytes().map(|byte| Some(i64::from(byte)))),
    }
}

/// [`is_placeholder`], for JSON that has yet to be read.
fn spells_placeholder(json: &str) -> bool {
    static SPELLINGS: LazyLock<[String; 8]> = LazyLock::new(|| {
        let uuid = Datum::Bytes(PLACEHOLDER_UUID.to_vec());
        [
            format!(r#""{PLACEHOLDER}""#),
            format!(r#""{}""#, *PLACEHOLDER_BASE64),
            format!("{:?}", *PLACEHOLDER_OBJECT),
            PLACEHOLDER_OBJECT.clone(),
            format!(r#"["{PLACEHOLDER}"]"#),
            format!(r#"["{}"]"#, *PLACEHOLDER_BASE64),
            format!(r#"["{}"]"#, text::to_string(&uuid, &Type::Uuid, Zone::default())),
            format!("{:?}", PLACEHOLDER.as_bytes()).replace(' ', ""),
        ]
    });
    let is_string = json.starts_with('"');
    let tight = || json.bytes().filter(|byte| is_string || !byte.is_ascii_whitespace());
    json.len() > PLACEHOLDER.len() && SPELLINGS.iter().any(|spelling| tight().eq(spelling.bytes()))
}

/// The key's columns, and the value's others, from sampled keys and values. An absent one is empty.
pub fn infer(records: &[(&[u8], &[u8])], dialect: Dialect) -> Result<(Vec<Field>, Vec<Field>)> {
    let (mut reader, mut keys, mut rows) =
        (JsonReader::default(), Sample::default(), Sample::default());
    let mut failure = None;
    for (key, value) in records {
        if let Ok((key, encoding)) = reader.key.open(key) {
            keys.add(key, encoding, dialect);
        }
        let opened = reader.value.open(value);
        match opened.and_then(|(envelope, encoding)| Ok((json_after(envelope)?, encoding))) {
            Ok((Some(row), encoding)) => rows.add(row, encoding.member("after", 1), dialect),
            Err(error) if !value.is_empty() => failure = Some(error),
            _ => {}
        }
    }
    if let Some(error) = failure.filter(|_| rows.objects.is_empty()) {
        return Err(error);
    }
    let mut row = rows.columns(dialect)?;
    let key = if keys.objects.is_empty() { Vec::new() } else { keys.columns(dialect)? };
    row.retain(|column| key.iter().all(|part| part.name != column.name));
    Ok((key, row))
}

#[derive(Default)]
struct Sample<'a> {
    objects: Vec<&'a [u8]>,
    /// What the last wrapper's schema says.
    declared: Option<Type>,
}

impl<'a> Sample<'a> {
    fn add(&mut self, json: &'a str, encoding: &Encoding, dialect: Dialect) {
        if json.starts_with('{') {
            self.objects.push(json.as_bytes());
            self.declared = encoding.shape(dialect).or(self.declared.take());
        }
    }

    fn columns(&self, dialect: Dialect) -> Result<Vec<Field>> {
        match &self.declared {
            Some(Type::Struct(fields)) => Ok(fields.to_vec()),
            _ => sample::infer(&self.objects, dialect),
        }
    }
}

#[cfg(test)]
mod tests;
