//! Time zones: their spellings, and the way between instants and wall clocks.
//!
//! The sign of an offset depends on where it is written. After a timestamp (`10:00+05`) and as a
//! bare number of hours in `SET TIME ZONE`, plus is east of Greenwich. In a zone's name
//! (`UTC+5`, `+05:30`) it is west, as in POSIX.

use std::fmt;
use std::str::FromStr;

use chrono::{Datelike, NaiveDate, NaiveTime, Offset, TimeDelta, TimeZone};
use chrono_tz::{OffsetComponents, TZ_VARIANTS, Tz, TzOffset};

use super::clock::{is_digits, unsigned};
use super::output::UtcOffset;
use super::{MICROS_PER_DAY, MICROS_PER_SECOND, check_timestamp, split};
use crate::{Result, SqlError, SqlState};

const INVALID_TIME_ZONE_DISPLACEMENT: SqlState = SqlState("22009");

/// The last year for which chrono-tz lists changes of offset.
const LAST_LISTED_YEAR: i32 = 2099;

const MAX_NAME_BYTES: usize = 26;

/// A fixed offset is less than a week.
const MAX_OFFSET_HOURS: i64 = 167;

/// Abbreviations, by their minutes east of Greenwich, as in PostgreSQL's default set.
const ABBREVIATIONS: &[(i64, &[&str])] = &[
    (0, &["Z", "UTC", "GMT", "UT", "UCT", "ZULU", "WET"]),
    (-600, &["HST"]),
    (-540, &["AKST"]),
    (-480, &["PST", "AKDT"]),
    (-420, &["MST", "PDT"]),
    (-360, &["CST", "MDT"]),
    (-300, &["EST", "CDT", "COT", "PET"]),
    (-240, &["AST", "EDT", "BOT"]),
    (-210, &["NST"]),
    (-180, &["ADT", "BRT", "CLST", "UYT"]),
    (-150, &["NDT"]),
    (-120, &["BRST"]),
    (60, &["CET", "MET", "MEZ", "BST", "WAT"]),
    (120, &["CEST", "MEST", "MESZ", "EET", "SAST", "IST"]),
    (180, &["EEST", "EAT", "IDT"]),
    (300, &["PKT"]),
    (345, &["NPT"]),
    (420, &["ICT"]),
    (480, &["HKT", "AWST", "MYT", "PHT"]),
    (540, &["JST", "KST"]),
    (570, &["ACST"]),
    (600, &["AEST"]),
    (630, &["ACDT"]),
    (660, &["AEDT"]),
    (720, &["NZST"]),
    (780, &["NZDT"]),
];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Zone(Rules);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Rules {
    #[default]
    Utc,
    Iana(Tz),
    /// The name is held inline, padded with zeros, so that a zone is `Copy`.
    Fixed {
        seconds_east: i32,
        name: [u8; MAX_NAME_BYTES],
    },
}

impl Zone {
    /// A zone as `AT TIME ZONE` takes it: an abbreviation, an IANA name or a POSIX offset.
    pub fn named(name: &str) -> Result<Self> {
        let listed = |names: &[&str]| names.iter().any(|known| known.eq_ignore_ascii_case(name));
        let zone = match ABBREVIATIONS.iter().find(|(_, names)| listed(names)) {
            Some((0, _)) => Some(Self::default()),
            Some((minutes, _)) => Self::fixed(minutes * 60, name),
            None => Self::iana(name).or_else(|| Self::posix(name)),
        };
        zone.ok_or_else(|| {
            SqlError::invalid_parameter(format!("time zone \"{name}\" not recognized"))
                .with_hint("Use an IANA name, such as 'Europe/Paris'.")
        })
    }

    /// The zones with IANA names.
    pub fn all() -> impl Iterator<Item = Self> {
        TZ_VARIANTS.iter().filter_map(|tz| Self::iana(tz.name()))
    }

    /// The microseconds east of Greenwich that `+h`, `+hhmm`, `+hh:mm` or `+hh:mm:ss` stands for,
    /// or `None` for text of another shape.
    pub fn parse_offset(text: &str) -> Option<Result<i64>> {
        let digits = text.strip_prefix(['+', '-'])?.trim_ascii_start();
        let [hours, minutes, seconds] = if digits.len() > 2 && is_digits(digits) {
            let packed = unsigned(digits).ok()?;
            [packed / 100, packed % 100, 0]
        } else {
            offset_fields(digits)?
        };
        if hours > 15 || minutes > 59 || seconds > 59 {
            let message = format!("time zone displacement out of range: \"{text}\"");
            return Some(Err(SqlError::new(INVALID_TIME_ZONE_DISPLACEMENT, message)));
        }
        let micros = (hours * 3600 + minutes * 60 + seconds) * MICROS_PER_SECOND;
        Some(Ok(if text.starts_with('-') { -micros } else { micros }))
    }

    /// Microseconds east of Greenwich at an instant.
    #[inline]
    pub fn offset_at(self, instant: i64) -> i64 {
        let seconds = match self.0 {
            Rules::Utc => 0,
            Rules::Iana(tz) => iana_offset(tz, instant).fix().local_minus_utc(),
            Rules::Fixed { seconds_east, .. } => seconds_east,
        };
        i64::from(seconds) * MICROS_PER_SECOND
    }

    /// What the zone is called at an instant, such as `CEST`.
    pub fn abbreviation_at(self, instant: i64) -> String {
        match self.0 {
            Rules::Iana(tz) => iana_offset(tz, instant).to_string(),
            _ => split_posix(&self.to_string()).0.to_owned(),
        }
    }

    pub fn saves_daylight_at(self, instant: i64) -> bool {
        matches!(self.0, Rules::Iana(tz) if !iana_offset(tz, instant).dst_offset().is_zero())
    }

