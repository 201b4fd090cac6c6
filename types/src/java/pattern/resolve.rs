//! From the fields that text gave to a timestamp, a date or a time.

use chrono::{Datelike, NaiveDate};

use super::Pattern;
use super::field::{Field, NANOS_PER_DAY, NANOS_PER_MILLI, NANOS_PER_SECOND};
use super::parse::{self, Mode};
use crate::time::{MICROS_PER_DAY, calendar_date, check_date, check_timestamp, day_number, join};
use crate::{Result, SqlError, SqlState, Zone};

impl Pattern {
    /// Microseconds since 1970 UTC. What the text leaves out is as at the start of 1970 in `zone`.
    pub fn parse(&self, text: &str, zone: Zone) -> Result<i64> {
        self.read("timestamp", text, Mode::Strict, |fields| fields.instant(fields.date()?, zone))
    }

    /// The same in UTC, but with the leniency of Java's older `SimpleDateFormat`.
    pub fn parse_leniently(&self, text: &str) -> Result<i64> {
        self.read("date", text, Mode::Lenient, |fields| {
            fields.instant(fields.rolled_date()?, Zone::default())
        })
    }

    /// Days since 1970, from text that gives a whole date.
    pub fn parse_date(&self, text: &str) -> Result<i32> {
        self.read("date", text, Mode::Strict, |fields| {
            let date = fields.date().filter(|_| fields.has_date())?;
            check_date(day_number(date) + fields.nanos()? / NANOS_PER_DAY).ok()
        })
    }

    /// Microseconds since midnight, from text that gives the hour and nothing of a date.
    pub fn parse_time(&self, text: &str) -> Result<i64> {
        self.read("time", text, Mode::Strict, |fields| {
            fields.nanos().filter(|_| fields.is_time()).map(|nanos| nanos % NANOS_PER_DAY / 1000)
        })
    }

    fn read<T>(
        &self,
        kind: &str,
        text: &str,
        mode: Mode,
        resolve: impl Fn(&Fields) -> Option<T>,
    ) -> Result<T> {
        parse::read(&self.items, text, mode).and_then(|fields| resolve(&fields)).ok_or_else(|| {
            let message = format!("\"{text}\" is not a {kind} of the pattern \"{}\"", self.text);
            SqlError::new(SqlState::INVALID_DATETIME_FORMAT, message)
        })
    }
}

#[derive(Clone, Default)]
pub struct Fields {
    /// Each is in its field's range.
    values: Vec<(Field, i64)>,
    pub offset: Option<i64>,
    pub zone: Option<Zone>,
}

impl Fields {
    /// `None` if the value is out of range, or the field has another already.
    pub fn set(&mut self, field: Field, value: i64) -> Option<()> {
        let (field, value) = match field {
            _ if !field.range().contains(&value) => return None,
            Field::ClockHour => (Field::Hour, value % 24),
            Field::ClockHourOfHalf => (Field::HourOfHalf, value % 12),
            _ => (field, value),
        };
        self.values.push((field, value));
        (self.get(field) == Some(value)).then_some(())
    }

    fn get(&self, field: Field) -> Option<i64> {
        self.values.iter().find(|known| known.0 == field).map(|known| known.1)
    }

    fn has(&self, fields: &[Field]) -> bool {
        fields.iter().all(|&field| self.get(field).is_some())
    }

    fn instant(&self, date: NaiveDate, default: Zone) -> Option<i64> {
        // 24:00 is the next day's start only if there is a day.
        let nanos = if self.has_date() { self.nanos()? } else { self.nanos()? % NANOS_PER_DAY };
        let local = join(date, nanos / 1000).ok()?;
        let instant = match (self.offset, self.zone) {
            (Some(offset), _) => check_timestamp(local - offset),
            (None, Some(zone)) => {
                // In a zone that the text names, a time that the clocks repeat is the earlier one.
                let before = zone.offset_at(local - MICROS_PER_DAY);
                if zone.offset_at(local - before) == before {
                    check_timestamp(local - before)
                } else {
                    zone.to_instant(local)
                }
            }
            (None, None) => default.to_instant(local),
        };
        instant.ok()
    }

    fn year(&self) -> Option<i64> {
        let bc = self.get(Field::Era) == Some(0);
        let of_era = self.get(Field::YearOfEra).map(|year| if bc { 1 - year } else { year });
        self.get(Field::Year).or(of_era)
    }

    /// Whether the fields settle a date, with no help from defaults.
    fn has_date(&self) -> bool {
        let in_year = self.has(&[Field::Month, Field::Day]) || self.has(&[Field::DayOfYear]);
        self.year().is_some() && in_year || self.week().is_some()
    }

