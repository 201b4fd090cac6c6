//! JSON records, read in one pass with no tree in between.
//!
//! A member matches a column or a struct's field in any case, an exact match winning. Unknown
//! members are skipped and missing ones are NULL. A value that doesn't fit fails the record.

mod bytes;
mod layout;
mod plain;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, NumberInt, Peek};
use weir_types::{Datum, Dialect, Field, Result, SqlError, Type, Zone, text};

use super::{Cell, Rules, blame, invalid, scalar};
use layout::Layout;

pub(super) use bytes::{check_depth, utf8};

/// How many member positions are remembered.
const REMEMBERED: usize = 256;

#[derive(Default)]
pub struct ObjectReader {
    /// The members of the last record. The next usually has the same, in the same order.
    members: Vec<Member>,
    layout: Layout,
}

#[derive(Default)]
struct Member {
    name: Option<String>,
    /// Its column, and whether the names match exactly.
    column: Option<(usize, bool)>,
}

impl ObjectReader {
    pub fn read(&mut self, bytes: &[u8], cells: &mut [Cell], rules: Rules) -> Result<()> {
        let bytes = utf8(bytes)?;
        if self.layout.read(&bytes, cells, rules).is_none() {
            while !self.read_members(&bytes, cells, rules)? {}
        }
        Ok(())
    }

    /// Gives false if it has learnt of a member to pass over, and must begin again.
    #[inline]
    fn read_members(&mut self, bytes: &[u8], cells: &mut [Cell], rules: Rules) -> Result<bool> {
        let mut json = open(bytes);
        if json.peek().map_err(malformed)? != Peek::Object {
            return Err(not_an_object(bytes));
        }
        let (mut name, mut position) = (json.known_object().map_err(malformed)?, 0);
        let (mut flat, mut end) = (true, 0);
        self.layout.begin();
        while let Some(member) = name {
            let column = self.column(position, member, cells, rules);
            let column = column.filter(|&(column, exact)| exact || !cells[column].exact);
            let (peek, start) = (peek_member(&mut json, bytes, &mut flat)?, json.current_index());
            self.layout.note(&bytes[end..start], column.map(|column| column.0));
            match column {
                Some((column, exact)) => {
                    let cell = &mut cells[column];
                    cell.exact = exact;
                    if let Err(error) = fill(&mut json, peek, cell, rules) {
                        if exact || overruled(open(&bytes[start..]), &cell.field).is_none() {
                            return Err(error);
                        }
                        cell.exact = true;
                        return Ok(false);
                    }
                }
                None => json.known_skip(peek).map_err(malformed)?,
            }
            end = json.current_index();
            (name, position) = (json.next_key().map_err(malformed)?, position + 1);
        }
        json.finish().map_err(malformed)?;
        self.layout.end(&bytes[end..]);
        Ok(true)
    }

    #[inline]
    fn column(
        &mut self,
        position: usize,
        name: &str,
        cells: &[Cell],
        rules: Rules,
    ) -> Option<(usize, bool)> {
        let position = position.min(REMEMBERED);
        if position == self.members.len() {
            self.members.push(Member::default());
        }
        let member = &mut self.members[position];
        if member.name.as_deref() != Some(name) {
            member.column = find(name, cells.iter().map(|cell| &cell.field), rules);
            name.clone_into(member.name.get_or_insert_default());
        }
        member.column
    }
}

/// The kind of a member's value. The first that is nested has the record's depth checked.
#[inline]
fn peek_member(json: &mut Jiter, record: &[u8], flat: &mut bool) -> Result<Peek> {
    let peek = json.peek().map_err(malformed)?;
    if matches!(peek, Peek::Array | Peek::Object) && std::mem::take(flat) {
        check_depth(record)?;
    }
    Ok(peek)
}

