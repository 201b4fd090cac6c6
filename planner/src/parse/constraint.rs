//! The constraints of tables and of columns.

use sqlparser::ast;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use weir_types::Result;

use super::words::Words;
use super::{Name, fold};

#[derive(Clone, Debug)]
pub struct Constraint {
    pub name: Option<String>,
    pub rule: Rule,
}

#[derive(Clone, Debug)]
pub enum Rule {
    PrimaryKey(Vec<Name>),
    Unique(Vec<Name>),
    /// The text of its condition.
    Check(String),
}

impl Words<'_> {
    /// A table's, if one comes next.
    pub(super) fn constraint(&mut self) -> Result<Option<Constraint>> {
        let named = self.word("constraint");
        let name = named.then(|| self.with(Parser::parse_identifier)).transpose()?;
        let excludes = self.ahead(1) == &Token::LParen || self.is(1, &["using"]);
        if self.is(0, &["exclude"]) && excludes {
            return Err(self
                .unsupported("an EXCLUDE constraint")
                .with_hint("UNIQUE keeps equal values apart. A view can list rows that overlap."));
        }
        let rule = match self.words(&["primary", "key"]) {
            true => Some(Rule::PrimaryKey(self.constrained_columns(None)?)),
            false => self.constraint_rule(None)?,
        };
        match rule {
            None if named => Err(self.unexpected("a constraint")),
            rule => Ok(rule.map(|rule| Constraint { name: name.as_ref().map(fold), rule })),
        }
    }

    /// A `UNIQUE` or a `CHECK`, if one comes next: a column's, or else the table's.
    pub(super) fn constraint_rule(&mut self, column: Option<&ast::Ident>) -> Result<Option<Rule>> {
        let is_foreign_key = match column {
            Some(_) => self.is(0, &["references"]),
            None => self.is(0, &["foreign"]) && self.is(1, &["key"]),
        };
        if is_foreign_key {
            return Err(self.unsupported("a foreign key").with_hint(
                "Leave it out. A materialized view can list the rows that refer to nothing.",
            ));
        }
        if self.word("check") {
            self.expect_token(&Token::LParen)?;
            let start = self.location();
            self.with(Parser::parse_expr)?;
            let sql = self.text_since(start);
            self.expect_token(&Token::RParen)?;
            return self.immediate().map(|()| Some(Rule::Check(sql)));
        }
        if !self.word("unique") {
            return Ok(None);
        }
        if !self.words(&["nulls", "distinct"]) && self.is(0, &["nulls"]) {
            return Err(self
                .unsupported("NULLS NOT DISTINCT")
                .with_hint("Make the columns NOT NULL, with a value that stands for none."));
        }
        self.constrained_columns(column).map(|columns| Some(Rule::Unique(columns)))
    }

    fn constrained_columns(&mut self, column: Option<&ast::Ident>) -> Result<Vec<Name>> {
        let columns = match column {
            Some(column) => vec![column.clone()],
            None => self.column_names()?,
        };
        if self.is(0, &["include", "using", "with"]) {
            return Err(self.unsupported("this clause of a constraint").with_hint("Leave it out."));
        }
        if columns.is_empty() {
            return Err(self.unexpected("columns in parentheses"));
        }
        self.immediate().map(|()| columns.iter().map(|column| Name::of([column])).collect())
    }

    fn immediate(&mut self) -> Result<()> {
        while self.words(&["not", "deferrable"]) || self.words(&["initially", "immediate"]) {}
        if self.is(0, &["deferrable", "initially"]) {
            return Err(self.unsupported("a deferrable constraint").with_hint(
                "Leave DEFERRABLE out: a constraint is checked as each statement ends.",
            ));
        }
        Ok(())
    }
}
