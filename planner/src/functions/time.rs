//! Functions and operators over dates, times, timestamps and intervals.

mod arithmetic;
mod construct;
mod extract;
mod from_pattern;
mod pattern;
mod periods;
mod reader;
mod to_char;
mod truncate;

use weir_types::{SqlError, SqlState};

use super::registry::Registry;

const TIMESTAMP: &str = "timestamp without time zone";
const TIMESTAMPTZ: &str = "timestamp with time zone";

pub(super) fn register(registry: &mut Registry) {
    arithmetic::register(registry);
    construct::register(registry);
    extract::register(registry);
    from_pattern::register(registry);
    periods::register(registry);
    to_char::register(registry);
    truncate::register(registry);
}

fn overflow(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::DATETIME_FIELD_OVERFLOW, message)
}

fn unknown_unit(name: &str, ty: &str) -> SqlError {
    let name = name.to_ascii_lowercase();
    SqlError::invalid_parameter(format!("unit \"{name}\" not recognized for type {ty}"))
}

fn unsupported_unit(name: &str, ty: &str) -> SqlError {
    let message = format!("unit \"{}\" not supported for type {ty}", name.to_ascii_lowercase());
    SqlError::new(SqlState::FEATURE_NOT_SUPPORTED, message)
}

/// Which period of `length` years an astronomical year is in. There is no century 0.
fn period(year: i32, length: i32) -> i32 {
    if year > 0 { (year - 1) / length + 1 } else { year / length - 1 }
}
