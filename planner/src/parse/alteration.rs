//! `ALTER` and `COMMENT`, and `CREATE SCHEMA`.

use sqlparser::ast;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan};
use weir_types::{Dialect, Result, SqlError};

use super::ksql::{Substitution, is_word};
use super::words::Words;
use super::{Column, Constraint, Name, Noun, Rule, SequenceOptions, SourceAction, Statement, fold};
use crate::functions::identifier;

#[derive(Clone, Debug)]
pub struct CreateSchema {
    pub if_not_exists: bool,
    /// With none, it has its owner's.
    pub name: Option<String>,
    /// With none, the current role.
    pub owner: Option<String>,
    pub sql: String,
}

#[derive(Clone, Debug)]
pub struct Alter {
    pub noun: Noun,
    pub if_exists: bool,
    pub name: Name,
    pub change: Alteration,
    pub sql: String,
}

#[derive(Clone, Debug)]
pub enum Alteration {
    Rename(Renaming),
    Actions(Vec<TableAction>),
    /// Columns, with their new types.
    Retype(Vec<ast::ColumnDef>),
    Sequence(Box<SequenceOptions>),
}

/// Each ends with the new name.
#[derive(Clone, Debug)]
pub enum Renaming {
    Itself(String),
    /// `SET SCHEMA`.
    Schema(String),
    Column(Name, String),
    Constraint(String, String),
}

