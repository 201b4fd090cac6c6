//! An array's dimensions, arrays of a given length, and counts of what a list of values holds.

use weir_types::{Datum, Result, SqlError, SqlState, Type};

use super::{INT, TEXT, array_arg, collect_array, comparable};
use crate::functions::registry::Param::{Any, Array, Element};
use crate::functions::registry::{Args, Param, Registry};
use crate::functions::string::int_arg;

pub(super) fn register(registry: &mut Registry) {
    registry.row("array_ndims", &[Array], INT, |args| Ok(length(args).map(|_| 1_i32).into()));
    registry.row("array_dims", &[Array], TEXT, |args| {
        Ok(length(args).map(|length| format!("[1:{length}]")).into())
    });
    let lengths = Param::Is(Type::array(Type::Int4));
    registry.row("array_fill", &[Element, lengths], Array, array_fill).takes_nulls();
    registry.row("trim_array", &[Array, INT], Array, trim_array);
    registry.row("width_bucket", &[Element, Array], INT, width_bucket);

    let mut counter = |name: &'static str, body: fn(&Args) -> Result<Datum>| {
        registry.row(name, &[Any, Any], INT, body).variadic().takes_nulls();
    };
    counter("num_nulls", |args| Ok(count_nulls(args, true)));
    counter("num_nonnulls", |args| Ok(count_nulls(args, false)));
}

/// An empty array has no dimensions.
fn length(args: &Args) -> Option<usize> {
    Some(array_arg(args, 0).len()).filter(|&length| length > 0)
}

fn count_nulls(args: &Args, null: bool) -> Datum {
    Datum::Int4(args.values.iter().filter(|value| value.is_null() == null).count() as i32)
}

fn array_fill(args: &Args) -> Result<Datum> {
    let nested = || SqlError::unsupported("an array of more than one dimension");
    let length = match args.values[1].as_array() {
        _ if args.types[0].element().is_some() => return Err(nested()),
        Some([]) => 0,
        Some([Datum::Int4(length)]) => usize::try_from(*length).map_err(|_| {
            SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "an array's length cannot be negative")
        })?,
        Some([_, _, ..]) => return Err(nested()),
        _ => {
            let message = "dimension values cannot be null";
            return Err(SqlError::new(SqlState::NULL_VALUE_NOT_ALLOWED, message));
        }
    };
    collect_array(std::iter::repeat_n(args.values[0].clone(), length)).map(Datum::Array)
}

fn trim_array(args: &Args) -> Result<Datum> {
    let elements = array_arg(args, 0);
    let kept = int_arg(args, 1)
        .and_then(|count| elements.len().checked_sub(usize::try_from(count).ok()?))
        .ok_or_else(|| {
            let most = elements.len();
            let message = format!("number of elements to trim must be between 0 and {most}");
            SqlError::new(SqlState("2202E"), message)
        })?;
    Ok(Datum::Array(elements[..kept].to_vec()))
}

/// How many of the thresholds, which are in order, a value has reached.
fn width_bucket(args: &Args) -> Result<Datum> {
    let (ty, thresholds) = (comparable(args)?, array_arg(args, 1));
    if thresholds.iter().any(Datum::is_null) {
        let message = "thresholds array must not contain NULLs";
        return Err(SqlError::new(SqlState::NULL_VALUE_NOT_ALLOWED, message));
    }
    let value = args.values[0].canonical(ty);
    Ok(Datum::Int4(thresholds.partition_point(|threshold| threshold.canonical(ty) <= value) as i32))
}
