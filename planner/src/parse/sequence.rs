//! Sequences, identity columns, and the clause of `INSERT` that overrides those.

use sqlparser::ast;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token};
use weir_types::{Result, SqlError, Type, Zone, text};

use super::dialect::Postgres;
use super::words::{Words, at};
use super::{Name, Statement, limits};

#[derive(Clone, Debug)]
pub struct CreateSequence {
    pub if_not_exists: bool,
    pub name: Name,
    pub options: Box<SequenceOptions>,
    pub sql: String,
}

/// `Some(None)` asks for the default: `NO MINVALUE`, a bare `RESTART`, `OWNED BY NONE`.
#[derive(Clone, Debug, Default)]
pub struct SequenceOptions {
    pub ty: Option<ast::DataType>,
    pub increment: Option<i64>,
    pub min: Option<Option<i64>>,
    pub max: Option<Option<i64>>,
    pub start: Option<i64>,
    pub restart: Option<Option<i64>>,
    /// A table, and its column.
    pub owned_by: Option<Option<(Name, Name)>>,
}

#[derive(Clone, Debug)]
pub struct Identity {
    pub always: bool,
    pub options: SequenceOptions,
}

/// What becomes of the values that an `INSERT` gives to identity columns.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Overriding {
    /// A column that is `GENERATED ALWAYS` refuses them.
    Nothing,
    /// They are stored.
    System,
    /// They are passed over.
    User,
}

impl Overriding {
    pub(crate) fn of(statement: &ast::Statement) -> Self {
        let ast::Statement::Insert(insert) = statement else { return Self::Nothing };
        match insert.settings.iter().flatten().next() {
            Some(setting) if setting.value.to_string() == "user" => Self::User,
            Some(_) => Self::System,
            None => Self::Nothing,
        }
    }
}

