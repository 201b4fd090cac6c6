//! Dates, times and timestamps from text.
//!
//! The plain RFC 3339 shape is read by position. Anything else is cut into tokens, each of which
//! fills the fields that its shape and the fields before it suggest, with `DateStyle` MDY.

use chrono::NaiveDate;

use super::clock::{Flaw, fraction_micros, is_digits, split_decimals, unsigned};
use super::token::{Keyword, Shape, next_token};
use super::{Clock, MICROS_PER_DAY, Zone, check_date, check_timestamp, day_number};
use crate::{Result, SqlError, SqlState};

/// No date is this long, so longer text is refused before it is copied.
pub(super) const MAX_INPUT_BYTES: usize = 256;

pub fn parse_date(text: &str) -> Result<i32> {
    let date = match plain_date(text.as_bytes()) {
        Some(date) => date,
        None => Moment::parse(text, "date")?.date,
    };
    check_date(day_number(date)).map_err(|_| out_of_range("date", text))
}

pub fn parse_time(text: &str) -> Result<i64> {
    let read = || -> Result<i64, Refusal> {
        let fields = Fields::read(text, true)?;
        if fields.year.or(fields.month).is_some() {
            fields.date()?;
        } else if matches!(fields.place, Some(Place::Zone(zone)) if !zone.is_fixed()) {
            return Err(Flaw::Syntax.into());
        }
        fields.clock.ok_or(Flaw::Syntax)?;
        Ok(fields.time()?)
    };
    read().map_err(|refusal| refusal.explain("time", text))
}

/// A zone in the text must be valid, and is ignored.
pub fn parse_timestamp(text: &str) -> Result<i64> {
    let local = Moment::parse(text, "timestamp")?.local();
    check_timestamp(local).map_err(|_| out_of_range("timestamp", text))
}

/// `zone` applies if the text names none.
pub fn parse_timestamptz(text: &str, zone: Zone) -> Result<i64> {
    let instant = Moment::parse(text, "timestamp with time zone")?.instant(zone);
    instant.map_err(|_| out_of_range("timestamp", text))
}

pub(super) fn out_of_range(what: &str, text: &str) -> SqlError {
    SqlError::new(SqlState::DATETIME_FIELD_OVERFLOW, format!("{what} out of range: \"{text}\""))
}

/// Whose clock a time is on.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Offset(i64),
    Zone(Zone),
}

pub(super) struct Moment {
    pub date: NaiveDate,
    pub time: i64,
    pub place: Option<Place>,
}

impl Moment {
    fn parse(text: &str, ty: &str) -> Result<Self> {
        let read = || -> Result<Self, Refusal> {
            let fields = Fields::read(text, false)?;
            Ok(Self { date: fields.date()?, time: fields.time()?, place: fields.place })
        };
        Self::plain(text).map_or_else(read, Ok).map_err(|refusal| refusal.explain(ty, text))
    }

    /// Reads a valid `YYYY-MM-DDThh:mm:ss[.f][Z|±hh[:mm]]` without allocating.
    pub fn plain(text: &str) -> Option<Self> {
        let (head, tail) = text.split_at_checked(19)?;
        let (date, time) = head.as_bytes().split_at(10);
        let &[b'T' | b' ', h1, h2, b':', m1, m2, b':', s1, s2] = time else { return None };
        let length = tail.bytes().take_while(|byte| matches!(byte, b'0'..=b'9' | b'.')).count();
        let (decimals, offset) = tail.split_at(length);
        let (hour, minute, second) = (pair(h1, h2)?, pair(m1, m2)?, pair(s1, s2)?);
        let time =
            Clock { hour, minute, second, micro: fraction_micros(decimals)? }.time_of_day()?;
        let place = match offset {
            "" => None,
            "Z" => Some(Place::Offset(0)),
            _ => Some(Place::Offset(Zone::parse_offset(offset)?.ok()?)),
        };
        Some(Self { date: plain_date(date)?, time, place })
    }

    /// `zone` applies if the text named none.
    #[inline]
    pub fn instant(&self, zone: Zone) -> Result<i64> {
        match self.place.unwrap_or(Place::Zone(zone)) {
            Place::Offset(offset) => check_timestamp(self.local() - offset),
            Place::Zone(zone) => zone.to_instant(self.local()),
        }
    }

    fn local(&self) -> i64 {
        day_number(self.date) * MICROS_PER_DAY + self.time
    }
}

pub(super) fn plain_date(bytes: &[u8]) -> Option<NaiveDate> {
    let &[c1, c2, y1, y2, b'-', m1, m2, b'-', d1, d2] = bytes else { return None };
    let year = pair(c1, c2)? * 100 + pair(y1, y2)?;
    NaiveDate::from_ymd_opt(year as i32, pair(m1, m2)? as u32, pair(d1, d2)? as u32)
        .filter(|_| year > 0)
}

