//! The columns that a sample of JSON records calls for.
//!
//! All the values that one member has in the sample are looked at together. Their look suggests
//! types, and the first that the reader takes for every one of them is chosen, so a good record of
//! the sample always decodes. Text is the last resort, as it takes any value.

use std::collections::HashMap;

use jiter::{Jiter, Peek};
use weir_types::record::TimeUnit;
use weir_types::{Dialect, Field, Result, SqlError, SqlState, Type};

use super::json::{self, malformed};
use super::scalar::number::same_digits;
use super::{Rules, invalid};

const MAX_COLUMNS: usize = 1000;
/// An object with more names than this is likely to be keyed by data, and is `jsonb`.
const MAX_FIELDS: usize = 100;
/// So is what lies within this many structs and arrays.
const MAX_NESTING: usize = 8;
const DECLARE: &str = "Declare the columns, or give the value_format that the records are in.";

/// The names of its members, and their values as JSON text.
type Object<'a> = Vec<(String, &'a str)>;

/// Records that are not JSON objects are passed over, unless all are such.
pub fn infer(values: &[&[u8]], dialect: Dialect) -> Result<Vec<Field>> {
    let records: Vec<_> = values.iter().map(|value| json::utf8(value)).collect();
    let (mut objects, mut flaw) = (Vec::new(), None);
    for record in &records {
        match record.as_deref().map_err(SqlError::clone).and_then(whole_record) {
            Ok(object) => objects.push(object),
            Err(error) => flaw = flaw.or(Some(error)),
        }
    }
    let columns = gather(&objects, dialect);
    if columns.is_empty() {
        let message = "cannot infer columns: no sampled record is a JSON object with members";
        let error = SqlError::new(SqlState::INVALID_TABLE_DEFINITION, message).with_hint(DECLARE);
        return Err(match flaw {
            Some(flaw) => error.with_detail(format!("The first bad record: {flaw}.")),
            None => error,
        });
    }
    if columns.len() > MAX_COLUMNS {
        let message = format!("cannot infer columns: the sample has over {MAX_COLUMNS} members");
        return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
            .with_hint("Declare the columns that you need."));
    }
    Ok(fields(columns, 0, Rules { dialect, unit: TimeUnit::default() }))
}

fn whole_record(bytes: &[u8]) -> Result<Object<'_>> {
    json::check_depth(bytes)?;
    if !bytes.trim_ascii_start().starts_with(b"{") {
        return Err(json::not_an_object(bytes));
    }
    members(bytes)
}

fn members(object: &[u8]) -> Result<Object<'_>> {
    let (mut json, mut found) = (json::open(object), Vec::new());
    let mut name = json.next_object().map_err(malformed)?.map(str::to_owned);
    while let Some(member) = name {
        let peek = json.peek().map_err(malformed)?;
        found.push((member, take(&mut json, peek)?));
        name = json.next_key().map_err(malformed)?.map(str::to_owned);
    }
    json.finish().map_err(malformed)?;
    Ok(found)
}

/// The elements of all the arrays.
fn elements<'a>(arrays: &[&'a str]) -> Result<Vec<&'a str>> {
    let mut found = Vec::new();
    for &array in arrays {
        let mut json = json::open(array.as_bytes());
        let mut next = json.next_array().map_err(malformed)?;
        while let Some(peek) = next {
            found.push(take(&mut json, peek)?);
            next = json.array_step().map_err(malformed)?;
        }
    }
    Ok(found)
}

fn take<'a>(json: &mut Jiter<'a>, peek: Peek) -> Result<&'a str> {
    let start = json.current_index();
    json.known_skip(peek).map_err(malformed)?;
    str::from_utf8(json.slice_to_current(start)).map_err(|_| invalid("it is not valid UTF-8"))
}

