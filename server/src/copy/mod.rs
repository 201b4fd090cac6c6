//! `COPY`'s text and CSV formats.

mod read;
mod write;

pub use read::Reader;
pub use write::write_line;

/// The letters that follow a backslash in the text format, and the bytes that they stand for.
const ESCAPES: [(u8, u8); 6] =
    [(b'b', 0x08), (b'f', 0x0C), (b'n', b'\n'), (b'r', b'\r'), (b't', b'\t'), (b'v', 0x0B)];
