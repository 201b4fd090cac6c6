//! Hints for a line that can't be read, from what the file looks to be. None changes what is read.

use weir_planner::parse::{CopyFormat, CopyOptions, Header};
use weir_types::{Category, Field, SqlError, SqlState, Type};

use super::fields;

/// `header` is the names that the header gave, if one was read.
pub fn on_line(
    error: SqlError,
    record: &[u8],
    options: &CopyOptions,
    columns: &[Field],
    header: &[String],
) -> SqlError {
    let is_csv = options.format != CopyFormat::Text;
    let own = fields::names(record, options);
    let header = if options.header == Header::Match { own.as_slice() } else { header };
    let place = |name: &String| columns.iter().position(|it| it.name.eq_ignore_ascii_case(name));
    let misplaced = |(at, name): (usize, &String)| place(name).is_some_and(|place| place != at);

    let hint = if own.len() != columns.len()
        && let Some(other) = delimiter(record, options, columns.len())
    {
        let literal = match other {
            b'\t' => "E'\\t'".to_owned(),
            _ => format!("'{}'", char::from(other)),
        };
        let format = if is_csv { "" } else { "FORMAT csv and " };
        format!("The fields seem to be separated by {literal}: give {format}DELIMITER {literal}.")
    } else if error.code == SqlState::CHARACTER_NOT_IN_REPERTOIRE {
        return error;
    } else if header.iter().enumerate().any(misplaced) {
        format!(
            "Fields fill columns by position, and the header has: {}. List the columns in that \
             order after the table's name.",
            header.join(", ").replace('\0', "")
        )
    } else if options.header == Header::Absent && own.iter().all(|name| place(name).is_some()) {
        "This line seems to be a header. HEADER skips one, if it is the first line.".to_owned()
    } else if own.len() == columns.len() + 1 && own.last().is_some_and(String::is_empty) {
        "The line ends with a delimiter, or has one in a value that is not in quotes.".to_owned()
    } else {
        return error;
    };
    error.with_hint(hint)
}

/// Another delimiter that gives the right number of fields.
fn delimiter(record: &[u8], options: &CopyOptions, columns: usize) -> Option<u8> {
    let csv =
        CopyOptions { format: CopyFormat::Csv { quote: b'"', escape: b'"' }, ..options.clone() };
    let fits = |other: u8| {
        [options, &csv].iter().any(|options| fields::split(record, other, options).len() == columns)
    };
    b",;\t|".iter().copied().find(|&other| columns > 1 && other != options.delimiter && fits(other))
}

/// For a field that is not text.
pub fn on_bytes(error: SqlError, bytes: &[u8]) -> SqlError {
    error.with_hint(if bytes.contains(&0) {
        "Text can't hold a zero byte. If the file is in UTF-16, save it as UTF-8."
    } else {
        "The file seems not to be in UTF-8: give its ENCODING, such as 'WIN1252'."
    })
}

pub fn on_value(error: SqlError, written: &str, ty: &Type) -> SqlError {
    let is_missing = ["na", "n/a", "#n/a", "null", "none", "\\n", "-"]
        .iter()
        .any(|it| it.eq_ignore_ascii_case(written));
    let has_digits = written.contains(|c: char| c.is_ascii_digit());
    let hint = match ty.category() {
        _ if is_missing => format!("If that stands for no value, give NULL '{written}'."),
        Category::Number if has_digits && error.code == SqlState::INVALID_TEXT_REPRESENTATION => {
            "A number is written as -1234.5, with no thousands separator or unit, and an integer \
             as -1234."
                .to_owned()
        }
        Category::DateTime if has_digits && *ty.unrounded() != Type::Time => {
            "Write dates as YYYY-MM-DD. One that doesn't begin with its year is read month first."
                .to_owned()
        }
        _ => return error,
    };
    error.with_hint(hint)
}
