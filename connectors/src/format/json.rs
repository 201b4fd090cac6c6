//! JSON records, read in one pass with no tree in between.
//!
//! A member matches a column or a struct's field in any case, an exact match winning. Unknown
//! members are skipped and missing ones are NULL. A value that doesn't fit fails the record.

use jiter::{Jiter, JiterError, Peek};
use weir_types::{Datum, Dialect, Field, Result, SqlError, Type, Zone, text};

use super::{Cell, blame, invalid, scalar};

const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();
/// How many member positions are remembered.
const REMEMBERED: usize = 256;

#[derive(Default)]
pub struct ObjectReader {
    /// The members of the last record. The next usually has the same, in the same order.
    members: Vec<Member>,
}

#[derive(Default)]
struct Member {
    name: Option<String>,
    /// Its column, and whether the names match exactly.
    column: Option<(usize, bool)>,
}

impl ObjectReader {
    pub fn read(&mut self, bytes: &[u8], cells: &mut [Cell], dialect: Dialect) -> Result<()> {
        let mut json = open(bytes);
        if json.peek().map_err(malformed)? != Peek::Object {
            json.next_skip().and_then(|()| json.finish()).map_err(malformed)?;
            return Err(invalid("the record is JSON, but not an object"));
        }
        let (mut name, mut position) = (json.known_object().map_err(malformed)?, 0);
        while let Some(member) = name {
            match self.column(position, member, cells, dialect) {
                Some((column, exact)) if exact || !cells[column].exact => {
                    cells[column].exact = exact;
                    read_cell(&mut json, &mut cells[column], dialect)?;
                }
                _ => json.next_skip().map_err(malformed)?,
            }
            (name, position) = (json.next_key().map_err(malformed)?, position + 1);
        }
        json.finish().map_err(malformed)
    }

    #[inline]
    fn column(
        &mut self,
        position: usize,
        name: &str,
        cells: &[Cell],
        dialect: Dialect,
    ) -> Option<(usize, bool)> {
        let position = position.min(REMEMBERED);
        if position == self.members.len() {
            self.members.push(Member::default());
        }
        let member = &mut self.members[position];
        if member.name.as_deref() != Some(name) {
            member.column = find(name, cells.iter().map(|cell| &cell.field), dialect);
            name.clone_into(member.name.get_or_insert_default());
        }
        member.column
    }
}

/// The field that a member fills, and whether their names match exactly.
fn find<'a>(
    member: &str,
    mut fields: impl Iterator<Item = &'a Field> + Clone,
    dialect: Dialect,
) -> Option<(usize, bool)> {
    if let Some(at) = fields.clone().position(|field| field.name == member) {
        return Some((at, true));
    }
    let at = fields.position(|field| match dialect {
        Dialect::Postgres => {
            let folded = field.name.chars().flat_map(char::to_lowercase);
            member.chars().flat_map(char::to_lowercase).eq(folded)
        }
        // A name that was quoted to keep a lower-case letter matches only itself.
        Dialect::Ksqldb => {
            member.bytes().map(|byte| byte.to_ascii_uppercase()).eq(field.name.bytes())
        }
    });
    at.map(|at| (at, false))
}

fn open(bytes: &[u8]) -> Jiter<'_> {
    Jiter::new(bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes)).with_allow_inf_nan()
}

pub fn read_bare(bytes: &[u8], cell: &mut Cell, dialect: Dialect) -> Result<()> {
    let mut json = open(bytes);
    read_cell(&mut json, cell, dialect)?;
    json.finish().map_err(malformed)
}

#[inline]
fn read_cell(json: &mut Jiter, cell: &mut Cell, dialect: Dialect) -> Result<()> {
    let peek = json.peek().map_err(malformed)?;
    let value = if peek == Peek::String && matches!(cell.field.ty, Type::Text) {
        let written = json.known_str().map_err(malformed)?;
        if cell.refill(written) {
            return Ok(());
        }
        text::parse(written, &Type::Text, Zone::default())
    } else {
        read_value(json, peek, &cell.field.ty, dialect)
    };
    cell.set(value.map_err(|error| blame(&cell.field, error))?);
    Ok(())
}

/// Reads JSON that was found within JSON.
fn read_text(written: &str, ty: &Type, dialect: Dialect) -> Result<Datum> {
    let mut json = open(written.as_bytes());
    let value = read_next(&mut json, ty, dialect)?;
    json.finish().map_err(malformed)?;
    Ok(value)
}

fn read_next(json: &mut Jiter, ty: &Type, dialect: Dialect) -> Result<Datum> {
    let peek = json.peek().map_err(malformed)?;
    read_value(json, peek, ty, dialect)
}

