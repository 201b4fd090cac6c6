//! Translates PostgreSQL's regular expressions for the `regex` crate.
//!
//! The two agree on whether a text matches, but not always on which part does: PostgreSQL takes
//! the longest match, and the crate the first alternative that works. Putting longer literal
//! alternatives first closes most of that gap.

use std::cmp::Reverse;

use itertools::Itertools;
use regex::{Regex, RegexBuilder};
use weir_types::{Result, SqlError, SqlState};

const MAX_PATTERN_BYTES: usize = 100_000;
const MAX_NESTING: usize = 50;
const MAX_REPETITIONS: u32 = 255;

const TOO_COMPLEX: &str = "regular expression is too complex";
const BAD_ESCAPE: &str = "invalid escape \\ sequence";
const BAD_PARENTHESES: &str = "parentheses () not balanced";
const BAD_BRACKETS: &str = "brackets [] not balanced";

const CLASSES: [&str; 14] = [
    "alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph", "lower", "print", "punct",
    "space", "upper", "word", "xdigit",
];

pub struct Compiled {
    pub regex: Regex,
    mixes_greed: bool,
}

impl Compiled {
    /// The expression, for a use that depends on where its matches end. In PostgreSQL the first
    /// quantifier decides for all whether a match is long or short, which the crate can't do.
    pub fn for_extraction(&self) -> Result<&Regex> {
        if self.mixes_greed {
            let what = "a regular expression with both greedy and non-greedy quantifiers";
            return Err(SqlError::unsupported(what)
                .with_hint("Replace .*? with a negated class, such as [^,]*."));
        }
        Ok(&self.regex)
    }
}

pub fn compile(pattern: &str, flags: &str) -> Result<Compiled> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(invalid(TOO_COMPLEX));
    }
    let mut translator = Translator { rest: pattern, ..Translator::default() };
    for flag in flags.chars().filter(|&flag| flag != 'g') {
        translator.set(flag)?;
    }
    let translated = translator.translate()?;
    let regex = RegexBuilder::new(&translated)
        .case_insensitive(translator.ignore_case)
        .dot_matches_new_line(!translator.stop_at_newline)
        .multi_line(translator.anchor_lines)
        .build()
        .map_err(|_| invalid(TOO_COMPLEX))?;
    // A match that must reach the end of the text has only one length.
    let anchored = translated.ends_with('$') && !translated.ends_with("\\$");
    Ok(Compiled { regex, mixes_greed: translator.greedy && translator.lazy && !anchored })
}

fn invalid(reason: &str) -> SqlError {
    let message = format!("invalid regular expression: {reason}");
    SqlError::new(SqlState::INVALID_REGULAR_EXPRESSION, message)
}

enum Atom {
    Char(char),
    /// In the crate's syntax, as are the others.
    Set(String),
    /// Matches a place, not a character.
    Constraint(&'static str),
}

fn escape(c: char) -> String {
    regex::escape(c.encode_utf8(&mut [0; 4]))
}

#[derive(Default)]
struct Translator<'a> {
    rest: &'a str,
    ignore_case: bool,
    stop_at_newline: bool,
    anchor_lines: bool,
    expanded: bool,
    literal: bool,
    /// The kinds of quantifier seen so far.
    greedy: bool,
    lazy: bool,
}

impl<'a> Translator<'a> {
    fn set(&mut self, flag: char) -> Result<()> {
        match flag {
            'i' | 'c' => self.ignore_case = flag == 'i',
            'x' | 't' => self.expanded = flag == 'x',
            'q' => self.literal = true,
            'n' | 'm' | 'p' | 'w' | 's' => {
                self.stop_at_newline = matches!(flag, 'n' | 'm' | 'p');
                self.anchor_lines = matches!(flag, 'n' | 'm' | 'w');
            }
            'b' | 'e' => {
                return Err(SqlError::unsupported(format!("regular expression option \"{flag}\"")));
            }
            _ => {
                let message = format!("invalid regular expression option: \"{flag}\"");
                return Err(SqlError::invalid_parameter(message));
            }
        }
        Ok(())
    }

    fn eat(&mut self, prefix: &str) -> bool {
        let after = self.rest.strip_prefix(prefix);
        self.rest = after.unwrap_or(self.rest);
        after.is_some()
    }

    fn take(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    fn take_until(&mut self, end: &str) -> Option<&'a str> {
        let (before, after) = self.rest.split_once(end)?;
        self.rest = after;
        Some(before)
    }

