//! The event time that a column gives.

use weir_types::java::Pattern;
use weir_types::record::RecordSchema;
use weir_types::{Datum, Dialect, Field, Result, SqlError, SqlState, Type, Zone, time};

use super::blame;

pub struct Clock {
    pub column: usize,
    field: Field,
    pattern: Option<Result<Pattern>>,
    /// The earliest time that is allowed.
    floor: i64,
}

impl Clock {
    /// ksqlDB reads no time before 1970.
    pub fn for_reading(schema: &RecordSchema) -> Option<Self> {
        Self::new(schema, if schema.dialect == Dialect::Ksqldb { 0 } else { i64::MIN })
    }

    /// No record's timestamp lies before 1970.
    pub fn for_writing(schema: &RecordSchema) -> Option<Self> {
        Self::new(schema, 0)
    }

    fn new(schema: &RecordSchema, floor: i64) -> Option<Self> {
        schema.time.as_ref().map(|time| Self {
            column: time.column,
            field: schema.spelled(time.column),
            pattern: time.pattern.as_deref().map(Pattern::new),
            floor,
        })
    }

    /// Milliseconds since 1970.
    pub fn millis(&self, value: &Datum) -> Result<i64> {
        let micros = match (value, &self.pattern) {
            (Datum::Int8(millis), _) if matches!(self.field.ty, Type::Int8) => {
                Ok(millis.saturating_mul(1000))
            }
            (Datum::Int8(micros), _) => Ok(*micros),
            (Datum::Text(written), Some(Ok(pattern))) => pattern.parse(written, Zone::default()),
            (_, Some(Err(error))) => Err(error.clone()),
            _ => Err(SqlError::new(
                SqlState::NOT_NULL_VIOLATION,
                "is null or missing, and gives the record's time",
            )),
        };
        let millis = micros.and_then(time::check_timestamp).and_then(|micros| {
            if micros < self.floor {
                let message = "is before 1970, and gives the record's time";
                return Err(SqlError::new(SqlState::DATETIME_FIELD_OVERFLOW, message));
            }
            Ok(micros.div_euclid(1000))
        });
        millis.map_err(|error| blame(&self.field, error))
    }
}
