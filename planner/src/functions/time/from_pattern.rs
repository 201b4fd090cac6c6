//! `to_date` and `to_timestamp`: text read by a pattern.
//!
//! Reading is as lax as PostgreSQL's: any separator matches any other, blanks around fields are
//! skipped, the text may end early or go on, and a field of zero counts as not given.

use chrono::{Datelike, NaiveDate, Weekday};
use weir_types::native::{Date, SessionZone, Text, Timestamptz};
use weir_types::time::{
    Clock, JULIAN_EPOCH, MICROS_PER_MINUTE, MICROS_PER_SECOND, MONTH_NAMES, WEEKDAY_NAMES,
    calendar_date, check_date, check_timestamp, day_number, join,
};
use weir_types::{Result, SqlError, SqlState, Zone};

use super::overflow;
use super::pattern::{Field, Item, Key, Pattern, is_separator};
use super::reader::{Reader, malformed};
use crate::functions::registry::Registry;

const INVALID_TIME_ZONE_DISPLACEMENT: SqlState = SqlState("22009");

pub(super) fn register(registry: &mut Registry) {
    registry.f2::<Text, Text, Date>("to_date", |text, pattern| {
        let (date, _) = Fields::read(text, pattern)?.resolve(text)?;
        check_date(day_number(date))
    });
    registry.f3::<SessionZone, Text, Text, Timestamptz>("to_timestamp", to_timestamp);
}

fn to_timestamp(zone: Zone, text: &str, pattern: &str) -> Result<i64> {
    let fields = Fields::read(text, pattern)?;
    let (date, time) = fields.resolve(text)?;
    let local = join(date, time)?;
    let instant = if fields.zone_sign == 0 {
        zone.to_instant(local)?
    } else if (0..16).contains(&fields.zone_hour) && (0..60).contains(&fields.zone_minute) {
        local - fields.zone_sign * (fields.zone_hour * 60 + fields.zone_minute) * MICROS_PER_MINUTE
    } else {
        let message = format!("time zone displacement out of range: \"{text}\"");
        return Err(SqlError::new(INVALID_TIME_ZONE_DISPLACEMENT, message));
    };
    // Halves round away from 2000-01-01, where PostgreSQL counts from.
    let step = 10_i64.pow(fields.dropped_decimals);
    let half = if date.year() < 2000 { (step - 1) / 2 } else { step / 2 };
    check_timestamp((instant + half).div_euclid(step) * step)
}

#[derive(Default)]
struct Fields {
    year: i64,
    before_christ: i64,
    month: i64,
    week: i64,
    week_of_month: i64,
    day: i64,
    day_of_year: i64,
    /// From Sunday, as 1.
    day_of_week: i64,
    julian: i64,
    hour: i64,
    twelve_hour: bool,
    afternoon: i64,
    minute: i64,
    second: i64,
    second_of_day: i64,
    milli: i64,
    micro: i64,
    /// Of the six decimals of a second, those that `FF1` to `FF5` round away.
    dropped_decimals: u32,
    zone_sign: i64,
    zone_hour: i64,
    zone_minute: i64,
    /// Whether the date is an ISO week date, once a field has shown it.
    iso: Option<bool>,
}

impl Fields {
    fn read(text: &str, pattern: &str) -> Result<Self> {
        let mut fields = Self::default();
        let mut reader = Reader { rest: text, skipped: 0, after_minus: false };
        let mut items = Pattern::new(pattern).enumerate().peekable();
        let mut exact = false;
        while !reader.rest.is_empty()
            && let Some((index, item)) = items.next()
        {
            exact |= matches!(item, Item::Field(Field { key: Key::Exact, .. }));
            if !exact && (index == 0 || matches!(item, Item::Field(_))) {
                reader.skip_blanks();
            }
            match item {
                Item::Field(field) => {
                    let digits_follow = match items.peek() {
                        Some((_, Item::Field(next))) => next.key.is_number(),
                        Some((_, Item::Literal(next))) => next.is_ascii_digit(),
                        _ => false,
                    };
                    let fixed = digits_follow && !field.bare && field.ordinal.is_none();
                    fields.check_convention(field.key)?;
                    fields.take(field, fixed, &mut reader)?;
                    (reader.skipped, reader.after_minus) = (0, false);
                    if !exact {
                        reader.skip_blanks();
                    }
                }
                _ if exact => reader.skip_character(),
                Item::Separator(_) if reader.rest.starts_with(is_separator) => {
                    reader.skip_character()
                }
                Item::Separator(_) => reader.skipped -= 1,
                Item::Literal(_) if reader.skipped > 0 => reader.skipped -= 1,
                Item::Literal(_) => reader.skip_character(),
            }
        }
        Ok(fields)
    }

