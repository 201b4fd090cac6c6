//! The conversions that don't go member by member.
//!
//! A number is days to a date, milliseconds to a time, and the rules' unit to a timestamp. Text is
//! read as SQL reads a literal, and stands for a nested value as JSON.

use weir_types::time::{self, MICROS_PER_DAY};
use weir_types::{Category, Datum, Dialect, Numeric, Result, SqlError, SqlState, Type, Zone, text};

use crate::format::{Rules, json};

type Step = fn(&Scalar, Datum) -> Result<Datum>;

pub struct Scalar {
    from: Type,
    to: Type,
    rules: Rules,
    step: Step,
}

impl Scalar {
    /// `None` if no value of the one type is a value of the other.
    pub fn new(from: &Type, to: &Type, rules: Rules) -> Option<Self> {
        use Category::{DateTime, Number};
        use Type::{Bool, Bytea, Date, Float4, Float8, Json, Jsonb, Time, Timestamp, Timestamptz};
        let step: Step = match (from.unrounded(), to.unrounded(), from.category(), to.category()) {
            (.., Category::String) => Self::printed,
            (_, Bytea, Category::String, _) => Self::utf8,
            (_, _, Category::String, _) if to.is_nested() => Self::read_as_json,
            (_, _, Category::String, _) | (Json | Jsonb, Json | Jsonb, ..) => Self::parsed,
            (Json | Jsonb, ..) => Self::read_as_json,
            (_, Json | Jsonb, ..) => Self::as_json,
            (Bytea, Type::Uuid, ..) | (Type::Uuid, Bytea, ..) => Self::sixteen_bytes,
            (Float4 | Float8, Float4 | Float8, ..) => Self::float,
            (Timestamp | Timestamptz | Date, Timestamp | Timestamptz, ..) | (Time, Time, ..) => {
                Self::moment
            }
            (_, Bool, Number, _) | (.., Number, Number | DateTime) | (.., DateTime, Number) => {
                Self::counted
            }
            _ => return None,
        };
        // Java's way of cutting values down to size is for records that have no schema.
        let rules = Rules { dialect: Dialect::Postgres, ..rules };
        Some(Self { from: from.clone(), to: to.clone(), rules, step })
    }

    pub fn apply(&self, value: Datum) -> Result<Datum> {
        (self.step)(self, value)
    }

