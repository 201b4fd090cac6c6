//! Functions of maps, whose entries come in the order of their keys, and subscripts.

use weir_types::text::check_size;
use weir_types::{Datum, Field, Result, Type};

use super::typing::{Typed, converts, polymorphic, shared};
use crate::functions::array::{array_arg, collect_array};
use crate::functions::registry::{Args, Param, Registry};
use crate::functions::string::{int_arg, text_arg};

pub(super) fn register(registry: &mut Registry) {
    registry.generic("ksql.subscript", subscript_type, subscript);
    registry
        .generic("ksql.map", constructed_type, |args| {
            collect(args.values.chunks_exact(2).map(|pair| (&pair[0], &pair[1])))
        })
        .takes_nulls();
    registry.generic("ksql.as_map", zipped_type, |args| {
        collect(array_arg(args, 0).iter().zip(array_arg(args, 1)))
    });
    registry.generic("ksql.map_union", union_type, union).takes_nulls();
    registry.generic(
        "ksql.map_keys",
        |types| list_type(types, |key, _| key),
        |args| Ok(Datum::Array(args.values[0].entries().map(|(key, _)| key.clone()).collect())),
    );
    registry.generic(
        "ksql.map_values",
        |types| list_type(types, |_, value| value),
        |args| Ok(Datum::Array(args.values[0].entries().map(|(_, value)| value.clone()).collect())),
    );
    // A map is held as its sorted entries, and an entry as a struct is.
    registry.generic("ksql.entries", entries_type, |args| Ok(args.values[0].clone()));

    let texts = [Type::Text.into(), Type::Text.into(), Type::Text.into()];
    registry.row("ksql.split_to_map", &texts, Type::map(Type::Text, Type::Text), split);
}

/// The key type and the value type that hold the entries of all these maps.
fn entry_types(maps: &[Type]) -> Option<(Type, Type)> {
    let (mut keys, mut values) = (Vec::<&Type>::new(), Vec::<&Type>::new());
    for map in maps.iter().filter(|ty| **ty != Type::Unknown) {
        let Type::Map(key, value) = map else { return None };
        keys.push(key);
        values.push(value);
    }
    shared(keys).zip(shared(values))
}

fn subscript_type(types: &[Type]) -> Typed {
    match types {
        [map @ Type::Map(key, value), wanted] => {
            // Without its scale, so that a decimal is not rounded into some other key.
            let sought = if *wanted == **key { wanted.clone() } else { key.base() };
            converts(wanted, key).then(|| (vec![map.clone(), sought], Type::clone(value)))
        }
        _ => polymorphic(types, &[Param::Array, Type::Int8.into()], Param::Element),
    }
}

/// A negative position counts from the end of an array.
fn subscript(args: &Args) -> Result<Datum> {
    let found = if let Type::Map(ty, _) = &args.types[0] {
        let sought = args.values[1].canonical(ty);
        args.values[0].entries().find(|(key, _)| key.canonical(ty) == sought).map(|entry| entry.1)
    } else {
        let (elements, position) = (array_arg(args, 0), int_arg(args, 1).unwrap_or_default());
        let index = if position < 0 { position + elements.len() as i64 } else { position - 1 };
        usize::try_from(index).ok().and_then(|index| elements.get(index))
    };
    Ok(found.cloned().unwrap_or_default())
}

fn constructed_type(types: &[Type]) -> Typed {
    let key = shared(types.iter().step_by(2))?;
    let value = shared(types.iter().skip(1).step_by(2))?;
    let params = [&key, &value].into_iter().cycle().take(types.len()).cloned().collect();
    types.len().is_multiple_of(2).then(|| (params, Type::map(key, value)))
}

fn zipped_type(types: &[Type]) -> Typed {
    let element = |array: &[Type]| polymorphic(array, &[Param::Array], Param::Element);
    let (keys, values) = types.split_at_checked(1)?;
    let ((keys, key), (values, value)) = (element(keys)?, element(values)?);
    Some(([keys, values].concat(), Type::map(key, value)))
}

fn union_type(types: &[Type]) -> Typed {
    let (key, value) = entry_types(types).filter(|_| types.len() == 2)?;
    let map = Type::map(key, value);
    Some((vec![map.clone(); 2], map))
}

/// Takes a map, and gives an array with an element for each entry.
fn list_type(types: &[Type], element: fn(Type, Type) -> Type) -> Typed {
    let (key, value) = entry_types(types).filter(|_| types.len() == 1)?;
    Some((vec![Type::map(key.clone(), value.clone())], Type::array(element(key, value))))
}

fn entries_type(types: &[Type]) -> Typed {
    let [_, Type::Bool | Type::Unknown] = types else { return None };
    let (mut params, returns) = list_type(&types[..1], |key, value| {
        Type::structure(vec![Field::new("k", key), Field::new("v", value)])
    })?;
    params.push(Type::Bool);
    Some((params, returns))
}

/// Of two entries with one key, the later stays.
fn collect<'a>(entries: impl Iterator<Item = (&'a Datum, &'a Datum)>) -> Result<Datum> {
    let map = Datum::map(entries.map(|(key, value)| (key.clone(), value.clone())));
    check_size(map.heap_size())?;
    Ok(map)
}

fn union(args: &Args) -> Result<Datum> {
    if args.values.iter().all(Datum::is_null) {
        return Ok(Datum::Null);
    }
    collect(args.values[0].entries().chain(args.values[1].entries()))
}

/// An entry with no separator is left out, and a value ends at a second separator.
fn split(args: &Args) -> Result<Datum> {
    let [text, between, within] = [0, 1, 2].map(|index| text_arg(args, index));
    if between.is_empty() || within.is_empty() || between == within {
        return Ok(Datum::Null);
    }
    let entries = text.split(between).filter(|entry| entry.contains(within));
    let parts =
        collect_array(entries.flat_map(|entry| entry.split(within).take(2)).map(Datum::from))?;
    collect(parts.chunks_exact(2).map(|pair| (&pair[0], &pair[1])))
}
