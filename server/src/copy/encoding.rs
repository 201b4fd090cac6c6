//! Turns data in another encoding into UTF-8, before it is cut into lines.

use encoding_rs::{Decoder, DecoderResult, Encoding};
use weir_types::{Result, SqlError, SqlState};

pub struct Transcoder {
    label: &'static str,
    /// Latin-1 has none: the library would read it as Windows-1252, as browsers do.
    decoder: Option<Decoder>,
    any_byte: bool,
    any_zero: bool,
}

impl Transcoder {
    pub fn new(label: &'static str) -> Self {
        let encoding = Encoding::for_label(label.as_bytes()).filter(|_| label != "iso-8859-1");
        let decoder = encoding.map(|encoding| match label {
            "utf-16" => encoding.new_decoder(),
            _ => encoding.new_decoder_without_bom_handling(),
        });
        Self { label, decoder, any_byte: false, any_zero: false }
    }

    /// The text as far as it is valid, and what is wrong after that.
    pub fn convert(&mut self, bytes: &[u8], last: bool) -> (String, Result<()>) {
        let Some(decoder) = &mut self.decoder else {
            return (bytes.iter().copied().map(char::from).collect(), Ok(()));
        };
        let room = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
        let mut text = String::with_capacity(room.unwrap_or_default());
        let (result, _) = decoder.decode_to_string_without_replacement(bytes, &mut text, last);
        self.any_byte |= !bytes.is_empty();
        self.any_zero |= bytes.contains(&0);
        // Each line end of UTF-16 has a zero byte. With none, what is left may well be valid.
        let cut = last && self.label.starts_with("utf-16") && self.any_byte && !self.any_zero;
        if result == DecoderResult::InputEmpty && !cut {
            return (text, Ok(()));
        }
        let message = format!("invalid byte sequence for encoding \"{}\"", self.label);
        let error = SqlError::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, message);
        let hint = "psql cuts each line at its first zero byte. Save the file as UTF-8.";
        (text, Err(if cut { error.with_hint(hint) } else { error }))
    }
}
