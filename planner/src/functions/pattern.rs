//! Functions of regular expressions, which match in linear time.

pub(super) mod like;
mod syntax;

use std::rc::Rc;

use regex::{Captures, Match, Regex};
use weir_types::native::{Bool, Nullable, Text};
use weir_types::{Datum, Result, SqlError, Type};

use super::array::{collect_array, rows};
use super::recent::Recent;
use super::registry::{Args, Param, Registry, RowIter};
use super::string::{append, int_arg, text_arg};
use syntax::Compiled;

const TEXT: Param = Param::Is(Type::Text);
const INT: Param = Param::Is(Type::Int4);

pub(super) fn register(registry: &mut Registry) {
    like::register(registry);

    let operators = [("~", "", true), ("!~", "", false), ("~*", "i", true), ("!~*", "i", false)];
    for (name, flags, wanted) in operators {
        registry.f2::<Text, Text, Bool>(name, move |text, pattern| {
            Ok(compile(pattern, flags)?.regex.is_match(text) == wanted)
        });
    }
    registry.f2::<Text, Text, Nullable<Text>>("substring", |text, pattern| {
        let compiled = compile(pattern, "")?;
        let found = compiled.for_extraction()?.captures(text);
        let part = found.and_then(|found| found.get(usize::from(found.len() > 1)));
        Ok(part.map(|part| part.as_str().to_owned()))
    });

    let texts = || Param::Is(Type::array(Type::Text));
    for params in [&[TEXT, TEXT][..], &[TEXT, TEXT, TEXT]] {
        registry.row("regexp_like", params, Type::Bool, |args| {
            Ok(compile_once("regexp_like", args, 2)?.regex.is_match(text_arg(args, 0)).into())
        });
        registry.row("regexp_match", params, texts(), |args| {
            let compiled = compile_once("regexp_match", args, 2)?;
            let found = compiled.for_extraction()?.captures(text_arg(args, 0));
            found.as_ref().map_or(Ok(Datum::Null), groups)
        });
        registry.set("regexp_matches", params, &[("regexp_matches", texts())], regexp_matches);
        registry.row("regexp_split_to_array", params, texts(), |args| {
            split("regexp_split_to_array", args).map(Datum::Array)
        });
        registry.set("regexp_split_to_table", params, &[("regexp_split_to_table", TEXT)], |args| {
            split("regexp_split_to_table", args).map(rows)
        });
    }
    for count in 2..=4 {
        registry.row("regexp_count", &[TEXT, TEXT, INT, TEXT][..count], Type::Int4, regexp_count);
    }
    for count in 2..=6 {
        let params = [TEXT, TEXT, INT, INT, TEXT, INT];
        registry.row("regexp_substr", &params[..count], Type::Text, regexp_substr);
    }
    for count in 2..=7 {
        let params = [TEXT, TEXT, INT, INT, INT, TEXT, INT];
        registry.row("regexp_instr", &params[..count], Type::Int4, regexp_instr);
    }
    registry.row("regexp_replace", &[TEXT, TEXT, TEXT, TEXT], Type::Text, regexp_replace);
    for count in 3..=6 {
        let params = [TEXT, TEXT, TEXT, INT, INT, TEXT];
        registry.row("regexp_replace", &params[..count], Type::Text, regexp_replace);
    }
}

thread_local! {
    static CACHE: Recent<(String, String), Compiled> = const { Recent::new() };
}

fn compile(pattern: &str, flags: &str) -> Result<Rc<Compiled>> {
    let make = || Ok(((pattern.to_owned(), flags.to_owned()), syntax::compile(pattern, flags)?));
    CACHE.with(|cache| cache.find_or_make(|key| key.0 == pattern && key.1 == flags, make))
}

/// The pattern of a function that has no use for the flag `g`.
fn compile_once(function: &str, args: &Args, flags_at: usize) -> Result<Rc<Compiled>> {
    let flags = text_arg(args, flags_at);
    if flags.contains('g') {
        let message = format!("{function}() does not support the \"global\" option");
        return Err(SqlError::invalid_parameter(message));
    }
    compile(text_arg(args, 1), flags)
}

/// An optional argument that may not be below `least`, which is also its default.
fn at_least(args: &Args, index: usize, name: &str, least: i64) -> Result<usize> {
    let value = int_arg(args, index).unwrap_or(least);
    if value < least {
        let message = format!("invalid value for parameter \"{name}\": {value}");
        return Err(SqlError::invalid_parameter(message));
    }
    Ok(value as usize)
}

/// The matches from a position on. Unlike in `captures_iter`, an empty one may touch the last.
pub(super) fn find_all<'a>(
    regex: &Regex,
    text: &'a str,
    start: usize,
) -> impl Iterator<Item = Captures<'a>> {
    let mut next = text.char_indices().map(|(at, _)| at).chain([text.len()]).nth(start - 1);
    std::iter::from_fn(move || {
        let found = regex.captures_at(text, next?)?;
        let whole = found.get_match();
        next = if whole.is_empty() {
            text[whole.end()..].chars().next().map(|c| whole.end() + c.len_utf8())
        } else {
            Some(whole.end())
        };
        Some(found)
    })
}

