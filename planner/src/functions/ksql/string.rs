//! Functions of text, and of bytes where they are alike.
//!
//! Positions and lengths count UTF-16 units, as in Java, so an emoji is two. Half of one, cut
//! off, becomes `?`, which is how Java writes it out.

use std::ops::Range;

use md5::{Digest, Md5};
use uuid::Uuid;
use weir_types::native::{Bytea, Int4, Nullable, Text};
use weir_types::text::{self, check_size};
use weir_types::{Datum, Result, SqlError, Type};

use crate::functions::array::collect_array;
use crate::functions::registry::{Args, Param, Registry};
use crate::functions::string::{int_arg, text_arg};

const INT: Param = Param::Is(Type::Int4);
const TEXT: Param = Param::Is(Type::Text);

pub(super) fn register(registry: &mut Registry) {
    registry.f1::<Text, Int4>("ksql.len", |text| {
        Ok((if text.is_ascii() { text.len() } else { text.encode_utf16().count() }) as i32)
    });
    registry.f1::<Bytea, Int4>("ksql.len", |bytes| Ok(bytes.len() as i32));
    registry.f1::<Text, Text>("ksql.lcase", |text| sized(text.to_lowercase()));
    registry.f1::<Text, Text>("ksql.ucase", |text| sized(text.to_uppercase()));
    registry.f1::<Text, Text>("ksql.initcap", initcap);
    registry.f1::<Text, Text>("ksql.trim", |text| Ok(trim(text).to_owned()));
    registry.f3::<Text, Text, Text, Text>("ksql.replace", |text, from, to| {
        check_size(text.matches(from).count().saturating_mul(to.len()))?;
        sized(text.replace(from, to))
    });

    registry.f2::<Text, Int4, Text>("ksql.substring", |text, at| Ok(cut(text, at, i32::MAX)));
    registry
        .f3::<Text, Int4, Int4, Text>("ksql.substring", |text, at, count| Ok(cut(text, at, count)));
    registry.f2::<Bytea, Int4, Bytea>("ksql.substring", |bytes, at| {
        Ok(bytes[span(bytes.len(), at, i32::MAX)].to_vec())
    });
    registry.f3::<Bytea, Int4, Int4, Bytea>("ksql.substring", |bytes, at, count| {
        Ok(bytes[span(bytes.len(), at, count)].to_vec())
    });
    for (name, before) in [("ksql.lpad", true), ("ksql.rpad", false)] {
        registry.f3::<Text, Int4, Text, Nullable<Text>>(name, move |text, width, fill| {
            let padded = pad(&units(text), width, &units(fill), before)?;
            padded.map(|padded| sized(from_units(padded))).transpose()
        });
        registry.f3::<Bytea, Int4, Bytea, Nullable<Bytea>>(name, move |bytes, width, fill| {
            pad(bytes, width, fill, before)
        });
    }

    for ty in [Type::Text, Type::Bytea] {
        let params = vec![Param::Is(ty.clone()); 3];
        registry
            .row("ksql.concat", &params[..2], ty.clone(), |args| concat(args, args.values, &[]))
            .variadic()
            .takes_nulls();
        registry.row("ksql.concat_ws", &params, ty.clone(), concat_ws).variadic().takes_nulls();
        registry.row("ksql.split", &params[..2], Type::array(ty), split);
    }

    for count in 2..=4 {
        registry.row("ksql.instr", &[TEXT, TEXT, INT, INT][..count], INT, instr).takes_nulls();
    }
    registry.row("ksql.elt", &[INT, TEXT], TEXT, elt).variadic().takes_nulls();
    registry.row("ksql.field", &[TEXT, TEXT], INT, field).variadic().takes_nulls();

    registry.f1::<Int4, Nullable<Text>>("ksql.chr", |code| {
        let code = u32::try_from(code).ok().filter(|&code| code <= u32::from(char::MAX));
        code.map(|code| storable(char::from_u32(code).unwrap_or('?').into())).transpose()
    });
    registry.f1::<Text, Nullable<Text>>("ksql.chr", unescape);
    registry.f1::<Text, Text>("ksql.md5", |text| Ok(hex::encode(Md5::digest(text))));
    registry.row("ksql.uuid", &[], TEXT, |_| Ok(Uuid::new_v4().to_string().into())).volatile();
    registry.f1::<Bytea, Nullable<Text>>("ksql.uuid", |bytes| {
        Ok(Uuid::from_slice(bytes).ok().map(|uuid| uuid.to_string()))
    });
}

pub(super) fn units(text: &str) -> Vec<u16> {
    text.encode_utf16().collect()
}

pub(super) fn from_units(units: impl IntoIterator<Item = u16>) -> String {
    char::decode_utf16(units).map(|c| c.unwrap_or('?')).collect()
}

/// Java's `trim`, which takes control characters too.
pub(super) fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c <= ' ')
}

pub(super) fn sized(text: String) -> Result<String> {
    check_size(text.len()).map(|()| text)
}

/// Unlike Java's strings, Weir's can't hold NUL.
pub(super) fn storable(made: String) -> Result<String> {
    text::from_utf8(made.as_bytes())?;
    Ok(made)
}

/// Only white space ends a word, and any before the first is dropped.
fn initcap(text: &str) -> Result<String> {
    let is_space = |c: char| matches!(c, ' ' | '\t'..='\r');
    let mut out = String::with_capacity(text.len());
    for word in text.trim_start_matches(is_space).to_lowercase().split_inclusive(is_space) {
        let mut chars = word.chars();
        out.extend(chars.next().into_iter().flat_map(char::to_uppercase));
        out.push_str(chars.as_str());
    }
    sized(out)
}