fn pair(tens: u8, ones: u8) -> Option<i64> {
    (tens.is_ascii_digit() && ones.is_ascii_digit())
        .then(|| i64::from((tens - b'0') * 10 + (ones - b'0')))
}

pub(super) enum Refusal {
    Flaw(Flaw),
    Worded(SqlError),
}

impl From<Flaw> for Refusal {
    fn from(flaw: Flaw) -> Self {
        Self::Flaw(flaw)
    }
}

impl Refusal {
    pub fn explain(self, ty: &str, text: &str) -> SqlError {
        match self {
            Self::Flaw(Flaw::Syntax) => {
                let message = format!("invalid input syntax for type {ty}: \"{text}\"");
                SqlError::new(SqlState::INVALID_DATETIME_FORMAT, message)
            }
            Self::Flaw(Flaw::Overflow) => out_of_range("date/time field value", text),
            Self::Worded(error) => error,
        }
    }

    fn special(word: &str, hint: &str) -> Self {
        let error = SqlError::unsupported(format_args!("date/time value \"{word}\""));
        Self::Worded(error.with_hint(hint))
    }
}

#[derive(Default)]
pub(super) struct Fields {
    pub year: Option<i64>,
    /// The year has one or two digits, and stands for one from 1970 to 2069.
    pub short_year: bool,
    pub month: Option<i64>,
    pub named_month: bool,
    day: Option<i64>,
    day_of_year: Option<i64>,
    before_christ: Option<bool>,
    pub clock: Option<Clock>,
    meridiem: Option<i64>,
    pub place: Option<Place>,
    /// A bare number is a time, whether or not a date came before it.
    time_only: bool,
}

/// Fills a field, which the text may give only once.
fn fill<T>(field: &mut Option<T>, value: T) -> Result<(), Flaw> {
    if field.replace(value).is_none() { Ok(()) } else { Err(Flaw::Syntax) }
}

impl Fields {
    pub fn new(time_only: bool) -> Self {
        Self { time_only, ..Self::default() }
    }

    fn read(text: &str, time_only: bool) -> Result<Self, Refusal> {
        let text = text.trim_ascii();
        if text.len() > MAX_INPUT_BYTES {
            return Err(Flaw::Syntax.into());
        }
        let lower = text.to_ascii_lowercase();
        let mut rest = if lower == "epoch" { "1970-01-01 z" } else { lower.as_str() };
        let mut fields = Self::new(time_only);
        let mut time_is_due = false;
        while let Some((shape, token)) = next_token(&mut rest)? {
            fields.take(shape, token)?;
            time_is_due |= token == "t";
        }
        if time_is_due && fields.clock.is_none() { Err(Flaw::Syntax.into()) } else { Ok(fields) }
    }

    pub fn take(&mut self, shape: Shape, token: &str) -> Result<(), Refusal> {
        match shape {
            Shape::Clock => Ok(fill(&mut self.clock, Clock::parse(token)?)?),
            Shape::Number => Ok(self.number(token)?),
            Shape::Joined => self.joined(token),
            Shape::Offset => self.offset(token),
            Shape::Word => self.word(token),
        }
    }

    pub fn has_day(&self) -> bool {
        self.day_of_year.is_some() || (self.month.is_some() && self.day.is_some())
    }

    fn number(&mut self, token: &str) -> Result<(), Flaw> {
        if self.time_only || (self.has_day() && self.year.is_some()) {
            self.packed_time(token)
        } else if token.contains('.') {
            self.joined_date(token)
        } else if token.len() >= 6 {
            let packed = unsigned(token)?;
            self.short_year = token.len() == 6;
            fill(&mut self.year, packed / 10_000)?;
            fill(&mut self.month, packed / 100 % 100)?;
            fill(&mut self.day, packed % 100)
        } else {
            self.date_number(token)
        }
    }

    /// `hhmm` or `hhmmss`.
    fn packed_time(&mut self, token: &str) -> Result<(), Flaw> {
        let (whole, decimals) = split_decimals(token);
        let packed = match whole.len() {
            4 => unsigned(whole)? * 100,
            6 => unsigned(whole)?,
            _ => return Err(Flaw::Syntax),
        };
        let micro = fraction_micros(decimals).ok_or(Flaw::Syntax)?;
        let (hour, minute, second) = (packed / 10_000, packed / 100 % 100, packed % 100);
        fill(&mut self.clock, Clock { hour, minute, second, micro })
    }

