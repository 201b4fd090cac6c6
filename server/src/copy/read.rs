//! Reads the text and CSV formats.
//!
//! No CSV library tells `""` from an empty field, which here is the empty string from NULL.
//!
//! Each line is first read as PostgreSQL reads it. Only if that fails is it looked at for what
//! spreadsheets and editors add, so what PostgreSQL takes means the same here. The exception is a
//! byte-order mark, which is never data.

use weir_planner::parse::{CopyFormat, CopyOptions, Header};
use weir_types::{Datum, Field, Result, SqlError, SqlState, Type, Zone, text};

use super::encoding::Transcoder;
use super::{advice, blame, fields, malformed};

const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();
/// With which DOS ends a file.
const CONTROL_Z: u8 = 0x1A;

pub struct Lines {
    /// Its `header` is `Absent` once that has been read.
    options: CopyOptions,
    table: String,
    columns: Vec<Field>,
    zone: Zone,
    transcoder: Option<Transcoder>,
    /// The record so far, as it was written.
    record: Vec<u8>,
    quoted: bool,
    /// The last byte escapes the next.
    escaping: bool,
    after_carriage_return: bool,
    /// The line on which the record began, and the one that is being read.
    lines: (u64, u64),
    ended: bool,
    /// The delimiter that Excel's `sep=` line gave, until the line after it has been read.
    announced: Option<u8>,
    /// The header's fields.
    names: Vec<String>,
}

impl Lines {
    pub fn new(options: CopyOptions, table: String, columns: Vec<Field>, zone: Zone) -> Self {
        Self {
            transcoder: options.encoding.map(Transcoder::new),
            options,
            table,
            columns,
            zone,
            record: Vec::new(),
            quoted: false,
            escaping: false,
            after_carriage_return: false,
            lines: (1, 1),
            ended: false,
            announced: None,
            names: Vec::new(),
        }
    }

    /// Adds the rows that `bytes` completes.
    pub fn read(&mut self, bytes: &[u8], rows: &mut Vec<Vec<Datum>>) -> Result<()> {
        let Some(transcoder) = &mut self.transcoder else { return self.scan(bytes, rows) };
        let (text, outcome) = transcoder.convert(bytes, false);
        // What came before a bad byte tells its line.
        self.scan(text.as_bytes(), rows)?;
        outcome.map_err(|error| self.blame(error, None))
    }

