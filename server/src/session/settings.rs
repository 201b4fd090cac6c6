//! `SET` and `SHOW`. A value that Weir would not honour is refused.

mod listing;
mod postgres;
mod saved;

pub use saved::Changed;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use weir_planner::catalog::listed_schemas;
use weir_planner::catalog::system::Setting;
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

const DEFINITIONS: [Definition; 28] = [
    setting("application_name", "", true, Some(|name| Some(name.to_owned()))),
    // Empty leaves it to the kind of query.
    setting(
        "auto.offset.reset",
        "",
        false,
        Some(|value| one_of(value, &["earliest", "latest", ""])),
    ),
    setting("background_ddl", "off", false, Some(switch)),
    setting("list_view_columns", "on", false, Some(switch)),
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
    setting("ksql.output.topic.name.prefix", "", false, Some(|prefix| Some(prefix.to_owned()))),
    setting("ksql.persistence.default.format.key", "kafka", false, Some(record_format)),
    setting("ksql.persistence.default.format.value", "", false, Some(record_format)),
    setting(
        "password_encryption",
        "scram-sha-256",
        false,
        Some(|value| one_of(value, &["scram-sha-256"])),
    ),
    // Whether the connection may be that role is checked whenever it acts.
    setting("role", "none", false, Some(|name| Some(name.to_owned()))),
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
    setting("statement_timeout", "0", false, Some(timeout)),
    setting(
        "TimeZone",
        "UTC",
        true,
        Some(|value| value.parse::<Zone>().ok().map(|zone| zone.to_string())),
    ),
    setting("transaction_isolation", "repeatable read", false, Some(isolation)),
];

fn one_of(value: &str, choices: &[&str]) -> Option<String> {
    Some(value.to_ascii_lowercase()).filter(|value| choices.contains(&value.as_str()))
}

/// Empty is for no default.
fn record_format(value: &str) -> Option<String> {
    one_of(value, &["json", "json_sr", "avro", "protobuf", "delimited", "kafka", "none", ""])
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

/// A duration in the largest unit that it is a whole number of.
fn timeout(value: &str) -> Option<String> {
    const UNITS: [(u128, &str); 5] =
        [(86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1000, "s"), (1, "ms")];
    let millis = duration(value)?.as_micros().div_ceil(1000);
    let (size, unit) = UNITS.into_iter().find(|unit| millis.is_multiple_of(unit.0))?;
    Some(if millis == 0 { "0".to_owned() } else { format!("{}{unit}", millis / size) })
}

/// The most that the names and values of an application's own settings may come to.
const MAX_CUSTOM_BYTES: usize = 1 << 20;
/// What one of them costs beyond its bytes.
const CUSTOM_OVERHEAD: usize = 128;

/// An application's own settings, such as `app.tenant`, are those whose names are owned.
type Values = BTreeMap<Cow<'static, str>, String>;

#[derive(Clone)]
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
    idle_timeout: Option<Duration>,
    zone: Zone,
    /// Its variables belong to no transaction.
    context: Context,
}

fn definitions() -> impl Iterator<Item = &'static Definition> {
    DEFINITIONS.iter().chain(postgres::MEANINGFUL).chain(postgres::INERT)
}

fn definition(name: &str) -> Result<&'static Definition> {
    let proper = property(name);
    let found = definitions().find(|definition| definition.name.eq_ignore_ascii_case(proper));
    found.ok_or_else(|| unrecognized(name))
}

fn unrecognized(name: &str) -> SqlError {
    let message = format!("unrecognized configuration parameter \"{name}\"");
    SqlError::new(SqlState::UNDEFINED_OBJECT, message)
}

