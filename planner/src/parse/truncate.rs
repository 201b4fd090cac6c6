//! `TRUNCATE`, which is read as a `DELETE` of each table's rows.

use std::ops::ControlFlow;

use sqlparser::ast;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use weir_types::{Dialect, Result};

use super::ksql::is_word;
use super::words::Words;
use super::{Name, Statement};

#[derive(Clone, Debug)]
pub struct Truncate {
    /// Each with the statement that empties it.
    pub tables: Vec<(Name, ast::Statement)>,
    pub restart_identity: bool,
}

/// Whether a `DELETE` stands for a `TRUNCATE`, and so needs that privilege instead of its own.
pub(crate) fn is_truncation(delete: &ast::Delete) -> bool {
    is_word(&delete.delete_token.0.token, "truncate")
}

fn emptying(table: &ast::ObjectName) -> Result<ast::Statement> {
    let mut statement =
        Words::new("DELETE FROM t", Dialect::Postgres)?.with(Parser::parse_statement)?;
    let _ = ast::visit_relations_mut(&mut statement, |name| {
        name.clone_from(table);
        ControlFlow::<()>::Continue(())
    });
    if let ast::Statement::Delete(delete) = &mut statement {
        delete.delete_token.0.token = Token::make_keyword("TRUNCATE");
    }
    Ok(statement)
}

impl Words<'_> {
    pub(super) fn truncate(&mut self) -> Result<Statement> {
        self.word("table");
        let tables = self.list(|words| {
            // No table inherits from another.
            words.word("only");
            let table = words.with(|parser| parser.parse_object_name(false))?;
            words.token(&Token::Mul);
            Ok((Name::of_object(&table), emptying(&table)?))
        })?;
        let restart_identity =
            !self.words(&["continue", "identity"]) && self.words(&["restart", "identity"]);
        // Nor does any refer to another, so there is nothing to cascade to.
        if !self.word("cascade") {
            self.word("restrict");
        }
        Ok(Statement::Truncate(Truncate { tables, restart_identity }))
    }
}
