//! Rewrites a Java regular expression for the `regex` crate.
//!
//! Both prefer the same match, so most of a pattern passes through. Java's `\d`, `\w` and `\s` are
//! ASCII only, a few escapes differ, and what needs backtracking is refused.

use std::str::Chars;

use regex::{Regex, RegexBuilder};
use weir_types::{Result, SqlError, SqlState};

const POSIX_CLASSES: [&str; 13] = [
    "ASCII", "Alnum", "Alpha", "Blank", "Cntrl", "Digit", "Graph", "Lower", "Print", "Punct",
    "Space", "Upper", "XDigit",
];
const VERTICAL_SPACE: &str = r"\n\x0B\f\r\x{85}\x{2028}\x{2029}";

/// Java's `$` also matches before a line break that ends the text. The crate can say that only for
/// a `whole_line`: text whose one line break is its last character.
pub(super) fn compile(pattern: &str, whole_line: bool) -> Result<Regex> {
    let mut rewriter = Rewriter { rest: pattern.chars(), out: String::new(), whole_line };
    rewriter.rewrite()?;
    RegexBuilder::new(&rewriter.out).crlf(true).build().map_err(|error| {
        // The lines before the last point into the rewritten pattern, which the user never saw.
        let report = error.to_string();
        invalid(report.lines().next_back().unwrap_or_default().trim_start_matches("error: "))
    })
}

fn invalid(problem: &str) -> SqlError {
    let message = format!("invalid regular expression: {problem}");
    SqlError::new(SqlState::INVALID_REGULAR_EXPRESSION, message)
}

fn backtracks(what: &str) -> SqlError {
    SqlError::unsupported(format!("{what} in a regular expression")).with_hint(
        "Weir's patterns match in linear time. Capture the part that you need in a group instead.",
    )
}

struct Rewriter<'a> {
    rest: Chars<'a>,
    out: String,
    whole_line: bool,
}

impl<'a> Rewriter<'a> {
    fn rewrite(&mut self) -> Result<()> {
        while let Some(c) = self.rest.next() {
            match c {
                '\\' => self.escape()?,
                '[' => self.class()?,
                '(' if self.sees("?") => self.group()?,
                '*' | '+' | '?' if self.sees("+") => {
                    return Err(backtracks("a possessive quantifier"));
                }
                '}' if self.sees("+")
                    && self.out.ends_with(|c: char| c.is_ascii_digit() || c == ',') =>
                {
                    return Err(backtracks("a possessive quantifier"));
                }
                '$' if self.whole_line => self.out.push_str("(?m:$)"),
                _ => self.out.push(c),
            }
        }
        Ok(())
    }

    fn sees(&self, text: &str) -> bool {
        self.rest.as_str().starts_with(text)
    }

    /// Takes the text up to `end`, and `end` with it.
    fn take_until(&mut self, end: &str) -> &'a str {
        let rest = self.rest.as_str();
        let (taken, after) = rest.split_once(end).unwrap_or((rest, ""));
        self.rest = after.chars();
        taken
    }

    fn literal(&mut self, code: u32) {
        self.out.push_str(&format!("\\x{{{code:x}}}"));
    }

    fn group(&mut self) -> Result<()> {
        if ["?=", "?!", "?<=", "?<!"].iter().any(|start| self.sees(start)) {
            return Err(backtracks("lookahead or lookbehind"));
        }
        if self.sees("?>") {
            return Err(backtracks("an atomic group"));
        }
        // The crate reads this flag as making quantifiers lazy.
        let mut flags = self.rest.clone().skip(1).take_while(|&c| c.is_alphabetic() || c == '-');
        if flags.any(|flag| flag == 'U') {
            return Err(SqlError::unsupported("the flag U in a regular expression")
                .with_hint("Use a Unicode class, such as \\p{L}."));
        }
        self.out.push('(');
        Ok(())
    }

    /// The crate gives `[:`, `--` and `~~` meanings that Java does not.
    fn class(&mut self) -> Result<()> {
        self.out.push('[');
        let (mut depth, mut members) = (1usize, self.out.len());
        while depth > 0 {
            match self.rest.next().ok_or_else(|| invalid("unclosed character class"))? {
                '\\' => self.escape()?,
                '[' => {
                    self.out.push('[');
                    (depth, members) = (depth + 1, self.out.len());
                }
                ']' if !matches!(&self.out[members..], "" | "^") => {
                    self.out.push(']');
                    depth -= 1;
                }
                '-' if self.out.ends_with(['-', ']']) => self.literal('-'.into()),
                c @ (']' | ':' | '~') => self.literal(c.into()),
                c => self.out.push(c),
            }
        }
        Ok(())
    }

    fn escape(&mut self) -> Result<()> {
        let c = self.rest.next().ok_or_else(|| invalid("a backslash ends it"))?;
        let not = if c.is_ascii_uppercase() { "^" } else { "" };
        match c {
            'd' | 'D' => self.out.extend(["[", not, "0-9]"]),
            'w' | 'W' => self.out.extend(["[", not, "0-9A-Za-z_]"]),
            's' | 'S' => self.out.extend(["[", not, r"\t-\r\x20]"]),
            'h' | 'H' => self.out.extend(["[", not, r"\t\p{Zs}]"]),
            'v' | 'V' => self.out.extend(["[", not, VERTICAL_SPACE, "]"]),
            'R' => self.out.extend([r"(?:\r\n|[", VERTICAL_SPACE, "])"]),
            'b' => self.out.push_str(r"(?-u:\b)"),
            'B' => self.out.push_str(r"(?-u:\B)"),
            'Z' => self.out.push_str(if self.whole_line { "(?m:$)" } else { r"\z" }),
            'Q' => self.take_until(r"\E").chars().for_each(|c| self.literal(c.into())),
            'p' | 'P' | 'x' if self.sees("{") => {
                let name = &self.take_until("}")[1..];
                if c != 'x' && POSIX_CLASSES.contains(&name) {
                    self.out.push_str(&format!("[{not}[:{}:]]", name.to_ascii_lowercase()));
                } else {
                    self.out.push_str(&format!("\\{c}{{{name}}}"));
                }
            }
            'e' => self.literal(0x1b),
            'c' => {
                let letter = self.rest.next().ok_or_else(|| invalid("\\c ends it"))?;
                self.literal(u32::from(letter) ^ 0x40);
            }
            '0' => {
                let rest = self.rest.as_str();
                let (code, length) = (1..=3)
                    .rev()
                    .find_map(|length| {
                        Some((u8::from_str_radix(rest.get(..length)?, 8).ok()?, length))
                    })
                    .ok_or_else(|| invalid("an octal escape has no digits"))?;
                self.rest = rest[length..].chars();
                self.literal(code.into());
            }
            '1'..='9' | 'k' => return Err(backtracks("a back reference")),
            _ if c.is_ascii_alphabetic() => self.out.extend(['\\', c]),
            _ => self.literal(c.into()),
        }
        Ok(())
    }
}
