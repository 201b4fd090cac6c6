//! Kafka's own serializers: big-endian numbers, UTF-8 text, raw bytes, and a uuid as text.

use weir_types::{Datum, Result, SqlError, SqlState, Type, Zone, binary, text};

pub fn read(bytes: &[u8], ty: &Type) -> Result<Datum> {
    let invalid = |message| SqlError::new(SqlState::INVALID_BINARY_REPRESENTATION, message);
    match ty {
        Type::Text | Type::Varchar(_) | Type::Uuid => match str::from_utf8(bytes) {
            Ok(written) => text::parse(written, ty, Zone::default()),
            Err(_) => Err(invalid("is not valid UTF-8".to_owned())),
        },
        _ if ty.length() > 0 && bytes.len() != ty.length() as usize => Err(invalid(format!(
            "the kafka format holds {ty} in {} big-endian bytes, and this has {}; if it is written \
             as text, use the json format",
            ty.length(),
            bytes.len()
        ))),
        _ => binary::read(bytes, ty),
    }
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
