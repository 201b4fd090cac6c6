//! The operators, `age`, `justify_*` and `generate_series`.

use chrono::{Datelike, Months};
use weir_types::native::{self, Date, Float8, Int4, SessionZone, Time, Timestamp, Timestamptz};
use weir_types::time::{
    MICROS_PER_DAY, check_date, check_timestamp, join, split, timestamp_out_of_range,
};
use weir_types::{Datum, Interval, Result, SqlError, Type, Zone};

use crate::functions::registry::{Args, Param, Registry, RowIter};

type Span = native::Interval;

const DAY: i128 = MICROS_PER_DAY as i128;

pub(super) fn register(registry: &mut Registry) {
    register_dates(registry);
    register_timestamps(registry);
    register_intervals(registry);
}

fn register_dates(registry: &mut Registry) {
    let later = |date: i32, days: i32| check_date(i64::from(date) + i64::from(days));
    registry.f2::<Date, Int4, Date>("+", later);
    registry.f2::<Int4, Date, Date>("+", later);
    registry
        .f2::<Date, Int4, Date>("-", |date, days| check_date(i64::from(date) - i64::from(days)));
    registry.f2::<Date, Date, Int4>("-", |a, b| Ok(a - b));
    registry.f2::<Date, Time, Timestamp>("+", |date, time| check_timestamp(midnight(date) + time));
    registry.f2::<Time, Date, Timestamp>("+", |time, date| check_timestamp(midnight(date) + time));
    registry.f2::<Date, Span, Timestamp>("+", |date, by| add(midnight(date), by));
    registry.f2::<Span, Date, Timestamp>("+", |by, date| add(midnight(date), by));
    registry.f2::<Date, Span, Timestamp>("-", |date, by| add(midnight(date), by.checked_neg()?));

    registry.f2::<Time, Span, Time>("+", |time, by| Ok(wrap(time + by.micros % MICROS_PER_DAY)));
    registry.f2::<Span, Time, Time>("+", |by, time| Ok(wrap(time + by.micros % MICROS_PER_DAY)));
    registry.f2::<Time, Span, Time>("-", |time, by| Ok(wrap(time - by.micros % MICROS_PER_DAY)));
    registry.f2::<Time, Time, Span>("-", |a, b| Ok(Interval { months: 0, days: 0, micros: a - b }));
}

fn register_timestamps(registry: &mut Registry) {
    registry.f2::<Timestamp, Span, Timestamp>("+", add);
    registry.f2::<Span, Timestamp, Timestamp>("+", |by, at| add(at, by));
    registry.f2::<Timestamp, Span, Timestamp>("-", |at, by| add(at, by.checked_neg()?));
    registry.f2::<Timestamp, Timestamp, Span>("-", difference);
    registry.f2::<Timestamp, Timestamp, Span>("age", |a, b| age(Zone::default(), a, b));

    registry.f3::<SessionZone, Timestamptz, Span, Timestamptz>("+", add_in);
    registry.f3::<SessionZone, Span, Timestamptz, Timestamptz>("+", |zone, by, at| {
        add_in(zone, at, by)
    });
    registry.f3::<SessionZone, Timestamptz, Span, Timestamptz>("-", |zone, at, by| {
        add_in(zone, at, by.checked_neg()?)
    });
    registry.f2::<Timestamptz, Timestamptz, Span>("-", difference);
    registry.f3::<SessionZone, Timestamptz, Timestamptz, Span>("age", age);

    for (zone, ty) in [(None, Type::Timestamp), (Some(Param::Zone), Type::Timestamptz)] {
        let bound = Param::Is(ty);
        let params = [bound.clone(), bound.clone(), Param::Is(Type::Interval)];
        let params: Vec<Param> = zone.into_iter().chain(params).collect();
        registry.set("generate_series", &params, &[("generate_series", bound)], series);
    }
}

