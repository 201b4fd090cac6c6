//! `MASK` and its kin, which hide each character behind one that stands for its kind.

use std::ops::Range;

use weir_types::{Datum, Result, SqlError, Type};

use super::string::{from_units, sized, units};
use crate::functions::registry::{Args, Param, Registry};
use crate::functions::string::int_arg;

/// For upper case, lower case, digits and all else.
const DEFAULT_MASKS: [&str; 4] = ["X", "x", "n", "-"];

const INT: Param = Param::Is(Type::Int4);
const TEXT: Param = Param::Is(Type::Text);

pub(super) fn register(registry: &mut Registry) {
    for params in [&[TEXT][..], &[TEXT; 5]] {
        registry
            .row("ksql.mask", params, TEXT, |args| mask(args, 1, |length| 0..length))
            .takes_nulls();
    }
    for params in [&[TEXT, INT][..], &[TEXT, INT, TEXT, TEXT, TEXT, TEXT]] {
        let mut declare = |name: &'static str, body: fn(&Args) -> Result<Datum>| {
            registry.row(name, params, TEXT, body).takes_nulls();
        };
        declare("ksql.mask_left", |args| mask_part(args, |count, _| 0..count));
        declare("ksql.mask_keep_left", |args| mask_part(args, |count, all| count..all));
        declare("ksql.mask_right", |args| mask_part(args, |count, all| all - count..all));
        declare("ksql.mask_keep_right", |args| mask_part(args, |count, all| 0..all - count));
    }
}

/// `hidden` is given the count, which is at most the length, and the length.
fn mask_part(args: &Args, hidden: fn(usize, usize) -> Range<usize>) -> Result<Datum> {
    let Some(count) = int_arg(args, 1) else { return Ok(Datum::Null) };
    let negative = |_| SqlError::invalid_parameter("the number of characters must not be negative");
    let count = usize::try_from(count).map_err(negative)?;
    mask(args, 2, |length| hidden(count.min(length), length))
}

/// A NULL mask leaves its kind of character as it is.
fn mask(args: &Args, masks_at: usize, hidden: impl Fn(usize) -> Range<usize>) -> Result<Datum> {
    let Some(text) = args.values[0].as_text() else { return Ok(Datum::Null) };
    let masks = [0, 1, 2, 3].map(|kind: usize| {
        args.values.get(masks_at + kind).map_or(Some(DEFAULT_MASKS[kind]), Datum::as_text)
    });
    if masks.contains(&Some("")) {
        return Err(SqlError::invalid_parameter("a mask must not be empty")
            .with_hint("Use NULL to leave a kind of character as it is."));
    }
    let units = units(text);
    let (hidden, mut out) = (hidden(units.len()), Vec::with_capacity(units.len()));
    for (index, unit) in units.into_iter().enumerate() {
        let kind = match char::from_u32(unit.into()) {
            Some(c) if c.is_uppercase() => 0,
            Some(c) if c.is_lowercase() => 1,
            Some(c) if c.is_numeric() => 2,
            _ => 3,
        };
        match masks[kind].filter(|_| hidden.contains(&index)).and_then(|mask| mask.chars().next()) {
            Some(mask) => out.extend_from_slice(mask.encode_utf16(&mut [0; 2])),
            None => out.push(unit),
        }
    }
    sized(from_units(out)).map(Datum::Text)
}
