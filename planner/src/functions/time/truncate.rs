//! `date_trunc` and `date_bin`: the start of the period that a value is in.

use chrono::{Datelike, Days, NaiveDate};
use weir_types::native::{self, SessionZone, Text, Timestamp, Timestamptz};
use weir_types::time::{
    MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, Unit, check_timestamp,
    join, split, timestamp_out_of_range,
};
use weir_types::{Interval, Result, SqlError, SqlState, Zone};

use super::{TIMESTAMP, TIMESTAMPTZ, overflow, unknown_unit, unsupported_unit};
use crate::functions::registry::Registry;

type Span = native::Interval;

pub(super) fn register(registry: &mut Registry) {
    registry.f2::<Text, Timestamp, Timestamp>("date_trunc", |name, at| {
        truncate(Zone::default(), unit(name, TIMESTAMP)?, at)
    });
    registry.f3::<SessionZone, Text, Timestamptz, Timestamptz>("date_trunc", |zone, name, at| {
        truncate(zone, unit(name, TIMESTAMPTZ)?, at)
    });
    registry.f3::<Text, Timestamptz, Text, Timestamptz>("date_trunc", |name, at, zone| {
        truncate(Zone::named(zone)?, unit(name, TIMESTAMPTZ)?, at)
    });
    registry.f2::<Text, Span, Span>("date_trunc", truncate_interval);
    registry.f3::<Span, Timestamp, Timestamp, Timestamp>("date_bin", bin);
    registry.f3::<Span, Timestamptz, Timestamptz, Timestamptz>("date_bin", bin);
}

fn unit(name: &str, ty: &str) -> Result<Unit> {
    match Unit::named(name) {
        Some(unit) if unit <= Unit::Millennium => Ok(unit),
        Some(unit) if unit <= Unit::TimezoneMinute => Err(unsupported_unit(name, ty)),
        _ => Err(unknown_unit(name, ty)),
    }
}

/// The length of a unit that is shorter than a day.
fn micros_in(unit: Unit) -> Option<i64> {
    match unit {
        Unit::Microsecond => Some(1),
        Unit::Millisecond => Some(1000),
        Unit::Second => Some(MICROS_PER_SECOND),
        Unit::Minute => Some(MICROS_PER_MINUTE),
        Unit::Hour => Some(MICROS_PER_HOUR),
        _ => None,
    }
}

fn truncate(zone: Zone, unit: Unit, at: i64) -> Result<i64> {
    let local = zone.to_local(at)?;
    if let Some(length) = micros_in(unit) {
        // The offset is kept, so the two 01:00s of a night when clocks go back stay apart.
        return check_timestamp(at - local.rem_euclid(length));
    }
    let date = first_day(unit, split(local).0).ok_or_else(timestamp_out_of_range)?;
    zone.to_instant(join(date, 0)?)
}

fn first_day(unit: Unit, date: NaiveDate) -> Option<NaiveDate> {
    let year = date.year();
    let (year, month) = match unit {
        Unit::Week => {
            return date.checked_sub_days(Days::new(date.weekday().num_days_from_monday().into()));
        }
        Unit::Month => (year, date.month()),
        Unit::Quarter => (year, date.month0() / 3 * 3 + 1),
        Unit::Year => (year, 1),
        Unit::Decade => (year - year.rem_euclid(10), 1),
        Unit::Century => (year - (year - 1).rem_euclid(100), 1),
        Unit::Millennium => (year - (year - 1).rem_euclid(1000), 1),
        _ => return Some(date),
    };
    NaiveDate::from_ymd_opt(year, month, 1)
}

fn truncate_interval(name: &str, interval: Interval) -> Result<Interval> {
    let unit = unit(name, "interval")?;
    if let Some(length) = micros_in(unit) {
        return Ok(Interval { micros: interval.micros - interval.micros % length, ..interval });
    }
    let months = match unit {
        Unit::Day => return Ok(Interval { micros: 0, ..interval }),
        Unit::Month => 1,
        Unit::Quarter => 3,
        Unit::Year => 12,
        Unit::Decade => 120,
        Unit::Century => 1200,
        Unit::Millennium => 12_000,
        _ => {
            let error = unsupported_unit(name, "interval");
            return Err(error.with_detail("Months usually have fractional weeks."));
        }
    };
    Ok(Interval { months: interval.months - interval.months % months, days: 0, micros: 0 })
}

fn bin(stride: Interval, at: i64, origin: i64) -> Result<i64> {
    if stride.months != 0 {
        let message = "timestamps cannot be binned into intervals containing months or years";
        return Err(SqlError::new(SqlState::FEATURE_NOT_SUPPORTED, message));
    }
    let length = i64::from(stride.days)
        .checked_mul(MICROS_PER_DAY)
        .and_then(|days| days.checked_add(stride.micros))
        .ok_or_else(|| overflow("interval out of range"))?;
    if length <= 0 {
        return Err(overflow("stride must be greater than zero"));
    }
    check_timestamp(at.saturating_sub((at - origin).rem_euclid(length)))
}