/// The field that a member fills, and whether their names match exactly.
pub(super) fn find<'a>(
    member: &str,
    mut fields: impl Iterator<Item = &'a Field> + Clone,
    rules: Rules,
) -> Option<(usize, bool)> {
    if let Some(at) = fields.clone().position(|field| field.name == member) {
        return Some((at, true));
    }
    let at = fields.position(|field| match rules.dialect {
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

/// For a member that doesn't fit the field which it matches in another case. If a later member has
/// the field's exact name, it was never the field's, and this gives the place after its value.
#[cold]
fn overruled<'a>(mut json: Jiter<'a>, field: &Field) -> Option<Jiter<'a>> {
    json.next_skip().ok()?;
    let after = json.clone();
    while json.next_key().ok()?? != field.name {
        json.next_skip().ok()?;
    }
    Some(after)
}

#[cold]
pub(super) fn not_an_object(bytes: &[u8]) -> SqlError {
    let mut json = open(bytes);
    let skipped = json.next_skip().and_then(|()| json.finish());
    skipped.map_or_else(malformed, |()| invalid("the record is JSON, but not an object"))
}

/// A whole record must first pass [`utf8`] and, before any of its nested values is read,
/// [`check_depth`].
pub(super) fn open(bytes: &[u8]) -> Jiter<'_> {
    Jiter::new(bytes).with_allow_inf_nan()
}

pub fn read_bare(bytes: &[u8], cell: &mut Cell, rules: Rules) -> Result<()> {
    let bytes = utf8(bytes)?;
    check_depth(&bytes)?;
    let mut json = open(&bytes);
    read_cell(&mut json, cell, rules)?;
    json.finish().map_err(malformed)
}

#[inline]
pub(super) fn read_cell(json: &mut Jiter, cell: &mut Cell, rules: Rules) -> Result<()> {
    let peek = json.peek().map_err(malformed)?;
    fill(json, peek, cell, rules)
}

#[inline]
fn fill(json: &mut Jiter, peek: Peek, cell: &mut Cell, rules: Rules) -> Result<()> {
    let value = if peek == Peek::String && matches!(cell.field.ty, Type::Text) {
        let written = json.known_str().map_err(malformed)?;
        if cell.refill(written) {
            return Ok(());
        }
        text::parse(written, &Type::Text, Zone::default())
    } else if peek.is_num()
        && takes_integers(&cell.field.ty)
        // A fraction, or too many digits, leaves the reader where it was.
        && let Ok(NumberInt::Int(whole)) = json.known_int(peek)
    {
        scalar::from_integer(whole, &cell.field.ty, rules)
    } else {
        read_value(json, peek, &cell.field.ty, rules)
    };
    cell.set(value.map_err(|error| blame(&cell.field, error))?);
    Ok(())
}

/// Whether a whole number can be read into a type without its text.
#[inline]
fn takes_integers(ty: &Type) -> bool {
    matches!(ty, Type::Int4 | Type::Int8 | Type::Timestamp | Type::Timestamptz)
}

/// Reads JSON that was found within JSON.
pub(super) fn read_text(written: &str, ty: &Type, rules: Rules) -> Result<Datum> {
    check_depth(written.as_bytes())?;
    let mut json = open(written.as_bytes());
    let value = read_next(&mut json, ty, rules)?;
    json.finish().map_err(malformed)?;
    Ok(value)
}

pub(super) fn read_next(json: &mut Jiter, ty: &Type, rules: Rules) -> Result<Datum> {
    let peek = json.peek().map_err(malformed)?;
    read_value(json, peek, ty, rules)
}