#[derive(Clone, Debug)]
pub enum TableAction {
    AddColumn {
        name: String,
        column: Box<Column>,
        if_not_exists: bool,
    },
    /// With its text. With none, `DROP DEFAULT`.
    SetDefault(Name, Option<(Box<ast::Expr>, String)>),
    /// If false, `DROP NOT NULL`.
    SetNotNull(Name, bool),
    AddConstraint(Constraint),
    DropConstraint {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Comment {
    pub on: Commented,
    /// If it is empty, the comment is removed.
    pub text: String,
}

#[derive(Clone, Debug)]
pub enum Commented {
    Object(Noun, Name),
    /// A relation, and its column.
    Column(Name, Name),
    Role(String),
}

/// An expression's text with a new name for a column or, if `is_table`, for what qualifies one.
/// It goes by tokens alone, so the caller must see that the meaning has stayed.
pub(crate) fn with_new_name(
    sql: &str,
    dialect: Dialect,
    [old, new]: [&str; 2],
    is_table: bool,
) -> Result<String> {
    let (mut words, text) = (Words::new(sql, dialect)?, identifier(&dialect.spell(new)));
    let start = words.location();
    while words.peek() != &Token::EOF {
        let TokenWithSpan { token, span } = words.parser.next_token();
        if matches!(token, Token::Word(word) if fold(&word.to_ident(span)) == old)
            && words.peek() != &Token::LParen
            && (words.peek() == &Token::Period) == is_table
        {
            words.substitutions.push(Substitution { span, text: text.clone() });
        }
    }
    Ok(words.text_since(start))
}

/// The types that a statement casts to, among whatever else reads as a type after `AS`.
pub(crate) fn cast_types(sql: &str, dialect: Dialect) -> Vec<ast::DataType> {
    let Ok(mut words) = Words::new(sql, dialect) else { return Vec::new() };
    let mut types = Vec::new();
    while words.peek() != &Token::EOF {
        let token = words.parser.next_token().token;
        if token == Token::DoubleColon || is_word(&token, "as") {
            let mark = words.parser.index();
            types.extend(words.parser.parse_data_type().ok());
            words.seek(mark);
        }
    }
    types
}

impl Words<'_> {
    fn bare_name(&mut self) -> Result<Name> {
        self.with(Parser::parse_identifier).map(|ident| Name::of([&ident]))
    }

    fn folded_name(&mut self) -> Result<String> {
        self.with(Parser::parse_identifier).map(|ident| fold(&ident))
    }

    pub(super) fn create_schema(&mut self, start: Location) -> Result<Statement> {
        let if_not_exists = self.words(&["if", "not", "exists"]);
        let name = (!self.is(0, &["authorization"])).then(|| self.folded_name()).transpose()?;
        let names_owner =
            self.word("authorization") && !self.word("current_user") && !self.word("current_role");
        let owner = names_owner.then(|| self.identifier()).transpose()?;
        if self.is(0, &["create", "grant"]) {
            return Err(self
                .unsupported("a statement within CREATE SCHEMA")
                .with_hint("Run it by itself afterwards."));
        }
        let sql = self.text_since(start);
        Ok(Statement::CreateSchema(CreateSchema { if_not_exists, name, owner, sql }))
    }

    /// What `ALTER` and `COMMENT ON` can be about.
    fn named_object(&mut self, verb: &str) -> Result<Noun> {
        use Noun::{Index, MaterializedView, Schema, Sequence, Stream, Table, View};
        let mut nouns =
            [Table, View, MaterializedView, Stream, Index, Sequence, Schema].into_iter();
        let noun = nouns.find(|noun| self.words(&noun.keyword().split(' ').collect::<Vec<_>>()));
        noun.ok_or_else(|| match self.peek_word() {
            Some(word) => self.unsupported(&format!("{verb} {}", word.to_uppercase())),
            None => self.unexpected("TABLE, VIEW, STREAM, INDEX, SEQUENCE or SCHEMA"),
        })
    }

    pub(super) fn alter(&mut self, start: Location) -> Result<Statement> {
        let noun = if self.word("source") { Noun::Source } else { self.named_object("ALTER")? };
        let if_exists = self.words(&["if", "exists"]);
        // No table inherits from another.
        self.word("only");
        let name = self.name()?;
        let has_columns = matches!(noun, Noun::Table | Noun::Stream);
        if noun == Noun::Source || has_columns && self.at_source_action() {
            if if_exists {
                return Err(self.unsupported("IF EXISTS here").with_hint("Leave it out."));
            }
            return Ok(Statement::AlterSource { noun, name, action: self.source_action()? });
        }
        let change = if self.word("rename") {
            Alteration::Rename(self.renaming()?)
        } else if noun != Noun::Schema && self.words(&["set", "schema"]) {
            Alteration::Rename(Renaming::Schema(self.folded_name()?))
        } else if noun == Noun::Sequence && !self.at_end() && !self.is(0, &["set"]) {
            Alteration::Sequence(Box::new(self.sequence_options()?))
        } else if has_columns && self.at_new_type() {
            Alteration::Retype(self.list(Self::new_type)?)
        } else {
            Alteration::Actions(self.list(|words| words.table_action(noun))?)
        };
        Ok(Statement::Alter(Alter { noun, if_exists, name, change, sql: self.text_since(start) }))
    }

    fn at_source_action(&self) -> bool {
        self.is(0, &["retry", "resume"]) || self.is(0, &["set"]) && self.ahead(1) == &Token::LParen
    }

    fn source_action(&mut self) -> Result<SourceAction> {
        if !self.at_source_action() {
            Err(self.unexpected("RETRY ERRORS, RESUME or SET (option = value)"))
        } else if self.word("retry") {
            self.expect("errors").map(|()| SourceAction::RetryErrors)
        } else if self.word("resume") {
            let from = self.word("from").then(|| self.string()).transpose()?;
            let skip = from.is_none() && self.word("skip");
            Ok(SourceAction::Resume { from, skip })
        } else {
            self.expect("set")?;
            self.options().map(SourceAction::Set)
        }
    }

    fn at_new_type(&self) -> bool {
        let after_name = if self.is(1, &["column"]) { 3 } else { 2 };
        self.is(0, &["alter"])
            && (self.is(after_name, &["type"]) || self.is(after_name + 1, &["data"]))
    }

    fn mixed_actions(&self) -> SqlError {
        self.unsupported("changing a column's type together with other actions")
            .with_hint("Give the new types in an ALTER of their own.")
    }

    fn new_type(&mut self) -> Result<ast::ColumnDef> {
        if !self.at_new_type() {
            return Err(self.mixed_actions());
        }
        self.expect("alter")?;
        self.word("column");
        let name = self.with(Parser::parse_identifier)?;
        self.words(&["set", "data"]);
        self.expect("type")?;
        let data_type = self.with(Parser::parse_data_type)?;
        if self.word("using") {
            let refusal = self
                .unsupported("USING with more than a cast of the column to its new type")
                .with_hint("No value is rewritten. Compute the new one in a view, or with UPDATE.");
            let value = match self.with(Parser::parse_expr)? {
                ast::Expr::Cast { expr, data_type: to, .. } if to == data_type => *expr,
                value => value,
            };
            if !matches!(&value, ast::Expr::Identifier(read) if fold(read) == fold(&name)) {
                return Err(refusal);
            }
        }
        Ok(ast::ColumnDef { name, data_type, options: Vec::new() })
    }

    fn renaming(&mut self) -> Result<Renaming> {
        if self.word("to") {
            return self.folded_name().map(Renaming::Itself);
        }
        let is_constraint = !self.word("column") && self.word("constraint");
        let old = self.bare_name()?;
        self.expect("to")?;
        let new = self.folded_name()?;
        Ok(match is_constraint {
            true => Renaming::Constraint(old.to_string(), new),
            false => Renaming::Column(old, new),
        })
    }

    fn table_action(&mut self, noun: Noun) -> Result<TableAction> {
        let has_actions = matches!(noun, Noun::Table | Noun::Stream);
        if has_actions && self.word("add") {
            self.addition()
        } else if has_actions && self.word("alter") {
            self.column_action()
        } else if has_actions && self.words(&["drop", "constraint"]) {
            let (if_exists, name) = (self.words(&["if", "exists"]), self.folded_name()?);
            let cascade = !self.word("restrict") && self.word("cascade");
            Ok(TableAction::DropConstraint { name, if_exists, cascade })
        } else if has_actions && self.is(0, &["drop"]) {
            Err(self.unsupported("DROP COLUMN").with_hint(
                "Copy the other columns to a new table, drop this one, and RENAME the new one.",
            ))
        } else if self.peek_word().is_some() {
            Err(self.unsupported(&format!("this form of ALTER {}", noun.keyword())))
        } else {
            Err(self.unexpected("RENAME, SET SCHEMA, ADD, ALTER or DROP"))
        }
    }

    fn addition(&mut self) -> Result<TableAction> {
        if let Some(constraint) = self.table_constraint()? {
            if self.is(0, &["not"]) && self.is(1, &["valid"]) {
                return Err(self.unsupported("NOT VALID").with_hint("Leave it out."));
            }
            if matches!(constraint.rule, Rule::PrimaryKey(_)) {
                return Err(SqlError::unsupported("adding a primary key").with_hint(
                    "Rows are stored by it, so declare it in CREATE TABLE, or ADD UNIQUE.",
                ));
            }
            return Ok(TableAction::AddConstraint(constraint));
        }
        self.word("column");
        let (if_not_exists, column) = (self.words(&["if", "not", "exists"]), self.column()?);
        let name = fold(&column.definition.name);
        Ok(TableAction::AddColumn { name, column: Box::new(column), if_not_exists })
    }

    fn column_action(&mut self) -> Result<TableAction> {
        self.word("column");
        let column = self.bare_name()?;
        if self.words(&["set", "default"]) {
            let (start, value) = (self.location(), self.with(Parser::parse_expr)?);
            Ok(TableAction::SetDefault(column, Some((Box::new(value), self.text_since(start)))))
        } else if self.words(&["drop", "default"]) {
            Ok(TableAction::SetDefault(column, None))
        } else if self.words(&["set", "not", "null"]) {
            Ok(TableAction::SetNotNull(column, true))
        } else if self.words(&["drop", "not", "null"]) {
            Ok(TableAction::SetNotNull(column, false))
        } else if self.is(0, &["type"]) || self.is(1, &["data"]) {
            Err(self.mixed_actions())
        } else {
            Err(self
                .unsupported("this form of ALTER COLUMN")
                .with_hint("It can give a new TYPE, and SET or DROP a DEFAULT and NOT NULL."))
        }
    }

    pub(super) fn comment(&mut self) -> Result<Statement> {
        self.expect("on")?;
        let on = if self.word("role") {
            Commented::Role(self.identifier()?)
        } else if self.word("column") {
            let mut name = self.name()?;
            let mut column = name.clone();
            column.parts = name.parts.pop().into_iter().collect();
            if name.parts.is_empty() {
                let error = SqlError::syntax("column name must be qualified");
                return Err(name.blame(error));
            }
            Commented::Column(name, column)
        } else {
            Commented::Object(self.named_object("COMMENT ON")?, self.name()?)
        };
        self.expect("is")?;
        let text = match self.peek() {
            Token::SingleQuotedString(text)
            | Token::EscapedStringLiteral(text)
            | Token::UnicodeStringLiteral(text) => text.clone(),
            Token::DollarQuotedString(text) => text.value.clone(),
            _ if self.is(0, &["null"]) => String::new(),
            _ => return Err(self.unexpected("a string or NULL")),
        };
        self.parser.advance_token();
        Ok(Statement::Comment(Comment { on, text }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_are_replaced() {
        let renamed = |names, is_table| {
            with_new_name("A > a(t.a) OR \"a\" = 'a' OR a.t", Dialect::Postgres, names, is_table)
        };
        assert_eq!(renamed(["a", "B"], false).unwrap(), "\"B\" > a(t.\"B\") OR \"B\" = 'a' OR a.t");
        assert_eq!(renamed(["t", "u"], true).unwrap(), "A > a(u.a) OR \"a\" = 'a' OR a.t");
    }
}
