//! Finds ksqlDB's statements by their first words, and reads the short ones.

use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Word};
use weir_types::{Result, SqlError};

use super::{Action, Ksql, Listed};
use crate::parse::words::{Words, at};
use crate::parse::{Explained, Rows, Statement};

/// What can be listed, and whether `EXTENDED` may follow.
const LISTS: [(&[&str], Listed, bool); 10] = [
    (&["streams"], Listed::Streams, true),
    (&["tables"], Listed::Tables, true),
    (&["topics"], Listed::Topics { all: false }, true),
    (&["all", "topics"], Listed::Topics { all: true }, true),
    (&["queries"], Listed::Queries, true),
    (&["sinks"], Listed::Sinks, true),
    (&["types"], Listed::Types, false),
    (&["functions"], Listed::Functions, false),
    (&["properties"], Listed::Properties, false),
    (&["variables"], Listed::Variables, false),
];

impl Words<'_> {
    /// The statement that begins with `verb`, if it is ksqlDB's. If not, nothing is taken.
    pub fn ksql_statement(&mut self, verb: &str) -> Result<Option<Statement>> {
        let mark = self.parser.index();
        let statement = match verb {
            "insert" => self.insert_into()?,
            "print" => Some(Statement::Rows(self.rows()?)),
            _ => self.command(verb)?,
        };
        if statement.is_none() {
            self.seek(mark);
        }
        Ok(statement)
    }

    fn command(&mut self, verb: &str) -> Result<Option<Statement>> {
        let start = self.location();
        self.parser.advance_token();
        let command = match verb {
            "create" => return self.ksql_create(start),
            "explain" => return Ok(self.ksql_explain()?.map(Statement::Explain)),
            "drop" if self.is(0, &["connector"]) => return Err(self.no_connectors()),
            "show" => self.listing()?,
            "list" => Some(self.listing()?.ok_or_else(|| {
                self.unexpected("STREAMS, TABLES, TOPICS, QUERIES, SINKS, TYPES or FUNCTIONS")
            })?),
            "describe" => Some(self.describe()?),
            "pause" => Some(self.control(Action::Pause)?),
            "resume" => Some(self.control(Action::Resume)?),
            "terminate" => Some(self.control(Action::Terminate)?),
            "define" => {
                let name = self.variable()?;
                self.expect_token(&Token::Eq)?;
                Some(Ksql::Define(name, Some(self.string()?)))
            }
            "undefine" => Some(Ksql::Define(self.variable()?, None)),
            "assert" => {
                let hint = "SHOW TOPICS and DESCRIBE tell what exists.";
                return Err(at(SqlError::unsupported("ASSERT").with_hint(hint), start));
            }
            "run" if self.is(0, &["script"]) => {
                let hint = "Run the file with psql -f FILE, or with \\i FILE in psql.";
                return Err(at(SqlError::unsupported("RUN SCRIPT").with_hint(hint), start));
            }
            _ => None,
        };
        Ok(command.map(Statement::Ksql))
    }

    /// A `PRINT` or a push query, if one comes next.
    pub fn ksql_rows(&mut self) -> Result<Option<Rows>> {
        if !self.word("print") {
            return self.emits().then(|| self.continuous_query().map(Rows::Push)).transpose();
        }
        let topic = self.verbatim("a topic")?;
        let from_beginning = self.words(&["from", "beginning"]);
        let (sampled, place) = (self.word("interval") || self.word("sample"), self.location());
        let interval = sampled.then(|| self.with(Parser::parse_literal_uint)).transpose()?;
        if interval == Some(0) {
            return Err(at(SqlError::invalid_parameter("INTERVAL must be at least 1"), place));
        }
        let limit =
            self.word("limit").then(|| self.with(Parser::parse_literal_uint)).transpose()?;
        Ok(Some(Rows::Print { topic, from_beginning, interval, limit }))
    }

    fn ksql_explain(&mut self) -> Result<Option<Explained>> {
        if self.is(0, &["select"]) && self.emits() {
            return Ok(Some(Explained::Push(self.continuous_query()?)));
        }
        if !self.is(0, &["create", "insert"]) {
            return Ok(None);
        }
        Ok(match self.statement()? {
            Statement::Ksql(ksql @ (Ksql::CreateAs { .. } | Ksql::InsertInto { .. })) => {
                Some(Explained::Ksql(Box::new(ksql)))
            }
            _ => None,
        })
    }

    fn listing(&mut self) -> Result<Option<Ksql>> {
        if self.is(0, &["connector", "connectors"]) || self.is(1, &["connectors"]) {
            return Err(self.no_connectors());
        }
        let Some((_, what, extends)) = LISTS.into_iter().find(|list| self.words(list.0)) else {
            return Ok(None);
        };
        Ok(Some(Ksql::List { what, extended: extends && self.word("extended") }))
    }

    fn describe(&mut self) -> Result<Ksql> {
        // Alone, each of these words is the name of what to describe.
        let named_next = matches!(self.ahead(1), Token::Word(_)) && !self.is(1, &["extended"]);
        if named_next && self.is(0, &["connector"]) {
            return Err(self.no_connectors());
        }
        if named_next && self.word("function") {
            return Ok(Ksql::DescribeFunction(self.identifier()?.to_ascii_lowercase()));
        }
        if self.is(0, &["streams", "tables"])
            && let Some(list) = self.listing()?
        {
            return Ok(list);
        }
        let (leading, name) = (named_next && self.word("extended"), self.name()?);
        Ok(Ksql::Describe { name, extended: leading || self.word("extended") })
    }

    fn control(&mut self, action: Action) -> Result<Ksql> {
        if self.word("all") {
            return Ok(Ksql::Control { action, query: None });
        }
        let (quoted, id) = (self.at_quotes(), self.verbatim("a query's id or ALL")?);
        Ok(Ksql::Control { action, query: Some(if quoted { id } else { id.to_ascii_uppercase() }) })
    }

    fn variable(&mut self) -> Result<String> {
        let name = self.peek_word().ok_or_else(|| self.unexpected("a variable's name"))?;
        self.parser.advance_token();
        Ok(name)
    }

    pub fn string(&mut self) -> Result<String> {
        match self.peek() {
            Token::SingleQuotedString(_) | Token::EscapedStringLiteral(_) => self.value(),
            _ => Err(self.unexpected("a string")),
        }
    }

    fn at_quotes(&self) -> bool {
        matches!(
            self.peek(),
            Token::SingleQuotedString(_) | Token::Word(Word { quote_style: Some(_), .. })
        )
    }

    /// A name in the case that it was written in. Even unquoted, it may hold dots and dashes.
    fn verbatim(&mut self, expected: &str) -> Result<String> {
        if self.at_quotes() {
            return self.identifier();
        }
        let (mark, start) = (self.parser.index(), self.location());
        let mut end = start;
        while !self.at_end() && self.peek() != &Token::RParen && self.location() <= end {
            end = self.parser.next_token().span.end;
        }
        let name = self.text_between(start, end);
        if end == start || !name.chars().all(|ch| ch.is_alphanumeric() || "._-".contains(ch)) {
            self.seek(mark);
            return Err(self.unexpected(expected));
        }
        Ok(name)
    }
}