    fn check_convention(&mut self, key: Key) -> Result<()> {
        let iso = match key {
            Key::IsoYear(_) | Key::IsoWeek | Key::IsoDayOfYear | Key::IsoDayOfWeek => true,
            Key::Year(_) | Key::Month | Key::MonthName { .. } | Key::Day | Key::DayOfYear => false,
            Key::WeekOfYear | Key::WeekOfMonth | Key::DayOfWeek => false,
            _ => return Ok(()),
        };
        if *self.iso.get_or_insert(iso) == iso {
            return Ok(());
        }
        Err(malformed("invalid combination of date conventions").with_hint(
            "Do not mix Gregorian and ISO week date conventions in a formatting template.",
        ))
    }

    /// Reads one field. A number is `fixed` in width if nothing parts it from the next.
    fn take(&mut self, field: Field<'_>, fixed: bool, reader: &mut Reader<'_>) -> Result<()> {
        let width = match field.key {
            Key::Hour12 | Key::Hour24 | Key::ZoneHour | Key::ZoneMinute => 2,
            Key::Millisecond | Key::IsoDayOfYear => 3,
            Key::Microsecond => 6,
            Key::Fraction(digits) => digits,
            Key::IsoDayOfWeek => 1,
            _ => field.name.len(),
        };
        let width = fixed.then_some(width);
        let integer =
            |reader: &mut Reader<'_>| reader.integer(field, width).map(|(value, _)| value);
        let decimals = |reader: &mut Reader<'_>, places: usize| {
            let read = reader.integer(field, width);
            read.map(|(value, length)| value * 10_i64.pow(places.saturating_sub(length) as u32))
        };
        self.twelve_hour |= matches!(field.key, Key::Hour12 | Key::Meridiem { .. });
        let (slot, value) = match field.key {
            Key::Hour12 | Key::Hour24 => (&mut self.hour, integer(reader)?),
            Key::Minute => (&mut self.minute, integer(reader)?),
            Key::Second => (&mut self.second, integer(reader)?),
            Key::SecondOfDay => (&mut self.second_of_day, integer(reader)?),
            Key::Millisecond => (&mut self.milli, decimals(reader, 3)?),
            Key::Microsecond => (&mut self.micro, decimals(reader, 6)?),
            Key::Fraction(digits) => {
                self.dropped_decimals = 6 - digits as u32;
                (&mut self.micro, decimals(reader, 6)?)
            }
            Key::Meridiem { dotted } => {
                let words = if dotted { ["A.M.", "P.M."] } else { ["AM", "PM"] };
                (&mut self.afternoon, reader.word(field, &words, false)?)
            }
            Key::Era { dotted } => {
                let words = if dotted { ["A.D.", "B.C."] } else { ["AD", "BC"] };
                (&mut self.before_christ, reader.word(field, &words, false)?)
            }
            Key::Year(digits) | Key::IsoYear(digits) => {
                let (year, length) = reader.integer(field, width)?;
                (&mut self.year, if digits < 4 && length < 4 { near_2020(year) } else { year })
            }
            Key::Month => (&mut self.month, integer(reader)?),
            Key::MonthName { short } => {
                (&mut self.month, reader.word(field, &MONTH_NAMES, short)? + 1)
            }
            Key::WeekOfYear | Key::IsoWeek => (&mut self.week, integer(reader)?),
            Key::WeekOfMonth => (&mut self.week_of_month, integer(reader)?),
            Key::Day => (&mut self.day, integer(reader)?),
            Key::DayOfYear | Key::IsoDayOfYear => (&mut self.day_of_year, integer(reader)?),
            Key::DayOfWeek => (&mut self.day_of_week, integer(reader)?),
            Key::IsoDayOfWeek => {
                let day = integer(reader)?;
                (&mut self.day_of_week, if day >= 7 { 1 } else { day + 1 })
            }
            Key::DayName { short } => {
                (&mut self.day_of_week, reader.word(field, &WEEKDAY_NAMES, short)? + 1)
            }
            Key::Julian => (&mut self.julian, integer(reader)?),
            Key::ZoneHour => {
                let mut minus = reader.skipped > 0 && reader.after_minus;
                if reader.rest.starts_with(['+', '-', ' ']) {
                    minus = reader.rest.starts_with('-');
                    reader.skip_character();
                }
                self.zone_sign = if minus { -1 } else { 1 };
                (&mut self.zone_hour, integer(reader)?)
            }
            Key::ZoneMinute => {
                self.zone_sign = if self.zone_sign < 0 { -1 } else { 1 };
                (&mut self.zone_minute, integer(reader)?)
            }
            Key::Quarter => return integer(reader).map(|_| ()),
            Key::Exact => return Ok(()),
            Key::ZoneName | Key::Offset | Key::Century | Key::RomanMonth | Key::YearWithComma => {
                let message =
                    format!("formatting field \"{}\" is only supported in to_char", field.name);
                return Err(SqlError::new(SqlState::FEATURE_NOT_SUPPORTED, message));
            }
        };
        if *slot != 0 && *slot != value {
            let name = field.name;
            return Err(malformed(format!(
                "conflicting values for \"{name}\" field in formatting string"
            ))
            .with_detail("This value contradicts a previous setting for the same field type."));
        }
        *slot = value;
        Ok(())
    }

    /// The date and the time of day.
    fn resolve(&self, text: &str) -> Result<(NaiveDate, i64)> {
        let of_day = Clock::of(self.second_of_day * MICROS_PER_SECOND);
        let mut hour = given_or(self.hour, of_day.hour);
        if self.twelve_hour {
            if !(1..=12).contains(&hour) {
                return Err(malformed(format!("hour \"{hour}\" is invalid for the 12-hour clock"))
                    .with_hint("Use the 24-hour clock, or give an hour between 1 and 12."));
            }
            hour = hour % 12 + 12 * self.afternoon;
        }
        let by_week = self.week != 0 && self.iso == Some(false);
        if (self.day_of_year != 0 || by_week) && self.year == 0 && self.before_christ == 0 {
            return Err(malformed("cannot calculate day of year without year information"));
        }
        let minute = given_or(self.minute, of_day.minute);
        let second = given_or(self.second, of_day.second);
        let micro = self.milli * 1000 + self.micro;
        let time = Clock { hour, minute, second, micro }
            .time_of_day()
            .filter(|_| hour < 24 && second < 60 && micro < MICROS_PER_SECOND);
        self.date()
            .zip(time)
            .ok_or_else(|| overflow(format!("date/time field value out of range: \"{text}\"")))
    }

    fn date(&self) -> Option<NaiveDate> {
        let year = if self.before_christ == 0 { self.year } else { -self.year };
        let year = i32::try_from(if year < 0 { year + 1 } else { year }).ok()?;
        let week_start = |week: i64| if week == 0 { 0 } else { (week - 1) * 7 + 1 };
        let base = if self.julian != 0 {
            calendar_date(self.julian - JULIAN_EPOCH)
        } else if self.iso == Some(true) && (self.week != 0 || self.day_of_year != 0) {
            let weekday = if self.day_of_week == 0 { 0 } else { (self.day_of_week + 5) % 7 };
            let day = given_or(self.day_of_year, week_start(self.week) + weekday);
            calendar_date(day_number(NaiveDate::from_isoywd_opt(year, 1, Weekday::Mon)?) + day - 1)
        } else {
            let day = given_or(given_or(self.day_of_year, week_start(self.week)), 1);
            NaiveDate::from_yo_opt(year, u32::try_from(day).ok()?)?
        };
        let month = given_or(self.month, base.month().into());
        let day = given_or(given_or(self.day, week_start(self.week_of_month)), base.day().into());
        NaiveDate::from_ymd_opt(base.year(), u32::try_from(month).ok()?, u32::try_from(day).ok()?)
    }
}

fn given_or(field: i64, otherwise: i64) -> i64 {
    if field == 0 { otherwise } else { field }
}

/// The year nearest to 2020 that ends in these digits.
fn near_2020(year: i64) -> i64 {
    match year {
        ..70 | 100..520 => year + 2000,
        70..100 => year + 1900,
        _ => year + 1000,
    }
}
