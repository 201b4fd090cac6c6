//! Writes timestamps, dates and times by a pattern.

use std::iter::repeat_n;

use chrono::NaiveDate;

use super::field::{Field, NANOS_PER_SECOND};
use super::{Item, Pattern, zone};
use crate::time::{MICROS_PER_DAY, calendar_date, check_timestamp, split};
use crate::{Result, SqlError, Zone};

/// The parts that a value has.
#[derive(Default)]
struct Parts {
    date: Option<NaiveDate>,
    /// Since midnight.
    nanos: Option<i64>,
    instant: Option<(i64, Zone)>,
}

impl Pattern {
    /// An instant, in microseconds since 1970, as the zone's clocks show it.
    pub fn format(&self, instant: i64, zone: Zone) -> Result<String> {
        let (date, time) = split(zone.to_local(check_timestamp(instant)?)?);
        let instant = Some((instant, zone));
        self.write("timestamp", &Parts { date: Some(date), nanos: Some(time * 1000), instant })
    }

    pub fn format_date(&self, days: i32) -> Result<String> {
        self.write("date", &Parts { date: Some(calendar_date(days.into())), ..Parts::default() })
    }

    pub fn format_time(&self, micros: i64) -> Result<String> {
        let nanos = Some(micros.rem_euclid(MICROS_PER_DAY) * 1000);
        self.write("time", &Parts { nanos, ..Parts::default() })
    }

    fn write(&self, kind: &str, parts: &Parts) -> Result<String> {
        let mut out = String::with_capacity(self.text.len());
        parts.write(&self.items, &mut out).ok_or_else(|| {
            let message = format!("pattern \"{}\" has a field that a {kind} lacks", self.text);
            SqlError::invalid_parameter(message).with_hint("Cast the value to a timestamp.")
        })?;
        Ok(out)
    }
}

impl Parts {
    /// `None` if an item needs a part that is absent.
    fn write(&self, items: &[Item], out: &mut String) -> Option<()> {
        for item in items {
            match *item {
                Item::Literal(c) => out.push(c),
                Item::Number(field, digits) => {
                    let value = self.get(field)?;
                    if value < 0 {
                        out.push('-');
                    } else if digits.plus && value.checked_ilog10() >= Some(digits.min as u32) {
                        out.push('+');
                    }
                    write_padded(value.abs(), digits.min, out);
                }
                Item::ShortYear(field) => write_padded(self.get(field)?.abs() % 100, 2, out),
                Item::Name(field, style) => out.push_str(field.name(self.get(field)?, style)?),
                Item::Fraction(width) => {
                    let unit = NANOS_PER_SECOND / 10_i64.pow(width as u32);
                    write_padded(self.get(Field::Nano)? / unit, width, out);
                }
                Item::Offset { letters, zero_is_z } => match self.offset()? {
                    0 if zero_is_z => out.push('Z'),
                    offset => out.push_str(&zone::offset_text(offset, letters)),
                },
                Item::GmtOffset { full } => out.push_str(&zone::gmt_text(self.offset()?, full)),
                Item::ZoneId => out.push_str(&zone::id(self.instant?.1)),
                Item::ZoneName { full } => {
                    let (instant, at) = self.instant?;
                    out.push_str(&zone::name(at, instant, full));
                }
                Item::Optional(ref items) => {
                    let length = out.len();
                    if self.write(items, out).is_none() {
                        out.truncate(length);
                    }
                }
            }
        }
        Some(())
    }

    fn get(&self, field: Field) -> Option<i64> {
        self.date.and_then(|date| field.in_date(date)).or_else(|| field.in_time(self.nanos?))
    }

    fn offset(&self) -> Option<i64> {
        self.instant.map(|(instant, zone)| zone.offset_at(instant))
    }
}

fn write_padded(value: i64, width: usize, out: &mut String) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    out.extend(repeat_n('0', width.saturating_sub(digits.len())));
    out.push_str(digits);
}
