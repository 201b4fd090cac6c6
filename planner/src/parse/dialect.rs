//! sqlparser's PostgreSQL dialect, with its operator precedence corrected.
//!
//! Left alone, it reads `a IS DISTINCT FROM b AND c` as `a IS DISTINCT FROM (b AND c)`, binds
//! `^` tighter than unary minus, and ranks `~`, `&` and `|` apart from the other operators. It
//! also lacks `ROW(…)`, `BETWEEN SYMMETRIC`, and `COLLATE` after a cast.

use std::any::TypeId;

use sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};
use sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use sqlparser::keywords::{Keyword, RESERVED_FOR_COLUMN_ALIAS};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::ksql;

const BASE: PostgreSqlDialect = PostgreSqlDialect {};

/// Words that mean something in other databases' queries, and are ordinary names in PostgreSQL's.
const FOREIGN_KEYWORDS: [Keyword; 25] = {
    use Keyword::*;
    [
        ANTI, ASOF, CLUSTER, CONNECT, DISTRIBUTE, EXPLAIN, FORMAT, GLOBAL, MATCH, MINUS, OPEN,
        OUTPUT, PIVOT, PREWHERE, QUALIFY, REGEXP, RLIKE, SAMPLE, SEMI, SETTINGS, SORT, START, TOP,
        UNPIVOT, VIEW,
    ]
};

/// Makes names of the words that sqlparser would wrongly take for keywords.
pub fn demote_keywords(tokens: &mut [TokenWithSpan]) {
    let mut next = &Token::EOF;
    for TokenWithSpan { token, .. } in tokens.iter_mut().rev() {
        if let Token::Word(word) = token {
            let is_keyword = match word.keyword {
                Keyword::TRIM => next == &Token::LParen,
                Keyword::INTERVAL if matches!(next, Token::Word(next) if next.keyword == Keyword::FROM) => {
                    false
                }
                keyword => !FOREIGN_KEYWORDS.contains(&keyword),
            };
            word.keyword = if is_keyword { word.keyword } else { Keyword::NoKeyword };
        }
        next = token;
    }
    for at in 1..tokens.len() {
        if tokens[at - 1].token == Token::Period
            && let Token::Word(word) = &mut tokens[at].token
        {
            word.keyword = Keyword::NoKeyword;
        }
    }
}

fn is_isnull(token: &Token) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("isnull"))
}

/// The rest of `ROW(a, b)`, which is `(a, b)`.
fn row(parser: &mut Parser) -> Result<Expr, ParserError> {
    let values = parser.parse_comma_separated0(Parser::parse_expr, Token::RParen)?;
    parser.expect_token(&Token::RParen)?;
    Ok(Expr::Tuple(values))
}

/// `[NOT] BETWEEN SYMMETRIC` is between the bounds in either order. `ASYMMETRIC` is the default.
fn qualified_between(parser: &mut Parser, value: &Expr) -> Option<Result<Expr, ParserError>> {
    use Keyword::{ASYMMETRIC, BETWEEN, NOT, SYMMETRIC};
    let negated = parser.peek_keyword(NOT);
    let qualifier = [SYMMETRIC, ASYMMETRIC].into_iter().find(|&qualifier| {
        parser.parse_keywords(&[NOT, BETWEEN, qualifier][usize::from(!negated)..])
    })?;
    Some(parser.parse_between(value.clone(), negated).map(|written| match written.clone() {
        Expr::Between { expr, negated, low, high } if qualifier == SYMMETRIC => {
            Expr::Nested(Box::new(Expr::BinaryOp {
                left: Box::new(written),
                op: if negated { BinaryOperator::And } else { BinaryOperator::Or },
                right: Box::new(Expr::Between { expr, negated, low: high, high: low }),
            }))
        }
        _ => written,
    }))
}

#[derive(Debug)]
pub struct Postgres;

macro_rules! inherit {
    ($($method:ident($($arg:ident: $ty:ty)?) -> $result:ty;)*) => {$(
        fn $method(&self, $($arg: $ty)?) -> $result {
            BASE.$method($($arg)?)
        }
    )*};
}

impl Dialect for Postgres {
    inherit! {
        dialect() -> TypeId;
        identifier_quote_style(identifier: &str) -> Option<char>;
        is_identifier_start(ch: char) -> bool;
        is_identifier_part(ch: char) -> bool;
        is_reserved_for_identifier(keyword: Keyword) -> bool;
        allow_extract_custom() -> bool;
        allow_extract_single_quotes() -> bool;
        supports_array_typedef_with_brackets() -> bool;
        supports_bitwise_shift_operators() -> bool;
        supports_comma_separated_trim() -> bool;
        supports_empty_projections() -> bool;
        supports_filter_during_aggregation() -> bool;
        supports_geometric_types() -> bool;
        supports_group_by_expr() -> bool;
        supports_insert_table_alias() -> bool;
        supports_interval_options() -> bool;
        supports_nested_comments() -> bool;
        supports_notnull_operator() -> bool;
        supports_string_escape_constant() -> bool;
        supports_unicode_string_literal() -> bool;
    }

