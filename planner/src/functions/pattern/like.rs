//! `LIKE` and `ILIKE`, and the rewriting of patterns for `ESCAPE` and `SIMILAR TO`.

use weir_types::native::{Bool, Text};
use weir_types::text::check_size;
use weir_types::{Result, SqlError, SqlState};

use crate::functions::registry::Registry;
use crate::functions::string::lower;

const INVALID_USE_OF_ESCAPE_CHARACTER: SqlState = SqlState("2200C");
const INVALID_ESCAPE_SEQUENCE: SqlState = SqlState("22025");

pub(super) fn register(registry: &mut Registry) {
    for (name, wanted) in [("~~", true), ("!~~", false)] {
        registry
            .f2::<Text, Text, Bool>(name, move |text, pattern| Ok(like(text, pattern)? == wanted));
    }
    for (name, wanted) in [("~~*", true), ("!~~*", false)] {
        registry.f2::<Text, Text, Bool>(name, move |text, pattern| {
            Ok(like(&lower(text), &lower(pattern))? == wanted)
        });
    }
    registry.f2::<Text, Text, Text>("like_escape", like_escape);
    registry.f1::<Text, Text>("similar_to_escape", |pattern| similar_to_escape(pattern, "\\"));
    registry.f2::<Text, Text, Text>("similar_to_escape", similar_to_escape);
}

pub fn like(text: &str, pattern: &str) -> Result<bool> {
    if pattern.bytes().any(|byte| matches!(byte, b'_' | b'\\')) {
        return like_by_character(text, pattern);
    }
    // With no wildcard but `%`, this is a prefix, a suffix and a substring search for each piece.
    let Some((prefix, rest)) = pattern.split_once('%') else { return Ok(text == pattern) };
    let (pieces, suffix) = rest.rsplit_once('%').unwrap_or(("", rest));
    let Some(middle) = text.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix)) else {
        return Ok(false);
    };
    let (earlier, last) = pieces.rsplit_once('%').unwrap_or(("", pieces));
    let rest = earlier
        .split_terminator('%')
        .try_fold(middle, |rest, piece| rest.split_once(piece).map(|(_, after)| after));
    Ok(rest.is_some_and(|rest| rest.contains(last)))
}

/// Only the latest `%` ever needs to take more, so the cost is at most text times pattern.
fn like_by_character(text: &str, pattern: &str) -> Result<bool> {
    let (mut text, mut pattern) = (text.chars(), pattern.chars());
    let mut retry = None;
    loop {
        if text.as_str().is_empty() {
            return Ok(pattern.all(|c| c == '%'));
        }
        let matched = match pattern.next() {
            Some('%') if pattern.as_str().is_empty() => return Ok(true),
            Some('%') => {
                retry = Some((text.clone(), pattern.clone()));
                true
            }
            Some('_') => text.next().is_some(),
            Some('\\') if pattern.as_str().is_empty() => {
                let message = "LIKE pattern must not end with escape character";
                return Err(SqlError::new(INVALID_ESCAPE_SEQUENCE, message));
            }
            Some('\\') => text.next() == pattern.next(),
            literal => text.next() == literal,
        };
        if !matched {
            let Some((later, after_wildcard)) = &mut retry else { return Ok(false) };
            later.next();
            (text, pattern) = (later.clone(), after_wildcard.clone());
        }
    }
}

fn escape_character(escape: &str) -> Result<Option<char>> {
    if escape.chars().nth(1).is_some() {
        return Err(SqlError::new(INVALID_ESCAPE_SEQUENCE, "invalid escape string")
            .with_hint("Escape string must be empty or one character."));
    }
    Ok(escape.chars().next())
}

/// The same pattern with a backslash for its escape character.
pub fn like_escape(pattern: &str, escape: &str) -> Result<String> {
    let escape = escape_character(escape)?;
    let (mut out, mut chars) = (String::new(), pattern.chars());
    while let Some(c) = chars.next() {
        if Some(c) == escape {
            out.push('\\');
            out.extend(chars.next());
        } else if c == '\\' {
            out.push_str("\\\\");
        } else {
            out.push(c);
        }
    }
    check_size(out.len())?;
    Ok(out)
}

/// The regular expression that a `SIMILAR TO` pattern stands for.
fn similar_to_escape(pattern: &str, escape: &str) -> Result<String> {
    let escape = escape_character(escape)?;
    let mut separators = ["){1,1}?(", "){1,1}(?:"].into_iter();
    let too_many = || {
        let message =
            "SQL regular expression may not contain more than two escape-double-quote separators";
        SqlError::new(INVALID_USE_OF_ESCAPE_CHARACTER, message)
    };
    let (mut out, mut chars) = (String::from("^(?:"), pattern.chars());
    // How deep in brackets this is, and where the members of the outermost begin.
    let (mut depth, mut members) = (0usize, 0);
    while let Some(c) = chars.next() {
        match c {
            _ if Some(c) == escape => match chars.next() {
                Some('"') if depth == 0 => out.push_str(separators.next().ok_or_else(too_many)?),
                Some(escaped) => out.extend(['\\', escaped]),
                None => {}
            },
            '\\' => out.push_str("\\\\"),
            '[' => {
                out.push(c);
                members = if depth == 0 { out.len() } else { members };
                depth += 1;
            }
            _ if depth > 0 => {
                depth -= usize::from(c == ']' && !matches!(&out[members..], "" | "^"));
                out.push(c);
            }
            '%' => out.push_str(".*"),
            '_' => out.push('.'),
            '(' => out.push_str("(?:"),
            '.' | '^' | '$' => out.extend(['\\', c]),
            _ => out.push(c),
        }
    }
    out.push_str(")$");
    check_size(out.len())?;
    Ok(out)
}
