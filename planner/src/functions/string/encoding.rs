//! Between text and bytes: encodings, digests, character codes and random identifiers.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use md5::Md5;
use sha2::{Sha224, Sha256, Sha384, Sha512};
use weir_types::native::{Bytea, Int4, Int8, Text};
use weir_types::{Datum, Result, SqlError, SqlState, Type, text};

use crate::functions::registry::Registry;

/// The bytes that fill one 76-character line of base64.
const BASE64_LINE: usize = 57;

pub(super) fn register(registry: &mut Registry) {
    registry.f1::<Text, Int4>("ascii", |text| Ok(text.chars().next().map_or(0, |c| c as i32)));
    registry.f1::<Int4, Text>("chr", chr);
    registry.f1::<Int4, Text>("to_hex", |number| Ok(format!("{number:x}")));
    registry.f1::<Int8, Text>("to_hex", |number| Ok(format!("{number:x}")));

    registry.f1::<Text, Text>("md5", |text| Ok(md5_hex(text.as_bytes())));
    registry.f1::<Bytea, Text>("md5", |bytes| Ok(md5_hex(bytes)));
    registry
        .f1::<Bytea, Bytea>("sha256", |bytes| Ok(<Sha256 as sha2::Digest>::digest(bytes).to_vec()));
    registry
        .f1::<Bytea, Bytea>("sha224", |bytes| Ok(<Sha224 as sha2::Digest>::digest(bytes).to_vec()));
    registry
        .f1::<Bytea, Bytea>("sha384", |bytes| Ok(<Sha384 as sha2::Digest>::digest(bytes).to_vec()));
    registry
        .f1::<Bytea, Bytea>("sha512", |bytes| Ok(<Sha512 as sha2::Digest>::digest(bytes).to_vec()));
    registry.f2::<Bytea, Int4, Int4>("get_byte", get_byte);

    registry.f2::<Bytea, Text, Text>("encode", encode);
    registry.f2::<Text, Text, Bytea>("decode", decode);
    registry.f2::<Bytea, Text, Text>("convert_from", |bytes, encoding| {
        check_encoding(encoding)?;
        text::from_utf8(bytes).map(str::to_owned)
    });
    registry.f2::<Text, Text, Bytea>("convert_to", |text, encoding| {
        check_encoding(encoding)?;
        Ok(text.as_bytes().to_vec())
    });

    registry
        .row("gen_random_uuid", &[], Type::Uuid, |_| {
            Ok(Datum::Bytes(uuid::Uuid::new_v4().as_bytes().to_vec()))
        })
        .volatile();
}

fn md5_hex(bytes: &[u8]) -> String {
    hex::encode(<Md5 as md5::Digest>::digest(bytes))
}

fn get_byte(bytes: &[u8], index: i32) -> Result<i32> {
    let found = usize::try_from(index).ok().and_then(|index| bytes.get(index));
    found.map(|&byte| i32::from(byte)).ok_or_else(|| {
        let message = format!("index {index} out of valid range, 0..{}", bytes.len() as i64 - 1);
        SqlError::new(SqlState("2202E"), message)
    })
}

fn chr(code: i32) -> Result<String> {
    let message = match u32::try_from(code).map(char::from_u32) {
        Err(_) => return Err(SqlError::invalid_parameter("character number must be positive")),
        Ok(Some('\0')) => "null character not permitted".to_owned(),
        Ok(Some(c)) => return Ok(c.to_string()),
        Ok(None) if code > char::MAX as i32 => {
            format!("requested character too large for encoding: {code}")
        }
        Ok(None) => format!("requested character not valid for encoding: {code}"),
    };
    Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message))
}

fn check_encoding(name: &str) -> Result<()> {
    match name.replace(['-', '_'], "").to_ascii_lowercase().as_str() {
        "utf8" | "unicode" => Ok(()),
        _ => Err(SqlError::unsupported(format!("encoding \"{name}\"")).with_hint("Use 'UTF8'.")),
    }
}

fn unrecognized(format: &str) -> SqlError {
    SqlError::invalid_parameter(format!("unrecognized encoding: \"{format}\""))
        .with_hint("Use 'base64', 'escape' or 'hex'.")
}

fn encode(bytes: &[u8], format: &str) -> Result<String> {
    let mut out = String::new();
    match format.to_ascii_lowercase().as_str() {
        "hex" => out = hex::encode(bytes),
        "base64" => {
            for line in bytes.chunks(BASE64_LINE) {
                STANDARD.encode_string(line, &mut out);
                out.push_str(if line.len() == BASE64_LINE { "\n" } else { "" });
            }
        }
        "escape" => {
            for &byte in bytes {
                match byte {
                    0 | 0x80.. => out.push_str(&format!("\\{byte:03o}")),
                    b'\\' => out.push_str("\\\\"),
                    _ => out.push(char::from(byte)),
                }
            }
        }
        _ => return Err(unrecognized(format)),
    }
    text::check_size(out.len())?;
    Ok(out)
}

fn decode(encoded: &str, format: &str) -> Result<Vec<u8>> {
    match format.to_ascii_lowercase().as_str() {
        "hex" => text::from_hex(encoded),
        "escape" => text::from_escaped(encoded),
        "base64" => {
            STANDARD.decode(encoded.replace([' ', '\t', '\n', '\r'], "")).map_err(|error| {
                SqlError::invalid_parameter("invalid base64 sequence")
                    .with_detail(error.to_string())
            })
        }
        _ => Err(unrecognized(format)),
    }
}
