//! Windows, the bounds of a join in time, and the durations in both.

use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use weir_types::{Interval, Result, SqlError, SqlState};

use super::{Shape, Window, Within};
use crate::parse::words::{Words, at};

/// About 35,000 years, so that a time plus a few durations never overflows.
const MAX_MILLIS: i64 = 1 << 50;
/// How many hopping windows one row may fall in.
const MAX_OVERLAP: i64 = 100_000;

const SHAPES: [&str; 3] = ["tumbling", "hopping", "session"];
const UNITS: [(&str, i64); 5] = [
    ("millisecond", 1),
    ("second", 1000),
    ("minute", 60_000),
    ("hour", 3_600_000),
    ("day", 86_400_000),
];

/// The milliseconds in an option's value, such as `5 SECONDS` or `2s`.
pub fn duration(text: &str) -> Result<i64> {
    match text.parse::<Interval>().map(Interval::span) {
        Ok(micros) if micros % 1000 == 0 => in_range(micros / 1000),
        _ => Err(SqlError::invalid_parameter(format!("\"{text}\" is not a valid duration"))
            .with_hint("Give a number and a unit from milliseconds to days, as in '5 seconds'.")),
    }
}

fn in_range(millis: i128) -> Result<i64> {
    match i64::try_from(millis) {
        Ok(millis @ 0..=MAX_MILLIS) => Ok(millis),
        _ if millis < 0 => Err(SqlError::invalid_parameter("a duration must not be negative")),
        _ => Err(SqlError::invalid_parameter("the duration is too long")
            .with_hint(format!("The longest is {MAX_MILLIS} milliseconds."))),
    }
}

impl Words<'_> {
    fn millis(&mut self) -> Result<i64> {
        let start = self.location();
        let sign: i128 = if self.token(&Token::Minus) { -1 } else { 1 };
        let count = self.with(Parser::parse_literal_uint)?;
        let word = self.peek_word().unwrap_or_default();
        let singular = word.strip_suffix('s').unwrap_or(&word);
        let Some((_, unit)) = UNITS.into_iter().find(|unit| unit.0 == singular) else {
            return Err(self.unexpected("MILLISECONDS, SECONDS, MINUTES, HOURS or DAYS"));
        };
        self.parser.advance_token();
        in_range(sign * i128::from(count) * i128::from(unit)).map_err(|error| at(error, start))
    }

    /// What follows `WITHIN`.
    pub(super) fn within(&mut self) -> Result<Within> {
        let bracketed = self.token(&Token::LParen);
        let before = self.millis()?;
        let mut after = before;
        if bracketed {
            self.expect_token(&Token::Comma)?;
            after = self.millis()?;
            self.expect_token(&Token::RParen)?;
        }
        let grace = self.words(&["grace", "period"]).then(|| self.millis()).transpose()?;
        Ok(Within { before, after, grace })
    }

    /// What follows `WINDOW`.
    pub(super) fn time_window(&mut self) -> Result<Window> {
        if self.is(1, &SHAPES) {
            // Nothing can refer to a window's name.
            self.identifier()?;
        }
        let start = self.location();
        let Some(kind) = SHAPES.into_iter().find(|shape| self.word(shape)) else {
            return Err(self.unexpected("TUMBLING, HOPPING or SESSION"));
        };
        self.expect_token(&Token::LParen)?;
        if kind != "session" {
            self.expect("size")?;
        }
        let size = self.millis()?;
        let shape = match kind {
            "tumbling" => Shape::Tumbling { size },
            "session" => Shape::Session { gap: size },
            _ => {
                self.expect_token(&Token::Comma)?;
                self.expect("advance")?;
                self.expect("by")?;
                Shape::Hopping { size, advance: self.millis()? }
            }
        };
        let (mut retention, mut grace) = (None, None);
        while self.token(&Token::Comma) {
            if retention.is_none() && self.word("retention") {
                retention = Some(self.millis()?);
            } else if grace.is_none() && self.words(&["grace", "period"]) {
                grace = Some(self.millis()?);
            } else {
                return Err(self.unexpected("RETENTION or GRACE PERIOD, once each"));
            }
        }
        self.expect_token(&Token::RParen)?;
        let window = Window { shape, retention, grace };
        check(window).map(|()| window).map_err(|error| at(error, start))
    }
}

fn check(Window { shape, retention, grace }: Window) -> Result<()> {
    let (length, advance) = match shape {
        Shape::Tumbling { size: length } | Shape::Session { gap: length } => (length, length),
        Shape::Hopping { size, advance } => (size, advance),
    };
    if length == 0 || advance == 0 {
        return Err(SqlError::invalid_parameter("a window's size, advance or gap must not be 0"));
    }
    if advance > length {
        return Err(SqlError::invalid_parameter("a window must not advance by more than its size"));
    }
    if length / advance > MAX_OVERLAP {
        let message = format!("a row would fall in more than {MAX_OVERLAP} windows");
        return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
            .with_hint("Advance by more, or make the window smaller."));
    }
    let least = length + grace.unwrap_or(0);
    if retention.is_some_and(|retention| retention < least) {
        let message = "RETENTION must be at least the window's size or gap plus its grace period";
        return Err(SqlError::invalid_parameter(message)
            .with_hint(format!("Here that is {least} milliseconds.")));
    }
    Ok(())
}
