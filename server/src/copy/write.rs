//! Writes one line of `COPY TO`.

use weir_planner::parse::{CopyFormat, CopyOptions};

use super::ESCAPES;

/// `forced` says which values are quoted even where they needn't be.
pub fn write_line<'a>(
    values: impl Iterator<Item = Option<&'a str>>,
    options: &CopyOptions,
    forced: &[bool],
    out: &mut Vec<u8>,
) {
    for (index, value) in values.enumerate() {
        out.extend((index > 0).then_some(options.delimiter));
        match (value, options.format) {
            (None, _) => out.extend_from_slice(options.null.as_bytes()),
            (Some(value), CopyFormat::Text) => {
                for byte in value.bytes() {
                    match ESCAPES.iter().find(|escape| escape.1 == byte) {
                        Some(&(letter, _)) => out.extend([b'\\', letter]),
                        None if byte == b'\\' || byte == options.delimiter => {
                            out.extend([b'\\', byte])
                        }
                        None => out.push(byte),
                    }
                }
            }
            (Some(value), CopyFormat::Csv { quote, escape }) => {
                let special = |byte| [options.delimiter, quote, b'\n', b'\r'].contains(&byte);
                let quoted = forced.get(index) == Some(&true)
                    || value == options.null
                    || value == "\\."
                    || value.bytes().any(special);
                out.extend(quoted.then_some(quote));
                for byte in value.bytes() {
                    out.extend((quoted && (byte == quote || byte == escape)).then_some(escape));
                    out.push(byte);
                }
                out.extend(quoted.then_some(quote));
            }
        }
    }
    out.push(b'\n');
}
