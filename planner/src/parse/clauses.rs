//! The rarer clauses of PostgreSQL's queries, which sqlparser takes for syntax errors. Each is
//! put as one that it can read, or else refused by name.

use sqlparser::tokenizer::{Token, TokenWithSpan};
use weir_types::{Result, SqlError};

use super::ksql::is_word;
use super::words;

/// The tokens from some place to the end of the statement.
#[derive(Clone, Copy)]
struct Ahead<'a>(&'a [TokenWithSpan]);

impl<'a> Ahead<'a> {
    fn token(self, at: usize) -> &'a Token {
        self.0.get(at).map_or(&Token::EOF, |found| &found.token)
    }

    fn is(self, at: usize, words: &[&str]) -> bool {
        words.iter().any(|word| is_word(self.token(at), word))
    }

    /// Where a list of names that begins at `start` is over.
    fn after_names(self, start: usize) -> Option<usize> {
        let mut names =
            (start..).step_by(2).take_while(|&at| matches!(self.token(at), Token::Word(_)));
        names.find(|&at| *self.token(at + 1) != Token::Comma).map(|last| last + 1)
    }

    /// Where the parenthesis at `open` closes.
    fn closing(self, open: usize) -> Option<usize> {
        let mut depth = 0;
        (open..self.0.len()).find(|&at| {
            depth += i32::from(*self.token(at) == Token::LParen);
            depth -= i32::from(*self.token(at) == Token::RParen);
            depth == 0
        })
    }

    /// The clause that begins here, if Weir lacks it, and what to do instead.
    fn lacking(self) -> Option<(&'static str, &'static str)> {
        use Token::{CustomBinaryOperator, GtEq, LParen, LtEq, Period, RParen};
        let opens = |at| *self.token(at) == LParen;
        if *self.token(0) == RParen {
            let searches = self.is(1, &["search"]) && self.is(2, &["depth", "breadth"]);
            let cycles = self.is(1, &["cycle"])
                && self.after_names(2).is_some_and(|end| self.is(end, &["set"]));
            let hint = "Carry the path so far in an array column, and sort or filter by that.";
            return (searches || cycles).then_some(("SEARCH or CYCLE", hint));
        }
        if self.is(0, &["rows"]) && self.is(1, &["from"]) && opens(2) {
            // `rows` may also be the last column of a select list.
            let calls = matches!(self.token(3), Token::Word(_))
                && !self.is(3, &["select", "values"])
                && (opens(4) || *self.token(4) == Period && opens(6));
            let hint = "Functions in a select list advance in step, as do the arrays of unnest.";
            return calls.then_some(("ROWS FROM", hint));
        }
        if self.is(0, &["using"]) && opens(1) {
            let aliased = self
                .after_names(2)
                .is_some_and(|end| *self.token(end) == RParen && self.is(end + 1, &["as"]));
            let hint = "A bare name reaches a column of USING.";
            return aliased.then_some(("an alias for USING", hint));
        }
        if self.is(0, &["using"]) {
            let is_operator = matches!(self.token(1), LtEq | GtEq | CustomBinaryOperator(_))
                || self.is(1, &["operator"]) && opens(2);
            return is_operator.then_some(("sorting by this operator", "Use ASC or DESC."));
        }
        let check = 1 + usize::from(self.is(1, &["cascaded", "local"]));
        (self.is(0, &["with"]) && self.is(check, &["check"]) && self.is(check + 1, &["option"]))
            .then_some(("WITH CHECK OPTION", "No view can be written to, so leave it out."))
    }
}

pub fn simplify(mut tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    // Tokens that are to go are blanked, so that the others keep their places until the end.
    const BLANK: Token = Token::EOF;
    let mut has_sets = None;
    for at in 0..tokens.len() {
        let (ahead, place) = (Ahead(&tokens[at..]), tokens[at].span.start);
        if let Some((clause, hint)) = ahead.lacking() {
            return Err(words::at(SqlError::unsupported(clause).with_hint(hint), place));
        }
        if ahead.is(0, &["using"]) && matches!(ahead.token(1), Token::Lt | Token::Gt) {
            let direction = if *ahead.token(1) == Token::Lt { "ASC" } else { "DESC" };
            (tokens[at].token, tokens[at + 1].token) = (Token::make_keyword(direction), BLANK);
        } else if ahead.is(0, &["group"]) && ahead.is(1, &["by"]) && ahead.is(2, &["distinct"]) {
            // It drops repeated grouping sets, and without these words there is only one.
            let names_sets = |by| ahead.is(by, &["rollup", "cube", "sets"]);
            if *has_sets.get_or_insert_with(|| (0..ahead.0.len()).any(names_sets)) {
                let error = SqlError::unsupported("GROUP BY DISTINCT with grouping sets");
                return Err(words::at(error.with_hint("List each set once."), place));
            }
            tokens[at + 2].token = BLANK;
        } else if ahead.is(0, &["for"])
            && ahead.is(1, &["no"])
            && ahead.is(2, &["key"])
            && ahead.is(3, &["update"])
        {
            // A row has only one strength of lock.
            (tokens[at + 1].token, tokens[at + 2].token) = (BLANK, BLANK);
        } else if ahead.is(0, &["for"]) && ahead.is(1, &["key"]) && ahead.is(2, &["share"]) {
            tokens[at + 1].token = BLANK;
        } else if ahead.is(0, &["fetch"])
            && ahead.is(1, &["first", "next"])
            && *ahead.token(2) == Token::LParen
            && let Some(end) = ahead.closing(2)
            && ahead.is(end + 1, &["row", "rows"])
        {
            if !ahead.is(end + 2, &["only"]) {
                let error = SqlError::unsupported("WITH TIES after a computed number of rows");
                return Err(words::at(error, place));
            }
            tokens[at].token = Token::make_keyword("LIMIT");
            for by in [1, end + 1, end + 2] {
                tokens[at + by].token = BLANK;
            }
        }
    }
    tokens.retain(|next| next.token != BLANK);
    Ok(tokens)
}
