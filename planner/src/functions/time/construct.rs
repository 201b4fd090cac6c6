//! Values from their fields, from Unix time, from the clock, and from another zone's clock.

use chrono::{NaiveDate, Utc};
use weir_types::native::{
    self, Bool, Date, Float8, Int4, Int8, Text, Time, Timestamp, Timestamptz,
};
use weir_types::time::{Clock, MICROS_PER_SECOND, check_date, check_timestamp, day_number, join};
use weir_types::{Datum, Interval, Result, SqlError, SqlState, Type, Zone};

use super::overflow;
use crate::functions::registry::{Args, Param, Registry};

type Span = native::Interval;

/// The Unix time of 2000-01-01.
const MILLENNIUM_SECONDS: i64 = 946_684_800;

pub(super) fn register(registry: &mut Registry) {
    registry.f3::<Int4, Int4, Int4, Date>("make_date", |year, month, day| {
        check_date(day_number(date(year, month, day)?))
    });
    registry.f3::<Int4, Int4, Float8, Time>("make_time", time);
    let mut fields = vec![Param::Is(Type::Int4); 5];
    fields.push(Param::Is(Type::Float8));
    registry.row("make_timestamp", &fields, Type::Timestamp, |args| local(args).map(Datum::Int8));
    let zoned: Vec<Param> = std::iter::once(Param::Zone).chain(fields.clone()).collect();
    registry.row("make_timestamptz", &zoned, Type::Timestamptz, instant);
    fields.push(Param::Is(Type::Text));
    registry.row("make_timestamptz", &fields, Type::Timestamptz, instant);
    registry.f1::<Float8, Timestamptz>("to_timestamp", from_unix_time);
    registry.f1::<Int8, Timestamp>("timestamp_of_millis", |millis| {
        check_timestamp(i64::saturating_mul(millis, 1000))
    });
    let mut fields = vec![Param::Is(Type::Int4); 6];
    fields.push(Param::Is(Type::Float8));
    for count in 0..=fields.len() {
        registry.row("make_interval", &fields[..count], Type::Interval, interval);
    }
    for name in ["clock_timestamp", "statement_timestamp"] {
        registry
            .row(name, &[], Type::Timestamptz, |_| Ok(Datum::Int8(Utc::now().timestamp_micros())))
            .volatile();
    }

    registry
        .f2::<Text, Timestamptz, Timestamp>("timezone", |zone, at| Zone::named(zone)?.to_local(at));
    registry.f2::<Text, Timestamp, Timestamptz>("timezone", |zone, at| {
        Zone::named(zone)?.to_instant(at)
    });
    registry.f2::<Span, Timestamptz, Timestamp>("timezone", |zone, at| {
        check_timestamp(offset(zone)?.saturating_add(at))
    });
    registry.f2::<Span, Timestamp, Timestamptz>("timezone", |zone, at| {
        check_timestamp(i64::saturating_sub(at, offset(zone)?))
    });

    registry.f1::<Date, Bool>("isfinite", |_| Ok(true));
    registry.f1::<Timestamp, Bool>("isfinite", |_| Ok(true));
    registry.f1::<Timestamptz, Bool>("isfinite", |_| Ok(true));
    registry.f1::<Span, Bool>("isfinite", |_| Ok(true));
}

/// A negative year is BC.
fn date(year: i32, month: i32, day: i32) -> Result<NaiveDate> {
    let astronomical = if year < 0 { year + 1 } else { year };
    NaiveDate::from_ymd_opt(astronomical, month.cast_unsigned(), day.cast_unsigned())
        .filter(|_| year != 0)
        .ok_or_else(|| {
            overflow(format!("date field value out of range: {year}-{month:02}-{day:02}"))
        })
}

fn time(hour: i32, minute: i32, seconds: f64) -> Result<i64> {
    let micros = (seconds * 1e6).round_ties_even();
    let (second, micro) = (micros as i64 / MICROS_PER_SECOND, micros as i64 % MICROS_PER_SECOND);
    Clock { hour: hour.into(), minute: minute.into(), second, micro }
        .time_of_day()
        .filter(|_| (0.0..=60e6).contains(&micros))
        .ok_or_else(|| {
            overflow(format!("time field value out of range: {hour}:{minute:02}:{seconds:02}"))
        })
}

fn local(args: &Args) -> Result<i64> {
    let &[
        Datum::Int4(year),
        Datum::Int4(month),
        Datum::Int4(day),
        Datum::Int4(hour),
        Datum::Int4(minute),
        Datum::Float8(seconds),
        ..,
    ] = args.values
    else {
        return Err(SqlError::internal("a timestamp is made of five integers and a float"));
    };
    join(date(year, month, day)?, time(hour, minute, seconds)?)
}

/// Unlike in `AT TIME ZONE`, a bare offset here is positive to the east.
fn instant(args: &Args) -> Result<Datum> {
    let local = local(args)?;
    let Some(name) = args.values.get(6).and_then(Datum::as_text) else {
        return args.zone.to_instant(local).map(Datum::Int8);
    };
    let instant = match Zone::parse_offset(name) {
        Some(Ok(offset)) => check_timestamp(local - offset),
        Some(Err(_)) => {
            Err(SqlError::invalid_parameter(format!("numeric time zone \"{name}\" out of range")))
        }
        None if name.starts_with(|c: char| c.is_ascii_digit()) => {
            let message = format!("invalid input syntax for type numeric time zone: \"{name}\"");
            Err(SqlError::invalid_parameter(message)
                .with_hint("Numeric time zones must have \"-\" or \"+\" as first character."))
        }
        None => Zone::named(name)?.to_instant(local),
    };
    instant.map(Datum::Int8)
}

fn interval(args: &Args) -> Result<Datum> {
    let [years, months, weeks, days, hours, minutes] = [0_usize, 1, 2, 3, 4, 5]
        .map(|at| i128::from(args.values.get(at).and_then(Datum::as_int).unwrap_or(0)));
    let seconds = args.values.get(6).and_then(Datum::as_float).unwrap_or(0.0);
    if !seconds.is_finite() {
        return Err(overflow("interval out of range"));
    }
    let whole = (hours * 60 + minutes) * 60 * i128::from(MICROS_PER_SECOND);
    let micros = whole.saturating_add((seconds * 1e6).round_ties_even() as i128);
    Interval::new(years * 12 + months, weeks * 7 + days, micros).map(Datum::Interval)
}

fn from_unix_time(seconds: f64) -> Result<i64> {
    if seconds.is_nan() {
        return Err(overflow("timestamp cannot be NaN"));
    }
    if seconds.is_infinite() {
        return Err(SqlError::new(
            SqlState::FEATURE_NOT_SUPPORTED,
            "timestamps cannot be infinite",
        )
        .with_hint("Use NULL, or a distant date such as '9999-12-31'."));
    }
    // PostgreSQL counts from 2000, and where the count starts decides how the float rounds.
    let micros = ((seconds - MILLENNIUM_SECONDS as f64) * 1e6).round_ties_even() as i64;
    check_timestamp(micros.saturating_add(MILLENNIUM_SECONDS * MICROS_PER_SECOND))
        .map_err(|_| overflow(format!("timestamp out of range: \"{seconds:e}\"")))
}

/// An interval as a zone's offset, in whole seconds.
fn offset(zone: Interval) -> Result<i64> {
    if zone.months != 0 || zone.days != 0 {
        let message = format!("interval time zone \"{zone}\" must not include months or days");
        return Err(SqlError::invalid_parameter(message));
    }
    Ok(zone.micros - zone.micros % MICROS_PER_SECOND)
}
