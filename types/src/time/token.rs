//! Cuts the text of a date or time into pieces, by their shape alone.

use super::clock::Flaw;
use super::{MONTH_NAMES, WEEKDAY_NAMES};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shape {
    /// Digits, perhaps with decimals: `2024`, `101112.5`.
    Number,
    /// `10:11:12.5`.
    Clock,
    /// Parts joined by punctuation: `2024-01-02`, `2-jan-24`, `europe/paris`, `utc+5`.
    Joined,
    /// `+05:30`.
    Offset,
    /// `jan`, `pm`, `-infinity`.
    Word,
}

/// A word with a meaning of its own, unlike the name of a zone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Keyword {
    Month(i64),
    /// The hours that AM or PM adds.
    Meridiem(i64),
    BeforeChrist(bool),
    /// ISO 8601's `T`.
    TimeFollows,
    /// Says nothing that the rest does not, like the day of the week.
    Noise,
}

impl Keyword {
    pub fn named(word: &str) -> Option<Self> {
        let abbreviates =
            |name: &&str| name.eq_ignore_ascii_case(word) || name[..3].eq_ignore_ascii_case(word);
        Some(match word {
            "t" => Self::TimeFollows,
            "am" => Self::Meridiem(0),
            "pm" => Self::Meridiem(12),
            "ad" => Self::BeforeChrist(false),
            "bc" => Self::BeforeChrist(true),
            "sept" => Self::Month(9),
            "at" | "on" | "tues" | "weds" | "thur" | "thurs" => Self::Noise,
            _ if WEEKDAY_NAMES.iter().any(abbreviates) => Self::Noise,
            _ => Self::Month(MONTH_NAMES.iter().position(abbreviates)? as i64 + 1),
        })
    }
}

/// Takes the next piece off the front of lower-case text.
pub(super) fn next_token<'a>(rest: &mut &'a str) -> Result<Option<(Shape, &'a str)>, Flaw> {
    let text: &'a str = rest.trim_start_matches(|c: char| {
        c.is_ascii_whitespace() || (c.is_ascii_punctuation() && !"+-.".contains(c))
    });
    let (shape, end) = match text.bytes().next() {
        None => return Ok(None),
        Some(b'0'..=b'9') => from_digit(text),
        Some(b'a'..=b'z') => from_letter(text),
        Some(b'+' | b'-') => from_sign(text),
        Some(_) => return Err(Flaw::Syntax),
    };
    *rest = &text[end..];
    Ok(Some((shape, &text[..end])))
}

/// Where the run of bytes that starts at `from` ends.
fn run(text: &str, from: usize, belongs: impl Fn(u8) -> bool) -> usize {
    from + text.bytes().skip(from).take_while(|&byte| belongs(byte)).count()
}

fn from_digit(text: &str) -> (Shape, usize) {
    let bytes = text.as_bytes();
    let first = run(text, 0, |byte| byte.is_ascii_digit());
    match bytes.get(first).copied() {
        Some(b':') => (Shape::Clock, run(text, first, |byte| matches!(byte, b'0'..=b':' | b'.'))),
        Some(mark @ (b'-' | b'/' | b'.')) => {
            let second = run(text, first + 1, |byte| byte.is_ascii_digit());
            if second == first + 1 {
                (
                    Shape::Joined,
                    run(text, first, |byte| byte.is_ascii_alphanumeric() || byte == mark),
                )
            } else if mark == b'.' && bytes.get(second) != Some(&mark) {
                (Shape::Number, second)
            } else {
                (Shape::Joined, run(text, first, |byte| byte.is_ascii_digit() || byte == mark))
            }
        }
        _ => (Shape::Number, first),
    }
}

fn from_letter(text: &str) -> (Shape, usize) {
    let end = run(text, 0, |byte| byte.is_ascii_alphabetic());
    let joined = match text.as_bytes().get(end).copied() {
        Some(b'-' | b'/' | b'.') => true,
        Some(b'+' | b'0'..=b'9') => Keyword::named(&text[..end]).is_none(),
        _ => false,
    };
    if joined {
        let belongs = |byte: u8| byte.is_ascii_alphanumeric() || b"+-/_.:".contains(&byte);
        (Shape::Joined, run(text, end, belongs))
    } else {
        (Shape::Word, end)
    }
}

fn from_sign(text: &str) -> (Shape, usize) {
    let start = run(text, 1, |byte| byte.is_ascii_whitespace());
    match run(text, start, |byte| matches!(byte, b'0'..=b':' | b'.' | b'-')) {
        end if end > start => (Shape::Offset, end),
        _ => (Shape::Word, run(text, start, |byte| byte.is_ascii_alphabetic())),
    }
}
