//! `COPY`, with its options in both the present and the old spelling.

use itertools::Itertools;
use sqlparser::tokenizer::Token;
use weir_types::{Dialect, Result, SqlError, SqlState};

use super::words::{Options, Setting, Words};
use super::{Rows, Statement};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyFormat {
    Text,
    Csv { quote: u8, escape: u8 },
}

#[derive(Clone, Debug)]
pub struct CopyOptions {
    pub format: CopyFormat,
    pub delimiter: u8,
    pub null: String,
    pub header: bool,
}

impl Words<'_> {
    pub(super) fn copy(&mut self) -> Result<Statement> {
        if self.token(&Token::LParen) {
            let rows = self.rows()?;
            self.expect_token(&Token::RParen)?;
            self.expect("to")?;
            return Ok(Statement::CopyTo { rows, options: self.copy_options("stdout")? });
        }
        let (name, columns) = (self.name()?, self.column_names()?);
        if self.word("from") {
            return Ok(Statement::CopyFrom { name, columns, options: self.copy_options("stdin")? });
        }
        self.expect("to")?;
        let quote = |name: &String| format!("\"{}\"", name.replace('"', "\"\""));
        let list = if columns.is_empty() {
            "*".to_owned()
        } else {
            columns.iter().map(|column| quote(&super::fold(column))).join(", ")
        };
        let select = format!("SELECT {list} FROM {}", name.parts.iter().map(quote).join("."));
        let rows = Rows::Query(super::parse_query(&select, Dialect::Postgres)?);
        Ok(Statement::CopyTo { rows, options: self.copy_options("stdout")? })
    }

    fn copy_options(&mut self, channel: &str) -> Result<CopyOptions> {
        if !self.word(channel) {
            let error = SqlError::new(
                SqlState::INSUFFICIENT_PRIVILEGE,
                "COPY can't use the server's files or programs",
            );
            return Err(error.with_hint("Use STDIN or STDOUT, as psql's \\copy does."));
        }
        self.word("with");
        let options =
            if self.peek() == &Token::LParen { self.options()? } else { self.old_copy_options()? };
        CopyOptions::new(options)
    }

    fn old_copy_options(&mut self) -> Result<Options> {
        let mut settings = Vec::new();
        while !self.at_end() {
            let (location, word) = (self.location(), self.identifier()?);
            let (name, value) = match word.as_str() {
                "csv" | "binary" => ("format".to_owned(), word),
                "header" | "freeze" | "force" => (word, "true".to_owned()),
                _ => {
                    self.word("as");
                    (word, self.value()?)
                }
            };
            settings.push(Setting { name, value, location });
        }
        Options::new(settings)
    }
}

impl CopyOptions {
    fn new(mut options: Options) -> Result<Self> {
        let csv = options.take("format", |format| match format {
            "text" | "csv" => Ok(format == "csv"),
            "binary" => {
                Err(SqlError::unsupported("COPY in binary format").with_hint("Use text or csv."))
            }
            _ => {
                Err(SqlError::invalid_parameter(format!("COPY format \"{format}\" not recognized")))
            }
        })? == Some(true);
        options.take("encoding", |encoding| match encoding.to_ascii_lowercase().as_str() {
            "utf8" | "utf-8" => Ok(()),
            _ => Err(SqlError::unsupported(format!("encoding \"{encoding}\""))
                .with_hint("Convert the file to UTF-8.")),
        })?;
        let (null, header) = (options.text("null")?, options.flag("header")?.unwrap_or(false));
        let mut byte = |name: &str| {
            options.take(name, |value| match value.as_bytes() {
                _ if !csv && name != "delimiter" => Err(SqlError::invalid_parameter(format!(
                    "COPY {name} is available only in CSV mode"
                ))),
                [byte]
                    if !b"\r\n".contains(byte)
                        && (csv || !(byte.is_ascii_alphanumeric() || b"\\.".contains(byte))) =>
                {
                    Ok(*byte)
                }
                _ => Err(SqlError::invalid_parameter(format!("COPY {name} cannot be \"{value}\""))
                    .with_hint("It must be one ASCII character, and not a line end.")),
            })
        };
        let (delimiter, quote) = (
            byte("delimiter")?.unwrap_or(if csv { b',' } else { b'\t' }),
            byte("quote")?.unwrap_or(b'"'),
        );
        let escape = byte("escape")?.unwrap_or(quote);
        options.finish(&[
            "format",
            "delimiter",
            "null",
            "header",
            "quote",
            "escape",
            "encoding",
        ])?;
        let null = null.unwrap_or(if csv { "" } else { "\\N" }.to_owned());
        if null.bytes().any(|byte| byte == delimiter) || csv && delimiter == quote {
            return Err(SqlError::invalid_parameter(
                "COPY delimiter must differ from the quote and the NULL string",
            ));
        }
        Ok(Self {
            format: if csv { CopyFormat::Csv { quote, escape } } else { CopyFormat::Text },
            delimiter,
            null,
            header,
        })
    }
}