/// A negative position counts from the end, and 0 is the same as 1.
fn span(length: usize, position: i32, count: i32) -> Range<usize> {
    let distance = position.unsigned_abs() as usize;
    let start = match position {
        ..0 => length.saturating_sub(distance),
        _ => distance.saturating_sub(1).min(length),
    };
    start..length.min(start + count.max(0) as usize)
}

fn cut(text: &str, position: i32, count: i32) -> String {
    if text.is_ascii() {
        return text[span(text.len(), position, count)].to_owned();
    }
    let mut units = units(text);
    from_units(units.drain(span(units.len(), position, count)))
}

fn pad<T: Copy>(value: &[T], width: i32, fill: &[T], before: bool) -> Result<Option<Vec<T>>> {
    let (Ok(width), false) = (usize::try_from(width), fill.is_empty()) else { return Ok(None) };
    check_size(width)?;
    let value = &value[..width.min(value.len())];
    let padding: Vec<T> = fill.iter().copied().cycle().take(width - value.len()).collect();
    let parts = if before { [&padding[..], value] } else { [value, &padding[..]] };
    Ok(Some(parts.concat()))
}

fn bytes_of(value: &Datum) -> Option<&[u8]> {
    match value {
        Datum::Text(text) => Some(text.as_bytes()),
        Datum::Bytes(bytes) => Some(bytes),
        _ => None,
    }
}

/// NULLs are left out.
fn concat(args: &Args, values: &[Datum], separator: &[u8]) -> Result<Datum> {
    let mut out = Vec::new();
    for (index, part) in values.iter().filter_map(bytes_of).enumerate() {
        let separator = if index > 0 { separator } else { &[] };
        check_size(out.len() + separator.len() + part.len())?;
        out.extend_from_slice(separator);
        out.extend_from_slice(part);
    }
    match args.returns {
        Type::Bytea => Ok(Datum::Bytes(out)),
        _ => String::from_utf8(out).map(Datum::Text).map_err(SqlError::internal),
    }
}

fn concat_ws(args: &Args) -> Result<Datum> {
    let separator = bytes_of(&args.values[0]);
    separator.map_or(Ok(Datum::Null), |separator| concat(args, &args.values[1..], separator))
}

fn split(args: &Args) -> Result<Datum> {
    let [Datum::Bytes(bytes), Datum::Bytes(delimiter)] = args.values else {
        return split_text(text_arg(args, 0), text_arg(args, 1), |part| part.into());
    };
    // With a character for each byte, the search for text serves for bytes.
    let widen = |bytes: &[u8]| bytes.iter().copied().map(char::from).collect::<String>();
    split_text(&widen(bytes), &widen(delimiter), |part| {
        Datum::Bytes(part.chars().map(|c| c as u8).collect())
    })
}

/// An empty delimiter splits between all characters.
fn split_text(text: &str, delimiter: &str, element: fn(&str) -> Datum) -> Result<Datum> {
    let parts = match delimiter {
        _ if text.is_empty() => vec![element(text)],
        "" => collect_array(text.split_inclusive(|_: char| true).map(element))?,
        _ => collect_array(text.split(delimiter).map(element))?,
    };
    Ok(Datum::Array(parts))
}

/// From a negative position the search goes backward, among the matches that end by there.
fn instr(args: &Args) -> Result<Datum> {
    if args.values[2..].iter().any(Datum::is_null) {
        return Ok(Datum::Null);
    }
    let [Datum::Text(text), Datum::Text(needle), ..] = args.values else {
        return Ok(Datum::Int4(0));
    };
    let (text, needle) = (units(text), units(needle));
    let [position, occurrence] = [2, 3].map(|index| int_arg(args, index).unwrap_or(1));
    let distance = position.unsigned_abs() as usize;
    if !(1..=text.len()).contains(&distance) || occurrence < 1 {
        return Ok(Datum::Int4(0));
    }
    let skipped = occurrence as usize - 1;
    let found = if position > 0 {
        (distance - 1..text.len()).filter(|&at| text[at..].starts_with(&needle)).nth(skipped)
    } else {
        let head = &text[..=text.len() - distance];
        (0..head.len()).rev().filter(|&at| head[at..].starts_with(&needle)).nth(skipped)
    };
    Ok(Datum::Int4(found.map_or(0, |at| at as i32 + 1)))
}

fn elt(args: &Args) -> Result<Datum> {
    let index = int_arg(args, 0).and_then(|position| usize::try_from(position - 1).ok());
    Ok(index.and_then(|index| args.values[1..].get(index)).cloned().unwrap_or_default())
}

fn field(args: &Args) -> Result<Datum> {
    let is_sought = |value: &Datum| !value.is_null() && *value == args.values[0];
    Ok(Datum::Int4(args.values[1..].iter().position(is_sought).map_or(0, |at| at as i32 + 1)))
}

/// Reads text that begins with a `\uXXXX` escape.
fn unescape(escaped: &str) -> Result<Option<String>> {
    let Some(rest) = escaped.strip_prefix("\\u").filter(|rest| rest.len() >= 4) else {
        return Ok(None);
    };
    let invalid = || SqlError::invalid_parameter(format!("invalid Unicode escape: \"{escaped}\""));
    let mut units = Vec::new();
    for part in rest.split("\\u") {
        let (digits, after) = part.split_at_checked(4).ok_or_else(invalid)?;
        units.push(u16::from_str_radix(digits, 16).map_err(|_| invalid())?);
        units.extend(after.encode_utf16());
    }
    storable(from_units(units)).map(Some)
}