    /// Reads a number of at least `least` digits and at most `most`.
    fn number(&mut self, radix: u32, least: usize, most: usize) -> Option<u32> {
        let length = self.rest.chars().take(most).take_while(|c| c.is_digit(radix)).count();
        let (digits, rest) = self.rest.split_at(length);
        self.rest = rest;
        u32::from_str_radix(digits, radix).ok().filter(|_| length >= least)
    }

    fn skip_comments(&mut self) {
        while self.expanded {
            self.rest = self.rest.trim_ascii_start();
            if !self.eat("#") {
                break;
            }
            self.rest = self.rest.trim_start_matches(|c| c != '\n');
        }
    }

    fn translate(&mut self) -> Result<String> {
        self.literal = self.literal || self.eat("***=");
        if !self.literal {
            self.eat("***:");
            let options = self.rest.strip_prefix("(?").unwrap_or_default();
            if options.starts_with(|c: char| c.is_ascii_alphabetic()) {
                let bad = || invalid("invalid embedded option");
                self.rest = options;
                for flag in self.take_until(")").ok_or_else(bad)?.chars() {
                    self.set(flag).map_err(|_| bad())?;
                }
            }
        }
        if self.literal {
            return Ok(regex::escape(self.rest));
        }
        let translated = self.alternatives(0)?;
        if self.rest.is_empty() { Ok(translated) } else { Err(invalid(BAD_PARENTHESES)) }
    }

    fn alternatives(&mut self, depth: usize) -> Result<String> {
        if depth > MAX_NESTING {
            return Err(invalid(TOO_COMPLEX));
        }
        let mut branches = vec![self.branch(depth)?];
        while self.eat("|") {
            self.greedy |= depth == 0;
            branches.push(self.branch(depth)?);
        }
        if branches.iter().all(|(_, length)| length.is_some()) {
            branches.sort_by_key(|(_, length)| Reverse(*length));
        }
        Ok(branches.into_iter().map(|(branch, _)| branch).join("|"))
    }

    /// With the number of characters that it matches, if it has no group or quantifier.
    fn branch(&mut self, depth: usize) -> Result<(String, Option<usize>)> {
        let (mut out, mut length, mut fixed) = (String::new(), 0, true);
        loop {
            self.skip_comments();
            if self.quantifier()?.is_some() {
                return Err(invalid("quantifier operand invalid"));
            }
            fixed &= !self.rest.starts_with('(');
            let next = if self.rest.starts_with(['|', ')']) { None } else { self.take() };
            let Some(first) = next else { return Ok((out, fixed.then_some(length))) };
            match self.atom(first, depth)? {
                Atom::Char(c) => out.push_str(&escape(c)),
                Atom::Set(set) => out.push_str(&set),
                Atom::Constraint(constraint) => {
                    out.push_str(constraint);
                    continue;
                }
            }
            length += 1;
            self.skip_comments();
            if let Some(quantifier) = self.quantifier()? {
                out.push_str(&quantifier);
                fixed = false;
            }
        }
    }

    fn quantifier(&mut self) -> Result<Option<String>> {
        let mut quantifier = match *self.rest.as_bytes() {
            [b'*' | b'+' | b'?', ..] => self.take().into_iter().collect::<String>(),
            [b'{', b'0'..=b'9', ..] => self.bounds()?,
            _ => return Ok(None),
        };
        let varies = !quantifier.starts_with('{') || quantifier.contains(',');
        if self.eat("?") {
            self.lazy |= varies;
            quantifier.push('?');
        } else {
            self.greedy |= varies;
        }
        Ok(Some(quantifier))
    }

    /// Reads `{m}`, `{m,}` or `{m,n}`.
    fn bounds(&mut self) -> Result<String> {
        self.eat("{");
        let least = self.number(10, 1, 9).unwrap_or_default();
        let ranged = self.eat(",");
        let most = self.number(10, 1, 9);
        if self.rest.is_empty() {
            return Err(invalid("braces {} not balanced"));
        }
        if !self.eat("}") || !(least..=MAX_REPETITIONS).contains(&most.unwrap_or(least)) {
            return Err(invalid("invalid repetition count(s)"));
        }
        Ok(match most {
            Some(most) => format!("{{{least},{most}}}"),
            None if ranged => format!("{{{least},}}"),
            None => format!("{{{least}}}"),
        })
    }

