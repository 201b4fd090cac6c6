//! Statements about the connection: transactions, settings and cursors.

use std::time::Duration;

use sqlparser::ast::{TransactionAccessMode, TransactionIsolationLevel, TransactionMode};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use weir_types::{Interval, Result, SqlError};

use super::words::Words;
use super::{Session, Statement};
use crate::functions::identifier;

impl Words<'_> {
    /// `None` if `verb`, which has been taken, begins no such statement.
    pub(super) fn session_statement(&mut self, verb: &str) -> Result<Option<Statement>> {
        if matches!(verb, "begin" | "start" | "commit" | "end" | "rollback" | "abort")
            && !self.word("transaction")
        {
            self.word("work");
        }
        Ok(Some(Statement::Session(match verb {
            "begin" | "start" => Session::Begin { read_only: self.transaction_modes()? },
            "commit" | "end" => Session::Commit,
            "rollback" if self.peek_word().as_deref() == Some("to") => {
                return Err(self.unsupported("SAVEPOINT"));
            }
            "rollback" | "abort" => Session::Rollback,
            "set" => self.set()?,
            "unset" => Session::Set { name: self.setting_name()?, value: None, local: false },
            "reset" => {
                Session::Reset((!self.word("all")).then(|| self.setting_name()).transpose()?)
            }
            "show" => Session::Show(self.setting_name()?),
            "declare" => self.declare()?,
            "fetch" => self.fetch()?,
            "close" => Session::Close(self.all_or_one()?),
            "deallocate" => {
                self.word("prepare");
                Session::Deallocate(self.all_or_one()?)
            }
            "discard" => self.expect("all").map(|()| Session::DiscardAll)?,
            _ => return Ok(None),
        })))
    }

    fn all_or_one(&mut self) -> Result<Option<String>> {
        (!self.word("all")).then(|| self.identifier()).transpose()
    }

    /// Whether the modes say read-only. Snapshot isolation serves for every level but the highest.
    fn transaction_modes(&mut self) -> Result<Option<bool>> {
        let mut read_only = None;
        for mode in self.with(Parser::parse_transaction_modes)? {
            match mode {
                TransactionMode::AccessMode(mode) => {
                    read_only = Some(mode == TransactionAccessMode::ReadOnly)
                }
                TransactionMode::IsolationLevel(TransactionIsolationLevel::Serializable) => {
                    return Err(
                        SqlError::unsupported("SERIALIZABLE").with_hint("Use REPEATABLE READ.")
                    );
                }
                TransactionMode::IsolationLevel(_) => {}
            }
        }
        Ok(read_only)
    }

    fn setting_name(&mut self) -> Result<String> {
        if self.words(&["time", "zone"]) {
            return Ok("timezone".to_owned());
        }
        if self.words(&["transaction", "isolation", "level"]) {
            return Ok("transaction_isolation".to_owned());
        }
        Ok(self.name()?.to_string().to_ascii_lowercase())
    }

    fn set(&mut self) -> Result<Session> {
        if self.words(&["session", "characteristics", "as", "transaction"]) {
            let (name, value) = match self.transaction_modes()? {
                Some(read_only) => ("default_transaction_read_only", read_only.to_string()),
                None => ("default_transaction_isolation", "repeatable read".to_owned()),
            };
            return Ok(Session::Set { name: name.to_owned(), value: Some(value), local: false });
        }
        if self.word("transaction") {
            return Ok(Session::SetTransaction { read_only: self.transaction_modes()? });
        }
        let local = !self.word("session") && self.word("local");
        if self.word("schema") {
            let value = Some(identifier(&self.value()?));
            return Ok(Session::Set { name: "search_path".to_owned(), value, local });
        }
        let name = self.setting_name()?;
        if !self.token(&Token::Eq) && !self.word("to") && name != "timezone" {
            return Err(self.unexpected("TO or \"=\""));
        }
        let default = self.word("default") || name == "timezone" && self.word("local");
        let item = |words: &mut Self| match name.as_str() {
            "search_path" => words.value().map(|schema| identifier(&schema)),
            _ => words.value(),
        };
        let value = (!default).then(|| self.list(item)).transpose()?;
        Ok(Session::Set { name, value: value.map(|values| values.join(", ")), local })
    }

    fn declare(&mut self) -> Result<Session> {
        let name = self.identifier()?;
        while self.word("insensitive") || self.word("asensitive") || self.words(&["no", "scroll"]) {
        }
        if matches!(self.peek_word().as_deref(), Some("scroll" | "binary")) {
            return Err(self.unsupported("a SCROLL or BINARY cursor"));
        }
        self.expect("cursor")?;
        let hold = !self.words(&["without", "hold"]) && self.words(&["with", "hold"]);
        self.expect("for")?;
        Ok(Session::Declare { name, hold, rows: self.rows()? })
    }

    fn fetch(&mut self) -> Result<Session> {
        if matches!(
            self.peek_word().as_deref(),
            Some("backward" | "prior" | "first" | "last" | "absolute" | "relative")
        ) {
            return Err(self.unsupported("FETCH in any direction but forward"));
        }
        let _ = self.word("forward") || self.word("next");
        let count = match self.peek() {
            Token::Number(..) => Some(self.with(Parser::parse_literal_uint)?),
            _ => (!self.word("all")).then_some(1),
        };
        let _ = self.word("from") || self.word("in");
        let (name, mut options) = (self.identifier()?, self.with_options()?);
        let timeout = options.take("timeout", |timeout| {
            let micros = u64::try_from(timeout.parse::<Interval>()?.span());
            micros
                .map(Duration::from_micros)
                .map_err(|_| SqlError::invalid_parameter("timeout must not be negative"))
        })?;
        options.finish(&["timeout"])?;
        Ok(Session::Fetch { name, count, timeout })
    }
}
