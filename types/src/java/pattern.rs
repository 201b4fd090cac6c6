//! The date patterns of Java's `DateTimeFormatter`, with the names and weeks of US English.

mod field;
mod format;
mod parse;
mod resolve;
mod zone;

use std::iter::Peekable;
use std::str::Chars;

use crate::{Result, SqlError, SqlState};
use field::{Field, Style};

/// This also bounds how deep optional sections nest, and how long a result can be.
const MAX_PATTERN_BYTES: usize = 500;

/// The width of a number that has no limit of its own.
const MAX_DIGITS: usize = 19;

#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    text: String,
    items: Vec<Item>,
}

#[derive(Clone, Debug, PartialEq)]
enum Item {
    Literal(char),
    Number(Field, Digits),
    /// A year of 2000 to 2099, by its last two digits.
    ShortYear(Field),
    Name(Field, Style),
    /// This many decimals of a second.
    Fraction(usize),
    /// `+01`, `+0130`, `+01:30`, `+013015` or `+01:30:15`, for one to five letters.
    Offset {
        letters: usize,
        zero_is_z: bool,
    },
    /// `GMT+1`, or in full `GMT+01:00`.
    GmtOffset {
        full: bool,
    },
    ZoneId,
    ZoneName {
        full: bool,
    },
    Optional(Vec<Item>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Digits {
    min: usize,
    max: usize,
    /// More than `min` digits come after a sign, as in the year `+10000`.
    plus: bool,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self> {
        if text.len() > MAX_PATTERN_BYTES {
            return Err(SqlError::new(
                SqlState::PROGRAM_LIMIT_EXCEEDED,
                "date pattern is too long",
            )
            .with_hint(format!("A pattern may hold at most {MAX_PATTERN_BYTES} bytes.")));
        }
        let items = section(&mut text.chars().peekable(), false).map_err(|flaw| {
            SqlError::invalid_parameter(format!("invalid date pattern \"{text}\": {flaw}"))
                .with_hint("Write a Java pattern, with text in single quotes: yyyy-MM-dd'T'HH:mm.")
        })?;
        Ok(Self { text: text.into(), items })
    }
}

/// The items up to the pattern's end, or to the bracket that closes an optional section.
fn section(chars: &mut Peekable<Chars<'_>>, optional: bool) -> Result<Vec<Item>, String> {
    let mut items = Vec::new();
    while let Some(c) = chars.next() {
        match c {
            '[' => items.push(Item::Optional(section(chars, true)?)),
            ']' if optional => break,
            ']' | '{' | '}' | '#' => return Err(format!("unexpected \"{c}\"")),
            '\'' => {
                let text = quoted(chars).ok_or("a quote is not closed")?;
                items.extend(text.chars().map(Item::Literal));
            }
            _ if c.is_ascii_alphabetic() => {
                let count = 1 + std::iter::from_fn(|| chars.next_if_eq(&c)).count();
                let unknown = || format!("\"{}\" is not supported", c.to_string().repeat(count));
                items.push(Item::of(c, count).ok_or_else(unknown)?);
            }
            _ => items.push(Item::Literal(c)),
        }
    }
    Ok(items)
}

/// The text after an opening quote. Two quotes stand for one, within such text or alone.
fn quoted(chars: &mut Peekable<Chars<'_>>) -> Option<String> {
    let mut text = String::new();
    loop {
        let c = chars.next()?;
        if c == '\'' && chars.next_if_eq(&c).is_none() {
            return Some(if text.is_empty() { c.into() } else { text });
        }
        text.push(c);
    }
}

impl Item {
    /// What a run of one letter stands for.
    fn of(letter: char, count: usize) -> Option<Self> {
        let field = Field::of(letter);
        let number = |max, plus| Some(Item::Number(field?, Digits { min: count, max, plus }));
        let style = match count {
            4 => Style::Full,
            5 => Style::Narrow,
            _ => Style::Short,
        };
        match (letter, count) {
            ('y' | 'u' | 'Y', 2) => field.map(Item::ShortYear),
            ('y' | 'u' | 'Y', ..=MAX_DIGITS) => number(MAX_DIGITS, count >= 4),
            ('M' | 'L' | 'Q' | 'q' | 'd' | 'H' | 'k' | 'K' | 'h' | 'm' | 's', 1)
            | ('A' | 'n' | 'N', ..=MAX_DIGITS) => number(MAX_DIGITS, false),
            ('M' | 'L' | 'Q' | 'q' | 'd' | 'H' | 'k' | 'K' | 'h' | 'm' | 's', 2)
            | ('w' | 'e', ..=2)
            | ('W' | 'c', 1) => number(2, false),
            ('D', ..=3) => number(3, false),
            ('E', ..=5) | ('e' | 'c', 3..=5) => Some(Item::Name(Field::Weekday, style)),
            ('G' | 'M' | 'L' | 'Q' | 'q', ..=5) | ('a', 1) => Some(Item::Name(field?, style)),
            ('S', ..=9) => Some(Item::Fraction(count)),
            ('X', ..=5) | ('Z', 5) => Some(Item::Offset { letters: count, zero_is_z: true }),
            ('x', ..=5) => Some(Item::Offset { letters: count, zero_is_z: false }),
            ('Z', ..=3) => Some(Item::Offset { letters: 2, zero_is_z: false }),
            ('O', 1 | 4) | ('Z', 4) => Some(Item::GmtOffset { full: count == 4 }),
            ('V', 2) => Some(Item::ZoneId),
            ('z', ..=4) => Some(Item::ZoneName { full: count == 4 }),
            _ => None,
        }
    }
}
