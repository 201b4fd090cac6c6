//! ksqlDB's forms of `CREATE`, and its columns.

use sqlparser::ast::{self, ArrayElemTypeDef, ColumnOption, ColumnOptionDef, DataType};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token};
use weir_types::{Dialect, Result, SqlError, SqlState};

use super::{Column, Ksql, Role};
use crate::parse::words::Words;
use crate::parse::{Constraint, CreateTable, Noun, Statement, fold};

/// The stored name of the column that an option's value names, perhaps in quotes of its own.
pub fn column_name(text: &str, dialect: Dialect) -> String {
    let text = text.trim();
    let quoted = ["`", "\""].into_iter().find_map(|mark| {
        Some(text.strip_prefix(mark)?.strip_suffix(mark)?.replace(&mark.repeat(2), mark))
    });
    quoted.map_or_else(|| text.to_ascii_lowercase(), |name| dialect.spell(&name))
}

impl Words<'_> {
    /// What follows `CREATE`, if it begins as only ksqlDB's statements do.
    pub(super) fn ksql_create(&mut self, start: Location) -> Result<Option<Statement>> {
        let or_replace = self.words(&["or", "replace"]);
        // In `CREATE SOURCE stream (…)` and its like, the second word is the name.
        let named_next = matches!(self.ahead(2), Token::Word(_)) && !self.is(2, &["with", "from"]);
        if self.is(0, &["source", "sink"]) && self.is(1, &["connector"]) && named_next {
            return Err(self.no_connectors());
        }
        if !or_replace && self.word("sink") {
            let mark = self.parser.index();
            self.words(&["if", "not", "exists"]);
            let has_query = self.name().is_ok() && self.is(0, &["with", "as"]);
            self.seek(mark);
            return match has_query {
                true => self.view(Noun::Sink, start).map(|sink| Some(Statement::CreateView(sink))),
                false => self.create_sink(start).map(|sink| Some(Statement::Ksql(sink))),
            };
        }
        if !or_replace && self.word("type") {
            return self.create_type(start).map(|ty| Some(Statement::Ksql(ty)));
        }
        let read_only = self.is(1, &["stream", "table"]) && named_next && self.word("source");
        if !or_replace && !read_only {
            return Ok(None);
        }
        let noun = self.stream_or_table().or_else(|| self.word("source").then_some(Noun::Source));
        noun.map(|noun| self.table(start, noun, or_replace, read_only)).transpose()
    }

    fn stream_or_table(&mut self) -> Option<Noun> {
        [Noun::Stream, Noun::Table].into_iter().find(|noun| self.word(noun.keyword()))
    }

    /// The `AS` and the query that follow `head`.
    pub fn create_as(&mut self, head: CreateTable, start: Location) -> Result<Ksql> {
        let CreateTable { noun, or_replace, if_not_exists, name, options, .. } = head;
        if head.read_only || noun == Noun::Source {
            return Err(self
                .unsupported("CREATE SOURCE ... AS")
                .with_hint("Use CREATE STREAM ... AS or CREATE TABLE ... AS."));
        }
        if !head.columns.is_empty() || !head.constraints.is_empty() {
            return Err(self
                .unsupported("a list of columns before AS")
                .with_hint("Name the columns in the query, or use CREATE MATERIALIZED VIEW."));
        }
        self.expect("as")?;
        let query = self.continuous_query()?;
        let (table, sql) = (noun == Noun::Table, self.text_since(start));
        Ok(Ksql::CreateAs { table, or_replace, if_not_exists, name, options, query, sql })
    }

    fn create_sink(&mut self, start: Location) -> Result<Ksql> {
        let (if_not_exists, name) = (self.words(&["if", "not", "exists"]), self.name()?);
        self.expect("from")?;
        let (from, options) = (self.name()?, self.with_options()?);
        Ok(Ksql::CreateSink { if_not_exists, name, from, options, sql: self.text_since(start) })
    }

    fn create_type(&mut self, start: Location) -> Result<Ksql> {
        let (if_not_exists, name) = (self.words(&["if", "not", "exists"]), self.name()?);
        let aliases = self.word("as")
            && self.peek() != &Token::LParen
            && !(self.is(0, &["enum", "range"]) && self.ahead(1) == &Token::LParen);
        if !aliases {
            return Err(self.unsupported("this form of CREATE TYPE").with_hint(
                "A new type is a name for another, as in CREATE TYPE xy AS STRUCT<x INT, y INT>.",
            ));
        }
        let ty = self.data_type()?;
        Ok(Ksql::CreateType { if_not_exists, name, ty, sql: self.text_since(start) })
    }

    /// A constraint, if one comes next. In ksqlDB a column may be named `primary` or `check`.
    pub fn table_constraint(&mut self) -> Result<Option<Constraint>> {
        let mark = self.parser.index();
        match self.constraint() {
            Err(error)
                if self.dialect == Dialect::Ksqldb && error.code == SqlState::SYNTAX_ERROR =>
            {
                self.seek(mark);
                Ok(None)
            }
            constraint => constraint,
        }
    }

    pub fn column(&mut self) -> Result<Column> {
        let (name, data_type) = (self.with(Parser::parse_identifier)?, self.data_type()?);
        let (mut options, mut role, mut default) = (Vec::new(), Role::Value, None);
        let (mut constraints, mut identity) = (Vec::new(), None);
        loop {
            if self.is(0, &["key", "headers", "header"]) {
                if role != Role::Value {
                    return Err(self.unexpected("only one of KEY, HEADERS and HEADER"));
                }
                role = self.role()?;
                continue;
            }
            let named = self.word("constraint");
            let label = named.then(|| self.with(Parser::parse_identifier)).transpose()?;
            if let Some(rule) = self.constraint_rule(Some(&name))? {
                constraints.push(Constraint { name: label.as_ref().map(fold), rule });
                continue;
            }
            if self.word("generated") {
                if identity.replace(self.identity()?).is_some() {
                    return Err(SqlError::syntax("multiple identity specifications for a column"));
                }
                continue;
            }
            let operand = self.parser.peek_nth_token_ref(1).span.start;
            match self.with(Parser::parse_optional_column_option)? {
                Some(option) => {
                    if matches!(option, ColumnOption::Default(_)) {
                        default = Some(self.text_since(operand));
                    }
                    options.push(ColumnOptionDef { name: label, option });
                }
                None if named => return Err(self.unexpected("a constraint")),
                None => break,
            }
        }
        let definition = ast::ColumnDef { name, data_type, options };
        Ok(Column { definition, role, default, constraints, identity })
    }

    fn role(&mut self) -> Result<Role> {
        if self.word("key") {
            return Ok(Role::Key);
        }
        if self.word("headers") {
            return Ok(Role::Headers);
        }
        self.expect("header")?;
        self.expect_token(&Token::LParen)?;
        let name = self.string()?;
        self.expect_token(&Token::RParen).map(|()| Role::Header(name))
    }

    fn data_type(&mut self) -> Result<DataType> {
        let ty = self.with(Parser::parse_data_type)?;
        Ok(match self.word("array") {
            true => DataType::Array(ArrayElemTypeDef::AngleBracket(Box::new(ty))),
            false => ty,
        })
    }

    pub(super) fn no_connectors(&self) -> SqlError {
        self.unsupported("managing connectors").with_hint(
            "Run them in Kafka Connect. CREATE STREAM reads a topic, and CREATE SINK writes one.",
        )
    }
}
