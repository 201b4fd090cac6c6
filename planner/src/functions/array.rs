//! Functions of arrays, which have one dimension and count from 1.

mod series;
mod shape;

use std::collections::HashSet;

use weir_types::text::{self, check_size};
use weir_types::{Datum, Result, SqlError, SqlState, Type};

use super::registry::Param::{Array, Element, Zone};
use super::registry::{Args, Param, Registry, RowIter};
use super::string::{append, int_arg, text_arg};

const TEXT: Param = Param::Is(Type::Text);
const INT: Param = Param::Is(Type::Int4);

pub(super) fn register(registry: &mut Registry) {
    series::register(registry);
    shape::register(registry);

    registry.row("subscript", &[Array, INT], Element, |args| {
        let index = int_arg(args, 1).and_then(|position| usize::try_from(position - 1).ok());
        Ok(index.and_then(|index| array_arg(args, 0).get(index)).cloned().unwrap_or_default())
    });
    registry.row("slice", &[Array, INT, INT], Array, |args| {
        let bound = |index: usize| int_arg(args, index).unwrap_or_default().max(0) as usize;
        let elements = array_arg(args, 0).iter().take(bound(2)).skip(bound(1).saturating_sub(1));
        Ok(Datum::Array(elements.cloned().collect()))
    });
    registry
        .row("cardinality", &[Array], INT, |args| Ok(Datum::Int4(array_arg(args, 0).len() as i32)));
    for name in ["array_length", "array_upper"] {
        registry.row(name, &[Array, INT], INT, |args| Ok(upper_bound(args).into()));
    }
    registry.row("array_lower", &[Array, INT], INT, |args| {
        Ok(upper_bound(args).map(|_| Datum::Int4(1)).unwrap_or_default())
    });

    for name in ["||", "array_cat"] {
        registry.row(name, &[Array, Array], Array, array_cat).takes_nulls();
    }
    for name in ["||", "array_append"] {
        let body = |args: &Args| concatenate(array_arg(args, 0), &args.values[1..]);
        registry.row(name, &[Array, Element], Array, body).takes_nulls();
    }
    for name in ["||", "array_prepend"] {
        let body = |args: &Args| concatenate(&args.values[..1], array_arg(args, 1));
        registry.row(name, &[Element, Array], Array, body).takes_nulls();
    }

    registry.row("@>", &[Array, Array], Type::Bool, |args| {
        Ok(found_in(args, 1, 0)?.into_iter().all(|found| found).into())
    });
    registry.row("<@", &[Array, Array], Type::Bool, |args| {
        Ok(found_in(args, 0, 1)?.into_iter().all(|found| found).into())
    });
    registry.row("&&", &[Array, Array], Type::Bool, |args| {
        Ok(found_in(args, 0, 1)?.contains(&true).into())
    });
    registry.row("array_position", &[Array, Element], INT, array_position).takes_nulls();
    registry.row("array_position", &[Array, Element, INT], INT, array_position).takes_nulls();
    let positions = Type::array(Type::Int4);
    registry.row("array_positions", &[Array, Element], positions, array_positions).takes_nulls();
    registry.row("array_remove", &[Array, Element], Array, replace).takes_nulls();
    registry.row("array_replace", &[Array, Element, Element], Array, replace).takes_nulls();

    for params in [&[Zone, Array, TEXT][..], &[Zone, Array, TEXT, TEXT]] {
        registry.row("array_to_string", params, TEXT, array_to_string).takes_nulls();
    }
    for params in [&[TEXT, TEXT][..], &[TEXT, TEXT, TEXT]] {
        let to_array = |args: &Args| split(args).map(Datum::from);
        registry.row("string_to_array", params, Type::array(Type::Text), to_array).takes_nulls();
        let to_table = |args: &Args| split(args).map(|parts| rows(parts.unwrap_or_default()));
        registry
            .set("string_to_table", params, &[("string_to_table", TEXT)], to_table)
            .takes_nulls();
    }

    registry.set("unnest", &[Array], &[("unnest", Element)], |args| {
        Ok(rows(array_arg(args, 0).to_vec()))
    });
    for params in [&[Array, INT][..], &[Array, INT, Param::Is(Type::Bool)]] {
        registry.set("generate_subscripts", params, &[("generate_subscripts", INT)], subscripts);
    }
}

/// An array argument, which is empty if it is NULL.
pub(super) fn array_arg<'a>(args: &Args<'a>, index: usize) -> &'a [Datum] {
    args.values[index].as_array().unwrap_or_default()
}

/// Gathers elements, as long as they fit in one value.
pub(super) fn collect_array(elements: impl Iterator<Item = Datum>) -> Result<Vec<Datum>> {
    let mut size = 0;
    let admit = |element: Datum| {
        size += size_of::<Datum>() + element.heap_size();
        check_size(size).map(|()| element)
    };
    elements.map(admit).collect()
}

/// A row for each value.
pub(super) fn rows(values: Vec<Datum>) -> RowIter {
    Box::new(values.into_iter().map(|value| Ok(vec![value])))
}

