//! Where text formats depart from the usual way to write a value: for a `timestamp_unit`, for a JSON
//! Schema that has times as strings, and in Debezium's JSON, which counts microseconds and holds a
//! document in a string.

use weir_types::record::{Format, RecordSchema, Side, TimeUnit};
use weir_types::{Category, Datum, Numeric, Result, Type, Zone, json};

use super::convert::with_leaves;

#[derive(Clone, Copy)]
pub struct Spelling {
    unit: Option<TimeUnit>,
    is_debezium: bool,
    /// Dates and times are ISO 8601 strings.
    is_iso: bool,
}

fn is_moment(ty: &Type) -> bool {
    ty.category() == Category::DateTime
}

impl Spelling {
    pub fn of(schema: &RecordSchema, side: Side) -> Self {
        Self {
            unit: schema.timestamp_unit,
            is_debezium: schema.format(side) == Format::DebeziumJson,
            is_iso: false,
        }
    }

    /// For a property of this type in a JSON Schema that has none of Connect's numeric times.
    pub fn for_property(self, ty: &Type) -> Self {
        Self { is_iso: *ty == Type::Text || ty.any(&is_moment), ..self }
    }

    /// What values of this type are to count.
    fn unit(self, ty: &Type) -> Option<TimeUnit> {
        let usual =
            if matches!(ty, Type::Rounded(_, 0..=3)) { TimeUnit::Millis } else { TimeUnit::Micros };
        match ty.unrounded() {
            Type::Time | Type::Timestamp | Type::Timestamptz if self.is_debezium => {
                self.unit.or(Some(usual))
            }
            Type::Timestamp | Type::Timestamptz => self.unit,
            _ => None,
        }
    }

    /// The type that is written in this one's place.
    pub fn ty(self, ty: &Type) -> Type {
        with_leaves(ty, &|leaf| match leaf {
            Type::Json | Type::Jsonb if self.is_debezium => Type::Text,
            _ if self.is_iso && is_moment(leaf) => Type::Text,
            _ if self.unit(leaf).is_some() => Type::NUMERIC,
            _ => leaf.clone(),
        })
    }

    /// Makes a value of `ty` one of [that](Self::ty).
    pub fn apply(self, value: &mut Datum, ty: &Type) -> Result<()> {
        match (&mut *value, ty) {
            (Datum::Array(elements), Type::Array(element)) => {
                elements.iter_mut().try_for_each(|it| self.apply(it, element))
            }
            (Datum::Array(values), Type::Struct(fields)) => values
                .iter_mut()
                .zip(fields.iter())
                .try_for_each(|(it, field)| self.apply(it, &field.ty)),
            (Datum::Array(entries), Type::Map(keys, values)) => {
                for entry in entries {
                    let Datum::Array(pair) = entry else { continue };
                    pair.iter_mut()
                        .zip([keys, values])
                        .try_for_each(|(it, ty)| self.apply(it, ty))?;
                }
                Ok(())
            }
            (Datum::Int4(_) | Datum::Int8(_), _) if self.is_iso && is_moment(ty) => {
                // RFC 3339 asks for a zone.
                let zoned =
                    if *ty.unrounded() == Type::Timestamp { Type::Timestamptz } else { ty.clone() };
                let mut quoted = String::new();
                json::write(value, &zoned, Zone::default(), &mut quoted);
                *value = quoted.trim_matches('"').into();
                Ok(())
            }
            (&mut Datum::Int8(micros), _) if let Some(unit) = self.unit(ty) => {
                let count = Numeric::new(i128::from(micros) * 1000, 9 - unit.digits())?;
                *value = Datum::Numeric(count.trim_scale());
                Ok(())
            }
            _ => Ok(()),
        }
    }
}
