//! Functions of arrays, and the table functions. Here a NULL element is the same as NULL.

use std::collections::HashSet;
use std::iter::successors;

use itertools::Itertools;
use weir_types::{Category, Datum, Result, SqlError, SqlState, Type};

use super::cast;
use super::typing::{Typed, polymorphic};
use crate::functions::array::{array_arg, array_cat, collect_array, replace, rows};
use crate::functions::registry::Param::{Array, Element};
use crate::functions::registry::{Args, Param, Registry, RowIter};
use crate::functions::string::{append, int_arg, text_arg};

/// A cube has two to this power of rows.
const MAX_CUBE_ELEMENTS: usize = 20;

const BOOL: Param = Param::Is(Type::Bool);
const INT: Param = Param::Is(Type::Int4);
const TEXT: Param = Param::Is(Type::Text);

pub(super) fn register(registry: &mut Registry) {
    registry.row("ksql.array_length", &[Array], INT, |args| {
        Ok(Datum::Int4(array_arg(args, 0).len() as i32))
    });
    registry.row("ksql.array_contains", &[Array, Element], BOOL, contains).takes_nulls();
    for params in [&[Array][..], &[Array, TEXT]] {
        registry.row("ksql.array_join", params, TEXT, join).takes_nulls();
    }

    let reduces = |types: &[Type]| polymorphic(types, &[Array], Element);
    registry.generic("ksql.array_min", reduces, |args| {
        Ok(present(args).min_by_key(by_value(args)).cloned().unwrap_or_default())
    });
    registry.generic("ksql.array_max", reduces, |args| {
        Ok(present(args).max_by_key(by_value(args)).cloned().unwrap_or_default())
    });
    let sorts = |types: &[Type]| one_array(types).or(polymorphic(types, &[Array, TEXT], Array));
    registry.generic("ksql.array_sort", sorts, sort);

    registry.generic("ksql.array_distinct", one_array, |args| distinct(args, array_arg(args, 0)));
    registry.generic("ksql.array_union", two_arrays, |args| {
        distinct(args, array_arg(args, 0).iter().chain(array_arg(args, 1)))
    });
    registry.generic("ksql.array_intersect", two_arrays, |args| sift(args, true));
    registry.generic("ksql.array_except", two_arrays, |args| sift(args, false));
    registry.generic("ksql.array_concat", two_arrays, array_cat).takes_nulls();
    let removes = |types: &[Type]| polymorphic(types, &[Array, Element], Array);
    registry.generic("ksql.array_remove", removes, replace).takes_nulls();
    let slices = |types: &[Type]| polymorphic(types, &[Array, INT, INT], Array);
    registry.generic("ksql.slice", slices, slice).takes_nulls();

    for ty in [Type::Int4, Type::Int8] {
        let params = [ty.clone().into(), ty.clone().into(), INT];
        for count in 2..=3 {
            registry.row("ksql.generate_series", &params[..count], Type::array(ty.clone()), series);
        }
    }

    registry
        .set("ksql.explode", &[Array], &[("explode", Element)], |args| {
            Ok(rows(array_arg(args, 0).to_vec()))
        })
        .typed_by(reduces);
    registry.set("ksql.cube_explode", &[Array], &[("cube_explode", Array)], cube).typed_by(reduces);
}

fn one_array(types: &[Type]) -> Typed {
    polymorphic(types, &[Array], Array)
}

fn two_arrays(types: &[Type]) -> Typed {
    polymorphic(types, &[Array, Array], Array)
}

fn element_type<'a>(args: &Args<'a>) -> &'a Type {
    args.types[0].element().unwrap_or(&args.types[0])
}

/// What elements are compared by.
fn by_value<'a>(args: &Args<'a>) -> impl Fn(&&Datum) -> Datum + use<'a> {
    let ty = element_type(args);
    move |element| element.canonical(ty)
}

fn present<'a>(args: &Args<'a>) -> impl Iterator<Item = &'a Datum> + use<'a> {
    array_arg(args, 0).iter().filter(|element| !element.is_null())
}

fn contains(args: &Args) -> Result<Datum> {
    let ty = element_type(args);
    let needle = args.values[1].canonical(ty);
    Ok(array_arg(args, 0).iter().any(|element| element.canonical(ty) == needle).into())
}

