//! Kafka's own serializers: big-endian numbers, UTF-8 text, raw bytes, and a uuid as text.

use weir_types::{Datum, Dialect, Result, SqlError, SqlState, Type, Zone, binary, text};

use super::{Cell, blame};

pub fn read(bytes: &[u8], cell: &mut Cell, dialect: Dialect) -> Result<()> {
    let invalid = |message| SqlError::new(SqlState::INVALID_BINARY_REPRESENTATION, message);
    let value = match cell.field.ty {
        Type::Text | Type::Varchar(_) | Type::Uuid => match str::from_utf8(bytes) {
            Ok(written) => {
                if cell.refill(written) {
                    return Ok(());
                }
                text::parse(written, &cell.field.ty, Zone::default())
            }
            Err(_) if dialect == Dialect::Ksqldb => {
                text::parse(&String::from_utf8_lossy(bytes), &cell.field.ty, Zone::default())
            }
            Err(_) => Err(invalid("is not valid UTF-8".to_owned())),
        },
        ref ty if ty.length() > 0 && bytes.len() != ty.length() as usize => Err(invalid(format!(
            "the kafka format holds {ty} in {} big-endian bytes, and this has {}; if it is written \
             as text, use the json format",
            ty.length(),
            bytes.len()
        ))),
        ref ty => binary::read(bytes, ty),
    };
    cell.set(value.map_err(|error| blame(&cell.field, error))?);
    Ok(())
}

pub fn write(value: &Datum, ty: &Type) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    match (value, ty) {
        (Datum::Null, _) => return None,
        (_, Type::Uuid) => bytes = text::to_string(value, ty, Zone::default()).into_bytes(),
        _ => binary::write(value, ty, &mut bytes),
    }
    Some(bytes)
}
