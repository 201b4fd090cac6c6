//! One line of CSV, with no terminator, quoted as ksqlDB's Apache Commons CSV quotes it.
//!
//! An empty field is NULL. So is `""` to ksqlDB; in PostgreSQL's dialect that is the empty string,
//! as it is to `COPY`. The delimiter may be any character, which rules out the `csv` crate.

use std::borrow::Cow;

use weir_types::record::write_plain;
use weir_types::{Datum, Dialect, Result, SqlError, Type};

use super::{Cell, Rules, blame, invalid, scalar};

const LINE_BREAKS: [char; 2] = ['\r', '\n'];
const BYTE_ORDER_MARK: char = '\u{FEFF}';
/// What may follow the line. DOS ends a file with Ctrl-Z.
const PADDING: [char; 5] = ['\r', '\n', ' ', '\t', '\x1A'];

pub fn read(bytes: &[u8], delimiter: char, cells: &mut [Cell], rules: Rules) -> Result<()> {
    let line = match (str::from_utf8(bytes), rules.dialect) {
        (Ok(line), _) => Cow::Borrowed(line),
        (Err(_), Dialect::Ksqldb) => String::from_utf8_lossy(bytes),
        (Err(_), Dialect::Postgres) => return Err(invalid("the record is not valid UTF-8")),
    };
    let line = match rules.dialect {
        Dialect::Postgres => line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line),
        Dialect::Ksqldb => line.as_ref(),
    };
    read_fields(line, delimiter, cells, rules)
        .map_err(|error| suggest_delimiter(error, line, delimiter, cells.len()))
}

/// Adds to the message, as that is all that is kept of a bad record's error.
#[cold]
fn suggest_delimiter(error: SqlError, line: &str, delimiter: char, columns: usize) -> SqlError {
    let fits = |candidate: char| {
        let outside_quotes = line.split('"').step_by(2);
        outside_quotes.flat_map(|part| part.matches(candidate)).count() + 1 == columns
    };
    match [',', ';', '\t', '|'].into_iter().find(|&other| fits(other)) {
        Some(other) if columns > 1 && !fits(delimiter) => {
            SqlError::new(error.code, format!("{error}; the delimiter seems to be {other:?}"))
        }
        _ => error,
    }
}

fn read_fields(line: &str, delimiter: char, cells: &mut [Cell], rules: Rules) -> Result<()> {
    let (mut rest, mut fields) = (line.trim_start_matches(LINE_BREAKS), 0);
    loop {
        let keeps_empty = rest.starts_with('"') && rules.dialect == Dialect::Postgres;
        let field = take_field(&mut rest, delimiter)?;
        if let Some(cell) = cells.get_mut(fields)
            && (keeps_empty || !field.is_empty())
            && !cell.refill(&field)
        {
            let value = scalar::from_plain(&field, &cell.field.ty, rules);
            cell.set(value.map_err(|error| blame(&cell.field, error))?);
        }
        fields += 1;
        match rest.strip_prefix(delimiter) {
            Some(after) => rest = after,
            None => break,
        }
    }
    if fields != cells.len() {
        return Err(invalid(format!("expected {} fields, and found {fields}", cells.len())));
    }
    // ksqlDB reads the first line alone.
    if rules.dialect == Dialect::Postgres && !rest.trim_start_matches(PADDING).is_empty() {
        return Err(invalid("the record has more than one line"));
    }
    Ok(())
}

/// Leaves `rest` at a delimiter, a line break or the end.
fn take_field<'a>(rest: &mut &'a str, delimiter: char) -> Result<Cow<'a, str>> {
    let line: &'a str = rest;
    let ends = |c: char| c == delimiter || LINE_BREAKS.contains(&c);
    let Some(quoted) = line.strip_prefix('"') else {
        let (field, after) = line.split_at(line.find(ends).unwrap_or(line.len()));
        *rest = after;
        return Ok(Cow::Borrowed(field));
    };
    let mut end = 0;
    loop {
        end += quoted[end..].find('"').ok_or_else(|| invalid("a quoted field has no end"))?;
        if !quoted[end + 1..].starts_with('"') {
            break;
        }
        end += 2;
    }
    *rest = quoted[end + 1..].trim_start_matches(|c: char| c.is_whitespace() && !ends(c));
    if !rest.is_empty() && !rest.starts_with(ends) {
        return Err(invalid("a quoted field is followed by more than its delimiter"));
    }
    let field = &quoted[..end];
    Ok(if field.contains('"') { field.replace("\"\"", "\"").into() } else { field.into() })
}

pub fn write<'a>(
    values: impl Iterator<Item = (&'a Datum, &'a Type)>,
    delimiter: char,
    dialect: Dialect,
    out: &mut String,
) {
    for (index, (value, ty)) in values.enumerate() {
        if index > 0 {
            out.push(delimiter);
        }
        let start = out.len();
        write_plain(value, ty, dialect, out);
        if !value.is_null() && needs_quotes(&out[start..], index == 0, delimiter, dialect) {
            let escaped = out[start..].replace('"', "\"\"");
            out.truncate(start);
            out.extend(["\"", escaped.as_str(), "\""]);
        }
    }
}

fn needs_quotes(field: &str, is_first: bool, delimiter: char, dialect: Dialect) -> bool {
    let Some(start) = field.chars().next() else { return is_first || dialect == Dialect::Postgres };
    // ksqlDB's Commons CSV 1.4 quotes even a line's leading `-5`.
    (is_first && dialect == Dialect::Ksqldb && !start.is_ascii_alphanumeric())
        || start <= '#'
        || (is_first && start == BYTE_ORDER_MARK)
        || field.ends_with(|c: char| c <= ' ')
        || field.contains([delimiter, '"', '\r', '\n'])
}