    fn misfit(&self, value: &Datum) -> SqlError {
        let shown = text::to_string(value, &self.from, Zone::default());
        let message = format!("{shown} does not fit type {}", self.to);
        SqlError::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message)
    }

    fn printed(&self, value: Datum) -> Result<Datum> {
        let written = match value {
            Datum::Text(_) if self.to != Type::Char => return text::fit(value, &self.to),
            Datum::Bytes(bytes) if self.from == Type::Bytea => text::from_utf8(&bytes)?.to_owned(),
            Datum::Bool(value) => value.to_string(),
            _ if self.from.is_nested() => self.json_text(&value),
            _ => text::to_string(&value, &self.from, Zone::default()),
        };
        text::parse(&written, &self.to, Zone::default())
    }

    fn utf8(&self, value: Datum) -> Result<Datum> {
        Ok(Datum::Bytes(value.as_text().unwrap_or_default().into()))
    }

    fn parsed(&self, value: Datum) -> Result<Datum> {
        text::parse(value.as_text().unwrap_or_default(), &self.to, Zone::default())
    }

    fn read_as_json(&self, value: Datum) -> Result<Datum> {
        json::read_text(value.as_text().unwrap_or_default(), &self.to, self.rules)
    }

    fn json_text(&self, value: &Datum) -> String {
        let mut written = String::new();
        weir_types::json::write(value, &self.from, Zone::default(), &mut written);
        written
    }

    fn as_json(&self, value: Datum) -> Result<Datum> {
        text::parse(&self.json_text(&value), &self.to, Zone::default())
    }

    fn sixteen_bytes(&self, value: Datum) -> Result<Datum> {
        match &value {
            Datum::Bytes(bytes) if bytes.len() == 16 => Ok(value),
            _ => Err(self.misfit(&value)),
        }
    }

    /// A double is a real if it is one bit for bit, or digit for digit.
    fn float(&self, value: Datum) -> Result<Datum> {
        let wide = value.as_float().unwrap_or_default();
        let narrow = wide as f32;
        match self.to {
            Type::Float8 => Ok(Datum::Float8(wide)),
            _ if f64::from(narrow) == wide || narrow.to_string() == wide.to_string() => {
                Ok(Datum::Float4(narrow))
            }
            _ => Err(self.misfit(&value)),
        }
    }

    fn moment(&self, value: Datum) -> Result<Datum> {
        let micros = match value {
            Datum::Int4(days) => {
                time::check_timestamp(i64::from(days).saturating_mul(MICROS_PER_DAY))?
            }
            _ => value.as_int().unwrap_or_default(),
        };
        self.unrounded(micros).ok_or_else(|| self.misfit(&value))
    }

    fn unrounded(&self, micros: i64) -> Option<Datum> {
        text::fit(Datum::Int8(micros), &self.to).ok().filter(|fit| fit.as_int() == Some(micros))
    }

    fn counted(&self, value: Datum) -> Result<Datum> {
        if let (Datum::Int4(small), Type::Int8) = (&value, &self.to) {
            return Ok(Datum::Int8((*small).into()));
        }
        let fitted = self.count(&value).and_then(|number| self.of_count(number));
        fitted.ok_or_else(|| self.misfit(&value))
    }

    fn count(&self, value: &Datum) -> Option<Numeric> {
        let digits = match self.from.unrounded() {
            Type::Time => 3,
            Type::Timestamp | Type::Timestamptz => self.rules.unit.digits(),
            _ => return exactly(value),
        };
        Some(Numeric::new(i128::from(value.as_int()?) * 1000, 9 - digits).ok()?.trim_scale())
    }

    fn of_count(&self, number: Numeric) -> Option<Datum> {
        let whole = || Some(number.trim_scale()).filter(|it| it.scale() == 0)?.to_i64();
        // What is finer than a microsecond is rounded, as no column could hold it.
        let micros =
            |digits| number.checked_mul(Numeric::new(1_000_000, digits).ok()?).ok()?.to_i64();
        let kept = |value: Datum| (exactly(&value) == Some(number)).then_some(value);
        match self.to.unrounded() {
            Type::Int2 => whole()?.try_into().ok().map(Datum::Int2),
            Type::Int4 => whole()?.try_into().ok().map(Datum::Int4),
            Type::Int8 => whole().map(Datum::Int8),
            Type::Bool => {
                whole().filter(|bit| matches!(bit, 0 | 1)).map(|bit| Datum::Bool(bit == 1))
            }
            Type::Float4 => kept(Datum::Float4(number.to_f32().ok()?)),
            Type::Float8 => kept(Datum::Float8(number.to_f64())),
            Type::Numeric(_) => kept(text::fit(Datum::Numeric(number), &self.to).ok()?),
            Type::Date => time::check_date(whole()?).ok().map(Datum::Int4),
            Type::Time => self.unrounded(micros(3).filter(|at| (0..=MICROS_PER_DAY).contains(at))?),
            Type::Timestamp | Type::Timestamptz => {
                self.unrounded(time::check_timestamp(micros(self.rules.unit.digits())?).ok()?)
            }
            _ => text::parse(&number.to_string(), &self.to, Zone::default()).ok(),
        }
    }
}

/// A number, where a float stands for the fewest digits that tell it from others.
fn exactly(value: &Datum) -> Option<Numeric> {
    match *value {
        Datum::Numeric(number) => Some(number),
        Datum::Float4(float) => {
            float.to_string().parse().ok().filter(|it: &Numeric| it.to_f32() == Ok(float))
        }
        Datum::Float8(float) => {
            float.to_string().parse().ok().filter(|it: &Numeric| it.to_f64() == float)
        }
        _ => value.as_int().map(Numeric::from),
    }
}
