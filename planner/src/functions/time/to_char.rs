//! `to_char` of timestamps and intervals.

use std::fmt::{self, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, StringBuilder};
use chrono::{Datelike, NaiveDate};
use weir_types::native::{self, Nullable, SessionZone, Text, Timestamp};
use weir_types::text::MAX_VALUE_BYTES;
use weir_types::time::{
    Clock, JULIAN_EPOCH, MICROS_PER_DAY, MONTH_NAMES, WEEKDAY_NAMES, day_number, era_year, split,
};
use weir_types::{Interval, Result, SqlError, SqlState, Type, Zone};

use super::pattern::{Case, Field, Item, Key, Pattern};
use super::period;
use crate::functions::registry::{Operand, Param, Registry};

const ROMAN_MONTHS: [&str; 12] =
    ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"];

pub(super) fn register(registry: &mut Registry) {
    let params = [Type::Timestamp.into(), Type::Text.into()];
    registry.columnar("to_char", &params, Type::Text, |args, rows| timestamps(None, args, rows));
    let params = [Param::Zone, Type::Timestamptz.into(), Type::Text.into()];
    registry.columnar("to_char", &params, Type::Text, |args, rows| {
        timestamps(Some(Operand::<SessionZone>::of(&args[0])?), &args[1..], rows)
    });
    registry.f2::<native::Interval, Text, Nullable<Text>>("to_char", |interval, pattern| {
        Subject::interval(interval).format(pattern)
    });
}

/// Rows mostly come in the order of their times, so the text of one often does for the next.
fn timestamps(
    zones: Option<Operand<'_, SessionZone>>,
    args: &[ArrayRef],
    rows: usize,
) -> Result<ArrayRef> {
    let (times, patterns) = (Operand::<Timestamp>::of(&args[0])?, Operand::<Text>::of(&args[1])?);
    let mut out = StringBuilder::with_capacity(rows, 0);
    let (mut last_pattern, mut grain, mut last_period, mut text) = ("", 1, None, None);
    for row in 0..rows {
        let Some((at, pattern)) = times.get(row).zip(patterns.get(row)) else {
            out.append_null();
            continue;
        };
        if pattern != last_pattern {
            (last_pattern, grain, last_period) = (pattern, finest(pattern), None);
        }
        let zone = zones.as_ref().and_then(|zones| zones.get(row));
        let local = zone.map_or(Ok(at), |zone| zone.to_local(at))?;
        // When clocks go back, only the offset tells two instants apart.
        let current = Some((local.div_euclid(grain), local - at));
        if current != last_period {
            last_period = current;
            text = Subject::timestamp(local, zone.map(|zone| (zone, at))).format(pattern)?;
        }
        out.append_option(text.as_deref());
    }
    Ok(Arc::new(out.finish()))
}

/// The length of the periods within which a pattern gives the same text.
fn finest(pattern: &str) -> i64 {
    let grains = Pattern::new(pattern).filter_map(|item| match item {
        Item::Field(field) => Some(field.key.grain()),
        Item::Separator(_) | Item::Literal(_) => None,
    });
    grains.min().unwrap_or(MICROS_PER_DAY)
}

/// The fields of the value to print.
struct Subject {
    year: i64,
    month: i64,
    day: i64,
    day_of_year: i64,
    clock: Clock,
    /// An interval has none.
    date: Option<NaiveDate>,
    instant: Option<(Zone, i64)>,
}

impl Subject {
    fn timestamp(local: i64, instant: Option<(Zone, i64)>) -> Self {
        let (date, time) = split(local);
        Self {
            year: era_year(date.year()).abs().into(),
            month: date.month().into(),
            day: date.day().into(),
            day_of_year: date.ordinal().into(),
            clock: Clock::of(time),
            date: Some(date),
            instant,
        }
    }

    fn interval(interval: Interval) -> Self {
        let (months, day) = (i64::from(interval.months), i64::from(interval.days));
        Self {
            year: months / 12,
            month: months % 12,
            day,
            day_of_year: months * 30 + day,
            clock: Clock::of(interval.micros),
            date: None,
            instant: None,
        }
    }

    /// The empty pattern gives NULL.
    fn format(&self, pattern: &str) -> Result<Option<String>> {
        let mut out = String::with_capacity(pattern.len());
        for item in Pattern::new(pattern) {
            match item {
                Item::Field(field) => self.write(field, &mut out)?,
                Item::Separator(character) | Item::Literal(character) => out.push(character),
            }
            if out.len() > MAX_VALUE_BYTES {
                let message = "the result of to_char is too long";
                return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
            }
        }
        Ok((!pattern.is_empty()).then_some(out))
    }

    fn date(&self) -> Result<NaiveDate> {
        self.date.ok_or_else(|| {
            let message = "invalid format specification for an interval value";
            SqlError::new(SqlState::INVALID_DATETIME_FORMAT, message)
                .with_hint("Intervals are not tied to specific calendar dates.")
        })
    }

    /// The offset's sign and size. A timestamp without a zone counts as UTC.
    fn offset(&self) -> Result<(char, Clock)> {
        self.date()?;
        let offset = self.instant.map_or(0, |(zone, at)| zone.offset_at(at));
        Ok((if offset < 0 { '-' } else { '+' }, Clock::of(offset.abs())))
    }

