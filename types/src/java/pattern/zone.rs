//! Zones and offsets as Java spells them. Unlike in PostgreSQL, plus is always east of Greenwich.

use chrono_tz::Tz;

use crate::time::{Clock, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND};
use crate::{Result, SqlError, Zone};

const MAX_OFFSET: i64 = 18 * MICROS_PER_HOUR;

/// An abbreviation, its minutes east of Greenwich, its full name, and the region that either is
/// read as. Where an abbreviation has several meanings, the first is the one read.
const NAMES: &[(&str, i64, &str, &str)] = &[
    ("UTC", 0, "Coordinated Universal Time", "UTC"),
    ("GMT", 0, "Greenwich Mean Time", "GMT"),
    ("HST", -600, "Hawaii-Aleutian Standard Time", "Pacific/Honolulu"),
    ("AKST", -540, "Alaska Standard Time", "America/Anchorage"),
    ("AKDT", -480, "Alaska Daylight Time", "America/Anchorage"),
    ("PST", -480, "Pacific Standard Time", "America/Los_Angeles"),
    ("PDT", -420, "Pacific Daylight Time", "America/Los_Angeles"),
    ("MST", -420, "Mountain Standard Time", "America/Denver"),
    ("MDT", -360, "Mountain Daylight Time", "America/Denver"),
    ("CST", -360, "Central Standard Time", "America/Chicago"),
    ("CDT", -300, "Central Daylight Time", "America/Chicago"),
    ("EST", -300, "Eastern Standard Time", "America/New_York"),
    ("EDT", -240, "Eastern Daylight Time", "America/New_York"),
    ("AST", -240, "Atlantic Standard Time", "America/Halifax"),
    ("ADT", -180, "Atlantic Daylight Time", "America/Halifax"),
    ("BST", 60, "British Summer Time", "Europe/London"),
    ("WET", 0, "Western European Standard Time", "Europe/Lisbon"),
    ("WEST", 60, "Western European Summer Time", "Europe/Lisbon"),
    ("CET", 60, "Central European Standard Time", "Europe/Paris"),
    ("CEST", 120, "Central European Summer Time", "Europe/Paris"),
    ("EET", 120, "Eastern European Standard Time", "Europe/Bucharest"),
    ("EEST", 180, "Eastern European Summer Time", "Europe/Bucharest"),
    ("SAST", 120, "South Africa Standard Time", "Africa/Johannesburg"),
    ("MSK", 180, "Moscow Standard Time", "Europe/Moscow"),
    ("IST", 330, "India Standard Time", "Asia/Kolkata"),
    ("CST", 480, "China Standard Time", "Asia/Shanghai"),
    ("HKT", 480, "Hong Kong Standard Time", "Asia/Hong_Kong"),
    ("JST", 540, "Japan Standard Time", "Asia/Tokyo"),
    ("KST", 540, "Korean Standard Time", "Asia/Seoul"),
    ("AEST", 600, "Australian Eastern Standard Time", "Australia/Sydney"),
    ("AEDT", 660, "Australian Eastern Daylight Time", "Australia/Sydney"),
    ("NZST", 720, "New Zealand Standard Time", "Pacific/Auckland"),
    ("NZDT", 780, "New Zealand Daylight Time", "Pacific/Auckland"),
];

impl Zone {
    /// A zone as Java's `ZoneId.of` takes it: `Europe/Paris`, `Z`, `+02:00` or `GMT+2`.
    pub fn from_java_id(id: &str) -> Result<Self> {
        let (prefix, rest) = id.split_at(id.find(['+', '-']).unwrap_or(id.len()));
        let zone = match (prefix, rest) {
            ("Z", "") => fixed("", 0),
            ("UT", "") => fixed(prefix, 0),
            ("" | "UTC" | "UT" | "GMT", _) if !rest.is_empty() => {
                offset_of_id(rest).and_then(|offset| fixed(prefix, offset))
            }
            _ => id.parse::<Tz>().ok().and_then(|tz| tz.name().parse().ok()),
        };
        zone.ok_or_else(|| {
            SqlError::invalid_parameter(format!("time zone \"{id}\" not recognized"))
                .with_hint("Use an IANA name, such as 'Europe/Paris', or an offset: '+02:00'.")
        })
    }
}

