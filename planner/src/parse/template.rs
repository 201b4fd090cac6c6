//! Takes the values out of a query's text, so that queries which differ in nothing else are
//! parsed and bound once.
//!
//! This is no lexer. It passes over names and a little punctuation, takes out each integer and
//! plain string that follows an `=`, and gives up at anything else. So it never meets a comment, an
//! escape or a dollar quote, and it cuts the text only where the tokenizer would.

use std::borrow::Cow;
use std::fmt::Write;

const MAX_BYTES: usize = 4096;

pub struct Template<'a> {
    /// With a parameter for each value, of the type that the value has as a literal.
    pub text: String,
    /// The parameters' values, as text.
    pub values: Vec<Cow<'a, str>>,
}

fn is_space(ch: char) -> bool {
    matches!(ch, ' ' | '\t' | '\n' | '\r')
}

fn is_plain(ch: char) -> bool {
    ch.is_ascii_alphanumeric()
        || is_space(ch)
        || matches!(ch, '_' | ',' | '.' | '*' | '(' | ')' | ':' | ';')
}

impl<'a> Template<'a> {
    /// `None` unless `sql` is a `SELECT` with a value to take out.
    pub fn of(sql: &'a str) -> Option<Self> {
        let verb = sql.trim_start_matches(is_space).get(..6)?;
        // A variable is replaced even within quotes.
        if !verb.eq_ignore_ascii_case("select") || sql.len() > MAX_BYTES || sql.contains("${") {
            return None;
        }
        let text = String::with_capacity(sql.len() + 16);
        let (mut template, mut rest) = (Self { text, values: Vec::new() }, sql);
        while let Some(at) = rest.find(|ch: char| !is_plain(ch)) {
            let mark = rest.as_bytes()[at];
            let end = match mark {
                b'"' => at + 2 + rest[at + 1..].find('"')?,
                b'=' => at + 1,
                _ => return None,
            };
            template.text.push_str(&rest[..end]);
            rest = if mark == b'=' { template.take_value(&rest[end..])? } else { &rest[end..] };
        }
        template.text.push_str(rest);
        (!template.values.is_empty()).then_some(template)
    }

    /// Takes the value that `text` begins with, if it does, and returns the rest.
    fn take_value(&mut self, text: &'a str) -> Option<&'a str> {
        let (start, number) = (text.trim_start_matches(is_space), self.values.len() + 1);
        let rest = match start.bytes().next() {
            Some(b'\'') => {
                let end = closing_quote(start)?;
                let quoted = &start[1..end];
                self.values.push(match quoted.contains('\'') {
                    true => Cow::Owned(quoted.replace("''", "'")),
                    false => Cow::Borrowed(quoted),
                });
                write!(self.text, " ${number}").ok()?;
                &start[end + 1..]
            }
            Some(first @ (b'-' | b'0'..=b'9')) => {
                let length = 1 + start.bytes().skip(1).take_while(u8::is_ascii_digit).count();
                let (digits, rest) = start.split_at(length);
                // A cast binds tighter than a minus.
                if first == b'-' && rest.trim_start_matches(is_space).starts_with(':') {
                    return None;
                }
                let is_narrow = i32::try_from(digits.parse::<i64>().ok()?).is_ok();
                let ty = if is_narrow { "int4" } else { "int8" };
                self.values.push(Cow::Borrowed(digits));
                write!(self.text, " (${number}::{ty})").ok()?;
                rest
            }
            _ => return Some(text),
        };
        let ends_token = |ch: char| is_space(ch) || matches!(ch, ')' | ':' | ';');
        rest.chars().next().is_none_or(ends_token).then_some(rest)
    }
}

/// Where the string that `text` begins with ends.
fn closing_quote(text: &str) -> Option<usize> {
    let mut at = 0;
    loop {
        at += 1 + text[at + 1..].find('\'')?;
        if !text[at + 1..].starts_with('\'') {
            return Some(at);
        }
        at += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_become_parameters_of_their_own_types() {
        let sql =
            "select \"a='é\" FROM t WHERE a=-5 AND (b = 2147483648) AND c = 'it''s'::text LIMIT 1;";
        let template = Template::of(sql).unwrap();
        assert_eq!(
            template.text,
            "select \"a='é\" FROM t WHERE a= ($1::int4) AND (b = ($2::int8)) AND c = $3::text LIMIT 1;"
        );
        assert_eq!(template.values, ["-5", "2147483648", "it's"]);
    }

    #[test]
    fn it_gives_up_at_whatever_it_is_unsure_of() {
        let conditions = [
            "k = 1.5",
            "k = 1e3",
            "k = 0x10",
            "k = 1_000",
            "k = 9223372036854775808",
            "k = - 1",
            "k = -1 ::int2",
            "k = 1 -- 2",
            "k = 1 /* = 2 */",
            "k = E'a'",
            "k = $$a$$",
            "k = $1 AND j = 2",
            "k = 'a'\n'b'",
            "k = 'a''",
            "k = '${name}'",
            "k = 1 AND \"j",
            "k >= 1",
            "é = 1",
            "k = j",
            "k =",
        ];
        for condition in conditions {
            let sql = format!("SELECT * FROM t WHERE {condition}");
            assert!(Template::of(&sql).is_none(), "{sql}");
        }
        assert!(Template::of("DELETE FROM t WHERE k = 1").is_none());
    }
}
