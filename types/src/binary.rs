//! Values in PostgreSQL's binary wire forms, which are big-endian and count time from 2000.

use crate::time::{self, MICROS_PER_DAY};
use crate::{Datum, Interval, Numeric, Result, SqlError, SqlState, Type, Zone, catalog, text};

const DAYS_TO_2000: i32 = 10_957;
const MICROS_TO_2000: i64 = DAYS_TO_2000 as i64 * MICROS_PER_DAY;
const JSONB_VERSION: u8 = 1;

/// Reads a value of a type, and applies the type's length or precision as an assignment does.
pub fn read(bytes: &[u8], ty: &Type) -> Result<Datum> {
    let mut reader = Reader(bytes);
    let value = reader.value(ty)?;
    if reader.0.is_empty() { Ok(value) } else { Err(invalid("incorrect binary data format")) }
}

fn invalid(message: &str) -> SqlError {
    SqlError::new(SqlState::INVALID_BINARY_REPRESENTATION, message)
}

fn too_short() -> SqlError {
    SqlError::new(SqlState::PROTOCOL_VIOLATION, "insufficient data left in message")
}

/// The bytes not yet read.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk::<N>().ok_or_else(too_short)?;
        self.0 = rest;
        Ok(*bytes)
    }

    fn rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.0)
    }

    fn int4(&mut self) -> Result<i32> {
        self.take().map(i32::from_be_bytes)
    }

    fn int8(&mut self) -> Result<i64> {
        self.take().map(i64::from_be_bytes)
    }

    fn value(&mut self, ty: &Type) -> Result<Datum> {
        Ok(match ty {
            Type::Bool => Datum::Bool(self.take::<1>()? != [0]),
            Type::Int2 => Datum::Int2(i16::from_be_bytes(self.take()?)),
            Type::Int4 => Datum::Int4(self.int4()?),
            Type::Int8 => Datum::Int8(self.int8()?),
            Type::Float4 => {
                let value = f32::from_be_bytes(self.take()?);
                Datum::Float4(if value.is_nan() { f32::NAN } else { value })
            }
            Type::Float8 => {
                let value = f64::from_be_bytes(self.take()?);
                Datum::Float8(if value.is_nan() { f64::NAN } else { value })
            }
            Type::Numeric(_) => text::fit(Numeric::read_wire(self.rest())?.into(), ty)?,
            Type::Unknown
            | Type::Text
            | Type::Varchar(_)
            | Type::Bpchar(_)
            | Type::Name
            | Type::Json => text::parse(text::from_utf8(self.rest())?, ty, Zone::default())?,
            Type::Bytea => {
                text::check_size(self.0.len())?;
                Datum::Bytes(self.rest().to_vec())
            }
            Type::Uuid => Datum::Bytes(self.take::<16>()?.to_vec()),
            Type::Date => {
                Datum::Int4(time::check_date(i64::from(self.int4()?) + i64::from(DAYS_TO_2000))?)
            }
            Type::Time => {
                let micros = self.int8()?;
                if !(0..=MICROS_PER_DAY).contains(&micros) {
                    let code = SqlState::DATETIME_FIELD_OVERFLOW;
                    return Err(SqlError::new(code, "time out of range"));
                }
                Datum::Int8(micros)
            }
            Type::Timestamp | Type::Timestamptz => {
                Datum::Int8(time::check_timestamp(self.int8()?.saturating_add(MICROS_TO_2000))?)
            }
            Type::Interval => {
                let (micros, days, months) = (self.int8()?, self.int4()?, self.int4()?);
                Datum::Interval(Interval { months, days, micros })
            }
            Type::Rounded(moment, _) => text::fit(self.value(moment)?, ty)?,
            Type::Oid | Type::Reg(_) => Datum::Int8(u32::from_be_bytes(self.take()?).into()),
            Type::Char => catalog::char_of(self.take::<1>()?[0]),
            Type::Int2Vector => Datum::Array(self.array(&Type::Int2, 0)?),
            Type::OidVector => Datum::Array(self.array(&Type::Oid, 0)?),
            Type::Array(element) if !element.is_nested() => Datum::Array(self.array(element, 1)?),
            Type::Jsonb | Type::Array(_) | Type::Struct(_) | Type::Map(..) => {
                if self.take::<1>()? != [JSONB_VERSION] {
                    return Err(invalid("unsupported jsonb version number"));
                }
                text::parse(text::from_utf8(self.rest())?, ty, Zone::default())?
            }
        })
    }

    /// `first` is the subscript that it must begin with.
    fn array(&mut self, ty: &Type, first: i32) -> Result<Vec<Datum>> {
        let (dimensions, flags) = (self.int4()?, self.int4()?);
        let oid = u32::from_be_bytes(self.take()?);
        if dimensions < 0 || !(0..=1).contains(&flags) {
            return Err(invalid("invalid array header"));
        }
        if oid != ty.oid() {
            let expected = ty.oid();
            let message =
                format!("binary data has array element type {oid} instead of expected {expected}");
            return Err(SqlError::new(SqlState::DATATYPE_MISMATCH, message));
        }
        let (length, lower_bound) = match dimensions {
            0 => (0, 1),
            1 => (self.int4()?, self.int4()?),
            _ => return Err(SqlError::unsupported("an array of more than one dimension")),
        };
        let length = usize::try_from(length).map_err(|_| invalid("invalid array length"))?;
        if length > 0 && lower_bound != first {
            return Err(SqlError::unsupported(format!(
                "an array whose lower bound is not {first}"
            )));
        }
        let (mut elements, mut size) = (Vec::new(), 0);
        for _ in 0..length {
            let element = self.element(ty)?;
            size += size_of::<Datum>() + element.heap_size();
            text::check_size(size)?;
            elements.push(element);
        }
        Ok(elements)
    }

    fn element(&mut self, ty: &Type) -> Result<Datum> {
        let length = self.int4()?;
        if length == -1 {
            return Ok(Datum::Null);
        }
        let split = usize::try_from(length).ok().and_then(|at| self.0.split_at_checked(at));
        let (bytes, rest) = split.ok_or_else(|| invalid("insufficient data left in message"))?;
        self.0 = rest;
        read(bytes, ty)
    }
}

