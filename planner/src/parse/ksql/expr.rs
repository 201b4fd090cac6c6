//! The expressions that sqlparser lacks: lambdas, `STRUCT(…)`, `MAP(…)` and `s->f`.

use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{
    BinaryOperator, Expr, LambdaFunction, LambdaFunctionParameter, LambdaSyntax, Map, MapEntry,
    OneOrManyWithParens,
};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::is_word;

// The tokenizer has tokens of its own for these, so as custom operators they can only be marks.
pub const FIELD_ARROW: &str = "->";
pub const LAMBDA_ARROW: &str = "=>";

pub fn is_field_arrow(token: &Token) -> bool {
    matches!(token, Token::CustomBinaryOperator(symbol) if symbol == FIELD_ARROW)
}

fn is_lambda_arrow(token: &Token) -> bool {
    matches!(token, Token::CustomBinaryOperator(symbol) if symbol == LAMBDA_ARROW)
}

pub fn prefix(parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
    let [first, second] = parser.peek_tokens_ref::<2>().map(|next| &next.token);
    match (first, second) {
        (Token::Word(_), _) if is_lambda_arrow(second) => Some(lambda(parser)),
        (Token::LParen, _) if has_parameters(parser) => Some(lambda(parser)),
        (_, Token::LParen) if is_word(first, "struct") => Some(structure(parser)),
        (_, Token::LParen) if is_word(first, "map") => Some(map(parser)),
        _ => None,
    }
}

pub fn infix(parser: &mut Parser, left: &Expr) -> Option<Result<Expr, ParserError>> {
    is_field_arrow(&parser.peek_token_ref().token).then(|| field(parser, left))
}

/// Whether the parenthesis that comes next opens `(a, b) =>`.
fn has_parameters(parser: &Parser) -> bool {
    let ahead = |by: usize| &parser.token_at(parser.index() + by).token;
    let mut at = 1;
    while matches!((ahead(at), ahead(at + 1)), (Token::Word(_), Token::Comma)) {
        at += 2;
    }
    matches!((ahead(at), ahead(at + 1)), (Token::Word(_), Token::RParen))
        && is_lambda_arrow(ahead(at + 2))
}

fn lambda(parser: &mut Parser) -> Result<Expr, ParserError> {
    let params = if parser.consume_token(&Token::LParen) {
        let params = parser.parse_comma_separated(parameter)?;
        parser.expect_token(&Token::RParen)?;
        OneOrManyWithParens::Many(params)
    } else {
        OneOrManyWithParens::One(parameter(parser)?)
    };
    parser.advance_token();
    let body = Box::new(parser.parse_expr()?);
    Ok(Expr::Lambda(LambdaFunction { params, body, syntax: LambdaSyntax::Arrow }))
}

fn parameter(parser: &mut Parser) -> Result<LambdaFunctionParameter, ParserError> {
    Ok(LambdaFunctionParameter { name: parser.parse_identifier()?, data_type: None })
}

fn structure(parser: &mut Parser) -> Result<Expr, ParserError> {
    let fields = assignments(parser, Parser::parse_identifier)?;
    let values = fields.into_iter().map(|(name, expr)| Expr::Named { expr, name }).collect();
    Ok(Expr::Struct { values, fields: Vec::new() })
}

fn map(parser: &mut Parser) -> Result<Expr, ParserError> {
    let pairs = assignments(parser, Parser::parse_expr)?;
    let entries = pairs.into_iter().map(|(key, value)| MapEntry { key: Box::new(key), value });
    Ok(Expr::Map(Map { entries: entries.collect() }))
}

/// A constructor's name and its `(target := value, …)`.
fn assignments<'a, T>(
    parser: &mut Parser<'a>,
    target: impl Fn(&mut Parser<'a>) -> Result<T, ParserError>,
) -> Result<Vec<(T, Box<Expr>)>, ParserError> {
    parser.advance_token();
    parser.expect_token(&Token::LParen)?;
    let pairs = parser.parse_comma_separated0(
        |parser| {
            let target = target(parser)?;
            parser.expect_token(&Token::Assignment)?;
            Ok((target, Box::new(parser.parse_expr()?)))
        },
        Token::RParen,
    )?;
    parser.expect_token(&Token::RParen).map(|_| pairs)
}

fn field(parser: &mut Parser, left: &Expr) -> Result<Expr, ParserError> {
    parser.advance_token();
    let right = if parser.peek_token_ref().token == Token::Mul {
        Expr::Wildcard(AttachedToken(parser.next_token()))
    } else {
        Expr::Identifier(parser.parse_identifier()?)
    };
    let (left, right) = (Box::new(left.clone()), Box::new(right));
    let path = Expr::BinaryOp { left, op: BinaryOperator::Arrow, right };
    let mut access_chain = Vec::new();
    parser.parse_multi_dim_subscript(&mut access_chain)?;
    if access_chain.is_empty() {
        return Ok(path);
    }
    // With no `Nested` around the path, the binder can tell this from `(s->f)[1]`.
    Ok(Expr::CompoundFieldAccess { root: Box::new(path), access_chain })
}
