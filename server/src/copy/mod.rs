//! `COPY`'s formats: text, CSV and binary.

mod advice;
pub mod binary;
mod encoding;
mod fields;
mod read;
mod write;

pub use write::write_line;

use pgwire::messages::PgWireBackendMessage as Backend;
use pgwire::messages::copy::CopyInResponse;
use weir_planner::parse::CopyOptions;
use weir_types::{Datum, Field, Result, SqlError, SqlState, Zone};

use self::binary::Tuples;
use self::read::Lines;

/// The letters that follow a backslash in the text format, and the bytes that they stand for.
const ESCAPES: [(u8, u8); 6] =
    [(b'b', 0x08), (b'f', 0x0C), (b'n', b'\n'), (b'r', b'\r'), (b't', b'\t'), (b'v', 0x0B)];

/// The message that asks for the data of a `COPY FROM`.
pub fn invitation(options: &CopyOptions, columns: &[Field]) -> Result<Backend> {
    options.check_columns(columns)?;
    let (binary, formats) = (options.binary, vec![options.binary.into(); columns.len()]);
    Ok(Backend::CopyInResponse(CopyInResponse::new(binary.into(), columns.len() as i16, formats)))
}

/// Reads that data, which arrives in pieces cut anywhere.
pub enum Reader {
    Lines(Box<Lines>),
    Tuples(Tuples),
}

impl Reader {
    pub fn new(options: CopyOptions, table: String, columns: Vec<Field>, zone: Zone) -> Self {
        match options.binary {
            true => Self::Tuples(Tuples::new(table, columns)),
            false => Self::Lines(Box::new(Lines::new(options, table, columns, zone))),
        }
    }

    /// Adds the rows that `bytes` completes.
    pub fn read(&mut self, bytes: &[u8], rows: &mut Vec<Vec<Datum>>) -> Result<()> {
        match self {
            Self::Lines(lines) => lines.read(bytes, rows),
            Self::Tuples(tuples) => tuples.read(bytes, rows),
        }
    }

    pub fn finish(&mut self, rows: &mut Vec<Vec<Datum>>) -> Result<()> {
        match self {
            Self::Lines(lines) => lines.finish(rows),
            Self::Tuples(tuples) => tuples.finish(),
        }
    }
}

fn malformed(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::BAD_COPY_FILE_FORMAT, message)
}

fn blame(error: SqlError, table: &str, line: u64, column: Option<&Field>) -> SqlError {
    let column = column.map(|column| format!(", column {}", column.name)).unwrap_or_default();
    error.with_context(format!("COPY {table}, line {line}{column}"))
}
