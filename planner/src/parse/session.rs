//! Statements about the connection: transactions, settings and cursors.

use std::sync::Arc;
use std::time::Duration;

use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use weir_types::{Interval, Result, SqlError, Type, Zone, text};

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
        if matches!(verb, "commit" | "end" | "rollback" | "abort")
            && !self.words(&["and", "no", "chain"])
            && self.is(0, &["and"])
        {
            return Err(self.unsupported("AND CHAIN").with_hint("Run BEGIN afterwards."));
        }
        Ok(Some(Statement::Session(match verb {
            "begin" | "start" => Session::Begin { read_only: self.transaction_modes()? },
            "commit" | "end" => Session::Commit,
            "savepoint" => Session::Savepoint(self.identifier()?),
            "release" => Session::Release(self.savepoint_name()?),
            "rollback" if self.word("to") => Session::RollbackTo(self.savepoint_name()?),
            "rollback" | "abort" => Session::Rollback,
            "set" if self.is(1, &["all"]) && self.word("constraints") => self.set_constraints()?,
            "set" => self.set()?,
            "unset" => Session::Set { name: self.setting_name()?, value: None, local: false },
            "reset" => {
                Session::Reset((!self.word("all")).then(|| self.setting_name()).transpose()?)
            }
            "show" => Session::Show(self.setting_name()?),
            "declare" => self.declare()?,
            "fetch" => self.fetch()?,
            "move" => {
                let count = self.direction()?;
                Session::Move { name: self.identifier()?, count }
            }
            "prepare" => self.prepare()?,
            "execute" => Session::Execute {
                name: self.identifier()?,
                args: self.bracketed(|words| words.with(Parser::parse_expr))?,
            },
            "close" => Session::Close(self.all_or_one()?),
            "deallocate" => {
                self.word("prepare");
                Session::Deallocate(self.all_or_one()?)
            }
            _ => return Ok(self.housekeeping(verb)?.map(Statement::Session)),
        })))
    }

    fn savepoint_name(&mut self) -> Result<String> {
        if self.word("savepoint") && self.at_end() {
            return Ok("savepoint".to_owned());
        }
        self.identifier()
    }

    fn all_or_one(&mut self) -> Result<Option<String>> {
        (!self.word("all")).then(|| self.identifier()).transpose()
    }

    /// Whether the modes say read-only. Snapshot isolation serves for every level but the highest.
    fn transaction_modes(&mut self) -> Result<Option<bool>> {
        const NEEDLESS: [&[&str]; 5] = [
            &["isolation", "level", "read", "uncommitted"],
            &["isolation", "level", "read", "committed"],
            &["isolation", "level", "repeatable", "read"],
            // It matters only under SERIALIZABLE.
            &["deferrable"],
            &["not", "deferrable"],
        ];
        let mut read_only = None;
        while !self.at_end() {
            if self.words(&["read", "only"]) {
                read_only = Some(true);
            } else if self.words(&["read", "write"]) {
                read_only = Some(false);
            } else if self.words(&["isolation", "level", "serializable"]) {
                return Err(SqlError::unsupported("SERIALIZABLE").with_hint("Use REPEATABLE READ."));
            } else if self.is(0, &["snapshot"]) {
                return Err(self.unsupported("SET TRANSACTION SNAPSHOT"));
            } else if !NEEDLESS.into_iter().any(|mode| self.words(mode)) {
                return Err(self.unexpected("a transaction mode"));
            }
            self.token(&Token::Comma);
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
        if self.words(&["session", "authorization"]) {
            return Ok("session_authorization".to_owned());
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
        let has_scope = !(self.is(0, &["session"]) && self.is(1, &["authorization"]));
        let local = has_scope && !self.word("session") && self.word("local");
        if self.word("schema") {
            let value = Some(identifier(&self.value()?));
            return Ok(Session::Set { name: "search_path".to_owned(), value, local });
        }
        let name = self.setting_name()?;
        if name == "names" {
            let value = (!self.at_end() && !self.word("default")).then(|| self.value());
            let (name, value) = ("client_encoding".to_owned(), value.transpose()?);
            return Ok(Session::Set { name, value, local });
        }
        let is_phrase = matches!(name.as_str(), "timezone" | "session_authorization");
        if !self.token(&Token::Eq) && !self.word("to") && !is_phrase {
            return Err(self.unexpected("TO or \"=\""));
        }
        self.token(&Token::Plus);
        if name == "timezone" && self.word("interval") {
            return Ok(Session::Set { name, value: Some(self.interval_zone()?), local });
        }
        if name == "transaction_read_only" {
            let value = text::parse(&self.value()?, &Type::Bool, Zone::default())?;
            return Ok(Session::SetTransaction { read_only: value.as_bool() });
        }
        let default = self.word("default") || name == "timezone" && self.word("local");
        let item = |words: &mut Self| match name.as_str() {
            "search_path" => words.value().map(|schema| identifier(&schema)),
            _ => words.value(),
        };
        let value = (!default).then(|| self.list(item)).transpose()?;
        Ok(Session::Set { name, value: value.map(|values| values.join(", ")), local })
    }

    /// The POSIX name of the zone that is this far east: `'+05:30' [HOUR [TO MINUTE]]`.
    fn interval_zone(&mut self) -> Result<String> {
        let mut written = self.value()?;
        if self.word("hour") && !self.words(&["to", "minute"]) && !written.contains(':') {
            written.push_str(" hours");
        }
        let seconds = written.parse::<Interval>()?.span() / 1_000_000;
        let (east, west) = if seconds < 0 { ('-', '+') } else { ('+', '-') };
        let (hours, minutes) = (seconds.abs() / 3600, seconds.abs() / 60 % 60);
        let offset = match (minutes, seconds.abs() % 60) {
            (0, 0) => format!("{hours:02}"),
            (_, 0) => format!("{hours:02}:{minutes:02}"),
            (_, seconds) => format!("{hours:02}:{minutes:02}:{seconds:02}"),
        };
        Ok(format!("<{east}{offset}>{west}{offset}"))
    }

    fn prepare(&mut self) -> Result<Session> {
        if self.is(0, &["transaction"]) && matches!(self.ahead(1), Token::SingleQuotedString(_)) {
            return Err(self.unsupported("two-phase commit"));
        }
        let name = self.identifier()?;
        let types = self.bracketed(|words| words.with(Parser::parse_data_type))?;
        self.expect("as")?;
        let verbs = ["select", "with", "values", "insert", "update", "delete", "subscribe"];
        if !self.is(0, &verbs) && self.peek() != &Token::LParen {
            return Err(self.unexpected("a query, INSERT, UPDATE or DELETE"));
        }
        Ok(Session::Prepare { name, types, statement: Arc::new(self.statement()?) })
    }

    fn declare(&mut self) -> Result<Session> {
        let (name, mut binary) = (self.identifier()?, false);
        while !self.word("cursor") {
            if self.is(0, &["scroll"]) {
                return Err(self.unsupported("a SCROLL cursor"));
            } else if self.word("binary") {
                binary = true;
            } else if !self.word("insensitive")
                && !self.word("asensitive")
                && !self.words(&["no", "scroll"])
            {
                return Err(self.unexpected("CURSOR"));
            }
        }
        let hold = !self.words(&["without", "hold"]) && self.words(&["with", "hold"]);
        self.expect("for")?;
        Ok(Session::Declare { name, hold, binary, rows: self.rows()? })
    }

    /// How many rows on to go, or `None` for all.
    fn direction(&mut self) -> Result<Option<u64>> {
        let _ = self.word("forward") || self.word("next");
        if self.is(0, &["backward", "prior", "first", "last", "absolute", "relative"])
            || self.peek() == &Token::Minus
        {
            return Err(self.unsupported("FETCH or MOVE in any direction but forward"));
        }
        let count = match self.peek() {
            Token::Number(..) => Some(self.with(Parser::parse_literal_uint)?),
            _ => (!self.word("all")).then_some(1),
        };
        let _ = self.word("from") || self.word("in");
        Ok(count)
    }

    fn fetch(&mut self) -> Result<Session> {
        let count = self.direction()?;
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
