//! Reads the text and CSV formats.
//!
//! No CSV library tells `""` from an empty field, which here is the empty string from NULL. Beyond
//! what PostgreSQL takes, this accepts a byte-order mark, mixed line ends and, where a line has
//! several columns, blank lines.

use weir_planner::parse::{CopyFormat, CopyOptions, Header};
use weir_types::{Datum, Field, Result, SqlError, SqlState, Zone, text};

use super::{ESCAPES, blame, malformed};

pub struct Lines {
    options: CopyOptions,
    table: String,
    columns: Vec<Field>,
    zone: Zone,
    /// The record so far, as it was written.
    record: Vec<u8>,
    quoted: bool,
    /// The last byte escapes the next.
    escaping: bool,
    after_carriage_return: bool,
    /// The line on which the record began, and the one that is being read.
    lines: (u64, u64),
    ended: bool,
}

impl Lines {
    pub fn new(options: CopyOptions, table: String, columns: Vec<Field>, zone: Zone) -> Self {
        let (record, quoted, escaping, after_carriage_return, ended) = Default::default();
        Self {
            options,
            table,
            columns,
            zone,
            record,
            quoted,
            escaping,
            after_carriage_return,
            lines: (1, 1),
            ended,
        }
    }

    /// Adds the rows that `bytes` completes.
    pub fn read(&mut self, bytes: &[u8], rows: &mut Vec<Vec<Datum>>) -> Result<()> {
        for &byte in bytes {
            let second_half =
                std::mem::replace(&mut self.after_carriage_return, byte == b'\r') && byte == b'\n';
            let (escaped, line_end) =
                (std::mem::take(&mut self.escaping), matches!(byte, b'\r' | b'\n'));
            self.lines.1 += u64::from(line_end && !second_half);
            match self.options.format {
                _ if line_end && !self.quoted && !escaped => {
                    if !second_half {
                        self.end_record(rows)?;
                    }
                    continue;
                }
                CopyFormat::Text => self.escaping = byte == b'\\' && !escaped,
                CopyFormat::Csv { quote, .. } if byte == quote && !escaped => {
                    self.quoted = !self.quoted
                }
                CopyFormat::Csv { escape, .. } => {
                    self.escaping = self.quoted && byte == escape && !escaped
                }
            }
            self.record.push(byte);
        }
        text::check_size(self.record.len()).map_err(|error| self.blame(error, None))
    }

    /// Adds the last row, if its line has no end.
    pub fn finish(&mut self, rows: &mut Vec<Vec<Datum>>) -> Result<()> {
        if self.quoted && !self.ended {
            return Err(self.blame(malformed("unterminated CSV quoted field"), None));
        }
        if self.record.is_empty() { Ok(()) } else { self.end_record(rows) }
    }