/// Each column's name and values, in the order first seen. Names that differ only in case are one
/// column, unless an object has two of them: then each spelling is one, lest a value be lost.
fn gather<'a>(objects: &[Object<'a>], dialect: Dialect) -> Vec<(String, Vec<&'a str>)> {
    let fold = |name: &str| match dialect {
        Dialect::Postgres => name.chars().flat_map(char::to_lowercase).collect::<String>(),
        Dialect::Ksqldb => name.to_ascii_lowercase(),
    };
    let mut clashes: HashMap<String, bool> = HashMap::new();
    for object in objects {
        let mut spellings = HashMap::new();
        for (name, _) in object {
            let clash = *spellings.entry(fold(name)).or_insert(name) != name;
            *clashes.entry(fold(name)).or_default() |= clash;
        }
    }
    let (mut places, mut columns) = (HashMap::new(), Vec::<(String, Vec<&'a str>)>::new());
    for (name, value) in objects.iter().flatten().filter(|(name, _)| is_identifier(name)) {
        let folded = fold(name);
        let own = clashes[&folded].then_some(name);
        let place = *places.entry((folded, own)).or_insert(columns.len());
        if place == columns.len() {
            let name = if own.is_some() { dialect.spell(name) } else { name.to_ascii_lowercase() };
            columns.push((name, Vec::new()));
        }
        columns[place].1.push(*value);
    }
    columns
}

fn is_identifier(name: &str) -> bool {
    !name.is_empty() && !name.contains('\0')
}

fn fields(columns: Vec<(String, Vec<&str>)>, nesting: usize, rules: Rules) -> Vec<Field> {
    let typed = columns.into_iter().map(|(name, values)| (name, type_of(values, nesting, rules)));
    typed.map(|(name, ty)| Field::new(name, ty)).collect()
}

fn type_of(mut values: Vec<&str>, nesting: usize, rules: Rules) -> Type {
    let reads = |value: &str, ty: &Type| json::read_text(value, ty, rules).is_ok();
    // A string that not even text holds, such as one with a NUL, is in a bad record.
    values
        .retain(|value| *value != "null" && (!value.starts_with('"') || reads(value, &Type::Text)));
    let candidates = if values.is_empty() {
        Vec::new()
    } else if !values.iter().any(|value| value.starts_with(['[', '{'])) {
        scalar_candidates(&values, rules.dialect)
    } else if let Some(ty) = nested(&values, nesting, rules) {
        return ty;
    } else {
        vec![Type::Jsonb]
    };
    let holds_all = |ty: &Type| values.iter().all(|value| reads(value, ty));
    candidates.into_iter().find(holds_all).unwrap_or(Type::Text)
}

fn nested(values: &[&str], nesting: usize, rules: Rules) -> Option<Type> {
    let all = |bracket: char| values.iter().all(|value| value.starts_with(bracket));
    if nesting == MAX_NESTING || !(all('[') || all('{')) {
        return None;
    }
    if all('[') {
        return Some(Type::array(type_of(elements(values).ok()?, nesting + 1, rules)));
    }
    let objects: Vec<_> =
        values.iter().map(|value| members(value.as_bytes()).ok()).collect::<Option<_>>()?;
    let columns = gather(&objects, rules.dialect);
    let named = objects.iter().flatten().all(|(name, _)| is_identifier(name));
    (named && (1..=MAX_FIELDS).contains(&columns.len()))
        .then(|| Type::structure(fields(columns, nesting + 1, rules)))
}

/// The best first. Strings that look like numbers or booleans count as such only beside real ones,
/// as alone they may be codes.
fn scalar_candidates(values: &[&str], dialect: Dialect) -> Vec<Type> {
    let all = |test: fn(&str) -> bool| values.iter().all(|value| test(value.trim_matches('"')));
    if values.iter().all(|value| value.starts_with('"')) {
        if !all(|text| iso_time(text).is_some()) {
            Vec::new()
        } else if all(|text| iso_time(text) == Some("")) {
            vec![Type::Date]
        } else if all(|text| iso_time(text).is_some_and(is_zoneless)) {
            vec![Type::Timestamp]
        } else {
            vec![Type::Timestamptz]
        }
    } else if all(|text| matches!(text, "true" | "false")) {
        vec![Type::Bool]
    } else if !all(is_number) {
        Vec::new()
    } else if all(|text| text.parse::<i64>().is_ok()) {
        vec![Type::Int8]
    } else if !all(is_double) {
        vec![Type::NUMERIC]
    } else if dialect == Dialect::Postgres && all(|text| !text.contains(['e', 'E'])) {
        vec![Type::NUMERIC, Type::Float8]
    } else {
        // Programs that print exponents print floats, whose next may be beyond a numeric's range.
        vec![Type::Float8]
    }
}

/// What follows the date, in text that begins as an ISO 8601 date or timestamp does.
fn iso_time(text: &str) -> Option<&str> {
    let like = |pattern: &str| {
        let fits = |(byte, wanted): (u8, u8)| match wanted {
            b'9' => byte.is_ascii_digit(),
            _ => byte.eq_ignore_ascii_case(&wanted),
        };
        text.len() >= pattern.len() && text.bytes().zip(pattern.bytes()).all(fits)
    };
    let date = ["9999-99-99T9", "9999-99-99 9", "99999999T999"].into_iter().any(like);
    if date {
        text.find(['T', 't', ' ']).map(|at| &text[at + 1..])
    } else {
        (text.len() == 10 && like("9999-99-99")).then_some("")
    }
}

fn is_zoneless(time: &str) -> bool {
    time.bytes().all(|byte| matches!(byte, b'0'..=b':' | b'.' | b','))
}

fn is_number(text: &str) -> bool {
    let mut json = json::open(text.as_bytes());
    json.next_number_bytes().is_ok() && json.finish().is_ok()
}

/// Whether a double gives every digit back.
fn is_double(text: &str) -> bool {
    text.parse::<f64>().is_ok_and(|float| same_digits(text, &format!("{float:e}")))
}

#[cfg(test)]
mod tests;
