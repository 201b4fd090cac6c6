//! Between counts of days or microseconds and calendar dates, and the range of both.

use chrono::{Datelike, NaiveDate};

use crate::{Result, SqlError, SqlState};

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_MINUTE: i64 = 60 * MICROS_PER_SECOND;
pub const MICROS_PER_HOUR: i64 = 60 * MICROS_PER_MINUTE;
pub const MICROS_PER_DAY: i64 = 24 * MICROS_PER_HOUR;

/// The Julian day number of 1970-01-01. Julian day 0, in 4714 BC, is the first valid date.
pub const JULIAN_EPOCH: i64 = 2_440_588;

/// 262001-01-01, the first day out of range: chrono's calendar ends soon after.
const END_DAY: i64 = 94_974_373;

/// 1970-01-01 in chrono's count, where 0001-01-01 is day 1.
const COMMON_ERA_EPOCH: i64 = 719_163;

pub const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];

pub const WEEKDAY_NAMES: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

#[inline]
pub fn check_date(days: i64) -> Result<i32> {
    if (-JULIAN_EPOCH..END_DAY).contains(&days) {
        Ok(days as i32)
    } else {
        Err(SqlError::new(SqlState::DATETIME_FIELD_OVERFLOW, "date out of range"))
    }
}

#[inline]
pub fn check_timestamp(micros: i64) -> Result<i64> {
    if (-JULIAN_EPOCH * MICROS_PER_DAY..END_DAY * MICROS_PER_DAY).contains(&micros) {
        Ok(micros)
    } else {
        Err(timestamp_out_of_range())
    }
}

pub fn timestamp_out_of_range() -> SqlError {
    SqlError::new(SqlState::DATETIME_FIELD_OVERFLOW, "timestamp out of range")
}

/// The date `days` after 1970-01-01. Exact for every valid date and a century around them.
#[inline]
pub fn calendar_date(days: i64) -> NaiveDate {
    i32::try_from(days.saturating_add(COMMON_ERA_EPOCH))
        .ok()
        .and_then(NaiveDate::from_num_days_from_ce_opt)
        .unwrap_or(if days < 0 { NaiveDate::MIN } else { NaiveDate::MAX })
}

/// Days since 1970-01-01.
#[inline]
pub fn day_number(date: NaiveDate) -> i64 {
    i64::from(date.num_days_from_ce()) - COMMON_ERA_EPOCH
}

/// A timestamp's date, and its microseconds since midnight.
#[inline]
pub fn split(timestamp: i64) -> (NaiveDate, i64) {
    (calendar_date(timestamp.div_euclid(MICROS_PER_DAY)), timestamp.rem_euclid(MICROS_PER_DAY))
}

/// The timestamp `time` microseconds after the start of `date`.
#[inline]
pub fn join(date: NaiveDate, time: i64) -> Result<i64> {
    check_timestamp((day_number(date) * MICROS_PER_DAY).saturating_add(time))
}

/// A year as people count it, with no year 0: 1 BC is -1.
pub fn era_year(year: i32) -> i32 {
    if year > 0 { year } else { year - 1 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_range_ends_where_it_is_said_to() {
        assert_eq!(Some(calendar_date(-JULIAN_EPOCH)), NaiveDate::from_ymd_opt(-4713, 11, 24));
        assert_eq!(Some(calendar_date(END_DAY)), NaiveDate::from_ymd_opt(262_001, 1, 1));
    }
}
