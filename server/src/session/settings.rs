//! `SET` and `SHOW`. A value that Weir would not honour is refused.

use std::collections::BTreeMap;
use std::time::Duration;

use weir_planner::catalog::listed_schemas;
use weir_planner::parse::Context;
use weir_types::{Datum, Dialect, Interval, Result, SqlError, SqlState, Type, Zone, text};

use super::ksql::property;

/// Gives a value's normal form, or `None` if Weir won't take it.
type Normalize = fn(&str) -> Option<String>;

struct Definition {
    name: &'static str,
    default: &'static str,
    /// The client is told of its value without asking.
    reported: bool,
    /// `None` if it is read-only.
    normalize: Option<Normalize>,
}

const fn setting(
    name: &'static str,
    default: &'static str,
    reported: bool,
    normalize: Option<Normalize>,
) -> Definition {
    Definition { name, default, reported, normalize }
}

const LEVELS: [&str; 9] =
    ["debug5", "debug4", "debug3", "debug2", "debug1", "log", "notice", "warning", "error"];

const DEFINITIONS: [Definition; 22] = [
    setting("application_name", "", true, Some(|name| Some(name.to_owned()))),
    // Empty leaves it to the kind of query.
    setting(
        "auto.offset.reset",
        "",
        false,
        Some(|value| one_of(value, &["earliest", "latest", ""])),
    ),
    setting("background_ddl", "off", false, Some(switch)),
    setting("bytea_output", "hex", false, Some(|value| one_of(value, &["hex"]))),
    setting("client_encoding", "UTF8", true, Some(encoding)),
    setting("client_min_messages", "notice", false, Some(|value| one_of(value, &LEVELS))),
    setting("DateStyle", "ISO, MDY", true, Some(date_style)),
    setting("default_transaction_isolation", "repeatable read", false, Some(isolation)),
    setting("default_transaction_read_only", "off", true, Some(switch)),
    setting("dialect", "postgres", false, Some(|value| one_of(value, &["postgres", "ksqldb"]))),
    // Any positive value means the shortest text that reads back the same.
    setting("extra_float_digits", "1", false, Some(|value| one_of(value, &["1", "2", "3"]))),
    setting("in_hot_standby", "off", true, None),
    setting("integer_datetimes", "on", true, None),
    setting("IntervalStyle", "postgres", true, Some(|value| one_of(value, &["postgres"]))),
    setting("search_path", "public", false, Some(search_path)),
    setting("server_encoding", "UTF8", true, None),
    setting("server_version", "15.0", true, None),
    setting("server_version_num", "150000", false, None),
    setting(
        "standard_conforming_strings",
        "on",
        true,
        Some(|value| switch(value).filter(|value| value == "on")),
    ),
    setting(
        "statement_timeout",
        "0",
        false,
        Some(|value| duration(value).map(|_| value.to_owned())),
    ),
    setting(
        "TimeZone",
        "UTC",
        true,
        Some(|value| value.parse::<Zone>().ok().map(|zone| zone.to_string())),
    ),
    setting("transaction_isolation", "repeatable read", false, None),
];

fn one_of(value: &str, choices: &[&str]) -> Option<String> {
    Some(value.to_ascii_lowercase()).filter(|value| choices.contains(&value.as_str()))
}

fn switch(value: &str) -> Option<String> {
    let on = text::parse(value, &Type::Bool, Zone::default()).ok()? == Datum::Bool(true);
    Some(if on { "on" } else { "off" }.to_owned())
}

/// `SQL_ASCII` asks for no conversion, which is what psql sends in the C locale.
fn encoding(value: &str) -> Option<String> {
    match value.trim_matches('\'').to_ascii_lowercase().as_str() {
        "utf8" | "utf-8" | "utf_8" | "unicode" => Some("UTF8".to_owned()),
        "sql_ascii" => Some("SQL_ASCII".to_owned()),
        _ => None,
    }
}

/// A transaction may have more isolation than it asks for, but not less.
fn isolation(value: &str) -> Option<String> {
    one_of(value, &["read uncommitted", "read committed", "repeatable read"])
        .map(|_| "repeatable read".to_owned())
}

fn date_style(value: &str) -> Option<String> {
    value
        .split(',')
        .all(|part| one_of(part.trim(), &["iso", "mdy", "us"]).is_some())
        .then(|| "ISO, MDY".to_owned())
}

fn search_path(value: &str) -> Option<String> {
    listed_schemas(value).map(|_| value.to_owned())
}

/// A bare number is milliseconds.
fn duration(value: &str) -> Option<Duration> {
    let micros =
        || u64::try_from(value.parse::<Interval>().ok()?.span()).ok().map(Duration::from_micros);
    value
        .parse()
        .map(Duration::from_millis)
        .ok()
        .or_else(micros)
        .filter(|duration| duration.as_millis() <= i32::MAX as u128)
}

type Values = BTreeMap<&'static str, String>;

