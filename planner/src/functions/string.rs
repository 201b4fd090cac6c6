//! Functions of text. Positions and lengths count characters, from 1.

mod encoding;
mod format;
mod number;

use std::ops::Range;

use itertools::Either;
use weir_types::native::{Bool, Bytea, Int4, Text};
use weir_types::text::check_size;
use weir_types::{Datum, Result, SqlError, SqlState};

use super::registry::{Args, Registry};

pub(super) fn register(registry: &mut Registry) {
    encoding::register(registry);
    format::register(registry);
    number::register(registry);

    for name in ["length", "char_length", "character_length"] {
        registry.f1::<Text, Int4>(name, |text| Ok(text.chars().count() as i32));
    }
    registry.f1::<Text, Int4>("octet_length", |text| Ok(text.len() as i32));
    registry.f1::<Text, Int4>("bit_length", |text| bits(text.len()));
    for name in ["length", "octet_length"] {
        registry.f1::<Bytea, Int4>(name, |bytes| Ok(bytes.len() as i32));
    }
    registry.f1::<Bytea, Int4>("bit_length", |bytes| bits(bytes.len()));

    registry.f1::<Text, Text>("lower", |text| Ok(lower(text)));
    registry.f1::<Text, Text>("upper", |text| Ok(upper(text)));
    registry.f1::<Text, Text>("initcap", |text| Ok(initcap(text)));

    for name in ["substr", "substring"] {
        registry.f2::<Text, Int4, Text>(name, |text, start| {
            Ok(cut(text, span(start, None)?).to_owned())
        });
        registry.f3::<Text, Int4, Int4, Text>(name, |text, start, count| {
            Ok(cut(text, span(start, Some(count))?).to_owned())
        });
        registry.f2::<Bytea, Int4, Bytea>(name, |bytes, start| {
            Ok(cut_bytes(bytes, span(start, None)?))
        });
        registry.f3::<Bytea, Int4, Int4, Bytea>(name, |bytes, start, count| {
            Ok(cut_bytes(bytes, span(start, Some(count))?))
        });
    }
    registry.f2::<Text, Int4, Text>("left", |text, count| {
        let chars = count.unsigned_abs() as usize;
        let end = if count < 0 { offset_back(text, chars) } else { offset(text, chars) };
        Ok(text[..end].to_owned())
    });
    registry.f2::<Text, Int4, Text>("right", |text, count| {
        let chars = count.unsigned_abs() as usize;
        let start = if count < 0 { offset(text, chars) } else { offset_back(text, chars) };
        Ok(text[start..].to_owned())
    });
    for name in ["strpos", "position"] {
        registry.f2::<Text, Text, Int4>(name, |text, needle| {
            Ok(text.find(needle).map_or(0, |at| text[..at].chars().count() as i32 + 1))
        });
    }
    for name in ["starts_with", "^@"] {
        registry.f2::<Text, Text, Bool>(name, |text, prefix| Ok(text.starts_with(prefix)));
    }
    registry.f3::<Text, Text, Int4, Text>("split_part", split_part);

    for (name, start, end) in
        [("btrim", true, true), ("ltrim", true, false), ("rtrim", false, true)]
    {
        registry.f1::<Text, Text>(name, move |text| Ok(trim(text, " ", start, end)));
        registry.f2::<Text, Text, Text>(name, move |text, set| Ok(trim(text, set, start, end)));
    }
    for (name, before) in [("lpad", true), ("rpad", false)] {
        registry.f2::<Text, Int4, Text>(name, move |text, width| pad(text, width, " ", before));
        registry.f3::<Text, Int4, Text, Text>(name, move |text, width, fill| {
            pad(text, width, fill, before)
        });
    }

    registry.f2::<Text, Text, Text>("||", |left, right| join(&[left, right]));
    registry.f2::<Bytea, Bytea, Bytea>("||", |left, right| {
        check_size(left.len() + right.len())?;
        Ok([left, right].concat())
    });
    registry.f2::<Text, Int4, Text>("repeat", |text, count| {
        let count = count.max(0) as usize;
        check_size(text.len().saturating_mul(count))?;
        Ok(text.repeat(count))
    });
    registry.f1::<Text, Text>("reverse", |text| Ok(text.chars().rev().collect()));
    registry.f3::<Text, Text, Text, Text>("replace", replace);
    registry.f3::<Text, Text, Text, Text>("translate", translate);
    registry.f3::<Text, Text, Int4, Text>("overlay", |text, insert, start| {
        overlay(text, insert, start, insert.chars().count() as i32)
    });
    registry.f4::<Text, Text, Int4, Int4, Text>("overlay", overlay);
}

/// A text argument, which is empty if it is NULL or left out.
pub(super) fn text_arg<'a>(args: &Args<'a>, index: usize) -> &'a str {
    args.values.get(index).and_then(Datum::as_text).unwrap_or_default()
}

/// An integer argument, unless it is NULL or left out.
pub(super) fn int_arg(args: &Args, index: usize) -> Option<i64> {
    args.values.get(index).and_then(Datum::as_int)
}

/// Adds to a result that may not outgrow a value.
pub(super) fn append(out: &mut String, text: &str) -> Result<()> {
    check_size(out.len() + text.len())?;
    out.push_str(text);
    Ok(())
}

