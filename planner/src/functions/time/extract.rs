//! `extract`, which gives a numeric, and `date_part`, which gives the same field as a float.

use chrono::{Datelike, NaiveDate};
use weir_types::native::{self, Date, Float8, SessionZone, Text, Time, Timestamp, Timestamptz};
use weir_types::time::{
    Clock, JULIAN_EPOCH, MICROS_PER_DAY, MICROS_PER_MINUTE, MICROS_PER_SECOND, Unit, calendar_date,
    day_number, era_year, split,
};
use weir_types::{Interval, Numeric, Result, Zone};

use super::{TIMESTAMP, TIMESTAMPTZ, period, unknown_unit, unsupported_unit};
use crate::functions::registry::Registry;

type Span = native::Interval;
type Exact = native::Numeric;

/// An interval's year has 365.25 days.
const SECONDS_PER_YEAR: i32 = 31_557_600;
const SECONDS_PER_MONTH: i32 = 30 * SECONDS_PER_DAY;
const SECONDS_PER_DAY: i32 = 86_400;

pub(super) fn register(registry: &mut Registry) {
    registry.f2::<Text, Date, Exact>("extract", |name, date| of_date(name, date)?.exact());
    registry.f2::<Text, Time, Exact>("extract", |name, time| of_time(name, time)?.exact());
    registry.f2::<Text, Timestamp, Exact>("extract", |name, at| of_timestamp(name, at)?.exact());
    registry.f2::<Text, Span, Exact>("extract", |name, span| of_interval(name, span)?.exact());
    registry.f3::<SessionZone, Text, Timestamptz, Exact>("extract", |zone, name, at| {
        of_instant(zone, name, at)?.exact()
    });

    registry.f2::<Text, Date, Float8>("date_part", |name, date| {
        of_timestamp(name, i64::from(date) * MICROS_PER_DAY).map(Part::float)
    });
    registry
        .f2::<Text, Time, Float8>("date_part", |name, time| of_time(name, time).map(Part::float));
    registry.f2::<Text, Timestamp, Float8>("date_part", |name, at| {
        of_timestamp(name, at).map(Part::float)
    });
    registry.f2::<Text, Span, Float8>("date_part", |name, span| {
        of_interval(name, span).map(Part::float)
    });
    registry.f3::<SessionZone, Text, Timestamptz, Float8>("date_part", |zone, name, at| {
        of_instant(zone, name, at).map(Part::float)
    });
}

/// A field's value, before it is a numeric or a float. Fractional ones hold microseconds.
#[derive(Clone, Copy)]
enum Part {
    Whole(i64),
    Milliseconds(i64),
    Seconds(i64),
    Epoch(i64),
    IntervalEpoch(Interval),
    Julian { day: i64, time: i64 },
}

impl Part {
    fn exact(self) -> Result<Numeric> {
        match self {
            Part::Whole(value) => Ok(Numeric::from(value)),
            Part::Milliseconds(micros) => Numeric::new(micros.into(), 3),
            Part::Seconds(micros) | Part::Epoch(micros) => Numeric::new(micros.into(), 6),
            Part::IntervalEpoch(interval) => {
                let (months, days, micros) = interval.fields();
                let seconds = months / 12 * i128::from(SECONDS_PER_YEAR)
                    + months % 12 * i128::from(SECONDS_PER_MONTH)
                    + days * i128::from(SECONDS_PER_DAY);
                Numeric::new(seconds * i128::from(MICROS_PER_SECOND) + micros, 6)
            }
            Part::Julian { day, time } => Numeric::from(time)
                .checked_div(Numeric::from(MICROS_PER_DAY))?
                .checked_add(Numeric::from(day)),
        }
    }

    /// Terms are summed in PostgreSQL's order, which decides the last digit.
    fn float(self) -> f64 {
        let whole = |micros: i64| (micros / MICROS_PER_SECOND) as f64;
        let rest = |micros: i64| (micros % MICROS_PER_SECOND) as f64;
        match self {
            Part::Whole(value) => value as f64,
            Part::Milliseconds(micros) => whole(micros) * 1e3 + rest(micros) / 1e3,
            Part::Seconds(micros) => whole(micros) + rest(micros) / 1e6,
            Part::Epoch(micros) => micros as f64 / 1e6,
            Part::IntervalEpoch(Interval { months, days, micros }) => {
                micros as f64 / 1e6
                    + f64::from(SECONDS_PER_YEAR) * f64::from(months / 12)
                    + f64::from(SECONDS_PER_MONTH) * f64::from(months % 12)
                    + f64::from(SECONDS_PER_DAY) * f64::from(days)
            }
            Part::Julian { day, time } => {
                day as f64 + (whole(time) + rest(time) / 1e6) / f64::from(SECONDS_PER_DAY)
            }
        }
    }
}

