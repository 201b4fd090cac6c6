//! The well-known messages that stand for one SQL value.

use chrono::{Datelike, NaiveDate};
use prost_reflect::MessageDescriptor;
use weir_types::json::{self, Node};
use weir_types::time::{self, Clock, MICROS_PER_DAY, MICROS_PER_SECOND};
use weir_types::{Datum, Interval, Numeric, Result, SqlError, SqlState, Type, Zone};

use super::{invalid, not_of_shape, out_of_range};
use crate::schema::shortest;

const NANOS_PER_SECOND: i32 = 1_000_000_000;
/// The years 1 to 9999, which are all that other readers of a Timestamp take.
const TIMESTAMP_SECONDS: std::ops::Range<i64> = -62_135_596_800..253_402_300_800;
/// 10,000 years, and likewise.
const MAX_DURATION_SECONDS: i128 = 315_576_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Known {
    Timestamp,
    Duration,
    Date,
    TimeOfDay,
    Decimal,
    /// A scalar that can be absent.
    Wrapper,
    /// A JSON object.
    Struct,
    /// A JSON array.
    List,
    /// Any JSON value.
    Value,
}

impl Known {
    /// It goes by the built-in file, since any other could give the same name other fields.
    pub fn of(message: &MessageDescriptor) -> Option<Self> {
        Some(match (message.parent_file().name(), message.name()) {
            ("google/protobuf/timestamp.proto", _) => Known::Timestamp,
            ("google/protobuf/duration.proto", _) => Known::Duration,
            ("google/type/date.proto", _) => Known::Date,
            ("google/type/timeofday.proto", _) => Known::TimeOfDay,
            ("confluent/type/decimal.proto", _) => Known::Decimal,
            ("google/protobuf/wrappers.proto", _) => Known::Wrapper,
            ("google/protobuf/struct.proto", "Struct") => Known::Struct,
            ("google/protobuf/struct.proto", "ListValue") => Known::List,
            ("google/protobuf/struct.proto", "Value") => Known::Value,
            _ => return None,
        })
    }

    pub fn is_json(self) -> bool {
        matches!(self, Known::Struct | Known::List | Known::Value)
    }

    /// The value that a message's fields, of the struct `row`, stand for. JSON isn't normalized.
    pub fn value(self, mut fields: Vec<Datum>, row: &Type) -> Result<Datum> {
        use Datum::{Bytes, Int4, Int8};
        match (self, fields.as_slice()) {
            (Known::Wrapper, [_]) => Ok(fields.swap_remove(0)),
            (Known::Timestamp, &[Int8(seconds), Int4(nanos)]) => {
                let micros = seconds.saturating_mul(MICROS_PER_SECOND);
                time::check_timestamp(micros.saturating_add(fraction(nanos)?)).map(Int8)
            }
            (Known::Duration, &[Int8(seconds), Int4(nanos)]) => {
                let part = fraction(nanos.saturating_abs())? * i64::from(nanos.signum());
                let whole = i128::from(seconds) * i128::from(MICROS_PER_SECOND);
                Interval::new(0, 0, whole + i128::from(part)).map(Datum::Interval)
            }
            (Known::Date, [Int4(0), Int4(0), Int4(0)]) => Ok(Datum::Null),
            (Known::Date, &[Int4(year), Int4(month), Int4(day)]) => {
                match NaiveDate::from_ymd_opt(year, month as u32, day as u32) {
                    // Year 0 stands for a day of any year.
                    Some(date) if year > 0 => time::check_date(time::day_number(date)).map(Int4),
                    _ => Err(overflow(format!("{year:04}-{month:02}-{day:02} is not a date"))),
                }
            }
            (Known::TimeOfDay, &[Int4(hours), Int4(minutes), Int4(seconds), Int4(nanos)]) => {
                let whole = (i64::from(hours) * 60 + i64::from(minutes)) * 60 + i64::from(seconds);
                let micros = whole.saturating_mul(MICROS_PER_SECOND);
                match (hours, minutes, seconds, micros.saturating_add(fraction(nanos)?)) {
                    (0..=24, 0..=59, 0..=60, micros @ ..=MICROS_PER_DAY) => Ok(Int8(micros)),
                    _ => {
                        Err(overflow(format!("{hours:02}:{minutes:02}:{seconds:02} is not a time")))
                    }
                }
            }
            (Known::Decimal, [Bytes(unscaled), _, Int4(scale)]) => {
                let number = decimal(unscaled, *scale).map(Datum::Numeric);
                number.ok_or_else(|| out_of_range("a decimal has more digits than numeric holds"))
            }
            (Known::Struct | Known::List | Known::Value, _) => {
                let Type::Struct(types) = row else { return Err(not_of_shape()) };
                let mut members = fields.iter().zip(types.iter());
                let mut out = String::new();
                match members.find(|(value, field)| !value.is_null() && field.name != "null_value")
                {
                    Some((value, field)) => {
                        json::write(value, &field.ty, Zone::default(), &mut out)
                    }
                    None => out.push_str("null"),
                }
                Ok(Datum::Text(out))
            }
            _ => Err(not_of_shape()),
        }
    }

