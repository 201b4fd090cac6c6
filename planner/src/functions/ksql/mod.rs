//! ksqlDB's functions and operators, each registered as `ksql.<name>`.
//!
//! They have ksqlDB's results, which are mostly Java's. Where Java would throw they fail, and it
//! is the dialect that turns a failure into NULL.

mod arithmetic;
mod array;
mod bytes;
mod cast;
mod json;
mod map;
mod mask;
mod math;
mod pattern;
mod pattern_syntax;
mod string;
mod time;
mod typing;
mod url;

use weir_types::{Datum, SqlError, SqlState, Type};

use super::registry::Registry;
use super::string::text_arg;

/// The names that only the binder calls.
pub(super) const OPERATORS: [&str; 12] = [
    "add",
    "cast",
    "divide",
    "like",
    "map",
    "modulo",
    "moment",
    "multiply",
    "negate",
    "require",
    "subscript",
    "subtract",
];

pub(super) fn register(registry: &mut Registry) {
    let families = [
        arithmetic::register,
        array::register,
        bytes::register,
        cast::register,
        json::register,
        map::register,
        mask::register,
        math::register,
        pattern::register,
        string::register,
        time::register,
        url::register,
    ];
    families.iter().for_each(|register| register(registry));

    let params = [Type::Bool.into(), Type::Text.into()];
    registry
        .row("ksql.require", &params, Type::Bool, |args| match args.values[0] {
            Datum::Bool(true) => Ok(Datum::Bool(true)),
            _ => Err(SqlError::new(SqlState::NULL_VALUE_NOT_ALLOWED, text_arg(args, 1))),
        })
        .takes_nulls();
}