/// Reads `+h`, or hours, minutes and seconds of two digits each, as many as there are.
fn offset_of_id(text: &str) -> Option<i64> {
    let (sign, digits) = text.split_at_checked(1)?;
    let parts = match digits.as_bytes() {
        hours @ [_] => vec![hours],
        bytes if digits.contains(':') => bytes.split(|&byte| byte == b':').collect(),
        bytes => bytes.chunks(2).collect(),
    };
    let width = digits.len().min(2);
    let mut fields = [0_i64; 3];
    for (index, part) in parts.iter().enumerate() {
        if part.len() != width || !part.iter().all(u8::is_ascii_digit) {
            return None;
        }
        *fields.get_mut(index)? = part.iter().fold(0, |n, digit| n * 10 + i64::from(digit - b'0'));
    }
    offset(if sign == "-" { -1 } else { 1 }, fields).filter(|_| width > 0)
}

/// In microseconds, if it is in range.
pub fn offset(sign: i64, [hours, minutes, seconds]: [i64; 3]) -> Option<i64> {
    let micros = (hours * 3600 + minutes * 60 + seconds) * MICROS_PER_SECOND;
    (minutes < 60 && seconds < 60 && micros <= MAX_OFFSET).then_some(sign * micros)
}

/// The zone of an offset. It is made from its POSIX spelling, with its id as the abbreviation.
pub fn fixed(prefix: &str, offset: i64) -> Option<Zone> {
    let suffix = match (prefix, offset) {
        ("", 0) => "Z".to_owned(),
        (_, 0) => String::new(),
        _ => offset_text(offset, 5),
    };
    format!("<{prefix}{suffix}>{}", offset_text(-offset, 5)).parse().ok()
}

/// An IANA zone, by its name in any case.
pub fn region(id: &str) -> Option<Zone> {
    Tz::from_str_insensitive(id).ok()?.name().parse().ok()
}

pub fn regions_by_name(full: bool) -> impl Iterator<Item = (&'static str, &'static str)> {
    NAMES.iter().map(move |&(short, _, long, id)| (if full { long } else { short }, id))
}

pub fn id(zone: Zone) -> String {
    let name = zone.to_string();
    if name.starts_with('<') { zone.abbreviation_at(0) } else { name }
}

/// What a zone is called at an instant. A region with no known name goes by its offset.
pub fn name(zone: Zone, instant: i64, full: bool) -> String {
    let (short, offset) = (zone.abbreviation_at(instant), zone.offset_at(instant));
    let known = NAMES.iter().find(|name| name.0 == short && name.1 * MICROS_PER_MINUTE == offset);
    match known {
        Some(name) if full => name.2.to_owned(),
        _ if short == id(zone) || !(full || short.starts_with(['+', '-'])) => short,
        _ => gmt_text(offset, true),
    }
}

/// What stands between the fields of an offset, in a pattern that has this many letters for it.
pub fn separator(letters: usize) -> &'static str {
    if matches!(letters, 3 | 5) { ":" } else { "" }
}

pub fn offset_text(offset: i64, letters: usize) -> String {
    let Clock { hour, minute, second, .. } = Clock::of(offset.abs());
    let (sign, between) = (if offset < 0 { '-' } else { '+' }, separator(letters));
    match letters {
        1 if minute == 0 => format!("{sign}{hour:02}"),
        4.. if second != 0 => format!("{sign}{hour:02}{between}{minute:02}{between}{second:02}"),
        _ => format!("{sign}{hour:02}{between}{minute:02}"),
    }
}

pub fn gmt_text(offset: i64, full: bool) -> String {
    let text = offset_text(offset, 5);
    let (sign, digits) = text.split_at(1);
    match offset {
        0 => "GMT".to_owned(),
        _ if full => format!("GMT{text}"),
        _ => format!(
            "GMT{sign}{}",
            digits.strip_prefix('0').unwrap_or(digits).trim_end_matches(":00")
        ),
    }
}
