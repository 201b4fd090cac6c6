//! The pattern language of `to_char`, `to_date` and `to_timestamp`, such as `FMDDth Mon YYYY`.

use weir_types::time::{MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Key {
    Hour12,
    Hour24,
    Minute,
    Second,
    Millisecond,
    Microsecond,
    /// With this many decimals of a second.
    Fraction(usize),
    SecondOfDay,
    Meridiem {
        dotted: bool,
    },
    /// With this many last digits; 4 stands for all.
    Year(usize),
    IsoYear(usize),
    YearWithComma,
    Era {
        dotted: bool,
    },
    Century,
    Quarter,
    Month,
    MonthName {
        short: bool,
    },
    RomanMonth,
    WeekOfYear,
    WeekOfMonth,
    IsoWeek,
    Day,
    DayOfYear,
    IsoDayOfYear,
    DayOfWeek,
    IsoDayOfWeek,
    DayName {
        short: bool,
    },
    Julian,
    ZoneName,
    ZoneHour,
    ZoneMinute,
    Offset,
    /// `FX`: input must follow the pattern's spacing.
    Exact,
}

/// Each keyword comes before those that it starts with.
const KEYWORDS: &[(&str, Key)] = &[
    ("YYYY", Key::Year(4)),
    ("YYY", Key::Year(3)),
    ("YY", Key::Year(2)),
    ("Y,YYY", Key::YearWithComma),
    ("Y", Key::Year(1)),
    ("MM", Key::Month),
    ("MI", Key::Minute),
    ("MS", Key::Millisecond),
    ("MONTH", Key::MonthName { short: false }),
    ("MON", Key::MonthName { short: true }),
    ("DDD", Key::DayOfYear),
    ("DD", Key::Day),
    ("DAY", Key::DayName { short: false }),
    ("DY", Key::DayName { short: true }),
    ("D", Key::DayOfWeek),
    ("HH24", Key::Hour24),
    ("HH12", Key::Hour12),
    ("HH", Key::Hour12),
    ("SSSSS", Key::SecondOfDay),
    ("SSSS", Key::SecondOfDay),
    ("SS", Key::Second),
    ("US", Key::Microsecond),
    ("FF1", Key::Fraction(1)),
    ("FF2", Key::Fraction(2)),
    ("FF3", Key::Fraction(3)),
    ("FF4", Key::Fraction(4)),
    ("FF5", Key::Fraction(5)),
    ("FF6", Key::Fraction(6)),
    ("AM", Key::Meridiem { dotted: false }),
    ("PM", Key::Meridiem { dotted: false }),
    ("A.M.", Key::Meridiem { dotted: true }),
    ("P.M.", Key::Meridiem { dotted: true }),
    ("AD", Key::Era { dotted: false }),
    ("BC", Key::Era { dotted: false }),
    ("A.D.", Key::Era { dotted: true }),
    ("B.C.", Key::Era { dotted: true }),
    ("IYYY", Key::IsoYear(4)),
    ("IYY", Key::IsoYear(3)),
    ("IY", Key::IsoYear(2)),
    ("IW", Key::IsoWeek),
    ("IDDD", Key::IsoDayOfYear),
    ("ID", Key::IsoDayOfWeek),
    ("I", Key::IsoYear(1)),
    ("WW", Key::WeekOfYear),
    ("W", Key::WeekOfMonth),
    ("CC", Key::Century),
    ("Q", Key::Quarter),
    ("RM", Key::RomanMonth),
    ("J", Key::Julian),
    ("TZH", Key::ZoneHour),
    ("TZM", Key::ZoneMinute),
    ("TZ", Key::ZoneName),
    ("OF", Key::Offset),
    ("FX", Key::Exact),
];

impl Key {
    /// The field can change only when the wall clock reaches a multiple of this many microseconds.
    pub fn grain(self) -> i64 {
        match self {
            Key::Millisecond | Key::Microsecond | Key::Fraction(_) => 1,
            Key::ZoneName | Key::ZoneHour | Key::ZoneMinute | Key::Offset => 1,
            Key::Second | Key::SecondOfDay => MICROS_PER_SECOND,
            Key::Minute => MICROS_PER_MINUTE,
            Key::Hour12 | Key::Hour24 | Key::Meridiem { .. } => MICROS_PER_HOUR,
            _ => MICROS_PER_DAY,
        }
    }

    /// Whether the field is written in digits.
    pub fn is_number(self) -> bool {
        !matches!(
            self,
            Key::Meridiem { .. }
                | Key::Era { .. }
                | Key::MonthName { .. }
                | Key::RomanMonth
                | Key::DayName { .. }
                | Key::ZoneName
                | Key::ZoneHour
                | Key::Offset
                | Key::Exact
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Case {
    Upper,
    Lower,
    Capitalized,
}

#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    pub key: Key,
    /// The keyword as the pattern spells it.
    pub name: &'a str,
    pub case: Case,
    /// `FM`: no padding.
    pub bare: bool,
    /// `TM`: names in the server's language, which is English, and unpadded.
    pub translated: bool,
    /// `TH` or `th`.
    pub ordinal: Option<Case>,
}

#[derive(Clone, Copy)]
pub(super) enum Item<'a> {
    Field(Field<'a>),
    /// A blank or punctuation outside quotes.
    Separator(char),
    Literal(char),
}

/// The items of a pattern, read as they are needed.
pub(super) struct Pattern<'a> {
    rest: &'a str,
    quoted: bool,
}

impl<'a> Pattern<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text, quoted: false }
    }

    /// Takes a modifier, which is all in one case.
    fn modifier(&mut self, upper: &str) -> Option<Case> {
        let case = spelling(self.rest, upper).filter(|&case| case != Case::Capitalized)?;
        self.rest = &self.rest[upper.len()..];
        Some(case)
    }

    fn field(&mut self) -> Option<Field<'a>> {
        let bare = self.modifier("FM").is_some();
        let translated = !bare && self.modifier("TM").is_some();
        let rest = self.rest;
        let initial = rest.bytes().next().filter(u8::is_ascii_alphabetic)?.to_ascii_uppercase();
        let mut candidates = KEYWORDS.iter().filter(|(upper, _)| upper.as_bytes()[0] == initial);
        let (length, key, case) = candidates.find_map(|&(upper, key)| {
            let case = spelling(rest, upper)?;
            let is_name = matches!(key, Key::MonthName { .. } | Key::DayName { .. });
            (is_name || case != Case::Capitalized).then_some((upper.len(), key, case))
        })?;
        self.rest = &rest[length..];
        let ordinal = self.modifier("TH");
        if ordinal.is_none() {
            // PostgreSQL accepts "spell mode" and does nothing with it.
            self.rest = self.rest.strip_prefix("SP").unwrap_or(self.rest);
        }
        Some(Field { key, name: &rest[..length], case, bare, translated, ordinal })
    }

    fn character(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.rest = &self.rest[character.len_utf8()..];
        Some(character)
    }
}

