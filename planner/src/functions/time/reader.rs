//! Takes numbers and names off the text that `to_date` and `to_timestamp` read.

use weir_types::{Result, SqlError, SqlState};

use super::overflow;
use super::pattern::Field;

pub(super) fn malformed(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::INVALID_DATETIME_FORMAT, message)
}

fn invalid_value(value: &str, field: Field<'_>, detail: impl Into<String>) -> SqlError {
    malformed(format!("invalid value \"{value}\" for \"{}\"", field.name)).with_detail(detail)
}

/// The text that is left to read.
pub(super) struct Reader<'a> {
    pub rest: &'a str,
    /// Characters skipped since the last field, less those that the pattern has accounted for.
    pub skipped: isize,
    /// The last separator taken was a minus, which may be an offset's sign.
    pub after_minus: bool,
}

impl Reader<'_> {
    pub fn skip_blanks(&mut self) {
        let rest = self.rest.trim_ascii_start();
        self.skipped += (self.rest.len() - rest.len()) as isize;
        self.after_minus &= rest.len() == self.rest.len();
        self.rest = rest;
    }

    pub fn skip_character(&mut self) {
        self.after_minus = self.rest.starts_with('-');
        let mut characters = self.rest.chars();
        characters.next();
        self.rest = characters.as_str();
    }

    /// Reads an integer and its length: all of it, or exactly `width` characters.
    pub fn integer(&mut self, field: Field<'_>, width: Option<usize>) -> Result<(i64, usize)> {
        let text = self.rest.trim_ascii_start();
        let window = &text[..text.ceil_char_boundary(width.unwrap_or(text.len()).min(text.len()))];
        let sign = usize::from(window.starts_with(['+', '-']));
        let length = sign + window.bytes().skip(sign).take_while(u8::is_ascii_digit).count();
        if let Some(width) = width.filter(|&width| text.len() < width) {
            let message =
                format!("source string too short for \"{}\" formatting field", field.name);
            let detail =
                format!("Field requires {width} characters, but only {} remain.", text.len());
            return Err(malformed(message).with_detail(detail));
        }
        if length == sign {
            let shown: String = window.chars().take(field.name.len()).collect();
            return Err(invalid_value(&shown, field, "Value must be an integer."));
        }
        if let Some(width) = width.filter(|&width| length < width) {
            let detail =
                format!("Field requires {width} characters, but only {length} could be parsed.");
            return Err(invalid_value(window, field, detail));
        }
        let value: i32 = window[..length].parse().map_err(|_| {
            overflow(format!("value for \"{}\" in source string is out of range", field.name))
        })?;
        self.rest = &text[length..];
        if field.ordinal.is_some() {
            self.skip_character();
            self.skip_character();
        }
        Ok((value.into(), length))
    }

    /// Reads one of `words`, or its first three letters, and gives its position.
    pub fn word(&mut self, field: Field<'_>, words: &[&str], short: bool) -> Result<i64> {
        for (position, &word) in words.iter().enumerate() {
            let word = if short { &word[..3] } else { word };
            if let Some((start, rest)) = self.rest.split_at_checked(word.len())
                && start.eq_ignore_ascii_case(word)
            {
                self.rest = rest;
                return Ok(position as i64);
            }
        }
        let value = self.rest.split_ascii_whitespace().next().unwrap_or_default();
        let detail = "The given value did not match any of the allowed values for this field.";
        Err(invalid_value(value, field, detail))
    }
}
