//! Between bytes and text, and from bytes to numbers.

use base64::Engine;
use base64::alphabet;
use base64::engine::general_purpose::{GeneralPurpose, NO_PAD, STANDARD};
use itertools::Itertools;
use weir_types::native::{Bytea, Float8, Int4, Int8, Text};
use weir_types::{Result, SqlError, SqlState};

use super::string::storable;
use crate::functions::registry::Registry;

/// The bytes that fill one 76-character line of base64.
const BASE64_LINE: usize = 57;

static LENIENT_BASE64: GeneralPurpose =
    GeneralPurpose::new(&alphabet::STANDARD, NO_PAD.with_decode_allow_trailing_bits(true));

macro_rules! from_bytes {
    ($registry:ident, $name:literal, $marker:ident, $native:ty) => {
        $registry.f1::<Bytea, $marker>($name, |bytes| {
            big_endian(bytes, "big_endian").map(<$native>::from_be_bytes)
        });
        $registry.f2::<Bytea, Text, $marker>($name, |bytes, order| {
            big_endian(bytes, order).map(<$native>::from_be_bytes)
        });
    };
}

pub(super) fn register(registry: &mut Registry) {
    from_bytes!(registry, "ksql.int_from_bytes", Int4, i32);
    from_bytes!(registry, "ksql.bigint_from_bytes", Int8, i64);
    from_bytes!(registry, "ksql.double_from_bytes", Float8, f64);

    registry.f2::<Text, Text, Bytea>("ksql.to_bytes", |text, encoding| {
        Encoding::named(encoding)?.read(text)
    });
    registry.f2::<Bytea, Text, Text>("ksql.from_bytes", from_bytes);
    registry.f3::<Text, Text, Text, Text>("ksql.encode", encode);
}

fn big_endian<const WIDTH: usize>(bytes: &[u8], order: &str) -> Result<[u8; WIDTH]> {
    let mut bytes = <[u8; WIDTH]>::try_from(bytes).map_err(|_| {
        let message = format!("expected {WIDTH} bytes, not {}", bytes.len());
        SqlError::new(SqlState::INVALID_BINARY_REPRESENTATION, message)
    })?;
    if order.eq_ignore_ascii_case("little_endian") {
        bytes.reverse();
    } else if !order.eq_ignore_ascii_case("big_endian") {
        return Err(SqlError::invalid_parameter(format!("unrecognized byte order: \"{order}\""))
            .with_hint("Use 'BIG_ENDIAN' or 'LITTLE_ENDIAN'."));
    }
    Ok(bytes)
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    Ascii,
    Base64,
    Hex,
    Utf8,
}

impl Encoding {
    fn named(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "ascii" => Ok(Self::Ascii),
            "base64" => Ok(Self::Base64),
            "hex" => Ok(Self::Hex),
            "utf8" => Ok(Self::Utf8),
            _ => Err(SqlError::invalid_parameter(format!("unrecognized encoding: \"{name}\""))
                .with_hint("Use 'ascii', 'base64', 'hex' or 'utf8'.")),
        }
    }

    /// Base64 is read as MIME has it: padding is optional, and stray characters are skipped.
    pub fn read(self, text: &str) -> Result<Vec<u8>> {
        let invalid = |encoding: &str, detail: String| {
            SqlError::invalid_parameter(format!("invalid {encoding} sequence")).with_detail(detail)
        };
        match self {
            Self::Ascii => {
                Ok(text.chars().map(|c| if c.is_ascii() { c as u8 } else { b'?' }).collect())
            }
            Self::Base64 => {
                let is_digit = |c: char| c.is_ascii_alphanumeric() || matches!(c, '+' | '/' | '=');
                let digits = text.replace(|c: char| !is_digit(c), "");
                let decoded = LENIENT_BASE64.decode(digits.trim_end_matches('='));
                decoded.map_err(|error| invalid("base64", error.to_string()))
            }
            Self::Hex => hex::decode(text).map_err(|error| invalid("hex", error.to_string())),
            Self::Utf8 => Ok(text.as_bytes().to_vec()),
        }
    }

    /// What is not valid ASCII or UTF-8 becomes the replacement character.
    pub fn write(self, bytes: &[u8]) -> String {
        let ascii = |byte: &u8| match byte {
            0x80.. => char::REPLACEMENT_CHARACTER,
            _ => char::from(*byte),
        };
        match self {
            Self::Ascii => bytes.iter().map(ascii).collect(),
            Self::Base64 => STANDARD.encode(bytes),
            Self::Hex => hex::encode(bytes),
            Self::Utf8 => String::from_utf8_lossy(bytes).into_owned(),
        }
    }
}

/// Unlike `ENCODE`, this writes hex in upper case and base64 in lines.
fn from_bytes(bytes: &[u8], encoding: &str) -> Result<String> {
    storable(match Encoding::named(encoding)? {
        Encoding::Hex => hex::encode_upper(bytes),
        Encoding::Base64 => {
            bytes.chunks(BASE64_LINE).map(|line| STANDARD.encode(line)).join("\r\n")
        }
        other => other.write(bytes),
    })
}

/// Unlike `TO_BYTES`, this also reads hex as `0x1F` or `X'1F'`, and base64 as URLs have it.
fn encode(text: &str, from: &str, to: &str) -> Result<String> {
    let (from, to) = (Encoding::named(from)?, Encoding::named(to)?);
    if from == to {
        return Err(SqlError::invalid_parameter("the two encodings must differ"));
    }
    let bytes = match (from, text.split_at_checked(2)) {
        (Encoding::Hex, Some(("0x", digits))) => {
            from.read(&("0".repeat(digits.len() % 2) + digits))
        }
        (Encoding::Hex, Some(("x'" | "X'", rest))) => {
            from.read(rest.strip_suffix('\'').unwrap_or(text))
        }
        (Encoding::Base64, _) => from.read(&text.replace('-', "+").replace('_', "/")),
        _ => from.read(text),
    };
    storable(to.write(&bytes?))
}