impl<'a> Iterator for Pattern<'a> {
    type Item = Item<'a>;

    fn next(&mut self) -> Option<Item<'a>> {
        loop {
            if !self.quoted
                && let Some(field) = self.field()
            {
                return Some(Item::Field(field));
            }
            let character = match self.character()? {
                '"' => {
                    self.quoted = !self.quoted;
                    continue;
                }
                '\\' if self.quoted || self.rest.starts_with('"') => {
                    self.character().unwrap_or('\\')
                }
                character => character,
            };
            let separates = !self.quoted && is_separator(character);
            return Some(if separates {
                Item::Separator(character)
            } else {
                Item::Literal(character)
            });
        }
    }
}

pub(super) fn is_separator(character: char) -> bool {
    character.is_ascii_whitespace() || character.is_ascii_punctuation()
}

/// The case in which `text` starts with a keyword, if it does.
fn spelling(text: &str, upper: &str) -> Option<Case> {
    let start = text.get(..upper.len()).filter(|start| start.eq_ignore_ascii_case(upper))?;
    if start == upper {
        Some(Case::Upper)
    } else if start.bytes().skip(1).any(|byte| byte.is_ascii_uppercase()) {
        None
    } else if start.starts_with(|c: char| c.is_ascii_uppercase()) {
        Some(Case::Capitalized)
    } else {
        Some(Case::Lower)
    }
}