/// Appends a value's bytes, without their length. NULL has none.
pub fn write(value: &Datum, ty: &Type, out: &mut Vec<u8>) {
    match (value, ty.unrounded()) {
        (Datum::Null, _) => {}
        (Datum::Int8(oid), Type::Oid | Type::Reg(_)) => out.extend((*oid as u32).to_be_bytes()),
        (Datum::Array(pair), Type::Reg(_)) => write(&pair[0], ty, out),
        (Datum::Text(text), Type::Char) => out.push(catalog::byte_of(text)),
        (Datum::Text(_), Type::Bpchar(_)) => {
            out.extend_from_slice(text::to_string(value, ty, Zone::default()).as_bytes());
        }
        (Datum::Bool(value), _) => out.push(u8::from(*value)),
        (Datum::Int4(days), Type::Date) => {
            out.extend(days.saturating_sub(DAYS_TO_2000).to_be_bytes());
        }
        (Datum::Int8(micros), Type::Timestamp | Type::Timestamptz) => {
            out.extend(micros.saturating_sub(MICROS_TO_2000).to_be_bytes());
        }
        (Datum::Int2(value), _) => out.extend(value.to_be_bytes()),
        (Datum::Int4(value), _) => out.extend(value.to_be_bytes()),
        (Datum::Int8(value), _) => out.extend(value.to_be_bytes()),
        (Datum::Float4(value), _) => out.extend(value.to_be_bytes()),
        (Datum::Float8(value), _) => out.extend(value.to_be_bytes()),
        (Datum::Numeric(value), _) => value.write_wire(out),
        (Datum::Text(text), _) => {
            if *ty == Type::Jsonb {
                out.push(JSONB_VERSION);
            }
            out.extend_from_slice(text.as_bytes());
        }
        (Datum::Bytes(bytes), _) => out.extend_from_slice(bytes),
        (Datum::Interval(value), _) => {
            out.extend(value.micros.to_be_bytes());
            out.extend(value.days.to_be_bytes());
            out.extend(value.months.to_be_bytes());
        }
        (Datum::Array(_), _) if ty.is_document() => {
            out.push(JSONB_VERSION);
            out.extend_from_slice(text::to_string(value, ty, Zone::default()).as_bytes());
        }
        (Datum::Array(elements), _) => write_array(elements, ty, out),
    }
}

fn write_array(elements: &[Datum], array: &Type, out: &mut Vec<u8>) {
    let ty = array.member().unwrap_or(array);
    let has_dimension = !elements.is_empty() || array.is_vector();
    out.extend(i32::from(has_dimension).to_be_bytes());
    out.extend(i32::from(elements.iter().any(Datum::is_null)).to_be_bytes());
    out.extend(ty.oid().to_be_bytes());
    if has_dimension {
        out.extend((elements.len() as i32).to_be_bytes());
        out.extend(i32::from(!array.is_vector()).to_be_bytes());
    }
    for element in elements {
        out.extend((-1i32).to_be_bytes());
        if !element.is_null() {
            let start = out.len();
            write(element, ty, out);
            let length = (out.len() - start) as i32;
            out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_are_those_that_postgres_sends() {
        let cases = [
            (Type::Date, "2000-01-02", "00000001"),
            (Type::Timestamp, "1999-12-31 23:59:59.999999", "ffffffffffffffff"),
            (Type::Interval, "1 mon 2 days 0.000003 sec", "00000000000000030000000200000001"),
            (Type::Oid, "4294967295", "ffffffff"),
            (Type::Char, "r", "72"),
            (Type::Int2Vector, "7", "0000000100000000000000150000000100000000000000020007"),
            (Type::Jsonb, "[]", "015b5d"),
            (Type::map(Type::Text, Type::Int4), "{}", "017b7d"),
            (Type::array(Type::Int2), "{}", "000000000000000000000015"),
            (
                Type::array(Type::Int2),
                "{7,NULL}",
                "0000000100000001000000150000000200000001000000020007ffffffff",
            ),
        ];
        for (ty, literal, expected) in cases {
            let value = text::parse(literal, &ty, Zone::default()).unwrap();
            let mut bytes = Vec::new();
            write(&value, &ty, &mut bytes);
            assert_eq!(hex::encode(&bytes), expected);
            assert_eq!(read(&bytes, &ty), Ok(value));
            assert!((0..bytes.len()).all(|end| read(&bytes[..end], &ty).is_err()));
        }
    }
}