/// What each group matched, or the whole match if there are no groups.
fn groups(found: &Captures) -> Result<Datum> {
    let parts = found.iter().skip(usize::from(found.len() > 1));
    collect_array(parts.map(|part| Datum::from(part.map(|part| part.as_str())))).map(Datum::Array)
}

fn regexp_matches(args: &Args) -> Result<RowIter> {
    let flags = text_arg(args, 2);
    let compiled = compile(text_arg(args, 1), flags)?;
    let limit = if flags.contains('g') { usize::MAX } else { 1 };
    let found = find_all(compiled.for_extraction()?, text_arg(args, 0), 1).take(limit);
    let arrays = found.map(|found| groups(&found));
    itertools::process_results(arrays, |arrays| collect_array(arrays).map(rows))?
}

fn split(function: &str, args: &Args) -> Result<Vec<Datum>> {
    let compiled = compile_once(function, args, 2)?;
    let text = text_arg(args, 0);
    let separators = find_all(compiled.for_extraction()?, text, 1);
    let ranges = separators.map(|found| found.get_match().range());
    // An empty match at either end of the text, or just after a separator, separates nothing.
    let mut copied = 0;
    let parts = ranges.filter(|range| range.start < text.len()).map(Some).chain([None]);
    collect_array(parts.filter_map(|separator| match separator {
        Some(range) if range.end == copied => None,
        Some(range) => Some(text[std::mem::replace(&mut copied, range.end)..range.start].into()),
        None => Some(text[copied..].into()),
    }))
}

fn regexp_count(args: &Args) -> Result<Datum> {
    let start = at_least(args, 2, "start", 1)?;
    let compiled = compile_once("regexp_count", args, 3)?;
    let count = find_all(compiled.for_extraction()?, text_arg(args, 0), start).count();
    Ok(Datum::Int4(count as i32))
}

/// The part that the arguments pick: a start, which match, and after the flags which group.
fn pick<'a>(function: &str, args: &Args<'a>, flags_at: usize) -> Result<Option<Match<'a>>> {
    let (start, nth) = (at_least(args, 2, "start", 1)?, at_least(args, 3, "n", 1)?);
    let group = at_least(args, flags_at + 1, "subexpr", 0)?;
    let compiled = compile_once(function, args, flags_at)?;
    let found = find_all(compiled.for_extraction()?, text_arg(args, 0), start).nth(nth - 1);
    // With no groups, the whole match counts as the first.
    Ok(found.and_then(|found| found.get(if group == 1 && found.len() == 1 { 0 } else { group })))
}

fn regexp_substr(args: &Args) -> Result<Datum> {
    Ok(pick("regexp_substr", args, 4)?.map(|part| part.as_str()).into())
}

fn regexp_instr(args: &Args) -> Result<Datum> {
    let end = at_least(args, 4, "endoption", 0)?;
    if end > 1 {
        let message = format!("invalid value for parameter \"endoption\": {end}");
        return Err(SqlError::invalid_parameter(message));
    }
    let at =
        pick("regexp_instr", args, 5)?.map(|part| if end == 1 { part.end() } else { part.start() });
    Ok(Datum::Int4(at.map_or(0, |at| text_arg(args, 0)[..at].chars().count() as i32 + 1)))
}

fn regexp_replace(args: &Args) -> Result<Datum> {
    let (text, replacement) = (text_arg(args, 0), text_arg(args, 2));
    let flags = text_arg(args, if args.values.len() == 4 { 3 } else { 5 });
    let start = at_least(args, 3, "start", 1)?;
    let nth = match int_arg(args, 4) {
        Some(_) => at_least(args, 4, "n", 0)?,
        None => usize::from(!flags.contains('g')),
    };
    let (skip, limit) = if nth == 0 { (0, usize::MAX) } else { (nth - 1, 1) };
    let compiled = compile(text_arg(args, 1), flags)?;
    let (mut out, mut copied) = (String::new(), 0);
    for found in find_all(compiled.for_extraction()?, text, start).skip(skip).take(limit) {
        append(&mut out, &text[copied..found.get_match().start()])?;
        expand(replacement, &found, &mut out)?;
        copied = found.get_match().end();
    }
    append(&mut out, &text[copied..])?;
    Ok(Datum::Text(out))
}

/// In a replacement, `\1` to `\9` are groups, `\&` is the match and `\\` a backslash.
fn expand(mut replacement: &str, found: &Captures, out: &mut String) -> Result<()> {
    let group = |index: u8| found.get(usize::from(index)).map_or("", |part| part.as_str());
    while let Some((before, after)) = replacement.split_once('\\') {
        let (inserted, length) = match after.bytes().next() {
            Some(digit @ b'1'..=b'9') => (group(digit - b'0'), 1),
            Some(b'&') => (group(0), 1),
            Some(b'\\') => ("\\", 1),
            _ => ("\\", 0),
        };
        append(out, before)?;
        append(out, inserted)?;
        replacement = &after[length..];
    }
    append(out, replacement)
}
