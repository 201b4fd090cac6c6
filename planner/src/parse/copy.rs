//! `COPY`, with its options in both the present and the old spelling.

use itertools::Itertools;
use sqlparser::tokenizer::Token;
use weir_types::{Dialect, Field, Result, SqlError, SqlState};

use super::words::{Options, Setting, Words};
use super::{Rows, Statement};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyFormat {
    Text,
    Csv { quote: u8, escape: u8 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    Absent,
    Present,
    /// It must name the columns.
    Match,
}

/// The columns that a `FORCE` option is about.
#[derive(Clone, Debug, Default)]
pub struct Forced {
    all: bool,
    names: Vec<String>,
}

impl Forced {
    pub fn has(&self, column: &Field) -> bool {
        self.all || self.names.contains(&column.name)
    }
}

#[derive(Clone, Debug)]
pub struct CopyOptions {
    /// If so, there are no lines for the other options to be about.
    pub binary: bool,
    pub format: CopyFormat,
    pub delimiter: u8,
    pub null: String,
    pub header: Header,
    /// The standard label of the data's encoding, unless that is UTF-8.
    pub encoding: Option<&'static str>,
    pub force_quote: Forced,
    pub force_not_null: Forced,
    pub force_null: Forced,
}

const FORCING: [&str; 3] = ["force_quote", "force_not_null", "force_null"];

/// The encodings that `COPY FROM` converts, by PostgreSQL's name and by their label.
const ENCODINGS: [(&str, &str); 12] = [
    ("LATIN1", "iso-8859-1"),
    ("LATIN2", "iso-8859-2"),
    ("LATIN9", "iso-8859-15"),
    ("WIN1250", "windows-1250"),
    ("WIN1251", "windows-1251"),
    ("WIN1252", "windows-1252"),
    ("WIN1253", "windows-1253"),
    ("WIN1254", "windows-1254"),
    ("WIN1257", "windows-1257"),
    ("UTF16", "utf-16"),
    ("UTF16LE", "utf-16le"),
    ("UTF16BE", "utf-16be"),
];

/// As in PostgreSQL, a name's case and punctuation don't count.
fn encoding_label(name: &str, converts: bool) -> Result<Option<&'static str>> {
    let bare = |name: &str| name.replace(['-', '_', ' '], "").to_ascii_uppercase();
    let given = bare(name);
    if matches!(given.as_str(), "UTF8" | "UNICODE") {
        return Ok(None);
    }
    let hint = match ENCODINGS.iter().find(|known| known.0 == given || bare(known.1) == given) {
        Some(known) if converts => return Ok(Some(known.1)),
        _ if converts => {
            let names = ENCODINGS.iter().map(|known| known.0).join(", ");
            format!("Convert the file to UTF-8, or use one of: {names}.")
        }
        _ => "COPY TO and the binary format are always in UTF-8.".to_owned(),
    };
    Err(SqlError::unsupported(format!("encoding \"{name}\"")).with_hint(hint))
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
        let (mut settings, mut forced) = (Vec::new(), <[Forced; 3]>::default());
        if self.peek() == &Token::LParen {
            settings = self.bracketed(|words| words.copy_option(&mut forced))?;
        } else {
            while !self.at_end() && !self.is(0, &["where"]) {
                settings.push(self.old_copy_option(&mut forced)?);
            }
        }
        if self.is(0, &["where"]) {
            return Err(self.unsupported("WHERE in COPY"));
        }
        CopyOptions::new(Options::new(settings)?, forced, channel == "stdin")
    }

    /// A list of columns goes in `forced`, by its option's place in [`FORCING`].
    fn copy_option(&mut self, forced: &mut [Forced; 3]) -> Result<Setting> {
        let (location, name) = (self.location(), self.identifier()?.to_ascii_lowercase());
        let mut value = "true".to_owned();
        if let Some(at) = FORCING.iter().position(|option| *option == name) {
            forced[at].all = at == 0 && self.token(&Token::Mul);
            if !forced[at].all {
                self.expect_token(&Token::LParen)?;
                forced[at].names = self.list(Self::identifier)?;
                self.expect_token(&Token::RParen)?;
            }
        } else if self.token(&Token::Eq) || !matches!(self.peek(), Token::Comma | Token::RParen) {
            value = self.value()?;
        }
        Ok(Setting { name, value, location })
    }

    fn old_copy_option(&mut self, forced: &mut [Forced; 3]) -> Result<Setting> {
        let (location, word) = (self.location(), self.identifier()?);
        let (name, value) = match word.as_str() {
            "csv" | "binary" => ("format".to_owned(), word),
            "header" | "freeze" => (word, "true".to_owned()),
            "force" => {
                let spellings: [&[&str]; 3] = [&["quote"], &["not", "null"], &["null"]];
                let at = spellings.into_iter().position(|spelling| self.words(spelling));
                let at = at.ok_or_else(|| self.unexpected("QUOTE, NOT NULL or NULL"))?;
                forced[at].all = at == 0 && self.token(&Token::Mul);
                if !forced[at].all {
                    forced[at].names = self.list(Self::identifier)?;
                }
                (FORCING[at].to_owned(), "true".to_owned())
            }
            _ => {
                self.word("as");
                (word, self.value()?)
            }
        };
        Ok(Setting { name, value, location })
    }
}

