//! Intervals from text: verbose (`1 day 2 hours ago`), SQL (`1-2 3 4:05`) and ISO 8601 (`P1DT2H`).

use std::str::FromStr;

use super::clock::{Flaw, fraction, split_decimals, unsigned};
use super::{
    Clock, Interval, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, Unit,
};
use crate::{SqlError, SqlState};

const INTERVAL_FIELD_OVERFLOW: SqlState = SqlState("22015");

/// No interval is this long. The bound also keeps a [`Sum`] far from overflow.
const MAX_INPUT_BYTES: usize = 512;

/// The units of a clock, from small to large.
const CLOCK_UNITS: [Unit; 5] =
    [Unit::Microsecond, Unit::Millisecond, Unit::Second, Unit::Minute, Unit::Hour];

impl FromStr for Interval {
    type Err = SqlError;

    fn from_str(text: &str) -> Result<Self, SqlError> {
        let sum = match text.strip_prefix('P') {
            _ if text.len() > MAX_INPUT_BYTES => Err(Flaw::Syntax),
            Some(designated) => iso(designated),
            None => verbose(text),
        };
        match sum {
            Ok(sum) => Interval::new(sum.years * 12 + sum.months, sum.days, sum.micros),
            Err(Flaw::Syntax) => {
                let message = format!("invalid input syntax for type interval: \"{text}\"");
                Err(SqlError::new(SqlState::INVALID_DATETIME_FORMAT, message))
            }
            Err(Flaw::Overflow) => {
                let message = format!("interval field value out of range: \"{text}\"");
                Err(SqlError::new(INTERVAL_FIELD_OVERFLOW, message))
            }
        }
    }
}

#[derive(Default)]
struct Sum {
    years: i128,
    months: i128,
    days: i128,
    micros: i128,
    /// A bit for each unit that the text has used.
    used: u32,
}

impl Sum {
    fn claim(&mut self, units: &[Unit]) -> Result<(), Flaw> {
        let bits = units.iter().fold(0_u32, |bits, &unit| bits | (1 << (unit as u32)));
        let fresh = (self.used & bits) == 0;
        self.used |= bits;
        if fresh { Ok(()) } else { Err(Flaw::Syntax) }
    }

    /// Adds a signed decimal number of units.
    fn add(&mut self, number: &str, unit: Unit) -> Result<(), Flaw> {
        let (sign, digits) = split_sign(number);
        let (whole, decimals) = split_decimals(digits);
        let whole = if whole.is_empty() && decimals.len() > 1 { 0 } else { unsigned(whole)? };
        let whole = i128::from(sign * whole);
        let part = sign as f64 * fraction(decimals).ok_or(Flaw::Syntax)?;
        match unit {
            Unit::Microsecond => self.add_micros(whole, part, 1),
            Unit::Millisecond => self.add_micros(whole, part, 1000),
            Unit::Second => self.add_micros(whole, part, MICROS_PER_SECOND),
            Unit::Minute => self.add_micros(whole, part, MICROS_PER_MINUTE),
            Unit::Hour => self.add_micros(whole, part, MICROS_PER_HOUR),
            Unit::Day => self.add_days(whole, part, 1),
            Unit::Week => self.add_days(whole, part, 7),
            Unit::Month => {
                self.months += whole;
                self.add_days(0, part, 30);
            }
            Unit::Year => self.add_years(whole, part, 1),
            Unit::Decade => self.add_years(whole, part, 10),
            Unit::Century => self.add_years(whole, part, 100),
            Unit::Millennium => self.add_years(whole, part, 1000),
            _ => return Err(Flaw::Syntax),
        }
        self.check()
    }

    fn add_micros(&mut self, whole: i128, part: f64, size: i64) {
        let part = part * size as f64;
        // Exactly half a microsecond rounds toward zero.
        let part = if part.fract().abs() > 0.5 { part.round() } else { part.trunc() };
        self.micros += whole * i128::from(size) + part as i128;
    }

    fn add_days(&mut self, whole: i128, part: f64, size: i32) {
        let part = part * f64::from(size);
        self.days += whole * i128::from(size) + part as i128;
        self.add_micros(0, part.fract(), MICROS_PER_DAY);
    }

    /// A fraction of a year spills no further than months.
    fn add_years(&mut self, whole: i128, part: f64, size: i32) {
        self.years += whole * i128::from(size);
        self.months += (part * f64::from(size) * 12.0).round_ties_even() as i128;
    }

    fn add_clock(&mut self, token: &str) -> Result<(), Flaw> {
        let (sign, digits) = split_sign(token);
        self.micros += i128::from(sign * Clock::parse(digits)?.micros().ok_or(Flaw::Overflow)?);
        self.check()
    }

    /// SQL's `years-months`.
    fn add_years_and_months(&mut self, token: &str) -> Result<(), Flaw> {
        let (sign, digits) = split_sign(token);
        let (years, months) = digits.split_once('-').ok_or(Flaw::Syntax)?;
        let (years, months) = (i128::from(unsigned(years)?), i128::from(unsigned(months)?));
        if months >= 12 {
            return Err(Flaw::Overflow);
        }
        self.months += i128::from(sign) * (years * 12 + months);
        self.check()
    }