impl Words<'_> {
    pub(super) fn create_sequence(&mut self, start: Location) -> Result<Statement> {
        let (if_not_exists, name) = (self.words(&["if", "not", "exists"]), self.name()?);
        let (options, sql) = (Box::new(self.sequence_options()?), self.text_since(start));
        Ok(Statement::CreateSequence(CreateSequence { if_not_exists, name, options, sql }))
    }

    pub(super) fn sequence_options(&mut self) -> Result<SequenceOptions> {
        let (mut options, mut seen) = (SequenceOptions::default(), Vec::new());
        while self.peek_word().is_some() {
            let place = self.location();
            let negated = self.is(1, &["minvalue", "maxvalue", "cycle"]) && self.word("no");
            let option = self.peek_word().unwrap_or_default();
            if seen.contains(&option) {
                return Err(at(SqlError::syntax("conflicting or redundant options"), place));
            }
            self.parser.advance_token();
            match option.as_str() {
                "as" => options.ty = Some(self.with(Parser::parse_data_type)?),
                "increment" => options.increment = Some(self.bigint_after("by")?),
                "minvalue" => options.min = Some((!negated).then(|| self.bigint()).transpose()?),
                "maxvalue" => options.max = Some((!negated).then(|| self.bigint()).transpose()?),
                "start" => options.start = Some(self.bigint_after("with")?),
                "restart" => {
                    let is_given = self.is(0, &["with"])
                        || matches!(self.peek(), Token::Number(..) | Token::Minus | Token::Plus);
                    options.restart =
                        Some(is_given.then(|| self.bigint_after("with")).transpose()?);
                }
                // Every value comes from memory, so there is nothing for a connection to cache.
                "cache" => check_cache(self.bigint()?)?,
                "cycle" if negated => {}
                "cycle" => {
                    let error = SqlError::unsupported("a sequence that cycles");
                    return Err(at(error.with_hint("Take its values modulo the length."), place));
                }
                "owned" => options.owned_by = Some(self.owning_column()?),
                _ => {
                    self.parser.prev_token();
                    return Err(self.unexpected(
                        "AS, INCREMENT, MINVALUE, MAXVALUE, START, RESTART, CACHE or OWNED BY",
                    ));
                }
            }
            seen.push(option);
        }
        Ok(options)
    }

    fn owning_column(&mut self) -> Result<Option<(Name, Name)>> {
        self.expect("by")?;
        if self.word("none") {
            return Ok(None);
        }
        let mut table = self.name()?;
        let mut column = table.clone();
        column.parts = table.parts.pop().into_iter().collect();
        if table.parts.is_empty() {
            return Err(SqlError::syntax("invalid OWNED BY option")
                .with_hint("Specify OWNED BY table.column or OWNED BY NONE."));
        }
        Ok(Some((table, column)))
    }

    fn bigint_after(&mut self, optional: &str) -> Result<i64> {
        self.word(optional);
        self.bigint()
    }

    fn bigint(&mut self) -> Result<i64> {
        let sign = if !self.token(&Token::Plus) && self.token(&Token::Minus) { "-" } else { "" };
        let Token::Number(digits, _) = self.peek() else { return Err(self.unexpected("a number")) };
        let value = text::parse(&format!("{sign}{digits}"), &Type::Int8, Zone::default())?;
        self.parser.advance_token();
        Ok(value.as_int().unwrap_or_default())
    }

    /// What follows a column's `GENERATED`.
    pub(super) fn identity(&mut self) -> Result<Identity> {
        let always = self.word("always");
        if !always && !self.words(&["by", "default"]) {
            return Err(self.unexpected("ALWAYS or BY DEFAULT"));
        }
        self.expect("as")?;
        if self.peek() == &Token::LParen {
            return Err(self
                .unsupported("a generated column")
                .with_hint("Compute it in a view or a materialized view."));
        }
        self.expect("identity")?;
        if !self.token(&Token::LParen) {
            return Ok(Identity { always, options: SequenceOptions::default() });
        }
        let options = self.sequence_options()?;
        if options.ty.is_some() || options.owned_by.is_some() {
            return Err(SqlError::syntax("conflicting or redundant options")
                .with_hint("The column gives its sequence a type and an owner."));
        }
        self.expect_token(&Token::RParen).map(|()| Identity { always, options })
    }

    /// An `INSERT` that has `OVERRIDING`, which sqlparser can't read. It is read without the
    /// clause, which is then kept as a setting: no statement of this dialect has one of its own.
    pub(super) fn overriding_insert(&mut self) -> Result<Option<Statement>> {
        let is_head = |&by: &usize| {
            self.ahead(by) != &Token::EOF && !self.is(by, &["select", "values", "default"])
        };
        let is_clause = |&by: &usize| {
            self.is(by, &["overriding"])
                && self.is(by + 1, &["system", "user"])
                && self.is(by + 2, &["value"])
        };
        let Some(clause) = (0_usize..).take_while(is_head).find(is_clause) else { return Ok(None) };
        let whose = if self.is(clause + 1, &["user"]) { "user" } else { "system" };
        let rest = (self.parser.index()..).map(|index| self.parser.token_at(index));
        let mut tokens: Vec<_> =
            rest.take_while(|next| next.token != Token::EOF).cloned().collect();
        tokens.drain(clause..clause + 3);
        let parser = Parser::new(&Postgres).with_recursion_limit(limits::MAX_NESTING);
        self.parser = parser.with_tokens_with_locations(tokens);
        let mut statement = self.with(Parser::parse_statement)?;
        if let ast::Statement::Insert(insert) = &mut statement {
            let value = ast::Expr::Identifier(ast::Ident::new(whose));
            insert.settings =
                Some(vec![ast::Setting { key: ast::Ident::new("overriding"), value }]);
        }
        Ok(Some(Statement::Write(Box::new(statement))))
    }
}

fn check_cache(size: i64) -> Result<()> {
    match size {
        1.. => Ok(()),
        _ => Err(SqlError::invalid_parameter(format!("CACHE ({size}) must be greater than zero"))),
    }
}
