//! ksqlDB's `SELECT`, and the `INSERT` that holds one.

use sqlparser::ast::{self, SelectItem};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use weir_types::{Result, SqlError};

use super::{Emit, Join, JoinKind, Ksql, Query, Source};
use crate::parse::words::Words;
use crate::parse::{Statement, fold};

/// Words that carry a query on, and so are no alias unless `AS` comes first.
const CLAUSES: &[&str] = &[
    "cross",
    "emit",
    "from",
    "full",
    "group",
    "having",
    "inner",
    "join",
    "left",
    "limit",
    "natural",
    "on",
    "outer",
    "partition",
    "right",
    "where",
    "window",
    "within",
];

/// Words that carry on only a query of PostgreSQL's.
const FOREIGN: &[&str] = &[
    "cross",
    "except",
    "fetch",
    "for",
    "intersect",
    "into",
    "natural",
    "offset",
    "order",
    "returning",
    "tablesample",
    "union",
    "using",
    "with",
];

impl Words<'_> {
    /// Whether the query that comes next has an `EMIT` clause.
    pub fn emits(&self) -> bool {
        let (mut depth, mut from, mut by) = (0_usize, false, 0);
        loop {
            match self.ahead(by) {
                Token::LParen => depth += 1,
                Token::RParen if depth > 0 => depth -= 1,
                Token::RParen | Token::EOF => return false,
                _ if depth > 0 => {}
                _ if !from => from = self.is(by, &["from"]),
                _ if self.is(by, &["emit"]) && self.is(by + 1, &["changes", "final"]) => {
                    return true;
                }
                _ => {}
            }
            by += 1;
        }
    }

    pub fn continuous_query(&mut self) -> Result<Box<Query>> {
        let (mark, start) = (self.parser.index(), self.location());
        if self.peek() == &Token::LParen || self.is(0, &["table", "values"]) {
            return Err(self.refuse("anything but a plain SELECT"));
        }
        self.expect_clause("select")?;
        if self.is(0, &["distinct"]) {
            return Err(self.refuse("DISTINCT"));
        }
        self.word("all");
        let select = self.list(Self::select_item)?;
        if !self.is(0, &["from"]) && (self.ends_query() || self.is(0, CLAUSES)) {
            return Err(self.refuse("a SELECT with no FROM"));
        }
        self.expect_clause("from")?;
        let (from, mut joins) = (self.query_source()?, Vec::new());
        while let Some(kind) = self.join_kind() {
            let source = self.query_source()?;
            let within = self.word("within").then(|| self.within()).transpose()?;
            self.expect_clause("on")?;
            joins.push(Join { kind, source, within, on: self.with(Parser::parse_expr)? });
        }
        if self.peek() == &Token::Comma {
            return Err(self.refuse("a join with no ON"));
        }
        let windowed = !self.is(2, &["as"]) && self.word("window");
        let query = Query {
            select,
            from,
            joins,
            window: windowed.then(|| self.time_window()).transpose()?,
            filter: self.condition_after("where")?,
            group_by: self.keys_after("group")?,
            partition_by: self.keys_after("partition")?,
            having: self.condition_after("having")?,
            emit: self.word("emit").then(|| self.emit()).transpose()?,
            limit: self.word("limit").then(|| self.row_limit()).transpose()?,
            sql: self.text_since(start),
        };
        if !self.ends_query() {
            return Err(self.stuck("the end of the query"));
        }
        self.refuse_subqueries(mark).map(|()| Box::new(query))
    }

    /// `None` for an `INSERT` that only PostgreSQL can read.
    pub(super) fn insert_into(&mut self) -> Result<Option<Statement>> {
        let (mark, start) = (self.parser.index(), self.location());
        if !self.words(&["insert", "into"]) {
            return Ok(None);
        }
        let name = self.name()?;
        let has_options = self.is(0, &["with"]) && self.ahead(1) == &Token::LParen;
        if !has_options && !self.is(0, &["select"]) {
            return Ok(None);
        }
        let only_ksqldb = has_options || self.emits();
        let options = self.with_options()?;
        let query = self.continuous_query();
        let end = self.parser.index();
        self.seek(mark);
        let once = self.with(Parser::parse_statement).and_then(|statement| match self.at_end() {
            true => Ok(Box::new(statement)),
            false => Err(self.unexpected("the end of the statement")),
        });
        match (query, once) {
            (Ok(query), once) => {
                self.seek(end);
                let (sql, once) = (self.text_since(start), once.ok());
                Ok(Some(Statement::Ksql(Ksql::InsertInto { name, options, query, sql, once })))
            }
            (Err(_), Ok(once)) => Ok(Some(Statement::Write(once))),
            // The reading that got further is likelier to be the one that was meant.
            (Err(ours), Err(theirs)) => {
                Err(if only_ksqldb || ours.location > theirs.location { ours } else { theirs })
            }
        }
    }

    fn select_item(&mut self) -> Result<SelectItem> {
        if self.is(0, &["from"]) {
            return Err(self.unexpected("an expression"));
        }
        let mark = self.parser.index();
        let expr = self.with(Parser::parse_wildcard_expr)?;
        if matches!(expr, ast::Expr::Wildcard(_) | ast::Expr::QualifiedWildcard(..)) {
            self.seek(mark);
            return self.with(Parser::parse_select_item);
        }
        Ok(match self.alias()? {
            Some(alias) => SelectItem::ExprWithAlias { expr, alias },
            None => SelectItem::UnnamedExpr(expr),
        })
    }

    fn alias(&mut self) -> Result<Option<ast::Ident>> {
        // A word that only PostgreSQL reserves is a name if no clause of its own follows it.
        let alone = self.is(1, CLAUSES)
            || matches!(
                self.ahead(1),
                Token::Comma | Token::RParen | Token::SemiColon | Token::EOF
            );
        let bare = matches!(self.peek(), Token::Word(_))
            && !self.is(0, CLAUSES)
            && (alone || !self.is(0, FOREIGN));
        (self.word("as") || bare).then(|| self.with(Parser::parse_identifier)).transpose()
    }

    fn query_source(&mut self) -> Result<Source> {
        if self.peek() == &Token::LParen {
            return Err(self.refuse("a subquery or a join in parentheses"));
        }
        let as_stream =
            self.ahead(1) == &Token::LParen && self.word("to_stream") && self.token(&Token::LParen);
        let name = self.name()?;
        if as_stream {
            self.expect_token(&Token::RParen)?;
        }
        let alias = self.alias()?.as_ref().map(fold);
        if self.peek() == &Token::LParen {
            return Err(self.refuse("a function or a list of columns in FROM"));
        }
        Ok(Source { name, alias, as_stream })
    }

    fn join_kind(&mut self) -> Option<JoinKind> {
        if self.word("join") || self.words(&["inner", "join"]) {
            return Some(JoinKind::Inner);
        }
        [("left", JoinKind::Left), ("right", JoinKind::Right), ("full", JoinKind::Full)]
            .into_iter()
            .find(|&(side, _)| self.words(&[side, "join"]) || self.words(&[side, "outer", "join"]))
            .map(|(_, kind)| kind)
    }

    fn condition_after(&mut self, word: &str) -> Result<Option<ast::Expr>> {
        self.word(word).then(|| self.with(Parser::parse_expr)).transpose()
    }

    /// The expressions of `GROUP BY` or `PARTITION BY`, which may be in parentheses.
    fn keys_after(&mut self, word: &str) -> Result<Vec<ast::Expr>> {
        if !self.word(word) {
            return Ok(Vec::new());
        }
        self.expect("by")?;
        let keys = self.list(|words| words.with(Parser::parse_expr))?;
        let flat = keys.into_iter().flat_map(|key| match key {
            ast::Expr::Tuple(keys) => keys,
            ast::Expr::Nested(key) => vec![*key],
            key => vec![key],
        });
        Ok(flat.collect())
    }

    fn emit(&mut self) -> Result<Emit> {
        if self.word("changes") {
            Ok(Emit::Changes)
        } else if self.word("final") {
            Ok(Emit::Final)
        } else {
            Err(self.unexpected("CHANGES or FINAL"))
        }
    }

    fn row_limit(&mut self) -> Result<u64> {
        if matches!(self.peek(), Token::Word(_) | Token::Placeholder(_) | Token::LParen) {
            return Err(self.refuse("a LIMIT that is not a number"));
        }
        self.with(Parser::parse_literal_uint)
    }

    fn ends_query(&self) -> bool {
        self.at_end() || self.peek() == &Token::RParen
    }

    /// Looks through the tokens taken since `mark`.
    fn refuse_subqueries(&mut self, mark: usize) -> Result<()> {
        let end = self.parser.index();
        self.seek(mark);
        while self.parser.index() < end {
            if self.peek() == &Token::LParen && self.is(1, &["select"]) {
                return Err(self.refuse("a subquery"));
            }
            self.parser.advance_token();
        }
        Ok(())
    }

    fn expect_clause(&mut self, word: &str) -> Result<()> {
        if self.word(word) { Ok(()) } else { Err(self.stuck(&word.to_uppercase())) }
    }

    /// A refusal if PostgreSQL would read on from here, and otherwise a syntax error.
    fn stuck(&self, expected: &str) -> SqlError {
        match self.peek_word().as_deref() {
            Some("order") => self.refuse("ORDER BY"),
            Some("window") if self.is(2, &["as"]) => self.refuse("WINDOW ... AS"),
            Some(word) if FOREIGN.contains(&word) => self.refuse(&word.to_uppercase()),
            _ => self.unexpected(expected),
        }
    }

    fn refuse(&self, what: &str) -> SqlError {
        self.unsupported(&format!("{what} in a persistent or push query")).with_hint(
            "CREATE MATERIALIZED VIEW takes PostgreSQL's queries, and SUBSCRIBE follows a view.",
        )
    }
}