    /// Year, month, day if the first number is long, and otherwise month, day, year.
    fn date_number(&mut self, token: &str) -> Result<(), Flaw> {
        let value = unsigned(token)?;
        let long = token.len() > 2;
        let field = match (self.year, self.month, self.day) {
            _ if self.day_of_year.is_some() => return Err(Flaw::Syntax),
            (Some(_), None, _) if token.len() == 3 && (1..=366).contains(&value) => {
                &mut self.day_of_year
            }
            (None, None, _) if long => &mut self.year,
            (_, None, _) => &mut self.month,
            (None, Some(_), None) if long && self.named_month => &mut self.year,
            (_, Some(_), None) => &mut self.day,
            (_, Some(_), Some(_)) => {
                self.short_year = !long;
                &mut self.year
            }
        };
        fill(field, value)
    }

    fn joined(&mut self, token: &str) -> Result<(), Refusal> {
        let starts_with_letter = token.starts_with(|c: char| c.is_ascii_alphabetic());
        if starts_with_letter && (self.has_day() || (self.time_only && self.clock.is_some())) {
            let zone = Zone::named(token).map_err(Refusal::Worded)?;
            Ok(fill(&mut self.place, Place::Zone(zone))?)
        } else if self.has_day() {
            // A packed time with a western offset has the shape of a date: `101112-05`.
            let (time, offset) = token.split_at(token.find('-').ok_or(Flaw::Syntax)?);
            self.packed_time(time)?;
            self.offset(offset)
        } else {
            Ok(self.joined_date(token)?)
        }
    }

    fn joined_date(&mut self, token: &str) -> Result<(), Flaw> {
        let parts = token.split(['-', '/', '.']);
        // A month's name settles the order of the numbers, wherever it stands.
        for name in parts.clone().filter(|part| !is_digits(part)) {
            let Some(Keyword::Month(month)) = Keyword::named(name) else {
                return Err(Flaw::Syntax);
            };
            fill(&mut self.month, month)?;
            self.named_month = true;
        }
        for number in parts.filter(|part| is_digits(part)) {
            self.date_number(number)?;
        }
        if self.has_day() && self.year.is_some() { Ok(()) } else { Err(Flaw::Syntax) }
    }

    pub fn offset(&mut self, token: &str) -> Result<(), Refusal> {
        let offset = Zone::parse_offset(token).ok_or(Flaw::Syntax)?.map_err(Refusal::Worded)?;
        Ok(fill(&mut self.place, Place::Offset(offset))?)
    }

    fn word(&mut self, word: &str) -> Result<(), Refusal> {
        match (word, Keyword::named(word)) {
            ("now" | "today" | "tomorrow" | "yesterday", _) => {
                return Err(Refusal::special(word, "Use now() or current_date."));
            }
            ("infinity" | "-infinity", _) => {
                let hint = "Use NULL, or a distant date such as '9999-12-31'.";
                return Err(Refusal::special(word, hint));
            }
            ("allballs", _) => {
                fill(&mut self.clock, Clock::default())?;
                fill(&mut self.place, Place::Offset(0))?;
            }
            (_, Some(Keyword::Month(month))) => {
                // A number before the name was taken for the month, and is the day.
                if !self.named_month && self.day.is_none() {
                    self.day = self.month.take();
                }
                self.named_month = true;
                fill(&mut self.month, month)?;
            }
            (_, Some(Keyword::Meridiem(hours))) => fill(&mut self.meridiem, hours)?,
            (_, Some(Keyword::BeforeChrist(before))) => fill(&mut self.before_christ, before)?,
            (_, Some(Keyword::TimeFollows | Keyword::Noise)) => {}
            (_, None) => {
                let zone = Zone::named(word).map_err(|_| Flaw::Syntax)?;
                fill(&mut self.place, Place::Zone(zone))?;
            }
        }
        Ok(())
    }

    pub fn date(&self) -> Result<NaiveDate, Flaw> {
        let year = match self.year.ok_or(Flaw::Syntax)? {
            year @ 1.. if self.before_christ == Some(true) => 1 - year,
            year if self.short_year && self.before_christ != Some(true) => {
                year + if year < 70 { 2000 } else { 1900 }
            }
            0 => return Err(Flaw::Overflow),
            year => year,
        };
        let year = i32::try_from(year).map_err(|_| Flaw::Overflow)?;
        let narrow = |field: i64| u32::try_from(field).map_err(|_| Flaw::Overflow);
        let date = match (self.day_of_year, self.month, self.day) {
            (Some(day), None, None) => NaiveDate::from_yo_opt(year, narrow(day)?),
            (None, Some(month), Some(day)) => {
                NaiveDate::from_ymd_opt(year, narrow(month)?, narrow(day)?)
            }
            _ => return Err(Flaw::Syntax),
        };
        date.ok_or(Flaw::Overflow)
    }

    pub fn time(&self) -> Result<i64, Flaw> {
        let mut clock = self.clock.unwrap_or_default();
        match self.meridiem {
            Some(_) if clock.hour > 12 => return Err(Flaw::Overflow),
            Some(hours) => clock.hour = clock.hour % 12 + hours,
            None => {}
        }
        clock.time_of_day().ok_or(Flaw::Overflow)
    }
}