    fn scan(&mut self, bytes: &[u8], rows: &mut Vec<Vec<Datum>>) -> Result<()> {
        for &byte in bytes {
            let second_half =
                std::mem::replace(&mut self.after_carriage_return, byte == b'\r') && byte == b'\n';
            let (escaped, line_end) =
                (std::mem::take(&mut self.escaping), matches!(byte, b'\r' | b'\n'));
            self.lines.1 += u64::from(line_end && !second_half);
            match self.options.format {
                _ if line_end && !self.quoted && !escaped => {
                    // The carriage return has ended the record, unless it was escaped.
                    if !second_half || !self.record.is_empty() {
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
        if let Some(transcoder) = &mut self.transcoder {
            let (text, outcome) = transcoder.convert(&[], true);
            outcome.map_err(|error| self.blame(error, None))?;
            self.scan(text.as_bytes(), rows)?;
        }
        if self.quoted && !self.ended {
            let error = malformed("unterminated CSV quoted field")
                .with_hint("A field that holds a quote must be in quotes, with its own doubled.");
            return Err(self.blame(error, None));
        }
        if self.record.last() == Some(&CONTROL_Z) && self.row(self.content(&self.record)).is_err() {
            self.record.pop();
        }
        if self.content(&self.record).is_empty() { Ok(()) } else { self.end_record(rows) }
    }

    fn content<'a>(&self, record: &'a [u8]) -> &'a [u8] {
        record.strip_prefix(BYTE_ORDER_MARK).filter(|_| self.lines.0 == 1).unwrap_or(record)
    }

    fn end_record(&mut self, rows: &mut Vec<Vec<Datum>>) -> Result<()> {
        let written = std::mem::take(&mut self.record);
        let record = self.content(&written);
        if self.lines.0 == 1 {
            if let [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] = record {
                let error =
                    SqlError::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, "the data is in UTF-16");
                let hint = "Save it as UTF-8. A client other than psql may give ENCODING 'UTF16'.";
                return Err(self.blame(error.with_hint(hint), None));
            }
            self.announced = self.announcement(record);
        }
        self.ended |= record == b"\\.";
        if !self.ended {
            self.take(record, rows)?;
        }
        self.record = written;
        self.record.clear();
        self.lines.0 = self.lines.1;
        Ok(())
    }

    fn announcement(&self, record: &[u8]) -> Option<u8> {
        let CopyFormat::Csv { quote, .. } = self.options.format else { return None };
        match record {
            [b's', b'e', b'p', b'=', delimiter]
            | [b'"', b's', b'e', b'p', b'=', delimiter, b'"'] => {
                Some(*delimiter).filter(|&it| it != quote && it.is_ascii())
            }
            _ => None,
        }
    }

    fn take(&mut self, record: &[u8], rows: &mut Vec<Vec<Datum>>) -> Result<()> {
        let (header, first) = (self.options.header, self.lines.0 == 1);
        let outcome = match header {
            // PostgreSQL skips the first line, whatever it holds.
            Header::Present if first && self.is_filler(record) => return Ok(()),
            Header::Present if first => Ok(None),
            Header::Match => self.check_header(record).map(|()| None),
            _ => self.row(record).map(Some),
        };
        match outcome {
            Ok(Some(row)) => rows.push(row),
            Err(_) if self.is_filler(record) => return Ok(()),
            // A DELIMITER that was given stands.
            Err(_) if self.options.delimiter == b',' && self.announced.is_some() => {
                self.options.delimiter = self.announced.take().unwrap_or(b',');
                return self.take(record, rows);
            }
            Err(error) if header != Header::Present => {
                return Err(advice::on_line(
                    error,
                    record,
                    &self.options,
                    &self.columns,
                    &self.names,
                ));
            }
            // It is the header, perhaps after lines that said nothing.
            Ok(None) | Err(_) => self.names = fields::names(record, &self.options),
        }
        (self.options.header, self.announced) = (Header::Absent, None);
        Ok(())
    }

    /// Whether a line is blank, or is Excel's `sep=`.
    fn is_filler(&self, record: &[u8]) -> bool {
        let blank =
            |&byte: &u8| matches!(byte, b' ' | b'\t' | CONTROL_Z) && byte != self.options.delimiter;
        // In a lone column, an empty line is a value.
        let may_be_value = self.columns.len() == 1
            && self.options.header == Header::Absent
            && record != [CONTROL_Z];
        (self.lines.0 == 1 && self.announced.is_some())
            || (!may_be_value && record.iter().all(blank))
    }

    fn check_header(&self, record: &[u8]) -> Result<()> {
        let mut names = fields::names(record, &self.options);
        while names.len() > self.columns.len() && names.pop_if(|name| name.is_empty()).is_some() {}
        let (got, expected) = (names.len(), self.columns.len());
        if got != expected {
            let message =
                format!("wrong number of fields in header line: got {got}, expected {expected}");
            return Err(self.blame(malformed(message), None));
        }
        for (index, (got, column)) in names.iter().zip(&self.columns).enumerate() {
            let (number, expected) = (index + 1, column.name.trim_ascii());
            let names_another = || self.columns.iter().any(|other| other.name == *got);
            if got != expected && (got.to_lowercase() != expected.to_lowercase() || names_another())
            {
                let message = format!(
                    "column name mismatch in header line field {number}: got \"{got}\", expected \"{expected}\""
                );
                return Err(self.blame(malformed(message), None));
            }
        }
        Ok(())
    }

    fn row(&self, record: &[u8]) -> Result<Vec<Datum>> {
        let mut fields = fields::split(record, self.options.delimiter, &self.options);
        let (got, expected) = (fields.len(), self.columns.len());
        // Spreadsheets save empty columns at the right. The header must have them too, or a stray
        // delimiter in a value could shift the others unnoticed.
        if got > expected
            && got == self.names.len()
            && self.names[expected..].iter().all(String::is_empty)
            && fields[expected..].iter().all(fields::is_blank)
        {
            fields.truncate(expected);
        }
        if fields.len() != expected {
            let error = match self.columns.get(got) {
                Some(column) => malformed(format!("missing data for column \"{}\"", column.name)),
                None => malformed("extra data after last expected column"),
            };
            let detail = format!("Fields in the line: {got}. Columns to fill: {expected}.");
            return Err(self.blame(error.with_detail(detail), None));
        }
        let parse = |(field, column): (Option<Vec<u8>>, &Field)| {
            self.value(field, column).map_err(|error| self.blame(error, Some(column)))
        };
        fields.into_iter().zip(&self.columns).map(parse).collect()
    }

    fn value(&self, field: Option<Vec<u8>>, column: &Field) -> Result<Datum> {
        let CopyOptions { null, force_not_null, force_null, .. } = &self.options;
        let bytes = match field {
            None if force_not_null.has(column) => null.clone().into_bytes(),
            Some(bytes) if !(force_null.has(column) && bytes == null.as_bytes()) => bytes,
            _ => return Ok(Datum::Null),
        };
        let written = text::from_utf8(&bytes).map_err(|error| advice::on_bytes(error, &bytes))?;
        text::parse(written, &column.ty, self.zone).or_else(|error| {
            let trimmed = written.trim_ascii();
            if trimmed.is_empty() && null.is_empty() && !force_not_null.has(column) {
                // Its writer quotes or pads every field, even those with nothing in them.
                return Ok(Datum::Null);
            }
            // pandas writes integers so if any is missing. `1.000` may be a thousand.
            match (trimmed.split_once('.'), &column.ty) {
                (Some((whole, "0" | "00")), Type::Int2 | Type::Int4 | Type::Int8) => {
                    text::parse(whole, &column.ty, self.zone).map_err(|_| error)
                }
                _ => Err(advice::on_value(error, trimmed, &column.ty)),
            }
        })
    }

    fn blame(&self, error: SqlError, column: Option<&Field>) -> SqlError {
        blame(error, &self.table, self.lines.0, column)
    }
}

#[cfg(test)]
mod tests {
    use weir_planner::parse::Forced;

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
                encoding: None,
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