fn read_value(json: &mut Jiter, peek: Peek, ty: &Type, dialect: Dialect) -> Result<Datum> {
    let verbatim = matches!(ty, Type::Json | Type::Jsonb);
    match (peek, ty) {
        (Peek::Null, _) => json.known_null().map(|()| Datum::Null).map_err(malformed),
        (Peek::String, _) if !verbatim => {
            scalar::from_string(json.known_str().map_err(malformed)?, ty, dialect)
        }
        (Peek::True | Peek::False, Type::Bool) => {
            json.known_bool(peek).map(Datum::Bool).map_err(malformed)
        }
        (Peek::Array, Type::Array(element)) => read_array(json, element, dialect),
        (Peek::Object, Type::Struct(fields)) => read_struct(json, fields, dialect),
        (Peek::Object, Type::Map(key, value)) => read_map(json, key, value, dialect),
        _ => {
            let start = json.current_index();
            json.known_skip(peek).map_err(malformed)?;
            let written = str::from_utf8(json.slice_to_current(start));
            let written = written.map_err(|_| invalid("is not valid UTF-8"))?;
            match ty {
                Type::Text if dialect == Dialect::Ksqldb => java_text(written, peek),
                Type::Json | Type::Jsonb | Type::Text | Type::Varchar(_) | Type::Bpchar(_) => {
                    text::parse(written, ty, Zone::default())
                }
                _ if peek.is_num() => scalar::from_number(written, ty, dialect),
                _ => Err(SqlError::invalid_text(ty, written)),
            }
        }
    }
}

fn read_array(json: &mut Jiter, element: &Type, dialect: Dialect) -> Result<Datum> {
    let (mut next, mut elements, mut size) = (json.known_array().map_err(malformed)?, vec![], 0);
    while let Some(peek) = next {
        let value = read_value(json, peek, element, dialect)?;
        count(&value, &mut size)?;
        elements.push(value);
        next = json.array_step().map_err(malformed)?;
    }
    Ok(Datum::Array(elements))
}

/// Kept out of line, as is [`read_map`], so that flat records don't pay for its stack frame.
#[inline(never)]
fn read_struct(json: &mut Jiter, fields: &[Field], dialect: Dialect) -> Result<Datum> {
    let (mut values, mut exacts) = (vec![Datum::Null; fields.len()], vec![false; fields.len()]);
    let mut name = json.known_object().map_err(malformed)?;
    while let Some(member) = name {
        match find(member, fields.iter(), dialect) {
            Some((at, exact)) if exact || !exacts[at] => {
                exacts[at] = exact;
                values[at] = read_next(json, &fields[at].ty, dialect)?;
            }
            _ => json.next_skip().map_err(malformed)?,
        }
        name = json.next_key().map_err(malformed)?;
    }
    Ok(Datum::Array(values))
}

#[inline(never)]
fn read_map(json: &mut Jiter, keys: &Type, values: &Type, dialect: Dialect) -> Result<Datum> {
    let (mut name, mut entries, mut size) = (json.known_object().map_err(malformed)?, vec![], 0);
    while let Some(member) = name {
        let key = if keys.is_nested() {
            read_text(member, keys, dialect)?
        } else {
            scalar::from_plain(member, keys, dialect)?
        };
        let value = read_next(json, values, dialect)?;
        count(&key, &mut size)?;
        count(&value, &mut size)?;
        entries.push((key, value));
        name = json.next_key().map_err(malformed)?;
    }
    Ok(Datum::map(entries))
}

/// Bounds a collection: `{}` is two bytes, but as a struct it has room for every field.
fn count(value: &Datum, size: &mut usize) -> Result<()> {
    *size += size_of::<Datum>() + value.heap_size();
    text::check_size(*size)
}

/// What ksqlDB makes of valid JSON, other than a string, in a text column: an object without its
/// spaces, and an array as Java prints a list.
#[inline(never)]
fn java_text(written: &str, peek: Peek) -> Result<Datum> {
    let shown = match peek {
        Peek::Array => {
            let list = read_text(written, &Type::array(Type::Text), Dialect::Ksqldb)?;
            let elements = list.as_array().unwrap_or_default().iter();
            let texts: Vec<_> = elements.map(|text| text.as_text().unwrap_or("null")).collect();
            format!("[{}]", texts.join(", "))
        }
        _ => {
            let (mut inside, mut escaped) = (false, false);
            let kept = written.chars().filter(|&c| {
                inside ^= c == '"' && !escaped;
                escaped = c == '\\' && !escaped;
                inside || !c.is_ascii_whitespace()
            });
            kept.collect()
        }
    };
    text::check_size(shown.len())?;
    Ok(Datum::Text(shown))
}

fn malformed(error: JiterError) -> SqlError {
    invalid(format!("invalid JSON: {error}"))
}