fn register_intervals(registry: &mut Registry) {
    registry.f1::<Span, Span>("-", Interval::checked_neg);
    registry.f2::<Span, Span, Span>("+", Interval::checked_add);
    registry.f2::<Span, Span, Span>("-", Interval::checked_sub);
    registry.f2::<Span, Float8, Span>("*", Interval::scale);
    registry.f2::<Float8, Span, Span>("*", |factor, interval| Interval::scale(interval, factor));
    registry.f2::<Span, Float8, Span>("/", Interval::divide);
    registry.f1::<Span, Span>("justify_hours", |interval| {
        let (months, days, micros) = interval.fields();
        let total = days * DAY + micros;
        Interval::new(months, total / DAY, total % DAY)
    });
    registry.f1::<Span, Span>("justify_days", |interval| {
        let (months, days, micros) = interval.fields();
        let total = months * 30 + days;
        Interval::new(total / 30, total % 30, micros)
    });
    registry.f1::<Span, Span>("justify_interval", |interval| {
        let span = interval.span();
        Interval::new(span / DAY / 30, span / DAY % 30, span % DAY)
    });
}

fn midnight(date: i32) -> i64 {
    i64::from(date) * MICROS_PER_DAY
}

fn wrap(time: i64) -> i64 {
    time.rem_euclid(MICROS_PER_DAY)
}

fn add(at: i64, by: Interval) -> Result<i64> {
    add_in(Zone::default(), at, by)
}

/// Months and then days move the zone's wall clock; the microseconds are elapsed time.
fn add_in(zone: Zone, mut at: i64, by: Interval) -> Result<i64> {
    if by.months != 0 {
        let (date, time) = split(zone.to_local(at)?);
        let months = Months::new(by.months.unsigned_abs());
        let date = if by.months > 0 {
            date.checked_add_months(months)
        } else {
            date.checked_sub_months(months)
        };
        at = zone.to_instant(join(date.ok_or_else(timestamp_out_of_range)?, time)?)?;
    }
    if by.days != 0 {
        let days = i64::from(by.days).saturating_mul(MICROS_PER_DAY);
        at = zone.to_instant(zone.to_local(at)?.saturating_add(days))?;
    }
    check_timestamp(at.saturating_add(by.micros))
}

fn difference(a: i64, b: i64) -> Result<Interval> {
    let micros = a - b;
    Ok(Interval {
        months: 0,
        days: (micros / MICROS_PER_DAY) as i32,
        micros: micros % MICROS_PER_DAY,
    })
}

/// Subtracts wall clocks field by field. A borrowed month is as long as the earlier date's.
fn age(zone: Zone, a: i64, b: i64) -> Result<Interval> {
    if a < b {
        return age(zone, b, a)?.checked_neg();
    }
    let (late, late_time) = split(zone.to_local(a)?);
    let (early, early_time) = split(zone.to_local(b)?);
    let mut months = (late.year() - early.year()) * 12 + late.month() as i32 - early.month() as i32;
    let mut days = late.day() as i32 - early.day() as i32 - i32::from(late_time < early_time);
    if days < 0 {
        days += i32::from(early.num_days_in_month());
        months -= 1;
    }
    Ok(Interval { months, days, micros: wrap(late_time - early_time) })
}

/// Each value is a step from the one before, so a series from January 31 stays on the 28th or 29th.
fn series(args: &Args) -> Result<RowIter> {
    let &[Datum::Int8(start), Datum::Int8(stop), Datum::Interval(step)] = args.values else {
        return Err(SqlError::internal("generate_series takes two timestamps and an interval"));
    };
    if step.span() == 0 {
        return Err(SqlError::invalid_parameter("step size cannot equal zero"));
    }
    let (zone, rising) = (args.zone, step.span() > 0);
    let values = std::iter::successors(Some(Ok(start)), move |last: &Result<i64>| {
        last.as_ref().ok().map(|&at| add_in(zone, at, step))
    });
    let within = values.take_while(move |value| match value {
        Ok(at) if rising => *at <= stop,
        Ok(at) => *at >= stop,
        Err(_) => true,
    });
    Ok(Box::new(within.map(|value| value.map(|at| vec![Datum::Int8(at)]))))
}