fn distinct<'a>(args: &Args, elements: impl IntoIterator<Item = &'a Datum>) -> Result<Datum> {
    collect_array(elements.into_iter().unique_by(by_value(args)).cloned()).map(Datum::Array)
}

/// The distinct elements of the first array that the second has, or that it lacks.
fn sift(args: &Args, shared: bool) -> Result<Datum> {
    let key = by_value(args);
    let other: HashSet<_> = array_arg(args, 1).iter().map(|element| key(&element)).collect();
    distinct(args, array_arg(args, 0).iter().filter(|it| other.contains(&key(it)) == shared))
}

/// NULLs come last in either direction.
fn sort(args: &Args) -> Result<Datum> {
    let mut sorted = present(args).sorted_by_cached_key(by_value(args)).cloned().collect_vec();
    match text_arg(args, 1).to_ascii_lowercase().as_str() {
        _ if args.values.len() == 1 => {}
        "asc" | "ascending" => {}
        "desc" | "descending" => sorted.reverse(),
        _ => return Ok(Datum::Null),
    }
    sorted.resize(array_arg(args, 0).len(), Datum::Null);
    Ok(Datum::Array(sorted))
}

/// A NULL bound is that end of the array, and a bound beyond it gives NULL.
fn slice(args: &Args) -> Result<Datum> {
    let part = args.values[0].as_array().and_then(|elements| {
        let start = usize::try_from(int_arg(args, 1).unwrap_or(1) - 1).ok()?;
        let end = int_arg(args, 2).map_or(Ok(elements.len()), usize::try_from).ok()?;
        elements.get(start..end)
    });
    Ok(part.map(<[Datum]>::to_vec).into())
}

fn join(args: &Args) -> Result<Datum> {
    let Some(elements) = args.values[0].as_array() else { return Ok(Datum::Null) };
    let ty = element_type(args);
    let plain = matches!(ty.category(), Category::Boolean | Category::Number | Category::String);
    if !plain && present(args).next().is_some() {
        return Err(SqlError::unsupported(format!("joining elements of type {ty}"))
            .with_hint("Cast the array to ARRAY<STRING>."));
    }
    let delimiter = if args.values.len() == 1 { "," } else { text_arg(args, 1) };
    let mut out = String::new();
    for (index, element) in elements.iter().enumerate() {
        append(&mut out, if index > 0 { delimiter } else { "" })?;
        append(&mut out, &cast::show(element, ty))?;
    }
    Ok(Datum::Text(out))
}

/// Without a step, it counts toward the end, up or down.
fn series(args: &Args) -> Result<Datum> {
    let [start, end] = [0, 1].map(|index| int_arg(args, index).unwrap_or_default());
    let step = int_arg(args, 2).unwrap_or(if end < start { -1 } else { 1 });
    let within = |value: &i64| if step > 0 { *value <= end } else { *value >= end };
    if step == 0 || !within(&start) {
        let message = format!("steps of {step} do not lead from {start} to {end}");
        return Err(SqlError::invalid_parameter(message));
    }
    let narrow = args.types[0] == Type::Int4;
    let values = successors(Some(start), |value| value.checked_add(step)).take_while(within);
    let datum = |value: i64| if narrow { Datum::Int4(value as i32) } else { Datum::Int8(value) };
    collect_array(values.map(datum)).map(Datum::Array)
}

/// Every way to replace some elements with NULL. It counts in binary, the last element fastest.
fn cube(args: &Args) -> Result<RowIter> {
    let elements = array_arg(args, 0).to_vec();
    if elements.len() > MAX_CUBE_ELEMENTS {
        let message = format!("cube_explode takes at most {MAX_CUBE_ELEMENTS} elements");
        return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
    }
    let digits = elements.iter().positions(|element| !element.is_null()).rev().collect_vec();
    Ok(Box::new((0..1u32 << digits.len()).map(move |kept| {
        let mut row = vec![Datum::Null; elements.len()];
        for (_, &at) in digits.iter().enumerate().filter(|&(bit, _)| (kept >> bit) & 1 == 1) {
            row[at] = elements[at].clone();
        }
        Ok(vec![Datum::Array(row)])
    })))
}
