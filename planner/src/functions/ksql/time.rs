//! ksqlDB's functions of dates, times and timestamps.

use std::rc::Rc;

use chrono::Utc;
use weir_types::java::Pattern;
use weir_types::native::{Date, Int4, Int8, Text, Time, Timestamp};
use weir_types::time::{
    MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, check_date,
    check_timestamp,
};
use weir_types::{Datum, Result, SqlError, SqlState, Type, Zone};

use crate::functions::recent::Recent;
use crate::functions::registry::Registry;

pub(super) const ISO_TIMESTAMP: &str = "yyyy-MM-dd'T'HH:mm:ss.SSS";

const MICROS_PER_MILLI: i64 = 1000;

pub fn register(registry: &mut Registry) {
    register_counts(registry);
    register_arithmetic(registry);
    register_formatting(registry);
    register_parsing(registry);
}

fn register_counts(registry: &mut Registry) {
    registry
        .row("ksql.unix_date", &[], Type::Int4, |_| {
            check_date(Utc::now().timestamp_micros() / MICROS_PER_DAY).map(Datum::Int4)
        })
        .volatile();
    registry
        .row("ksql.unix_timestamp", &[], Type::Int8, |_| Ok(Utc::now().timestamp_millis().into()))
        .volatile();
    registry.f1::<Date, Int4>("ksql.unix_date", Ok);
    registry.f1::<Timestamp, Int8>("ksql.unix_timestamp", |at| Ok(to_millis(at)));
    registry.f1::<Int4, Date>("ksql.from_days", |days| check_date(days.into()));
    registry.f1::<Int8, Timestamp>("ksql.from_unixtime", from_millis);
}

fn register_arithmetic(registry: &mut Registry) {
    for (sign, [of_date, of_time, of_timestamp]) in [
        (1, ["ksql.dateadd", "ksql.timeadd", "ksql.timestampadd"]),
        (-1, ["ksql.datesub", "ksql.timesub", "ksql.timestampsub"]),
    ] {
        registry.f3::<Text, Int4, Date, Date>(of_date, move |unit, count, days| {
            // Part of a day is dropped towards 1970, not towards the past.
            let day = MICROS_PER_DAY / MICROS_PER_MILLI;
            check_date((i64::from(days) * day + duration(sign, count, unit)?) / day)
        });
        registry.f3::<Text, Int4, Time, Time>(of_time, move |unit, count, time| {
            let millis = duration(sign, count, unit)? % (MICROS_PER_DAY / MICROS_PER_MILLI);
            Ok((time + millis * MICROS_PER_MILLI).rem_euclid(MICROS_PER_DAY))
        });
        registry.f3::<Text, Int4, Timestamp, Timestamp>(of_timestamp, move |unit, count, at| {
            let micros = duration(sign, count, unit)?.saturating_mul(MICROS_PER_MILLI);
            check_timestamp(at.saturating_add(micros))
        });
    }
    // Both offsets are those of the timestamp read as UTC.
    registry.f3::<Timestamp, Text, Text, Timestamp>("ksql.convert_tz", |at, from, to| {
        let (from, to) = (Zone::from_java_id(from)?, Zone::from_java_id(to)?);
        check_timestamp(at + to.offset_at(at) - from.offset_at(at))
    });
}

fn register_formatting(registry: &mut Registry) {
    registry.f2::<Date, Text, Text>("ksql.format_date", |days, pattern| {
        compile(pattern)?.format_date(days)
    });
    registry.f2::<Int4, Text, Text>("ksql.datetostring", |days, pattern| {
        compile(pattern)?.format_date(check_date(days.into())?)
    });
    registry.f2::<Time, Text, Text>("ksql.format_time", |time, pattern| {
        compile(pattern)?.format_time(time)
    });
    registry.f2::<Timestamp, Text, Text>("ksql.format_timestamp", |at, pattern| {
        compile(pattern)?.format(at, Zone::from_java_id("GMT")?)
    });
    registry.f3::<Timestamp, Text, Text, Text>("ksql.format_timestamp", |at, pattern, zone| {
        compile(pattern)?.format(at, Zone::from_java_id(zone)?)
    });
    registry.f2::<Int8, Text, Text>("ksql.timestamptostring", |millis, pattern| {
        compile(pattern)?.format(from_millis(millis)?, Zone::default())
    });
    registry.f3::<Int8, Text, Text, Text>("ksql.timestamptostring", |millis, pattern, zone| {
        compile(pattern)?.format(from_millis(millis)?, Zone::from_java_id(zone)?)
    });
}

