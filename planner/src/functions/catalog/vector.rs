//! `int2vector` and `oidvector`, where they differ from arrays: their subscripts count from 0.

use weir_types::{Category, Datum, Result, Type};

use crate::functions::array::{array_arg, rows};
use crate::functions::registry::{Args, Param, Registry, RowIter};
use crate::functions::string::int_arg;

/// The functions that take or give subscripts. To any other, a vector is an array.
pub const SUBSCRIPTED: [&str; 8] = [
    "subscript",
    "slice",
    "array_lower",
    "array_upper",
    "array_dims",
    "array_position",
    "array_positions",
    "generate_subscripts",
];

pub(super) fn register(registry: &mut Registry) {
    registry.generic(
        "subscript",
        |types| with_numbers(types, 1, member(types)?),
        |args| {
            let index = int_arg(args, 1).and_then(|index| usize::try_from(index).ok());
            Ok(index.and_then(|index| array_arg(args, 0).get(index)).cloned().unwrap_or_default())
        },
    );
    registry.generic(
        "slice",
        |types| with_numbers(types, 2, Type::array(member(types)?)),
        |args| {
            let within = int_arg(args, 1).unwrap_or(0)..=int_arg(args, 2).unwrap_or(0);
            let numbered = (0_i64..).zip(array_arg(args, 0));
            let kept = numbered.filter(|(at, _)| within.contains(at));
            Ok(Datum::Array(kept.map(|(_, value)| value.clone()).collect()))
        },
    );
    registry.generic("array_lower", of_dimension, |args| Ok(last(args).map(|_| 0_i32).into()));
    registry.generic("array_upper", of_dimension, |args| Ok(last(args).into()));
    registry.generic(
        "array_dims",
        |types| with_numbers(types, 0, Type::Text),
        |args| Ok(format!("[0:{}]", array_arg(args, 0).len() as i32 - 1).into()),
    );
    registry.generic(
        "array_position",
        |types| with_needle(types, Type::Int4),
        |args| Ok(positions(args).into_iter().next().unwrap_or_default()),
    );
    registry.generic(
        "array_positions",
        |types| with_needle(types, Type::array(Type::Int4)),
        |args| Ok(Datum::Array(positions(args))),
    );
    let columns = [("generate_subscripts", Param::Is(Type::Int4))];
    registry.set("generate_subscripts", &[], &columns, subscripts).typed_by(|types| {
        let (mut params, returns) = of_dimension(types.get(..2)?)?;
        params.extend((types.len() > 2).then_some(Type::Bool));
        (params.len() == types.len()).then_some((params, returns))
    });
}

/// What the first argument holds, if it is a vector.
fn member(types: &[Type]) -> Option<Type> {
    types.first().filter(|ty| ty.is_vector())?.member().cloned()
}

/// The types of a function of a vector and then `count` integers.
fn with_numbers(types: &[Type], count: usize, returns: Type) -> Option<(Vec<Type>, Type)> {
    let vector = types.first().filter(|ty| ty.is_vector() && types.len() == count + 1)?;
    Some(([vec![vector.clone()], vec![Type::Int4; count]].concat(), returns))
}

fn of_dimension(types: &[Type]) -> Option<(Vec<Type>, Type)> {
    with_numbers(types, 1, Type::Int4)
}

/// The types of a function of a vector, what to look for, and perhaps where to start.
fn with_needle(types: &[Type], returns: Type) -> Option<(Vec<Type>, Type)> {
    let member = member(types).filter(|_| types.len() <= 3)?;
    let needle = match types.get(1)? {
        Type::Unknown => member,
        Type::Float4 | Type::Float8 | Type::Numeric(_) => Type::Float8,
        whole => Some(whole.clone()).filter(|ty| ty.category() == Category::Number)?,
    };
    let params = [types[0].clone(), needle, Type::Int4];
    Some((params[..types.len()].to_vec(), returns))
}

/// The last subscript of the dimension that the second argument names.
fn last(args: &Args) -> Option<i32> {
    (int_arg(args, 1) == Some(1)).then(|| array_arg(args, 0).len() as i32 - 1)
}

fn positions(args: &Args) -> Vec<Datum> {
    let number = |value: &Datum| value.as_int().map(|whole| whole as f64).or(value.as_float());
    let (needle, start) = (number(&args.values[1]), int_arg(args, 2).unwrap_or(0));
    let numbered = (0_i32..).zip(array_arg(args, 0));
    let found = numbered.filter(|&(at, value)| i64::from(at) >= start && number(value) == needle);
    found.map(|(at, _)| Datum::Int4(at)).collect()
}

fn subscripts(args: &Args) -> Result<RowIter> {
    let mut subscripts: Vec<_> = (0..=last(args).unwrap_or(-1)).map(Datum::Int4).collect();
    if args.values.get(2) == Some(&Datum::Bool(true)) {
        subscripts.reverse();
    }
    Ok(rows(subscripts))
}
