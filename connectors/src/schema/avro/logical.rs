//! What a number, a string or bytes stand for, by Avro's logical types and by the names that Kafka
//! Connect and Debezium give to types. Connect's names mean the same in Avro and in JSON.

use arrow::datatypes::i256;
use weir_types::record::TimeUnit::{self, Micros, Millis, Nanos, Seconds};
use weir_types::time::{self, Clock, MICROS_PER_DAY};
use weir_types::{
    Datum, Field, Interval, Numeric, Result, SqlError, SqlState, Type, Zone, json, text,
};

use crate::schema::shortest;

/// What Debezium sends for a large value that an update left alone.
pub const PLACEHOLDER: &str = "__debezium_unavailable_value";
/// The same among uuids: the version 3 uuid of its bytes.
pub const PLACEHOLDER_UUID: [u8; 16] = 0xb68a35a7_17ad_35b3_af2a_ae46edb4545a_u128.to_be_bytes();

const NUMERIC_DIGITS: u32 = 38;
const TEN: i256 = i256::from_i128(10);

#[derive(Clone, Debug)]
pub enum Logical {
    Smallint,
    Date,
    Time(TimeUnit),
    Timestamp(TimeUnit),
    Timestamptz(TimeUnit),
    Interval(TimeUnit),
    /// Big-endian two's complement, without its point.
    Decimal {
        precision: Option<u32>,
        scale: i32,
    },
    /// A struct of a scale and such bytes.
    VariableDecimal,
    /// Months, days and milliseconds, each 32 little-endian bits with no sign.
    Duration,
    UuidBytes,
    /// A string that spells a value of this type.
    Spelled(Type),
}

