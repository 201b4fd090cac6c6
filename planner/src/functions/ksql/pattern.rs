//! `LIKE`, and the functions of Java's regular expressions.

use std::rc::Rc;

use regex::{Captures, Regex};
use weir_types::native::{Bool, Nullable, Text};
use weir_types::{Datum, Result, SqlError, Type};

use super::pattern_syntax;
use crate::functions::array::collect_array;
use crate::functions::pattern::find_all;
use crate::functions::pattern::like::{like, like_escape};
use crate::functions::recent::Recent;
use crate::functions::registry::{Args, Param, Registry};
use crate::functions::string::{append, int_arg, text_arg};

const INT: Param = Param::Is(Type::Int4);
const TEXT: Param = Param::Is(Type::Text);

pub(super) fn register(registry: &mut Registry) {
    registry.f2::<Text, Text, Bool>("ksql.like", |text, pattern| {
        if pattern.contains('\\') {
            like(text, &like_escape(pattern, "")?)
        } else {
            like(text, pattern)
        }
    });
    registry.f3::<Text, Text, Text, Bool>("ksql.like", |text, pattern, escape| {
        like(text, &like_escape(pattern, escape)?)
    });

    let texts = || Type::array(Type::Text);
    registry.f2::<Text, Text, Nullable<Text>>("ksql.regexp_extract", |pattern, text| {
        Ok(compile(pattern, text)?.find(text).map(|found| found.as_str().to_owned()))
    });
    registry.row("ksql.regexp_extract", &[TEXT, TEXT, INT], TEXT, |args| {
        Ok(extract(args, 1)?.and_then(|mut found| found.pop()).unwrap_or_default())
    });
    for params in [&[TEXT, TEXT][..], &[TEXT, TEXT, INT]] {
        registry.row("ksql.regexp_extract_all", params, texts(), |args| {
            extract(args, usize::MAX).map(Datum::from)
        });
    }
    registry.f3::<Text, Text, Text, Text>("ksql.regexp_replace", replace);
    registry.row("ksql.regexp_split_to_array", &[TEXT, TEXT], texts(), split);
}

thread_local! {
    static CACHE: Recent<(String, bool), Regex> = const { Recent::new() };
}

/// The pattern, ready to search this text.
fn compile(pattern: &str, text: &str) -> Result<Rc<Regex>> {
    let whole_line = text.strip_suffix('\n').is_some_and(|line| !line.contains('\n'));
    let make =
        || Ok(((pattern.to_owned(), whole_line), pattern_syntax::compile(pattern, whole_line)?));
    CACHE.with(|cache| cache.find_or_make(|key| key.0 == pattern && key.1 == whole_line, make))
}

/// One group of each of the first matches, unless the pattern has no such group.
fn extract(args: &Args, limit: usize) -> Result<Option<Vec<Datum>>> {
    let text = text_arg(args, 1);
    let regex = compile(text_arg(args, 0), text)?;
    let group = usize::try_from(int_arg(args, 2).unwrap_or(0)).ok();
    let Some(group) = group.filter(|&group| group < regex.captures_len()) else { return Ok(None) };
    let parts = find_all(&regex, text, 1).take(limit).map(|found| found.get(group));
    collect_array(parts.map(|part| Datum::from(part.map(|part| part.as_str())))).map(Some)
}

fn replace(text: &str, pattern: &str, replacement: &str) -> Result<String> {
    let regex = compile(pattern, text)?;
    let (mut out, mut copied) = (String::new(), 0);
    for found in find_all(&regex, text, 1) {
        append(&mut out, &text[copied..found.get_match().start()])?;
        expand(replacement, &regex, &found, &mut out)?;
        copied = found.get_match().end();
    }
    append(&mut out, &text[copied..])?;
    Ok(out)
}

/// In a replacement, `$1` and `${name}` are groups, and a backslash quotes what follows it.
fn expand(replacement: &str, regex: &Regex, found: &Captures, out: &mut String) -> Result<()> {
    let invalid = || {
        SqlError::invalid_parameter(format!("invalid replacement: \"{replacement}\""))
            .with_hint("$1 and ${name} must be groups of the pattern. Write \\$ for a dollar sign.")
    };
    let mut rest = replacement;
    while let Some(at) = rest.find(['\\', '$']) {
        append(out, &rest[..at])?;
        let after = &rest[at + 1..];
        let (inserted, length) = if rest[at..].starts_with('$') {
            let (group, length) = reference(after, regex).ok_or_else(invalid)?;
            (found.get(group).map_or("", |part| part.as_str()), length)
        } else {
            let length = after.chars().next().ok_or_else(invalid)?.len_utf8();
            (&after[..length], length)
        };
        append(out, inserted)?;
        rest = &after[length..];
    }
    append(out, rest)
}

/// The group that the text after a `$` names, and the length of its name.
fn reference(text: &str, regex: &Regex) -> Option<(usize, usize)> {
    if let Some(braced) = text.strip_prefix('{') {
        let (name, _) = braced.split_once('}')?;
        return Some((regex.capture_names().position(|it| it == Some(name))?, name.len() + 2));
    }
    // Digits are taken for as long as they make the number of a group.
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let numbers =
        (1..=digits).map_while(|length| Some((text[..length].parse::<usize>().ok()?, length)));
    numbers.take_while(|&(group, _)| group < regex.captures_len()).last()
}

/// Empty parts are kept, but for those at the end when the pattern matches empty text.
fn split(args: &Args) -> Result<Datum> {
    let text = text_arg(args, 0);
    let regex = compile(text_arg(args, 1), text)?;
    let separators = find_all(&regex, text, 1).map(|found| found.get_match().range());
    let inner = separators.filter(|range| range.end > 0 && range.start < text.len());
    let mut copied = 0;
    let mut parts =
        collect_array(inner.chain(std::iter::once(text.len()..text.len())).map(|range| {
            Datum::from(&text[std::mem::replace(&mut copied, range.end)..range.start])
        }))?;
    if !text.is_empty() && regex.is_match("") {
        parts.truncate(
            parts.iter().rposition(|part| part.as_text() != Some("")).map_or(0, |at| at + 1),
        );
    }
    Ok(Datum::Array(parts))
}
