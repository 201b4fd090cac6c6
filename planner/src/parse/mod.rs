//! SQL text to statements.
//!
//! sqlparser reads queries, expressions and types. The statements around them are read here, so
//! that Weir's own fit in, and so that a clause which Weir doesn't know is an error rather than a
//! field that nothing looks at.

mod access;
mod alteration;
mod clauses;
mod constraint;
mod copy;
mod definition;
mod dialect;
mod housekeeping;
mod ksql;
mod limits;
mod respell;
mod sequence;
mod session;
mod statement;
mod template;
mod truncate;
mod words;

pub use access::{Access, Objects, Password, RoleName, RoleOptions};
pub use alteration::{Alter, Alteration, Comment, Commented, CreateSchema, Renaming, TableAction};
pub(crate) use alteration::{cast_types, with_new_name};
pub use constraint::{Constraint, Rule};
pub use copy::{CopyFormat, CopyOptions, Forced, Header};
pub use ksql::{
    Action, Column, Context, Emit, Join, JoinKind, Ksql, Listed, Query, Role, Shape, Source,
    Window, Within, column_name, duration,
};
pub(crate) use sequence::Overriding;
pub use sequence::{CreateSequence, Identity, SequenceOptions};
pub use sqlparser::ast as syntax;
pub use statement::*;
pub use template::Template;
pub use truncate::Truncate;
pub(crate) use truncate::is_truncation;
pub use words::Options;

use itertools::Itertools;
use sqlparser::ast;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use weir_types::{Dialect, Result, SqlError};

use self::dialect::Postgres;
use self::ksql::{Script, Substitution};
use self::words::Words;

/// The statements in `sql`, or the first syntax error.
pub fn parse(sql: &str, context: &Context) -> Result<Vec<Statement>> {
    parse_script(sql, context).map_err(|error| access::conceal(error, sql))
}

fn parse_script(sql: &str, context: &Context) -> Result<Vec<Statement>> {
    let (mut tokens, mut script) = (tokenize(sql)?.into_iter(), Script::new(context));
    let mut statements = Vec::new();
    while !tokens.as_slice().is_empty() {
        let own = tokens.by_ref().take_while_inclusive(|next| next.token != Token::SemiColon);
        let (own, substitutions) = script.substitute(own.collect())?;
        let mut words = Words::of(sql, own, script.dialect, substitutions)?;
        if words.at_end() {
            continue;
        }
        let statement = words.statement()?;
        if !words.at_end() {
            return Err(words.unexpected("the end of the statement"));
        }
        script.follow(&statement);
        statements.push(statement);
    }
    Ok(statements)
}

pub(crate) fn parse_expr(sql: &str, dialect: Dialect) -> Result<ast::Expr> {
    Words::new(sql, dialect)?.with(Parser::parse_expr)
}

/// A type's name, as a value of `regtype` gives it.
pub(crate) fn parse_type(sql: &str) -> Result<ast::DataType> {
    // sqlparser recurses on types without counting, and this runs on any thread's stack.
    const MAX_LENGTH: usize = 160;
    if sql.len() > MAX_LENGTH {
        return Err(SqlError::syntax("the name of the type is too long"));
    }
    let mut words = Words::new(sql, Dialect::Postgres)?;
    let ty = words.with(Parser::parse_data_type)?;
    if words.at_end() { Ok(ty) } else { Err(words.unexpected("the end of the type")) }
}

/// The text of the query in a view's `CREATE` statement.
pub(crate) fn view_query(sql: &str, dialect: Dialect) -> Option<String> {
    match Words::new(sql, dialect).ok()?.statement().ok()? {
        Statement::CreateView(create) => Some(create.query_sql),
        _ => None,
    }
}

/// The tokens, less whitespace and comments.
fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>> {
    let mut tokens = Tokenizer::new(&Postgres, sql).tokenize_with_location().map_err(|error| {
        let Location { line, column } = error.location;
        SqlError::syntax(format!("syntax error: {}", error.message)).at(line, column)
    })?;
    tokens.retain(|next| !matches!(next.token, Token::Whitespace(_)));
    Ok(tokens)
}

pub(crate) fn parse_query(sql: &str, dialect: Dialect) -> Result<Box<ast::Query>> {
    Words::new(sql, dialect)?.with(Parser::parse_query)
}

/// sqlparser takes a write that begins with `WITH` for a query. Locking rows is a write too.
fn is_write(query: &ast::Query) -> bool {
    use ast::SetExpr::{Delete, Insert, Update};
    matches!(*query.body, Insert(_) | Update(_) | Delete(_)) || !query.locks.is_empty()
}

impl<'a> Words<'a> {
    fn new(sql: &'a str, dialect: Dialect) -> Result<Self> {
        Self::of(sql, tokenize(sql)?, dialect, Vec::new())
    }

    fn of(
        sql: &'a str,
        tokens: Vec<TokenWithSpan>,
        dialect: Dialect,
        substitutions: Vec<Substitution>,
    ) -> Result<Self> {
        let mut tokens = ksql::adapt(tokens, dialect)?;
        dialect::demote_keywords(&mut tokens);
        let tokens = clauses::simplify(respell::respell(tokens)?)?;
        let parser = Parser::new(&Postgres).with_recursion_limit(limits::MAX_NESTING);
        Ok(Self { parser: parser.with_tokens_with_locations(tokens), sql, dialect, substitutions })
    }

