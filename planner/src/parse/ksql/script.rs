//! What one statement leaves in force for reading the next: the dialect and the variables.
//!
//! A text is parsed whole before any of it runs, so the parser follows the statements that change
//! these itself.

use std::borrow::Cow;
use std::collections::BTreeMap;

use sqlparser::tokenizer::{Span, Token, TokenWithSpan, Tokenizer, Word};
use weir_types::{Dialect, Result, SqlError, SqlState};

use super::Ksql;
use crate::parse::dialect::Postgres;
use crate::parse::{Session, Statement};

/// How much variables may add to one text. Each `DEFINE` could otherwise double the last.
const MAX_SUBSTITUTED_BYTES: usize = 16 << 20;

/// The session's state that bears on how a text is read.
#[derive(Clone, Debug, Default)]
pub struct Context {
    pub dialect: Dialect,
    /// By name in lower case.
    pub variables: BTreeMap<String, String>,
}

/// Text that stands for a part of the statement which named a variable.
pub struct Substitution {
    pub span: Span,
    pub text: String,
}

pub struct Script<'a> {
    pub dialect: Dialect,
    on_commit: Dialect,
    on_rollback: Dialect,
    variables: Cow<'a, BTreeMap<String, String>>,
    budget: usize,
}

impl<'a> Script<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self {
            dialect: context.dialect,
            on_commit: context.dialect,
            on_rollback: context.dialect,
            variables: Cow::Borrowed(&context.variables),
            budget: MAX_SUBSTITUTED_BYTES,
        }
    }

    pub fn follow(&mut self, statement: &Statement) {
        match statement {
            Statement::Ksql(Ksql::Define(name, Some(value))) => {
                self.variables.to_mut().insert(name.clone(), value.clone());
            }
            Statement::Ksql(Ksql::Define(name, None)) => {
                self.variables.to_mut().remove(name);
            }
            Statement::Session(Session::Set { name, value, local }) if name == "dialect" => {
                // A value that is no dialect fails when it runs, and nothing after it does run.
                let ksqldb = value.as_ref().is_some_and(|to| to.eq_ignore_ascii_case("ksqldb"));
                self.dialect = if ksqldb { Dialect::Ksqldb } else { Dialect::Postgres };
                if !*local {
                    self.on_commit = self.dialect;
                }
            }
            Statement::Session(Session::Reset(Some(name))) if name != "dialect" => {}
            Statement::Session(Session::Reset(_) | Session::DiscardAll) => {
                (self.dialect, self.on_commit) = (Dialect::Postgres, Dialect::Postgres);
            }
            Statement::Session(Session::Commit) => {
                (self.dialect, self.on_rollback) = (self.on_commit, self.on_commit);
            }
            Statement::Session(Session::Rollback) => {
                (self.dialect, self.on_commit) = (self.on_rollback, self.on_rollback);
            }
            _ => {}
        }
    }

    /// Replaces each `${name}`. What it was a part of stays one string, name or number.
    pub fn substitute(
        &mut self,
        tokens: Vec<TokenWithSpan>,
    ) -> Result<(Vec<TokenWithSpan>, Vec<Substitution>)> {
        if self.variables.is_empty() && !tokens.iter().any(|next| next.token == Token::LBrace) {
            return Ok((tokens, Vec::new()));
        }
        let (mut replaced, mut substitutions) = (Vec::with_capacity(tokens.len()), Vec::new());
        let joined = |left: &TokenWithSpan, right: &TokenWithSpan| {
            left.span.end == right.span.start && is_bare(&left.token) && is_bare(&right.token)
        };
        for run in tokens.chunk_by(joined) {
            let span = Span::union_iter(run.iter().map(|piece| piece.span));
            let blame = |error: SqlError| error.at(span.start.line, span.start.column);
            let Some(mut text) = self.rewritten(run).map_err(blame)? else {
                replaced.extend_from_slice(run);
                continue;
            };
            let value = one_value(&text).map_err(blame)?;
            replaced.extend(value.into_iter().map(|token| TokenWithSpan::new(token, span)));
            // After a minus, a negative number would otherwise begin a comment.
            if text.starts_with('-') {
                text.insert(0, ' ');
            }
            substitutions.push(Substitution { span, text });
        }
        Ok((replaced, substitutions))
    }

    /// The text for these tokens, if they name a variable.
    fn rewritten(&mut self, run: &[TokenWithSpan]) -> Result<Option<String>> {
        let (text, mark) = match &run[0].token {
            Token::SingleQuotedString(text) => (text, '\''),
            Token::Word(Word { value, quote_style: Some(mark), .. }) => (value, *mark),
            _ if run.len() == 1 => return Ok(None),
            _ => {
                let text: String = run.iter().map(|piece| piece.token.to_string()).collect();
                return text.contains("${").then(|| self.expand(&text, false)).transpose();
            }
        };
        if !text.contains("${") {
            return Ok(None);
        }
        let escaped = self.expand(text, true)?.replace(mark, &format!("{mark}{mark}"));
        Ok(Some(format!("{mark}{escaped}{mark}")))
    }

    /// In quotes, what names no variable stays as it is, and `$${name}` stands for `${name}`.
    fn expand(&mut self, text: &str, quoted: bool) -> Result<String> {
        let mut pieces = text.split("${");
        let mut expanded = pieces.next().unwrap_or_default().to_owned();
        let mut escaped = expanded.ends_with('$');
        for piece in pieces {
            let (name, rest) = piece.split_once('}').unwrap_or_default();
            match self.variables.get(&name.to_ascii_lowercase()) {
                Some(_) if escaped => expanded.extend(["{", piece]),
                Some(value) => {
                    self.budget = self.budget.checked_sub(value.len()).ok_or_else(too_long)?;
                    expanded.extend([value.as_str(), rest]);
                }
                None if quoted => expanded.extend(["${", piece]),
                None => {
                    let message = format!("variable \"{name}\" is not defined");
                    return Err(SqlError::new(SqlState::UNDEFINED_OBJECT, message)
                        .with_hint("DEFINE name = 'value' gives ${name} a value."));
                }
            }
            escaped = piece.ends_with('$');
        }
        Ok(expanded)
    }
}

/// Whether the tokenizer could have cut this from an unquoted `prefix${name}suffix`.
fn is_bare(token: &Token) -> bool {
    matches!(
        token,
        Token::Word(Word { quote_style: None, .. })
            | Token::Number(..)
            | Token::Placeholder(_)
            | Token::LBrace
            | Token::RBrace
    )
}

fn one_value(text: &str) -> Result<Vec<Token>> {
    let tokens = Tokenizer::new(&Postgres, text).tokenize().unwrap_or_default();
    match tokens.as_slice() {
        [Token::Word(_) | Token::Number(..) | Token::SingleQuotedString(_)]
        | [Token::Minus, Token::Number(..)] => Ok(tokens),
        _ => Err(SqlError::syntax(format!("a variable gives \"{text}\" where one value belongs"))
            .with_hint("Outside quotes, a variable must hold one name, number or string.")),
    }
}

fn too_long() -> SqlError {
    SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "the variables make the text too long")
        .with_hint(format!("They may add {} MiB to it.", MAX_SUBSTITUTED_BYTES >> 20))
}
