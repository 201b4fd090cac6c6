//! Reads the fields out of text. Case is ignored.

use super::field::{Field, NANOS_PER_SECOND, Style};
use super::resolve::Fields;
use super::{Digits, Item, MAX_DIGITS, zone};
use crate::Zone;

/// No zone's id is longer.
const MAX_ID_BYTES: usize = 32;

/// Read leniently, a year of two digits is in the century that starts here. Java's moves with the
/// clock, which would let a view's rows change.
const LENIENT_CENTURY: i64 = 1950;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Strict,
    /// Numbers may have any width and names either length, and text may be left over.
    Lenient,
}

pub fn read(items: &[Item], text: &str, mode: Mode) -> Option<Fields> {
    let mut reader = Reader { rest: text, mode, fields: Fields::default() };
    reader.items(items)?;
    (reader.rest.is_empty() || mode == Mode::Lenient).then_some(reader.fields)
}

#[derive(Clone)]
struct Reader<'a> {
    rest: &'a str,
    mode: Mode,
    fields: Fields,
}

impl Reader<'_> {
    fn items(&mut self, items: &[Item]) -> Option<()> {
        let lenient = self.mode == Mode::Lenient;
        for (index, item) in items.iter().enumerate() {
            let next = &items[index + 1..];
            match *item {
                Item::Literal(c) => self.skip(c.encode_utf8(&mut [0; 4])).then_some(())?,
                Item::Number(field, digits) if lenient => {
                    let value = self.loose_number(digits.min, next)?;
                    self.fields.set(field, value)?;
                }
                Item::ShortYear(field) if lenient => {
                    let year = self.loose_number(2, next)?;
                    let in_century = LENIENT_CENTURY + (year - LENIENT_CENTURY).rem_euclid(100);
                    self.fields.set(field, if year < 100 { in_century } else { year })?;
                }
                Item::Name(field, _) if lenient => {
                    let full = self.name(field, Style::Full);
                    let value = full.or_else(|| self.name(field, Style::Short))?;
                    self.fields.set(field, value)?;
                }
                Item::Number(field, digits) => {
                    let value = self.number(digits, next)?;
                    self.fields.set(field, value)?;
                }
                Item::ShortYear(field) => {
                    let year = 2000 + self.digits(2)?;
                    self.fields.set(field, year)?;
                }
                Item::Name(field, style) => {
                    let value = self.name(field, style)?;
                    self.fields.set(field, value)?;
                }
                Item::Fraction(width) => {
                    let nanos = self.digits(width)? * (NANOS_PER_SECOND / 10_i64.pow(width as u32));
                    self.fields.set(Field::Nano, nanos)?;
                }
                Item::Offset { letters, zero_is_z } => {
                    let zero = zero_is_z && self.skip("Z");
                    self.fields.offset = Some(if zero { 0 } else { self.offset(letters)? });
                }
                Item::GmtOffset { full } => self.fields.offset = Some(self.gmt_offset(full)?),
                Item::ZoneId => self.fields.zone = Some(self.zone_id()?),
                Item::ZoneName { full } => self.fields.zone = Some(self.zone_name(full)?),
                Item::Optional(ref items) => {
                    self.attempt(|reader| reader.items(items));
                }
            }
        }
        Some(())
    }

    /// Reads something, or else leaves all as it was.
    fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut ahead = self.clone();
        let value = read(&mut ahead)?;
        *self = ahead;
        Some(value)
    }

    fn skip(&mut self, word: &str) -> bool {
        let split = self.rest.split_at_checked(word.len());
        let found = split.filter(|(start, _)| start.eq_ignore_ascii_case(word));
        self.rest = found.map_or(self.rest, |(_, rest)| rest);
        found.is_some()
    }

    fn sign(&mut self) -> Option<i64> {
        if self.skip("-") { Some(-1) } else { self.skip("+").then_some(1) }
    }

    fn digits_ahead(&self) -> usize {
        self.rest.bytes().take_while(u8::is_ascii_digit).count()
    }

    fn digits(&mut self, count: usize) -> Option<i64> {
        let (digits, rest) = self.rest.split_at_checked(count)?;
        self.rest = rest;
        digits.parse().ok().filter(|_| digits.bytes().all(|byte| byte.is_ascii_digit()))
    }

    /// Leaves their digits to the numbers of fixed width that come next, as in `yyyyMMdd`.
    fn number(&mut self, Digits { min, max, plus }: Digits, next: &[Item]) -> Option<i64> {
        let widths = next.iter().map_while(|item| match *item {
            Item::Number(_, digits) if digits.min == digits.max => Some(digits.min),
            Item::ShortYear(_) => Some(2),
            Item::Fraction(width) => Some(width),
            _ => None,
        });
        let sign = self.sign();
        let count = self.digits_ahead().saturating_sub(widths.sum()).clamp(min, max);
        let value = self.digits(count)?;
        match sign {
            Some(-1) => (value != 0).then_some(-value),
            _ => (sign.is_some() == (plus && count > min)).then_some(value),
        }
    }

    /// The width counts only where another number follows at once.
    fn loose_number(&mut self, width: usize, next: &[Item]) -> Option<i64> {
        let abuts = matches!(next, [Item::Number(..) | Item::ShortYear(_) | Item::Fraction(_), ..]);
        self.digits(self.digits_ahead().min(if abuts { width } else { MAX_DIGITS }))
    }

    fn name(&mut self, field: Field, style: Style) -> Option<i64> {
        field.range().find(|&value| field.name(value, style).is_some_and(|name| self.skip(name)))
    }

    /// Microseconds east of Greenwich, in the form of [`Item::Offset`].
    fn offset(&mut self, letters: usize) -> Option<i64> {
        let (sign, hours) = (self.sign()?, self.digits(2)?);
        let minutes = self.sixtieths(letters).or((letters == 1).then_some(0))?;
        let seconds = if letters >= 4 { self.sixtieths(letters).unwrap_or(0) } else { 0 };
        zone::offset(sign, [hours, minutes, seconds])
    }

    fn sixtieths(&mut self, letters: usize) -> Option<i64> {
        let separator = zone::separator(letters);
        self.attempt(|reader| if reader.skip(separator) { reader.digits(2) } else { None })
    }

    fn gmt_offset(&mut self, full: bool) -> Option<i64> {
        self.skip("GMT").then_some(())?;
        if !self.rest.starts_with(['+', '-']) {
            return Some(0);
        }
        let sign = self.sign()?;
        let hours = self.digits(if full { 2 } else { self.digits_ahead().min(2) })?;
        let minutes = self.sixtieths(5).or((!full).then_some(0))?;
        zone::offset(sign, [hours, minutes, self.sixtieths(5).unwrap_or(0)])
    }

    fn zone_id(&mut self) -> Option<Zone> {
        let prefixed = ["UTC", "UT", "GMT"].into_iter().any(|prefix| self.skip(prefix));
        if prefixed || self.rest.starts_with(['+', '-']) {
            let offset = self.attempt(|reader| reader.offset(5));
            return zone::fixed("", offset.or(prefixed.then_some(0))?);
        }
        // An id may begin another, so the longest is tried first.
        let rest = self.rest;
        let found = (1..=rest.len().min(MAX_ID_BYTES)).rev().find_map(|length| {
            let (id, after) = rest.split_at_checked(length)?;
            Some((zone::region(id)?, after))
        });
        let Some((region, after)) = found else { return self.skip("Z").then(Zone::default) };
        self.rest = after;
        Some(region)
    }

    /// A name or an id, whichever is the longer. `EST` is both, and counts as a name.
    fn zone_name(&mut self, full: bool) -> Option<Zone> {
        let start = self.rest;
        let by_id = self.attempt(Self::zone_id);
        let after_id = std::mem::replace(&mut self.rest, start);
        let by_name = zone::regions_by_name(full).find(|(name, _)| self.skip(name));
        match by_name {
            Some((_, id)) if self.rest.len() <= after_id.len() => zone::region(id),
            _ => {
                self.rest = after_id;
                by_id
            }
        }
    }
}