    fn is_delimited_identifier_start(&self, ch: char) -> bool {
        ch == '"' || ch == '`'
    }

    fn is_custom_operator_part(&self, ch: char) -> bool {
        ch != '`' && BASE.is_custom_operator_part(ch)
    }

    /// `ON CONFLICT` can follow a select list.
    fn is_column_alias(&self, keyword: &Keyword, _: &mut Parser) -> bool {
        *keyword != Keyword::ON && !RESERVED_FOR_COLUMN_ALIAS.contains(keyword)
    }

    fn supports_map_literal_with_angle_brackets(&self) -> bool {
        true
    }

    fn supports_struct_literal(&self) -> bool {
        true
    }

    fn supports_table_versioning(&self) -> bool {
        true
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        match precedence {
            // A subscript is read at this level, and may be any expression.
            Precedence::Colon => self.prec_unknown(),
            other => BASE.prec_value(other),
        }
    }

    fn supports_named_fn_args_with_assignment_operator(&self) -> bool {
        true
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        match &parser.peek_token_ref().token {
            Token::Tilde
            | Token::TildeAsterisk
            | Token::ExclamationMarkTilde
            | Token::ExclamationMarkTildeAsterisk
            | Token::DoubleTilde
            | Token::DoubleTildeAsterisk
            | Token::ExclamationMarkDoubleTilde
            | Token::ExclamationMarkDoubleTildeAsterisk
            | Token::Ampersand
            | Token::Pipe => Some(Ok(self.prec_value(Precedence::PgOther))),
            Token::Word(word) if word.keyword == Keyword::OPERATOR => {
                let is_operator = parser.peek_nth_token_ref(1).token == Token::LParen;
                Some(Ok(if is_operator {
                    self.prec_value(Precedence::PgOther)
                } else {
                    self.prec_unknown()
                }))
            }
            token if is_isnull(token) => Some(Ok(self.prec_value(Precedence::Is))),
            token if ksql::is_field_arrow(token) => {
                Some(Ok(self.prec_value(Precedence::DoubleColon)))
            }
            Token::Assignment => Some(Ok(self.prec_unknown())),
            _ => BASE.get_next_precedence(parser),
        }
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        if parser.parse_keyword_with_tokens(Keyword::ROW, &[Token::LParen]) {
            return Some(row(parser));
        }
        let (op, precedence) = match parser.peek_token_ref().token {
            Token::Minus => (UnaryOperator::Minus, Precedence::AtTz),
            Token::Plus => (UnaryOperator::Plus, Precedence::AtTz),
            Token::Tilde => (UnaryOperator::BitwiseNot, Precedence::PgOther),
            Token::AtSign => (UnaryOperator::PGAbs, Precedence::PgOther),
            Token::PGSquareRoot => (UnaryOperator::PGSquareRoot, Precedence::PgOther),
            Token::PGCubeRoot => (UnaryOperator::PGCubeRoot, Precedence::PgOther),
            _ => return ksql::prefix(parser),
        };
        parser.advance_token();
        let operand = parser.parse_subexpr(self.prec_value(precedence));
        Some(operand.map(|operand| Expr::UnaryOp { op, expr: Box::new(operand) }))
    }

    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        if is_isnull(&parser.peek_token_ref().token) {
            parser.advance_token();
            return Some(Ok(Expr::IsNull(Box::new(left.clone()))));
        }
        if parser.parse_keyword(Keyword::COLLATE) {
            let (expr, collation) = (Box::new(left.clone()), parser.parse_object_name(false));
            return Some(collation.map(|collation| Expr::Collate { expr, collation }));
        }
        let test = if parser.parse_keywords(&[Keyword::IS, Keyword::DISTINCT, Keyword::FROM]) {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[
            Keyword::IS,
            Keyword::NOT,
            Keyword::DISTINCT,
            Keyword::FROM,
        ]) {
            Expr::IsNotDistinctFrom
        } else {
            return ksql::infix(parser, left).or_else(|| qualified_between(parser, left));
        };
        Some(
            parser
                .parse_subexpr(precedence)
                .map(|right| test(Box::new(left.clone()), Box::new(right))),
        )
    }
}