    fn statement(&mut self) -> Result<Statement> {
        let start = self.location();
        let verb = match self.peek() {
            Token::LParen => "select".to_owned(),
            _ => self.peek_word().ok_or_else(|| self.unexpected("a statement"))?,
        };
        if let Some(statement) = self.access_statement(&verb)? {
            return Ok(statement);
        }
        if verb == "insert"
            && let Some(statement) = self.overriding_insert()?
        {
            return Ok(statement);
        }
        if let Some(statement) = self.ksql_statement(&verb)? {
            return Ok(statement);
        }
        match verb.as_str() {
            "select" | "with" | "values" | "subscribe" => {
                return Ok(match self.rows()? {
                    Rows::Query(query) if is_write(&query) => {
                        Statement::Write(Box::new(ast::Statement::Query(query)))
                    }
                    rows => Statement::Rows(rows),
                });
            }
            "insert" | "update" | "delete" => {
                return Ok(Statement::Write(Box::new(self.with(Parser::parse_statement)?)));
            }
            _ => self.parser.advance_token(),
        }
        match verb.as_str() {
            "create" => self.create(start),
            "alter" => self.alter(start),
            "comment" => self.comment(),
            "drop" => self.drop(),
            "truncate" => self.truncate(),
            "copy" => self.copy(),
            "explain" => self.explain(),
            "flush" => Ok(Statement::Flush),
            "backup" => {
                self.expect("to")?;
                self.expect("stdout").map(|()| Statement::Backup)
            }
            "check" => {
                self.expect("materialized")?;
                self.expect("view")?;
                self.name().map(Statement::Check)
            }
            "call" | "checkpoint" | "cluster" | "do" | "lock" | "merge" | "refresh" | "reindex" => {
                Err(SqlError::unsupported(verb.to_uppercase()).at(start.line, start.column))
            }
            _ => self.session_statement(&verb)?.ok_or_else(|| {
                self.parser.prev_token();
                self.unexpected("a statement")
            }),
        }
    }

    fn rows(&mut self) -> Result<Rows> {
        if let Some(rows) = self.ksql_rows()? {
            return Ok(rows);
        }
        if !self.word("subscribe") {
            return Ok(Rows::Query(self.with(Parser::parse_query)?));
        }
        self.word("to");
        let to = if self.token(&Token::LParen) {
            let (query, sql) = self.query_with_text()?;
            self.expect_token(&Token::RParen)?;
            Subscribed::Query(query, sql)
        } else {
            Subscribed::Relation(self.name()?)
        };
        let mut options = self.with_options()?;
        let (snapshot, progress) =
            (options.flag("snapshot")?, options.flag("progress")?.unwrap_or(false));
        options.finish(&["snapshot", "progress"])?;
        let after =
            self.word("after").then(|| self.with(Parser::parse_literal_uint)).transpose()?;
        if after.is_some() && snapshot == Some(true) {
            return Err(SqlError::invalid_parameter(
                "AFTER resumes a subscription, so it gives no snapshot",
            ));
        }
        let snapshot = snapshot.unwrap_or(after.is_none());
        let limit =
            self.word("limit").then(|| self.with(Parser::parse_literal_uint)).transpose()?;
        Ok(Rows::Subscribe(Subscribe { to, snapshot, progress, after, limit }))
    }

    /// Takes the options that ask for no more than the plan as text, and tells whether to analyze it.
    fn explain_options(&mut self) -> Result<bool> {
        const EXTRAS: [&str; 5] = ["verbose", "settings", "buffers", "wal", "summary"];
        if self.word("analyze") || self.word("analyse") {
            return Ok(true);
        }
        let mut options = self.options()?;
        let analyze = options.flag("analyze")?.unwrap_or(false);
        if options.flag("timing")?.is_some_and(|timing| timing != analyze) {
            return Err(SqlError::unsupported("EXPLAIN with only one of ANALYZE and TIMING"));
        }
        // No plan has costs to show.
        options.flag("costs")?;
        for extra in EXTRAS {
            if options.flag(extra)? == Some(true) {
                return Err(SqlError::unsupported(format!("EXPLAIN ({})", extra.to_uppercase())));
            }
        }
        options.take("format", |format| match format {
            "text" => Ok(()),
            _ => Err(SqlError::unsupported(format!("EXPLAIN in the format \"{format}\""))),
        })?;
        options.finish(&["analyze", "costs", "format"]).map(|()| analyze)
    }

    fn explain(&mut self) -> Result<Statement> {
        let encloses_query = self.peek() == &Token::LParen
            && (self.is(1, &["select", "with", "values"]) || self.ahead(1) == &Token::LParen);
        let analyze = !encloses_query && self.explain_options()?;
        let start = self.location();
        let explained = match self.peek_word().as_deref() {
            None | Some("select" | "with" | "values" | "create") if analyze => {
                return Err(self.unsupported("EXPLAIN ANALYZE of a statement").with_hint(
                    "It takes the name of a materialized view or a persistent query that is running.",
                ));
            }
            Some("select" | "with" | "values") => Explained::Query(self.with(Parser::parse_query)?),
            Some("create") if self.words(&["create", "materialized", "view"]) => {
                Explained::NewView(self.view(Noun::MaterializedView, start)?)
            }
            Some("analyze" | "verbose" | "insert" | "update" | "delete" | "create") => {
                return Err(self.unsupported("this form of EXPLAIN"));
            }
            None => Explained::Query(self.with(Parser::parse_query)?),
            Some(_) => {
                self.words(&["materialized", "view"]);
                let name = self.name()?;
                if analyze { Explained::Running(name) } else { Explained::View(name) }
            }
        };
        Ok(Statement::Explain(explained))
    }
}
