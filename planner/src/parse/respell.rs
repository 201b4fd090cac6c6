//! Rewrites, token by token, the syntax that sqlparser can't read into syntax that it can.

use sqlparser::keywords::{Keyword, RESERVED_FOR_COLUMN_ALIAS};
use sqlparser::tokenizer::{Token, TokenWithSpan};
use weir_types::{Result, SqlError};

const TIME_WINDOWS: [&str; 3] = ["tumble", "hop", "session"];
/// The words that a query can follow.
const BEFORE_QUERY: [&str; 8] =
    ["as", "union", "intersect", "except", "all", "distinct", "explain", "for"];

/// How many more tokens go with the one that is replaced, and what takes their place.
type Edit = (usize, Vec<Token>);

pub fn respell(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let mut out: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    let mut rest = enclose_subqueries(tokens).into_iter();
    while let Some(next) = rest.next() {
        let Some((mut more, replacement)) = edit(&out, &next, rest.as_slice())? else {
            out.push(next);
            continue;
        };
        while more > 0
            && let Some(dropped) = rest.next()
        {
            more -= usize::from(!matches!(dropped.token, Token::Whitespace(_)));
        }
        out.extend(replacement.into_iter().map(|token| TokenWithSpan::new(token, next.span)));
    }
    Ok(out)
}

/// In an expression, `((q) UNION r)` is `(SELECT * FROM ((q) UNION r))`; and a list that opens
/// with a subquery, `IN ((q), x)`, is `IN (coalesce((q)), x)`.
fn enclose_subqueries(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    // For each open parenthesis: where it is, and whether it needs another around it.
    let (mut out, mut open) = (Vec::<TokenWithSpan>::with_capacity(tokens.len()), Vec::new());
    for next in tokens {
        match &next.token {
            Token::LParen => open.push((out.len(), false)),
            Token::RParen => {
                if let Some((start, true)) = open.pop() {
                    let select = [
                        Token::make_keyword("SELECT"),
                        Token::Mul,
                        Token::make_keyword("FROM"),
                        Token::LParen,
                    ];
                    let span = out[start].span;
                    out.splice(
                        start + 1..start + 1,
                        select.map(|token| TokenWithSpan::new(token, span)),
                    );
                    out.push(next.clone());
                }
            }
            Token::Comma
                if let Some(&(start, false)) = open.last()
                    && opens_list_with_query(&out, start) =>
            {
                let call = [Token::make_word("coalesce", None), Token::LParen];
                out.splice(
                    start + 1..start + 1,
                    call.map(|token| TokenWithSpan::new(token, next.span)),
                );
                out.push(TokenWithSpan::new(Token::RParen, next.span));
            }
            token if is_among(Some(token), &["union", "intersect", "except"]) => {
                if let Some((start, enclose)) = open.last_mut() {
                    let before =
                        visible(out[..*start].iter().rev()).find(|token| **token != Token::LParen);
                    let is_query = before.is_none_or(|token| *token == Token::SemiColon)
                        || is_among(
                            before,
                            &[
                                "as",
                                "from",
                                "join",
                                "lateral",
                                "materialized",
                                "union",
                                "intersect",
                                "except",
                            ],
                        );
                    *enclose = !is_query
                        && visible(out[*start + 1..].iter()).next() == Some(&Token::LParen);
                }
            }
            _ => {}
        }
        out.push(next);
    }
    out
}

/// Whether the parenthesis at `start` follows `IN`, and all since is one query in parentheses.
fn opens_list_with_query(tokens: &[TokenWithSpan], start: usize) -> bool {
    let mut since = visible(tokens[start + 1..].iter());
    let mut depth = 1;
    let is_inside = |token: &&Token| {
        depth += i32::from(**token == Token::LParen) - i32::from(**token == Token::RParen);
        depth > 0
    };
    is_among(visible(tokens[..start].iter().rev()).next(), &["in"])
        && since.next() == Some(&Token::LParen)
        && is_among(since.next(), &["select", "with", "values"])
        && since.skip_while(is_inside).count() == 1
}

