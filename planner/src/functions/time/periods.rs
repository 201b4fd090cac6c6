//! `OVERLAPS`, and the rounding of seconds that a cast such as `timestamp(0)` asks for.

use std::cmp::Ordering;

use weir_types::native::{self, Int4, Time, Timestamp, Timestamptz};
use weir_types::time::{round_micros, round_time, round_timestamp};
use weir_types::{Datum, Interval, Result, Type};

use crate::functions::registry::{Param, Registry};

type Span = native::Interval;

pub(super) fn register(registry: &mut Registry) {
    for ty in [Type::Time, Type::Timestamp, Type::Timestamptz] {
        let params = vec![Param::Is(ty); 4];
        registry
            .row("overlaps", &params, Type::Bool, |args| Ok(overlaps(args.values).into()))
            .takes_nulls();
    }
    registry.f2::<Timestamp, Int4, Timestamp>("round_seconds", round_timestamp);
    registry.f2::<Timestamptz, Int4, Timestamptz>("round_seconds", round_timestamp);
    registry.f2::<Time, Int4, Time>("round_seconds", round_time);
    registry.f2::<Span, Int4, Span>("round_seconds", round_interval);
}

/// A period's start and end. If one bound is NULL, the other is taken for the start.
fn period(bounds: &[Datum]) -> Option<(i64, Option<i64>)> {
    match (bounds[0].as_int(), bounds[1].as_int()) {
        (Some(a), Some(b)) => Some((a.min(b), Some(a.max(b)))),
        (a, b) => Some((a.or(b)?, None)),
    }
}

fn overlaps(bounds: &[Datum]) -> Option<bool> {
    let (a, b) = (period(&bounds[..2])?, period(&bounds[2..])?);
    let (earlier, later) = match a.0.cmp(&b.0) {
        Ordering::Less => (a, b),
        Ordering::Greater => (b, a),
        Ordering::Equal => return a.1.and(b.1).map(|_| true),
    };
    if later.0 < earlier.1? { Some(true) } else { later.1.map(|_| false) }
}

fn round_interval(interval: Interval, digits: i32) -> Result<Interval> {
    Interval::new(
        interval.months.into(),
        interval.days.into(),
        round_micros(interval.micros, digits),
    )
}
