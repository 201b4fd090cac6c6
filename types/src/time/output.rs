//! Dates, times and timestamps as text, in `DateStyle` ISO.

use std::fmt::{self, Write};

use chrono::{Datelike, NaiveDate};

use super::{Clock, Zone, calendar_date, era_year, split};

pub fn write_date(days: i32, out: &mut String) {
    write_dated(calendar_date(days.into()), format_args!(""), out);
}

pub fn write_time(micros: i64, out: &mut String) {
    append(format_args!("{}", Clock::of(micros)), out);
}

pub fn write_timestamp(micros: i64, out: &mut String) {
    let (date, time) = split(micros);
    write_dated(date, format_args!(" {}", Clock::of(time)), out);
}

pub fn write_timestamptz(instant: i64, zone: Zone, out: &mut String) {
    let offset = UtcOffset { micros: zone.offset_at(instant), minutes: false };
    let (date, time) = split(instant.saturating_add(offset.micros));
    write_dated(date, format_args!(" {}{offset}", Clock::of(time)), out);
}

/// The form in JSON: with a `T`, and with the offset's minutes if there is a zone.
pub fn write_iso_timestamp(micros: i64, zone: Option<Zone>, out: &mut String) {
    let offset = zone.map(|zone| UtcOffset { micros: zone.offset_at(micros), minutes: true });
    let (date, time) = split(micros.saturating_add(offset.map_or(0, |offset| offset.micros)));
    let clock = Clock::of(time);
    match offset {
        Some(offset) => write_dated(date, format_args!("T{clock}{offset}"), out),
        None => write_dated(date, format_args!("T{clock}"), out),
    }
}

/// The era comes last, after the time and the offset.
fn write_dated(date: NaiveDate, rest: fmt::Arguments<'_>, out: &mut String) {
    let year = era_year(date.year());
    let era = if year < 0 { " BC" } else { "" };
    append(format_args!("{:04}-{:02}-{:02}{rest}{era}", year.abs(), date.month(), date.day()), out);
}

fn append(text: fmt::Arguments<'_>, out: &mut String) {
    out.write_fmt(text).expect("a String takes any text");
}

/// Prints as `+hh`, `+hh:mm` or `+hh:mm:ss`, whichever is the shortest that is exact.
#[derive(Clone, Copy)]
pub(super) struct UtcOffset {
    pub micros: i64,
    /// Print the minutes even if they are zero.
    pub minutes: bool,
}

impl fmt::Display for UtcOffset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Clock { hour, minute, second, .. } = Clock::of(self.micros.abs());
        write!(f, "{}{hour:02}", if self.micros < 0 { '-' } else { '+' })?;
        if self.minutes || minute != 0 || second != 0 {
            write!(f, ":{minute:02}")?;
        }
        if second != 0 {
            write!(f, ":{second:02}")?;
        }
        Ok(())
    }
}