    fn write(&self, field: Field<'_>, out: &mut String) -> Result<()> {
        let Clock { hour, minute, second, micro } = self.clock;
        let padded = |width: usize| if field.bare { 0 } else { width };
        // Most fields give a minus sign a place of its own.
        let signed = |value: i64, width: usize| (value, padded(width + usize::from(value < 0)));
        let year = |year: i64, digits: usize| {
            let shown = if digits < 4 { year % 10_i64.pow(digits as u32) } else { year };
            (shown, if digits > 1 { signed(year, digits).1 } else { 0 })
        };
        let (value, width): (i64, usize) = match field.key {
            Key::Hour12 => (if hour % 12 == 0 { 12 } else { hour % 12 }, signed(hour, 2).1),
            Key::Hour24 => signed(hour, 2),
            Key::Minute => signed(minute, 2),
            Key::Second => signed(second, 2),
            Key::Millisecond => (micro / 1000, 3),
            Key::Microsecond => (micro, 6),
            Key::Fraction(digits) => (micro / 10_i64.pow(6 - digits as u32), digits),
            Key::SecondOfDay => (hour * 3600 + minute * 60 + second, 0),
            Key::Year(digits) => year(self.year, digits),
            Key::IsoYear(digits) => {
                year(era_year(self.date()?.iso_week().year()).abs().into(), digits)
            }
            Key::YearWithComma => {
                append(format_args!("{},", self.year / 1000), out);
                (self.year % 1000, 3)
            }
            Key::Century => {
                signed(self.date.map_or(self.year / 100, |date| period(date.year(), 100).into()), 2)
            }
            Key::Quarter if self.month == 0 => return Ok(()),
            Key::Quarter => ((self.month - 1) / 3 + 1, 0),
            Key::Month => signed(self.month, 2),
            Key::WeekOfYear => ((self.day_of_year - 1) / 7 + 1, padded(2)),
            Key::WeekOfMonth => ((self.day - 1) / 7 + 1, 0),
            Key::IsoWeek => (self.date()?.iso_week().week().into(), padded(2)),
            Key::Day => (self.day, padded(2)),
            Key::DayOfYear => (self.day_of_year, padded(3)),
            Key::IsoDayOfYear => {
                let date = self.date()?;
                let day = date.iso_week().week0() * 7 + date.weekday().number_from_monday();
                (day.into(), padded(3))
            }
            Key::DayOfWeek => (self.date()?.weekday().number_from_sunday().into(), 0),
            Key::IsoDayOfWeek => (self.date()?.weekday().number_from_monday().into(), 0),
            Key::Julian => (day_number(self.date()?) + JULIAN_EPOCH, 0),
            _ => return self.write_word(field, out),
        };
        append(format_args!("{value:0width$}"), out);
        if let Some(case) = field.ordinal {
            push_cased(ordinal_suffix(value), case, out);
        }
        Ok(())
    }

    /// Writes a field that takes no ordinal suffix.
    fn write_word(&self, field: Field<'_>, out: &mut String) -> Result<()> {
        let name = |name: &'static str, short: bool| -> (&'static str, usize) {
            if short { (&name[..3], 0) } else { (name, if field.translated { 0 } else { 9 }) }
        };
        let (word, width): (&str, usize) = match field.key {
            Key::Meridiem { dotted } => {
                let words = if dotted { ["A.M.", "P.M."] } else { ["AM", "PM"] };
                (words[usize::from(self.clock.hour % 24 >= 12)], 0)
            }
            Key::Era { dotted } => {
                let words = if dotted { ["A.D.", "B.C."] } else { ["AD", "BC"] };
                (words[usize::from(self.date()?.year() <= 0)], 0)
            }
            Key::MonthName { short } => name(MONTH_NAMES[self.date()?.month0() as usize], short),
            Key::DayName { short } => {
                name(WEEKDAY_NAMES[self.date()?.weekday().num_days_from_sunday() as usize], short)
            }
            Key::RomanMonth => (ROMAN_MONTHS[self.date()?.month0() as usize], 4),
            Key::Exact => ("", 0),
            _ => return self.write_zone(field, out),
        };
        push_cased(word, field.case, out);
        if !field.bare {
            out.extend(std::iter::repeat_n(' ', width.saturating_sub(word.len())));
        }
        Ok(())
    }

    fn write_zone(&self, field: Field<'_>, out: &mut String) -> Result<()> {
        let (sign, Clock { hour, minute, .. }) = self.offset()?;
        match field.key {
            Key::ZoneHour => append(format_args!("{sign}{hour:02}"), out),
            Key::ZoneMinute => append(format_args!("{minute:02}"), out),
            Key::Offset => {
                let width: usize = if field.bare { 0 } else { 2 };
                append(format_args!("{sign}{hour:0width$}"), out);
                if minute != 0 {
                    append(format_args!(":{minute:02}"), out);
                }
            }
            _ => {
                // `TZ` leaves a name such as ChST as it is.
                let case = if field.case == Case::Lower { Case::Lower } else { Case::Capitalized };
                let name = self.instant.map(|(zone, at)| zone.abbreviation_at(at));
                push_cased(&name.unwrap_or_default(), case, out);
            }
        }
        Ok(())
    }
}

fn ordinal_suffix(value: i64) -> &'static str {
    match (value.abs() / 10 % 10, value.abs() % 10) {
        (1, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    }
}

/// Names are held capitalized.
fn push_cased(word: &str, case: Case, out: &mut String) {
    out.extend(word.chars().map(|letter| match case {
        Case::Upper => letter.to_ascii_uppercase(),
        Case::Lower => letter.to_ascii_lowercase(),
        Case::Capitalized => letter,
    }));
}

fn append(text: fmt::Arguments<'_>, out: &mut String) {
    out.write_fmt(text).expect("a String takes any text");
}