impl Settings {
    pub fn new(user: String, startup: Vec<(String, String)>) -> Result<Self> {
        let mut initial: Values = definitions()
            .map(|definition| (definition.name.into(), definition.default.to_owned()))
            .collect();
        initial.insert("session_authorization".into(), user.clone());
        let mut settings = Self {
            user,
            current: initial.clone(),
            initial,
            outcomes: None,
            told: Values::new(),
            idle_timeout: None,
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
    pub fn get(&self, name: &str) -> Result<(Cow<'static, str>, String)> {
        let proper = match definition(name) {
            Ok(definition) => Cow::Borrowed(definition.name),
            Err(_) => Cow::Owned(name.to_ascii_lowercase()),
        };
        let value = self.current.get(&*proper).or(self.initial.get(&*proper));
        let value = value.ok_or_else(|| unrecognized(name))?.clone();
        Ok((proper, value))
    }

    pub fn set(&mut self, name: &str, value: Option<&str>, local: bool) -> Result<()> {
        if self.is_custom(name) {
            return self.set_custom(name.to_ascii_lowercase(), value, local);
        }
        let &Definition { name, normalize, default, .. } = definition(name)?;
        if name == "session_authorization" {
            if value.is_some_and(|user| user != self.user) {
                return Err(SqlError::unsupported("SET SESSION AUTHORIZATION to another role")
                    .with_hint("Use SET ROLE."));
            }
            return self.set("role", value.map(|_| "none"), local);
        }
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
        self.assign(name.into(), value, local);
        Ok(())
    }

    fn assign(&mut self, name: Cow<'static, str>, value: String, local: bool) {
        let [_, committed] =
            self.outcomes.get_or_insert_with(|| [self.current.clone(), self.current.clone()]);
        if !local {
            committed.insert(name.clone(), value.clone());
        }
        self.current.insert(name, value);
        self.changed();
    }

    /// ksqlDB's properties have dots too, and one that is unknown must not seem to be honoured.
    fn is_custom(&self, name: &str) -> bool {
        let is_word = |part: &str| {
            part.starts_with(|ch: char| ch.is_alphabetic() || ch == '_')
                && part.chars().all(|ch| ch.is_alphanumeric() || "_$".contains(ch))
        };
        let is_property = self.dialect() == Dialect::Ksqldb
            || name.starts_with("ksql.")
            || property(name) != name;
        name.contains('.')
            && name.split('.').all(is_word)
            && !is_property
            && definition(name).is_err()
    }

    /// Once it has been set, it is empty wherever that is undone.
    fn set_custom(&mut self, name: String, value: Option<&str>, local: bool) -> Result<()> {
        let size = |name: &str, value: &str| name.len() + value.len() + CUSTOM_OVERHEAD;
        let others: usize = self
            .initial
            .keys()
            .filter(|other| matches!(other, Cow::Owned(other) if *other != name))
            .map(|other| size(other, self.current.get(other).map_or("", String::as_str)))
            .sum();
        if others + size(&name, value.unwrap_or_default()) > MAX_CUSTOM_BYTES {
            let message = format!("custom settings exceed {} MiB", MAX_CUSTOM_BYTES >> 20);
            return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        let initial = self.initial.entry(name.clone().into()).or_default();
        let value = value.unwrap_or(initial.as_str()).to_owned();
        self.assign(name.into(), value, local);
        Ok(())
    }

    /// Gives a read-only setting the value of what it stands for.
    pub fn fix(&mut self, name: &'static str, value: &str) {
        if self.current[name] != value {
            let all = [&mut self.initial, &mut self.current];
            for values in all.into_iter().chain(self.outcomes.iter_mut().flatten()) {
                values.insert(name.into(), value.to_owned());
            }
            self.unreported |= definition(name).is_ok_and(|definition| definition.reported);
        }
    }

    pub fn fix_switch(&mut self, name: &'static str, on: bool) {
        self.fix(name, if on { "on" } else { "off" });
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
        self.idle_timeout = duration(&self.current["idle_in_transaction_session_timeout"])
            .filter(|timeout| !timeout.is_zero());
        let is_ksql = self.current["dialect"] == "ksqldb";
        self.context.dialect = if is_ksql { Dialect::Ksqldb } else { Dialect::Postgres };
    }

    /// The reported settings whose values the client has yet to be told.
    pub fn take_reports(&mut self) -> Vec<(&'static str, String)> {
        if !std::mem::take(&mut self.unreported) {
            return Vec::new();
        }
        let told = std::mem::replace(&mut self.told, self.current.clone());
        let names = definitions()
            .filter(|definition| definition.reported)
            .map(|definition| definition.name);
        names
            .filter(|name| told.get(*name) != self.current.get(*name))
            .map(|name| (name, self.current[name].clone()))
            .collect()
    }

    /// For `pg_settings`.
    pub fn described(&self) -> Vec<Setting> {
        let describe = |listed: listing::Listed| {
            let (name, description) = (listed.name, listed.description);
            let definition = definitions().find(|definition| definition.name == name)?;
            let unit = name.ends_with("_timeout").then_some("ms");
            let plain = |value: &str| match unit.and_then(|_| duration(value)) {
                Some(timeout) => timeout.as_millis().to_string(),
                None => value.to_owned(),
            };
            let [value, initial, default] =
                [listed.value, listed.default, definition.default].map(plain);
            let read_only = definition.normalize.is_none();
            Some(Setting { name, description, value, initial, default, unit, read_only })
        };
        self.all().filter_map(describe).collect()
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

    pub fn idle_timeout(&self) -> Option<Duration> {
        self.idle_timeout
    }

    pub fn lock_timeout(&self) -> Option<Duration> {
        duration(&self.current["lock_timeout"]).filter(|timeout| !timeout.is_zero())
    }

    /// Whether the client wants messages of this severity.
    pub fn wants(&self, severity: &str) -> bool {
        let rank = |level: &str| LEVELS.iter().position(|known| known.eq_ignore_ascii_case(level));
        rank(severity) >= rank(&self.current["client_min_messages"])
    }
}