    /// What the zone's clocks show at an instant.
    #[inline]
    pub fn to_local(self, instant: i64) -> Result<i64> {
        check_timestamp(instant.saturating_add(self.offset_at(instant)))
    }

    /// When the zone's clocks show `local`. A time that they skip is read by the offset before
    /// the change, and one that they repeat by the offset after it.
    #[inline]
    pub fn to_instant(self, local: i64) -> Result<i64> {
        let after = self.offset_at(local.saturating_add(MICROS_PER_DAY));
        let instant = local.saturating_sub(after);
        if self.offset_at(instant) == after {
            return check_timestamp(instant);
        }
        let before = self.offset_at(local.saturating_sub(MICROS_PER_DAY));
        check_timestamp(local.saturating_sub(before))
    }

    /// Whether the offset is the same on every date.
    pub(super) fn is_fixed(self) -> bool {
        !matches!(self.0, Rules::Iana(_))
    }

    fn iana(name: &str) -> Option<Self> {
        let tz = Tz::from_str_insensitive(name).ok()?;
        Some(Self(if tz == Tz::UTC { Rules::Utc } else { Rules::Iana(tz) }))
    }

    fn posix(name: &str) -> Option<Self> {
        let (_, offset) = split_posix(name);
        let digits = offset.strip_prefix(['+', '-']).unwrap_or(offset);
        let [hours, minutes, seconds] = offset_fields(digits)?;
        if hours > MAX_OFFSET_HOURS || minutes > 59 || seconds > 59 {
            return None;
        }
        let seconds = hours * 3600 + minutes * 60 + seconds;
        Self::fixed(if offset.starts_with('-') { seconds } else { -seconds }, name)
    }

    fn hours_east(text: &str) -> Option<Self> {
        let hours: f64 = text.parse().ok()?;
        let seconds =
            (hours.abs() < (MAX_OFFSET_HOURS + 1) as f64).then_some(hours * 3600.0)? as i64;
        let offset = UtcOffset { micros: seconds * MICROS_PER_SECOND, minutes: false }.to_string();
        let opposite = if seconds < 0 { '+' } else { '-' };
        Self::fixed(seconds, &format!("<{offset}>{opposite}{}", &offset[1..]))
    }

    fn fixed(seconds_east: i64, text: &str) -> Option<Self> {
        let mut name = [0_u8; MAX_NAME_BYTES];
        name.get_mut(..text.len())?.copy_from_slice(text.as_bytes());
        name.make_ascii_uppercase();
        let seconds_east = i32::try_from(seconds_east).ok()?;
        text.is_ascii().then_some(Self(Rules::Fixed { seconds_east, name }))
    }
}

/// Splits `UTC+5` or `<+03>-3` into the abbreviation and the offset.
fn split_posix(name: &str) -> (&str, &str) {
    name.strip_prefix('<')
        .and_then(|rest| rest.split_once('>'))
        .unwrap_or_else(|| name.split_at(name.bytes().take_while(u8::is_ascii_alphabetic).count()))
}

/// Reads `h`, `h:m` or `h:m:s`.
fn offset_fields(text: &str) -> Option<[i64; 3]> {
    let mut fields = [0_i64; 3];
    for (index, field) in text.split(':').enumerate() {
        *fields.get_mut(index)? = unsigned(field).ok()?;
    }
    Some(fields)
}

fn iana_offset(tz: Tz, instant: i64) -> TzOffset {
    let (mut date, time) = split(instant);
    if date.year() > LAST_LISTED_YEAR {
        // The last rules go on for ever, so a listed year with the same calendar stands in.
        date = (LAST_LISTED_YEAR - 27..=LAST_LISTED_YEAR)
            .rev()
            .filter_map(|year| NaiveDate::from_yo_opt(year, date.ordinal()))
            .find(|twin| twin.weekday() == date.weekday() && twin.leap_year() == date.leap_year())
            .unwrap_or(date);
    }
    tz.offset_from_utc_datetime(&date.and_time(NaiveTime::MIN + TimeDelta::microseconds(time)))
}

/// A zone as `SET TIME ZONE` takes it: an IANA name, hours east, or a POSIX offset.
impl FromStr for Zone {
    type Err = SqlError;

    #[inline]
    fn from_str(text: &str) -> Result<Self> {
        // Functions read the session's zone from its name for every row.
        if text == "UTC" {
            return Ok(Self::default());
        }
        let zone = Self::iana(text).or_else(|| Self::hours_east(text));
        zone.or_else(|| Self::posix(text)).ok_or_else(|| {
            let message = format!("invalid value for parameter \"TimeZone\": \"{text}\"");
            SqlError::invalid_parameter(message)
                .with_hint("Use an IANA name, such as 'Europe/Paris'.")
        })
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Rules::Utc => f.write_str("UTC"),
            Rules::Iana(tz) => f.write_str(tz.name()),
            Rules::Fixed { name, .. } => {
                f.write_str(String::from_utf8_lossy(name).trim_end_matches('\0'))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zone_prints_as_postgres_shows_it_and_parses_back() {
        for (text, shown) in [
            ("utc", "UTC"),
            ("europe/paris", "Europe/Paris"),
            ("gmt-05:00", "GMT-05:00"),
            ("+05:30", "+05:30"),
            ("-5", "<-05>+05"),
            ("5.5", "<+05:30>-05:30"),
            ("0", "<+00>-00"),
        ] {
            let zone: Zone = text.parse().unwrap();
            assert_eq!(zone.to_string(), shown);
            assert_eq!(shown.parse::<Zone>().unwrap(), zone);
        }
    }
}