    /// The fields of the message that stands for a value.
    pub fn fields(self, value: &Datum) -> Result<Vec<Datum>> {
        let nanos = |micros: i64| Datum::Int8(micros * 1000);
        Ok(match (self, value) {
            (Known::Wrapper, _) => vec![value.clone()],
            (Known::Timestamp, Datum::Int8(micros)) => {
                let seconds = micros.div_euclid(MICROS_PER_SECOND);
                if !TIMESTAMP_SECONDS.contains(&seconds) {
                    return Err(overflow("a Protobuf Timestamp must be in the years 1 to 9999"));
                }
                vec![seconds.into(), nanos(micros.rem_euclid(MICROS_PER_SECOND))]
            }
            (Known::Duration, Datum::Interval(interval)) => {
                let (span, second) = (interval.span(), i128::from(MICROS_PER_SECOND));
                if interval.months != 0 || span.abs() / second > MAX_DURATION_SECONDS {
                    let message = "a Protobuf Duration has no months, and is at most 10,000 years";
                    return Err(overflow(message));
                }
                vec![Datum::Int8((span / second) as i64), nanos((span % second) as i64)]
            }
            (Known::Date, Datum::Int4(days)) => {
                let date = time::calendar_date(i64::from(*days));
                if !(1..=9999).contains(&date.year()) {
                    return Err(overflow("a Protobuf Date must be in the years 1 to 9999"));
                }
                vec![date.year().into(), (date.month() as i32).into(), (date.day() as i32).into()]
            }
            (Known::TimeOfDay, Datum::Int8(micros)) => {
                let Clock { hour, minute, second, micro } = Clock::of(*micros);
                vec![hour.into(), minute.into(), second.into(), nanos(micro)]
            }
            (Known::Decimal, Datum::Numeric(number)) => {
                let unscaled = number.mantissa();
                let digits = unscaled.unsigned_abs().checked_ilog10().unwrap_or(0) + 1;
                let bytes = shortest(&unscaled.to_be_bytes()).to_vec();
                vec![
                    Datum::Bytes(bytes),
                    i64::from(digits).into(),
                    i32::from(number.scale()).into(),
                ]
            }
            (Known::Struct | Known::List | Known::Value, Datum::Text(json)) => {
                self.json_fields(json)?
            }
            _ => return Err(not_of_shape()),
        })
    }

    fn json_fields(self, json: &str) -> Result<Vec<Datum>> {
        let (slot, value): (usize, Datum) = match (self, Node::parse(json)?) {
            (Known::Struct, Node::Object(members)) => {
                let entries = members.into_iter();
                let entries = entries.map(|(key, value)| (key.into_owned().into(), value.into()));
                return Ok(vec![Datum::map(entries)]);
            }
            (Known::List, Node::Array(elements)) => {
                return Ok(vec![Datum::Array(elements.into_iter().map(Datum::from).collect())]);
            }
            (Known::Struct, _) => return Err(invalid("a Protobuf Struct must be a JSON object")),
            (Known::List, _) => return Err(invalid("a Protobuf ListValue must be a JSON array")),
            (_, Node::Null) => (0, Datum::Int4(0)),
            (_, Node::Number(number)) => (1, double(number)?.into()),
            (_, Node::String(string)) => (2, string.into_owned().into()),
            (_, Node::Bool(value)) => (3, value.into()),
            (_, Node::Object(_)) => (4, json.into()),
            (_, Node::Array(_)) => (5, json.into()),
        };
        let mut fields = vec![Datum::Null; 6];
        fields[slot] = value;
        Ok(fields)
    }
}

/// A fraction of a second, to the nearest microsecond.
fn fraction(nanos: i32) -> Result<i64> {
    if !(0..NANOS_PER_SECOND).contains(&nanos) {
        return Err(overflow(format!("{nanos} nanoseconds are not a fraction of a second")));
    }
    Ok((i64::from(nanos) + 500) / 1000)
}

/// `unscaled / 10^scale`, if a numeric holds it exactly.
fn decimal(unscaled: &[u8], scale: i32) -> Option<Numeric> {
    let unscaled = shortest(unscaled);
    let mut bytes = [if unscaled.first().is_some_and(|&byte| byte >= 0x80) { 0xff } else { 0 }; 16];
    let start = bytes.len().checked_sub(unscaled.len())?;
    bytes[start..].copy_from_slice(unscaled);
    let factor = 10i128.checked_pow(scale.min(0).unsigned_abs())?;
    let mantissa = i128::from_be_bytes(bytes).checked_mul(factor)?;
    let scale = u8::try_from(scale.max(0)).ok()?;
    let number = Numeric::new(mantissa, scale).ok()?;
    (number.mantissa() == mantissa && number.scale() == scale).then_some(number)
}

/// A JSON number as a double that reads back as the same number.
fn double(number: &str) -> Result<f64> {
    let plain = |number: &str| json::normalize(number).map(|normal| json::canonical(&normal));
    match number.parse::<f64>() {
        Ok(float) if float.is_finite() && plain(&float.to_string())? == plain(number)? => Ok(float),
        _ => Err(out_of_range(format!("{number} does not fit the double of a Protobuf Value"))),
    }
}

fn overflow(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::DATETIME_FIELD_OVERFLOW, message)
}
