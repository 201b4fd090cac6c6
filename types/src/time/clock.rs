//! Hours, minutes and seconds: the part that times, timestamps and intervals share.

use std::fmt;

use super::{MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND};

/// Why text is not a value. The caller knows the type and words the error.
#[derive(Clone, Copy, Debug)]
pub(super) enum Flaw {
    Syntax,
    Overflow,
}

/// A count of microseconds in fields, which all have its sign. Hours don't wrap at a day.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    pub hour: i64,
    pub minute: i64,
    pub second: i64,
    pub micro: i64,
}

impl Clock {
    #[inline]
    pub fn of(micros: i64) -> Self {
        Self {
            hour: micros / MICROS_PER_HOUR,
            minute: micros / MICROS_PER_MINUTE % 60,
            second: micros / MICROS_PER_SECOND % 60,
            micro: micros % MICROS_PER_SECOND,
        }
    }

    /// Microseconds since midnight, if this is a time of day. 24:00:00 and leap seconds are.
    #[inline]
    pub fn time_of_day(self) -> Option<i64> {
        self.micros().filter(|&micros| micros <= MICROS_PER_DAY)
    }

    /// The total, if each field is in its range.
    #[inline]
    pub(super) fn micros(self) -> Option<i64> {
        let valid = self.hour >= 0
            && (0..60).contains(&self.minute)
            && (0..=60).contains(&self.second)
            && (0..=MICROS_PER_SECOND).contains(&self.micro);
        if !valid {
            return None;
        }
        let rest = self.minute * MICROS_PER_MINUTE + self.second * MICROS_PER_SECOND + self.micro;
        self.hour.checked_mul(MICROS_PER_HOUR)?.checked_add(rest)
    }

    /// Reads `h:m`, `h:m:s`, `h:m:s.f` or `m:s.f`.
    pub(super) fn parse(text: &str) -> Result<Self, Flaw> {
        let (whole, decimals) = split_decimals(text);
        let micro = fraction_micros(decimals).ok_or(Flaw::Syntax)?;
        let fields = whole.split(':').map(unsigned).collect::<Result<Vec<_>, _>>()?;
        match fields[..] {
            [hour, minute] if decimals.is_empty() => Ok(Self { hour, minute, second: 0, micro }),
            [minute, second] => Ok(Self { hour: 0, minute, second, micro }),
            [hour, minute, second] => Ok(Self { hour, minute, second, micro }),
            _ => Err(Flaw::Syntax),
        }
    }
}

/// `hh:mm:ss` and as many decimals as it takes, without a sign.
impl fmt::Display for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:02}:{:02}:{:02}", self.hour.abs(), self.minute.abs(), self.second.abs())?;
        if self.micro == 0 {
            return Ok(());
        }
        let (mut decimals, mut width) = (self.micro.abs(), 6_usize);
        while decimals % 10 == 0 {
            decimals /= 10;
            width -= 1;
        }
        write!(f, ".{decimals:0width$}")
    }
}

pub(super) fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

pub(super) fn unsigned(text: &str) -> Result<i64, Flaw> {
    if is_digits(text) { text.parse().map_err(|_| Flaw::Overflow) } else { Err(Flaw::Syntax) }
}

/// Splits before the decimal point, if there is one.
pub(super) fn split_decimals(text: &str) -> (&str, &str) {
    text.split_at(text.find('.').unwrap_or(text.len()))
}

/// The value of a point and its digits, or of nothing.
pub(super) fn fraction(decimals: &str) -> Option<f64> {
    match decimals {
        "" | "." => Some(0.0),
        _ if is_digits(decimals.strip_prefix('.')?) => decimals.parse().ok(),
        _ => None,
    }
}

/// More than six digits go by way of a float, which settles near-ties as PostgreSQL does.
pub(super) fn fraction_micros(decimals: &str) -> Option<i64> {
    match decimals.strip_prefix('.') {
        Some(digits) if digits.len() <= 6 && is_digits(digits) => {
            let padded = digits.bytes().chain(std::iter::repeat(b'0')).take(6);
            Some(padded.fold(0, |micros, digit| micros * 10 + i64::from(digit - b'0')))
        }
        _ => fraction(decimals).map(|seconds| (seconds * 1e6).round_ties_even() as i64),
    }
}
