//! Rewrites a statement's tokens so that sqlparser reads ksqlDB's names, types and arrows.
//!
//! The tokens have no whitespace among them; two touch if one's span ends where the next's begins.
//! All that differs between the dialects is settled here, so one sqlparser dialect serves both.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Span, Token, TokenWithSpan, Word};
use weir_types::{Dialect, Result};

use super::expr::{FIELD_ARROW, LAMBDA_ARROW};
use crate::parse::limits;

pub fn adapt(mut tokens: Vec<TokenWithSpan>, dialect: Dialect) -> Result<Vec<TokenWithSpan>> {
    if dialect == Dialect::Ksqldb {
        tokens = join_names(&tokens);
        free_names(&mut tokens);
    }
    let mut tokens = split_operators(tokens)?;
    limits::check(&tokens)?;
    mark_arrows(&mut tokens, dialect);
    arrange_versions(&mut tokens);
    Ok(tokens)
}

pub fn is_word(token: &Token, wanted: &str) -> bool {
    let Token::Word(Word { value, quote_style: None, .. }) = token else { return false };
    value.eq_ignore_ascii_case(wanted)
}

/// The token `by` places from `at`, or the end of input if there is none.
fn near(tokens: &[TokenWithSpan], at: usize, by: isize) -> &Token {
    tokens.get(at.wrapping_add_signed(by)).map_or(&Token::EOF, |found| &found.token)
}