pub(super) fn join(parts: &[&str]) -> Result<String> {
    check_size(parts.iter().map(|part| part.len()).sum())?;
    Ok(parts.concat())
}

fn bits(bytes: usize) -> Result<i32> {
    i32::try_from(bytes * 8).map_err(|_| SqlError::out_of_range("integer"))
}

pub(super) fn lower(text: &str) -> String {
    if text.is_ascii() { text.to_ascii_lowercase() } else { text.chars().map(lower_char).collect() }
}

fn upper(text: &str) -> String {
    if text.is_ascii() { text.to_ascii_uppercase() } else { text.chars().map(upper_char).collect() }
}

fn lower_char(c: char) -> char {
    c.to_lowercase().next().unwrap_or(c)
}

/// One character stays one character, as in PostgreSQL: `ß` does not become `SS`.
fn upper_char(c: char) -> char {
    let mut upper = c.to_uppercase();
    if upper.len() == 1 { upper.next().unwrap_or(c) } else { c }
}

fn initcap(text: &str) -> String {
    let mut in_word = false;
    let recase = |c: char| {
        let recased = if in_word { lower_char(c) } else { upper_char(c) };
        in_word = c.is_alphanumeric();
        recased
    };
    text.chars().map(recase).collect()
}

/// Where the first `chars` characters end.
fn offset(text: &str, chars: usize) -> usize {
    if chars >= text.len() {
        return text.len();
    }
    text.char_indices().nth(chars).map_or(text.len(), |(at, _)| at)
}

/// Where the last `chars` characters begin.
fn offset_back(text: &str, chars: usize) -> usize {
    text.char_indices().rev().take(chars).last().map_or(text.len(), |(at, _)| at)
}

fn negative_length() -> SqlError {
    SqlError::new(SqlState::SUBSTRING_ERROR, "negative substring length not allowed")
}

/// The positions, from 0, that `substr` takes. Those before the start use up the count too.
fn span(start: i32, count: Option<i32>) -> Result<Range<usize>> {
    let start = i64::from(start) - 1;
    let end = match count {
        Some(..0) => return Err(negative_length()),
        Some(count) => (start + i64::from(count)).max(0) as usize,
        None => usize::MAX,
    };
    Ok(start.max(0) as usize..end)
}

fn cut(text: &str, chars: Range<usize>) -> &str {
    let rest = &text[offset(text, chars.start)..];
    &rest[..offset(rest, chars.len())]
}

fn cut_bytes(bytes: &[u8], span: Range<usize>) -> Vec<u8> {
    bytes[span.start.min(bytes.len())..span.end.min(bytes.len())].to_vec()
}

/// What lies between the delimiters. One of a single character is found several times faster.
fn parts<'a>(text: &'a str, delimiter: &str) -> impl Iterator<Item = &'a str> {
    match delimiter.parse::<char>() {
        Ok(character) => Either::Left(text.split(character)),
        Err(_) => Either::Right(text.split(delimiter)),
    }
}

fn split_part(text: &str, delimiter: &str, field: i32) -> Result<String> {
    if field == 0 {
        return Err(SqlError::invalid_parameter("field position must not be zero"));
    }
    let nth = field.unsigned_abs() as usize;
    let part = if delimiter.is_empty() {
        (nth == 1).then_some(text)
    } else if field > 0 {
        parts(text, delimiter).nth(nth - 1)
    } else {
        // Delimiters that overlap are found from the left, whichever end the count is from.
        let index = parts(text, delimiter).count().checked_sub(nth);
        index.and_then(|index| parts(text, delimiter).nth(index))
    };
    Ok(part.unwrap_or_default().to_owned())
}

fn trim(text: &str, set: &str, start: bool, end: bool) -> String {
    let listed = |c: char| set.contains(c);
    let text = if start { text.trim_start_matches(listed) } else { text };
    let text = if end { text.trim_end_matches(listed) } else { text };
    text.to_owned()
}

fn pad(text: &str, width: i32, fill: &str, before: bool) -> Result<String> {
    let width = width.max(0) as usize;
    let text = &text[..offset(text, width)];
    let missing = if fill.is_empty() { 0 } else { width - text.chars().count() };
    check_size(missing)?;
    let padding: String = fill.chars().cycle().take(missing).collect();
    if before { join(&[padding.as_str(), text]) } else { join(&[text, padding.as_str()]) }
}

fn replace(text: &str, from: &str, to: &str) -> Result<String> {
    if from.is_empty() {
        return Ok(text.to_owned());
    }
    let mut out = String::with_capacity(text.len());
    for (index, part) in parts(text, from).enumerate() {
        append(&mut out, if index > 0 { to } else { "" })?;
        append(&mut out, part)?;
    }
    Ok(out)
}

fn translate(text: &str, from: &str, to: &str) -> Result<String> {
    let map = |c: char| match from.chars().position(|listed| listed == c) {
        Some(index) => to.chars().nth(index),
        None => Some(c),
    };
    let out: String = text.chars().filter_map(map).collect();
    check_size(out.len())?;
    Ok(out)
}

fn overlay(text: &str, insert: &str, start: i32, count: i32) -> Result<String> {
    if start <= 0 {
        return Err(negative_length());
    }
    let resume = start.checked_add(count).ok_or_else(|| SqlError::out_of_range("integer"))?;
    join(&[cut(text, 0..start as usize - 1), insert, cut(text, span(resume, None)?)])
}