pub(super) fn read_value(json: &mut Jiter, peek: Peek, ty: &Type, rules: Rules) -> Result<Datum> {
    let verbatim = matches!(ty, Type::Json | Type::Jsonb);
    match (peek, ty) {
        (Peek::Null, _) => json.known_null().map(|()| Datum::Null).map_err(malformed),
        (Peek::String, _) if !verbatim => {
            scalar::from_string(json.known_str().map_err(malformed)?, ty, rules)
        }
        (Peek::True | Peek::False, Type::Bool) => {
            json.known_bool(peek).map(Datum::Bool).map_err(malformed)
        }
        (Peek::Array, Type::Array(element)) => read_array(json, element, rules),
        (Peek::Object, Type::Struct(fields)) => read_struct(json, fields, rules),
        (Peek::Object, Type::Map(key, value)) => read_map(json, key, value, rules),
        _ => {
            let start = json.current_index();
            json.known_skip(peek).map_err(malformed)?;
            let written = str::from_utf8(json.slice_to_current(start));
            let written = written.map_err(|_| invalid("is not valid UTF-8"))?;
            match ty {
                Type::Text if rules.dialect == Dialect::Ksqldb => java_text(written, peek, rules),
                Type::Json | Type::Jsonb | Type::Text | Type::Varchar(_) | Type::Bpchar(_) => {
                    text::parse(written, ty, Zone::default())
                }
                _ if peek.is_num() => scalar::from_number(written, ty, rules),
                _ => Err(SqlError::invalid_text(ty, written)),
            }
        }
    }
}

fn read_array(json: &mut Jiter, element: &Type, rules: Rules) -> Result<Datum> {
    let (mut next, mut elements, mut size) = (json.known_array().map_err(malformed)?, vec![], 0);
    while let Some(peek) = next {
        let value = read_value(json, peek, element, rules)?;
        count(&value, &mut size)?;
        elements.push(value);
        next = json.array_step().map_err(malformed)?;
    }
    Ok(Datum::Array(elements))
}

/// Kept out of line, as is [`read_map`], so that flat records don't pay for its stack frame.
#[inline(never)]
fn read_struct(json: &mut Jiter, fields: &[Field], rules: Rules) -> Result<Datum> {
    let (mut values, mut exacts) = (vec![Datum::Null; fields.len()], vec![false; fields.len()]);
    let mut name = json.known_object().map_err(malformed)?;
    while let Some(member) = name {
        match find(member, fields.iter(), rules) {
            Some((at, exact)) if exact || !exacts[at] => {
                let before = (!exact).then(|| json.clone());
                exacts[at] = exact;
                match read_next(json, &fields[at].ty, rules) {
                    Ok(value) => values[at] = value,
                    Err(error) => {
                        let after = before.and_then(|before| overruled(before, &fields[at]));
                        *json = after.ok_or(error)?;
                        exacts[at] = true;
                    }
                }
            }
            _ => json.next_skip().map_err(malformed)?,
        }
        name = json.next_key().map_err(malformed)?;
    }
    Ok(Datum::Array(values))
}

#[inline(never)]
fn read_map(json: &mut Jiter, keys: &Type, values: &Type, rules: Rules) -> Result<Datum> {
    let (mut name, mut entries, mut size) = (json.known_object().map_err(malformed)?, vec![], 0);
    while let Some(member) = name {
        let key = if keys.is_nested() {
            read_text(member, keys, rules)?
        } else {
            scalar::from_plain(member, keys, rules)?
        };
        let value = read_next(json, values, rules)?;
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
fn java_text(written: &str, peek: Peek, rules: Rules) -> Result<Datum> {
    let shown = match peek {
        Peek::Array => {
            let list = read_text(written, &Type::array(Type::Text), rules)?;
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

#[cold]
pub(super) fn malformed(error: JiterError) -> SqlError {
    let cause = match &error.error_type {
        JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => {
            return bytes::too_deep();
        }
        JiterErrorType::JsonError(JsonErrorType::InvalidUnicodeCodePoint) => "; it must be UTF-8",
        JiterErrorType::JsonError(JsonErrorType::TrailingCharacters) => {
            "; a record holds one value"
        }
        _ => "",
    };
    invalid(format!("invalid JSON: {error}{cause}"))
}

#[cfg(test)]
mod tests;
