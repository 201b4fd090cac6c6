//! JSON records, read in one pass with no tree in between.
//!
//! A member matches a column in any case, an exact match winning. Unknown members are skipped and
//! missing ones are NULL. A string is read as SQL would read it, except that bytes are base64. A
//! number is milliseconds to a timestamp or time, and days to a date. A value that doesn't fit its
//! column fails the record.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiter::{Jiter, JiterError, Peek};
use weir_types::time::{self, MICROS_PER_DAY};
use weir_types::{Datum, Field, Numeric, Result, SqlError, SqlState, Type, Zone, json, text};

use super::Cell;

const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();
/// How many member positions are remembered.
const REMEMBERED: usize = 256;

pub struct ObjectReader {
    columns: Vec<usize>,
    /// The members of the last record. The next usually has the same, in the same order.
    members: Vec<Member>,
    /// The columns that an exactly named member of this record has filled.
    exact: Vec<bool>,
}

#[derive(Default)]
struct Member {
    name: Option<String>,
    /// Its column, and whether the names match exactly.
    column: Option<(usize, bool)>,
}

impl ObjectReader {
    pub fn new(columns: Vec<usize>) -> Self {
        Self { columns, members: Vec::new(), exact: Vec::new() }
    }

    pub fn read(&mut self, bytes: &[u8], cells: &mut [Cell]) -> Result<()> {
        let mut json = open(bytes);
        if json.peek().map_err(malformed)? != Peek::Object {
            json.next_skip().and_then(|()| json.finish()).map_err(malformed)?;
            return Err(invalid("the record is JSON, but not an object"));
        }
        self.exact.clear();
        self.exact.resize(cells.len(), false);
        let (mut name, mut position) = (json.known_object().map_err(malformed)?, 0);
        while let Some(member) = name {
            match self.column(position, member, cells) {
                Some((column, exact)) if exact || !self.exact[column] => {
                    self.exact[column] = exact;
                    read_cell(&mut json, &mut cells[column])?;
                }
                _ => json.next_skip().map_err(malformed)?,
            }
            (name, position) = (json.next_key().map_err(malformed)?, position + 1);
        }
        json.finish().map_err(malformed)
    }

    #[inline]
    fn column(&mut self, position: usize, name: &str, cells: &[Cell]) -> Option<(usize, bool)> {
        let position = position.min(REMEMBERED);
        if position == self.members.len() {
            self.members.push(Member::default());
        }
        let member = &mut self.members[position];
        if member.name.as_deref() != Some(name) {
            let find = |same: fn(&str, &str) -> bool| {
                self.columns.iter().copied().find(|&at| same(&cells[at].field.name, name))
            };
            let exact = find(|a, b| a == b).map(|column| (column, true));
            member.column = exact.or_else(|| find(same_but_for_case).map(|column| (column, false)));
            name.clone_into(member.name.get_or_insert_default());
        }
        member.column
    }
}

fn same_but_for_case(a: &str, b: &str) -> bool {
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

fn open(bytes: &[u8]) -> Jiter<'_> {
    Jiter::new(bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes)).with_allow_inf_nan()
}

pub fn read_bare(bytes: &[u8], cell: &mut Cell) -> Result<()> {
    let mut json = open(bytes);
    read_cell(&mut json, cell)?;
    json.finish().map_err(malformed)
}

#[inline]
fn read_cell(json: &mut Jiter, cell: &mut Cell) -> Result<()> {
    let peek = json.peek().map_err(malformed)?;
    let value = if peek == Peek::String && cell.field.ty == Type::Text {
        let written = json.known_str().map_err(malformed)?;
        match &mut cell.value {
            Datum::Text(buffer) if memchr::memchr(0, written.as_bytes()).is_none() => {
                if cell.wanted {
                    written.clone_into(buffer);
                }
                cell.present = true;
                return Ok(());
            }
            _ => from_string(written, &Type::Text),
        }
    } else {
        read_value(json, peek, &cell.field.ty)
    };
    cell.set(value.map_err(|error| cell.blame(error))?);
    Ok(())
}