/// Looks a field up, and has `pick` give its value if the type has it.
fn field(name: &str, ty: &str, pick: impl FnOnce(Unit) -> Option<Part>) -> Result<Part> {
    let unit = Unit::named(name).ok_or_else(|| unknown_unit(name, ty))?;
    pick(unit).ok_or_else(|| unsupported_unit(name, ty))
}

fn of_date(name: &str, days: i32) -> Result<Part> {
    let days = i64::from(days);
    field(name, "date", |unit| match unit {
        Unit::Epoch => Some(Part::Whole(days * i64::from(SECONDS_PER_DAY))),
        Unit::Julian => Some(Part::Whole(days + JULIAN_EPOCH)),
        _ => calendar_field(unit, calendar_date(days)),
    })
}

fn of_time(name: &str, time: i64) -> Result<Part> {
    field(name, "time without time zone", |unit| match unit {
        Unit::Epoch => Some(Part::Epoch(time)),
        _ => clock_field(unit, time),
    })
}

fn of_timestamp(name: &str, at: i64) -> Result<Part> {
    field(name, TIMESTAMP, |unit| local_field(unit, at))
}

fn of_instant(zone: Zone, name: &str, at: i64) -> Result<Part> {
    field(name, TIMESTAMPTZ, |unit| match unit {
        Unit::Epoch => Some(Part::Epoch(at)),
        Unit::Timezone => Some(Part::Whole(zone.offset_at(at) / MICROS_PER_SECOND)),
        Unit::TimezoneHour => clock_field(Unit::Hour, zone.offset_at(at)),
        Unit::TimezoneMinute => clock_field(Unit::Minute, zone.offset_at(at)),
        _ => local_field(unit, at + zone.offset_at(at)),
    })
}

fn of_interval(name: &str, interval: Interval) -> Result<Part> {
    let (years, months) = (interval.months / 12, interval.months % 12);
    field(name, "interval", |unit| {
        let value = match unit {
            Unit::Epoch => return Some(Part::IntervalEpoch(interval)),
            Unit::Day => interval.days,
            Unit::Month => months,
            Unit::Quarter => months / 3 + 1,
            Unit::Year => years,
            Unit::Decade => years / 10,
            Unit::Century => years / 100,
            Unit::Millennium => years / 1000,
            _ => return clock_field(unit, interval.micros),
        };
        Some(Part::Whole(value.into()))
    })
}

fn local_field(unit: Unit, local: i64) -> Option<Part> {
    let (date, time) = split(local);
    match unit {
        Unit::Epoch => Some(Part::Epoch(local)),
        Unit::Julian => Some(Part::Julian { day: day_number(date) + JULIAN_EPOCH, time }),
        _ => clock_field(unit, time).or_else(|| calendar_field(unit, date)),
    }
}

fn clock_field(unit: Unit, micros: i64) -> Option<Part> {
    Some(match unit {
        Unit::Microsecond => Part::Whole(micros % MICROS_PER_MINUTE),
        Unit::Millisecond => Part::Milliseconds(micros % MICROS_PER_MINUTE),
        Unit::Second => Part::Seconds(micros % MICROS_PER_MINUTE),
        Unit::Minute => Part::Whole(Clock::of(micros).minute),
        Unit::Hour => Part::Whole(Clock::of(micros).hour),
        _ => return None,
    })
}

fn calendar_field(unit: Unit, date: NaiveDate) -> Option<Part> {
    Some(Part::Whole(match unit {
        Unit::Day => i64::from(date.day()),
        Unit::Week => i64::from(date.iso_week().week()),
        Unit::Month => i64::from(date.month()),
        Unit::Quarter => i64::from(date.month0() / 3 + 1),
        Unit::Year => i64::from(era_year(date.year())),
        Unit::Decade => i64::from(date.year().div_euclid(10)),
        Unit::Century => i64::from(period(date.year(), 100)),
        Unit::Millennium => i64::from(period(date.year(), 1000)),
        Unit::DayOfWeek => i64::from(date.weekday().num_days_from_sunday()),
        Unit::IsoDayOfWeek => i64::from(date.weekday().number_from_monday()),
        Unit::DayOfYear => i64::from(date.ordinal()),
        Unit::IsoYear => i64::from(era_year(date.iso_week().year())),
        _ => return None,
    }))
}
