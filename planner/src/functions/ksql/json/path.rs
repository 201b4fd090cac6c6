//! The paths of `EXTRACTJSONFIELD`: `$`, and then any of `.key`, `[0]`, `[key]` and `["any key"]`.

use std::borrow::Cow;

use weir_types::{Result, SqlError};

/// Each step is a key in an object, and an index in an array.
pub fn steps(path: &str) -> Result<Vec<Cow<'_, str>>> {
    let invalid = || {
        SqlError::invalid_parameter(format!("invalid JSON path \"{path}\""))
            .with_hint("Write a path such as $.items[0].name or $[\"first name\"].")
    };
    let mut rest = path.strip_prefix('$').ok_or_else(invalid)?;
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let (first, after) = step(rest).ok_or_else(invalid)?;
        steps.push(first);
        rest = after;
    }
    Ok(steps)
}

/// The first step, and the text after it.
fn step(path: &str) -> Option<(Cow<'_, str>, &str)> {
    if let Some(rest) = path.strip_prefix('.') {
        return word(rest, "_:@");
    }
    let rest = path.strip_prefix('[')?;
    let (key, rest) = rest.strip_prefix('"').map_or_else(|| word(rest, "_"), quoted)?;
    Some((key, rest.strip_prefix(']')?))
}

fn word<'a>(text: &'a str, marks: &str) -> Option<(Cow<'a, str>, &'a str)> {
    let end = text.find(|c: char| !c.is_alphanumeric() && !marks.contains(c));
    let (word, rest) = text.split_at(end.unwrap_or(text.len()));
    (!word.is_empty()).then_some((Cow::Borrowed(word), rest))
}

/// Only a quote and a backslash can be escaped.
fn quoted(text: &str) -> Option<(Cow<'_, str>, &str)> {
    let (mut chars, mut key) = (text.chars(), String::new());
    loop {
        match chars.next()? {
            '"' => return Some((Cow::Owned(key), chars.as_str())),
            '\\' => key.push(chars.next().filter(|c| matches!(c, '"' | '\\'))?),
            c => key.push(c),
        }
    }
}