impl Logical {
    /// `parameter` gives one of the type's parameters.
    pub fn of_connect<'a>(name: &str, parameter: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        let packages = ["org.apache.kafka.connect.data.", "io.debezium.time.", "io.debezium.data."];
        Some(match packages.iter().find_map(|package| name.strip_prefix(package))? {
            "Decimal" => Logical::Decimal {
                precision: parameter("connect.decimal.precision").and_then(|it| it.parse().ok()),
                scale: parameter("scale")?.parse().ok()?,
            },
            "VariableScaleDecimal" => Logical::VariableDecimal,
            "Date" => Logical::Date,
            "Time" => Logical::Time(Millis),
            "MicroTime" => Logical::Time(Micros),
            "NanoTime" => Logical::Time(Nanos),
            "Timestamp" => Logical::Timestamp(Millis),
            "MicroTimestamp" => Logical::Timestamp(Micros),
            "NanoTimestamp" => Logical::Timestamp(Nanos),
            "MicroDuration" => Logical::Interval(Micros),
            "NanoDuration" => Logical::Interval(Nanos),
            "IsoDate" => Logical::Spelled(Type::Date),
            "IsoTime" => Logical::Spelled(Type::Time),
            "IsoTimestamp" => Logical::Spelled(Type::Timestamp),
            "ZonedTimestamp" => Logical::Spelled(Type::Timestamptz),
            "Interval" => Logical::Spelled(Type::Interval),
            "Json" => Logical::Spelled(Type::Json),
            "Uuid" => Logical::Spelled(Type::Uuid),
            _ => return None,
        })
    }

    /// The type that carries a value. `bigint` stands for both of the integers.
    pub fn carrier(&self) -> Type {
        match self {
            Logical::Decimal { .. } | Logical::Duration | Logical::UuidBytes => Type::Bytea,
            Logical::VariableDecimal => Type::structure(vec![
                Field::new("scale", Type::Int4),
                Field::new("value", Type::Bytea),
            ]),
            Logical::Spelled(_) => Type::Text,
            _ => Type::Int8,
        }
    }

    pub fn shape(&self) -> Type {
        match *self {
            Logical::Smallint => Type::Int2,
            Logical::Date => Type::Date,
            Logical::Time(_) => Type::Time,
            Logical::Timestamp(_) => Type::Timestamp,
            Logical::Timestamptz(_) => Type::Timestamptz,
            Logical::Interval(_) | Logical::Duration => Type::Interval,
            Logical::Decimal { precision: Some(precision @ 1..=NUMERIC_DIGITS), scale }
                if (0..=precision as i32).contains(&scale) =>
            {
                Type::Numeric(Some((precision as u8, scale as u8)))
            }
            Logical::Decimal { .. } | Logical::VariableDecimal => Type::NUMERIC,
            Logical::UuidBytes => Type::Uuid,
            Logical::Spelled(ref ty) => ty.clone(),
        }
    }

    /// From a value of the carrier to one of the shape.
    pub fn read(&self, carried: Datum) -> Result<Datum> {
        match (self, carried) {
            (_, Datum::Int4(count)) => self.count(count.into()),
            (_, Datum::Int8(count)) => self.count(count),
            (Logical::Decimal { scale, .. }, Datum::Bytes(bytes)) => {
                text::fit(decimal(&bytes, (*scale).into())?.into(), &self.shape())
            }
            (Logical::VariableDecimal, Datum::Array(parts)) => match &parts[..] {
                [Datum::Int4(scale), Datum::Bytes(bytes)] => {
                    decimal(bytes, (*scale).into()).map(Datum::Numeric)
                }
                _ => Err(self.misfit()),
            },
            (Logical::Duration, Datum::Bytes(bytes)) => {
                let (&[months, days, millis], []) = bytes.as_chunks::<4>() else {
                    return Err(self.misfit());
                };
                let [months, days, millis] =
                    [months, days, millis].map(|part| i128::from(u32::from_le_bytes(part)));
                Interval::new(months, days, millis * 1000).map(Datum::Interval)
            }
            (Logical::UuidBytes, Datum::Bytes(bytes)) if bytes.len() == 16 => {
                Ok(Datum::Bytes(bytes))
            }
            // The placeholder gets through as a valid value, since any topic may hold it.
            (Logical::Spelled(ty), Datum::Text(written)) => match ty {
                Type::Json if written == PLACEHOLDER => Ok(format!("\"{PLACEHOLDER}\"").into()),
                Type::Uuid if written == PLACEHOLDER => Ok(Datum::Bytes(PLACEHOLDER_UUID.to_vec())),
                _ => text::parse(&written, ty, Zone::default()),
            },
            _ => Err(self.misfit()),
        }
    }

    fn count(&self, count: i64) -> Result<Datum> {
        let micros = |unit: &TimeUnit| match unit {
            Seconds => count.checked_mul(1_000_000),
            Millis => count.checked_mul(1000),
            Micros => Some(count),
            Nanos => Some(count.div_euclid(1000) + i64::from(count.rem_euclid(1000) >= 500)),
        };
        let value = match self {
            Logical::Smallint => count.try_into().ok().map(Datum::Int2),
            Logical::Date => time::check_date(count).ok().map(Datum::Int4),
            Logical::Time(unit) => {
                micros(unit).filter(|at| (0..=MICROS_PER_DAY).contains(at)).map(Datum::Int8)
            }
            Logical::Timestamp(unit) | Logical::Timestamptz(unit) => {
                micros(unit).and_then(|at| time::check_timestamp(at).ok()).map(Datum::Int8)
            }
            Logical::Interval(unit) => {
                micros(unit).map(|micros| Interval { months: 0, days: 0, micros }.into())
            }
            _ => return Err(self.misfit()),
        };
        value.ok_or_else(|| range(format!("{count} is out of range for type {}", self.shape())))
    }

    /// From a value of the shape to one of the carrier. A time drops what is finer than its unit.
    pub fn write(&self, value: &Datum) -> Result<Datum> {
        let count = |micros: i64, unit: &TimeUnit| match unit {
            Seconds => Some(micros.div_euclid(1_000_000)),
            Millis => Some(micros.div_euclid(1000)),
            Micros => Some(micros),
            Nanos => micros.checked_mul(1000),
        };
        let carried = match (self, value) {
            (Logical::Smallint | Logical::Date, _) => value.as_int().map(Datum::Int8),
            (
                Logical::Time(unit) | Logical::Timestamp(unit) | Logical::Timestamptz(unit),
                Datum::Int8(micros),
            ) => count(*micros, unit).map(Datum::Int8),
            (Logical::Interval(unit), Datum::Interval(span)) if span.months == 0 => {
                span.span().try_into().ok().and_then(|span| count(span, unit)).map(Datum::Int8)
            }
            (Logical::Decimal { precision, scale }, Datum::Numeric(number)) => {
                let limit = precision.and_then(|precision| TEN.checked_pow(precision));
                unscaled(*number, *scale)
                    .filter(|whole| limit.is_none_or(|limit| whole.wrapping_abs() < limit))
                    .map(|whole| Datum::Bytes(shortest(&whole.to_be_bytes()).to_vec()))
            }
            (Logical::VariableDecimal, Datum::Numeric(number)) => {
                let bytes = shortest(&number.mantissa().to_be_bytes()).to_vec();
                Some(Datum::Array(vec![Datum::Int4(number.scale().into()), Datum::Bytes(bytes)]))
            }
            (Logical::Duration, Datum::Interval(span)) => {
                let parts = [span.months.into(), span.days.into(), span.micros.div_euclid(1000)];
                let parts =
                    parts.iter().map(|&part| u32::try_from(part).ok().map(u32::to_le_bytes));
                parts.collect::<Option<Vec<_>>>().map(|parts| Datum::Bytes(parts.concat()))
            }
            (Logical::UuidBytes, _) => Some(value.clone()),
            (Logical::Spelled(ty), _) => Some(spell(value, ty).into()),
            _ => None,
        };
        carried.ok_or_else(|| {
            let shown = text::to_string(value, &self.shape(), Zone::default());
            range(format!("{shown} does not fit the schema's type"))
        })
    }

    fn misfit(&self) -> SqlError {
        let message = format!("is not an encoding of type {}", self.shape());
        SqlError::new(SqlState::INVALID_BINARY_REPRESENTATION, message)
    }
}