    fn end_record(&mut self, rows: &mut Vec<Vec<Datum>>) -> Result<()> {
        let mut record = self.record.as_slice();
        if self.lines.0 == 1 {
            if record.starts_with(b"\xFF\xFE") || record.starts_with(b"\xFE\xFF") {
                let error =
                    SqlError::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, "the data is in UTF-16");
                return Err(self.blame(error.with_hint("Save it as UTF-8."), None));
            }
            record = record.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(record);
        }
        self.ended |= record == b"\\.";
        let blank = record.is_empty() && self.columns.len() > 1;
        if !self.ended && !blank {
            match std::mem::replace(&mut self.options.header, Header::Absent) {
                Header::Absent => rows.push(self.row(record)?),
                Header::Present => {}
                Header::Match => {
                    self.check_header(record).map_err(|error| self.blame(error, None))?
                }
            }
        }
        self.record.clear();
        self.lines.0 = self.lines.1;
        Ok(())
    }

    fn check_header(&self, record: &[u8]) -> Result<()> {
        let names = self.split(record);
        let (got, expected) = (names.len(), self.columns.len());
        if got != expected {
            return Err(malformed(format!(
                "wrong number of fields in header line: got {got}, expected {expected}"
            )));
        }
        for (index, (name, column)) in names.iter().zip(&self.columns).enumerate() {
            let got = String::from_utf8_lossy(name.as_deref().unwrap_or_default());
            if got != column.name.as_str() {
                let (number, expected) = (index + 1, &column.name);
                return Err(malformed(format!(
                    "column name mismatch in header line field {number}: got \"{got}\", expected \"{expected}\""
                )));
            }
        }
        Ok(())
    }

    fn row(&self, record: &[u8]) -> Result<Vec<Datum>> {
        let fields = self.split(record);
        if fields.len() != self.columns.len() {
            let mut error = match self.columns.get(fields.len()) {
                Some(column) => malformed(format!("missing data for column \"{}\"", column.name)),
                None => malformed("extra data after last expected column"),
            };
            let fits = |other: &&u8| {
                record.iter().filter(|byte| byte == other).count() + 1 == self.columns.len()
            };
            if let Some(&other) =
                b",;\t|".iter().filter(|&&other| other != self.options.delimiter).find(fits)
            {
                error = error.with_hint(format!(
                    "The fields seem to be separated by {:?}: give that as DELIMITER.",
                    char::from(other)
                ));
            }
            return Err(self.blame(error, None));
        }
        let parse = |(field, column): (Option<Vec<u8>>, &Field)| {
            let CopyOptions { null, force_not_null, force_null, .. } = &self.options;
            let field = match field {
                None if force_not_null.has(column) => Some(null.clone().into_bytes()),
                Some(bytes) if force_null.has(column) && bytes == null.as_bytes() => None,
                field => field,
            };
            let value =
                field.map(|bytes| text::parse(text::from_utf8(&bytes)?, &column.ty, self.zone));
            value.unwrap_or(Ok(Datum::Null)).map_err(|error| self.blame(error, Some(column)))
        };
        fields.into_iter().zip(&self.columns).map(parse).collect()
    }

    /// A record's fields, unescaped; `None` for NULL.
    fn split(&self, record: &[u8]) -> Vec<Option<Vec<u8>>> {
        let (mut fields, mut rest) = (Vec::new(), record);
        loop {
            let (start, mut value, mut quoted) = (rest, Vec::new(), false);
            while let Some(&byte) =
                rest.first().filter(|&&byte| quoted || byte != self.options.delimiter)
            {
                rest = &rest[1..];
                match (self.options.format, rest.first()) {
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
            fields.push(
                (start[..start.len() - rest.len()] != *self.options.null.as_bytes())
                    .then_some(value),
            );
            if rest.split_off_first().is_none() {
                return fields;
            }
        }
    }

    fn blame(&self, error: SqlError, column: Option<&Field>) -> SqlError {
        blame(error, &self.table, self.lines.0, column)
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

#[cfg(test)]
mod tests {
    use weir_planner::parse::Forced;
    use weir_types::Type;

    use super::*;
    use crate::copy::write_line;

    #[test]
    fn what_is_written_is_read_back_however_it_is_cut() {
        let values =
            [None, Some(""), Some("\\N"), Some("\\."), Some("a,\"b\"\r\n\tc\\"), Some("é'")];
        let wanted: Vec<_> = itertools::iproduct!(values, values)
            .map(|(a, b)| vec![Datum::from(a), b.into()])
            .collect();
        let formats = [
            (CopyFormat::Text, b'\t', "\\N"),
            (CopyFormat::Csv { quote: b'"', escape: b'"' }, b',', ""),
            (CopyFormat::Csv { quote: b'\'', escape: b'\\' }, b';', "NA"),
        ];
        for ((format, delimiter, null), piece) in itertools::iproduct!(formats, [1, 7, usize::MAX])
        {
            let options = CopyOptions {
                binary: false,
                format,
                delimiter,
                null: null.to_owned(),
                header: Header::Absent,
                force_quote: Forced::default(),
                force_not_null: Forced::default(),
                force_null: Forced::default(),
            };
            let mut bytes = Vec::new();
            for row in &wanted {
                write_line(row.iter().map(Datum::as_text), &options, &[], &mut bytes);
            }
            let columns = vec![Field::new("a", Type::Text), Field::new("b", Type::Text)];
            let (mut reader, mut rows) =
                (Lines::new(options, "t".to_owned(), columns, Zone::default()), Vec::new());
            bytes.chunks(piece).for_each(|bytes| reader.read(bytes, &mut rows).unwrap());
            reader.finish(&mut rows).unwrap();
            assert_eq!(rows, wanted);
        }
    }
}
