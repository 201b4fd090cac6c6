//! Reads an Avro or Protobuf key or value by its writer's schema, into the declared columns.
//!
//! Fields fill the columns of their names. Which fills which, and how its values are converted, is
//! worked out once for each schema.

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_types::record::{Language, RecordSchema, SchemaText, Side};
use weir_types::{Datum, Field, Result, SqlError, SqlState, Type};

use super::convert::{Members, Way};
use super::{Cell, Rules, blame, debezium, frame, invalid};
use crate::Schemas;
use crate::schema::{self, Codec, Parsed, protobuf};

/// How many schemas' resolutions a reader keeps.
const REMEMBERED: usize = 1024;

/// The columns of a record's key or value.
pub struct Columns {
    pub fields: Vec<Field>,
    side: Side,
    wraps: bool,
    is_change: bool,
    rules: Rules,
}

/// A schema's values, as a row.
pub struct Row {
    /// Named so that the columns find them.
    pub fields: Vec<Field>,
    /// The value is the row's one field, rather than a record of its fields.
    pub bare: bool,
}

impl Columns {
    pub fn of(schema: &RecordSchema, side: Side) -> Self {
        Self {
            fields: schema.fields(side),
            side,
            wraps: schema.wrap_single_value,
            is_change: side == Side::Value && schema.value_format.is_debezium(),
            rules: Rules::of(schema),
        }
    }

    /// A lone key column takes a bare value, or a record's only field whatever its name.
    pub fn row(&self, shape: &Type) -> Result<Row> {
        let lone = |column: &Field, ty: &Type, bare| {
            Ok(Row { fields: vec![Field::new(&column.name, ty.clone())], bare })
        };
        let is_struct = |field: &Field| matches!(field.ty, Type::Struct(_));
        match (shape, &self.fields[..], self.side) {
            (Type::Struct(_), [column], Side::Value) if !self.wraps => lone(column, shape, true),
            (Type::Struct(fields), [column], Side::Key)
                if is_struct(column)
                    && !fields
                        .iter()
                        .any(|it| is_struct(it) && it.name.eq_ignore_ascii_case(&column.name)) =>
            {
                lone(column, shape, true)
            }
            (Type::Struct(fields), [column], Side::Key) if fields.len() == 1 => {
                lone(column, &fields[0].ty, false)
            }
            (Type::Struct(fields), ..) => Ok(Row { fields: fields.to_vec(), bare: false }),
            (_, [column], _) => lone(column, shape, true),
            (_, columns, side) => Err(mismatch(format!(
                "the {side} is one value of type {shape}, and has {} columns",
                columns.len()
            ))),
        }
    }

    fn resolve(&self, codec: Arc<dyn Codec>) -> Result<Resolution> {
        let shape =
            if self.is_change { debezium::row_shape(codec.shape())? } else { codec.shape() };
        let Row { fields, bare } = self.row(shape)?;
        let members = Members::new(&fields, &self.fields, self.rules, Way::Reading);
        if self.side == Side::Key && members.targets.iter().all(|it| it.source.is_none()) {
            return Err(mismatch(format!("the key is {shape}, with no field for any key column")));
        }
        Ok(Resolution { codec, bare, is_change: self.is_change, members })
    }

    /// Fails if no record of this schema could fill a column.
    pub fn check(&self, codec: Arc<dyn Codec>) -> Result<()> {
        let members = self.resolve(codec)?.members;
        match members.targets.iter().find(|it| it.source.is_none() && self.side == Side::Key) {
            Some(missing) => Err(mismatch(format!("the key has no field \"{}\"", missing.name))),
            None => members.check("column"),
        }
    }
}

fn mismatch(message: String) -> SqlError {
    SqlError::new(SqlState::DATATYPE_MISMATCH, message)
}

/// How the records of one schema are read.
struct Resolution {
    codec: Arc<dyn Codec>,
    bare: bool,
    is_change: bool,
    members: Members,
}

impl Resolution {
    fn read(&self, bytes: &[u8], cells: &mut [Cell]) -> Result<bool> {
        let mut value = self.codec.read(bytes)?;
        if self.is_change && !value.is_null() {
            value = debezium::after(value, self.codec.shape())?.unwrap_or_default();
        }
        let mut values = match value {
            Datum::Null => return Ok(false),
            Datum::Array(values) if !self.bare => values,
            value => vec![value],
        };
        for (target, cell) in self.members.targets.iter().zip(cells) {
            let Some((at, conversion)) = &target.source else { continue };
            let value = values.get_mut(*at).map(std::mem::take).unwrap_or_default();
            if self.is_change && debezium::is_placeholder(&value) {
                cell.unchanged = true;
            } else {
                cell.set(conversion.apply(value).map_err(|error| blame(&cell.field, error))?);
            }
        }
        Ok(true)
    }
}

pub struct Reader {
    columns: Columns,
    language: Language,
    inline: Option<Result<Resolution>>,
    schemas: Arc<Schemas>,
    /// By the bytes of a record's frame.
    known: BTreeMap<Vec<u8>, Resolution>,
}

impl Reader {
    pub fn new(
        schema: &RecordSchema,
        side: Side,
        language: Language,
        schemas: Arc<Schemas>,
    ) -> Self {
        let (columns, part) = (Columns::of(schema, side), schema.part(side));
        let inline = part.inline.as_ref().map(|text| {
            let text = SchemaText::new(language, text);
            columns.resolve(schema::codec(&text, part.full_name.as_deref())?.0)
        });
        Self { columns, language, inline, schemas, known: BTreeMap::new() }
    }

    /// Tells whether there is a row: a null has none, nor has Debezium's delete.
    pub fn read(&mut self, bytes: &[u8], cells: &mut [Cell]) -> Result<bool> {
        if let Some(inline) = &self.inline {
            return inline.as_ref().map_err(SqlError::clone)?.read(bytes, cells);
        }
        let (id, rest) = frame::open(bytes)?;
        let (indexes, body) = match self.language {
            Language::Protobuf => protobuf::read_indexes(rest)?,
            _ => (Vec::new(), rest),
        };
        let frame = &bytes[..bytes.len() - body.len()];
        if let Some(resolution) = self.known.get(frame) {
            return resolution.read(body, cells);
        }
        let parsed = self.schemas.cached(id)?;
        let codec = match (&*parsed, self.language) {
            (Parsed::Avro(codec), Language::Avro) => codec.clone(),
            (Parsed::Protobuf(file), Language::Protobuf) => file.codec(&indexes)?,
            (other, wanted) => {
                return Err(invalid(format!("schema {id} is {}, not {wanted}", other.language())));
            }
        };
        let resolution = self.columns.resolve(codec)?;
        if self.known.len() >= REMEMBERED {
            self.known.clear();
        }
        self.known.entry(frame.to_vec()).or_insert(resolution).read(body, cells)
    }
}