/// Of the dimension that the second argument names. An empty array has no dimensions.
fn upper_bound(args: &Args) -> Option<i32> {
    let length = array_arg(args, 0).len() as i32;
    (length > 0 && int_arg(args, 1) == Some(1)).then_some(length)
}

fn subscripts(args: &Args) -> Result<RowIter> {
    let mut subscripts: Vec<_> = (1..=upper_bound(args).unwrap_or(0)).map(Datum::Int4).collect();
    if args.values.get(2) == Some(&Datum::Bool(true)) {
        subscripts.reverse();
    }
    Ok(rows(subscripts))
}

fn concatenate(left: &[Datum], right: &[Datum]) -> Result<Datum> {
    collect_array(left.iter().chain(right).cloned()).map(Datum::Array)
}

pub(super) fn array_cat(args: &Args) -> Result<Datum> {
    if args.values.iter().all(Datum::is_null) {
        return Ok(Datum::Null);
    }
    concatenate(array_arg(args, 0), array_arg(args, 1))
}

/// The type of the first argument's elements, if they can be compared.
fn comparable<'a>(args: &Args<'a>) -> Result<&'a Type> {
    match args.types[0].element().unwrap_or(&args.types[0]) {
        Type::Json => {
            let message = "could not identify an equality operator for type json";
            Err(SqlError::new(SqlState::UNDEFINED_FUNCTION, message).with_hint("Use jsonb."))
        }
        ty => Ok(ty),
    }
}

/// For each element of one argument, whether another has it. NULL is never found.
fn found_in(args: &Args, needles: usize, haystack: usize) -> Result<Vec<bool>> {
    let ty = comparable(args)?;
    let present = array_arg(args, haystack).iter().filter(|element| !element.is_null());
    let present: HashSet<_> = present.map(|element| element.canonical(ty)).collect();
    let needles = array_arg(args, needles).iter();
    Ok(needles.map(|needle| present.contains(&needle.canonical(ty))).collect())
}

/// For each element, whether it is the second argument. Here NULL is the same as NULL.
fn occurrences(args: &Args) -> Result<Vec<bool>> {
    let ty = comparable(args)?;
    let needle = args.values[1].canonical(ty);
    Ok(array_arg(args, 0).iter().map(|element| element.canonical(ty) == needle).collect())
}

fn positions(args: &Args) -> Result<Vec<i32>> {
    let numbered = (1..).zip(occurrences(args)?);
    Ok(numbered.filter(|&(_, found)| found).map(|(position, _)| position).collect())
}

fn array_position(args: &Args) -> Result<Datum> {
    if args.values.get(2).is_some_and(Datum::is_null) && !array_arg(args, 0).is_empty() {
        let message = "initial position must not be null";
        return Err(SqlError::new(SqlState::NULL_VALUE_NOT_ALLOWED, message));
    }
    let start = int_arg(args, 2).unwrap_or(1);
    Ok(positions(args)?.into_iter().find(|&position| i64::from(position) >= start).into())
}

fn array_positions(args: &Args) -> Result<Datum> {
    if args.values[0].is_null() {
        return Ok(Datum::Null);
    }
    Ok(Datum::Array(positions(args)?.into_iter().map(Datum::Int4).collect()))
}

/// Replaces the second argument with the third, or removes it if there is no third.
pub(super) fn replace(args: &Args) -> Result<Datum> {
    let Some(elements) = args.values[0].as_array() else { return Ok(Datum::Null) };
    let marked = elements.iter().zip(occurrences(args)?);
    let kept = marked
        .filter_map(|(element, found)| if found { args.values.get(2) } else { Some(element) });
    collect_array(kept.cloned()).map(Datum::Array)
}

fn array_to_string(args: &Args) -> Result<Datum> {
    if args.values[..2].iter().any(Datum::is_null) {
        return Ok(Datum::Null);
    }
    let ty = args.types[0].element().unwrap_or(&args.types[0]);
    let for_null = args.values.get(2).and_then(Datum::as_text);
    let parts = array_arg(args, 0).iter().filter_map(|element| match element {
        Datum::Null => for_null.map(str::to_owned),
        _ => Some(text::to_string(element, ty, args.zone)),
    });
    let mut out = String::new();
    for (index, part) in parts.enumerate() {
        append(&mut out, if index > 0 { text_arg(args, 1) } else { "" })?;
        append(&mut out, &part)?;
    }
    Ok(Datum::Text(out))
}

/// A NULL delimiter splits between all characters, and an empty one nowhere.
fn split(args: &Args) -> Result<Option<Vec<Datum>>> {
    let Some(text) = args.values[0].as_text() else { return Ok(None) };
    let for_null = args.values.get(2).and_then(Datum::as_text);
    let element = |part: &str| if Some(part) == for_null { Datum::Null } else { Datum::from(part) };
    Ok(Some(match args.values[1].as_text() {
        _ if text.is_empty() => Vec::new(),
        None => collect_array(text.split_inclusive(|_: char| true).map(element))?,
        Some("") => vec![element(text)],
        Some(delimiter) => collect_array(text.split(delimiter).map(element))?,
    }))
}
