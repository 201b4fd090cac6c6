//! A connection's settings, and the time zones that it can be set to.

use weir_types::{Interval, Zone};

use super::Reader;
use super::rows::{Rows, row};

/// Its values are plain numbers, if it has a unit.
pub struct Setting {
    pub name: &'static str,
    pub description: &'static str,
    pub value: String,
    /// What `RESET` returns to.
    pub initial: String,
    pub default: String,
    pub unit: Option<&'static str>,
    pub read_only: bool,
}

impl Reader<'_> {
    pub(super) fn setting(&self, name: &str) -> Option<&str> {
        Some(self.settings.iter().find(|setting| setting.name == name)?.value.as_str())
    }

    pub(super) fn pg_settings(&self, rows: &mut Rows) {
        for Setting { name, description, value, initial, default, unit, read_only } in self.settings
        {
            row!(
                rows,
                name = name,
                setting = value,
                unit = unit,
                short_desc = description,
                context = if *read_only { "internal" } else { "user" },
                vartype = match default.as_str() {
                    "on" | "off" => "bool",
                    number if number.parse::<i64>().is_ok() => "integer",
                    _ => "string",
                },
                source = match (value == initial, value == default) {
                    (true, true) => "default",
                    (true, false) => "client",
                    (false, _) => "session",
                },
                boot_val = default,
                reset_val = initial,
            );
        }
    }

    pub(super) fn pg_timezone_names(&self, rows: &mut Rows) {
        for zone in Zone::all() {
            row!(
                rows,
                name = zone.to_string(),
                abbrev = zone.abbreviation_at(self.now),
                utc_offset = Interval { months: 0, days: 0, micros: zone.offset_at(self.now) },
                is_dst = zone.saves_daylight_at(self.now),
            );
        }
    }
}