fn keyword(token: &Token) -> Keyword {
    match token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

fn demote(token: &mut Token) {
    if let Token::Word(word) = token {
        word.keyword = Keyword::NoKeyword;
    }
}

/// Puts together the names that hold an `@` or begin with a digit.
fn join_names(tokens: &[TokenWithSpan]) -> Vec<TokenWithSpan> {
    let is_piece = |token: &Token| match token {
        Token::Word(word) => word.quote_style.is_none(),
        Token::Number(digits, _) => !digits.contains(['+', '-']),
        other => *other == Token::AtSign,
    };
    let joined = |left: &TokenWithSpan, right: &TokenWithSpan| {
        left.span.end == right.span.start && is_piece(&left.token) && is_piece(&right.token)
    };
    let mut names = Vec::with_capacity(tokens.len());
    for run in tokens.chunk_by(joined) {
        if run.len() == 1 || run[0].token == Token::AtSign {
            names.extend_from_slice(run);
            continue;
        }
        let span = Span::union_iter(run.iter().map(|piece| piece.span));
        let text: String = run.iter().map(|piece| piece.token.to_string()).collect();
        // In `t.1st`, the period came as a part of a number.
        for (index, part) in text.split('.').enumerate() {
            let period = (index > 0).then_some(Token::Period);
            let name = (!part.is_empty()).then(|| Token::make_word(part, None));
            names.extend(period.into_iter().chain(name).map(|new| TokenWithSpan::new(new, span)));
        }
    }
    names
}

/// Respells quoted names, and makes names of the words that only PostgreSQL reserves.
fn free_names(tokens: &mut [TokenWithSpan]) {
    use Keyword::*;
    for at in 0..tokens.len() {
        let (before, after) = (near(tokens, at, -1), near(tokens, at, 1));
        let is_name = match keyword(near(tokens, at, 0)) {
            _ if *before == Token::Period || *after == Token::Period => true,
            DATETIME | DIRECTORY | DIV | LOCAL | MEMBER | USER | VALUE | XOR => true,
            ANY | OPERATOR | SOME => *after != Token::LParen,
            INTERVAL => !matches!(after, Token::SingleQuotedString(_)),
            ORDER => keyword(after) != BY,
            _ => false,
        };
        let is_collation = keyword(before) == COLLATE;
        match &mut tokens[at].token {
            Token::Word(word) if word.quote_style.is_some() && !is_collation => {
                word.value = Dialect::Ksqldb.spell(&word.value);
            }
            token if is_name => demote(token),
            _ => {}
        }
    }
}

/// Cuts up what the tokenizer took for one operator, such as the `>>` that closes two types.
///
/// `ARRAY<`, `MAP` and `STRUCT` stay keywords only where they open a type. sqlparser recurses on
/// types without counting, so their depth is bounded here.
fn split_operators(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    use Keyword::*;
    let (mut done, mut depth) = (Vec::with_capacity(tokens.len()), 0_usize);
    let mut tokens = tokens.into_iter().peekable();
    while let Some(TokenWithSpan { mut token, span }) = tokens.next() {
        let angled = tokens.peek().is_some_and(|next| match &next.token {
            Token::CustomBinaryOperator(symbol) => symbol.starts_with("<>"),
            other => matches!(other, Token::Lt | Token::Neq),
        });
        match keyword(&token) {
            ARRAY | MAP | STRUCT if angled && (depth > 0 || expects_type(&done)) => depth += 1,
            ARRAY if angled => demote(&mut token),
            MAP | STRUCT => demote(&mut token),
            OPTIONS if depth > 0 => demote(&mut token),
            _ => {}
        }
        if depth > limits::MAX_NESTING {
            return Err(limits::too_deep());
        }
        let Some(pieces) = pieces(&token, depth > 0) else {
            done.push(TokenWithSpan::new(token, span));
            drop_empty_brackets(&mut done);
            continue;
        };
        for piece in pieces {
            depth = depth.saturating_sub(usize::from(piece == Token::Gt));
            done.push(TokenWithSpan::new(piece, span));
            drop_empty_brackets(&mut done);
        }
    }
    Ok(done)
}

/// Whether the tokens end with a cast's `::` or `AS`, with `TYPE`, or with the name of a new column.
fn expects_type(tokens: &[TokenWithSpan]) -> bool {
    use Keyword::*;
    let (before, last) = (near(tokens, tokens.len(), -2), near(tokens, tokens.len(), -1));
    match last {
        Token::Word(Word { keyword: AS | TYPE, .. }) | Token::DoubleColon => true,
        Token::Word(Word { keyword: ALL | AND | CASE | DISTINCT | NOT | OR | SELECT, .. }) => false,
        Token::Word(_) => {
            matches!(before, Token::LParen | Token::Comma)
                || matches!(keyword(before), ADD | COLUMN | EXISTS)
        }
        _ => false,
    }
}

fn pieces(token: &Token, in_type: bool) -> Option<Vec<Token>> {
    let symbol = match token {
        Token::CustomBinaryOperator(symbol) => symbol.as_str(),
        Token::Gt if in_type => ">",
        Token::GtEq if in_type => ">=",
        Token::Neq if in_type => "<>",
        Token::ShiftRight if in_type => ">>",
        _ => return None,
    };
    let piece = |symbol: &str| match symbol {
        "<" => Some(Token::Lt),
        ">" => Some(Token::Gt),
        "=" => Some(Token::Eq),
        ">=" => Some(Token::GtEq),
        "<>" => Some(Token::Neq),
        "%" => Some(Token::Mod),
        "->" => Some(Token::Arrow),
        _ => None,
    };
    match symbol.strip_suffix('-') {
        Some(stem) => Some(vec![piece(stem)?, Token::Minus]),
        None if symbol == "->*" => Some(vec![Token::Arrow, Token::Mul]),
        None if in_type => symbol.split_inclusive(['<', '>', '=']).map(piece).collect(),
        None => None,
    }
}

/// sqlparser knows `STRUCT<>` and `VARCHAR(STRING)` only without their brackets.
fn drop_empty_brackets(tokens: &mut Vec<TokenWithSpan>) {
    let end = tokens.len();
    let empty = match [-4, -3, -2, -1].map(|by| near(tokens, end, by)) {
        [_, name, Token::Lt, Token::Gt] if keyword(name) == Keyword::STRUCT => 2,
        [name, Token::LParen, inner, Token::RParen]
            if keyword(name) == Keyword::VARCHAR && keyword(inner) == Keyword::STRING =>
        {
            3
        }
        _ => 0,
    };
    tokens.truncate(end - empty);
}

/// Tells a lambda's `=>` from a named argument's, and a field's `->` from the JSON operator.
fn mark_arrows(tokens: &mut [TokenWithSpan], dialect: Dialect) {
    // `json` holds within the right operand of a JSON operator: in `j->'a'->k`, 'a' has no field.
    let (mut json, mut lambdas, mut enclosing) = (false, false, Vec::new());
    for at in 0..tokens.len() {
        let (before, mut mark) = (near(tokens, at, -1), None);
        match near(tokens, at, 0) {
            Token::LParen | Token::LBracket => {
                enclosing.push((json, lambdas));
                json = false;
                lambdas =
                    ["transform", "filter", "reduce"].iter().any(|name| is_word(before, name));
            }
            Token::RParen | Token::RBracket => {
                (json, lambdas) = enclosing.pop().unwrap_or_default();
            }
            Token::RArrow if lambdas || *before == Token::RParen => mark = Some(LAMBDA_ARROW),
            Token::Arrow if !json && precedes_field(tokens, at, dialect) => {
                mark = Some(FIELD_ARROW);
            }
            Token::Arrow | Token::HashArrow => json = true,
            Token::Period | Token::DoubleColon => {}
            _ => {
                use Token::{Arrow, DoubleColon, HashArrow, Minus, Period};
                json &= matches!(before, Arrow | HashArrow | Period | DoubleColon | Minus);
            }
        }
        if let Some(symbol) = mark {
            tokens[at].token = Token::CustomBinaryOperator(symbol.to_owned());
        }
    }
}

fn precedes_field(tokens: &[TokenWithSpan], at: usize, dialect: Dialect) -> bool {
    match (near(tokens, at, 1), near(tokens, at, 2)) {
        (Token::Word(Word { keyword: Keyword::CASE | Keyword::NULL, .. }), _)
        | (Token::Word(_), Token::LParen | Token::Period) => false,
        // PostgreSQL's `j->k::text` casts the key.
        (Token::Word(_), Token::DoubleColon) => dialect == Dialect::Ksqldb,
        (next, _) => matches!(next, Token::Word(_) | Token::Mul),
    }
}

/// Leaves `FOR SYSTEM_TIME AS OF` the only version of a table that sqlparser sees, and moves an
/// alias from before it to after it.
fn arrange_versions(tokens: &mut [TokenWithSpan]) {
    use Keyword::*;
    for at in 0..tokens.len() {
        let word = |by| keyword(near(tokens, at, by));
        match word(0) {
            BEFORE | CHANGES => demote(&mut tokens[at].token),
            AT if word(1) != TIME => demote(&mut tokens[at].token),
            OF if word(-1) == AS && matches!(word(-2), TIMESTAMP | VERSION) => {
                demote(&mut tokens[at].token);
            }
            FOR if [word(1), word(2), word(3)] == [SYSTEM_TIME, AS, OF] => {
                let alias = match (near(tokens, at, -2), near(tokens, at, -1)) {
                    (Token::Word(Word { keyword: AS, .. }), Token::Word(_)) => 2,
                    (Token::Word(Word { keyword: FROM | JOIN | ONLY | USING, .. }), _) => 0,
                    (Token::Word(_), Token::Word(_)) => 1,
                    _ => 0,
                };
                let end = end_of_version(tokens, at + 4);
                tokens[at - alias..end].rotate_left(alias);
            }
            _ => {}
        }
    }
}

/// Where the expression that begins at `start`, in a `FROM` clause, ends.
fn end_of_version(tokens: &[TokenWithSpan], start: usize) -> usize {
    use Keyword::*;
    const FOLLOWERS: [Keyword; 22] = [
        CROSS, EXCEPT, FETCH, FOR, FULL, GROUP, HAVING, INNER, INTERSECT, JOIN, LEFT, LIMIT,
        NATURAL, OFFSET, ON, ORDER, RETURNING, RIGHT, UNION, USING, WHERE, WINDOW,
    ];
    let mut depth = 0_usize;
    for at in start..tokens.len() {
        match near(tokens, at, 0) {
            Token::LParen | Token::LBracket => depth += 1,
            Token::RParen | Token::RBracket if depth > 0 => depth -= 1,
            _ if depth > 0 || *near(tokens, at, -1) == Token::Period => {}
            Token::RParen | Token::Comma | Token::SemiColon => return at,
            token if FOLLOWERS.contains(&keyword(token)) => return at,
            _ => {}
        }
    }
    tokens.len()
}
