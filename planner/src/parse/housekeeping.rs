//! The statements by which clients tidy up after what PostgreSQL has and Weir mostly lacks.

use sqlparser::tokenizer::Token;
use weir_types::{Result, SqlError};

use super::Session;
use super::words::Words;

const MAINTENANCE_OPTIONS: [&str; 10] = [
    "analyze",
    "disable_page_skipping",
    "freeze",
    "full",
    "index_cleanup",
    "parallel",
    "process_toast",
    "skip_locked",
    "truncate",
    "verbose",
];

impl Words<'_> {
    /// `None` if `verb`, which has been taken, begins no such statement.
    pub(super) fn housekeeping(&mut self, verb: &str) -> Result<Option<Session>> {
        Ok(Some(match verb {
            "analyze" | "analyse" => self.maintain("ANALYZE")?,
            "vacuum" => self.maintain("VACUUM")?,
            "discard" if self.word("all") => Session::DiscardAll,
            "discard" if self.word("sequences") => Session::DiscardSequences,
            "discard" if self.word("plans") => Session::Moot("DISCARD PLANS"),
            "discard" if self.word("temp") || self.word("temporary") => {
                Session::Moot("DISCARD TEMP")
            }
            "discard" => return Err(self.unexpected("ALL, PLANS, SEQUENCES or TEMP")),
            "unlisten" => {
                if !self.token(&Token::Mul) {
                    self.identifier()?;
                }
                Session::Moot("UNLISTEN")
            }
            "listen" | "notify" => {
                return Err(SqlError::unsupported(verb.to_uppercase())
                    .with_hint("SUBSCRIBE follows the changes to a table, a view or a query."));
            }
            _ => return Ok(None),
        }))
    }

    /// Either mode bears only on deferrable constraints, of which there are none.
    pub(super) fn set_constraints(&mut self) -> Result<Session> {
        self.expect("all")?;
        if !self.word("deferred") {
            self.expect("immediate")?;
        }
        Ok(Session::Moot("SET CONSTRAINTS"))
    }

    fn maintain(&mut self, tag: &'static str) -> Result<Session> {
        let mut options = self.options()?;
        for option in MAINTENANCE_OPTIONS {
            options.text(option)?;
        }
        options.finish(&MAINTENANCE_OPTIONS)?;
        for word in ["full", "freeze", "verbose", "analyze"] {
            self.word(word);
        }
        let table = |words: &mut Self| {
            let name = words.name()?;
            words.column_names().map(|_| name)
        };
        let names = if self.at_end() { Vec::new() } else { self.list(table)? };
        Ok(Session::Maintain { tag, names })
    }
}
