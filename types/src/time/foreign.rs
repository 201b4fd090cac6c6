//! Dates and times as other programs write them into records.
//!
//! This reads most of what SQL's input does, the rest of ISO 8601, and what JavaScript, Java and Go
//! print. Unlike SQL's, it drops nothing and guesses nothing: a zone always counts, `GMT+1` is east
//! of Greenwich, and `01/02/2024` is refused. Text that names no zone is in UTC.

use chrono::NaiveDate;

use super::clock::Flaw;
use super::input::{Fields, MAX_INPUT_BYTES, Moment, Place, Refusal, out_of_range, plain_date};
use super::token::{Keyword, Shape, next_token};
use super::{MICROS_PER_DAY, Zone, check_date, day_number};
use crate::{Result, SqlError, SqlState};

/// Each names several zones that are in wide use.
const AMBIGUOUS_ZONES: [&str; 3] = ["ast", "cst", "ist"];

/// In UTC, to the nearest microsecond.
pub fn timestamp(text: &str) -> Result<i64> {
    moment(text, "timestamp")?.instant(Zone::default()).map_err(|_| out_of_range("timestamp", text))
}

/// The date as it is written. A time after it must be midnight, in whatever zone.
pub fn date(text: &str) -> Result<i32> {
    let date = match plain_date(text.as_bytes()) {
        Some(date) => date,
        None => match moment(text, "date")? {
            Moment { date, time: 0, .. } => date,
            _ => return Err(unclear(text, "has a time of day, which a date can't hold")),
        },
    };
    check_date(day_number(date)).map_err(|_| out_of_range("date", text))
}

/// In UTC.
pub fn time(text: &str) -> Result<i64> {
    let read = || -> Result<i64, Refusal> {
        let fields = fields(text, true)?;
        fields.clock.ok_or(Flaw::Syntax)?;
        if fields.year.or(fields.month).is_some() {
            return Err(Refusal::Worded(unclear(text, "has a date, which a time can't hold")));
        }
        let offset = match fields.place {
            None => 0,
            Some(Place::Offset(offset)) => offset,
            Some(Place::Zone(zone)) if zone.is_fixed() => zone.offset_at(0),
            Some(Place::Zone(_)) => return Err(Flaw::Syntax.into()),
        };
        let time = fields.time()?;
        Ok(if offset == 0 { time } else { (time - offset).rem_euclid(MICROS_PER_DAY) })
    };
    read().map_err(|refusal| refusal.explain("time", text))
}

#[inline]
fn moment(text: &str, ty: &str) -> Result<Moment> {
    let read = || -> Result<Moment, Refusal> {
        let fields = fields(text, false)?;
        let year_first = digits(text.trim_start_matches(|c: char| !c.is_ascii_digit())) >= 4;
        if fields.has_day() && (fields.short_year || !(fields.named_month || year_first)) {
            let problem = "could be more than one date; write it as YYYY-MM-DD";
            return Err(Refusal::Worded(unclear(text, problem)));
        }
        Ok(Moment { date: fields.date()?, time: fields.time()?, place: fields.place })
    };
    Moment::plain(text).map_or_else(read, Ok).map_err(|refusal| refusal.explain(ty, text))
}

fn fields(text: &str, time_only: bool) -> Result<Fields, Refusal> {
    if text.len() > MAX_INPUT_BYTES {
        return Err(Flaw::Syntax.into());
    }
    let respelled = respell(text);
    // Go appends its monotonic clock.
    let whole = respelled.split(" m=").next().unwrap_or_default();
    // Java and JavaScript follow an offset with the zone's name.
    let (mut rest, zone) = match whole.split_once(['[', '(']) {
        Some((before, after)) if after.ends_with([']', ')']) => {
            (before, after.split([']', ')']).next())
        }
        _ => (whole, None),
    };
    let mut fields = Fields::new(time_only);
    while let Some((shape, token)) = next_token(&mut rest)? {
        let has_offset = matches!(fields.place, Some(Place::Offset(_)));
        let names_zone = token.starts_with(|c: char| c.is_ascii_alphabetic())
            && (fields.has_day() || fields.clock.is_some())
            && (shape == Shape::Joined || Keyword::named(token).is_none());
        match shape {
            // Go follows an offset with its abbreviation.
            Shape::Word if names_zone && has_offset && rest.is_empty() => {}
            Shape::Word if AMBIGUOUS_ZONES.contains(&token) => return Err(ambiguous_zone(text)),
            // SQL would read these as POSIX does, with the sign reversed.
            Shape::Joined if names_zone && !token.contains('/') => {
                let offset = token.strip_prefix("gmt").or_else(|| token.strip_prefix("utc"));
                fields.offset(offset.ok_or(Flaw::Syntax)?)?;
            }
            // To ISO 8601 `12:30.5` has a fraction of a minute, and to SQL it has no hour.
            Shape::Clock if token.contains('.') && token.matches(':').count() == 1 => {
                return Err(Flaw::Syntax.into());
            }
            Shape::Word if token == "t" && rest.is_empty() => return Err(Flaw::Syntax.into()),
            Shape::Number if digits(token) > 8 => return Err(Flaw::Syntax.into()),
            _ => fields.take(shape, token)?,
        }
    }
    if let Some(name) = zone.filter(|_| fields.place.is_none()) {
        if AMBIGUOUS_ZONES.contains(&name) || (name.contains(['+', '-']) && !name.contains('/')) {
            return Err(ambiguous_zone(text));
        }
        fields.place = Some(Place::Zone(Zone::named(name).map_err(Refusal::Worded)?));
    }
    Ok(fields)
}