fn edit(
    before: &[TokenWithSpan],
    next: &TokenWithSpan,
    after: &[TokenWithSpan],
) -> Result<Option<Edit>> {
    let Token::Word(word) = &next.token else { return Ok(None) };
    let (before, after) = (visible(before.iter().rev()), visible(after.iter()));
    match word.keyword {
        Keyword::TABLE => Ok(table(before, after)),
        Keyword::PARTITION => Ok(partition(before, after)),
        Keyword::OPERATOR => Ok(quantified_operator(after)),
        Keyword::EXCLUDE => exclude(before, after)
            .map_err(|error| error.at(next.span.start.line, next.span.start.column)),
        _ => Ok(None),
    }
}

fn visible<'a>(tokens: impl Iterator<Item = &'a TokenWithSpan>) -> impl Iterator<Item = &'a Token> {
    tokens.map(|spanned| &spanned.token).filter(|token| !matches!(token, Token::Whitespace(_)))
}

fn is_among(token: Option<&Token>, words: &[&str]) -> bool {
    matches!(token, Some(Token::Word(word)) if word.quote_style.is_none()
        && words.iter().any(|wanted| word.value.eq_ignore_ascii_case(wanted)))
}

/// `TABLE t` is `SELECT * FROM t`, or just `t` as the first argument of a time window.
fn table<'a>(
    mut before: impl Iterator<Item = &'a Token>,
    mut after: impl Iterator<Item = &'a Token>,
) -> Option<Edit> {
    let (last, earlier) = (before.next(), before.next());
    if last == Some(&Token::LParen) && is_among(earlier, &TIME_WINDOWS) {
        return Some((0, Vec::new()));
    }
    let starts_query =
        matches!(last, None | Some(Token::SemiColon | Token::LParen | Token::RParen))
            || is_among(last, &BEFORE_QUERY)
            || is_among(earlier, &["into"]);
    let is_named = matches!(after.next(),
        Some(Token::Word(name)) if !RESERVED_FOR_COLUMN_ALIAS.contains(&name.keyword));
    (starts_query && is_named)
        .then(|| (0, vec![Token::make_keyword("SELECT"), Token::Mul, Token::make_keyword("FROM")]))
}

/// `SESSION(t PARTITION BY k, …` is `SESSION(t, k, …`.
fn partition<'a>(
    before: impl Iterator<Item = &'a Token>,
    mut after: impl Iterator<Item = &'a Token>,
) -> Option<Edit> {
    let mut opening = before.skip_while(|token| matches!(token, Token::Word(_) | Token::Period));
    let in_session = is_among(after.next(), &["by"])
        && opening.next() == Some(&Token::LParen)
        && is_among(opening.next(), &["session"]);
    in_session.then(|| (1, vec![Token::Comma]))
}

/// `OPERATOR(pg_catalog.=) ANY` is `= ANY`.
fn quantified_operator<'a>(after: impl Iterator<Item = &'a Token>) -> Option<Edit> {
    match after.take(6).collect::<Vec<_>>()[..] {
        [Token::LParen, schema, Token::Period, symbol, Token::RParen, quantifier]
            if is_among(Some(schema), &["pg_catalog"])
                && is_among(Some(quantifier), &["any", "some", "all"]) =>
        {
            Some((5, vec![symbol.clone()]))
        }
        _ => None,
    }
}

/// A frame's `EXCLUDE NO OTHERS` is the default.
fn exclude<'a>(
    mut before: impl Iterator<Item = &'a Token>,
    mut after: impl Iterator<Item = &'a Token>,
) -> Result<Option<Edit>> {
    if !is_among(before.next(), &["row", "preceding", "following"]) {
        return Ok(None);
    }
    let (first, second) = (after.next(), after.next());
    if is_among(first, &["current", "group", "ties"]) {
        return Err(SqlError::unsupported("EXCLUDE in a frame")
            .with_hint("End the frame at 1 PRECEDING, or subtract the row from the result."));
    }
    Ok((is_among(first, &["no"]) && is_among(second, &["others"])).then(|| (2, Vec::new())))
}