/// `bytes / 10^scale`. Only zeros are dropped to make it fit.
pub fn decimal(bytes: &[u8], mut scale: i64) -> Result<Numeric> {
    let too_long = || range(format!("a decimal has more than {NUMERIC_DIGITS} digits"));
    let bytes = shortest(bytes);
    let Some(first) = bytes.first() else { return Err(range("a decimal has no bytes".into())) };
    let mut wide = [if *first < 0x80 { 0 } else { 0xff }; 32];
    let start = 32usize.checked_sub(bytes.len()).filter(|_| (-1000..=1000).contains(&scale));
    wide[start.ok_or_else(too_long)?..].copy_from_slice(bytes);
    let mut whole = i256::from_be_bytes(wide);
    while scale < 0 {
        (whole, scale) = (whole.checked_mul(TEN).ok_or_else(too_long)?, scale + 1);
    }
    loop {
        match whole.to_i128() {
            Some(whole)
                if whole.unsigned_abs() < 10u128.pow(NUMERIC_DIGITS)
                    && scale <= i64::from(Numeric::MAX_SCALE) =>
            {
                return Numeric::new(whole, scale as u8);
            }
            _ if scale > 0 && whole.wrapping_rem(TEN) == i256::ZERO => {
                (whole, scale) = (whole.wrapping_div(TEN), scale - 1);
            }
            _ => return Err(too_long()),
        }
    }
}

/// `number * 10^scale`, if that is whole.
fn unscaled(number: Numeric, scale: i32) -> Option<i256> {
    let (whole, own) = (i256::from_i128(number.mantissa()), i32::from(number.scale()));
    let factor = TEN.checked_pow(scale.abs_diff(own))?;
    if scale >= own {
        whole.checked_mul(factor)
    } else {
        (whole.wrapping_rem(factor) == i256::ZERO).then(|| whole.wrapping_div(factor))
    }
}

/// Times are in ISO 8601, as Debezium has them.
fn spell(value: &Datum, ty: &Type) -> String {
    match (value, ty) {
        (Datum::Interval(span), _) => {
            let (years, months, days) = (span.months / 12, span.months % 12, span.days);
            let Clock { hour, minute, second, micro } = Clock::of(span.micros);
            let sign = if second < 0 || micro < 0 { "-" } else { "" };
            let (second, micro) = (second.abs(), micro.abs());
            format!("P{years}Y{months}M{days}DT{hour}H{minute}M{sign}{second}.{micro:06}S")
        }
        (_, Type::Date | Type::Time | Type::Timestamp | Type::Timestamptz) => {
            let (mut quoted, local) = (String::new(), Type::Timestamp);
            let ty = if *ty == Type::Timestamptz { &local } else { ty };
            json::write(value, ty, Zone::default(), &mut quoted);
            let iso = quoted.trim_matches('"');
            iso.strip_suffix(" BC").map_or_else(|| format!("{iso}Z"), |iso| format!("{iso}Z BC"))
        }
        _ => text::to_string(value, ty, Zone::default()),
    }
}

fn range(message: String) -> SqlError {
    SqlError::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message)
}
