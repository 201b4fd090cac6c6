//! Cuts a record of the text or CSV format into its fields.

use weir_planner::parse::{CopyFormat, CopyOptions};

use super::ESCAPES;

/// Unescaped; `None` for NULL.
pub type Fields = Vec<Option<Vec<u8>>>;

pub fn split(record: &[u8], delimiter: u8, options: &CopyOptions) -> Fields {
    let (mut fields, mut rest) = (Vec::new(), record);
    loop {
        let (start, mut value, mut quoted) = (rest, Vec::new(), false);
        while let Some(&byte) = rest.first().filter(|&&byte| quoted || byte != delimiter) {
            rest = &rest[1..];
            match (options.format, rest.first()) {
                (CopyFormat::Text, Some(_)) if byte == b'\\' => value.push(unescape(&mut rest)),
                (CopyFormat::Csv { quote, escape }, Some(&next))
                    if quoted && byte == escape && (next == quote || next == escape) =>
                {
                    value.push(next);
                    rest = &rest[1..];
                }
                (CopyFormat::Csv { quote, .. }, _) if byte == quote => quoted = !quoted,
                _ => value.push(byte),
            }
        }
        fields
            .push((start[..start.len() - rest.len()] != *options.null.as_bytes()).then_some(value));
        if rest.split_off_first().is_none() {
            return fields;
        }
    }
}

/// Takes what follows a backslash, which is at least one byte.
fn unescape(rest: &mut &[u8]) -> u8 {
    let (skip, radix, most) = if rest[0] == b'x' { (1, 16, 2) } else { (0, 8, 3) };
    let digits: Vec<_> = rest[skip..]
        .iter()
        .take(most)
        .map_while(|&digit| char::from(digit).to_digit(radix))
        .collect();
    let first = rest[0];
    *rest = &rest[if digits.is_empty() { 1 } else { skip + digits.len() }..];
    match digits.into_iter().reduce(|value, digit| value * radix + digit) {
        Some(value) => value as u8,
        None => ESCAPES.iter().find(|escape| escape.0 == first).map_or(first, |escape| escape.1),
    }
}

/// A header's fields, without the spaces around them.
pub fn names(record: &[u8], options: &CopyOptions) -> Vec<String> {
    let name = |field: Option<Vec<u8>>| {
        String::from_utf8_lossy(field.unwrap_or_default().trim_ascii()).into_owned()
    };
    split(record, options.delimiter, options).into_iter().map(name).collect()
}

pub fn is_blank(field: &Option<Vec<u8>>) -> bool {
    field.as_ref().is_none_or(|bytes| bytes.trim_ascii().is_empty())
}