    fn check(&self) -> Result<(), Flaw> {
        let counts = [self.years, self.months, self.days];
        let fits = counts.into_iter().all(|count| i32::try_from(count).is_ok())
            && i64::try_from(self.micros).is_ok();
        if fits { Ok(()) } else { Err(Flaw::Overflow) }
    }
}

fn split_sign(token: &str) -> (i64, &str) {
    let digits = token.strip_prefix(['+', '-']).unwrap_or(token).trim_ascii_start();
    (if token.starts_with('-') { -1 } else { 1 }, digits)
}

/// Cuts text into words and signed numbers, clocks or `years-months`.
fn tokens(text: &str) -> Result<Vec<&str>, Flaw> {
    let is_gap =
        |c: char| c.is_ascii_whitespace() || (c.is_ascii_punctuation() && !"+-.".contains(c));
    let mut tokens = Vec::new();
    let mut rest = text.trim_start_matches(is_gap);
    while !rest.is_empty() {
        let mut after = rest.trim_start_matches(|c: char| c.is_ascii_alphabetic());
        if after.len() == rest.len() {
            after =
                split_sign(rest).1.trim_start_matches(|c: char| matches!(c, '0'..=':' | '.' | '-'));
        }
        if after.len() == rest.len() {
            return Err(Flaw::Syntax);
        }
        tokens.push(&rest[..rest.len() - after.len()]);
        rest = after.trim_start_matches(is_gap);
    }
    Ok(tokens)
}

/// Reads from the right, since a number's unit follows it. A number with no unit is seconds at
/// the end, and days before hours.
fn verbose(text: &str) -> Result<Sum, Flaw> {
    let mut sum = Sum::default();
    let (mut unit, mut ago) = (Unit::Second, false);
    for token in tokens(text)?.into_iter().rev() {
        if token.eq_ignore_ascii_case("ago") {
            ago = true;
        } else if token.starts_with(|c: char| c.is_ascii_alphabetic()) {
            unit = Unit::named(token).ok_or(Flaw::Syntax)?;
        } else if token.contains(':') {
            sum.add_clock(token)?;
            sum.claim(&CLOCK_UNITS)?;
            unit = Unit::Day;
        } else if split_sign(token).1.contains('-') {
            sum.add_years_and_months(token)?;
            unit = Unit::Month;
            sum.claim(&[unit])?;
        } else {
            sum.add(token, unit)?;
            sum.claim(&[unit])?;
            if unit == Unit::Hour {
                unit = Unit::Day;
            } else if unit == Unit::Second && fraction(split_decimals(token).1) != Some(0.0) {
                sum.claim(&CLOCK_UNITS[..2])?;
            }
        }
    }
    if sum.used == 0 {
        return Err(Flaw::Syntax);
    }
    if ago {
        (sum.years, sum.months) = (-sum.years, -sum.months);
        (sum.days, sum.micros) = (-sum.days, -sum.micros);
    }
    sum.check().map(|()| sum)
}

/// Reads what follows ISO 8601's `P`.
fn iso(text: &str) -> Result<Sum, Flaw> {
    if text.is_empty() || text.contains(|c: char| c.is_whitespace() || c == '+') {
        return Err(Flaw::Syntax);
    }
    let (date, time) = text.split_once('T').unwrap_or((text, ""));
    let mut sum = Sum::default();
    let date_units = [('Y', Unit::Year), ('M', Unit::Month), ('D', Unit::Day), ('W', Unit::Week)];
    iso_half(date, &date_units, ('-', 8), &mut sum)?;
    let time_units = [('H', Unit::Hour), ('M', Unit::Minute), ('S', Unit::Second)];
    iso_half(time, &time_units, (':', 6), &mut sum)?;
    Ok(sum)
}

/// Reads the date or the time: with designators (`1Y2M`), or as the first three units by position,
/// which `mark` separates (`0001-02-03`) unless they are packed into `width` digits (`00010203`).
fn iso_half(
    text: &str,
    units: &[(char, Unit)],
    (mark, width): (char, usize),
    sum: &mut Sum,
) -> Result<(), Flaw> {
    if text.ends_with(|c: char| c.is_ascii_digit()) {
        let numbers: Vec<&str> = if text.len() == width && unsigned(text).is_ok() {
            vec![&text[..width - 4], &text[width - 4..width - 2], &text[width - 2..]]
        } else if split_decimals(text).0.len() == width && !text.contains(mark) {
            return Err(Flaw::Syntax);
        } else {
            text.splitn(3, mark).collect()
        };
        return numbers
            .into_iter()
            .zip(units)
            .try_for_each(|(number, unit)| sum.add(number, unit.1));
    }
    for field in text.split_inclusive(|c: char| c.is_ascii_alphabetic()) {
        let (number, unit) = units
            .iter()
            .find_map(|&(letter, unit)| Some((field.strip_suffix(letter)?, unit)))
            .ok_or(Flaw::Syntax)?;
        sum.add(number, unit)?;
    }
    Ok(())
}
