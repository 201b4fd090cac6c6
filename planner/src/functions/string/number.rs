//! `to_char` of numbers, for patterns of the everyday shape: `FM$9,990.00`, `S999`, `99.9%`.

use std::sync::LazyLock;

use regex::Regex;
use weir_types::native::{Float4, Float8, Int4, Int8, Numeric, Text};
use weir_types::{Result, SqlError};

use super::join;
use crate::functions::registry::Registry;

const MAX_PATTERN_BYTES: usize = 200;

static SHAPE: LazyLock<Regex> = LazyLock::new(|| {
    let shape = r"^(FM)?([$€£¥%#(\x20]*)(S)?([09][09,G]*)(?:[.D]([09]+))?(S|MI)?([$€£¥%)\x20]*)$";
    Regex::new(shape).expect("a valid expression")
});

pub(super) fn register(registry: &mut Registry) {
    registry.f2::<Int4, Text, Text>("to_char", |number, pattern| {
        Template::parse(pattern)?.apply(&number.to_string())
    });
    registry.f2::<Int8, Text, Text>("to_char", |number, pattern| {
        Template::parse(pattern)?.apply(&number.to_string())
    });
    registry.f2::<Numeric, Text, Text>("to_char", |number, pattern| {
        let template = Template::parse(pattern)?;
        let scale = template.fraction.len() as u8;
        let rounded = if number.scale() > scale { number.fit(38, scale)? } else { number };
        template.apply(&rounded.to_string())
    });
    registry.f2::<Float4, Text, Text>("to_char", |number, pattern| {
        float(f64::from(number), f32::DIGITS, pattern)
    });
    registry
        .f2::<Float8, Text, Text>("to_char", |number, pattern| float(number, f64::DIGITS, pattern));
}

/// Places beyond the `digits` that a float is good for are dropped from the pattern.
fn float(number: f64, digits: u32, pattern: &str) -> Result<String> {
    if !number.is_finite() {
        return Err(SqlError::unsupported("to_char of NaN or an infinity"));
    }
    let mut template = Template::parse(pattern)?;
    let whole = format!("{:.0}", number.abs()).len();
    let places = template.fraction.len().min((digits as usize).saturating_sub(whole));
    template.fraction.truncate(places);
    template.apply(&format!("{number:.places$}"))
}

struct Template {
    /// `FM`: no padding, and no final zeros but those asked for.
    compact: bool,
    prefix: String,
    /// `S` before the digits.
    plus: bool,
    whole: String,
    fraction: String,
    /// For `S` or `MI` after the digits, what follows a number that is not negative.
    final_plus: Option<&'static str>,
    suffix: String,
}

impl Template {
    fn parse(pattern: &str) -> Result<Self> {
        let unsupported = || {
            SqlError::unsupported(format!("the number pattern \"{pattern}\""))
                .with_hint("Use FM, 9, 0, a comma, a point, S and MI, as in 'FM9,990.00'.")
        };
        let upper = pattern.to_ascii_uppercase();
        let parts = SHAPE.captures(&upper).ok_or_else(unsupported)?;
        let part = |index: usize| parts.get(index).map_or("", |part| part.as_str());
        let (compact, plus) = (!part(1).is_empty(), !part(3).is_empty());
        let final_plus = match part(6) {
            "" => None,
            "S" => Some("+"),
            _ => Some(if compact { "" } else { " " }),
        };
        if pattern.len() > MAX_PATTERN_BYTES || (plus && final_plus.is_some()) {
            return Err(unsupported());
        }
        let [prefix, whole, fraction, suffix] = [2, 4, 5, 7].map(|index| part(index).to_owned());
        Ok(Self { compact, prefix, plus, whole, fraction, final_plus, suffix })
    }

    /// Lays out a printed number, which has no more places than the pattern.
    fn apply(&self, number: &str) -> Result<String> {
        let negative = number.starts_with('-');
        let number = number.trim_start_matches('-');
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let slots = self.whole.bytes().filter(u8::is_ascii_digit).count();
        let places = self.fraction.len();
        let (mut whole, mut fraction) = if whole.len() > slots {
            ("#".repeat(slots), "#".repeat(places))
        } else {
            (whole.to_owned(), format!("{fraction:0<places$}"))
        };
        if self.compact {
            let required = self.fraction.rfind('0').map_or(0, |at| at + 1);
            fraction.truncate(fraction.trim_end_matches('0').len().max(required));
        }
        if whole == "0" && !fraction.is_empty() {
            whole.clear();
        }
        let zeros = self.whole.bytes().filter(u8::is_ascii_digit).skip_while(|&slot| slot != b'0');
        let width = zeros.count();
        let whole = format!("{whole:0>width$}");

        // The sign sits against the first digit, so the unused slots come before it.
        let (mut unused, mut digits) = (slots - whole.len(), whole.chars());
        let (mut padding, mut body) = (String::new(), String::new());
        for slot in self.whole.bytes() {
            match slot {
                b',' | b'G' if body.is_empty() => padding.push(' '),
                b',' | b'G' => body.push(','),
                _ if unused > 0 => {
                    unused -= 1;
                    padding.push(' ');
                }
                _ => body.extend(digits.next()),
            }
        }
        let (sign, final_sign) = match self.final_plus {
            Some(plus) => ("", if negative { "-" } else { plus }),
            None if negative => ("-", ""),
            None if self.plus => ("+", ""),
            None => (if self.compact { "" } else { " " }, ""),
        };
        let padding = if self.compact { "" } else { padding.as_str() };
        let point = if places > 0 { "." } else { "" };
        join(&[&self.prefix, padding, sign, &body, point, &fraction, final_sign, &self.suffix])
    }
}
