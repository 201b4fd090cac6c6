//! Reads a statement a word at a time, and lists of `name = value` options.

use sqlparser::ast;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token};
use weir_types::{Datum, Dialect, Result, SqlError, SqlState, Type, Zone, text};

use super::ksql::{Substitution, is_word};
use super::{Name, fold, limits};

pub struct Words<'a> {
    pub parser: Parser<'a>,
    pub sql: &'a str,
    pub dialect: Dialect,
    pub substitutions: Vec<Substitution>,
}

impl<'a> Words<'a> {
    /// Runs one of sqlparser's own rules.
    pub fn with<T>(
        &mut self,
        rule: impl FnOnce(&mut Parser<'a>) -> Result<T, ParserError>,
    ) -> Result<T> {
        rule(&mut self.parser).map_err(|error| match error {
            ParserError::RecursionLimitExceeded => limits::too_deep(),
            ParserError::TokenizerError(message) | ParserError::ParserError(message) => {
                self.reword(&message)
            }
        })
    }

    /// sqlparser's errors read `Expected: X, found: Y at Line: 1, Column: 2`.
    fn reword(&self, message: &str) -> SqlError {
        let (message, place) = message.rsplit_once(" at Line: ").unwrap_or((message, ""));
        let place = place.split_once(", Column: ").and_then(|(line, column)| {
            Some(Location::new(line.parse().ok()?, column.parse().ok()?))
        });
        match message.strip_prefix("Expected: ").and_then(|rest| rest.split_once(", found: ")) {
            Some((expected, found)) => self.syntax_error(expected, found, place),
            None => at(
                SqlError::syntax(format!("syntax error: {message}")),
                place.unwrap_or(self.location()),
            ),
        }
    }

    fn syntax_error(&self, expected: &str, found: &str, place: Option<Location>) -> SqlError {
        let error = match place.filter(|place| place.line > 0) {
            Some(place) => {
                at(SqlError::syntax(format!("syntax error at or near \"{found}\"")), place)
            }
            None => {
                let last = self.sql.rsplit('\n').next().unwrap_or_default();
                let (line, column) = (self.sql.split('\n').count(), last.chars().count() + 1);
                SqlError::syntax("syntax error at end of input").at(line as u64, column as u64)
            }
        };
        error.with_hint(format!("Expected {expected}."))
    }

    pub fn unexpected(&self, expected: &str) -> SqlError {
        self.syntax_error(expected, &self.peek().to_string(), Some(self.location()))
    }

    pub fn unsupported(&self, what: &str) -> SqlError {
        at(SqlError::unsupported(what), self.location())
    }

    pub fn peek(&self) -> &Token {
        &self.parser.peek_token_ref().token
    }

    /// The token that is `by` past the next.
    pub fn ahead(&self, by: usize) -> &Token {
        &self.parser.token_at(self.parser.index() + by).token
    }

    /// Whether the token that is `by` past the next is one of these words.
    pub fn is(&self, by: usize, words: &[&str]) -> bool {
        words.iter().any(|word| is_word(self.ahead(by), word))
    }

    /// Goes back, or on, to an earlier `parser.index()`.
    pub fn seek(&mut self, index: usize) {
        while self.parser.index() > index {
            self.parser.prev_token();
        }
        while self.parser.index() < index {
            self.parser.advance_token();
        }
    }

    pub fn location(&self) -> Location {
        self.parser.peek_token_ref().span.start
    }

    pub fn at_end(&self) -> bool {
        matches!(self.peek(), Token::SemiColon | Token::EOF)
    }

    /// The next token in lower case, if it is an unquoted word.
    pub fn peek_word(&self) -> Option<String> {
        match self.peek() {
            Token::Word(word) if word.quote_style.is_none() => {
                Some(word.value.to_ascii_lowercase())
            }
            _ => None,
        }
    }

    pub fn token(&mut self, token: &Token) -> bool {
        self.parser.consume_token(token)
    }

    pub fn expect_token(&mut self, token: &Token) -> Result<()> {
        if self.token(token) { Ok(()) } else { Err(self.unexpected(&format!("\"{token}\""))) }
    }

    pub fn word(&mut self, word: &str) -> bool {
        self.words(&[word])
    }

    /// Takes all of these words, or none.
    pub fn words(&mut self, words: &[&str]) -> bool {
        let matches = |(index, wanted): (usize, &&str)| {
            matches!(&self.parser.peek_nth_token_ref(index).token,
                Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
        };
        let found = words.iter().enumerate().all(matches);
        if found {
            words.iter().for_each(|_| self.parser.advance_token());
        }
        found
    }

    pub fn expect(&mut self, word: &str) -> Result<()> {
        if self.word(word) { Ok(()) } else { Err(self.unexpected(&word.to_uppercase())) }
    }

    /// A name that is no relation's or column's, and so has one spelling in both dialects.
    pub fn identifier(&mut self) -> Result<String> {
        let ident = self.with(Parser::parse_identifier)?;
        let respelled = matches!(ident.quote_style, Some('"' | '`'));
        Ok(if respelled { self.dialect.spell(&ident.value) } else { fold(&ident) })
    }

    pub fn name(&mut self) -> Result<Name> {
        self.with(|parser| parser.parse_object_name(false)).map(|name| Name::of_object(&name))
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A list in parentheses, if one comes next.
    pub fn bracketed<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if !self.token(&Token::LParen) {
            return Ok(Vec::new());
        }
        let items = self.list(item)?;
        self.expect_token(&Token::RParen).map(|()| items)
    }

    pub fn column_names(&mut self) -> Result<Vec<ast::Ident>> {
        self.bracketed(|words| words.with(Parser::parse_identifier))
    }

    /// A string, a number or a word, as text.
    pub fn value(&mut self) -> Result<String> {
        let sign = if self.token(&Token::Minus) { "-" } else { "" };
        let value = match self.peek() {
            Token::Number(number, _) => format!("{sign}{number}"),
            Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text)
                if sign.is_empty() =>
            {
                text.clone()
            }
            Token::Word(_) if sign.is_empty() => return self.identifier(),
            _ => return Err(self.unexpected("a value")),
        };
        self.parser.advance_token();
        Ok(value)
    }

    /// `(name [[=] value], …)`, if it comes next.
    pub fn options(&mut self) -> Result<Options> {
        let options = self.bracketed(|words| {
            let (location, name) = (words.location(), words.identifier()?.to_ascii_lowercase());
            let bare =
                !words.token(&Token::Eq) && matches!(words.peek(), Token::Comma | Token::RParen);
            Ok(Setting {
                name,
                value: if bare { "true".to_owned() } else { words.value()? },
                location,
            })
        })?;
        Options::new(options)
    }

    pub fn with_options(&mut self) -> Result<Options> {
        match self.word("with") {
            true if self.peek() == &Token::LParen => self.options(),
            true => Err(self.unexpected("options in parentheses")),
            false => Ok(Options::default()),
        }
    }

    /// The text from `start` to the last token taken.
    pub fn text_since(&self, start: Location) -> String {
        self.text_between(start, self.location())
    }

    /// The text with its variables replaced. The end of input has no place, and so is on line 0.
    pub fn text_between(&self, start: Location, end: Location) -> String {
        let (_, mut rest) = split(self.sql, Location::new(1, 1), start);
        let (mut text, mut place) = (String::new(), start);
        for Substitution { span, text: value } in &self.substitutions {
            if span.start >= start && (span.start < end || end.line == 0) {
                let (before, variable) = split(rest, place, span.start);
                text.extend([before, value.as_str()]);
                (rest, place) = (split(variable, span.start, span.end).1, span.end);
            }
        }
        text.push_str(split(rest, place, end).0);
        text.trim().to_owned()
    }
}

/// Splits at `to` a text that begins at `place`.
fn split(text: &str, mut place: Location, to: Location) -> (&str, &str) {
    for (offset, ch) in text.char_indices() {
        if place == to {
            return text.split_at(offset);
        }
        place = match ch {
            '\n' => Location::new(place.line + 1, 1),
            _ => Location::new(place.line, place.column + 1),
        };
    }
    (text, "")
}

pub fn at(error: SqlError, place: Location) -> SqlError {
    error.at(place.line, place.column)
}

#[derive(Clone, Debug)]
pub struct Setting {
    pub name: String,
    pub value: String,
    pub location: Location,
}

/// Options to be taken one by one. Any that is left over is an error.
#[derive(Clone, Debug, Default)]
pub struct Options(Vec<Setting>);

impl Options {
    pub fn new(settings: Vec<Setting>) -> Result<Self> {
        for (index, setting) in settings.iter().enumerate() {
            if settings[..index].iter().any(|earlier| earlier.name == setting.name) {
                let message = format!("option \"{}\" is given more than once", setting.name);
                return Err(at(SqlError::syntax(message), setting.location));
            }
        }
        Ok(Self(settings))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(index) = self.0.iter().position(|setting| setting.name == name) else {
            return Ok(None);
        };
        let setting = self.0.remove(index);
        read(&setting.value).map(Some).map_err(|error| at(error, setting.location))
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        self.take(name, |value| Ok(value.to_owned()))
    }

    pub fn flag(&mut self, name: &str) -> Result<Option<bool>> {
        self.take(name, |value| {
            Ok(text::parse(value, &Type::Bool, Zone::default())? == Datum::Bool(true))
        })
    }

    pub fn finish(self, known: &[&str]) -> Result<()> {
        let Some(Setting { name, location, .. }) = self.0.first() else { return Ok(()) };
        let error = SqlError::new(
            SqlState::INVALID_PARAMETER_VALUE,
            format!("unrecognized option \"{name}\""),
        );
        let hint = match known {
            [] => "This statement takes no options.".to_owned(),
            _ => format!("The options here are: {}.", known.join(", ")),
        };
        Err(at(error.with_hint(hint), *location))
    }
}
