//! Refuses, before any tree is built, a statement whose tree would be too deep for the stack.

use sqlparser::tokenizer::{Token, TokenWithSpan};
use weir_types::{Result, SqlError, SqlState};

/// How deep the parser may recurse.
pub const MAX_NESTING: usize = 200;
/// A chain such as `a + b + …` is parsed in a loop, but makes a tree as deep as it is long.
const MAX_CHAIN: usize = 20_000;

pub fn too_deep() -> SqlError {
    SqlError::new(SqlState::STATEMENT_TOO_COMPLEX, "the statement is nested too deeply")
        .with_hint("Use IN for a long list of alternatives, or split the statement into views.")
}

/// Bounds the depth by the tokens in the list items that enclose each token.
pub fn check(tokens: &[TokenWithSpan]) -> Result<()> {
    let (mut enclosing, mut item, mut set_operators) = (Vec::new(), 0, 0);
    for token in tokens {
        let floor = enclosing.last().copied().unwrap_or(0);
        match &token.token {
            Token::LParen | Token::LBracket => enclosing.push(item),
            Token::RParen | Token::RBracket => item = enclosing.pop().unwrap_or(item) + 1,
            Token::Comma => item = floor,
            Token::SemiColon => (item, set_operators) = (floor, 0),
            Token::Word(word)
                if ["union", "intersect", "except"]
                    .iter()
                    .any(|op| word.value.eq_ignore_ascii_case(op)) =>
            {
                set_operators += 1;
            }
            _ => item += 1,
        }
        if item + 4 * set_operators > MAX_CHAIN || enclosing.len() > MAX_NESTING {
            return Err(too_deep());
        }
    }
    Ok(())
}