/// In lower case, and with the forms of ISO 8601 that SQL lacks turned into ones that it has.
fn respell(text: &str) -> String {
    let plain = |c: char| match c {
        '\u{2212}' => '-',
        '\u{A0}' | '\u{202F}' => ' ',
        _ => c.to_ascii_lowercase(),
    };
    let mut text: String = text.trim().chars().map(plain).collect();
    let pattern = match (digits(&text), text.get(4..6)) {
        (4, Some("-w")) => Some("%G-w%V-%u"),
        (4, Some(week)) if week.starts_with('w') => Some("%Gw%V%u"),
        (7, _) => Some("%Y%j"),
        _ => None,
    };
    if let Some(Ok((date, rest))) = pattern.map(|it| NaiveDate::parse_and_remainder(&text, it)) {
        text = format!("{date}{rest}");
    }
    if digits(&text) == 14 {
        text.insert(8, 't');
    }
    // An hour alone.
    if let Some(at) = text.find('t')
        && digits(&text[at + 1..]) == 2
        && !text[at + 3..].starts_with([':', '.', ','])
    {
        text.insert_str(at + 3, ":00");
    }
    // A decimal comma, which follows a time's digits.
    if let Some(at) = text.rfind(',')
        && digits(&text[at + 1..]) > 0
        && text[..at].trim_end_matches(|c: char| c.is_ascii_digit()).ends_with([':', 't'])
    {
        text.replace_range(at..=at, ".");
    }
    text
}

/// How many digits the text begins with.
fn digits(text: &str) -> usize {
    text.bytes().take_while(u8::is_ascii_digit).count()
}

fn ambiguous_zone(text: &str) -> Refusal {
    Refusal::Worded(unclear(text, "could be in more than one zone; give the offset"))
}

fn unclear(text: &str, problem: &str) -> SqlError {
    SqlError::new(SqlState::INVALID_DATETIME_FORMAT, format!("\"{text}\" {problem}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::{parse_date, parse_time, parse_timestamp};

    #[test]
    fn one_instant_has_many_spellings() {
        for text in [
            "2024-03-01T12:00:00Z",
            "2024-03-01t12:00:00z",
            "2024-03-01 12:00",
            "2024-03-01T12Z",
            "2024-03-01T07-05:00",
            "2024-03-01T17:30:00+0530",
            "2024-03-01T07:00:00\u{2212}05:00",
            "2024-03-01T12:00:00.000000001Z",
            "2024-03-01 12:00:00,000",
            "20240301T120000Z",
            "20240301T070000-0500",
            "20240301T130000,000+01",
            "20240301120000",
            "2024-W09-5T12:00Z",
            "2024W095T1200Z",
            "2024-061T12:00Z",
            "2024061T12Z",
            "2024/03/01 12:00:00 UTC",
            "2024-03-01 13:00:00 GMT+1",
            "2024-03-01 07:00:00 UTC-05:00",
            "2024-03-01 13:00:00 Europe/Paris",
            "2024-03-01T13:00+01:00[Europe/Paris]",
            "2024-03-01T13:00:00[Europe/Paris]",
            "2024-03-01 20:00:00 +0800 CST m=+0.000012",
            "Fri Mar 01 2024 13:00:00 GMT+0100 (Mitteleuropäische Normalzeit)",
            "Fri Mar 01 13:00:00 CET 2024",
            "Fri, 01 Mar 2024 12:00:00 GMT",
            "01/Mar/2024:13:00:00 +0100",
            "Mar 1, 2024, 12:00:00\u{202F}PM",
        ] {
            assert_eq!(timestamp(text), parse_timestamp("2024-03-01 12:00"), "{text}");
        }
        assert_eq!(timestamp("2024-03-01T12:00:00,25Z"), parse_timestamp("2024-03-01 12:00:00.25"));
    }

    #[test]
    fn nothing_is_guessed() {
        for text in [
            "01/03/2024",
            "25.12.2024 10:00",
            "24-03-01",
            "01-MAR-24",
            "2024-03",
            "2024-03-01T12:30.5",
            "2024-03-01 12:00 IST",
            "2024-03-01 12:00 CET+1",
            "2024-03-01 12:00 (roughly)",
            "now",
            "",
        ] {
            assert!(timestamp(text).is_err(), "{text}");
        }
    }

    #[test]
    fn nothing_is_dropped() {
        for text in ["20240301", "2024-03-01T00:00:00+09:00", "1 March 2024"] {
            assert_eq!(date(text), parse_date("2024-03-01"), "{text}");
        }
        assert!(date("2024-03-01T00:00:01Z").is_err());
        assert_eq!(time("00:30:00,5+01:00"), parse_time("23:30:00.5"));
        assert!(time("2024-03-01 12:00").is_err());
    }

    #[test]
    fn no_text_panics() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let parts = "2024|03|1|061|T|W|-|+|:|,|.| |é|[|]|(|)|GMT|Z| m=|\u{2212}|/|Mar";
        let parts: Vec<_> = parts.split('|').collect();
        for _ in 0..50_000 {
            let length = rng.usize(..12);
            let text: String = (0..length).map(|_| parts[rng.usize(..parts.len())]).collect();
            assert!(date(&text).is_err() || timestamp(&text).is_ok(), "{text}");
            assert!(time(&text).ok().is_none_or(|at| (0..=MICROS_PER_DAY).contains(&at)), "{text}");
        }
    }
}
