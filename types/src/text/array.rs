//! Arrays as text: `{1,NULL,"a b"}`.

use super::{check_size, is_space};
use crate::{Datum, Result, SqlError, SqlState, Type, Zone};

const END_OF_INPUT: &str = "Unexpected end of input.";

pub fn parse(text: &str, ty: &Type, zone: Zone) -> Result<Vec<Datum>> {
    let mut reader = Reader { literal: text, rest: text };
    let declared = reader.bounds()?;
    if !reader.eat('{') {
        let detail = "Array value must start with \"{\" or dimension information.";
        return Err(reader.malformed(detail));
    }
    if reader.eat('{') {
        return Err(SqlError::unsupported("an array of more than one dimension"));
    }
    let (mut elements, mut size) = (Vec::new(), 0);
    let mut closed = reader.eat('}');
    while !closed {
        let element = match reader.element()? {
            Some(element) => super::parse(&element, ty, zone)?,
            None => Datum::Null,
        };
        size += size_of::<Datum>() + element.heap_size();
        check_size(size)?;
        elements.push(element);
        closed = reader.eat('}');
        if !closed && !reader.eat(',') {
            return Err(reader.unexpected());
        }
    }
    if !reader.rest.chars().all(is_space) {
        return Err(reader.malformed("Junk after closing right brace."));
    }
    if declared.is_some_and(|length| length != elements.len()) {
        return Err(reader.malformed("Specified array dimensions do not match array contents."));
    }
    Ok(elements)
}

struct Reader<'a> {
    literal: &'a str,
    rest: &'a str,
}

impl Reader<'_> {
    /// Skips white space, and then `expected` if it is next.
    fn eat(&mut self, expected: char) -> bool {
        self.rest = self.rest.trim_start_matches(is_space);
        let after = self.rest.strip_prefix(expected);
        self.rest = after.unwrap_or(self.rest);
        after.is_some()
    }

    fn take(&mut self) -> Result<char> {
        let next = self.rest.chars().next().ok_or_else(|| self.malformed(END_OF_INPUT))?;
        self.rest = &self.rest[next.len_utf8()..];
        Ok(next)
    }

    /// The length that a leading `[1:3]=` declares.
    fn bounds(&mut self) -> Result<Option<usize>> {
        if !self.eat('[') {
            return Ok(None);
        }
        let (bounds, rest) = self.rest.split_once(']').ok_or_else(|| self.unexpected())?;
        let (lower, upper) = bounds.split_once(':').unwrap_or(("1", bounds));
        self.rest = rest;
        if self.eat('[') {
            return Err(SqlError::unsupported("an array of more than one dimension"));
        }
        if lower.parse::<i32>().is_ok_and(|lower| lower != 1) {
            return Err(SqlError::unsupported("an array whose lower bound is not 1"));
        }
        match upper.parse::<usize>() {
            Ok(length) if lower == "1" && length > 0 && self.eat('=') => Ok(Some(length)),
            _ => Err(self.malformed("Array dimensions must be written as [1:length]=.")),
        }
    }

    /// `None` for NULL.
    fn element(&mut self) -> Result<Option<String>> {
        let mut element = String::new();
        if self.eat('"') {
            loop {
                match self.take()? {
                    '"' => return Ok(Some(element)),
                    '\\' => element.push(self.take()?),
                    other => element.push(other),
                }
            }
        }
        // Trailing white space is dropped, unless it is escaped.
        let (mut kept, mut escaped) = (0, false);
        while !self.rest.starts_with([',', '{', '}', '"']) {
            let next = self.take()?;
            escaped |= next == '\\';
            element.push(if next == '\\' { self.take()? } else { next });
            if !is_space(next) {
                kept = element.len();
            }
        }
        if kept == 0 || self.rest.starts_with(['{', '"']) {
            return Err(self.unexpected());
        }
        element.truncate(kept);
        Ok((escaped || !element.eq_ignore_ascii_case("null")).then_some(element))
    }

    fn unexpected(&self) -> SqlError {
        match self.rest.chars().next() {
            None => self.malformed(END_OF_INPUT),
            Some(c @ (',' | '{' | '}')) => {
                self.malformed(&format!("Unexpected \"{c}\" character."))
            }
            Some(_) => self.malformed("Unexpected array element."),
        }
    }

    fn malformed(&self, detail: &str) -> SqlError {
        let message = format!("malformed array literal: \"{}\"", self.literal);
        SqlError::new(SqlState::INVALID_TEXT_REPRESENTATION, message).with_detail(detail)
    }
}

pub fn write(elements: &[Datum], ty: &Type, zone: Zone, out: &mut String) {
    let special = |c: char| matches!(c, '"' | '\\' | '{' | '}' | ',') || is_space(c);
    let mut text = String::new();
    out.push('{');
    for (index, element) in elements.iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        text.clear();
        super::write(element, ty, zone, &mut text);
        if element.is_null() {
            out.push_str("NULL");
        } else if text.is_empty() || text.eq_ignore_ascii_case("null") || text.contains(special) {
            out.push('"');
            for c in text.chars() {
                if matches!(c, '"' | '\\') {
                    out.push('\\');
                }
                out.push(c);
            }
            out.push('"');
        } else {
            out.push_str(&text);
        }
    }
    out.push('}');
}
