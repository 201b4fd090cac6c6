//! The binary format: a header, each row as a DataRow message has it, and a trailer.

use bytes::Buf;
use weir_types::{Datum, Field, Result, SqlError, binary, text};

use super::{blame, malformed};

/// The signature, no flags, and an extension of no bytes.
pub const HEADER: &[u8] = b"PGCOPY\n\xFF\r\n\0\0\0\0\0\0\0\0\0";
const SIGNATURE_BYTES: usize = 11;
/// A count of −1 fields.
pub const TRAILER: &[u8] = b"\xFF\xFF";

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Header,
    /// With the number of the next, from 1.
    Rows(u64),
    End,
}

pub struct Tuples {
    table: String,
    columns: Vec<Field>,
    /// The start of a header or a row.
    unread: Vec<u8>,
    place: Place,
}

impl Tuples {
    pub fn new(table: String, columns: Vec<Field>) -> Self {
        Self { table, columns, unread: Vec::new(), place: Place::Header }
    }

    pub fn read(&mut self, bytes: &[u8], rows: &mut Vec<Vec<Datum>>) -> Result<()> {
        let mut unread = std::mem::take(&mut self.unread);
        unread.extend_from_slice(bytes);
        let mut rest = unread.as_slice();
        while !rest.is_empty() {
            let mut after = rest;
            self.place = match self.place {
                Place::Header if header(&mut after)? => Place::Rows(1),
                Place::Header => break,
                Place::Rows(_) if rest.starts_with(TRAILER) => {
                    after.advance(TRAILER.len());
                    Place::End
                }
                Place::Rows(number) => {
                    let Some(row) = self.row(&mut after)? else { break };
                    rows.push(row);
                    Place::Rows(number + 1)
                }
                Place::End => return Err(malformed("received copy data after EOF marker")),
            };
            rest = after;
        }
        let taken = unread.len() - rest.len();
        unread.drain(..taken);
        self.unread = unread;
        text::check_size(self.unread.len()).map_err(|error| self.blame(error, None))
    }

    /// The trailer may be left out, as in PostgreSQL.
    pub fn finish(&self) -> Result<()> {
        match self.place {
            Place::Header => Err(malformed("COPY file signature not recognized")),
            _ if self.unread.is_empty() => Ok(()),
            _ => Err(self.blame(malformed("unexpected EOF in COPY data"), None)),
        }
    }

    /// `None` if some of it has yet to come.
    fn row(&self, bytes: &mut &[u8]) -> Result<Option<Vec<Datum>>> {
        let (Ok(count), expected) = (bytes.try_get_i16(), self.columns.len()) else {
            return Ok(None);
        };
        if usize::try_from(count) != Ok(expected) {
            let error = malformed(format!("row field count is {count}, expected {expected}"));
            return Err(self.blame(error, None));
        }
        let mut fields = Vec::with_capacity(expected);
        for column in &self.columns {
            fields.push(match bytes.try_get_i32() {
                Err(_) => return Ok(None),
                Ok(-1) => None,
                Ok(..-1) => return Err(self.blame(malformed("invalid field size"), Some(column))),
                Ok(length) => match bytes.split_off(..length as usize) {
                    None => return Ok(None),
                    field => field,
                },
            });
        }
        let value = |(field, column): (Option<&[u8]>, &Field)| {
            let value = field.map_or(Ok(Datum::Null), |bytes| binary::read(bytes, &column.ty));
            value.map_err(|error| self.blame(error, Some(column)))
        };
        fields.into_iter().zip(&self.columns).map(value).collect::<Result<_>>().map(Some)
    }

    fn blame(&self, error: SqlError, column: Option<&Field>) -> SqlError {
        match self.place {
            Place::Rows(number) => blame(error, &self.table, number, column),
            _ => error,
        }
    }
}

/// Takes the header, and returns whether all of it was there.
fn header(bytes: &mut &[u8]) -> Result<bool> {
    let Some(signature) = bytes.split_off(..SIGNATURE_BYTES) else { return Ok(false) };
    if !HEADER.starts_with(signature) {
        return Err(malformed("COPY file signature not recognized"));
    }
    let (Ok(flags), Ok(extension)) = (bytes.try_get_u32(), bytes.try_get_u32()) else {
        return Ok(false);
    };
    if flags >> 16 != 0 {
        return Err(malformed("unrecognized critical flags in COPY file header"));
    }
    Ok(bytes.split_off(..extension as usize).is_some())
}

#[cfg(test)]
mod tests {
    use weir_types::Type;

    use super::*;

    #[test]
    fn rows_are_read_however_they_are_cut() {
        let row: &[u8] = b"\0\x02\0\0\0\x02\xFF\xFF\xFF\xFF\xFF\xFF";
        let bytes = [HEADER, row, row, TRAILER].concat();
        for piece in 1..=bytes.len() {
            let columns = vec![Field::new("a", Type::Int2), Field::new("b", Type::Text)];
            let (mut tuples, mut rows) = (Tuples::new("t".to_owned(), columns), Vec::new());
            bytes.chunks(piece).for_each(|bytes| tuples.read(bytes, &mut rows).unwrap());
            tuples.finish().unwrap();
            assert_eq!(rows, vec![vec![Datum::Int2(-1), Datum::Null]; 2]);
        }
    }
}