pub struct Settings {
    pub user: String,
    /// As the connection began, which is what `RESET` returns to.
    initial: Values,
    current: Values,
    /// Once a transaction has changed something: what its rollback leaves, and what its commit does.
    outcomes: Option<[Values; 2]>,
    /// What the client has been told, unless nothing has changed since.
    told: Values,
    unreported: bool,
    zone: Zone,
    /// Its variables belong to no transaction.
    context: Context,
}

fn definition(name: &str) -> Result<&'static Definition> {
    let unknown = || {
        SqlError::new(
            SqlState::UNDEFINED_OBJECT,
            format!("unrecognized configuration parameter \"{name}\""),
        )
    };
    DEFINITIONS
        .iter()
        .find(|definition| definition.name.eq_ignore_ascii_case(property(name)))
        .ok_or_else(unknown)
}

impl Settings {
    pub fn new(user: String, startup: Vec<(String, String)>) -> Result<Self> {
        let initial: Values = DEFINITIONS
            .iter()
            .map(|definition| (definition.name, definition.default.to_owned()))
            .collect();
        let mut settings = Self {
            user,
            current: initial.clone(),
            initial,
            outcomes: None,
            told: Values::new(),
            unreported: true,
            zone: Zone::default(),
            context: Context::default(),
        };
        startup.iter().try_for_each(|(name, value)| settings.set(name, Some(value), false))?;
        settings.end_transaction(true);
        settings.initial = settings.current.clone();
        Ok(settings)
    }

    /// A setting's proper name, and its value.
    pub fn get(&self, name: &str) -> Result<(&'static str, String)> {
        let name = definition(name)?.name;
        Ok((name, self.current[name].clone()))
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, &str)> {
        DEFINITIONS
            .iter()
            .map(|definition| (definition.name, self.current[definition.name].as_str()))
    }

    pub fn set(&mut self, name: &str, value: Option<&str>, local: bool) -> Result<()> {
        let Definition { name, normalize, default, .. } = definition(name)?;
        let normalize = normalize.ok_or_else(|| {
            SqlError::new(SqlState("55P02"), format!("parameter \"{name}\" cannot be changed"))
        })?;
        let value = match value {
            None => self.initial[name].clone(),
            Some(value) => normalize(value).ok_or_else(|| {
                SqlError::invalid_parameter(format!(
                    "invalid value for parameter \"{name}\": \"{value}\""
                ))
                .with_hint(format!(
                    "Its default is \"{default}\"; docs/sql.md lists the values that Weir takes."
                ))
            })?,
        };
        let [_, committed] =
            self.outcomes.get_or_insert_with(|| [self.current.clone(), self.current.clone()]);
        if !local {
            committed.insert(name, value.clone());
        }
        self.current.insert(name, value);
        self.changed();
        Ok(())
    }

    pub fn reset_all(&mut self) {
        let before = std::mem::replace(&mut self.current, self.initial.clone());
        self.outcomes = Some([
            self.outcomes.take().map_or(before, |[rolled_back, _]| rolled_back),
            self.initial.clone(),
        ]);
        self.changed();
    }

    pub fn end_transaction(&mut self, commit: bool) {
        if let Some([rolled_back, committed]) = self.outcomes.take() {
            self.current = if commit { committed } else { rolled_back };
            self.changed();
        }
    }

    fn changed(&mut self) {
        (self.zone, self.unreported) = (self.current["TimeZone"].parse().unwrap_or_default(), true);
        let is_ksql = self.current["dialect"] == "ksqldb";
        self.context.dialect = if is_ksql { Dialect::Ksqldb } else { Dialect::Postgres };
    }

    /// The reported settings whose values the client has yet to be told.
    pub fn take_reports(&mut self) -> Vec<(&'static str, String)> {
        if !std::mem::take(&mut self.unreported) {
            return Vec::new();
        }
        let told = std::mem::replace(&mut self.told, self.current.clone());
        let names = DEFINITIONS
            .iter()
            .filter(|definition| definition.reported)
            .map(|definition| definition.name);
        names
            .filter(|name| told.get(name) != self.current.get(name))
            .map(|name| (name, self.current[name].clone()))
            .collect()
    }

    pub fn zone(&self) -> Zone {
        self.zone
    }

    pub fn search_path(&self) -> &str {
        &self.current["search_path"]
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    pub fn dialect(&self) -> Dialect {
        self.context.dialect
    }

    pub fn variables(&mut self) -> &mut BTreeMap<String, String> {
        &mut self.context.variables
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.current[name] == "on"
    }

    pub fn statement_timeout(&self) -> Option<Duration> {
        duration(&self.current["statement_timeout"]).filter(|timeout| !timeout.is_zero())
    }

    /// Whether the client wants messages of this severity.
    pub fn wants(&self, severity: &str) -> bool {
        let rank = |level: &str| LEVELS.iter().position(|known| known.eq_ignore_ascii_case(level));
        rank(severity) >= rank(&self.current["client_min_messages"])
    }
}