    /// The first day of a year or a month, the week in it and the weekday, if all are given.
    fn week(&self) -> Option<(NaiveDate, i64, i64)> {
        let weekday = self.get(Field::Weekday)?;
        let (year, month, week) = match self.get(Field::WeekYear).zip(self.get(Field::Week)) {
            Some((year, week)) => (year, 1, week),
            None => (self.year()?, self.get(Field::Month)?, self.get(Field::WeekOfMonth)?),
        };
        Some((clamped(year, month, 1)?, week, weekday))
    }

    fn date(&self) -> Option<NaiveDate> {
        if !self.has_date() {
            return self.partial_date();
        }
        let day = self.get(Field::Month).zip(self.get(Field::Day));
        let (date, settled) = match (self.year(), day, self.get(Field::DayOfYear)) {
            (Some(year), Some((month, day)), _) => (clamped(year, month, day)?, Field::Day),
            (Some(year), None, Some(day)) => {
                (NaiveDate::from_yo_opt(year as i32, day as u32)?, Field::DayOfYear)
            }
            _ => {
                let (first, week, weekday) = self.week()?;
                (in_week(first, week, weekday), Field::Weekday)
            }
        };
        self.agree(settled, |field| field.in_date(date)).then_some(date)
    }

    /// ksqlDB sets the fields of 1970-01-01 one by one, from the weekday up, and ignores weeks.
    fn partial_date(&self) -> Option<NaiveDate> {
        let mut date = calendar_date(0);
        if let Some(weekday) = self.get(Field::Weekday) {
            // That day is a Thursday, in a week that here ends on Sunday.
            date = calendar_date((weekday + 5) % 7 - 3);
        }
        if let Some(day) = self.get(Field::Day) {
            date = date.with_day(day as u32)?;
        }
        if let Some(day) = self.get(Field::DayOfYear) {
            date = date.with_ordinal(day as u32)?;
        }
        let month = self.get(Field::Month).unwrap_or(date.month().into());
        let date = clamped(date.year().into(), month, date.day().into())?;
        clamped(self.year().unwrap_or(date.year().into()), month, date.day().into())
    }

    /// Days past the month's end run on into the next, and `Y` is the plain year.
    fn rolled_date(&self) -> Option<NaiveDate> {
        let Some(day) = self.get(Field::Day).or(self.get(Field::DayOfYear)) else {
            return self.date();
        };
        let year = self.year().or(self.get(Field::WeekYear)).unwrap_or(1970);
        let month = self.get(Field::Month).filter(|_| self.has(&[Field::Day])).unwrap_or(1);
        Some(calendar_date(day_number(clamped(year, month, 1)?) + day - 1))
    }

    fn is_time(&self) -> bool {
        let hours: [&[Field]; 4] = [
            &[Field::Hour],
            &[Field::Half, Field::HourOfHalf],
            &[Field::MilliOfDay],
            &[Field::NanoOfDay],
        ];
        hours.iter().any(|fields| self.has(fields))
            && self.values.iter().all(|(field, _)| field.in_time(0).is_some())
    }

    /// Nanoseconds since midnight: a whole day of them for 24:00.
    fn nanos(&self) -> Option<i64> {
        let part = |field| self.get(field).unwrap_or(0);
        let hour = self.get(Field::Hour);
        let by_clock = || {
            let hour = hour.unwrap_or(part(Field::Half) * 12 + part(Field::HourOfHalf));
            let seconds = hour * 3600 + part(Field::Minute) * 60 + part(Field::Second);
            seconds * NANOS_PER_SECOND + part(Field::Nano)
        };
        let by_millis = self.get(Field::MilliOfDay).map(|millis| millis * NANOS_PER_MILLI);
        let nanos = self.get(Field::NanoOfDay).or(by_millis).unwrap_or_else(by_clock);
        let valid = nanos <= NANOS_PER_DAY
            && hour.is_none_or(|hour| Field::Hour.in_time(nanos) == Some(hour))
            && self.agree(Field::Hour, |field| field.in_time(nanos % NANOS_PER_DAY));
        valid.then_some(nanos)
    }

    /// Whether every field but one has the value that it has in the result, if it has one there.
    fn agree(&self, except: Field, actual: impl Fn(Field) -> Option<i64>) -> bool {
        let mut others = self.values.iter().filter(|known| known.0 != except);
        others.all(|&(field, value)| actual(field).is_none_or(|actual| actual == value))
    }
}

/// A day past the month's end, such as February 30, stands for its last.
fn clamped(year: i64, month: i64, day: i64) -> Option<NaiveDate> {
    let date = |day: i64| NaiveDate::from_ymd_opt(year as i32, month as u32, day as u32);
    (day.min(28)..=day).rev().find_map(date)
}

/// Week 1 holds `first`.
fn in_week(first: NaiveDate, week: i64, weekday: i64) -> NaiveDate {
    let ahead = weekday - i64::from(first.weekday().number_from_sunday());
    calendar_date(day_number(first) + (week - 1) * 7 + ahead)
}