    fn atom(&mut self, first: char, depth: usize) -> Result<Atom> {
        Ok(match first {
            '^' => Atom::Constraint("^"),
            '$' => Atom::Constraint("$"),
            '.' => Atom::Set(".".to_owned()),
            '\\' => self.escaped()?,
            '[' => Atom::Set(self.bracket()?),
            '(' => {
                if ["?=", "?!", "?<=", "?<!"].into_iter().any(|kind| self.rest.starts_with(kind)) {
                    return Err(SqlError::unsupported("lookaround in a regular expression"));
                }
                let opening = if self.eat("?:") { "(?:" } else { "(" };
                let inner = self.alternatives(depth + 1)?;
                if !self.eat(")") {
                    return Err(invalid(BAD_PARENTHESES));
                }
                Atom::Set(format!("{opening}{inner})"))
            }
            other => Atom::Char(other),
        })
    }

    /// Reads what follows a backslash. Classes and words are of ASCII, as in the C locale.
    fn escaped(&mut self) -> Result<Atom> {
        let set = |class: &str| Atom::Set(format!("[[:{class}:]]"));
        let code = |code: Option<u32>| {
            code.and_then(char::from_u32).map(Atom::Char).ok_or_else(|| invalid(BAD_ESCAPE))
        };
        Ok(match self.take().ok_or_else(|| invalid(BAD_ESCAPE))? {
            'd' => set("digit"),
            'D' => set("^digit"),
            's' => set("space"),
            'S' => set("^space"),
            'w' => set("word"),
            'W' => set("^word"),
            'A' => Atom::Constraint(r"\A"),
            'Z' => Atom::Constraint(r"\z"),
            'm' => Atom::Constraint(r"(?-u:\b{start})"),
            'M' => Atom::Constraint(r"(?-u:\b{end})"),
            'y' => Atom::Constraint(r"(?-u:\b)"),
            'Y' => Atom::Constraint(r"(?-u:\B)"),
            'a' => Atom::Char('\x07'),
            'b' => Atom::Char('\x08'),
            'B' => Atom::Char('\\'),
            'e' => Atom::Char('\x1b'),
            'f' => Atom::Char('\x0c'),
            'n' => Atom::Char('\n'),
            'r' => Atom::Char('\r'),
            't' => Atom::Char('\t'),
            'v' => Atom::Char('\x0b'),
            'c' => code(self.take().map(|c| u32::from(c) & 0x1f))?,
            'u' => code(self.number(16, 4, 4))?,
            'U' => code(self.number(16, 8, 8))?,
            'x' => code(self.number(16, 1, usize::MAX))?,
            '0' => code(self.number(8, 1, 2).or(Some(0)))?,
            '1'..='9' => {
                return Err(SqlError::unsupported("a back reference in a regular expression"));
            }
            other if other.is_ascii_alphabetic() => return Err(invalid(BAD_ESCAPE)),
            other => Atom::Char(other),
        })
    }

    /// Reads what follows a `[`.
    fn bracket(&mut self) -> Result<String> {
        let negated = self.eat("^");
        let mut members = String::new();
        while members.is_empty() || !self.eat("]") {
            let low = self.member()?;
            let high = if !self.rest.starts_with("-]") && self.eat("-") {
                Some(self.member()?)
            } else {
                None
            };
            members.push_str(&match (low, high) {
                (Atom::Char(c), None) => escape(c),
                (Atom::Set(set), None) => set,
                (Atom::Char(low), Some(Atom::Char(high))) if low <= high => {
                    format!("{}-{}", escape(low), escape(high))
                }
                (Atom::Constraint(_), _) => return Err(invalid(BAD_ESCAPE)),
                _ => return Err(invalid("invalid character range")),
            });
        }
        Ok(match (negated, self.stop_at_newline) {
            (true, true) => format!("[^{members}\\n]"),
            (true, false) => format!("[^{members}]"),
            (false, _) => format!("[{members}]"),
        })
    }

    fn member(&mut self) -> Result<Atom> {
        if self.eat("[:") {
            let class = self.take_until(":]").ok_or_else(|| invalid(BAD_BRACKETS))?;
            if !CLASSES.contains(&class) {
                return Err(invalid("invalid character class"));
            }
            return Ok(Atom::Set(format!("[:{class}:]")));
        }
        if self.eat("[.") || self.eat("[=") {
            return Err(SqlError::unsupported("a collating element in a regular expression"));
        }
        match self.take().ok_or_else(|| invalid(BAD_BRACKETS))? {
            '\\' => self.escaped(),
            other => Ok(Atom::Char(other)),
        }
    }
}