impl CopyOptions {
    /// Fails if an option names a column that isn't one of those copied.
    pub fn check_columns(&self, columns: &[Field]) -> Result<()> {
        let lists = [&self.force_quote, &self.force_not_null, &self.force_null];
        for (option, forced) in FORCING.into_iter().zip(lists) {
            let is_absent = |name: &&String| columns.iter().all(|column| column.name != **name);
            if let Some(name) = forced.names.iter().find(is_absent) {
                let option = option.to_uppercase();
                let message = format!("{option} column \"{name}\" not referenced by COPY");
                return Err(SqlError::new(SqlState::INVALID_COLUMN_REFERENCE, message));
            }
        }
        Ok(())
    }

    fn new(mut options: Options, forced: [Forced; 3], inward: bool) -> Result<Self> {
        let format = options.take("format", |format| match format {
            "text" | "csv" | "binary" => Ok((format == "csv", format == "binary")),
            _ => {
                Err(SqlError::invalid_parameter(format!("COPY format \"{format}\" not recognized")))
            }
        })?;
        let (csv, binary) = format.unwrap_or_default();
        let misplaced = |message: String| SqlError::new(SqlState::FEATURE_NOT_SUPPORTED, message);
        for option in FORCING {
            let (shown, is_inward) = (option.replace('_', " "), option != "force_quote");
            options.take(option, |_| match (csv, is_inward == inward) {
                (true, true) => Ok(()),
                (false, _) => Err(misplaced(format!("COPY {shown} available only in CSV mode"))),
                (true, false) => {
                    let direction = if is_inward { "FROM" } else { "TO" };
                    Err(misplaced(format!("COPY {shown} only available using COPY {direction}")))
                }
            })?;
        }
        for option in ["delimiter", "null"].into_iter().filter(|_| binary) {
            let message = format!("cannot specify {} in BINARY mode", option.to_uppercase());
            options.take::<()>(option, |_| Err(SqlError::syntax(message)))?;
        }
        // It spares PostgreSQL a later vacuum, which Weir has no need of anyway.
        options.flag("freeze")?;
        let header =
            options.take("header", |header| match header.to_ascii_lowercase().as_str() {
                "false" | "off" | "0" => Ok(Header::Absent),
                _ if binary => Err(misplaced("cannot specify HEADER in BINARY mode".to_owned())),
                "true" | "on" | "1" => Ok(Header::Present),
                "match" if inward => Ok(Header::Match),
                "match" => Err(misplaced("cannot use \"match\" with HEADER in COPY TO".to_owned())),
                _ => Err(SqlError::syntax("header requires a Boolean value or \"match\"")),
            })?;
        let encoding = options.take("encoding", |name| encoding_label(name, inward && !binary))?;
        let (null, header) = (options.text("null")?, header.unwrap_or(Header::Absent));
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
            "force_quote",
            "force_not_null",
            "force_null",
            "encoding",
        ])?;
        let null = null.unwrap_or(if csv { "" } else { "\\N" }.to_owned());
        if null.bytes().any(|byte| byte == delimiter) || csv && delimiter == quote {
            return Err(SqlError::invalid_parameter(
                "COPY delimiter must differ from the quote and the NULL string",
            ));
        }
        let [force_quote, force_not_null, force_null] = forced;
        Ok(Self {
            binary,
            format: if csv { CopyFormat::Csv { quote, escape } } else { CopyFormat::Text },
            delimiter,
            null,
            header,
            encoding: encoding.flatten(),
            force_quote,
            force_not_null,
            force_null,
        })
    }
}
