//! Reads a record that differs from those before it only in its members' values.
//!
//! A producer writes the same names in the same order, with the same spacing. So the text between
//! one value and the next needs no parsing, only comparing with what was there before.

use super::{REMEMBERED, fill, open, peek_member};
use crate::format::{Cell, Rules};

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
        let (mut rest, mut expected, mut flat) = (record, self.last.text.as_slice(), true);
        for &(lead, cell) in &self.last.values {
            rest = rest.strip_prefix(expected.split_off(..lead)?)?;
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
