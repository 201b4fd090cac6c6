//! Reads a record that differs from those before it only in its members' values.
//!
//! A producer writes the same names in the same order, with the same spacing. So the text between
//! one value and the next needs no parsing, only comparing with what was there before.

use weir_types::{Datum, Type};

use super::{REMEMBERED, fill, open, peek_member, plain, takes_integers};
use crate::format::{Cell, Rules, scalar};

#[derive(Default)]
pub struct Layout {
    /// Of the last record that was parsed whole, and of the one that is being parsed.
    last: Outline,
    next: Outline,
    /// The last two had the same outline. Otherwise trying it would mostly be wasted.
    repeats: bool,
}

/// A valid record without its members' values.
#[derive(Default, PartialEq)]
struct Outline {
    text: Vec<u8>,
    /// For each value, the length of the text that leads up to it, and the cell that it fills.
    values: Vec<(usize, Option<usize>)>,
}

impl Layout {
    /// `None` if the record has another outline, or is bad. Parsing it then fills again any cell
    /// that this has filled.
    #[inline]
    pub fn read(&self, record: &[u8], cells: &mut [Cell], rules: Rules) -> Option<()> {
        if !self.repeats {
            return None;
        }
        let text = simdutf8::basic::from_utf8(record).ok()?;
        let (mut rest, mut expected, mut flat) = (record, self.last.text.as_slice(), true);
        for &(lead, cell) in &self.last.values {
            (rest, expected) = (plain::after(rest, expected, lead)?, &expected[lead..]);
            if let Some(after) = read_plain((rest, text), cell.map(|cell| &mut cells[cell]), rules)
            {
                rest = after;
                continue;
            }
            let mut json = open(rest);
            let peek = peek_member(&mut json, record, &mut flat).ok()?;
            match cell {
                Some(cell) => fill(&mut json, peek, &mut cells[cell], rules).ok()?,
                None => json.known_skip(peek).ok()?,
            }
            rest = &rest[json.current_index()..];
        }
        (rest == expected).then_some(())
    }

    /// Starts to learn from a record that is being parsed.
    pub fn begin(&mut self) {
        self.next.text.clear();
        self.next.values.clear();
    }

    #[inline]
    pub fn note(&mut self, lead: &[u8], cell: Option<usize>) {
        if self.next.values.len() <= REMEMBERED {
            self.next.text.extend_from_slice(lead);
            self.next.values.push((lead.len(), cell));
        }
    }

    /// Takes what follows the last value, once the record has proved good.
    pub fn end(&mut self, tail: &[u8]) {
        self.next.text.extend_from_slice(tail);
        self.repeats = self.next.values.len() <= REMEMBERED && self.next == self.last;
        std::mem::swap(&mut self.last, &mut self.next);
    }
}

/// Takes the value that `json` begins with, if it is [plain] and fits, and gives what follows it.
/// `json` is the end of `record`.
#[inline]
fn read_plain<'a>(
    (json, record): (&'a [u8], &str),
    cell: Option<&mut Cell>,
    rules: Rules,
) -> Option<&'a [u8]> {
    if json.starts_with(b"\"") {
        let (length, rest) = plain::string(json).map(|(inside, rest)| (inside.len(), rest))?;
        let start = record.len() - json.len() + 1;
        let Some(cell) = cell else { return Some(rest) };
        let written = record.get(start..start + length)?;
        if matches!(cell.field.ty, Type::Json | Type::Jsonb) {
            return None;
        }
        if !cell.refill_plain(written) {
            cell.set(scalar::from_string(written, &cell.field.ty, rules).ok()?);
        }
        return Some(rest);
    }
    let (whole, rest) = plain::integer(json)?;
    let Some(cell) = cell else { return Some(rest) };
    match (&mut cell.value, &cell.field.ty) {
        (Datum::Int8(value), Type::Int8) => (*value, cell.present) = (whole, true),
        (_, ty) if takes_integers(ty) => {
            let value = scalar::from_integer(whole, ty, rules);
            cell.set(value.ok()?);
        }
        _ => return None,
    }
    Some(rest)
}
