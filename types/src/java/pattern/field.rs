//! The parts of a date or a time that a pattern's letters stand for.

use std::ops::RangeInclusive;

use chrono::{Datelike, NaiveDate};

use crate::time::{MONTH_NAMES, WEEKDAY_NAMES, calendar_date, day_number, era_year};

pub const NANOS_PER_MILLI: i64 = 1_000_000;
pub const NANOS_PER_SECOND: i64 = 1000 * NANOS_PER_MILLI;
pub const NANOS_PER_DAY: i64 = 86_400 * NANOS_PER_SECOND;

/// A week starts on Sunday, and the first of a month or a year is the one that holds its first day.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    Era,
    Year,
    YearOfEra,
    /// The year of the week's last day.
    WeekYear,
    Quarter,
    Month,
    Week,
    WeekOfMonth,
    DayOfYear,
    Day,
    /// Sunday is 1.
    Weekday,
    /// 1 after noon.
    Half,
    Hour,
    /// With 24 for 0.
    ClockHour,
    HourOfHalf,
    /// With 12 for 0.
    ClockHourOfHalf,
    Minute,
    Second,
    Nano,
    MilliOfDay,
    NanoOfDay,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Short,
    Full,
    Narrow,
}

impl Field {
    pub fn of(letter: char) -> Option<Self> {
        Some(match letter {
            'G' => Self::Era,
            'u' => Self::Year,
            'y' => Self::YearOfEra,
            'Y' => Self::WeekYear,
            'Q' | 'q' => Self::Quarter,
            'M' | 'L' => Self::Month,
            'w' => Self::Week,
            'W' => Self::WeekOfMonth,
            'D' => Self::DayOfYear,
            'd' => Self::Day,
            'e' | 'c' => Self::Weekday,
            'a' => Self::Half,
            'H' => Self::Hour,
            'k' => Self::ClockHour,
            'K' => Self::HourOfHalf,
            'h' => Self::ClockHourOfHalf,
            'm' => Self::Minute,
            's' => Self::Second,
            'n' => Self::Nano,
            'A' => Self::MilliOfDay,
            'N' => Self::NanoOfDay,
            _ => return None,
        })
    }

    /// The values that text may give.
    pub fn range(self) -> RangeInclusive<i64> {
        match self {
            Self::Era | Self::Half => 0..=1,
            Self::Year | Self::WeekYear => -999_999..=999_999,
            Self::YearOfEra => 1..=999_999,
            Self::Quarter => 1..=4,
            Self::Month => 1..=12,
            Self::Week => 1..=53,
            Self::WeekOfMonth => 1..=6,
            Self::DayOfYear => 1..=366,
            Self::Day => 1..=31,
            Self::Weekday => 1..=7,
            Self::Hour | Self::ClockHour => 0..=24,
            Self::HourOfHalf => 0..=11,
            Self::ClockHourOfHalf => 0..=12,
            Self::Minute | Self::Second => 0..=59,
            Self::Nano => 0..=NANOS_PER_SECOND - 1,
            Self::MilliOfDay => 0..=NANOS_PER_DAY / NANOS_PER_MILLI - 1,
            Self::NanoOfDay => 0..=NANOS_PER_DAY - 1,
        }
    }

    /// `None` for a field of the time.
    pub fn in_date(self, date: NaiveDate) -> Option<i64> {
        let days_left = || 6 - date.weekday().num_days_from_sunday();
        let saturday = || calendar_date(day_number(date) + i64::from(days_left()));
        Some(match self {
            Self::Era => i64::from(date.year() > 0),
            Self::Year => i64::from(date.year()),
            Self::YearOfEra => i64::from(era_year(date.year()).abs()),
            Self::WeekYear => i64::from(saturday().year()),
            Self::Quarter => i64::from(date.month0() / 3 + 1),
            Self::Month => i64::from(date.month()),
            Self::Week => i64::from(saturday().ordinal0() / 7 + 1),
            Self::WeekOfMonth => i64::from((date.day0() + days_left()) / 7 + 1),
            Self::DayOfYear => i64::from(date.ordinal()),
            Self::Day => i64::from(date.day()),
            Self::Weekday => i64::from(date.weekday().number_from_sunday()),
            _ => return None,
        })
    }

    /// `None` for a field of the date.
    pub fn in_time(self, nanos: i64) -> Option<i64> {
        let seconds = nanos / NANOS_PER_SECOND;
        let hour = seconds / 3600;
        Some(match self {
            Self::Half => hour / 12,
            Self::Hour => hour,
            Self::ClockHour => (hour + 23) % 24 + 1,
            Self::HourOfHalf => hour % 12,
            Self::ClockHourOfHalf => (hour + 11) % 12 + 1,
            Self::Minute => seconds / 60 % 60,
            Self::Second => seconds % 60,
            Self::Nano => nanos % NANOS_PER_SECOND,
            Self::MilliOfDay => nanos / NANOS_PER_MILLI,
            Self::NanoOfDay => nanos,
            _ => return None,
        })
    }

    pub fn name(self, value: i64, style: Style) -> Option<&'static str> {
        let names: &[&'static str] = match (self, style) {
            (Self::Era, Style::Full) => &["Before Christ", "Anno Domini"],
            (Self::Era, _) => &["BC", "AD"],
            (Self::Quarter, Style::Short) => &["Q1", "Q2", "Q3", "Q4"],
            (Self::Quarter, _) => &["1st quarter", "2nd quarter", "3rd quarter", "4th quarter"],
            (Self::Month, _) => &MONTH_NAMES,
            (Self::Weekday, _) => &WEEKDAY_NAMES,
            (Self::Half, _) => &["AM", "PM"],
            _ => return None,
        };
        let name = *names.get(usize::try_from(value - *self.range().start()).ok()?)?;
        Some(match style {
            Style::Short => name.get(..3).unwrap_or(name),
            Style::Full => name,
            Style::Narrow => &name[..1],
        })
    }
}