fn register_parsing(registry: &mut Registry) {
    registry.f2::<Text, Text, Date>("ksql.parse_date", |text, pattern| {
        let at = compile(pattern)?.parse_leniently(text)?;
        if at % MICROS_PER_DAY != 0 {
            let message = format!("date \"{text}\" has a time of day");
            return Err(SqlError::new(SqlState::INVALID_DATETIME_FORMAT, message)
                .with_hint("Read it with PARSE_TIMESTAMP."));
        }
        check_date(at / MICROS_PER_DAY)
    });
    registry.f2::<Text, Text, Int4>("ksql.stringtodate", |text, pattern| {
        compile(pattern)?.parse_date(text)
    });
    registry.f2::<Text, Text, Time>("ksql.parse_time", |text, pattern| {
        from_millis(to_millis(compile(pattern)?.parse_time(text)?))
    });
    registry.f2::<Text, Text, Timestamp>("ksql.parse_timestamp", |text, pattern| {
        from_millis(parse_millis(text, pattern, Zone::default())?)
    });
    registry.f3::<Text, Text, Text, Timestamp>("ksql.parse_timestamp", |text, pattern, zone| {
        from_millis(parse_millis(text, pattern, Zone::from_java_id(zone)?)?)
    });
    registry.f2::<Text, Text, Int8>("ksql.stringtotimestamp", |text, pattern| {
        parse_millis(text, pattern, Zone::default())
    });
    registry.f3::<Text, Text, Text, Int8>("ksql.stringtotimestamp", |text, pattern, zone| {
        parse_millis(text, pattern, Zone::from_java_id(zone)?)
    });
    registry.f1::<Text, Timestamp>("ksql.moment", moment);
}

thread_local! {
    static CACHE: Recent<String, Pattern> = const { Recent::new() };
}

pub(super) fn compile(pattern: &str) -> Result<Rc<Pattern>> {
    let make = || Ok((pattern.to_owned(), Pattern::new(pattern)?));
    CACHE.with(|cache| cache.find_or_make(|key| key == pattern, make))
}

fn to_millis(micros: i64) -> i64 {
    micros.div_euclid(MICROS_PER_MILLI)
}

fn from_millis(millis: i64) -> Result<i64> {
    check_timestamp(millis.saturating_mul(MICROS_PER_MILLI))
}

fn parse_millis(text: &str, pattern: &str, zone: Zone) -> Result<i64> {
    compile(pattern)?.parse(text, zone).map(to_millis)
}

/// In milliseconds, of which any count of days fits.
fn duration(sign: i64, count: i32, unit: &str) -> Result<i64> {
    let units = [
        ("millisecond", MICROS_PER_MILLI),
        ("second", MICROS_PER_SECOND),
        ("minute", MICROS_PER_MINUTE),
        ("hour", MICROS_PER_HOUR),
        ("day", MICROS_PER_DAY),
    ];
    let singular = unit.strip_suffix(['s', 'S']).unwrap_or(unit);
    let Some((_, micros)) = units.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(singular))
    else {
        return Err(SqlError::invalid_parameter(format!("time unit \"{unit}\" not recognized"))
            .with_hint("Use MILLISECONDS, SECONDS, MINUTES, HOURS or DAYS."));
    };
    Ok(sign * i64::from(count) * to_millis(micros))
}

/// Reads an ISO 8601 timestamp that may stop short, as `2020-05` and `2020-05-26T10+0200` do.
pub(super) fn moment(text: &str) -> Result<i64> {
    let (whole, offset) = match text.split_once('T') {
        Some((date, rest)) => {
            let (time, offset) = rest.split_at(rest.find(['+', '-']).unwrap_or(rest.len()));
            let time = time.trim_end_matches('Z');
            let missing = "00:00:00.000".get(time.len()..).unwrap_or_default();
            (format!("{date}T{time}{missing}"), offset)
        }
        None => {
            let missing = "-01".repeat(2_usize.saturating_sub(text.matches('-').count()));
            (format!("{text}{missing}T00:00:00.000"), "")
        }
    };
    let zone = if offset.is_empty() { Zone::default() } else { Zone::from_java_id(offset)? };
    compile(ISO_TIMESTAMP)?.parse(&whole, zone).map_err(|_| {
        let message = format!("invalid input syntax for type timestamp: \"{text}\"");
        SqlError::new(SqlState::INVALID_DATETIME_FORMAT, message)
            .with_hint("Write the start of '2020-05-26T23:59:58.000', and any offset as +0200.")
    })
}