fn read_value(json: &mut Jiter, peek: Peek, ty: &Type) -> Result<Datum> {
    let verbatim = matches!(ty, Type::Json | Type::Jsonb);
    match (peek, ty) {
        (Peek::Null, _) => json.known_null().map(|()| Datum::Null).map_err(malformed),
        (Peek::String, _) if !verbatim => from_string(json.known_str().map_err(malformed)?, ty),
        (Peek::True | Peek::False, Type::Bool) => {
            json.known_bool(peek).map(Datum::Bool).map_err(malformed)
        }
        (Peek::Array, Type::Array(element)) => {
            let (mut next, mut elements) = (json.known_array().map_err(malformed)?, Vec::new());
            while let Some(peek) = next {
                elements.push(read_value(json, peek, element)?);
                next = json.array_step().map_err(malformed)?;
            }
            Ok(Datum::Array(elements))
        }
        _ => {
            let start = json.current_index();
            json.known_skip(peek).map_err(malformed)?;
            let written = str::from_utf8(json.slice_to_current(start));
            let written = written.map_err(|_| invalid("is not valid UTF-8"))?;
            match ty {
                Type::Json | Type::Jsonb | Type::Text | Type::Varchar(_) => {
                    text::parse(written, ty, Zone::default())
                }
                _ if peek.is_num() => from_number(written, ty),
                _ => Err(SqlError::invalid_text(ty, written)),
            }
        }
    }
}

fn from_string(written: &str, ty: &Type) -> Result<Datum> {
    match ty {
        Type::Bytea => {
            BASE64_STANDARD.decode(written).map(Datum::Bytes).map_err(|_| invalid("is not base64"))
        }
        _ => text::parse(written, ty, Zone::default()),
    }
}

fn from_number(written: &str, ty: &Type) -> Result<Datum> {
    let out_of_range = || {
        SqlError::new(
            SqlState::NUMERIC_VALUE_OUT_OF_RANGE,
            format!("{written} is out of range for type {ty}"),
        )
    };
    // `3.0` and `1e3` are whole, and `1.9` is not.
    let whole = || match written.parse::<i64>() {
        Ok(whole) => Ok(whole),
        Err(_) => match written.parse::<Numeric>()?.trim_scale() {
            number if number.scale() == 0 => number.to_i64().ok_or_else(out_of_range),
            _ => Err(invalid(format!("{written} is not a whole number"))),
        },
    };
    let micros = || match written.parse::<i64>() {
        Ok(millis) => millis.checked_mul(1000).ok_or_else(out_of_range),
        Err(_) => {
            written.parse::<Numeric>()?.checked_mul(1000.into())?.to_i64().ok_or_else(out_of_range)
        }
    };
    match ty {
        Type::Int2 => whole()?.try_into().map(Datum::Int2).map_err(|_| out_of_range()),
        Type::Int4 => whole()?.try_into().map(Datum::Int4).map_err(|_| out_of_range()),
        Type::Int8 => whole().map(Datum::Int8),
        Type::Date => time::check_date(whole()?).map(Datum::Int4),
        Type::Timestamp | Type::Timestamptz => time::check_timestamp(micros()?).map(Datum::Int8),
        Type::Time => Some(micros()?)
            .filter(|at| (0..=MICROS_PER_DAY).contains(at))
            .map(Datum::Int8)
            .ok_or_else(out_of_range),
        Type::Bool | Type::Float4 | Type::Float8 | Type::Numeric(_) => {
            text::parse(written, ty, Zone::default())
        }
        _ => Err(SqlError::invalid_text(ty, written)),
    }
}

fn invalid(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::INVALID_TEXT_REPRESENTATION, message)
}

fn malformed(error: JiterError) -> SqlError {
    invalid(format!("invalid JSON: {error}"))
}

pub fn write_bare(value: &Datum, ty: &Type) -> Vec<u8> {
    let mut out = String::new();
    write_value(value, ty, &mut out);
    out.into_bytes()
}

pub fn write_object<'a>(members: impl Iterator<Item = (&'a Field, &'a Datum)>) -> Vec<u8> {
    let mut out = String::from("{");
    for (index, (field, value)) in members.enumerate() {
        out.push_str(if index > 0 { "," } else { "" });
        json::write_string(&field.name, &mut out);
        out.push(':');
        write_value(value, &field.ty, &mut out);
    }
    (out + "}").into_bytes()
}

fn write_value(value: &Datum, ty: &Type, out: &mut String) {
    match (value, ty) {
        (Datum::Int4(days), Type::Date) => out.push_str(&days.to_string()),
        (Datum::Int8(micros), Type::Time | Type::Timestamp | Type::Timestamptz) => {
            let millis = Numeric::new((*micros).into(), 3).expect("19 digits fit");
            out.push_str(&millis.trim_scale().to_string());
        }
        (Datum::Bytes(bytes), Type::Bytea) => {
            json::write_string(&BASE64_STANDARD.encode(bytes), out)
        }
        (Datum::Array(elements), Type::Array(ty)) => {
            out.push('[');
            for (index, element) in elements.iter().enumerate() {
                out.push_str(if index > 0 { "," } else { "" });
                write_value(element, ty, out);
            }
            out.push(']');
        }
        _ => json::write(value, ty, Zone::default(), out),
    }
}
