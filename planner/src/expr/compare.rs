//! SQL's equality and order over arrays, either of which may hold one value for all rows.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Datum as Operand, Scalar, UInt32Array, make_comparator,
};
use arrow::compute::kernels::cmp;
use arrow::compute::{SortOptions, or_kleene, take};
use arrow::datatypes::Float64Type;
use weir_types::{Datum, Numeric, Result, Type, column};

use super::{Comparison, Expr, Op};
use crate::functions::at;

/// Comparing a column with each of this many values is faster than hashing it.
const SHORT_LIST: usize = 8;

pub fn canonical(array: &ArrayRef, ty: &Type) -> ArrayRef {
    match ty {
        _ if ty.base().has_one_spelling() => array.clone(),
        Type::Float8 => {
            let one = |value: f64| if value.is_nan() { f64::NAN } else { value + 0.0 };
            Arc::new(array.as_primitive::<Float64Type>().unary::<_, Float64Type>(one))
        }
        _ => {
            let mut out = column::Builder::new(ty);
            (0..array.len()).for_each(|row| out.push(&column::get(array, row).canonical(ty)));
            out.finish()
        }
    }
}

pub fn compare(
    comparison: Comparison,
    left: &ArrayRef,
    right: &ArrayRef,
    ty: &Type,
) -> Result<BooleanArray> {
    if let Type::Numeric(_) = ty {
        // Equal numerics differ only in their last byte, the scale.
        let (a, b, value) =
            (left.as_fixed_size_binary(), right.as_fixed_size_binary(), ..Numeric::WIDTH - 1);
        return Ok(row_by_row(comparison, left, right, |i, j| {
            a.value(i)[value].cmp(&b.value(j)[value])
        }));
    }
    let (left, right) = (canonical(left, ty), canonical(right, ty));
    if ty.is_nested() {
        let order =
            make_comparator(&left, &right, SortOptions { descending: false, nulls_first: false })?;
        return Ok(row_by_row(comparison, &left, &right, order));
    }
    let operand = |array: ArrayRef| -> Box<dyn Operand> {
        if array.len() == 1 { Box::new(Scalar::new(array)) } else { Box::new(array) }
    };
    let kernel = match comparison {
        Comparison::Eq => cmp::eq,
        Comparison::NotEq => cmp::neq,
        Comparison::Lt => cmp::lt,
        Comparison::LtEq => cmp::lt_eq,
        Comparison::Gt => cmp::gt,
        Comparison::GtEq => cmp::gt_eq,
        Comparison::NotDistinct => cmp::not_distinct,
    };
    Ok(kernel(&*operand(left), &*operand(right))?)
}

fn row_by_row(
    comparison: Comparison,
    left: &ArrayRef,
    right: &ArrayRef,
    order: impl Fn(usize, usize) -> std::cmp::Ordering,
) -> BooleanArray {
    let test = |row| {
        let (i, j) = (at(left, row), at(right, row));
        if left.is_null(i) || right.is_null(j) {
            return (comparison == Comparison::NotDistinct)
                .then(|| left.is_null(i) == right.is_null(j));
        }
        let order = order(i, j);
        Some(match comparison {
            Comparison::Eq | Comparison::NotDistinct => order.is_eq(),
            Comparison::NotEq => order.is_ne(),
            Comparison::Lt => order.is_lt(),
            Comparison::LtEq => order.is_le(),
            Comparison::Gt => order.is_gt(),
            Comparison::GtEq => order.is_ge(),
        })
    };
    (0..left.len().max(right.len())).map(test).collect()
}

/// `test` of each value against any, or all, of the elements of its array.
pub fn quantified(
    all: bool,
    test: &Expr,
    values: &ArrayRef,
    arrays: &ArrayRef,
) -> Result<BooleanArray> {
    let lists = arrays.as_list::<i32>();
    let plain = test.args.iter().all(|arg| arg.as_column().is_some());
    if !all
        && plain
        && test.op == Op::Compare(Comparison::Eq)
        && lists.len() == 1
        && lists.is_valid(0)
    {
        return membership(values, &lists.value(0), &test.args[0].ty);
    }
    let elements = |row| {
        let (list, offsets) = (at(lists, row), lists.value_offsets());
        lists.is_valid(list).then(|| offsets[list] as u32..offsets[list + 1] as u32)
    };
    let pairs = (0..values.len())
        .flat_map(|row| elements(row).unwrap_or(0..0).map(move |at| (row as u32, at)));
    let (rows, positions): (Vec<_>, Vec<_>) = pairs.unzip();
    let count = rows.len();
    let columns = vec![
        take(values, &UInt32Array::from(rows), None)?,
        take(lists.values(), &UInt32Array::from(positions), None)?,
    ];
    let outcomes = test.eval(&column::batch(columns, count))?;
    let mut outcomes = outcomes.as_boolean().iter();
    let settle = |so_far: Option<bool>, next: Option<bool>| match (so_far, next) {
        _ if so_far == Some(!all) || next == Some(!all) => Some(!all),
        _ => so_far.and(next),
    };
    Ok((0..values.len())
        .map(|row| outcomes.by_ref().take(elements(row)?.len()).fold(Some(all), settle))
        .collect())
}

fn membership(values: &ArrayRef, elements: &ArrayRef, ty: &Type) -> Result<BooleanArray> {
    if elements.len() <= SHORT_LIST {
        let mut found = BooleanArray::from(vec![false; values.len()]);
        for index in 0..elements.len() {
            let equal = compare(Comparison::Eq, values, &elements.slice(index, 1), &ty.base())?;
            found = or_kleene(&found, &equal)?;
        }
        return Ok(found);
    }
    let set: HashSet<_> = column::datums(&canonical(elements, ty)).into_iter().collect();
    let (values, absent) = (canonical(values, ty), (!set.contains(&Datum::Null)).then_some(false));
    let test = |row| match column::get(&values, row) {
        Datum::Null => set.is_empty().then_some(false),
        value => set.contains(&value).then_some(true).or(absent),
    };
    Ok((0..values.len()).map(test).collect())
}
