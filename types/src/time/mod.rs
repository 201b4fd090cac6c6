//! Dates, times, timestamps, intervals and time zones.
//!
//! A date counts days from 1970-01-01, and a timestamp microseconds from its midnight, on the
//! proleptic Gregorian calendar. Every stored value is within [`check_date`]'s or
//! [`check_timestamp`]'s range, which leaves room to subtract two values or to add a zone's offset
//! without overflow. There are no infinities.

mod calendar;
mod clock;
pub mod foreign;
mod input;
mod interval;
mod interval_input;
mod output;
mod rounding;
mod token;
mod unit;
mod zone;

pub use calendar::{
    JULIAN_EPOCH, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND,
    MONTH_NAMES, WEEKDAY_NAMES, calendar_date, check_date, check_timestamp, day_number, era_year,
    join, split, timestamp_out_of_range,
};
pub use clock::Clock;
pub use input::{parse_date, parse_time, parse_timestamp, parse_timestamptz};
pub use interval::Interval;
pub use output::{write_date, write_iso_timestamp, write_time, write_timestamp, write_timestamptz};
pub use rounding::{round_micros, round_time, round_timestamp};
pub use unit::Unit;
pub use zone::Zone;
