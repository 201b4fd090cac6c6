//! `generate_series` of numbers. Rows are made as they are read.

use std::iter::successors;

use weir_types::{Datum, Numeric, Result, SqlError, Type};

use crate::functions::registry::{Args, Param, Registry, RowIter};
use crate::functions::string::int_arg;

pub(super) fn register(registry: &mut Registry) {
    for ty in [Type::Int4, Type::Int8, Type::NUMERIC] {
        let body = if ty == Type::NUMERIC { numerics } else { integers };
        let params = vec![Param::Is(ty.clone()); 3];
        let columns = [("generate_series", Param::Is(ty))];
        registry.set("generate_series", &params[..2], &columns, body);
        registry.set("generate_series", &params, &columns, body);
    }
}

fn zero_step() -> SqlError {
    SqlError::invalid_parameter("step size cannot equal zero")
}

fn integers(args: &Args) -> Result<RowIter> {
    let [start, stop, step] = [0, 1, 2].map(|index| int_arg(args, index).unwrap_or(1));
    if step == 0 {
        return Err(zero_step());
    }
    let narrow = matches!(args.values[0], Datum::Int4(_));
    let datum = move |value: i64| if narrow { Datum::Int4(value as i32) } else { value.into() };
    let values = successors(Some(start), move |value| value.checked_add(step))
        .take_while(move |&value| if step > 0 { value <= stop } else { value >= stop });
    Ok(Box::new(values.map(move |value| Ok(vec![datum(value)]))))
}

fn numerics(args: &Args) -> Result<RowIter> {
    let [start, stop, step] = [0, 1, 2].map(|index: usize| match args.values.get(index) {
        Some(Datum::Numeric(number)) => *number,
        _ => Numeric::from(1i64),
    });
    if step.mantissa() == 0 {
        return Err(zero_step());
    }
    let within =
        move |value: Numeric| if step.mantissa() > 0 { value <= stop } else { value >= stop };
    let advance = move |last: &Result<Numeric>| {
        let last = *last.as_ref().ok().filter(|&&last| last != stop)?;
        Some(last.checked_add(step))
    };
    let values = successors(Some(Ok(start)), advance)
        .take_while(move |value| value.as_ref().ok().is_none_or(|&value| within(value)));
    Ok(Box::new(values.map(|value| value.map(|value| vec![Datum::Numeric(value)]))))
}
